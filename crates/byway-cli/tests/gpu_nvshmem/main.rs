//! NVSHMEM's interface, through the scenes in `testbed/nvshmem`.

mod building;
mod failures;
mod routes;

use byway_harness::{Job, Outcome, nvshmem};

/// A job on one GPU, which may be a card.
fn on_a_gpu(size: usize) -> Job {
    nvshmem::prepare(Job::new(size), None)
}

/// The same, with no memory in common.
fn apart(size: usize) -> Job {
    on_a_gpu(size).env("BYWAY_PATHS", "tcp,staged")
}

#[track_caller]
fn play(job: Job, scenes: &[&str]) -> Outcome {
    job.run(|_| assert_eq!(nvshmem::play(scenes), Some(0)))
}

#[track_caller]
fn assert_says(text: &str, words: &str) {
    assert!(text.contains(words), "no {words:?} in:\n{text}");
}

/// Says so, if the test needs what only the machine that has built it is sure to have.
fn skips_on_a_card() -> bool {
    let skips = byway_harness::standin::real_gpu();
    if skips {
        byway_harness::skip("it does not use the card");
    }
    skips
}
