//! The shapes of collectives between separate GPUs differ only in speed.

use byway::{Collective, Element, Group, Reduction, World};
use byway_harness::cuda::Stream;
use byway_harness::{full, only_in_full, report, standin};
use byway_proto::stream::Algorithm::{self, *};
use byway_proto::stream::Protocol::{self, *};

use crate::case::{Case, Kind::*};
use crate::reference::{self, FLOATS};
use crate::setup::*;
use crate::support::tensor::Place::Gpu;
use crate::support::tensor::Tensor;
use crate::workload::{Workload, finish, on};

const SHAPES: [(Protocol, Algorithm); 5] = [
    (LowLatency, OneShot),
    (LowLatency, TwoShot),
    (Simple, OneShot),
    (Simple, TwoShot),
    (Simple, Shifted),
];

fn shaped(world: &World, (protocol, algorithm): (Protocol, Algorithm)) -> Group {
    eprintln!("{protocol:?}, {algorithm:?}");
    let group = all_ranks(world, true);
    group.fix_gpu_shape(protocol, algorithm);
    group
}

/// A thread's allocations and copies could wait for another's kernel, which waits for this one's.
fn run_in_step(world: &World, group: &Group, stream: &Stream, cases: &[Case]) {
    let workload = Workload::new(group, Gpu(0), cases);
    world.barrier().unwrap();
    workload.enqueue(group, stream);
    finish(group, stream);
    world.barrier().unwrap();
    workload.verify();
}

#[test]
fn every_shape_makes_every_collective() {
    let floats = |count| {
        let reductions =
            [Reduction::Sum, Reduction::Average, Reduction::ScaledSum(0.3), Reduction::Max];
        let case = move |element| {
            reductions.map(|reduction| Case { element, reduction, ..Case::new(AllReduce, count) })
        };
        FLOATS.into_iter().flat_map(case)
    };
    let shared = |case: &Case| !case.uneven || matches!(case.kind, AllGather | ReduceScatter);
    let cases = [1, 5003]
        .into_iter()
        .flat_map(|count| Case::collectives(count).into_iter().chain(floats(count + 1)));
    let cases = Vec::from_iter(cases.filter(shared));
    as_threads(3, |world, stream| {
        for shape in SHAPES {
            run_in_step(world, &shaped(world, shape), stream, &cases);
        }
    });
}

#[test]
fn every_shape_when_sanitized() {
    let floats =
        [1000, 9001].map(|count| Case { element: Element::Bf16, ..Case::new(AllReduce, count) });
    let cases =
        [&floats[..], &floats, &[Case::new(AllGather, 3001), Case::new(Ring, 30_001)]].concat();
    // The sanitizer runs a process's kernels one at a time, so the ranks are processes.
    crate::support::gpu_job(2).run(|_| {
        byway_harness::cuda::enter(0);
        let (world, stream) = (crate::support::join(), Stream::non_blocking());
        SHAPES.into_iter().for_each(|it| run_in_step(&world, &shaped(&world, it), &stream, &cases));
    });
}

/// Parts of one tensor are summed on their own, and must give the bits that the whole gives on the host.
#[test]
fn a_sum_has_the_same_bits_at_any_length_and_offset() {
    const COUNT: usize = 150_000;
    let parts = [0..COUNT, 0..4, 4..5, 1000..1128, 77..4173, 8192..40_960, 3..COUNT - 2];
    as_threads(4, |world, stream| {
        let timed = || all_ranks(world, true);
        for group in
            SHAPES.into_iter().map(|it| shaped(world, it)).chain(std::iter::once_with(timed))
        {
            for element in [Element::F32, Element::Bf16] {
                let inputs =
                    Vec::from_iter((0..4).map(|rank| reference::random(element, rank, COUNT)));
                let mut whole = reference::reduce(element, Reduction::Sum, &inputs);
                reference::level_nans(element, &mut whole);
                let [input, output] = [(); 2].map(|()| Tensor::blank(Gpu(0), whole.len()));
                stream.upload(input.address(), &inputs[group.rank()]);
                for part in &parts {
                    let bytes = part.start * element.size()..part.end * element.size();
                    let [from, to] =
                        [&input, &output].map(|it| it.slice(bytes.clone()).of(element));
                    world.barrier().unwrap();
                    on(&group, stream).run(SUM, from, to).unwrap();
                    finish(&group, stream);
                    let mut found =
                        stream.download(output.address() + bytes.start as u64, bytes.len());
                    reference::level_nans(element, &mut found);
                    assert!(found == whole[bytes], "{part:?} of {element}");
                }
                world.barrier().unwrap();
            }
        }
    });
}

const SUM: Collective = Collective::AllReduce { reduction: Reduction::Sum };

