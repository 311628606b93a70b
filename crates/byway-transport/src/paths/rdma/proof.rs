//! The proof of `rdma` or `gpudirect`: finds the pairs of ports that reach each other, and proves each.
//!
//! A later proof of the same path keeps the rails that are up, and looks for the missing ones.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use byway_base::wait;
use byway_causes::Cause;
use byway_proto::nic::{self, Endpoint, MAX_RAILS, PortPair};
use byway_proto::route::{Fault, Sites, Verdict};

use super::bulk::Bulk;
use super::eager::EagerChannel;
use super::queue_pairs::QueuePairSet;
use super::rail::Rail;
use crate::nics::Port;
use crate::paths::{Ends, PathProof};
use crate::proof::{HOST_DEADLINE, HOST_LARGE, Outcome, Proof, StreamCarrier};
use byway_base::clock::Instant;
use byway_base::error::Result;

/// A NIC has had an answer, or given up, well within this time.
const ANSWER: Duration = Duration::from_secs(4);
/// Once one pair of ports has answered, the others have this long.
const STRAGGLERS: Duration = Duration::from_millis(500);

/// This rank's, and the peer's.
type Ports = (Vec<Port>, Vec<Endpoint>);

struct Search<'a, 'b> {
    path: &'a mut PathProof<'b>,
    proof: Proof<'b>,
    sites: Sites,
    /// How many rails this proof has tried.
    tried: u32,
    /// The most telling failure so far.
    fault: Option<Fault>,
}

/// The outcome has the time of the quickest new rail.
pub(super) fn prove(path: &mut PathProof) -> Result<Outcome> {
    let (proof, host, Ends { sites, attempt, is_networked, .. }) =
        (path.proof(), path.host(), path.ends());
    if !is_networked {
        return Ok(Err(Fault::new(Verdict::Absent, "the ranks share memory")));
    } else if sites == Sites::HOST {
        // A proof is too short to show that RDMA spares the CPU.
        path.never_demote();
    }
    let (mut search, mut time) =
        (Search { path, proof, sites, tried: 0, fault: None }, Duration::MAX);
    match search.survey()? {
        Err(fault) if attempt == 0 => return Ok(Err(fault)),
        Err(fault) => search.fault = Some(fault),
        Ok((ports, theirs)) => {
            let live = search.live()?;
            let names = |&[own, peer]: &PortPair| [ports[own].endpoint.name(), theirs[peer].name()];
            let rounds = search.rounds(&ports, &theirs);
            for pairs in &rounds {
                let is_free = |pair: &&PortPair| {
                    live.iter().all(|(_, set)| are_apart(set.names(), names(pair)))
                };
                let set = |&[own, other]: &PortPair| {
                    QueuePairSet::new(&ports[own], &theirs[other], proof.ranks()[0], host.watch())
                };
                let sets: Vec<_> = pairs.iter().filter(is_free).map(set).collect();
                for rail in search.connect(&sets)? {
                    time = search.prove(rail)?.map_or(time, |took| time.min(took));
                }
                if !search.live()?.is_empty() {
                    break;
                }
            }
            // An older rail that is not among the best was only standing in for them.
            let best: Vec<_> = rounds[0].iter().map(names).collect();
            for (id, set) in
                live.iter().filter(|(_, set)| time < Duration::MAX && !best.contains(&set.names()))
            {
                search.with_bulk(|bulk| bulk.retire(sites, *id))?;
                proof.swap(&())?;
                set.fail(Fault::new(Verdict::Failed, "better ports have come up"));
                search.live()?;
            }
        }
    }
    if sites == Sites::HOST {
        search.add_eager_channel()?;
    }
    if !search.live()?.is_empty() {
        return Ok(Ok(time));
    }
    let broken = search.with_bulk(|bulk| bulk.last_fault(sites))?;
    let fault = proof.agree(search.fault.or(broken).map_or(Ok(()), Err))?.err();
    Ok(Err(fault.unwrap_or_else(|| Fault::new(Verdict::Failed, "no pair of ports is free"))))
}

/// Whether two pairs of ports share none.
fn are_apart(first: [String; 2], second: [String; 2]) -> bool {
    first[0] != second[0] && first[1] != second[1]
}

impl Search<'_, '_> {
    fn with_bulk<T>(&self, call: impl FnOnce(&mut Bulk) -> T) -> Result<T> {
        let (mut call, mut result) = (Some(call), None);
        self.path.host().with_mover(self.path.path(), &mut |mover| {
            let bulk = mover.rails().and_then(|rails| (rails as &mut dyn Any).downcast_mut());
            result = call.take().zip(bulk).map(|(call, bulk)| call(bulk));
        })?;
        Ok(result.expect("neither rank has excluded the path"))
    }

