//! The messages on a window's communicator.

use serde::{Deserialize, Serialize};

use super::update::Change;
use crate::datatype::Runs;

/// The tag of an [`Order`].
pub(super) const ORDER: u64 = 0;
/// Those of the empty messages that begin and end an exposure.
pub(super) const POST: u64 = 1;
pub(super) const COMPLETE: u64 = 2;
/// No message has this one.
pub(super) const UNUSED: u64 = 3;
/// Each order has an even tag of its own from this on, for the data that follow it. Its answer has the next.
pub(super) const FIRST_OWN: u64 = 4;

/// The most bytes that an order has.
pub(super) const ORDER_LEN: usize = 8 << 10;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum LockKind {
    Shared,
    Exclusive,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Order<'a> {
    pub tag: u64,
    #[serde(borrow)]
    pub action: Action<'a>,
}

/// The runs are at the target's own addresses. Data that are empty follow in a message of their own.
#[derive(Serialize, Deserialize)]
pub(super) enum Action<'a> {
    Put(Vec<Runs>, &'a [u8]),
    /// Its answer is the data, or nothing after an error.
    Get(Vec<Runs>),
    /// Likewise, if it `fetches`.
    Update {
        runs: Vec<Runs>,
        change: Change,
        operand: &'a [u8],
        operand_len: usize,
        fetches: bool,
    },
    /// Its answer is empty, and comes when the lock is granted.
    Lock(LockKind),
    /// Its answer is the first error, if any, of that origin's orders since its last flush.
    Flush {
        unlocks: bool,
    },
    /// An order of this length follows.
    Long(usize),
    /// From the server's own rank.
    Stop,
}
