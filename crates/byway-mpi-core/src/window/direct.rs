//! Access to windows that are mapped here, or that cross-memory attach reaches. The target takes no part, and
//! every call has ended when it returns.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::time::Duration;

use byway::front;
use byway_base::clock::Instant;
use byway_base::wait::{self, NAP};
use byway_sys::os::Mapping;

use super::order::{LockKind, UNUSED};
use super::update::{Change, update};
use crate::buffer::Buffer;
use crate::comm::Comm;
use crate::ensure;
use crate::error::{Class, Error, Result};
use crate::memory::{Memory, Scratch};

/// The shared bytes for each rank. They hold three words.
pub(super) const CONTROL_LEN: usize = 128;

/// A lock is granted in the order of asking. These two words count its requests and their ends, the exclusive
/// ones in the low half and the shared ones in the high.
const REQUESTS: usize = 0;
const RELEASES: usize = 8;
/// Not 0 while a rank updates the window.
const UPDATING: usize = 64;

impl LockKind {
    fn step(self) -> u64 {
        if self == Self::Exclusive { 1 } else { 1 << 32 }
    }
}

pub(super) struct Direct {
    comm: Comm,
    control: Mapping,
    /// Of each rank's part.
    memories: Vec<Memory>,
}

impl Direct {
    pub fn new(comm: Comm, control: Mapping, memories: Vec<Memory>) -> Self {
        Self { comm, control, memories }
    }

    #[inline]
    fn word(&self, rank: usize, offset: usize) -> &AtomicU64 {
        self.control.word(rank * CONTROL_LEN + offset)
    }

    #[inline]
    pub fn put(&self, rank: usize, target: &Buffer, origin: &Buffer) -> Result {
        origin
            .read(|bytes| target.unpack_to(self.memories[rank], bytes))
            .map_err(|it| self.blame(rank, it))
    }

    #[inline]
    pub fn get(&self, rank: usize, target: &Buffer, origin: &Buffer) -> Result {
        origin
            .fill(|bytes| target.pack_from(self.memories[rank], bytes))
            .map_err(|it| self.blame(rank, it))
    }

    pub fn update(
        &self,
        rank: usize,
        target: &Buffer,
        change: (Change, &[u8]),
        result: Option<&Buffer>,
    ) -> Result {
        // The result may be where the operand is.
        let (mut old, updating) =
            (Scratch::new(result.map_or(0, Buffer::size))?, self.word(rank, UPDATING));
        self.until(rank, || updating.load(Relaxed) == 0 && updating.swap(1, Acquire) == 0)?;
        let updated = update(target, self.memories[rank], change, &mut old)
            .map_err(|it| self.blame(rank, it));
        updating.store(0, Release);
        updated.and_then(|()| result.map_or(Ok(()), |result| result.unpack(&old)))
    }

    pub fn lock(&self, mut ranks: Range<usize>, kind: LockKind) -> Result {
        ranks.try_for_each(|rank| {
            let earlier = self.word(rank, REQUESTS).fetch_add(kind.step(), SeqCst);
            let mask = if kind == LockKind::Exclusive { u64::MAX } else { u32::MAX.into() };
            self.until(rank, || (self.word(rank, RELEASES).load(Acquire) ^ earlier) & mask == 0)
        })
    }

    pub fn unlock(&self, ranks: Range<usize>, kind: LockKind) {
        ranks.for_each(|rank| _ = self.word(rank, RELEASES).fetch_add(kind.step(), SeqCst));
    }

    /// A copy knows only the process that it has not found.
    #[cold]
    fn blame(&self, rank: usize, error: Error) -> Error {
        if error.class() != Class::ProcAborted {
            return error;
        }
        let rank = self.comm.group().world_ranks()[rank];
        Class::ProcAborted.because(format!("rank {rank} is gone: {error}"))
    }

    /// Waits for whoever holds one of `rank`'s words. That may be any member, so any death ends the wait.
    #[inline]
    fn until(&self, rank: usize, mut is_free: impl FnMut() -> bool) -> Result {
        let mut began = None;
        while !(0..64).any(|_| is_free()) {
            let waited = began.get_or_insert_with(Instant::now).elapsed();
            if waited > NAP {
                self.check_members(rank, waited)?;
            }
            wait::pause(waited, NAP);
        }
        Ok(())
    }

    #[cold]
    fn check_members(&self, rank: usize, waited: Duration) -> Result {
        let main = self.comm.context().main()?;
        ensure!(
            waited < front::timeout(main),
            Other,
            "rank {rank}'s window stayed locked for {:?}",
            front::timeout(main)
        );
        // Unlike a probe of each member, this connects to nobody.
        Ok(main.try_probe(None, UNUSED).map(drop)?)
    }
}
