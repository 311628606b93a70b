//! The *board*: the page on which the ranks of one host run their collectives directly.

use std::sync::LazyLock;

use byway_proto::collective::{Area, Task};
use byway_proto::stream::{Direct, Move, Piece};
use byway_sys::cuda;

use super::circle::{self, Circle, Medium, Users, Wish};
use super::exposure::{self, Exports};
use super::track::COLLECTIVES;
use super::{Core, Traffic};
use crate::collectives::{Call, Multiplier, Reduction};
use crate::error::Result;
use crate::kernels::{Arithmetic, Check, Enqueuer, MEMBERS, Operand, Step};
use crate::region::Region;

/// On a GPU, and in pinned memory.
const WINDOWS: [usize; 2] = [64 << 20, 32 << 20];
/// From here, the copy engine fills a pinned window sooner than a kernel does.
const WORTH_A_COPY: usize = 256 << 10;

/// Any rank's failure.
pub(super) const VERDICT: usize = 0;

/// Each rank has a seat, with these words. It begins with the rank's record.
const SEAT_LEN: usize = 512;
/// The last word of its stamp, which is `GONE` once it has dropped the group.
pub(super) const LEFT: usize = 16;
pub(super) const GONE: u64 = u64::MAX;
const FACTOR: usize = 24;
const ENTRIES: usize = 32;
/// Its kernel may be touching other ranks' buffers.
pub(super) const CLAIM: usize = 64;
/// Counts the changes to its table of exports.
pub(super) const CHANGES: usize = 72;
/// Holds `READY` or `DONE` while it waits for those flags.
pub(super) const MARK: usize = 128;
/// The address and length of the output of a follower that runs no kernel of its own.
pub(super) const UNGUARDED: usize = 136;
/// A flag for each other rank.
pub(super) const READY: usize = 256;
pub(super) const DONE: usize = READY + 8 * MEMBERS;

pub(super) const fn seat(member: usize) -> usize {
    SEAT_LEN * (member + 1)
}

/// Every stream of the process shares one queue, so no kernel can pass one that is parked.
static ONE_QUEUE: LazyLock<bool> =
    LazyLock::new(|| std::env::var_os("CUDA_DEVICE_MAX_CONNECTIONS").is_some_and(|it| it == "1"));

pub(super) struct Board {
    pub circle: Circle,
    direct: Direct,
    pub exports: Exports,
    spins: bool,
    most_blocks: usize,
}

/// One call on this rank.
struct Part<'a> {
    board: &'a Board,
    core: &'a Core,
    task: &'a Task,
    /// The input and the output.
    buffers: [Region; 2],
    /// Where the workers find each, or 0 if it passes through the window.
    entries: [u64; 2],
    /// The valet will not do.
    needs_a_guard: bool,
}

impl Board {
    /// `None` if these ranks cannot have one.
    pub(super) fn form(core: &Core) -> Result<Option<Self>> {
        let (members, size) = (&core.roll.members, core.roll.members.len());
        if !(2..=MEMBERS).contains(&size) || members.iter().any(|it| it.host != members[0].host) {
            return Ok(None);
        }
        let wish = Wish {
            purpose: 0,
            page_len: exposure::end(size),
            window_lens: WINDOWS,
            users: Users::Board,
        };
        let circle = Circle::form(core, &(0..size).collect::<Vec<_>>(), &wish)?;
        Ok(circle.map(|circle| {
            let (cards, own) = (&circle.cards, &circle.cards[circle.own]);
            let spins =
                !cards.iter().enumerate().any(|(at, it)| at != circle.own && it.crowds(own));
            // Enough to keep the link busy, and no more, since the program's own kernels want the rest.
            let most_blocks = match circle.medium {
                Medium::Gpu if cards.iter().all(|card| card.gpu == own.gpu) => 528,
                Medium::Gpu => 64,
                _ => 32,
            };
            let direct = Direct::new(&circle::gpus(cards), circle.window_len);
            Self { circle, direct, exports: Exports::default(), spins, most_blocks }
        }))
    }

