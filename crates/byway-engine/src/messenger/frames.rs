//! Reads a peer's frames, and gives each to the part that it is for.

use byway_proto::Malformed;
use byway_proto::frame::{Goodbye, Header, Kind, Side};
use byway_transport::Hangup;

use super::Messenger;
use crate::frame_reader::Sink;
use crate::message::Status;

/// How many frames one peer may deliver before the others get a turn.
const BURST: usize = 64;
/// The most bytes of frames, and the most notices, that may wait for room on the wire of a peer that is still sending.
/// Either is well above the answers to a whole window of offers, or to a question in each of a rank's groups.
const MOST_BACKLOG: usize = 128 << 20;
const MOST_NOTICES: usize = 1 << 17;

impl Messenger {
    /// Returns whether any byte came.
    #[inline]
    pub(super) fn read_frames(&mut self, rank: usize) -> Result<bool, Hangup> {
        let mut moved = false;
        for _ in 0..BURST {
            let (reader, connection) = self.tables.peers[rank].reader();
            if !reader.is_in_body() {
                let Some(header) = reader.read_header(connection, &mut moved)? else { break };
                let sink = self.choose_sink(rank, &header)?;
                self.tables.peers[rank].reader().0.set_sink(sink);
            }
            let (reader, connection) = self.tables.peers[rank].reader();
            let Some((header, sink)) = reader.read_body(connection, &mut moved)? else { break };
            if !self.end_frame(rank, &header, sink)? {
                break;
            }
        }
        Ok(moved)
    }

    #[inline(always)]
    fn choose_sink(&mut self, rank: usize, header: &Header) -> Result<Sink, Hangup> {
        let kind = header.check()?;
        match kind {
            Kind::Data => return Ok(Sink::Mover),
            Kind::Eager | Kind::Bundle => {
                self.tables.peers[rank].admit(header.context(), header.body_len())?
            }
            _ => {}
        }
        self.receiver.sink_for(&mut self.tables, rank, kind, header)
    }

    /// Handles a whole frame. Returns whether to read on.
    #[inline]
    fn end_frame(&mut self, rank: usize, header: &Header, sink: Sink) -> Result<bool, Hangup> {
        if let Sink::Kept(..) = sink {
            self.check_backlog(rank)?;
        }
        let (t, len) = (&mut self.tables, header.body_len());
        Ok(match sink {
            Sink::User(id, _) => {
                let path = t.peers[rank].connection().carrier();
                t.finish(id, Ok(Status { peer: rank, tag: header.value(), len, path }));
                t.peers[rank].return_credit(header.context(), len);
                // The next message is better left on the wire until its receive is posted.
                self.receiver.has_posted()
            }
            Sink::Mover => self.receiver.has_posted() || self.receiver.parts_moving(rank) > 1,
            Sink::Kept(kind @ (Kind::Eager | Kind::Bundle | Kind::Offer), frame) => {
                self.receiver.on_message(t, rank, kind, header, frame)?;
                true
            }
            Sink::Kept(kind, frame) => {
                let handled = self.on_frame(rank, kind, header, &frame[..len]);
                self.receiver.recycle(frame);
                handled?;
                // Likewise: a sender that is done is about to post the receive for the answer.
                self.tables.peers[rank].gone().is_none()
                    && (kind != Kind::Done || self.receiver.has_posted())
            }
        })
    }

    /// Many frames are answered, so a peer that only writes could fill this rank's memory.
    #[inline]
    fn check_backlog(&mut self, rank: usize) -> Result<(), Malformed> {
        let backlog = self.tables.peers[rank].connection().backlog();
        if backlog > MOST_BACKLOG || self.sender.queued_notices(rank) > MOST_NOTICES {
            return Err(Malformed("it goes on asking, and does not read the answers"));
        }
        Ok(())
    }

    fn on_frame(
        &mut self,
        rank: usize,
        kind: Kind,
        header: &Header,
        body: &[u8],
    ) -> Result<(), Malformed> {
        let t = &mut self.tables;
        let peer = &mut t.peers[rank];
        match kind {
            Kind::Credit => peer.credits().refill(header.value())?,
            Kind::ToSender => peer.connection().on_note(Side::Sender, header, body)?,
            Kind::ToReceiver => peer.connection().on_note(Side::Receiver, header, body)?,
            Kind::Start
            | Kind::Reset
            | Kind::Confirm
            | Kind::Done
            | Kind::Reject
            | Kind::Withdrawn => self.sender.on_frame(t, rank, kind, header, body)?,
            Kind::Failed | Kind::Confirmed | Kind::Withdraw => {
                self.receiver.on_frame(t, rank, kind, header, body)?
            }
            Kind::Retire | Kind::Prove => peer.pair().on_route_frame(kind, header, body)?,
            Kind::Ping => peer.connection().send(Header::new(Kind::Pong), &[]),
            Kind::Pong => peer.on_pong(),
            Kind::Goodbye => self.on_goodbye(rank, Goodbye::decode(header.value())?),
            Kind::Eager | Kind::Bundle | Kind::Offer | Kind::Data => {
                unreachable!("{kind:?} has a sink of its own")
            }
        }
        Ok(())
    }
}
