//! The receiver's side of a message. This file brings messages and receives together, and `offers`
//! moves those that have only been offered.

mod delivery;
mod message;
mod offers;
mod pool;

use byway_base::clock::Instant;
use byway_base::error::{Error, ErrorKind, Result};
use byway_proto::Malformed;
use byway_proto::frame::{Header, Kind, Side};
use byway_proto::manifest::{Manifest, Piece};
use byway_proto::matching::{Key, Queue};
use byway_proto::route::Site;
use byway_transport::Hangup;
use byway_transport::memory::{Copiers, CopyQueue};
use slotmap::SlotMap;
use smallvec::smallvec;

use super::fence::{Fences, buffer_lost};
use crate::frame_reader::Sink;
use crate::group::{GroupId, Space};
use crate::message::Envelope;
use crate::op::{MessageId, Op, OpId, State, Transfer};
use crate::tables::Tables;
use crate::waiters::Interest;
use delivery::Delivery;
use message::{Body, Message, Offer, Place};
use offers::{Inbox, Then};
use pool::Pool;

pub(super) struct Receiver {
    messages: SlotMap<MessageId, Message>,
    /// The receives that wait for messages, and the messages that wait for receives.
    posted: Queue<OpId>,
    held: Queue<MessageId>,
    /// Counts both, to order them.
    age: u64,
    /// By rank.
    inboxes: Vec<Inbox>,
    fences: Fences<Then>,
    deliveries: Vec<(OpId, MessageId, Delivery)>,
    copiers: Copiers,
    pool: Pool,
    /// A program's message that does not fit its receive is dropped, as in MPI. Otherwise it stays queued.
    drops_misfits: bool,
}

/// How a message frame from `rank` is addressed.
#[inline]
fn key_of(rank: usize, header: &Header) -> Key {
    Key { context: header.context(), source: Some(rank as u32), tag: Some(header.value()) }
}

impl Receiver {
    pub(super) fn new(copies: &CopyQueue) -> Self {
        let (messages, posted, held, age, inboxes, deliveries, pool) = Default::default();
        let (fences, copiers) = (Fences::new(Side::Receiver), Copiers::new(copies));
        Self {
            messages,
            posted,
            held,
            age,
            inboxes,
            fences,
            deliveries,
            copiers,
            pool,
            drops_misfits: false,
        }
    }

    pub(super) fn drop_misfits(&mut self) {
        self.drops_misfits = true;
    }

    /// Fails a receive that its message does not fit. Returns whether the message is to be dropped.
    #[cold]
    fn fail_misfit(&self, t: &mut Tables, op: OpId, error: &Error) -> bool {
        let drops = self.drops_misfits && t.ops[op].transfer.space() == Some(Space::Messages);
        let fate = if drops { "it is dropped" } else { "it stays queued" };
        t.finish(op, Err(error.reworded(format!("{error}; {fate}"))));
        drops
    }

    pub(super) fn grow(&mut self, size: usize) {
        self.inboxes.resize_with(size, Inbox::default);
    }

    #[inline(always)]
    pub(super) fn has_posted(&self) -> bool {
        !self.posted.is_empty()
    }

    #[inline(always)]
    pub(super) fn has_held(&self) -> bool {
        !self.held.is_empty()
    }

    /// Whether an older receive or message comes first for this key.
    #[inline(always)]
    pub(super) fn has_older(&mut self, key: &Key) -> bool {
        (self.has_posted() || self.has_held())
            && (self.posted.receive_for(key).is_some() || self.held.message_for(key).is_some())
    }

    /// Whether no buffer is waiting to be safe.
    #[inline(always)]
    pub(super) fn is_fenced(&self) -> bool {
        self.fences.is_empty() && self.deliveries.is_empty()
    }

    pub(super) fn source_of(&self, message: MessageId) -> usize {
        self.messages[message].source()
    }

    /// With `claims` the receive has no buffers, and ends by claiming the message that it matches.
    pub(super) fn post(&mut self, t: &mut Tables, transfer: Transfer, claims: bool) -> OpId {
        self.age += 1;
        let id = t.new_op(transfer, Some(self.age), State::Fencing(None));
        t.ops[id].claim = claims.then(MessageId::default);
        self.seek(t, id);
        id
    }

