//! One connection, from its dial or accept until the pair has chosen it or given it up.
//!
//! The dialler sends a hello and the other end answers with its own. A hello names both ranks and
//! shows that its sender knows their cards, so a stranger, another job, or this very host reached
//! under a shared address gets no further. The lower rank then sends one byte on each connection
//! that it keeps, which says what kinds the pair has.

use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Instant;

use byway_causes::Cause;
use byway_proto::route::{Fault, Verdict};
use byway_sys::os::Error;
use rustix::event::PollFlags;
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, sockopt};

use super::Roster;
use super::doors::{socket, unix_address};
use crate::paths::{os_fault, unix_peer};

const HELLO_LEN: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Medium {
    Unix,
    Tcp,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Connecting,
    AwaitingHello,
    AwaitingChoice,
}

pub(super) struct Handshake {
    socket: OwnedFd,
    pub medium: Medium,
    /// Unknown for an accepted connection until its hello has been checked.
    pub peer: Option<usize>,
    /// Where it was dialled, if it was.
    target: Option<String>,
    stage: Stage,
    pub began: Instant,
    hello: [u8; HELLO_LEN],
    got: usize,
}

/// How a step went, when it did not fail.
pub(super) enum Step {
    Pending,
    /// For the lower rank: the peer is at the other end.
    Verified,
    /// For the higher rank: the peer has chosen this connection, and has these media in all.
    Chosen([bool; 2]),
}

/// A failed connection.
pub(super) struct Miss {
    pub fault: Fault,
    /// It was refused or hung up on, as happens when nobody listens.
    pub vacant: bool,
}

fn hello(roster: &Roster, from: usize, to: usize) -> [u8; HELLO_LEN] {
    let proof = blake3::hash([from, to].map(|rank| roster.cards[rank].nonce.value).as_flattened());
    let mut hello = [0; HELLO_LEN];
    hello[..8].copy_from_slice(b"byway/1\n");
    hello[8..12].copy_from_slice(&(from as u32).to_le_bytes());
    hello[12..].copy_from_slice(&proof.as_bytes()[..HELLO_LEN - 12]);
    hello
}

impl Handshake {
    fn new(socket: OwnedFd, medium: Medium, dialled: Option<(usize, String)>) -> Self {
        let stage = if dialled.is_some() { Stage::Connecting } else { Stage::AwaitingHello };
        let (peer, target) = dialled.unzip();
        Self {
            socket,
            medium,
            peer,
            target,
            stage,
            began: Instant::now(),
            hello: [0; HELLO_LEN],
            got: 0,
        }
    }

    pub(super) fn accepted(socket: OwnedFd, medium: Medium) -> Self {
        Self::new(socket, medium, None)
    }

    /// `None` if the peer's backlog is full, and it is worth trying again.
    pub(super) fn dial_unix(roster: &Roster, peer: usize) -> Result<Option<Self>, Miss> {
        let target = format!("rank {peer}'s Unix socket");
        let socket = socket(AddressFamily::UNIX).map_err(|error| miss(&target, error))?;
        match net::connect(&socket, &unix_address(&roster.cards[peer])) {
            Ok(()) => Ok(Some(Self::new(socket, Medium::Unix, Some((peer, target))))),
            Err(Errno::AGAIN) => Ok(None),
            Err(errno) => {
                let Miss { fault, vacant } = miss(&target, Error { call: "connect", errno });
                let cause = fault
                    .cause
                    .or((!roster.same_network(peer)).then_some(Cause::NamespaceIsolation));
                Err(Miss { fault: fault.because(cause), vacant })
            }
        }
    }

    pub(super) fn dial_tcp(peer: usize, address: SocketAddr) -> Result<Self, Miss> {
        let target = address.to_string();
        let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
        let socket = socket(family).map_err(|error| miss(&target, error))?;
        match net::connect(&socket, &address) {
            Ok(()) | Err(Errno::INPROGRESS) => {
                Ok(Self::new(socket, Medium::Tcp, Some((peer, target))))
            }
            Err(errno) => Err(miss(&target, Error { call: "connect", errno })),
        }
    }

    pub(super) fn is_connecting(&self) -> bool {
        self.stage == Stage::Connecting
    }

