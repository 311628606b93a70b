//! What ends operations early: a caller that gives up, a peer's goodbye or loss, a group's failure, and
//! this rank's own end.

use byway_base::error::{Error, ErrorKind};
use byway_proto::frame::Goodbye;
use byway_transport::paths::Activity;

use super::Messenger;
use crate::group::{CONTROL, GroupId, Notice, Space};
use crate::op::{GiveUp, Op, OpId, Owner, State, cancelled};
use crate::waiters::Interest;

/// Which of the other members hear of a group's failure now. The rest do when they ask.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Tell {
    Nobody,
    Dialled,
    /// For an abort, since a send or a receive never asks.
    All,
}

impl Messenger {
    /// Brings a send or a receive to an end. It may yet succeed. After a timeout the end never waits for
    /// the peer's consent, only for the fence.
    pub(crate) fn give_up_transfer(&mut self, id: OpId, why: GiveUp) {
        let error = match (why, &self.tables.ops[id].state) {
            (GiveUp::Cancelled, State::Offered { .. }) => {
                return self.sender.withdraw(&mut self.tables, id, false);
            }
            (GiveUp::Cancelled | GiveUp::Dropped, _) => cancelled(),
            (GiveUp::TimedOut(after), &State::Matched(message)) => {
                self.tables.timeout_error(id, Some(self.receiver.source_of(message)), after)
            }
            (GiveUp::TimedOut(after), _) => self.tables.timeout_error(id, None, after),
        };
        self.fail(id, error);
    }

    /// Ends an operation with `error` as soon as its buffers are safe, unless it has a result.
    pub(crate) fn fail(&mut self, id: OpId, error: Error) {
        let t = &mut self.tables;
        match &mut t.ops[id] {
            Op { state: State::Queued(_), .. } => t.finish(id, Err(error)),
            // It cannot be taken back.
            &mut Op { state: State::Departing(status), .. } => t.finish(id, Ok(status)),
            Op { state: State::Offered { .. }, .. } => self.sender.take_back(t, id, error),
            Op { state: State::Posted(_) | State::Filling(_) | State::Matched(_), .. } => {
                self.receiver.fail(t, id, error)
            }
            Op { state: State::Fencing(result), .. } => drop(result.get_or_insert(Err(error))),
            &mut Op { state: State::Collective, ref transfer, .. } => {
                let group = transfer.group;
                self.fail_group(group, error);
            }
            Op { state: State::Done(_) | State::Failed(_), .. } => {}
        }
    }

    /// Fails each operation for which `why` has an error.
    fn fail_for_peer(&mut self, why: impl Fn(&Self, &Op) -> Option<Error>) {
        let doomed = self
            .tables
            .ops
            .iter()
            .filter_map(|(id, op)| Some((id, op.transfer.group, why(self, op)?)));
        for (id, group, error) in doomed.collect::<Vec<_>>() {
            self.fail(id, self.tables.groups.unread_abort(group).unwrap_or(error));
        }
        self.tables.waiters.notify(Interest::News);
    }

    /// A peer has said that it is ending, on its connection or without having one.
    pub(crate) fn on_goodbye(&mut self, rank: usize, goodbye: Goodbye) {
        if !self.tables.peers.note_goodbye(rank, goodbye) {
            return;
        }
        let error = Error::peer_left(self.tables.shown(rank), goodbye);
        let peer = &mut self.tables.peers[rank];
        let may_send = peer.may_send();
        if peer.may_receive() {
            return peer.pair().connection().into_iter().for_each(|it| it.expect_end());
        } else if !may_send && !self.receiver.has_offers(rank) {
            peer.note_hangup();
            return self.lose(rank, error);
        }
        self.fail_for_peer(|it, Op { transfer, state, .. }| match state {
            _ if transfer.key.context == CONTROL => None,
            State::Queued(_) | State::Offered { .. } if transfer.peer() == Some(rank) => {
                Some(error.clone())
            }
            State::Posted(_) if !may_send => {
                it.tables.check_source(transfer.group, &transfer.key).err()
            }
            _ => None,
        });
    }

    /// Loses a peer that cannot be reached, once what it had sent has been read.
    pub(crate) fn on_unreachable(&mut self, rank: usize, error: Error, is_dead: bool) {
        while self.tables.peers[rank].gone().is_none()
            && self.poll_peer(rank, true) == Activity::Moved
        {}
        if is_dead {
            self.tables.peers[rank].note_hangup();
        }
        self.has_given_up_a_peer |= !is_dead;
        self.lose(rank, error);
    }