    /// Finds a receive its message, or has it wait for one.
    #[inline]
    fn seek(&mut self, t: &mut Tables, id: OpId) {
        let op = &t.ops[id];
        let (group, key, source) = (op.transfer.group, op.transfer.key, op.transfer.peer());
        let Some(age) = op.age else {
            return t.finish(id, Err(claim_lapsed(t, source.unwrap_or_default())));
        };
        if let Some((handle, message)) = self.held.message_for(&key) {
            if let Err(error) = check_fit(t, op, &self.messages[message]) {
                if self.fail_misfit(t, id, &error) {
                    self.held.remove(handle);
                    self.discard(t, message, error);
                }
                return;
            }
            self.held.remove(handle);
            return self.pair_up(t, id, message);
        } else if let Err(error) = t.check_source(group, &key) {
            return t.finish(id, Err(error));
        }
        t.ops[id].state = State::Posted(self.posted.insert(key, age, id));
        source.into_iter().for_each(|source| t.peers.dial(source));
    }

    /// Where the body of any frame but `Data` is to go: if possible, straight to a receive.
    #[inline(always)]
    pub(super) fn sink_for(
        &mut self,
        t: &mut Tables,
        rank: usize,
        kind: Kind,
        header: &Header,
    ) -> Result<Sink, Hangup> {
        let len = header.body_len();
        if kind == Kind::Eager
            && let Some((handle, id)) = self.posted.receive_for(&key_of(rank, header))
            && let op = &mut t.ops[id]
            && let &[region] = &op.transfer.parts[..]
            && region.gpu().is_none()
            && region.len() >= len
        {
            self.posted.remove(handle);
            op.state = State::Filling(rank);
            return Ok(Sink::User(id, region));
        }
        Ok(Sink::Kept(kind, self.pool.take(len).map_err(Hangup::OutOfMemory)?))
    }

    /// Takes back the buffer of a frame that was kept.
    #[inline]
    pub(super) fn recycle(&mut self, frame: Vec<u8>) {
        self.pool.give_back(frame);
    }

    /// Takes in a message frame that went to no receive directly.
    pub(super) fn on_message(
        &mut self,
        t: &mut Tables,
        rank: usize,
        kind: Kind,
        header: &Header,
        frame: Vec<u8>,
    ) -> Result<(), Malformed> {
        let (key, end) = (key_of(rank, header), header.body_len());
        let (user_header, parts, start) = if kind == Kind::Eager {
            (Vec::new(), smallvec![Piece::new(Site::HOST, 0, end).into()], 0)
        } else {
            let manifest = Manifest::decode(&frame[..end], kind == Kind::Bundle)?;
            let parts = manifest.pieces.iter().map(|&piece| piece.into()).collect();
            (manifest.header.to_vec(), parts, end - manifest.payload.len())
        };
        let body = if kind == Kind::Offer {
            self.pool.give_back(frame);
            Body::Offered(self.inboxes[rank].book(header)?)
        } else {
            Body::Here { frame, start, end, path: t.peers[rank].connection().carrier() }
        };
        self.age += 1;
        let id = self.messages.insert(Message {
            key,
            age: self.age,
            header: user_header,
            parts,
            place: Place::Claimed,
            body,
        });
        if kind == Kind::Offer {
            self.inboxes[rank].add(header.id(), id);
        }
        self.arrive(t, id);
        Ok(())
    }

    /// Finds a message that is on no queue its receive, or holds it for one.
    fn arrive(&mut self, t: &mut Tables, id: MessageId) {
        if let Body::Offered(Offer { unwanted: true, .. }) = self.messages[id].body {
            return self.grant_withdrawal(t, id);
        }
        let Message { key, age, .. } = self.messages[id];
        while let Some((handle, op)) = self.posted.receive_for(&key) {
            self.posted.remove(handle);
            match check_fit(t, &t.ops[op], &self.messages[id]) {
                Ok(()) => return self.pair_up(t, op, id),
                Err(error) if self.fail_misfit(t, op, &error) => return self.discard(t, id, error),
                Err(_) => {}
            }
        }
        let message = &mut self.messages[id];
        if let Some((group, Space::Notices)) = GroupId::of(key.context) {
            t.groups.push_notice(group, message.source(), std::mem::take(&mut message.header));
            self.discard(t, id, Error::new(ErrorKind::Cancelled, "the notice was read"));
        } else if let Some(error) = t.groups.refusal(key.context) {
            self.discard(t, id, error);
        } else {
            message.place = Place::Held(self.held.insert(key, age, id));
            t.waiters.notify(Interest::News);
        }
    }

