//! The proof of `rdma` or `gpudirect`: finds the pairs of ports that reach each other, and proves each.
//!
//! A later proof of the same path keeps the rails that are up, and looks for the missing ones.

use std::sync::Arc;
use std::time::Duration;

use byway_causes::Cause;
use byway_proto::nic::{self, Endpoint, Joint, MAX_RAILS};
use byway_proto::path::Path;
use byway_proto::route::{Fault, Verdict};
use byway_sys::cuda::Context;

use super::lane::{self, PAUSE};
use super::specimen::Specimen;
use super::trial::{Outcome, Trial};
use crate::clock::Instant;
use crate::error::Result;
use crate::paths::rdma::{self, Bulk, Port, Rail, Tie};

/// A NIC has had an answer, or given up, well within this time.
const ANSWER: Duration = Duration::from_secs(4);
/// Once one pair of ports has answered, the others have this long.
const STRAGGLERS: Duration = Duration::from_millis(500);

/// What is needed of a path's buffers: that they be had, and the size of the large transfer.
pub(super) struct Load<'a> {
    pub specimens: &'a mut dyn FnMut() -> Result<[Specimen; 2], Fault>,
    pub large: usize,
}

/// This rank's, and the peer's.
type Ports = (Vec<Port>, Vec<Endpoint>);

struct Works<'a, 'b> {
    trial: &'a mut Trial<'b>,
    path: Path,
    /// How many rails this proof has tried.
    tried: u32,
    /// The most telling failure so far.
    fault: Option<Fault>,
}

/// The outcome has the time of the quickest new rail.
pub(super) fn prove(
    trial: &mut Trial,
    path: Path,
    gpu: Option<&Context>,
    mut load: Load,
) -> Result<Outcome> {
    if let Some(fault) = trial.roster.excluded(trial.peer, path) {
        return Ok(Err(fault));
    } else if !trial.shared.peek().is_networked(trial.peer) {
        return Ok(Err(Fault::new(Verdict::Absent, "the ranks share memory")));
    }
    let (mut works, mut time) = (Works { trial, path, tried: 0, fault: None }, Duration::MAX);
    match works.survey(gpu)? {
        Err(fault) if works.trial.attempt == 0 => return Ok(Err(fault)),
        Err(fault) => works.fault = Some(fault),
        Ok((ports, theirs)) => {
            let live = works.live()?;
            let names = |&[own, peer]: &Joint| [ports[own].endpoint.name(), theirs[peer].name()];
            let rounds = works.rounds(&ports, &theirs);
            for joints in &rounds {
                let is_free = |joint: &&Joint| {
                    live.iter()
                        .all(|(_, tie)| (0..2).all(|end| tie.ends[end].name() != names(joint)[end]))
                };
                let Trial { roster, shared, peer, .. } = *works.trial;
                let tie = |&[own, other]: &Joint| {
                    Tie::new(&ports[own], &theirs[other], roster.rank, shared.watch(peer))
                };
                let ties: Vec<_> = joints.iter().filter(is_free).map(tie).collect();
                for rail in works.connect(&ties)? {
                    time = works.prove(rail, &mut load)?.map_or(time, |took| time.min(took));
                }
                if !works.live()?.is_empty() {
                    break;
                }
            }
            // An older rail that is not among the best was only standing in for them.
            let best: Vec<_> = rounds[0].iter().map(names).collect();
            let is_outdone = |tie: &Tie| {
                time < Duration::MAX && !best.contains(&tie.ends.each_ref().map(Endpoint::name))
            };
            for (id, tie) in live.iter().filter(|(_, tie)| is_outdone(tie)) {
                works.with_bulk(|bulk| bulk.dismiss(works.trial.sites, *id))?;
                works.trial.swap(&())?;
                tie.sever(Fault::new(Verdict::Failed, "better ports have come up"));
                works.live()?;
            }
        }
    }
    if path == Path::Rdma {
        works.add_lane()?;
    }
    if !works.live()?.is_empty() {
        return Ok(Ok(time));
    }
    let broken = works.with_bulk(|bulk| bulk.last_fault(works.trial.sites))?;
    let own = works.fault.take().or(broken);
    let fault = works.trial.agree(own.map_or(Ok(()), Err))?.err();
    Ok(Err(fault.unwrap_or_else(|| Fault::new(Verdict::Failed, "no pair of ports is free"))))
}

impl Works<'_, '_> {
    fn with_bulk<T>(&self, call: impl FnOnce(&mut Bulk) -> T) -> Result<T> {
        self.trial.shared.lock().bulk(self.trial.peer, self.path).map(call)
    }

