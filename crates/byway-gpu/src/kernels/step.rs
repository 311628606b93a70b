//! A step of a stream-ordered operation: wait for flags, move bytes, raise flags.
//!
//! A *flag* is a 64-bit word of pinned memory, and a wait for it ends when it is not zero. Whoever is
//! waited for raises its lower half, and the waiter lowers that again, so a step can be replayed. The
//! upper half is the host's: by setting it after a failure, it ends every wait for good.

use byway_sys::cuda::{self, MemoryOp};

use super::{Enqueuer, MEMBERS, fresh_mark};
use byway_engine::collective::{Element, Multiplier, Reduction};

/// The GPU memory in which a step's first block leaves its findings. It must start as zeroes.
pub(crate) const SNAPSHOT_LEN: usize = 512;
const _: () = assert!(8 * (3 + 3 * MEMBERS) <= SNAPSHOT_LEN);

const SECTIONS: usize = 9;
const POOL: usize = 320;
const TILE: usize = 8 << 10;
/// The most blocks that may spin for another rank. Many more could keep its kernel, or one that it waits
/// for, from starting.
const SPINNING: usize = 8;

const SPINS: u8 = 2;
const SIGNED: u8 = 4;
const BOOLEAN: u8 = 8;
const SCALES: u8 = 16;
const DIVIDES: u8 = 32;
const TYPED: u8 = 64;
const FETCHED: u8 = 128;

/// Where some bytes are.
#[derive(Clone, Copy)]
pub(crate) struct Operand([u64; 2]);

