//! Matching: brings messages and receives together.

use byway_proto::Malformed;
use byway_proto::frame::{Header, Kind};
use byway_proto::manifest::{Manifest, Piece};
use byway_proto::matching::Key;
use byway_proto::route::Site;
use smallvec::smallvec;

use super::inlet::key_of;
use super::op::{Body, Message, Offer, Place, State};
use super::{CONTROL, Engine, GroupId, Interest, MessageId, OpId, Transfer};
use crate::error::{Error, ErrorKind, Result};
use crate::message::{Envelope, Part};
use crate::paths::Activity;

impl Engine {
    pub(crate) fn post_receive(&mut self, transfer: Transfer) -> OpId {
        self.read_own_messages(&transfer.key);
        let age = self.next_age();
        let id = self.new_op(transfer, Some(age), State::Fencing(None));
        self.seek(id);
        id
    }

    /// Finds a receive its message, or has it wait for one.
    #[inline]
    pub(super) fn seek(&mut self, id: OpId) {
        let op = &self.ops[id];
        let (group, key, source) = (op.transfer.group, op.transfer.key, op.transfer.peer());
        let Some(age) = op.age else {
            return self.finish(id, Err(self.claim_lapsed(source)));
        };
        if let Some((handle, message)) = self.held.message_for(&key) {
            if let Err(error) = self.check_fit(id, message) {
                return self.finish(id, Err(error));
            }
            self.held.remove(handle);
            return self.pair_up(id, message);
        }
        if let Err(error) =
            self.check_group(group, &key).and_then(|()| self.check_source(group, &key))
        {
            return self.finish(id, Err(error));
        }
        self.ops[id].state = State::Posted(self.posted.insert(key, age, id));
        if let Some(source) = source {
            self.reach(source);
        }
    }

    /// Takes in a message frame that went to no receive directly.
    pub(super) fn on_message(
        &mut self,
        rank: usize,
        kind: Kind,
        header: &Header,
        frame: Vec<u8>,
    ) -> Result<(), Malformed> {
        let (end, age) = (header.body_len(), self.next_age());
        let (user_header, parts, start) = if kind == Kind::Eager {
            (Vec::new(), smallvec![Piece::new(Site::HOST, 0, end).into()], 0)
        } else {
            let manifest = Manifest::decode(&frame[..end], kind == Kind::Bundle)?;
            let parts = manifest.pieces.iter().map(|&piece| piece.into()).collect();
            (manifest.header.to_vec(), parts, end - manifest.payload.len())
        };
        let link = self.peers[rank].link();
        let body = if kind == Kind::Offer {
            if link.offers.contains_key(&header.id()) {
                return Err(Malformed("it made one offer twice"));
            }
            let booked = (header.context() != CONTROL).then_some(end);
            if booked.is_some_and(|len| !link.offers_held.open(len)) {
                return Err(Malformed("it made more offers than its window holds"));
            }
            self.pool.give_back(frame);
            Body::Offered(Offer { id: header.id(), booked, ..Offer::default() })
        } else {
            Body::Here { frame, start, end, path: link.shown }
        };
        let key = key_of(rank, header);
        let id = self.messages.insert(Message {
            key,
            age,
            header: user_header,
            parts,
            place: Place::Claimed,
            body,
        });
        if kind == Kind::Offer {
            link.offers.insert(header.id(), id);
        }
        self.arrive(id);
        Ok(())
    }

    /// Finds a message that is on no queue its receive, or holds it for one.
    pub(super) fn arrive(&mut self, message: MessageId) {
        if let Body::Offered(Offer { unwanted: true, .. }) = self.messages[message].body {
            return self.grant_withdrawal(message);
        }
        let Message { key, age, .. } = self.messages[message];
        while let Some((handle, id)) = self.posted.receive_for(&key) {
            self.posted.remove(handle);
            match self.check_fit(id, message) {
                Ok(()) => return self.pair_up(id, message),
                Err(error) => self.finish(id, Err(error)),
            }
        }
        if self.intercept(message) {
            return;
        }
        self.messages[message].place = Place::Held(self.held.insert(key, age, message));
        self.waiters.notify(Interest::News);
    }

