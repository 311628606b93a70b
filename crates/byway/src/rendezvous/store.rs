//! A rendezvous in the key-value store of torchrun's agent.
//!
//! The store outlives the ranks when torchrun restarts them, and agents do not agree on the number
//! of restarts. So, as in a file, rank 0's fresh greeting voids whatever was there: it stands under
//! [`HEAD`], and is part of every other key. The ranks put their frames in numbered slots, which
//! rank 0 reads in order. They watch only the head, which changes whenever rank 0 has written.

use std::io;
use std::time::Duration;

use super::claims::{Claims, Heard};
use super::client::Client;
use super::message::{self, Frame, GREETING_LEN, Nonce};
use super::store_client::Store;
use super::{Addresses, Bootstrap, Failure, GRACE, dial, is_out_of_descriptors};
use byway_base::clock::Instant;

const HEAD: &str = "head";

/// Spaces the ranks' looks at the head, so that the store gets some 10,000 a second at most.
const PAUSE_PER_RANK: Duration = Duration::from_micros(100);

fn key(greeting: &Nonce, name: impl std::fmt::Display) -> String {
    format!("{:032x}/{name}", u128::from_le_bytes(*greeting))
}

pub(super) fn run(bootstrap: &Bootstrap<'_>, host: &str, port: u16) -> Result<Addresses, Failure> {
    let stream = loop {
        match dial::by_name(host, port, bootstrap.deadline) {
            Ok(stream) => break stream,
            Err(error) if bootstrap.is_over() || is_out_of_descriptors(&error) => {
                return Err(error.into());
            }
            Err(_) => bootstrap.pause(),
        }
    };
    let mut store = Store::open(stream, bootstrap.deadline + 2 * GRACE)?;
    match bootstrap.member.rank {
        0 => self::host(bootstrap, &mut store),
        _ => join(bootstrap, &mut store),
    }
}

fn host(bootstrap: &Bootstrap<'_>, store: &mut Store) -> Result<Addresses, Failure> {
    let greeting = message::fresh_nonce()?;
    let mut claims = Claims::new(bootstrap, greeting);
    let mut head = claims.greeting();
    store.set(HEAD, &head)?;
    let mut slot = 1u64;
    let outcome = loop {
        if let Some(outcome) = claims.outcome() {
            break outcome;
        }
        let Some(bytes) = store.get(&key(&greeting, slot))? else {
            if store.get(HEAD)?.as_ref() != Some(&head) {
                return Err(Failure::new("two processes claim rank 0"));
            }
            bootstrap.pause();
            continue;
        };
        store.delete(&key(&greeting, slot))?;
        let reply = match Frame::take(&mut &bytes[..]).map(|frame| claims.hear(&frame)) {
            Some(Heard::Leave(nonce)) => Some(claims.withdraw(nonce)),
            Some(Heard::Stranger(reply)) => Some(reply),
            _ => None,
        };
        if let Some(reply) = reply {
            store.set(&key(&greeting, format_args!("reply-{slot}")), &reply)?;
            head = [&claims.greeting()[..], &slot.to_le_bytes()].concat();
            store.set(HEAD, &head)?;
        }
        slot += 1;
    };
    store.set(&key(&greeting, "answer"), &outcome.frame)?;
    store.delete(HEAD)?;
    store.delete(&key(&greeting, "slots"))?;
    outcome.result
}

/// A claim under one greeting.
struct Attempt {
    greeting: Nonce,
    client: Client,
    /// Of the last frame sent.
    slot: u64,
}

impl Attempt {
    fn send(&mut self, store: &mut Store, frame: &[u8]) -> io::Result<()> {
        self.slot = store.count(&key(&self.greeting, "slots"))?;
        store.set(&key(&self.greeting, self.slot), frame)
    }

    /// The last rank to read a key removes it.
    fn outcome(&self, store: &mut Store) -> io::Result<Option<Result<Addresses, Failure>>> {
        let hear = |bytes: Vec<u8>| self.client.hear(&Frame::take(&mut &bytes[..])?);
        let names = [&format!("reply-{}", self.slot), "answer", "readers"];
        let [reply, answer, readers] = names.map(|name| key(&self.greeting, name));
        if let Some(outcome) = store.get(&reply)?.and_then(hear) {
            store.delete(&reply)?;
            return Ok(Some(outcome));
        }
        let outcome = store.get(&answer)?.and_then(hear);
        if let Some(Ok(addresses)) = &outcome
            && store.count(&readers)? == addresses.len() as u64 - 1
        {
            store.delete(&answer)?;
            store.delete(&readers)?;
        }
        Ok(outcome)
    }
}

fn join(bootstrap: &Bootstrap<'_>, store: &mut Store) -> Result<Addresses, Failure> {
    let (mut attempt, mut seen, mut left_at) = (None::<Attempt>, None, None::<Instant>);
    loop {
        let head = store.get(HEAD)?;
        if head != seen {
            if let Some(attempt) = &attempt
                && let Some(outcome) = attempt.outcome(store)?
            {
                return outcome;
            }
            let greeting =
                head.as_ref().and_then(|it| message::read_greeting(it.get(..GREETING_LEN)?));
            attempt.take_if(|attempt| Some(attempt.greeting) != greeting);
            if let (None, None, Some(greeting)) = (&attempt, left_at, greeting) {
                let client = Client::new(bootstrap, &greeting)?;
                let claim = client.claim().to_vec();
                attempt.insert(Attempt { greeting, client, slot: 0 }).send(store, &claim)?;
            }
            seen = head;
        }
        match (&mut attempt, left_at) {
            _ if !bootstrap.is_over() => {}
            // Leaving withdraws the claim, and rank 0 replies with the ranks it still misses.
            (Some(attempt), None) => {
                attempt.send(store, &attempt.client.leave())?;
                left_at = Some(Instant::now());
            }
            (Some(_), Some(then)) if then.elapsed() < GRACE => {}
            _ => return Err(bootstrap.without_root("nobody answers in the store")),
        }
        bootstrap.pause();
        std::thread::sleep(PAUSE_PER_RANK * bootstrap.member.size as u32);
    }
}
