//! An all-gather over a launcher's key-value space and barrier, that can be given up and retried.
//!
//! A rank cannot leave the barrier, nor take back what it posted. So a rank that comes late may
//! pass a round on the strength of a claim whose maker has given up. The ranks therefore repeat
//! the round until two in a row bring the same claims, and a new attempt takes over the round
//! that the last one left open.

use std::sync::{Mutex, TryLockError};

use super::{Addresses, Bootstrap, Failure, GRACE, all_gather};
use byway_base::clock::Instant;

/// What a launcher offers. Rounds are numbered from 0 for the life of the process.
pub(super) trait KeyValueSpace {
    /// Publishes this rank's entry and enters the barrier.
    fn post(&mut self, round: u64, entry: &[u8]) -> Result<(), Failure>;
    /// Whether all ranks have entered by the deadline. After an error the barrier is no more.
    fn wait(&mut self, deadline: Instant) -> Result<bool, Failure>;
    fn read(&mut self, round: u64, rank: usize) -> Result<Vec<u8>, Failure>;
    /// The first rank that has not posted, if the launcher can tell.
    fn absentee(&mut self, round: u64, size: usize) -> Option<usize>;
}

pub(super) struct Rounds<B> {
    pub space: B,
    /// A forked child inherits all this, but is not the rank.
    pid: u32,
    round: u64,
    is_open: bool,
    previous: Option<blake3::Hash>,
}

/// Does `work` on the process's one space, which `connect` makes on first use.
pub(super) fn take_turn<B: KeyValueSpace, T>(
    bootstrap: &Bootstrap<'_>,
    shared: &Mutex<Option<Rounds<B>>>,
    connect: impl FnOnce() -> Result<B, Failure>,
    work: impl FnOnce(&mut Rounds<B>) -> Result<T, Failure>,
) -> Result<T, Failure> {
    let mut shared = loop {
        match shared.try_lock() {
            Ok(shared) => break shared,
            Err(TryLockError::WouldBlock) if !bootstrap.is_over() => bootstrap.pause(),
            Err(_) => return Err(Failure::new("another start in this process has not ended")),
        }
    };
    let rounds = match &mut *shared {
        Some(rounds) => rounds,
        None => {
            let (space, pid) = (connect()?, std::process::id());
            shared.insert(Rounds { space, pid, round: 0, is_open: false, previous: None })
        }
    };
    if rounds.pid != std::process::id() {
        return Err(Failure::new("this process is a fork of a rank, and cannot speak for it"));
    }
    work(rounds)
}

impl<B: KeyValueSpace> Rounds<B> {
    /// Whether this very process is a client that waits in no barrier.
    pub fn is_at_rest(&self) -> bool {
        self.pid == std::process::id() && !self.is_open
    }

    pub fn agree(&mut self, bootstrap: &Bootstrap<'_>) -> Result<Addresses, Failure> {
        let (own, size) = (all_gather::entry(bootstrap)?, bootstrap.member.size);
        let mut deadline = bootstrap.deadline;
        loop {
            let round = self.round;
            if !self.is_open {
                self.space.post(round, &own)?;
            }
            let passed = self.space.wait(deadline);
            self.is_open = matches!(passed, Ok(false));
            if !passed? {
                return Err(match self.space.absentee(round, size) {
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
            let entries: Result<Vec<_>, _> = (0..size).map(|r| self.space.read(round, r)).collect();
            let entries = entries?;
            let digest = blake3::hash(&entries.concat());
            if self.previous.replace(digest) == Some(digest)
                && entries[bootstrap.member.rank] == own
            {
                return all_gather::addresses(bootstrap, entries.iter().map(Vec::as_slice));
            }
            deadline = bootstrap.deadline + GRACE;
        }
    }
}
