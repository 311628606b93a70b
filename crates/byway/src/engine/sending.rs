//! The sender's side of a message.

use byway_proto::Malformed;
use byway_proto::frame::{Header, Kind};
use byway_proto::manifest::{self, Piece};
use byway_proto::matching::Key;
use byway_proto::path::{Path, PathSet};
use byway_proto::route::{Site, Sites};
use slotmap::{Key as _, KeyData};

use super::fence::Then;
use super::inlet::NO_MOVER;
use super::op::{State, cancelled};
use super::{CONTROL, Engine, GroupId, OpId, Parts, Space, Transfer, Verdict};
use crate::error::{Error, Result};
use crate::message::Status;
use crate::paths::{Job, Side, decode};
use crate::region::Region;

/// How an attempt to send at once went.
#[derive(Clone, Copy)]
pub(crate) enum Sent {
    /// With the path for its status.
    By(Option<Path>),
    /// It is on the wire, but has yet to leave this host.
    Departing(OpId),
    No,
}

impl Engine {
    /// Sends a small host message if it can go this instant, with no operation to keep unless it has
    /// to wait for its departure.
    #[inline(always)]
    pub(super) fn send_now(
        &mut self,
        group: GroupId,
        key: Key,
        bytes: &[u8],
        in_one_piece: bool,
    ) -> Sent {
        let (dest, tag) = (key.source.unwrap_or_default() as usize, key.tag.unwrap_or_default());
        let (peer, header) =
            (&mut self.peers[dest], Header::message(Kind::Eager, key.context, tag));
        if let Some(link) = peer.link.as_mut().filter(|_| peer.quick && peer.queued.is_empty())
            && bytes.len() <= link.eager_limit
            && link.credits.covers(bytes.len())
            && link.outlet.try_send(header, bytes, in_one_piece)
        {
            link.credits.spend(bytes.len());
            if link.is_socket && !link.departures.has_left(&mut link.outlet) {
                let status = Status { peer: dest, tag, len: bytes.len(), path: link.shown };
                return Sent::Departing(self.new_departure(group, key.context, status));
            }
            peer.tally[link.carrier as usize].sent += bytes.len() as u64;
            return Sent::By(link.shown);
        }
        Sent::No
    }

    #[cold]
    fn new_departure(&mut self, group: GroupId, context: u32, status: Status) -> OpId {
        let key = Key { context, source: Some(status.peer as u32), tag: Some(status.tag) };
        let transfer = Transfer { group, key, parts: Parts::new(), proving: None };
        let id = self.new_op(transfer, None, State::Queued(Vec::new()));
        self.await_departure(id, status);
        id
    }

    /// Sends a short message in the control space, to a peer that has been joined.
    pub(crate) fn tell(
        &mut self,
        dest: usize,
        tag: u64,
        value: &impl serde::Serialize,
    ) -> Result<()> {
        self.check_present(dest)?;
        self.peers[dest]
            .link()
            .outlet
            .send_value(Header::message(Kind::Eager, CONTROL, tag), value);
        Ok(())
    }

    pub(crate) fn post_send(&mut self, transfer: Transfer, header: &[u8]) -> OpId {
        let dest = transfer.peer().expect("a send has a destination");
        let (control, len) =
            (transfer.key.context == CONTROL, transfer.parts.iter().map(Region::len).sum());
        self.reach(dest);
        if self.peers[dest].link.as_ref().is_some_and(|link| link.lacks_credit_for(len)) {
            // A caller that only ever sends reads no frames, and credit may be waiting among them.
            self.poll_peer(dest, true);
        }
        let allowed = self
            .check_group(transfer.group, &transfer.key)
            .and_then(|()| self.check_destination(dest, &transfer.key));
        let id = self.new_op(transfer, None, State::Queued(header.to_vec()));
        if let Err(error) = allowed {
            self.finish(id, Err(error));
        } else if control {
            self.emit(dest, id);
        } else {
            self.peers[dest].queued.push_back(id);
            self.send_queued(dest);
        }
        id
    }

    /// Puts queued sends on the wire while it has room. Returns whether any went.
    pub(super) fn send_queued(&mut self, dest: usize) -> bool {
        let mut moved = false;
        while let Some(&id) = self.peers[dest].queued.front().filter(|_| self.peers[dest].open) {
            let queued = self.ops.get(id).filter(|op| matches!(op.state, State::Queued(_)));
            if let Some(len) = queued.map(|op| op.transfer.parts.iter().map(Region::len).sum()) {
                // Credit may have come while these went, and an offer would be slower. The next poll
                // reads it, or else offers.
                let pauses = moved && self.peers[dest].link().lacks_credit_for(len);
                if pauses || !self.emit(dest, id) {
                    break;
                }
            }
            self.peers[dest].queued.pop_front();
            moved = true;
        }
        moved
    }

