//! What the dials to all peers share: their pace, and what is known of the way to each address.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::Duration;

use byway_base::clock::Instant;
use byway_proto::mtu::{PathMtu, Probe};
use byway_proto::pacing::Pacer;

use super::handshake::Handshake;
use crate::address::AddressTable;

/// Each kind of dial has its own slots, so that addresses which lead nowhere hold up no pair's start.
#[derive(Clone, Copy)]
pub(super) enum DialKind {
    WithinHost,
    FirstLink,
    FurtherLink,
}

pub(super) struct Dials {
    began: Instant,
    /// By `DialKind`.
    pacers: [Pacer; 3],
    /// By peer: the first on its host.
    hosts: Vec<usize>,
    mtus: HashMap<IpAddr, PathMtu>,
}

impl Dials {
    pub(super) fn new(table: &AddressTable, now: Instant) -> Self {
        let local = (0..table.size()).filter(|&peer| table.same_network(peer)).count();
        let pacers = [
            Pacer::within_host(),
            Pacer::between_hosts(table.rank(), local),
            Pacer::between_hosts(table.rank(), local),
        ];
        Self { began: now, pacers, hosts: table.hosts(0..table.size()), mtus: HashMap::new() }
    }

    /// A number for a peer's host, which all its ranks have in common.
    pub(super) fn host(&mut self, table: &AddressTable, peer: usize) -> usize {
        if peer >= self.hosts.len() {
            self.hosts = table.hosts(0..table.size());
        }
        self.hosts[peer]
    }

    /// Whether a peer may be dialled now. If not, [`next`](Self::next) gives it in its turn.
    pub(super) fn request(&mut self, table: &AddressTable, peer: usize, kind: DialKind) -> bool {
        let host = self.host(table, peer);
        self.pacers[kind as usize].request(peer, host)
    }

    pub(super) fn next(&mut self, now: Instant) -> Option<usize> {
        self.pacers.iter_mut().find_map(|pacer| pacer.next(now - self.began))
    }

    /// Frees a peer's slots, but for the kind of dial that it has `running`.
    pub(super) fn release(&mut self, peer: usize, running: Option<DialKind>) {
        let others = (0..)
            .zip(&mut self.pacers)
            .filter(|(kind, _)| running.map(|it| it as usize) != Some(*kind));
        others.for_each(|(_, pacer)| pacer.release(peer));
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.pacers.iter().filter_map(Pacer::deadline).min().map(|it| self.began + it)
    }

    /// How to dial an address of another host.
    pub(super) fn probe(&mut self, address: IpAddr, now: Instant) -> Probe {
        self.mtus.entry(address).or_default().probe(now - self.began)
    }

    /// A dial has passed its proof. Returns the payload of the larger packets that vanish on its way, when
    /// that is news.
    pub(super) fn passed(
        &mut self,
        dial: &Handshake,
        kind: DialKind,
        now: Instant,
    ) -> Option<usize> {
        self.pacers[kind as usize].note_handshake(now - dial.began);
        self.mtu_of(dial)?.passed(dial.probe)
    }

    pub(super) fn failed(&mut self, dial: &Handshake, now: Instant) {
        let since: Duration = now - self.began;
        match (self.mtu_of(dial), dial.stalled_payload(now)) {
            (Some(mtu), Some(payload)) => mtu.stalled(dial.probe, payload, since),
            (Some(mtu), None) => mtu.failed(dial.probe),
            (None, _) => {}
        }
    }

    pub(super) fn not_begun(&mut self, address: IpAddr, probe: Probe) {
        self.mtus.get_mut(&address).into_iter().for_each(|mtu| mtu.failed(probe));
    }

    /// A link to an address has been lost.
    pub(super) fn doubt(&mut self, address: IpAddr) {
        self.mtus.get_mut(&address).into_iter().for_each(PathMtu::doubt);
    }

    fn mtu_of(&mut self, dial: &Handshake) -> Option<&mut PathMtu> {
        self.mtus.get_mut(&dial.target?.ip())
    }
}
