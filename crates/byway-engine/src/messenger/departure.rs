//! A small send over a socket ends only once its bytes have left this host.
//!
//! The peer acknowledges, and asks questions, on the same connection. If one of those meets a process
//! that has ended, as by `_exit`, the kernel resets the connection and drops what it had yet to send.
//! A send does not wait out an outage or a stopped peer, though: the end of the world does.

use std::collections::VecDeque;

use byway_transport::Connection;

use crate::op::OpId;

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

    /// How much of the stream the peer has yet to read to have every small send.
    pub(super) fn unread(&self, connection: &mut Connection) -> u64 {
        self.last.saturating_sub(connection.acknowledged())
    }

    /// A small send has just been written. Returns whether it has left.
    #[inline]
    pub(super) fn has_left(&mut self, connection: &mut Connection) -> bool {
        self.last = connection.written();
        self.waiting.is_empty() && connection.departed() >= self.last
    }

    /// Queues the send for which [`has_left`](Self::has_left) has just returned false.
    pub(super) fn add(&mut self, id: OpId) {
        self.waiting.push_back((id, self.last));
    }

    /// Takes the sends that have left.
    pub(super) fn take_departed(
        &mut self,
        connection: &mut Connection,
    ) -> impl Iterator<Item = OpId> + use<'_> {
        let departed = if self.is_empty() { 0 } else { connection.departed() };
        std::iter::from_fn(move || Some(self.waiting.pop_front_if(|it| it.1 <= departed)?.0))
    }
}
