//! A rank drops its group or closes its world, while another has yet to finish.

use byway::{ErrorKind, World};
use byway_harness::cuda::{self as user, Stream};

use crate::case::{Case, Kind::*};
use crate::setup::*;
use crate::support::tensor::Place::Gpu;
use crate::support::tensor::Tensor;
use crate::support::*;
use crate::workload::{Workload, finish, on};

#[test]
fn a_rank_that_has_finished_may_close_at_once() {
    gpu_job(3).run(|_| {
        user::enter(0);
        let stream = Stream::non_blocking();
        for (paths, separate) in PATHS.iter().flat_map(|paths| SEPARATE.map(|it| (paths, it))) {
            for kind in [AllReduce, Broadcast, Reduce] {
                let world = join_by(paths);
                let group = all_ranks(&world, separate);
                let workload = Workload::new(&group, Gpu(0), &[Case::new(kind, 700_001)]);
                workload.enqueue(&group, &stream);
                finish(&group, &stream);
                drop((group, world));
                workload.verify();
            }
        }
    });
}

#[test]
fn what_a_stream_has_sent_outlives_its_sender() {
    const LEN: usize = 3 * MIB;
    gpu_job(2).run(|rank| {
        user::enter(0);
        let stream = Stream::non_blocking();
        let worlds = PATHS.map(join_by);
        let tensors = PATHS.map(|_| Tensor::blank(Gpu(0), LEN));
        let pass = |seed: u64| {
            for (world, tensor) in worlds.iter().zip(&tensors) {
                if world.rank() == 0 {
                    tensor.fill(seed);
                    on(world, &stream).send(tensor.raw(), 1, seed).unwrap();
                } else {
                    on(world, &stream).recv(tensor.raw(), 0, seed).unwrap();
                }
                finish(world, &stream);
                tensor.check(seed);
            }
        };
        pass(1);
        if rank.index() == 1 {
            rank.wait_for_end(0);
        }
        pass(2);
        worlds.iter().for_each(World::close);
    });
}

#[test]
fn a_graph_that_outlives_its_group_gives_no_rank_a_result() {
    on_each_path(gpu_job(2), |rank, world, stream| {
        for (separate, leaver) in [(false, 0), (false, 1), (true, 1)] {
            let group = all_ranks(world, separate);
            let workload = warmed(&group, stream, Gpu(0), &[Case::new(AllReduce, 4099)]);
            let graph = stream.capture(|| workload.enqueue(&group, stream));
            // Once one has left, the other could not capture.
            rank.barrier();
            let flag = flag_to_park_on();
            if rank.index() == leaver {
                // It has been launched, but nothing shows that to the group.
                stream.park(flag);
                graph.launch(stream);
                drop(group);
                flag.raise();
                stream.synchronize();
                rank.barrier();
            } else {
                rank.barrier();
                graph.launch(stream);
                stream.synchronize();
                assert_blames(group.check(), ErrorKind::Aborted, leaver);
            }
            workload.verify_failed();
            rank.barrier();
        }
    });
}
