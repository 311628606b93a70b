//! Polls the peers, does their work that is due by the clock, and arms them for a sleep.

use std::time::Duration;

use byway_base::clock::Instant;
use byway_base::wait::NAP;
use byway_proto::multipath::TICK;
use byway_transport::Hangup;
use byway_transport::paths::Activity;

use super::Messenger;

/// A caller that waits for one peer polls the others once in this many turns.
const OTHERS: u32 = 16;
/// The clock is read once in this many turns, in case no caller pauses.
const CLOCK: u32 = 1024;
/// After this many messages that have bypassed the poll, the other peers get a turn.
const BYPASSES: u32 = 256;
/// Up to this many sockets are quicker read in turn than asked about first.
const FEW_SOCKETS: usize = 2;
const MOVER_TICK: Duration = Duration::from_millis(250);
/// A queue of GPU copies that has not been run for this long is held up in the driver.
const BLOCKED: Duration = Duration::from_secs(1);

/// When the rarer work is due.
#[derive(Default)]
pub(super) struct Schedule {
    turn: u32,
    bypasses: u32,
    next_wire_tick: Instant,
    next_mover_tick: Instant,
    /// The sleeper will wake for the wires' next tick.
    sleeper_ticks: bool,
    /// How often the queue of GPU copies had run, and when that was last seen to change.
    copy_runs: (u64, Instant),
}

impl Messenger {
    /// Counts a poll on behalf of a caller that waits for `focus`. Returns the peer if it is enough to
    /// poll that one.
    #[inline(always)]
    pub(crate) fn next_turn(&mut self, focus: Option<usize>) -> Option<usize> {
        self.schedule.turn = self.schedule.turn.wrapping_add(1);
        focus.filter(|_| !self.schedule.turn.is_multiple_of(OTHERS) && self.is_fenced())
    }

    #[inline(always)]
    pub(crate) fn is_clock_due(&self) -> bool {
        self.schedule.turn.is_multiple_of(CLOCK)
    }

    #[inline(always)]
    pub(super) fn count_bypass(&mut self) {
        self.schedule.bypasses += 1;
    }

    /// Counts a message that is to bypass the poll. Returns false if it is the other peers' turn instead,
    /// which `slack` puts off for so many more.
    #[inline(always)]
    pub(crate) fn may_bypass_poll(&mut self, slack: u32) -> bool {
        self.count_bypass();
        let Schedule { turn, bypasses, .. } = &mut self.schedule;
        if *bypasses > BYPASSES + slack {
            (*bypasses, *turn) = (0, *turn | (CLOCK - 1));
            return false;
        }
        true
    }

    /// One step for every peer.
    pub(crate) fn poll_peers(&mut self) -> Activity {
        let has_few = self.tables.peers.networked() <= FEW_SOCKETS;
        if !has_few {
            self.read_signals();
        }
        let mut activity = Activity::Idle;
        // Backwards, since a peer that is lost leaves the list.
        for at in (0..self.tables.peers.connected().len()).rev() {
            activity = activity.max(self.poll_peer(self.tables.peers.connected()[at], has_few));
        }
        if self.is_fenced() { activity } else { activity.max(self.poll_fences()) }
    }

    fn poll_fences(&mut self) -> Activity {
        let mut moved = self.receiver.poll_deliveries(&mut self.tables);
        while let Some(rank) = self
            .sender
            .poll_fences(&mut self.tables)
            .or_else(|| self.receiver.poll_fences(&mut self.tables))
        {
            self.release_if_fenced(rank);
            moved = true;
        }
        if moved { Activity::Moved } else { Activity::Waiting }
    }

    /// One step for one peer. Its socket is read only if it has signalled, or with `always_reads`.
    pub(crate) fn poll_peer(&mut self, rank: usize, always_reads: bool) -> Activity {
        let peer = &mut self.tables.peers[rank];
        let is_gone = peer.gone().is_some();
        let Some(connection) = peer.pair().connection() else { return Activity::Idle };
        let mut moved = false;
        if !is_gone && (always_reads || connection.may_have_bytes()) {
            moved = self.read_frames(rank).unwrap_or_else(|hangup| self.on_hangup(rank, hangup));
            moved |= self.pair(rank).connection().is_some_and(|it| it.push());
        }
        let is_sending = self.sender.has_queued(rank) || self.sender.has_departing(rank);
        let has_work = self.pair(rank).connection().is_some_and(|it| is_sending || !it.is_idle());
        let activity = if has_work { self.work(rank) } else { Activity::Idle };
        if moved { Activity::Moved } else { activity }
    }

