//! Frees wait for every stream, and hold up other driver calls meanwhile.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use byway::{Element, Reduction, front};
use byway_harness::cuda::{self as user, Flag, Stream};
use byway_harness::standin::counters;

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
    const AHEAD: usize = 4;
    const CALLS: usize = 1500;
    if skipped_on_a_card() {
        return;
    }
    standin_job(2, "gpus=2").run(|rank| {
        let own = rank.index();
        user::enter(own);
        let (world, stream, tensor) =
            (join(), Stream::non_blocking(), Tensor::blank(Gpu(own), 4096));
        let host = world.duplicate().unwrap();
        let enqueue = || {
            on(&world, &stream).all_reduce(tensor.raw().of(Element::U32), Reduction::Max).unwrap()
        };
        enqueue();
        finish(&world, &stream);
        let mut flags: Vec<_> = (0..CALLS).map(|_| flag_to_park_on()).collect();
        let (allocations, (enqueued, running)) =
            (counters().live_allocations, mpsc::sync_channel::<Flag>(AHEAD));
        thread::scope(|scope| {
            // Each call waits for work of the program's that takes 20 ms.
            scope.spawn(|| {
                for flag in running {
                    thread::sleep(Duration::from_millis(20));
                    flag.raise();
                }
            });
            let mut left = [1];
            while let Some(flag) = flags.pop().filter(|_| left != [0]) {
                stream.park(flag);
                enqueued.send(flag).unwrap();
                enqueue();
                if flags.len() == CALLS - AHEAD {
                    (0..100).for_each(|_| front::free(gpu(own).alloc(4096).unwrap()));
                } else if flags.len() < CALLS - AHEAD {
                    left = [counters().live_allocations.saturating_sub(allocations)];
                    host.all_reduce(&mut left, Reduction::Max).unwrap();
                }
            }
            drop(enqueued);
            assert_eq!(left, [0], "allocations wait to be freed");
        });
        finish(&world, &stream);
    });
}
