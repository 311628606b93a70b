//! The root's side of a `tcp://` rendezvous: one loop that never blocks on a connection.

use std::io::{self, ErrorKind, Read};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;

use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::net::{self, SendFlags, SocketFlags};

use super::claims::{Claims, Heard, Outcome};
use super::encryption::{KEY_REQUEST, Key, OVERHEAD};
use super::message::{self, Frame, MAX_CLAIM, Message, Nonce};
use super::{Addresses, Bootstrap, Failure, GRACE, dial, poll_until, with_room};
use crate::settings::MAX_SIZE;
use byway_base::clock::Instant;

/// How many connections without a claim are kept, beyond one per missing rank. The oldest makes
/// room for a new one, and tries again if it was a rank.
pub(super) const SPARE_CONNECTIONS: usize = 64;

const OUT_OF_DESCRIPTORS: &str = "the rank that hosts it needs a descriptor for each rank, and has \
    reached the hard limit on open files; raise that (ulimit -Hn)";

const UNENCRYPTED: &str = "this rank has BYWAY_ENCRYPT=0, and the rank that hosts it has 1";

/// Every interface, with IPv6 if the machine has it.
pub(super) const ANYWHERE: [IpAddr; 2] =
    [IpAddr::V6(Ipv6Addr::UNSPECIFIED), IpAddr::V4(Ipv4Addr::UNSPECIFIED)];

pub(super) fn host(bootstrap: &Bootstrap<'_>, host: &str, port: u16) -> Result<Addresses, Failure> {
    let listener = listen(&listening_addresses(host), port).map_err(|error| match error {
        Errno::ADDRINUSE => Failure::new(format!(
            "port {port} is taken, by another program or by another rank 0; \
             choose a free one with BYWAY_RENDEZVOUS"
        )),
        Errno::MFILE => Failure::new(OUT_OF_DESCRIPTORS),
        _ => Failure::new(format!("rank 0 cannot listen on port {port}: {error}")),
    })?;
    serve(bootstrap, listener)
}

pub(super) fn serve(
    bootstrap: &Bootstrap<'_>,
    listener: TcpListener,
) -> Result<Addresses, Failure> {
    let mut server = Server {
        claims: Claims::new(bootstrap, message::fresh_nonce()?),
        bootstrap,
        key: Key::fresh()?,
        members: Vec::new(),
        callers: Vec::new(),
    };
    let outcome = loop {
        if let Some(outcome) = server.claims.outcome() {
            break outcome;
        }
        if let Err(failure) = server.serve(&listener, bootstrap.deadline) {
            break server.claims.conclude(Err(failure));
        }
    };
    // No rank has its answer yet, so none can be here for the job's next world. Closing alone would
    // leave the port listening while a child between fork and exec holds a copy.
    net::shutdown(&listener, net::Shutdown::Both).ok();
    drop(listener);
    server.announce(outcome, bootstrap.deadline)
}

/// The addresses to try listening on. A name says nothing about which interface the others will
/// come in by: it may resolve to 127.0.1.1 here and to a real address elsewhere.
pub(super) fn listening_addresses(host: &str) -> Vec<IpAddr> {
    match host.parse::<IpAddr>() {
        Ok(address) if address.is_loopback() => vec![address],
        _ => ANYWHERE.into(),
    }
}

pub(super) fn listen(addresses: &[IpAddr], port: u16) -> Result<TcpListener, Errno> {
    let socket = bind(addresses, port)?;
    net::listen(&socket, MAX_SIZE as i32)?;
    Ok(socket.into())
}

/// Binds to the first of `addresses` that this machine supports.
pub(super) fn bind(addresses: &[IpAddr], port: u16) -> Result<OwnedFd, Errno> {
    let mut result = Err(Errno::ADDRNOTAVAIL);
    for &address in addresses {
        let address = SocketAddr::new(address, port);
        result = dial::socket_for(&address).and_then(|it| net::bind(&it, &address).map(|()| it));
        if matches!(result, Ok(_) | Err(Errno::ADDRINUSE)) {
            break;
        }
    }
    result
}

struct Server<'a> {
    claims: Claims<'a>,
    bootstrap: &'a Bootstrap<'a>,
    key: Key,
    members: Vec<Member>,
    /// Oldest first.
    callers: Vec<Caller>,
}

/// A connection whose claim was heard.
struct Member {
    stream: TcpStream,
    nonce: Nonce,
    is_encrypted: bool,
    sent: usize,
}

/// A connection that has not made a claim yet.
struct Caller {
    stream: TcpStream,
    received: Vec<u8>,
}