    pub(super) fn interest(&self) -> (BorrowedFd<'_>, PollFlags) {
        (self.socket.as_fd(), if self.is_connecting() { PollFlags::OUT } else { PollFlags::IN })
    }

    /// Goes on with a connection whose descriptor has signalled.
    pub(super) fn step(&mut self, roster: &Roster) -> Result<Step, Miss> {
        match (self.stage, self.peer) {
            (Stage::Connecting, Some(peer)) => {
                sockopt::socket_error(&self.socket)
                    .flatten()
                    .map_err(|errno| self.miss("connect", errno))?;
                self.stage = Stage::AwaitingHello;
                self.greet(roster, peer).map(|()| Step::Pending)
            }
            (Stage::AwaitingChoice, _) => {
                let mut choice = [0];
                let got = self.receive(&mut choice)?;
                Ok(if got == 0 {
                    Step::Pending
                } else {
                    Step::Chosen([choice[0] & 1 != 0, choice[0] & 2 != 0])
                })
            }
            _ => self.read_hello(roster),
        }
    }

    fn read_hello(&mut self, roster: &Roster) -> Result<Step, Miss> {
        let mut seen = self.hello;
        self.got += self.receive(&mut seen[self.got..])?;
        self.hello = seen;
        if self.got < HELLO_LEN {
            return Ok(Step::Pending);
        }
        let from = u32::from_le_bytes([seen[8], seen[9], seen[10], seen[11]]) as usize;
        let plausible = from < roster.cards.len()
            && from != roster.rank
            && self.peer.is_none_or(|peer| peer == from);
        // Hashes compare in constant time.
        if !plausible || blake3::Hash::from(seen) != hello(roster, from, roster.rank) {
            let evidence = format!("something else answered at {}", self.target());
            return Err(Miss { fault: Fault::new(Verdict::Failed, evidence), vacant: false });
        }
        if self.peer.is_none() {
            self.greet(roster, from)?;
        }
        (self.peer, self.stage) = (Some(from), Stage::AwaitingChoice);
        Ok(if roster.rank < from { Step::Verified } else { Step::Pending })
    }

    fn greet(&self, roster: &Roster, peer: usize) -> Result<(), Miss> {
        if self.medium == Medium::Unix {
            unix_peer(&self.socket).map_err(|fault| Miss { fault, vacant: false })?;
        }
        // A new connection has room for these few bytes.
        let sent = net::send(&self.socket, &hello(roster, roster.rank, peer), SendFlags::NOSIGNAL);
        sent.map(drop).map_err(|errno| self.miss("send", errno))
    }

    fn receive(&self, into: &mut [u8]) -> Result<usize, Miss> {
        match net::recv(&self.socket, into, RecvFlags::empty()) {
            Ok((0, _)) => Err(self.miss("recv", Errno::CONNRESET)),
            Ok((got, _)) => Ok(got),
            Err(Errno::AGAIN | Errno::INTR) => Ok(0),
            Err(errno) => Err(self.miss("recv", errno)),
        }
    }

    fn target(&self) -> &str {
        self.target.as_deref().unwrap_or("the peer")
    }

    fn miss(&self, call: &'static str, errno: Errno) -> Miss {
        miss(self.target(), Error { call, errno })
    }

    pub(super) fn timed_out(&self) -> Miss {
        let evidence =
            format!("{} did not answer in {} s", self.target(), self.began.elapsed().as_secs());
        let fault = Fault::new(Verdict::TimedOut, evidence)
            .because(self.is_connecting().then_some(Cause::Firewall));
        Miss { fault, vacant: false }
    }

    pub(super) fn into_socket(self) -> OwnedFd {
        self.socket
    }
}

/// Tells the higher rank that this connection is kept, and which media the pair has.
pub(super) fn announce_choice(socket: &OwnedFd, [unix, tcp]: [bool; 2]) {
    // If this fails the peer is gone, which the first use of the socket will show.
    let _ = net::send(socket, &[u8::from(unix) | u8::from(tcp) << 1], SendFlags::NOSIGNAL);
}

fn miss(target: &str, error: Error) -> Miss {
    let fault = Fault {
        evidence: format!("{} to {target} failed: {}", error.call, error.errno),
        ..os_fault(error)
    };
    Miss {
        fault,
        vacant: matches!(error.errno, Errno::CONNREFUSED | Errno::CONNRESET | Errno::PIPE),
    }
}
