//! Who waits for whom. An edge leads from a rank to each call that it waits in, and from a call to each rank
//! that has yet to do its part. A group's receives from any rank are one call, or the edges would be quadratic.

use std::collections::BTreeMap;
use std::time::Duration;

use petgraph::Direction::{Incoming, Outgoing};
use petgraph::algo::kosaraju_scc;
use petgraph::graph::{DiGraph, NodeIndex};

use crate::finding::Finding;
use crate::job::Job;
use crate::ranks::Ranks;
use crate::report::{Awaited, GroupKey, Hold, Partners, Report, Wait};
use crate::schedule::LONG_WAIT;

/// Ranks answer at different moments, so a shorter wait may have ended before another rank's began.
pub(crate) const SETTLED: Duration = Duration::from_secs(1);
/// The shortest wait in a collective that can be overdue.
const IN_COLLECTIVE: Duration = Duration::from_secs(3);
/// The same for a message. Stages of a pipeline wait for each other as a matter of course.
const IN_MESSAGE: Duration = Duration::from_secs(5);

/// Which waits are to be explained.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Patience {
    /// Those that a healthy job does not have.
    Usual,
    /// All, as for a timeout.
    None,
}

/// A call, with each rank that waits in it.
pub(crate) struct Call<'a> {
    pub waiters: Vec<(usize, &'a Wait)>,
    pub awaited: Ranks,
}

impl<'a> Call<'a> {
    /// The longest of its waits.
    pub(crate) fn wait(&self) -> &'a Wait {
        self.waiters.iter().map(|it| it.1).max_by_key(|it| it.waited).expect("a call has a waiter")
    }

    pub(crate) fn ranks(&self) -> Ranks {
        self.waiters.iter().map(|it| it.0).collect()
    }

    pub(crate) fn is_from_any(&self) -> bool {
        is_from_any(self.waiters[0].1)
    }

    /// What it is. Receives from any rank that differ in their tags go without one.
    pub(crate) fn name(&self, job: &Job) -> String {
        let mut wait = self.wait().clone();
        if let Awaited::Message { tag, .. } = &mut wait.awaited {
            let has_it =
                |it: &Wait| matches!(it.awaited, Awaited::Message { tag: its, .. } if its == *tag);
            if !self.waiters.iter().all(|it| has_it(it.1)) {
                *tag = None;
            }
        }
        job.call(&wait)
    }
}

/// A strongly connected component.
pub(crate) struct Cycle<'a> {
    pub ranks: Ranks,
    pub calls: Vec<&'a Call<'a>>,
    /// None of its calls waits for a rank outside it.
    pub is_closed: bool,
}

pub(crate) struct Graph<'a> {
    job: &'a Job,
    patience: Patience,
    calls: Vec<Call<'a>>,
    /// The ranks are its first nodes, and the calls the rest.
    edges: DiGraph<(), ()>,
    /// By rank: how many others deal with it alone.
    workers: Vec<usize>,
}

fn is_from_any(wait: &Wait) -> bool {
    matches!(wait.awaited, Awaited::Message { peer: None, .. })
}

fn holds(wait: &Wait) -> bool {
    wait.hold > Hold::Posted && wait.waited >= SETTLED
}

/// Whether bytes between two ranks are held up on the way, so that neither can be blamed.
fn is_cut(job: &Job, [one, other]: [usize; 2]) -> bool {
    let (Some(first), Some(second)) = (job.report(one), job.report(other)) else { return false };
    first.cuts().any(|it| it == other) || second.cuts().any(|it| it == one)
}

/// Whether the other end of a message has been posted.
fn is_matched(rank: usize, wait: &Wait, peer: &Report) -> bool {
    let Awaited::Message { sends, tag, is_on_stream, .. } = wait.awaited else { return false };
    peer.waits.iter().any(|other| match other.awaited {
        Awaited::Message { peer, sends: its_way, tag: its_tag, is_on_stream: its_place } => {
            (other.group, its_way, its_place) == (wait.group, !sends, is_on_stream)
                && peer.is_none_or(|peer| peer == rank)
                && tag.zip(its_tag).is_none_or(|(own, its)| own == its)
        }
        _ => false,
    })
}

/// Whether a wait may end without that rank's making another call.
fn is_under_way(job: &Job, rank: usize, wait: &Wait, peer: usize) -> bool {
    job.report(peer).is_some_and(|it| is_matched(rank, wait, it)) || is_cut(job, [rank, peer])
}

/// By rank: those with which it may have a message under way.
fn correspondents(job: &Job) -> Vec<Vec<usize>> {
    let mut all = vec![Vec::new(); job.size()];
    for (rank, report) in job.reports() {
        let sends = report.waits.iter().filter_map(|it| match it.awaited {
            Awaited::Message { peer, sends: true, .. } => peer,
            _ => None,
        });
        for peer in sends.chain(report.cuts()).filter(|&it| it < job.size()) {
            all[peer].push(rank);
            all[rank].push(peer);
        }
    }
    all
}

