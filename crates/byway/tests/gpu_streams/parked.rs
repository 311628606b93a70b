//! Whatever a rank does while its stream is parked for a late rank, the calls finish.

use std::thread;

use byway::{Group, front};
use byway_harness::cuda::{self as user, Affine, Flag, Kernel, Stream};
use byway_harness::{Job, wait_until};

use crate::case::Case;
use crate::setup::*;
use crate::support::tensor::Place::Gpu;
use crate::support::tensor::Tensor;
use crate::support::*;
use crate::workload::{Workload, finish, on};

#[derive(Clone, Copy, Debug)]
enum Meanwhile {
    Nothing,
    Synchronize,
    Allocate,
    AllocateHost,
    Free,
    FreeHost,
    FirstLaunch,
    PageableCopy,
    ManyLaunches,
    ManyParkedStreams,
}

use Meanwhile::*;

fn survive(group: &Group, stream: &Stream, meanwhile: Meanwhile, late: usize) {
    eprintln!("{meanwhile:?}, with rank {late} late");
    let (kernel, flag) = (Kernel::load(), Flag::lowered());
    let (mut device, mut host) = (vec![user::alloc(4 * MIB)], vec![user::alloc_host(4096)]);
    // A new buffer, which the peers are asked to map while the streams are parked.
    let workload = Workload::new(
        group,
        Gpu(0),
        &[Case::brief(70_001), Case::brief(3), Case::brief(9)].concat(),
    );
    if group.rank() == late {
        (1..group.size()).for_each(|_| _ = group.recv(&mut [0u8; 0], None, 0).unwrap());
        linger();
        workload.enqueue(group, stream);
    } else {
        workload.enqueue(group, stream);
        assert!(!stream.is_idle());
        group.send(&[0u8; 0], late, 0).unwrap();
    }
    let (add, mut others) = (Affine::add(device[0], 1, 1), Vec::new());
    // SAFETY: the host never uses the memory.
    let free_host = |start| unsafe { user::free_host(start) };
    match meanwhile {
        Nothing => {}
        Synchronize => user::synchronize(),
        Allocate => device.push(user::alloc(4 * MIB)),
        AllocateHost => host.push(user::alloc_host(4096)),
        Free => device.drain(..).for_each(user::free),
        FreeHost => host.drain(..).for_each(free_host),
        FirstLaunch => Kernel::load().launch(stream, add),
        PageableCopy => drop(stream.download(device[0], MIB)),
        ManyLaunches => (0..5000).for_each(|_| kernel.launch(stream, add)),
        ManyParkedStreams => {
            others.resize_with(64, Stream::non_blocking);
            // A free by byway may begin once the calls have ended, and would hold up this thread.
            thread::scope(|scope| {
                scope.spawn(|| {
                    wait_until("the calls to end", || !front::is_enqueued(group, true));
                    flag.raise();
                });
                others.iter().for_each(|other| other.park(flag));
            });
        }
    }
    finish(group, stream);
    flag.raise();
    user::synchronize();
    workload.verify();
    device.into_iter().for_each(user::free);
    host.into_iter().for_each(free_host);
    group.barrier().unwrap();
}

fn survive_all(job: Job, rows: &[Meanwhile]) {
    in_each_group(job, &[2, 4], |group, stream| {
        Workload::new(group, Gpu(0), &Case::brief(1)).run(group, stream);
        for (nth, &meanwhile) in rows.iter().enumerate() {
            // On a shared GPU rank 0 does the work, so it takes turns at being the late one.
            let late = if (nth + group.size() / 2) % 2 == 0 { 0 } else { group.size() - 1 };
            survive(group, stream, meanwhile, late);
        }
    });
}

#[test]
fn through_calls_that_block_no_other_thread() {
    survive_all(gpu_job(4), &[Nothing, Synchronize, Allocate, AllocateHost]);
}

#[test]
fn through_calls_that_block_other_threads() {
    survive_all(gpu_job(4), &[Free, FreeHost, FirstLaunch, PageableCopy, ManyParkedStreams]);
}

#[test]
fn through_a_full_queue() {
    survive_all(gpu_job(4), &[ManyLaunches]);
}

#[test]
fn with_one_connection() {
    survive_all(gpu_job(4).env("CUDA_DEVICE_MAX_CONNECTIONS", "1"), &[Nothing, Free]);
}

/// With one connection, a kernel of the pair's set-up would wait behind rank 0's all-reduce.
#[test]
fn through_the_set_up_of_a_relayed_pair() {
    gpu_job(2).env("CUDA_DEVICE_MAX_CONNECTIONS", "1").run(|rank| {
        user::enter(0);
        let (world, stream) = (join_by(TCP), Stream::non_blocking());
        let workload = warmed(&world, &stream, Gpu(0), &Case::collectives(4099)[..2]);
        let (on, message) = (on(&world, &stream), Tensor::filled(Gpu(0), rank.index() as u64, 64));
        if rank.index() == 0 {
            workload.enqueue(&world, &stream);
            on.recv(message.raw(), 1, 0).unwrap();
        } else {
            on.send(message.raw(), 0, 0).unwrap();
            workload.enqueue(&world, &stream);
        }
        finish(&world, &stream);
        message.check(1);
    });
}
