//! The sends and receives of a collective. Those that can be made at once keep no operation.

use std::mem::discriminant;

use byway_proto::collective::{Span, Step};
use byway_proto::frame::Kind;
use byway_proto::matching::Key;
use byway_proto::path::PathSet;
use byway_sys::os;

use super::lane::Scope;
use super::{GroupId, Run, Space};
use crate::engine::op::Owner;
use crate::engine::{Engine, Parts, Sent, Transfer};
use crate::error::{Error, ErrorKind, Result};
use crate::message::Status;
use crate::paths::Soon;
use crate::region::Region;

/// How often a rank that shares its core with others gives it up for one message, before it posts the
/// receive and lets go of the engine.
const YIELDS: u32 = 12;
/// The most steps that are fetched for at once.
const RUN: usize = 16;

impl Scope<'_> {
    /// What a lane's messages to or from a member match by.
    #[inline(always)]
    fn key(&self, lane: usize, peer: usize, sends: bool) -> Key {
        let member = &self.roll.members[peer];
        Key {
            context: if sends { member.id } else { self.id }.context(Space::Collectives),
            source: Some(member.rank as u32),
            tag: Some(self.tag.wrapping_add(lane as u64)),
        }
    }
}

impl Engine {
    /// Fetches the cache lines of a run of sends, or of receives, all at once. The steps themselves
    /// would wait for each in turn.
    #[inline(never)]
    pub(super) fn fetch_ahead(&mut self, scope: &Scope, steps: &[Step]) {
        let run =
            steps.iter().take(RUN).take_while(|it| discriminant(*it) == discriminant(&steps[0]));
        let mut hint = |peer: usize, what| {
            if let Some(link) = &mut self.peers[scope.roll.members[peer].rank].link {
                link.outlet.wire.expect(what);
            }
        };
        for step in run.clone() {
            match *step {
                Step::Send(peer, span) => hint(peer, Soon::Write(span.len)),
                Step::Receive(peer, _) => hint(peer, Soon::ReadHeader),
                _ => {}
            }
        }
        for step in run {
            if let Step::Receive(peer, Span { len: 64.., .. }) = *step {
                hint(peer, Soon::ReadBody);
            }
        }
    }

    /// A send that has yet to depart becomes the lane's.
    #[inline(always)]
    pub(super) fn send_at_once(
        &mut self,
        scope: &Scope,
        lane: usize,
        peer: usize,
        bytes: &[u8],
    ) -> Sent {
        let sent =
            self.send_now(scope.id, scope.key(lane, peer, true), bytes, scope.adder.is_some());
        if let Sent::Departing(op) = sent {
            self.hand_to(op, Owner::Lane(lane as u8));
        }
        sent
    }

    /// Returns whether the bytes have come.
    #[inline(always)]
    pub(super) fn receive_at_once(
        &mut self,
        scope: &mut Scope,
        lane: usize,
        peer: usize,
        mut into: Region,
    ) -> bool {
        let len = into.len();
        let Some(from) = self.sight(scope, lane, peer, len) else { return false };
        // SAFETY: that many bytes were sighted, in memory that is no part of the region.
        unsafe { os::copy(from, into.bytes_mut().as_mut_ptr(), len) };
        self.pass(scope, peer, len);
        scope.budget = scope.budget.saturating_sub(len);
        true
    }

