//! Copies, and hints to the CPU's caches. Other architectures than x86-64 get plain copies and no hints.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::{
    __m128i, _MM_HINT_T0, _mm_loadu_si128, _mm_prefetch, _mm_sfence, _mm_stream_si128,
};
use std::ptr;

/// `ptr::copy_nonoverlapping`, without a call for the few bytes of a small message.
///
/// # Safety
/// As for that function.
#[inline(always)]
pub unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: each copy lies within `len`, which the caller vouches for.
    unsafe {
        let both_ends = |width: usize| {
            ptr::copy_nonoverlapping(from, to, width);
            ptr::copy_nonoverlapping(from.add(len - width), to.add(len - width), width);
        };
        match len {
            8..=16 => both_ends(8),
            17..=32 => both_ends(16),
            33..=64 => both_ends(32),
            _ => ptr::copy_nonoverlapping(from, to, len),
        }
    }
}

/// Asks for the cache line at any address, valid or not.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
pub fn prefetch(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch changes nothing and cannot fault, and every x86-64 CPU has it.
    unsafe {
        _mm_prefetch::<_MM_HINT_T0>(address.cast());
    }
}

/// Copies bytes to memory, without fetching their lines or keeping them.
///
/// # Safety
/// As for [`std::ptr::copy_nonoverlapping`], and `to` and `len` must be multiples of 16. The thread
/// must call [`fence_bypassing_stores`] before anything else touches those bytes.
#[inline(always)]
pub unsafe fn store_past_caches(from: *const u8, to: *mut u8, len: usize) {
    #[cfg(target_arch = "x86_64")]
    for at in 0..len / 16 {
        // SAFETY: the caller's promise, and every x86-64 CPU has these instructions.
        unsafe {
            let bytes = _mm_loadu_si128(from.cast::<__m128i>().add(at));
            _mm_stream_si128(to.cast::<__m128i>().add(at), bytes);
        }
    }
    #[cfg(not(target_arch = "x86_64"))]
    // SAFETY: the caller's promise.
    unsafe {
        ptr::copy_nonoverlapping(from, to, len);
    }
}

/// Orders this thread's [`store_past_caches`] before its later stores.
#[inline(always)]
pub fn fence_bypassing_stores() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 CPU has the instruction.
    unsafe {
        _mm_sfence();
    }
}
