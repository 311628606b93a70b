//! The course of an examination: survey, host proofs, dials, GPU proofs, and all of it to rank 0.

use std::time::Duration;

use byway::World;
use byway_causes::Cause;
use byway_doctor::findings::{Examination, Finding, Severity};
use byway_doctor::pair::Pair;
use byway_doctor::survey::{Cuda, Listener, Port, Survey, Trouble, by_host};
use serde::{Deserialize, Serialize};

use super::child::Children;
use super::coordinator::Coordinator;
use super::gpu_workers::{self, Assignment, Incident};
use super::probe::{Event, Probe};
use super::proof;
use crate::Result;

/// How many other hosts each host dials, and times its host paths with.
const NEIGHBOURS: usize = 8;

/// What rank 0 makes of the surveys.
#[derive(Serialize, Deserialize)]
struct Plan {
    /// The first rank of each host.
    firsts: Vec<usize>,
    /// The pairs whose host paths are timed, in order.
    timed: Vec<[usize; 2]>,
    assignments: Vec<Assignment>,
}

pub fn survey(rank: usize, port: Option<Port>, timeout: Duration) -> Survey {
    let mut children = Children::default();
    let answer = children.start(&Probe::Driver, timeout).and_then(|()| match children.next() {
        Some((_, Ok(Event::Surveyed(cuda)))) => Ok(cuda),
        Some((_, Err(end))) => Err(end),
        _ => Err("gave no answer".into()),
    });
    let cuda = answer.unwrap_or_else(|end| {
        let evidence = format!("the process that was to start the GPU driver {end}");
        Cuda { trouble: Some(Trouble { evidence, cause: None }), ..Cuda::default() }
    });
    Survey::take(rank, cuda, port)
}

/// What rank 0 knows when the ranks could not meet.
pub fn alone(survey: Survey, error: &byway::Error) -> Examination {
    let cause = survey.network.taken_port.filter(|port| port.chosen).map(|_| Cause::PortInUse);
    let incident = Finding::new(Severity::Error, cause, format!("the ranks did not meet: {error}"));
    Examination {
        surveys: vec![survey],
        pairs: Vec::new(),
        incidents: vec![incident.on([0])],
        launched: true,
    }
}

/// Returns the examination on rank 0.
pub fn together(
    world: &World,
    mut survey: Survey,
    timeout: Duration,
) -> Result<Option<Examination>> {
    let rank = world.rank();
    let peers = proof::partners(rank, world.size());
    let mut pairs: Vec<_> = peers.map(|peer| proof::of_hosts(world, peer)).collect();
    let mut reachable: Vec<_> =
        pairs.iter().filter(|it| it.error.is_none()).map(|it| it.ranks[1]).collect();
    reachable.sort_unstable();
    if rank != 0 && !reachable.contains(&0) {
        // Rank 0 reports it.
        return Ok(None);
    }
    pairs.retain(|pair| pair.ranks[1] > rank);

    let mut coordinator = Coordinator::new(world, reachable.clone(), timeout * world.size() as u32);
    let surveys = coordinator.gather(survey.clone())?;
    let plan: Plan = coordinator.announce(surveys.as_deref().map(Plan::new))?;
    dial(&mut coordinator, &mut survey, &plan.firsts)?;
    for &[low, high] in plan.timed.iter().filter(|ranks| ranks.contains(&rank)) {
        let peer = low + high - rank;
        let pair = pairs.iter_mut().find(|pair| pair.ranks == [low, high]);
        if reachable.contains(&peer) {
            proof::time(world, peer, pair, None, timeout);
        }
    }
    coordinator.allow(timeout * plan.assignments.len() as u32);
    let (gpu_pairs, incidents) = gpu_workers::prove(&mut coordinator, &plan.assignments, timeout)?;
    pairs.extend(gpu_pairs);

    let Some(shares) = coordinator.gather((survey, pairs, incidents))? else { return Ok(None) };
    let mut all = Examination { surveys: vec![], pairs: vec![], incidents: vec![], launched: true };
    for (survey, pairs, incidents) in shares {
        let finding =
            |it: Incident| Finding::new(it.severity(), it.cause, it.evidence).on([survey.rank]);
        all.incidents.extend(incidents.into_iter().map(finding));
        all.pairs.extend(pairs);
        all.surveys.push(survey);
    }
    all.incidents.extend(coordinator.lost.into_iter().map(|(rank, why)| {
        Finding::new(
            Severity::Error,
            Cause::PeerDied,
            format!("no report came from rank {rank}: {why}"),
        )
        .on([rank])
    }));
    all.pairs.sort_by_key(|pair: &Pair| (pair.ranks, pair.gpus));
    Ok(Some(all))
}

impl Plan {
    fn new(surveys: &[Survey]) -> Self {
        let hosts = by_host(surveys);
        let firsts: Vec<_> = hosts.iter().map(|ranks| ranks[0].rank).collect();
        let within = hosts.iter().filter_map(|ranks| Some([ranks[0].rank, ranks.get(1)?.rank]));
        let between = (1..=NEIGHBOURS).flat_map(|step| firsts.iter().zip(firsts.iter().skip(step)));
        let timed = within.chain(between.map(|(&low, &high)| [low, high])).collect();
        Self { firsts, timed, assignments: gpu_workers::assignments(&hosts) }
    }
}

/// byway needs only one of two hosts to reach the other, at any address. Other libraries need more.
fn dial(coordinator: &mut Coordinator, survey: &mut Survey, firsts: &[usize]) -> Result<()> {
    if firsts.len() == 1 {
        return Ok(());
    }
    let own = firsts.iter().position(|&first| first == survey.rank);
    let listeners = own.map(|_| survey.network.open_listeners(survey.rank, fastrand::u64(..)));
    let listeners: Vec<Vec<Listener>> = coordinator.share(listeners.into_iter().collect())?;
    if let Some(own) = own {
        let others =
            listeners.iter().cycle().skip(own + 1).take(NEIGHBOURS.min(listeners.len() - 1));
        survey.network.dial(&others.flatten().collect::<Vec<_>>());
    }
    // No rank leaves while another may still be dialling it.
    coordinator.share::<()>(Vec::new()).map(drop)
}