    fn check_fit(&self, id: OpId, message: MessageId) -> Result<()> {
        let (buffers, message) = (&self.ops[id].transfer.parts, &self.messages[message]);
        let sizes = message.parts.iter().map(|part| part.piece.size());
        let misfit =
            sizes.zip(buffers).enumerate().find(|(_, (size, buffer))| *size > buffer.len());
        let problem = match (misfit, message.parts.len()) {
            _ if self.ops[id].claim.is_some() => return Ok(()),
            (_, parts) if parts != buffers.len() => {
                format!("has {parts} parts, but the receive has {} buffers", buffers.len())
            }
            (None, _) => return Ok(()),
            (Some((_, (size, buffer))), 1) => {
                format!("has {size} bytes, but the receive's buffer holds only {}", buffer.len())
            }
            (Some((part, (size, buffer))), _) => format!(
                "has {size} bytes in part {part}, but that buffer holds only {}",
                buffer.len()
            ),
        };
        let (source, tag) = (message.source(), message.key.tag.unwrap_or_default());
        let text =
            format!("the message from rank {source} with tag {tag} {problem}; it stays queued");
        Err(Error::new(ErrorKind::BufferTooSmall, text)
            .about(source)
            .of_message(message.status(None).len))
    }

    /// Receives a message that fits and is on no queue.
    fn pair_up(&mut self, id: OpId, message_id: MessageId) {
        let message = &mut self.messages[message_id];
        if let Some(claim) = &mut self.ops[id].claim {
            (*claim, message.place) = (message_id, Place::Claimed);
            let status = message.status(None);
            return self.finish(id, Ok(status));
        }
        if let Body::Here { .. } = message.body {
            return self.deliver(id, message_id);
        }
        (self.ops[id].state, message.place) = (State::Matched(message_id), Place::Matched(id));
        let source = message.source();
        self.advance(source, message_id);
    }

    /// With every other rank gone, a receive from any source fails unless this rank has sent to
    /// itself. So those messages must have been read first.
    #[inline]
    fn read_own_messages(&mut self, key: &Key) {
        while key.source.is_none()
            && self.lost > 0
            && self.poll_peer(self.rank, true) == Activity::Moved
        {}
    }

    /// Describes the message that a receive for `key` would get, and claims it if asked to.
    pub(crate) fn probe(
        &mut self,
        group: GroupId,
        key: &Key,
        claim: bool,
    ) -> Result<Option<(MessageId, Envelope)>> {
        self.read_own_messages(key);
        let Some((handle, id)) = self.held.message_for(key) else {
            let source = key.source.map(|rank| rank as usize);
            self.probes.any = true;
            if let Some(source) = source {
                self.peers[source].awaited = true;
                self.reach(source);
            } else {
                self.any_source.note_probe(group)?;
            }
            return self
                .check_group(group, key)
                .and_then(|()| self.check_source(group, key))
                .map(|()| None);
        };
        let message = &mut self.messages[id];
        if claim {
            self.held.remove(handle);
            message.place = Place::Claimed;
        }
        Ok(Some((id, envelope_of(message))))
    }

    /// Posts a receive without buffers, which ends by claiming the message that it matches.
    pub(crate) fn post_claim(&mut self, transfer: Transfer) -> OpId {
        self.read_own_messages(&transfer.key);
        let age = self.next_age();
        let id = self.new_op(transfer, Some(age), State::Fencing(None));
        self.ops[id].claim = Some(MessageId::default());
        self.seek(id);
        id
    }

    /// The message of such a receive that has ended, which is then forgotten.
    pub(crate) fn take_claim(&mut self, id: OpId) -> Result<(MessageId, Envelope)> {
        let claim = self.ops[id].claim.unwrap_or_default();
        let source = self.take_result(id)?.peer;
        let message = self.messages.get(claim).ok_or_else(|| self.claim_lapsed(Some(source)))?;
        Ok((claim, envelope_of(message)))
    }

    /// Receives a claimed message. One that does not fit goes back to its queue.
    pub(crate) fn receive_claimed(&mut self, message: MessageId, transfer: Transfer) -> OpId {
        let id = self.new_op(transfer, None, State::Fencing(None));
        if !self.messages.contains_key(message) {
            self.seek(id);
        } else if let Err(error) = self.check_fit(id, message) {
            self.finish(id, Err(error));
            self.arrive(message);
        } else {
            self.pair_up(id, message);
        }
        id
    }

    /// Puts a claimed message back, in its old place.
    pub(crate) fn release_claim(&mut self, message: MessageId) {
        if self.messages.contains_key(message) {
            self.arrive(message);
        }
    }

    #[cold]
    fn claim_lapsed(&self, source: Option<usize>) -> Error {
        let rank = source.unwrap_or_default();
        let withdrawn = || {
            Error::new(ErrorKind::Cancelled, format!("rank {rank} took the claimed message back"))
        };
        self.check_present(rank).err().unwrap_or_else(|| withdrawn().about(rank))
    }
}

fn envelope_of(message: &Message) -> Envelope {
    let parts = message
        .parts
        .iter()
        .map(|part| Part { len: part.piece.size(), memory: part.piece.site().memory() });
    let (source, tag) = (message.source(), message.key.tag.unwrap_or_default());
    Envelope { source, tag, header: message.header.clone(), parts: parts.collect() }
}