    /// Forgets the held messages that will never be received.
    pub(super) fn discard_refused(&mut self, t: &mut Tables) {
        let refused = self.messages.iter().filter_map(|(id, message)| match message.place {
            Place::Held(handle) => Some((id, handle, t.groups.refusal(message.key.context)?)),
            _ => None,
        });
        for (id, handle, error) in refused.collect::<Vec<_>>() {
            self.held.remove(handle);
            self.discard(t, id, error);
        }
    }

    /// Forgets a message that is on no queue. If its sender still waits, it gets the error.
    fn discard(&mut self, t: &mut Tables, id: MessageId, error: Error) {
        self.messages[id].place = Place::Claimed;
        match self.messages[id].body {
            Body::Offered(_) => self.reject(t, id, error),
            Body::Here { .. } => self.remove_eager(t, id),
        }
    }

    #[inline]
    fn remove_eager(&mut self, t: &mut Tables, id: MessageId) {
        if let Some(Message { key, body: Body::Here { frame, end, .. }, .. }) =
            self.messages.remove(id)
        {
            self.pool.give_back(frame);
            t.peers[key.source.unwrap_or_default() as usize].return_credit(key.context, end);
        }
    }

    /// Receives a message that fits and is on no queue.
    fn pair_up(&mut self, t: &mut Tables, op: OpId, id: MessageId) {
        let message = &mut self.messages[id];
        if let Some(claim) = &mut t.ops[op].claim {
            (*claim, message.place) = (id, Place::Claimed);
            t.finish(op, Ok(message.status(None)));
        } else if let Body::Offered(_) = message.body {
            (t.ops[op].state, message.place) = (State::Matched(id), Place::Matched(op));
            self.advance(t, id);
        } else {
            (t.ops[op].state, message.place) = (State::Fencing(None), Place::Claimed);
            (0..message.parts.len()).for_each(|at| _ = t.ops[op].transfer.turn_to_mirror(at));
            self.deliver(t, op, id, Delivery::default());
        }
    }

    /// Takes a delivery a step further, and keeps it if it needs more. Returns whether it is over.
    #[inline]
    fn deliver(&mut self, t: &mut Tables, op: OpId, id: MessageId, mut delivery: Delivery) -> bool {
        let message = &mut self.messages[id];
        let source = message.source();
        let error = match (
            delivery.step(message, &t.ops[op].transfer.parts, &mut self.copiers),
            &t.ops[op].state,
        ) {
            (Some(Ok(())), _) => {
                let Body::Here { path, .. } = message.body else { unreachable!("it has arrived") };
                t.finish(op, Ok(message.status(path)));
                self.remove_eager(t, id);
                return true;
            }
            (Some(Err(error)), _) => {
                let source = t.shown(source);
                let text = format!("the message from rank {source} stays queued, since {error}");
                Error::new(ErrorKind::Gpu, text).about(source)
            }
            (None, State::Fencing(Some(Err(why)))) if delivery.abandon_if_stuck(message) => {
                buffer_lost(t.shown(source), Some(why.clone()))
            }
            (None, _) => {
                self.deliveries.push((op, id, delivery));
                return false;
            }
        };
        t.finish(op, Err(error));
        self.arrive(t, id);
        true
    }

    /// Returns whether any has ended.
    pub(super) fn poll_deliveries(&mut self, t: &mut Tables) -> bool {
        // Backwards, since one that goes on is put back at the end.
        (0..self.deliveries.len()).rev().fold(false, |any, at| {
            let (op, id, delivery) = self.deliveries.swap_remove(at);
            self.deliver(t, op, id, delivery) | any
        })
    }

    pub(super) fn release_copiers(&mut self) {
        self.copiers.clear();
    }