    /// Where the `len` bytes of a lane's next message from a member lie, if that is the next frame on
    /// their wire. They stay there until they are [passed](Self::pass), or the engine is polled.
    #[inline(always)]
    pub(super) fn sight(
        &mut self,
        scope: &mut Scope,
        lane: usize,
        peer: usize,
        len: usize,
    ) -> Option<*const u8> {
        // Once the stint is over the receives are posted, so that a poll has a place for what it reads.
        if scope.budget == 0 || !self.may_cut_short() {
            scope.budget = 0;
            return None;
        }
        let (key, rank) = (scope.key(lane, peer, false), scope.roll.members[peer].rank);
        let alone = self.posted.is_empty() && self.held.is_empty();
        if !alone
            && (self.posted.receive_for(&key).is_some() || self.held.message_for(&key).is_some())
        {
            return None;
        }
        let peer = &mut self.peers[rank];
        let link =
            peer.link.as_mut().filter(|link| peer.quick && link.inlet.is_between_frames())?;
        let owes =
            !peer.queued.is_empty() || !link.outlet.is_empty() || link.active != PathSet::default();
        let patient =
            scope.patient && !owes && self.posted.is_empty() && !self.waiters.has_driver();
        let (neighbours, mut yields) = (&mut self.waiters.neighbours, 0);
        // One wait in vain is enough.
        let was_patient = std::mem::take(&mut scope.patient);
        loop {
            let Some(sight) = link.outlet.wire.look(patient && neighbours.allow_spinning()) else {
                if !patient || !neighbours.invite_yields() || yields == YIELDS {
                    return None;
                }
                (*neighbours, yields) = (neighbours.meet(), yields + 1);
                continue;
            };
            let header = &sight.header;
            if header.is_eager() {
                let wanted = header.context() == key.context && Some(header.value()) == key.tag;
                let found = wanted && header.body_len() == len;
                scope.patient = was_patient && found;
                return found.then_some(sight.body);
            }
            // A bad frame is left for the poll, which reports it.
            header.check().ok().filter(|&kind| kind == Kind::Credit)?;
            link.credits.refill(header.value()).ok()?;
            link.outlet.wire.pass();
        }
    }

    /// Ends the receive of the `len` bytes that were sighted.
    #[inline(always)]
    pub(super) fn pass(&mut self, scope: &Scope, peer: usize, len: usize) {
        let rank = scope.roll.members[peer].rank;
        let link = self.peers[rank].link();
        link.outlet.wire.pass();
        // A peer that overdraws here is caught by its next message that has to be held.
        let _ = link.credits.admit(len);
        let path = link.carrier;
        self.peers[rank].tally[path as usize].received += len as u64;
        self.return_credit(rank, scope.id.context(Space::Collectives), len);
    }

    /// Makes an operation of a send or a receive. Returns whether it is still under way.
    #[inline(never)]
    pub(super) fn post_transfer(
        &mut self,
        scope: &Scope,
        lane: usize,
        peer: usize,
        region: Region,
        sends: bool,
    ) -> bool {
        let key = scope.key(lane, peer, sends);
        let transfer =
            Transfer { group: scope.id, key, parts: Parts::from_buf([region]), proving: None };
        let op = if sends { self.post_send(transfer, &[]) } else { self.post_receive(transfer) };
        // A failure waits for the next poll, behind any notice that came with it and explains it.
        if self.has_succeeded(op) {
            let result = self.take_result(op);
            self.check_transfer(scope.id, scope.run, result, region.len());
            return false;
        }
        self.hand_to(op, Owner::Lane(lane as u8));
        true
    }

    /// Fails the group unless a send or a receive has moved the `expected` bytes.
    #[inline]
    pub(super) fn check_transfer(
        &mut self,
        id: GroupId,
        run: &Run,
        result: Result<Status>,
        expected: usize,
    ) {
        if !result.as_ref().is_ok_and(|status| status.len == expected) {
            self.on_bad_transfer(id, run, result, expected);
        }
    }

    #[cold]
    fn on_bad_transfer(&mut self, id: GroupId, run: &Run, result: Result<Status>, expected: usize) {
        let (call, own) = (run.call.signature, self.rank);
        let disagreement = |peer: usize, sent: usize| {
            let [sent, expected] = [sent, expected].map(|bytes| bytes / call.element.size());
            let text = format!(
                "the ranks disagree on a count in their {call}: rank {peer} sends {sent} to rank {own}, which expects {expected}"
            );
            Error::new(ErrorKind::Mismatch, text).about(peer)
        };
        let error = match result {
            Ok(status) => disagreement(status.peer, status.len),
            Err(error) => match (error.rank(), error.message_len()) {
                (Some(peer), Some(len)) => disagreement(peer, len),
                _ => error,
            },
        };
        if self.groups.slot(id).is_some_and(|slot| slot.failure.is_none()) {
            self.fail_group(id, error);
        }
    }
}
