//! Asks many peers a question each, over connections that last only until the answer. So it needs no pair, and
//! waits behind none of the program's messages.

use std::time::Duration;

use byway_base::clock::Instant;

use super::connect_error::{ConnectError, ConnectErrorKind};
use super::handshake::{Greeting, Handshake, Step};
use super::keys::Purpose;
use super::unmet::dial;
use crate::address::AddressTable;
use crate::channel::{Channel, poll_briefly};

/// The most peers that are being asked at once.
const MAX_RUNNING: usize = 256;
/// While others wait for their turn, a peer has this share of the time.
const SHARE: u32 = 4;

/// Why a peer has not answered.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Silence {
    /// Its host has the question.
    Unanswered,
    /// Nothing listens where it did, and no firewall can be in between.
    Ended,
    Unreachable(String),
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

/// Returns the answers in the order of the questions, after at most `patience`, or once `go_on` says no.
pub fn ask(
    table: &AddressTable,
    questions: &[(usize, Vec<u8>)],
    patience: Duration,
    go_on: &dyn Fn() -> bool,
) -> Vec<Outcome> {
    let unasked = Err(Silence::Unreachable("there was no time left to ask it".into()));
    let (mut outcomes, mut running) = (vec![unasked; questions.len()], Vec::new());
    let (mut queue, began) = (questions.iter().enumerate(), Instant::now());
    while go_on() && began.elapsed() < patience && queue.len() + running.len() > 0 {
        let new = queue.by_ref().take(MAX_RUNNING - running.len());
        running
            .extend(new.map(|(index, (peer, question))| Call::new(table, index, *peer, question)));
        let interests = running.iter().flat_map(|call| {
            call.dials
                .iter()
                .map(Handshake::interest)
                .chain(call.channel.as_ref().map(Channel::interest))
        });
        let (mut ready, now) = (poll_briefly(interests).into_iter(), Instant::now());
        running.retain_mut(|call| {
            let is_in_the_way = queue.len() > 0 && now - call.began > patience / SHARE;
            let outcome = call.step(table, &mut ready);
            let outcome = outcome.or_else(|| is_in_the_way.then(|| Err(call.silence(table))));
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
            Some(error) if error.kind == ConnectErrorKind::Interrupted => Silence::Unanswered,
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
