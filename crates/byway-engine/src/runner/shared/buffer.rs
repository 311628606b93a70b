//! The layout of a group's shared buffer.
//!
//! Each member has two slots, which only it writes, and uses them in turn. A slot has two flags and a chunk of data.
//! Flags never share a place with data, so old data cannot pass for one.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use byway_sys::os::{Descriptor, Error, Mapping};
use byway_transport::memory::Region;

/// The most data in a slot. Longer chunks are no quicker.
pub(super) const CHUNK: usize = 512 << 10;
/// Slots that begin at the same place in a page would evict each other.
const PITCH: usize = CHUNK + 4096 + 256;
const FLAGS: [usize; 2] = [128, 0];
/// The shortest data comes with the first flag's cache line. Any other begins a line of its own.
const BESIDE_THE_FLAG: (usize, usize) = (FLAGS[0] + 16, 48);
const DATA: usize = 256;

/// What a flag says of its slot.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Flag {
    /// Its member has begun the pass, and has written what it has to give.
    Written,
    /// It has reduced its piece.
    Reduced,
}

pub(super) struct Buffer {
    memory: Mapping,
    /// Which of each member's slots the current pass uses.
    turn: usize,
}

impl Buffer {
    pub(super) fn create(members: usize) -> Result<(Self, Descriptor), Error> {
        Mapping::create(2 * members * PITCH).map(|(memory, file)| (Self { memory, turn: 0 }, file))
    }

    pub(super) fn open(file: Descriptor, members: usize) -> Result<Self, Error> {
        Mapping::open(file, 2 * members * PITCH).map(|memory| Self { memory, turn: 0 })
    }

    /// A member begins a pass only when all have begun the one before, and so have finished with these slots.
    #[inline(always)]
    pub(super) fn next_pass(&mut self) {
        self.turn ^= 1;
    }

    #[inline(always)]
    fn slot(&self, member: usize) -> usize {
        (2 * member + self.turn) * PITCH
    }

    #[inline(always)]
    fn flag(&self, member: usize, flag: Flag) -> &AtomicU64 {
        self.memory.word(self.slot(member) + FLAGS[flag as usize])
    }

    #[inline(always)]
    pub(super) fn raise(&self, own: usize, flag: Flag, tag: u64) {
        self.flag(own, flag).store(tag, Release);
    }

    #[inline(always)]
    pub(super) fn is_raised(&self, member: usize, flag: Flag, tag: u64) -> bool {
        self.flag(member, flag).load(Acquire) == tag
    }

    /// A member's data in a pass of `len` bytes.
    ///
    /// # Safety
    /// It must not outlive the pass. The member writes each byte of it only before the flag that shows that byte, and
    /// others read it only after.
    #[inline(always)]
    pub(super) unsafe fn data(&self, member: usize, len: usize) -> Region {
        let at =
            self.slot(member) + if len <= BESIDE_THE_FLAG.1 { BESIDE_THE_FLAG.0 } else { DATA };
        assert!(len <= CHUNK && at + len <= self.memory.size());
        // SAFETY: it lies within the mapping, and the rest is the caller's promise.
        unsafe { Region::new(self.memory.as_ptr() as u64 + at as u64, len, None) }
    }
}
