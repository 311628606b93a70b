//! Several groups, several streams, and batches that are longer than a stream's queue.

use byway::World;
use byway_harness::cuda::{Affine, Kernel, Stream};
use byway_harness::{Job, full, pattern, standin};

use crate::case::Case;
use crate::setup::*;
use crate::support::tensor::Place::Gpu;
use crate::support::tensor::Tensor;
use crate::support::*;
use crate::workload::{Workload, finish, on};

fn with_one_connection(job: Job) -> Job {
    job.env("CUDA_DEVICE_MAX_CONNECTIONS", "1")
}

/// With `crossed`, odd ranks enqueue on the two groups in the opposite order.
fn two_groups(job: Job, crossed: bool) {
    on_each_path(job, |rank, world, _| {
        for separate in SEPARATE {
            let mut setups = [777, 30_011].map(|count| {
                let (group, stream) = (all_ranks(world, separate), Stream::non_blocking());
                let mut workload = Workload::new(&group, Gpu(0), &Case::brief(count).repeat(4));
                workload.run(&group, &stream);
                (group, stream, workload)
            });
            if crossed && rank.index() % 2 == 1 {
                setups.reverse();
            }
            for nth in 0..setups[0].2.len() {
                for (group, stream, workload) in &setups {
                    workload.enqueue_one(nth, on(group, stream)).unwrap();
                }
            }
            setups.iter().for_each(|(group, stream, _)| finish(group, stream));
            setups.iter().for_each(|(.., workload)| workload.verify());
            world.barrier().unwrap();
        }
    });
}

#[test]
fn two_groups_on_two_streams_in_opposite_orders() {
    two_groups(gpu_job(3), true);
}

#[test]
fn two_groups_on_two_streams_with_one_connection() {
    two_groups(with_one_connection(gpu_job(3)), false);
}

#[test]
fn one_group_on_alternating_streams() {
    in_each_group(gpu_job(3), &[3], |group, first| {
        let mut workload = Workload::new(group, Gpu(0), &Case::all(5003));
        workload.run(group, first);
        let (second, blocking, defaults) =
            (Stream::non_blocking(), Stream::blocking(), Stream::DEFAULTS);
        let streams: Vec<_> = [first, &second, &blocking].into_iter().chain(&defaults).collect();
        // Were the calls not kept in order, the second would overtake the first.
        let flag = flag_to_park_on();
        first.park(flag);
        for nth in 0..workload.len() {
            let stream = streams[nth * (1 + group.rank()) % streams.len()];
            workload.enqueue_one(nth, on(group, stream)).unwrap();
        }
        linger();
        flag.raise();
        streams.iter().for_each(|stream| finish(group, stream));
        workload.verify();
    });
}

#[test]
fn a_call_lies_between_the_users_own_kernels() {
    const COUNT: usize = 50_021;
    in_each_group(gpu_job(2), &[2], |group, stream| {
        let (kernel, tensor) = (Kernel::load(), Tensor::blank(Gpu(0), 4 * COUNT));
        let words = tensor.raw().of(byway::Element::U32);
        kernel.launch(stream, Affine { factor: 0, ..Affine::add(tensor.address(), COUNT, 0) });
        let mut expected = 0u32;
        for round in 0..30 {
            let term = round + group.rank() as u32;
            kernel.launch(stream, Affine::add(tensor.address(), COUNT, term));
            on(group, stream).all_reduce(words, byway::Reduction::Sum).unwrap();
            expected = expected.wrapping_mul(2).wrapping_add(2 * round + 1);
        }
        assert!(
            stream.download(tensor.address(), 4 * COUNT) == expected.to_ne_bytes().repeat(COUNT)
        );
        group.check().unwrap();
    });
}

/// Swaps `pieces` pieces with the peer in one batch, as `messages` sends and then as many receives.
/// Each piece is the sender's pattern with the piece's number added to every word.
fn swap(world: &World, stream: &Stream, piece: usize, pieces: usize, messages: usize) {
    let (kernel, peer, len) = (Kernel::load(), 1 - world.rank(), piece * pieces);
    let memory = [(); 2].map(|()| gpu(0).alloc(len).unwrap());
    let [out, into] = memory.each_ref().map(|memory| memory.address());
    let at = |base: u64, nth: usize| base + (nth * piece) as u64;
    stream.upload(out, &pattern::bytes(world.rank() as u64, piece));
    for nth in 1..pieces {
        kernel.launch(
            stream,
            Affine { term: nth as u32, ..Affine::copy(at(out, nth), out, piece / 4) },
        );
    }
    let message = |base: u64, nth: usize| {
        // SAFETY: the range is inside `memory`, which outlives the stream's work.
        unsafe { byway::RawBuffer::gpu(at(base, nth * pieces / messages), len / messages) }
    };
    let batch = on(world, stream).batch();
    let batch = (0..messages).fold(batch, |it, nth| it.send(message(out, nth), peer, nth as u64));
    let batch = (0..messages).fold(batch, |it, nth| it.recv(message(into, nth), peer, nth as u64));
    batch.run().unwrap();
    for nth in 1..pieces {
        kernel.launch(stream, Affine::add(at(into, nth), piece / 4, (nth as u32).wrapping_neg()));
    }
    finish(world, stream);
    let (expected, mut found) = (pattern::bytes(peer as u64, piece), vec![0; piece]);
    for nth in 0..pieces {
        memory[1].read(nth * piece, &mut found).unwrap();
        assert!(found == expected, "piece {nth} of {pieces}");
    }
}

fn long_batches(job: Job) {
    // Each rank holds twice the message, which for the stand-in is in host memory.
    let pieces = match (standin::real_gpu(), full()) {
        (true, _) => 1024,
        (false, true) => 512,
        (false, false) => 5,
    };
    on_each_path(if full() { job.large() } else { job }, |_, world, stream| {
        swap(world, stream, 4 * MIB + 4, pieces, 1);
        swap(world, stream, 36, 600, 600);
    });
}

#[test]
fn a_batch_that_overflows_the_queue() {
    long_batches(gpu_job(2));
}

#[test]
fn a_batch_that_overflows_the_one_queue_of_all_streams() {
    long_batches(with_one_connection(gpu_job(2)));
}
