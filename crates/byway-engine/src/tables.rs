//! The tables that every part of the engine works on, and the few rules that span them.

use std::sync::Arc;
use std::time::Duration;

use byway_base::error::{Error, ErrorKind, Result};
use byway_base::log::Log;
use byway_proto::frame::{EAGER, Side};
use byway_proto::matching::Key;
use byway_transport::Worker;
use byway_transport::memory::Region;

use crate::group::{CONTROL, GroupId, GroupTable, Space};
use crate::message::Status;
use crate::op::{OpId, Ops, Owner, State, Transfer};
use crate::peers::Peers;
use crate::record::Record;
use crate::waiters::{Interest, Waiters};

pub(crate) struct Tables {
    pub ops: Ops,
    pub peers: Peers,
    pub groups: GroupTable,
    pub waiters: Waiters,
    pub record: Record,
    rank: usize,
    drops_late_sends: bool,
}

impl Tables {
    pub(crate) fn new(worker: Arc<Worker>) -> Self {
        let (rank, ops, waiters) = (worker.rank(), Ops::default(), Waiters::new());
        Self {
            ops,
            groups: GroupTable::new(rank, worker.numbering().clone()),
            peers: Peers::new(worker),
            waiters,
            record: Record::new(),
            rank,
            drops_late_sends: false,
        }
    }

    #[inline(always)]
    pub(crate) fn rank(&self) -> usize {
        self.rank
    }

    /// The number by which users know a rank.
    pub(crate) fn shown(&self, rank: usize) -> usize {
        self.peers.worker().shown(rank)
    }

    /// This rank's.
    pub(crate) fn shown_own(&self) -> usize {
        self.shown(self.rank)
    }

    pub(crate) fn log(&self) -> &Log {
        self.peers.worker().log()
    }

    #[inline(always)]
    pub(crate) fn new_op(&mut self, transfer: Transfer, age: Option<u64>, state: State) -> OpId {
        for context in transfer
            .parts
            .iter()
            .filter_map(Region::gpu)
            .filter(|_| transfer.key.context != CONTROL)
        {
            self.peers.worker().use_context(context);
        }
        self.ops.insert(transfer, age, state)
    }

    /// Ends an operation whose buffers nothing can touch any more.
    #[inline(always)]
    pub(crate) fn finish(&mut self, id: OpId, result: Result<Status>) {
        let op = &self.ops[id];
        let result = result.or_else(|error| self.drop_if_late(op.side, &op.transfer, error));
        if let Ok(Status { peer, len, path: Some(path), .. }) = result
            && op.transfer.key.context != CONTROL
        {
            self.peers[peer].pair().count(path, op.side, len);
            self.record.note_message(op.transfer.key.context, peer, op.side);
        }
        if op.owner == Owner::Caller {
            self.waiters.notify(Interest::Op(id));
        }
        self.ops.end(id, result);
    }

    /// Has a small send to a rank that has closed succeed, and go nowhere. In MPI a rank that has finished
    /// waits in `MPI_Finalize`, where small messages still reach it.
    pub(crate) fn drop_late_sends(&mut self) {
        self.drops_late_sends = true;
    }

    #[cold]
    fn drop_if_late(&self, side: Side, transfer: &Transfer, error: Error) -> Result<Status> {
        let is_small_send = side == Side::Sender
            && transfer.space() == Some(Space::Messages)
            && transfer.len() <= EAGER;
        let is_late =
            |peer: usize| error.kind() == ErrorKind::PeerGone && self.peers[peer].is_orderly();
        match (transfer.peer(), transfer.key.tag) {
            (Some(peer), Some(tag)) if self.drops_late_sends && is_small_send && is_late(peer) => {
                Ok(Status { peer, tag, len: transfer.len(), path: None })
            }
            _ => Err(error),
        }
    }

    /// Fails if a new message for `key` would never be received by `rank`.
    #[inline]
    pub(crate) fn check_destination(&self, group: GroupId, rank: usize, key: &Key) -> Result<()> {
        self.groups.check_context(group, key.context)?;
        match self.peers[rank].may_receive() {
            true => Ok(()),
            // A rank that is closing still proves the routes of its last sends.
            false if key.context == CONTROL => self.peers.check_present(rank),
            false => Err(self.peers.absence(rank)),
        }
    }

    /// Fails if no new message for `key` can come, from its source or else from any other rank of the group.
    #[inline]
    pub(crate) fn check_source(&self, group: GroupId, key: &Key) -> Result<()> {
        self.groups.check_context(group, key.context)?;
        match key.source.map(|rank| rank as usize) {
            Some(rank) if self.peers[rank].may_send() => Ok(()),
            Some(rank) if key.context == CONTROL => self.peers.check_present(rank),
            Some(rank) => Err(self.peers.absence(rank)),
            None if !self.peers.has_losses() => Ok(()),
            None => self.nobody_left(group).map_or(Ok(()), Err),
        }
    }

    pub(crate) fn nobody_left(&self, group: GroupId) -> Option<Error> {
        let mut others = self.groups.rank_map(group)?.others().map(|member| member.rank);
        let last =
            others.try_fold(None, |_, it| (!self.peers[it].may_send()).then_some(Some(it)))??;
        let last = self.peers.absence(last);
        Some(last.reworded(format!("no other rank is left to send: {last}")))
    }

    /// `source` is that of the message which a receive has matched, if it has.
    pub(crate) fn timeout_error(&self, id: OpId, source: Option<usize>, after: Duration) -> Error {
        let op = &self.ops[id];
        let peer = match op.state {
            State::Matched(_) => source,
            State::Filling(source) => Some(source),
            _ => op.transfer.peer(),
        };
        let (what, why) = match op.state {
            _ if peer.is_some_and(|rank| !self.peers[rank].is_open()) => {
                ("the wait for", "it has not connected")
            }
            State::Queued(_) => (
                "the send to",
                "it is not reading, or has too many messages waiting for their receives",
            ),
            State::Offered { movers, .. } if movers.is_empty() => (
                "the send to",
                "no receive has taken it, and it is too large, or too many are waiting, for it to be buffered",
            ),
            State::Offered { .. } => ("the send to", "the transfer began and did not finish"),
            State::Matched(_) | State::Filling(_) => {
                ("the receive from", "the transfer began and did not finish")
            }
            _ => ("the receive from", "no matching message came"),
        };
        let key = Key { source: peer.map(|rank| self.shown(rank) as u32), ..op.transfer.key };
        self.peers.worker().explained(Error::timeout(what, key, after, why), after)
    }
}
