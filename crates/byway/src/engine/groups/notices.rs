//! What the members of a group tell each other when a collective does not go well.
//!
//! A call that goes well costs no notice. One that has waited for a while asks those it waits for
//! what they have called: ranks that agree cannot wait for each other in a circle, so this finds
//! any disagreement. A failure is passed on by every member that learns of it.

use std::time::Duration;

use byway_proto::matching::Key;
use serde::{Deserialize, Serialize};

use super::{Business, GroupId, Reach, Run, Slot, Space, Tell};
use crate::collectives::Signature;
use crate::engine::op::Owner;
use crate::engine::{Engine, OpId, Parts, Patience, Transfer};
use crate::error::{Error, ErrorKind};
use crate::paths::{Hangup, decode};
use crate::report::{list_ranks, printable};

/// How many ticks of the vigil the members have to say whether they have arrived.
const CENSUS: u32 = 3;

/// An error on its way to another rank.
#[derive(Serialize, Deserialize)]
pub(crate) struct Verdict {
    kind: u8,
    rank: Option<usize>,
    text: String,
}

/// The last stands for any other.
const KINDS: [ErrorKind; 7] = [
    ErrorKind::PeerGone,
    ErrorKind::Mismatch,
    ErrorKind::Timeout,
    ErrorKind::NoPath,
    ErrorKind::Degraded,
    ErrorKind::Gpu,
    ErrorKind::Aborted,
];

impl From<&Error> for Verdict {
    fn from(error: &Error) -> Self {
        let kind = KINDS.iter().take_while(|&&kind| kind != error.kind()).count() as u8;
        Self { kind, rank: error.rank(), text: printable(&error.to_string()) }
    }
}

impl From<Verdict> for Error {
    fn from(Verdict { kind, rank, text }: Verdict) -> Self {
        let error = Error::new(KINDS[usize::from(kind).min(KINDS.len() - 1)], printable(&text));
        rank.into_iter().fold(error, Error::about)
    }
}

#[derive(Serialize, Deserialize)]
pub(super) enum Notice {
    /// The sender waits in this call. In a census it wants an answer.
    Waiting {
        reply_to: u32,
        number: u64,
        signature: Signature,
        census: bool,
    },
    Answer {
        number: u64,
        arrived: bool,
        elsewhere: Option<Elsewhere>,
    },
    Failed {
        verdict: Verdict,
        aborts: bool,
    },
    /// Does a stream of the receiver's wait in one of the group's collectives?
    AskIfParked {
        reply_to: u32,
    },
    /// The answer, or why none ever will.
    Parked(Result<bool, Verdict>, Option<Elsewhere>),
}

/// Where a rank waits instead. Calls on the host and on streams need not be in step, so this is no
/// disagreement, but it may explain a timeout.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum Elsewhere {
    OnStream,
    In(Signature),
}

impl Notice {
    fn waiting(id: GroupId, run: &Run, census: bool) -> Self {
        Self::Waiting { reply_to: id.0, number: run.number, signature: run.call.signature, census }
    }
}

/// A timeout that is finding out who is missing.
struct Census {
    after: Duration,
    ticks: u32,
    /// By place in the group: whether it has arrived, once it has said.
    answers: Vec<Option<bool>>,
}

#[derive(Default)]
pub(super) struct Inquest {
    /// The running call was running at the last tick too.
    slow: bool,
    asked: Vec<usize>,
    census: Option<Census>,
    /// What ranks have said of calls that this one has yet to make: the latest of each.
    questions: Vec<(usize, u64, Signature)>,
}

impl Inquest {
    /// The running call has ended.
    #[inline]
    pub(super) fn rest(&mut self) {
        (self.slow, self.census) = (false, None);
        self.asked.clear();
    }
}

impl Engine {
    pub(super) fn notify(&mut self, id: GroupId, rank: usize, its_id: GroupId, notice: &Notice) {
        let key = Key {
            context: its_id.context(Space::Notices),
            source: Some(rank as u32),
            tag: Some(0),
        };
        let notice = postcard::to_stdvec(notice).expect("plain data always serialises");
        let op = self
            .post_send(Transfer { group: id, key, parts: Parts::new(), proving: None }, &notice);
        self.hand_to(op, Owner::Nobody);
    }

    pub(super) fn spread_failure(&mut self, id: GroupId, error: &Error, aborts: bool, tells: Tell) {
        let Some(roll) = self.groups.roll(id).cloned().filter(|_| tells != Tell::Nobody) else {
            return;
        };
        let notice = Notice::Failed { verdict: error.into(), aborts };
        for member in roll.others() {
            let peer = &self.peers[member.rank];
            if (peer.dialled || tells == Tell::All) && peer.gone.is_none() {
                self.notify(id, member.rank, member.id, &notice);
            }
        }
    }

