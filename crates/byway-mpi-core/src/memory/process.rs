//! Copies to and from another process, by cross-memory attach.

use byway_sys::os::Process;
use smallvec::SmallVec;

use super::Direction;
use crate::datatype::Runs;
use crate::error::{Class, Result};

/// The most ranges, and the most bytes, that one system call is given.
const MOST_RANGES: usize = 1024;
const MOST_BYTES: usize = 1 << 30;

/// `ESRCH`.
const NO_SUCH_PROCESS: i32 = 3;

/// Ranges of the process whose packed bytes follow each other.
struct Batch {
    process: Process,
    direction: Direction,
    ranges: SmallVec<[[u64; 2]; 4]>,
    packed: u64,
    len: usize,
}

impl Batch {
    /// # Safety
    /// As for [`copy`].
    unsafe fn add(&mut self, address: u64, len: usize, packed: u64) -> Result {
        for done in (0..len).step_by(MOST_BYTES) {
            let piece = (len - done).min(MOST_BYTES);
            if self.ranges.len() == MOST_RANGES || self.len + piece > MOST_BYTES {
                // SAFETY: the caller's promise.
                unsafe { self.flush() }?;
            }
            if self.ranges.is_empty() {
                self.packed = packed + done as u64;
            }
            self.ranges.push([address + done as u64, piece as u64]);
            self.len += piece;
        }
        Ok(())
    }

    /// # Safety
    /// As for [`copy`].
    unsafe fn flush(&mut self) -> Result {
        let (Self { process, ranges, .. }, len) = (&*self, self.len);
        // SAFETY: the caller's promise.
        let moved = unsafe {
            match self.direction {
                _ if len == 0 => Ok(0),
                Direction::Pack => process
                    .read_ranges(ranges, std::slice::from_raw_parts_mut(self.packed as _, len)),
                Direction::Unpack => {
                    process.write_ranges(ranges, std::slice::from_raw_parts(self.packed as _, len))
                }
            }
        };
        let why = match moved {
            Ok(moved) if moved == len => {
                (self.len, _) = (0, self.ranges.clear());
                return Ok(());
            }
            Ok(moved) => format!("only {moved} of {len} bytes are mapped"),
            Err(error) if error.errno.raw_os_error() == NO_SUCH_PROCESS => {
                return Err(Class::ProcAborted.because(format!("process {} has ended", process.0)));
            }
            Err(error) => error.to_string(),
        };
        Err(Class::Other
            .because(format!("cannot reach the memory of process {}: {why}", process.0)))
    }
}

/// # Safety
/// As for [`Memory::copy`](super::Memory::copy).
pub(super) unsafe fn copy(
    process: Process,
    direction: Direction,
    walk: impl FnOnce(&mut dyn FnMut(Runs, u64)),
) -> Result {
    let mut batch = Batch { process, direction, ranges: SmallVec::new(), packed: 0, len: 0 };
    let mut outcome = Ok(());
    walk(&mut |Runs { start, len, count, stride }, packed| {
        if outcome.is_ok() {
            outcome = (0..count).try_for_each(|at| {
                let run = start.wrapping_add(stride.wrapping_mul(at as i64));
                // SAFETY: the caller's promise.
                unsafe { batch.add(run as u64, len, packed + (at * len) as u64) }
            });
        }
    });
    // SAFETY: the caller's promise.
    outcome.and_then(|()| unsafe { batch.flush() })
}
