//! Fails an input that makes a target hold much more memory than the input is long.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// A byte of input can stand for an empty list, or for a share of a buffer that a script posts.
const PER_BYTE: usize = 256;

static HELD: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: every call goes to the system's allocator. The default `realloc` calls these two.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        PEAK.fetch_max(HELD.fetch_add(layout.size(), Relaxed) + layout.size(), Relaxed);
        // SAFETY: the caller's promises are the ones needed.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        HELD.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller's promises are the ones needed.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Runs `target`, which may hold `fixed` bytes and [`PER_BYTE`] for each byte of `input`.
pub fn within(fixed: usize, input: &[u8], target: fn(&[u8])) {
    let before = HELD.load(Relaxed);
    PEAK.store(before, Relaxed);
    target(input);
    let (held, len) = (PEAK.load(Relaxed) - before, input.len());
    assert!(held <= fixed + PER_BYTE * len, "{len} bytes of input made it hold {held}");
}
