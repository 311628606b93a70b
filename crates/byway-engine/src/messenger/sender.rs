//! The sender's side of a message. A small one goes at once, and any other is offered.

use std::collections::VecDeque;

use byway_base::clock::Instant;
use byway_base::error::{Error, RemoteError, Result};
use byway_proto::Malformed;
use byway_proto::credit::Offers;
use byway_proto::frame::{Header, Kind, Side};
use byway_proto::manifest::{self, Piece};
use byway_proto::matching::Key;
use byway_proto::route::{Site, Sites};
use byway_transport::Connection;
use byway_transport::paths::{Job, Path, PathSet};
use byway_transport::proof::decode;
use slotmap::{Key as _, KeyData};

use super::departure::Departures;
use super::fence::{Fence, Fences, buffer_lost};
use crate::group::{CONTROL, GroupId, Space};
use crate::message::Status;
use crate::op::{OpId, Parts, State, Transfer, cancelled};
use crate::tables::Tables;

/// How an attempt to send at once went.
#[derive(Clone, Copy)]
pub enum Sent {
    /// It has been sent, by the path that its status is to name.
    By(Option<Path>),
    /// It is on the wire, but has yet to leave this host.
    Departing(OpId),
    /// Nothing was sent. The caller must post a send instead.
    No,
}

/// The sends to one peer.
#[derive(Default)]
struct Outbox {
    /// The sends that are not on the wire yet, in order, each with whether it is a notice. One that has
    /// been given up stays until it reaches the front.
    queued: VecDeque<(OpId, bool)>,
    /// How many notices are in `queued`.
    notices: usize,
    /// What this rank's standing offers cost the peer.
    offers: Offers,
    departures: Departures,
}

pub(super) struct Sender {
    /// By rank.
    outboxes: Vec<Outbox>,
    fences: Fences<OpId>,
    scratch: Vec<u8>,
}

impl Sender {
    pub(super) fn new() -> Self {
        Self { outboxes: Vec::new(), fences: Fences::new(Side::Sender), scratch: Vec::new() }
    }

    pub(super) fn grow(&mut self, size: usize) {
        self.outboxes.resize_with(size, Outbox::default);
    }

    #[inline(always)]
    pub(super) fn has_queued(&self, dest: usize) -> bool {
        !self.outboxes[dest].queued.is_empty()
    }

    #[inline(always)]
    pub(super) fn has_departing(&self, dest: usize) -> bool {
        !self.outboxes[dest].departures.is_empty()
    }

    /// How many notices to a peer wait for room on its wire.
    pub(super) fn queued_notices(&self, dest: usize) -> usize {
        self.outboxes[dest].notices
    }

    /// The bytes of small sends that a peer has yet to read.
    pub(super) fn unread(&self, t: &mut Tables, dest: usize) -> u64 {
        self.outboxes[dest].departures.unread(t.peers[dest].connection())
    }

    #[inline(always)]
    pub(super) fn fences(&self) -> &Fences<OpId> {
        &self.fences
    }

    /// Sends a small host message if it can go this instant, with no operation to keep unless it has
    /// to wait for its departure.
    #[inline(always)]
    pub(super) fn send_now(
        &mut self,
        t: &mut Tables,
        group: GroupId,
        key: Key,
        bytes: &[u8],
        in_one_piece: bool,
    ) -> Sent {
        let (dest, tag, len) =
            (key.source.unwrap_or_default() as usize, key.tag.unwrap_or_default(), bytes.len());
        let (peer, outbox) = (&mut t.peers[dest], &mut self.outboxes[dest]);
        if !peer.is_fast() || !outbox.queued.is_empty() || !peer.credits().covers(len) {
            return Sent::No;
        }
        let (connection, header) =
            (peer.connection(), Header::message(Kind::Eager, key.context, tag));
        if len > connection.eager_limit() || !connection.try_send(header, bytes, in_one_piece) {
            return Sent::No;
        }
        let path = connection.carrier();
        let is_unsent = connection.is_networked() && !outbox.departures.has_left(connection);
        peer.credits().spend(len);
        if is_unsent {
            return Sent::Departing(self.new_departure(
                t,
                group,
                key.context,
                Status { peer: dest, tag, len, path },
            ));
        }
        peer.count_eager(Side::Sender, len);
        t.record.note_message(key.context, dest, Side::Sender);
        Sent::By(path)
    }

    #[cold]
    fn new_departure(
        &mut self,
        t: &mut Tables,
        group: GroupId,
        context: u32,
        status: Status,
    ) -> OpId {
        let key = Key { context, source: Some(status.peer as u32), tag: Some(status.tag) };
        let id = t.new_op(Transfer::new(group, key, Parts::new()), None, State::Queued(Vec::new()));
        t.ops[id].state = State::Departing(status);
        self.outboxes[status.peer].departures.add(id);
        id
    }

