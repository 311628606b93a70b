//! The receiver's side of an offered message: it picks a path for each part, and the next path
//! when one fails.

use byway_proto::Malformed;
use byway_proto::frame::{Header, Kind, Ticket};
use byway_proto::path::{Memory, Path, PathSet, facts};
use byway_proto::route::{Fault, Sites};

use super::fence::Then;
use super::op::{Body, Message, Offer, Place, State};
use super::{Engine, MessageId, Verdict};
use crate::error::Error;
use crate::paths::rdma::is_window;
use crate::paths::{Event, Job, Origin, Scope, Side, decode};
use crate::report::printable_fault;

/// The most parts moving from one peer at once. It bounds every mover's queues, and keeps a CUDA
/// stream well short of the thousand entries at which it blocks its caller.
const MAX_MOVING: usize = 128;

impl Message {
    fn offer(&mut self) -> &mut Offer {
        match &mut self.body {
            Body::Offered(offer) => offer,
            Body::Here { .. } => unreachable!("only offered messages are moved"),
        }
    }
}

impl Engine {
    /// Starts as many parts of a matched message as may move, and ends it once all have landed.
    pub(super) fn advance(&mut self, rank: usize, id: MessageId) {
        while let Some(message) = self.messages.get_mut(id) {
            let (&Place::Matched(op), Body::Offered(offer)) = (&message.place, &mut message.body)
            else {
                return;
            };
            if offer.settling || offer.confirming || offer.listed {
                return;
            }
            let Some(part) = message.parts.get(offer.next) else {
                if offer.moving == 0 {
                    self.conclude(rank, id);
                }
                return;
            };
            if part.landed.is_some() || part.piece.size() == 0 {
                offer.next += 1;
                continue;
            }
            let (transfer, link) = (&self.ops[op].transfer, self.peers[rank].link());
            if link.moving >= MAX_MOVING && transfer.proving.is_none() {
                offer.listed = true;
                return link.ready.push_back(id);
            }
            let ticket = Ticket { message: offer.id, part: offer.next as u32, round: offer.round };
            let (region, proving) =
                (transfer.parts[offer.next].part(0, part.piece.size()), transfer.proving);
            let (sites, peer_address, avoid) = (
                Sites { own: region.site(), peer: part.piece.site() },
                part.piece.address(),
                part.avoid,
            );
            // A copy that this thread enqueued might wait for the stream that waits for it.
            let avoid = if is_window(region) {
                avoid.with(Path::CudaIpc).with(Path::Staged)
            } else {
                avoid
            };
            let path = match proving.map_or_else(
                || self.choose(rank, sites, region.len(), avoid),
                |path| Ok(Some(path)),
            ) {
                Ok(Some(path)) => path,
                Ok(None) => {
                    self.messages[id].offer().listed = true;
                    return self.peers[rank].link().parked.push(id);
                }
                Err(error) => return self.reject(rank, id, error),
            };
            let same_gpu = self.peers[rank].is_one_gpu(sites);
            let job = Job {
                ticket,
                region,
                peer_site: sites.peer,
                peer_address,
                same_gpu,
                proof: proving.is_some(),
            };
            let (offer, link) = (self.messages[id].offer(), self.peers[rank].link());
            offer.next += 1;
            offer.moving += 1;
            link.moving += 1;
            link.with_mover(path, |mover, post| mover.receive(job, post))
                .expect("a path is proved only if the pair has it");
        }
    }

    /// Goes on with a message that was waiting in one of its link's lists.
    pub(super) fn resume(&mut self, rank: usize, id: MessageId) {
        if let Some(message) = self.messages.get_mut(id) {
            message.offer().listed = false;
            self.advance(rank, id);
        }
    }

    /// Goes on with a message whose last round has been fenced.
    pub(super) fn restart(&mut self, rank: usize, id: MessageId, round: u32) {
        if let Some(offer) =
            self.messages.get_mut(id).map(Message::offer).filter(|offer| offer.round == round)
        {
            offer.settling = false;
            self.advance(rank, id);
        }
    }

