//! What carries a pair's frames: an ordered stream of bytes each way. No call blocks.

use std::collections::VecDeque;
use std::io::Read;

use byway_base::alloc::OutOfMemory;
use byway_base::error::Error;
use byway_proto::Malformed;
use byway_proto::frame::{HEADER_LEN, Header};
use zerocopy::IntoBytes;

use crate::memory::Region;
use crate::paths::shm::{self, ShmWire};
use crate::paths::tcp::TcpWire;

/// Why nothing more will come from a wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hangup {
    /// The other end was closed.
    Closed,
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
            Self::Corrupted => f.write_str(
                "the network changes the same bytes however often they are sent, so they never pass their checksum",
            ),
            Self::OutOfMemory(lack) => write!(f, "this rank ran {}", Error::from(*lack)),
            Self::Malformed(what) => write!(f, "it broke the protocol: {what}"),
        }
    }
}

/// An enum, so that the calls of a small message are direct.
#[expect(clippy::large_enum_variant, reason = "a box would cost each small message a load")]
pub(crate) enum Wire {
    Shm(ShmWire),
    Tcp(Box<TcpWire>),
    /// Its reader is its writer.
    Loopback(VecDeque<u8>),
}

impl Wire {
    /// Takes as much of `head`, then `body`, as there is room for, and returns how much that was.
    /// A wire that has failed takes nothing. `read` reports that, after all that had arrived.
    pub(super) fn write(&mut self, head: &[u8], body: &[u8]) -> usize {
        match self {
            Self::Shm(wire) => wire.write(head, body),
            Self::Tcp(wire) => wire.stream().write(head, body),
            Self::Loopback(bytes) => {
                bytes.extend(head);
                bytes.extend(body);
                head.len() + body.len()
            }
        }
    }

    /// The same for a whole frame, unless it [has no room](Self::has_room).
    #[inline(always)]
    pub(super) fn write_frame(
        &mut self,
        header: &Header,
        body: &[u8],
        in_one_piece: bool,
    ) -> usize {
        match self {
            Self::Shm(wire) => wire.write_frame(header, body, in_one_piece),
            _ => match self.has_room(body.len()) {
                true => self.write(header.as_bytes(), body),
                false => 0,
            },
        }
    }

    /// The same for a body that the wire may go on reading until the peer has had it, or until its
    /// message is [recalled](Self::recall).
    pub(super) fn lend(&mut self, head: &[u8], body: Region, message: u64) -> usize {
        match self {
            Self::Tcp(wire) => {
                usize::from(wire.stream().lend(head, body, message)) * (head.len() + body.len())
            }
            _ => self.write(head, body.bytes()),
        }
    }

    pub(super) fn recall(&mut self, message: u64) {
        self.network().into_iter().for_each(|wire| wire.stream().call_in(message));
    }

    /// Fills the start of `into`, which is not empty. Returns 0 if nothing has arrived.
    #[inline]
    pub(super) fn read(&mut self, into: &mut [u8]) -> Result<usize, Hangup> {
        match self {
            Self::Shm(wire) => match wire.read(into)? {
                0 if wire.has_hung_up() => Err(Hangup::Closed),
                got => Ok(got),
            },
            Self::Tcp(wire) => match wire.read(into)? {
                0 if wire.stream().is_over() => Err(Hangup::Closed),
                0 if wire.stream().is_hopeless() => Err(Hangup::Corrupted),
                got => Ok(got),
            },
            Self::Loopback(bytes) => Ok(bytes.read(into).unwrap_or(0)),
        }
    }

    /// False if a frame with `len` bytes of body would certainly not be taken whole.
    pub(super) fn has_room(&mut self, len: usize) -> bool {
        match self {
            Self::Shm(wire) => wire.has_room(len),
            Self::Tcp(wire) => wire.stream().has_room(HEADER_LEN + len),
            Self::Loopback(_) => true,
        }
    }

    /// The longest payload that is quicker sent at once than offered, given whether a mover could take
    /// it in a single copy.
    pub(super) fn eager_limit(&self, single_copy: bool) -> usize {
        match self {
            Self::Shm(_) => shm::EAGER,
            Self::Tcp(wire) if !single_copy => wire.sizing().eager,
            _ => 64 << 10,
        }
    }

    /// Asks for a signal at the next bytes, and at any progress in writing if `is_blocked`. Returns false
    /// if it is already time to poll again. What the peer does during the call may go unsignalled, so it
    /// must be repeated a moment later before a long sleep.
    pub(super) fn arm(&mut self, is_blocked: bool) -> bool {
        match self {
            Self::Shm(wire) => wire.arm(is_blocked),
            Self::Tcp(wire) => wire.arm(is_blocked),
            Self::Loopback(bytes) => bytes.is_empty(),
        }
    }

    #[inline(always)]
    pub(super) fn in_place(&mut self) -> Option<&mut ShmWire> {
        if let Self::Shm(wire) = self { Some(wire) } else { None }
    }

    #[inline(always)]
    pub(super) fn network(&mut self) -> Option<&mut TcpWire> {
        if let Self::Tcp(wire) = self { Some(wire) } else { None }
    }
}