/// The ranks that a wait needs. Those of a collective, or of a receive from any rank, do not depend on `rank`.
fn awaited(job: &Job, rank: usize, wait: &Wait) -> Vec<usize> {
    let members = wait.group.into_iter().flat_map(|group| job.members(group));
    let mut ranks: Vec<_> = match wait.awaited {
        Awaited::Collective { number, .. } => {
            // One that does not list the group may have made the call and dropped it, or have too many to list.
            let is_behind = |report: &Report| {
                wait.group.and_then(|it| report.group(it)).is_some_and(|it| it.calls < number)
            };
            return members.filter(|&it| job.report(it).is_none_or(is_behind)).collect();
        }
        Awaited::Stream { ref ranks, .. } => ranks.iter().collect(),
        Awaited::SetUp(peer) | Awaited::Message { peer: Some(peer), .. } => vec![peer],
        // Any rank that runs could send. Only if none does are they all waited for.
        Awaited::Message { peer: None, .. } => {
            let waits = |report: &Report| report.waits.iter().any(holds);
            let open = members.filter(|&it| !job.has_closed(it));
            let (waiting, running): (Vec<_>, Vec<_>) =
                open.partition(|&it| job.report(it).is_some_and(waits));
            return if running.is_empty() && waiting.len() > 1 { waiting } else { running };
        }
    };
    ranks.retain(|&peer| peer < job.size() && !is_under_way(job, rank, wait, peer));
    ranks
}

fn calls(job: &Job) -> Vec<Call<'_>> {
    // By group, and for a collective by its number.
    let mut shared = BTreeMap::<(GroupKey, Option<u64>), usize>::new();
    let (mut calls, correspondents) = (Vec::<Call>::new(), correspondents(job));
    for (rank, report) in job.reports() {
        let matters = |it: &&Wait| holds(it) || it.waited >= SETTLED && it.awaited.is_collective();
        for wait in report.waits.iter().filter(matters) {
            let may_serve = |&peer: &usize| {
                is_under_way(job, rank, wait, peer)
                    && wait.group.is_some_and(|group| job.members(group).any(|it| it == peer))
            };
            if is_from_any(wait) && correspondents[rank].iter().any(may_serve) {
                calls.push(Call { waiters: vec![(rank, wait)], awaited: Ranks::default() });
                continue;
            }
            let key = match wait.awaited {
                Awaited::Collective { number, .. } => wait.group.map(|it| (it, Some(number))),
                _ => wait.group.filter(|_| is_from_any(wait)).map(|it| (it, None)),
            };
            let index = key.map_or(calls.len(), |key| *shared.entry(key).or_insert(calls.len()));
            if index == calls.len() {
                let awaited = awaited(job, rank, wait).into_iter().collect();
                calls.push(Call { waiters: Vec::new(), awaited });
            }
            calls[index].waiters.push((rank, wait));
        }
    }
    calls
}

fn count_workers(job: &Job) -> Vec<usize> {
    let mut workers = vec![0; job.size()];
    for manager in job.reports().filter_map(|(_, report)| sole_partner(report)) {
        workers.get_mut(manager).into_iter().for_each(|count| *count += 1);
    }
    workers
}

fn sole_partner(report: &Report) -> Option<usize> {
    let partners = report.waits.iter().fold(report.partners, |known, wait| match wait.awaited {
        Awaited::Message { peer: Some(peer), .. } => known.and(peer),
        _ => known,
    });
    if let Partners::Only(peer) = partners { Some(peer) } else { None }
}

impl<'a> Graph<'a> {
    pub(crate) fn new(job: &'a Job, patience: Patience) -> Self {
        let (calls, mut edges) = (calls(job), DiGraph::new());
        (0..job.size() + calls.len()).for_each(|_| _ = edges.add_node(()));
        for (node, call) in (job.size()..).map(NodeIndex::new).zip(&calls) {
            for &(rank, _) in call.waiters.iter().filter(|it| holds(it.1)) {
                edges.add_edge(NodeIndex::new(rank), node, ());
            }
            call.awaited.iter().for_each(|rank| _ = edges.add_edge(node, NodeIndex::new(rank), ()));
        }
        Self { job, patience, calls, edges, workers: count_workers(job) }
    }

    #[cfg(test)]
    pub(crate) fn edge_count(&self) -> usize {
        self.edges.edge_count()
    }

