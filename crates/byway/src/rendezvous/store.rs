//! A rendezvous in the key-value store of torchrun's agent.
//!
//! The store outlives the ranks when torchrun restarts them, and agents do not agree on the number
//! of restarts. So, as in a file, rank 0's fresh greeting voids whatever was there: it stands under
//! [`HEAD`], and is part of every other key. The ranks put their frames in numbered slots, which
//! rank 0 reads in order. They watch only the head, which changes whenever rank 0 has written.

use std::io;
use std::time::Duration;

use super::guest::Guest;
use super::message::{self, Frame, GREETING_LEN, Nonce};
use super::roster::{Heard, Roster};
use super::store_client::Store;
use super::{Cards, Failure, GRACE, Meeting, dial, is_out_of_descriptors};
use crate::clock::Instant;

const HEAD: &str = "head";

/// Spaces the ranks' looks at the head, so that the store gets some 10,000 a second at most.
const PAUSE_PER_RANK: Duration = Duration::from_micros(100);

fn key(greeting: &Nonce, name: impl std::fmt::Display) -> String {
    format!("{:032x}/{name}", u128::from_le_bytes(*greeting))
}

pub(super) fn attend(meeting: &Meeting<'_>, host: &str, port: u16) -> Result<Cards, Failure> {
    let stream = loop {
        match dial::by_name(host, port, meeting.deadline) {
            Ok(stream) => break stream,
            Err(error) if meeting.is_over() || is_out_of_descriptors(&error) => {
                return Err(error.into());
            }
            Err(_) => meeting.pause(),
        }
    };
    let mut store = Store::open(stream, meeting.deadline + 2 * GRACE)?;
    match meeting.member.rank {
        0 => self::host(meeting, &mut store),
        _ => join(meeting, &mut store),
    }
}

fn host(meeting: &Meeting<'_>, store: &mut Store) -> Result<Cards, Failure> {
    let greeting = message::fresh_nonce()?;
    let mut roster = Roster::new(meeting, greeting);
    let mut head = roster.greeting();
    store.set(HEAD, &head)?;
    let mut slot = 1u64;
    let verdict = loop {
        if let Some(verdict) = roster.verdict() {
            break verdict;
        }
        let Some(bytes) = store.get(&key(&greeting, slot))? else {
            if store.get(HEAD)?.as_ref() != Some(&head) {
                return Err(Failure::new("two processes claim rank 0"));
            }
            meeting.pause();
            continue;
        };
        store.delete(&key(&greeting, slot))?;
        let reply = match Frame::take(&mut &bytes[..]).map(|frame| roster.hear(&frame)) {
            Some(Heard::Leave(nonce)) => Some(roster.withdraw(nonce)),
            Some(Heard::Stranger(reply)) => Some(reply),
            _ => None,
        };
        if let Some(reply) = reply {
            store.set(&key(&greeting, format_args!("reply-{slot}")), &reply)?;
            head = [&roster.greeting()[..], &slot.to_le_bytes()].concat();
            store.set(HEAD, &head)?;
        }
        slot += 1;
    };
    store.set(&key(&greeting, "answer"), &verdict.frame)?;
    store.delete(HEAD)?;
    store.delete(&key(&greeting, "slots"))?;
    verdict.result
}

/// A claim under one greeting.
struct Visit {
    greeting: Nonce,
    guest: Guest,
    /// Of the last frame sent.
    slot: u64,
}

impl Visit {
    fn send(&mut self, store: &mut Store, frame: &[u8]) -> io::Result<()> {
        self.slot = store.count(&key(&self.greeting, "slots"))?;
        store.set(&key(&self.greeting, self.slot), frame)
    }

    /// The last rank to read a key removes it.
    fn outcome(&self, store: &mut Store) -> io::Result<Option<Result<Cards, Failure>>> {
        let hear = |bytes: Vec<u8>| self.guest.hear(&Frame::take(&mut &bytes[..])?);
        let names = [&format!("reply-{}", self.slot), "answer", "readers"];
        let [reply, answer, readers] = names.map(|name| key(&self.greeting, name));
        if let Some(outcome) = store.get(&reply)?.and_then(hear) {
            store.delete(&reply)?;
            return Ok(Some(outcome));
        }
        let outcome = store.get(&answer)?.and_then(hear);
        if let Some(Ok(cards)) = &outcome
            && store.count(&readers)? == cards.len() as u64 - 1
        {
            store.delete(&answer)?;
            store.delete(&readers)?;
        }
        Ok(outcome)
    }
}

fn join(meeting: &Meeting<'_>, store: &mut Store) -> Result<Cards, Failure> {
    let (mut visit, mut seen, mut left_at) = (None::<Visit>, None, None::<Instant>);
    loop {
        let head = store.get(HEAD)?;
        if head != seen {
            if let Some(visit) = &visit
                && let Some(outcome) = visit.outcome(store)?
            {
                return outcome;
            }
            let greeting =
                head.as_ref().and_then(|it| message::read_greeting(it.get(..GREETING_LEN)?));
            visit.take_if(|visit| Some(visit.greeting) != greeting);
            if let (None, None, Some(greeting)) = (&visit, left_at, greeting) {
                let guest = Guest::new(meeting, &greeting)?;
                let claim = guest.claim().to_vec();
                visit.insert(Visit { greeting, guest, slot: 0 }).send(store, &claim)?;
            }
            seen = head;
        }
        match (&mut visit, left_at) {
            _ if !meeting.is_over() => {}
            // Leaving withdraws the claim, and rank 0 replies with the ranks it still misses.
            (Some(visit), None) => {
                visit.send(store, &visit.guest.leave())?;
                left_at = Some(Instant::now());
            }
            (Some(_), Some(then)) if then.elapsed() < GRACE => {}
            _ => return Err(meeting.without_host("nobody answers in the store")),
        }
        meeting.pause();
        std::thread::sleep(PAUSE_PER_RANK * meeting.member.size as u32);
    }
}
