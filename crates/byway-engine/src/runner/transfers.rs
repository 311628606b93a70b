//! The sends and receives of a collective. Those that can be made at once keep no operation.

use std::mem::discriminant;

use byway_base::error::{Error, ErrorKind, Result};
use byway_proto::collective::{Span, Step};
use byway_proto::frame::Side;
use byway_proto::matching::Key;
use byway_sys::os;
use byway_transport::memory::Region;
use byway_transport::paths::Prefetch;

use super::lane::Scope;
use crate::collective::Signature;
use crate::group::{GroupId, Space};
use crate::message::Status;
use crate::messenger::{Messenger, Sent};
use crate::op::{Owner, Parts, State, Transfer};

/// The most steps that are prefetched for at once.
const RUN: usize = 16;

impl Scope<'_> {
    /// What a pass's messages to or from a member match by.
    #[inline(always)]
    fn key(&self, peer: usize, side: Side) -> Key {
        let member = &self.rank_map.members()[peer];
        Key {
            context: if side == Side::Sender { member.id } else { self.id }
                .context(Space::Collectives),
            source: Some(member.rank as u32),
            tag: Some(self.tag.wrapping_add(self.pass)),
        }
    }

    /// Fetches the cache lines of a run of sends, or of receives, all at once. The steps themselves
    /// would wait for each in turn.
    #[inline(never)]
    pub(super) fn prefetch(&self, messenger: &mut Messenger, steps: &[Step]) {
        let run =
            steps.iter().take(RUN).take_while(|it| discriminant(*it) == discriminant(&steps[0]));
        let mut hint =
            |peer: usize, what| messenger.prefetch(self.rank_map.members()[peer].rank, what);
        for step in run.clone() {
            match *step {
                Step::Send(peer, span) => hint(peer, Prefetch::Write(span.len)),
                Step::Receive(peer, _) => hint(peer, Prefetch::ReadHeader),
                _ => {}
            }
        }
        for step in run {
            if let Step::Receive(peer, Span { len: 64.., .. }) = *step {
                hint(peer, Prefetch::ReadBody);
            }
        }
    }

    /// Returns whether the send is still under way, in which case it is the lane's.
    #[inline(always)]
    pub(super) fn send(
        &self,
        messenger: &mut Messenger,
        lane: usize,
        peer: usize,
        region: Region,
    ) -> bool {
        match messenger.send_now(
            self.id,
            self.key(peer, Side::Sender),
            region.bytes(),
            self.adder.is_some(),
        ) {
            Sent::By(_) => false,
            Sent::Departing(op) => {
                messenger.tables().ops.hand_to(op, Owner::Lane(lane as u8));
                true
            }
            Sent::No => self.post(messenger, lane, peer, region, Side::Sender),
        }
    }

    /// Like [`send`](Self::send).
    #[inline(always)]
    pub(super) fn receive(
        &mut self,
        messenger: &mut Messenger,
        lane: usize,
        peer: usize,
        mut into: Region,
    ) -> bool {
        let len = into.len();
        let Some(from) = self.peek(messenger, peer, len) else {
            return self.post(messenger, lane, peer, into, Side::Receiver);
        };
        // SAFETY: that many bytes lie there, in memory that is no part of the region.
        unsafe { os::copy(from, into.bytes_mut().as_mut_ptr(), len) };
        self.consume(messenger, peer, len);
        self.budget = self.budget.saturating_sub(len);
        false
    }

    /// See [`Messenger::peek_message`].
    #[inline(always)]
    pub(super) fn peek(
        &mut self,
        messenger: &mut Messenger,
        peer: usize,
        len: usize,
    ) -> Option<*const u8> {
        // Once the quantum is over the receives are posted, so that a poll has a place for what it reads.
        if self.budget == 0 || !messenger.may_bypass_poll(0) {
            self.budget = 0;
            return None;
        }
        messenger.peek_message(&self.key(peer, Side::Receiver), len, &mut self.may_wait)
    }

    #[inline(always)]
    pub(super) fn consume(&self, messenger: &mut Messenger, peer: usize, len: usize) {
        messenger.consume_message(
            self.rank_map.members()[peer].rank,
            self.id.context(Space::Collectives),
            len,
        );
    }

    /// Makes an operation of a send or a receive. Returns whether it is still under way.
    #[inline(never)]
    fn post(
        &self,
        messenger: &mut Messenger,
        lane: usize,
        peer: usize,
        region: Region,
        side: Side,
    ) -> bool {
        let transfer = Transfer::new(self.id, self.key(peer, side), Parts::from_buf([region]));
        let op = match side {
            Side::Sender => messenger.post_send(transfer, &[]),
            Side::Receiver => messenger.post_receive(transfer),
        };
        // A failure waits for the next poll, behind any notice that came with it and explains it.
        if let State::Done(_) = messenger.tables().ops[op].state {
            let result = messenger.take_result(op);
            check(messenger, self.id, &self.call.signature, result, region.len());
            return false;
        }
        messenger.tables().ops.hand_to(op, Owner::Lane(lane as u8));
        true
    }
}

/// Fails the group unless a send or a receive has moved the `expected` bytes.
#[inline]
pub(super) fn check(
    messenger: &mut Messenger,
    id: GroupId,
    call: &Signature,
    result: Result<Status>,
    expected: usize,
) {
    if result.as_ref().is_ok_and(|status| status.len == expected)
        || messenger.tables().groups.failure(id).is_some()
    {
        return;
    }
    let own = messenger.tables().shown_own();
    let disagreement = |peer, sent| {
        Error::new(ErrorKind::Mismatch, call.miscount([peer, own], [sent, expected])).about(peer)
    };
    let error = match result {
        Ok(status) => disagreement(messenger.tables().shown(status.peer), status.len),
        Err(error) => error
            .rank()
            .zip(error.message_len())
            .map_or(error, |(peer, len)| disagreement(peer, len)),
    };
    messenger.fail_group(id, error);
}
