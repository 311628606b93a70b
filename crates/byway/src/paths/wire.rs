//! What carries a pair's frames, and the mover that sends whole parts over it.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::os::fd::BorrowedFd;

use byway_proto::Malformed;
use byway_proto::frame::{Header, Ticket};
use zerocopy::IntoBytes;

use super::mover::{Job, Mover, Origin, Post, Side};
use super::rdma::Lane;
use super::tcp::Connection;
use crate::memory::OutOfMemory;
use crate::region::Region;

/// Why nothing more will come from a wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Hangup {
    /// The other end was closed.
    Closed,
    Broken(byway_sys::os::Error),
    Malformed(Malformed),
    /// Replays do not get past the same bytes.
    Corrupted,
    /// This rank has no room for a frame.
    OutOfMemory(OutOfMemory),
}

impl From<Malformed> for Hangup {
    fn from(malformed: Malformed) -> Self {
        Self::Malformed(malformed)
    }
}

impl std::fmt::Display for Hangup {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Closed => f.write_str("its connection closed"),
            Self::Broken(error) => write!(f, "{error}"),
            Self::Corrupted => f.write_str(
                "the network changes the same bytes however often they are sent, so they never pass their checksum",
            ),
            Self::OutOfMemory(lack) => write!(f, "this rank ran {}", crate::Error::from(*lack)),
            Self::Malformed(what) => write!(f, "it broke the protocol: {what}"),
        }
    }
}

/// The eager message that a caller is waiting for.
pub(crate) struct Wanted {
    pub context: u32,
    pub tag: Option<u64>,
    /// It is worth spinning for a few microseconds.
    pub patient: bool,
}

impl Wanted {
    #[inline(always)]
    pub(super) fn is(&self, header: &Header) -> bool {
        header.is_eager()
            && header.context() == self.context
            && self.tag.is_none_or(|tag| tag == header.value())
    }
}

/// A message's tag and length, or nothing, in two registers.
#[derive(Clone, Copy)]
pub(crate) struct Catch(pub u64, pub usize);

impl Catch {
    pub(super) const NONE: Self = Self(0, usize::MAX);

    #[inline(always)]
    pub(crate) fn found(self) -> Option<(u64, usize)> {
        (self.1 != Self::NONE.1).then_some((self.0, self.1))
    }
}

/// A whole frame that is still on its wire.
pub(crate) struct Sight {
    pub header: Header,
    /// Readable until the wire is next read or dropped. A faulty peer could change the bytes, so they
    /// may only be copied out.
    pub body: *const u8,
}

/// What is about to be done with a wire's next frame.
#[derive(Clone, Copy)]
pub(crate) enum Soon {
    /// With a body of this length.
    Write(usize),
    ReadHeader,
    ReadBody,
}

/// An ordered stream of bytes each way. No call blocks.
pub(crate) trait Wire: Send {
    /// Takes as much of `head`, then `body`, as there is room for, and returns how much that was.
    /// A wire that has failed takes nothing; `read` reports it, after all that had arrived.
    fn write(&mut self, head: &[u8], body: &[u8]) -> usize;

    /// Fills the start of `into`, which is not empty. Returns 0 if nothing has arrived.
    fn read(&mut self, into: &mut [u8]) -> Result<usize, Hangup>;

    /// [`write`](Self::write) for a whole frame, unless it [has no room](Self::has_room).
    fn write_frame(&mut self, header: &Header, body: &[u8]) -> usize {
        if self.has_room(body.len()) { self.write(header.as_bytes(), body) } else { 0 }
    }

    /// [`write`](Self::write) for a body that the wire may go on reading until the peer has had it,
    /// or until its message is [called in](Self::call_in).
    fn lend(&mut self, head: &[u8], body: Region, _message: u64) -> usize {
        self.write(head, body.bytes())
    }

    /// Lets go of what was lent of a message.
    fn call_in(&mut self, _message: u64) {}

    /// Between frames: takes the next one if it is wanted, has arrived whole and fits `into`. This
    /// is only a short cut, and any wire may decline it.
    fn catch(&mut self, _wanted: &Wanted, _into: &mut [u8]) -> Catch {
        Catch::NONE
    }

    /// [`write_frame`](Self::write_frame) for a frame that its reader will want to
    /// [look at](Self::look) whole, rather than to begin on early.
    fn write_in_one_piece(&mut self, header: &Header, body: &[u8]) -> usize {
        self.write_frame(header, body)
    }

    /// Between frames: shows the next one, unchecked, if it lies in memory in one piece. If `patient`
    /// it spins for a few microseconds. Any wire may decline this too.
    fn look(&mut self, _patient: bool) -> Option<Sight> {
        None
    }

    /// Goes past the frame that `look` has just shown.
    fn pass(&mut self) {}

    /// A hint, which changes nothing but the CPU's caches.
    fn expect(&mut self, _what: Soon) {}

    /// False if a frame with `len` bytes of body would certainly not be taken whole.
    fn has_room(&mut self, _len: usize) -> bool {
        true
    }

