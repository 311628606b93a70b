//! Proves the movers of one route, in order, through the pair's owner.

use std::cell::Cell;

use byway_base::error::{Error, ErrorKind, Result};
use byway_base::wait;
use byway_causes::Cause;
use byway_proto::route::{Fault, Memory, Site, Sites, Verdict};
use byway_sys::cuda::Context;

use super::{Setup, helper};
use crate::config::P2pLevel;
use crate::connection::Connection;
use crate::gpu;
use crate::memory::Region;
use crate::nics::Port;
use crate::pair::Pair;
use crate::paths::{
    Access, EagerLink, Ends, InPlace, Mover, Path, PathProof, PathSet, ProofHost, Transfers,
};
use crate::poller::Watch;
use crate::proof::{HOST_DEADLINE, Outcome, Proof, weigh};
use crate::route::Ranking;
use crate::worker::Command;

pub(super) fn movers_of(memory: Memory) -> impl Iterator<Item = Path> {
    PathSet::all()
        .iter()
        .filter(move |path| !path.carries_frames() && path.provider().memory == memory)
}

pub(super) struct RouteProof<'a> {
    setup: &'a Setup,
    peer: usize,
    sites: Sites,
    /// 0 for a route's first proof.
    attempt: u32,
    /// The tag of the conversation. Each transfer takes a later one.
    tag: u64,
    transfers: Cell<u64>,
    clearance: Cell<Option<helper::Clearance>>,
}

impl<'a> RouteProof<'a> {
    pub(super) fn new(setup: &'a Setup, peer: usize, sites: Sites, attempt: u32) -> Self {
        let leaders = if setup.table.leads(peer) { sites } else { sites.flipped() };
        let tag = leaders.pack() << 32 | u64::from(attempt as u16) << 16;
        Self {
            setup,
            peer,
            sites,
            attempt,
            tag,
            transfers: Cell::new(0),
            clearance: Cell::new(None),
        }
    }

    pub(super) fn converse<T>(&self, talk: impl FnOnce(Proof) -> T) -> T {
        let Setup { table, handler, .. } = self.setup;
        let exchange = |said: &[u8]| handler.exchange(self.peer, self.tag, said);
        talk(Proof::new(
            &exchange,
            [table.rank(), self.peer].map(|it| table.shown(it)),
            table.leads(self.peer),
        ))
    }

    fn with_pair<T>(&self, call: impl FnOnce(&mut Pair) -> T) -> T {
        self.setup.handler.with_pair(self.peer, call)
    }

    fn with_connection<T>(&self, call: impl FnOnce(&mut Connection) -> T) -> Result<T> {
        self.with_pair(|pair| {
            pair.check_present()?;
            Ok(call(pair.connection().expect("it is connected before its movers are proved")))
        })
    }

    /// Among many ranks, most pairs never need the shared pages that their proofs have touched.
    fn trim_wire(&self, proof: Proof) -> Result<()> {
        if self.with_connection(|it| it.in_place().map(InPlace::publish))?.is_some() {
            let _ = proof.agree(Ok(()))?;
            // A peer that is gone is found missing by the first message.
            let _ = self.with_connection(|it| it.in_place().map(InPlace::trim));
        }
        Ok(())
    }

    /// Both ranks open their GPUs, if the route has any, and learn each other's.
    fn ends(&self, proof: Proof) -> Result<Result<Ends, Fault>> {
        let Self { setup, peer, sites, attempt, .. } = *self;
        let own =
            open_gpu(sites.own, setup.worker.context_at(sites.own)).map_err(|it| proof.here(it));
        let devices = match sites {
            Sites::HOST => Ok([None; 2]),
            _ => proof.agree(own.clone().map(|gpu| gpu.map(|(_, uuid)| uuid)))?,
        };
        // A peer that is gone has said all that is needed, or is found missing by the next exchange.
        let is_networked =
            self.with_pair(|it| it.connection().is_some_and(|it| it.path() == Path::Tcp));
        let (same_host, context) = (setup.table.same_host(peer), own.ok().flatten().map(|it| it.0));
        Ok(devices.map(|devices| Ends {
            sites,
            context,
            devices,
            same_host,
            is_networked,
            attempt,
        }))
    }

