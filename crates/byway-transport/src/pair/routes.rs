//! A pair's routes: asking for their proofs, keeping the outcomes, and choosing from them.

use byway_base::error::{Error, ErrorKind, Result};
use byway_base::log::{Level, NOW_AND_THEN, ONCE};
use byway_base::text::printable_fault;
use byway_causes::Cause;
use byway_proto::Malformed;
use byway_proto::frame::{Header, Kind};
use byway_proto::route::{Fault, Memory, Site, Sites, Verdict};

use super::Pair;
use crate::connection::Connection;
use crate::memory::{NicBuffer, Region};
use crate::nics::PortEvent;
use crate::paths::{Access, Activity, Loss, Path, PathSet};
use crate::proof::{Outcome, decode};
use crate::route::{Devices, Ranking, Reproof, Route, is_transient, may_come_up};
use crate::worker::Command;

/// The most routes of a pair, counting each again while its dead paths are being proved. Each proof has a thread. It is
/// enough for 31 GPUs on each rank.
const MOST_ROUTES: usize = 1100;

pub(super) struct RouteEntry {
    sites: Sites,
    devices: Devices,
    /// `None` while it is being proved.
    ranking: Option<Ranking>,
    /// Paths that the peer, which finished the proof first, has found dead since.
    retired: Vec<(Path, Fault)>,
    reproof: Reproof,
}

/// What a proved GPU route offers to work on CUDA streams, each with the path that it counts as.
#[derive(Clone, Copy)]
pub struct StreamAccess {
    /// The ranks can map the same host memory.
    pub shares_memory: bool,
    /// Kernels may reach the peer's GPU memory.
    pub peer_memory: Option<Path>,
    /// A NIC can move a [`NicBuffer`], and nothing is better.
    pub nic: Option<Path>,
    pub through_host: Option<Path>,
}

impl Pair {
    fn find(&self, sites: Sites) -> Option<&RouteEntry> {
        self.routes.iter().find(|route| route.sites == sites)
    }

    pub(super) fn ranking(&self, sites: Sites) -> Option<&Ranking> {
        self.find(sites)?.ranking.as_ref()
    }

    pub(super) fn entry(&mut self, sites: Sites) -> &mut RouteEntry {
        let at = self.routes.iter().position(|route| route.sites == sites).unwrap_or_else(|| {
            let (devices, ranking, retired, reproof) = Default::default();
            self.routes.push(RouteEntry { sites, devices, ranking, retired, reproof });
            self.routes.len() - 1
        });
        &mut self.routes[at]
    }

    /// The path for a part that is to land in `region`, which those in `avoid` have failed to move.
    /// `None` until its route has been proved.
    pub fn choose(&mut self, region: Region, from: Site, avoid: PathSet) -> Result<Option<Path>> {
        if let Some(connection) = self.connection.as_ref().filter(|_| self.is_loopback()) {
            let text = || format!("rank {} cannot copy to itself", self.ranks()[0]);
            let path = Some(connection.path()).filter(|&path| !avoid.contains(path));
            return path.map(Some).ok_or_else(|| Error::new(ErrorKind::Gpu, text()));
        }
        let sites = Sites { own: region.site(), peer: from };
        self.choose_on(sites, region.len(), avoid)
    }

    fn choose_on(&mut self, sites: Sites, len: usize, avoid: PathSet) -> Result<Option<Path>> {
        self.reprove_if_due(sites);
        let Some(ranking) = self.ranking(sites) else {
            self.request_proof(sites);
            return Ok(None);
        };
        match ranking
            .choose_for(len, avoid)
            .filter(|_| !self.is_strict || ranking.degradations().next().is_none())
        {
            Some(path) => Ok(Some(path)),
            None => Err(self.route(sites).expect("the route is known").obstacle(self.is_strict)),
        }
    }

