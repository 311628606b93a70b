//! The two kinds of link in a pair's multipath stream.

use std::net::IpAddr;

use byway_proto::multipath::{Cut, Gauge, Pipe};
use byway_proto::route::Fault;
use rustix::io::Errno;

use super::socket::Socket;
use crate::paths::EagerLink;

#[expect(clippy::large_enum_variant, reason = "nearly every one is a socket")]
pub(crate) enum Subflow {
    Socket(Socket),
    Eager(Box<dyn EagerLink>),
}

#[cold]
fn cut(_: Fault) -> Cut {
    Cut::Broken(Errno::IO.raw_os_error())
}

impl Subflow {
    pub(super) fn address(&self) -> Option<IpAddr> {
        match self {
            Self::Socket(socket) => Some(socket.address()),
            Self::Eager(_) => None,
        }
    }

    #[inline]
    pub(super) fn measure(&mut self) {
        if let Self::Socket(socket) = self {
            socket.measure();
        }
    }

    /// Has bytes wake the engine, and room too if `blocked`, and the last byte's departure if
    /// `departing`. Returns false if it is time to poll again.
    pub(super) fn arm(&mut self, blocked: bool, departing: bool) -> bool {
        match self {
            Self::Socket(socket) => {
                socket.arm(blocked, departing);
                true
            }
            Self::Eager(link) => link.arm(blocked),
        }
    }

    pub(super) fn clear_signal(&mut self) {
        if let Self::Eager(link) = self {
            link.clear_signal();
        }
    }
}

impl Pipe for Subflow {
    #[inline]
    fn send(&mut self, pieces: &[&[u8]]) -> Result<usize, Cut> {
        match self {
            Self::Socket(socket) => socket.send(pieces),
            Self::Eager(link) => link.send(pieces).map_err(cut),
        }
    }

    #[inline]
    fn receive(&mut self, into: &mut [u8]) -> Result<usize, Cut> {
        match self {
            Self::Socket(socket) => socket.receive(into),
            Self::Eager(link) => link.receive(into).map_err(cut),
        }
    }

    #[inline]
    fn has_unread(&self) -> bool {
        matches!(self, Self::Socket(socket) if socket.has_unread())
    }

    /// A NIC needs no more than microseconds for what it has been given.
    #[inline]
    fn unsent(&mut self) -> usize {
        match self {
            Self::Socket(socket) => socket.unsent(),
            Self::Eager(_) => 0,
        }
    }

    /// An eager link's NIC says when the other host has stopped answering. It is gauged only at ticks.
    fn gauge(&mut self) -> Gauge {
        match self {
            Self::Socket(socket) => socket.gauge(),
            Self::Eager(link) => Gauge { queued: link.tick().into(), ..Gauge::default() },
        }
    }
}
