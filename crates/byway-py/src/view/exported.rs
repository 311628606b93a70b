//! The buffer protocol.
//!
//! It joined the stable ABI in Python 3.11, with the symbols and the layout that 3.9 and 3.10 already
//! had. PyO3 hides it from a module for those, so it is declared here.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::MaybeUninit;

use pyo3::ffi::PyObject;
use pyo3::prelude::*;

/// `PyBUF_RECORDS_RO`: any strides, the format, and writable or not as it happens to be.
const RECORDS: c_int = 0x1c;

/// A `Py_buffer`, which is released when this is dropped. It is boxed because exporters point into it.
pub struct Exported(Box<PyBuffer>);

#[repr(C)]
struct PyBuffer {
    buf: *mut c_void,
    obj: *mut PyObject,
    len: isize,
    itemsize: isize,
    readonly: c_int,
    ndim: c_int,
    format: *const c_char,
    shape: *const isize,
    strides: *const isize,
    suboffsets: *const isize,
    internal: *mut c_void,
}

unsafe extern "C" {
    fn PyObject_CheckBuffer(object: *mut PyObject) -> c_int;
    fn PyObject_GetBuffer(object: *mut PyObject, view: *mut PyBuffer, flags: c_int) -> c_int;
    fn PyBuffer_IsContiguous(view: *const PyBuffer, order: c_char) -> c_int;
    fn PyBuffer_Release(view: *mut PyBuffer);
}

// SAFETY: it is only read, except in `drop`, which holds the interpreter's lock.
unsafe impl Send for Exported {}
// SAFETY: as above.
unsafe impl Sync for Exported {}

impl Exported {
    /// The error is `None` if the object's type knows nothing of the protocol.
    #[inline]
    pub fn of(object: &Bound<PyAny>) -> Result<Self, Option<PyErr>> {
        // SAFETY: the object is live and the thread attached. Success fills in the whole view.
        unsafe {
            if PyObject_CheckBuffer(object.as_ptr()) == 0 {
                return Err(None);
            }
            let mut view = Box::new(MaybeUninit::uninit());
            match PyObject_GetBuffer(object.as_ptr(), view.as_mut_ptr(), RECORDS) {
                0 => Ok(Self(view.assume_init())),
                _ => Err(Some(PyErr::fetch(object.py()))),
            }
        }
    }

    pub fn address(&self) -> u64 {
        self.0.buf as u64
    }

    pub fn len(&self) -> usize {
        self.0.len as usize
    }

    pub fn item_size(&self) -> usize {
        self.0.itemsize as usize
    }

    pub fn is_writable(&self) -> bool {
        self.0.readonly == 0
    }

    /// In the notation of the `struct` module.
    pub fn format(&self) -> &[u8] {
        match self.0.format.is_null() {
            true => b"B",
            // SAFETY: the exporter keeps the string until the release.
            false => unsafe { CStr::from_ptr(self.0.format) }.to_bytes(),
        }
    }

    /// `order` is `C` or `F`.
    pub fn is_contiguous(&self, order: u8) -> bool {
        // SAFETY: it only reads the view's shape and strides.
        unsafe { PyBuffer_IsContiguous(&*self.0, order as c_char) != 0 }
    }
}

impl Drop for Exported {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the view was filled in, and is not used again. If the interpreter has gone, so has
        // the exporter.
        Python::try_attach(|_| unsafe { PyBuffer_Release(&mut *self.0) });
    }
}
