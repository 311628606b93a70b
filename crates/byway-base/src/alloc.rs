//! Large allocations that may fail. Rust aborts when an ordinary one does, so these also leave room for
//! the small ones with which the failure is reported.

use std::sync::Mutex;
use std::time::Duration;

use byway_proto::route::{Fault, Verdict};

use crate::error::{Error, ErrorKind};
use crate::wait::lock_unless_forked;

/// What must be left under `ulimit -v`.
const HEADROOM: u64 = 2 << 20;

/// So many bytes could not be had.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OutOfMemory(usize);

impl From<OutOfMemory> for Error {
    fn from(OutOfMemory(len): OutOfMemory) -> Self {
        let limit = byway_sys::os::mappable_bytes().map_or(String::new(), |left| {
            format!(
                ": `ulimit -v` or `ulimit -d` leaves {} KiB, of which byway keeps {} free",
                left >> 10,
                HEADROOM >> 10
            )
        });
        Self::new(
            ErrorKind::System,
            format!("out of memory for {} KiB more{limit}", len.div_ceil(1024)),
        )
    }
}

impl From<OutOfMemory> for Fault {
    fn from(lack: OutOfMemory) -> Self {
        Self::new(Verdict::NotTestable, Error::from(lack).to_string())
    }
}

/// Runs `take`, which maps up to `len` bytes, if the process's limits have room for that.
pub fn with_room<T>(len: usize, take: impl FnOnce() -> T) -> Result<T, OutOfMemory> {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    if byway_sys::os::mappable_bytes().is_none() {
        return Ok(take());
    }
    // Without the lock, which a fork may have left taken, the check is only less exact.
    let _turn = lock_unless_forked(&ONE_AT_A_TIME, Duration::from_millis(100));
    match byway_sys::os::mappable_bytes() {
        Some(left) if left < len as u64 + HEADROOM => Err(OutOfMemory(len)),
        _ => Ok(take()),
    }
}

pub fn zeroed(len: usize) -> Result<Vec<u8>, OutOfMemory> {
    let zeroed = with_room(len, || zerocopy::FromZeros::new_vec_zeroed(len))?;
    zeroed.map_err(|_| OutOfMemory(len))
}

/// Bytes that go back to the system when they are dropped. `malloc` would keep them for their thread.
pub type Pages = memmap2::MmapMut;

pub fn zeroed_pages(len: usize) -> Result<Pages, OutOfMemory> {
    with_room(len, || Pages::map_anon(len))?.map_err(|_| OutOfMemory(len))
}
