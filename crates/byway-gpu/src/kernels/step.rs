//! A step of a stream-ordered operation: wait for flags, move bytes, raise flags.
//!
//! A *flag* is a 64-bit word of pinned memory, and a wait for it ends when it is not zero. Whoever is
//! waited for raises its lower half, and the waiter lowers that again, so a step can be replayed. The
//! upper half is the host's: by setting it after a failure, it ends every wait for good.

use byway_sys::cuda::{self, MemoryOp};

use super::{Arithmetic, Enqueuer, MEMBERS, fresh_mark};

/// The GPU memory in which a step's first block leaves its findings. It must start as zeroes.
pub(crate) const SNAPSHOT_LEN: usize = 512;
/// Its count of the blocks that have ended.
pub(super) const FINISHED: u64 = 8 * (2 + 3 * MEMBERS as u64);
const _: () = assert!(FINISHED as usize + 8 <= SNAPSHOT_LEN);

const SECTIONS: usize = 7;
const POOL: usize = 320;
const TILE: usize = 8 << 10;

/// Where some bytes are.
#[derive(Clone, Copy)]
pub(crate) struct Operand([u64; 2]);

impl Operand {
    pub(crate) fn at(address: u64) -> Self {
        Self([address, 0])
    }

    /// At the address that this word holds when the step runs.
    pub(crate) fn named_at(word: u64) -> Self {
        Self([word, 1])
    }

    /// At `offset` in a member's input or output if its record says where that is mapped, and else
    /// at `fallback`.
    pub(crate) fn of(member: usize, is_output: bool, offset: usize, fallback: u64) -> Self {
        Self([fallback, ((1 + 2 * member + usize::from(is_output)) << 56 | offset) as u64])
    }
}

/// A member's record, which must begin with this rank's stamp. Its factor, and the entries for its
/// input and its output, follow that.
pub(crate) struct Check {
    pub record: u64,
    pub member: usize,
    pub stamp: [u64; 3],
}

/// Its lists are in the order in which they take effect. All are addresses, or addresses with values.
#[derive(Default)]
pub(crate) struct Step {
    pub announces: Vec<(u64, u64)>,
    /// Each holds its kind while the step waits.
    pub marks: Vec<(u64, u32)>,
    /// Flags that are raised whatever the abort flag.
    pub signals: Vec<u64>,
    pub awaits: Vec<u64>,
    /// It is 1 from before the abort flag is read until the last byte has landed.
    pub claim: Option<u64>,
    /// If either is set the step fails. So does a check, and then it sets both.
    pub abort_flags: [u64; 2],
    /// A failure sets this word of GPU memory too, for the kernels that do not wait to read those.
    pub has_failed: u64,
    pub checks: Vec<Check>,
    /// This and the next two happen only if the step has not failed.
    pub stamps: Vec<(u64, u64)>,
    moves: Vec<u64>,
    pub raises: Vec<u64>,
    pub leaves: Vec<(u64, u64)>,

    /// `None` to copy.
    pub arithmetic: Option<Arithmetic>,
    /// Where a failed check leaves both stamps.
    pub evidence: u64,
    /// Where each member's allocations are mapped, if operands are looked up.
    pub mappings: u64,
    pub snapshot: u64,
    pub most_blocks: usize,
    /// Of the moves. A poison is rare, and may be slow.
    tiles: usize,
}

#[repr(C)]
struct Parameter {
    snapshot: u64,
    abort_flags: [u64; 2],
    has_failed: u64,
    evidence: u64,
    mappings: u64,
    factor: u64,
    ranks: u32,
    mode: u8,
    reduction: u8,
    starts: [u16; SECTIONS + 2],
    pool: [u64; POOL],
}

impl Step {
    /// Combines the sources, or copies the only one, into each target.
    pub(crate) fn add_move(
        &mut self,
        len: usize,
        sources: impl ExactSizeIterator<Item = Operand>,
        targets: impl ExactSizeIterator<Item = Operand>,
    ) {
        if len > 0 {
            self.tiles += if sources.len() > 0 { len.div_ceil(TILE) } else { 0 };
            self.moves.extend([len as u64, (sources.len() << 32 | targets.len()) as u64]);
            self.moves.extend(sources.chain(targets).flat_map(|operand| operand.0));
        }
    }

    pub(crate) fn add_copy(&mut self, to: u64, from: u64, len: usize) {
        self.add_move(len, [Operand::at(from)].into_iter(), [Operand::at(to)].into_iter());
    }

    /// Fills a range with 0xFF if the step fails.
    pub(crate) fn add_poison(&mut self, address: u64, len: usize) {
        self.add_move(len, [].into_iter(), [Operand::at(address)].into_iter());
    }

    fn needs_kernel(&self) -> bool {
        !(self.moves.is_empty() && self.checks.is_empty() && self.raises.is_empty())
    }