    fn prove_path<'p>(
        &'p self,
        proof: Proof<'p>,
        path: Path,
        ends: Ends,
    ) -> Result<(Outcome, PathProof<'p>)> {
        let mut path_proof = PathProof::new(proof, self, path, ends);
        let outcome = match self.setup.table.excluded(self.peer, path) {
            Some(fault) => Err(fault),
            None => (path.provider().prove)(&mut path_proof)?,
        };
        if outcome.as_ref().is_err_and(|it| it.cause == Some(Cause::P2pSilentFailure)) {
            self.clearance.take().into_iter().for_each(helper::Clearance::revoke);
        }
        Ok((outcome, path_proof))
    }

    /// `ranking` has the wires. Each mover is timed beside the one that is in use.
    pub(super) fn prove_host(&self, mut ranking: Ranking) -> Result<()> {
        let wire = ranking.wire().expect("the pair is connected");
        self.converse(|proof| {
            let ends = self.ends(proof)?.expect("no GPU is opened");
            movers_of(Memory::Host).try_for_each(|path| {
                let (outcome, mut path_proof) = self.prove_path(proof, path, ends)?;
                ranking.record(path, outcome.clone().map(drop));
                if let (Ok(time), true) = (outcome, path_proof.may_be_demoted()) {
                    let paths = [path, wire];
                    match path_proof.time(wire)? {
                        Ok(next) => ranking.record_timing(
                            paths,
                            weigh([time, next], |it| path_proof.time(paths[it]))?,
                        ),
                        Err(fault) => ranking.record(wire, Err(fault)),
                    }
                }
                Result::<()>::Ok(())
            })?;
            self.trim_wire(proof)
        })?;
        if let Some((_, fault)) = ranking.refused().iter().find(|(path, _)| *path == wire) {
            let text = format!(
                "`{wire}` to rank {} passed its proof and then failed: {}",
                self.setup.table.shown(self.peer),
                fault.evidence
            );
            return Err(Error::new(ErrorKind::NoPath, text));
        }
        self.with_pair(|pair| pair.set_route(Sites::HOST, ranking));
        Ok(())
    }

    /// Each mover is timed beside the next that works.
    pub(super) fn prove_gpus(&self) -> Result<()> {
        let mut ranking = Ranking::default();
        self.converse(|proof| {
            let ends = match self.ends(proof)? {
                Ok(ends) => ends,
                Err(fault) => {
                    let why =
                        |path| self.setup.table.excluded(self.peer, path).unwrap_or(fault.clone());
                    movers_of(Memory::Gpu).for_each(|path| ranking.record(path, Err(why(path))));
                    return Ok(());
                }
            };
            self.with_pair(|pair| pair.set_devices(self.sites, ends.devices));
            let mut better: Option<(_, PathProof)> = None;
            movers_of(Memory::Gpu).try_for_each(|path| {
                let (outcome, mut next) = self.prove_path(proof, path, ends)?;
                ranking.record(path, outcome.clone().map(drop));
                let Ok(time) = outcome else { return Ok(()) };
                if let Some((its_time, mut suspect)) =
                    better.take().filter(|(_, it)| it.may_be_demoted())
                {
                    let paths = [suspect.path(), path];
                    let again = |which: usize| [&mut suspect, &mut next][which].time(paths[which]);
                    ranking.record_timing(paths, weigh([its_time, time], again)?);
                }
                better = Some((time, next));
                Result::<()>::Ok(())
            })
        })?;
        self.with_pair(|pair| pair.set_route(self.sites, ranking));
        if self.sites.own != Site::HOST && self.sites.peer != Site::HOST {
            self.setup.helpers.note_proved(self.peer);
        }
        self.clearance.take().into_iter().for_each(|it| it.keep_helper(self.setup));
        Ok(())
    }

    /// Proves again the paths that both ranks hold to be dead, and those of which either lacks a rail.
    pub(super) fn prove_again(&self, dead: PathSet) -> Result<()> {
        let outcomes = self.converse(|proof| {
            let theirs: PathSet = proof.swap(&dead)?;
            let is_due = |&path: &Path| match path.provider().access {
                Access::Nic => dead.contains(path) || theirs.contains(path),
                _ => dead.contains(path) && theirs.contains(path),
            };
            let Ok(ends) = self.ends(proof)? else { return Ok(Vec::new()) };
            let prove = |path| Ok((path, self.prove_path(proof, path, ends)?.0));
            movers_of(self.sites.memory()).filter(is_due).map(prove).collect::<Result<Vec<_>>>()
        })?;
        self.with_pair(|pair| pair.end_reproof(self.sites, &outcomes));
        Ok(())
    }
}