/// The flags in short calls' lines repeat after 131,072 calls. One call in so many is longer than the rest,
/// so a rank that comes to it first would take the last such call's lines if they were left.
#[test]
fn short_calls_stay_right_as_their_flags_repeat() {
    const CALLS: usize = 512;
    const PERIOD: usize = 131_072 / CALLS;
    // The long call has several blocks, of which only the first waits for the other rank's header.
    const LENS: [usize; 2] = [64, 64 << 10];
    if !standin::real_gpu() && !only_in_full() {
        return;
    }
    let launches = if standin::real_gpu() && full() {
        10_000_000usize.div_ceil(2 * CALLS)
    } else {
        PERIOD + 1
    };
    // What could pass for a flag, for an empty line or for poison, and NaNs.
    let special = |rng: &mut fastrand::Rng, call: usize| {
        let flag = 0x2_0000 | (call + rng.usize(..3)) as u32 & 0x1_ffff;
        [flag, 0, 0x8000_0000, u32::MAX, 0x7fc0_0000, rng.u32(..), rng.u32(..)][rng.usize(..7)]
    };
    let capturing = std::sync::Mutex::new(());
    as_threads(2, |world, stream| {
        let (group, len) = (shaped(world, SHAPES[0]), (CALLS - 1) * LENS[0] + LENS[1]);
        let [input, output] = [(); 2].map(|()| Tensor::blank(Gpu(0), len));
        // Floats have a kernel of their own.
        let part = |call: usize, is_long: bool| {
            let end = (call + 1) * LENS[0];
            (
                end - LENS[0]..if is_long && call == CALLS - 1 { len } else { end },
                [Element::U32, Element::F32][call % 3 % 2],
            )
        };
        on(&group, stream).barrier().unwrap();
        finish(&group, stream);
        world.barrier().unwrap();
        let graphs = [false, true].map(|is_long| {
            // One thread's capture forbids some of the calls that end another's.
            let _alone = capturing.lock().unwrap();
            stream.capture(|| {
                for (bytes, element) in (0..CALLS).map(|call| part(call, is_long)) {
                    let [from, to] =
                        [&input, &output].map(|it| it.slice(bytes.clone()).of(element));
                    on(&group, stream).run(SUM, from, to).unwrap();
                }
            })
        });
        world.barrier().unwrap();
        for launch in 0..launches {
            let inputs = [0, 1].map(|rank| {
                let mut rng = fastrand::Rng::with_seed(2 * launch as u64 + rank);
                Vec::from_iter((0..len / 4).flat_map(|at| {
                    special(&mut rng, launch * CALLS + at * 4 / LENS[0]).to_ne_bytes()
                }))
            });
            let is_long = launch % PERIOD == 0;
            stream.upload(input.address(), &inputs[group.rank()]);
            world.barrier().unwrap();
            graphs[usize::from(is_long)].launch(stream);
            finish(&group, stream);
            let mut found = stream.download(output.address(), len);
            for (bytes, element) in (0..CALLS).map(|call| part(call, is_long)) {
                let operands = inputs.each_ref().map(|it| it[bytes.clone()].to_vec());
                let mut right = reference::reduce(element, Reduction::Sum, &operands);
                [&mut right[..], &mut found[bytes.clone()]]
                    .into_iter()
                    .for_each(|it| reference::level_nans(element, it));
                assert!(found[bytes.clone()] == right, "launch {launch}, bytes {bytes:?}");
            }
        }
        world.barrier().unwrap();
    });
    report(&format!("{} calls", 2 * launches * CALLS));
}

/// A ring's lines have flags that repeat. The long message leaves lines that no short one overwrites before the
/// next long one has the same flag.
#[test]
fn short_messages_stay_right_as_their_flags_repeat() {
    const MESSAGES: usize = 512;
    const PERIOD: usize = 131_072 / MESSAGES;
    const LENS: [usize; 2] = [24, 16 << 10];
    if !standin::real_gpu() && !only_in_full() {
        return;
    }
    let capturing = std::sync::Mutex::new(());
    as_threads(2, |world, stream| {
        let (group, len) = (all_ranks(world, true), (MESSAGES - 1) * LENS[0] + LENS[1]);
        let (peer, [from, into]) = (1 - group.rank(), [(); 2].map(|()| Tensor::blank(Gpu(0), len)));
        let swap = |bytes: std::ops::Range<usize>| {
            let batch = on(&group, stream).batch().send(from.slice(bytes.clone()), peer, 0);
            batch.recv(into.slice(bytes), peer, 0).run().unwrap();
        };
        world.barrier().unwrap();
        swap(0..0);
        finish(&group, stream);
        world.barrier().unwrap();
        let ends = [MESSAGES * LENS[0], len];
        let graphs = ends.map(|end| {
            let _alone = capturing.lock().unwrap();
            stream.capture(|| {
                (0..MESSAGES - 1).for_each(|at| swap(at * LENS[0]..(at + 1) * LENS[0]));
                swap((MESSAGES - 1) * LENS[0]..end);
            })
        });
        world.barrier().unwrap();
        for launch in 0..=PERIOD {
            let sent = |rank| reference::random(Element::U8, (2 * launch + rank) as u64, len);
            let kind = usize::from(launch % PERIOD == 0);
            stream.upload(from.address(), &sent(group.rank()));
            world.barrier().unwrap();
            graphs[kind].launch(stream);
            finish(&group, stream);
            let found = stream.download(into.address(), ends[kind]);
            assert!(found == sent(peer)[..ends[kind]], "launch {launch}");
        }
        world.barrier().unwrap();
    });
}
