//! What follows when a peer says that it is ending.

use byway_proto::frame::{Farewell, MAX_EAGER};
use byway_proto::matching::Key;

use super::op::State;
use super::peer::Peer;
use super::{CONTROL, Engine, GroupId, Interest, Space, Transfer};
use crate::error::{Error, ErrorKind, Result};
use crate::message::Status;
use crate::region::Region;

impl Engine {
    /// A peer has said so, on the pair's wire or without having met this rank.
    pub(crate) fn on_farewell(&mut self, rank: usize, farewell: Farewell) {
        let peer = &mut self.peers[rank];
        if peer.gone.is_some() || peer.farewell >= Some(farewell) {
            return;
        }
        let (could_send, error) = (peer.may_send(), Error::peer_left(rank, farewell));
        peer.farewell = Some(farewell);
        self.lost += usize::from(could_send && !peer.may_send());
        if peer.may_receive() {
            return peer.link.iter_mut().for_each(|link| link.outlet.wire.expect_end());
        }
        peer.quick = false;
        let has_offers = peer.link.as_ref().is_some_and(|link| !link.offers.is_empty());
        if !peer.may_send() && !has_offers {
            peer.hung_up = true;
            return self.lose(rank, error);
        }
        let may_send = peer.may_send();
        let doomed = self.ops.iter().filter_map(|(id, op)| {
            let (group, key) = (op.transfer.group, &op.transfer.key);
            match op.state {
                _ if key.context == CONTROL => None,
                State::Queued(_) | State::Offered { .. } if op.transfer.peer() == Some(rank) => {
                    Some((id, error.clone()))
                }
                State::Posted(_) if !may_send => Some((id, self.check_source(group, key).err()?)),
                _ => None,
            }
        });
        for (id, error) in doomed.collect::<Vec<_>>() {
            let cause = self.unread_abort(self.ops[id].transfer.group);
            self.fail(id, cause.unwrap_or(error));
        }
        self.waiters.notify(Interest::News);
    }

    /// Why a peer is no longer sending or receiving.
    #[cold]
    fn absence(&self, rank: usize) -> Error {
        let Peer { gone, farewell, .. } = &self.peers[rank];
        gone.clone().unwrap_or_else(|| Error::peer_left(rank, farewell.unwrap_or(Farewell::Closed)))
    }

    /// Fails if a new message for `key` would never be received.
    #[inline]
    pub(super) fn check_destination(&self, rank: usize, key: &Key) -> Result<()> {
        match self.peers[rank].may_receive() {
            true => Ok(()),
            // A rank that is closing still proves the routes of its last sends.
            false if key.context == CONTROL => self.check_present(rank),
            false => Err(self.absence(rank)),
        }
    }

    /// Fails if no new message for `key` can come, from its source or else from any other rank of the group.
    #[inline]
    pub(super) fn check_source(&self, group: GroupId, key: &Key) -> Result<()> {
        match key.source.map(|rank| rank as usize) {
            Some(rank) if self.peers[rank].may_send() => Ok(()),
            Some(rank) if key.context == CONTROL => self.check_present(rank),
            Some(rank) => Err(self.absence(rank)),
            None if self.lost == 0 => Ok(()),
            None => self.nobody_left(group).map_or(Ok(()), Err),
        }
    }

    pub(super) fn nobody_left(&self, group: GroupId) -> Option<Error> {
        let mut others = self.groups.roll(group)?.others().map(|member| member.rank);
        let last =
            others.try_fold(None, |_, it| (!self.peers[it].may_send()).then_some(Some(it)))??;
        let last = self.absence(last);
        Some(last.reworded(format!("no other rank is left to send: {last}")))
    }

    /// In MPI a rank that has finished waits in `MPI_Finalize`, where small messages still reach it.
    pub(crate) fn drop_late_sends(&mut self) {
        self.drops_late_sends = true;
    }

    /// The status of a send that has failed with `error`, if it counts as a success all the same.
    #[cold]
    pub(super) fn excuse_send(&self, transfer: &Transfer, error: &Error) -> Option<Status> {
        let (peer, len) = (transfer.peer()?, transfer.parts.iter().map(Region::len).sum());
        let is_message = matches!(GroupId::of(transfer.key.context), Some((_, Space::Messages)));
        let is_late = error.kind() == ErrorKind::PeerGone && self.peers[peer].is_orderly();
        let status = Status { peer, tag: transfer.key.tag?, len, path: None };
        (self.drops_late_sends && is_message && is_late && len <= MAX_EAGER).then_some(status)
    }
}