    /// An abort whose notice waits for the next poll. It says more than its sender's leaving does.
    pub(crate) fn unread_abort(&self, id: GroupId) -> Option<Error> {
        self.groups.notices.iter().find_map(|(group, _, notice)| match decode(notice) {
            Ok(Notice::Failed { verdict, aborts: true }) if *group == id => Some(verdict.into()),
            _ => None,
        })
    }

    pub(super) fn on_notice(&mut self, id: GroupId, source: usize, notice: &[u8]) {
        match decode(notice) {
            Ok(Notice::Failed { verdict, aborts }) => {
                self.break_group(id, verdict.into(), Reach { aborts, tells: Tell::Met })
            }
            Ok(Notice::Waiting { reply_to, number, signature, census }) => {
                let mut calls = None;
                self.with_business(id, |engine, business| {
                    business.inquest.questions.retain(|(rank, ..)| *rank != source);
                    business.inquest.questions.push((source, number, signature));
                    if let Some(run) = business.queue.iter().find(|run| run.number == number) {
                        engine.check_questions(id, &mut business.inquest, run);
                    }
                    calls = Some(business.calls);
                });
                let arrived = calls.is_none_or(|calls| calls > number);
                let parked = self.groups.slot(id).is_some_and(|slot| slot.presence.parked);
                let elsewhere = (parked && !arrived).then_some(Elsewhere::OnStream);
                let answer = self.bad_news(id, number).or(census.then_some(Notice::Answer {
                    number,
                    arrived,
                    elsewhere,
                }));
                if let Some(answer) = answer.filter(|_| reply_to < GroupId::END) {
                    self.notify(id, source, GroupId(reply_to), &answer);
                }
            }
            Ok(Notice::Answer { number, arrived, elsewhere }) => {
                self.with_business(id, |engine, business| {
                    engine.note_elsewhere(id, source, elsewhere);
                    let current = business.queue.front().is_some_and(|run| run.number == number);
                    let place = engine.groups.roll(id).and_then(|roll| roll.place_of(source));
                    if let (Some(census), Some(place), true) =
                        (&mut business.inquest.census, place, current)
                    {
                        census.answers[place] = Some(arrived);
                        if census.answers.iter().all(Option::is_some) {
                            engine.close_census(id, business);
                        }
                    }
                })
            }
            Ok(Notice::AskIfParked { reply_to }) if reply_to < GroupId::END => {
                let answer = match self.bad_news(id, u64::MAX) {
                    Some(Notice::Failed { verdict, .. }) => Err(verdict),
                    _ => Ok(self.groups.slot(id).is_some_and(|slot| slot.presence.parked)),
                };
                let running =
                    self.groups.slot(id).and_then(|it| it.business.as_ref()?.queue.front());
                let elsewhere = running.map(|run| Elsewhere::In(run.call.signature));
                self.notify(id, source, GroupId(reply_to), &Notice::Parked(answer, elsewhere));
            }
            Ok(Notice::AskIfParked { .. }) => {}
            Ok(Notice::Parked(answer, elsewhere)) => {
                self.note_elsewhere(id, source, elsewhere);
                if let Some(asked) =
                    self.groups.slot(id).and_then(|it| it.presence.answers.get_mut(&source))
                {
                    *asked = Some(answer.map_err(Error::from));
                }
            }
            Err(malformed) => self.lose(source, Error::peer_gone(source, Hangup::from(malformed))),
        }
    }

    fn note_elsewhere(&mut self, id: GroupId, rank: usize, elsewhere: Option<Elsewhere>) {
        if let Some(slot) = self.groups.slot(id) {
            slot.presence.elsewhere.remove(&rank);
            slot.presence.elsewhere.extend(elsewhere.map(|it| (rank, it)));
        }
    }

    /// Why the group's call with this number will never end well, if it will not.
    fn bad_news(&mut self, id: GroupId, number: u64) -> Option<Notice> {
        let error = match self.groups.slot(id) {
            Some(slot) => slot.failure.clone()?,
            None => match self.groups.graves.iter().find(|grave| grave.id == id) {
                Some(grave) => Some(grave.error.clone()).filter(|_| number >= grave.calls)?,
                None => self.refusal(id.context(Space::Collectives))?,
            },
        };
        Some(Notice::Failed { verdict: (&error).into(), aborts: false })
    }

    /// Compares a call with what other ranks have said of theirs.
    #[inline(always)]
    pub(super) fn check_questions(&mut self, id: GroupId, inquest: &mut Inquest, run: &Run) {
        if !inquest.questions.is_empty() {
            self.compare_calls(id, inquest, run);
        }
    }

