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
/// The others must have lost their time in this many waits in each third, or it was a checkpoint or the like.
const FEWEST_WAITS: f64 = 2.5;
/// With this many waits, chance no longer explains a modest difference.
const MANY_WAITS: f64 = 25.0;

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

/// A rank's waits in some span of time.
#[derive(Clone, Copy, Default)]
struct Waited {
    seconds: f64,
    squares: f64,
}

impl Waited {
    /// In `count` seconds from `first` ago.
    fn during(history: &[Second], first: usize, count: usize) -> Self {
        history.iter().skip(first).take(count).fold(Self::default(), |sum, it| Self {
            seconds: sum.seconds + f64::from(it.waited_us) / 1e6,
            squares: sum.squares + f64::from(it.squares),
        })
    }

    /// For anything.
    fn overall(report: &Report, span: usize) -> Self {
        let groups = report.groups.iter().flat_map(|it| [&it.history, &it.stream_history]);
        let all = groups.chain([&report.message_history]).map(|it| Self::during(it, 0, span));
        Self { seconds: all.map(|it| it.seconds).sum(), squares: 0.0 }
    }

    /// The upper one, so that of two ranks it is the one that waits.
    fn median(all: impl Iterator<Item = Self>) -> Self {
        let mut all = Vec::from_iter(all);
        all.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
        all[all.len() / 2]
    }

    /// In how many waits the time was spent, where those that are far shorter than the rest hardly count.
    fn waits(self) -> f64 {
        if self.squares > 0.0 { self.seconds.powi(2) / self.squares } else { 0.0 }
    }
}

fn costs(job: &Job, group: GroupKey, source: Source, span: usize) -> Vec<(usize, Cost)> {
    let member =
        |rank| Some((rank, job.report(rank)?, (source.history)(job.report(rank)?.group(group)?)));
    let members: Vec<_> = job.members(group).filter_map(member).collect();
    if members.len() < 2 {
        return Vec::new();
    }
    let third = span / 3;
    let typical =
        |first, count| Waited::median(members.iter().map(|it| Waited::during(it.2, first, count)));
    let (thirds, whole) =
        ([0, third, 2 * third].map(|it| (it, typical(it, third))), typical(0, span));
    if thirds.iter().any(|(_, others)| others.waits() < FEWEST_WAITS) {
        return Vec::new();
    }
    let overall = Waited::median(members.iter().map(|it| Waited::overall(it.1, span))).seconds;
    let cost = |&(rank, report, history): &(usize, &Report, &[Second])| {
        let is_last = |&(first, others): &(usize, Waited)| {
            let own = Waited::during(history, first, third).seconds;
            let is_no_chance = others.waits() >= MANY_WAITS || own <= others.seconds / 3.0;
            others.seconds - own >= source.least * third as f64 && is_no_chance
        };
        let lost = whole.seconds - Waited::during(history, 0, span).seconds;
        // One that is late because it has itself waited elsewhere is not the cause.
        let is_cause = overall - Waited::overall(report, span).seconds >= lost / 2.0;
        let each_time = Duration::try_from_secs_f64(lost / whole.waits()).ok()?;
        let cost = Cost { group, span, share: lost / span as f64, each_time };
        (is_cause && thirds.iter().all(is_last)).then_some((rank, cost))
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
