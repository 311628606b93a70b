//! Asks many peers a question each, over connections that last only until the answer. So it needs no pair, and
//! waits behind none of the program's messages.

use std::time::Duration;

use byway_base::clock::Instant;

use super::allowance::Allowance;
use super::connect_error::{ConnectError, ConnectErrorKind};
use super::handshake::{Greeting, Handshake, Step};
use super::keys::Purpose;
use super::unmet::{dial, sockets_for};
use crate::address::AddressTable;
use crate::channel::{Channel, poll_briefly};

/// The most peers that are being asked at once.
const MAX_RUNNING: usize = 256;
/// Peers are dialled for this many times the patience with one.
const ROUNDS: u32 = 2;

/// Why a peer has not answered.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Silence {
    /// Its host has the question.
    Unanswered,
    /// Nothing listens where it did, and no firewall can be in between.
    Ended,
    Unreachable(String),
    /// There was no time or no descriptor to ask it.
    Unasked,
}

type Outcome = Result<Vec<u8>, Silence>;

struct Call<'a> {
    index: usize,
    peer: usize,
    question: &'a [u8],
    began: Instant,
    /// One for each address, until one gets through.
    dials: Vec<Handshake>,
    channel: Option<Channel>,
    error: Option<ConnectError>,
}

/// Returns the answers in the order of the questions, or stops once `go_on` says no. Each peer has
/// `patience` from when it is dialled, and the whole takes at most three times that.
pub fn ask(
    table: &AddressTable,
    questions: &[(usize, Vec<u8>)],
    patience: Duration,
    go_on: &dyn Fn() -> bool,
) -> Vec<Outcome> {
    let mut outcomes = vec![Err(Silence::Unasked); questions.len()];
    if questions.is_empty() {
        return outcomes;
    }
    let (allowance, began) = (Allowance::take(), Instant::now());
    let (mut queue, mut running) = (questions.iter().enumerate().peekable(), Vec::<Call>::new());
    while go_on() {
        let (mut held, now) = (running.iter().map(Call::sockets).sum::<usize>(), Instant::now());
        while running.len() < MAX_RUNNING
            && now - began < patience * ROUNDS
            && let Some(&(index, (peer, question))) = queue.peek()
        {
            let sockets = sockets_for(table, *peer, now);
            if allowance.covers(held + sockets) {
                running.push(Call::new(table, index, *peer, question));
                held += sockets;
            } else if allowance.covers(sockets) {
                break;
            }
            queue.next();
        }
        if running.is_empty() {
            break;
        }
        let interests = running.iter().flat_map(|call| {
            call.dials
                .iter()
                .map(Handshake::interest)
                .chain(call.channel.as_ref().map(Channel::interest))
        });
        let (mut ready, now) = (poll_briefly(interests).into_iter(), Instant::now());
        running.retain_mut(|call| {
            let is_late = now - call.began > patience;
            let outcome = call.step(table, &mut ready);
            let outcome = outcome.or_else(|| is_late.then(|| Err(call.silence(table))));
            outcome.map(|outcome| outcomes[call.index] = outcome).is_none()
        });
    }
    running.iter().for_each(|call| outcomes[call.index] = Err(call.silence(table)));
    outcomes
}

impl<'a> Call<'a> {
    fn new(table: &AddressTable, index: usize, peer: usize, question: &'a [u8]) -> Self {
        let (began, mut error) = (Instant::now(), None);
        let dials = dial(table, peer, Purpose::Query, began).into_iter();
        let dials = dials.filter_map(|dial| dial.map_err(|it| error = Some(it)).ok()).collect();
        Self { index, peer, question, began, dials, channel: None, error }
    }

    fn sockets(&self) -> usize {
        self.dials.len() + usize::from(self.channel.is_some())
    }

    /// `ready` says which of its descriptors have signalled.
    fn step(
        &mut self,
        table: &AddressTable,
        ready: &mut impl Iterator<Item = bool>,
    ) -> Option<Outcome> {
        let mut has_news = self.channel.is_some() && ready.next() == Some(true);
        for mut dial in std::mem::take(&mut self.dials) {
            let is_ready = ready.next() == Some(true) && self.channel.is_none();
            match is_ready.then(|| dial.step(table, |_| Greeting::Unwelcome)) {
                Some(Ok(Step::Greeted(_))) => {
                    (self.channel, has_news) = (dial.into_channel(), true);
                    self.channel.as_mut()?.queue(self.question);
                }
                Some(Err(error)) => self.error = Some(error),
                _ => self.dials.push(dial),
            }
        }
        let Some(channel) = &mut self.channel else {
            return self.dials.is_empty().then(|| Err(self.silence(table)));
        };
        self.dials.clear();
        let answer = has_news.then(|| channel.flush().and_then(|_| channel.receive()))?;
        answer.map_err(|_| Silence::Unanswered).transpose()
    }

    fn silence(&self, table: &AddressTable) -> Silence {
        match &self.error {
            _ if self.channel.is_some() || !self.dials.iter().all(Handshake::is_connecting) => {
                Silence::Unanswered
            }
            Some(error) if error.kind == ConnectErrorKind::Starved => Silence::Unasked,
            Some(error) if error.kind.is_transient() => Silence::Unanswered,
            Some(error)
                if error.kind == ConnectErrorKind::Refused && table.same_network(self.peer) =>
            {
                Silence::Ended
            }
            Some(error) => Silence::Unreachable(error.fault.evidence.clone()),
            None if self.dials.is_empty() => {
                Silence::Unreachable("it has no address to dial".into())
            }
            None => Silence::Unreachable("its host does not answer".into()),
        }
    }
}
