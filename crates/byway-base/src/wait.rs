//! How a thread with nothing to do spends its wait: it spins, then yields, then sleeps.
//!
//! A [`Pace`] is for a wait on the engine, where microseconds count and a descriptor ends the sleep.
//! [`until`] and [`pause`] are for a condition that nothing signals, such as a word that a GPU writes.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use byway_sys::os::context_switches;

use crate::clock::Instant;

/// Long enough for the answer to a small message over any path.
const SPIN: Duration = Duration::from_micros(30);
/// A yield that takes no longer than this has let no other thread run.
const ALONE: Duration = Duration::from_micros(1);
/// How many yields are timed to learn what one costs on this machine.
const SAMPLES: u32 = 8;
/// A yield that takes longer than this has lost a whole time slice to a thread that computes.
const TIME_SLICE: Duration = Duration::from_micros(1500);
/// The kernel adds its slack of 50 µs.
const MOMENT: Duration = Duration::from_micros(10);
const MEMORY: u8 = 16;
const NO_YIELDS: Duration = Duration::from_millis(50);

/// From this many ranks on a core, a yield that lets them all run can take as long as a time slice.
const CROWD: usize = 8;
static IS_CROWDED: AtomicBool = AtomicBool::new(false);

/// Tells the process's waits how many ranks take turns on each of its cores.
pub fn note_ranks_per_core(ranks: usize) {
    IS_CROWDED.fetch_or(ranks >= CROWD, Relaxed);
}

/// How long a thread that polls yields before it begins to sleep, and its longest sleep as a rule.
pub const NAP: Duration = Duration::from_millis(1);

/// Waits between two polls, the last of which found anything `idle` ago. A sleep is a small share of
/// that time, and at most `longest`. Unparking the thread ends it.
pub fn pause(idle: Duration, longest: Duration) {
    match idle < NAP {
        true => std::thread::yield_now(),
        false => std::thread::park_timeout((idle / 32).min(longest)),
    }
}

/// Polls until `done`. Returns whether that was within the timeout.
pub fn until(timeout: Duration, mut done: impl FnMut() -> bool) -> bool {
    let mut began = None;
    while !done() {
        match began.get_or_insert_with(Instant::now).elapsed() {
            waited if waited > timeout => return false,
            waited => pause(waited, NAP),
        }
    }
    true
}

/// `None` after the timeout: a thread that had the lock at a fork never lets go of it in the child.
pub fn lock_unless_forked<T>(mutex: &Mutex<T>, timeout: Duration) -> Option<MutexGuard<'_, T>> {
    let mut guard = None;
    until(timeout, || {
        guard = mutex.try_lock().ok();
        guard.is_some()
    });
    guard
}

/// What the last yield showed of the threads that share this core.
#[derive(Clone, Copy, Default)]
pub enum Neighbours {
    #[default]
    None,
    /// Other ranks, most likely. Spinning only keeps them from answering. The scheduler does not
    /// switch at every yield, so they count as there for this many more that find none.
    Yielding(u8),
    /// Until then, sleep rather than yield: a thread that wakes gets the core back at once. Dozens of
    /// ranks look like this too, the more so if they spin, so the count of `Yielding` goes on.
    Computing(Instant, u8),
}

impl Neighbours {
    /// Yields, and sees who took the core.
    pub fn yield_now(self) -> Self {
        // The quickest yield in which the thread kept its core, in nanoseconds. With some CPUs'
        // mitigations that is more than a switch there and back takes on others.
        static QUICKEST: AtomicU64 = AtomicU64::new(u64::MAX);
        static TIMED: AtomicU32 = AtomicU32::new(0);
        let sure = matches!(self, Self::Yielding(1..));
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
        match IS_CROWDED.load(Relaxed) && shared {
            true => Self::Yielding(MEMORY),
            false => self.after_yield(after, away, shared),
        }
    }

    /// For a thread that polls what nothing signals. Beside a thread that computes, or spins until a stream has
    /// ended, a yield would cost it a whole time slice, so it sleeps for a moment instead.
    pub fn give_way(self, now: Instant) -> Self {
        match self {
            Self::Computing(until, _) if now < until => {
                std::thread::park_timeout(MOMENT);
                self
            }
            _ => self.yield_now(),
        }
    }

    fn after_yield(self, after: Instant, away: Duration, shared: bool) -> Self {
        match self {
            Self::Yielding(left) | Self::Computing(_, left) if away > TIME_SLICE => {
                Self::Computing(after + NO_YIELDS, left.saturating_sub(1))
            }
            _ if away > TIME_SLICE => Self::Computing(after + NO_YIELDS, 0),
            _ if shared => Self::Yielding(MEMORY),
            Self::Yielding(left @ 1..) => Self::Yielding(left - 1),
            _ => Self::None,
        }
    }

    #[inline(always)]
    pub fn allow_spinning(self) -> bool {
        !matches!(self, Self::Yielding(_) | Self::Computing(_, 1..))
    }

    /// Whether a yield is likely to be short, and to let a peer answer.
    #[inline(always)]
    pub fn invite_yields(self) -> bool {
        matches!(self, Self::Yielding(_))
    }

    /// How many polls to make between looks at the clock.
    #[inline]
    pub fn burst(self) -> usize {
        if self.allow_spinning() { 64 } else { 1 }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Step {
    Spin,
    Yield,
    Sleep,
}

/// The clock of one wait. It is first read when the wait has not ended at once.
pub struct Pace {
    timeout: Duration,
    /// How long to stay awake with nothing to do.
    awake: Duration,
    began: Option<Instant>,
    idle_since: Option<Instant>,
}

impl Pace {
    #[inline]
    pub fn new(timeout: Duration, awake: Duration) -> Self {
        Self { timeout, awake, began: None, idle_since: None }
    }

    /// What remains of the timeout.
    pub fn left(&mut self, now: Instant) -> Duration {
        self.timeout.saturating_sub(now - *self.began.get_or_insert(now))
    }

    /// When it was first asked what is left.
    pub fn began(&self) -> Option<Instant> {
        self.began
    }

    /// Moves the timeout. A thread that had tired of staying awake does not begin again.
    pub fn set_timeout(&mut self, timeout: Duration) {
        self.timeout = timeout;
    }

    /// Something got done.
    pub fn refresh(&mut self) {
        self.idle_since = None;
    }

    /// What to do next, given whether the last polls got anything done.
    pub fn step(&mut self, now: Instant, moved: bool, neighbours: Neighbours) -> Step {
        if moved {
            self.refresh();
            return Step::Spin;
        }
        let idle = now - *self.idle_since.get_or_insert(now);
        match neighbours {
            _ if idle > self.awake => Step::Sleep,
            Neighbours::Yielding(_) => Step::Yield,
            _ if idle < SPIN && neighbours.allow_spinning() => Step::Spin,
            Neighbours::Computing(until, _) if now < until => Step::Sleep,
            _ => Step::Yield,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crowd_of_ranks_never_spins_but_a_rank_beside_a_computing_thread_does() {
        let (now, short, long) = (Instant::now(), ALONE * 5, TIME_SLICE * 2);
        let spins = |it| Pace::new(Duration::MAX, Duration::MAX).step(now, false, it) == Step::Spin;
        assert!(spins(Neighbours::None.after_yield(now, long, true)));

        let mut neighbours = Neighbours::None.after_yield(now, short, true);
        for _ in 1..MEMORY {
            neighbours = neighbours.after_yield(now, long, true);
            assert!(!spins(neighbours) && !neighbours.invite_yields());
        }
        assert!(spins(neighbours.after_yield(now, long, true)));
    }
}
