//! A buffer passed chunk by chunk through a few slots: one rank fills them, the other drains them.

use byway_proto::frame::{MoveId, Side};
use byway_sys::cuda;

use crate::memory::{Copier, Copiers, Region};
use crate::paths::{Activity, Job};

/// The slots. Chunk `i` of the buffer goes through slot `i % count`.
#[derive(Clone, Copy)]
pub(crate) struct Slots {
    pub memory: Region,
    pub count: usize,
    pub chunk: usize,
}

/// One rank's half of a relay.
pub(crate) struct Relay {
    job: Job,
    side: Side,
    slots: Slots,
    /// `None` between two host buffers, which the CPU copies.
    copier: Option<Copier>,
    /// The chunks that the other half has made way for, or made ready.
    allowed: usize,
    issued: usize,
    done: usize,
    stopped: bool,
}

impl Relay {
    pub(crate) fn new(job: Job, side: Side, slots: Slots, copiers: &mut Copiers) -> Self {
        let copier = job.region.gpu().map(|context| copiers.take(context));
        let allowed = if side == Side::Sender { slots.count } else { 0 };
        Self { job, side, slots, copier, allowed, issued: 0, done: 0, stopped: false }
    }

    pub(crate) fn id(&self) -> MoveId {
        self.job.id
    }

    /// Whether this is the running move with that id.
    pub(crate) fn is(&self, id: MoveId) -> bool {
        !self.stopped && self.job.id == id
    }

    pub(crate) fn chunk_len(&self) -> usize {
        self.slots.chunk
    }

    fn chunks(&self) -> usize {
        self.job.region.len().div_ceil(self.slots.chunk)
    }

    /// The slot memory of a chunk, which is empty past the last.
    pub(crate) fn slot(&self, index: usize) -> Region {
        let Slots { memory, count, chunk } = self.slots;
        let left = self.job.region.len().saturating_sub(index * chunk);
        memory.part(index % count * chunk, chunk.min(left))
    }

    /// The other half has finished one more chunk.
    pub(crate) fn allow(&mut self) {
        self.allowed += 1;
    }

    /// Starts the copies that are allowed. Returns the index of a chunk that has just finished.
    /// After an error the relay is stopped.
    pub(crate) fn step(&mut self) -> cuda::Result<Option<usize>> {
        if self.stopped {
            self.copier.as_mut().and_then(Copier::finished);
            return Ok(None);
        }
        self.advance().inspect_err(|_| self.stopped = true)
    }

    fn advance(&mut self) -> cuda::Result<Option<usize>> {
        let limit = self.allowed.min(self.chunks()).min(self.done + self.slots.count);
        while self.issued < limit {
            let slot = self.slot(self.issued);
            let user = self.job.region.part(self.issued * self.slots.chunk, slot.len());
            let (mut to, from) =
                if self.side == Side::Sender { (slot, user) } else { (user, slot) };
            self.issued += 1;
            match &mut self.copier {
                Some(copier) => copier.copy(to, from),
                None => {
                    to.bytes_mut().copy_from_slice(from.bytes());
                    break;
                }
            }
        }
        let finished = match &mut self.copier {
            Some(copier) => copier.finished().transpose()?.is_some(),
            None => self.done < self.issued,
        };
        self.done += usize::from(finished);
        Ok(finished.then(|| self.done - 1))
    }

    /// What to expect after a step that finished no chunk.
    pub(crate) fn activity(&self) -> Activity {
        if self.is_copying() { Activity::Waiting } else { Activity::Idle }
    }

    fn is_copying(&self) -> bool {
        self.copier.as_ref().is_some_and(|copier| copier.in_flight() > 0)
    }

    /// Whether this half has copied every chunk.
    pub(crate) fn is_complete(&self) -> bool {
        self.done == self.chunks()
    }

    /// For the filling half: whether every chunk has been drained too.
    pub(crate) fn is_drained(&self) -> bool {
        self.is_complete() && self.allowed >= self.chunks() + self.slots.count
    }

    /// Whether it was stopped, and its last copy has ended.
    pub(crate) fn has_halted(&self) -> bool {
        self.stopped && !self.is_copying()
    }

    pub(crate) fn stop(&mut self, message: u64) {
        self.stopped |= self.job.id.message == message;
    }

    /// Whether it is a stopped move of `message` with a copy in flight.
    pub(crate) fn holds(&self, message: u64) -> bool {
        self.stopped && self.job.id.message == message && self.is_copying()
    }

    /// Ends a relay with no copy in flight.
    pub(crate) fn end(self, copiers: &mut Copiers) {
        if let Some(copier) = self.copier {
            copiers.give_back(copier);
        }
    }

    /// Ends a relay whose copies never will.
    pub(crate) fn abandon(self) {
        if let Some(copier) = self.copier {
            copier.abandon();
        }
    }
}
