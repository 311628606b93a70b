//! What each rank reports of itself, and what follows from all the reports of a job: who holds it up.
//!
//! There is no I/O and no clock here. Texts may hold a program's names and a peer's words, so whoever
//! prints one escapes it.

#![forbid(unsafe_code)]
#![expect(missing_docs, reason = "it is internal, and many of its names say it all")]

mod absent;
mod cycle;
mod faults;
mod finding;
mod graph;
mod history;
mod job;
mod ranks;
mod report;
mod schedule;
mod stack;
mod straggler;
#[cfg(test)]
mod tests;
pub mod words;

pub use finding::{Finding, Kind};
pub use graph::Patience;
pub use history::{History, LongestWaits, Second};
pub use job::{Answer, Job};
pub use ranks::Ranks;
pub use report::{
    Awaited, GroupKey, GroupState, Hold, LastCall, PairState, Partners, Plugin, Report, Wait,
};
pub use schedule::{LONG_WAIT, Schedule};
pub use stack::Stack;

/// What is wrong with a job, the most pressing first.
pub fn findings(job: &Job, patience: Patience) -> Vec<Finding> {
    let graph = graph::Graph::new(job, patience);
    let mut all = faults::dead(job);
    all.extend(cycle::find(&graph));
    all.extend(absent::find(&graph));
    all.extend(faults::links(job));
    all.extend(straggler::find(&graph));
    all.extend(faults::degraded(job));
    all
}
