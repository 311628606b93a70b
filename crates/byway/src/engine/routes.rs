//! The routes of each pair: asking for their proofs, keeping the outcome, and choosing from it.

use byway_proto::Malformed;
use byway_proto::frame::{Header, Kind};
use byway_proto::path::{Path, PathSet, facts};
use byway_proto::route::{Fault, Ranking, Site, Sites, Verdict};
use byway_sys::cuda::Context;

use super::peer::Peer;
use super::rails::railed;
use super::revival::{Revival, may_come_up, may_pass};
use super::{Engine, Interest, Order};
use crate::error::{Error, ErrorKind, Result};
use crate::paths::decode;
use crate::report::printable_fault;
use crate::route::{Devices, Route};

pub(super) struct PairRoute {
    sites: Sites,
    devices: Devices,
    /// `None` while it is being proved.
    ranking: Option<Ranking>,
    /// Paths that the peer, which finished the proof first, has found dead since.
    retired: Vec<(Path, Fault)>,
    revival: Revival,
}

impl Peer {
    fn route(&self, sites: Sites) -> Option<&PairRoute> {
        self.routes.iter().find(|route| route.sites == sites)
    }

    pub(super) fn entry(&mut self, sites: Sites) -> &mut PairRoute {
        let at = self.routes.iter().position(|route| route.sites == sites).unwrap_or_else(|| {
            self.routes.push(PairRoute {
                sites,
                devices: [None; 2],
                ranking: None,
                retired: Vec::new(),
                revival: Revival::default(),
            });
            self.routes.len() - 1
        });
        &mut self.routes[at]
    }

    pub(super) fn revival(&mut self, sites: Sites) -> Option<&mut Revival> {
        self.routes.iter_mut().find(|route| route.sites == sites).map(|route| &mut route.revival)
    }

    /// A port has come up, which may serve any route that has or could have rails.
    pub(super) fn look_for_rails(&mut self) {
        for PairRoute { sites, ranking, revival, .. } in &mut self.routes {
            let path = railed(*sites);
            let is_final = |(of, fault): &(Path, Fault)| {
                *of == path
                    && (!may_pass(fault)
                        || matches!(fault.verdict, Verdict::Absent | Verdict::Excluded))
            };
            if ranking.as_ref().is_some_and(|ranking| !ranking.refused().iter().any(is_final)) {
                revival.hasten(path);
            }
        }
    }

    pub(super) fn rankings(&mut self) -> impl Iterator<Item = &mut Ranking> {
        self.routes.iter_mut().filter_map(|route| route.ranking.as_mut())
    }

    pub(super) fn uses(&self, sites: Sites, path: Path) -> bool {
        let ranking = self.route(sites).and_then(|route| route.ranking.as_ref());
        ranking.is_some_and(|ranking| ranking.proved().contains(&path))
    }

    /// Puts a dead path back on its route.
    pub(super) fn restore(&mut self, sites: Sites, path: Path) {
        if let Some(ranking) = &mut self.entry(sites).ranking {
            ranking.record(path, Ok(()));
        }
    }

    /// Whether both sites are the same GPU.
    pub(super) fn is_one_gpu(&self, sites: Sites) -> bool {
        matches!(self.route(sites), Some(PairRoute { devices: [Some(own), Some(peer)], .. }) if own == peer)
    }
}

impl Engine {
    /// The path for a part, or `None` until its route has been proved.
    pub(super) fn choose(
        &mut self,
        rank: usize,
        sites: Sites,
        len: usize,
        avoid: PathSet,
    ) -> Result<Option<Path>> {
        let peer = &mut self.peers[rank];
        if rank == self.rank {
            let path = Some(peer.link().wire).filter(|&path| !avoid.contains(path));
            return path.map(Some).ok_or_else(|| {
                Error::new(ErrorKind::Gpu, format!("rank {rank} cannot copy to itself"))
            });
        }
        self.revive_if_due(rank, sites);
        let peer = &self.peers[rank];
        let Some(ranking) = peer.route(sites).and_then(|route| route.ranking.as_ref()) else {
            self.ask_for_proof(rank, sites);
            return Ok(None);
        };
        match ranking
            .choose_for(len, avoid)
            .filter(|_| !peer.strict || ranking.degradations().next().is_none())
        {
            Some(path) => Ok(Some(path)),
            None => Err(self
                .route(rank, sites)
                .expect("the route is known")
                .obstacle(self.peers[rank].strict)),
        }
    }

