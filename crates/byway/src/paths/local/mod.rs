//! What joins a rank to itself. It needs no proof, and is on no route.

use std::collections::VecDeque;
use std::io::Read;
use std::os::fd::BorrowedFd;

use byway_proto::Malformed;

use super::kit::copier::{self, Copiers};
use super::kit::relay::{Relay, Slots};
use super::{Activity, Hangup, Hold, Job, Mover, Origin, Post, Side, Wire};

/// A wire whose reader is its writer.
#[derive(Default)]
pub(crate) struct Loopback(VecDeque<u8>);

impl Wire for Loopback {
    fn write(&mut self, head: &[u8], body: &[u8]) -> usize {
        self.0.extend(head);
        self.0.extend(body);
        head.len() + body.len()
    }

    fn read(&mut self, into: &mut [u8]) -> Result<usize, Hangup> {
        Ok(self.0.read(into).unwrap_or(0))
    }

    fn eager_limit(&self, _single_copy: bool) -> usize {
        64 << 10
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    fn arm(&mut self, _blocked: bool) -> bool {
        self.0.is_empty()
    }
}

/// Copies a part directly, once both its halves are here.
#[derive(Default)]
pub(crate) struct Direct {
    /// Receiving halves, each with its sending half once that has come.
    waiting: VecDeque<(Job, Option<Job>)>,
    relay: Option<Relay>,
    copiers: Copiers,
}

const CHUNK: usize = 4 << 20;

impl Direct {
    /// A relay in which one buffer plays the slots, with a slot for every chunk. The other is the
    /// one on a GPU, if either is.
    fn begin(&mut self, to: Job, from: Job, post: &mut Post) {
        let (job, side, memory) = match to.region.gpu() {
            Some(_) => (to, Side::Receiver, from.region),
            None => (from, Side::Sender, to.region),
        };
        let chunk = if job.region.gpu().is_some() { CHUNK.max(memory.len() / 64) } else { CHUNK };
        let count = memory.len().div_ceil(chunk);
        match Relay::new(job, side, Slots { memory, count, chunk }, &mut self.copiers) {
            Ok(relay) => {
                let relay = self.relay.insert(relay);
                (0..count).for_each(|_| relay.allow());
            }
            Err(error) => post.failed(Side::Receiver, job.ticket, copier::failure(error)),
        }
    }
}

impl Mover for Direct {
    fn receive(&mut self, job: Job, post: &mut Post) {
        post.start(&job, &());
        self.waiting.push_back((job, None));
    }

    fn send(&mut self, job: Job, _note: &[u8], _post: &mut Post) -> Result<(), Malformed> {
        if let Some((_, from)) = self.waiting.iter_mut().find(|(to, _)| to.ticket == job.ticket) {
            *from = Some(job);
        }
        Ok(())
    }

    fn poll(&mut self, post: &mut Post) -> Activity {
        let Some(relay) = &mut self.relay else {
            let Some((to, Some(from))) = self.waiting.pop_front_if(|(_, from)| from.is_some())
            else {
                return Activity::Idle;
            };
            self.begin(to, from, post);
            return Activity::Moved;
        };
        match relay.step() {
            Ok(None) if !relay.has_halted() => return relay.activity(),
            Ok(Some(_)) if relay.is_complete() => post.landed(relay.ticket(), Origin::Handed),
            Ok(_) => {}
            Err(error) => post.failed(Side::Receiver, relay.ticket(), copier::failure(error)),
        }
        if let Some(relay) = self.relay.take_if(|relay| relay.is_complete() || relay.has_halted()) {
            relay.end(&mut self.copiers);
        }
        Activity::Moved
    }

    fn stop(&mut self, side: Side, message: u64, _post: &mut Post) {
        // The sending half is stopped again when it hears of the receiver's stop. By then the
        // receiver may have started over, and its new half must go on waiting.
        self.waiting.retain_mut(|(to, from)| {
            if to.ticket.message == message {
                *from = None;
            }
            to.ticket.message != message || side == Side::Sender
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
