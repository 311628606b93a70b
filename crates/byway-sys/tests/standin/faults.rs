//! Each item of the script strikes where it should, and nowhere else.

use std::thread;

use byway_harness::standin::{counters, fail_from_now, hold_copy, release_copy};
use byway_harness::{pattern, wait_until};
use byway_sys::cuda;

use crate::common::*;

#[test]
fn only_listed_peers_map_each_other() {
    let job = scripted(4, "gpus=4;peers=0-2,1-3");
    // Each rank sees only its own GPU, as under a batch scheduler.
    let job = (0..4).fold(job, |job, i| job.rank_env(i, "CUDA_VISIBLE_DEVICES", i.to_string()));
    job.run(|rank| {
        let (own, gpu) = (rank.index(), primary(0));
        let memory = filled(gpu, own as u64, 4096);
        publish_handle(rank, "handle", gpu.export(memory.address()).unwrap());
        for peer in (0..4).filter(|peer| *peer != own) {
            let mapping = gpu.import(&fetch_handle(rank, peer, "handle"));
            if peer % 2 == own % 2 {
                pattern::check(peer as u64, &contents_at(gpu, mapping.unwrap().address(), 4096));
            } else {
                let text = mapping.unwrap_err().to_string();
                assert_eq!(text, "cuIpcOpenMemHandle returned 217 (peer access unsupported)");
            }
        }
        assert_eq!(counters().peer_copies, 1);
        rank.barrier();
    });
}

#[test]
fn only_listed_peers_enable_access_within_a_process() {
    scripted(1, "gpus=4;peers=0-2,1-3").run(|_| {
        let codes = [0, 1, 2, 2].map(|peer| code(primary(0).enable_peer(primary(peer))));
        assert_eq!(codes, [0, 217, 0, 0]);
        let can =
            [0, 1, 2, 3].map(|peer| raw::output(|can| raw::cuDeviceCanAccessPeer(can, 3, peer)));
        assert_eq!(can, [0, 1, 0, 0]);
        let memory = filled(primary(1), 1, 4096);
        pattern::check(1, &contents_at(primary(0), memory.address(), 4096));
    });
}

#[test]
fn only_large_peer_copies_are_corrupted() {
    scripted(2, "gpus=2;peer-corrupt-above=1048576").run(|rank| {
        let (own, other) = (primary(rank.index()), primary(1 - rank.index()));
        let memory = filled(own, 1, MIB + 1);
        publish_handle(rank, "handle", own.export(memory.address()).unwrap());
        let mapping = own.import(&fetch_handle(rank, 1 - rank.index(), "handle")).unwrap();
        rank.barrier();

        let damage = |to, from, len| pattern::first_difference(1, 0, &contents_at(to, from, len));
        assert_eq!(damage(own, memory.address(), MIB + 1), None);
        for (to, from) in [(own, mapping.address()), (other, memory.address())] {
            assert_eq!(damage(to, from, MIB), None);
            assert_eq!(damage(to, from, MIB + 1), Some(MIB));
        }
        assert_eq!((counters().peer_copies, counters().corrupted_copies), (4, 2));
    });
}

#[test]
fn a_stuck_peer_copy_blocks_a_free_but_not_other_copies() {
    scripted(1, "gpus=2;peer-copies-hang").run(|_| {
        let gpu = primary(0);
        let (from, to) = (filled(gpu, 1, 8), filled(primary(1), 2, 8));
        let (stream, event) = (gpu.stream().unwrap(), gpu.event().unwrap());
        enqueue(&stream, to.address(), from.address(), 8).unwrap();
        stream.record(&event).unwrap();
        wait_until("the copy to stick", || counters().stuck_copies == 1);
        pattern::check(2, &contents(&to));

        let freeing = thread::spawn(move || drop(from));
        linger();
        assert!(!freeing.is_finished() && !event.is_done().unwrap());
        gpu.wedge();
    });
}

