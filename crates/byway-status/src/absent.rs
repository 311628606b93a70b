//! The ranks at the end of a chain of waits.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::finding::{Finding, Kind};
use crate::graph::{Call, Graph, Patience};
use crate::job::{Answer, Job};
use crate::ranks::Ranks;
use crate::report::{Awaited, LastCall, Report};
use crate::schedule::LONG_WAIT;
use crate::stack::Stack;
use crate::words::{few, time};

/// A rank that has made a call within this time is busy with other ranks, and not absent.
const QUIET: Duration = Duration::from_secs(2);
/// For how many sets of ranks a text says where they are.
const PLACES: usize = 3;

pub(crate) fn find(graph: &Graph) -> Vec<Finding> {
    let job = graph.job();
    // By the call that they hold up most: a collective if there is one, and then the oldest.
    let mut missed = BTreeMap::<_, (&Call, Vec<usize>)>::new();
    for rank in (0..job.size()).filter(|&it| graph.waits_for_nobody(it)) {
        let weight =
            |it: &&Call| (!it.is_from_any(), it.wait().awaited.is_collective(), it.wait().waited);
        let is_asked = !matches!(job.answer(rank), Answer::Unasked);
        let is_there = is_asked && !job.is_dead(rank) && !job.has_closed(rank);
        if let Some(call) = graph.calls_for(rank).max_by_key(weight).filter(|_| is_there) {
            let (waiter, wait) = call.waiters[0];
            let key = (is_unreachable(job, rank), waiter, job.call(wait));
            missed.entry(key).or_insert((call, Vec::new())).1.push(rank);
        }
    }
    let mut findings =
        Vec::from_iter(missed.into_values().filter_map(|it| finding(graph, it.0, it.1)));
    findings.sort_by_key(|it| std::cmp::Reverse(it.held_up.len()));
    findings
}

fn is_unreachable(job: &Job, rank: usize) -> bool {
    matches!(job.answer(rank), Answer::Unreachable(_))
}

fn finding(graph: &Graph, call: &Call, mut ranks: Vec<usize>) -> Option<Finding> {
    let (job, behind) = (graph.job(), graph.calls_behind(&ranks.iter().copied().collect()));
    let overdue: Vec<_> =
        behind.into_iter().filter(|it| graph.is_overdue(it)).map(Call::wait).collect();
    let is_long = overdue.iter().any(|it| it.awaited.is_collective() && it.waited >= LONG_WAIT);
    if graph.patience() == Patience::Usual && !is_long {
        let is_quiet = |it: &Report| it.quiet >= QUIET && it.chief_wait().is_none();
        ranks.retain(|&rank| job.report(rank).is_none_or(is_quiet));
    }
    let kind = match ranks.first().filter(|_| !overdue.is_empty())? {
        &rank if is_unreachable(job, rank) => Kind::Link,
        _ => Kind::Absent,
    };
    let (ranks, waiters, wait) = (Ranks::from_iter(ranks), call.ranks(), call.wait());
    let lack = match wait.awaited {
        _ if ranks.iter().all(|it| job.report(it).is_none()) => "done its part of",
        Awaited::Collective { .. } => "called",
        Awaited::Stream { .. } | Awaited::SetUp(_) => "come to",
        Awaited::Message { sends: true, .. } => "posted the receive for",
        Awaited::Message { sends: false, .. } => "sent the message for",
    };
    let lack = ranks
        .verb(&format!("has not {lack}"), &format!("have not {}", lack.replace("its", "their")))
        .to_owned();
    let text = format!(
        "{ranks} {} the job up: {} {lack} {}, in which {waiters} {} waited for {}.",
        ranks.verb("holds", "hold"),
        ranks.verb("it", "they"),
        call.name(job),
        waiters.verb("has", "have"),
        time(wait.waited),
    );
    let mut finding = graph.complete(Finding::new(kind, ranks, text));
    let direct: Vec<_> = waiters.iter().collect();
    let behind: Ranks =
        finding.held_up.iter().filter(|it| direct.binary_search(it).is_err()).collect();
    if !behind.is_empty() {
        finding.text += &format!(" So {} {behind}, in other calls.", behind.verb("has", "have"));
    }
    finding.text += &format!(" Now {}.", places(job, &finding.ranks));
    if let Some((rank, report)) = finding.ranks.iter().find_map(|it| Some((it, job.report(it)?))) {
        finding.text += &last_call(job, rank, report);
    }
    Some(finding)
}

/// Says where the ranks are, those in the same place together.
fn places(job: &Job, ranks: &Ranks) -> String {
    let mut places = Vec::<(String, Vec<usize>)>::new();
    for (rank, place) in ranks.iter().map(|rank| (rank, place(job, rank))) {
        match places.iter_mut().find(|it| it.0 == place) {
            Some((_, ranks)) => ranks.push(rank),
            None => places.push((place, vec![rank])),
        }
    }
    let clause = |(place, ranks): (String, Vec<usize>)| {
        let ranks = Ranks::from_iter(ranks);
        format!("{}{ranks} {place}", ranks.verb("", "each of "))
    };
    few(places.into_iter().map(clause), PLACES)
}

fn place(job: &Job, rank: usize) -> String {
    let report = match job.answer(rank) {
        Answer::Report(report) => report,
        Answer::Stopped => return "is stopped, as by a signal or a debugger".into(),
        Answer::Silent | Answer::Ended => {
            return "does not answer although its host does, so it is stopped or starved of CPU"
                .into();
        }
        Answer::Unasked => return "has not been asked".into(),
        Answer::Unreachable(why) => {
            return format!("cannot be reached from rank {} ({why})", job.asker());
        }
    };
    let place = job.stack(rank).map(Stack::place);
    match (report.groups.iter().find(|it| it.is_behind_gpu), place) {
        (Some(group), place) => format!(
            "is waiting for its GPU, which has yet to reach a call in {}{}",
            job.group_name(group.key),
            place.map(|it| format!(", and its program {it}")).unwrap_or_default()
        ),
        (None, place) => place.unwrap_or_else(|| "is running".into()),
    }
}

fn last_call(job: &Job, rank: usize, report: &Report) -> String {
    let call = match report.last_call {
        None => return format!(" Rank {rank} has made no call yet."),
        Some(LastCall::Message { peer, sends: true }) => format!("a send to rank {peer}"),
        Some(LastCall::Message { peer, sends: false }) => format!("a receive from rank {peer}"),
        Some(LastCall::Collective(group)) => {
            let call = report.group(group).and_then(|it| it.last_call.as_deref());
            format!("the {} in {}", call.unwrap_or("collective"), job.group_name(group))
        }
    };
    format!(" The last call of rank {rank}, {} ago, was {call}.", time(report.quiet))
}
