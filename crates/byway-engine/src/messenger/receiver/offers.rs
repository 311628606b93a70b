//! Moves an offered message, and fails over. The receiver asks the pair for each part's path. When a move
//! fails, all the message's moves are stopped and fenced, and a new *round* takes the next path.

use std::collections::VecDeque;

use byway_base::error::{Error, RemoteError};
use byway_base::log::Level;
use byway_base::text::printable_fault;
use byway_proto::Malformed;
use byway_proto::credit::Offers;
use byway_proto::frame::{Header, Kind, MoveId, Side};
use byway_proto::route::{Fault, Memory, Sites};
use byway_transport::Connection;
use byway_transport::paths::{Event, Job, Origin, Path, PathSet, Scope};
use byway_transport::proof::decode;
use rustc_hash::FxHashMap;

use super::Receiver;
use super::message::{Body, Message, Offer, Place};
use crate::group::CONTROL;
use crate::messenger::fence::{Fence, buffer_lost};
use crate::op::{MessageId, OpId, State};
use crate::tables::Tables;

/// The most parts moving from one peer at once. It bounds every mover's queues, and keeps a CUDA
/// stream well short of the thousand entries at which it blocks its caller.
const MAX_MOVING: usize = 128;

/// One peer's standing offers.
#[derive(Default)]
pub(super) struct Inbox {
    /// By the peer's ids.
    offers: FxHashMap<u64, MessageId>,
    /// What they cost this rank. Those of proofs are outside their sender's window, and so have their own.
    booked: [Offers; 2],
    /// Matched messages that wait for fewer parts to be moving.
    ready: VecDeque<MessageId>,
    /// Matched messages that wait for a route's proof.
    parked: Vec<MessageId>,
    /// How many parts are moving towards this rank.
    moving: usize,
}

impl Inbox {
    pub(super) fn book(&mut self, header: &Header) -> Result<Offer, Malformed> {
        let (is_for_proof, len) = (header.context() == CONTROL, header.body_len());
        if self.offers.contains_key(&header.id()) {
            return Err(Malformed("it made one offer twice"));
        } else if !self.booked[usize::from(is_for_proof)].open(len) {
            return Err(Malformed("it made more offers than its window holds"));
        }
        Ok(Offer { id: header.id(), is_for_proof, booked: len, ..Offer::default() })
    }

    pub(super) fn add(&mut self, offer: u64, message: MessageId) {
        self.offers.insert(offer, message);
    }

    fn remove(&mut self, offer: &Offer) {
        self.offers.remove(&offer.id);
        self.booked[usize::from(offer.is_for_proof)].close(offer.booked);
    }
}

/// What waits behind a fence.
#[derive(Clone, Copy)]
pub(super) enum Then {
    /// The end of a receive that is `Fencing`.
    End(OpId),
    /// This round of a message, on other paths.
    Restart(MessageId, u32),
}

impl Receiver {
    pub(in crate::messenger) fn has_offers(&self, rank: usize) -> bool {
        !self.inboxes[rank].offers.is_empty()
    }

    pub(in crate::messenger) fn parts_moving(&self, rank: usize) -> usize {
        self.inboxes[rank].moving
    }

    pub(in crate::messenger) fn has_fence_on(&self, rank: usize) -> bool {
        self.fences.waits_for(rank)
    }

