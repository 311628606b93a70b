//! The contract between the engine and a path that moves the parts of offered messages.

use std::collections::VecDeque;

use byway_proto::Malformed;
use byway_proto::frame::{Header, Kind, Ticket};
use byway_proto::path::Path;
use byway_proto::route::{Fault, Site, Sites};
use byway_sys::cuda::Context;
use serde::{Deserialize, Serialize};

use super::Outlet;
use super::rdma::Bulk;
use crate::region::Region;

/// One half of a move.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Side {
    Sender,
    Receiver,
}

/// One part to move, as this rank sees it.
#[derive(Clone, Copy)]
pub(crate) struct Job {
    pub ticket: Ticket,
    /// This rank's buffer: never empty, and exactly as long as the part.
    pub region: Region,
    /// Where the other buffer lives.
    pub peer_site: Site,
    /// For a receiver, the part's address in the sender's process.
    pub peer_address: u64,
    /// Both buffers are on one GPU.
    pub same_gpu: bool,
    /// For a receiver: this is a proof, so use every mechanism that the path could.
    pub proof: bool,
}

/// How a part's bytes left the sender's buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    /// The sender handed them over while its offer stood.
    Handed,
    /// The receiver fetched them. They count only if the sender had not given up by then.
    Fetched,
}

/// What a failure says about later moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Scope {
    /// Nothing: only this buffer needs another path.
    Buffer,
    /// The path is dead on this route.
    Path,
}

/// What a mover tells the engine.
pub(crate) enum Event {
    Landed { path: Path, ticket: Ticket, origin: Origin },
    Failed { path: Path, side: Side, ticket: Ticket, scope: Scope, fault: Fault },
    Weakened(Path, Loss),
}

/// The loss of one of the connections that a path has on a route.
pub(crate) struct Loss {
    pub sites: Sites,
    /// It was the last.
    pub is_total: bool,
    /// The peer saw the fault.
    pub by_peer: bool,
    pub fault: Fault,
}

/// What a poll found, in rising order of urgency.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Activity {
    /// Nothing will happen until a frame arrives.
    Idle,
    /// Something is under way that the mover's descriptors will signal.
    Expecting,
    /// Something is under way that only another poll will notice.
    Waiting,
    /// Something got done.
    Moved,
}

/// What may still touch the buffer of a stopped move, in rising order of persistence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Hold {
    Nothing,
    /// A GPU copy, which might never end.
    Gpu,
    /// A write to host memory. The buffer cannot be handed back before it ends.
    Host,
}

/// Both halves of a path, for one pair. No call blocks for longer than one chunk takes.
///
/// The receiver begins a move with [`Post::start`] and ends it with [`Post::landed`]. Either half
/// may call [`Post::failed`]; the engine then stops the message on both ranks and tries the next path.
pub(crate) trait Mover: Send {
    /// Takes on the receiving half of a move.
    fn receive(&mut self, job: Job, post: &mut Post);

    /// Takes on the sending half, with the note that the receiver started it with.
    fn send(&mut self, job: Job, note: &[u8], post: &mut Post) -> Result<(), Malformed>;

    /// A note for this rank's `side` of a move, which may have been stopped since.
    fn note(
        &mut self,
        _side: Side,
        _ticket: Ticket,
        _note: &[u8],
        _post: &mut Post,
    ) -> Result<(), Malformed> {
        Err(Malformed("it sent a note to a path that takes none"))
    }

    /// The host memory for a `Data` frame, or `None` if its move has been stopped.
    fn landing(
        &mut self,
        _ticket: Ticket,
        _offset: u64,
        _len: usize,
    ) -> Result<Option<Region>, Malformed> {
        Err(Malformed("it sent data to a path that takes none"))
    }

    /// The frame that `landing` placed has arrived whole.
    fn landed(&mut self, _ticket: Ticket, _len: usize, _post: &mut Post) {}

    /// Does a bounded amount of work.
    fn poll(&mut self, _post: &mut Post) -> Activity {
        Activity::Idle
    }

    /// Stops this rank's `side` of every move of a message: nothing new may touch its buffers.
    fn stop(&mut self, side: Side, message: u64, post: &mut Post);

    /// What may still touch the buffers of the message's stopped moves. `peer_gone` means that
    /// the peer has died or closed.
    fn holds(&mut self, _side: Side, _message: u64, _peer_gone: bool) -> Hold {
        Hold::Nothing
    }

    /// Forgets stopped moves whose GPU copies never ended, and all that they could still write.
    fn abandon(&mut self, _side: Side, _message: u64) {}

    /// Slow set-up to run before the first move in `context`, off the engine's lock.
    fn preparation(&mut self, _context: &'static Context) -> Option<Box<dyn FnOnce() + Send>> {
        None
    }

    /// Whether the mover keeps something that `tend` should look at a few times a second.
    fn needs_tending(&self) -> bool {
        false
    }

    /// Releases what is no longer needed.
    fn tend(&mut self, _post: &mut Post) {}

    /// The mover, if it runs over RDMA rails.
    fn as_bulk(&mut self) -> Option<&mut Bulk> {
        None
    }

    /// This rank's port and the peer's, for each rail of a route.
    fn nics(&self, _sites: Sites) -> Vec<[String; 2]> {
        Vec::new()
    }
}

/// A mover's way to reach its other half and the engine.
pub(crate) struct Post<'a> {
    pub path: Path,
    pub outlet: &'a mut Outlet,
    pub events: &'a mut VecDeque<Event>,
}

impl Post<'_> {
    /// Has the sender's half take on `job`.
    pub(crate) fn start(&mut self, job: &Job, note: &impl Serialize) {
        let header = Header::moving(Kind::Start, self.path, job.ticket);
        self.outlet.send_value(header.with_value(job.region.site().0.into()), note);
    }

    /// Sends a note to the peer, which has side `to` of the move.
    pub(crate) fn note(&mut self, to: Side, ticket: Ticket, note: &impl Serialize) {
        let kind = match to {
            Side::Sender => Kind::ToSender,
            Side::Receiver => Kind::ToReceiver,
        };
        self.outlet.send_value(Header::moving(kind, self.path, ticket), note);
    }

    /// Sends host bytes as `Data` frames. They are read later, but never after a stop.
    pub(crate) fn data(&mut self, ticket: Ticket, offset: usize, bytes: Region) {
        self.outlet
            .stream(Header::moving(Kind::Data, self.path, ticket).with_value(offset as u64), bytes);
    }

    /// The whole part is in the receiver's buffer, and nothing more will touch it.
    pub(crate) fn landed(&mut self, ticket: Ticket, origin: Origin) {
        self.events.push_back(Event::Landed { path: self.path, ticket, origin });
    }

    pub(crate) fn weakened(&mut self, loss: Loss) {
        self.events.push_back(Event::Weakened(self.path, loss));
    }

    /// This rank's `side` cannot go on.
    pub(crate) fn failed(&mut self, side: Side, ticket: Ticket, (scope, fault): (Scope, Fault)) {
        self.events.push_back(Event::Failed { path: self.path, side, ticket, scope, fault });
    }
}

/// Reads a value that the peer sent with [`Outlet::send_value`].
pub(crate) fn decode<'a, T: Deserialize<'a>>(note: &'a [u8]) -> Result<T, Malformed> {
    postcard::from_bytes(note).map_err(|_| Malformed("a note cannot be read"))
}
