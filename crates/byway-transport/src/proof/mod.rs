//! The driver of proofs. Both ends of a pair run it in step, and so reach the same verdict.
//!
//! A [`Proof`] is their conversation. It has a [`Carrier`] move fresh random bytes each way, by the
//! mechanism that is to be proved, and compares them. The carriers are a wire's `StreamCarrier`,
//! messages on a forced path (`paths::PathProof`), and the kernels of `byway-gpu`. Only a new TCP link
//! is proved apart, in `endpoint::proof`, since that must not block and precedes any conversation.

mod buffer;
mod pattern;
mod slowness;
mod stream;

use std::time::Duration;

use byway_base::error::{Error, Result};
use byway_base::text::printable_fault;
use byway_proto::Malformed;
use byway_proto::route::Fault;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) use buffer::ProofBuffer;
pub use pattern::{compare, pattern};
pub(crate) use slowness::{Timing, weigh};
pub(crate) use stream::{ByteStream, StreamCarrier};

/// A proof's small size, and its large size for host memory.
pub(crate) const SMALL: usize = 96;
pub(crate) const HOST_LARGE: usize = 320 << 10;
/// How long one transfer of host memory may take.
pub(crate) const HOST_DEADLINE: Duration = Duration::from_secs(30);

/// A deadline counts only the time in which both ends ran. Each works for a round, and then waits for
/// the other's word, however long that takes. So an end that is stopped uses up one round.
pub const ROUND: Duration = Duration::from_secs(1);
/// The rounds that are left once the peer has its outcome: its last bytes may be on their way.
const LAST_ROUNDS: u64 = 4;

/// What both ends have agreed of a transfer: how long it took, or why it failed.
pub type Outcome = Result<Duration, Fault>;

/// Moves the bytes of a proof.
pub trait Carrier {
    /// Gets ready to send `len` bytes of the [`pattern`] with this seed.
    fn prepare(&mut self, seed: u64, len: usize) -> Result<(), Fault>;

    /// Sends and receives for up to a [`ROUND`]. Once both are done it [compares](compare) what came with
    /// the pattern that is `expected`, and gives the time. In the last round it must give an outcome.
    fn carry(&mut self, expected: u64, len: usize, is_last: bool) -> Option<Outcome>;
}

/// Says something to the peer, and returns what the peer has said.
pub type Exchange<'a> = dyn Fn(&[u8]) -> Result<Vec<u8>> + 'a;

/// A conversation in which both ends make the same calls in the same order. An `Error` means that it
/// has broken off, and a `Fault` is a verdict that both share.
#[derive(Clone, Copy)]
pub struct Proof<'a> {
    exchange: &'a Exchange<'a>,
    /// This end's and the peer's.
    ranks: [usize; 2],
    leads: bool,
}

/// Reads a value that a peer has sent.
pub fn decode<'a, T: serde::Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, Malformed> {
    postcard::from_bytes(bytes).map_err(|_| Malformed("a note cannot be read"))
}

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("plain data always serialises")
}

impl<'a> Proof<'a> {
    /// Exactly one of the ends `leads`.
    pub fn new(exchange: &'a Exchange<'a>, ranks: [usize; 2], leads: bool) -> Self {
        Self { exchange, ranks, leads }
    }

    pub fn ranks(&self) -> [usize; 2] {
        self.ranks
    }

    pub fn leads(&self) -> bool {
        self.leads
    }

    /// Says that this end saw a fault.
    pub fn here(&self, fault: Fault) -> Fault {
        fault.on_rank(self.ranks[0])
    }

    /// Tells the peer a value, and waits for the peer's.
    pub fn swap<T: Serialize + DeserializeOwned>(&self, value: &T) -> Result<T> {
        decode(&(self.exchange)(&encode(value))?).map_err(|it| Error::malformed(self.ranks[1], it))
    }

    /// Swaps outcomes, and [merges](Self::merge) them.
    pub fn agree<T: Serialize + DeserializeOwned>(
        &self,
        own: Result<T, Fault>,
    ) -> Result<Result<[T; 2], Fault>> {
        let theirs = self.swap(&own)?;
        Ok(self.merge(own, theirs))
    }

    /// What both ends make of their two outcomes: both values, own first, or the more telling fault.
    pub fn merge<T>(
        &self,
        own: Result<T, Fault>,
        theirs: Result<T, Fault>,
    ) -> Result<[T; 2], Fault> {
        match (own, theirs.map_err(printable_fault)) {
            (Ok(own), Ok(theirs)) => Ok([own, theirs]),
            (Err(fault), Ok(_)) | (Ok(_), Err(fault)) => Err(fault),
            (Err(own), Err(theirs)) if self.leads => Err(Fault::more_telling(own, theirs)),
            (Err(own), Err(theirs)) => Err(Fault::more_telling(theirs, own)),
        }
    }

    /// Like [`agree`](Self::agree), for work that has a deadline. `work` goes on for up to a [`ROUND`],
    /// and gives its outcome if it has one. It must when it is told that the round is the last.
    pub fn agree_within<T: Serialize + DeserializeOwned>(
        &self,
        deadline: Duration,
        mut work: impl FnMut(bool) -> Option<Result<T, Fault>>,
    ) -> Result<Result<[T; 2], Fault>> {
        let (mut own, mut left) = (None, deadline.as_secs() / ROUND.as_secs());
        loop {
            left = left.saturating_sub(1);
            own = own.or_else(|| work(left == 0));
            own = match (self.swap(&own)?, own) {
                (Some(theirs), Some(own)) => return Ok(self.merge(own, theirs)),
                (Some(_), None) => {
                    left = left.min(LAST_ROUNDS);
                    None
                }
                (None, own) => own,
            };
        }
    }

    /// One transfer of `len` fresh random bytes each way.
    pub fn transfer(
        &self,
        carrier: &mut dyn Carrier,
        len: usize,
        deadline: Duration,
    ) -> Result<Outcome> {
        let seed = fastrand::u64(..);
        let ready = carrier.prepare(seed, len).map_err(|fault| self.here(fault));
        let expected = match self.agree(ready.map(|()| seed))? {
            Ok([_, expected]) => expected,
            Err(fault) => return Ok(Err(fault)),
        };
        let work =
            |is_last| Some(carrier.carry(expected, len, is_last)?.map_err(|it| self.here(it)));
        Ok(self.agree_within(deadline, work)?.map(|[own, theirs]| own.max(theirs)))
    }

    /// A small transfer and then a `large` one, whose time it gives.
    pub(crate) fn prove(
        &self,
        carrier: &mut dyn Carrier,
        large: usize,
        deadline: Duration,
    ) -> Result<Outcome> {
        match self.transfer(carrier, SMALL, deadline)? {
            Ok(_) => self.transfer(carrier, large, deadline),
            refused => Ok(refused),
        }
    }
}
