//! How a receiver lets its peer write to a buffer, and revokes that permission.
//!
//! The receiver opens a grant of some chunks in a table that both map. It takes chunks from the
//! front and the writer claims them from the back, each by compare-and-swap, so they share the work
//! as their speeds allow. Revoking takes all the rest; only a chunk already claimed can then still
//! be written, and the writer settles each one when it is done.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use byway_proto::Malformed;
use serde::{Deserialize, Serialize};

use crate::sharing::{AtomicU64, Mapping};

pub(super) const SLOTS: usize = 128;
const SLOT_LEN: usize = 64;
/// The bytes of one table.
pub(crate) const TABLE_LEN: usize = SLOTS * SLOT_LEN;
/// The most chunks in one grant.
pub(crate) const MAX_CHUNKS: usize = (1 << 20) - 1;
/// Added to the count of settled chunks by one that was not written.
const FAILED: u64 = 1 << 32;

/// Permission to write to one buffer.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Grant {
    pub(super) slot: u8,
    /// Tells this use of the slot from earlier ones.
    generation: u32,
    chunks: u32,
}

/// A slot's first word: the chunks `next..end` are nobody's yet.
#[derive(Clone, Copy)]
struct Unclaimed {
    generation: u32,
    next: u32,
    end: u32,
}

impl Unclaimed {
    fn pack(self) -> u64 {
        u64::from(self.generation) << 40 | u64::from(self.next) << 20 | u64::from(self.end)
    }

    fn unpack(word: u64) -> Self {
        let field = |shift: u32| (word >> shift) as u32 & MAX_CHUNKS as u32;
        Self { generation: (word >> 40) as u32, next: field(20), end: field(0) }
    }
}

struct Slot<'a> {
    unclaimed: &'a AtomicU64,
    settled: &'a AtomicU64,
    /// The address and length of the chunk being written.
    range: &'a [AtomicU64; 2],
}

impl Grant {
    fn slot(self, table: &Mapping) -> Slot<'_> {
        let at = usize::from(self.slot) * SLOT_LEN;
        Slot { unclaimed: table.word(at), settled: table.word(at + 8), range: table.words(at + 16) }
    }

    /// Changes the unclaimed chunks, if this grant has any. Returns them as they were.
    fn update(
        self,
        table: &Mapping,
        mut change: impl FnMut(Unclaimed) -> Unclaimed,
    ) -> Option<Unclaimed> {
        let updated = self.slot(table).unclaimed.fetch_update(SeqCst, SeqCst, |word| {
            let left = Unclaimed::unpack(word);
            let open = left.generation == self.generation
                && left.next < left.end
                && left.end <= self.chunks;
            open.then(|| change(left).pack())
        });
        updated.ok().map(Unclaimed::unpack)
    }

    /// Checks a grant from the peer against the chunks that the part has.
    pub(crate) fn check(self, chunks: usize) -> Result<Self, Malformed> {
        let fits = usize::from(self.slot) < SLOTS && self.chunks as usize == chunks;
        fits.then_some(self).ok_or(Malformed("a grant does not fit its buffer"))
    }
}

/// How far the writer has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Writing {
    /// A chunk is unclaimed, or claimed and not settled.
    Unfinished,
    /// All that it claimed is written, and nothing is left to claim.
    Finished,
    /// It will write no more, and a chunk is missing.
    Failed,
}

/// The receiver's end of a table.
pub(crate) struct Grants {
    table: Mapping,
    /// The last grant of each slot not in use, longest unused first.
    free: VecDeque<Grant>,
}

impl Grants {
    pub(crate) fn new(table: Mapping) -> Self {
        let free = (0..SLOTS as u8).map(|slot| Grant { slot, generation: 0, chunks: 0 });
        Self { table, free: free.collect() }
    }

    /// Opens a grant whose first `own` chunks are already the receiver's. `None` if no slot is free.
    pub(crate) fn open(&mut self, chunks: usize, own: usize) -> Option<Grant> {
        assert!(own <= chunks && chunks <= MAX_CHUNKS);
        // A slot whose last writer was found halted stays out of use until that writer settles.
        let at = self.free.iter().position(|&last| self.writing(last) != Writing::Unfinished)?;
        let last = self.free.remove(at)?;
        let generation = (last.generation + 1) % (1 << 24);
        let grant = Grant { generation, chunks: chunks as u32, ..last };
        let slot = grant.slot(&self.table);
        slot.settled.store(0, Relaxed);
        slot.unclaimed
            .store(Unclaimed { generation, next: own as u32, end: grant.chunks }.pack(), Release);
        Some(grant)
    }

    /// Takes the first unclaimed chunk for the receiver itself.
    pub(crate) fn take(&self, grant: Grant) -> Option<usize> {
        let before = grant.update(&self.table, |left| Unclaimed { next: left.next + 1, ..left });
        before.map(|left| left.next as usize)
    }

    pub(crate) fn writing(&self, grant: Grant) -> Writing {
        let slot = grant.slot(&self.table);
        let left = Unclaimed::unpack(slot.unclaimed.load(Acquire));
        let settled = slot.settled.load(Acquire);
        if left.next < left.end
            || settled % FAILED != u64::from(grant.chunks.wrapping_sub(left.end))
        {
            Writing::Unfinished
        } else if settled >= FAILED {
            Writing::Failed
        } else {
            Writing::Finished
        }
    }

    /// Lets nothing more be claimed, and disarms a claimed write that has yet to begin.
    pub(crate) fn revoke(&self, grant: Grant) {
        grant.update(&self.table, |left| Unclaimed { next: left.end, ..left });
        grant.slot(&self.table).range[1].store(0, SeqCst);
    }

    /// Frees the slot of a grant that is finished or revoked.
    pub(crate) fn close(&mut self, grant: Grant) {
        self.free.push_back(grant);
    }
}

/// The writer's end of a table. It has at most one chunk of a grant unsettled at a time.
pub(crate) struct Claims(pub Mapping);

impl Claims {
    /// Claims the last unclaimed chunk. Returns its index, and the words that hold what `range`
    /// gave for it unless the grant is revoked meanwhile.
    pub(crate) fn claim(
        &self,
        grant: Grant,
        range: impl Fn(usize) -> [u64; 2],
    ) -> Option<(usize, &[AtomicU64; 2])> {
        let words = grant.slot(&self.0).range;
        let before = grant.update(&self.0, |left| {
            // Stored before the claim, so that the zero of a later `revoke` is the last word.
            for (word, value) in words.iter().zip(range(left.end as usize - 1)) {
                word.store(value, Relaxed);
            }
            Unclaimed { end: left.end - 1, ..left }
        });
        before.map(|left| (left.end as usize - 1, words))
    }

    /// Ends the claim on a chunk.
    pub(crate) fn settle(&self, grant: Grant, written: bool) {
        grant.slot(&self.0).settled.fetch_add(if written { 1 } else { 1 + FAILED }, Release);
    }
}
