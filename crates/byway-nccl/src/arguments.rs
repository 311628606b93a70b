//! Checks of the pointers that a program gives.

use std::ffi::c_int;
use std::mem::MaybeUninit;

use crate::abi::{ConstPtr, Head, NCCL_API_MAGIC, Out};
use crate::failure::{Failure, Result};

pub fn out<'a, T>(place: Out<'a, T>, name: &str) -> Result<&'a mut MaybeUninit<T>> {
    place.ok_or_else(|| Failure::null(name))
}

/// # Safety
/// Unless it is null, `start` points at `count` elements, which do not change during the call.
pub unsafe fn list<'a, T>(start: ConstPtr<T>, count: c_int, name: &str) -> Result<&'a [T]> {
    match usize::try_from(count) {
        _ if start.is_null() => Err(Failure::null(name)),
        // SAFETY: the caller's promise.
        Ok(count @ 1..) => Ok(unsafe { std::slice::from_raw_parts(start, count) }),
        _ => Err(Failure::argument(format!("{name} is said to have {count} entries"))),
    }
}

/// The struct, unless it is null or of a version that lacks some of these fields.
///
/// # Safety
/// `T` begins with a [`Head`], and `given` is null or points at one, which is true to its `size` if it
/// has NCCL's magic number.
pub unsafe fn versioned<'a, T>(given: ConstPtr<T>, initializer: &str) -> Result<Option<&'a T>> {
    // SAFETY: the caller's promise.
    match unsafe { given.cast::<Head>().as_ref() } {
        Some(head) if head.magic != NCCL_API_MAGIC => {
            Err(Failure::argument(format!("the struct was not initialised with {initializer}")))
        }
        // SAFETY: likewise.
        Some(head) if head.size >= size_of::<T>() => Ok(Some(unsafe { &*given })),
        _ => Ok(None),
    }
}