    /// Starts as many parts of a matched message as may move, and ends it once all have landed.
    pub(super) fn advance(&mut self, t: &mut Tables, id: MessageId) {
        while let Some(message) = self.messages.get_mut(id) {
            let rank = message.source();
            let (&Place::Matched(op), Body::Offered(offer)) = (&message.place, &mut message.body)
            else {
                return;
            };
            if offer.is_fencing || offer.confirming || offer.listed {
                return;
            }
            let Some(part) = message.parts.get(offer.next) else {
                if offer.moving == 0 {
                    self.conclude(t, id);
                }
                return;
            };
            if part.landed.is_some() || part.piece.size() == 0 {
                offer.next += 1;
                continue;
            }
            let (transfer, inbox, peer) =
                (&mut t.ops[op].transfer, &mut self.inboxes[rank], &mut t.peers[rank]);
            if inbox.moving >= MAX_MOVING && transfer.proving.is_none() {
                offer.listed = true;
                return inbox.ready.push_back(id);
            }
            let (region, peer_site) =
                (transfer.parts[offer.next].part(0, part.piece.size()), part.piece.site());
            let chosen = transfer.proving.map_or_else(
                || peer.pair().choose(region, peer_site, part.avoid),
                |it| Ok(Some(it)),
            );
            // The status names the path of the longest part, so a short one must not go its own way.
            let is_by_nic = |it: Path| it.is_gpu_by_nic() && region.len() >= it.provider().least;
            if chosen.as_ref().is_ok_and(|path| !path.is_some_and(is_by_nic))
                && transfer.proving.is_none()
                && transfer.turn_to_mirror(offer.next)
            {
                continue;
            }
            let path = match chosen {
                Ok(Some(path)) => path,
                Ok(None) => {
                    offer.listed = true;
                    return inbox.parked.push(id);
                }
                Err(error) => return self.reject(t, id, error),
            };
            let job = Job {
                id: MoveId { message: offer.id, part: offer.next as u32, round: offer.round },
                region,
                peer_site,
                peer_address: part.piece.address(),
                same_gpu: peer.pair().is_one_gpu(Sites { own: region.site(), peer: peer_site }),
                proof: transfer.proving.is_some(),
            };
            (offer.next, offer.moving, inbox.moving) =
                (offer.next + 1, offer.moving + 1, inbox.moving + 1);
            peer.connection().begin_receive(path, job);
        }
    }

    /// Goes on with a message that was waiting in one of its inbox's lists.
    fn resume(&mut self, t: &mut Tables, id: MessageId) {
        if let Some(message) = self.messages.get_mut(id) {
            message.offer().listed = false;
            self.advance(t, id);
        }
    }

    /// One of a peer's routes may have been proved.
    pub(in crate::messenger) fn resume_parked(&mut self, t: &mut Tables, rank: usize) {
        std::mem::take(&mut self.inboxes[rank].parked)
            .into_iter()
            .for_each(|id| self.resume(t, id));
    }

    /// Acts on what a peer's movers have reported, and fills the room that has made. Returns whether
    /// there was anything.
    pub(in crate::messenger) fn take_events(&mut self, t: &mut Tables, rank: usize) -> bool {
        let mut moved = false;
        loop {
            let inbox = &mut self.inboxes[rank];
            match t.peers[rank].connection().next_event() {
                Some(Event::Landed { path, id, origin }) => {
                    self.on_landed(t, rank, path, id, origin)
                }
                Some(Event::Failed { path, id, scope, fault }) => {
                    self.on_failure(t, rank, path, id, (scope, fault))
                }
                None => match inbox.ready.pop_front_if(|_| inbox.moving < MAX_MOVING) {
                    Some(id) => self.resume(t, id),
                    None => return moved,
                },
            }
            moved = true;
        }
    }

    /// The matched message that a move is of, and its receive, unless its round is over.
    fn in_round(&mut self, rank: usize, move_id: MoveId) -> Option<(MessageId, OpId)> {
        let id = *self.inboxes[rank].offers.get(&move_id.message)?;
        let Place::Matched(op) = self.messages[id].place else { return None };
        (self.messages[id].offer().round == move_id.round).then_some((id, op))
    }

    fn on_landed(
        &mut self,
        t: &mut Tables,
        rank: usize,
        path: Path,
        move_id: MoveId,
        origin: Origin,
    ) {
        let Some((id, _)) = self.in_round(rank, move_id) else { return };
        let message = &mut self.messages[id];
        message.parts[move_id.part as usize].landed = Some(path);
        let offer = message.offer();
        offer.fetched |= origin == Origin::Fetched;
        offer.moving -= 1;
        self.inboxes[rank].moving -= 1;
        self.advance(t, id);
    }

