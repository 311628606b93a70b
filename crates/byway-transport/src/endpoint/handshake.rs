//! One connection, from its dial or accept until the pair has chosen it or given it up.
//!
//! The two ends show their [keys](super::keys), and a TCP connection is [proved](super::proof). The
//! follower then says that it is content, and the leader whether the connection is kept.

use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use byway_causes::Cause;
use byway_proto::mtu::Probe;
use byway_proto::route::{Fault, Verdict};
use byway_sys::os::{self, Descriptor, Error};
use rustix::event::PollFlags;
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, sockopt};
use snow::TransportState;

use super::connect_error::{ConnectError, ConnectErrorKind};
use super::keys::{self, Callee, Caller, HELLO_LEN, Purpose, REPLY_LEN, SEAL_LEN, Session, Terms};
use super::listeners::{socket, unix_address};
use super::proof::{self, Flaw, LinkProof};
use crate::address::AddressTable;
use crate::channel::Channel;
use crate::fault::unix_peer;
use crate::paths::tcp::{Secrets, TcpLink};
use byway_base::clock::Instant;

/// How long the other host may leave anything unanswered before the connection is given up.
pub(super) const PATIENCE: Duration = Duration::from_secs(3);
/// An older handshake is waiting for something else than the endpoint's thread.
pub(super) const YOUNG: Duration = Duration::from_secs(1);
/// The kernel probes an idle link after this long. That also keeps a NAT from forgetting it.
const KEEPALIVE: Duration = Duration::from_secs(5);
/// It gives the link up when this many probes, a second apart, go unanswered.
const KEEPALIVE_PROBES: u32 = 8;
/// The bytes of a [`Choice`]. It is sent twice, so that a byte which the network has changed shows.
const CHOICE_LEN: usize = 5;
/// The follower's answer, in one byte, once a connection has passed its proof.
const CONTENT: u8 = 1;
const UNWANTED: u8 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum SocketKind {
    Unix,
    Tcp,
}

enum Stage {
    Connecting,
    AwaitingHello,
    AwaitingReply(Caller),
    AwaitingSeal(Callee),
    Proving(Box<LinkProof>),
    /// The leader waits for the follower to be content, and the follower for the choice.
    Proved,
}

pub(super) struct Handshake {
    socket: Descriptor,
    pub kind: SocketKind,
    /// Unknown for an accepted connection until its seal has been checked.
    pub peer: Option<usize>,
    /// The address that was dialled, if one was.
    pub target: Option<SocketAddr>,
    /// Or what the Unix socket that was dialled is called.
    unix_target: String,
    /// This rank's address on a TCP connection, and the peer's.
    pub ends: Option<[SocketAddr; 2]>,
    /// For an accepted connection it is `Link` until the hello says otherwise.
    pub purpose: Purpose,
    /// The follower has no use for this link.
    unwanted: bool,
    stage: Stage,
    pub began: Instant,
    /// When anything last happened on it.
    pub moved: Instant,
    /// How it was dialled.
    pub probe: Probe,
    /// The payload of its largest packets, once a dial is connected.
    payload: usize,
    secrets: Option<Secrets>,
    /// For a query that has got through.
    cipher: Option<Box<TransportState>>,
    inbox: [u8; HELLO_LEN],
    got: usize,
}

/// The leader's word on a connection that is kept.
#[derive(Clone, Copy)]
pub(super) struct Choice {
    /// By `SocketKind`, those of which the pair is keeping one.
    pub kinds: [bool; 2],
    pub number: u32,
}

/// What a rank that has dialled this one is told.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Greeting {
    Welcome,
    /// This rank has no more business with it. Strangers are told the same.
    Unwelcome,
    /// This rank has no descriptor for it.
    Full,
    /// It has this rank's handle, and this rank has yet to be given its.
    Early,
}

/// How a step went, when it did not fail.
pub(super) enum Step {
    Pending,
    /// A dial that is for no link has got through, from this rank or from the one that is named.
    Greeted(usize),
    /// For the leader: the connection is proved, and is its to keep or decline.
    Verified,
    /// For the follower: the leader has kept it, or with `None` has no need of it.
    Chosen(Option<Choice>),
}

