//! A part that cannot be exported goes through GPU memory of byway's own, which can.

use std::collections::VecDeque;

use byway_proto::Malformed;
use byway_proto::frame::Ticket;
use byway_proto::route::Fault;
use byway_sys::cuda::{self, Context, GpuMemory};

use super::handles::{Export, Exports, Imports, Mapped};
use super::notes::{Note, forget};
use crate::paths::kit::copier::{self, Copiers};
use crate::paths::kit::janitor::Deferred;
use crate::paths::kit::relay::{Relay, Slots};
use crate::paths::{Activity, Janitor, Job, Origin, Post, Scope, Side};
use crate::region::Region;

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
    janitor: Janitor,
    copiers: Copiers,
    buffer: Option<Buffer>,
    waiting: VecDeque<Job>,
    /// The one part that has the buffer.
    filling: Option<Relay>,
    draining: Vec<(Relay, Mapped)>,
}

impl Bounce {
    pub(super) fn new(janitor: Janitor) -> Self {
        let (copiers, waiting, draining) = Default::default();
        Self { janitor, copiers, buffer: None, waiting, filling: None, draining }
    }

    pub(super) fn send(&mut self, job: Job) {
        self.waiting.push_back(job);
    }

    /// The buffer, grown towards `wanted` bytes as far as the GPU's free memory allows.
    fn buffer(&mut self, context: &'static Context, wanted: usize) -> cuda::Result<Region> {
        let old = self.buffer.take().filter(|old| std::ptr::eq(old.context, context));
        let buffer = match old {
            Some(old) if old.wanted >= wanted => old,
            old => {
                let floor = old.as_ref().map_or(SMALLEST, |old| 2 * old.memory.len());
                let mut grown = context.alloc(wanted);
                for len in (1..).map(|halvings| wanted >> halvings).take_while(|&len| len >= floor)
                {
                    grown = grown.or_else(|_| context.alloc(len));
                }
                let memory = match grown {
                    Ok(memory) => self.janitor.adopt(memory),
                    Err(error) => old.ok_or(error)?.memory,
                };
                Buffer { context, memory, wanted }
            }
        };
        // SAFETY: the buffer is replaced only while no relay is filling it.
        let region =
            unsafe { Region::new(buffer.memory.address(), buffer.memory.len(), Some(context)) };
        self.buffer = Some(buffer);
        Ok(region)
    }

    fn fill(
        &mut self,
        job: Job,
        exports: &mut Exports,
        post: &mut Post,
    ) -> Result<(), (Scope, Fault)> {
        let context = job.region.gpu().expect("the mover takes only GPU memory");
        let (count, longest) = if job.same_gpu { IN_TURNS } else { PIPELINED };
        let wanted = job.region.len().clamp(SMALLEST, longest).next_power_of_two();
        let memory = self.buffer(context, wanted).map_err(copier::failure)?;
        let slots =
            exports.export(memory, forget(post)).map_err(|why| (Scope::Path, why.into()))?;
        let chunk = memory.len().min(longest) / count;
        let relay =
            Relay::new(job, Side::Sender, Slots { memory, count, chunk }, &mut self.copiers);
        self.filling = Some(relay.map_err(copier::failure)?);
        post.note(Side::Receiver, job.ticket, &Note::Bounced { slots, count, chunk });
        Ok(())
    }

    /// Checks the shape of the peer's slots, and returns their length.
    pub(super) fn check(count: usize, chunk: usize) -> Result<usize, Malformed> {
        let sane = (1..=PIPELINED.0).contains(&count) && (1..=IN_TURNS.1).contains(&chunk);
        sane.then(|| count * chunk).ok_or(Malformed("its bounce buffer has an impossible shape"))
    }

    /// Begins to drain the peer's slots, whose shape has been checked.
    pub(super) fn receive(
        &mut self,
        job: Job,
        (slots, count, chunk): (Export, usize, usize),
        imports: &mut Imports,
    ) -> cuda::Result<()> {
        let context = job.region.gpu().expect("the mover takes only GPU memory");
        let (memory, mapped) = imports.map(context, &slots, count * chunk)?;
        let relay =
            Relay::new(job, Side::Receiver, Slots { memory, count, chunk }, &mut self.copiers)?;
        self.draining.push((relay, mapped));
        Ok(())
    }

    fn relays(&mut self, side: Side) -> impl Iterator<Item = &mut Relay> {
        let filling = self.filling.iter_mut().filter(move |_| side == Side::Sender);
        let draining = self.draining.iter_mut().filter(move |_| side == Side::Receiver);
        filling.chain(draining.map(|(relay, _)| relay))
    }

    pub(super) fn allow(&mut self, side: Side, ticket: Ticket) {
        self.relays(side).filter(|relay| relay.is(ticket)).for_each(Relay::allow);
    }

    pub(super) fn poll(&mut self, exports: &mut Exports, post: &mut Post) -> Activity {
        let mut activity = Activity::Idle;
        for (side, other) in [(Side::Sender, Side::Receiver), (Side::Receiver, Side::Sender)] {
            for relay in self.relays(side) {
                match relay.step() {
                    Ok(None) => {
                        activity = activity.max(relay.activity());
                        continue;
                    }
                    Ok(Some(_)) => post.note(other, relay.ticket(), &Note::Chunk),
                    Err(error) => post.failed(side, relay.ticket(), copier::failure(error)),
                }
                activity = Activity::Moved;
            }
        }
        for (relay, _) in
            self.draining.extract_if(.., |(relay, _)| relay.is_complete() || relay.has_halted())
        {
            if relay.is_complete() {
                // A sender that gives up reuses its slots at once, just as its user may its buffer.
                post.landed(relay.ticket(), Origin::Fetched);
            }
            relay.end(&mut self.copiers);
        }
        if let Some(relay) = self.filling.take_if(|relay| relay.is_drained() || relay.has_halted())
        {
            relay.end(&mut self.copiers);
        }
        if let Some(job) = self.waiting.pop_front_if(|_| self.filling.is_none()) {
            if let Err(failure) = self.fill(job, exports, post) {
                post.failed(Side::Sender, job.ticket, failure);
            }
            activity = Activity::Moved;
        }
        activity
    }

    pub(super) fn stop(&mut self, side: Side, message: u64) {
        self.waiting.retain(|job| side != Side::Sender || job.ticket.message != message);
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
