//! The short cut for the commonest receive: one host buffer, from a named rank.
//!
//! Posting, matching and ending an operation take longer than a small message takes to arrive. So
//! such a receive is at first only noted. When its caller waits, and nothing older is in the engine,
//! it takes its message straight off the wire. Any other use of the engine first posts the noted
//! receives in order, so nothing else needs to know of them.

use std::collections::VecDeque;

use byway_proto::matching::Key;
use byway_proto::path::PathSet;

use super::{Engine, GroupId, OpId, Parts, Transfer, USER};
use crate::message::Status;
use crate::paths::Wanted;
use crate::region::Region;

/// The most receives that can be noted, or have been and not yet been waited for.
const SLIPS: usize = 256;
/// After this many short cuts the other peers get a turn.
const RUN: u32 = 256;

/// Names a noted receive.
#[derive(Clone, Copy)]
pub(crate) struct Slip(pub usize);

/// A receive that could take the short cut.
#[derive(Clone, Copy)]
pub(crate) struct Simple {
    pub source: usize,
    pub tag: Option<u64>,
    pub region: Region,
}

impl Simple {
    pub(crate) fn transfer(self) -> Transfer {
        let key = Key { context: USER, source: Some(self.source as u32), tag: self.tag };
        Transfer {
            group: GroupId::WORLD,
            key,
            parts: Parts::from_buf([self.region]),
            proving: None,
        }
    }
}

/// What has become of a noted receive.
#[derive(Clone, Copy)]
#[repr(u64)]
enum Fate {
    Noted(Simple),
    Posted(OpId),
}

pub(super) struct Express {
    fates: Vec<Fate>,
    free: Vec<Slip>,
    /// The slips that are still `Noted`, oldest first.
    noted: VecDeque<Slip>,
    run: u32,
}

impl Default for Express {
    fn default() -> Self {
        let (fates, free) =
            (vec![Fate::Posted(OpId::default()); SLIPS], (0..SLIPS).map(Slip).collect());
        Self { fates, free, noted: VecDeque::with_capacity(SLIPS), run: 0 }
    }
}

impl Engine {
    /// Notes a receive, unless there is something to do about it now.
    #[inline(always)]
    pub(super) fn note(&mut self, receive: Simple) -> Option<Slip> {
        if !self.held.is_empty() || self.waiters.has_driver() || !self.peers[receive.source].quick {
            return None;
        }
        let slip = self.express.free.pop()?;
        self.express.fates[slip.0] = Fate::Noted(receive);
        self.express.noted.push_back(slip);
        Some(slip)
    }

    #[inline(always)]
    pub(super) fn has_noted(&self) -> bool {
        !self.express.noted.is_empty()
    }

    #[inline(never)]
    pub(super) fn post_noted(&mut self) {
        while let Some(slip) = self.express.noted.pop_front() {
            if let Fate::Noted(receive) = self.express.fates[slip.0] {
                self.express.fates[slip.0] = Fate::Posted(self.post_receive(receive.transfer()));
            }
        }
    }

    /// Ends a slip, with a short wait for its message if it is next in line. Failing that, returns
    /// the operation that it has become.
    #[inline(always)]
    pub(super) fn redeem(&mut self, slip: Slip) -> Result<Status, OpId> {
        if self.express.noted.front().is_some_and(|first| first.0 == slip.0)
            && let Fate::Noted(receive) = self.express.fates[slip.0]
            && let Some(status) = self.catch(receive)
        {
            self.express.noted.pop_front();
            self.express.free.push(slip);
            return Ok(status);
        }
        Err(self.forfeit(slip))
    }

    /// Ends a slip, and returns the operation that it has become.
    #[inline(never)]
    pub(crate) fn forfeit(&mut self, slip: Slip) -> OpId {
        self.post_noted();
        self.express.free.push(slip);
        match self.express.fates[slip.0] {
            Fate::Posted(id) => id,
            Fate::Noted(_) => unreachable!("it has just been posted"),
        }
    }

    /// Spins briefly for the next frame from the source, and takes it if it is the whole of the
    /// message wanted. No older receive may be noted.
    #[inline(always)]
    pub(super) fn catch(&mut self, Simple { source, tag, mut region }: Simple) -> Option<Status> {
        if !self.may_cut_short() {
            return None;
        }
        let peer = &mut self.peers[source];
        let link = peer.link.as_mut()?;
        let in_line =
            self.posted.is_empty() && self.held.is_empty() && link.inlet.is_between_frames();
        let owes =
            !peer.queued.is_empty() || !link.outlet.is_empty() || link.active != PathSet::default();
        if !in_line || owes || !peer.quick || self.waiters.has_driver() {
            return None;
        }
        let wanted =
            Wanted { context: USER, tag, patient: self.waiters.neighbours.allow_spinning() };
        let (tag, len) = link.outlet.wire.catch(&wanted, region.bytes_mut()).found()?;
        let path = link.shown;
        peer.tally[link.carrier as usize].received += len as u64;
        // A peer that overdraws here is caught by its next message that has to be held.
        let _ = link.credits.admit(len);
        self.return_credit(source, USER, len);
        Some(Status { peer: source, tag, len, path })
    }

    /// Counts a short cut. Returns false if it is the other peers' turn instead.
    #[inline(always)]
    pub(super) fn may_cut_short(&mut self) -> bool {
        self.express.run = self.express.run.wrapping_add(1);
        // That posts all that is noted, so it is put off to the end of a batch if one is in sight.
        if self.express.run > RUN
            && (self.express.noted.len() <= 1 || self.express.run > RUN + SLIPS as u32)
        {
            self.express.run = 0;
            self.turn_to_others();
            return false;
        }
        true
    }
}
