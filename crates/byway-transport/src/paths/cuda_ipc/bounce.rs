//! A part that cannot be exported, or is over the budget, goes through GPU memory of byway's own.

use std::collections::VecDeque;

use byway_proto::Malformed;
use byway_proto::frame::{MoveId, Side};
use byway_proto::route::Fault;
use byway_sys::cuda::{self, Context, GpuMemory};

use super::handles::{Exports, PeerBuffer};
use super::notes::{Note, forget};
use crate::memory::{Copiers, CopyQueue, Deferred, Region, Task};
use crate::paths::kit::gpu_failure;
use crate::paths::kit::relay::{Relay, Slots};
use crate::paths::{Activity, Job, MoverContext, Origin, Scope};

const SMALLEST: usize = 2 << 20;
/// Between two GPUs the halves run at once, and a few short slots keep both busy.
const PIPELINED: (usize, usize) = (4, 16 << 20);
/// Processes that share a GPU take turns, at about 145 µs a turn, so one long slot is quickest.
const IN_TURNS: (usize, usize) = (1, 128 << 20);

struct Buffer {
    context: &'static Context,
    memory: Deferred<GpuMemory>,
    /// The length that was asked for, which may be more than could be had.
    wanted: usize,
}

pub(super) struct Bounce {
    copies: CopyQueue,
    copiers: Copiers,
    buffer: Option<Buffer>,
    /// The buffer, while it is being grown.
    growing: Option<Task<cuda::Result<Buffer>>>,
    waiting: VecDeque<Job>,
    /// The one part that has the buffer.
    filling: Option<Relay>,
    draining: Vec<(Relay, PeerBuffer)>,
}

impl Buffer {
    /// Replaces an `old` one by one of `wanted` bytes, as far as the GPU's free memory allows.
    fn grow(old: Option<Self>, context: &'static Context, wanted: usize) -> cuda::Result<Self> {
        let floor = old.as_ref().map_or(SMALLEST, |old| 2 * old.memory.len());
        let mut grown = context.alloc(wanted);
        for len in (1..).map(|halvings| wanted >> halvings).take_while(|&len| len >= floor) {
            grown = grown.or_else(|_| context.alloc(len));
        }
        let memory =
            grown.map(Deferred::new).or_else(|error| old.map(|it| it.memory).ok_or(error))?;
        Ok(Self { context, memory, wanted })
    }
}

impl Bounce {
    pub(super) fn new(copies: &CopyQueue) -> Self {
        let (buffer, growing, waiting, filling, draining) = Default::default();
        let (copies, copiers) = (copies.clone(), Copiers::new(copies));
        Self { copies, copiers, buffer, growing, waiting, filling, draining }
    }

    pub(super) fn send(&mut self, job: Job) {
        self.waiting.push_back(job);
    }

    /// The buffer, or `None` while it is being grown.
    fn buffer(&mut self, context: &'static Context, wanted: usize) -> cuda::Result<Option<Region>> {
        if let Some(growing) = &self.growing {
            let Some(grown) = growing.take() else { return Ok(None) };
            self.growing = None;
            self.buffer = Some(grown?);
        }
        match self.buffer.take().filter(|old| std::ptr::eq(old.context, context)) {
            Some(buffer) if buffer.wanted >= wanted => {
                let Buffer { memory, .. } = self.buffer.insert(buffer);
                // SAFETY: the buffer is replaced only while no relay is filling it.
                Ok(Some(unsafe { Region::new(memory.address(), memory.len(), Some(context)) }))
            }
            old => {
                self.growing = Some(self.copies.call(move || Buffer::grow(old, context, wanted)));
                Ok(None)
            }
        }
    }

    /// Returns whether it has begun.
    fn fill(
        &mut self,
        job: Job,
        exports: &mut Exports,
        cx: &mut MoverContext,
    ) -> Result<bool, (Scope, Fault)> {
        let context = super::context_of(&job);
        let (count, longest) = if job.same_gpu { IN_TURNS } else { PIPELINED };
        let wanted = job.region.len().clamp(SMALLEST, longest).next_power_of_two();
        let Some(memory) = self.buffer(context, wanted).map_err(gpu_failure)? else {
            return Ok(false);
        };
        let slots = exports.export(memory, false, forget(cx));
        let slots = slots.map_err(|why| (Scope::Path, why.into()))?.expect("it needs no budget");
        let chunk = memory.len().min(longest) / count;
        self.filling =
            Some(Relay::new(job, Side::Sender, Slots { memory, count, chunk }, &mut self.copiers));
        cx.note(Side::Receiver, job.id, &Note::Bounced { slots, count, chunk });
        Ok(true)
    }