    fn note(&mut self, fault: Fault) {
        self.fault = Some(
            self.fault.take().into_iter().fold(fault, |new, old| Fault::more_telling(old, new)),
        );
    }

    /// A number that no other rail or eager channel of this route has had, for long.
    fn next_id(&mut self) -> u32 {
        self.tried += 1;
        self.path.ends().attempt << 8 | self.tried
    }

    /// The rails that both ranks have up.
    fn live(&self) -> Result<Vec<(u32, Arc<QueuePairSet>)>> {
        let own = |bulk: &mut Bulk| {
            bulk.proved(self.sites).map(|rail| (rail.id, rail.set().clone())).collect()
        };
        let mut own: Vec<(u32, Arc<QueuePairSet>)> = self.with_bulk(own)?;
        let theirs = self.proof.swap(&own.iter().map(|(id, _)| *id).collect::<Vec<_>>())?;
        own.retain(|(id, _)| theirs.contains(id));
        Ok(own)
    }

    fn survey(&self) -> Result<Result<Ports, Fault>> {
        let gpu = self.path.ends().context;
        let ports = match gpu.map(|it| it.driver().has_gpudirect(it.ordinal())) {
            Some(Ok(false)) => Err(Fault::new(
                Verdict::Absent,
                "the driver says that the GPU has no GPUDirect RDMA",
            )),
            _ => self.path.host().ports(gpu),
        };
        let ports = ports.map_err(|it| self.proof.here(it));
        let own = ports
            .clone()
            .map(|ports| ports.into_iter().map(|port| port.endpoint).collect::<Vec<_>>());
        let theirs = self.proof.swap(&own)?;
        // What one rank lacks or has left out is no loss, whatever ails the other.
        let is_moot = |it: &Result<_, Fault>| {
            it.as_ref()
                .is_err_and(|fault| matches!(fault.verdict, Verdict::Absent | Verdict::Excluded))
        };
        let both = match (is_moot(&own), is_moot(&theirs)) {
            (true, false) => self.proof.merge(own, Ok(Vec::new())),
            (false, true) => self.proof.merge(Ok(Vec::new()), theirs),
            _ => self.proof.merge(own, theirs),
        };
        Ok(both.and_then(|[_, theirs]| Ok((ports?, theirs))))
    }

