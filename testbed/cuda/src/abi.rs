//! Error codes, and the pointers that callers pass in.

use std::ffi::{CStr, c_int, c_uint};
use std::mem::MaybeUninit;

/// A `CUresult` other than success.
pub type Code = c_int;
pub type Result<T = ()> = std::result::Result<T, Code>;
/// A context, stream, event, module or graph, as the caller sees it.
pub type Handle = usize;

pub const INVALID_VALUE: Code = 1;
pub const OUT_OF_MEMORY: Code = 2;
pub const NOT_INITIALIZED: Code = 3;
pub const NO_DEVICE: Code = 100;
pub const INVALID_DEVICE: Code = 101;
pub const INVALID_IMAGE: Code = 200;
pub const INVALID_CONTEXT: Code = 201;
pub const ALREADY_MAPPED: Code = 208;
pub const PEER_ACCESS_UNSUPPORTED: Code = 217;
pub const OPERATING_SYSTEM: Code = 304;
pub const INVALID_HANDLE: Code = 400;
pub const ILLEGAL_STATE: Code = 401;
pub const NOT_FOUND: Code = 500;
pub const NOT_READY: Code = 600;
pub const ILLEGAL_ADDRESS: Code = 700;
pub const PEER_ACCESS_ALREADY_ENABLED: Code = 704;
pub const CONTEXT_IS_DESTROYED: Code = 709;
pub const HOST_MEMORY_ALREADY_REGISTERED: Code = 712;
pub const HOST_MEMORY_NOT_REGISTERED: Code = 713;
pub const MISALIGNED_ADDRESS: Code = 716;
pub const NOT_SUPPORTED: Code = 801;
pub const CAPTURE_UNSUPPORTED: Code = 900;
pub const CAPTURE_INVALIDATED: Code = 901;
pub const CAPTURE_MERGE: Code = 902;
pub const CAPTURE_UNMATCHED: Code = 903;
pub const CAPTURE_UNJOINED: Code = 904;
pub const CAPTURE_ISOLATION: Code = 905;
pub const CAPTURE_IMPLICIT: Code = 906;
pub const CAPTURED_EVENT: Code = 907;
pub const CAPTURE_WRONG_THREAD: Code = 908;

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

    /// For a result that is an argument too.
    pub fn get(self) -> Result<T> {
        In(self.0).at(0)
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
    pub fn is_null(self) -> bool {
        self.0.is_null()
    }

    pub fn at(self, index: usize) -> Result<T> {
        ensure(!self.0.is_null(), INVALID_VALUE)?;
        // SAFETY: see the type.
        Ok(unsafe { self.0.add(index).read() })
    }
}

impl In<u8> {
    /// The C string that starts here.
    pub fn text(self) -> Result<String> {
        ensure(!self.is_null(), INVALID_VALUE)?;
        // SAFETY: see the type.
        Ok(unsafe { CStr::from_ptr(self.0.cast()) }.to_string_lossy().into_owned())
    }

    /// Copies `len` bytes, which may include padding, to memory that is aligned for any type.
    pub fn copy(self, len: usize) -> Result<Vec<MaybeUninit<u128>>> {
        ensure(!self.is_null(), INVALID_VALUE)?;
        let mut copy = vec![MaybeUninit::uninit(); len.div_ceil(size_of::<u128>())];
        // SAFETY: see the type. The vector has room.
        unsafe { copy.as_mut_ptr().cast::<u8>().copy_from_nonoverlapping(self.0, len) };
        Ok(copy)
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