    pub(super) fn others(&self) -> impl Iterator<Item = usize> + use<> {
        (0..self.circle.own).chain(self.circle.own + 1..self.circle.cards.len())
    }

    pub(super) fn other_workers(&self) -> impl Iterator<Item = usize> + Clone {
        self.direct.workers().iter().copied().filter(|&worker| worker != self.circle.own)
    }

    pub(super) fn works(&self) -> bool {
        self.direct.workers().contains(&self.circle.own)
    }

    /// The one process that does all the work, if it is another. This rank then need run no kernel.
    pub(super) fn leader(&self) -> Option<usize> {
        (self.direct.workers().len() == 1).then(|| self.other_workers().next()).flatten()
    }

    /// The flag that `from` raises for `to`. `kind` is `READY` or `DONE`.
    pub(super) fn flag(kind: usize, from: usize, to: usize) -> usize {
        seat(to) + kind + 8 * from
    }

    /// Enqueues a call whose counts all ranks know.
    pub(super) fn enqueue(
        &self,
        core: &Core,
        out: &mut Enqueuer,
        call: &Call,
        ending: Vec<(u64, u64)>,
        traffic: &mut Traffic,
    ) -> cuda::Result<()> {
        let (task, buffers, own) = (&call.task, [call.input, call.output], self.circle.own);
        let mut entries = self.exports.entries(self, core, buffers);
        entries[0] *= u64::from(!Direct::sets_aside(task, Area::Input));
        let needs_a_guard = out.is_captured || call.guarded || *ONE_QUEUE;
        let part = Part { board: self, core, task, buffers, entries, needs_a_guard };
        let (rounds, mut moves) = (self.direct.rounds(task), Vec::new());
        let factor = self.circle.page.address(seat(own) + FACTOR);
        core.fetch_multiplier(out, call, Some(factor))?;
        for round in 0..rounds {
            self.direct.write(task, round, &mut moves);
            moves.iter().for_each(|it| self.count(it, traffic));
            part.fill_window(out, &moves)?;
            let mut step = part.step();
            if round == 0 && self.other_workers().next().is_some() {
                step.announces = part.record(call);
            }
            let ready = |worker| self.circle.page.address(Self::flag(READY, own, worker));
            step.signals.extend(self.other_workers().map(ready));
            let mut work = None;
            if self.works() {
                part.work(&mut step, call, &moves);
            }
            if self.other_workers().next().is_some() {
                work = self.works().then(|| std::mem::replace(&mut step, part.step()));
                part.await_flags(&mut step, DONE, self.other_workers());
                let passing = part.through_window(&moves, Area::Output);
                passing.for_each(|(to, from, len)| step.add_copy(to, from, len));
            }
            if round + 1 == rounds {
                if part.is_guarded() {
                    step.add_spoil(call.output.address(), call.output.len());
                }
                step.leaves = ending.clone();
            }
            match work {
                Some(work) => out.steps(&work, &step)?,
                None => out.step(&step)?,
            }
        }
        Ok(())
    }

    fn count(&self, made: &Move, traffic: &mut Traffic) {
        let (own, path) = (self.circle.own, self.circle.medium.path());
        let reads = made.sources.iter().map(|piece| (piece.rank, made.worker));
        for (from, to) in reads.chain(made.targets.iter().map(|piece| (made.worker, piece.rank))) {
            if (from == own) != (to == own) {
                traffic.add(from + to - own, path, from == own, made.len);
            }
        }
    }
}

