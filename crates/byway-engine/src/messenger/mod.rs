//! Sends and receives. A [`Messenger`] gives each call, and each frame, to its [`Sender`] or its
//! [`Receiver`]. Those two meet only through a peer.

mod departure;
mod failure;
mod fence;
mod frames;
mod in_place;
mod progress;
mod receiver;
mod sender;

use std::sync::Arc;

use byway_base::error::{Error, Result};
use byway_proto::frame::{Header, Kind};
use byway_proto::matching::Key;
use byway_transport::paths::Activity;
use byway_transport::{Pair, Worker};

pub(crate) use failure::Tell;
pub use sender::Sent;

use crate::group::{CONTROL, GroupId, Notice, Space};
use crate::message::{Envelope, Status};
use crate::op::{MessageId, Op, OpId, Owner, Parts, Transfer};
use crate::tables::Tables;
use crate::waiters::Interest;
use progress::Schedule;
use receiver::Receiver;
use sender::Sender;

pub struct Messenger {
    tables: Tables,
    sender: Sender,
    receiver: Receiver,
    schedule: Schedule,
    is_closed: bool,
    has_given_up_a_peer: bool,
}

impl Messenger {
    pub(crate) fn new(worker: Arc<Worker>, size: usize) -> Self {
        let (receiver, schedule) = (Receiver::new(worker.copies()), Schedule::default());
        let mut messenger = Self {
            tables: Tables::new(worker),
            sender: Sender::new(),
            receiver,
            schedule,
            is_closed: false,
            has_given_up_a_peer: false,
        };
        messenger.grow(size);
        messenger
    }

    /// Makes room for peers that have been added to the table of addresses.
    pub fn grow(&mut self, size: usize) {
        if size > self.tables.peers.size() {
            self.tables.peers.grow(size);
            self.sender.grow(size);
            self.receiver.grow(size);
        }
    }

    /// Takes in the members of a new membership, which are in the table of addresses.
    pub fn note_members(&mut self, members: &[usize]) {
        self.grow(members.iter().max().map_or(0, |last| last + 1));
        (0..self.size()).for_each(|rank| self.pair(rank).forget_routes());
        members.iter().for_each(|&rank| self.tables.peers.note_member(rank));
    }

    #[inline(always)]
    pub(crate) fn tables(&mut self) -> &mut Tables {
        &mut self.tables
    }

