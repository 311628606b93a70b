//! One step of the engine, and getting ready to sleep when there is no step to take.

use std::time::{Duration, Instant};

use byway_proto::braid::TICK;
use byway_proto::liveness::VIGIL_TICK;
use byway_proto::path::PathSet;
use byway_proto::route::Sites;

use super::Engine;
use crate::error::Error;
use crate::paths::rdma::Bulk;
use crate::paths::{Activity, Hangup};
use crate::poller::Signalled;

/// A caller that waits for one peer polls the others once in this many turns.
const OTHERS: u32 = 16;
/// The descriptors, and so a peer's death, are looked at this often while nobody sleeps on them.
const LOOK: Duration = Duration::from_millis(1);
/// The clock is read for that once in this many turns.
const CLOCK: u32 = 1024;
/// Up to this many sockets are quicker read in turn than asked about first.
const FEW_SOCKETS: usize = 2;
/// The longest sleep while something is under way that signals nothing, such as a GPU copy.
pub(super) const NAP: Duration = Duration::from_millis(1);
const TENDING: Duration = Duration::from_millis(250);

impl Engine {
    /// One step on behalf of a caller that waits for `focus`, or for anyone.
    #[inline]
    pub(crate) fn poll(&mut self, focus: Option<usize>) -> Activity {
        self.turn = self.turn.wrapping_add(1);
        match focus {
            Some(rank) if !self.turn.is_multiple_of(OTHERS) && self.is_fenced() => {
                self.poll_peer(rank, true)
            }
            _ => self.poll_all(),
        }
    }

    /// Makes the next poll one of all peers, with a look at the clock.
    pub(super) fn turn_to_others(&mut self) {
        self.turn |= CLOCK - 1;
    }

    /// One step for every peer.
    pub(super) fn poll_all(&mut self) -> Activity {
        let few = self.sockets <= FEW_SOCKETS;
        if !few {
            self.look();
        }
        if self.turn.is_multiple_of(CLOCK) {
            self.do_chores(Instant::now());
        }
        let mut activity = Activity::Idle;
        // Backwards, since a peer that is lost leaves the list.
        for at in (0..self.linked.len()).rev() {
            activity = activity.max(self.poll_peer(self.linked[at], few));
        }
        if !self.fences.is_empty() {
            activity = activity.max(self.poll_fences());
        }
        if !self.deliveries.is_empty() {
            activity = activity.max(self.poll_deliveries());
        }
        if self.groups.have_work() {
            activity = self.poll_groups();
        }
        activity
    }

    /// One step for one peer. Its socket is read only if `hopeful`, or known to be readable.
    pub(super) fn poll_peer(&mut self, rank: usize, hopeful: bool) -> Activity {
        let peer = &self.peers[rank];
        let Some(link) = &peer.link else { return Activity::Idle };
        let mut activity = Activity::Idle;
        if peer.gone.is_none()
            && (hopeful || link.readable || !link.is_socket || link.lane.is_some())
        {
            match self.read_frames(rank) {
                Ok(false) => {}
                Ok(true) => activity = Activity::Moved,
                Err(hangup) => {
                    self.on_hangup(rank, hangup);
                    activity = Activity::Moved;
                }
            }
            if let Some(link) = self.peers[rank].link.as_mut().filter(|link| link.is_socket) {
                if link.outlet.wire.push() {
                    activity = Activity::Moved;
                }
                if link.lane.is_some() && link.lane != link.outlet.wire.lane() {
                    self.on_lane_change(rank);
                }
            }
        }
        let peer = &self.peers[rank];
        match &peer.link {
            Some(link)
                if link.active != PathSet::default()
                    || !link.outlet.is_empty()
                    || !link.departures.is_empty()
                    || !peer.queued.is_empty() =>
            {
                activity.max(self.work(rank))
            }
            _ => activity,
        }
    }

    #[cold]
    fn on_hangup(&mut self, rank: usize, hangup: Hangup) {
        self.peers[rank].hung_up = matches!(hangup, Hangup::Closed | Hangup::Broken(_));
        let wire = self.peers[rank].link().wire;
        self.lose(rank, Error::hung_up(rank, wire, hangup));
    }

    /// Runs a link's movers, and writes what there is to write.
    #[inline(never)]
    fn work(&mut self, rank: usize) -> Activity {
        let link = self.peers[rank].link();
        let mut activity = Activity::Idle;
        for path in link.active.iter() {
            match link.with_mover(path, |mover, post| mover.poll(post)) {
                None | Some(Activity::Idle) => link.active = link.active.without(path),
                Some(found) => activity = activity.max(found),
            }
        }
        let moved = self.digest(rank)
            | self.peers[rank].link().outlet.flush()
            | self.send_queued(rank)
            | self.end_departed(rank)
            | self.peers[rank].link().outlet.pour();
        if moved { Activity::Moved } else { activity }
    }

