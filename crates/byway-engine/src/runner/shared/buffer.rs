//! The layout of a group's shared buffer.
//!
//! Each member has two slots, and uses them in turn. A slot has flags, which only its member writes, and a chunk of data.
//! Flags never share a place with data, so old data cannot pass for one.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use byway_sys::os::{Descriptor, Error, Mapping};
use byway_transport::memory::Region;

/// The most data in a slot. Longer chunks are no quicker.
pub(super) const CHUNK: usize = 512 << 10;
/// Slots that begin at the same place in a page would evict each other.
const PITCH: usize = CHUNK + 4096 + 256;
/// The offsets of a slot's three flags.
const WRITTEN: usize = 128;
const REDUCED: usize = 0;
const ADDED: usize = 8;
/// The shortest data comes with the first flag's cache line. Any other begins a line of its own.
const BESIDE_THE_FLAG: (usize, usize) = (WRITTEN + 16, 48);
const DATA: usize = 256;

/// Before the slots, how many members have stopped spinning for a flag.
const HEADER: usize = 256;

/// What a member says of its slot.
#[derive(Clone, Copy)]
pub(super) enum Flag {
    /// It has begun the pass with this tag, and has written what it has to give.
    Written(u64),
    /// It has reduced its piece in that pass.
    Reduced(u64),
    /// It has added its operand to this many slices. That is of this pass only once `Written` is.
    Added(usize),
}

pub(super) struct Buffer {
    memory: Mapping,
    /// Which of each member's slots the current pass uses.
    turn: usize,
    /// This member is counted in the header.
    is_waiting: bool,
}

impl Buffer {
    fn over(memory: Mapping) -> Self {
        Self { memory, turn: 0, is_waiting: false }
    }

    pub(super) fn create(members: usize) -> Result<(Self, Descriptor), Error> {
        Mapping::create(HEADER + 2 * members * PITCH)
            .map(|(memory, file)| (Self::over(memory), file))
    }

    pub(super) fn open(file: Descriptor, members: usize) -> Result<Self, Error> {
        Mapping::open(file, HEADER + 2 * members * PITCH).map(Self::over)
    }

    /// Says whether this member may fall asleep before the flag that it waits for is raised.
    #[inline(always)]
    pub(super) fn set_waiting(&mut self, is_waiting: bool) {
        if std::mem::replace(&mut self.is_waiting, is_waiting) != is_waiting {
            self.memory.word(0).fetch_add(if is_waiting { 1 } else { u64::MAX }, SeqCst);
        }
    }

    /// Whether another member may be asleep on a flag.
    #[inline(always)]
    pub(super) fn has_waiters(&self) -> bool {
        self.memory.word(0).load(Relaxed) > self.is_waiting.into()
    }

    /// A member begins a pass only when all have begun the one before, and so have finished with these slots.
    #[inline(always)]
    pub(super) fn next_pass(&mut self) {
        self.turn ^= 1;
    }

    #[inline(always)]
    fn slot(&self, member: usize) -> usize {
        HEADER + (2 * member + self.turn) * PITCH
    }

    #[inline(always)]
    fn word(&self, member: usize, flag: Flag) -> (&AtomicU64, u64) {
        let (offset, value) = match flag {
            Flag::Written(tag) => (WRITTEN, tag),
            Flag::Reduced(tag) => (REDUCED, tag),
            Flag::Added(slices) => (ADDED, slices as u64),
        };
        (self.memory.word(self.slot(member) + offset), value)
    }

    #[inline(always)]
    pub(super) fn raise(&self, own: usize, flag: Flag) {
        let (word, value) = self.word(own, flag);
        word.store(value, Release);
    }

    #[inline(always)]
    pub(super) fn is_raised(&self, member: usize, flag: Flag) -> bool {
        let (word, value) = self.word(member, flag);
        let found = word.load(Acquire);
        found == value || matches!(flag, Flag::Added(_)) && found > value
    }

    /// A member's data in a pass of `len` bytes.
    ///
    /// # Safety
    /// It must not outlive the pass. Each byte is written only before the flag that shows it, and others touch it only
    /// after.
    #[inline(always)]
    pub(super) unsafe fn data(&self, member: usize, len: usize) -> Region {
        let at =
            self.slot(member) + if len <= BESIDE_THE_FLAG.1 { BESIDE_THE_FLAG.0 } else { DATA };
        assert!(len <= CHUNK && at + len <= self.memory.size());
        // SAFETY: it lies within the mapping, and the rest is the caller's promise.
        unsafe { Region::new(self.memory.as_ptr() as u64 + at as u64, len, None) }
    }
}
