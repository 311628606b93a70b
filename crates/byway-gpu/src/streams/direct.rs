//! Enqueues a collective whose workers read and write the ranks' buffers directly, as the sync page allows.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use byway_engine::collective::{Call, Multiplier, Reduction};
use byway_proto::collective::Area;
use byway_proto::stream::{Direct, Move, Piece};
use byway_sys::cuda;

use super::multiplier;
use super::registration::{self, Exports};
use super::sync_page::{ABORT, CLAIM, DONE, ENTRIES, FACTOR, MARK, READY, SyncPage, flag, slot};
use super::traffic::Traffic;
use crate::connection::Placement;
use crate::device::{COLLECTIVES, Device};
use crate::kernels::{Arithmetic, Check, Enqueuer, Operand, Step};

/// From here, the copy engine fills a pinned staging buffer sooner than a kernel does.
const WORTH_A_COPY: usize = 256 << 10;

pub(super) struct DirectCollectives {
    page: SyncPage,
    exports: Exports,
    /// The other ranks' [changes](registration::changes) that the registration thread has dealt with.
    imported: AtomicU64,
    most_blocks: usize,
}

/// One call on this rank.
struct Part<'a> {
    direct: &'a DirectCollectives,
    page: &'a SyncPage,
    device: &'a Device,
    call: &'a Call,
    /// Where the workers find the input and the output, or 0 for one that passes through the staging buffer.
    entries: [u64; 2],
}

impl DirectCollectives {
    pub(super) fn new(page: SyncPage) -> Self {
        let connection = page.connection();
        // Enough to keep the link busy, and no more, since the program's own kernels want the rest.
        let most_blocks = match connection.placement() {
            Placement::Gpu if connection.is_on_one_gpu() => 528,
            Placement::Gpu => 64,
            _ => 32,
        };
        Self { page, exports: Exports::default(), imported: AtomicU64::new(0), most_blocks }
    }

    pub(super) fn page(&self) -> &SyncPage {
        &self.page
    }

    pub(super) fn exports(&self) -> &Exports {
        &self.exports
    }

    /// The count of changes, if the registration thread has some to deal with.
    pub(super) fn pending_imports(&self) -> Option<u64> {
        self.page
            .is_worker()
            .then(|| registration::changes(&self.page))
            .filter(|&it| it != self.imported.load(SeqCst))
    }

    pub(super) fn set_imported(&self, changes: u64) {
        self.imported.store(changes, SeqCst);
    }

    /// Enqueues a call whose counts all ranks know.
    pub(super) fn enqueue(
        &self,
        device: &Device,
        out: &mut Enqueuer,
        call: &Call,
        ending: Vec<(u64, u64)>,
        traffic: &mut Traffic,
    ) -> cuda::Result<()> {
        let (task, page) = (&call.task, &self.page);
        let mut entries = self.exports.entries(page, device.context(), [call.input, call.output]);
        entries[0] *= u64::from(!Direct::sets_aside(task, Area::Input));
        let part = Part { direct: self, page, device, call, entries };
        let (rounds, has_other_workers, mut moves) =
            (page.planner().rounds(task), page.other_workers().next().is_some(), Vec::new());
        multiplier::fetch(device, out, call, Some(page.address(page.in_own_slot(FACTOR))))?;
        for round in 0..rounds {
            page.planner().write(task, round, &mut moves);
            moves.iter().for_each(|it| self.count(it, traffic));
            part.fill_staging(out, &moves)?;
            let (mut step, mut work) = (part.step(), None);
            if round == 0 && has_other_workers {
                step.announces = part.record();
            }
            step.signals.extend(
                page.other_workers().map(|worker| page.address(flag(READY, page.own(), worker))),
            );
            if page.is_worker() {
                part.work(&mut step, &moves);
            }
            if has_other_workers {
                work = page.is_worker().then(|| std::mem::replace(&mut step, part.step()));
                part.await_flags(&mut step, DONE, page.other_workers());
                part.staged(&moves, Area::Output)
                    .for_each(|(to, from, len)| step.add_copy(to, from, len));
            }
            if round + 1 == rounds {
                step.add_poison(call.output.address(), call.output.len());
                step.leaves = ending.clone();
            }
            work.iter().chain([&step]).try_for_each(|it| out.step(it))?;
        }
        Ok(())
    }