impl Handshake {
    fn new(socket: Descriptor, kind: SocketKind, peer: Option<usize>, purpose: Purpose) -> Self {
        let stage = if peer.is_some() { Stage::Connecting } else { Stage::AwaitingHello };
        let (began, inbox) = (Instant::now(), [0; HELLO_LEN]);
        Self {
            socket,
            kind,
            peer,
            target: None,
            unix_target: String::new(),
            ends: None,
            purpose,
            unwanted: false,
            stage,
            began,
            moved: began,
            probe: Probe::default(),
            payload: 0,
            secrets: None,
            cipher: None,
            inbox,
            got: 0,
        }
    }

    pub(super) fn accepted(socket: Descriptor, kind: SocketKind) -> Self {
        Self::new(socket, kind, None, Purpose::Link)
    }

    pub(super) fn dial_unix(
        table: &AddressTable,
        peer: usize,
        purpose: Purpose,
    ) -> Result<Self, ConnectError> {
        let target = format!("rank {}'s Unix socket", table.shown(peer));
        let socket =
            socket(AddressFamily::UNIX).map_err(|error| ConnectError::of(&target, error))?;
        let Err(errno) = net::connect(&socket, &unix_address(table.get(peer))) else {
            return Ok(Self {
                unix_target: target,
                ..Self::new(socket, SocketKind::Unix, Some(peer), purpose)
            });
        };
        let ConnectError { fault, kind } =
            ConnectError::of(&target, Error { call: "connect", errno });
        let cause =
            fault.cause.or((!table.same_network(peer)).then_some(Cause::NamespaceIsolation));
        Err(ConnectError { fault: fault.because(cause), kind })
    }

    pub(super) fn dial_tcp(
        table: &AddressTable,
        peer: usize,
        address: SocketAddr,
        purpose: Purpose,
        probe: Probe,
    ) -> Result<Self, ConnectError> {
        let failed = |error| ConnectError::of(&address.to_string(), error);
        let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
        let socket = socket(family).map_err(failed)?;
        if let Some(limit) = probe.limit {
            os::set_tcp_packet_limit(&socket, limit).map_err(failed)?;
        }
        match net::connect(&socket, &address) {
            Ok(()) | Err(Errno::INPROGRESS) => {}
            Err(errno) => return Err(failed(Error { call: "connect", errno })),
        }
        let mut new = Self {
            target: Some(address),
            probe,
            ..Self::new(socket, SocketKind::Tcp, Some(peer), purpose)
        };
        new.ends = new.find_ends();
        if new.ends.is_some_and(|[own, _]| table.excludes(own.ip())) {
            let evidence =
                format!("the way to {address} is by an interface that BYWAY_INTERFACES leaves out");
            return Err(ConnectError::new(
                ConnectErrorKind::Unreachable,
                Fault::new(Verdict::Excluded, evidence),
            ));
        }
        Ok(new)
    }

    fn find_ends(&self) -> Option<[SocketAddr; 2]> {
        let own = net::getsockname(&self.socket).ok()?.try_into().ok()?;
        let peer = self.target.or_else(|| net::getpeername(&self.socket).ok()??.try_into().ok())?;
        Some(
            [own, peer].map(|end: SocketAddr| SocketAddr::new(end.ip().to_canonical(), end.port())),
        )
    }

    pub(super) fn is_connecting(&self) -> bool {
        matches!(self.stage, Stage::Connecting)
    }

    /// For the follower: has the leader decline this link.
    pub(super) fn decline(&mut self) {
        self.unwanted = true;
    }

    /// Whether an accepted connection has yet to say anything that a stranger could not.
    pub(super) fn is_mute(&self) -> bool {
        matches!(self.stage, Stage::AwaitingHello)
    }

    /// Whether the peer has shown its key.
    pub(super) fn is_authentic(&self) -> bool {
        matches!(self.stage, Stage::Proving(_) | Stage::Proved)
    }

    /// For a dial that has failed: the payload of its packets, if it stood still in its proof first.
    pub(super) fn stalled_payload(&self, now: Instant) -> Option<usize> {
        (self.is_authentic() && now - self.moved > PATIENCE * 2 / 3).then_some(self.payload)
    }