    pub(super) fn post(
        &mut self,
        t: &mut Tables,
        dest: usize,
        transfer: Transfer,
        header: &[u8],
    ) -> OpId {
        let is_control = transfer.key.context == CONTROL;
        let is_notice = transfer.space() == Some(Space::Notices);
        let allowed = t.check_destination(transfer.group, dest, &transfer.key);
        let id = t.new_op(transfer, None, State::Queued(header.to_vec()));
        if let Err(error) = allowed {
            t.finish(id, Err(error));
        } else if is_control {
            self.emit(t, dest, id);
        } else {
            self.outboxes[dest].queued.push_back((id, is_notice));
            self.outboxes[dest].notices += usize::from(is_notice);
            self.send_queued(t, dest);
        }
        id
    }

    /// Puts queued sends on the wire while it has room. Returns whether any went.
    pub(super) fn send_queued(&mut self, t: &mut Tables, dest: usize) -> bool {
        let mut moved = false;
        while let Some(&(id, is_notice)) =
            self.outboxes[dest].queued.front().filter(|_| t.peers[dest].is_open())
        {
            let queued = t.ops.get(id).filter(|op| matches!(op.state, State::Queued(_)));
            if let Some(len) = queued.map(|op| op.transfer.len()) {
                // Credit may have come while these went, and an offer would be slower. The next poll
                // reads it, or else offers.
                let pauses = moved && t.peers[dest].lacks_credit_for(len);
                if pauses || !self.emit(t, dest, id) {
                    break;
                }
            }
            self.outboxes[dest].queued.pop_front();
            self.outboxes[dest].notices -= usize::from(is_notice);
            moved = true;
        }
        moved
    }

    /// Writes a queued send's first frame. Returns false if the wire or the window is full.
    fn emit(&mut self, t: &mut Tables, dest: usize, id: OpId) -> bool {
        let (op, peer, outbox) = (&mut t.ops[id], &mut t.peers[dest], &mut self.outboxes[dest]);
        let (transfer @ Transfer { key, parts, .. }, State::Queued(header)) =
            (&op.transfer, &op.state)
        else {
            return true;
        };
        let (tag, len) = (key.tag.unwrap_or_default(), transfer.len());
        let is_plain = parts.len() == 1 && header.is_empty();
        let described = manifest::encoded_len(header.len(), parts.len());
        let eager_len = if is_plain { len } else { described + len };
        let is_eager = transfer.proving.is_none()
            && !transfer.is_synchronous
            && !transfer.has_gpu_parts()
            && eager_len <= peer.connection().eager_limit()
            && peer.credits().covers(eager_len);
        let (connection, frame) =
            (peer.connection(), |kind| Header::message(kind, key.context, tag));
        if is_eager && is_plain {
            if !connection.try_send(frame(Kind::Eager), parts[0].bytes(), false) {
                return false;
            }
        } else {
            let booked = (key.context != CONTROL).then_some(described);
            let fits = |len| {
                connection.has_room(if is_eager { eager_len } else { len })
                    && (is_eager || outbox.offers.open(len))
            };
            if !booked.is_none_or(fits) {
                return false;
            }
            let pieces =
                parts.iter().map(|part| Piece::new(part.site(), part.address(), part.len()));
            self.scratch.clear();
            manifest::encode(&mut self.scratch, header, pieces);
            if !is_eager {
                connection.send(frame(Kind::Offer).with_id(id.data().as_ffi()), &self.scratch);
                op.state = State::Offered { movers: PathSet::default(), booked, started: 0 };
                return true;
            }
            parts.iter().for_each(|part| self.scratch.extend_from_slice(part.bytes()));
            connection.send(frame(Kind::Bundle), &self.scratch);
        }
        let status = Status { peer: dest, tag, len, path: connection.carrier() };
        // Nobody waits for a notice.
        let is_unsent = connection.is_networked()
            && transfer.space() != Some(Space::Notices)
            && !outbox.departures.has_left(connection);
        peer.credits().spend(eager_len);
        if is_unsent {
            op.state = State::Departing(status);
            outbox.departures.add(id);
        } else {
            t.finish(id, Ok(status));
        }
        true
    }

    /// Ends the sends to a peer that have left. Returns whether there were any.
    pub(super) fn end_departed(&mut self, t: &mut Tables, dest: usize) -> bool {
        let mut any = false;
        for id in self.outboxes[dest].departures.take_departed(t.peers[dest].connection()) {
            if let Some(&State::Departing(status)) = t.ops.get(id).map(|op| &op.state) {
                t.finish(id, Ok(status));
            }
            any = true;
        }
        any
    }

