//! A pair's wire and its movers. This file has the frames and the sleeping, `movers` the moves, and
//! `network` what only a wire over links has.

mod movers;
mod network;
mod wire;
mod writer;

use std::collections::VecDeque;

use byway_base::error::Error;
use byway_proto::frame::Header;
use byway_proto::route::Fault;
use byway_sys::os;

pub use wire::Hangup;
pub(crate) use wire::Wire;

use crate::memory::CopyQueue;
use crate::paths::local::Direct;
use crate::paths::segment::Segments;
use crate::paths::streamed::Streamed;
use crate::paths::{Frames, InPlace, Mover, MoverQueues, PATH_COUNT, PairConfig, Path, PathSet};
use crate::poller::Watch;
use crate::proof::encode;
use writer::FrameWriter;

type Movers = [Option<Box<dyn Mover>>; PATH_COUNT];

pub struct Connection {
    writer: FrameWriter,
    eager_limit: usize,
    /// A mover can take a large message in a single copy.
    has_single_copy: bool,
    /// The wire's path. A rank's connection to itself has none, and keeps its mover under `Shm`.
    path: Path,
    /// The path that is carrying the frames: the wire's, or that of an eager link.
    carrier: Option<Path>,
    /// Reading is a system call, so a signal tells when to read.
    is_socket: bool,
    may_have_bytes: bool,
    /// The path of the eager link, if the wire has one, and whether the frames are taking it.
    eager_link: Option<(Path, bool)>,
    /// The movers that may have work.
    active: PathSet,
    /// Some mover has had connections of its own.
    has_rails: bool,
    movers: Movers,
    /// Why this rank lacks the other movers.
    unopened: Vec<(Path, Fault)>,
    queues: MoverQueues,
    segments: Option<Segments>,
    rank: usize,
}

impl Connection {
    fn over(wire: Wire, path: Path, mover: Box<dyn Mover>, rank: usize) -> Self {
        let mut movers = Movers::default();
        movers[path as usize] = Some(mover);
        Self {
            eager_limit: wire.eager_limit(false),
            has_single_copy: false,
            path,
            carrier: (!matches!(wire, Wire::Loopback(_))).then_some(path),
            is_socket: matches!(wire, Wire::Tcp(_)),
            may_have_bytes: true,
            writer: FrameWriter::new(wire),
            eager_link: None,
            active: PathSet::default(),
            has_rails: false,
            movers,
            unopened: Vec::new(),
            queues: MoverQueues::default(),
            segments: None,
            rank,
        }
    }

    /// Opens the movers among `paths` beside a wire that has been proved.
    pub(crate) fn new(wire: Wire, config: PairConfig, paths: PathSet, rank: usize) -> Self {
        let path = if matches!(wire, Wire::Tcp(_)) { Path::Tcp } else { Path::Shm };
        let mut connection = Self::over(wire, path, Box::new(Streamed::default()), rank);
        for (path, open) in paths.iter().filter_map(|path| Some((path, path.provider().open?))) {
            match open(&config) {
                Ok(mover) => connection.movers[path as usize] = Some(mover),
                // That fault is the pair's, and not one rank's.
                Err(fault) if config.process.as_ref().err() == Some(&fault) => {
                    connection.unopened.push((path, fault))
                }
                Err(fault) => connection.unopened.push((path, fault.on_rank(rank))),
            }
        }
        connection.segments = config.segments;
        connection
    }

    /// A rank's connection to itself. It needs no proof, and is on no route.
    pub(crate) fn loopback(copies: &CopyQueue, rank: usize) -> Self {
        Self::over(Wire::Loopback(VecDeque::new()), Path::Shm, Box::new(Direct::new(copies)), rank)
    }

    pub(crate) fn watch(&mut self, watch: &Watch) -> Result<(), os::Error> {
        self.in_place().map_or(Ok(()), |wire| watch.add(wire.descriptor()))
    }

    /// Ends the wire and the rails. Movers that are being fenced may still send, and nobody reads it.
    pub(crate) fn close(&mut self, watch: &Watch) {
        self.in_place().into_iter().for_each(|wire| watch.remove(wire.descriptor()));
        self.rails().for_each(|rails| rails.close());
        self.writer = FrameWriter::new(Wire::Loopback(VecDeque::new()));
        (self.is_socket, self.eager_link) = (false, None);
    }

    /// The path of the wire, and of the mover that uses it.
    pub fn path(&self) -> Path {
        self.path
    }

    /// What a status says of a message that came in frames. It is `None` for a rank's to itself.
    #[inline(always)]
    pub fn carrier(&self) -> Option<Path> {
        self.carrier
    }

