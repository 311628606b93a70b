//! The kinds of memory that a buffer can be in, and copies between its runs and packed bytes.

mod gpu;
mod host;
mod process;
mod scratch;

use byway_sys::cuda::Context;
use byway_sys::os::Process;

use crate::datatype::Runs;
use crate::error::Result;
pub(crate) use scratch::Scratch;

#[derive(Clone, Copy)]
pub(crate) enum Memory {
    Host,
    Gpu(&'static Context),
    /// The host memory of another rank on this host.
    Process(Process),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Direction {
    Pack,
    Unpack,
}

impl Direction {
    /// The address to copy to, and the one to copy from.
    #[inline(always)]
    fn order<T>(self, run: T, packed: T) -> (T, T) {
        if self == Self::Pack { (packed, run) } else { (run, packed) }
    }
}

impl Memory {
    /// Until it is true, every address is the host's.
    #[inline(always)]
    pub fn may_be_gpu() -> bool {
        gpu::is_in_use()
    }

    /// Of an address in this process.
    #[inline(always)]
    pub fn at(address: u64) -> Result<Self> {
        if gpu::is_in_use() { gpu::classify(address) } else { Ok(Self::Host) }
    }

    /// Copies between the runs that `walk` visits and `len` packed bytes on the host. It stops at the
    /// end of either.
    ///
    /// # Safety
    /// The runs are in this memory. Both sides are valid and apart, and one of them may be written.
    #[inline]
    pub unsafe fn copy(
        self,
        direction: Direction,
        (mut packed, mut left): (u64, usize),
        walk: impl FnOnce(&mut dyn FnMut(Runs)),
    ) -> Result {
        let clipped = |copy: &mut dyn FnMut(Runs, u64)| {
            walk(&mut |runs: Runs| {
                if runs.len * runs.count <= left {
                    copy(runs, packed);
                    (packed, left) =
                        (packed + (runs.len * runs.count) as u64, left - runs.len * runs.count);
                } else if left > 0 {
                    let (count, rest) = (left / runs.len, left % runs.len);
                    let start = runs.start.wrapping_add(runs.stride.wrapping_mul(count as i64));
                    copy(Runs { count, ..runs }, packed);
                    copy(
                        Runs { start, len: rest, count: 1, ..runs },
                        packed + (left - rest) as u64,
                    );
                    left = 0;
                }
            })
        };
        // SAFETY: the caller's promise, for runs that the packed bytes have room for.
        unsafe {
            match self {
                Self::Host => {
                    clipped(&mut |runs, packed| host::copy(direction, runs, packed));
                    Ok(())
                }
                Self::Gpu(context) => gpu::copy(context, direction, clipped),
                Self::Process(process) => process::copy(process, direction, clipped),
            }
        }
    }
}
