//! The `handshake` fuzz target: two ranks connect over loopback, through a relay that may change what they say.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use byway_proto::frame::Goodbye;
use byway_proto::mtu::Probe;
use rustix::net::sockopt;

use super::Endpoint;
use super::handshake::{Choice, Greeting, Handshake, SocketKind, Step};
use super::keys::{HELLO_LEN, Purpose, REPLY_LEN};
use crate::address::AddressTable;
use crate::channel::Channel;
use crate::testing::{Input, assert_printable};

const QUESTION: &[u8] = b"a question";
const CHOICE: Choice = Choice { kinds: [false, true], number: 7 };
/// Bytes on loopback take far less.
const PATIENCE: Duration = Duration::from_secs(30);

/// Without `cma` no pid in an address is acted on, and without `tcp` no port is opened.
static TABLES: LazyLock<[Arc<AddressTable>; 2]> = LazyLock::new(|| {
    let open = |rank| Endpoint::open(rank, "shm".parse().unwrap(), Default::default()).unwrap();
    let endpoints = [0, 1].map(open);
    let addresses = endpoints.each_ref().map(Endpoint::address);
    [0, 1].map(|rank| endpoints[rank].table(rank, &addresses).unwrap())
});

enum State {
    Shaking(Box<Handshake>),
    Asking(Channel),
    Succeeded,
    Failed,
}

/// One rank, and the relay's connection to it.
struct End {
    table: &'static AddressTable,
    dials: bool,
    state: State,
    relay: TcpStream,
    /// All that the rank has written, and all that the relay has written to it.
    said: Vec<u8>,
    heard: Vec<u8>,
    /// How much of what the other rank has said the relay has dealt with.
    relayed: usize,
}

impl End {
    fn new(rank: usize, dials: bool, handshake: Handshake, relay: TcpStream) -> Self {
        relay.set_nonblocking(true).unwrap();
        relay.set_nodelay(true).unwrap();
        // A reset leaves no port waiting, of which a fuzzer would soon run out.
        sockopt::set_socket_linger(&relay, Some(Duration::ZERO)).unwrap();
        let state = State::Shaking(Box::new(handshake));
        let (table, said, heard) = (&*TABLES[rank], Vec::new(), Vec::new());
        Self { table, dials, state, relay, said, heard, relayed: 0 }
    }

    fn write(&mut self, bytes: &[u8]) -> usize {
        let taken = self.relay.write(bytes).unwrap_or(0);
        self.heard.extend(&bytes[..taken]);
        taken
    }

    /// Passes on up to `len` more of the other rank's bytes.
    fn relay(&mut self, other: &Self, len: usize) {
        let rest = &other.said[self.relayed..];
        self.relayed += self.write(&rest[..len.min(rest.len())]);
    }

    /// A rank believes its peer only on the peer's very bytes.
    #[track_caller]
    fn assert_unchanged(&self, other: &Self, len: usize) {
        assert_eq!(self.heard[..len], other.said[..len], "it has accepted changed bytes");
    }

    fn step(&mut self, other: &Self, purpose: Purpose) {
        self.state = match std::mem::replace(&mut self.state, State::Failed) {
            State::Shaking(handshake) => self.shake(handshake, other, purpose),
            State::Asking(mut channel) => match channel.flush().and_then(|_| channel.receive()) {
                Ok(None) => State::Asking(channel),
                Ok(Some(message)) => {
                    assert_eq!(message, QUESTION);
                    State::Succeeded
                }
                Err(_) => State::Failed,
            },
            ended => ended,
        };
        // It stops at an error, which is mostly that there is no more for now.
        let _ = self.relay.read_to_end(&mut self.said);
    }

