//! All that a survey has learnt of a job.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::ranks::Ranks;
use crate::report::{Awaited, GroupKey, GroupState, Report, Wait};
use crate::stack::Stack;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Answer {
    Report(Box<Report>),
    /// The kernel says that its process is stopped.
    Stopped,
    /// Its host accepted the question, but the rank did not answer.
    Silent,
    /// Nothing listens where it did, in the asking rank's own network namespace.
    Ended,
    /// The question did not get there, for this reason.
    Unreachable(String),
    /// There was no time or no descriptor to ask it, which says nothing of it.
    Unasked,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    /// The rank that has asked.
    asker: usize,
    /// By rank.
    answers: Vec<Answer>,
    /// The answers are at most this far apart in time.
    span: Duration,
    stacks: BTreeMap<usize, Stack>,
    /// Each group's members, and its name if any of them knows one.
    groups: BTreeMap<GroupKey, (Ranks, String)>,
    closed: Vec<bool>,
    /// For each rank that has died or been given up: who says so, and what.
    lost: BTreeMap<usize, (usize, String)>,
}

impl Job {
    pub fn new(asker: usize, answers: Vec<Answer>) -> Self {
        let (stacks, mut groups, mut lost): (_, BTreeMap<_, (Ranks, String)>, BTreeMap<_, _>) =
            Default::default();
        let mut closed = vec![false; answers.len()];
        for (rank, answer) in answers.iter().enumerate() {
            let Answer::Report(report) = answer else { continue };
            for GroupState { key, name, members, .. } in &report.groups {
                let (_, known) =
                    groups.entry(*key).or_insert_with(|| (members.clone(), String::new()));
                if known.is_empty() {
                    known.clone_from(name);
                }
            }
            report
                .closed
                .iter()
                .take_while(|&it| it < answers.len())
                .for_each(|it| closed[it] = true);
            for (peer, why) in report.lost.iter().filter(|it| it.0 < answers.len()) {
                lost.entry(*peer).or_insert_with(|| (rank, why.clone()));
            }
        }
        Self { asker, answers, span: Duration::ZERO, stacks, groups, closed, lost }
    }

    /// The same, where it took this long to gather the answers.
    pub fn gathered_in(self, span: Duration) -> Self {
        Self { span, ..self }
    }

    pub fn span(&self) -> Duration {
        self.span
    }

    pub fn add_stack(&mut self, rank: usize, stack: Stack) {
        self.stacks.insert(rank, stack);
    }

    pub fn asker(&self) -> usize {
        self.asker
    }

    pub fn size(&self) -> usize {
        self.answers.len()
    }

    pub fn answer(&self, rank: usize) -> &Answer {
        &self.answers[rank]
    }

    pub fn report(&self, rank: usize) -> Option<&Report> {
        match self.answers.get(rank)? {
            Answer::Report(report) => Some(report),
            _ => None,
        }
    }

    pub fn reports(&self) -> impl Iterator<Item = (usize, &Report)> {
        (0..self.size()).filter_map(|rank| Some((rank, self.report(rank)?)))
    }

    pub fn stack(&self, rank: usize) -> Option<&Stack> {
        self.stacks.get(&rank)
    }

    /// Each with its members and its name.
    pub fn groups(&self) -> impl Iterator<Item = (GroupKey, &Ranks, &str)> {
        self.groups.iter().map(|(key, (members, name))| (*key, members, &**name))
    }

    /// Those that are ranks of the job.
    pub fn members(&self, group: GroupKey) -> impl Iterator<Item = usize> {
        let members = self.groups.get(&group).into_iter().flat_map(|it| it.0.iter());
        members.filter(|&rank| rank < self.size())
    }

    /// Whether a rank has left the job in good order.
    pub fn has_closed(&self, rank: usize) -> bool {
        self.closed[rank] && self.report(rank).is_none()
    }

    pub fn is_dead(&self, rank: usize) -> bool {
        let has_ended = matches!(self.answers[rank], Answer::Ended) && !self.closed[rank];
        has_ended || self.lost.contains_key(&rank) && self.report(rank).is_none()
    }

    /// Who has lost a rank, and with what error.
    pub fn loss_of(&self, rank: usize) -> Option<&(usize, String)> {
        self.lost.get(&rank)
    }

    /// ``group `tp` ``, or for one without a name its ranks, after the start of its key if that is needed to tell.
    pub fn group_name(&self, key: GroupKey) -> String {
        let Some(group @ (members, name)) = self.groups.get(&key) else {
            return "a dropped group".into();
        };
        if !name.is_empty() {
            format!("group `{name}`")
        } else if self.groups.values().filter(|it| *it == group).count() > 1 {
            format!("group {:04x} of {members}", key >> 48)
        } else {
            format!("the group of {members}")
        }
    }

    /// The call that a rank waits in.
    pub fn call(&self, wait: &Wait) -> String {
        let group = wait.group.map(|it| format!(" in {}", self.group_name(it))).unwrap_or_default();
        match wait.awaited {
            Awaited::Collective { number, ref call } => {
                format!("the {call}, collective {number}{group}")
            }
            Awaited::Stream { call: Some(ref call), .. } => format!("the {call}{group}"),
            Awaited::Stream { call: None, .. } => format!("a collective on a stream{group}"),
            Awaited::SetUp(_) => format!("the set-up of a subgroup or of streams{group}"),
            Awaited::Message { peer, sends, tag, is_on_stream } => {
                let peer = peer.map_or("any rank".into(), |rank| format!("rank {rank}"));
                let tag = tag.map(|tag| format!(" with tag {tag}")).unwrap_or_default();
                let way = if sends { "send to" } else { "receive from" };
                let stream = if is_on_stream { " on a stream" } else { "" };
                format!("a {way} {peer}{tag}{stream}{group}")
            }
        }
    }
}
