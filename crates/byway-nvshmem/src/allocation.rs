//! Allocating from the heap, and registering memory outside it.

use std::ffi::c_int;

use byway::front::to_stderr;
use byway::heap::misuse;
use byway::{ErrorKind, Result};

use crate::entry::{self, export};
use crate::start;

/// 0 if there is no room.
fn allocate(len: usize, alignment: usize, zeroed: bool) -> Result<u64> {
    let heap = entry::heap()?;
    start::open(&heap)?;
    if len == 0 {
        return Ok(0);
    } else if !alignment.is_power_of_two() {
        return Err(misuse(format!(
            "nvshmem_align was given {alignment}, which is no power of two"
        )));
    }
    match heap.allocate(len, alignment, zeroed) {
        Err(error) if error.kind() == ErrorKind::Limit => {
            if heap.rank() == 0 {
                to_stderr(format_args!(
                    "{error}, so the allocation gives NULL. NVSHMEM_SYMMETRIC_SIZE sets the heap's size."
                ));
            }
            Ok(0)
        }
        outcome => outcome,
    }
}

export! {
    fn nvshmem_malloc(len: usize) -> u64 {
        allocate(len, 1, false)
    }

    fn nvshmem_calloc(count: usize, len: usize) -> u64 {
        allocate(count.saturating_mul(len), 1, true)
    }

    fn nvshmem_align(alignment: usize, len: usize) -> u64 {
        allocate(len, alignment, false)
    }

    fn nvshmemx_buffer_register(address: u64, len: usize) -> c_int {
        // SAFETY: the program keeps its buffer until it has unregistered it.
        let pinned = unsafe { entry::heap()?.pin(address, len) };
        Ok(pinned.inspect_err(|error| to_stderr(format_args!("{error}"))).is_err().into())
    }

    fn nvshmemx_buffer_unregister(address: u64) -> c_int {
        entry::heap()?.unpin(Some(address));
        Ok(0)
    }

    fn nvshmemx_buffer_unregister_all() {
        entry::heap()?.unpin(None);
        Ok(())
    }

    fn nvshmem_free(address: u64) {
        if address == 0 { Ok(()) } else { entry::heap()?.free(address) }
    }
}
