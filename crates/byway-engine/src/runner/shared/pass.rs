//! What a member writes and reads in one pass through the shared buffer.

use byway_proto::collective::Operation;
use byway_sys::os::{self, fence_bypassing_stores, store_past_caches, with_default_floats};
use byway_transport::memory::Region;
use smallvec::SmallVec;

use super::algorithm::{Algorithm, SLICE};
use super::buffer::{Buffer, CHUNK, Flag};
use super::wait::Wait;
use crate::collective::arithmetic::{self, Finish};
use crate::collective::sums::{self, Sum};
use crate::collective::{Call, Reduction};

/// An output this long does not stay in the caches.
const UNCACHED: usize = 4 << 20;

/// The bytes of a block from `start` on that one pass covers.
pub(super) struct Pass<'a> {
    call: &'a Call,
    buffer: &'a Buffer,
    own: usize,
    size: usize,
    algorithm: Algorithm,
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
        let (algorithm, len) = Algorithm::choose(call, size, call.task.blocks.len(own) - start);
        Self { call, buffer, own, size, algorithm, start, len }
    }

    /// Where the next begins, unless this is the last.
    #[inline(always)]
    pub(super) fn next(&self) -> Option<usize> {
        Some(self.start + self.len).filter(|&end| end < self.call.task.blocks.len(self.own))
    }

    /// About how many bytes it copies.
    #[inline(always)]
    pub(super) fn cost(&self) -> usize {
        let reads_all =
            matches!(self.call.task.operation, Operation::AllGather | Operation::AllToAll);
        self.len * if reads_all { self.size } else { 2 }
    }

    /// The first `len` bytes of a member's slot.
    #[inline(always)]
    fn slot(&self, member: usize, len: usize) -> Region {
        // SAFETY: the methods below touch it only in the order of the flags.
        unsafe { self.buffer.data(member, len) }
    }

    #[inline(always)]
    fn data(&self, member: usize) -> Region {
        self.slot(member, self.len)
    }

    /// In an all-to-all, what one member has for another.
    #[inline(always)]
    fn block(&self, from: usize, to: usize) -> Region {
        self.slot(from, self.len * self.size).part(to * self.len, self.len)
    }

    /// In a chain the slots together hold the sums. Returns where a slice begins in the pass, and its sums.
    fn slice(&self, index: usize) -> (usize, Region) {
        let at = index * SLICE;
        (at, self.slot(at / CHUNK, CHUNK).part(at % CHUNK, SLICE.min(self.len - at)))
    }

    /// The other members, from the next on.
    #[inline(always)]
    fn others(&self) -> impl Iterator<Item = usize> {
        (self.own + 1..self.size).chain(0..self.own)
    }

    #[inline(always)]
    fn input(&self) -> Region {
        self.call.input.part(self.start, self.len)
    }

    /// This pass's part of one block of an all-to-all's input.
    #[inline(always)]
    fn input_for(&self, member: usize) -> Region {
        self.call.input.part(self.call.task.blocks.start(member) + self.start, self.len)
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

    /// Writes what this member has to give, and says so.
    #[inline(always)]
    pub(super) fn begin(&self, tag: u64) -> Wait {
        match (self.call.task.operation, self.algorithm) {
            (_, Algorithm::Chain) => self.buffer.raise(self.own, Flag::Added(0)),
            (_, Algorithm::Pieces(len)) => {
                let own = self.own * len;
                for (at, len) in [(0, own), (own + len, usize::MAX)] {
                    let at = at.min(self.len);
                    copy(self.input().part(at, len), self.data(self.own).part(at, len), false);
                }
            }
            (Operation::Barrier, _) => {}
            (Operation::Broadcast, _) if self.call.task.root != self.own => {}
            (Operation::AllToAll, _) => self
                .others()
                .for_each(|to| copy(self.input_for(to), self.block(self.own, to), false)),
            _ => copy(self.input(), self.data(self.own), false),
        }
        self.buffer.raise(self.own, Flag::Written(tag));
        Wait::for_all(Flag::Written(tag), self.own, self.size)
    }

    /// Reads what a member's flag shows, if that need not wait for the other flags.
    #[inline(always)]
    pub(super) fn on_flag(&self, member: usize, flag: Flag) {
        match (flag, self.algorithm) {
            (Flag::Reduced(_), Algorithm::Pieces(len)) => {
                let at = member * len;
                self.deliver(self.data(member).part(at, len), self.output(0).part(at, len));
            }
            (Flag::Written(_), _) if self.call.task.operation == Operation::AllToAll => {
                let is_own = member == self.own;
                let from =
                    if is_own { self.input_for(member) } else { self.block(member, self.own) };
                self.deliver(from, self.output(member));
            }
            _ => {}
        }
    }

    /// Does the work that `wait` was for. Returns the next, unless the pass has ended.
    #[inline(always)]
    pub(super) fn go_on(&self, wait: Wait) -> Option<Wait> {
        match (self.algorithm, wait.flag()) {
            (Algorithm::Direct, _) => {
                self.read();
                None
            }
            (Algorithm::Pieces(len), Flag::Written(tag)) => {
                let (at, owners) = (self.own * len, self.len.div_ceil(len));
                if self.own < owners {
                    let whole = |it| if it == self.own { self.input() } else { self.data(it) };
                    let pieces = (0..self.size).map(|it| whole(it).part(at, len));
                    self.reduce(pieces, self.data(self.own).part(at, len), true);
                    self.buffer.raise(self.own, Flag::Reduced(tag));
                }
                Some(Wait::for_all(Flag::Reduced(tag), self.own, owners))
            }
            (Algorithm::Pieces(_), _) => None,
            (Algorithm::Chain, Flag::Written(_)) => self.chain_wait(0),
            (Algorithm::Chain, _) => {
                self.chain_step(wait.step());
                self.chain_wait(wait.step() + 1)
            }
        }
    }

    /// A member first adds to each slice after the member before it, and then reads each after the last.
    fn chain_wait(&self, step: usize) -> Option<Wait> {
        let slices = self.len.div_ceil(SLICE);
        let member = if step < slices { self.own.checked_sub(1) } else { Some(self.size - 1) };
        let flag = Flag::Added(step % slices + 1);
        (step < 2 * slices).then(|| Wait::for_step(step, flag, member))
    }

    fn chain_step(&self, step: usize) {
        let slices = self.len.div_ceil(SLICE);
        let (at, sums) = self.slice(step % slices);
        if step >= slices {
            return self.deliver(sums, self.output(0).part(at, sums.len()));
        }
        let operand = self.input().part(at, sums.len());
        match self.own {
            0 => copy(operand, sums, false),
            own => self.reduce([sums, operand].into_iter(), sums, own + 1 == self.size),
        }
        self.buffer.raise(self.own, Flag::Added(step + 1));
    }

    #[inline(always)]
    fn read(&self) {
        match self.call.task.operation {
            Operation::AllReduce => {
                self.reduce((0..self.size).map(|it| self.data(it)), self.output(0), true)
            }
            Operation::Broadcast if self.call.task.root != self.own => {
                self.deliver(self.data(self.call.task.root), self.output(0));
            }
            Operation::Broadcast if self.call.output.len() > 0 => {
                self.deliver(self.input(), self.output(0))
            }
            Operation::AllGather => {
                self.deliver(self.input(), self.output(self.own));
                self.others().for_each(|it| self.deliver(self.data(it), self.output(it)));
            }
            _ => {}
        }
    }

    /// In the order of the members, as by messages. Only the `last` reduction of an average divides.
    #[inline(always)]
    fn reduce(&self, operands: impl Iterator<Item = Region>, into: Region, last: bool) {
        let element = self.call.signature.element;
        let reduction = self.call.reduction.expect("an all-reduce has one");
        let divisor = (last && matches!(reduction, Reduction::Average)).then_some(self.size);
        if let Some(add) = sums::adder(element, reduction) {
            let starts = operands.map(|it| it.address() as *const u8);
            let operands = &SmallVec::<[_; 16]>::from_iter(starts);
            let sum = Sum { operands, into, divisor, next: None, bypasses: false };
            // SAFETY: the operands are as long as `into`, which is a whole number of elements.
            return with_default_floats(|| unsafe { add(&sum) });
        }
        let operands = SmallVec::<[_; 16]>::from_iter(operands);
        let finish = divisor.map_or(Finish::Nothing, Finish::Divide);
        with_default_floats(|| arithmetic::reduce(element, reduction, &operands, finish, into));
    }
}