    /// For a connected peer. `None` until both the host route and this one have been proved.
    pub fn stream_access(&mut self, sites: Sites) -> Result<Option<StreamAccess>> {
        self.check_present()?;
        let mut is_known =
            |sites| self.choose_on(sites, usize::MAX, PathSet::default()).map(|it| it.is_some());
        if !(is_known(sites)? & is_known(Sites::HOST)?) {
            return Ok(None);
        }
        let [host, gpu] =
            [Sites::HOST, sites].map(|it| self.ranking(it).map_or(&[][..], Ranking::proved));
        let with = |access, paths: &[Path]| {
            paths.iter().copied().find(|it| it.provider().access == access)
        };
        Ok(Some(StreamAccess {
            shares_memory: with(Access::SharedMemory, host).is_some(),
            peer_memory: with(Access::PeerMemory, &gpu[..1]),
            nic: with(Access::Nic, &gpu[..1]),
            through_host: with(Access::ThroughHost, gpu),
        }))
    }

    /// Registers a buffer with every NIC of a route. Returns whether there is one, and all took it.
    pub fn register(&mut self, sites: Sites, path: Path, buffer: &NicBuffer) -> bool {
        self.connection()
            .and_then(|it| it.rails_of(path))
            .is_some_and(|it| it.register(sites, buffer))
    }

    /// Whether both sites are the same GPU.
    pub fn is_one_gpu(&self, sites: Sites) -> bool {
        matches!(self.find(sites), Some(RouteEntry { devices: [Some(own), Some(peer)], .. }) if own == peer)
    }

    /// Has both ranks prove a GPU route, unless they have begun to. The host route needs no asking.
    pub fn request_proof(&mut self, sites: Sites) {
        if sites != Sites::HOST && self.find(sites).is_none() && self.gone.is_none() {
            self.entry(sites);
            self.begin_proof(sites, 0, PathSet::default());
        }
    }

    #[inline]
    pub(super) fn reprove_if_due(&mut self, sites: Sites) {
        if let Some(attempt) = self.find(sites).and_then(|route| route.reproof.due_attempt()) {
            self.request_reproof(sites, attempt);
        }
    }

    /// Has both ranks make an attempt, unless they have begun it.
    #[cold]
    fn request_reproof(&mut self, sites: Sites, attempt: u32) {
        let route = self.routes.iter_mut().find(|route| route.sites == sites);
        if let Some(dead) = route.and_then(|route| route.reproof.begin(attempt)) {
            self.begin_proof(sites, attempt, dead);
        }
    }

    fn begin_proof(&mut self, sites: Sites, attempt: u32, dead: PathSet) {
        let frame = Header::new(Kind::Prove).with_value(sites.pack()).with_round(attempt);
        self.connection().into_iter().for_each(|connection| connection.send(frame, &[]));
        self.worker.command(Command::Prove { peer: self.peer, sites, attempt, dead });
    }

    /// Fails if a route that is not known never will be. A proof that has begun may still end well
    /// after the peer has gone, on what the peer had already said.
    pub fn check_provable(&self, sites: Sites) -> Result<()> {
        self.find(sites).map_or_else(|| self.check_present(), |_| Ok(()))
    }

    /// Ends a proof that could not reach a verdict.
    pub(crate) fn abandon_proof(&mut self, sites: Sites) {
        self.routes.retain(|route| route.sites != sites || route.ranking.is_some());
    }

    /// Notes which GPUs a route joins, before its paths are proved.
    pub(crate) fn set_devices(&mut self, sites: Sites, devices: Devices) {
        self.entry(sites).devices = devices;
    }

    /// Puts a route to use, now that both ranks agree on it.
    pub(crate) fn set_route(&mut self, sites: Sites, mut ranking: Ranking) {
        let route = self.entry(sites);
        for (path, fault) in route.retired.drain(..) {
            if is_transient(&fault) {
                route.reproof.schedule(path);
            }
            ranking.retire(path, fault);
        }
        for (path, _) in ranking.refused().iter().filter(|(_, fault)| may_come_up(fault)) {
            route.reproof.schedule(*path);
        }
        // A path may have lost rails since they were proved.
        for path in route.ranking.insert(ranking).proved().to_vec() {
            self.shortfall(sites, path).into_iter().for_each(|loss| self.on_loss(path, loss));
        }
        self.on_route_change(sites);
    }

