//! The times that byway promises, held with a margin for busy machines.

use std::time::{Duration, SystemTime};

use byway_harness::{Outcome, Rank};

const MARGIN: u32 = 3;
const MARK: &str = "measured: ";

/// Asserts, in a rank, that `took` is within the margin of `seconds`, and records it.
#[track_caller]
pub fn assert_within(seconds: u64, what: &str, took: Duration) {
    record(&format!("{what} in {took:.2?}, of {seconds} s promised"));
    assert!(took < Duration::from_secs(seconds) * MARGIN, "{what} only in {took:?}");
}

/// Leaves a figure for [`report`].
pub fn record(figure: &str) {
    eprintln!("{MARK}{figure}");
}

/// Prints what these ranks recorded.
pub fn report(outcome: &Outcome, ranks: &[usize]) {
    // The ranks of a test's later jobs pass here too.
    if std::env::var_os("TESTBED_ROLE").is_none() {
        let lines = ranks.iter().flat_map(|&rank| outcome.stderr(rank).lines());
        lines.filter_map(|line| line.strip_prefix(MARK)).for_each(byway_harness::report);
    }
}

/// Publishes the present moment under `key`.
pub fn mark(rank: &Rank, key: &str) {
    rank.publish(key, now().as_micros());
}

/// The time since `other` called [`mark`].
pub fn since(rank: &Rank, other: usize, key: &str) -> Duration {
    now().saturating_sub(Duration::from_micros(rank.fetch(other, key)))
}

fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap()
}
