//! The ranks that are steadily last. The last to arrive at a collective is the one that does not wait in it,
//! and the slowest stage of a pipeline is the one that does not wait at all.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::finding::{Finding, Kind};
use crate::graph::Graph;
use crate::history::Second;
use crate::job::Job;
use crate::ranks::Ranks;
use crate::report::{GroupKey, Partners, Report};
use crate::words::time;

/// The spans that are looked at, in seconds. A rank must be last in each third of one.
const SPANS: [usize; 3] = [60, 21, 6];
/// The others must have lost their time in this many waits in each third, or it was a checkpoint or the like.
const FEWEST_WAITS: f64 = 2.5;
/// With this many waits, chance no longer explains a modest difference.
const MANY_WAITS: f64 = 25.0;

/// The least share of the others' time that a straggler costs. The waits of streams are sampled, and so are
/// less exact. The stages of a pipeline are seldom quite equal.
const ON_HOST: f64 = 0.1;
const ON_STREAMS: f64 = 0.2;
const IN_PIPELINE: f64 = 0.3;

/// A rank, and those of its waits that are compared.
type Member<'a> = (usize, &'a Report, &'a [Second]);

/// What a rank's lateness costs a group's other ranks.
#[derive(Clone, Copy)]
struct Cost {
    /// `None` among the ranks that exchange messages.
    group: Option<GroupKey>,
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

/// A rank's waits for anything.
fn overall(report: &Report) -> Vec<Second> {
    let mut all = report.message_history.clone();
    let groups = report.groups.iter().flat_map(|it| [&it.history, &it.stream_history]);
    groups.for_each(|history| Second::add_up(&mut all, history.clone()));
    all
}

fn costs<'a>(
    members: &[Member<'a>],
    group: Option<GroupKey>,
    least: f64,
    span: usize,
) -> Vec<(usize, Cost)> {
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
    let anywhere = |report| Waited::during(&overall(report), 0, span);
    let typical_anywhere = Waited::median(members.iter().map(|it| anywhere(it.1))).seconds;
    let cost = |&(rank, report, history): &Member<'a>| {
        let is_last = |&(first, others): &(usize, Waited)| {
            let own = Waited::during(history, first, third).seconds;
            let is_no_chance = others.waits() >= MANY_WAITS || own <= others.seconds / 3.0;
            others.seconds - own >= least * third as f64 && is_no_chance
        };
        let lost = whole.seconds - Waited::during(history, 0, span).seconds;
        // One that is late because it has itself waited elsewhere is not the cause.
        let is_cause = typical_anywhere - anywhere(report).seconds >= lost / 2.0;
        let each_time = Duration::try_from_secs_f64(lost / whole.waits()).ok()?;
        let cost = Cost { group, span, share: lost / span as f64, each_time };
        (is_cause && thirds.iter().all(is_last)).then_some((rank, cost))
    };
    members.iter().filter_map(cost).collect()
}

/// The stages of a pipeline, with all their waits. Of two ranks one may be a server, and a manager is not to
/// be compared with its workers.
fn stages<'a>(graph: &Graph<'a>) -> Vec<(usize, &'a Report, Vec<Second>)> {
    let ranks = graph.job().reports().filter(|(_, report)| report.partners != Partners::None);
    let stages: Vec<_> = ranks.map(|(rank, report)| (rank, report, overall(report))).collect();
    let has_manager = stages.iter().any(|it| graph.is_manager(it.0, None));
    if stages.len() < 3 || has_manager { Vec::new() } else { stages }
}

pub(crate) fn find(graph: &Graph) -> Vec<Finding> {
    let (job, mut worst) = (graph.job(), BTreeMap::<usize, Cost>::new());
    let mut compare = |members: Vec<Member>, group: Option<GroupKey>, least| {
        let mut spans = SPANS.iter().map(|&span| costs(&members, group, least, span));
        for (rank, cost) in spans.find(|it| !it.is_empty()).unwrap_or_default() {
            let known = worst.entry(rank).or_insert(cost);
            *known = if group.is_some() && cost.share > known.share { cost } else { *known };
        }
    };
    for (key, ..) in job.groups() {
        let member = |rank| Some((rank, job.report(rank)?, job.report(rank)?.group(key)?));
        let members = || job.members(key).filter_map(member);
        compare(members().map(|it| (it.0, it.1, &it.2.history[..])).collect(), Some(key), ON_HOST);
        compare(
            members().map(|it| (it.0, it.1, &it.2.stream_history[..])).collect(),
            Some(key),
            ON_STREAMS,
        );
    }
    compare(stages(graph).iter().map(|it| (it.0, it.1, &it.2[..])).collect(), None, IN_PIPELINE);
    let mut by_group = BTreeMap::<Option<GroupKey>, Vec<(usize, Cost)>>::new();
    worst.into_iter().for_each(|it| by_group.entry(it.1.group).or_default().push(it));
    by_group.into_values().filter_map(|late| finding(job, &late)).collect()
}

fn finding(job: &Job, late: &[(usize, Cost)]) -> Option<Finding> {
    let ranks: Ranks = late.iter().map(|it| it.0).collect();
    let cost = late.iter().map(|it| it.1).max_by(|a, b| a.share.total_cmp(&b.share))?;
    let text = format!(
        "{ranks} {} steadily last {}, by {} on average. In the last {} s that has cost the others {:.0}% of their time.",
        ranks.verb("is", "are"),
        cost.group.map_or("among the ranks that exchange messages".into(), |it| format!(
            "in {}",
            job.group_name(it)
        )),
        time(cost.each_time),
        cost.span,
        cost.share * 100.0
    );
    Some(Finding::new(Kind::Straggler, ranks, text))
}