    pub(super) fn tick(&mut self, now: Instant, is_blocked: bool) {
        self.fences.tick(now, is_blocked);
        self.deliveries.iter_mut().for_each(|(.., delivery)| delivery.tick(now, is_blocked));
    }

    /// Ends a receive with `error` as soon as its buffers are safe. Its message stays receivable.
    pub(super) fn fail(&mut self, t: &mut Tables, id: OpId, error: Error) {
        match t.ops[id].state {
            State::Posted(handle) => drop(self.posted.remove(handle)),
            State::Filling(source) => {
                // The receive's buffer must be given up in any case, so this cannot be refused.
                let allocate =
                    |len| self.pool.take(len).unwrap_or_else(|_| vec![0; len.next_power_of_two()]);
                t.peers[source].reader().0.divert(allocate);
            }
            State::Matched(message) => {
                self.unmatch(t, message, Some(error));
                return self.arrive(t, message);
            }
            _ => unreachable!("it is a receive that has no result"),
        }
        t.finish(id, Err(error));
    }

    /// Describes the message that a receive for `key` would get, and claims it if asked to.
    pub(super) fn probe(&mut self, key: &Key, claims: bool) -> Option<(MessageId, Envelope)> {
        let (handle, id) = self.held.message_for(key)?;
        if claims {
            self.held.remove(handle);
            self.messages[id].place = Place::Claimed;
        }
        Some((id, self.messages[id].envelope()))
    }

    /// The message of a receive that claims and has ended, which is then forgotten.
    pub(super) fn take_claim(&mut self, t: &mut Tables, op: OpId) -> Result<(MessageId, Envelope)> {
        let id = t.ops[op].claim.unwrap_or_default();
        let source = t.ops.take_result(op)?.peer;
        Ok((id, self.messages.get(id).ok_or_else(|| claim_lapsed(t, source))?.envelope()))
    }

    /// Receives a claimed message. One that does not fit goes back to its queue.
    pub(super) fn receive_claimed(
        &mut self,
        t: &mut Tables,
        id: MessageId,
        transfer: Transfer,
    ) -> OpId {
        let op = t.new_op(transfer, None, State::Fencing(None));
        match self.messages.get(id).map(|message| check_fit(t, &t.ops[op], message)) {
            None => self.seek(t, op),
            Some(Ok(())) => self.pair_up(t, op, id),
            Some(Err(error)) if self.fail_misfit(t, op, &error) => self.discard(t, id, error),
            Some(Err(_)) => self.arrive(t, id),
        }
        op
    }

    /// Puts a claimed message back, in its old place.
    pub(super) fn release_claim(&mut self, t: &mut Tables, id: MessageId) {
        if self.messages.contains_key(id) {
            self.arrive(t, id);
        }
    }
}

fn check_fit(t: &Tables, op: &Op, message: &Message) -> Result<()> {
    let buffers = &op.transfer.parts;
    let sizes = message.parts.iter().map(|part| part.piece.size());
    let misfit = sizes.zip(buffers).enumerate().find(|(_, (size, buffer))| *size > buffer.len());
    let problem = match (misfit, message.parts.len()) {
        _ if op.claim.is_some() => return Ok(()),
        (_, parts) if parts != buffers.len() => {
            format!("has {parts} parts, but the receive has {} buffers", buffers.len())
        }
        (None, _) => return Ok(()),
        (Some((_, (size, buffer))), 1) => {
            format!("has {size} bytes, but the receive's buffer holds only {}", buffer.len())
        }
        (Some((part, (size, buffer))), _) => {
            format!("has {size} bytes in part {part}, but that buffer holds only {}", buffer.len())
        }
    };
    let (source, tag) = (t.shown(message.source()), message.key.tag.unwrap_or_default());
    let text = format!("the message from rank {source} with tag {tag} {problem}");
    Err(Error::new(ErrorKind::BufferTooSmall, text)
        .about(source)
        .of_message(message.status(None).len, tag))
}

#[cold]
fn claim_lapsed(t: &Tables, source: usize) -> Error {
    let shown = t.shown(source);
    let withdrawn =
        || Error::new(ErrorKind::Cancelled, format!("rank {shown} took the claimed message back"));
    t.peers.check_present(source).err().unwrap_or_else(|| withdrawn().about(shown))
}