    /// Handles what a receiver says about an offer, which may have ended since.
    pub(super) fn on_frame(
        &mut self,
        t: &mut Tables,
        rank: usize,
        kind: Kind,
        header: &Header,
        body: &[u8],
    ) -> Result<(), Malformed> {
        let id = OpId::from(KeyData::from_ffi(header.id()));
        if t.ops.get(id).is_none_or(|op| op.transfer.peer() != Some(rank)) {
            return Ok(());
        }
        let (op, peer) = (&mut t.ops[id], &mut t.peers[rank]);
        let State::Offered { movers, started, .. } = &mut op.state else { return Ok(()) };
        let (move_id, path) = (header.move_id(), Connection::path_of(header)?);
        match kind {
            Kind::Start => {
                let part =
                    op.transfer.parts.get(move_id.part as usize).filter(|part| part.len() > 0);
                let region = *part.ok_or(Malformed("it asked for a part that was not offered"))?;
                (*movers, *started) = (movers.with(path), *started + 1);
                if *started > op.transfer.parts.len() {
                    return Err(Malformed("it asked for more parts than were offered"));
                }
                let sites = Sites { own: region.site(), peer: Site(header.value() as u16) };
                let same_gpu = peer.pair().is_one_gpu(sites);
                let job = Job {
                    id: move_id,
                    region,
                    peer_site: sites.peer,
                    peer_address: 0,
                    same_gpu,
                    proof: false,
                };
                peer.connection().begin_send(path, job, body)?;
            }
            Kind::Reset => {
                *started = 0;
                peer.connection().stop(Side::Sender, header.id(), *movers);
            }
            Kind::Confirm => {
                peer.connection().send(Header::moving(Kind::Confirmed, header.path(), move_id), &[])
            }
            Kind::Done => {
                let (tag, len) = (op.transfer.key.tag.unwrap_or_default(), op.transfer.len());
                let path = (rank != t.rank()).then_some(path);
                self.end_offer(t, id, Ok(Status { peer: rank, tag, len, path }));
            }
            Kind::Reject => {
                let error = Error::from(decode::<RemoteError>(body)?);
                // The receiver blames this rank for a route that they lack, and this rank the receiver.
                let blamed =
                    error.rank().filter(|&blamed| blamed != t.shown_own()).unwrap_or(t.shown(rank));
                self.end_offer(t, id, Err(error.about(blamed)));
            }
            _ => self.end_offer(t, id, Err(cancelled())),
        }
        Ok(())
    }

    /// Asks the receiver to forget an offer. Unless the buffer `is_gone`, a receive that has matched it
    /// goes on: finding that receive a later message would break the order.
    pub(super) fn withdraw(&mut self, t: &mut Tables, id: OpId, is_gone: bool) {
        let connection =
            t.peers[t.ops[id].transfer.peer().expect("a send has a destination")].connection();
        if is_gone {
            connection.note_taking_back();
        }
        connection.send(
            Header::new(Kind::Withdraw).with_id(id.data().as_ffi()).with_value(is_gone.into()),
            &[],
        );
    }

    /// Ends an offered send without waiting for the receiver, which then gets it whole or not at all.
    pub(super) fn take_back(&mut self, t: &mut Tables, id: OpId, error: Error) {
        self.withdraw(t, id, true);
        self.end_offer(t, id, Err(error));
    }

    fn end_offer(&mut self, t: &mut Tables, id: OpId, result: Result<Status>) {
        let (op, message) = (&mut t.ops[id], id.data().as_ffi());
        if let (&State::Offered { movers, booked, .. }, Some(dest)) =
            (&op.state, op.transfer.peer())
        {
            op.state = State::Fencing(Some(result));
            booked.into_iter().for_each(|len| self.outboxes[dest].offers.close(len));
            t.peers[dest].connection().stop(Side::Sender, message, movers);
            if let Some(fence) = self.fences.add(&mut t.peers, dest, message, movers, id) {
                on_fence_cleared(t, fence);
            }
        }
    }

    /// Ends a send whose fence has cleared, if there is one, and returns its peer.
    pub(super) fn poll_fences(&mut self, t: &mut Tables) -> Option<usize> {
        let fence = self.fences.next_cleared(&mut t.peers)?;
        on_fence_cleared(t, fence);
        Some(fence.peer)
    }

    pub(super) fn tick(&mut self, now: Instant, is_blocked: bool) {
        self.fences.tick(now, is_blocked);
    }

    /// The peer is gone, and its sends are being failed.
    pub(super) fn forget_queued(&mut self, dest: usize) {
        (self.outboxes[dest].queued, self.outboxes[dest].notices) = Default::default();
    }
}

fn on_fence_cleared(t: &mut Tables, Fence { peer, then: id, is_lost, .. }: Fence<OpId>) {
    let State::Fencing(Some(result)) =
        std::mem::replace(&mut t.ops[id].state, State::Fencing(None))
    else {
        unreachable!("a send has its result before its fence")
    };
    let result = if is_lost { Err(buffer_lost(t.shown(peer), result.err())) } else { result };
    t.finish(id, result);
}
