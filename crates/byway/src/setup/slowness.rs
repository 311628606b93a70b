//! Whether a proved path is so slow that it should yield to the next.

use std::time::Duration;

use byway_proto::route::is_slow;

/// How often both paths are timed again before a path that looks slow is believed to be.
const ROUNDS: usize = 16;

/// Which of the two paths to time.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Which {
    Suspect,
    Next,
}

/// On a busy machine any one timing can be long or luckily short. So the two paths are timed in
/// turn, and the suspect's best must still be slow beside one of the next path's worst.
///
/// `again` gives both ranks the same timing, or `None` for a transfer that failed.
pub(super) fn stays_slow<E>(
    mut best: Duration,
    next: Duration,
    mut again: impl FnMut(Which) -> Result<Option<Duration>, E>,
) -> Result<bool, E> {
    let mut nexts = vec![next];
    for _ in 0..ROUNDS {
        if !is_slow(best, next) {
            return Ok(false);
        }
        best = again(Which::Suspect)?.map_or(best, |time| time.min(best));
        nexts.extend(again(Which::Next)?);
    }
    nexts.sort_unstable();
    Ok(is_slow(best, nexts[nexts.len() * 3 / 4]))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(suspect: &[u64], next: &[u64]) -> bool {
        let mut timings =
            [suspect, next].map(|ms| ms.iter().cycle().map(|&ms| Duration::from_millis(ms)));
        let mut again = |which: Which| timings[which as usize].next();
        let (first, next) = (again(Which::Suspect).unwrap(), again(Which::Next).unwrap());
        stays_slow::<()>(first, next, |which| Ok(again(which))).unwrap()
    }

    #[test]
    fn only_steady_slowness_counts() {
        assert!(verdict(&[9, 8], &[1, 2, 1, 1, 1, 1, 1, 50]));
        assert!(!verdict(&[50, 40, 90, 1], &[1]));
        assert!(!verdict(&[9, 8], &[1, 9, 7]));
    }
}
