//! An all-gather over a launcher's key-value space and barrier, that can be given up and retried.
//!
//! A rank cannot leave the barrier, nor take back what it posted. So a rank that comes late may
//! pass a round on the strength of a claim whose maker has given up. The ranks therefore repeat
//! the round until two in a row bring the same claims, and a new attempt takes over the round
//! that the last one left open.

use std::sync::{Mutex, TryLockError};

use super::{Cards, Failure, GRACE, Meeting, ledger};
use crate::clock::Instant;

/// What a launcher offers. Rounds are numbered from 0 for the life of the process.
pub(super) trait Board {
    /// Publishes this rank's entry and enters the barrier.
    fn post(&mut self, round: u64, entry: &[u8]) -> Result<(), Failure>;
    /// Whether all ranks have entered by the deadline. After an error the barrier is no more.
    fn wait(&mut self, deadline: Instant) -> Result<bool, Failure>;
    fn read(&mut self, round: u64, rank: usize) -> Result<Vec<u8>, Failure>;
    /// The first rank that has not posted, if the launcher can tell.
    fn absentee(&mut self, round: u64, size: usize) -> Option<usize>;
}

pub(super) struct Rounds<B> {
    pub board: B,
    /// A forked child inherits all this, but is not the rank.
    pid: u32,
    round: u64,
    is_open: bool,
    previous: Option<blake3::Hash>,
}

/// Does `work` on the process's one board, which `connect` makes on first use.
pub(super) fn take_turn<B: Board, T>(
    meeting: &Meeting<'_>,
    shared: &Mutex<Option<Rounds<B>>>,
    connect: impl FnOnce() -> Result<B, Failure>,
    work: impl FnOnce(&mut Rounds<B>) -> Result<T, Failure>,
) -> Result<T, Failure> {
    let mut shared = loop {
        match shared.try_lock() {
            Ok(shared) => break shared,
            Err(TryLockError::WouldBlock) if !meeting.is_over() => meeting.pause(),
            Err(_) => return Err(Failure::new("another start in this process has not ended")),
        }
    };
    let rounds = match &mut *shared {
        Some(rounds) => rounds,
        None => {
            let (board, pid) = (connect()?, std::process::id());
            shared.insert(Rounds { board, pid, round: 0, is_open: false, previous: None })
        }
    };
    if rounds.pid != std::process::id() {
        return Err(Failure::new("this process is a fork of a rank, and cannot speak for it"));
    }
    work(rounds)
}

impl<B: Board> Rounds<B> {
    /// Whether this very process is a client that waits in no barrier.
    pub fn is_at_rest(&self) -> bool {
        self.pid == std::process::id() && !self.is_open
    }

    pub fn agree(&mut self, meeting: &Meeting<'_>) -> Result<Cards, Failure> {
        let (own, size) = (ledger::entry(meeting)?, meeting.member.size);
        let mut deadline = meeting.deadline;
        loop {
            let round = self.round;
            if !self.is_open {
                self.board.post(round, &own)?;
            }
            let passed = self.board.wait(deadline);
            self.is_open = matches!(passed, Ok(false));
            if !passed? {
                return Err(match self.board.absentee(round, size) {
                    Some(rank) => Failure::about(
                        rank,
                        format!("rank {rank} did not arrive before the timeout"),
                    ),
                    None => Failure::new(
                        "a rank did not arrive before the timeout; the launcher does not say which",
                    ),
                });
            }
            self.round += 1;
            let entries: Result<Vec<_>, _> = (0..size).map(|r| self.board.read(round, r)).collect();
            let entries = entries?;
            let digest = blake3::hash(&entries.concat());
            if self.previous.replace(digest) == Some(digest) && entries[meeting.member.rank] == own
            {
                return ledger::cards(meeting, entries.iter().map(Vec::as_slice));
            }
            deadline = meeting.deadline + GRACE;
        }
    }
}
