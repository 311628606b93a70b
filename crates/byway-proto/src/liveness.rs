//! The three silences: a link that is out, a peer that is dead, and a peer that is only stopped.

use std::time::Duration;

use crate::multipath::Cut;

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// How long a peer may be without a link before it is given up, unless the user has said.
pub const OUTAGE: Duration = ms(300_000);
/// The most that is waited where the network is known to work: within a host, or after a reset has come.
pub const UNEXPLAINED: Duration = ms(30_000);
/// How long its host must go on refusing connections before it counts as dead.
pub const REFUSED: Duration = ms(400);

/// The time in which a pair has no link.
#[derive(Debug)]
pub struct Outage {
    limit: Duration,
    /// Since the peer's host last showed that the peer is there.
    unheard: Duration,
    /// Since the first refusal.
    refused: Option<Duration>,
    /// The refusals have gone on long enough.
    dead: bool,
    /// How the last link ended, if there was one.
    cut: Option<Cut>,
}

/// Why a peer is given up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// Its host is there and it is not.
    Dead,
    /// Nothing is known of it.
    Vanished,
}

impl Outage {
    /// An outage that may last for `limit`. `cut` is how the last link ended.
    pub fn new(limit: Duration, cut: Option<Cut>) -> Self {
        Self { limit, unheard: Duration::ZERO, refused: None, dead: false, cut }
    }

    /// How long nothing has been heard of the peer.
    pub fn unheard(&self) -> Duration {
        self.unheard
    }

    /// Time has passed in which this rank was running, and so was dialling.
    pub fn elapse(&mut self, step: Duration) {
        self.unheard += step;
        self.refused = self.refused.map(|since| since + step);
    }

    /// Nobody listened at an address where no firewall is known to stand.
    pub fn refusal(&mut self) {
        self.dead |= *self.refused.get_or_insert_default() >= REFUSED || self.is_closed();
    }

    /// The peer has shown its key at some address, so refusals at another are a firewall's.
    pub fn doubt_refusals(&mut self) {
        (self.refused, self.dead) = (None, false);
    }

    /// The peer's host holds a connection for it, so it lives, though it may be stopped.
    pub fn sign_of_life(&mut self) {
        (self.unheard, self.refused) = (Duration::ZERO, None);
    }

    /// `walled` says that this rank's dials never reach the peer, so that none will be refused.
    pub fn ending(&self, walled: bool) -> Option<Ending> {
        if self.dead || (walled && self.is_closed() && self.unheard >= REFUSED) {
            return Some(Ending::Dead);
        }
        // A process that is killed with bytes unread resets its links, and one that lived would dial.
        let is_unexplained = walled && self.cut == Some(Cut::Reset) && self.unheard >= UNEXPLAINED;
        (is_unexplained || self.unheard >= self.limit).then_some(Ending::Vanished)
    }

    /// Whether the last link was closed in good order, as a process's end does.
    fn is_closed(&self) -> bool {
        self.cut == Some(Cut::Closed)
    }
}

/// A wait that doubles each time it is used.
#[derive(Clone, Copy, Debug, Default)]
pub struct Backoff(u32);

impl Backoff {
    /// The next wait: none at first, then `first`, and doubling up to `longest`.
    pub fn next(&mut self, first: Duration, longest: Duration) -> Duration {
        let doublings = self.0.checked_sub(1);
        self.0 = self.0.saturating_add(1);
        doublings
            .map_or(Duration::ZERO, |doublings| (first * (1 << doublings.min(20))).min(longest))
    }
}

/// How often [`Keepalive::tick`] is to be called.
pub const KEEPALIVE_TICK: Duration = ms(500);
/// How long a question goes unanswered before the peer is said to be silent.
pub const SILENT: Duration = ms(5000);
/// The ticks between an answer and the next question.
const REST: u32 = 4;

/// Asks a peer that is waited for whether it is running. Its background thread answers, so a peer
/// that computes is never silent. Time is counted in ticks, which a stopped rank does not count.
#[derive(Debug, Default)]
pub struct Keepalive {
    ticks: u32,
    asked: bool,
}

/// What a [`Keepalive`] wants done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    /// Ask the peer for an answer.
    Ask,
    /// Tell the user that none has come.
    Warn,
}

impl Keepalive {
    /// A tick has passed in which the peer was waited for, and could be reached.
    pub fn tick(&mut self) -> Option<Call> {
        self.ticks = self.ticks.saturating_add(1);
        if !self.asked && self.ticks >= REST {
            *self = Self { ticks: 0, asked: true };
            return Some(Call::Ask);
        }
        (self.asked && KEEPALIVE_TICK * self.ticks == SILENT).then_some(Call::Warn)
    }

    /// Bytes are crossing, so a question or its answer may only be waiting behind them.
    pub fn excuse(&mut self) {
        if self.asked && KEEPALIVE_TICK * self.ticks < SILENT {
            self.ticks = 0;
        }
    }

    /// The peer has answered. Returns whether it had been warned of.
    pub fn answered(&mut self) -> bool {
        let Self { ticks, asked } = std::mem::take(self);
        asked && KEEPALIVE_TICK * ticks >= SILENT
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_moment_of_refusal_is_no_death() {
        let mut outage = Outage::new(OUTAGE, None);
        outage.refusal();
        outage.elapse(REFUSED * 2);
        assert_eq!(outage.ending(false), None);
        outage.sign_of_life();
        outage.refusal();
        assert_eq!(outage.ending(false), None);
        outage.elapse(REFUSED);
        outage.refusal();
        assert_eq!(outage.ending(false), Some(Ending::Dead));
    }

    #[test]
    fn a_close_is_believed_on_the_first_refusal_or_where_none_can_come() {
        let mut outage = Outage::new(OUTAGE, Some(Cut::Closed));
        outage.elapse(REFUSED);
        assert_eq!([false, true].map(|walled| outage.ending(walled)), [None, Some(Ending::Dead)]);
        outage.refusal();
        assert_eq!(outage.ending(false), Some(Ending::Dead));
    }

    #[test]
    fn only_a_reset_that_no_dial_can_explain_shortens_the_wait() {
        let endings = |cut, waited| {
            let mut outage = Outage::new(OUTAGE, Some(cut));
            outage.elapse(waited);
            [false, true].map(|walled| outage.ending(walled).is_some())
        };
        assert_eq!(endings(Cut::Reset, UNEXPLAINED), [false, true]);
        assert_eq!(endings(Cut::Silent, OUTAGE - REFUSED), [false; 2]);
        assert_eq!(endings(Cut::Silent, OUTAGE), [true; 2]);
    }

    #[test]
    fn waits_double_up_to_the_longest() {
        let mut backoff = Backoff::default();
        let waits: Vec<_> = (0..99).map(|_| backoff.next(ms(100), ms(500)).as_millis()).collect();
        assert_eq!((&waits[..5], waits[98]), (&[0, 100, 200, 400, 500][..], 500));
    }

    #[test]
    fn a_silent_peer_is_asked_once_and_warned_of_once() {
        let mut keepalive = Keepalive::default();
        let calls = |keepalive: &mut Keepalive, ticks| -> Vec<_> {
            (1..=ticks).filter_map(|tick| Some((tick, keepalive.tick()?))).collect()
        };
        assert_eq!(calls(&mut keepalive, 13), [(4, Call::Ask)]);
        assert!(!keepalive.answered());
        assert_eq!(calls(&mut keepalive, 999), [(4, Call::Ask), (14, Call::Warn)]);
        assert!(keepalive.answered());
    }
}