    /// Acts on what a link's movers have reported, and fills the room that has made.
    pub(super) fn digest(&mut self, rank: usize) -> bool {
        let mut moved = false;
        loop {
            let link = self.peers[rank].link();
            if let Some(event) = link.events.pop_front() {
                self.on_event(rank, event);
            } else if let Some(id) = link.ready.pop_front_if(|_| link.moving < MAX_MOVING) {
                self.resume(rank, id);
            } else {
                return moved;
            }
            moved = true;
        }
    }

    fn on_event(&mut self, rank: usize, event: Event) {
        match event {
            Event::Landed { path, ticket, origin } => {
                let Some(id) = self.in_round(rank, ticket) else { return };
                let message = &mut self.messages[id];
                message.parts[ticket.part as usize].landed = Some(path);
                let offer = message.offer();
                offer.fetched |= origin == Origin::Fetched;
                offer.moving -= 1;
                self.peers[rank].link().moving -= 1;
                self.advance(rank, id);
            }
            Event::Weakened(path, loss) => self.on_loss(rank, path, loss),
            Event::Failed { path, side, ticket, scope, fault } => {
                let fault = fault.on_rank(self.rank);
                match side {
                    Side::Receiver => self.on_failure(rank, path, ticket, scope, fault),
                    Side::Sender => {
                        let header = Header::moving(Kind::Failed, path, ticket);
                        self.peers[rank].link().outlet.send_value(header, &(scope, fault));
                    }
                }
            }
        }
    }

    /// The matched message that a ticket is of, unless its round is over.
    fn in_round(&mut self, rank: usize, ticket: Ticket) -> Option<MessageId> {
        let id = *self.peers[rank].link().offers.get(&ticket.message)?;
        let message = &mut self.messages[id];
        let current =
            matches!(message.place, Place::Matched(_)) && message.offer().round == ticket.round;
        current.then_some(id)
    }

    #[cold]
    fn on_failure(&mut self, rank: usize, path: Path, ticket: Ticket, scope: Scope, fault: Fault) {
        let failed = self.in_round(rank, ticket).and_then(|id| {
            let message = &self.messages[id];
            let Place::Matched(op) = message.place else { return None };
            let transfer = &self.ops[op].transfer;
            let own = transfer.parts.get(ticket.part as usize)?.site();
            Some((
                id,
                Sites { own, peer: message.parts[ticket.part as usize].piece.site() },
                transfer.proving,
            ))
        });
        let Some((id, sites, proving)) = failed else {
            // The receiver managed without the sender's help, but the path is broken all the same.
            if scope == Scope::Path && facts(path).memory == Memory::Host {
                self.retire(rank, Sites::HOST, path, fault, true);
            }
            return;
        };
        if proving.is_some() {
            return self.reject(rank, id, Error::failed_proof(fault));
        }
        match scope {
            Scope::Path => self.retire(rank, sites, path, fault.clone(), true),
            Scope::Buffer => self.reporter.passed_over([self.rank, rank], path, &fault),
        }
        self.end_round(rank, id);
        let message = &mut self.messages[id];
        let part = &mut message.parts[ticket.part as usize];
        part.avoid = part.avoid.with(path);
        let offer = message.offer();
        (offer.settling, offer.last_fault) = (true, Some(Box::new(fault)));
        let (message, round) = (offer.id, offer.round);
        self.fence(rank, Side::Receiver, message, PathSet::ALL, Then::Restart(id, round));
    }

    /// Stops every move of a matched message, on both ranks.
    fn end_round(&mut self, rank: usize, id: MessageId) {
        let offer = self.messages[id].offer();
        let link = self.peers[rank].link();
        link.moving -= std::mem::take(&mut offer.moving);
        (offer.round, offer.next) = (offer.round.wrapping_add(1), 0);
        (offer.confirming, offer.settling) = (false, false);
        let message = offer.id;
        link.outlet.send(Header::new(Kind::Reset).with_id(message), &[]);
        self.stop_moves(rank, Side::Receiver, message, PathSet::ALL);
    }

