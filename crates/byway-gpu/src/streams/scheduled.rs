//! Enqueues a collective as its [schedule](Schedule) says: chunks between pairs, kernels for its reductions,
//! and where the ranks of a host have a mesh, calls of that.

use std::collections::BTreeSet;

use byway_base::error::{Error, ErrorKind, Result};
use byway_engine::collective::{Call, Reduction};
use byway_proto::collective::{Area, Span, Step, Tuning};
use byway_proto::stream::{Act, Schedule};
use byway_sys::cuda;

use super::exchange::Exchange;
use super::local::LocalCollectives;
use super::multiplier;
use super::pair::{Pairs, Purpose};
use super::traffic::Traffic;
use crate::device::{COLLECTIVES, Device};
use crate::kernels::{Arithmetic, Enqueuer, Operand};

/// The most operands that one kernel combines.
const OPERANDS: usize = 128;

pub(super) struct Scheduled<'a> {
    device: &'a Device,
    pairs: &'a Pairs,
    local: Option<&'a LocalCollectives>,
    call: &'a Call,
    schedule: Schedule<'a>,
}

impl<'a> Scheduled<'a> {
    pub(super) fn new(
        device: &'a Device,
        pairs: &'a Pairs,
        local: Option<&'a LocalCollectives>,
        call: &'a Call,
    ) -> Self {
        let (group, has_mesh) = (device.group(), local.is_some_and(|it| it.mesh().is_some()));
        let (ring, placement) =
            (Purpose::Collectives.ring(group.size()), group.rank_map().placement());
        let (near, far) = (ring.slot, ring.slot);
        let tuning = Tuning { tiny: 0, small: 128 << 10, near, far, scratch: 32 << 20 };
        let schedule = Schedule::new(&call.task, placement, group.own(), (&tuning, ring), has_mesh);
        Self { device, pairs, local, call, schedule }
    }

    /// What makes its barriers, unless messages do.
    fn whole_group(&self) -> Option<&'a LocalCollectives> {
        self.local.filter(|it| it.is_whole_group())
    }

    pub(super) fn scratch_len(&self) -> usize {
        self.schedule.scratch_len()
    }

    /// The members that its greeting has messages with.
    pub(super) fn greeted_peers(&self) -> impl Iterator<Item = usize> {
        self.schedule.greeting().filter(|_| self.whole_group().is_none()).map(|it| it.message.peer)
    }

    /// Those that the rest has. It fails if no kernel can make one of the reductions.
    pub(super) fn peers(&self) -> Result<BTreeSet<usize>> {
        let has_barrier = self.schedule.needs_barrier() && self.whole_group().is_none();
        let (mut peers, barrier) = (BTreeSet::new(), has_barrier.then(|| self.schedule.barrier()));
        for act in self.schedule.first_pass().chain(barrier.into_iter().flatten()) {
            match act {
                Act::Move(chunks) => peers.extend(chunks.iter().map(|it| it.message.peer)),
                Act::Local(Step::Reduce(reduce)) if reduce.operands().len() > OPERANDS => {
                    let count = reduce.operands().len();
                    let text = format!(
                        "a kernel combines at most {OPERANDS} hosts' shares, and this call has {count}"
                    );
                    return Err(Error::new(ErrorKind::Limit, text));
                }
                Act::Local(_) => {}
            }
        }
        Ok(peers)
    }

    /// The greeting, the rest, or both. `scratch` is the address of [enough](Self::scratch_len) memory.
    pub(super) fn enqueue(
        &self,
        out: &mut Enqueuer,
        scratch: u64,
        [greets, runs]: [bool; 2],
        ending: &[(u64, u64)],
        traffic: &mut Traffic,
    ) -> cuda::Result<()> {
        let mut exchange =
            Exchange::new(self.device, self.pairs, Purpose::Collectives, COLLECTIVES, traffic);
        if greets {
            let greeting = self.schedule.greeting().map(|chunk| Act::Move(vec![chunk]));
            self.meet(out, &mut exchange, greeting)?;
        }
        if runs {
            multiplier::fetch(self.device, out, self.call, None)?;
            self.schedule
                .passes(|act, lane| self.act(out, &mut exchange, act, scratch + lane as u64))?;
        }
        if runs && self.schedule.needs_barrier() {
            self.meet(out, &mut exchange, self.schedule.barrier())?;
        }
        let output = (self.call.output.address(), self.call.output.len());
        exchange.finish(out, [output].into_iter(), ending)
    }

    /// By a barrier in shared memory, or else by these acts, which move no bytes.
    fn meet(
        &self,
        out: &mut Enqueuer,
        exchange: &mut Exchange,
        mut acts: impl Iterator<Item = Act>,
    ) -> cuda::Result<()> {
        let Some(local) = self.whole_group() else {
            return acts.try_for_each(|act| self.act(out, exchange, act, 0));
        };
        local.enqueue(self.device, out, &self.call.as_barrier(), Vec::new(), exchange.traffic())
    }

    fn arithmetic(&self, scales: bool, is_last: bool) -> Option<Arithmetic> {
        self.call.reduction.map(|reduction| Arithmetic {
            element: self.call.signature.element,
            reduction,
            scales,
            multiplier: multiplier::fetched(self.device, self.call),
            divisor: (is_last && reduction == Reduction::Average)
                .then_some(self.device.group().size()),
        })
    }

    fn act(
        &self,
        out: &mut Enqueuer,
        exchange: &mut Exchange,
        act: Act,
        scratch: u64,
    ) -> cuda::Result<()> {
        let address = |span: Span| {
            let start = match span.area {
                Area::Input => self.call.input.address(),
                Area::Output => self.call.output.address(),
                Area::Scratch => scratch,
            };
            start + span.offset as u64
        };
        let stamp = self.call.signature.stamp();
        let local = match act {
            Act::Move(chunks) => {
                return exchange.move_chunks(out, &chunks, |&span| (address(span), stamp));
            }
            Act::Local(local) => local,
        };
        let mut step = self.device.step(COLLECTIVES);
        step.most_blocks = self.device.blocks(128);
        match local {
            Step::Copy(from, to) if address(from) == address(to) => {}
            Step::Copy(from, to) => step.add_copy(address(to), address(from), to.len),
            Step::Scale(from, to) => {
                step.arithmetic = self.arithmetic(true, false);
                step.add_copy(address(to), address(from), to.len);
            }
            Step::Reduce(reduce) => {
                let operand = |span| Operand::at(address(span));
                step.arithmetic = self.arithmetic(false, reduce.last);
                let (sources, target) = (reduce.operands().map(operand), [operand(reduce.into)]);
                step.add_move(reduce.into.len, sources, target.into_iter());
            }
            Step::InNode(part) => {
                let mesh = self.local.and_then(LocalCollectives::mesh).expect("it was planned for");
                let (task, buffers) = (
                    part.task(&self.call.task, mesh.members().len()),
                    [part.input, part.output].map(address),
                );
                let mut launch = mesh.launch_for(&task, buffers, exchange.traffic());
                launch.describe(stamp, [0; 2]);
                self.arithmetic(false, false).iter().for_each(|it| launch.compute(it));
                return out.collective(launch);
            }
            Step::Send(..) | Step::Receive(..) | Step::Wait => unreachable!("they become chunks"),
        }
        out.step(&step)
    }
}