    fn note(&mut self, fault: Fault) {
        self.fault = Some(
            self.fault.take().into_iter().fold(fault, |new, old| Fault::more_telling(old, new)),
        );
    }

    /// A number that no other rail or lane of this route has had, for long.
    fn next_id(&mut self) -> u32 {
        self.tried += 1;
        self.trial.attempt << 8 | self.tried
    }

    /// The rails that both ranks have up.
    fn live(&self) -> Result<Vec<(u32, Arc<Tie>)>> {
        let own = |bulk: &mut Bulk| {
            bulk.rails(self.trial.sites).map(|rail| (rail.id, rail.tie().clone())).collect()
        };
        let mut own: Vec<(u32, Arc<Tie>)> = self.with_bulk(own)?;
        let theirs = self.trial.swap(&own.iter().map(|(id, _)| *id).collect::<Vec<_>>())?;
        own.retain(|(id, _)| theirs.contains(id));
        Ok(own)
    }

    fn survey(&self, gpu: Option<&Context>) -> Result<Result<Ports, Fault>> {
        let (Trial { roster, shared, peer, .. }, nics) = (&*self.trial, &self.trial.roster.nics);
        let ports = nics.survey(gpu).map_err(|fault| self.trial.here(fault));
        shared.lock().watch_nics(nics.opened());
        let own = ports
            .clone()
            .map(|ports| ports.into_iter().map(|port| port.endpoint).collect::<Vec<_>>());
        let theirs = self.trial.swap(&own)?;
        // What one rank lacks or has left out is no loss, whatever ails the other.
        let is_moot = |it: &Result<_, Fault>| {
            it.as_ref()
                .is_err_and(|fault| matches!(fault.verdict, Verdict::Absent | Verdict::Excluded))
        };
        let both = match (is_moot(&own), is_moot(&theirs)) {
            (true, false) => roster.merge(*peer, own, Ok(Vec::new())),
            (false, true) => roster.merge(*peer, Ok(Vec::new()), theirs),
            _ => roster.merge(*peer, own, theirs),
        };
        Ok(both.and_then(|[_, theirs]| Ok((ports?, theirs))))
    }

    /// The joints to try first, and those to try next, with this rank's end first.
    fn rounds(&mut self, ports: &[Port], theirs: &[Endpoint]) -> Vec<Vec<Joint>> {
        let own: Vec<_> = ports.iter().map(|port| port.endpoint.clone()).collect();
        let (rank, peer) = (self.trial.roster.rank, self.trial.peer);
        let (mut ends, flip) = ([&own[..], theirs], usize::from(rank > peer));
        ends.rotate_left(flip);
        let mut rounds = nic::joints(ends, rank.min(peer)).to_vec();
        rounds.iter_mut().flatten().for_each(|joint| joint.rotate_left(flip));
        if rounds[0].is_empty() {
            let [low, high] = ends.map(|list| {
                list.first()
                    .map_or_else(String::new, |end| format!("{} ({:?})", end.name(), end.kind))
            });
            let forced = ends.iter().copied().flatten().any(|end| end.is_forced);
            let cause = if forced { Cause::RoceGidIndex } else { Cause::RdmaPathUnreachable };
            self.note(
                Fault::new(
                    Verdict::Failed,
                    format!("the ports have no kind of address in common: {low} and {high}"),
                )
                .because(cause),
            );
        }
        rounds
    }

    /// Keeps the rails for which a step has gone well on both ranks, each with the peer's value.
    fn agree<T: serde::Serialize + serde::de::DeserializeOwned>(
        &mut self,
        own: Vec<Result<(Rail, T), Fault>>,
    ) -> Result<Vec<(Rail, T)>> {
        let split = |it: Result<_, _>| match it {
            Ok((rail, value)) => (Some(rail), Ok(value)),
            Err(fault) => (None, Err(self.trial.here(fault))),
        };
        let (rails, own): (Vec<_>, Vec<Result<T, Fault>>) = own.into_iter().map(split).unzip();
        let (theirs, mut kept) = (self.trial.swap(&own)?, Vec::new());
        for ((rail, own), theirs) in rails.into_iter().zip(own).zip(theirs) {
            match self.trial.roster.merge(self.trial.peer, own, theirs) {
                Ok([_, theirs]) => kept.extend(rail.map(|rail| (rail, theirs))),
                Err(fault) => self.note(fault),
            }
        }
        Ok(kept)
    }

