//! The contract of a path that moves the parts of offered messages.

use std::any::Any;
use std::collections::VecDeque;

use byway_proto::Malformed;
use byway_proto::frame::{Header, Kind, MoveId, Side};
use byway_proto::route::{Fault, Site, Sites};
use serde::{Deserialize, Serialize};

use super::Path;
use crate::memory::{NicBuffer, Region};
use crate::nics::PortEvent;

/// One part to move, as this rank sees it.
#[derive(Clone, Copy)]
pub struct Job {
    pub id: MoveId,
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
pub enum Origin {
    /// The sender handed them over while its offer stood.
    Handed,
    /// The receiver fetched them. They count only if the sender had not given up by then.
    Fetched,
}

/// What a failure says about later moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Scope {
    /// Nothing: only this buffer needs another path.
    Buffer,
    /// The path is dead on this route.
    Path,
}

/// What the receiving half of a move has come to.
pub enum Event {
    Landed { path: Path, id: MoveId, origin: Origin },
    Failed { path: Path, id: MoveId, scope: Scope, fault: Fault },
}

/// The loss of one of the connections that a path has on a route.
pub(crate) struct Loss {
    pub sites: Sites,
    /// It was the last.
    pub is_total: bool,
    pub fault: Fault,
}

/// What a poll found, in rising order of urgency.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Activity {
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
pub enum Hold {
    Nothing,
    /// A GPU copy, which might never end.
    Gpu,
    /// A write to host memory. The buffer cannot be handed back before it ends.
    Host,
}

/// Both halves of a path, for one pair. It is called under its owner's lock, so no call blocks for longer
/// than one chunk takes, and whatever can wait for a GPU goes through the [`CopyQueue`](crate::memory::CopyQueue).
///
/// The receiver begins a move with [`MoverContext::start`] and ends it with [`MoverContext::landed`]. Either
/// half may call [`MoverContext::failed`]. The message is then stopped on both ranks, and takes the next path.
pub trait Mover: Send {
    /// Takes on the receiving half of a move.
    fn receive(&mut self, job: Job, cx: &mut MoverContext);

    /// Takes on the sending half, with the note that the receiver started it with.
    fn send(&mut self, job: Job, note: &[u8], cx: &mut MoverContext) -> Result<(), Malformed>;

    /// A note for this rank's `side` of a move, which may have been stopped since.
    fn note(
        &mut self,
        _side: Side,
        _id: MoveId,
        _note: &[u8],
        _cx: &mut MoverContext,
    ) -> Result<(), Malformed> {
        Err(Malformed("it sent a note to a path that takes none"))
    }

    /// The oldest memory that it has [named](MoverContext::receive_data) for a move is full.
    fn data_received(&mut self, _id: MoveId, _cx: &mut MoverContext) {}

    /// Does a bounded amount of work. It is called after any other call, and again until it is idle.
    fn poll(&mut self, _cx: &mut MoverContext) -> Activity {
        Activity::Idle
    }

    /// The tick that it has [asked for](MoverContext::request_tick) has come.
    fn tick(&mut self, _cx: &mut MoverContext) {}

    /// Stops this rank's `side` of every move of a message: nothing new may touch its buffers.
    fn stop(&mut self, side: Side, message: u64, cx: &mut MoverContext);

    /// What may still touch the buffers of the message's stopped moves. `peer_gone` means that
    /// the peer has died or closed.
    fn holds(&mut self, _side: Side, _message: u64, _peer_gone: bool) -> Hold {
        Hold::Nothing
    }

    /// Forgets stopped moves whose GPU copies never ended, and all that they could still write.
    fn abandon(&mut self, _side: Side, _message: u64) {}

    /// For a path that has connections of its own.
    #[expect(private_interfaces, reason = "only this crate's paths can have them")]
    fn rails(&mut self) -> Option<&mut dyn Rails> {
        None
    }
}

/// A mover's connections between NICs, of which a route can have several and lose some.
pub(crate) trait Rails: Any {
    /// Asks for a signal at the next completion. A poll must follow.
    fn arm(&mut self);

    /// Takes the signal, after which they must be armed again.
    fn clear_signal(&mut self);

    /// This rank's port and the peer's, for each that is up.
    fn names(&self, sites: Sites) -> Vec<[String; 2]>;

    /// The last loss, if the route has had more than it has.
    fn shortfall(&self, sites: Sites) -> Option<Loss>;

