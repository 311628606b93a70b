//! Error codes, and the pointers that callers pass in.

use std::ffi::{c_int, c_uint};

/// A `CUresult` other than success.
pub type Code = c_int;
pub type Result<T = ()> = std::result::Result<T, Code>;
/// A context, stream or event, as the caller sees it.
pub type Handle = usize;

pub const INVALID_VALUE: Code = 1;
pub const OUT_OF_MEMORY: Code = 2;
pub const NOT_INITIALIZED: Code = 3;
pub const NO_DEVICE: Code = 100;
pub const INVALID_DEVICE: Code = 101;
pub const INVALID_CONTEXT: Code = 201;
pub const ALREADY_MAPPED: Code = 208;
pub const PEER_ACCESS_UNSUPPORTED: Code = 217;
pub const OPERATING_SYSTEM: Code = 304;
pub const INVALID_HANDLE: Code = 400;
pub const NOT_READY: Code = 600;
pub const ILLEGAL_ADDRESS: Code = 700;
pub const PEER_ACCESS_ALREADY_ENABLED: Code = 704;
pub const CONTEXT_IS_DESTROYED: Code = 709;
pub const HOST_MEMORY_ALREADY_REGISTERED: Code = 712;
pub const HOST_MEMORY_NOT_REGISTERED: Code = 713;
pub const NOT_SUPPORTED: Code = 801;

/// `Err(code)` unless `condition` holds.
pub fn ensure(condition: bool, code: Code) -> Result {
    if condition { Ok(()) } else { Err(code) }
}

/// A pointer to results. Only a C caller makes one, and so vouches that it is null or has room for
/// what the function is documented to write.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Out<T>(*mut T);

impl<T: Copy> Out<T> {
    pub fn is_null(self) -> bool {
        self.0.is_null()
    }

    pub fn set(self, value: T) -> Result {
        self.set_all(&[value])
    }

    pub fn set_all(self, values: &[T]) -> Result {
        ensure(!self.is_null(), INVALID_VALUE)?;
        // SAFETY: see the type.
        unsafe { self.0.copy_from_nonoverlapping(values.as_ptr(), values.len()) };
        Ok(())
    }
}

/// A pointer to arguments. Only a C caller makes one, and so vouches that it is null or points at
/// what the function is documented to read.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct In<T>(*const T);

impl<T: Copy> In<T> {
    pub fn at(self, index: usize) -> Result<T> {
        ensure(!self.0.is_null(), INVALID_VALUE)?;
        // SAFETY: see the type.
        Ok(unsafe { self.0.add(index).read() })
    }
}

/// `CUmemLocation`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Location {
    pub kind: c_uint,
    pub id: c_int,
}

/// The start of `CUmemAllocationProp`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Properties {
    pub kind: c_uint,
    pub handle_types: c_uint,
    pub location: Location,
}

/// `CUmemAccessDesc`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Access {
    pub location: Location,
    pub flags: c_uint,
}