    /// A rail for each tie whose ports reach each other, as long as no two share a port.
    fn connect(&mut self, ties: &[Arc<Tie>]) -> Result<Vec<Rail>> {
        let sites = self.trial.sites;
        let open = |tie| {
            let rail = Rail::open(tie, self.next_id(), sites)?;
            let name = rail.name();
            Ok((rail, name))
        };
        let opened = ties.iter().map(open).collect();
        let connect = |(rail, name): (Rail, _)| match rail.connect(name) {
            Ok(()) => Ok((rail, ())),
            Err(fault) => Err(rdma::unreachable(&rail.tie().ends, fault)),
        };
        let connected = self.agree(opened)?.into_iter().map(connect).collect();
        let rails = self.agree(connected)?.into_iter().map(|(rail, ())| rail).collect();
        let mut kept: Vec<Rail> = Vec::new();
        for (rail, ()) in self.agree(knock(rails))? {
            let is_apart = |other: &Rail| {
                (0..2).all(|end| other.tie().ends[end].name() != rail.tie().ends[end].name())
            };
            if kept.len() < MAX_RAILS && kept.iter().all(is_apart) {
                kept.push(rail);
            }
        }
        Ok(kept)
    }

    /// Gives the engine a rail, and has it put to use if real messages cross it unchanged.
    fn prove(&mut self, rail: Rail, load: &mut Load) -> Result<Option<Duration>> {
        let (id, sites, tie) = (rail.id, rail.sites, rail.tie().clone());
        self.with_bulk(|bulk| bulk.add(rail))?;
        let mut outcome = self.trial.prove(self.path, &mut (load.specimens)(), load.large)?;
        if self.path == Path::GpuDirect
            && outcome.as_ref().is_err_and(|fault| fault.verdict == Verdict::Corrupted)
        {
            // A dma-buf can be taken and lead nowhere on a machine where peer memory works.
            self.with_bulk(|bulk| bulk.rail(sites, id).into_iter().for_each(Rail::shun_dmabuf))?;
            let second = self.trial.prove(self.path, &mut (load.specimens)(), load.large)?;
            outcome = second.or(outcome);
        }
        let sound = self.trial.agree(tie.fault().cloned().map_or(Ok(()), Err))?;
        let has_broken = sound.is_err();
        match outcome.and_then(|time| sound.map(|_| time)) {
            Ok(time) => self.with_bulk(|bulk| bulk.admit(sites, id)).map(|()| Some(time)),
            Err(fault) => {
                let is_lost = self.path == Path::GpuDirect
                    && (matches!(fault.verdict, Verdict::Corrupted | Verdict::TimedOut)
                        || (has_broken && fault.cause.is_none()));
                let fault = if is_lost { fault.because(Cause::GdrBlockedByAcs) } else { fault };
                self.note(fault.clone());
                tie.sever(fault);
                self.with_bulk(|_| None)
            }
        }
    }

    /// A rail that cannot have a lane beside it is given up.
    fn add_lane(&mut self) -> Result<()> {
        let has_lane = self.trial.shared.peek().has_lane(self.trial.peer);
        if self.trial.swap(&has_lane)? && has_lane {
            return Ok(());
        }
        for (_, tie) in self.live()? {
            let number = self.next_id();
            let Err(fault) = lane::open(self.trial, &tie, number)? else { break };
            self.note(fault.clone());
            tie.sever(fault);
        }
        Ok(())
    }
}

/// Tries all the rails at once, since a dead one takes seconds to say so.
fn knock(rails: Vec<Rail>) -> Vec<Result<(Rail, ()), Fault>> {
    let mut all: Vec<_> =
        rails.into_iter().map(|mut rail| (rail.knock().map(|()| false), rail)).collect();
    let mut deadline = Instant::now() + ANSWER;
    loop {
        let is_late = Instant::now() > deadline;
        for (state, rail) in all.iter_mut().filter(|(state, _)| *state == Ok(false)) {
            *state = rail.is_answered();
            if *state == Ok(true) {
                deadline = deadline.min(Instant::now() + STRAGGLERS);
            }
        }
        if is_late || all.iter().all(|(state, _)| *state != Ok(false)) {
            break;
        }
        std::thread::sleep(PAUSE);
    }
    let judge = |(state, rail): (Result<bool, Fault>, Rail)| {
        let [own, peer] = rail.tie().ends.each_ref().map(Endpoint::name);
        let silence = Fault::new(Verdict::Failed, format!("{peer} did not answer {own}"))
            .because(Cause::RdmaPathUnreachable);
        match state {
            Ok(true) => Ok((rail, ())),
            state => Err(rdma::unreachable(&rail.tie().ends, state.err().unwrap_or(silence))),
        }
    };
    all.into_iter().map(judge).collect()
}
