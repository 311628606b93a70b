//! The clock of every deadline. It stands still while this process is stopped or frozen.
//!
//! Nothing tells a process that it has been stopped, so a long gap between two readings is taken for
//! that. Whoever waits for a deadline must therefore sleep for at most [`LONGEST_SLEEP`] at a time.

use std::ops::{Add, Sub};
use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

pub const LONGEST_SLEEP: Duration = Duration::from_millis(500);

/// The unit of the shared state, in which 32 bits hold 17 years.
const TICK: Duration = Duration::from_millis(125);
/// A gap of more ticks than this is a stop.
const LONGEST_GAP: u32 = 12;

static ORIGIN: LazyLock<std::time::Instant> = LazyLock::new(std::time::Instant::now);
static STOPS: Stops = Stops(AtomicU64::new(0));

/// The tick of the last reading, and the ticks spent stopped. One word needs no lock, which a fork
/// could leave taken.
struct Stops(AtomicU64);

impl Stops {
    /// The part of `real` for which the process has run.
    #[inline]
    fn subtract_from(&self, real: Duration) -> Duration {
        let tick = (real.as_millis() as u64 / TICK.as_millis() as u64) as u32;
        let split = |word: u64| ((word >> 32) as u32, word as u32);
        let advance = |word| {
            let (last, stopped) = split(word);
            let gap = tick.checked_sub(last).filter(|&gap| gap > 0)?;
            let stopped = stopped + if gap > LONGEST_GAP { gap - 1 } else { 0 };
            Some(u64::from(tick) << 32 | u64::from(stopped))
        };
        let word = self.0.fetch_update(Relaxed, Relaxed, advance).ok().and_then(advance);
        let (last, stopped) = split(word.unwrap_or_else(|| self.0.load(Relaxed)));
        // `real` may have been read before a stop that another thread has counted since.
        real.max(TICK * last) - TICK * stopped
    }
}

/// Like the standard library's, on this clock. The default is the earliest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Instant(Duration);

impl Instant {
    /// The present.
    #[inline]
    pub fn now() -> Self {
        Self(STOPS.subtract_from(ORIGIN.elapsed()))
    }

    /// The time for which this process has run since.
    pub fn elapsed(self) -> Duration {
        Self::now() - self
    }

    /// The time for which this process had run since the clock was first read.
    pub fn since_origin(self) -> Duration {
        self.0
    }

    /// How long to sleep, from `now`, on the way to this deadline.
    pub fn next_sleep(self, now: Self) -> Duration {
        (self - now).min(LONGEST_SLEEP)
    }
}

impl Add<Duration> for Instant {
    type Output = Self;

    fn add(self, time: Duration) -> Self {
        Self(self.0.saturating_add(time))
    }
}

impl Sub for Instant {
    type Output = Duration;

    /// Zero if `earlier` is later.
    fn sub(self, earlier: Self) -> Duration {
        self.0.saturating_sub(earlier.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stop_counts_for_a_moment_and_a_sleep_in_full() {
        let stops = Stops(AtomicU64::new(0));
        let read = |millis| stops.subtract_from(Duration::from_millis(millis)).as_millis();
        assert_eq!([10, 510, 1900].map(read), [10, 510, 1900]);
        assert_eq!([600_000, 600_500].map(read), [2000, 2500]);
        assert_eq!(read(1950), 2500, "a reading from before the stop");
    }
}
