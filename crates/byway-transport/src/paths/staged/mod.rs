//! `staged`: GPU memory pipelined through pinned host memory, and the last resort of every GPU route.
//!
//! On one host both ranks pin the same ring, so no CPU copies a GPU's payload. Otherwise each has
//! a ring of its own, and the chunks ride the wire between them. A part has a ring to itself: the
//! receiver starts the next only when it has finished with the last.

mod rings;

use std::collections::VecDeque;

use byway_base::alloc::with_room;
use byway_proto::Malformed;
use byway_proto::frame::{MoveId, Side};
use byway_proto::route::{Fault, Memory};
use byway_sys::os::Mapping;

use super::kit::relay::Relay;
use super::kit::{gpu_failure, stuck};
use super::segment::STAGING_LEN;
use super::{Access, Activity, Hold, Job, Mover, MoverContext, Origin, PairConfig, Provider};
use crate::fault::os_fault;
use crate::memory::Copiers;
use rings::{Rings, SLOTS};

pub(super) const STAGED: Provider = Provider {
    is_last_resort: true,
    access: Access::ThroughHost,
    ..Provider::mover("staged", Memory::Gpu, open)
};

#[derive(Default)]
struct Direction {
    relay: Option<Relay>,
    waiting: VecDeque<Job>,
}

struct Staged {
    rings: Rings,
    shared: bool,
    copiers: Copiers,
    /// By `Side`.
    directions: [Direction; 2],
    /// An abandoned copy may yet write to the outbound ring.
    stuck: bool,
}

fn open(pair: &PairConfig) -> Result<Box<dyn Mover>, Fault> {
    let private = || with_room(STAGING_LEN, || Mapping::private(STAGING_LEN))?.map_err(os_fault);
    let rings = match &pair.segments {
        Some(segments) => [segments.outbound.staging(), segments.inbound.staging()],
        None => [private()?, private()?],
    };
    Ok(Box::new(Staged {
        rings: Rings::new(rings, &pair.copies),
        shared: pair.segments.is_some(),
        copiers: Copiers::new(&pair.copies),
        directions: Default::default(),
        stuck: false,
    }))
}

/// Has a chunk that comes over the wire land in its slot.
fn expect(relay: &Relay, index: usize, cx: &mut MoverContext) {
    if relay.slot(index).len() > 0 {
        cx.receive_data(relay.id(), index * relay.chunk_len(), relay.slot(index));
    }
}

impl Staged {
    fn relay(&mut self, side: Side, id: MoveId) -> Option<&mut Relay> {
        self.directions[side as usize].relay.as_mut().filter(|relay| relay.is(id))
    }

    fn begin(&mut self, side: Side, job: Job, cx: &mut MoverContext) {
        if self.stuck {
            return cx.failed(side, job.id, stuck());
        }
        let relay = Relay::new(job, side, self.rings.slots(side, job.region), &mut self.copiers);
        if side == Side::Receiver {
            (0..SLOTS).filter(|_| !self.shared).for_each(|index| expect(&relay, index, cx));
            cx.start(&job, &());
        }
        self.directions[side as usize].relay = Some(relay);
    }

    fn advance(&mut self, side: Side, cx: &mut MoverContext) -> Activity {
        let direction = &mut self.directions[side as usize];
        let Some(relay) = &mut direction.relay else {
            let Some(job) = direction.waiting.pop_front() else { return Activity::Idle };
            self.begin(side, job, cx);
            return Activity::Moved;
        };
        let id = relay.id();
        match (relay.step(), side) {
            (Ok(None), _) if !relay.has_halted() => return relay.activity(),
            (Ok(None), _) => {}
            (Ok(Some(_)), Side::Sender) if self.shared => cx.note(Side::Receiver, id, &()),
            (Ok(Some(index)), Side::Sender) => {
                cx.send_data(id, index * relay.chunk_len(), relay.slot(index))
            }
            (Ok(Some(_)), Side::Receiver) if relay.is_complete() => cx.landed(id, Origin::Handed),
            (Ok(Some(index)), Side::Receiver) => {
                if !self.shared {
                    expect(relay, index + SLOTS, cx);
                }
                cx.note(Side::Sender, id, &());
            }
            (Err(error), _) => cx.failed(side, id, gpu_failure(error)),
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
    fn receive(&mut self, job: Job, _cx: &mut MoverContext) {
        self.directions[Side::Receiver as usize].waiting.push_back(job);
    }

    fn send(&mut self, job: Job, _note: &[u8], _cx: &mut MoverContext) -> Result<(), Malformed> {
        self.directions[Side::Sender as usize].waiting.push_back(job);
        Ok(())
    }

    /// Every note says the same: the other half has finished one more chunk.
    fn note(
        &mut self,
        side: Side,
        id: MoveId,
        _note: &[u8],
        _cx: &mut MoverContext,
    ) -> Result<(), Malformed> {
        if side == Side::Receiver && !self.shared {
            return Err(Malformed("it announced a chunk that it should have sent"));
        }
        self.relay(side, id).into_iter().for_each(Relay::allow);
        Ok(())
    }

    fn data_received(&mut self, id: MoveId, _cx: &mut MoverContext) {
        self.relay(Side::Receiver, id).into_iter().for_each(Relay::allow);
    }

    fn poll(&mut self, cx: &mut MoverContext) -> Activity {
        self.advance(Side::Receiver, cx).max(self.advance(Side::Sender, cx))
    }

    fn stop(&mut self, side: Side, message: u64, _cx: &mut MoverContext) {
        let direction = &mut self.directions[side as usize];
        direction.waiting.retain(|job| job.id.message != message);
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
}
