//! Finds out why a group's collective is late: who has not arrived, or has made another call.
//!
//! A call that goes well costs no notice. One that has waited for a while asks those it waits for
//! what they have called. Ranks that agree cannot wait for each other in a cycle, so this finds any
//! disagreement. After a timeout all members are asked whether they have arrived.

use std::time::Duration;

use byway_base::error::{Error, ErrorKind, Result};
use byway_base::text::list_ranks;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::collective::Signature;
use crate::group::{Elsewhere, GroupId, Notice};
use crate::messenger::Messenger;
use crate::op::Owner;

/// How many ticks of the keepalive the members have to say whether they have arrived.
const ANSWER_TICKS: u32 = 3;

/// A call's number in its group, and what it is.
pub(super) type Numbered = (u64, Signature);

/// A timeout that is finding out who is missing.
struct Timeout {
    after: Duration,
    ticks: u32,
    /// By place in the group: whether it has arrived, once it has said.
    answers: Vec<Option<bool>>,
}

/// What this rank knows of the other members' calls in one group.
#[derive(Default)]
pub struct Arrivals {
    id: GroupId,
    /// The running call was running at the last tick too.
    is_slow: bool,
    asked: FxHashSet<usize>,
    timeout: Option<Timeout>,
    /// What ranks have said of calls that this one has yet to make: the latest of each.
    early: Vec<(usize, Numbered)>,
    /// A stream of this rank waits in one of the group's collectives.
    is_parked: bool,
    /// By rank: whether a stream of its own does, once it has answered. An error says that none ever will.
    parked: FxHashMap<usize, Option<Result<bool>>>,
    /// By rank: where it has last said that it waits, if that is not where it was asked about.
    elsewhere: FxHashMap<usize, Elsewhere>,
}

impl Arrivals {
    pub(super) fn new(id: GroupId) -> Self {
        Self { id, ..Self::default() }
    }

    /// The running call has ended.
    #[inline]
    pub(super) fn reset(&mut self) {
        (self.is_slow, self.timeout) = (false, None);
        self.asked.clear();
    }

    /// A rank has said that it waits in a call.
    pub(super) fn note_waiting(&mut self, rank: usize, call: Numbered) {
        self.early.retain(|(other, _)| *other != rank);
        self.early.push((rank, call));
    }

    /// Compares a call with what other ranks have said of theirs.
    #[inline(always)]
    pub(super) fn compare(&mut self, messenger: &mut Messenger, number: u64, call: &Signature) {
        if !self.early.is_empty() {
            self.compare_early(messenger, (number, *call));
        }
    }

    #[cold]
    fn compare_early(&mut self, messenger: &mut Messenger, (number, ours): Numbered) {
        let mut due = self.early.extract_if(.., |(_, (its, _))| *its <= number);
        if let Some((rank, (_, theirs))) =
            due.find(|(_, (its, theirs))| *its == number && *theirs != ours)
        {
            let t = messenger.tables();
            let (own, rank, nth) = (t.shown_own(), t.shown(rank), number + 1);
            let text = format!(
                "the ranks disagree on the group's collective number {nth}: rank {own} called {ours}, and rank {rank} called {theirs}"
            );
            messenger.fail_group(self.id, Error::new(ErrorKind::Mismatch, text).about(rank));
        }
    }

    fn tell(
        &self,
        messenger: &mut Messenger,
        ranks: &[usize],
        (number, signature): Numbered,
        wants_answer: bool,
    ) {
        let Some(rank_map) = messenger.tables().groups.rank_map(self.id).cloned() else { return };
        let notice = Notice::Waiting { reply_to: self.id.0, number, signature, wants_answer };
        for member in
            ranks.iter().filter_map(|&rank| Some(rank_map.members()[rank_map.place_of(rank)?]))
        {
            messenger.send_notice(self.id, member.rank, member.id, &notice);
        }
    }

    /// A tick of the keepalive has passed in which `running` ran. It waits for its messages, and for these ranks.
    pub(super) fn tick(
        &mut self,
        messenger: &mut Messenger,
        running: Numbered,
        awaited: impl Iterator<Item = usize>,
    ) {
        if let Some(timeout) = &mut self.timeout {
            timeout.ticks += 1;
            if timeout.ticks >= ANSWER_TICKS {
                self.end_timeout(messenger, running);
            }
        } else if std::mem::replace(&mut self.is_slow, true) {
            let ops =
                messenger.tables().ops.values().filter(|op| {
                    op.transfer.group == self.id && matches!(op.owner, Owner::Lane(_))
                });
            let new: Vec<_> = ops
                .filter_map(|op| op.transfer.peer())
                .chain(awaited)
                .filter(|&rank| self.asked.insert(rank))
                .collect();
            self.tell(messenger, &new, running, false);
        }
    }

