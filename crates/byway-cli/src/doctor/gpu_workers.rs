//! A child process for each GPU, and the rank's side of their proofs.

use std::collections::BTreeSet;
use std::time::Duration;

use byway_causes::Cause;
use byway_doctor::findings::{Severity, mebibytes};
use byway_doctor::pair::Pair;
use byway_doctor::survey::Survey;
use serde::{Deserialize, Serialize};

use super::child::Children;
use super::coordinator::Coordinator;
use super::probe::{Event, Probe};
use crate::Result;

/// With less than this free, a library's buffers for a few peers do not fit.
const ENOUGH_GPU_MEMORY: usize = 256 << 20;
/// How often [`byway::Builder::build_with`] gathers.
const GATHERINGS: usize = 2;

/// A GPU, and the rank whose child works on it. Its place in the list is its number.
#[derive(Clone, Serialize, Deserialize)]
pub struct Assignment {
    pub rank: usize,
    pub ordinal: usize,
    pub uuid: String,
}

#[derive(Serialize, Deserialize)]
pub struct Incident {
    pub cause: Option<Cause>,
    pub evidence: String,
}

impl Incident {
    pub fn severity(&self) -> Severity {
        if self.cause == Some(Cause::GpuOutOfMemory) { Severity::Warning } else { Severity::Error }
    }
}

/// Each rank takes a GPU, one of its own if it can, and then the ranks take the rest in turn.
pub fn assignments(hosts: &[Vec<&Survey>]) -> Vec<Assignment> {
    let mut assignments = Vec::new();
    for ranks in hosts {
        let mut taken = BTreeSet::new();
        for turn in 0..ranks.iter().map(|survey| survey.cuda.gpus.len()).max().unwrap_or(0) {
            for (local, survey) in ranks.iter().enumerate() {
                let gpus = &survey.cuda.gpus;
                let free = gpus.iter().position(|gpu| !taken.contains(&gpu.uuid));
                if let Some(ordinal) = free.or(local.checked_rem(gpus.len()).filter(|_| turn == 0))
                {
                    taken.insert(&gpus[ordinal].uuid);
                    assignments.push(Assignment {
                        rank: survey.rank,
                        ordinal,
                        uuid: gpus[ordinal].uuid.clone(),
                    });
                }
            }
        }
    }
    assignments
}

struct GpuWorkers<'a> {
    assignments: &'a [Assignment],
    /// The number of each child's GPU, and what the child is doing.
    own: Vec<(usize, String)>,
    children: Children,
    timeout: Duration,
    pairs: Vec<Pair>,
    incidents: Vec<Incident>,
}

/// Has this rank's children prove their GPUs against all with higher numbers.
pub fn prove(
    coordinator: &mut Coordinator,
    assignments: &[Assignment],
    timeout: Duration,
) -> Result<(Vec<Pair>, Vec<Incident>)> {
    let children = Children::default();
    let mut workers = GpuWorkers {
        assignments,
        own: vec![],
        children,
        timeout,
        pairs: vec![],
        incidents: vec![],
    };
    if assignments.len() < 2 {
        return Ok((workers.pairs, workers.incidents));
    }
    let rank = coordinator.world.rank();
    for (number, assignment) in
        assignments.iter().enumerate().filter(|(_, assignment)| assignment.rank == rank)
    {
        let probe =
            Probe::Gpu { number, count: assignments.len(), ordinal: assignment.ordinal, timeout };
        match workers.children.start(&probe, timeout) {
            Ok(()) => workers.own.push((number, "starting".into())),
            Err(end) => workers.report(None, format!("the process for G{number} {end}")),
        }
    }
    for _ in 0..GATHERINGS {
        let mut parts = coordinator.share(workers.offers())?;
        parts.sort_unstable();
        workers.children.tell(&parts.into_iter().flat_map(|(_, part)| part).collect::<Vec<_>>());
        (0..workers.own.len()).for_each(|child| workers.children.expect(child, Some(timeout)));
    }
    while let Some((child, event)) = workers.children.next() {
        workers.handle(child, event);
    }
    workers.add_what_is_missing(rank);
    Ok((workers.pairs, workers.incidents))
}

