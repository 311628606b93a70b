//! Cuts a wire's bytes into frames, and reads each body straight to where it belongs.

use byway_proto::Malformed;
use byway_proto::frame::{Farewell, HEADER_LEN, Header, Kind};
use byway_proto::matching::Key;
use zerocopy::IntoBytes;

use super::op::State;
use super::{CONTROL, Engine, OpId};
use crate::message::Status;
use crate::paths::{Hangup, Side};
use crate::region::Region;

/// How many frames one peer may deliver before the others get a turn.
const BURST: usize = 64;

/// Where the body of the current frame goes.
#[derive(Default)]
enum Sink {
    /// The header is not whole yet.
    #[default]
    Header,
    /// Into the buffer of a posted receive.
    User(OpId, Region),
    /// Into a buffer that a mover named.
    Data(Region),
    /// Into a buffer of the pool.
    Kept(Kind, Vec<u8>),
    /// Nowhere.
    Dropped,
}

#[derive(Default)]
pub(super) struct Inlet {
    header: Header,
    sink: Sink,
    /// The bytes read of the header, and then of the body.
    got: usize,
}

impl Inlet {
    #[inline(always)]
    pub(super) fn is_between_frames(&self) -> bool {
        self.got == 0 && matches!(self.sink, Sink::Header)
    }

    /// Lets go of the buffers of an offered message.
    pub(super) fn forget(&mut self, message: u64) {
        if matches!(self.sink, Sink::Data(_)) && self.header.id() == message {
            self.sink = Sink::Dropped;
        }
    }
}

/// How a message frame from `rank` is addressed.
#[inline]
pub(super) fn key_of(rank: usize, header: &Header) -> Key {
    Key { context: header.context(), source: Some(rank as u32), tag: Some(header.value()) }
}

impl Engine {
    /// Reads and handles what a peer has sent. Returns whether any byte came.
    #[inline]
    pub(super) fn read_frames(&mut self, rank: usize) -> Result<bool, Hangup> {
        let mut moved = false;
        for _ in 0..BURST {
            let link = self.peers[rank].link();
            let Inlet { header, sink, got } = &mut link.inlet;
            if matches!(sink, Sink::Header) {
                let read = link.outlet.wire.read(&mut header.as_mut_bytes()[*got..])?;
                (link.readable, moved, *got) = (read > 0, moved || read > 0, *got + read);
                if *got < HEADER_LEN {
                    break;
                }
                *got = 0;
                self.choose_sink(rank)?;
            }
            let link = self.peers[rank].link();
            let (Inlet { header, sink, got }, wire) = (&mut link.inlet, &mut link.outlet.wire);
            let len = header.body_len();
            if *got < len {
                let read = match sink {
                    Sink::User(_, region) | Sink::Data(region) => {
                        wire.read(&mut region.bytes_mut()[*got..len])?
                    }
                    Sink::Kept(_, frame) => wire.read(&mut frame[*got..len])?,
                    Sink::Header | Sink::Dropped => {
                        self.scratch.resize(64 << 10, 0);
                        wire.read(&mut self.scratch[..(len - *got).min(64 << 10)])?
                    }
                };
                (link.readable, moved, *got) = (read > 0, moved || read > 0, *got + read);
                if *got < len {
                    break;
                }
            }
            *got = 0;
            let (header, sink) = (*header, std::mem::take(sink));
            if !self.end_frame(rank, &header, sink)? {
                break;
            }
        }
        Ok(moved)
    }

    /// Decides where the body goes, now that its header is whole.
    #[inline]
    fn choose_sink(&mut self, rank: usize) -> Result<(), Hangup> {
        let link = self.peers[rank].link();
        let header = link.inlet.header;
        let (kind, len) = (header.check()?, header.body_len());
        if matches!(kind, Kind::Eager | Kind::Bundle) && header.context() != CONTROL {
            link.credits.admit(len)?;
        }
        if kind == Kind::Eager
            && let Some((handle, id)) = self.posted.receive_for(&key_of(rank, &header))
            && let op = &mut self.ops[id]
            && let &[region] = &op.transfer.parts[..]
            && region.gpu().is_none()
            && region.len() >= len
        {
            self.posted.remove(handle);
            (op.state, link.inlet.sink) = (State::Filling(rank), Sink::User(id, region));
        } else if kind == Kind::Data {
            let landing = link.with_mover(header.path(), |mover, _| {
                mover.landing(header.ticket(), header.value(), len)
            });
            link.inlet.sink = landing.ok_or(NO_MOVER)??.map_or(Sink::Dropped, Sink::Data);
        } else {
            link.inlet.sink = Sink::Kept(kind, self.pool.take(len).map_err(Hangup::OutOfMemory)?);
        }
        Ok(())
    }