    #[cold]
    fn on_failure(
        &mut self,
        t: &mut Tables,
        rank: usize,
        path: Path,
        move_id: MoveId,
        (scope, fault): (Scope, Fault),
    ) {
        let at = move_id.part as usize;
        let failed =
            self.in_round(rank, move_id).filter(|&(id, _)| at < self.messages[id].parts.len());
        let Some((id, transfer)) = failed.map(|(id, op)| (id, &t.ops[op].transfer)) else {
            // The receiver managed without the sender's help, but the path is broken all the same.
            if scope == Scope::Path && path.provider().memory == Memory::Host {
                t.peers[rank].pair().retire(Sites::HOST, path, fault);
            }
            return;
        };
        let sites = Sites {
            own: transfer.parts[at].site(),
            peer: self.messages[id].parts[at].piece.site(),
        };
        match scope {
            _ if transfer.proving.is_some() => {
                return self.reject(t, id, Error::failed_proof(fault));
            }
            Scope::Path => t.peers[rank].pair().retire(sites, path, fault.clone()),
            Scope::Buffer => t.log().say(
                Level::Debug,
                format_args!(
                    "a buffer from rank {} to rank {} takes another path than `{path}`: {}",
                    t.shown(rank),
                    t.shown_own(),
                    fault.evidence
                ),
            ),
        }
        self.end_round(t, id);
        let message = &mut self.messages[id];
        message.parts[at].avoid = message.parts[at].avoid.with(path);
        let offer = message.offer();
        (offer.is_fencing, offer.last_fault) = (true, Some(Box::new(fault)));
        let round = offer.round;
        self.fence(t, id, Then::Restart(id, round));
    }

    /// Stops every move of a matched message, on both ranks.
    fn end_round(&mut self, t: &mut Tables, id: MessageId) {
        let (rank, offer) = (self.messages[id].source(), self.messages[id].offer());
        self.inboxes[rank].moving -= std::mem::take(&mut offer.moving);
        (offer.round, offer.next) = (offer.round.wrapping_add(1), 0);
        (offer.confirming, offer.is_fencing) = (false, false);
        let connection = t.peers[rank].connection();
        connection.send(Header::new(Kind::Reset).with_id(offer.id), &[]);
        connection.stop(Side::Receiver, offer.id, PathSet::all());
    }

    /// Goes on with `then` once the message's stopped moves have let go.
    fn fence(&mut self, t: &mut Tables, id: MessageId, then: Then) {
        let (rank, offer) = (self.messages[id].source(), self.messages[id].offer().id);
        if let Some(fence) = self.fences.add(&mut t.peers, rank, offer, PathSet::all(), then) {
            self.on_fence_cleared(t, fence);
        }
    }

    /// Acts on a fence that has cleared, if there is one, and returns its peer.
    pub(in crate::messenger) fn poll_fences(&mut self, t: &mut Tables) -> Option<usize> {
        let fence = self.fences.next_cleared(&mut t.peers)?;
        self.on_fence_cleared(t, fence);
        Some(fence.peer)
    }

    fn on_fence_cleared(&mut self, t: &mut Tables, Fence { peer, then, is_lost, .. }: Fence<Then>) {
        match then {
            Then::Restart(id, round) => match self.messages.get_mut(id) {
                Some(&mut Message { place: Place::Matched(op), .. }) if is_lost => {
                    self.fail(t, op, buffer_lost(t.shown(peer), None))
                }
                Some(Message { body: Body::Offered(offer), .. })
                    if !is_lost && offer.round == round =>
                {
                    offer.is_fencing = false;
                    self.advance(t, id);
                }
                _ => {}
            },
            Then::End(op) => match std::mem::replace(&mut t.ops[op].state, State::Fencing(None)) {
                State::Fencing(result) if is_lost => {
                    t.finish(op, Err(buffer_lost(t.shown(peer), result.and_then(Result::err))))
                }
                State::Fencing(Some(result)) => t.finish(op, result),
                _ => self.seek(t, op),
            },
        }
    }

    /// Parts a matched message from its receive, and leaves it on no queue. The receive ends with
    /// `error`, or without one looks for another message.
    pub(super) fn unmatch(&mut self, t: &mut Tables, id: MessageId, error: Option<Error>) {
        self.end_round(t, id);
        let message = &mut self.messages[id];
        message.parts.iter_mut().for_each(|part| *part = part.piece.into());
        message.offer().fetched = false;
        if let Place::Matched(op) = std::mem::replace(&mut message.place, Place::Claimed) {
            t.ops[op].state = State::Fencing(error.map(Err));
            self.fence(t, id, Then::End(op));
        }
    }