    /// Ends all business with a peer. What it has delivered stays receivable.
    #[cold]
    pub(crate) fn lose(&mut self, rank: usize, error: Error) {
        let Some(error) = self.tables.peers.set_gone(rank, error) else {
            return self.tables.waiters.notify(Interest::News);
        };
        self.sender.forget_queued(rank);
        self.receiver.drop_offers(&mut self.tables, rank, &error);
        self.fail_for_peer(|it, op| match (&op.state, op.transfer.peer()) {
            (State::Filling(source), _) if *source == rank => Some(error.clone()),
            (State::Fencing(_), _) => None,
            (State::Posted(_), None) => it.tables.nobody_left(op.transfer.group),
            (_, peer) => (peer == Some(rank)).then(|| error.clone()),
        });
        self.pair(rank).disconnect();
        self.release_if_fenced(rank);
    }

    /// Drops the connection of a peer that is gone, once no fence needs its movers.
    pub(super) fn release_if_fenced(&mut self, rank: usize) {
        let is_needed = self.sender.fences().waits_for(rank) || self.receiver.has_fence_on(rank);
        if self.tables.peers[rank].gone().is_some() && !is_needed {
            self.pair(rank).release();
        }
        self.tables.peers.refresh(rank);
    }

    /// Ends every operation of a group, on every member.
    pub fn abort_group(&mut self, id: GroupId, cause: Option<Error>) {
        let own = self.tables.shown_own();
        let aborted =
            || Error::new(ErrorKind::Aborted, format!("rank {own} aborted the group")).about(own);
        self.break_group(id, cause.unwrap_or_else(aborted), true, Tell::All);
    }

    /// Ends a group's collectives for good, on every member.
    pub fn fail_group(&mut self, id: GroupId, error: Error) {
        self.break_group(id, error, false, Tell::Dialled);
    }

    /// A failure that `aborts` ends the group's sends and receives too.
    #[cold]
    pub(crate) fn break_group(&mut self, id: GroupId, error: Error, aborts: bool, tell: Tell) {
        let Some(is_news) = self.tables.groups.record_failure(id, &error, aborts) else { return };
        if aborts && id == GroupId::WORLD {
            self.tables.peers.forbid_fast_paths();
        }
        if is_news {
            self.spread_failure(id, &error, aborts, tell);
        }
        let is_doomed = |op: &Op| match (op.owner, op.transfer.space()) {
            _ if op.transfer.group != id || matches!(op.state, State::Collective) => false,
            (Owner::Lane(_) | Owner::Proxy, _) | (Owner::Caller, Some(Space::Collectives)) => true,
            (Owner::Caller, Some(Space::Messages)) => aborts,
            _ => false,
        };
        self.tables
            .ops
            .ids_where(is_doomed)
            .into_iter()
            .for_each(|op| self.fail(op, error.clone()));
        self.receiver.discard_refused(&mut self.tables);
        self.tables.waiters.notify(Interest::News);
    }

    pub(crate) fn spread_failure(&mut self, id: GroupId, error: &Error, aborts: bool, tell: Tell) {
        let Some(rank_map) =
            self.tables.groups.rank_map(id).cloned().filter(|_| tell != Tell::Nobody)
        else {
            return;
        };
        let notice =
            Notice::Failed { error: error.into(), aborts, ended: self.tables.groups.ended(id) };
        for member in rank_map.others() {
            let peer = &self.tables.peers[member.rank];
            if (peer.is_dialled() || tell == Tell::All) && peer.gone().is_none() {
                self.send_notice(id, member.rank, member.id, &notice);
            }
        }
    }

    /// This rank will post no more receives in a group. Another member that leaves it then need not
    /// wait for its own sends.
    pub(crate) fn stop_receiving(&mut self, id: GroupId) {
        self.tables.groups.stop_receiving(id);
        self.receiver.discard_refused(&mut self.tables);
    }

    /// Gives up the operations that are under way, except, if it `keeps_sends`, the sends to other ranks.
    pub(crate) fn fail_all(&mut self, keeps_sends: bool) {
        let own = Some(self.tables.rank());
        let doomed = self.tables.ops.ids_where(|op| {
            let is_kept = keeps_sends && op.is_unfinished_send() && op.transfer.peer() != own;
            op.transfer.key.context != CONTROL && op.owner != Owner::Nobody && !is_kept
        });
        doomed.into_iter().for_each(|id| self.fail(id, Error::closed()));
    }

    /// Ends all business with every peer.
    pub fn close(&mut self) {
        self.is_closed = true;
        self.tables.peers.forget_goodbyes();
        (0..self.size()).for_each(|rank| self.lose(rank, Error::closed()));
        self.receiver.release_copiers();
        self.tables.waiters.wake_background();
        self.tables.peers.worker().close();
    }
}