impl Operand {
    pub(crate) fn at(address: u64) -> Self {
        Self([address, 0])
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

/// What is done to a move's sources.
#[derive(Clone, Copy)]
pub(crate) struct Arithmetic {
    pub element: Element,
    pub reduction: Reduction,
    /// Each source is first multiplied by its rank's factor.
    pub scales: bool,
    /// This rank's factor, unless the reduction has it. One at an address begins a whole word.
    pub multiplier: Option<Multiplier>,
    /// The result is divided by this.
    pub divisor: Option<usize>,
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
    /// The kernel waits, not the stream. That is quicker, unless another process needs the GPU.
    pub spins: bool,
    pub most_blocks: usize,
    /// Of the moves, and of the poisons.
    tiles: [usize; 2],
}

#[repr(C)]
struct Parameter {
    snapshot: u64,
    abort_flags: [u64; 2],
    evidence: u64,
    mappings: u64,
    factor: u64,
    ranks: u32,
    mode: u8,
    reduction: u8,
    steps: u16,
    starts: [u16; 2 * SECTIONS + 2],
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
            self.tiles[usize::from(sources.len() == 0)] += len.div_ceil(TILE);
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
        let bare = self.moves.is_empty() && self.checks.is_empty() && self.raises.is_empty();
        !bare || (self.spins && !self.awaits.is_empty())
    }

    /// At most how much of a pool it takes.
    fn words(&self) -> usize {
        let stores =
            self.announces.len() + 2 * self.marks.len() + self.stamps.len() + self.leaves.len();
        let flags = self.signals.len() + self.awaits.len() + self.raises.len();
        2 * (stores + 2) + flags + 5 * self.checks.len() + self.moves.len()
    }

    fn announcements(&self) -> impl Iterator<Item = (u64, u64)> {
        let marks = self.marks.iter().map(|&(mark, kind)| (mark, fresh_mark(kind)));
        self.announces.iter().copied().chain(marks)
    }

    /// A parameter with no lists.
    fn parameter(&self) -> Parameter {
        let mut parameter = Parameter {
            snapshot: self.snapshot,
            abort_flags: self.abort_flags,
            evidence: self.evidence,
            mappings: self.mappings,
            factor: 0,
            ranks: 1,
            mode: 0,
            reduction: 0,
            steps: 1,
            starts: [0; 2 * SECTIONS + 2],
            pool: [0; POOL],
        };
        let Some(Arithmetic { element, reduction, scales, multiplier, divisor }) = self.arithmetic
        else {
            return parameter;
        };
        let modes = [
            (matches!(element, Element::I8 | Element::I16 | Element::I32 | Element::I64), SIGNED),
            (element == Element::Bool, BOOLEAN),
            (scales, SCALES),
            (divisor.is_some(), DIVIDES),
            (multiplier.is_some(), TYPED),
            (matches!(multiplier, Some(Multiplier::At(_))), FETCHED),
        ];
        if let Some(Multiplier::Bits(word) | Multiplier::At(word)) = multiplier {
            parameter.factor = word;
        }
        parameter.mode = modes.iter().filter(|(on, _)| *on).map(|(_, bit)| bit).sum();
        parameter.ranks = divisor.unwrap_or(1) as u32;
        parameter.reduction = match reduction {
            Reduction::Sum if element == Element::Bool => 5,
            Reduction::Sum | Reduction::Average => 0,
            Reduction::ScaledSum(factor) => {
                parameter.factor = factor.to_bits();
                0
            }
            Reduction::Product => 1,
            Reduction::Min => 2,
            Reduction::Max => 3,
            Reduction::And => 4,
            Reduction::Or => 5,
            Reduction::Xor => 6,
            other => unreachable!("no kernel does {other:?}"),
        };
        parameter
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

    /// `waits` and `checks` say which parts of the step's opening this launch makes.
    fn open(&mut self, step: &Step, waits: bool, checks: bool) {
        let (spins, claim) = (waits && step.spins, step.claim.filter(|_| checks));
        self.stores(step.announcements().filter(|_| spins));
        self.section(step.signals.iter().copied().filter(|_| spins));
        self.section(step.awaits.iter().copied().filter(|_| waits));
        let unmarks = step.marks.iter().filter(|_| waits).map(|&(mark, _)| (mark, 0));
        self.stores(unmarks.chain(claim.map(|claim| (claim, 1))));
        self.section(
            step.checks.iter().filter(|_| checks).flat_map(|it| {
                [it.record, it.member as u64, it.stamp[0], it.stamp[1], it.stamp[2]]
            }),
        );
        self.stores(step.stamps.iter().copied().filter(|_| checks));
    }

    fn opening(step: &Step, waits: bool, checks: bool) -> Self {
        let mut filler = Self { parameter: step.parameter(), sections: 0 };
        filler.parameter.mode |= if waits && step.spins { SPINS } else { 0 };
        filler.open(step, waits, checks);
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
    /// Enqueues a step that needs a kernel, and then another, in the same launch if it moves nothing.
    pub(crate) fn steps(&mut self, first: &Step, second: &Step) -> cuda::Result<()> {
        if first.spins && second.spins && second.tiles[0] == 0 {
            return self.launch_step(first, Some(second));
        }
        self.step(first).and_then(|()| self.step(second))
    }

    /// Enqueues a step. It may have any number of moves, but only some dozens of anything else.
    pub(crate) fn step(&mut self, step: &Step) -> cuda::Result<()> {
        let needs_kernel = step.needs_kernel();
        if !(step.spins && needs_kernel) {
            step.announcements().for_each(|(to, value)| self.operate(MemoryOp::write(to, value)));
            step.signals.iter().for_each(|&flag| self.operate(MemoryOp::write_half(flag, 1)));
            step.awaits.iter().for_each(|&flag| self.operate(MemoryOp::wait_for(flag, 1)));
        }
        if needs_kernel {
            return self.launch_step(step, None);
        }
        step.marks.iter().for_each(|&(mark, _)| self.operate(MemoryOp::write(mark, 0)));
        step.awaits.iter().for_each(|&flag| self.operate(MemoryOp::write_half(flag, 0)));
        step.leaves.iter().for_each(|&(to, value)| self.operate(MemoryOp::write(to, value)));
        Ok(())
    }

    fn launch_step(&mut self, step: &Step, second: Option<&Step>) -> cuda::Result<()> {
        let kernel = self.kernels.for_step(step.arithmetic.map(|arithmetic| arithmetic.element));
        let closing =
            step.raises.len() + 2 * (step.leaves.len() + 1) + second.map_or(0, Step::words);
        // A poison is rare, and may be slow.
        let blocks = match step.tiles[0] {
            // One launch is quicker than two, though each block then has more to do.
            tiles if step.spins && tiles <= 4 * SPINNING => tiles.clamp(1, SPINNING),
            tiles => tiles.clamp(1, step.most_blocks),
        };
        let would_crowd = step.spins && !step.awaits.is_empty() && blocks > SPINNING;
        if would_crowd {
            self.launch(kernel, 1, &Filler::opening(step, true, false).parameter)?;
        }
        let (mut waits, mut moves) = (!would_crowd, &step.moves[..]);
        loop {
            let mut filler = Filler::opening(step, std::mem::take(&mut waits), true);
            let (now, rest) = moves.split_at(fitting(moves, POOL - filler.used() - closing));
            assert!(rest.is_empty() || !now.is_empty(), "a move has too many operands");
            filler.close(step, now, rest.is_empty());
            if let Some(second) = second.filter(|_| rest.is_empty()) {
                filler.parameter.steps = 2;
                filler.open(second, true, true);
                filler.close(second, &second.moves, true);
            }
            self.launch(kernel, blocks, &filler.parameter)?;
            if rest.is_empty() {
                return Ok(());
            }
            moves = rest;
        }
    }
}
