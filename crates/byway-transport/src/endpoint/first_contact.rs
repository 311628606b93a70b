//! A pair's first contact: it ends with a connection of each kind, or with why there is none.

use std::time::Duration;

use byway_proto::route::{Fault, Verdict};
use byway_sys::os::Error;
use rustix::io::Errno;

use super::connect_error::{ConnectError, ConnectErrorKind};
use super::handshake::{Choice, Handshake, SocketKind};
use crate::fault::os_fault;
use byway_base::clock::Instant;

use crate::address::Address;
use crate::address::AddressTable;

/// How long TCP is waited for once the Unix socket has shown that the peer is answering.
const STRAGGLER: Duration = Duration::from_secs(3);
/// How long descriptors may be short. Racing connections and strangers give theirs back sooner.
const SHORTAGE: Duration = Duration::from_secs(1);
const REDIAL: Duration = Duration::from_millis(20);
/// For a peer that will dial when it is ready. These dials only show whether it lives.
const EARLY_REDIAL: Duration = Duration::from_millis(200);

pub(super) struct FirstContact {
    leads: bool,
    /// By `SocketKind`: the connection to keep, and what rules the kind out.
    pub won: [Option<Handshake>; 2],
    pub barred: [Option<ConnectError>; 2],
    /// For the follower, what the leader has kept.
    pub chosen: Option<Choice>,
    unix_due: Option<Instant>,
    unix_won: Option<Instant>,
    /// When a dial first failed for want of a descriptor.
    starved: Option<Instant>,
}

impl FirstContact {
    pub(super) fn new(table: &AddressTable, peer: usize, now: Instant) -> Self {
        let closed = |listener: &dyn Fn(&Address) -> Option<Fault>| {
            let mut ranks = table.pair(peer).into_iter();
            ranks.find_map(|rank| Some(listener(table.get(rank))?.on_rank(table.shown(rank))))
        };
        let unix = table.apart(peer).or_else(|| closed(&|address| address.unix.clone().err()));
        let tcp = closed(&|address| address.tcp.as_ref().err().cloned()).or_else(|| {
            closed(&|address| {
                let inward =
                    address.addresses().iter().all(|address| address.socket.ip().is_loopback());
                let fault =
                    Fault::new(Verdict::Absent, "only the loopback interface has an address");
                (inward && !table.same_network(peer)).then_some(fault)
            })
        });
        let barred = [unix, tcp].map(|fault| {
            fault.map(|fault| ConnectError::new(ConnectErrorKind::Unreachable, fault))
        });
        let unix_due = barred[SocketKind::Unix as usize].is_none().then_some(now);
        Self {
            leads: table.leads(peer),
            won: [None, None],
            barred,
            chosen: None,
            unix_due,
            unix_won: None,
            starved: None,
        }
    }

    /// Whether it is time to dial the peer's Unix socket.
    pub(super) fn is_unix_due(&self, now: Instant) -> bool {
        self.unix_won.is_none() && self.unix_due.is_some_and(|due| due <= now)
    }

    /// The same, for a caller that then dials.
    pub(super) fn take_unix_turn(&mut self, now: Instant) -> bool {
        self.is_unix_due(now) && self.unix_due.take().is_some()
    }

    pub(super) fn unix_failed(&mut self, error: ConnectError, now: Instant) {
        self.note(&error, now);
        if error.kind == ConnectErrorKind::Early {
            self.unix_due = Some(now + EARLY_REDIAL);
        } else if error.kind.is_transient() && !self.has_run_short(now) {
            self.unix_due = Some(now + REDIAL);
        } else {
            (self.barred[SocketKind::Unix as usize], self.unix_due) = (Some(error), None);
        }
    }

    /// Notes how a dial of either kind has failed.
    pub(super) fn note(&mut self, error: &ConnectError, now: Instant) {
        if error.kind == ConnectErrorKind::Starved {
            self.starved.get_or_insert(now);
        }
    }

    pub(super) fn has_run_short(&self, now: Instant) -> bool {
        self.starved.is_some_and(|since| now > since + SHORTAGE)
    }

    /// Keeps a proved connection, unless there is one of its kind.
    pub(super) fn win(&mut self, handshake: Handshake, now: Instant) {
        if handshake.kind == SocketKind::Unix {
            self.unix_won.get_or_insert(now);
        }
        match &mut self.won[handshake.kind as usize] {
            Some(_) => handshake.announce(None),
            vacant => *vacant = Some(handshake),
        }
    }

    /// The peer's kernel holds a TCP connection on which the peer does nothing, so it may be stopped.
    /// The wait for TCP begins anew.
    pub(super) fn wait_for_stopped_peer(&mut self, now: Instant) {
        self.unix_won = self.unix_won.and(Some(now));
    }

    /// Whether the pair has its connections. By `SocketKind`, `running` says whether a handshake is
    /// under way, and `untried` whether an address has yet to fail.
    pub(super) fn is_won(&self, running: [bool; 2], untried: bool, now: Instant) -> bool {
        let won = self.won.each_ref().map(Option::is_some);
        if !self.leads {
            let settled =
                |kind: usize, kinds: [bool; 2]| won[kind] || !kinds[kind] || !running[kind];
            return self
                .chosen
                .is_some_and(|choice| (0..2).all(|kind| settled(kind, choice.kinds)));
        }
        match (self.unix_won, won[SocketKind::Tcp as usize]) {
            (Some(_), true) => true,
            (Some(since), false) => {
                !(running[SocketKind::Tcp as usize] || untried) || now > since + STRAGGLER
            }
            (None, tcp) => {
                tcp && self.barred[SocketKind::Unix as usize].is_some()
                    && !running[SocketKind::Unix as usize]
            }
        }
    }

    /// Whether the leader has kept a Unix socket that this one does not have.
    pub(super) fn lacks_chosen_unix_socket(&self) -> bool {
        let unix = SocketKind::Unix as usize;
        self.chosen.is_some_and(|choice| choice.kinds[unix]) && self.won[unix].is_none()
    }

    /// Tells the follower what is kept.
    pub(super) fn announce(&self, number: u32) {
        let choice = Choice { kinds: self.won.each_ref().map(Option::is_some), number };
        self.won.iter().flatten().filter(|_| self.leads).for_each(|won| won.announce(Some(choice)));
    }

    pub(super) fn unix_fault(&self) -> Fault {
        let barred =
            self.barred[SocketKind::Unix as usize].as_ref().map(|error| error.fault.clone());
        let starved =
            self.starved.map(|_| os_fault(Error { call: "connecting", errno: Errno::MFILE }));
        barred
            .or(starved)
            .unwrap_or_else(|| Fault::new(Verdict::TimedOut, "the Unix socket was hung up on"))
    }
}