    fn shake(&self, mut handshake: Box<Handshake>, other: &Self, purpose: Purpose) -> State {
        let peer = other.table.rank();
        let step = handshake.step(self.table, |rank| {
            assert_eq!(rank, peer);
            Greeting::Welcome
        });
        if handshake.is_authentic() && step.is_ok() {
            self.assert_unchanged(other, if self.dials { REPLY_LEN } else { HELLO_LEN });
            assert_eq!(handshake.purpose, purpose);
        }
        match step {
            Ok(Step::Pending) => return State::Shaking(handshake),
            Ok(Step::Greeted(rank)) => {
                assert_eq!(rank, peer);
                if let Some(mut channel) = handshake.into_channel() {
                    channel.queue(QUESTION);
                    return State::Asking(channel);
                }
            }
            // The proof is all that the follower says before its one word,
            Ok(Step::Verified) => {
                self.assert_unchanged(other, other.said.len().min(self.heard.len()) - 1);
                handshake.announce(Some(CHOICE));
            }
            // and that is not sealed, and neither is the choice. A changed word may make the leader decline.
            Ok(Step::Chosen(choice))
                if other.said.starts_with(&self.heard) && self.said.starts_with(&other.heard) =>
            {
                assert_eq!(
                    choice.map(|it| (it.kinds, it.number)),
                    Some((CHOICE.kinds, CHOICE.number))
                );
            }
            Ok(Step::Chosen(_)) => {}
            Err(error) => {
                assert_printable(&error.fault.evidence);
                return State::Failed;
            }
        }
        State::Succeeded
    }
}

fn connect(dialler: usize, purpose: Purpose, probe: Probe) -> [End; 2] {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let address = listener.local_addr().unwrap();
    let dial = Handshake::dial_tcp(&TABLES[dialler], 1 - dialler, address, purpose, probe);
    let first = End::new(dialler, true, dial.ok().unwrap(), listener.accept().unwrap().0);
    let (relay, (accepted, _)) = (TcpStream::connect(address).unwrap(), listener.accept().unwrap());
    accepted.set_nonblocking(true).unwrap();
    let accepted = Handshake::accepted(OwnedFd::from(accepted).into(), SocketKind::Tcp);
    [first, End::new(1 - dialler, false, accepted, relay)]
}

/// Left alone, both ranks succeed however their bytes are cut. Otherwise neither accepts what the other has not said.
pub fn handshake(bytes: &[u8]) {
    use Purpose::{Link, Query, Watch};
    let mut input = Input(bytes);
    let purposes = [Link, Link, Query, Watch, Purpose::Probe, Purpose::Goodbye(Goodbye::Closed)];
    let purpose = purposes[input.below(purposes.len())];
    let probe = Probe { is_full: input.flag(), ..Probe::SMALLEST };
    let (mut ends, mut is_changed) = (connect(input.below(2), purpose, probe), false);
    while !input.is_empty() {
        let turn = input.below(2);
        let [end, other] = ends.get_disjoint_mut([turn, 1 - turn]).unwrap();
        match input.byte() {
            ..0x80 => end.relay(other, usize::MAX),
            0x80..0xe0 => end.relay(other, input.below(256)),
            0xe0..0xf0 => {
                let next = other.said.get(end.relayed).map(|byte| byte ^ input.byte());
                end.relayed += end.write(next.as_slice());
                is_changed = true;
            }
            0xf0..0xf8 => {
                end.relayed = other.said.len().min(end.relayed + input.below(256));
                is_changed = true;
            }
            0xf8..0xfc => is_changed |= end.write(input.piece()) > 0,
            0xfc.. => is_changed |= end.write(&end.said.clone()) > 0,
        }
        end.step(other, purpose);
    }
    let began = Instant::now();
    while !is_changed && ends.iter().any(|end| !matches!(end.state, State::Succeeded)) {
        assert!(
            ends.iter().all(|end| !matches!(end.state, State::Failed))
                && began.elapsed() < PATIENCE
        );
        ends.reverse();
        let [end, other] = &mut ends;
        end.relay(other, usize::MAX);
        end.step(other, purpose);
    }
}
