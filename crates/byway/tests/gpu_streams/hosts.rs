//! Ranks on several test hosts.

use byway::{Element, ErrorKind, Path, Reduction};
use byway_harness::cuda::{self as user, Stream};
use byway_harness::hosts::{Hosts, Network};
use byway_harness::wait_for;

use crate::case::{Case, Kind::*};
use crate::reference;
use crate::setup::*;
use crate::support::tensor::Place::Gpu;
use crate::support::tensor::Tensor;
use crate::support::*;
use crate::workload::{Workload, on};

#[test]
fn an_average_does_not_overflow_in_a_hosts_sum() {
    if skipped_on_a_card() {
        return;
    }
    standin_job(4, "").on(Hosts::new(2, 1)).run(|_| {
        user::enter(0);
        let (world, stream) = (join_by(""), Stream::non_blocking());
        // The greatest finite number of each type.
        let greatest: [(_, &[u8]); 3] =
            [(Element::F16, &[0xff, 0x7b]), (Element::F8E4m3, &[0x7e]), (Element::F8E5m2, &[0x7b])];
        for ((element, bytes), count) in
            greatest.into_iter().flat_map(|it| [(it, 3), (it, 140_001)])
        {
            let input = bytes.repeat(count);
            let (tensor, mut host) = (Tensor::blank(Gpu(0), input.len()), input.clone());
            stream.upload(tensor.address(), &input);
            on(&world, &stream).all_reduce(tensor.raw().of(element), Reduction::Average).unwrap();
            assert!(stream.download(tensor.address(), input.len()) == input, "{count} {element}");
            // SAFETY: the vector outlives the call.
            let raw = unsafe { byway::RawBuffer::host(host.as_mut_ptr(), host.len()) };
            world.all_reduce(&mut raw.of(element), Reduction::Average).unwrap();
            assert!(host == input, "{count} {element} on the host");
        }
    });
}

#[test]
fn every_shape_across_hosts() {
    let outcome = gpu_job(5).on(Hosts::new(2, 1)).run(|_| {
        user::enter(0);
        let (world, stream) = (join_by(""), Stream::non_blocking());
        for count in [0, 1, 30_011] {
            Workload::new(&world, Gpu(0), &Case::all(count)).run(&world, &stream);
        }
        assert!(bytes_by(&world, Path::Staged) > 0);
        world.barrier().unwrap();
    });
    assert_no_warning(&outcome);
}

#[test]
fn a_cut_link_changes_no_bit() {
    const COUNT: usize = 4 * MIB + 1;
    if skipped_on_a_card() {
        return;
    }
    standin_job(4, "").on(Hosts::new(2, 2).megabits_per_second(400)).run(|rank| {
        user::enter(0);
        let (world, network, stream) = (join_by(""), Network::of(rank), Stream::non_blocking());
        let input = reference::random(Element::F32, rank.index() as u64, COUNT);
        let tensor = Tensor::blank(Gpu(0), input.len());
        let sum = |meanwhile: &dyn Fn()| {
            stream.upload(tensor.address(), &input);
            on(&world, &stream).all_reduce(tensor.raw().of(Element::F32), Reduction::Sum).unwrap();
            meanwhile();
            let result = stream.download(tensor.address(), input.len());
            world.check().unwrap();
            result
        };
        let calm = sum(&|| ());
        world.barrier().unwrap();
        let goals = [0, 1].map(|link| network.bytes_sent(0, link) + MIB as u64);
        let cut = || {
            if rank.index() == 0 {
                let in_use = || (0..2).find(|&link| network.bytes_sent(0, link) > goals[link]);
                network.drop_packets(1, wait_for("the all-reduce to use a link", in_use));
            }
        };
        assert!(sum(&cut) == calm);
        let mut first = calm.clone();
        world.broadcast(&mut first, 0).unwrap();
        assert!(first == calm);
        Workload::new(&world, Gpu(0), &Case::brief(30_011)).run(&world, &stream);
        wait_for_a_failover(&world);
    });
}

#[test]
fn reductions_begin_and_end_in_each_hosts_mesh() {
    let outcome = gpu_job(5).on(Hosts::new(2, 1)).run(|rank| {
        user::enter(0);
        let (world, stream) = (join_by(""), Stream::non_blocking());
        let group = all_ranks(&world, true);
        let run = |cases: &[Case]| Workload::new(&group, Gpu(0), cases).run(&group, &stream);
        run(&[1, 100_003].map(|count| Case::new(AllReduce, count)));
        // The two ranks of the second host have a mesh, and no ring of 8 MiB besides.
        let memory = byway::front::gpu_bytes(&group);
        assert!(rank.index() % 2 == 0 || (16 * MIB..24 * MIB).contains(&memory), "{memory}");
        assert!(bytes_by(&world, Path::CudaIpc) > 400_000);
        // Its host has one rank more than the other, so it has no share to take there.
        assert_eq!(bytes_by(&world, Path::Staged) == 0, rank.index() == 4);

        run(&Case::all(30_011));
        // More passes than lanes, and the last of them short.
        let long = Case { in_place: true, ..Case::new(AllReduce, 7 * MIB + 5) };
        run(&[long, Case { kind: Reduce, root: 3, ..long }]);
        let (count, element) = (100_003, Element::I32);
        run(&[Reduction::Average, Reduction::Min].map(|it| Case {
            count,
            element,
            reduction: it,
            ..long
        }));
        world.barrier().unwrap();
    });
    assert_no_warning(&outcome);
}

#[test]
fn a_rank_that_disagrees_or_aborts_fails_the_meshes_of_both_hosts() {
    gpu_job(4).on(Hosts::new(2, 1)).run(|rank| {
        user::enter(0);
        let (world, stream) = (join_by(""), Stream::non_blocking());
        for kind in [ErrorKind::Mismatch, ErrorKind::Aborted] {
            let (group, usual) = (all_ranks(&world, true), Case::new(AllReduce, 100_003));
            Workload::new(&group, Gpu(0), &[usual]).run(&group, &stream);
            let reduction = if rank.index() == 3 { Reduction::Max } else { Reduction::Sum };
            let workload = Workload::new(&group, Gpu(0), &[Case { reduction, ..usual }]);
            rank.barrier();
            let stays_away = rank.index() == 3 && kind == ErrorKind::Aborted;
            let is_enqueued = !stays_away && workload.try_enqueue(&group, &stream).is_ok();
            rank.barrier();
            if stays_away {
                group.abort();
            }
            stream.synchronize();
            assert_fails(group.check(), kind);
            if is_enqueued {
                workload.verify_failed();
            }
            rank.barrier();
        }
    });
}
