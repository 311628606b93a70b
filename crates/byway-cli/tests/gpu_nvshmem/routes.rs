//! The whole interface, over each way in which heaps can be joined.

use byway_harness::hosts::{Hosts, Network};
use byway_harness::{Job, Outcome, nvshmem};

use crate::*;

const IN_HOST_MEMORY: &str = "the symmetric heap is in pinned host memory";

/// Asserts how many heaps rank 0 has mapped, and what was said of where they are.
#[track_caller]
fn conform(job: Job, mapped: usize, why_in_host_memory: Option<&str>) -> Outcome {
    // The longer fills a peer's window, and a lap of the kernels' queue.
    let transfers = if byway_harness::full() { "transfers:5500003" } else { "transfers:600003" };
    let scenes = [
        "allocation",
        "mapping",
        "words",
        "stores",
        transfers,
        "order",
        "signals",
        "barriers",
        "two_streams",
        "whole_gpu",
        "flood",
        "contention",
        "collectives",
        "teams",
    ];
    let outcome = play(job, &scenes);
    assert_says(outcome.stderr(0), &format!("maps {mapped},"));
    assert_says(outcome.stderr(0), "exhausted: 16777217 bytes were asked for");
    let warning = outcome.warnings().into_iter().find(|it| it.contains(IN_HOST_MEMORY));
    assert_eq!(warning.is_some(), why_in_host_memory.is_some(), "{warning:?}");
    assert_says(warning.unwrap_or_default(), why_in_host_memory.unwrap_or_default());
    outcome
}

fn scripted(size: usize, script: &str) -> Job {
    nvshmem::prepare(Job::new(size), Some(script))
}

#[test]
fn on_one_gpu_by_cuda_ipc() {
    let outcome = conform(on_a_gpu(3), 3, None);
    assert_says(outcome.stderr(2), "is 2 of 3 on its node");
    if !byway_harness::standin::real_gpu() {
        assert_says(outcome.stderr(0), "the stores took 0 kernels");
    }
}

#[test]
fn by_tcp_alone() {
    conform(apart(3), 1, Some("have no direct path"));
}

#[test]
fn in_shared_host_memory() {
    conform(on_a_gpu(2).env("BYWAY_PATHS", "^cuda-ipc"), 2, Some("ranks"));
}

#[test]
fn between_gpus_whose_atomics_do_not_exclude_each_other() {
    conform(scripted(2, "gpus=2"), 2, None);
}

#[test]
fn between_gpus_whose_atomics_do() {
    play(scripted(2, "gpus=2;peer-atomics=true"), &["words", "contention"]);
}

#[test]
fn on_two_hosts_with_two_ranks_each() {
    if !skips_on_a_card() {
        let outcome = conform(on_a_gpu(4).on(Hosts::new(2, 1)), 2, Some("have no direct path"));
        assert_says(outcome.stderr(3), "is 1 of 2 on its node");
    }
}

#[test]
fn alone_and_without_a_launcher() {
    let job = on_a_gpu(1).env_remove("RANK").env_remove("WORLD_SIZE");
    let outcome = play(job, &["mapping", "words", "barriers", "collectives"]);
    assert_eq!(outcome.warnings(), [""; 0]);
}

#[test]
fn whatever_keeps_a_heap_off_its_gpu_costs_only_speed() {
    for (job, mapped, why) in [
        (scripted(3, "gpus=3;peers=0-1"), 3, "direct path"),
        (
            scripted(2, "gpus=2;peer-kernel-writes-corrupt-above=4096"),
            2,
            "ranks 0 and 1|ranks 1 and 0",
        ),
        (scripted(2, "memory=268435456").env("NVSHMEM_SYMMETRIC_SIZE", "256M"), 2, "no room"),
        (on_a_gpu(2).rank_env(1, "NVSHMEM_DISABLE_P2P", "1"), 1, "turned off"),
    ] {
        let outcome = play(job, &["mapping", "signals"]);
        assert_says(outcome.stderr(0), &format!("maps {mapped},"));
        let warnings = outcome.warnings();
        let said: Vec<_> = warnings.iter().filter(|it| it.contains(IN_HOST_MEMORY)).collect();
        assert!(said.len() == 1 && why.split('|').any(|it| said[0].contains(it)), "{warnings:?}");
    }
}

#[test]
fn a_job_starts_again_from_a_unique_id() {
    play(on_a_gpu(3), &["barriers", "restart", "barriers"]);
}

#[test]
fn contended_atomics_count_once_when_links_are_cut_and_reset() {
    if skips_on_a_card() {
        return;
    }
    let outcome = on_a_gpu(3).on(Hosts::new(2, 2)).run(|rank| {
        let network = Network::of(rank);
        let reset = || assert!(network.reset(0, 0) + network.reset(0, 1) > 0);
        let cut = |link| {
            network.drop_packets(1, link);
        };
        // Whichever link it has been using, one of these strikes it.
        let swap = || {
            network.pass_packets(1, 0);
            cut(1);
        };
        nvshmem::contend_under(rank, &[&reset, &|| cut(0), &swap]);
    });
    assert!(outcome.warnings().iter().any(|it| it.contains("lost the link")));
}
