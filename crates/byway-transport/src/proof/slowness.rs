//! Whether a proved path is so slow that it should yield to the next.

use std::time::Duration;

use byway_base::error::Result;
use byway_proto::route::Fault;

use super::Outcome;

/// How often both paths are timed again before a path that looks slow is believed to be.
const ROUNDS: usize = 16;

/// What timing a path beside the next one has shown.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Timing {
    Quick,
    Slow,
    /// One of the two has failed a transfer: 0 for the suspect, and 1 for the next.
    Failed(usize, Fault),
}

/// A proof's bytes fit the caches, so a gap as small as a few system calls and context switches says
/// nothing about large messages.
fn is_slow(time: Duration, next: Duration) -> bool {
    time > next * 2 && time - next > Duration::from_micros(500)
}

/// Starts from a time of each path. On a busy machine any one timing can be long or luckily short, so
/// the two are timed `again` in turn, and the suspect's best must still be slow beside one of the next
/// path's worst.
pub(crate) fn weigh(
    [mut best, first]: [Duration; 2],
    mut again: impl FnMut(usize) -> Result<Outcome>,
) -> Result<Timing> {
    let mut nexts = vec![first];
    for which in [0, 1].repeat(ROUNDS) {
        if !is_slow(best, first) {
            return Ok(Timing::Quick);
        }
        match again(which)? {
            Ok(time) if which == 0 => best = best.min(time),
            Ok(time) => nexts.push(time),
            Err(fault) => return Ok(Timing::Failed(which, fault)),
        }
    }
    nexts.sort_unstable();
    Ok(if is_slow(best, nexts[nexts.len() * 3 / 4]) { Timing::Slow } else { Timing::Quick })
}

#[cfg(test)]
mod tests {
    use byway_proto::route::Verdict;

    use super::*;

    /// In milliseconds, where 0 is a corrupted transfer.
    fn timing(suspect: &[u64], next: &[u64]) -> Timing {
        let outcome = |&ms: &u64| match ms {
            0 => Err(Fault::new(Verdict::Corrupted, "")),
            _ => Ok(Duration::from_millis(ms)),
        };
        let mut timings = [suspect, next].map(|ms| ms.iter().cycle().map(outcome));
        let mut again = |which: usize| timings[which].next().unwrap();
        weigh([0, 1].map(|which| again(which).unwrap()), |which| Ok(again(which))).unwrap()
    }

    #[test]
    fn only_steady_slowness_counts() {
        assert_eq!(timing(&[9, 8], &[1, 2, 1, 1, 1, 1, 1, 50]), Timing::Slow);
        assert_eq!(timing(&[50, 40, 90, 1], &[1]), Timing::Quick);
        assert_eq!(timing(&[9, 8], &[1, 9, 7]), Timing::Quick);
    }

    #[test]
    fn a_path_that_fails_while_it_is_timed_is_refused() {
        assert!(matches!(timing(&[9, 9, 0], &[1]), Timing::Failed(0, _)));
        assert!(matches!(timing(&[9], &[1, 0]), Timing::Failed(1, _)));
    }

    #[test]
    fn slow_means_twice_as_long_and_more_than_noise() {
        let slow = |a, b| is_slow(Duration::from_micros(a), Duration::from_micros(b));
        assert!(slow(1900, 900));
        assert!(!slow(1800, 900));
        assert!(!slow(400, 40));
    }
}
