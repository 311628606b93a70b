//! The front's own few calls to the CUDA driver.

use std::fmt::Display;

use byway_sys::cuda::{self, Context, Pointer};
use pyo3::prelude::*;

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
/// host memory, which no context owns.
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