    /// An attempt to prove dead paths again has ended.
    pub(crate) fn end_reproof(&mut self, sites: Sites, outcomes: &[(Path, Outcome)]) {
        let lacks_eager_link = |pair: &mut Self, path: Path| {
            sites == Sites::HOST
                && pair
                    .connection()
                    .is_some_and(|it| it.eager_link().is_none() && it.rails_of(path).is_some())
        };
        let mut again = Vec::new();
        for &(path, ref outcome) in outcomes {
            if let (Ok(_), Some(ranking)) = (outcome, &mut self.entry(sites).ranking) {
                ranking.record(path, Ok(()));
            }
            let is_short =
                |_| self.shortfall(sites, path).is_some() || lacks_eager_link(self, path);
            again.push((path, outcome.as_ref().map_or_else(is_transient, is_short)));
        }
        self.entry(sites).reproof.end(again.into_iter());
        if outcomes.iter().any(|(_, outcome)| outcome.is_ok()) {
            self.on_route_change(sites);
        }
    }

    fn shortfall(&mut self, sites: Sites, path: Path) -> Option<Loss> {
        self.connection()?.rails_of(path)?.shortfall(sites)
    }

    /// Takes a path that has died off its route, on both ranks.
    pub fn retire(&mut self, sites: Sites, path: Path, fault: Fault) {
        if self.retire_here(sites, path, &fault) {
            let frame = Header::new(Kind::Retire).with_path(path as u8).with_value(sites.pack());
            self.connection()
                .into_iter()
                .for_each(|connection| connection.send_value(frame, &fault));
        }
    }

    /// Returns whether it was on the route.
    fn retire_here(&mut self, sites: Sites, path: Path, fault: &Fault) -> bool {
        let route =
            self.routes.iter_mut().find(|route| route.sites == sites && !path.carries_frames());
        let Some(RouteEntry { ranking: Some(ranking), reproof, .. }) = route else { return false };
        if !ranking.retire(path, fault.clone()) {
            return false;
        } else if is_transient(fault) {
            reproof.schedule(path);
        }
        self.tally[path as usize].failovers += 1;
        self.on_route_change(sites);
        true
    }

    /// Handles a `Retire` or a `Prove` frame.
    pub fn on_route_frame(
        &mut self,
        kind: Kind,
        header: &Header,
        body: &[u8],
    ) -> Result<(), Malformed> {
        let sites = Sites::unpack(header.value()).flipped();
        match (kind, header.move_id().round) {
            (Kind::Retire, _) => {
                let (path, fault) = (Connection::path_of(header)?, printable_fault(decode(body)?));
                self.retire_here(sites, path, &fault);
                let unproved =
                    self.routes.iter_mut().find(|it| it.sites == sites && it.ranking.is_none());
                if let Some(route) = unproved.filter(|_| !path.carries_frames()) {
                    route.retired.retain(|(known, _)| *known != path);
                    route.retired.push((path, fault));
                }
            }
            _ if self.routes.iter().map(|it| 1 + it.reproof.running()).sum::<usize>()
                >= MOST_ROUTES =>
            {
                return Err(Malformed("it asked for more proofs than a pair has routes"));
            }
            (_, 0) => self.request_proof(sites),
            (_, attempt) => self.request_reproof(sites, attempt),
        }
        Ok(())
    }

    /// Has the movers do a bounded amount of work, and acts on the rails that they have lost.
    pub fn poll_movers(&mut self) -> Activity {
        let mut activity = self.connection().map_or(Activity::Idle, Connection::poll_movers);
        while let Some((path, loss)) = self.connection().and_then(Connection::next_loss) {
            self.on_loss(path, loss);
            activity = Activity::Moved;
        }
        activity
    }

