//! Takes a small message straight off a wire in shared memory, with no operation.

use byway_proto::frame::{Kind, Side};
use byway_proto::matching::Key;
use byway_transport::paths::Prefetch;

use super::Messenger;
use crate::group::{GroupId, RankMap, Space};
use crate::message::Status;

/// How many times a rank that shares its core yields for one message, before it posts the receive and
/// lets go of the engine.
const YIELDS: u32 = 12;
/// How many times a rank with a core of its own spins instead, which takes up to ten microseconds.
const SPINS: u32 = 200;

impl Messenger {
    /// Whether a receive from this rank can be put off until its caller waits.
    #[inline(always)]
    pub(crate) fn may_put_off_receive(&self, source: usize) -> bool {
        !self.receiver.has_held()
            && !self.tables.waiters.has_driver()
            && self.tables.peers[source].is_fast()
    }

    /// Whether nothing is held up by a wait for this connected rank's next frame.
    #[inline(always)]
    fn may_spin_on(&mut self, rank: usize) -> bool {
        !self.receiver.has_posted()
            && !self.tables.waiters.has_driver()
            && !self.sender.has_queued(rank)
            && self.tables.peers[rank].connection().is_idle()
    }

    /// Spins briefly for the next frame from `source`, and takes it if it is a whole message of the
    /// group's that has this tag and fits.
    #[inline(always)]
    pub(crate) fn take_message(
        &mut self,
        group: GroupId,
        source: usize,
        tag: Option<u64>,
        into: &mut [u8],
    ) -> Option<Status> {
        if self.receiver.has_held()
            || self.tables.groups.is_aborted(group)
            || !self.tables.peers[source].is_fast_between_frames()
            || !self.may_spin_on(source)
        {
            return None;
        }
        let spins = self.tables.waiters.neighbours().allow_spinning();
        self.take_off_wire(group, source, tag, spins, into)
    }

    /// The same for a message that is there already, right after one of this group and source was taken.
    #[inline(always)]
    pub(crate) fn take_next_message(
        &mut self,
        group: GroupId,
        source: usize,
        tag: Option<u64>,
        into: &mut [u8],
    ) -> Option<Status> {
        self.take_off_wire(group, source, tag, false, into).inspect(|_| self.count_bypass())
    }

    #[inline(always)]
    fn take_off_wire(
        &mut self,
        group: GroupId,
        source: usize,
        tag: Option<u64>,
        spins: bool,
        into: &mut [u8],
    ) -> Option<Status> {
        let (context, connection) =
            (group.context(Space::Messages), self.tables.peers[source].connection());
        let (tag, len) = connection.in_place()?.take_message(context, tag, spins, into)?;
        let path = connection.carrier();
        self.book_received(source, context, len);
        Some(Status { peer: source, tag, len, path })
    }

    #[inline(always)]
    fn book_received(&mut self, rank: usize, context: u32, len: usize) {
        self.tables.record.note_message(context, rank, Side::Receiver);
        let peer = &mut self.tables.peers[rank];
        peer.count_eager(Side::Receiver, len);
        // A peer that overdraws here is caught by its next message that has to be held.
        let _ = peer.admit(context, len);
        peer.return_credit(context, len);
    }

    /// Where the `len` bytes of the message for `key` lie, if that is the next frame on its wire. They stay
    /// there until they are [consumed](Self::consume_message), or the engine is polled. A caller that
    /// `may_wait` waits a moment. That flag is cleared unless the message is found.
    #[inline(always)]
    pub(crate) fn peek_message(
        &mut self,
        key: &Key,
        len: usize,
        may_wait: &mut bool,
    ) -> Option<*const u8> {
        let rank = key.source? as usize;
        if self.receiver.has_older(key) || !self.tables.peers[rank].is_fast_between_frames() {
            return None;
        }
        let could_wait = std::mem::take(may_wait);
        let (waits, mut yields) = (could_wait && self.may_spin_on(rank), 0);
        let (peer, waiters) = (&mut self.tables.peers[rank], &mut self.tables.waiters);
        loop {
            let neighbours = waiters.neighbours();
            let Some(frame) =
                peer.connection().in_place()?.peek(waits && neighbours.allow_spinning())
            else {
                if !waits || !neighbours.invite_yields() || yields == YIELDS {
                    return None;
                }
                waiters.set_neighbours(neighbours.yield_now());
                yields += 1;
                continue;
            };
            let header = &frame.header;
            if header.is_eager() {
                let found = header.context() == key.context
                    && Some(header.value()) == key.tag
                    && header.body_len() == len;
                *may_wait = could_wait && found;
                return found.then_some(frame.body);
            }
            // A bad frame is left for the poll, which reports it.
            header.check().ok().filter(|&kind| kind == Kind::Credit)?;
            peer.credits().refill(header.value()).ok()?;
            peer.connection().in_place()?.consume();
        }
    }

    /// Waits a moment for something that a peer writes in shared memory, if the caller `may_wait` and nothing is held
    /// up by that. Returns whether it has come.
    #[inline]
    pub(crate) fn spin_until(&mut self, may_wait: &mut bool, has_come: impl Fn() -> bool) -> bool {
        let waiters = &mut self.tables.waiters;
        if !std::mem::take(may_wait) || !self.tables.ops.is_empty() || waiters.has_driver() {
            return false;
        }
        let neighbours = waiters.neighbours();
        let mut look = |_| {
            match neighbours.allow_spinning() {
                true => std::hint::spin_loop(),
                false => waiters.set_neighbours(waiters.neighbours().yield_now()),
            }
            has_come()
        };
        let looks = match () {
            () if neighbours.allow_spinning() => SPINS,
            () if neighbours.invite_yields() => YIELDS,
            () => 0,
        };
        *may_wait = (0..looks).any(&mut look);
        *may_wait
    }

    /// Whether a peer's wire is in shared memory.
    pub(crate) fn is_in_memory(&mut self, rank: usize) -> bool {
        self.pair(rank).connection().is_some_and(|it| it.in_place().is_some())
    }

    /// Wakes those of a group's members that sleep, if their wires are in shared memory.
    #[inline(always)]
    pub(crate) fn wake(&mut self, rank_map: &RankMap) {
        for member in rank_map.others() {
            if let Some(wire) = self.pair(member.rank).connection().and_then(|it| it.in_place()) {
                wire.wake_peer();
            }
        }
    }

    /// Counts bytes that have gone to such a peer and have come from it, without a message.
    #[inline(always)]
    pub(crate) fn count_in_memory(&mut self, rank: usize, [sent, received]: [usize; 2]) {
        let pair = self.pair(rank);
        if let Some(path) = pair.connection().and_then(|it| it.carrier()) {
            pair.count(path, Side::Sender, sent);
            pair.count(path, Side::Receiver, received);
        }
    }

    /// Ends the receive of the message that was just peeked at.
    #[inline(always)]
    pub(crate) fn consume_message(&mut self, rank: usize, context: u32, len: usize) {
        self.tables.peers[rank].connection().in_place().into_iter().for_each(|wire| wire.consume());
        self.book_received(rank, context, len);
    }

    #[inline(always)]
    pub(crate) fn prefetch(&mut self, rank: usize, what: Prefetch) {
        if let Some(wire) = self.pair(rank).connection().and_then(|it| it.in_place()) {
            wire.prefetch(what);
        }
    }
}
