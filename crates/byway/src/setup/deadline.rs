//! A proof's deadline, which counts only the time in which both ranks ran.
//!
//! Each rank works for a round, and then waits for the other's word, however long that takes. So a
//! rank that is stopped uses up one round.

use std::time::Duration;

/// How long a rank works before it reports.
pub(super) const ROUND: Duration = Duration::from_secs(1);
/// The rounds that are left once the peer has its outcome: its last bytes may be on their way.
const LAST_ROUNDS: u64 = 4;

/// Returns both ranks' outcomes, own first. `work` goes on for up to a [`ROUND`], and gives its
/// outcome if it has one. It must when it is told that the round is the last. `swap` trades reports.
pub(super) fn within<T, E>(
    deadline: Duration,
    mut work: impl FnMut(bool) -> Option<T>,
    mut swap: impl FnMut(&Option<T>) -> Result<Option<T>, E>,
) -> Result<[T; 2], E> {
    let (mut own, mut left) = (None, deadline.as_secs() / ROUND.as_secs());
    loop {
        left = left.saturating_sub(1);
        own = own.or_else(|| work(left == 0));
        own = match (swap(&own)?, own) {
            (Some(theirs), Some(own)) => return Ok([own, theirs]),
            (Some(_), None) => {
                left = left.min(LAST_ROUNDS);
                None
            }
            (None, own) => own,
        };
    }
}