    #[cold]
    fn on_loss(&mut self, path: Path, Loss { sites, is_total, fault }: Loss) {
        if is_total {
            self.retire(sites, path, fault);
        } else if self.ranking(sites).is_some_and(|ranking| ranking.proved().contains(&path)) {
            self.tally[path as usize].failovers += 1;
            self.entry(sites).reproof.schedule(path);
            let ([own, peer], evidence) = (self.ranks(), fault.evidence);
            let line = format!(
                "rank {own} lost one of its `{path}` connections to rank {peer}: {evidence}"
            );
            self.report(own < peer, "rail", &line, "the others take its traffic until it is back.");
        }
    }

    /// Warns of a fault that cost no data, if this rank `may_warn` and its host has not lately.
    pub(super) fn report(&self, may_warn: bool, topic: &str, line: &str, remedy: &str) {
        let (log, warning) = (self.worker.log(), format_args!("{line}. Nothing is lost: {remedy}"));
        if !(may_warn && log.warn_of(topic, NOW_AND_THEN, warning)) {
            log.say(Level::Info, format_args!("{line}"));
        }
    }

    pub(crate) fn on_port_event(&mut self, event: &PortEvent) {
        for RouteEntry { sites, ranking, reproof, .. } in &mut self.routes {
            let Some(ranking) = ranking else { continue };
            if let Some((_, port)) = event.fault() {
                // A request can fail a moment before its port is seen to be down.
                ranking.explain(&port, Cause::RdmaPortDown);
                continue;
            }
            let is_final = |path| {
                let mut refusals = ranking.refused().iter().filter(|(of, _)| *of == path);
                refusals.any(|(_, it)| {
                    !is_transient(it) || matches!(it.verdict, Verdict::Absent | Verdict::Excluded)
                })
            };
            let by_nic = |path: &Path| {
                (path.provider().access, path.provider().memory) == (Access::Nic, sites.memory())
            };
            PathSet::all()
                .iter()
                .filter(by_nic)
                .filter(|&it| !is_final(it))
                .for_each(|it| reproof.hasten(it));
        }
        if let Some(connection) = self.connection() {
            connection.rails().for_each(|rails| rails.on_port_event(event));
            connection.wake_rails();
        }
    }

    fn on_route_change(&mut self, sites: Sites) {
        let best = self.ranking(sites).map(|ranking| ranking.choose(PathSet::default()));
        if let (Some(best), Some(connection), Memory::Host) =
            (best, self.connection(), sites.memory())
        {
            connection.set_eager_limit(best);
        }
        let Some(route) = self.route(sites) else { return };
        let log = self.worker.log();
        log.say(Level::Info, format_args!("{route}"));
        // Strict mode has an error instead, and so have the calls that need a route with no path left.
        for refusal in route
            .degradations()
            .filter(|_| self.warns && !self.is_strict && !route.paths.is_empty())
        {
            let line = format_args!("{}. `byway doctor` has the details.", route.detour(refusal));
            log.warn_of(refusal.cause.unwrap_or(refusal.path.name()), ONCE, line);
        }
    }

    /// A route, if it has been proved.
    pub fn route(&mut self, sites: Sites) -> Option<Route> {
        self.ranking(sites)?;
        let (links, nics) = self.connection().map_or_else(Default::default, |connection| {
            (
                connection.addresses(),
                connection.rails().flat_map(|rails| rails.names(sites)).collect(),
            )
        });
        Some(Route::new(
            self.ranks(),
            sites,
            self.find(sites)?.devices,
            self.ranking(sites)?,
            links,
            nics,
        ))
    }

    /// Every route that has been proved, the host's first.
    pub fn routes(&mut self) -> Vec<Route> {
        let mut known: Vec<_> = self.routes.iter().map(|route| route.sites).collect();
        known.sort_by_key(|sites| sites.pack());
        known.into_iter().filter_map(|sites| self.route(sites)).collect()
    }
}