    pub(super) fn interest(&self) -> (BorrowedFd<'_>, PollFlags) {
        let flags = match &self.stage {
            Stage::Connecting => PollFlags::OUT,
            Stage::Proving(proof) if !proof.is_receiving() => PollFlags::OUT,
            Stage::Proving(proof) if proof.is_sending() => PollFlags::IN | PollFlags::OUT,
            _ => PollFlags::IN,
        };
        (self.socket.as_fd(), flags)
    }

    /// Goes on with a connection whose descriptor has signalled.
    pub(super) fn step(
        &mut self,
        table: &AddressTable,
        greet: impl FnOnce(usize) -> Greeting,
    ) -> Result<Step, ConnectError> {
        self.advance(table, greet).inspect(|_| self.moved = Instant::now())
    }

    fn advance(
        &mut self,
        table: &AddressTable,
        greet: impl FnOnce(usize) -> Greeting,
    ) -> Result<Step, ConnectError> {
        let leads = self.peer.is_some_and(|peer| table.leads(peer));
        let wanted = match self.stage {
            Stage::Connecting | Stage::Proving(_) => 0,
            Stage::AwaitingHello => HELLO_LEN,
            Stage::AwaitingReply(_) => REPLY_LEN,
            Stage::AwaitingSeal(_) => SEAL_LEN,
            Stage::Proved if leads => 1,
            Stage::Proved => 2 * CHOICE_LEN,
        };
        if !self.receive(wanted)? {
            return Ok(Step::Pending);
        }
        let (inbox, peer) = (self.inbox, self.peer.unwrap_or_default());
        let heard = &inbox[..wanted];
        match std::mem::replace(&mut self.stage, Stage::Proved) {
            Stage::Connecting => {
                let connected = sockopt::socket_error(&self.socket).flatten();
                connected.map_err(|errno| self.error("connect", errno))?;
                self.prepare()?;
                let greeting = Caller::greet(table, peer, self.purpose, self.terms(table, peer));
                let (caller, hello) = greeting.ok_or_else(|| self.impostor())?;
                self.send(&hello)?;
                self.stage = Stage::AwaitingReply(caller);
            }
            Stage::AwaitingHello => {
                if let Some((cipher, reply)) = keys::admit(table, heard) {
                    self.prepare().and_then(|()| self.send(&reply))?;
                    (self.purpose, self.cipher) = (Purpose::Query, Some(cipher));
                    return Ok(Step::Greeted(table.rank()));
                }
                let known = Callee::reply(table, heard, |peer| self.wants_encryption(table, peer));
                let greeting = match &known {
                    Some((callee, _)) => greet(callee.peer),
                    None if keys::is_early(table, heard) => Greeting::Early,
                    None => Greeting::Unwelcome,
                };
                let Some((callee, reply)) = known.filter(|_| greeting == Greeting::Welcome) else {
                    self.send(&[greeting as u8; REPLY_LEN])?;
                    return Err(self.impostor());
                };
                // The rank that said goodbye may be gone by now, if this one was stopped.
                let replied = self.prepare().and_then(|()| self.send(&reply));
                self.purpose = callee.purpose;
                if !matches!(callee.purpose, Purpose::Goodbye(_)) {
                    replied?;
                }
                if callee.purpose != Purpose::Link {
                    let peer = callee.peer;
                    self.cipher = (self.purpose == Purpose::Query).then(|| callee.into_cipher());
                    return Ok(Step::Greeted(peer));
                }
                self.stage = Stage::AwaitingSeal(callee);
            }
            Stage::AwaitingReply(_) if heard == [Greeting::Full as u8; REPLY_LEN] => {
                let ConnectError { kind, fault } = self.error("accept", Errno::MFILE);
                return Err(ConnectError::new(kind, fault.on_rank(table.shown(peer))));
            }
            Stage::AwaitingReply(_) if heard == [Greeting::Early as u8; REPLY_LEN] => {
                let fault = Fault::new(Verdict::Failed, "it has not been given this rank's handle");
                return Err(ConnectError::new(ConnectErrorKind::Early, fault));
            }
            Stage::AwaitingReply(caller) if self.purpose == Purpose::Query => {
                self.cipher = Some(caller.into_cipher(heard).ok_or_else(|| self.impostor())?);
                return Ok(Step::Greeted(peer));
            }
            Stage::AwaitingReply(caller) => {
                let (seal, session) = caller.seal(heard).ok_or_else(|| self.impostor())?;
                if self.purpose != Purpose::Link {
                    return Ok(Step::Greeted(peer));
                }
                self.send(&seal)?;
                self.begin_proof(session, leads)?;
            }
            Stage::AwaitingSeal(callee) => {
                let (peer, session) =
                    (callee.peer, callee.check(heard).ok_or_else(|| self.impostor())?);
                self.peer = Some(peer);
                self.begin_proof(session, table.leads(peer))?;
            }
            Stage::Proving(proof) => self.prove(proof, leads)?,
            Stage::Proved if leads && heard == [UNWANTED] => {
                self.announce(None);
                return Ok(Step::Chosen(None));
            }
            Stage::Proved if leads => return Ok(Step::Verified),
            Stage::Proved => {
                let (choice, again) = heard.split_at(CHOICE_LEN);
                if choice != again {
                    return Err(self.error("recv", Errno::CONNABORTED));
                }
                let [kinds, number @ ..]: [u8; CHOICE_LEN] =
                    choice.try_into().expect("it is as long");
                let choice = Choice {
                    kinds: [kinds & 1 != 0, kinds & 2 != 0],
                    number: u32::from_le_bytes(number),
                };
                return Ok(Step::Chosen((kinds != 0).then_some(choice)));
            }
        }
        Ok(Step::Pending)
    }

