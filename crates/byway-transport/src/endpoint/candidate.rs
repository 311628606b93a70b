//! One of a peer's addresses, and when to dial it next.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use byway_proto::liveness::Backoff;

use super::connect_error::{ConnectError, ConnectErrorKind};
use crate::address::{AddressTable, TcpAddress};
use byway_base::clock::Instant;

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// How often an address on another subnet is tried, if it has never answered.
const TRIES: u32 = 4;
/// A link that has lasted this long is not held to be flapping.
const STEADY: Duration = ms(10_000);

pub(super) struct Candidate {
    pub address: SocketAddr,
    /// The peer's number for the interface.
    pub interface: u8,
    /// One of this rank's interfaces is on its subnet.
    nearby: bool,
    /// What answers here is likely the peer's host: it is nearby, or no address of the peer is.
    pub is_likely: bool,
    /// The interface has carried a link.
    proved: bool,
    /// The peer has answered a dial here.
    reached: bool,
    /// Dials here fail although the peer is alive, so their failure says nothing about it.
    pub firewalled: bool,
    /// It was found firewalled before the peer was known to be up, so one more dial is to make sure.
    pub doubtful: bool,
    pub last_error: Option<ConnectError>,
    /// `None` while it is being dialled, and if it is not worth dialling.
    pub due: Option<Instant>,
    errors: Backoff,
    flaps: Backoff,
    /// How often it has failed while the pair had a link.
    failures: u32,
    /// A proof here has timed out, and none has passed since.
    has_stalled: bool,
}

impl Candidate {
    /// The addresses at which `peer` could be.
    pub(super) fn all(table: &AddressTable, peer: usize, now: Instant) -> Vec<Self> {
        let (own, same_network) = (table.own().addresses(), table.same_network(peer));
        let mut addresses = table.get(peer).addresses().to_vec();
        let loopback = addresses.iter().position(|address| address.socket.ip().is_loopback());
        match loopback.filter(|_| same_network) {
            Some(loopback) => addresses.swap(0, loopback),
            // On another host, an address that this one has too would lead back here.
            None => addresses.retain(|theirs| {
                let ip = theirs.socket.ip();
                same_network || !(ip.is_loopback() || own.iter().any(|own| own.socket.ip() == ip))
            }),
        }
        let is_nearby = |address: &_| own.iter().any(|own| own.subnet_contains(address));
        let any_nearby = addresses.iter().any(is_nearby);
        let candidates = addresses.iter().enumerate().map(|(at, address)| Self {
            nearby: is_nearby(address),
            is_likely: is_nearby(address) || !any_nearby,
            // Within a host one link is all that is of use, and the first will do.
            due: (at == 0 || !same_network).then_some(now),
            ..Self::new(address)
        });
        candidates.collect()
    }

    /// The peer has dialled from an address that it had not published. If that is on one of its subnets,
    /// it may have moved there. It may also be a NAT's, so it counts as firewalled until it has answered.
    pub(super) fn moved(
        table: &AddressTable,
        peer: usize,
        ip: IpAddr,
        now: Instant,
    ) -> Option<Self> {
        let at = |old: &TcpAddress| TcpAddress { socket: (ip, old.socket.port()).into(), ..*old };
        let old = table.get(peer).addresses().iter().find(|old| old.subnet_contains(&at(old)))?;
        Some(Self { firewalled: true, doubtful: true, due: Some(now), ..Self::new(&at(old)) })
    }

    fn new(address: &TcpAddress) -> Self {
        Self {
            address: address.socket,
            interface: address.interface,
            nearby: false,
            is_likely: false,
            doubtful: false,
            failures: 0,
            has_stalled: false,
            proved: false,
            reached: false,
            firewalled: false,
            last_error: None,
            due: None,
            errors: Backoff::default(),
            flaps: Backoff::default(),
        }
    }

    pub(super) fn is_refused(&self) -> bool {
        self.last_error.as_ref().is_some_and(|error| error.kind == ConnectErrorKind::Refused)
    }

    pub(super) fn answered(&mut self) {
        (self.reached, self.firewalled, self.doubtful, self.last_error) =
            (true, false, false, None);
    }

    /// Whether the peer is known to have been here.
    pub(super) fn is_known(&self) -> bool {
        self.proved || self.reached
    }

    pub(super) fn is_blocked(&self) -> bool {
        self.last_error.as_ref().is_some_and(|error| !error.kind.is_transient())
    }

    /// The pair has got a link, by this address or another.
    pub(super) fn peer_is_alive(&mut self, now: Instant) {
        if !self.reached && !self.firewalled && self.is_blocked() {
            (self.firewalled, self.doubtful, self.due) = (true, true, Some(now));
        }
    }

    /// A proof has timed out. The first time is no evidence: a peer that is stopped reads nothing, and
    /// the next dial waits for it.
    pub(super) fn stalled(&mut self, error: ConnectError) -> ConnectError {
        match std::mem::replace(&mut self.has_stalled, true) {
            true => error,
            false => ConnectError { kind: ConnectErrorKind::Interrupted, ..error },
        }
    }

    /// A dial has ended without a link. `linked` says whether the pair has another.
    pub(super) fn failed(&mut self, error: Option<ConnectError>, linked: bool, now: Instant) {
        self.last_error = error;
        if linked && self.is_blocked() {
            // The dial may have begun in an outage that has ended since.
            self.doubtful = !self.firewalled && !self.reached;
            self.firewalled |= !self.reached || self.is_refused();
            self.failures += 1;
        }
        let wait = match (linked, self.proved) {
            (false, _) if self.is_refused() && !self.firewalled && self.proved => ms(100),
            (false, _) => ms(20) + self.errors.next(ms(30), ms(500)),
            (true, true) if self.last_error.is_some() => {
                ms(100) + self.errors.next(ms(100), ms(1000))
            }
            (true, _) if self.is_known() || self.nearby || self.failures < TRIES => {
                ms(250) + self.errors.next(ms(500), ms(60_000))
            }
            // It is most likely in a private network of the peer's.
            (true, _) => return self.due = None,
        };
        self.due = Some(now + wait);
    }

    /// Its interface has a link.
    pub(super) fn linked(&mut self) {
        (self.proved, self.has_stalled, self.errors) = (true, false, Backoff::default());
        self.firewalled &= !self.reached;
    }

    /// Its interface has lost a link that had lasted for `age`.
    pub(super) fn lost(&mut self, age: Duration, now: Instant) {
        if age > STEADY {
            self.flaps = Backoff::default();
        }
        self.due = Some(now + self.flaps.next(ms(250), ms(5000)));
    }

    /// The pair has no link left, so any is better than none.
    pub(super) fn hurry(&mut self, now: Instant) {
        (self.due, self.errors) = (Some(now), Backoff::default());
    }
}