    pub(crate) fn job(&self) -> &'a Job {
        self.job
    }

    pub(crate) fn patience(&self) -> Patience {
        self.patience
    }

    fn call(&self, node: NodeIndex) -> Option<&Call<'a>> {
        self.calls.get(node.index().checked_sub(self.job.size())?)
    }

    /// Whether a rank is at the end of a chain of waits.
    pub(crate) fn waits_for_nobody(&self, rank: usize) -> bool {
        self.edges.neighbors_directed(NodeIndex::new(rank), Outgoing).next().is_none()
    }

    /// The calls that wait for a rank.
    pub(crate) fn calls_for(&self, rank: usize) -> impl Iterator<Item = &Call<'a>> {
        self.edges.neighbors_directed(NodeIndex::new(rank), Incoming).filter_map(|it| self.call(it))
    }

    /// The calls that wait for these ranks, however indirectly.
    pub(crate) fn calls_behind(&self, ranks: &Ranks) -> Vec<&Call<'a>> {
        let (mut seen, mut calls) = (vec![false; self.edges.node_count()], Vec::new());
        let mut open: Vec<_> = ranks.iter().map(NodeIndex::new).collect();
        while let Some(node) = open.pop() {
            if !std::mem::replace(&mut seen[node.index()], true) {
                calls.extend(self.call(node));
                open.extend(self.edges.neighbors_directed(node, Incoming));
            }
        }
        calls
    }

    pub(crate) fn cycles(&self) -> Vec<Cycle<'_>> {
        let cycle = |mut nodes: Vec<NodeIndex>| {
            nodes.sort_unstable();
            let mut targets =
                nodes.iter().flat_map(|&it| self.edges.neighbors_directed(it, Outgoing));
            Cycle {
                ranks: nodes
                    .iter()
                    .map(|it| it.index())
                    .filter(|&it| it < self.job.size())
                    .collect(),
                calls: nodes.iter().filter_map(|&it| self.call(it)).collect(),
                is_closed: targets.all(|it| nodes.binary_search(&it).is_ok()),
            }
        };
        kosaraju_scc(&self.edges).into_iter().filter(|it| it.len() > 1).map(cycle).collect()
    }

    /// Whether a call has waited for longer than one does in a healthy job.
    pub(crate) fn is_overdue(&self, call: &Call) -> bool {
        call.waiters.iter().any(|&(rank, wait)| {
            let report = self.job.report(rank).expect("it has told of its wait");
            let least = if wait.awaited.is_collective() { IN_COLLECTIVE } else { IN_MESSAGE };
            let is_long =
                wait.waited >= report.usual_wait.saturating_mul(2).clamp(least, LONG_WAIT);
            self.patience == Patience::None || is_long && !self.is_idle(report, wait)
        })
    }

    /// Whether several workers deal with this rank alone. So do the ends of a pipeline of three with its middle,
    /// but that is neither the first nor the last of its group.
    pub(crate) fn is_manager(&self, rank: usize, group: Option<GroupKey>) -> bool {
        let of_group = |key| self.job.members(key).next().zip(self.job.members(key).last());
        let (first, last) = group.and_then(of_group).unwrap_or((0, self.job.size() - 1));
        self.workers[rank] >= if rank == first || rank == last { 2 } else { 3 }
    }

    /// Whether it is a manager's wait for any of its workers, or a worker's for a task.
    fn is_idle(&self, report: &Report, wait: &Wait) -> bool {
        let Awaited::Message { peer, sends: false, is_on_stream: false, .. } = wait.awaited else {
            return false;
        };
        let Some(manager) = peer.filter(|&it| it < self.job.size()) else { return true };
        let serves =
            self.job.report(manager).is_some_and(|it| it.chief_wait().is_some_and(is_from_any));
        serves || self.is_manager(manager, wait.group) && sole_partner(report) == Some(manager)
    }

    /// Completes a finding with the ranks that it holds up, and with its own ranks' stacks.
    pub(crate) fn complete(&self, mut finding: Finding) -> Finding {
        let calls = self.calls_behind(&finding.ranks);
        finding.held_up = calls.iter().flat_map(|call| &call.waiters).map(|it| it.0).collect();
        let collectives = calls.iter().map(|it| it.wait()).filter(|it| it.awaited.is_collective());
        finding.in_collective = collectives.map(|it| it.waited).max().unwrap_or_default();
        let mut stacks = Vec::<(Vec<usize>, Vec<String>)>::new();
        for (rank, stack) in
            finding.ranks.iter().filter_map(|it| Some((it, self.job.stack(it)?.lines())))
        {
            match stacks.iter_mut().find(|it| it.1 == stack) {
                Some((ranks, _)) => ranks.push(rank),
                None => stacks.push((vec![rank], stack)),
            }
        }
        for (ranks, lines) in stacks {
            let ranks = Ranks::from_iter(ranks);
            let titled = |line: String| {
                if line.starts_with(' ') { line } else { format!("{ranks}, {line}") }
            };
            finding.stack.extend(lines.into_iter().map(titled));
        }
        finding
    }
}