    #[cold]
    fn compare_calls(&mut self, id: GroupId, inquest: &mut Inquest, run: &Run) {
        let (own, ours) = (self.rank, run.call.signature);
        let mut due = inquest.questions.extract_if(.., |(_, number, _)| *number <= run.number);
        if let Some((rank, _, theirs)) =
            due.find(|(_, number, theirs)| *number == run.number && *theirs != ours)
        {
            let nth = run.number + 1;
            let text = format!(
                "the ranks disagree on the group's collective number {nth}: rank {own} called {ours}, and rank {rank} called {theirs}"
            );
            self.fail_group(id, Error::new(ErrorKind::Mismatch, text).about(rank));
        }
    }

    /// A tick of the vigil has passed.
    pub(in crate::engine) fn question_peers(&mut self) {
        for id in self.groups.busy.clone() {
            self.with_business(id, |engine, business| {
                engine.open_census(id, business);
                if let Some(census) = &mut business.inquest.census {
                    census.ticks += 1;
                    if census.ticks >= CENSUS {
                        engine.close_census(id, business);
                    }
                } else if std::mem::replace(&mut business.inquest.slow, true) {
                    engine.ask_the_awaited(id, business);
                }
            });
        }
    }

    fn ask_the_awaited(&mut self, id: GroupId, business: &mut Business) {
        let (Some(run), Some(roll)) = (business.queue.front(), self.groups.roll(id).cloned())
        else {
            return;
        };
        let notice = Notice::waiting(id, run, false);
        let ops = self
            .ops
            .values()
            .filter(|op| op.transfer.group == id && matches!(op.owner, Owner::Lane(_)));
        for rank in ops.filter_map(|op| op.transfer.peer()).collect::<Vec<_>>() {
            if let (Err(at), Some(place)) =
                (business.inquest.asked.binary_search(&rank), roll.place_of(rank))
            {
                business.inquest.asked.insert(at, rank);
                self.notify(id, rank, roll.members[place].id, &notice);
            }
        }
    }

    /// A caller has stopped waiting for a collective, which cannot be taken back. After a timeout
    /// the members are first asked whether they have arrived.
    pub(crate) fn give_up_collective(&mut self, op: OpId, why: Patience) {
        let (id, own) = (self.ops[op].transfer.group, self.rank);
        let Patience::TimedOut(after) = why else {
            let text = format!("rank {own} gave up a collective that had not ended");
            return self.fail_group(id, Error::new(ErrorKind::Aborted, text).about(own));
        };
        self.with_business(id, |engine, business| {
            business
                .queue
                .iter_mut()
                .filter(|run| run.op == op)
                .for_each(|run| run.overdue = Some(after));
            engine.open_census(id, business);
        });
    }

    /// Asks about the running call, if it or one behind it is overdue.
    fn open_census(&mut self, id: GroupId, business: &mut Business) {
        let overdue = business
            .queue
            .iter()
            .find_map(|run| run.overdue)
            .filter(|_| business.inquest.census.is_none());
        let (Some(after), Some(run), Some(roll)) =
            (overdue, business.queue.front(), self.groups.roll(id).cloned())
        else {
            return;
        };
        let notice = Notice::waiting(id, run, true);
        roll.others().for_each(|member| self.notify(id, member.rank, member.id, &notice));
        let answers =
            (0..roll.members.len()).map(|place| (place == roll.own).then_some(true)).collect();
        business.inquest.census = Some(Census { after, ticks: 0, answers });
    }

    fn close_census(&mut self, id: GroupId, business: &mut Business) {
        let (Some(census), Some(run)) = (business.inquest.census.take(), business.queue.front())
        else {
            return;
        };
        let (call, own, after) = (run.call.signature, self.rank, census.after);
        let what = format!("the {call} timed out on rank {own} after {after:?}");
        self.fail_for_absentees(id, &census.answers, &what);
    }

    /// Fails a group after a timeout, given whether each member has said that it has arrived.
    pub(crate) fn fail_for_absentees(&mut self, id: GroupId, answers: &[Option<bool>], what: &str) {
        let Some(Slot { roll: Some(roll), presence, .. }) = self.groups.slot(id) else { return };
        let those = |answer| {
            let members = roll.members.iter().zip(answers).filter(move |(_, it)| **it == answer);
            members.map(|(member, _)| member.rank).collect::<Vec<_>>()
        };
        let (absent, silent) = (those(Some(false)), those(None));
        let clauses = [(&absent, "never arrived"), (&silent, "did not answer")].into_iter();
        let clauses: Vec<_> = clauses
            .filter(|(ranks, _)| !ranks.is_empty())
            .map(|(ranks, what)| format!("{} {what}", list_ranks(ranks)))
            .collect();
        let why = if clauses.is_empty() {
            "every rank had arrived".into()
        } else {
            clauses.join(", and ")
        };
        let hint = match absent.iter().find_map(|it| presence.elsewhere.get_key_value(it)) {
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
        // One that is known to be dead is the better explanation.
        let dead = missing().find_map(|rank| self.check_present(rank).err());
        self.fail_group(id, dead.unwrap_or_else(|| missing().take(1).fold(timeout, Error::about)));
    }
}