impl GpuWorkers<'_> {
    fn report(&mut self, cause: Option<Cause>, evidence: String) {
        self.incidents.push(Incident { cause, evidence });
    }

    /// One part of an all-gather from each child that lives.
    fn offers(&mut self) -> Vec<(usize, Vec<u8>)> {
        let mut offers = Vec::new();
        while offers.len() < self.children.living() {
            match self.children.next() {
                Some((child, Ok(Event::Offered(part)))) => {
                    self.children.expect(child, None);
                    self.own[child].1 = "opening its GPU".into();
                    offers.push((self.own[child].0, part));
                }
                Some((child, event)) => self.handle(child, event),
                None => break,
            }
        }
        offers
    }

    fn handle(&mut self, child: usize, event: std::result::Result<Event, String>) {
        let (number, doing) = self.own[child].clone();
        match event {
            Ok(Event::Opened(free, total)) if free < ENOUGH_GPU_MEMORY => {
                let [free, total] = [free, total].map(|bytes| mebibytes(bytes as u64));
                self.report(
                    Some(Cause::GpuOutOfMemory),
                    format!("G{number} has {free} free of {total}"),
                );
            }
            Ok(Event::Waiting) => {
                self.own[child].1 = "waiting for another".into();
                self.children
                    .expect(child, Some(self.timeout * (self.assignments.len() as u32 + 1)));
            }
            Ok(Event::Began(peer)) => {
                self.own[child].1 = format!("proving its paths to G{peer}");
                self.children.expect(child, Some(self.timeout));
            }
            Ok(Event::Proved(pair)) => self.add(pair),
            Ok(Event::Failed(why)) => {
                self.report(None, format!("the process for G{number} failed while {doing}: {why}"));
                self.children.dismiss(child);
            }
            Ok(Event::Finished) => self.children.dismiss(child),
            Ok(_) => {}
            Err(end) => {
                self.report(None, format!("while {doing}, the process for G{number} {end}"))
            }
        }
    }

    /// Adds a pair of the children's world, in which a rank is a GPU.
    fn add(&mut self, mut pair: Pair) {
        let gpus = pair.ranks;
        let [Some(first), Some(second)] = gpus.map(|number| self.assignments.get(number)) else {
            return;
        };
        let mut ends = [(first, gpus[0]), (second, gpus[1])];
        ends.sort_by_key(|(assignment, _)| assignment.rank);
        pair.ranks = ends.map(|(assignment, _)| assignment.rank);
        pair.devices = ends.map(|(assignment, _)| Some(assignment.uuid.clone()));
        pair.gpus = Some(ends.map(|(_, number)| number));
        for text in pair.refused.iter_mut().map(|it| &mut it.evidence).chain(&mut pair.error) {
            *text = text.replace(
                &format!("ranks {} and {}", gpus[0], gpus[1]),
                &format!("G{} and G{}", gpus[0], gpus[1]),
            );
            *text = gpus
                .iter()
                .fold(text.clone(), |it, n| it.replace(&format!("rank {n}"), &format!("G{n}")));
        }
        self.pairs.push(pair);
    }

    /// The pairs that a child did not live to report. An incident says why.
    fn add_what_is_missing(&mut self, rank: usize) {
        let known: BTreeSet<_> = self.pairs.iter().filter_map(|pair| pair.gpus).collect();
        for own in
            (0..self.assignments.len()).filter(|&number| self.assignments[number].rank == rank)
        {
            for peer in own + 1..self.assignments.len() {
                if !known.contains(&[own, peer]) && !known.contains(&[peer, own]) {
                    self.add(Pair {
                        ranks: [own, peer],
                        memory: "gpu".into(),
                        degraded: true,
                        ..Pair::default()
                    });
                }
            }
        }
    }
}
