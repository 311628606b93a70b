//! The proof of a route with a GPU at one end or both.

use std::time::Duration;

use byway_causes::Cause;
use byway_proto::path::{Memory, PATHS, Path, facts};
use byway_proto::route::{Fault, Ranking, Site, Sites, Verdict};
use byway_sys::cuda::Context;

use super::rails::{self, Load};
use super::slowness::weigh;
use super::specimen::Specimen;
use super::trial::{Outcome, Trial};
use super::{Roster, helper};
use crate::engine::Shared;
use crate::error::Result;
use crate::gpu;
use crate::paths::Risk;
use crate::route::Devices;

/// A GPU proof's large size. Some broken links corrupt only copies of more than 1 MiB.
const LARGE: usize = 4 << 20;

type Specimens = Result<[Specimen; 2], Fault>;

pub(super) fn prove(
    roster: &Roster,
    shared: &Shared,
    peer: usize,
    sites: Sites,
    context: Option<&'static Context>,
) -> Result<()> {
    let trial = Trial::new(roster, shared, peer, sites);
    let mut ranking = Ranking::default();
    let paths = PATHS.iter().filter(|facts| facts.memory == Memory::Gpu).map(|facts| facts.path);
    match Proof::begin(trial, sites, context)? {
        Err(fault) => paths.for_each(|path| {
            ranking.record(path, Err(roster.excluded(peer, path).unwrap_or_else(|| fault.clone())))
        }),
        Ok(mut proof) => {
            shared.lock().set_devices(peer, sites, proof.devices);
            let mut better: Option<(Path, Duration, Specimens)> = None;
            for path in paths {
                let (outcome, mut specimens) = proof.prove(path)?;
                ranking.record(path, outcome.clone().map(drop));
                let Ok(time) = outcome else { continue };
                // Within one GPU nothing can crawl, and a timing shows only how busy others keep it.
                let suspect = better
                    .take()
                    .filter(|&(suspect, ..)| suspect == Path::GpuDirect || proof.crosses(suspect));
                if let Some((suspect, its_time, mut its_specimens)) = suspect {
                    weigh(&mut ranking, (suspect, its_time), (path, time), |timed| {
                        let _risk = proof.crosses(timed).then(Risk::take);
                        proof.trial.time(
                            timed,
                            if timed == path { &mut specimens } else { &mut its_specimens },
                            LARGE,
                        )
                    })?;
                }
                better = Some((path, time, specimens));
            }
        }
    }
    shared.lock().set_route(peer, sites, ranking);
    Ok(())
}

pub(super) fn prove_again(
    trial: Trial,
    sites: Sites,
    context: Option<&'static Context>,
    paths: impl Iterator<Item = Path>,
) -> Result<Vec<(Path, Outcome)>> {
    let Ok(mut proof) = Proof::begin(trial, sites, context)? else { return Ok(Vec::new()) };
    paths.map(|path| Ok((path, proof.prove(path)?.0))).collect()
}

/// The context and UUID of a site's GPU. The driver is not even loaded for a host site.
fn open(
    site: Site,
    context: Option<&'static Context>,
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
    let context = context.map_or_else(|| driver.primary(ordinal), Ok).map_err(gpu::fault)?;
    Ok(Some((context, driver.uuid(ordinal).map_err(gpu::fault)?)))
}

struct Proof<'a> {
    trial: Trial<'a>,
    context: Option<&'static Context>,
    devices: Devices,
}

impl<'a> Proof<'a> {
    /// Both ranks open their GPUs, and learn each other's.
    fn begin(
        trial: Trial<'a>,
        sites: Sites,
        context: Option<&'static Context>,
    ) -> Result<Result<Self, Fault>> {
        let own = open(sites.own, context).map_err(|fault| trial.here(fault));
        let devices = trial.agree(own.clone().map(|gpu| gpu.map(|(_, uuid)| uuid)))?;
        Ok(devices.and_then(|devices| {
            Ok(Self { trial, context: own?.map(|(context, _)| context), devices })
        }))
    }

    /// Whether a path copies straight from one GPU to another, which is what can hang.
    fn crosses(&self, path: Path) -> bool {
        path == Path::CudaIpc && self.devices[0] != self.devices[1]
    }

    fn prove_by_nic(&mut self) -> Result<(Outcome, Specimens)> {
        let (context, janitor) = (self.context, &self.trial.roster.janitor);
        let mut specimens = || {
            Ok([Specimen::new(context, LARGE, janitor)?, Specimen::new(context, LARGE, janitor)?])
        };
        let load = Load { specimens: &mut specimens, large: LARGE };
        let outcome = rails::prove(&mut self.trial, Path::GpuDirect, context, load)?;
        Ok((outcome.clone(), outcome.and_then(|_| specimens())))
    }

    fn prove(&mut self, path: Path) -> Result<(Outcome, Specimens)> {
        let refused = |fault: Fault| Ok((Err(fault.clone()), Err(fault)));
        let (roster, peer, direct) = (self.trial.roster, self.trial.peer, !facts(path).floor);
        if path == Path::GpuDirect {
            return self.prove_by_nic();
        }
        let absent = match self.devices {
            _ if !direct => None,
            [Some(_), Some(_)] => roster.apart(peer),
            _ => Some(Fault::new(Verdict::Absent, "one end is host memory")),
        };
        if let Some(fault) = roster.excluded(peer, path).or(absent) {
            return refused(fault);
        }
        if let Err(fault) = self.trial.admit(path)? {
            return refused(fault);
        }
        let crosses = self.crosses(path);
        if let Some(uuid) = self.devices[0].filter(|_| crosses && !roster.is_helper)
            && let Err(fault) = helper::prove(&self.trial, uuid)?
        {
            return refused(fault);
        }
        let prepare = self
            .context
            .and_then(|context| self.trial.shared.lock().preparation(peer, path, context));
        prepare.into_iter().for_each(|prepare| prepare());

        // Each path gets buffers of its own, since an earlier one may have left a copy stuck.
        let specimen = || match Specimen::new(self.context, LARGE, &roster.janitor) {
            // The floor must work on a full GPU too, so the driver copies host memory instead.
            Err(fault) if !direct && fault.cause == Some(Cause::GpuOutOfMemory) => {
                Ok(Specimen::Host(crate::memory::zeroed(LARGE)?, self.context))
            }
            specimen => specimen,
        };
        let mut specimens = specimen().and_then(|from| Ok([from, specimen()?]));
        let _risk = crosses.then(Risk::take);
        // The first transfer pays for mapping and first touches, so a second is the measure.
        let outcome = match self.trial.prove(path, &mut specimens, LARGE)? {
            Ok(_) => self.trial.time(path, &mut specimens, LARGE)?,
            refused => refused,
        };
        let outcome = outcome.map_err(|fault| match fault.verdict {
            Verdict::Corrupted | Verdict::TimedOut if crosses => {
                fault.because(Cause::P2pSilentFailure)
            }
            _ => fault,
        });
        Ok((outcome, specimens))
    }
}
