//! `staged`: GPU memory pipelined through pinned host memory, and the floor of every GPU route.
//!
//! On one host both ranks pin the same ring, so no CPU copies a GPU's payload. Otherwise each has
//! a ring of its own, and the chunks ride the wire between them. A part has a ring to itself: the
//! receiver starts the next only when it has finished with the last.

mod rings;

use std::collections::VecDeque;
use std::sync::Arc;

use byway_proto::Malformed;
use byway_proto::frame::Ticket;
use byway_proto::route::Fault;
use byway_sys::cuda::Context;
use byway_sys::os::Mapping;

pub(super) use rings::RING_LEN;

use super::kit::copier::{self, Copiers};
use super::kit::janitor::Deferred;
use super::kit::relay::Relay;
use super::{Activity, Hold, Janitor, Job, Mover, Origin, Pair, Post, Side, os_fault};
use crate::memory::with_room;
use crate::region::Region;
use rings::Rings;

#[derive(Default)]
struct Direction {
    relay: Option<Relay>,
    waiting: VecDeque<Job>,
}

struct Staged {
    rings: Arc<Rings>,
    /// Once the rings may be pinned, this has the janitor drop them last.
    unpinner: Option<Deferred<Arc<Rings>>>,
    janitor: Janitor,
    shared: bool,
    copiers: Copiers,
    /// By `Side`.
    directions: [Direction; 2],
    /// An abandoned copy may yet write to the outbound ring.
    stuck: bool,
}

pub(super) fn open(pair: &Pair) -> Result<Box<dyn Mover>, Fault> {
    let private = || with_room(RING_LEN, || Mapping::private(RING_LEN))?.map_err(os_fault);
    let rings = match &pair.segments {
        Some(segments) => Rings::new(segments.inbound.staging(), segments.outbound.staging()),
        None => Rings::new(private()?, private()?),
    };
    Ok(Box::new(Staged {
        rings: Arc::new(rings),
        unpinner: None,
        janitor: pair.janitor.clone(),
        shared: pair.segments.is_some(),
        copiers: Copiers::default(),
        directions: Default::default(),
        stuck: false,
    }))
}

impl Staged {
    fn relay(&mut self, side: Side, ticket: Ticket) -> Option<&mut Relay> {
        self.directions[side as usize].relay.as_mut().filter(|relay| relay.is(ticket))
    }

    fn begin(&mut self, side: Side, job: Job, post: &mut Post) {
        let slots = self.rings.slots(side, job.region.len());
        let relay = match self.stuck {
            true => Err(copier::stuck()),
            false => Relay::new(job, side, slots, &mut self.copiers).map_err(copier::failure),
        };
        match relay {
            Ok(relay) => {
                self.directions[side as usize].relay = Some(relay);
                if side == Side::Receiver {
                    post.start(&job, &());
                }
            }
            Err(failure) => post.failed(side, job.ticket, failure),
        }
    }

    fn advance(&mut self, side: Side, post: &mut Post) -> Activity {
        let direction = &mut self.directions[side as usize];
        let Some(relay) = &mut direction.relay else {
            let Some(job) = direction.waiting.pop_front() else { return Activity::Idle };
            self.begin(side, job, post);
            return Activity::Moved;
        };
        let ticket = relay.ticket();
        match (relay.step(), side) {
            (Ok(None), _) if !relay.has_halted() => return relay.activity(),
            (Ok(None), _) => {}
            (Ok(Some(_)), Side::Sender) if self.shared => post.note(Side::Receiver, ticket, &()),
            (Ok(Some(index)), Side::Sender) => {
                post.data(ticket, index * relay.chunk_len(), relay.slot(index))
            }
            (Ok(Some(_)), Side::Receiver) if relay.is_complete() => {
                post.landed(ticket, Origin::Handed)
            }
            (Ok(Some(_)), Side::Receiver) => post.note(Side::Sender, ticket, &()),
            (Err(error), _) => post.failed(side, ticket, copier::failure(error)),
        }
        if let Some(relay) =
            direction.relay.take_if(|relay| relay.is_complete() || relay.has_halted())
        {
            relay.end(&mut self.copiers);
        }
        Activity::Moved
    }
}

impl Mover for Staged {
    fn receive(&mut self, job: Job, _post: &mut Post) {
        self.directions[Side::Receiver as usize].waiting.push_back(job);
    }

    fn send(&mut self, job: Job, _note: &[u8], _post: &mut Post) -> Result<(), Malformed> {
        self.directions[Side::Sender as usize].waiting.push_back(job);
        Ok(())
    }

    /// Every note says the same: the other half has finished one more chunk.
    fn note(
        &mut self,
        side: Side,
        ticket: Ticket,
        _note: &[u8],
        _post: &mut Post,
    ) -> Result<(), Malformed> {
        if let Some(relay) = self.relay(side, ticket) {
            relay.allow();
        }
        Ok(())
    }

    /// A chunk is one frame.
    fn landing(
        &mut self,
        ticket: Ticket,
        offset: u64,
        len: usize,
    ) -> Result<Option<Region>, Malformed> {
        let Some(relay) = self.relay(Side::Receiver, ticket) else { return Ok(None) };
        let slot = relay.slot(offset as usize / relay.chunk_len());
        if slot.len() != len {
            return Err(Malformed("a staged chunk does not fit its slot"));
        }
        Ok(Some(slot))
    }

    fn landed(&mut self, ticket: Ticket, _len: usize, _post: &mut Post) {
        if let Some(relay) = self.relay(Side::Receiver, ticket) {
            relay.allow();
        }
    }

    fn poll(&mut self, post: &mut Post) -> Activity {
        self.advance(Side::Receiver, post).max(self.advance(Side::Sender, post))
    }

    fn stop(&mut self, side: Side, message: u64, _post: &mut Post) {
        let direction = &mut self.directions[side as usize];
        direction.waiting.retain(|job| job.ticket.message != message);
        if let Some(relay) = &mut direction.relay {
            relay.stop(message);
        }
    }

    fn holds(&mut self, side: Side, message: u64, _peer_gone: bool) -> Hold {
        match &self.directions[side as usize].relay {
            Some(relay) if relay.holds(message) => Hold::Gpu,
            _ => Hold::Nothing,
        }
    }

    fn abandon(&mut self, side: Side, message: u64) {
        if let Some(relay) =
            self.directions[side as usize].relay.take_if(|relay| relay.holds(message))
        {
            relay.abandon();
            // A receiver's copy writes only to the buffer that is lost with it.
            self.stuck |= side == Side::Sender;
        }
    }

    fn preparation(&mut self, context: &'static Context) -> Option<Box<dyn FnOnce() + Send>> {
        self.unpinner.get_or_insert_with(|| self.janitor.adopt(self.rings.clone()));
        let rings = self.rings.clone();
        Some(Box::new(move || rings.pin(context)))
    }
}
