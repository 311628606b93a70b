//! A small send over a socket ends only once its bytes have left this host.
//!
//! The peer acknowledges, and asks questions, on the same connection. If one of those meets a process
//! that has ended, as by `_exit`, the kernel resets the connection and drops what it had yet to send.
//! A send does not wait out an outage or a stopped peer, though: the end of the world does.

use std::collections::VecDeque;

use super::op::State;
use super::peer::Link;
use super::{Engine, OpId};
use crate::message::Status;
use crate::paths::Outlet;

#[derive(Default)]
pub(super) struct Departures {
    /// The sends whose bytes are still here, in order, each with where they end in the stream.
    waiting: VecDeque<(OpId, u64)>,
    /// Where the last small send ends.
    last: u64,
}

impl Departures {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// How much of the stream the peer must have read to have every small send.
    pub(super) fn needed(&self) -> u64 {
        self.last
    }

    /// A small send has just been written. Returns whether it has left.
    #[inline]
    pub(super) fn has_left(&mut self, outlet: &mut Outlet) -> bool {
        self.last = outlet.end();
        self.waiting.is_empty() && outlet.wire.departed() >= self.last
    }
}

impl Engine {
    /// Has the send that was just written, and has not left, succeed when it has.
    pub(super) fn await_departure(&mut self, id: OpId, status: Status) {
        let departures = &mut self.peers[status.peer].link().departures;
        departures.waiting.push_back((id, departures.last));
        self.ops[id].state = State::Departing(status);
    }

    /// The bytes of small sends that peers have yet to read, or `None` once their hosts have them all.
    pub(crate) fn unacknowledged(&mut self) -> Option<u64> {
        let unread = |&rank: &usize| {
            let Link { departures, outlet, .. } = self.peers[rank].link();
            let unread = departures.last.saturating_sub(outlet.wire.acknowledged());
            (unread > 0 && !outlet.wire.has_arrived()).then_some(unread)
        };
        self.linked.iter().filter_map(unread).reduce(u64::saturating_add)
    }

    /// Ends the sends to a peer that have left. Returns whether there were any.
    pub(super) fn end_departed(&mut self, rank: usize) -> bool {
        let link = self.peers[rank].link();
        let (departed, mut any) =
            (if link.departures.is_empty() { 0 } else { link.outlet.wire.departed() }, false);
        while let Some((id, _)) =
            self.peers[rank].link().departures.waiting.pop_front_if(|it| it.1 <= departed)
        {
            if let Some(&State::Departing(status)) = self.ops.get(id).map(|op| &op.state) {
                self.finish(id, Ok(status));
            }
            any = true;
        }
        any
    }
}