    /// The longest payload that is quicker sent at once than offered.
    #[inline(always)]
    pub fn eager_limit(&self) -> usize {
        self.eager_limit
    }

    /// `best` is the path that a large message would take.
    pub(crate) fn set_eager_limit(&mut self, best: Option<Path>) {
        self.has_single_copy = best != Some(self.path);
        self.eager_limit = self.writer.wire().eager_limit(self.has_single_copy);
    }

    /// The error of a pair whose wire has ended.
    pub fn hung_up(&self, peer: usize, hangup: Hangup) -> Error {
        let wire = self.path;
        match hangup {
            Hangup::Closed => Error::peer_gone(
                peer,
                format_args!("it died or exited, and its `{wire}` connection closed"),
            ),
            _ => Error::peer_gone(peer, format_args!("on its `{wire}` connection, {hangup}")),
        }
    }

    /// Sends a frame, keeping a copy of whatever the wire does not take.
    pub fn send(&mut self, header: Header, body: &[u8]) {
        self.writer.send(header, body);
    }

    /// Sends a frame whose body is a small value.
    pub fn send_value(&mut self, header: Header, value: &impl serde::Serialize) {
        self.send(header, &encode(value));
    }

    /// Sends a frame unless the wire is full. This is how a sender feels back-pressure. A frame that is
    /// `in_one_piece` can be read [in place](Self::in_place), and another can be begun on sooner.
    #[inline(always)]
    pub fn try_send(&mut self, header: Header, body: &[u8], in_one_piece: bool) -> bool {
        self.writer.try_send(header, body, in_one_piece)
    }

    /// Whether a frame with `len` bytes of body would go straight to the wire.
    pub fn has_room(&mut self, len: usize) -> bool {
        self.writer.has_room(len)
    }

    /// Whether no earlier frame holds a new one up.
    #[inline]
    pub fn is_clear(&self) -> bool {
        self.writer.is_clear()
    }

    /// The bytes of the frames that have found the wire full.
    #[inline]
    pub fn backlog(&self) -> usize {
        self.writer.backlog()
    }

    /// Whether no mover has work, and everything has been written.
    #[inline(always)]
    pub fn is_idle(&self) -> bool {
        self.active.is_empty() && self.writer.is_empty()
    }

    /// Writes what is holding up new frames. Returns whether any byte went.
    pub fn flush(&mut self) -> bool {
        self.writer.flush()
    }

    /// Begins the next `Data` frame if the way is clear. Returns whether any byte went.
    pub fn write_data(&mut self) -> bool {
        self.writer.write_data()
    }

    /// Whether a read is worth a try without a reason to expect something.
    #[inline]
    pub fn may_have_bytes(&self) -> bool {
        self.may_have_bytes || !self.is_socket || self.eager_link.is_some()
    }

    /// Fills the start of `into`, which is not empty. Returns 0 if nothing has arrived.
    #[inline]
    pub fn read(&mut self, into: &mut [u8]) -> Result<usize, Hangup> {
        self.writer.wire().read(into).inspect(|&got| self.may_have_bytes = got > 0)
    }

    /// The wire, if its frames can be read where they lie.
    #[inline(always)]
    pub fn in_place(&mut self) -> Option<&mut InPlace> {
        self.writer.wire().in_place()
    }

    /// Asks the movers' descriptors for a signal. A poll must follow.
    pub fn arm_movers(&mut self) {
        self.rails().for_each(|rails| rails.arm());
    }

    /// Asks the wire for a signal at the next bytes, and at any progress in writing if there is something
    /// to write or the caller `is_sending`. Returns false if it is time to poll again. What the peer does
    /// during the call may go unsignalled, so it must be repeated a moment later before a long sleep.
    pub fn arm(&mut self, is_sending: bool) -> bool {
        let is_blocked = is_sending || !self.writer.is_empty();
        let is_armed = self.writer.wire().arm(is_blocked);
        self.may_have_bytes |= !is_armed;
        is_armed
    }

    pub fn disarm(&mut self) {
        self.in_place().into_iter().for_each(InPlace::disarm);
    }

    /// One of its descriptors is readable. A thread that sleeps on them must get the signal too, since it
    /// has to ask for the next.
    pub fn on_signal(&mut self, has_sleeper: bool) {
        let clears = self.has_rails && !has_sleeper;
        self.may_have_bytes = true;
        match self.writer.wire() {
            Wire::Shm(wire) => wire.on_signal(),
            Wire::Tcp(wire) => {
                wire.stream().look_everywhere();
                if clears {
                    wire.clear_signal();
                }
            }
            Wire::Loopback(_) => {}
        }
        self.rails().filter(|_| clears).for_each(|rails| rails.clear_signal());
    }
}
