//! Proves a path again after it has died, so that a passing fault does not cost it for good.

use std::time::{Duration, Instant};

use byway_causes::Cause;
use byway_proto::frame::{Header, Kind};
use byway_proto::liveness::Backoff;
use byway_proto::path::{Path, PathSet};
use byway_proto::route::{Fault, Sites, Verdict};

use super::{Engine, Order};

const FIRST_WAIT: Duration = Duration::from_secs(1);
/// A route that has been whole for this long begins its waits anew.
const FORGIVEN: Duration = Duration::from_secs(60);
const LONGEST_WAIT: Duration = Duration::from_secs(300);

/// A path whose copy never ended, or changed bytes, is not risked again.
pub(super) fn may_pass(fault: &Fault) -> bool {
    !matches!(fault.verdict, Verdict::TimedOut | Verdict::Corrupted)
}

/// Whether a path that failed its first proof needs only a cable or a switch to be mended.
pub(super) fn may_come_up(fault: &Fault) -> bool {
    matches!(
        fault.cause,
        Some(Cause::RdmaPortDown | Cause::RdmaPathUnreachable | Cause::RoceGidIndex)
    )
}

/// The paths of one route that are dead, or lack a connection. They are tried only when a message could have used them.
#[derive(Default)]
pub(super) struct Revival {
    dead: PathSet,
    due: Option<Instant>,
    waits: Backoff,
    mended: Option<Instant>,
    /// Counts the attempts. Both ranks may begin the same one.
    attempt: u32,
    is_running: bool,
}

impl Revival {
    pub(super) fn bury(&mut self, path: Path) {
        self.dead = self.dead.with(path);
        if self.mended.take().is_some_and(|mended| mended.elapsed() > FORGIVEN) {
            self.waits = Backoff::default();
        }
        if self.due.is_none() {
            self.due =
                Some(Instant::now() + FIRST_WAIT + self.waits.next(FIRST_WAIT, LONGEST_WAIT));
        }
    }

    /// A port has come up, so the waits begin anew.
    pub(super) fn hasten(&mut self, path: Path) {
        (self.waits, self.due) = (Backoff::default(), None);
        self.bury(path);
    }

    /// The attempt to begin, if it is time for one.
    #[inline]
    fn next(&self) -> Option<u32> {
        self.due
            .filter(|&due| !self.is_running && Instant::now() >= due)
            .map(|_| self.attempt.saturating_add(1))
    }
}

impl Engine {
    #[inline]
    pub(super) fn revive_if_due(&mut self, rank: usize, sites: Sites) {
        if let Some(attempt) = self.peers[rank].revival(sites).and_then(|revival| revival.next()) {
            self.ask_for_revival(rank, sites, attempt);
        }
    }

    /// Has both ranks make an attempt, unless they have begun it.
    #[cold]
    pub(super) fn ask_for_revival(&mut self, rank: usize, sites: Sites, attempt: u32) {
        let peer = &mut self.peers[rank];
        let Some(revival) = peer.revival(sites).filter(|revival| revival.attempt < attempt) else {
            return;
        };
        (revival.attempt, revival.due, revival.is_running) = (attempt, None, true);
        let paths = revival.dead;
        let frame = Header::new(Kind::Prove).with_value(sites.pack()).with_round(attempt);
        peer.link().outlet.send(frame, &[]);
        let context = self.context_at(sites.own);
        self.orders.give(Order::Revive { peer: rank, sites, context, paths, attempt });
    }

    /// An attempt has ended with these outcomes.
    pub(crate) fn end_revival(
        &mut self,
        rank: usize,
        sites: Sites,
        outcomes: &[(Path, Result<Duration, Fault>)],
    ) {
        let peer = &mut self.peers[rank];
        let mut proved = outcomes.iter().filter(|(_, outcome)| outcome.is_ok()).peekable();
        let changed = proved.peek().is_some();
        proved.for_each(|(path, _)| peer.restore(sites, *path));
        let mut is_short = |path| peer.link.as_mut().is_some_and(|link| link.is_short(sites, path));
        let again: Vec<_> = outcomes
            .iter()
            .map(|(path, outcome)| {
                (*path, outcome.as_ref().map_or_else(may_pass, |_| is_short(*path)))
            })
            .collect();
        let Some(revival) = peer.revival(sites) else { return };
        revival.is_running = false;
        for (path, again) in again {
            // Something may have happened to it during the attempt.
            let again = again || revival.due.is_some();
            revival.dead = if again { revival.dead.with(path) } else { revival.dead.without(path) };
        }
        match revival.dead.iter().next() {
            Some(path) => revival.bury(path),
            None => (revival.due, revival.mended) = (None, Some(Instant::now())),
        }
        if changed {
            self.on_route_change(rank, sites);
        }
    }
}
