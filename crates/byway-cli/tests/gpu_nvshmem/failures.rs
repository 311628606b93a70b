//! Mistakes and deaths end every rank with a message that names them.

use byway_harness::{Job, Outcome, nvshmem};

use crate::*;

const CALLERS: [&str; 3] = ["host", "stream", "kernel"];

/// Rank 1 is the one at fault. The others must end with status 1, saying `words`.
#[track_caller]
fn fails(job: Job, scene: &str, status_of_the_culprit: Option<i32>, words: &str) -> Outcome {
    let outcome = job.run(|rank| {
        let expected = if rank.index() == 1 { status_of_the_culprit } else { Some(1) };
        assert_eq!(nvshmem::play(&[scene]), expected);
    });
    assert_says(outcome.stderr(0), words);
    assert!(!outcome.stderr(0).contains("went on") && !outcome.stderr(0).contains("played"));
    outcome
}

#[test]
fn an_address_outside_the_heap() {
    for (caller, job) in CALLERS.into_iter().zip([apart(2), on_a_gpu(2), on_a_gpu(2)]) {
        let outcome =
            fails(job, &format!("outside:{caller}"), Some(1), "on rank 1 named 8 bytes at 0x");
        assert_says(outcome.stderr(1), "outside the symmetric heap, which is 0x");
        assert_eq!(outcome.stderr(1).contains("a kernel"), caller == "kernel");
    }
}

#[test]
fn a_rank_that_does_not_exist() {
    for (caller, job) in CALLERS.into_iter().zip([on_a_gpu(2), on_a_gpu(2), apart(2)]) {
        fails(
            job,
            &format!("bad_rank:{caller}"),
            Some(1),
            "on rank 1 named rank 2, but the ranks are 0 to 1",
        );
    }
}

#[test]
fn a_misaligned_atomic() {
    for caller in ["host", "kernel"] {
        fails(on_a_gpu(2), &format!("misaligned:{caller}"), Some(1), "which is not aligned");
    }
}

#[test]
fn a_peer_that_is_killed() {
    for caller in CALLERS {
        for job in [on_a_gpu(2), apart(3)] {
            fails(job, &format!("killed:{caller}"), None, "rank 1 is gone");
        }
    }
}

#[test]
fn a_peer_whose_kernel_has_crashed() {
    for (caller, job) in CALLERS.into_iter().zip([on_a_gpu(2), on_a_gpu(2), apart(2)]) {
        fails(job, &format!("crashed:{caller}"), Some(1), "a kernel on rank 1 has crashed");
    }
}

#[test]
fn a_buffer_on_another_gpu() {
    for caller in ["host", "stream"] {
        let job = nvshmem::prepare(Job::new(2), Some("gpus=2")).env("BYWAY_PATHS", "tcp,staged");
        fails(job, &format!("foreign:{caller}"), Some(1), "on rank 1 gave a buffer on GPU 0");
    }
}

#[test]
fn a_peer_that_exits_while_a_kernel_waits() {
    fails(
        on_a_gpu(2),
        "exited:kernel",
        Some(0),
        "rank 1 is gone: it has exited, and a kernel on rank 0",
    );
}

#[test]
fn a_peer_that_exits_while_a_stream_waits() {
    fails(on_a_gpu(2), "exited:stream", Some(0), "rank 1 has not come to it");
}

#[test]
fn a_wait_that_outlasts_the_timeout() {
    for caller in CALLERS {
        // Only the waiter has it, and no start takes that long.
        let job = on_a_gpu(2).rank_env(0, "BYWAY_TIMEOUT", "10");
        fails(
            job,
            &format!("stuck:{caller}"),
            Some(1),
            "has waited for too long: BYWAY_TIMEOUT is 10s",
        );
    }
}

#[test]
fn ranks_that_disagree() {
    let asks = "rank 0 asks for 64 bytes aligned to 1, and rank 1 for 65 bytes";
    fails(on_a_gpu(2), "mismatch", Some(1), asks);
    let job = on_a_gpu(2).rank_env(1, "NVSHMEM_SYMMETRIC_SIZE", "1k");
    fails(job, "words", Some(1), "a heap of 16777216 bytes, and rank 1 for a heap of 1024 bytes");
    let job = on_a_gpu(1).env("NVSHMEM_SYMMETRIC_SIZE", "much");
    fails(job, "words", None, "NVSHMEM_SYMMETRIC_SIZE is \"much\": it must be a number");
}

#[test]
fn a_global_exit_gives_every_rank_its_status() {
    for scene in ["global_exit:host", "global_exit:kernel"] {
        let outcome = on_a_gpu(3).run(|_| assert_eq!(nvshmem::play(&[scene]), Some(7)));
        assert_eq!(outcome.warnings(), [""; 0]);
    }
}

#[test]
fn a_program_may_exit_without_finalizing() {
    assert_eq!(play(on_a_gpu(3), &["unfinalized"]).warnings(), [""; 0]);
    let outcome = play(apart(3), &["unfinalized"]);
    assert!(outcome.warnings().iter().all(|it| it.contains("pinned host memory")));
}
