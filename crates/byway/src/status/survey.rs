//! Asks every rank of a world for its report, and then the suspects for their stacks.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::mpsc;
use std::time::Duration;

use byway_base::clock::Instant;
use byway_base::thread;
use byway_status::{Answer, Finding, Job, Kind, Patience, Stack, findings};
use byway_sys::os::Process;
use byway_sys::python::{Reader, Refusal};
use byway_transport::proof::{decode, encode};
use byway_transport::{AddressTable, Silence, ask};
use serde::{Deserialize, Serialize};

use super::notes::Note;

/// How long a rank has for its report, and how much longer for each rank of the world.
const REPORTS: Duration = Duration::from_millis(800);
const PER_RANK: Duration = Duration::from_micros(400);
/// How long a rank waits for Python's GIL, and how long it is waited for meanwhile.
const GIL: Duration = Duration::from_millis(300);
const STACKS: Duration = Duration::from_millis(500);
/// The most ranks that are asked for their stacks.
const SUSPECTS: usize = 32;

#[derive(Serialize, Deserialize)]
pub(super) enum Question {
    /// After an unasked survey the ranks are told its findings, so they need make none of their own.
    Report {
        is_unasked: bool,
    },
    Stack,
    Note(Vec<Note>),
}

pub(super) fn own_stack() -> Stack {
    let reader = match Reader::new() {
        Ok(reader) => reader,
        Err(Refusal::Closed) => return Stack::Native,
        Err(Refusal::Crowded) => return Stack::Locked,
    };
    // Nobody joins the thread, since it may never get the GIL. If it cannot start, the channel says so.
    let (tell, told) = mpsc::channel();
    let _ = thread::spawn_promptly("byway-status", move || drop(tell.send(reader.stacks())));
    told.recv_timeout(GIL).ok().flatten().map_or(Stack::Locked, Stack::Python)
}

pub(super) struct Survey<'a> {
    pub table: &'a AddressTable,
    /// Their indices in it, by rank.
    pub members: &'a [usize],
    /// Answers a question to this rank itself.
    pub answer: &'a dyn Fn(&[u8]) -> Option<Vec<u8>>,
    pub go_on: &'a dyn Fn() -> bool,
}

impl Survey<'_> {
    fn ask(
        &self,
        questions: impl Iterator<Item = (usize, Question)>,
        patience: Duration,
    ) -> BTreeMap<usize, Result<Vec<u8>, Silence>> {
        let questions = questions.map(|(rank, question)| (rank, encode(&question)));
        let asker = self.own();
        let (own, others): (Vec<_>, Vec<_>) = questions.partition(|it| it.0 == asker);
        let own = own.iter().map(|it| (it.0, (self.answer)(&it.1).ok_or(Silence::Unanswered)));
        let mut answers: BTreeMap<_, _> = own.collect();
        let (ranks, others): (Vec<_>, Vec<_>) = others
            .into_iter()
            .map(|(rank, question)| (rank, (self.members[rank], question)))
            .unzip();
        answers.extend(ranks.into_iter().zip(ask(self.table, &others, patience, self.go_on)));
        answers
    }

    fn own(&self) -> usize {
        self.members.iter().take_while(|&&it| it != self.table.rank()).count()
    }

    fn is_stopped(&self, rank: usize) -> bool {
        let process = self.table.visible_process(self.members[rank]).filter(|_| rank != self.own());
        process.is_some_and(Process::is_halted)
    }

    fn patience(&self) -> Duration {
        REPORTS + PER_RANK * self.members.len() as u32
    }

    /// `None` if this rank has closed meanwhile.
    pub(super) fn run(&self, patience: Patience) -> Option<(Job, Vec<Finding>)> {
        let (ranks, is_unasked) = (0..self.members.len(), patience == Patience::None);
        let questions = ranks.clone().map(|rank| (rank, Question::Report { is_unasked }));
        let began = Instant::now();
        let mut replies = self.ask(questions, self.patience());
        let span = began.elapsed();
        let answer = |rank| match replies.remove(&rank).expect("every rank was asked") {
            Ok(bytes) => decode(&bytes).map_or(Answer::Silent, Answer::Report),
            Err(Silence::Unanswered) if self.is_stopped(rank) => Answer::Stopped,
            Err(Silence::Unanswered) => Answer::Silent,
            Err(Silence::Unasked) => Answer::Unasked,
            Err(Silence::Ended) => Answer::Ended,
            Err(Silence::Unreachable(why)) => Answer::Unreachable(why),
        };
        let mut job = Job::new(self.own(), ranks.map(answer).collect()).gathered_in(span);
        let first = findings(&job, patience);
        let stuck = first.iter().filter(|it| matches!(it.kind, Kind::Absent | Kind::Cycle));
        // Reading a stack takes the GIL, so an unasked survey does it only for an urgent finding.
        let stuck = stuck.filter(|it| !is_unasked || it.is_urgent());
        let suspects = stuck.flat_map(|it| it.ranks.iter()).filter(|&it| job.report(it).is_some());
        let suspects: BTreeSet<_> = suspects.take(SUSPECTS).collect();
        for (rank, reply) in self.ask(suspects.into_iter().map(|it| (it, Question::Stack)), STACKS)
        {
            reply
                .ok()
                .and_then(|bytes| decode(&bytes).ok())
                .into_iter()
                .for_each(|it| job.add_stack(rank, it));
        }
        let findings = findings(&job, patience);
        (self.go_on)().then_some((job, findings))
    }

    /// Tells each rank of the findings that hold it up. The lowest is to warn.
    pub(super) fn tell(&self, findings: &[Finding]) {
        let mut notes = BTreeMap::<usize, Vec<Note>>::new();
        for finding in findings {
            for (index, rank) in finding.held_up.iter().enumerate() {
                notes.entry(rank).or_default().push(Note::new(finding, index == 0));
            }
        }
        self.ask(
            notes.into_iter().map(|(rank, notes)| (rank, Question::Note(notes))),
            self.patience(),
        );
    }
}