    /// Registers a buffer with each. Returns whether there is one, and all took it.
    fn register(&self, sites: Sites, buffer: &NicBuffer) -> bool;

    fn on_port_event(&mut self, event: &PortEvent);

    /// Ends them all, since the peer is gone.
    fn close(&mut self);
}

/// The pair's wire, as a mover uses it.
pub(crate) trait Frames {
    fn send(&mut self, header: Header, body: &[u8]);

    /// Sends borrowed bytes as `Data` frames.
    fn send_data(&mut self, header: Header, bytes: Region);

    fn wake_peer(&mut self);
}

/// Where the `Data` of a move goes, from `offset` in its part on.
pub(crate) struct Landing {
    pub path: Path,
    pub id: MoveId,
    pub offset: u64,
    pub region: Region,
}

/// What a pair's movers have left for it to act on.
#[derive(Default)]
pub(crate) struct MoverQueues {
    pub events: VecDeque<Event>,
    pub losses: VecDeque<(Path, Loss)>,
    pub landings: VecDeque<Landing>,
    /// By path.
    pub wants_tick: [bool; super::PATH_COUNT],
    scratch: Vec<u8>,
}

/// A mover's way to reach its other half, and its pair.
pub struct MoverContext<'a> {
    path: Path,
    rank: usize,
    frames: &'a mut dyn Frames,
    queues: &'a mut MoverQueues,
}

impl<'a> MoverContext<'a> {
    pub(crate) fn new(
        path: Path,
        rank: usize,
        frames: &'a mut dyn Frames,
        queues: &'a mut MoverQueues,
    ) -> Self {
        Self { path, rank, frames, queues }
    }

    fn send(&mut self, header: Header, value: &impl Serialize) {
        let mut body = std::mem::take(&mut self.queues.scratch);
        body.clear();
        self.queues.scratch =
            postcard::to_extend(value, body).expect("plain data always serialises");
        self.frames.send(header, &self.queues.scratch);
    }

    fn header(&self, kind: Kind, id: MoveId) -> Header {
        Header::moving(kind, self.path as u8, id)
    }

    /// Has the sender's half take on `job`.
    pub fn start(&mut self, job: &Job, note: &impl Serialize) {
        self.send(self.header(Kind::Start, job.id).with_value(job.region.site().0.into()), note);
    }

    /// Sends a note to the peer, which has side `to` of the move.
    pub fn note(&mut self, to: Side, id: MoveId, note: &impl Serialize) {
        let kind = if to == Side::Sender { Kind::ToSender } else { Kind::ToReceiver };
        self.send(self.header(kind, id), note);
    }

    /// Sends host bytes over the wire. They are read later, but never after a stop.
    pub fn send_data(&mut self, id: MoveId, offset: usize, bytes: Region) {
        self.frames.send_data(self.header(Kind::Data, id).with_value(offset as u64), bytes);
    }

    /// Names the host memory for the next bytes that the peer sends by [`send_data`](Self::send_data).
    /// [`Mover::data_received`] says when it is full.
    pub fn receive_data(&mut self, id: MoveId, offset: usize, region: Region) {
        self.queues.landings.push_back(Landing {
            path: self.path,
            id,
            offset: offset as u64,
            region,
        });
    }

    /// Wakes the peer if it is asleep, to see something that is no frame.
    pub fn wake_peer(&mut self) {
        self.frames.wake_peer();
    }

    /// Has [`Mover::tick`] called once, within a quarter of a second.
    pub fn request_tick(&mut self) {
        self.queues.wants_tick[self.path as usize] = true;
    }

    /// The whole part is in the receiver's buffer, and nothing more will touch it.
    pub fn landed(&mut self, id: MoveId, origin: Origin) {
        self.queues.landings.retain(|landing| landing.id != id);
        self.queues.events.push_back(Event::Landed { path: self.path, id, origin });
    }

    /// This rank's `side` cannot go on.
    pub fn failed(&mut self, side: Side, id: MoveId, (scope, fault): (Scope, Fault)) {
        let (path, fault) = (self.path, fault.on_rank(self.rank));
        match side {
            Side::Receiver => {
                self.queues.events.push_back(Event::Failed { path, id, scope, fault })
            }
            Side::Sender => self.send(self.header(Kind::Failed, id), &(scope, fault)),
        }
    }

    pub(crate) fn lost_rail(&mut self, loss: Loss) {
        self.queues.losses.push_back((self.path, loss));
    }
}
