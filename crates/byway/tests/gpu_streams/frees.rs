//! Frees wait for every stream, and hold up other driver calls meanwhile.

use std::thread;
use std::time::Duration;

use byway::{Element, Reduction, front};
use byway_harness::cuda::{self as user, Stream};
use byway_harness::standin::counters;
use byway_harness::wait_until;

use crate::case::Case;
use crate::setup::*;
use crate::support::tensor::Place::{Gpu, Host};
use crate::support::tensor::Tensor;
use crate::support::*;
use crate::workload::{Workload, finish, on};

/// Rank 0's free waits for its stream, and that for chunks which its engine has to relay.
#[test]
fn a_gpu_message_that_meets_a_programs_free_does_not_stop_the_engine() {
    gpu_job(2).run(|rank| {
        user::enter(0);
        let (world, stream) =
            (join_with_timeout(TCP, Duration::from_secs(20)), Stream::non_blocking());
        warmed(&world, &stream, Gpu(0), &Case::collectives(4099));
        exchange(&world, 1 - rank.index(), Gpu(0), MIB);
        for (from, len) in [(Host, 100), (Gpu(0), MIB)] {
            let workload = Workload::new(&world, Gpu(0), &Case::collectives(4099)[..2]);
            if rank.index() == 0 {
                let (into, freed) = (Tensor::blank(Gpu(0), len), user::alloc(4 * MIB));
                let mut receive = world.irecv(into.raw(), 1, 0);
                workload.enqueue(&world, &stream);
                rank.barrier();
                user::free(freed);
                receive.wait().unwrap();
                into.check(5);
            } else {
                let data = Tensor::filled(from, 5, len);
                rank.barrier();
                thread::sleep(Duration::from_millis(200));
                let mut send = world.isend(data.raw(), 0, 0);
                thread::sleep(Duration::from_millis(200));
                workload.enqueue(&world, &stream);
                send.wait().unwrap();
            }
            finish(&world, &stream);
            workload.verify();
        }
    });
}

#[test]
fn a_loop_that_always_has_work_enqueued_does_not_put_frees_off_for_good() {
    /// How many calls the loop keeps ahead of the GPU.
    const AHEAD: usize = 8;
    if skipped_on_a_card() {
        return;
    }
    standin_job(2, "gpus=2;peer-copy-delay-ms=5").run(|rank| {
        let own = rank.index();
        user::enter(own);
        let (world, stream, tensor) =
            (join(), Stream::non_blocking(), Tensor::blank(Gpu(own), 4096));
        let host = world.duplicate().unwrap();
        let enqueue = || {
            on(&world, &stream).all_reduce(tensor.raw().of(Element::U32), Reduction::Max).unwrap()
        };
        let kernels_of_a_call = |_| {
            let before = counters().kernels;
            enqueue();
            finish(&world, &stream);
            linger();
            counters().kernels - before
        };
        let each = (0..5).map(kernels_of_a_call).last().unwrap();
        let (allocations, mut due) = (counters().live_allocations, counters().kernels);
        (0..AHEAD).for_each(|_| enqueue());
        (0..100).for_each(|_| front::free(gpu(own).alloc(4096).unwrap()));
        wait_until("the frees", || {
            enqueue();
            due += each;
            wait_until("the oldest call", || counters().kernels >= due);
            let mut left = [counters().live_allocations.saturating_sub(allocations)];
            host.all_reduce(&mut left, Reduction::Max).unwrap();
            left == [0]
        });
        finish(&world, &stream);
    });
}
