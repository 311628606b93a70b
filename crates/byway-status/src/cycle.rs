//! Ranks that wait for each other.

use crate::finding::{Finding, Kind};
use crate::graph::{Call, Cycle, Graph};
use crate::job::Job;
use crate::report::Hold;
use crate::words::{few, time};

/// How many calls a text names.
const CALLS: usize = 6;

pub(crate) fn find(graph: &Graph) -> Vec<Finding> {
    let finding = |cycle: Cycle| {
        let (job, is_certain) = (graph.job(), is_certain(graph.job(), &cycle));
        // A cycle that also waits for a rank which runs may yet dissolve, and that rank is reported.
        let is_stuck = cycle.is_closed
            && (cycle
                .calls
                .iter()
                .all(|it| it.wait().hold == Hold::Blocked && !it.wait().is_on_other_thread)
                || graph.calls_behind(&cycle.ranks).iter().any(|it| graph.is_overdue(it)));
        if !is_certain && !is_stuck {
            return None;
        }
        let text = format!(
            "{} {} in a cycle: {}.",
            cycle.ranks,
            cycle.ranks.verb("waits for itself", "wait for each other"),
            few(cycle.calls.iter().map(|call| clause(job, call)), CALLS)
        );
        Some(graph.complete(Finding { is_certain, ..Finding::new(Kind::Cycle, cycle.ranks, text) }))
    };
    graph.cycles().into_iter().filter_map(finding).collect()
}

/// Whether each of its ranks is blocked in a call that needs another of them, and has no other thread that
/// is known to make calls.
fn is_certain(job: &Job, cycle: &Cycle) -> bool {
    let members: Vec<_> = cycle.ranks.iter().collect();
    let is_blocked = |call: &&Call| {
        let mut waiters = call.waiters.iter().filter(|it| members.binary_search(&it.0).is_ok());
        !call.is_from_any() && waiters.all(|it| it.1.hold == Hold::Blocked)
    };
    let has_threads = |&rank: &usize| job.report(rank).is_none_or(|it| it.has_threads);
    cycle.calls.iter().all(is_blocked) && !members.iter().any(has_threads)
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
        job.call(wait)
    )
}
