//! What becomes of a pair's RDMA connections once they are the engine's: ports that go down and come
//! up, and the lane that comes and goes.

use std::os::fd::AsFd;
use std::sync::Arc;

use byway_causes::Cause;
use byway_proto::path::Path;
use byway_proto::route::{Fault, Sites, Verdict};
use byway_sys::verbs::News;

use super::Engine;
use super::peer::{Link, Peer};
use crate::error::Result;
use crate::paths::Loss;
use crate::paths::rdma::{Bulk, Lane, Nic, Window};
use crate::poller::Watch;

/// The paths that run over rails.
const RAILED: [Path; 2] = [Path::Rdma, Path::GpuDirect];

pub(super) fn railed(sites: Sites) -> Path {
    RAILED[usize::from(sites != Sites::HOST)]
}

impl Link {
    pub(super) fn bulks(&mut self) -> impl Iterator<Item = &mut Bulk> {
        self.movers.iter_mut().flatten().filter_map(|mover| mover.as_bulk())
    }

    fn bulk(&mut self, path: Path) -> Option<&mut Bulk> {
        self.movers[path as usize].as_mut()?.as_bulk()
    }

    /// Whether a path that works lacks a connection that it once had.
    pub(super) fn is_short(&mut self, sites: Sites, path: Path) -> bool {
        (path == Path::Rdma && self.lane.is_none())
            || self.bulk(path).is_some_and(|bulk| bulk.is_short(sites))
    }

    /// Has the movers look for ties that have been broken.
    fn stir_rails(&mut self) {
        self.active = RAILED.iter().fold(self.active, |active, &path| active.with(path));
        self.readable = true;
    }
}

impl Engine {
    /// The mover of `rdma` or `gpudirect`, which the pair has.
    pub(crate) fn bulk(&mut self, rank: usize, path: Path) -> Result<&mut Bulk> {
        self.check_present(rank)?;
        let link = self.peers[rank].link();
        link.stir_rails();
        Ok(link.bulk(path).expect("neither rank has excluded the path"))
    }

    /// Whether the pair's frames go over the network, so that RDMA could do better.
    pub(crate) fn is_networked(&self, rank: usize) -> bool {
        self.peers[rank].link.as_ref().is_some_and(|link| link.wire == Path::Tcp)
    }

    /// Registers a window with every NIC of a route. Returns whether there is one, and all took it.
    pub(crate) fn hold_window(
        &mut self,
        rank: usize,
        sites: Sites,
        window: &Window,
    ) -> Result<bool> {
        let mut rails = self.bulk(rank, Path::GpuDirect)?.rails(sites).peekable();
        Ok(rails.peek().is_some() && rails.all(|rail| rail.hold(window)))
    }

    pub(crate) fn has_lane(&self, rank: usize) -> bool {
        self.peers[rank].link.as_ref().is_some_and(|link| link.lane.is_some())
    }

    /// Whether the pair's frames have yet to take a lane that it has.
    pub(crate) fn awaits_lane(&self, rank: usize) -> bool {
        self.peers[rank].link.as_ref().is_some_and(|link| link.lane == Some(false))
    }

    pub(crate) fn attach_lane(&mut self, rank: usize, lane: Box<Lane>, number: u32) -> Result<()> {
        self.check_present(rank)?;
        self.peers[rank].link().outlet.wire.attach_lane(lane, number);
        self.on_lane_change(rank);
        Ok(())
    }

    #[cold]
    pub(super) fn on_lane_change(&mut self, rank: usize) {
        let link = self.peers[rank].link();
        link.lane = link.outlet.wire.lane();
        link.carrier = if link.lane == Some(true) { Path::Rdma } else { link.wire };
        link.shown = Some(link.carrier);
        link.stir_rails();
        self.waiters.notify(super::Interest::News);
    }

    #[cold]
    pub(super) fn on_loss(&mut self, rank: usize, path: Path, loss: Loss) {
        let fault = loss.fault;
        let peer = &mut self.peers[rank];
        if loss.is_total {
            self.retire(rank, loss.sites, path, fault, true);
        } else if peer.uses(loss.sites, path) {
            peer.tally[path as usize].failovers += 1;
            peer.revival(loss.sites).into_iter().for_each(|revival| revival.bury(path));
            self.reporter.weakened([self.rank, rank], path, &fault);
        }
    }

    /// A route has just been set, and may have lost rails since they were proved.
    pub(super) fn count_rails(&mut self, rank: usize, sites: Sites) {
        let (path, is_used) = (railed(sites), self.peers[rank].uses(sites, railed(sites)));
        let link = self.peers[rank].link.as_mut().filter(|_| is_used);
        if let Some(bulk) =
            link.and_then(|link| link.bulk(path)).filter(|bulk| bulk.is_short(sites))
            && let Some(fault) = bulk.last_fault(sites)
        {
            let is_total = bulk.rails(sites).next().is_none();
            self.on_loss(rank, path, Loss { sites, is_total, fault });
        }
    }

    fn own_watch(&self) -> Watch {
        Watch { poller: self.poller.clone(), rank: self.rank }
    }

    /// Follows the events of these devices from now on.
    pub(crate) fn watch_nics(&mut self, nics: Vec<Arc<Nic>>) {
        for nic in nics {
            if !self.nics.iter().any(|known| Arc::ptr_eq(known, &nic)) {
                // Without its events, a dead port still shows in the completions.
                let _ = self.own_watch().add(nic.device.as_fd());
                self.nics.push(nic);
            }
        }
    }

    #[cold]
    pub(super) fn read_nic_news(&mut self) {
        for nic in self.nics.clone() {
            while let Some(news) = nic.device.news() {
                match news {
                    News::Up(_) => self.peers.iter_mut().for_each(Peer::look_for_rails),
                    News::Down(port) => {
                        self.sever(&nic, Some(port), format!("{}:{port} went down", nic.name))
                    }
                    News::Gone => {
                        self.sever(&nic, None, format!("{} failed or was removed", nic.name));
                        self.own_watch().remove(nic.device.as_fd());
                        break;
                    }
                }
            }
        }
    }

    fn sever(&mut self, nic: &Arc<Nic>, port: Option<u8>, evidence: String) {
        let fault = Fault::new(Verdict::Failed, evidence).because(Cause::RdmaPortDown);
        let name =
            format!("{}:{}", nic.name, port.map(|port| port.to_string()).unwrap_or_default());
        for &rank in &self.linked {
            // A request can fail a moment before its port is seen to be down.
            self.peers[rank].rankings().for_each(|it| it.explain(&name, Cause::RdmaPortDown));
            let link = self.peers[rank].link();
            for tie in link.bulks().flat_map(|bulk| bulk.all_rails()).map(|rail| rail.tie()) {
                if Arc::ptr_eq(&tie.nic, nic) && port.is_none_or(|port| port == tie.ends[0].port) {
                    tie.sever(fault.clone());
                }
            }
            link.stir_rails();
        }
        if self.waiters.sleeping && !std::mem::replace(&mut self.waiters.roused, true) {
            self.poller.bell.ring();
        }
    }
}
