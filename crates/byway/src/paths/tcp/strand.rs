//! The two kinds of link in a pair's braid.

use std::net::IpAddr;

use byway_proto::braid::{Cut, Gauge, Pipe};
use byway_proto::route::Fault;
use rustix::io::Errno;

use super::pipe::Socket;
use crate::paths::rdma::Lane;

pub(super) enum Strand {
    Socket(Socket),
    Lane(Box<Lane>),
}

#[cold]
fn cut(lane: &Lane, fault: Fault) -> Cut {
    lane.tie().sever(fault);
    Cut::Broken(Errno::IO.raw_os_error())
}

impl Strand {
    pub(super) fn address(&self) -> Option<IpAddr> {
        match self {
            Self::Socket(socket) => Some(socket.address()),
            Self::Lane(_) => None,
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
            Self::Lane(lane) => lane.arm(blocked).map_err(|fault| cut(lane, fault)) == Ok(true),
        }
    }

    pub(super) fn silence(&mut self) {
        if let Self::Lane(lane) = self {
            lane.silence();
        }
    }
}

impl Pipe for Strand {
    #[inline]
    fn send(&mut self, pieces: &[&[u8]]) -> Result<usize, Cut> {
        match self {
            Self::Socket(socket) => socket.send(pieces),
            Self::Lane(lane) => lane.send(pieces).map_err(|fault| cut(lane, fault)),
        }
    }

    #[inline]
    fn receive(&mut self, into: &mut [u8]) -> Result<usize, Cut> {
        match self {
            Self::Socket(socket) => socket.receive(into),
            Self::Lane(lane) => lane.receive(into).map_err(|fault| cut(lane, fault)),
        }
    }

    /// A NIC needs no more than microseconds for what it has been given.
    #[inline]
    fn unsent(&mut self) -> usize {
        match self {
            Self::Socket(socket) => socket.unsent(),
            Self::Lane(_) => 0,
        }
    }

    /// A lane's NIC says when the other host has stopped answering. It is gauged only at ticks.
    fn gauge(&mut self) -> Gauge {
        match self {
            Self::Socket(socket) => socket.gauge(),
            Self::Lane(lane) => Gauge { queued: lane.tick().into(), ..Gauge::default() },
        }
    }
}
