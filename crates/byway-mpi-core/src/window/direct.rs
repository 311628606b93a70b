//! Access to windows that are mapped here, or that cross-memory attach reaches. The target's program takes no
//! part, and every call has ended when it returns.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use byway::front;
use byway_base::clock::Instant;
use byway_base::wait::{self, NAP};
use byway_sys::os::Mapping;

use super::order::{LockKind, UNUSED};
use super::packer::{MAILBOX_LEN, Mailbox, Packer, short_runs};
use super::shared_lock::SharedLock;
use super::update::{Change, apply, update};
use crate::buffer::Buffer;
use crate::comm::Comm;
use crate::datatype::Runs;
use crate::ensure;
use crate::error::{Class, Error, Result};
use crate::memory::{Memory, Scratch};

/// The shared bytes for each rank. They hold a lock, a word, and a mailbox.
pub(super) const CONTROL_LEN: usize = MAILBOX + MAILBOX_LEN;

/// The lock that the program takes.
const LOCK: usize = 0;
/// Not 0 while a rank updates the window, or uses the mailbox.
const UPDATING: usize = 64;
const MAILBOX: usize = 128;

pub(super) struct Direct {
    comm: Comm,
    control: Mapping,
    /// Of each rank's part.
    memories: Vec<Memory>,
    /// The engine tells of a death only once, but what the dead rank held stays held.
    failure: OnceLock<Error>,
    _packer: Option<Packer>,
}

impl Direct {
    pub fn new(comm: Comm, control: Mapping, memories: Vec<Memory>) -> Result<Self> {
        let own = control.part(comm.rank() * CONTROL_LEN + MAILBOX, MAILBOX_LEN);
        let is_attached = memories.iter().any(|it| matches!(it, Memory::Process(_)));
        let _packer = is_attached.then(|| Packer::start(own, memories.clone())).transpose()?;
        Ok(Self { comm, control, memories, failure: OnceLock::new(), _packer })
    }

    #[inline(always)]
    pub fn is_mapped(&self, rank: usize) -> bool {
        matches!(self.memories[rank], Memory::Host)
    }

    #[inline]
    fn word(&self, rank: usize, offset: usize) -> &AtomicU64 {
        self.control.word(rank * CONTROL_LEN + offset)
    }

    #[inline]
    pub fn put(&self, rank: usize, target: &Buffer, origin: &Buffer) -> Result {
        let write = |bytes: &[u8]| match short_runs(target, self.memories[rank]) {
            Some(runs) => self.exclusively(rank, || self.write_by_target(rank, &runs, bytes)),
            None => target.unpack_to(self.memories[rank], bytes),
        };
        origin.read(write).map_err(|it| self.blame(rank, it))
    }

    #[inline]
    pub fn get(&self, rank: usize, target: &Buffer, origin: &Buffer) -> Result {
        let read = |bytes: &mut [u8]| match short_runs(target, self.memories[rank]) {
            Some(runs) => self.exclusively(rank, || self.read_by_target(rank, &runs, bytes)),
            None => target.pack_from(self.memories[rank], bytes),
        };
        origin.fill(read).map_err(|it| self.blame(rank, it))
    }

    pub fn update(
        &self,
        rank: usize,
        target: &Buffer,
        change: (Change, &[u8]),
        result: Option<&Buffer>,
    ) -> Result {
        // The result may be where the operand is.
        let mut old = Scratch::new(result.map_or(0, Buffer::size))?;
        let updated = self.exclusively(rank, || {
            let Some(runs) = short_runs(target, self.memories[rank]) else {
                return update(target, self.memories[rank], change, &mut old);
            };
            let mut held = Scratch::new(target.size())?;
            self.read_by_target(rank, &runs, &mut held)?;
            apply(&mut held, change, &mut old)?;
            if change.0.only_reads() { Ok(()) } else { self.write_by_target(rank, &runs, &held) }
        });
        updated.map_err(|it| self.blame(rank, it))?;
        result.map_or(Ok(()), |result| result.unpack(&old))
    }

    /// Keeps other ranks' updates out meanwhile.
    #[inline]
    pub fn exclusively(&self, rank: usize, work: impl FnOnce() -> Result) -> Result {
        let updating = self.word(rank, UPDATING);
        self.until(rank, || updating.load(Relaxed) == 0 && updating.swap(1, Acquire) == 0)?;
        let worked = work();
        updating.store(0, Release);
        worked
    }

    /// A rank's mailbox, and the check for a wait on it.
    fn mailbox(&self, rank: usize) -> (Mailbox, impl Fn() -> Result) {
        let (bytes, began) =
            (self.control.part(rank * CONTROL_LEN + MAILBOX, MAILBOX_LEN), Instant::now());
        (Mailbox::new(bytes), move || self.check_members(rank, began.elapsed()))
    }

    fn write_by_target(&self, rank: usize, runs: &[Runs], bytes: &[u8]) -> Result {
        let (mailbox, go_on) = self.mailbox(rank);
        mailbox.write(self.comm.rank(), runs, bytes, go_on)
    }

    fn read_by_target(&self, rank: usize, runs: &[Runs], into: &mut [u8]) -> Result {
        let (mailbox, go_on) = self.mailbox(rank);
        mailbox.read((self.comm.rank(), self.memories[rank]), runs, into, go_on)
    }

    pub fn lock(&self, mut ranks: Range<usize>, kind: LockKind) -> Result {
        ranks.try_for_each(|rank| self.until(rank, self.lock_of(rank).request(kind)))
    }

    pub fn unlock(&self, ranks: Range<usize>, kind: LockKind) {
        ranks.for_each(|rank| self.lock_of(rank).release(kind));
    }

    #[inline]
    fn lock_of(&self, rank: usize) -> SharedLock<'_> {
        SharedLock::new(self.control.words(rank * CONTROL_LEN + LOCK))
    }

    /// Adds the rank to the error of a copy, which knows only the id of the process that has ended.
    #[cold]
    fn blame(&self, rank: usize, error: Error) -> Error {
        if error.class() != Class::ProcAborted || error.to_string().starts_with("rank ") {
            return error;
        }
        let rank = self.comm.group().world_ranks()[rank];
        Class::ProcAborted.because(format!("rank {rank} is gone: {error}"))
    }

    /// Waits for whoever holds one of `rank`'s words. That may be any member, so any death ends the wait.
    #[inline]
    pub fn until(&self, rank: usize, mut is_free: impl FnMut() -> bool) -> Result {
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
        if let Err(error) = main.try_probe(None, UNUSED) {
            self.failure.get_or_init(|| error.into());
        }
        self.failure.get().cloned().map_or(Ok(()), Err)
    }
}
