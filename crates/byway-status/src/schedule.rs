//! When a rank that waits surveys its job unasked.
//!
//! A survey dials every rank, so few ranks must make one. They fall due in turns, a few in the first and
//! four times as many in each next, and a rank that is surveyed starts counting anew.

use std::time::Duration;

/// A collective that has waited this long is warned of.
pub const LONG_WAIT: Duration = Duration::from_secs(60);

const FIRST: Duration = Duration::from_millis(1500);
/// A larger job's survey costs more, so it is put off by this much for each rank.
const PER_RANK: Duration = Duration::from_millis(10);
const TURN: Duration = Duration::from_millis(600);

/// Its times count from any fixed moment.
pub struct Schedule {
    first: Duration,
    /// How much later this rank falls due than those of the first turn.
    delay: Duration,
    last: Option<Duration>,
}

impl Schedule {
    pub fn new(rank: usize, size: usize) -> Self {
        // A large prime, so that ranks which wait together are seldom in the same turn.
        let place = rank as u64 * 2_654_435_761 % size as u64;
        let turn = if place == 0 { 0 } else { 1 + place.ilog(4) };
        Self { first: FIRST + PER_RANK * size as u32, delay: TURN * turn, last: None }
    }

    /// Some rank is surveying the job.
    pub fn note_survey(&mut self, now: Duration) {
        self.last = Some(now);
    }

    /// Whether to survey now, given that this rank has `waited` so long.
    pub fn is_due(&self, now: Duration, waited: Duration) -> bool {
        let since = self.last.map_or(Duration::MAX, |last| now.saturating_sub(last));
        let (since, late) = (since.saturating_sub(self.delay), waited.saturating_sub(self.delay));
        let has_become_long = late.checked_sub(LONG_WAIT).is_some_and(|beyond| since > beyond);
        let pause =
            if has_become_long { TURN } else { (waited / 3).min(LONG_WAIT).max(self.first) };
        late >= self.first && since >= pause
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The half-second ticks at which any of the waiting ranks surveys, and how many do.
    fn surveys(size: usize, waiting: impl Iterator<Item = usize>) -> Vec<(u64, usize)> {
        let mut ranks: Vec<_> = waiting.map(|rank| Schedule::new(rank, size)).collect();
        let tick = |millis| {
            let now = Duration::from_millis(millis);
            let due = ranks.iter().filter(|it| it.is_due(now, now)).count();
            ranks.iter_mut().filter(|_| due > 0).for_each(|it| it.note_survey(now));
            (due > 0).then_some((millis, due))
        };
        (0..600_000).step_by(500).filter_map(tick).collect()
    }

    #[test]
    fn few_ranks_survey_and_ever_more_seldom_but_always_once_a_minute_has_passed() {
        let all = [surveys(3, 1..3), surveys(1024, 512..1024), surveys(1024, (3..1024).step_by(8))];
        assert!(all[0][0].0 <= 2500, "{:?}", all[0]);
        for surveys in all {
            assert!(surveys.len() < 25 && surveys.iter().all(|it| it.1 <= 8), "{surveys:?}");
            assert!(surveys.iter().any(|it| (60_000..65_000).contains(&it.0)), "{surveys:?}");
        }
    }
}