    /// Parts a matched message from its receive, and leaves it on no queue. The receive ends with
    /// `error`, or without one looks for another message.
    pub(super) fn unmatch(&mut self, id: MessageId, error: Option<Error>) {
        let rank = self.messages[id].source();
        self.end_round(rank, id);
        let message = &mut self.messages[id];
        for part in &mut message.parts {
            *part = part.piece.into();
        }
        message.offer().fetched = false;
        if let Place::Matched(op) = std::mem::replace(&mut message.place, Place::Claimed) {
            let message = message.offer().id;
            self.ops[op].state = State::Fencing(error.map(Err));
            self.fence(rank, Side::Receiver, message, PathSet::ALL, Then::End(op));
        }
    }

    /// Forgets an offer, wherever it is. A receive that had matched it is [unmatched](Self::unmatch).
    pub(super) fn drop_offer(&mut self, id: MessageId, error: Option<Error>) {
        match self.messages[id].place {
            Place::Held(handle) => drop(self.held.remove(handle)),
            Place::Claimed => {}
            Place::Matched(_) => self.unmatch(id, error),
        }
        if let Some(mut message) = self.messages.remove(id) {
            self.peers[message.source()].link().forget_offer(message.offer());
        }
    }

    /// Ends both the receive and the send of a message that no path can move.
    #[cold]
    pub(super) fn reject(&mut self, rank: usize, id: MessageId, error: Error) {
        let offer = self.messages[id].offer();
        let error = match offer.last_fault.take() {
            Some(fault) if !error.to_string().contains(&fault.evidence) => {
                error.reworded(format!("{error}; the last try ended as {}", fault.evidence))
            }
            _ => error,
        };
        let reason = Verdict::from(&error);
        self.peers[rank]
            .link()
            .outlet
            .send_value(Header::new(Kind::Reject).with_id(offer.id), &reason);
        self.drop_offer(id, Some(error.about(rank)));
    }

    /// All parts have landed. Bytes fetched from a sender that may have given up meanwhile count
    /// only when it has confirmed them.
    fn conclude(&mut self, rank: usize, id: MessageId) {
        let (message, link) = (&mut self.messages[id], self.peers[rank].link());
        let offer = message.offer();
        if offer.fetched && link.must_be_wary() {
            offer.confirming = true;
            return link
                .outlet
                .send(Header::new(Kind::Confirm).with_id(offer.id).with_round(offer.round), &[]);
        }
        link.forget_offer(offer);
        let offer = offer.id;
        let largest = message.parts.iter().max_by_key(|part| part.piece.size());
        let landed = largest.and_then(|part| part.landed);
        let path = landed.filter(|&path| path != link.wire).unwrap_or(link.carrier);
        link.outlet.send(Header::new(Kind::Done).with_id(offer).with_path(path), &[]);
        let (status, place) = (message.status(link.shown.and(Some(path))), message.place);
        self.messages.remove(id);
        if let Place::Matched(op) = place {
            self.finish(op, Ok(status));
        }
    }

    /// Handles what a sender says about its offer, which may have been received since.
    pub(super) fn on_sender_frame(
        &mut self,
        rank: usize,
        kind: Kind,
        header: &Header,
        body: &[u8],
    ) -> Result<(), Malformed> {
        match kind {
            Kind::Failed => {
                let (scope, fault) = decode(body)?;
                self.on_failure(
                    rank,
                    header.path(),
                    header.ticket(),
                    scope,
                    printable_fault(fault),
                );
            }
            Kind::Confirmed => {
                if let Some(id) = self.in_round(rank, header.ticket()) {
                    let offer = self.messages[id].offer();
                    if std::mem::take(&mut offer.confirming) {
                        offer.fetched = false;
                        self.advance(rank, id);
                    }
                }
            }
            _ => {
                let Some(&id) = self.peers[rank].link().offers.get(&header.id()) else {
                    return Ok(());
                };
                let message = &mut self.messages[id];
                match message.place {
                    Place::Matched(_) if header.value() == 0 => message.offer().unwanted = true,
                    _ => self.grant_withdrawal(id),
                }
            }
        }
        Ok(())
    }

    pub(super) fn grant_withdrawal(&mut self, id: MessageId) {
        let (rank, offer) = (self.messages[id].source(), self.messages[id].offer().id);
        self.drop_offer(id, None);
        self.peers[rank].link().outlet.send(Header::new(Kind::Withdrawn).with_id(offer), &[]);
    }
}
