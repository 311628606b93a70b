//! How a rank finds out that nobody can dial it.
//!
//! Pairs connect on first use, and a rank behind a one-way firewall would never learn that it is
//! wanted. So at the start, and in each new membership, each rank is probed by one on another host. A rank that hears no
//! probe dials every rank of the other hosts itself.

use std::collections::HashSet;
use std::time::Duration;

use super::candidate::Candidate;
use super::handshake::Handshake;
use super::keys::Purpose;
use crate::address::AddressTable;
use byway_base::clock::Instant;

/// How long a rank waits for its probe,
const WAIT: Duration = Duration::from_secs(2);
/// and how much longer for each rank of the world, since a large one's do not all start at once.
const WAIT_PER_RANK: Duration = Duration::from_millis(4);

#[derive(Default)]
pub(super) struct Reachability {
    began: Instant,
    wait: Duration,
    /// A rank on another host has got through to this one.
    is_heard: bool,
    /// None has, and it has not acted on that.
    unheard: bool,
    /// The hosts that have answered a dial.
    open: HashSet<(String, u64)>,
}

fn network(table: &AddressTable, rank: usize) -> (String, u64) {
    (table.get(rank).host.clone(), table.get(rank).network_namespace)
}

impl Reachability {
    /// Returns this rank's probes, sent to the run of members just before it, if they are on another host.
    pub(super) fn begin(&mut self, table: &AddressTable, now: Instant) -> Vec<Handshake> {
        let members = table.members();
        let (own, size) =
            (members.iter().take_while(|&&it| it != table.rank()).count(), members.len());
        let before = |steps| members[(own + size - steps) % size];
        let run = (1..size).map(before).take_while(|&rank| {
            !table.same_network(rank) && network(table, rank) == network(table, before(1))
        });
        let probe = |peer| {
            let candidates = Candidate::all(table, peer, now).into_iter();
            candidates.filter_map(move |it| {
                Handshake::dial_tcp(table, peer, it.address, Purpose::Probe, Default::default())
                    .ok()
            })
        };
        let has_others = members.iter().any(|&rank| !table.same_network(rank));
        self.unheard = table.own().tcp.is_ok() && has_others && !self.is_heard;
        (self.began, self.wait) = (now, WAIT + WAIT_PER_RANK * size as u32);
        run.filter(|_| table.own().tcp.is_ok()).flat_map(probe).collect()
    }

    /// `peer` has dialled this rank.
    pub(super) fn heard(&mut self, table: &AddressTable, peer: usize) {
        self.is_heard |= !table.same_network(peer);
        self.unheard &= !self.is_heard;
    }

    /// `peer` has answered a dial.
    pub(super) fn got_through(&mut self, table: &AddressTable, peer: usize) {
        self.open.insert(network(table, peer));
    }

    /// Whether `peer`'s host has ever answered a dial.
    pub(super) fn is_open(&self, table: &AddressTable, peer: usize) -> bool {
        self.open.contains(&network(table, peer))
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.unheard.then_some(self.began + self.wait)
    }

    /// True once, if the wait for a probe is over and none came.
    pub(super) fn take_silence(&mut self, now: Instant) -> bool {
        self.deadline().is_some_and(|deadline| now >= deadline) && std::mem::take(&mut self.unheard)
    }

    /// Whether a live `peer` would have answered a dial, or dialled this rank, by now.
    pub(super) fn would_have_met(&self, table: &AddressTable, peer: usize, now: Instant) -> bool {
        now > self.began + self.wait * 5 / 2 || self.is_open(table, peer)
    }
}