/// The context and UUID of a site's GPU. The driver is not even loaded for a host site.
fn open_gpu(
    site: Site,
    used: Option<&'static Context>,
) -> Result<Option<(&'static Context, [u8; 16])>, Fault> {
    let Some(ordinal) = site.ordinal() else { return Ok(None) };
    let driver = gpu::driver()?;
    let count = driver.device_count().map_err(gpu::fault)?;
    if ordinal >= count {
        return Err(Fault::new(
            Verdict::Absent,
            format!("there is no GPU {ordinal} among the {count} that CUDA shows"),
        ));
    }
    let context = used.map_or_else(|| driver.primary(ordinal), Ok).map_err(gpu::fault)?;
    Ok(Some((context, driver.uuid(ordinal).map_err(gpu::fault)?)))
}

impl ProofHost for RouteProof<'_> {
    unsafe fn begin(&self, path: Path, regions: [Region; 2]) -> Box<dyn Transfers + '_> {
        self.transfers.update(|count| count + 1);
        // SAFETY: the caller's promise.
        unsafe {
            self.setup.handler.begin_transfers(
                self.peer,
                self.tag + self.transfers.get(),
                path,
                regions,
            )
        }
    }

    fn check_mover(&self, path: Path) -> Result<(), Fault> {
        self.with_pair(|pair| pair.connection().map_or(Ok(()), |it| it.check_mover(path)))
    }

    fn with_mover(&self, path: Path, call: &mut dyn FnMut(&mut dyn Mover)) -> Result<()> {
        self.with_connection(|connection| connection.with_mover(path, call))
    }

    fn prove_in_helpers(
        &self,
        proof: Proof,
        path: Path,
        gpus: [[u8; 16]; 2],
    ) -> Result<Result<(), Fault>> {
        if self.setup.is_helper {
            return Ok(Ok(()));
        }
        Ok(helper::prove(self.setup, proof, path, gpus)?.map(|it| self.clearance.set(Some(it))))
    }

    fn p2p_level(&self) -> Option<P2pLevel> {
        self.setup.p2p_level
    }

    fn ports(&self, gpu: Option<&Context>) -> Result<Vec<Port>, Fault> {
        let ports = self.setup.nics.survey(gpu);
        self.setup.worker.command(Command::WatchPorts);
        ports
    }

    fn watch(&self) -> Watch {
        self.setup.worker.watch(self.peer)
    }

    fn has_eager_link(&self) -> bool {
        self.with_connection(|it| it.eager_link().is_some()).unwrap_or_default()
    }

    fn attach_eager_link(&self, path: Path, link: Box<dyn EagerLink>, number: u32) -> Result<()> {
        self.with_connection(|connection| connection.attach_eager_link(path, link, number))?;
        // The peer's first word on it is on its way. The route's first messages should not overtake that.
        wait::until(HOST_DEADLINE, || {
            self.with_connection(|it| it.eager_link()) != Ok(Some(false))
        });
        Ok(())
    }
}
