//! Brings a job's ranks together, so that each learns every other's card.
//!
//! Rank 0 greets with a fresh nonce. Every other rank answers with a claim, which holds its card
//! and a nonce of its own. When all have claimed, rank 0 sends the table of cards. A TCP port and a
//! shared file carry the same messages.

mod file;
mod guest;
mod message;
mod roster;
mod tcp_guest;
mod tcp_host;
#[cfg(test)]
mod tests;

use std::fmt::Display;
use std::time::{Duration, Instant};

use crate::settings::{MAX_TIMEOUT, Membership, Place};
use crate::{Error, ErrorKind, Result};

/// The version of all that ranks say to each other. Ranks whose versions differ refuse to start.
const WIRE_VERSION: u32 = 1;

/// The longest card, in bytes.
const MAX_CARD: usize = 4096;

/// How long past its deadline a rank stays to tell, or to hear, why the start failed.
const GRACE: Duration = Duration::from_secs(1);

/// Every rank's card, by rank.
type Cards = Vec<Vec<u8>>;

/// Publishes `card` and waits for the cards of all ranks.
pub(crate) fn gather(member: &Membership, card: &[u8], timeout: Duration) -> Result<Cards> {
    if card.len() > MAX_CARD {
        let len = card.len();
        let text = format!(
            "this rank's addresses take {len} bytes, and the limit is {MAX_CARD}; \
             choose fewer with BYWAY_INTERFACES"
        );
        return Err(Error::new(ErrorKind::Limit, text));
    }
    let Some(place) = &member.place else {
        return Ok(vec![card.to_vec()]);
    };
    let meeting = Meeting::new(member, card, timeout);
    meeting.attend(place)
}

/// One rank's attempt to meet the others.
struct Meeting<'a> {
    member: &'a Membership,
    card: &'a [u8],
    version: u32,
    start: Instant,
    deadline: Instant,
}

impl<'a> Meeting<'a> {
    fn new(member: &'a Membership, card: &'a [u8], timeout: Duration) -> Self {
        let start = Instant::now();
        let deadline = start + timeout.min(MAX_TIMEOUT);
        Self { member, card, version: WIRE_VERSION, start, deadline }
    }

    fn attend(&self, place: &Place) -> Result<Cards> {
        let cards = match (place, self.member.rank) {
            (Place::Tcp { host, port }, 0) => tcp_host::host(self, host, *port),
            (Place::Tcp { host, port }, _) => tcp_guest::join(self, host, *port),
            (Place::File(path), 0) => file::host(self, path),
            (Place::File(path), _) => file::join(self, path),
        };
        cards.map_err(|Failure { text, rank }| {
            let text = format!("the rendezvous at {place} failed: {text}");
            let error = Error::new(ErrorKind::Rendezvous, text);
            match rank.filter(|&rank| rank != self.member.rank) {
                Some(rank) => error.about(rank),
                None => error,
            }
        })
    }

    fn is_over(&self) -> bool {
        Instant::now() >= self.deadline
    }

    /// Sleeps between two tries, for an eighth of the time waited so far: local ranks meet within
    /// a millisecond of each other, and a long wait costs little.
    fn pause(&self) {
        let pause = self.start.elapsed() / 8;
        std::thread::sleep(pause.clamp(Duration::from_micros(200), GRACE / 10));
    }

    fn without_rank_zero(&self, detail: impl Display) -> Failure {
        let waited = self.deadline - self.start;
        Failure::about(0, format!("rank 0 did not arrive within {waited:?} ({detail})"))
    }
}

/// Why a meeting failed, and the rank at fault if there is one.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
struct Failure {
    text: String,
    rank: Option<usize>,
}

impl Failure {
    fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), rank: None }
    }

    fn about(rank: usize, text: impl Into<String>) -> Self {
        Self { text: text.into(), rank: Some(rank) }
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Self::new(error.to_string())
    }
}