    /// Handles a whole frame. Returns whether to read on.
    #[inline]
    fn end_frame(&mut self, rank: usize, header: &Header, sink: Sink) -> Result<bool, Hangup> {
        let len = header.body_len();
        match sink {
            Sink::User(id, _) => {
                let path = self.peers[rank].link().shown;
                self.finish(id, Ok(Status { peer: rank, tag: header.value(), len, path }));
                self.return_credit(rank, header.context(), len);
                // The next message is better left on the wire until its receive is posted.
                return Ok(!self.posted.is_empty());
            }
            Sink::Data(_) => {
                let link = self.peers[rank].link();
                link.with_mover(header.path(), |mover, post| {
                    mover.landed(header.ticket(), len, post)
                });
                return Ok(!self.posted.is_empty() || self.peers[rank].link().moving > 1);
            }
            Sink::Kept(kind @ (Kind::Eager | Kind::Bundle | Kind::Offer), frame) => {
                self.on_message(rank, kind, header, frame)?
            }
            Sink::Kept(kind, frame) => {
                let handled = self.on_frame(rank, kind, header, &frame[..len]);
                self.pool.give_back(frame);
                handled?;
                // Likewise: a sender that is done is about to post the receive for the answer.
                return Ok(self.peers[rank].gone.is_none()
                    && (kind != Kind::Done || !self.posted.is_empty()));
            }
            Sink::Header | Sink::Dropped => {}
        }
        Ok(true)
    }

    fn on_frame(
        &mut self,
        rank: usize,
        kind: Kind,
        header: &Header,
        body: &[u8],
    ) -> Result<(), Malformed> {
        match kind {
            Kind::Credit => self.peers[rank].link().credits.refill(header.value()),
            Kind::ToSender | Kind::ToReceiver => {
                let side = if kind == Kind::ToSender { Side::Sender } else { Side::Receiver };
                let link = self.peers[rank].link();
                link.with_mover(header.path(), |mover, post| {
                    mover.note(side, header.ticket(), body, post)
                })
                .ok_or(NO_MOVER)?
            }
            Kind::Start
            | Kind::Reset
            | Kind::Confirm
            | Kind::Done
            | Kind::Reject
            | Kind::Withdrawn => self.on_receiver_frame(rank, kind, header, body),
            Kind::Failed | Kind::Confirmed | Kind::Withdraw => {
                self.on_sender_frame(rank, kind, header, body)
            }
            Kind::Retire | Kind::Prove => self.on_route_frame(rank, kind, header, body),
            Kind::Ping => {
                self.peers[rank].link().outlet.send(Header::new(Kind::Pong), &[]);
                Ok(())
            }
            Kind::Pong => {
                self.on_pong(rank);
                Ok(())
            }
            Kind::Goodbye => Farewell::decode(header.value()).map(|it| self.on_farewell(rank, it)),
            Kind::Eager | Kind::Bundle | Kind::Offer | Kind::Data => {
                unreachable!("{kind:?} has a sink of its own")
            }
        }
    }

    /// Takes the eager message that is being read from `rank` away from its receive, and keeps it
    /// for another.
    pub(super) fn divert_filling(&mut self, rank: usize) {
        let inlet = &mut self.peers[rank].link().inlet;
        if let Sink::User(_, region) = inlet.sink {
            // The frame's buffer must be given up in any case, so this cannot be refused.
            let len = inlet.header.body_len();
            let mut frame =
                self.pool.take(len).unwrap_or_else(|_| vec![0; len.next_power_of_two()]);
            frame[..inlet.got].copy_from_slice(&region.bytes()[..inlet.got]);
            inlet.sink = Sink::Kept(Kind::Eager, frame);
        }
    }

    /// Books an eager message as received.
    #[inline(always)]
    pub(super) fn return_credit(&mut self, rank: usize, context: u32, len: usize) {
        if let Some(link) = self.peers[rank].link.as_mut().filter(|_| context != CONTROL)
            && let Some(amount) = link.credits.release(len)
        {
            link.outlet.send(Header::new(Kind::Credit).with_value(amount), &[]);
        }
    }
}

pub(super) const NO_MOVER: Malformed = Malformed("it used a path that the pair does not have");