    /// The pairs of ports to try first, and those to try next, with this rank's end first.
    fn rounds(&mut self, ports: &[Port], theirs: &[Endpoint]) -> Vec<Vec<PortPair>> {
        let own: Vec<_> = ports.iter().map(|port| port.endpoint.clone()).collect();
        let [rank, peer] = self.proof.ranks();
        let (mut ends, flip) = ([&own[..], theirs], usize::from(!self.proof.leads()));
        ends.rotate_left(flip);
        let mut rounds = nic::joints(ends, rank.min(peer)).to_vec();
        rounds.iter_mut().flatten().for_each(|pair| pair.rotate_left(flip));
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
            Err(fault) => (None, Err(self.proof.here(fault))),
        };
        let (rails, own): (Vec<_>, Vec<Result<T, Fault>>) = own.into_iter().map(split).unzip();
        let (theirs, mut kept) = (self.proof.swap(&own)?, Vec::new());
        for ((rail, own), theirs) in rails.into_iter().zip(own).zip(theirs) {
            match self.proof.merge(own, theirs) {
                Ok([_, theirs]) => kept.extend(rail.map(|rail| (rail, theirs))),
                Err(fault) => self.note(fault),
            }
        }
        Ok(kept)
    }

    /// A rail for each set whose ports reach each other, as long as no two share a port.
    fn connect(&mut self, sets: &[Arc<QueuePairSet>]) -> Result<Vec<Rail>> {
        let sites = self.sites;
        let open = |set| {
            let rail = Rail::open(set, self.next_id(), sites)?;
            let name = rail.name();
            Ok((rail, name))
        };
        let opened = sets.iter().map(open).collect();
        let connect = |(rail, name): (Rail, _)| match rail.connect(name) {
            Ok(()) => Ok((rail, ())),
            Err(fault) => Err(rail.set().unreachable(fault)),
        };
        let connected = self.agree(opened)?.into_iter().map(connect).collect();
        let rails = self.agree(connected)?.into_iter().map(|(rail, ())| rail).collect();
        let mut kept: Vec<Rail> = Vec::new();
        for (rail, ()) in self.agree(probe(rails))? {
            let is_apart = |other: &Rail| are_apart(other.set().names(), rail.set().names());
            if kept.len() < MAX_RAILS && kept.iter().all(is_apart) {
                kept.push(rail);
            }
        }
        Ok(kept)
    }

    /// Gives the mover a rail, and has it put to use if real messages cross it unchanged.
    fn prove(&mut self, rail: Rail) -> Result<Option<Duration>> {
        let (id, sites, set) = (rail.id, rail.sites, rail.set().clone());
        self.with_bulk(|bulk| bulk.add(rail))?;
        let mut outcome = self.path.exchange_messages()?;
        if sites != Sites::HOST
            && outcome.as_ref().is_err_and(|fault| fault.verdict == Verdict::Corrupted)
        {
            // A dma-buf can be taken and lead nowhere on a machine where peer memory works.
            self.with_bulk(|bulk| bulk.rail(sites, id).into_iter().for_each(Rail::avoid_dmabuf))?;
            let second = self.path.exchange_messages()?;
            outcome = second.or(outcome);
        }
        let sound = self.proof.agree(set.fault().cloned().map_or(Ok(()), Err))?;
        let has_broken = sound.is_err();
        match outcome.and_then(|time| sound.map(|_| time)) {
            Ok(time) => self.with_bulk(|bulk| bulk.admit(sites, id)).map(|()| Some(time)),
            Err(fault) => {
                let is_lost = sites != Sites::HOST
                    && (matches!(fault.verdict, Verdict::Corrupted | Verdict::TimedOut)
                        || (has_broken && fault.cause.is_none()));
                let fault = if is_lost { fault.because(Cause::GdrBlockedByAcs) } else { fault };
                self.note(fault.clone());
                set.fail(fault);
                self.with_bulk(|_| None)
            }
        }
    }

    /// Gives the pair an eager channel, unless it has one. A rail on which that fails is given up.
    fn add_eager_channel(&mut self) -> Result<()> {
        let has_one = self.path.host().has_eager_link();
        if self.proof.swap(&has_one)? && has_one {
            return Ok(());
        }
        for (_, set) in self.live()? {
            let number = self.next_id();
            match self.prove_eager_channel(&set)? {
                Ok(channel) => {
                    return self.path.host().attach_eager_link(self.path.path(), channel, number);
                }
                Err(fault) => {
                    self.note(fault.clone());
                    set.fail(fault);
                }
            }
        }
        Ok(())
    }

    fn prove_eager_channel(
        &self,
        set: &Arc<QueuePairSet>,
    ) -> Result<Result<Box<EagerChannel>, Fault>> {
        let (proof, here) = (self.proof, |fault| self.proof.here(fault));
        let channel = EagerChannel::open(set).map(Box::new).map_err(here);
        let names = proof.agree(channel.as_ref().map(|it| it.name()).map_err(Fault::clone))?;
        let connected =
            names.and_then(|[_, theirs]| channel.and_then(|it| it.connect(theirs).map(|()| it)));
        let agreed = proof.agree(connected.as_ref().map(drop).map_err(|it| here(it.clone())))?;
        let mut channel = match agreed.and(connected) {
            Ok(channel) => channel,
            refused => return Ok(refused),
        };
        let outcome =
            proof.prove(&mut StreamCarrier::new(&mut *channel), HOST_LARGE, HOST_DEADLINE)?;
        Ok(outcome.map(|_| channel))
    }
}

/// Tries all the rails at once, since a dead one takes seconds to say so.
fn probe(rails: Vec<Rail>) -> Vec<Result<(Rail, ()), Fault>> {
    let mut all: Vec<_> =
        rails.into_iter().map(|mut rail| (rail.probe().map(|()| false), rail)).collect();
    let mut deadline = Instant::now() + ANSWER;
    wait::until(Duration::MAX, || {
        let is_late = Instant::now() > deadline;
        for (state, rail) in all.iter_mut().filter(|(state, _)| *state == Ok(false)) {
            *state = rail.is_answered();
            if *state == Ok(true) {
                deadline = deadline.min(Instant::now() + STRAGGLERS);
            }
        }
        is_late || all.iter().all(|(state, _)| *state != Ok(false))
    });
    let judge = |(state, rail): (Result<bool, Fault>, Rail)| {
        let [own, peer] = rail.set().names();
        let silence = Fault::new(Verdict::Failed, format!("{peer} did not answer {own}"))
            .because(Cause::RdmaPathUnreachable);
        match state {
            Ok(true) => Ok((rail, ())),
            state => Err(rail.set().unreachable(state.err().unwrap_or(silence))),
        }
    };
    all.into_iter().map(judge).collect()
}