    /// Forgets an offer, wherever it is. A receive that had matched it is [unmatched](Self::unmatch).
    fn drop_offer(&mut self, t: &mut Tables, id: MessageId, error: Option<Error>) {
        match self.messages[id].place {
            Place::Held(handle) => drop(self.held.remove(handle)),
            Place::Claimed => {}
            Place::Matched(_) => self.unmatch(t, id, error),
        }
        if let Some(mut message) = self.messages.remove(id) {
            self.inboxes[message.source()].remove(message.offer());
        }
    }

    /// The peer is gone, and its offers with it.
    pub(in crate::messenger) fn drop_offers(&mut self, t: &mut Tables, rank: usize, error: &Error) {
        for id in self.inboxes[rank].offers.values().copied().collect::<Vec<_>>() {
            self.drop_offer(t, id, Some(error.clone()));
        }
    }

    /// Ends both the receive and the send of a message that no path can move.
    #[cold]
    pub(super) fn reject(&mut self, t: &mut Tables, id: MessageId, error: Error) {
        let (rank, offer) = (self.messages[id].source(), self.messages[id].offer());
        let error = match offer.last_fault.take() {
            Some(fault) if !error.to_string().contains(&fault.evidence) => {
                error.reworded(format!("{error}; the last try ended as {}", fault.evidence))
            }
            _ => error,
        };
        t.peers[rank]
            .connection()
            .send_value(Header::new(Kind::Reject).with_id(offer.id), &RemoteError::from(&error));
        self.drop_offer(t, id, Some(error.about(t.shown(rank))));
    }

    /// All parts have landed. Bytes fetched from a sender that may have given up meanwhile count
    /// only when it has confirmed them.
    fn conclude(&mut self, t: &mut Tables, id: MessageId) {
        let (rank, message) = (self.messages[id].source(), &mut self.messages[id]);
        let (offer, connection) = (message.offer(), t.peers[rank].connection());
        let frame = |kind| Header::new(kind).with_id(offer.id);
        let (confirm, done) = (frame(Kind::Confirm).with_round(offer.round), frame(Kind::Done));
        if offer.fetched && connection.may_have_taken_back() {
            offer.confirming = true;
            return connection.send(confirm, &[]);
        }
        self.inboxes[rank].remove(offer);
        let landed =
            message.parts.iter().max_by_key(|part| part.piece.size()).and_then(|part| part.landed);
        let path = connection
            .carrier()
            .map(|carrier| landed.filter(|&it| it != connection.path()).unwrap_or(carrier));
        connection.send(done.with_path(path.unwrap_or(connection.path()) as u8), &[]);
        let (status, place) = (message.status(path), message.place);
        self.messages.remove(id);
        if let Place::Matched(op) = place {
            t.finish(op, Ok(status));
        }
    }

    /// Handles what a sender says about its offer, which may have been received since.
    pub(in crate::messenger) fn on_frame(
        &mut self,
        t: &mut Tables,
        rank: usize,
        kind: Kind,
        header: &Header,
        body: &[u8],
    ) -> Result<(), Malformed> {
        if kind == Kind::Failed {
            let (scope, fault) = decode(body)?;
            self.on_failure(
                t,
                rank,
                Connection::path_of(header)?,
                header.move_id(),
                (scope, printable_fault(fault)),
            );
        } else if kind == Kind::Confirmed {
            if let Some((id, _)) = self.in_round(rank, header.move_id())
                && let offer = self.messages[id].offer()
                && std::mem::take(&mut offer.confirming)
            {
                offer.fetched = false;
                self.advance(t, id);
            }
        } else if let Some(&id) = self.inboxes[rank].offers.get(&header.id()) {
            // A `Withdraw`. Its value is 0 if the sender still has its buffer.
            match self.messages[id].place {
                Place::Matched(_) if header.value() == 0 => {
                    self.messages[id].offer().unwanted = true
                }
                _ => self.grant_withdrawal(t, id),
            }
        }
        Ok(())
    }

    pub(super) fn grant_withdrawal(&mut self, t: &mut Tables, id: MessageId) {
        let (rank, offer) = (self.messages[id].source(), self.messages[id].offer().id);
        self.drop_offer(t, id, None);
        t.peers[rank].connection().send(Header::new(Kind::Withdrawn).with_id(offer), &[]);
    }
}