#[test]
fn a_delayed_peer_copy_leaves_stale_data_meanwhile() {
    scripted(1, "gpus=2;peer-copy-delay-ms=3600000").run(|_| {
        let gpu = primary(0);
        let (from, to, stream) =
            (filled(gpu, 1, 8), filled(primary(1), 2, 8), gpu.stream().unwrap());
        enqueue(&stream, to.address(), from.address(), 8).unwrap();
        wait_until("the copy to start", || counters().peer_copies == 1);
        linger();
        pattern::check(2, &contents(&to));
        gpu.wedge();
    });
    scripted(1, "gpus=2;peer-copy-delay-ms=20").run(|_| {
        pattern::check(1, &contents_at(primary(1), filled(primary(0), 1, 8).address(), 8));
    });
}

#[test]
fn a_held_copy_stalls_its_stream_until_it_is_released() {
    scripted(1, "").run(|_| {
        let gpu = primary(0);
        let (from, targets) = (filled(gpu, 1, 8), [(); 3].map(|()| filled(gpu, 2, 8)));
        let stream = gpu.stream().unwrap();
        hold_copy(1);
        targets.iter().for_each(|to| enqueue(&stream, to.address(), from.address(), 8).unwrap());
        wait_until("the copy to be held", || counters().stuck_copies == 1);
        linger();
        targets.iter().zip([1, 2, 2]).for_each(|(to, seed)| pattern::check(seed, &contents(to)));
        release_copy();
        stream.synchronize().unwrap();
        targets.iter().for_each(|to| pattern::check(1, &contents(to)));
    });
}

#[test]
fn an_export_fails_for_one_size() {
    scripted(1, "export-fails-for-size=1000").run(|_| {
        let gpu = primary(0);
        let codes =
            [999, 1000, 1001].map(|len| code(gpu.export(gpu.alloc(len).unwrap().address())));
        assert_eq!((codes, counters().failed_exports), ([0, 1, 0], 1));
    });
}

#[test]
fn memory_runs_out_per_gpu_and_comes_back() {
    scripted(1, "gpus=2;memory=3145728").run(|_| {
        let gpu = primary(0);
        let held = gpu.alloc(2 * MIB).unwrap();
        assert_eq!(gpu.memory_info().unwrap(), (MIB, 3 * MIB));
        let len = MIB + 1;
        let kinds =
            [gpu.alloc(len), gpu.alloc_pool(len), gpu.alloc_vmm(len), gpu.alloc_managed(len)];
        assert_eq!(kinds.map(code), [2; 4]);
        assert_eq!(code(primary(1).alloc(3 * MIB)), 0);
        drop(held);
        assert_eq!(code(gpu.alloc(3 * MIB)), 0);
    });
}

#[test]
fn initialisation_fails() {
    scripted(1, "init-fails=802").run(|_| {
        for _ in 0..2 {
            let error = cuda::driver().unwrap_err();
            assert_eq!(error.to_string(), "cuInit returned 802 (system not ready)");
        }
        assert_eq!(counters().failed_calls, 1);
        assert_eq!(raw::cuDeviceGetCount(&mut 0), 3);
    });
}

#[test]
fn a_named_call_fails_after_a_count() {
    scripted(1, "fail=cuMemAlloc:999:after 2 calls").run(|_| {
        assert_eq!([(); 4].map(|()| code(primary(0).alloc(8))), [0, 0, 999, 999]);
        assert_eq!(counters().failed_calls, 2);
    });
}

#[test]
fn a_named_call_fails_from_a_chosen_moment() {
    scripted(1, "").run(|_| {
        assert_eq!(code(primary(0).alloc(8)), 0);
        fail_from_now("cuMemAlloc", 2);
        assert_eq!([code(primary(0).alloc(8)), code(primary(0).alloc_pool(8))], [2, 0]);
    });
}

#[test]
fn a_failed_step_of_a_vmm_allocation_leaks_nothing() {
    for step in ["cuMemCreate", "cuMemAddressReserve", "cuMemMap", "cuMemSetAccess"] {
        scripted(1, &format!("fail={step}:2")).run(|_| {
            assert_eq!(primary(0).alloc_vmm(MIB).unwrap_err().call, step);
            assert_eq!(counters().live_allocations, 0);
        });
    }
}