    fn terms(&mut self, table: &AddressTable, peer: usize) -> Terms {
        self.payload = os::tcp_state(&self.socket).map_or(0, |state| state.packet);
        let proof = if self.probe.is_full { proof::full_len(self.payload) } else { proof::SHORT };
        Terms { proof, encrypts: self.wants_encryption(table, peer) }
    }

    fn wants_encryption(&self, table: &AddressTable, peer: usize) -> bool {
        let ends = self.find_ends().map(|ends| ends.map(|end| end.ip()));
        ends.is_some_and(|ends| table.wants_encryption(peer, ends))
    }

    /// Checks whose a Unix socket is. Has the kernel watch over a TCP connection, so that one that
    /// stays open shows a live peer.
    fn prepare(&mut self) -> Result<(), ConnectError> {
        if self.kind == SocketKind::Unix {
            return unix_peer(&self.socket)
                .map(drop)
                .map_err(|fault| ConnectError::new(ConnectErrorKind::Unreachable, fault));
        }
        self.ends =
            Some(self.find_ends().ok_or_else(|| self.error("getpeername", Errno::CONNRESET))?);
        let second = Duration::from_secs(1);
        // Without these a dead connection is noticed later, which is no reason to refuse it.
        let _ = sockopt::set_tcp_keepidle(&self.socket, second);
        let _ = sockopt::set_tcp_keepintvl(&self.socket, second);
        let _ = sockopt::set_socket_keepalive(&self.socket, true);
        let _ = sockopt::set_tcp_user_timeout(&self.socket, PATIENCE.as_millis() as u32);
        sockopt::set_tcp_nodelay(&self.socket, true)
            .map_err(|errno| self.error("setsockopt", errno))
    }

    fn begin_proof(&mut self, session: Session, leads: bool) -> Result<(), ConnectError> {
        self.secrets = session.secrets;
        match self.kind {
            SocketKind::Tcp => {
                self.prove(LinkProof::new(&session.seed, session.proof, leads), leads)
            }
            SocketKind::Unix => self.end_proof(leads),
        }
    }

    fn prove(&mut self, mut proof: Box<LinkProof>, leads: bool) -> Result<(), ConnectError> {
        proof.step(&self.socket).map_err(|flaw| match flaw {
            Flaw::Call(call, errno) => self.error(call, errno),
            Flaw::Changed(at) => {
                let evidence =
                    format!("byte {at} of the proof from {} arrived changed", self.place());
                ConnectError::new(
                    ConnectErrorKind::Unreachable,
                    Fault::new(Verdict::Corrupted, evidence),
                )
            }
        })?;
        if proof.is_sending() || proof.is_receiving() {
            self.stage = Stage::Proving(proof);
            return Ok(());
        }
        self.end_proof(leads)
    }

