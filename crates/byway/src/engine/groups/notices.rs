//! What the members of a group tell each other when a collective does not go well.
//!
//! A call that goes well costs no notice. One that has waited for a while asks those it waits for
//! what they have called: ranks that agree cannot wait for each other in a circle, so this finds
//! any disagreement. A failure is passed on by every member that learns of it.

use std::time::Duration;

use byway_proto::matching::Key;
use serde::{Deserialize, Serialize};

use super::{Business, GroupId, Member, Reach, Run, Space};
use crate::collectives::Signature;
use crate::engine::op::Owner;
use crate::engine::{Engine, OpId, Parts, Transfer};
use crate::error::{Error, ErrorKind};
use crate::paths::decode;
use crate::report::printable;

/// How many ticks of the vigil the members have to say whether they have arrived.
const CENSUS: u32 = 3;
/// The most ranks that an error lists.
const SHOWN: usize = 16;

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
enum Notice {
    /// The sender waits in this call. In a census it wants an answer.
    Waiting {
        number: u64,
        signature: Signature,
        census: bool,
    },
    Answer {
        number: u64,
        arrived: bool,
    },
    Failed {
        verdict: Verdict,
        aborts: bool,
    },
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
    fn notify(&mut self, id: GroupId, to: Member, notice: &Notice) {
        let key = Key {
            context: to.id.context(Space::Notices),
            source: Some(to.rank as u32),
            tag: Some(0),
        };
        let notice = postcard::to_stdvec(notice).expect("plain data always serialises");
        let op = self
            .post_send(Transfer { group: id, key, parts: Parts::new(), proving: None }, &notice);
        self.hand_to(op, Owner::Nobody);
    }

    /// Tells the members that this rank has met. Any other is told when it asks.
    pub(super) fn spread_failure(&mut self, id: GroupId, error: &Error, aborts: bool) {
        let Some(roll) = self.groups.roll(id).cloned() else { return };
        let notice = Notice::Failed { verdict: error.into(), aborts };
        for member in roll.others() {
            if self.peers[member.rank].dialled && self.peers[member.rank].gone.is_none() {
                self.notify(id, member, &notice);
            }
        }
    }

    pub(super) fn on_notice(
        &mut self,
        id: GroupId,
        business: &mut Business,
        source: usize,
        notice: &[u8],
    ) {
        let roll = self.groups.roll(id).cloned();
        let sender = roll
            .as_ref()
            .and_then(|roll| roll.place_of(source).map(|place| (place, roll.members[place])));
        match decode(notice) {
            Ok(Notice::Failed { verdict, aborts }) => {
                self.break_group(id, verdict.into(), Reach { aborts, tells: true })
            }
            Ok(Notice::Waiting { number, signature, census }) => {
                business.inquest.questions.retain(|(rank, ..)| *rank != source);
                business.inquest.questions.push((source, number, signature));
                if let Some(run) = business.queue.iter().find(|run| run.number == number) {
                    self.check_questions(id, &mut business.inquest, run);
                }
                let slot = self.groups.slot(id).expect("it has business");
                let answer = match &slot.failure {
                    Some(error) => {
                        Some(Notice::Failed { verdict: error.into(), aborts: slot.aborted })
                    }
                    None => census
                        .then_some(Notice::Answer { number, arrived: business.calls > number }),
                };
                if let (Some(answer), Some((_, sender))) = (answer, sender) {
                    self.notify(id, sender, &answer);
                }
            }
            Ok(Notice::Answer { number, arrived }) => {
                let current = business.queue.front().is_some_and(|run| run.number == number);
                if let (Some(census), Some((place, _)), true) =
                    (&mut business.inquest.census, sender, current)
                {
                    census.answers[place] = Some(arrived);
                    if census.answers.iter().all(Option::is_some) {
                        self.close_census(id, business);
                    }
                }
            }
            Err(malformed) => {
                self.lose(source, Error::peer_gone(source, crate::paths::Hangup::from(malformed)))
            }
        }
    }

    /// Compares a call with what other ranks have said of theirs.
    #[inline]
    pub(super) fn check_questions(&mut self, id: GroupId, inquest: &mut Inquest, run: &Run) {
        if inquest.questions.is_empty() {
            return;
        }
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
        let notice =
            Notice::Waiting { number: run.number, signature: run.call.signature, census: false };
        let ops = self
            .ops
            .values()
            .filter(|op| op.transfer.group == id && matches!(op.owner, Owner::Lane(_)));
        for rank in ops.filter_map(|op| op.transfer.peer()).collect::<Vec<_>>() {
            if let (Err(at), Some(place)) =
                (business.inquest.asked.binary_search(&rank), roll.place_of(rank))
            {
                business.inquest.asked.insert(at, rank);
                self.notify(id, roll.members[place], &notice);
            }
        }
    }

    /// A caller has stopped waiting for a collective, which cannot be taken back. After a timeout
    /// the members are first asked whether they have arrived.
    pub(in crate::engine) fn give_up_collective(&mut self, op: OpId, after: Duration) {
        let (id, own) = (self.ops[op].transfer.group, self.rank);
        let Some(roll) = self.groups.roll(id).cloned().filter(|_| !after.is_zero()) else {
            let text = format!("rank {own} gave up a collective that had not ended");
            return self.fail_group(id, Error::new(ErrorKind::Aborted, text).about(own));
        };
        self.with_business(id, |engine, business| {
            let Some(run) = business.queue.front().filter(|_| business.inquest.census.is_none())
            else {
                return;
            };
            let notice =
                Notice::Waiting { number: run.number, signature: run.call.signature, census: true };
            roll.others().for_each(|member| engine.notify(id, member, &notice));
            let answers =
                (0..roll.members.len()).map(|place| (place == roll.own).then_some(true)).collect();
            business.inquest.census = Some(Census { after, ticks: 0, answers });
        });
    }

    fn close_census(&mut self, id: GroupId, business: &mut Business) {
        let (Some(census), Some(run), Some(roll)) =
            (business.inquest.census.take(), business.queue.front(), self.groups.roll(id))
        else {
            return;
        };
        let those = |answer| {
            let members =
                roll.members.iter().zip(&census.answers).filter(move |(_, it)| **it == answer);
            members.map(|(member, _)| member.rank).collect::<Vec<_>>()
        };
        let (absent, silent) = (those(Some(false)), those(None));
        // One that is known to be dead is the better explanation.
        let dead = absent.iter().chain(&silent).find_map(|&rank| self.check_present(rank).err());
        let clauses = [(&absent, "never arrived"), (&silent, "did not answer")].into_iter();
        let clauses: Vec<_> = clauses
            .filter(|(ranks, _)| !ranks.is_empty())
            .map(|(ranks, what)| format!("{} {what}", list(ranks)))
            .collect();
        let why = if clauses.is_empty() {
            "every rank had arrived".into()
        } else {
            clauses.join(", and ")
        };
        let text = format!(
            "the {} timed out on rank {} after {:?}: {why}",
            run.call.signature, self.rank, census.after
        );
        let error = absent
            .iter()
            .chain(&silent)
            .take(1)
            .fold(Error::new(ErrorKind::Timeout, text), |error, &rank| error.about(rank));
        self.fail_group(id, dead.unwrap_or(error));
    }
}

fn list(ranks: &[usize]) -> String {
    let shown: Vec<_> = ranks.iter().take(SHOWN).map(usize::to_string).collect();
    match ranks.len() {
        1 => format!("rank {}", shown[0]),
        ..=SHOWN => format!("ranks {}", shown.join(", ")),
        count => format!("ranks {} and {} more", shown.join(", "), count - SHOWN),
    }
}