    pub fn size(&self) -> usize {
        self.tables.peers.size()
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    /// For its routes and its counters. Any other change must go through [`change_pair`](Self::change_pair).
    pub fn pair(&mut self, rank: usize) -> &mut Pair {
        self.tables.peers[rank].pair()
    }

    /// Calls `change`, and acts on a connection or a route that the pair has got by it.
    pub fn change_pair(&mut self, rank: usize, change: impl FnOnce(&mut Pair)) {
        change(self.pair(rank));
        self.tables.peers.refresh(rank);
        self.receiver.resume_parked(&mut self.tables, rank);
        self.tables.waiters.notify(Interest::News);
    }

    /// Sees to it that a peer is, or will be, connected.
    pub fn dial(&mut self, rank: usize) {
        self.tables.peers.dial(rank);
    }

    /// Fails if nothing more can be exchanged with a peer.
    pub fn check_present(&self, rank: usize) -> Result<()> {
        self.tables.peers.check_present(rank)
    }

    /// Has a small send to a rank that has closed succeed, as in MPI.
    pub fn drop_late_sends(&mut self) {
        self.tables.drop_late_sends();
    }

    /// Has a message that is too long for its receive be dropped, as in MPI.
    pub fn drop_misfits(&mut self) {
        self.receiver.drop_misfits();
    }

    /// Sends a small host message if it can go this instant. One that is `in_one_piece` can be read in place.
    #[inline(always)]
    pub(crate) fn send_now(
        &mut self,
        group: GroupId,
        key: Key,
        bytes: &[u8],
        in_one_piece: bool,
    ) -> Sent {
        self.sender.send_now(&mut self.tables, group, key, bytes, in_one_piece)
    }

    pub fn post_send(&mut self, transfer: Transfer, header: &[u8]) -> OpId {
        let dest = transfer.peer().expect("a send has a destination");
        self.tables.peers.dial(dest);
        if self.tables.peers[dest].lacks_credit_for(transfer.len()) {
            // A caller that only ever sends reads no frames, and credit may be waiting among them.
            self.poll_peer(dest, true);
        }
        self.sender.post(&mut self.tables, dest, transfer, header)
    }

    /// Sends a short message of a proof, to a peer that is connected.
    pub(crate) fn send_control(&mut self, dest: usize, tag: u64, bytes: &[u8]) -> Result<()> {
        self.check_present(dest)?;
        self.tables.peers[dest]
            .connection()
            .send(Header::message(Kind::Eager, CONTROL, tag), bytes);
        Ok(())
    }

    /// `its_id` is the receiver's number for the group.
    pub(crate) fn send_notice(
        &mut self,
        id: GroupId,
        rank: usize,
        its_id: GroupId,
        notice: &Notice,
    ) {
        let key = Key {
            context: its_id.context(Space::Notices),
            source: Some(rank as u32),
            tag: Some(0),
        };
        let op = self.post_send(
            Transfer::new(id, key, Parts::new()),
            &byway_transport::proof::encode(notice),
        );
        self.tables.ops.hand_to(op, Owner::Nobody);
    }

    #[inline(always)]
    pub fn post_receive(&mut self, transfer: Transfer) -> OpId {
        self.read_own_messages(&transfer.key);
        self.receiver.post(&mut self.tables, transfer, false)
    }

    /// Posts a receive without buffers, which ends by claiming the message that it matches.
    pub fn post_claim(&mut self, transfer: Transfer) -> OpId {
        self.read_own_messages(&transfer.key);
        self.receiver.post(&mut self.tables, transfer, true)
    }

    /// The message of such a receive that has ended, which is then forgotten.
    pub fn take_claim(&mut self, id: OpId) -> Result<(MessageId, Envelope)> {
        self.receiver.take_claim(&mut self.tables, id)
    }

    /// Receives a claimed message. One that does not fit goes back to its queue.
    pub fn receive_claimed(&mut self, message: MessageId, transfer: Transfer) -> OpId {
        self.receiver.receive_claimed(&mut self.tables, message, transfer)
    }

    /// Puts a claimed message back, in its old place.
    pub fn release_claim(&mut self, message: MessageId) {
        self.receiver.release_claim(&mut self.tables, message);
    }

    /// Describes the message that a receive for `key` would get, and claims it if asked to.
    pub(crate) fn find_held(&mut self, key: &Key, claims: bool) -> Option<(MessageId, Envelope)> {
        self.read_own_messages(key);
        self.receiver.probe(key, claims)
    }

    /// With every other rank gone, a receive from any source fails unless this rank has sent to
    /// itself. So those messages must have been read first.
    #[inline]
    fn read_own_messages(&mut self, key: &Key) {
        let may_be_alone = key.source.is_none() && self.tables.peers.has_losses();
        while may_be_alone && self.poll_peer(self.tables.rank(), true) == Activity::Moved {}
    }

    /// Hands an operation to the proxy of its group's streams, or back. The proxy polls for the result,
    /// so the operation's end wakes no thread, and the keepalive does not count it as a wait.
    pub fn set_polled(&mut self, id: OpId, is_polled: bool) {
        self.tables.ops.hand_to(id, if is_polled { Owner::Proxy } else { Owner::Caller });
    }

    #[inline(always)]
    pub fn has_ended(&self, id: OpId) -> bool {
        self.tables.ops[id].has_ended()
    }

    /// Whether a peer is gone that has not ended in good order.
    pub fn has_lost_a_peer(&self) -> bool {
        let peers = &self.tables.peers;
        (0..peers.size()).any(|rank| peers[rank].loss().is_some())
    }

    /// Whether a peer has been given up that may be alive.
    pub fn has_given_up_a_peer(&self) -> bool {
        self.has_given_up_a_peer
    }

    /// Lets an operation that has no buffer go on with nobody to take its result.
    pub fn detach(&mut self, id: OpId) {
        self.tables.ops.hand_to(id, Owner::Nobody);
    }

    /// Whether an operation has ended or been forgotten.
    #[inline]
    pub fn is_over(&self, id: OpId) -> bool {
        self.tables.ops.get(id).is_none_or(Op::has_ended)
    }

    /// The result of an operation that has ended, which is then forgotten.
    #[inline(always)]
    pub fn take_result(&mut self, id: OpId) -> Result<Status> {
        self.tables.ops.take_result(id)
    }

    /// Whether an operation of a group has not ended.
    pub fn is_busy(&self, id: GroupId) -> bool {
        self.tables.ops.values().any(|op| op.transfer.group == id && !op.has_ended())
    }

    /// Fails if a group can run no more collectives.
    pub fn check_collectives(&self, id: GroupId) -> Result<()> {
        let failure = self.tables.groups.failure(id).cloned();
        failure.or_else(|| self.is_closed.then(Error::closed)).map_or(Ok(()), Err)
    }

    /// Whether no buffer is waiting to be safe.
    #[inline]
    pub fn is_fenced(&self) -> bool {
        self.sender.fences().is_empty() && self.receiver.is_fenced()
    }

    /// The bytes of small sends that a connected peer has yet to read.
    pub(crate) fn unread_by(&mut self, rank: usize) -> u64 {
        self.sender.unread(&mut self.tables, rank)
    }
}