    fn end_proof(&self, leads: bool) -> Result<(), ConnectError> {
        if leads { Ok(()) } else { self.send(&[if self.unwanted { UNWANTED } else { CONTENT }]) }
    }

    /// Sends a few bytes. In the rare case that there is no room, the connection is made anew.
    fn send(&self, bytes: &[u8]) -> Result<(), ConnectError> {
        match net::send(&self.socket, bytes, SendFlags::NOSIGNAL) {
            Ok(sent) if sent == bytes.len() => Ok(()),
            failed => Err(self.error("send", failed.err().unwrap_or(Errno::AGAIN))),
        }
    }

    /// Whether the next `len` bytes are in the inbox.
    fn receive(&mut self, len: usize) -> Result<bool, ConnectError> {
        if self.got < len {
            self.got +=
                match net::recv(&self.socket, &mut self.inbox[self.got..len], RecvFlags::empty()) {
                    Ok((0, _)) => return Err(self.error("recv", Errno::CONNRESET)),
                    Ok((got, _)) => got,
                    Err(Errno::AGAIN | Errno::INTR) => 0,
                    Err(errno) => return Err(self.error("recv", errno)),
                };
        }
        let whole = self.got == len;
        if whole {
            self.got = 0;
        }
        Ok(whole)
    }

    fn place(&self) -> String {
        self.ends.map_or_else(|| self.unix_target.clone(), |[_, peer]| peer.to_string())
    }

    fn error(&self, call: &'static str, errno: Errno) -> ConnectError {
        ConnectError::of(&self.place(), Error { call, errno })
    }

    fn impostor(&self) -> ConnectError {
        let evidence = format!("something else answered at {}", self.place());
        ConnectError::new(ConnectErrorKind::Refused, Fault::new(Verdict::Failed, evidence))
    }

    pub(super) fn timed_out(&self) -> ConnectError {
        let evidence =
            format!("{} did not answer in {} s", self.place(), self.moved.elapsed().as_secs());
        let cause = self.is_connecting().then_some(Cause::Firewall);
        ConnectError::new(
            ConnectErrorKind::Unreachable,
            Fault::new(Verdict::TimedOut, evidence).because(cause),
        )
    }

    /// For the leader: tells the follower what becomes of this connection.
    pub(super) fn announce(&self, choice: Option<Choice>) {
        let mut bytes = [0; CHOICE_LEN];
        if let Some(Choice { kinds: [unix, tcp], number }) = choice {
            bytes[0] = u8::from(unix) | u8::from(tcp) << 1;
            bytes[1..].copy_from_slice(&number.to_le_bytes());
        }
        if self.send([bytes; 2].as_flattened()).is_err() {
            // The first use of the socket then shows that it is of no use.
            let _ = net::shutdown(&self.socket, net::Shutdown::Both);
        }
    }

    /// For a connection that is only watched. Its dialler sees it end if the other host goes silent.
    pub(super) fn into_watched(self) -> Descriptor {
        if self.kind == SocketKind::Tcp {
            let _ = sockopt::set_tcp_keepidle(&self.socket, KEEPALIVE);
            let _ = sockopt::set_socket_keepalive(&self.socket, self.target.is_some());
        }
        self.socket
    }

    /// For a query that has got through.
    pub(super) fn into_channel(self) -> Option<Channel> {
        Some(Channel::new(self.socket, self.cipher?))
    }

    pub(super) fn into_socket(self) -> Descriptor {
        self.socket
    }

    /// For a TCP connection that the pair keeps. `address` is the peer's.
    pub(super) fn into_link(self, number: u32, address: IpAddr) -> TcpLink {
        // Either end may be the only one that can dial: one behind a NAT, or one whose address has changed.
        // So each must find a dead link even when it is idle. The dialler's probes come first.
        let idle = if self.target.is_some() { KEEPALIVE } else { KEEPALIVE * 2 };
        let _ = sockopt::set_tcp_user_timeout(&self.socket, 0);
        let _ = sockopt::set_tcp_keepidle(&self.socket, idle);
        let _ = sockopt::set_tcp_keepcnt(&self.socket, KEEPALIVE_PROBES);
        TcpLink { socket: self.socket, number, address, secrets: self.secrets }
    }
}
