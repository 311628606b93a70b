//! The ranks that are steadily last. The last to arrive at a collective is the one that does not wait in it.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::finding::{Finding, Kind};
use crate::history::Second;
use crate::job::Job;
use crate::ranks::Ranks;
use crate::report::{GroupKey, GroupState, Report};
use crate::words::time;

/// The spans that are looked at, in seconds. A rank must be last in each third of one.
const SPANS: [usize; 3] = [60, 21, 6];
/// The others must have waited this often in each third, or it was one long wait.
const FEWEST_WAITS: u64 = 2;
/// With this many waits, chance no longer explains a modest difference.
const MANY_WAITS: u64 = 25;

#[derive(Clone, Copy)]
struct Source {
    history: fn(&GroupState) -> &[Second],
    /// The least share of the time that a straggler costs.
    least: f64,
}

/// The waits of streams are sampled, and so are less exact.
const SOURCES: [Source; 2] = [
    Source { history: |it| &it.history, least: 0.1 },
    Source { history: |it| &it.stream_history, least: 0.2 },
];

/// What a rank's lateness costs a group's other ranks.
#[derive(Clone, Copy)]
struct Cost {
    group: GroupKey,
    span: usize,
    share: f64,
    each_time: Duration,
}

/// The seconds waited, and the waits begun, in `count` seconds from `first` ago.
fn sum(history: &[Second], first: usize, count: usize) -> (f64, u64) {
    let seconds = history.iter().skip(first).take(count);
    seconds.fold((0.0, 0), |sum, it| {
        (sum.0 + f64::from(it.waited_us) / 1e6, sum.1 + u64::from(it.waits))
    })
}

/// The upper one, so that of two ranks it is the one that waits.
fn median(mut sums: Vec<(f64, u64)>) -> (f64, u64) {
    sums.sort_by(|a, b| a.0.total_cmp(&b.0));
    sums[sums.len() / 2]
}

/// What a rank has waited for anything.
fn overall(report: &Report, span: usize) -> (f64, u64) {
    let groups = report.groups.iter().flat_map(|it| [&it.history, &it.stream_history]);
    (groups.chain([&report.message_history]).map(|it| sum(it, 0, span).0).sum(), 0)
}

fn costs(job: &Job, group: GroupKey, source: Source, span: usize) -> Vec<(usize, Cost)> {
    let member =
        |rank| Some((rank, job.report(rank)?, (source.history)(job.report(rank)?.group(group)?)));
    let members: Vec<_> = job.members(group).filter_map(member).collect();
    if members.len() < 2 {
        return Vec::new();
    }
    let third = span / 3;
    let typical = |first, count| median(members.iter().map(|it| sum(it.2, first, count)).collect());
    let (thirds, whole) =
        ([0, third, 2 * third].map(|it| (it, typical(it, third))), typical(0, span));
    if thirds.iter().any(|(_, (_, waits))| *waits < FEWEST_WAITS) {
        return Vec::new();
    }
    let typical_overall = median(members.iter().map(|it| overall(it.1, span)).collect()).0;
    let cost = |&(rank, report, history): &(usize, &Report, &[Second])| {
        let is_last = |&(first, (others, waits)): &(usize, (f64, u64))| {
            let own = sum(history, first, third).0;
            others - own >= source.least * third as f64
                && (waits >= MANY_WAITS || own <= others / 3.0)
        };
        let lost = whole.0 - sum(history, 0, span).0;
        // One that is late because it has itself waited elsewhere is not the cause.
        let is_cause = typical_overall - overall(report, span).0 >= lost / 2.0;
        (lost > 0.0 && is_cause && thirds.iter().all(is_last)).then(|| {
            let each_time = Duration::from_secs_f64(lost / whole.1.max(1) as f64);
            (rank, Cost { group, span, share: lost / span as f64, each_time })
        })
    };
    members.iter().filter_map(cost).collect()
}

pub(crate) fn find(job: &Job) -> Vec<Finding> {
    let mut worst = BTreeMap::<usize, Cost>::new();
    for ((group, ..), source) in job.groups().flat_map(|it| SOURCES.map(|source| (it, source))) {
        let mut spans = SPANS.iter().map(|&span| costs(job, group, source, span));
        for (rank, cost) in spans.find(|it| !it.is_empty()).unwrap_or_default() {
            let known = worst.entry(rank).or_insert(cost);
            *known = if cost.share > known.share { cost } else { *known };
        }
    }
    let mut by_group = BTreeMap::<GroupKey, Vec<(usize, Cost)>>::new();
    worst.into_iter().for_each(|it| by_group.entry(it.1.group).or_default().push(it));
    by_group.into_values().filter_map(|late| finding(job, &late)).collect()
}

fn finding(job: &Job, late: &[(usize, Cost)]) -> Option<Finding> {
    let ranks: Ranks = late.iter().map(|it| it.0).collect();
    let cost = late.iter().map(|it| it.1).max_by(|a, b| a.share.total_cmp(&b.share))?;
    let text = format!(
        "{ranks} {} steadily last in {}, by {} on average. In the last {} s that has cost the others {:.0}% of their time.",
        ranks.verb("is", "are"),
        job.group_name(cost.group),
        time(cost.each_time),
        cost.span,
        cost.share * 100.0
    );
    Some(Finding::new(Kind::Straggler, ranks, text))
}
