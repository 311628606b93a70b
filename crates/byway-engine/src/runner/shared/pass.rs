//! What a member writes and reads in one pass through the shared buffer.

use byway_proto::collective::{Blocks, Operation, Task};
use byway_sys::os::{self, fence_bypassing_stores, store_past_caches, with_default_floats};
use byway_transport::memory::Region;
use smallvec::SmallVec;

use super::buffer::{Buffer, CHUNK};
use crate::collective::arithmetic::{self, Finish};
use crate::collective::sums::{self, Sum};
use crate::collective::{Call, Reduction};

/// While all operands together are no longer, each member reduces them whole, which saves a round.
const WHOLE: usize = 6 << 10;
/// The root of a broadcast writes one chunk while the others read the last.
const LEAST_CHUNK: usize = 16 << 10;
const CHUNKS: usize = 4;
/// An output this long does not stay in the caches.
const UNCACHED: usize = 4 << 20;
/// CPUs fetch cache lines in pairs.
const LINE: usize = 128;

/// Whether a call can go through the buffer. That is the same on all members that agree on the call.
#[inline(always)]
pub(super) fn can_carry(task: &Task) -> bool {
    use Operation::*;
    matches!(task.operation, Barrier | AllReduce | Broadcast | AllGather)
        && matches!(task.blocks, Blocks::Even(_))
        && !(task.scales || task.private_counts)
}

/// Whether an all-reduce of `len` bytes gives each member a piece to reduce.
#[inline(always)]
pub(super) fn is_in_pieces(len: usize, size: usize) -> bool {
    len * size > WHOLE
}

/// The bytes of a block from `start` on that one pass covers.
pub(super) struct Pass<'a> {
    call: &'a Call,
    buffer: &'a Buffer,
    own: usize,
    size: usize,
    start: usize,
    len: usize,
}

/// The two are as long as each other, and either the same or apart.
#[inline(always)]
fn copy(from: Region, mut to: Region, bypasses: bool) {
    let (source, len) = (from.bytes().as_ptr(), from.len());
    if from.address() == to.address() || len == 0 {
        return;
    }
    let target = to.bytes_mut()[..len].as_mut_ptr();
    // SAFETY: both are that long and apart, and stores bypass the caches only where they are aligned.
    unsafe {
        if bypasses && target.addr().is_multiple_of(16) && len.is_multiple_of(16) {
            store_past_caches(source, target, len);
            fence_bypassing_stores();
        } else {
            os::copy(source, target, len);
        }
    }
}

impl<'a> Pass<'a> {
    #[inline(always)]
    pub(super) fn new(
        call: &'a Call,
        buffer: &'a Buffer,
        [own, size]: [usize; 2],
        start: usize,
    ) -> Self {
        let (block, unit) = (call.task.blocks.len(own), call.task.unit);
        let chunk = match call.task.operation {
            _ if block <= LEAST_CHUNK => LEAST_CHUNK,
            Operation::AllReduce => CHUNK - CHUNK % unit,
            _ => (block / CHUNKS).next_multiple_of(LINE).clamp(LEAST_CHUNK, CHUNK / 2),
        };
        Self { call, buffer, own, size, start, len: chunk.min(block - start) }
    }

    /// Where the next begins, unless this is the last.
    #[inline(always)]
    pub(super) fn next(&self) -> Option<usize> {
        Some(self.start + self.len).filter(|&end| end < self.call.task.blocks.len(self.own))
    }

    /// About how many bytes it copies.
    #[inline(always)]
    pub(super) fn cost(&self) -> usize {
        self.len * if self.call.task.operation == Operation::AllGather { self.size } else { 2 }
    }

    /// Whether each member reduces one piece, and then reads the others'.
    #[inline(always)]
    pub(super) fn has_pieces(&self) -> bool {
        self.call.task.operation == Operation::AllReduce && is_in_pieces(self.len, self.size)
    }