    fn count(&self, made: &Move, traffic: &mut Traffic) {
        let (own, path) = (self.page.own(), self.page.connection().path());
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
        let mut step = self.device.step(COLLECTIVES);
        step.abort_flags[1] = self.page.address(ABORT);
        step.most_blocks = self.device.blocks(self.direct.most_blocks);
        step
    }

    /// What this rank writes to its slot for the workers.
    fn record(&self) -> Vec<(u64, u64)> {
        let (call, [what, count]) = (self.call, self.call.signature.stamp());
        let mut words =
            vec![(0, what), (8, count), (ENTRIES, self.entries[0]), (ENTRIES + 8, self.entries[1])];
        if let Some(Reduction::ScaledSum(factor)) = call.reduction {
            words.push((FACTOR, factor.to_bits()));
        } else if let Some(Multiplier::Bits(bits)) = call.multiplier {
            words.push((FACTOR, bits));
        }
        words
            .into_iter()
            .map(|(word, value)| (self.page.address(self.page.in_own_slot(word)), value))
            .collect()
    }

    fn buffer(&self, piece: &Piece) -> u64 {
        if piece.area == Area::Output { self.call.output } else { self.call.input }.address()
            + piece.offset as u64
    }

    fn staging(&self, piece: &Piece) -> u64 {
        self.page.connection().staging(piece.rank) + piece.staged_at as u64
    }

    /// The address in the buffer, that in the staging buffer, and the length, of each part that is staged.
    fn staged(&self, moves: &[Move], area: Area) -> impl Iterator<Item = (u64, u64, usize)> {
        let pieces = match self.entries[usize::from(area == Area::Output)] {
            0 => Direct::passing(&self.call.task, moves, self.page.own(), area),
            _ => Vec::new(),
        };
        pieces.into_iter().map(|(piece, len)| (self.buffer(&piece), self.staging(&piece), len))
    }

    fn fill_staging(&self, out: &mut Enqueuer, moves: &[Move]) -> cuda::Result<()> {
        let mut step = self.step();
        for (from, to, len) in self.staged(moves, Area::Input) {
            match self.page.connection().placement() {
                Placement::SharedHost if len >= WORTH_A_COPY => out.copy(to, from, len)?,
                _ => step.add_copy(to, from, len),
            }
        }
        out.step(&step)
    }

    fn await_flags(&self, step: &mut Step, kind: usize, from: impl Iterator<Item = usize>) {
        let page = self.page;
        step.marks.push((page.address(page.in_own_slot(MARK)), kind as u32));
        step.awaits.extend(from.map(|from| page.address(flag(kind, from, page.own()))));
    }

    /// A worker waits for every rank, compares their calls with its own, and makes its moves.
    fn work(&self, step: &mut Step, moves: &[Move]) {
        let (page, own, call, [what, count]) =
            (self.page, self.page.own(), self.call, self.call.signature.stamp());
        self.await_flags(step, READY, page.others());
        step.claim = Some(page.address(page.in_own_slot(CLAIM)));
        step.mappings = page.address(page.mapping_of(own, 0, 0)[0]);
        for member in page.others() {
            step.checks.push(Check {
                record: page.address(slot(member)),
                member,
                stamp: [what, count, 0],
            });
            step.raises.push(page.address(flag(DONE, own, member)));
        }
        let (arithmetic, multiplier) = (
            Arithmetic::of(call, self.device.group().size()),
            multiplier::fetched(self.device, call),
        );
        step.arithmetic = arithmetic.map(|it| Arithmetic { multiplier, ..it });
        let operand = |piece: &Piece| match piece.rank {
            rank if rank != own => {
                Operand::of(rank, piece.area == Area::Output, piece.offset, self.staging(piece))
            }
            _ if Direct::sets_aside(&call.task, piece.area) => Operand::at(self.staging(piece)),
            _ => Operand::at(self.buffer(piece)),
        };
        for it in moves.iter().filter(|it| it.worker == own) {
            step.add_move(it.len, it.sources.iter().map(operand), it.targets.iter().map(operand));
        }
    }
}
