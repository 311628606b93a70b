//! A pair's first contact: it ends with a connection of each medium, or with why there is none.

use std::time::Duration;

use byway_proto::route::{Fault, Verdict};
use byway_sys::os::{Descriptor, Error};
use rustix::io::Errno;

use super::handshake::{Choice, Handshake, Medium};
use super::miss::{Miss, Sense};
use crate::clock::Instant;
use crate::paths::os_fault;
use crate::paths::tcp::Connection;
use crate::setup::Roster;
use crate::setup::card::Card;

/// How long TCP is waited for once the Unix socket has shown that the peer is answering.
const STRAGGLER: Duration = Duration::from_secs(3);
/// How long descriptors may be short. Racing connections and strangers give theirs back sooner.
const FAMINE: Duration = Duration::from_secs(1);
const REDIAL: Duration = Duration::from_millis(20);

/// The outcome of a meeting.
pub(crate) struct Sockets {
    pub unix: Result<Descriptor, Fault>,
    pub tcp: Result<Connection, Fault>,
}

pub(super) struct Meeting {
    leads: bool,
    /// By `Medium`: the connection to keep, and what rules the medium out.
    pub won: [Option<Handshake>; 2],
    pub barred: [Option<Miss>; 2],
    /// For the higher rank, what the lower has kept.
    pub chosen: Option<Choice>,
    unix_due: Option<Instant>,
    unix_won: Option<Instant>,
    /// When a dial first failed for want of a descriptor.
    starved: Option<Instant>,
}

impl Meeting {
    pub(super) fn new(roster: &Roster, peer: usize, now: Instant) -> Self {
        let closed = |door: &dyn Fn(&Card) -> Option<Fault>| {
            let mut ranks = roster.pair(peer).into_iter();
            ranks.find_map(|rank| Some(door(&roster.cards[rank])?.on_rank(rank)))
        };
        let unix = roster.apart(peer).or_else(|| closed(&|card| card.unix.clone().err()));
        let tcp = closed(&|card| card.tcp.as_ref().err().cloned()).or_else(|| {
            closed(&|card| {
                let inward =
                    card.addresses().iter().all(|address| address.socket.ip().is_loopback());
                let fault =
                    Fault::new(Verdict::Absent, "only the loopback interface has an address");
                (inward && !roster.same_network(peer)).then_some(fault)
            })
        });
        let barred =
            [unix, tcp].map(|fault| fault.map(|fault| Miss::new(Sense::Unreachable, fault)));
        let unix_due = barred[Medium::Unix as usize].is_none().then_some(now);
        Self {
            leads: roster.rank < peer,
            won: [None, None],
            barred,
            chosen: None,
            unix_due,
            unix_won: None,
            starved: None,
        }
    }

    /// Whether it is time to dial the peer's Unix socket.
    pub(super) fn take_unix_turn(&mut self, now: Instant) -> bool {
        self.unix_won.is_none() && self.unix_due.take_if(|due| *due <= now).is_some()
    }

    pub(super) fn unix_missed(&mut self, miss: Miss, now: Instant) {
        self.note(&miss, now);
        if miss.sense.may_pass() && !self.is_famished(now) {
            self.unix_due = Some(now + REDIAL);
        } else {
            (self.barred[Medium::Unix as usize], self.unix_due) = (Some(miss), None);
        }
    }

    /// Notes how a dial of either medium has failed.
    pub(super) fn note(&mut self, miss: &Miss, now: Instant) {
        if miss.sense == Sense::Starved {
            self.starved.get_or_insert(now);
        }
    }

    pub(super) fn is_famished(&self, now: Instant) -> bool {
        self.starved.is_some_and(|since| now > since + FAMINE)
    }

    /// Keeps a proved connection, unless there is one of its medium.
    pub(super) fn win(&mut self, handshake: Handshake, now: Instant) {
        if handshake.medium == Medium::Unix {
            self.unix_won.get_or_insert(now);
        }
        match &mut self.won[handshake.medium as usize] {
            Some(_) => handshake.announce(None),
            vacant => *vacant = Some(handshake),
        }
    }

    /// The peer's kernel holds a TCP connection on which the peer does nothing, so it may be stopped.
    /// The wait for TCP begins anew.
    pub(super) fn wait_for_stopped_peer(&mut self, now: Instant) {
        self.unix_won = self.unix_won.and(Some(now));
    }

    /// Whether the pair has its connections. By `Medium`, `running` says whether a handshake is
    /// under way, and `untried` whether an address has yet to fail.
    pub(super) fn is_won(&self, running: [bool; 2], untried: bool, now: Instant) -> bool {
        let won = self.won.each_ref().map(Option::is_some);
        if !self.leads {
            let settled =
                |medium: usize, media: [bool; 2]| won[medium] || !media[medium] || !running[medium];
            return self
                .chosen
                .is_some_and(|choice| (0..2).all(|medium| settled(medium, choice.media)));
        }
        match (self.unix_won, won[Medium::Tcp as usize]) {
            (Some(_), true) => true,
            (Some(since), false) => {
                !(running[Medium::Tcp as usize] || untried) || now > since + STRAGGLER
            }
            (None, tcp) => {
                tcp && self.barred[Medium::Unix as usize].is_some()
                    && !running[Medium::Unix as usize]
            }
        }
    }

    /// Whether the lower rank has kept a Unix socket that this one does not have.
    pub(super) fn is_lopsided(&self) -> bool {
        let unix = Medium::Unix as usize;
        self.chosen.is_some_and(|choice| choice.media[unix]) && self.won[unix].is_none()
    }

    /// Tells the higher rank what is kept.
    pub(super) fn announce(&self, number: u32) {
        let choice = Choice { media: self.won.each_ref().map(Option::is_some), number };
        self.won.iter().flatten().filter(|_| self.leads).for_each(|won| won.announce(Some(choice)));
    }

    pub(super) fn unix_fault(&self) -> Fault {
        let barred = self.barred[Medium::Unix as usize].as_ref().map(|miss| miss.fault.clone());
        let starved =
            self.starved.map(|_| os_fault(Error { call: "connecting", errno: Errno::MFILE }));
        barred
            .or(starved)
            .unwrap_or_else(|| Fault::new(Verdict::TimedOut, "the Unix socket was hung up on"))
    }
}
