//! Proves a path again after it has died, so that a passing fault does not cost it for good.

use std::time::Duration;

use byway_base::clock::Instant;
use byway_causes::Cause;
use byway_proto::liveness::Backoff;
use byway_proto::route::{Fault, Verdict};

use crate::paths::{Path, PathSet};

const FIRST_WAIT: Duration = Duration::from_secs(1);
/// A route that has been whole for this long begins its waits anew.
const STEADY: Duration = Duration::from_secs(60);
const LONGEST_WAIT: Duration = Duration::from_secs(300);

/// A path whose copy never ended, or changed bytes, is not risked again.
pub(crate) fn is_transient(fault: &Fault) -> bool {
    !matches!(fault.verdict, Verdict::TimedOut | Verdict::Corrupted)
}

/// Whether a path that failed its first proof may work once a cable or a switch is repaired.
pub(crate) fn may_come_up(fault: &Fault) -> bool {
    matches!(
        fault.cause,
        Some(Cause::RdmaPortDown | Cause::RdmaPathUnreachable | Cause::RoceGidIndex)
    )
}

/// The paths of one route that are dead, or lack a connection. They are tried only when a message could have used them.
#[derive(Default)]
pub(crate) struct Reproof {
    dead: PathSet,
    due: Option<Instant>,
    waits: Backoff,
    mended: Option<Instant>,
    /// Counts the attempts. Both ranks may begin the same one.
    attempt: u32,
    /// The peer may begin one while this rank is still ending the last.
    running: usize,
}

impl Reproof {
    pub(crate) fn schedule(&mut self, path: Path) {
        self.dead = self.dead.with(path);
        if self.mended.take().is_some_and(|mended| mended.elapsed() > STEADY) {
            self.waits = Backoff::default();
        }
        if self.due.is_none() {
            self.due =
                Some(Instant::now() + FIRST_WAIT + self.waits.next(FIRST_WAIT, LONGEST_WAIT));
        }
    }

    /// A port has come up, so the waits begin anew.
    pub(crate) fn hasten(&mut self, path: Path) {
        (self.waits, self.due) = (Backoff::default(), None);
        self.schedule(path);
    }

    /// The attempt to begin, if it is time for one.
    #[inline]
    pub(crate) fn due_attempt(&self) -> Option<u32> {
        let is_due = self.due.is_some_and(|due| self.running == 0 && Instant::now() >= due);
        is_due.then(|| self.attempt.saturating_add(1))
    }

    /// Gives the paths to try, unless that attempt has been begun.
    pub(crate) fn begin(&mut self, attempt: u32) -> Option<PathSet> {
        (self.attempt < attempt).then(|| {
            (self.attempt, self.due, self.running) = (attempt, None, self.running + 1);
            self.dead
        })
    }

    /// How many attempts have been begun and have not ended.
    pub(crate) fn running(&self) -> usize {
        self.running
    }

    /// The attempt has ended. Each of its paths comes with whether to try it again.
    pub(crate) fn end(&mut self, paths: impl Iterator<Item = (Path, bool)>) {
        self.running = self.running.saturating_sub(1);
        for (path, again) in paths {
            // Something may have happened to it during the attempt.
            let again = again || self.due.is_some();
            self.dead = if again { self.dead.with(path) } else { self.dead.without(path) };
        }
        match self.dead.iter().next() {
            Some(path) => self.schedule(path),
            None => (self.due, self.mended) = (None, Some(Instant::now())),
        }
    }
}
