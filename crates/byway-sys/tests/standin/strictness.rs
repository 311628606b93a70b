//! Misuse that the stand-in always catches, and what it asks of the machine.

use std::time::Duration;

use byway_harness::seccomp::{self, Call};
use byway_harness::standin::counters;
use byway_harness::{End, Isolation, pattern};

use crate::common::*;

#[test]
fn a_copy_from_freed_memory_breaks_its_context() {
    scripted(1, "gpus=2").run(|_| {
        let (gpu, to) = (primary(0), primary(0).alloc(8).unwrap());
        let freed = gpu.alloc(8).unwrap().address();
        assert_eq!(code(copy(gpu, to.address(), freed, 8)), 700);
        assert_eq!(code(gpu.alloc(8)), 700);
        assert_eq!(code(primary(1).alloc(8)), 0);
    });
}

#[test]
fn memory_freed_under_a_pending_copy_breaks_its_context() {
    scripted(1, "").run(|_| {
        let gpu = primary(0);
        let (to, from) = (gpu.alloc_pool(8).unwrap(), gpu.alloc(8).unwrap());
        let (parked, address) = (Parked::new(), to.address());
        assert_eq!(raw::cuMemcpyAsync(address, from.address(), 8, parked.stream), 0);
        drop(to);
        let successor = gpu.alloc(8).unwrap();
        assert_eq!(successor.address(), address);
        parked.release();
        assert_eq!(raw::cuStreamSynchronize(parked.stream), 700);
    });
}

#[test]
fn work_needs_a_live_stream_of_the_current_context() {
    scripted(1, "gpus=2").run(|_| {
        let context = raw::enter_primary(0);
        let (memory, stream) = (raw::alloc(16), raw::stream());
        let copy_on = |stream| raw::cuMemcpyAsync(memory, memory + 8, 8, stream);
        assert_eq!(copy_on(stream), 0);
        raw::enter_primary(1);
        assert_eq!(copy_on(stream), 400);
        assert_eq!(raw::cuCtxSetCurrent(0), 0);
        assert_eq!(copy_on(stream), 201);
        assert_eq!(raw::cuCtxSetCurrent(context), 0);
        assert_eq!(raw::cuStreamDestroy_v2(stream), 0);
        assert_eq!((copy_on(stream), raw::cuEventQuery(stream)), (400, 400));
    });
}

#[test]
fn ten_thousand_buffers_can_be_live_or_exported_in_turn() {
    scripted(1, "").run(|_| {
        let gpu = primary(0);
        let buffers: Vec<_> = (0..10_000).map(|_| gpu.alloc(4096).unwrap()).collect();
        assert_eq!(counters().live_allocations, 10_000);
        for buffer in buffers {
            gpu.export(buffer.address()).unwrap();
        }
        assert_eq!(counters().live_allocations, 0);
    });
}

#[test]
fn sharing_needs_no_file_and_no_common_namespace() {
    let isolations = [Isolation::Pids, Isolation::Network, Isolation::ReadOnlyDevShm];
    isolations.into_iter().fold(scripted(2, ""), |job, how| job.isolate(how)).run(|rank| {
        seccomp::deny(&[Call::MemfdCreate]);
        let (gpu, peer) = (primary(0), 1 - rank.index());
        let memory = filled(gpu, rank.index() as u64, 4096);
        publish_handle(rank, "handle", gpu.export(memory.address()).unwrap());
        let mapping = gpu.import(&fetch_handle(rank, peer, "handle")).unwrap();
        pattern::check(peer as u64, &contents_at(gpu, mapping.address(), 4096));
        rank.barrier();
    });
}

#[test]
fn a_killed_exporter_leaves_no_segment() {
    let segments_of = |pid: i32| {
        let table = std::fs::read_to_string("/proc/sysvipc/shm").unwrap();
        let creator = |line: &str| line.split_whitespace().nth(4)?.parse().ok();
        table.lines().filter(|line| creator(line) == Some(pid)).count()
    };
    scripted(2, "").expect_end(0, End::Killed).run(|rank| {
        let memory = primary(0).alloc(MIB).unwrap();
        primary(0).export(memory.address()).unwrap();
        rank.barrier();
        if rank.index() == 0 {
            rank.fetch::<String>(1, "never");
        }
        assert_ne!(segments_of(rank.pid(0)), 0);
        rank.kill(0);
        byway_harness::wait_until("the segments to go", || segments_of(rank.pid(0)) == 0);
    });
}

#[test]
fn an_idle_stream_sleeps() {
    // The state and the number of context switches of the stream's thread.
    let worker = || {
        let status =
            |task: std::fs::DirEntry| std::fs::read_to_string(task.path().join("status")).ok();
        let mut all = std::fs::read_dir("/proc/self/task").unwrap().flatten().filter_map(status);
        let status = all.find(|status| status.contains("standin-stream")).unwrap();
        let wanted = |line: &&str| line.starts_with("State") || line.contains("ctxt_switches");
        status.lines().filter(wanted).collect::<String>()
    };
    scripted(1, "").run(|_| {
        let (memory, stream) = (primary(0).alloc(16).unwrap(), primary(0).stream().unwrap());
        enqueue(&stream, memory.address(), memory.address() + 8, 8).unwrap();
        stream.synchronize().unwrap();
        byway_harness::wait_until("the stream's thread to sleep undisturbed", || {
            let before = worker();
            std::thread::sleep(Duration::from_millis(500));
            before.contains("sleeping") && worker() == before
        });
    });
}
