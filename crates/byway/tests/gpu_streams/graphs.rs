//! Calls that are captured in a graph, and replayed.

use byway::{Collective, Element, ErrorKind, Group, Reduction};
use byway_harness::cuda::{self as user, Affine, Kernel, Stream};

use crate::case::Case;
use crate::setup::*;
use crate::support::tensor::Place::Gpu;
use crate::support::tensor::Tensor;
use crate::support::*;
use crate::workload::{Workload, finish, on};

const COUNT: usize = 67;
const SUM: Collective = Collective::AllReduce { reduction: Reduction::Sum };

/// Each pass adds to this rank's words, sums the two ranks' words, and swaps them. Every seventh pass
/// is eager. Nothing waits for the stream until all have been made.
fn replay(group: &Group, stream: &Stream, replays: usize) {
    let (kernel, on, own, peer) =
        (Kernel::load(), on(group, stream), group.rank(), 1 - group.rank());
    let (passes, len) = (replays + replays.div_ceil(6), 4 * COUNT);
    let [input, outputs, log] = [1, 2, 2 * passes].map(|it| Tensor::blank(Gpu(0), it * len));
    let word = |rank: usize, pass: usize, at: usize| (at * 7919 + (rank * 1000 + 3) * pass) as u32;
    let bytes = |word: &dyn Fn(usize) -> u32| -> Vec<u8> {
        (0..COUNT).flat_map(|at| word(at).to_ne_bytes()).collect()
    };
    stream.upload(input.address(), &bytes(&|at| word(own, 0, at)));
    let pass = || {
        kernel.launch(stream, Affine::add(input.address(), COUNT, word(own, 1, 0)));
        let [input, sum, swapped] =
            [input.raw(), outputs.slice(0..len), outputs.slice(len..2 * len)]
                .map(|it| it.of(Element::U32));
        on.run(SUM, input, sum).unwrap();
        on.batch().send(input, peer, 5).recv(swapped, peer, 5).run().unwrap();
    };
    // The group's first call, and the pair's, are made under capture.
    let graph = stream.capture(pass);
    for nth in 0..passes {
        if nth % 7 == 3 {
            pass()
        } else {
            graph.launch(stream)
        }
        let entry = log.address() + (2 * nth * len) as u64;
        kernel.launch(stream, Affine::copy(entry, outputs.address(), 2 * COUNT));
    }
    finish(group, stream);
    for (pass, found) in (1..).zip(stream.download(log.address(), log.len()).chunks(2 * len)) {
        let sum = bytes(&|at| word(0, pass, at) + word(1, pass, at));
        assert!(found == [sum, bytes(&|at| word(peer, pass, at))].concat(), "pass {pass}");
    }
}

#[test]
fn a_thousand_replays_with_fresh_data_among_eager_calls() {
    in_each_group(gpu_job(2), &[2], |group, stream| replay(group, stream, 1000));
}

#[test]
fn replays_when_sanitized() {
    gpu_job(2).run(|_| {
        user::enter(0);
        let world = join();
        replay(&world, &Stream::non_blocking(), 6);
        world.barrier().unwrap();
    });
}

#[test]
fn every_shape_replays_on_some_ranks_while_others_are_eager() {
    in_each_group(gpu_job(3), &[3], |group, stream| {
        let mut workload = Workload::new(group, Gpu(0), &Case::all(4099));
        workload.run(group, stream);
        let graph = stream.capture(|| workload.enqueue(group, stream));
        for eager in [None, Some(0), Some(2)] {
            match eager == Some(group.rank()) {
                true => workload.enqueue(group, stream),
                false => graph.launch(stream),
            }
            finish(group, stream);
            workload.verify();
            workload.load();
        }
    });
}

#[test]
fn a_replay_after_a_failure_cannot_pass_for_a_result() {
    on_each_path(gpu_job(2), |rank, world, stream| {
        // On a shared GPU rank 0 runs the kernels, so the two ranks' failures differ.
        for (separate, aborter) in [(false, 0), (false, 1), (true, 1)] {
            let group = all_ranks(world, separate);
            let mut workload = warmed(&group, stream, Gpu(0), &Case::brief(4099));
            let graph = stream.capture(|| workload.enqueue(&group, stream));
            rank.barrier();
            if rank.index() == aborter {
                group.abort();
            } else {
                // The first is parked until the failure is known, and the others come after it.
                for _ in 0..3 {
                    graph.launch(stream);
                    stream.synchronize();
                    assert_blames(group.check(), ErrorKind::Aborted, aborter);
                    workload.verify_failed();
                    workload.load();
                }
            }
            rank.barrier();
        }
    });
}
