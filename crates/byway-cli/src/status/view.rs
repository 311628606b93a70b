//! A job's status as the JSON has it. The table and the metrics are made from this too.

use byway::status::Status;
use byway_status::{Answer, Finding, GroupKey, Job, PairState, Ranks, Report};
use serde::Serialize;

#[derive(Serialize)]
pub struct JobView {
    pub id: String,
    pub size: usize,
    pub findings: Vec<FindingView>,
    pub ranks: Vec<RankView>,
    pub groups: Vec<GroupView>,
    pub pairs: Vec<End>,
    /// If it is NCCL's plugin in one process, the number that its pairs give that process.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plugin_rank: Option<usize>,
}

#[derive(Serialize)]
pub struct FindingView {
    pub kind: &'static str,
    pub ranks: Vec<usize>,
    pub text: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stack: Option<String>,
}

#[derive(Serialize)]
pub struct RankView {
    pub rank: usize,
    pub host: Option<String>,
    pub pid: Option<u32>,
    pub state: &'static str,
    /// The call that it waits in, or why it has not answered.
    pub detail: Option<String>,
    /// For how long it has waited, or else has made no call.
    pub seconds: Option<f64>,
}

#[derive(Serialize)]
pub struct GroupView {
    /// Tells groups of the same name apart.
    pub id: String,
    pub name: Option<String>,
    pub ranks: Vec<usize>,
    /// By member: how many collectives it has called, if it has answered.
    pub calls: Vec<Option<u64>>,
    pub failure: Option<String>,
}

/// One rank's end of a pair.
#[derive(Serialize)]
pub struct End {
    pub rank: usize,
    #[serde(flatten)]
    pub pair: PairState,
    /// How many of NCCL's connections it carries.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connections: Option<usize>,
}

impl JobView {
    pub fn new(Status { name, job, findings }: &Status) -> Self {
        let mut groups: Vec<_> = job.groups().filter_map(|it| GroupView::new(job, it)).collect();
        groups.sort_by(|a, b| {
            (b.ranks.len(), &a.name, &a.ranks).cmp(&(a.ranks.len(), &b.name, &b.ranks))
        });
        Self {
            id: name.clone(),
            size: job.size(),
            findings: findings.iter().map(FindingView::new).collect(),
            ranks: (0..job.size()).map(|rank| RankView::new(job, rank)).collect(),
            groups,
            pairs: job.reports().flat_map(|(rank, report)| pairs(rank, report)).collect(),
            plugin_rank: job.reports().find_map(|(_, report)| Some(report.plugin.as_ref()?.rank)),
        }
    }
}

impl FindingView {
    fn new(finding: &Finding) -> Self {
        Self {
            kind: finding.kind.name(),
            ranks: finding.ranks.iter().collect(),
            text: finding.text.clone(),
            stack: (!finding.stack.is_empty()).then(|| finding.stack.join("\n")),
        }
    }
}

impl RankView {
    fn new(job: &Job, rank: usize) -> Self {
        let (state, detail, time) = match job.answer(rank) {
            Answer::Report(report) => match report.chief_wait() {
                Some(wait) => ("waiting", Some(job.call(wait)), Some(wait.waited)),
                None => ("running", None, report.last_call.as_ref().map(|_| report.quiet)),
            },
            _ if job.is_dead(rank) => ("dead", None, None),
            _ if job.has_closed(rank) => ("closed", None, None),
            Answer::Unasked => ("unasked", None, None),
            Answer::Stopped => ("stopped", None, None),
            Answer::Silent | Answer::Ended => ("silent", None, None),
            Answer::Unreachable(why) => ("unreachable", Some(why.clone()), None),
        };
        let (host, pid) = job.report(rank).map(|it| (it.host.clone(), it.pid)).unzip();
        Self { rank, host, pid, state, detail, seconds: time.map(|it| it.as_millis() as f64 / 1e3) }
    }
}

impl GroupView {
    /// `None` for a group of one rank, which waits for nobody.
    fn new(job: &Job, (key, members, name): (GroupKey, &Ranks, &str)) -> Option<Self> {
        let states = members.iter().map(|rank| job.report(rank)?.group(key));
        (members.len() > 1).then(|| Self {
            id: format!("{key:016x}"),
            name: (!name.is_empty()).then(|| name.into()),
            ranks: members.iter().collect(),
            calls: states.clone().map(|it| it.map(|it| it.calls + it.stream_calls)).collect(),
            failure: states.flatten().find_map(|it| it.failure.clone()),
        })
    }
}

fn pairs(rank: usize, report: &Report) -> Vec<End> {
    let end = |rank, pair: &PairState, connections| End { rank, pair: pair.clone(), connections };
    let mut pairs: Vec<_> = match &report.plugin {
        Some(plugin) => plugin.pairs.iter().map(|it| end(plugin.rank, &it.0, Some(it.1))).collect(),
        None => report.pairs.iter().map(|it| end(rank, it, None)).collect(),
    };
    pairs.sort_by_key(|it| it.pair.peer);
    pairs
}