    /// The longest payload that is quicker sent at once than offered, given whether a mover
    /// could take it in a single copy.
    fn eager_limit(&self, single_copy: bool) -> usize;

    /// Whether `read` is a system call. Then a signal tells when to read and to push.
    fn is_socket(&self) -> bool {
        false
    }

    /// What to sleep on, unless the wire has its own descriptors watched.
    fn descriptor(&self) -> Option<BorrowedFd<'_>>;

    /// The descriptor was found readable.
    fn signalled(&mut self) {}

    /// Asks for the descriptor to signal the next bytes, and any progress in writing if `blocked`. Returns
    /// false if it is already time to poll again. What the peer does during the call may go
    /// unsignalled, so it must be repeated a moment later before a long sleep.
    fn arm(&mut self, _blocked: bool) -> bool {
        true
    }

    /// Wakes the peer if it is asleep, to see something that is no frame.
    fn nudge(&mut self) {}

    /// Undoes `arm`.
    fn disarm(&mut self) {}

    // The rest is for a wire that runs over links, which can fail.

    /// How many bytes it has taken.
    fn written(&self) -> u64 {
        0
    }

    /// How many of them have left this host. If none are leaving, all count, since a wait would be in vain.
    fn departed(&mut self) -> u64 {
        u64::MAX
    }

    /// How many of them the peer has read.
    fn acknowledged(&self) -> u64 {
        u64::MAX
    }

    /// Whether all of them have reached the peer's host.
    fn has_arrived(&mut self) -> bool {
        true
    }

    /// Whether it holds bytes that it has taken and not sent.
    fn is_sending(&self) -> bool {
        false
    }

    /// Sends more of those. Returns whether any went.
    fn push(&mut self) -> bool {
        false
    }

    /// Tries every link, and asks the peer to acknowledge what it has.
    fn poke(&mut self) {}

    /// Whether `tick` is to be called, every [`TICK`](byway_proto::braid::TICK).
    fn needs_ticks(&self) -> bool {
        false
    }

    fn tick(&mut self) {}

    /// Takes another link.
    fn attach(&mut self, _connection: Connection) -> Result<(), byway_sys::os::Error> {
        Err(byway_sys::os::Error { call: "attaching a link", errno: rustix::io::Errno::NOTSUP })
    }

    /// Takes a lane as its express link. Both ranks know it by `number`.
    fn attach_lane(&mut self, _lane: Box<Lane>, _number: u32) {}

    /// `None` without a lane, and otherwise whether the frames are taking it yet.
    fn lane(&self) -> Option<bool> {
        None
    }

    /// Takes the lane's signal, after which it must be armed again.
    fn silence(&mut self) {}

    /// Grows whenever the peer has read or written some of the stream.
    fn crossed(&self) -> u64 {
        0
    }

    /// The peer is exiting, so when the links end it has.
    fn expect_end(&mut self) {}

    /// Whether it has no link.
    fn is_cut_off(&self) -> bool {
        false
    }

    /// The peer's address on each link that is up.
    fn links(&self) -> Vec<IpAddr> {
        Vec::new()
    }
}

/// Moves parts as `Data` frames, read from one user buffer and into the other.
#[derive(Default)]
pub(crate) struct Streamed {
    /// Each with the bytes that have arrived.
    incoming: VecDeque<(Job, usize)>,
}

impl Streamed {
    fn find(&self, ticket: Ticket) -> Option<usize> {
        self.incoming.iter().position(|(job, _)| job.ticket == ticket)
    }
}

impl Mover for Streamed {
    fn receive(&mut self, job: Job, post: &mut Post) {
        post.start(&job, &());
        self.incoming.push_back((job, 0));
    }

    fn send(&mut self, job: Job, _note: &[u8], post: &mut Post) -> Result<(), Malformed> {
        if job.region.gpu().is_some() {
            return Err(Malformed("it asked for GPU memory over a host path"));
        }
        post.data(job.ticket, 0, job.region);
        Ok(())
    }

    fn landing(
        &mut self,
        ticket: Ticket,
        offset: u64,
        len: usize,
    ) -> Result<Option<Region>, Malformed> {
        let Some((job, arrived)) = self.find(ticket).map(|at| &self.incoming[at]) else {
            return Ok(None);
        };
        let region = job.region.part(*arrived, len);
        if offset != *arrived as u64 || region.len() != len {
            return Err(Malformed("data lies outside its buffer"));
        }
        Ok(Some(region))
    }

    fn landed(&mut self, ticket: Ticket, len: usize, post: &mut Post) {
        let Some(at) = self.find(ticket) else { return };
        let (job, arrived) = &mut self.incoming[at];
        *arrived += len;
        if *arrived == job.region.len() {
            self.incoming.remove(at);
            post.landed(ticket, Origin::Handed);
        }
    }

    fn stop(&mut self, side: Side, message: u64, _post: &mut Post) {
        if side == Side::Receiver {
            self.incoming.retain(|(job, _)| job.ticket.message != message);
        }
    }
}
