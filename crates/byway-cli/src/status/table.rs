//! A job's status for a person. Ranks that are alike share a line, and each part is cut short, so that a large
//! job fits a screen or two.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use byway_status::Ranks;
use byway_status::words::{count, time};

use super::view::{End, FindingView, GroupView, JobView, RankView};

/// The most lines of each part, and of each stack.
const FINDINGS: usize = 6;
const STACK: usize = 16;
const ROWS: usize = 12;

const NO_JOB: &str = "No job of this user has a rank on this host. Run this where the ranks do: inside their container, if they have one.";
const STARTING: &str = "A job shows only once all its ranks have joined. A start that times out names those that have not.";

pub fn lines(jobs: &[JobView], all: bool) -> Vec<String> {
    match jobs {
        [] => vec![NO_JOB.into(), STARTING.into()],
        _ => jobs.iter().map(|job| job_lines(job, all)).collect::<Vec<_>>().join(&String::new()),
    }
}

/// Each item is some lines.
fn cut(items: impl IntoIterator<Item = Vec<String>>, most: usize, all: bool) -> Vec<String> {
    let mut items = items.into_iter();
    let mut lines: Vec<_> =
        items.by_ref().take(if all { usize::MAX } else { most }).flatten().collect();
    if let more @ 1.. = items.count() {
        lines.push(format!("  and {more} more, which --all shows"));
    }
    lines
}

/// A part with a heading, whose columns are aligned.
fn part<const N: usize>(heading: [&str; N], mut rows: Vec<[String; N]>, all: bool) -> Vec<String> {
    if rows.is_empty() {
        return Vec::new();
    }
    rows.insert(0, heading.map(String::from));
    let shown = &rows[..if all { rows.len() } else { rows.len().min(ROWS + 1) }];
    let width = |at: usize| shown.iter().map(|row| row[at].chars().count()).max().unwrap_or(0);
    let widths: [usize; N] = std::array::from_fn(width);
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  "));
        vec![cells.collect::<String>().trim_end().to_owned()]
    };
    [vec![String::new()], cut(rows.iter().map(line), ROWS + 1, all)].concat()
}

fn job_lines(job: &JobView, all: bool) -> Vec<String> {
    let pairs =
        part(["PAIR", "PATH", "MOVED", "RATE", "FAILOVERS", ""], pair_rows(&job.pairs), all);
    if let (Some(rank), [RankView { host: Some(host), pid: Some(pid), .. }]) =
        (job.plugin_rank, &job.ranks[..])
    {
        return [vec![format!("NCCL's plugin in rank {rank}: {host}, pid {pid}")], pairs].concat();
    }
    let hosts: BTreeSet<_> = job.ranks.iter().filter_map(|it| it.host.as_ref()).collect();
    let answered = job.ranks.iter().filter(|it| it.host.is_some()).count() as u64;
    let (size, hosts) = (count(job.size as u64, "rank"), count(hosts.len() as u64, "host"));
    let title = match answered == job.size as u64 {
        true => format!("job {}: {size} on {hosts}", job.id),
        false => format!("job {}: {size}, of which {answered} answered", job.id),
    };
    let findings = match job.findings.is_empty() {
        true => vec![String::new(), "No findings.".into()],
        false => cut(job.findings.iter().map(|it| finding_lines(it, all)), FINDINGS, all),
    };
    [
        vec![title],
        findings,
        part(["RANKS", "WHERE", "STATE"], rank_rows(&job.ranks, all), all),
        part(["GROUP", "RANKS", "COLLECTIVES CALLED"], group_rows(&job.groups), all),
        pairs,
    ]
    .concat()
}

fn finding_lines(finding: &FindingView, all: bool) -> Vec<String> {
    let stack =
        finding.stack.iter().flat_map(|it| it.lines()).map(|line| vec![format!("  {line}")]);
    [vec![String::new(), format!("{}: {}", finding.kind, finding.text)], cut(stack, STACK, all)]
        .concat()
}

/// The states that few ranks are in come first.
fn rank_rows(ranks: &[RankView], all: bool) -> Vec<[String; 3]> {
    let mut alike = BTreeMap::<_, Vec<&RankView>>::new();
    let is_listed = all || ranks.len() <= ROWS;
    for rank in ranks {
        alike
            .entry((is_listed.then_some(rank.rank), rank.state, &rank.detail))
            .or_default()
            .push(rank);
    }
    let mut sets: Vec<_> = alike.into_values().collect();
    sets.sort_by_key(|it| (!is_listed && it[0].state == "waiting", it.len(), it[0].rank));
    let row = |set: Vec<&RankView>| {
        let hosts: BTreeSet<_> = set.iter().filter_map(|it| it.host.as_deref()).collect();
        let place = match (hosts.first(), hosts.len(), &set[..]) {
            (Some(host), _, [RankView { pid: Some(pid), .. }]) => format!("{host}, pid {pid}"),
            (host, ..=1, _) => host.copied().unwrap_or_default().into(),
            (_, hosts, _) => format!("{hosts} hosts"),
        };
        let longest = set.iter().filter_map(|it| it.seconds).max_by(f64::total_cmp);
        let up_to = if set.len() > 1 { "up to " } else { "" };
        let state = match (
            set[0].state,
            &set[0].detail,
            longest.map(|it| time(Duration::from_secs_f64(it))),
        ) {
            (state, Some(call), Some(time)) => format!("{state} for {up_to}{time} in {call}"),
            (state, None, Some(time)) => format!("{state}, last call {up_to}{time} ago"),
            (state, Some(why), None) => format!("{state}: {why}"),
            (state, None, None) => state.into(),
        };
        [set.iter().map(|it| it.rank).collect::<Ranks>().numbers(), place, state]
    };
    sets.into_iter().map(row).collect()
}

