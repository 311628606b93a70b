//! Copies within this process.

use super::Direction;
use crate::datatype::Runs;

/// # Safety
/// As for [`Memory::copy`](super::Memory::copy).
pub(super) unsafe fn copy(direction: Direction, runs: Runs, packed: u64) {
    let ((to, from), (to_step, from_step)) = (
        direction.order(runs.start as *mut u8, packed as *mut u8),
        direction.order(runs.stride as isize, runs.len as isize),
    );
    let each = |len: usize| {
        let (mut to, mut from) = (to, from);
        for _ in 0..runs.count {
            // SAFETY: the caller's promise.
            unsafe { to.copy_from_nonoverlapping(from, len) };
            (to, from) = (to.wrapping_offset(to_step), from.wrapping_offset(from_step));
        }
    };
    // With a length that the compiler knows, a run costs one move and no call.
    match runs.len {
        1 => each(1),
        2 => each(2),
        4 => each(4),
        8 => each(8),
        12 => each(12),
        16 => each(16),
        24 => each(24),
        32 => each(32),
        64 => each(64),
        len => each(len),
    }
}