    /// Writes a queued send's first frame. Returns false if the wire or the window is full.
    fn emit(&mut self, dest: usize, id: OpId) -> bool {
        let (op, link) = (&mut self.ops[id], self.peers[dest].link());
        let (Transfer { key, parts, proving, .. }, State::Queued(header)) =
            (&op.transfer, &op.state)
        else {
            return true;
        };
        let (tag, len) = (key.tag.unwrap_or_default(), parts.iter().map(Region::len).sum());
        let plain = parts.len() == 1 && header.is_empty();
        let described = manifest::encoded_len(header.len(), parts.len());
        let eager_len = if plain { len } else { described + len };
        let eager = proving.is_none()
            && parts.iter().all(|part| part.gpu().is_none())
            && eager_len <= link.eager_limit
            && link.credits.covers(eager_len);
        if eager && plain {
            if !link.outlet.try_send(
                Header::message(Kind::Eager, key.context, tag),
                parts[0].bytes(),
                false,
            ) {
                return false;
            }
        } else {
            if key.context != CONTROL
                && !link.outlet.has_room(if eager { eager_len } else { described })
            {
                return false;
            }
            let booked = (key.context != CONTROL).then_some(described);
            if !eager && booked.is_some_and(|len| !link.offers_made.open(len)) {
                return false;
            }
            let pieces =
                parts.iter().map(|part| Piece::new(part.site(), part.address(), part.len()));
            self.scratch.clear();
            manifest::encode(&mut self.scratch, header, pieces);
            if !eager {
                let offer =
                    Header::message(Kind::Offer, key.context, tag).with_id(id.data().as_ffi());
                link.outlet.send(offer, &self.scratch);
                op.state = State::Offered { movers: PathSet::default(), booked };
                return true;
            }
            parts.iter().for_each(|part| self.scratch.extend_from_slice(part.bytes()));
            link.outlet.send(Header::message(Kind::Bundle, key.context, tag), &self.scratch);
        }
        link.credits.spend(eager_len);
        let status = Status { peer: dest, tag, len, path: link.shown };
        // Nobody waits for a notice.
        let is_notice = matches!(GroupId::of(key.context), Some((_, Space::Notices)));
        if link.is_socket && !is_notice && !link.departures.has_left(&mut link.outlet) {
            self.await_departure(id, status);
        } else {
            self.finish(id, Ok(status));
        }
        true
    }

    /// Handles what a receiver says about an offer, which may have ended since.
    pub(super) fn on_receiver_frame(
        &mut self,
        rank: usize,
        kind: Kind,
        header: &Header,
        body: &[u8],
    ) -> Result<(), Malformed> {
        let id = OpId::from(KeyData::from_ffi(header.id()));
        let Some(op) = self.ops.get_mut(id).filter(|op| op.transfer.peer() == Some(rank)) else {
            return Ok(());
        };
        let State::Offered { movers, .. } = &mut op.state else { return Ok(()) };
        let (ticket, path) = (header.ticket(), header.path());
        match kind {
            Kind::Start => {
                let part =
                    op.transfer.parts.get(ticket.part as usize).filter(|part| part.len() > 0);
                let region = *part.ok_or(Malformed("it asked for a part that was not offered"))?;
                *movers = movers.with(path);
                let sites = Sites { own: region.site(), peer: Site(header.value() as u16) };
                let same_gpu = self.peers[rank].is_one_gpu(sites);
                let job = Job {
                    ticket,
                    region,
                    peer_site: sites.peer,
                    peer_address: 0,
                    same_gpu,
                    proof: false,
                };
                self.peers[rank]
                    .link()
                    .with_mover(path, |mover, post| mover.send(job, body, post))
                    .ok_or(NO_MOVER)??;
            }
            Kind::Reset => {
                let movers = *movers;
                self.stop_moves(rank, Side::Sender, header.id(), movers);
            }
            Kind::Confirm => self.peers[rank]
                .link()
                .outlet
                .send(Header::moving(Kind::Confirmed, path, ticket), &[]),
            Kind::Done => {
                let Transfer { key, parts, .. } = &op.transfer;
                let (tag, len) = (key.tag.unwrap_or_default(), parts.iter().map(Region::len).sum());
                self.end_offer(
                    id,
                    Ok(Status { peer: rank, tag, len, path: (rank != self.rank).then_some(path) }),
                );
            }
            Kind::Reject => {
                let error = Error::from(decode::<Verdict>(body)?);
                // The receiver blames this rank for a route that they lack, and this rank the receiver.
                let blamed = error.rank().filter(|&blamed| blamed != self.rank).unwrap_or(rank);
                self.end_offer(id, Err(error.about(blamed)));
            }
            _ => self.end_offer(id, Err(cancelled())),
        }
        Ok(())
    }

    /// Asks the receiver to forget an offer. Unless the buffer is `gone`, a receive that has
    /// matched it goes on: finding that receive a later message would break the order.
    pub(super) fn withdraw(&mut self, id: OpId, gone: bool) {
        let dest = self.peer_of(id).expect("a send has a destination");
        let frame = Header::new(Kind::Withdraw).with_id(id.data().as_ffi()).with_value(gone.into());
        self.peers[dest].link().outlet.send(frame, &[]);
    }

    /// Ends an offered send without waiting for the receiver, which then gets it whole or not at all.
    pub(super) fn take_back(&mut self, id: OpId, error: Error) {
        let dest = self.peer_of(id).expect("a send has a destination");
        self.peers[dest].link().make_peer_wary();
        self.withdraw(id, true);
        self.end_offer(id, Err(error));
    }

    fn end_offer(&mut self, id: OpId, result: Result<Status>) {
        let op = &mut self.ops[id];
        if let (&State::Offered { movers, booked }, Some(dest)) = (&op.state, op.transfer.peer()) {
            op.state = State::Fencing(Some(result));
            booked.into_iter().for_each(|len| self.peers[dest].link().offers_made.close(len));
            self.stop_moves(dest, Side::Sender, id.data().as_ffi(), movers);
            self.fence(dest, Side::Sender, id.data().as_ffi(), movers, Then::End(id));
        }
    }
}