/// Those that have failed, or whose members differ, come first.
fn group_rows(groups: &[GroupView]) -> Vec<[String; 3]> {
    let row = |group: &GroupView| {
        let calls = || group.calls.iter().flatten();
        let (least, most) = (*calls().min()?, *calls().max()?);
        let last = group.ranks.iter().zip(&group.calls).filter(|it| *it.1 == Some(least));
        let mut state = match least == most {
            true => most.to_string(),
            false => format!("{most}, but {least} on {}", last.map(|it| *it.0).collect::<Ranks>()),
        };
        state.extend(group.failure.as_ref().map(|why| format!("; failed: {why}")));
        let name = group.name.clone().unwrap_or_else(|| group.id[..4].into());
        let ranks = group.ranks.iter().copied().collect::<Ranks>().numbers();
        Some(((group.failure.is_none(), least == most, most == 0), [name, ranks, state]))
    };
    let mut rows: Vec<_> = groups.iter().filter_map(row).collect();
    rows.sort_by_key(|it| it.0);
    rows.into_iter().map(|it| it.1).collect()
}

/// Those with trouble come first, and then the busiest.
fn pair_rows(ends: &[End]) -> Vec<[String; 6]> {
    let mut pairs = BTreeMap::<_, &End>::new();
    let weight = |End { pair: it, .. }: &End| {
        (it.is_down, it.failovers + it.checksum_errors, it.bytes_per_second)
    };
    for end @ End { rank, pair, .. } in ends {
        let known = pairs.entry([pair.peer.min(*rank), pair.peer.max(*rank)]).or_insert(end);
        *known = std::cmp::max_by_key(*known, end, |it| weight(it));
    }
    let mut pairs = Vec::from_iter(pairs);
    pairs.sort_by_key(|(_, end)| Reverse(weight(end)));
    let row = |([low, high], End { pair, connections, .. }): ([usize; 2], &End)| {
        let remark = match pair.checksum_errors {
            _ if pair.is_down => "no link now".into(),
            0 => connections.map(|it| count(it as u64, "connection")).unwrap_or_default(),
            errors => count(errors, "checksum error"),
        };
        let (moved, rate) =
            (bytes(pair.bytes_sent + pair.bytes_received), bytes(pair.bytes_per_second));
        [
            format!("{low} and {high}"),
            pair.path.clone(),
            moved,
            rate + "/s",
            pair.failovers.to_string(),
            remark,
        ]
    };
    pairs.into_iter().map(row).collect()
}

fn bytes(count: u64) -> String {
    match count.max(1).ilog(1000) {
        0 => format!("{count} B"),
        power => {
            let unit = ["kB", "MB", "GB", "TB", "PB", "EB"][power as usize - 1];
            format!("{:.1} {unit}", count as f64 / 1000_f64.powi(power as i32))
        }
    }
}

#[cfg(test)]
mod tests {
    use byway::status::Status;
    use byway_status::{
        Answer, Awaited, GroupState, Hold, Job, PairState, Patience, Report, Wait, findings,
    };

    use super::*;

    /// Rank 517 keeps its group of eight waiting, and they the world.
    fn report(rank: usize) -> Answer {
        let (node, is_near) = (rank / 8, rank / 8 == 64);
        let group = |key, name: &str, members, calls| GroupState {
            key,
            name: name.into(),
            members,
            calls,
            ..GroupState::default()
        };
        let wait = Wait {
            group: Some(if is_near { 65 } else { 0 }),
            awaited: Awaited::Collective { number: 8, call: "barrier".into() },
            waited: Duration::from_secs(30),
            hold: Hold::Blocked,
            thread: None,
            is_on_other_thread: false,
        };
        Answer::Report(Box::new(Report {
            host: format!("node{node}"),
            quiet: Duration::from_secs(30),
            waits: Vec::from_iter((rank != 517).then_some(wait)),
            groups: vec![
                group(0, "dp", (0..1024).collect(), 8 - u64::from(is_near)),
                group(
                    1 + node as u64,
                    "tp",
                    (8 * node..8 * node + 8).collect(),
                    8 - u64::from(rank == 517),
                ),
            ],
            pairs: (0..10)
                .map(|bit| PairState { peer: rank ^ 1 << bit, ..PairState::default() })
                .collect(),
            ..Report::default()
        }))
    }

    #[test]
    fn a_job_of_1024_ranks_fits_a_screen() {
        let job = Job::new(0, (0..1024).map(report).collect());
        let findings = findings(&job, Patience::Usual);
        let jobs = [JobView::new(&Status { name: "a".into(), job, findings })];
        let short = lines(&jobs, false);
        let text = short.join("\n");
        assert!(short.len() < 45 && short.iter().all(|line| line.len() < 400), "{text}");
        assert!(short[2].starts_with("absent: rank 517 holds the job up"), "{text}");
        for words in ["0-511, 520-1023   127 hosts", "8, but 7 on rank 517", "and 5108 more"] {
            assert!(text.contains(words), "{words}\n{text}");
        }
        assert!(lines(&jobs, true).len() > 1024 + 129 + 5120);
    }
}
