//! Reads a DLPack capsule without consuming it, so that dropping the capsule frees the tensor.

use std::ffi::c_void;
use std::slice;

use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::failure::invalid_buffer;

const READ_ONLY: u64 = 1;
const COPIED: u64 = 2;

/// `DLTensor`, with which a `DLManagedTensor` begins.
#[repr(C)]
struct Tensor {
    data: *mut c_void,
    device: [i32; 2],
    ndim: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

/// `DLManagedTensorVersioned`.
#[repr(C)]
struct Versioned {
    version: [u32; 2],
    manager: *mut c_void,
    deleter: *mut c_void,
    flags: u64,
    tensor: Tensor,
}

/// The address, the shape, the strides in items, the type's code, bits and lanes, and whether writing
/// there changes the producer's array.
type Description = (u64, Vec<i64>, Option<Vec<i64>>, (u8, u8, u16), bool);

#[pyfunction]
pub fn read_dlpack(capsule: &Bound<PyCapsule>) -> PyResult<Description> {
    // SAFETY: the capsule's name says what it points to, and it keeps that alive. The version comes
    // first in every versioned layout.
    let (tensor, flags) = unsafe {
        match capsule.pointer_checked(Some(c"dltensor_versioned")) {
            Ok(pointer) => match pointer.cast::<u32>().read() {
                1 => {
                    let versioned = pointer.cast::<Versioned>().as_ref();
                    (&versioned.tensor, versioned.flags)
                }
                major => return Err(invalid_buffer(format!("DLPack {major} is not supported"))),
            },
            Err(_) => (capsule.pointer_checked(Some(c"dltensor"))?.cast::<Tensor>().as_ref(), 0),
        }
    };
    let list = |start: *const i64| {
        let len = usize::try_from(tensor.ndim).ok().filter(|_| !start.is_null());
        // SAFETY: a list that is there has one entry for each dimension.
        len.map(|len| unsafe { slice::from_raw_parts(start, len) }.to_vec())
    };
    Ok((
        tensor.data as u64 + tensor.byte_offset,
        list(tensor.shape).unwrap_or_default(),
        list(tensor.strides),
        (tensor.code, tensor.bits, tensor.lanes),
        flags & (READ_ONLY | COPIED) == 0,
    ))
}