    pub(super) fn check(count: usize, chunk: usize) -> Result<(), Malformed> {
        let sane = (1..=PIPELINED.0).contains(&count) && (1..=IN_TURNS.1).contains(&chunk);
        sane.then_some(()).ok_or(Malformed("its bounce buffer has an impossible shape"))
    }

    /// Begins to drain the peer's slots, whose shape has been checked and of which some are `full`.
    pub(super) fn receive(
        &mut self,
        job: Job,
        slots: PeerBuffer,
        [count, chunk, full]: [usize; 3],
    ) {
        // SAFETY: the two are kept together.
        let memory = unsafe { slots.lend(count * chunk) };
        let mut relay =
            Relay::new(job, Side::Receiver, Slots { memory, count, chunk }, &mut self.copiers);
        (0..full).for_each(|_| relay.allow());
        self.draining.push((relay, slots));
    }

    fn relays(&mut self, side: Side) -> impl Iterator<Item = &mut Relay> {
        let filling = self.filling.iter_mut().filter(move |_| side == Side::Sender);
        let draining = self.draining.iter_mut().filter(move |_| side == Side::Receiver);
        filling.chain(draining.map(|(relay, _)| relay))
    }

    pub(super) fn allow(&mut self, side: Side, id: MoveId) {
        self.relays(side).filter(|relay| relay.is(id)).for_each(Relay::allow);
    }

    pub(super) fn poll(&mut self, exports: &mut Exports, cx: &mut MoverContext) -> Activity {
        let mut activity = Activity::Idle;
        for (side, other) in [(Side::Sender, Side::Receiver), (Side::Receiver, Side::Sender)] {
            for relay in self.relays(side) {
                match relay.step() {
                    Ok(None) => {
                        activity = activity.max(relay.activity());
                        continue;
                    }
                    Ok(Some(_)) => cx.note(other, relay.id(), &Note::Chunk),
                    Err(error) => cx.failed(side, relay.id(), gpu_failure(error)),
                }
                activity = Activity::Moved;
            }
        }
        for (relay, _) in
            self.draining.extract_if(.., |(relay, _)| relay.is_complete() || relay.has_halted())
        {
            if relay.is_complete() {
                // A sender that gives up reuses its slots at once, just as its user may its buffer.
                cx.landed(relay.id(), Origin::Fetched);
            }
            relay.end(&mut self.copiers);
        }
        if let Some(relay) = self.filling.take_if(|relay| relay.is_drained() || relay.has_halted())
        {
            relay.end(&mut self.copiers);
        }
        if let Some(&job) = self.waiting.front().filter(|_| self.filling.is_none()) {
            match self.fill(job, exports, cx) {
                Ok(false) => return activity.max(Activity::Waiting),
                Ok(true) => {}
                Err(failure) => cx.failed(Side::Sender, job.id, failure),
            }
            self.waiting.pop_front();
            activity = Activity::Moved;
        }
        activity
    }

    pub(super) fn stop(&mut self, side: Side, message: u64) {
        self.waiting.retain(|job| side != Side::Sender || job.id.message != message);
        self.relays(side).for_each(|relay| relay.stop(message));
    }

    pub(super) fn holds(&mut self, side: Side, message: u64) -> bool {
        self.relays(side).any(|relay| relay.holds(message))
    }

    pub(super) fn abandon(&mut self, side: Side, message: u64) {
        if side == Side::Receiver {
            self.draining
                .extract_if(.., |(relay, _)| relay.holds(message))
                .for_each(|(relay, _)| relay.abandon());
        } else if let Some(relay) = self.filling.take_if(|relay| relay.holds(message)) {
            relay.abandon();
            self.buffer = None;
        }
    }
}
