//! How much a rank has waited in each second of the last minute, and how long its waits usually are.

use std::time::Duration;

use serde::{Deserialize, Serialize};

const SECONDS: usize = 64;
const SECOND: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Second {
    pub waited_us: u32,
    /// By how much the squares of the waits' lengths, in seconds, have grown in it. That tells many short waits
    /// from one long one.
    pub squares: f32,
}

impl Second {
    /// Adds one history to another.
    pub fn add_up(sums: &mut Vec<Self>, seconds: Vec<Self>) {
        sums.resize(sums.len().max(seconds.len()), Self::default());
        for (sum, second) in sums.iter_mut().zip(seconds) {
            sum.waited_us = sum.waited_us.saturating_add(second.waited_us);
            sum.squares += second.squares;
        }
    }
}

/// Its times count from any fixed moment. Adding to it allocates nothing.
#[derive(Clone)]
pub struct History {
    ring: [Second; SECONDS],
    /// Up to here it has been told of waits.
    until: Duration,
}

impl Default for History {
    fn default() -> Self {
        Self { ring: [Second::default(); SECONDS], until: Duration::ZERO }
    }
}

impl History {
    /// A wait that began at `since` has also lasted from `from` until `now`. Time that several threads have
    /// waited counts once.
    pub fn add(&mut self, since: Duration, from: Duration, now: Duration) {
        let (known, last) = (self.until.as_secs(), now.as_secs());
        for second in (known + 1..=last).rev().take(SECONDS) {
            self.ring[second as usize % SECONDS] = Second::default();
        }
        let from = from.max(self.until);
        for second in (from.as_secs()..=last).rev().take(SECONDS) {
            let start = Duration::from_secs(second);
            let [begin, end] = [from.max(start), now.min(start + SECOND).max(from)];
            let square = |time: Duration| time.saturating_sub(since).as_secs_f64().powi(2);
            let second = &mut self.ring[second as usize % SECONDS];
            second.waited_us += end.saturating_sub(begin).as_micros() as u32;
            second.squares += (square(end) - square(begin)) as f32;
        }
        self.until = self.until.max(now);
    }

    /// The whole seconds before `now`, the latest first, back to the earliest with a wait.
    pub fn seconds(&self, now: Duration) -> Vec<Second> {
        let known = self.until.as_secs();
        let of = |second: u64| match known.checked_sub(second) {
            Some(age) if age < SECONDS as u64 => self.ring[second as usize % SECONDS],
            _ => Second::default(),
        };
        let mut seconds: Vec<_> = (0..now.as_secs()).rev().take(SECONDS - 1).map(of).collect();
        while seconds.pop_if(|it| *it == Second::default()).is_some() {}
        seconds
    }
}

/// The three longest waits that have ended. One or two, as at a job's start, say nothing of the rest.
#[derive(Clone, Copy, Default)]
pub struct LongestWaits([Duration; 3]);

impl LongestWaits {
    pub fn add(&mut self, waited: Duration) {
        self.0[0] = self.0[0].max(waited);
        self.0.sort_unstable();
    }

    pub fn usual(&self) -> Duration {
        self.0[0]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_is_spread_over_its_seconds_counted_once_and_forgotten_after_a_minute() {
        let (mut history, at) = (History::default(), Duration::from_millis);
        let read = |history: &History, now| {
            Vec::from_iter(
                history
                    .seconds(at(now))
                    .iter()
                    .map(|it| (it.waited_us / 1000, (it.squares * 100.0).round() as u32)),
            )
        };
        history.add(at(700), at(700), at(2200));
        history.add(at(700), at(2100), at(2300));
        assert_eq!(read(&history, 4500), [(0, 0), (300, 87), (1000, 160), (300, 9)]);
        assert_eq!(read(&history, 70_000), []);
        history.add(at(66_000), at(66_000), at(66_100));
        assert_eq!(read(&history, 67_000), [(100, 1)]);
    }
}
