//! Ranks that wait for each other.

use std::time::Duration;

use crate::finding::{Finding, Kind};
use crate::graph::{Call, Cycle, Graph};
use crate::job::Job;
use crate::report::{Hold, Wait};
use crate::words::{few, time};

/// How many calls a text names.
const CALLS: usize = 6;
/// A call is dated at the engine's next tick, so it can seem this much later than the wait that followed it.
const LAG: Duration = Duration::from_millis(500);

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
            "{} {} in a cycle: {}.",
            cycle.ranks,
            cycle.ranks.verb("waits for itself", "wait for each other"),
            few(cycle.calls.iter().map(|call| clause(job, call)), CALLS)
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
/// call since, and has no other thread that is known to make calls.
fn is_certain(job: &Job, cycle: &Cycle) -> bool {
    let members: Vec<_> = cycle.ranks.iter().collect();
    let is_final = |&(rank, wait): &(usize, &Wait)| {
        let is_still = job
            .report(rank)
            .is_some_and(|it| !it.has_threads && it.quiet >= wait.waited.saturating_sub(LAG));
        // Waits that are shorter than the survey need not have been at the same time.
        is_still && wait.hold == Hold::Blocked && wait.waited >= job.span()
    };
    cycle.calls.iter().all(|call| {
        let mut waiters = call.waiters.iter().filter(|it| members.binary_search(&it.0).is_ok());
        !call.is_from_any() && waiters.all(is_final)
    })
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