    #[cold]
    fn on_hangup(&mut self, rank: usize, hangup: Hangup) -> bool {
        let shown = self.tables.shown(rank);
        let peer = &mut self.tables.peers[rank];
        if hangup == Hangup::Closed {
            peer.note_hangup();
        }
        let error = peer.connection().hung_up(shown, hangup);
        self.lose(rank, error);
        true
    }

    /// Runs a peer's movers, and writes what there is to write.
    #[inline(never)]
    fn work(&mut self, rank: usize) -> Activity {
        let t = &mut self.tables;
        let activity = t.peers[rank].pair().poll_movers();
        let moved = self.receiver.take_events(t, rank)
            | t.peers[rank].connection().flush()
            | self.sender.send_queued(t, rank)
            | self.sender.end_departed(t, rank)
            | t.peers[rank].connection().write_data();
        if moved { Activity::Moved } else { activity }
    }

    /// Takes note of the descriptors that are signalling now.
    fn read_signals(&mut self) {
        let signals = self.tables.peers.worker().poller().wait(Duration::ZERO);
        self.on_signals(&signals.peers);
    }

    pub(crate) fn on_signals(&mut self, ranks: &[u32]) {
        let has_sleeper = self.tables.waiters.has_sleeper();
        for &rank in ranks {
            self.pair(rank as usize)
                .connection()
                .into_iter()
                .for_each(|it| it.on_signal(has_sleeper));
        }
    }

    pub(crate) fn tick(&mut self, now: Instant) {
        self.read_signals();
        let (peers, schedule) = (&mut self.tables.peers, &mut self.schedule);
        let is_due =
            |next: &mut Instant, period| (now >= *next).then(|| *next = now + period).is_some();
        let (wires, movers) = (
            is_due(&mut schedule.next_wire_tick, TICK),
            is_due(&mut schedule.next_mover_tick, MOVER_TICK),
        );
        if wires {
            peers.tick_wires();
        }
        for at in 0..if movers { peers.connected().len() } else { 0 } {
            let rank = peers.connected()[at];
            peers[rank].connection().tick_movers();
        }
        let copies = peers.worker().copies();
        if !copies.has_work() || copies.runs() != schedule.copy_runs.0 {
            schedule.copy_runs = (copies.runs(), now);
        }
        let is_blocked = now - schedule.copy_runs.1 > BLOCKED;
        self.sender.tick(now, is_blocked);
        self.receiver.tick(now, is_blocked);
    }

    /// Asks the movers for signals. A poll must follow, and then [`arm_wires`](Self::arm_wires).
    pub(crate) fn arm_movers(&mut self) {
        for at in 0..self.tables.peers.connected().len() {
            let rank = self.tables.peers.connected()[at];
            self.tables.peers[rank].connection().arm_movers();
        }
    }

    /// Returns how long it is safe to sleep for a signal, or `None` if there is work now.
    pub(crate) fn arm_wires(&mut self, now: Instant) -> Option<Duration> {
        let mut longest = Duration::MAX;
        self.schedule.sleeper_ticks = false;
        for at in 0..self.tables.peers.connected().len() {
            let rank = self.tables.peers.connected()[at];
            let peer = &mut self.tables.peers[rank];
            let is_sending =
                (peer.is_open() && self.sender.has_queued(rank)) || self.sender.has_departing(rank);
            let (is_gone, connection) = (peer.gone().is_some(), peer.connection());
            if !is_gone && !connection.arm(is_sending) {
                return None;
            }
            self.schedule.sleeper_ticks |= connection.wire_wants_a_tick();
            if connection.movers_want_a_tick() {
                longest = MOVER_TICK;
            }
            // No signal comes for bytes that left just before the wire was armed.
            if self.sender.end_departed(&mut self.tables, rank) {
                return None;
            }
        }
        let to_tick = (self.schedule.next_wire_tick - now).max(NAP);
        Some(if self.schedule.sleeper_ticks { longest.min(to_tick) } else { longest })
    }

    pub(crate) fn disarm(&mut self) {
        for at in 0..self.tables.peers.connected().len() {
            let rank = self.tables.peers.connected()[at];
            self.tables.peers[rank].connection().disarm();
        }
    }

    /// Whether a message that has just been written leaves work of which no signal will tell a sleeper.
    #[inline(never)]
    pub(crate) fn needs_a_driver(&mut self, dest: usize) -> bool {
        let (is_own, connection) =
            (dest == self.tables.rank(), self.tables.peers[dest].connection());
        let is_unwatched =
            connection.is_networked() && (!self.schedule.sleeper_ticks || connection.is_sending());
        is_own || !connection.is_clear() || self.sender.has_departing(dest) || is_unwatched
    }
}
