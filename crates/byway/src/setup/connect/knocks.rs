//! How a rank finds out that nobody can dial it.
//!
//! Pairs connect on first use, and a rank behind a one-way firewall would never learn that it is
//! wanted. So at the start each rank is knocked at by one on another host. A rank that hears no
//! knock dials every rank of the other hosts itself.

use std::collections::HashSet;
use std::time::Duration;

use super::candidate::Candidate;
use super::handshake::Handshake;
use super::keys::Purpose;
use crate::clock::Instant;
use crate::setup::Roster;

/// How long a rank waits for its knock,
const WAIT: Duration = Duration::from_secs(2);
/// and how much longer for each rank of the world, since a large one's do not all start at once.
const WAIT_PER_RANK: Duration = Duration::from_millis(4);

pub(super) struct Knocks {
    began: Instant,
    wait: Duration,
    /// No rank on another host has got through to this one, and it has not acted on that.
    unheard: bool,
    /// The hosts that have answered a dial.
    open: HashSet<(String, u64)>,
}

fn network(roster: &Roster, rank: usize) -> (String, u64) {
    (roster.cards[rank].host.clone(), roster.cards[rank].network_namespace)
}

impl Knocks {
    /// With this rank's own knocks: at the run of ranks just before it, if they are on another host.
    pub(super) fn begin(roster: &Roster, now: Instant) -> (Self, Vec<Handshake>) {
        let size = roster.cards.len();
        let before = |steps| (roster.rank + size - steps) % size;
        let run = (1..size).map(before).take_while(|&rank| {
            !roster.same_network(rank) && network(roster, rank) == network(roster, before(1))
        });
        let knock = |peer| {
            let candidates = Candidate::all(roster, peer, now).into_iter();
            candidates.filter_map(move |it| {
                Handshake::dial_tcp(roster, peer, it.address, Purpose::Knock).ok()
            })
        };
        let knocks = run.filter(|_| roster.own().tcp.is_ok()).flat_map(knock).collect();
        let unheard = roster.own().tcp.is_ok() && (0..size).any(|rank| !roster.same_network(rank));
        (
            Self {
                began: now,
                wait: WAIT + WAIT_PER_RANK * size as u32,
                unheard,
                open: HashSet::new(),
            },
            knocks,
        )
    }

    /// `peer` has dialled this rank.
    pub(super) fn heard(&mut self, roster: &Roster, peer: usize) {
        self.unheard &= roster.same_network(peer);
    }

    /// `peer` has answered a dial.
    pub(super) fn got_through(&mut self, roster: &Roster, peer: usize) {
        self.open.insert(network(roster, peer));
    }

    /// Whether `peer`'s host has ever answered a dial.
    pub(super) fn is_open(&self, roster: &Roster, peer: usize) -> bool {
        self.open.contains(&network(roster, peer))
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.unheard.then_some(self.began + self.wait)
    }

    /// True once, if the wait for a knock is over and none came.
    pub(super) fn take_silence(&mut self, now: Instant) -> bool {
        self.deadline().is_some_and(|deadline| now >= deadline) && std::mem::take(&mut self.unheard)
    }

    /// Whether a live `peer` would have answered a dial, or dialled this rank, by now.
    pub(super) fn would_have_met(&self, roster: &Roster, peer: usize, now: Instant) -> bool {
        now > self.began + self.wait * 5 / 2 || self.is_open(roster, peer)
    }
}
