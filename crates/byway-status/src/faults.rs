//! What ranks have seen for themselves: deaths, bad links and degraded routes.

use std::collections::BTreeMap;

use crate::finding::{Finding, Kind};
use crate::graph::SETTLED;
use crate::job::Job;
use crate::ranks::Ranks;
use crate::report::{PairState, Report};
use crate::words::{count, few};

/// How many pairs a text names.
const PAIRS: usize = 4;

pub(crate) fn dead(job: &Job) -> Vec<Finding> {
    let ranks: Ranks = (0..job.size()).filter(|&rank| job.is_dead(rank)).collect();
    let evidence = |rank| match job.loss_of(rank) {
        Some((witness, why)) => format!("rank {witness} says \"{why}\""),
        None => format!("rank {rank} has ended without a word"),
    };
    let text = format!(
        "{ranks} {} dead: {}.",
        ranks.verb("is", "are"),
        few(ranks.iter().map(evidence), 2)
    );
    Vec::from_iter((!ranks.is_empty()).then(|| Finding::new(Kind::Dead, ranks, text)))
}

/// A finding of the pairs of which one end says something. Ranks that have ended do not count.
fn of_pairs(
    job: &Job,
    kind: Kind,
    title: &str,
    say: impl Fn(&Report, &PairState) -> Option<String>,
) -> Option<Finding> {
    let mut said = BTreeMap::new();
    for (rank, report) in job.reports() {
        let is_there = |peer| peer < job.size() && !job.is_dead(peer) && !job.has_closed(peer);
        for pair in report.pairs.iter().filter(|it| is_there(it.peer)) {
            said.extend(
                say(report, pair).map(|it| ([rank.min(pair.peer), rank.max(pair.peer)], it)),
            );
        }
    }
    let ranks: Ranks = said.keys().flatten().copied().collect();
    let clauses =
        said.into_iter().map(|([low, high], what)| format!("ranks {low} and {high} {what}"));
    (!ranks.is_empty())
        .then(|| Finding::new(kind, ranks, format!("{title}: {}.", few(clauses, PAIRS))))
}

pub(crate) fn links(job: &Job) -> Vec<Finding> {
    let down = |report: &Report, pair: &PairState| {
        // A pair is also without a link for a moment when it first connects, and while its peer is stopped.
        let is_late = report.waits.iter().any(|it| it.waited >= SETTLED * 3)
            && job.report(pair.peer).is_some();
        (pair.is_down && (pair.failovers > 0 || is_late)).then(|| "have no link now".to_owned())
    };
    let lost = |_: &Report, pair: &PairState| {
        (pair.failovers > 0 && !pair.is_down)
            .then(|| format!("have had {}", count(pair.failovers, "failover")))
    };
    let changed = |_: &Report, pair: &PairState| {
        let errors = pair.checksum_errors;
        (errors > 0).then(|| format!("have sent {} again", count(errors, "segment")))
    };
    let given_up = |report: &Report, pair: &PairState| {
        let (_, why) = report.lost.iter().find(|it| it.0 == pair.peer)?;
        Some(format!("both live, and one says \"{why}\""))
    };
    let findings = [
        of_pairs(job, Kind::Link, "a rank has given another up", given_up),
        of_pairs(job, Kind::Link, "a link is down", down),
        of_pairs(job, Kind::Link, "a link or a path has failed, and traffic has gone on", lost),
        of_pairs(job, Kind::Link, "a link changes bytes", changed),
    ];
    findings.into_iter().flatten().collect()
}

pub(crate) fn degraded(job: &Job) -> Option<Finding> {
    let detour = |report: &Report, pair: &PairState| {
        report.detours.iter().find(|it| it.0 == pair.peer).map(|it| it.1.clone())
    };
    of_pairs(job, Kind::Degraded, "a better path has failed its proof", detour)
}