    /// Takes note of the descriptors that are signalling now.
    fn look(&mut self) {
        self.on_signals(&self.poller.wait(Duration::ZERO));
    }

    pub(super) fn on_signals(&mut self, signalled: &Signalled) {
        for &rank in signalled {
            if rank as usize == self.rank {
                self.read_nic_news();
            } else if let Some(link) = &mut self.peers[rank as usize].link {
                link.readable = true;
                link.outlet.wire.signalled();
                // A thread that sleeps must get the signal too, since it has to ask for the next.
                if !self.nics.is_empty() && !self.waiters.sleeping {
                    link.outlet.wire.silence();
                    link.bulks().for_each(Bulk::silence);
                }
            }
        }
    }

    /// Does the work that is due by the clock.
    pub(crate) fn do_chores(&mut self, now: Instant) {
        if now < self.next_look {
            return;
        }
        self.next_look = now + LOOK;
        self.look();
        if now >= self.next_tick {
            self.next_tick = now + TICK;
            for at in 0..self.linked.len() {
                let rank = self.linked[at];
                let link = self.peers[rank].link();
                if link.is_socket && link.outlet.wire.needs_ticks() {
                    link.outlet.wire.tick();
                    link.readable = true;
                    // Small messages have a use for `rdma` too.
                    self.revive_if_due(rank, Sites::HOST);
                }
            }
        }
        if now >= self.next_vigil {
            self.next_vigil = now + VIGIL_TICK;
            self.keep_vigil();
            self.question_peers();
        }
        if now >= self.next_tending {
            self.next_tending = now + TENDING;
            for &rank in &self.linked {
                let link = self.peers[rank].link();
                for path in PathSet::ALL.iter() {
                    if link.movers[path as usize]
                        .as_ref()
                        .is_some_and(|mover| mover.needs_tending())
                    {
                        link.with_mover(path, |mover, post| mover.tend(post));
                    }
                }
            }
        }
    }

    /// Takes a last step and arms every wire. Returns how long it is safe to sleep for a signal,
    /// or `None` if there is work now. Either way [`disarm`](Self::disarm) must follow.
    pub(super) fn arm(&mut self) -> Option<Duration> {
        for &rank in self.linked.iter().filter(|_| !self.nics.is_empty()) {
            self.peers[rank].link().bulks().for_each(Bulk::arm);
        }
        let mut patience = match self.poll_all() {
            Activity::Moved => return None,
            Activity::Waiting => NAP,
            Activity::Idle | Activity::Expecting => Duration::MAX,
        };
        self.waiters.ticking = false;
        for at in 0..self.linked.len() {
            let rank = self.linked[at];
            let peer = &mut self.peers[rank];
            let sending = peer.open && !peer.queued.is_empty();
            let (gone, link) = (peer.gone.is_some(), peer.link());
            let blocked = sending || !link.outlet.is_empty() || !link.departures.is_empty();
            if !gone && !link.outlet.wire.arm(blocked) {
                link.readable = true;
                return None;
            }
            self.waiters.ticking |= link.is_socket && link.outlet.wire.needs_ticks();
            if link.movers.iter().flatten().any(|mover| mover.needs_tending()) {
                patience = patience.min(TENDING);
            }
            // No signal comes for bytes that left just before the wire was armed.
            if self.end_departed(rank) {
                return None;
            }
        }
        let timers =
            [(self.waiters.ticking, self.next_tick), (self.is_vigilant(), self.next_vigil)];
        for (_, due) in timers.into_iter().filter(|(wanted, _)| *wanted) {
            patience =
                patience.min(due.max(self.next_look).saturating_duration_since(Instant::now()));
        }
        Some(patience)
    }

    /// Whether a message that has just been written leaves work of which no signal will tell a sleeper.
    #[inline(never)]
    pub(super) fn needs_a_driver(&mut self, dest: usize) -> bool {
        let link = self.peers[dest].link();
        let unwatched = link.is_socket && (!self.waiters.ticking || link.outlet.wire.is_sending());
        dest == self.rank || !link.outlet.is_clear() || !link.departures.is_empty() || unwatched
    }

    pub(super) fn disarm(&mut self) {
        for &rank in &self.linked {
            self.peers[rank].link().outlet.wire.disarm();
        }
    }
}
