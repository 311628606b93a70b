//! What the wire-ups of all peers share.

use byway_base::clock::Instant;

use super::reachability::Reachability;
use crate::address::AddressTable;
use crate::handler::PeerEvent;
use crate::pair::Pair;
use crate::setup::Provers;

pub(super) struct Shared {
    pub provers: Provers,
    pub reachability: Reachability,
    /// When the descriptors were last looked at.
    pub polled: Instant,
    /// How many handshakes are running, leaving out those that wait for a stopped peer.
    pub running: usize,
}

impl Shared {
    pub(super) fn table(&self) -> &AddressTable {
        &self.provers.setup().table
    }

    pub(super) fn with_pair<T>(&self, peer: usize, call: impl FnOnce(&mut Pair) -> T) -> T {
        self.provers.setup().handler.with_pair(peer, call)
    }

    pub(super) fn report(&self, peer: usize, event: PeerEvent) {
        self.provers.setup().handler.on_event(peer, event);
    }
}