    /// Has both ranks prove a GPU route, unless they have begun to. The host route needs no asking.
    pub(crate) fn ask_for_proof(&mut self, rank: usize, sites: Sites) {
        let peer = &mut self.peers[rank];
        if sites == Sites::HOST || peer.route(sites).is_some() || peer.gone.is_some() {
            return;
        }
        peer.entry(sites);
        peer.link().outlet.send(Header::new(Kind::Prove).with_value(sites.pack()), &[]);
        self.orders.give(Order::Prove { peer: rank, sites, context: self.context_at(sites.own) });
    }

    /// The context in which the user last worked on a GPU.
    pub(super) fn context_at(&self, site: Site) -> Option<&'static Context> {
        self.contexts.iter().copied().find(|context| Some(context.ordinal()) == site.ordinal())
    }

    /// Fails if a route that is not known never will be. A proof that has begun may still end well
    /// after the peer has gone, on what the peer had already said.
    pub(crate) fn check_provable(&self, rank: usize, sites: Sites) -> Result<()> {
        self.peers[rank].route(sites).map_or_else(|| self.check_present(rank), |_| Ok(()))
    }

    /// Ends a proof that could not reach a verdict, and the pair with it.
    pub(crate) fn abandon_proof(&mut self, rank: usize, sites: Sites, error: Error) {
        self.peers[rank].routes.retain(|route| route.sites != sites || route.ranking.is_some());
        self.lose(rank, error);
        self.waiters.notify(Interest::News);
    }

    /// Why this rank could not open a path's mover, if it could not.
    pub(crate) fn check_mover(&self, rank: usize, path: Path) -> Result<(), Fault> {
        let unopened = self.peers[rank].unopened.iter().find(|(of, _)| *of == path);
        unopened.map_or(Ok(()), |(_, fault)| Err(fault.clone()))
    }

    /// What a path must do before its first move in `context`.
    pub(crate) fn preparation(
        &mut self,
        rank: usize,
        path: Path,
        context: &'static Context,
    ) -> Option<Box<dyn FnOnce() + Send>> {
        self.peers[rank].link.as_mut()?.movers[path as usize].as_mut()?.preparation(context)
    }

    /// Notes which GPUs a route joins, before its paths are proved.
    pub(crate) fn set_devices(&mut self, rank: usize, sites: Sites, devices: Devices) {
        self.peers[rank].entry(sites).devices = devices;
    }

    /// Puts a route to use, now that both ranks agree on it.
    pub(crate) fn set_route(&mut self, rank: usize, sites: Sites, mut ranking: Ranking) {
        let route = self.peers[rank].entry(sites);
        for (path, fault) in route.retired.drain(..) {
            if may_pass(&fault) {
                route.revival.bury(path);
            }
            ranking.retire(path, fault);
        }
        for (path, _) in ranking.refused().iter().filter(|(_, fault)| may_come_up(fault)) {
            route.revival.bury(*path);
        }
        route.ranking = Some(ranking);
        self.count_rails(rank, sites);
        self.on_route_change(rank, sites);
        let peer = &mut self.peers[rank];
        let may_receive = peer.may_receive();
        if let Some(link) = peer.link.as_mut().filter(|_| peer.gone.is_none()) {
            peer.open |= sites == Sites::HOST;
            peer.quick = peer.open && may_receive && !self.groups.world_aborted;
            for message in std::mem::take(&mut link.parked) {
                self.resume(rank, message);
            }
        }
        self.waiters.notify(Interest::News);
    }

    /// Takes a path that died off its route, and if `tell_peer` off the peer's too.
    pub(crate) fn retire(
        &mut self,
        rank: usize,
        sites: Sites,
        path: Path,
        fault: Fault,
        tell_peer: bool,
    ) {
        let peer = &mut self.peers[rank];
        let route = peer.routes.iter_mut().find(|route| route.sites == sites);
        let Some(route) = route.filter(|_| !facts(path).wire) else { return };
        let Some(ranking) = &mut route.ranking else {
            return route.retired.extend((!tell_peer).then_some((path, fault)));
        };
        if !ranking.retire(path, fault.clone()) {
            return;
        }
        if may_pass(&fault) {
            route.revival.bury(path);
        }
        peer.tally[path as usize].failovers += 1;
        if tell_peer {
            peer.link().outlet.send_value(
                Header::new(Kind::Retire).with_path(path).with_value(sites.pack()),
                &fault,
            );
        }
        self.on_route_change(rank, sites);
    }

    pub(super) fn on_route_change(&mut self, rank: usize, sites: Sites) {
        let peer = &mut self.peers[rank];
        let Some(ranking) = peer.route(sites).and_then(|route| route.ranking.clone()) else {
            return;
        };
        if let Some(link) = peer.link.as_mut().filter(|_| sites == Sites::HOST) {
            link.eager_limit =
                link.outlet.wire.eager_limit(ranking.choose(PathSet::default()) != Some(link.wire));
        }
        // On one host only the lower rank speaks for the pair. Strict mode has an error instead.
        let warn = !peer.strict && (!peer.same_host || self.rank < rank);
        if let Some(route) = self.route(rank, sites) {
            self.reporter.route(&route, warn);
        }
    }

    pub(super) fn on_route_frame(
        &mut self,
        rank: usize,
        kind: Kind,
        header: &Header,
        body: &[u8],
    ) -> Result<(), Malformed> {
        let sites = Sites::unpack(header.value()).flipped();
        match kind {
            Kind::Retire => {
                self.retire(rank, sites, header.path(), printable_fault(decode(body)?), false)
            }
            _ => match header.ticket().round {
                0 => self.ask_for_proof(rank, sites),
                attempt => self.ask_for_revival(rank, sites, attempt),
            },
        }
        Ok(())
    }

    /// A route, if it has been proved.
    pub(crate) fn route(&self, rank: usize, sites: Sites) -> Option<Route> {
        let (peer, route) = (&self.peers[rank], self.peers[rank].route(sites)?);
        let links = peer.link.as_ref().map(|link| link.outlet.wire.links()).unwrap_or_default();
        let movers = peer.link.iter().flat_map(|link| link.movers.iter().flatten());
        let nics = movers.flat_map(|mover| mover.nics(sites)).collect();
        Some(Route::new(
            [self.rank, rank],
            sites,
            route.devices,
            route.ranking.as_ref()?,
            links,
            nics,
        ))
    }

    /// Whether a peer that is connected has no host route yet.
    pub(crate) fn is_proving_host(&self) -> bool {
        self.linked.iter().any(|&rank| {
            let peer = &self.peers[rank];
            rank != self.rank && !peer.open && peer.gone.is_none()
        })
    }

    /// Every route that has been proved, by peer, each peer's host route first.
    pub(crate) fn routes(&self) -> Vec<Route> {
        let mut known: Vec<_> = self
            .peers
            .iter()
            .enumerate()
            .flat_map(|(rank, peer)| peer.routes.iter().map(move |route| (rank, route.sites)))
            .collect();
        known.sort_by_key(|&(rank, sites)| (rank, sites.pack()));
        known.into_iter().filter_map(|(rank, sites)| self.route(rank, sites)).collect()
    }
}