    #[inline(always)]
    fn data(&self, member: usize) -> Region {
        // SAFETY: the methods below touch it only in the order of the flags.
        unsafe { self.buffer.data(member, self.len) }
    }

    #[inline(always)]
    fn input(&self) -> Region {
        self.call.input.part(self.start, self.len)
    }

    /// This pass's part of one block of the output.
    #[inline(always)]
    fn output(&self, block: usize) -> Region {
        self.call.output.part(self.call.task.blocks.start(block) + self.start, self.len)
    }

    #[inline(always)]
    fn deliver(&self, from: Region, to: Region) {
        copy(from, to, self.call.output.len() >= UNCACHED);
    }

    /// Where a member's piece begins, and the most that it has. Pieces share no cache line.
    fn piece(&self, member: usize) -> (usize, usize) {
        let unit = self.call.task.unit;
        let grain = if LINE.is_multiple_of(unit) { LINE } else { LINE * unit };
        let len = self.len.div_ceil(self.size).next_multiple_of(grain);
        ((member * len).min(self.len), len)
    }

    /// Before this member's first flag.
    #[inline(always)]
    pub(super) fn write(&self) {
        match self.call.task.operation {
            Operation::Barrier => {}
            Operation::Broadcast if self.call.task.root != self.own => {}
            _ if self.has_pieces() => {
                let (at, len) = self.piece(self.own);
                for (at, len) in [(0, at), ((at + len).min(self.len), usize::MAX)] {
                    copy(self.input().part(at, len), self.data(self.own).part(at, len), false);
                }
            }
            _ => copy(self.input(), self.data(self.own), false),
        }
    }

    /// After every member's first flag.
    #[inline(always)]
    pub(super) fn read(&self) {
        match self.call.task.operation {
            Operation::AllReduce if self.has_pieces() => {
                let (at, len) = self.piece(self.own);
                let whole = |it| if it == self.own { self.input() } else { self.data(it) };
                self.reduce(|it| whole(it).part(at, len), self.data(self.own).part(at, len));
            }
            Operation::AllReduce => self.reduce(|it| self.data(it), self.output(0)),
            Operation::Broadcast if self.call.task.root != self.own => {
                self.deliver(self.data(self.call.task.root), self.output(0));
            }
            Operation::Broadcast if self.call.output.len() > 0 => {
                self.deliver(self.input(), self.output(0))
            }
            Operation::AllGather => {
                self.deliver(self.input(), self.output(self.own));
                for member in (self.own + 1..self.size).chain(0..self.own) {
                    self.deliver(self.data(member), self.output(member));
                }
            }
            _ => {}
        }
    }

    /// After that member's second flag.
    pub(super) fn read_piece(&self, member: usize) {
        let (at, len) = self.piece(member);
        self.deliver(self.data(member).part(at, len), self.output(0).part(at, len));
    }

    /// In the order of the members, as by messages.
    #[inline(always)]
    fn reduce(&self, operand: impl Fn(usize) -> Region, into: Region) {
        let element = self.call.signature.element;
        let reduction = self.call.reduction.expect("an all-reduce has one");
        let divisor = matches!(reduction, Reduction::Average).then_some(self.size);
        if let Some(add) = sums::adder(element, reduction) {
            let starts = (0..self.size).map(|it| operand(it).address() as *const u8);
            let operands = &SmallVec::<[_; 16]>::from_iter(starts);
            let sum = Sum { operands, into, divisor, next: None, bypasses: false };
            // SAFETY: the operands are as long as `into`, which is a whole number of elements.
            return with_default_floats(|| unsafe { add(&sum) });
        }
        let operands = SmallVec::<[_; 16]>::from_iter((0..self.size).map(operand));
        let finish = divisor.map_or(Finish::Nothing, Finish::Divide);
        with_default_floats(|| arithmetic::reduce(element, reduction, &operands, finish, into));
    }
}