impl Part<'_> {
    fn step(&self) -> Step {
        let (board, mut step) = (self.board, self.core.step(COLLECTIVES));
        step.verdicts[1] = board.circle.page.address(VERDICT);
        (step.spins, step.most_blocks) = (board.spins, board.most_blocks);
        step
    }

    /// Whether a kernel of this rank's own spoils its output after a failure. Otherwise the valet does.
    fn is_guarded(&self) -> bool {
        self.board.leader().is_none() || self.entries[1] == 0 || self.needs_a_guard
    }

    fn record(&self, call: &Call) -> Vec<(u64, u64)> {
        let (board, [what, count]) = (self.board, call.signature.stamp());
        let mut words =
            vec![(0, what), (8, count), (ENTRIES, self.entries[0]), (ENTRIES + 8, self.entries[1])];
        if let Some(Reduction::ScaledSum(factor)) = call.reduction {
            words.push((FACTOR, factor.to_bits()));
        } else if let Some(Multiplier::Bits(bits)) = call.multiplier {
            words.push((FACTOR, bits));
        }
        if board.leader().is_some() {
            let len = if self.is_guarded() { 0 } else { call.output.len() as u64 };
            words.extend([(UNGUARDED, call.output.address()), (UNGUARDED + 8, len)]);
        }
        let place = |(offset, _): &mut (usize, u64)| {
            board.circle.page.address(seat(board.circle.own) + *offset)
        };
        words.iter_mut().map(|word| (place(word), word.1)).collect()
    }

    fn buffer(&self, piece: &Piece) -> u64 {
        self.buffers[usize::from(piece.area == Area::Output)].address() + piece.offset as u64
    }

    fn window(&self, piece: &Piece) -> u64 {
        self.board.circle.windows[piece.rank] + piece.windowed as u64
    }

    /// The address in the buffer, that in the window, and the length, of each part that passes.
    fn through_window(
        &self,
        moves: &[Move],
        area: Area,
    ) -> impl Iterator<Item = (u64, u64, usize)> {
        let pieces = match self.entries[usize::from(area == Area::Output)] {
            0 => Direct::passing(self.task, moves, self.board.circle.own, area),
            _ => Vec::new(),
        };
        pieces.into_iter().map(|(piece, len)| (self.buffer(&piece), self.window(&piece), len))
    }

    fn fill_window(&self, out: &mut Enqueuer, moves: &[Move]) -> cuda::Result<()> {
        let mut step = self.step();
        for (from, to, len) in self.through_window(moves, Area::Input) {
            match self.board.circle.medium {
                Medium::Pinned if len >= WORTH_A_COPY => out.copy(to, from, len)?,
                _ => step.add_copy(to, from, len),
            }
        }
        out.step(&step)
    }

    fn await_flags(&self, step: &mut Step, kind: usize, from: impl Iterator<Item = usize>) {
        let Circle { page, own, .. } = &self.board.circle;
        step.marks.push((page.address(seat(*own) + MARK), kind as u32));
        step.awaits.extend(from.map(|from| page.address(Board::flag(kind, from, *own))));
    }

    /// A worker waits for every rank, compares their calls with its own, and makes its moves.
    fn work(&self, step: &mut Step, call: &Call, moves: &[Move]) {
        let (board, [what, count]) = (self.board, call.signature.stamp());
        let Circle { page, own, cards, .. } = &board.circle;
        self.await_flags(step, READY, board.others());
        step.claim = Some(page.address(seat(*own) + CLAIM));
        step.mappings = page.address(exposure::mappings(cards.len(), *own));
        for member in board.others() {
            step.checks.push(Check {
                record: page.address(seat(member)),
                member,
                stamp: [what, count, 0],
            });
            step.raises.push(page.address(Board::flag(DONE, *own, member)));
        }
        step.arithmetic = call.reduction.map(|reduction| Arithmetic {
            element: call.signature.element,
            reduction,
            scales: self.task.scales,
            multiplier: self.core.multiplier(call),
            divisor: (reduction == Reduction::Average).then_some(cards.len()),
        });
        let operand = |piece: &Piece| match piece.rank {
            rank if rank != *own => {
                Operand::of(rank, piece.area == Area::Output, piece.offset, self.window(piece))
            }
            _ if Direct::sets_aside(self.task, piece.area) => Operand::at(self.window(piece)),
            _ => Operand::at(self.buffer(piece)),
        };
        for it in moves.iter().filter(|it| it.worker == *own) {
            step.add_move(it.len, it.sources.iter().map(operand), it.targets.iter().map(operand));
        }
    }
}
