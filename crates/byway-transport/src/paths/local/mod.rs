//! What joins a rank to itself. It needs no proof, and is on no route.

use std::collections::VecDeque;

use byway_proto::Malformed;
use byway_proto::frame::Side;

use super::kit::gpu_failure;
use super::kit::relay::{Relay, Slots};
use super::{Activity, Hold, Job, Mover, MoverContext, Origin};
use crate::memory::{Copiers, CopyQueue};

/// Copies a part directly, once both its halves are here.
pub(crate) struct Direct {
    /// Receiving halves, each with its sending half once that has come.
    waiting: VecDeque<(Job, Option<Job>)>,
    relay: Option<Relay>,
    copiers: Copiers,
}

const CHUNK: usize = 4 << 20;

impl Direct {
    pub(crate) fn new(copies: &CopyQueue) -> Self {
        Self { waiting: VecDeque::new(), relay: None, copiers: Copiers::new(copies) }
    }

    /// A relay in which one buffer plays the slots, with a slot for every chunk. The other is the
    /// one on a GPU, if either is.
    fn begin(&mut self, to: Job, from: Job) {
        let (job, side, memory) = match to.region.gpu() {
            Some(_) => (to, Side::Receiver, from.region),
            None => (from, Side::Sender, to.region),
        };
        let chunk = if job.region.gpu().is_some() { CHUNK.max(memory.len() / 64) } else { CHUNK };
        let count = memory.len().div_ceil(chunk);
        let relay = Relay::new(job, side, Slots { memory, count, chunk }, &mut self.copiers);
        let relay = self.relay.insert(relay);
        (0..count).for_each(|_| relay.allow());
    }
}

impl Mover for Direct {
    fn receive(&mut self, job: Job, cx: &mut MoverContext) {
        cx.start(&job, &());
        self.waiting.push_back((job, None));
    }

    fn send(&mut self, job: Job, _note: &[u8], _cx: &mut MoverContext) -> Result<(), Malformed> {
        if let Some((_, from)) = self.waiting.iter_mut().find(|(to, _)| to.id == job.id) {
            *from = Some(job);
        }
        Ok(())
    }

    fn poll(&mut self, cx: &mut MoverContext) -> Activity {
        let Some(relay) = &mut self.relay else {
            let Some((to, Some(from))) = self.waiting.pop_front_if(|(_, from)| from.is_some())
            else {
                return Activity::Idle;
            };
            self.begin(to, from);
            return Activity::Moved;
        };
        match relay.step() {
            Ok(None) if !relay.has_halted() => return relay.activity(),
            Ok(Some(_)) if relay.is_complete() => cx.landed(relay.id(), Origin::Handed),
            Ok(_) => {}
            Err(error) => cx.failed(Side::Receiver, relay.id(), gpu_failure(error)),
        }
        if let Some(relay) = self.relay.take_if(|relay| relay.is_complete() || relay.has_halted()) {
            relay.end(&mut self.copiers);
        }
        Activity::Moved
    }

    fn stop(&mut self, side: Side, message: u64, _cx: &mut MoverContext) {
        // The sending half is stopped again when it hears of the receiver's stop. By then the
        // receiver may have started over, and its new half must go on waiting.
        self.waiting.retain_mut(|(to, from)| {
            if to.id.message == message {
                *from = None;
            }
            to.id.message != message || side == Side::Sender
        });
        if let Some(relay) = &mut self.relay {
            relay.stop(message);
        }
    }

    fn holds(&mut self, _side: Side, message: u64, _peer_gone: bool) -> Hold {
        if self.relay.as_ref().is_some_and(|relay| relay.holds(message)) {
            Hold::Gpu
        } else {
            Hold::Nothing
        }
    }

    fn abandon(&mut self, _side: Side, message: u64) {
        if let Some(relay) = self.relay.take_if(|relay| relay.holds(message)) {
            relay.abandon();
        }
    }
}