    /// A parameter with no lists.
    fn parameter(&self) -> Parameter {
        let arithmetic = self.arithmetic.as_ref();
        Parameter {
            snapshot: self.snapshot,
            abort_flags: self.abort_flags,
            has_failed: self.has_failed,
            evidence: self.evidence,
            mappings: self.mappings,
            factor: arithmetic.map_or(0, Arithmetic::factor),
            ranks: arithmetic.map_or(1, Arithmetic::ranks),
            mode: arithmetic.map_or(0, Arithmetic::mode),
            reduction: arithmetic.map_or(0, Arithmetic::reduction),
            starts: [0; SECTIONS + 2],
            pool: [0; POOL],
        }
    }
}

/// Fills a parameter's sections in order.
struct Filler {
    parameter: Parameter,
    sections: usize,
}

impl Filler {
    fn used(&self) -> usize {
        self.parameter.starts[self.sections].into()
    }

    fn section(&mut self, words: impl IntoIterator<Item = u64>) {
        let mut at = self.used();
        for word in words {
            self.parameter.pool[at] = word;
            at += 1;
        }
        self.sections += 1;
        self.parameter.starts[self.sections..].fill(at as u16);
    }

    fn stores(&mut self, stores: impl IntoIterator<Item = (u64, u64)>) {
        self.section(stores.into_iter().flat_map(<[u64; 2]>::from));
    }

    /// Only the first launch of a step ends its waits.
    fn opening(step: &Step, is_first: bool) -> Self {
        let mut filler = Self { parameter: step.parameter(), sections: 0 };
        filler.section(step.awaits.iter().copied().filter(|_| is_first));
        let unmarks = step.marks.iter().filter(|_| is_first).map(|&(mark, _)| (mark, 0));
        filler.stores(unmarks.chain(step.claim.map(|claim| (claim, 1))));
        let check =
            |it: &Check| [it.record, it.member as u64, it.stamp[0], it.stamp[1], it.stamp[2]];
        filler.section(step.checks.iter().flat_map(check));
        filler.stores(step.stamps.iter().copied());
        filler
    }

    /// A claim never outlasts a launch, since the next may be held up for any time.
    fn close(&mut self, step: &Step, moves: &[u64], is_last: bool) {
        self.section(moves.iter().copied());
        self.section(step.raises.iter().copied().filter(|_| is_last));
        let leaves = step.leaves.iter().copied().filter(|_| is_last);
        self.stores(step.claim.map(|claim| (claim, 0)).into_iter().chain(leaves));
    }
}

/// How many words of whole moves fit in `room`.
fn fitting(moves: &[u64], room: usize) -> usize {
    let mut end = 0;
    while let Some(&counts) = moves.get(end + 1) {
        let words = 2 + 2 * ((counts >> 32) + (counts & 0xffff_ffff)) as usize;
        if end + words > room {
            break;
        }
        end += words;
    }
    end
}

impl Enqueuer<'_> {
    /// Enqueues a step. It may have any number of moves, but only some dozens of anything else.
    pub(crate) fn step(&mut self, step: &Step) -> cuda::Result<()> {
        let marks = step.marks.iter().map(|&(mark, kind)| (mark, fresh_mark(kind)));
        for (to, value) in step.announces.iter().copied().chain(marks) {
            self.operate(MemoryOp::write(to, value));
        }
        step.signals.iter().for_each(|&flag| self.operate(MemoryOp::write_half(flag, 1)));
        step.awaits.iter().for_each(|&flag| self.operate(MemoryOp::wait_for(flag, 1)));
        if step.needs_kernel() {
            return self.launch_step(step);
        }
        step.marks.iter().for_each(|&(mark, _)| self.operate(MemoryOp::write(mark, 0)));
        step.awaits.iter().for_each(|&flag| self.operate(MemoryOp::write_half(flag, 0)));
        step.leaves.iter().for_each(|&(to, value)| self.operate(MemoryOp::write(to, value)));
        Ok(())
    }

    fn launch_step(&mut self, step: &Step) -> cuda::Result<()> {
        let kernel = self.kernels.for_step(step.arithmetic);
        let closing = step.raises.len() + 2 * (step.leaves.len() + 1);
        let (mut is_first, mut moves) = (true, &step.moves[..]);
        loop {
            let mut filler = Filler::opening(step, std::mem::take(&mut is_first));
            let (now, rest) = moves.split_at(fitting(moves, POOL - filler.used() - closing));
            assert!(rest.is_empty() || !now.is_empty(), "a move has too many operands");
            filler.close(step, now, rest.is_empty());
            self.launch(kernel, step.tiles.clamp(1, step.most_blocks), &filler.parameter)?;
            if rest.is_empty() {
                return Ok(());
            }
            moves = rest;
        }
    }
}