    /// The running call, or one behind it, has timed out `after` so long.
    pub(super) fn begin_timeout(
        &mut self,
        messenger: &mut Messenger,
        running: Numbered,
        after: Duration,
    ) {
        if let (None, Some(rank_map)) = (&self.timeout, messenger.tables().groups.rank_map(self.id))
        {
            let answers = (0..rank_map.members().len())
                .map(|place| (place == rank_map.own()).then_some(true))
                .collect();
            let others: Vec<_> = rank_map.others().map(|member| member.rank).collect();
            self.timeout = Some(Timeout { after, ticks: 0, answers });
            self.tell(messenger, &others, running, true);
        }
    }

    /// A rank has said whether it has arrived at the running call.
    pub(super) fn on_answer(
        &mut self,
        messenger: &mut Messenger,
        running: Numbered,
        rank: usize,
        arrived: bool,
    ) {
        let place = messenger.tables().groups.rank_map(self.id).and_then(|it| it.place_of(rank));
        if let (Some(timeout), Some(place)) = (&mut self.timeout, place) {
            timeout.answers[place] = Some(arrived);
            if timeout.answers.iter().all(Option::is_some) {
                self.end_timeout(messenger, running);
            }
        }
    }

    fn end_timeout(&mut self, messenger: &mut Messenger, (_, call): Numbered) {
        if let Some(Timeout { after, answers, .. }) = self.timeout.take() {
            let what = format!(
                "the {call} timed out on rank {} after {after:?}",
                messenger.tables().shown_own()
            );
            self.fail_for_absentees(messenger, &answers, &what, after);
        }
    }

    pub(super) fn note_elsewhere(&mut self, rank: usize, elsewhere: Option<Elsewhere>) {
        self.elsewhere.remove(&rank);
        self.elsewhere.extend(elsewhere.map(|it| (rank, it)));
    }

    /// Fails the group after a timeout, given whether each member has said that it has arrived.
    pub fn fail_for_absentees(
        &self,
        messenger: &mut Messenger,
        answers: &[Option<bool>],
        what: &str,
        after: Duration,
    ) {
        let Some(rank_map) = messenger.tables().groups.rank_map(self.id).cloned() else { return };
        let those = |answer| {
            let members =
                rank_map.members().iter().zip(answers).filter(move |(_, it)| **it == answer);
            members.map(|(member, _)| member.rank).collect::<Vec<_>>()
        };
        let (absent, silent) = (those(Some(false)), those(None));
        let worker = messenger.tables().peers.worker().clone();
        let shown = |&rank: &usize| worker.shown(rank);
        let clauses = [(&absent, "never arrived"), (&silent, "did not answer")].into_iter();
        let clauses: Vec<_> = clauses
            .filter(|(ranks, _)| !ranks.is_empty())
            .map(|(ranks, what)| {
                format!("{} {what}", list_ranks(&Vec::from_iter(ranks.iter().map(shown))))
            })
            .collect();
        let why = if clauses.is_empty() {
            "every rank had arrived".into()
        } else {
            clauses.join(", and ")
        };
        let hint = match absent.iter().find_map(|it| Some((shown(it), self.elsewhere.get(it)?))) {
            Some((rank, Elsewhere::OnStream)) => {
                format!("; rank {rank} waits in a collective on a stream instead")
            }
            Some((rank, Elsewhere::In(call))) => {
                format!("; rank {rank} waits in its {call} instead")
            }
            None => String::new(),
        };
        let missing = || absent.iter().chain(&silent).copied();
        let timeout = Error::new(ErrorKind::Timeout, format!("{what}: {why}{hint}"));
        let timeout = worker.explained(timeout, after);
        // One that is known to be dead is the better explanation.
        let dead = missing().find_map(|rank| messenger.check_present(rank).err());
        messenger.fail_group(
            self.id,
            dead.unwrap_or_else(|| {
                missing().take(1).map(|it| shown(&it)).fold(timeout, Error::about)
            }),
        );
    }
}

/// For collectives on streams, which the engine does not run.
impl Arrivals {
    pub(super) fn is_parked(&self) -> bool {
        self.is_parked
    }

    pub fn set_parked(&mut self, is_parked: bool) {
        self.is_parked = is_parked;
    }

    /// Asks a member whether a stream of its own waits in a collective, unless it has yet to answer.
    pub fn ask_if_parked(&mut self, messenger: &mut Messenger, rank: usize, its_id: GroupId) {
        let answer = self.parked.entry(rank).or_insert(Some(Ok(true)));
        if rank != messenger.tables().rank() && answer.take_if(|answer| answer.is_ok()).is_some() {
            messenger.send_notice(
                self.id,
                rank,
                its_id,
                &Notice::AskIfParked { reply_to: self.id.0 },
            );
        }
    }

    pub(super) fn on_parked(&mut self, rank: usize, answer: Result<bool>) {
        self.parked.entry(rank).and_modify(|asked| *asked = Some(answer));
    }

    /// A rank's answer, once it has come. An error says why it will raise no more flags.
    pub fn is_rank_parked(&self, rank: usize) -> Option<Result<bool>> {
        self.parked.get(&rank)?.clone()
    }
}
