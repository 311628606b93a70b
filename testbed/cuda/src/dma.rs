//! GPU memory as a NIC sees it. The wrapper of libibverbs plays the NIC.

use std::ffi::{c_int, c_uint};

use crate::abi::*;
use crate::span::Span;
use crate::{pages, region};

const DMA_BUF: c_uint = 1;
const PAGE: u64 = 4096;

/// The file holds the range's address and length.
pub fn export(file: Out<c_int>, address: u64, len: usize, kind: c_uint, flags: u64) -> Result {
    ensure(kind == DMA_BUF && flags == 0 && region::in_arena(address), INVALID_VALUE)?;
    ensure(len > 0 && (address | len as u64).is_multiple_of(PAGE), INVALID_VALUE)?;
    let range = [address, len as u64];
    // SAFETY: the name is a C string, and `range` has that many bytes.
    let (made, written) = unsafe {
        let made = libc::memfd_create(c"standin-dma-buf".as_ptr(), libc::MFD_CLOEXEC);
        (made, libc::write(made, range.as_ptr().cast(), size_of_val(&range)))
    };
    ensure(written > 0, OUT_OF_MEMORY)?;
    file.set(made)
}

/// Copies to or from GPU memory with no stream, or with a null `host` only looks. Returns whether
/// the whole range is GPU memory.
///
/// # Safety
/// `host` is null, or valid for `len` bytes.
#[unsafe(no_mangle)]
unsafe extern "C" fn standin_dma(address: u64, host: *mut u8, len: usize, to_gpu: bool) -> bool {
    let Some(span) = Span::new(address, len).ok().filter(|span| span.gpu().is_some()) else {
        return false;
    };
    let (Ok(held), mut done) = (span.hold(), 0) else { return false };
    while done < len && !host.is_null() {
        let (gpu, run) = held.run_at(done);
        let (from, to) =
            if to_gpu { (host.wrapping_add(done), gpu) } else { (gpu, host.wrapping_add(done)) };
        // SAFETY: the span is held, and the caller vouches for `host`.
        pages::settled(|| unsafe { std::ptr::copy_nonoverlapping(from, to, run) });
        done += run;
    }
    true
}