impl Server<'_> {
    fn serve(&mut self, listener: &TcpListener, deadline: Instant) -> Result<(), Failure> {
        let members = self.members.iter().map(|member| &member.stream);
        let streams = members.chain(self.callers.iter().map(|caller| &caller.stream));
        let mut fds: Vec<_> = streams.map(|s| PollFd::new(s, PollFlags::IN)).collect();
        fds.push(PollFd::new(listener, PollFlags::IN));
        poll_until(&mut fds, deadline)?;
        let ready: Vec<_> = fds.iter().map(|fd| !fd.revents().is_empty()).collect();
        let mut ready = ready.into_iter();

        // A member speaks again only by hanging up. That comes first, so that a rank which was
        // started again finds its number free.
        for member in self.members.extract_if(.., |_| ready.next() == Some(true)) {
            let mut frame = self.claims.withdraw(member.nonce);
            if member.is_encrypted {
                frame = self.key.encrypt(self.claims.seal(), &frame)?;
            }
            send(&member.stream, &frame).ok();
        }
        for mut caller in std::mem::take(&mut self.callers) {
            if ready.next() == Some(true) && caller.receive().is_err() {
                continue;
            }
            self.hear(caller);
        }
        if ready.next() == Some(true) { self.accept(listener) } else { Ok(()) }
    }

    /// Acts on a caller's frame, once that is whole.
    fn hear(&mut self, caller: Caller) {
        let Some(frame) = Frame::take(&mut &caller.received[..]) else {
            return self.callers.push(caller);
        };
        let (stream, seal) = (caller.stream, self.claims.seal());
        let decrypted = match seal.open(&frame) {
            Some(Message::Claim(claim)) if claim.version != self.bootstrap.version => None,
            Some(Message::Claim(claim)) if claim.nonce == KEY_REQUEST => {
                let reply = self.key.grant(&claim.address).map(|it| seal.close(&Message::Key(it)));
                let is_sent = reply.is_some_and(|it| send(&stream, &it) == Ok(it.len()));
                return self
                    .callers
                    .extend(is_sent.then_some(Caller { stream, received: Vec::new() }));
            }
            Some(Message::Claim(claim)) if self.bootstrap.member.encrypt == Some(true) => {
                let result = Err(Failure::new(UNENCRYPTED));
                send(&stream, &seal.close(&Message::Answer { to: vec![claim.nonce], result })).ok();
                return;
            }
            message => message.and_then(|it| self.key.decrypt(it)),
        };
        let (inner, is_encrypted) =
            (decrypted.as_deref().and_then(|mut it| Frame::take(&mut it)), decrypted.is_some());
        match self.claims.hear(&inner.unwrap_or(frame)) {
            Heard::Claim(nonce) => {
                self.members.push(Member { stream, nonce, is_encrypted, sent: 0 })
            }
            Heard::Stranger(reply) => _ = send(&stream, &reply),
            Heard::Leave(_) | Heard::Nothing => {}
        }
    }

    /// Takes a bounded batch, so that a flood of connections cannot keep claims from being read.
    fn accept(&mut self, listener: &TcpListener) -> Result<(), Failure> {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        for turn in 0..SPARE_CONNECTIONS / 4 {
            let stream = match with_room(|| net::accept_with(listener, flags)) {
                Ok(socket) => TcpStream::from(socket),
                // The kernel says this even if nobody is calling, as may be after the first.
                Err(Errno::MFILE | Errno::NFILE) if turn == 0 => return self.free_a_descriptor(),
                // Either nobody is calling, or the caller has hung up already.
                Err(_) => break,
            };
            if self.callers.len() >= self.claims.vacancies() + SPARE_CONNECTIONS {
                self.callers.remove(0);
            }
            if send(&stream, &self.claims.greeting()) == Ok(message::GREETING_LEN) {
                self.callers.push(Caller { stream, received: Vec::new() });
            }
        }
        Ok(())
    }

    /// Somebody is calling. If enough have called for all missing ranks, the oldest makes room.
    fn free_a_descriptor(&mut self) -> Result<(), Failure> {
        if self.callers.len() < self.claims.vacancies() {
            return Err(Failure::new(OUT_OF_DESCRIPTORS));
        }
        self.callers.drain(..self.callers.len().min(1));
        Ok(())
    }

    fn announce(mut self, outcome: Outcome, deadline: Instant) -> Result<Addresses, Failure> {
        self.callers.clear();
        let soon = Instant::now() + GRACE;
        let deadline = if outcome.result.is_ok() { deadline.max(soon) } else { soon };
        let encrypted = self.key.encrypt(self.claims.seal(), &outcome.frame)?;
        loop {
            self.members.retain_mut(|member| {
                let frame = if member.is_encrypted { &encrypted } else { &outcome.frame };
                match send(&member.stream, &frame[member.sent..]) {
                    Ok(count) => member.sent += count,
                    Err(Errno::AGAIN | Errno::INTR) => {}
                    // The rank has died, which the others learn when they first talk to it.
                    Err(_) => return false,
                }
                member.sent < frame.len()
            });
            let Some(slowest) = self.members.first() else {
                return outcome.result;
            };
            if Instant::now() >= deadline {
                return outcome.result.and(Err(self.claims.unheard_by(&slowest.nonce)));
            }
            let streams = self.members.iter().map(|member| &member.stream);
            let mut fds: Vec<_> = streams.map(|s| PollFd::new(s, PollFlags::OUT)).collect();
            poll_until(&mut fds, deadline)?;
        }
    }
}

impl Caller {
    /// Reads what has come of one frame. Fails if the caller hung up or the frame is too long.
    fn receive(&mut self) -> io::Result<()> {
        loop {
            let expected = Frame::expected_len(&self.received, MAX_CLAIM + OVERHEAD);
            let missing = expected.ok_or(ErrorKind::InvalidData)? - self.received.len();
            if missing == 0 {
                return Ok(());
            }
            match (&self.stream).take(missing as u64).read_to_end(&mut self.received) {
                Ok(count) if count < missing => return Err(ErrorKind::UnexpectedEof.into()),
                Ok(_) => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
                Err(error) => return Err(error),
            }
        }
    }
}

fn send(stream: &TcpStream, bytes: &[u8]) -> Result<usize, Errno> {
    net::send(stream, bytes, SendFlags::NOSIGNAL)
}
