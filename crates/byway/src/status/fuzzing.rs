//! The `status` fuzz target: the questions that a rank is asked, and the answers that a survey gets.

use std::time::Duration;

use byway_base::clock::Instant;
use byway_status::{Answer, Job, Patience, findings};
use byway_transport::proof::{decode, encode};
use serde::de::DeserializeOwned;

use super::Status;
use super::notes::{Note, Notes};
use super::survey::Question;
use crate::fuzzing::{Input, assert_printable};

pub(crate) fn run(mut input: Input) {
    if input.byte() < 0xe0 { survey(input) } else { questions(input) }
}

/// Zeros read as empty fields, so a value may stop anywhere.
fn any<T: DeserializeOwned>(input: &mut Input) -> Option<T> {
    decode(&[input.piece(), &[0; 128]].concat()).ok()
}

/// Any reports give findings about the job's own ranks, which reach the user and the ranks whole.
fn survey(mut input: Input) {
    let (size, patience) = (1 + input.below(6), [Patience::Usual, Patience::None][input.below(2)]);
    let answer = |_| match input.below(16) {
        0 => Answer::Stopped,
        1 => Answer::Ended,
        2 => Answer::Unasked,
        3 => Answer::Unreachable("it has no route".into()),
        _ => any(&mut input).map_or(Answer::Silent, Answer::Report),
    };
    let mut job = Job::new(0, (0..size).map(answer).collect());
    for rank in 0..size {
        any(&mut input).into_iter().for_each(|stack| job.add_stack(rank, stack));
    }
    let findings = findings(&job, patience);
    for finding in &findings {
        assert!(!finding.ranks.is_empty(), "{finding:?}");
        assert!(finding.ranks.iter().chain(finding.held_up.iter()).all(|rank| rank < size));
    }
    hear(&mut Notes::default(), findings.iter().map(|it| Note::new(it, true)).collect());
    let status = encode(&Status { name: String::new(), job, findings });
    assert_eq!(encode(&decode::<Status>(&status).unwrap()), status);
}

fn questions(mut input: Input) {
    let mut known = Notes::default();
    while !input.is_empty() {
        if let Some(Question::Note(notes)) = any(&mut input) {
            hear(&mut known, notes);
        }
    }
}

#[test]
fn a_set_of_ranks_that_repeats_itself_is_refused() {
    let read = |runs: &[[u16; 3]]| decode::<byway_status::Ranks>(&encode(&runs)).map(|it| it.len());
    assert_eq!(read(&[[0, 1, 4], [4, 2, 3]]), Ok(7));
    assert!(read(&[[0, 1, u16::MAX]; 2]).is_err() && read(&[[0, 0, u16::MAX]]).is_err());
}

/// Whatever a rank is told, it prints only text.
fn hear(known: &mut Notes, notes: Vec<Note>) {
    let (now, waited) = (Instant::default(), Duration::from_secs(1));
    let lines = known.take_in(notes, now, waited);
    lines.iter().chain(&known.explain(now, waited)).for_each(|line| assert_printable(line));
}
