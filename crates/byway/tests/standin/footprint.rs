//! What byway takes from the driver, which only the stand-in can count.

use byway::Path;
use byway_harness::standin::{Counters, counters};
use byway_harness::wait_until;

use crate::support::tensor::Place::{Gpu, Host, Pool};
use crate::support::tensor::Tensor;
use crate::support::*;

#[test]
fn a_job_that_moves_only_host_memory_creates_no_context() {
    standin_job(2, "gpus=2").env("BYWAY_STRICT", "1").run(|rank| {
        let world = join();
        for len in [8, LARGE] {
            exchange(&world, 1 - rank.index(), Host, len);
        }
        assert_eq!(counters(), Counters::default());
        gpu(1);
        assert_eq!(counters().contexts, [1], "the stand-in was there to be used");
    });
}

#[test]
fn a_host_rank_creates_no_context_for_a_gpu_peer() {
    standin_job(2, "gpus=2").run(|rank| {
        let (world, place) = (join(), [Host, Gpu(1)][rank.index()]);
        assert_eq!(exchange(&world, 1 - rank.index(), place, LARGE), [Path::Staged; 2]);
        assert_eq!(counters().contexts, [&[][..], &[1]][rank.index()]);
    });
}

#[test]
fn staging_memory_does_not_grow_with_the_message() {
    for paths in ["shm", "tcp"] {
        standin_job(2, "").env("BYWAY_PATHS", paths).run(|rank| {
            let world = join();
            let pinned = [64 * MIB, 192 * MIB].map(|len| {
                assert_eq!(exchange(&world, 1 - rank.index(), Gpu(0), len), [Path::Staged; 2]);
                counters().pinned_bytes
            });
            assert_eq!(pinned, [16 * MIB; 2]);
            // A rank unpins its rings when its peer leaves.
            rank.barrier();
        });
    }
}

#[test]
fn a_bounce_buffer_stops_growing() {
    for (peer_gpu, bound) in [(0, 128 * MIB), (1, 16 * MIB)] {
        standin_job(2, "gpus=2").env("BYWAY_PATHS", "cuda-ipc").run(|rank| {
            let (world, own) = (join(), [0, peer_gpu][rank.index()]);
            let len = 2 * bound + 1;
            assert_eq!(exchange(&world, 1 - rank.index(), Pool(own), len), [Path::CudaIpc; 2]);
            wait_until("only the bounce buffer to be left", || {
                let (free, total) = gpu(own).memory_info().unwrap();
                total - free == bound
            });
            rank.barrier();
        });
    }
}

#[test]
fn only_the_most_recent_of_many_live_buffers_stay_mapped() {
    standin_job(2, "").run(|rank| {
        let world = join_and_prove(rank);
        let tensors: Vec<_> = (0..300).map(|_| Tensor::blank(Gpu(0), 8)).collect();
        // The second pass maps again what the first had let go.
        for (seed, tensor) in (0..).zip(tensors.iter().chain(&tensors)) {
            if rank.index() == 1 {
                tensor.fill(seed);
                world.send(&tensor.raw(), 0, 1).unwrap();
            } else {
                let status = world.recv(&mut tensor.raw(), 1, 1).unwrap();
                assert_eq!(status.path, Some(Path::CudaIpc));
                tensor.check(seed);
            }
        }
        let kept = [256, 0][rank.index()];
        wait_until("the oldest mappings to close", || counters().open_ipc_mappings == kept);
        rank.barrier();
    });
}

#[test]
fn closed_worlds_give_everything_back() {
    standin_job(2, "").run(|rank| {
        let one_world = || {
            let world = join();
            for place in [Gpu(0), Pool(0), [Host, Gpu(0)][rank.index()]] {
                exchange(&world, 1 - rank.index(), place, LARGE);
            }
        };
        one_world();
        // The context keeps a stream for the test's own reads and writes.
        let streams = counters().streams;
        (0..3).for_each(|_| one_world());
        let left = counters();
        let held = [left.open_ipc_mappings, left.live_allocations, left.pinned_bytes, left.events];
        assert_eq!((held, left.streams), ([0; 4], streams), "{left:?}");
    });
}
