//! The front's own few calls to the CUDA driver.

use std::ffi::c_ulong;
use std::fmt::Display;

use byway_sys::cuda::{self, Context, GpuMemory, Pointer};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use super::View;

pyo3::import_exception!(byway._errors, GpuError);

/// `CU_STREAM_LEGACY`.
const LEGACY_STREAM: usize = 1;

pub fn failed(error: impl Display) -> PyErr {
    GpuError::new_err(format!("cannot use a GPU buffer: {error}"))
}

fn classify(address: u64) -> PyResult<Pointer> {
    cuda::driver().map_err(failed)?.classify(address).map_err(failed)
}

fn context_of(allocation: &cuda::Allocation) -> PyResult<&'static Context> {
    cuda::driver().map_err(failed)?.context_of(allocation).map_err(failed)
}

/// GPU memory that can be dropped while a collective is under way.
pub struct Scratch(Option<GpuMemory>);

impl From<GpuMemory> for Scratch {
    fn from(memory: GpuMemory) -> Self {
        Self(Some(memory))
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(byway::front::free);
    }
}

impl View {
    /// `None` if the CPU can reach the memory.
    pub(super) fn context(&self) -> PyResult<Option<&'static Context>> {
        if !self.gpu || self.address == 0 {
            return Ok(None);
        }
        match classify(self.address)? {
            Pointer::Gpu(allocation) => context_of(&allocation).map(Some),
            Pointer::Host => Ok(None),
            Pointer::Unknown => Err(failed("it is a host pointer, or has been freed")),
        }
    }
}

/// Waits for a stream of the context that owns `address`. Returns false, without waiting, for pinned
/// host memory, whose stream may be of any context.
#[pyfunction]
pub fn wait_for_stream(py: Python, address: u64, stream: usize) -> PyResult<bool> {
    py.detach(|| match classify(address)? {
        Pointer::Gpu(allocation) => {
            // SAFETY: the array's producer has named the stream, and keeps it while the array lives.
            let stream = unsafe { context_of(&allocation)?.borrow_stream(stream) };
            stream.synchronize().map(|()| true).map_err(failed)
        }
        Pointer::Host => Ok(false),
        // The operation itself says what is wrong with it.
        Pointer::Unknown => Ok(true),
    })
}

/// Waits for the stream of an object that has the buffer protocol, if it names one, as Numba's managed
/// and mapped arrays do. Only classes written in Python are asked.
#[inline]
pub fn await_named_stream(object: &Bound<PyAny>) -> PyResult<()> {
    /// `Py_TPFLAGS_IMMUTABLETYPE`, which the stable ABI of 3.9 lacks.
    const IMMUTABLE: c_ulong = 1 << 8;
    static AWAIT: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    // SAFETY: the object keeps its type alive.
    let flags = unsafe { ffi::PyType_GetFlags(ffi::Py_TYPE(object.as_ptr())) };
    if flags & (ffi::Py_TPFLAGS_HEAPTYPE | IMMUTABLE) == ffi::Py_TPFLAGS_HEAPTYPE {
        AWAIT.import(object.py(), "byway._arrays", "await_named_stream")?.call1((object,))?;
    }
    Ok(())
}

/// Whether what was given as host memory is a GPU's, and if so waits for the default stream. It does
/// not load the driver.
#[cold]
pub fn is_disguised(py: Python, address: u64) -> PyResult<bool> {
    let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD;
    // SAFETY: the name is a C string, and these flags run no code.
    let loaded = !unsafe { libc::dlopen(c"libcuda.so.1".as_ptr(), flags) }.is_null();
    if loaded && matches!(classify(address), Ok(Pointer::Gpu(_))) {
        return wait_for_stream(py, address, LEGACY_STREAM);
    }
    Ok(false)
}

/// Copies and waits. `context` is that of a range in GPU memory, if either is.
///
/// # Safety
/// Both ranges are valid.
pub unsafe fn copy(
    py: Python,
    context: Option<&'static Context>,
    to: u64,
    from: u64,
    len: usize,
) -> PyResult<()> {
    match context {
        _ if len == 0 => Ok(()),
        Some(context) => py.detach(|| {
            // SAFETY: it is a default stream, and the ranges outlive the wait.
            let stream = unsafe { context.borrow_stream(LEGACY_STREAM) };
            // SAFETY: as above.
            unsafe { stream.copy(to, from, len) }
                .and_then(|()| stream.synchronize())
                .map_err(failed)
        }),
        None => {
            // SAFETY: the caller's promise.
            unsafe { std::ptr::copy(from as *const u8, to as *mut u8, len) };
            Ok(())
        }
    }
}
