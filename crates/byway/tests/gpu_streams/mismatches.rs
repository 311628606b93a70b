//! Ranks that disagree are all shown both sides, and get no output that could pass for a result.

use std::time::Duration;

use byway::{Element, ErrorKind, Group, Reduction};
use byway_harness::cuda::{self as user, Stream};

use crate::case::{Case, Kind::*};
use crate::setup::*;
use crate::support::tensor::Place::Gpu;
use crate::support::tensor::Tensor;
use crate::support::*;
use crate::workload::{Workload, on};
use Form::*;

#[track_caller]
fn assert_mismatch(group: &Group, sides: &[&str]) {
    let error = assert_fails(group.check(), ErrorKind::Mismatch);
    sides.iter().for_each(|side| assert_mentions(&error, side));
}

/// The call of most ranks, that of the odd one out, and words from each side of the error.
fn disagreements() -> [(Case, Case, [&'static str; 2]); 6] {
    let sum = Case::new(AllReduce, 1031);
    let (broadcast, gather) =
        (Case { kind: Broadcast, root: 0, ..sum }, Case::new(AllGather, 1031));
    [
        (sum, gather, ["all-reduce", "all-gather"]),
        (sum, Case { element: Element::F32, ..sum }, ["1031 u32", "1031 f32"]),
        (sum, Case { count: 3 * MIB, ..sum }, ["1031 u32", "3145728 u32"]),
        (sum, Case { reduction: Reduction::Max, ..sum }, ["(sum)", "(max)"]),
        (broadcast, Case { root: 2, ..broadcast }, ["root 0", "root 2"]),
        (sum, Case { uneven: true, kind: AllToAll, ..sum }, ["all-reduce", "all-to-all"]),
    ]
}

#[test]
fn on_a_collective() {
    on_each_path(gpu_job(3), |rank, world, stream| {
        for (nth, (usual, odd, sides)) in disagreements().into_iter().enumerate() {
            // Each is tried under both algorithms, with the first or the last rank as the odd one.
            for (separate, odd_rank) in SEPARATE.into_iter().zip([[0, 2], [2, 0]][nth % 2]) {
                eprintln!("{sides:?}, separate: {separate}, odd rank: {odd_rank}");
                let group = all_ranks(world, separate);
                let mut good = Workload::new(&group, Gpu(0), &Case::brief(3));
                good.run(&group, stream);
                let case = if rank.index() == odd_rank { odd } else { usual };
                let workload = Workload::new(&group, Gpu(0), &[case]);
                rank.barrier();
                // A rank that has heard of the failure already enqueues nothing.
                let enqueued = workload.try_enqueue(&group, stream);
                stream.synchronize();
                assert_mismatch(&group, &sides);
                match enqueued {
                    Ok(()) => workload.verify_failed(),
                    Err(error) => assert_eq!(Err(error), group.check()),
                }
                assert_eq!(good.try_enqueue(&group, stream), group.check());
                rank.barrier();
            }
        }
    });
}

#[test]
fn on_the_tag_or_the_size_of_a_message() {
    let disagreements = [
        ([(71, 4096), (72, 4096)], ["71", "72"]),
        ([(1, 4000), (1, 4004)], ["4000", "4004"]),
        ([(1, 9_000_000), (1, 12)], ["9000000", "12"]),
    ];
    on_each_path(gpu_job(2), |rank, world, stream| {
        for ((messages, sides), separate) in
            disagreements.into_iter().flat_map(|it| SEPARATE.map(|s| (it, s)))
        {
            let (group, peer) = (all_ranks(world, separate), 1 - rank.index());
            Workload::new(&group, Gpu(0), &Case::brief(3)).run(&group, stream);
            let (tag, len) = messages[rank.index()];
            let (out, into) = (Tensor::filled(Gpu(0), 1, len), Tensor::blank(Gpu(0), len));
            rank.barrier();
            let batch = on(&group, stream).batch().send(out.raw(), peer, tag);
            let enqueued = batch.recv(into.raw(), peer, tag).run();
            let received = stream.download(into.address(), len);
            assert_mismatch(&group, &sides);
            assert!(enqueued.is_err() || received.iter().all(|&byte| byte == 0xFF), "{sides:?}");
            out.check(1);
            rank.barrier();
        }
    });
}

#[derive(Clone, Copy, Debug)]
enum Form {
    Host,
    Blocking,
    Ordered,
}

/// Two ranks make the same all-reduce in each pair of forms, as the group's first call unless `warm`.
fn disagree_on_the_form(pairs: &[[Form; 2]], warm: bool, kind: ErrorKind, words: &str) {
    gpu_job(2).run(|rank| {
        user::enter(0);
        rank.barrier();
        let (world, stream) =
            (join_with_timeout("", Duration::from_secs(10)), Stream::non_blocking());
        for forms in pairs {
            eprintln!("{forms:?}");
            let group = all_ranks(&world, false);
            let mut workload = Workload::new(&group, Gpu(0), &[Case::new(AllReduce, 1031)]);
            if warm {
                workload.run(&group, &stream);
            }
            rank.barrier();
            let result = match forms[rank.index()] {
                Host => group.all_reduce(&mut [0u32; 1031], Reduction::Sum),
                Blocking => workload.block(&group),
                Ordered => workload.try_enqueue(&group, &stream).and_then(|()| {
                    stream.synchronize();
                    workload.verify_failed();
                    group.check()
                }),
            };
            assert_mentions(&assert_fails(result, kind), words);
            rank.barrier();
        }
    });
}

#[test]
fn on_the_form_of_the_first_call() {
    let pairs = [[Host, Blocking], [Ordered, Host], [Blocking, Ordered]];
    disagree_on_the_form(&pairs, false, ErrorKind::Mismatch, "disagree");
}

#[test]
fn on_the_memory_of_a_later_blocking_call() {
    disagree_on_the_form(&[[Host, Blocking]], true, ErrorKind::Mismatch, "in GPU memory");
}

#[test]
fn on_whether_a_later_call_is_on_a_stream() {
    disagree_on_the_form(&[[Blocking, Ordered]], true, ErrorKind::Mismatch, "on a stream");
}

#[test]
fn a_timeout_shows_that_one_rank_waits_on_the_host_and_one_on_a_stream() {
    disagree_on_the_form(&[[Ordered, Host]], true, ErrorKind::Timeout, " instead");
}
