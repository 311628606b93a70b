//! How a thread with nothing to do spends its wait: it spins, then yields, then sleeps.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::{Duration, Instant};

use byway_sys::os::context_switches;

use crate::clock;

/// Long enough for the answer to a small message over any path.
const SPIN: Duration = Duration::from_micros(30);
/// A yield that takes no longer than this has let no other thread run.
const ALONE: Duration = Duration::from_micros(1);
/// How many yields are timed to learn what one costs on this machine.
const SAMPLES: u32 = 8;
/// A yield that takes longer than this has lost a whole time slice to a thread that computes.
const HOGGED: Duration = Duration::from_micros(1500);
const DOUBT: u8 = 16;
const SHUN: Duration = Duration::from_millis(50);

/// What the last yield showed of the threads that share this core.
#[derive(Clone, Copy)]
pub(super) enum Neighbours {
    None,
    /// Other ranks, most likely. Spinning only keeps them from answering. The scheduler does not
    /// switch at every yield, so they count as there for this many more that find none.
    Polite(u8),
    /// Until then, sleep rather than yield: a thread that wakes gets the core back at once. Dozens of
    /// ranks look like this too, the more so if they spin, so the count of `Polite` goes on.
    Hogging(Instant, u8),
}

impl Neighbours {
    /// Yields, and sees who took the core.
    pub(super) fn meet(self) -> Self {
        // The quickest yield in which the thread kept its core, in nanoseconds. With some CPUs'
        // mitigations that is more than a switch there and back takes on others.
        static QUICKEST: AtomicU64 = AtomicU64::new(u64::MAX);
        static TIMED: AtomicU32 = AtomicU32::new(0);
        let sure = matches!(self, Self::Polite(1..));
        let switches = (!sure && TIMED.load(Relaxed) < SAMPLES).then(context_switches);
        let before = Instant::now();
        std::thread::yield_now();
        let after = Instant::now();
        let away = after - before;
        let shared = match switches {
            Some(switches) if switches != context_switches() => true,
            Some(_) => {
                QUICKEST.fetch_min(away.as_nanos() as u64, Relaxed);
                TIMED.fetch_add(1, Relaxed);
                false
            }
            None => away > ALONE && away.as_nanos() as u64 / 2 > QUICKEST.load(Relaxed),
        };
        self.after_yield(after, away, shared)
    }

    fn after_yield(self, after: Instant, away: Duration, shared: bool) -> Self {
        match self {
            Self::Polite(doubt) | Self::Hogging(_, doubt) if away > HOGGED => {
                Self::Hogging(after + SHUN, doubt.saturating_sub(1))
            }
            _ if away > HOGGED => Self::Hogging(after + SHUN, 0),
            _ if shared => Self::Polite(DOUBT),
            Self::Polite(doubt @ 1..) => Self::Polite(doubt - 1),
            _ => Self::None,
        }
    }

    #[inline(always)]
    pub(super) fn allow_spinning(self) -> bool {
        !matches!(self, Self::Polite(_) | Self::Hogging(_, 1..))
    }

    /// Whether a yield is likely to be short, and to let a peer answer.
    #[inline(always)]
    pub(super) fn invite_yields(self) -> bool {
        matches!(self, Self::Polite(_))
    }

    /// How many polls to make between looks at the clock.
    #[inline]
    pub(super) fn burst(self) -> usize {
        if self.allow_spinning() { 64 } else { 1 }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Step {
    Spin,
    Yield,
    Sleep,
}

/// The clock of one wait. It is first read when the wait has not ended at once.
pub(super) struct Pace {
    timeout: Duration,
    /// How long to stay awake with nothing to do.
    stamina: Duration,
    began: Option<clock::Instant>,
    idle_since: Option<Instant>,
}

impl Pace {
    #[inline]
    pub(super) fn new(timeout: Duration, stamina: Duration) -> Self {
        Self { timeout, stamina, began: None, idle_since: None }
    }

    /// What remains of the timeout.
    pub(super) fn left(&mut self, now: Instant) -> Duration {
        let now = clock::Instant::at(now);
        self.timeout.saturating_sub(now - *self.began.get_or_insert(now))
    }

    /// Moves the timeout. A thread that had tired of staying awake does not begin again.
    pub(super) fn prolong(&mut self, timeout: Duration) {
        self.timeout = timeout;
    }

    /// Something got done.
    pub(super) fn refresh(&mut self) {
        self.idle_since = None;
    }

    /// What to do next, given whether the last polls got anything done.
    pub(super) fn step(&mut self, now: Instant, moved: bool, neighbours: Neighbours) -> Step {
        if moved {
            self.refresh();
            return Step::Spin;
        }
        let idle = now - *self.idle_since.get_or_insert(now);
        match neighbours {
            _ if idle > self.stamina => Step::Sleep,
            Neighbours::Polite(_) => Step::Yield,
            _ if idle < SPIN && neighbours.allow_spinning() => Step::Spin,
            Neighbours::Hogging(until, _) if now < until => Step::Sleep,
            _ => Step::Yield,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crowd_of_ranks_never_spins_but_a_rank_beside_a_computing_thread_does() {
        let (now, short, long) = (Instant::now(), ALONE * 5, HOGGED * 2);
        let spins = |it| Pace::new(Duration::MAX, Duration::MAX).step(now, false, it) == Step::Spin;
        assert!(spins(Neighbours::None.after_yield(now, long, true)));

        let mut neighbours = Neighbours::None.after_yield(now, short, true);
        for _ in 1..DOUBT {
            neighbours = neighbours.after_yield(now, long, true);
            assert!(!spins(neighbours) && !neighbours.invite_yields());
        }
        assert!(spins(neighbours.after_yield(now, long, true)));
    }
}
