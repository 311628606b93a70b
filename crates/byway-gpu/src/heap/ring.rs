//! A queue of requests for the proxy. Kernels have one in pinned memory, and the host's threads another.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use byway_sys::os::Mapping;

use crate::kernels::heap_layout::{HEAD_LEN, HEADS, PAYLOADS, Request, SLOTS};

const LAP: usize = 0;
const POSTED: usize = 1;
const ANSWERED: usize = 2;
const WHAT: usize = 3;
const FIRST: usize = 6;

#[derive(Clone, Copy)]
pub(super) struct Command {
    pub request: Request,
    /// Its poster waits for an answer, and then leaves the slot. Otherwise the proxy leaves it.
    pub waits: bool,
    pub rank: usize,
    pub offset: usize,
    pub len: usize,
    /// Where the local bytes are, or an atomic's operand. For a host's quiet, the kernels' tickets that it covers.
    pub first: u64,
    /// What a compare-and-swap expects.
    pub second: u64,
}

pub(super) struct Ring {
    memory: Mapping,
    pub payload_len: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Slot<'a> {
    ring: &'a Ring,
    ticket: u64,
}

impl Ring {
    pub(super) const fn len(payload_len: usize) -> usize {
        PAYLOADS + SLOTS * payload_len
    }

    pub(super) fn new(memory: Mapping, payload_len: usize) -> Self {
        Self { memory, payload_len }
    }

    pub(super) fn slot(&self, ticket: u64) -> Slot<'_> {
        Slot { ring: self, ticket }
    }

    /// The first ticket above all that have been posted.
    pub(super) fn horizon(&self) -> u64 {
        (0..SLOTS as u64).map(|it| self.slot(it).head()[POSTED].load(Acquire)).max().unwrap_or(0)
    }
}

impl<'a> Slot<'a> {
    fn index(self) -> usize {
        self.ticket as usize % SLOTS
    }

    fn lap(self) -> u64 {
        self.ticket / SLOTS as u64
    }

    fn head(self) -> &'a [AtomicU64; 8] {
        self.ring.memory.words(HEADS + self.index() * HEAD_LEN)
    }

    /// The memory that has its payload, and the offset there.
    pub(super) fn payload(self) -> (&'a Mapping, usize) {
        (&self.ring.memory, PAYLOADS + self.index() * self.ring.payload_len)
    }

    pub(super) fn is_free(self) -> bool {
        self.head()[LAP].load(Acquire) == self.lap()
    }

    pub(super) fn post(self, command: Command) {
        let Command { request, waits, rank, offset, len, first, second } = command;
        let what = u64::from(request.code()) | u64::from(waits) << 16 | (rank as u64) << 32;
        let words = [what, offset as u64, len as u64, first, second];
        self.head()[WHAT..].iter().zip(words).for_each(|(word, value)| word.store(value, Relaxed));
        self.head()[POSTED].store(self.ticket + 1, Release);
    }

    /// What has been posted, if anything has.
    pub(super) fn posted(self) -> Option<Command> {
        (self.head()[POSTED].load(Acquire) == self.ticket + 1).then(|| {
            let [what, offset, len, first, second] =
                std::array::from_fn(|at| self.head()[WHAT + at].load(Relaxed));
            Command {
                request: Request::of_code(what as u16).expect("the queue has been overwritten"),
                waits: what >> 16 & 1 == 1,
                rank: (what >> 32) as usize,
                offset: offset as usize,
                len: len as usize,
                first,
                second,
            }
        })
    }

    pub(super) fn answer(self, value: u64) {
        self.head()[FIRST].store(value, Relaxed);
        self.head()[ANSWERED].store(self.ticket + 1, Release);
    }

    pub(super) fn answered(self) -> Option<u64> {
        let is_answered = self.head()[ANSWERED].load(Acquire) == self.ticket + 1;
        is_answered.then(|| self.head()[FIRST].load(Relaxed))
    }

    pub(super) fn leave(self) {
        self.head()[LAP].store(self.lap() + 1, Release);
    }

    pub(super) fn has_been_left(self) -> bool {
        self.head()[LAP].load(Acquire) > self.lap()
    }
}
