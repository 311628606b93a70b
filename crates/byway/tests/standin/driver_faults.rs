//! A driver that lacks a symbol, fails a call or runs out of memory.

use byway::{ErrorKind, Memory, Path, RawBuffer, Verdict, World};
use byway_harness::standin::{counters, library_dir_without};
use byway_harness::wait_until;
use byway_sys::cuda::{self, GpuMemory};

use crate::support::tensor::Place::{Gpu, Host, Pool};
use crate::support::tensor::Tensor;
use crate::support::*;

#[test]
fn a_driver_without_an_ipc_symbol_stages() {
    for symbol in ["cuIpcGetMemHandle", "cuIpcOpenMemHandle"] {
        let job = standin_job(2, "").env("LD_LIBRARY_PATH", library_dir_without(symbol));
        let outcome = job.run(|rank| {
            let (world, peer) = (join(), 1 - rank.index());
            assert_eq!(exchange(&world, peer, Gpu(0), LARGE), [Path::Staged; 2]);
            let route = route(&world, peer, Memory::Gpu);
            assert_degraded(&route, Path::CudaIpc, Some("driver-too-old"), symbol);
            rank.barrier();
        });
        assert_one_warning(&outcome, symbol);
    }
}

/// Rank 1 has no usable driver. Both ranks can learn why, and host memory still moves.
fn assert_only_gpu_paths_are_lost(world: &World, cause: &str, evidence: &str) {
    let peer = 1 - world.rank();
    assert_eq!(cuda::driver().is_ok(), world.rank() == 0);
    let route = world.prove_gpus(peer, 0, 0).unwrap();
    for path in [Path::CudaIpc, Path::Staged] {
        let refusal = refusal(&route, path);
        assert!(refusal.cause == Some(cause) && refusal.evidence.contains(evidence), "{route}");
    }
    if world.rank() == 1 {
        // SAFETY: with no driver, nothing can touch the address.
        let buffer = unsafe { RawBuffer::gpu(0x7000_0000, 8) };
        assert_mentions(&assert_fails(world.send(&buffer, peer, 1), ErrorKind::Gpu), evidence);
    }
    assert_eq!(exchange(world, peer, Host, LARGE), [Path::Cma; 2]);
    assert_eq!(exchange(world, peer, [Gpu(0), Host][world.rank()], LARGE), [Path::Staged; 2]);
}

#[test]
fn a_driver_without_a_core_symbol_costs_only_gpu_paths() {
    let job =
        standin_job(2, "").rank_env(1, "LD_LIBRARY_PATH", library_dir_without("cuMemcpyAsync"));
    job.run(|_| assert_only_gpu_paths_are_lost(&join(), "driver-too-old", "cuMemcpyAsync"));
}

#[test]
fn a_failing_cu_init_costs_only_gpu_paths() {
    let job = standin_job(2, "").rank_env(1, "STANDIN_CUDA", "init-fails=802");
    job.run(|_| assert_only_gpu_paths_are_lost(&join(), "fabric-manager", "802"));
}

#[test]
fn one_unexportable_buffer_is_no_degradation() {
    let script = format!("export-fails-for-size={}", Tensor::allocation_len(LARGE));
    let outcome = standin_job(2, &script).env("BYWAY_STRICT", "1").run(|rank| {
        let (world, peer) = (join(), 1 - rank.index());
        for len in [MIB, LARGE, 2 * MIB] {
            let before = counters().failed_exports;
            assert_eq!(exchange(&world, peer, Gpu(0), len), [Path::CudaIpc; 2]);
            let failed = total(rank, &format!("failed-{len}"), counters().failed_exports - before);
            assert_eq!(failed > 0, len == LARGE);
        }
        let route = route(&world, peer, Memory::Gpu);
        assert_whole(&route);
        rank.barrier();
    });
    assert_no_warning(&outcome);
}

#[test]
fn a_mapping_that_fails_after_the_proof_moves_the_pair_to_staged() {
    let outcome = standin_job(2, "fail=cuIpcOpenMemHandle_v2:217:after 8").run(|rank| {
        let (world, peer) = (join(), 1 - rank.index());
        let paths: Vec<_> = (0..12).map(|_| exchange(&world, peer, Gpu(0), MIB)).collect();
        assert_eq!([paths[0], paths[11]], [[Path::CudaIpc; 2], [Path::Staged; 2]]);
        assert!(total(rank, "failed", counters().failed_calls) > 0);
        wait_until("both ends to know", || route(&world, peer, Memory::Gpu).degraded);
        let route = route(&world, peer, Memory::Gpu);
        assert_degraded(&route, Path::CudaIpc, Some("p2p-refused"), "217");
        assert_eq!(refusal(&route, Path::CudaIpc).verdict, Verdict::Died);
        rank.barrier();
    });
    assert_one_warning(&outcome, "217");
}

const SMALL_GPU: &str = "memory=268435456";

#[test]
fn cuda_ipc_is_taken_up_again_after_a_passing_fault() {
    let outcome = standin_job(2, "fail=cuIpcOpenMemHandle_v2:217:8,1 times").run(|rank| {
        let (world, peer, mut round) = (join(), 1 - rank.index(), 0);
        for path in [Path::CudaIpc, Path::Staged, Path::CudaIpc] {
            byway_harness::wait_until("the pair to change its path", || {
                round += 1;
                let used = exchange(&world, peer, Gpu(0), MIB) == [path; 2];
                total(rank, &format!("round-{round}"), used.into()) == 2
            });
        }
        assert!(!route(&world, peer, Memory::Gpu).degraded);
    });
    assert_one_warning(&outcome, "217");
}

fn take_all_gpu_memory() -> Vec<GpuMemory> {
    let sizes = (0..=28).rev().map(|bits| 1 << bits);
    let taken = sizes.flat_map(|len| std::iter::from_fn(move || gpu(0).alloc(len).ok())).collect();
    assert_eq!(gpu(0).alloc(1).err().map(|error| error.code), Some(2));
    taken
}

#[test]
fn a_gpu_that_is_full_before_the_proof_stages() {
    let outcome = standin_job(2, SMALL_GPU).run(|rank| {
        let (world, peer) = (join(), 1 - rank.index());
        let [out, into] = [(); 2].map(|()| Tensor::blank(Gpu(0), LARGE));
        let _rest = take_all_gpu_memory();
        rank.barrier();
        assert_eq!(exchange_between(&world, peer, &out, &into), [Path::Staged; 2]);
        let route = route(&world, peer, Memory::Gpu);
        assert_degraded(&route, Path::CudaIpc, Some("gpu-out-of-memory"), "cuMemAlloc");
        rank.barrier();
    });
    assert_one_warning(&outcome, "cuMemAlloc");
}

#[test]
fn a_gpu_that_fills_later_stages_only_what_needs_a_bounce_buffer() {
    standin_job(2, SMALL_GPU).run(|rank| {
        let (world, peer) = (join(), 1 - rank.index());
        let [out, into] = [(); 2].map(|()| Tensor::blank(Gpu(0), LARGE));
        let [pool_out, pool_into] = [(); 2].map(|()| Tensor::blank(Pool(0), LARGE));
        assert_eq!(exchange_between(&world, peer, &out, &into), [Path::CudaIpc; 2]);
        let _rest = take_all_gpu_memory();
        rank.barrier();
        assert_eq!(exchange_between(&world, peer, &pool_out, &pool_into), [Path::Staged; 2]);
        assert_eq!(exchange_between(&world, peer, &out, &into), [Path::CudaIpc; 2]);
    });
}
