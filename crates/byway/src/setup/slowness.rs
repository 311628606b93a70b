//! Whether a proved path is so slow that it should yield to the next.

use std::time::Duration;

use byway_proto::path::Path;
use byway_proto::route::{Ranking, is_slow};

use super::trial::Outcome;

/// How often both paths are timed again before a path that looks slow is believed to be.
const ROUNDS: usize = 16;

/// Demotes `suspect` if it stays slow. On a busy machine any one timing can be long or luckily
/// short, so the two paths are timed in turn, and the suspect's best must still be slow beside one
/// of the next path's worst. A path that fails one of these transfers is refused.
///
/// `again` gives both ranks the same outcome.
pub(super) fn weigh<E>(
    ranking: &mut Ranking,
    (suspect, mut best): (Path, Duration),
    (next, first): (Path, Duration),
    mut again: impl FnMut(Path) -> Result<Outcome, E>,
) -> Result<(), E> {
    let mut nexts = vec![first];
    for path in [suspect, next].repeat(ROUNDS) {
        if !is_slow(best, first) {
            return Ok(());
        }
        match again(path)? {
            Ok(time) if path == suspect => best = best.min(time),
            Ok(time) => nexts.push(time),
            Err(fault) => {
                ranking.record(path, Err(fault));
                return Ok(());
            }
        }
    }
    nexts.sort_unstable();
    if is_slow(best, nexts[nexts.len() * 3 / 4]) {
        ranking.demote(suspect);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use byway_proto::route::{Fault, Verdict};

    use super::*;
    use Path::{CudaIpc, Staged};

    /// The route after these timings in milliseconds, where 0 is a corrupted transfer.
    fn route(suspect: &[u64], next: &[u64]) -> Vec<Path> {
        let outcome = |&ms: &u64| match ms {
            0 => Err(Fault::new(Verdict::Corrupted, "")),
            _ => Ok(Duration::from_millis(ms)),
        };
        let mut timings = [suspect, next].map(|ms| ms.iter().cycle().map(outcome));
        let mut again = |path| timings[usize::from(path == Staged)].next().unwrap();
        let mut ranking = Ranking::default();
        let [suspect, next] = [CudaIpc, Staged].map(|path| (path, again(path).unwrap()));
        ranking.record(CudaIpc, Ok(()));
        ranking.record(Staged, Ok(()));
        weigh::<()>(&mut ranking, suspect, next, |path| Ok(again(path))).unwrap();
        ranking.proved().to_vec()
    }

    #[test]
    fn only_steady_slowness_counts() {
        assert_eq!(route(&[9, 8], &[1, 2, 1, 1, 1, 1, 1, 50]), [Staged, CudaIpc]);
        assert_eq!(route(&[50, 40, 90, 1], &[1]), [CudaIpc, Staged]);
        assert_eq!(route(&[9, 8], &[1, 9, 7]), [CudaIpc, Staged]);
    }

    #[test]
    fn a_path_that_fails_while_it_is_timed_is_refused() {
        assert_eq!(route(&[9, 9, 0], &[1]), [Staged]);
        assert_eq!(route(&[9], &[1, 0]), [CudaIpc]);
    }
}
