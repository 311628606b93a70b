//! Ranks that wait for each other.

use crate::finding::{Finding, Kind};
use crate::graph::{Call, Cycle, Graph, SETTLED};
use crate::job::Job;
use crate::ranks::Ranks;
use crate::report::{Hold, Report, Wait};
use crate::words::{few, time};

/// How many calls a text names.
const CALLS: usize = 6;

pub(crate) fn find(graph: &Graph) -> Vec<Finding> {
    let finding = |cycle: Cycle| {
        let (job, is_certain) = (graph.job(), is_certain(graph.job(), &cycle));
        // A cycle that also waits for a rank which runs may yet dissolve, and that rank is reported.
        let is_stuck = cycle.is_closed
            && (cycle.calls.iter().all(|it| blocks_program(it))
                || graph.calls_behind(&cycle.ranks).iter().any(|it| graph.is_overdue(it)));
        if !is_certain && !is_stuck {
            return None;
        }
        let text = format!(
            "{} {} in a cycle: {}.{}",
            cycle.ranks,
            cycle.ranks.verb("waits for itself", "wait for each other"),
            few(cycle.calls.iter().map(|call| clause(job, call)), CALLS),
            doubt(job, &cycle),
        );
        Some(graph.complete(Finding { is_certain, ..Finding::new(Kind::Cycle, cycle.ranks, text) }))
    };
    graph.cycles().into_iter().filter_map(finding).collect()
}

fn blocks_main_thread(wait: &Wait) -> bool {
    wait.hold == Hold::Blocked && !wait.is_on_other_thread
}

fn blocks_program(call: &Call) -> bool {
    match call.is_from_any() {
        true => call.waiters.iter().all(|it| blocks_main_thread(it.1)),
        false => blocks_main_thread(call.wait()),
    }
}

/// Whether each of its ranks is blocked in a call that needs another of them, has made no
/// call that the others' reports may miss, and has no other thread that could make one.
fn is_certain(job: &Job, cycle: &Cycle) -> bool {
    let members: Vec<_> = cycle.ranks.iter().collect();
    let is_final = |&(rank, wait): &(usize, &Wait)| {
        let is_still = job
            .report(rank)
            .is_some_and(|it| is_alone(it, wait) && it.quiet >= job.span().max(SETTLED));
        // Waits that are shorter than the survey need not have been at the same time.
        is_still && wait.hold == Hold::Blocked && wait.waited >= job.span()
    };
    cycle.calls.iter().all(|call| {
        let mut waiters = call.waiters.iter().filter(|it| members.binary_search(&it.0).is_ok());
        !call.is_from_any() && waiters.all(is_final)
    })
}

fn is_alone(report: &Report, wait: &Wait) -> bool {
    wait.thread.is_some() && wait.thread == report.sole_thread
}

/// A sentence on the ranks that are blocked and have other threads, if there are any.
fn doubt(job: &Job, cycle: &Cycle) -> String {
    let members: Vec<_> = cycle.ranks.iter().collect();
    let waiters = cycle.calls.iter().flat_map(|call| &call.waiters);
    let blocked =
        waiters.filter(|it| it.1.hold == Hold::Blocked && members.binary_search(&it.0).is_ok());
    let doubtful =
        blocked.filter(|(rank, wait)| job.report(*rank).is_some_and(|it| !is_alone(it, wait)));
    match Ranks::from_iter(doubtful.map(|it| it.0)) {
        ranks if ranks.is_empty() => String::new(),
        ranks => format!(" Another thread of {ranks} may yet end it."),
    }
}

fn clause(job: &Job, call: &Call) -> String {
    let (ranks, wait) = (call.ranks(), call.wait());
    let whom = match wait.awaited.is_collective() {
        true => format!(", for {}", call.awaited),
        false => String::new(),
    };
    format!(
        "{ranks} {} waited {} in {}{whom}",
        ranks.verb("has", "have"),
        time(wait.waited),
        call.name(job)
    )
}
