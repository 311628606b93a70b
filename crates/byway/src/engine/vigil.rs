//! Watches the peers that are waited for, and hears from the set-up thread what has become of them.

use std::net::IpAddr;

use byway_proto::frame::{Header, Kind};
use byway_proto::liveness::Call;
use byway_proto::path::Path;

use super::op::{Owner, State};
use super::{Engine, Interest};
use crate::error::Error;
use crate::paths::Activity;
use crate::paths::tcp::Connection;

/// A wait for any source asks about this many peers in a tick. With more, they take turns.
const CROWD: usize = 256;

/// The waits that are no operation.
#[derive(Default)]
pub(super) struct Probes {
    /// One has found nothing since the last tick.
    pub any: bool,
    /// One had before the last tick, and may not have looked again yet.
    lingering: bool,
}

impl Engine {
    /// Whether anything may be waiting for a peer.
    pub(super) fn is_vigilant(&self) -> bool {
        self.probes.any || self.probes.lingering || !self.ops.is_empty() || self.has_noted()
    }

    /// Something that is no operation waits for a rank.
    pub(super) fn note_awaited(&mut self, rank: usize) {
        (self.peers[rank].awaited, self.probes.any) = (true, true);
    }

    /// Asks those that are waited for whether they run. The question also shows a dead link.
    pub(super) fn keep_vigil(&mut self) {
        self.probes.lingering = std::mem::take(&mut self.probes.any);
        if self.probes.lingering {
            // They probe again, and so say that they are still waiting.
            self.waiters.notify(Interest::News);
        }
        for op in self.ops.values().filter(|op| !matches!(op.owner, Owner::Relay)) {
            match (&op.state, op.transfer.peer()) {
                (State::Done(_) | State::Failed(_) | State::Collective, _) => {}
                (_, Some(rank)) | (&State::Filling(rank), _) => self.peers[rank].awaited = true,
                (_, None) => self.any_source.note_wait(op.transfer.group),
            }
        }
        let wild_ticks = self.watch_any_source();
        let turns = self.linked.len().div_ceil(CROWD);
        for at in 0..self.linked.len() {
            let rank = self.linked[at];
            let peer = &mut self.peers[rank];
            let awaited = std::mem::take(&mut peer.awaited)
                || (wild_ticks > 0 && (at + wild_ticks).is_multiple_of(turns));
            if !awaited || rank == self.rank || peer.gone.is_some() {
                continue;
            }
            let link = peer.link();
            if link.outlet.wire.is_cut_off() {
                continue;
            }
            let crossed = link.outlet.wire.crossed();
            if std::mem::replace(&mut link.crossed, crossed) != crossed {
                link.vigil.excuse();
            }
            match link.vigil.tick() {
                Some(Call::Ask) => link.outlet.send(Header::new(Kind::Ping), &[]),
                Some(Call::Warn) => self.report_silence(rank),
                None => {}
            }
        }
    }

    pub(super) fn on_pong(&mut self, rank: usize) {
        if self.peers[rank].link().vigil.answered() {
            self.report_answer(rank);
        }
    }

    pub(crate) fn report_answer(&mut self, rank: usize) {
        self.reporter.answered(self.rank, rank);
    }

    pub(crate) fn report_silence(&mut self, rank: usize) {
        self.reporter.silent(self.rank, rank);
    }

    /// Gives a pair's wire another link. Returns whether it took it.
    pub(crate) fn attach(&mut self, rank: usize, connection: Connection) -> bool {
        let (peer, address) = (&mut self.peers[rank], connection.address);
        let Some(link) = peer.link.as_mut().filter(|link| link.is_socket) else { return false };
        link.readable = true;
        let attached = link.outlet.wire.attach(connection).is_ok();
        if attached {
            self.reporter.link_up([self.rank, rank], address);
        }
        attached
    }

    /// Has a pair's wire try each of its links, and ask for what is unacknowledged.
    pub(crate) fn poke(&mut self, rank: usize) {
        if let Some(link) = &mut self.peers[rank].link {
            link.outlet.wire.poke();
        }
    }

    /// A link has ended, and its peer has not.
    pub(crate) fn count_lost_link(&mut self, rank: usize, addresses: [IpAddr; 2], why: &str) {
        let peer = &mut self.peers[rank];
        if peer.gone.is_none() {
            peer.tally[Path::Tcp as usize].failovers += 1;
            self.reporter.link_lost([self.rank, rank], addresses, why);
        }
    }

    /// A link has changed a segment. `address` is the peer's, or `None` for `rdma`.
    pub(crate) fn count_checksum_error(&mut self, rank: usize, address: Option<IpAddr>) {
        let path = if address.is_some() { Path::Tcp } else { Path::Rdma };
        self.peers[rank].tally[path as usize].checksum_errors += 1;
        self.reporter.checksum_error([self.rank, rank], address);
    }

    /// Ends all business with a peer that cannot be reached, once what it had sent has been read.
    pub(crate) fn give_up_on(&mut self, rank: usize, error: Error, is_dead: bool) {
        while self.peers[rank].gone.is_none() && self.poll_peer(rank, true) == Activity::Moved {}
        self.peers[rank].hung_up |= is_dead;
        self.lose(rank, error);
    }
}
