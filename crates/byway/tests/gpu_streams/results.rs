//! Every call gives the right bytes, and writes no others.

use std::sync::Barrier;
use std::thread;
use std::time::Duration;

use byway::{Element, ErrorKind, RawBuffer, Reduction, World};
use byway_harness::cuda::{self as user, Stream};
use byway_harness::standin;

use crate::case::{Case, Kind::*};
use crate::reference::{self, FLOATS, INTEGERS, reductions};
use crate::setup::*;
use crate::support::tensor::Place::{Gpu, Managed, Pool, Vmm};
use crate::support::tensor::Tensor;
use crate::support::*;
use crate::workload::{Workload, finish, on};

/// The peers come to map the first kind of memory, and can never map the second.
#[test]
fn every_shape_with_one_to_four_ranks() {
    in_each_group(gpu_job(4), &[1, 2, 3, 4], |group, stream| {
        let mut mapped = warmed(group, stream, Gpu(0), &Case::all(777));
        mapped.run(group, stream);
        Workload::new(group, Gpu(0), &[Case::all(0), Case::all(1)].concat()).run(group, stream);
        Workload::new(group, Pool(0), &Case::all(20_011)).run(group, stream);
    });
}

#[test]
fn every_type_and_reduction() {
    let elements = INTEGERS.into_iter().chain(FLOATS).chain([Element::Bool]);
    let pairs =
        elements.flat_map(|element| reductions(element).iter().map(move |&it| (element, it)));
    let mut cases = Vec::new();
    for (nth, (element, reduction)) in pairs.enumerate() {
        let case = Case { element, reduction, root: nth, ..Case::new(AllReduce, 1031) };
        let (kind, uneven) =
            [(Reduce, false), (ReduceScatter, false), (ReduceScatter, true)][nth % 3];
        cases.push(Case { in_place: nth % 2 == 0, ..case });
        cases.push(Case { kind, uneven, in_place: nth % 2 == 1, count: 333, ..case });
    }
    in_each_group(gpu_job(3), &[1, 3], |group, stream| {
        Workload::new(group, Gpu(0), &cases).run(group, stream);
    });
}

/// Rust has no such types, so the host's arithmetic for them is tested here.
#[test]
fn every_pair_of_8_bit_floats_on_the_host_and_on_the_gpu() {
    in_each_group(gpu_job(2), &[2], |group, stream| {
        let inputs =
            [0, 8].map(|shift| Vec::from_iter((0..=u16::MAX).map(|it| (it >> shift) as u8)));
        for element in [Element::F8E4m3, Element::F8E5m2] {
            for &reduction in reductions(element) {
                let (mut host, own) =
                    (inputs[group.rank()].clone(), reference::for_rank(reduction, group.rank()));
                let tensor = Tensor::blank(Gpu(0), host.len());
                stream.upload(tensor.address(), &host);
                on(group, stream).all_reduce(tensor.raw().of(element), own).unwrap();
                let gpu = stream.download(tensor.address(), host.len());
                // SAFETY: the vector outlives the call.
                let raw = unsafe { RawBuffer::host(host.as_mut_ptr(), host.len()) };
                group.all_reduce(&mut raw.of(element), own).unwrap();
                let mut all = [reference::reduce(element, reduction, &inputs), host, gpu];
                for bytes in &mut all {
                    reference::level_nans(element, bytes);
                    // Either zero is the least, and the greatest, of the two.
                    let is_choice = matches!(reduction, Reduction::Min | Reduction::Max);
                    bytes.iter_mut().filter(|it| is_choice && **it == 0x80).for_each(|it| *it = 0);
                }
                assert!(all[1] == all[0] && all[2] == all[0], "{reduction:?} of {element}");
            }
        }
    });
}

#[test]
fn every_rank_gets_the_same_bits_staged_or_mapped() {
    in_each_group(gpu_job(3), &[3], |group, stream| {
        let count = 100_003;
        for element in FLOATS {
            let input = reference::random(element, group.rank() as u64, count);
            let (tensor, mut results) = (Tensor::blank(Gpu(0), input.len()), Vec::new());
            for _ in 0..4 {
                stream.upload(tensor.address(), &input);
                on(group, stream).all_reduce(tensor.raw().of(element), Reduction::Average).unwrap();
                results.push(stream.download(tensor.address(), input.len()));
                group.check().unwrap();
            }
            let mut first = results[0].clone();
            group.broadcast(&mut first, 0).unwrap();
            assert!(results.iter().all(|result| *result == first), "{element}");
        }
    });
}

#[test]
fn tensors_larger_than_a_staging_buffer() {
    const COUNT: usize = 33 * MIB / 4 + 1;
    let in_place = |kind, count| Case { in_place: true, ..Case::new(kind, count) };
    let cases = [in_place(AllReduce, COUNT), in_place(AllToAll, COUNT / 2)];
    in_each_group(gpu_job(2), &[2], |group, stream| {
        // One rank's buffer comes to be mapped, and the other's goes through its window.
        let workload = Workload::new(group, [Gpu(0), Pool(0)][group.rank()], &cases);
        workload.enqueue(group, stream);
        finish(group, stream);
        workload.verify();
    });
}

#[test]
fn blocks_larger_than_a_channel() {
    const COUNT: usize = 9 * MIB / 4 + 1;
    let uneven = |kind| Case { uneven: true, ..Case::new(kind, COUNT) };
    let cases = [uneven(Gather), uneven(AllToAll), Case::new(Relay, COUNT)];
    on_each_path(gpu_job(3), |_, world, stream| {
        let workload = Workload::new(world, Gpu(0), &cases);
        workload.enqueue(world, stream);
        finish(world, stream);
        workload.verify();
    });
}

#[test]
fn ranks_with_different_kinds_of_allocation() {
    in_each_group(gpu_job(4), &[4], |group, stream| {
        for turn in [0, 1] {
            let place = [Gpu(0), Vmm(0), Pool(0), Managed(0)][(group.rank() + 3 * turn) % 4];
            let mut workload = Workload::new(group, place, &Case::all(4099));
            (0..2).for_each(|_| workload.run(group, stream));
        }
    });
}

#[test]
fn blocking_calls_and_requests_take_gpu_memory() {
    in_each_group(gpu_job(3), &[1, 3], |group, stream| {
        let mut workload = Workload::new(group, Gpu(0), &Case::collectives(2053));
        for form in [Workload::block, Workload::request] {
            form(&workload, group).unwrap();
            workload.verify();
            workload.load();
        }
        workload.run(group, stream);
    });
}

#[test]
fn ranks_as_threads() {
    let outcome = gpu_job(1).run(|_| {
        for paths in PATHS {
            let worlds = World::builder().paths(paths).build_local(3).unwrap();
            // A free waits for every rank's stream, so none may be parked then.
            let idle = Barrier::new(worlds.len());
            let rank = |world: &World| {
                user::enter(0);
                let stream = Stream::non_blocking();
                let groups = SEPARATE.map(|separate| all_ranks(world, separate));
                let workloads = groups.each_ref().map(|group| {
                    let mapped = warmed(group, &stream, Gpu(0), &Case::all(777));
                    let mut staged = Workload::new(group, Pool(0), &Case::all(50_021));
                    staged.run(group, &stream);
                    [mapped, staged]
                });
                assert_took(world, paths);
                idle.wait();
                drop(workloads);
            };
            thread::scope(|scope| worlds.iter().for_each(|world| _ = scope.spawn(|| rank(world))));
        }
    });
    assert_no_warning(&outcome);
}

#[test]
fn a_bad_call_is_refused_at_once_and_leaves_the_group_usable() {
    gpu_job(2).run(|_| {
        user::enter(0);
        let (world, stream) = (join(), Stream::non_blocking());
        let (on, tensor, mut host) = (on(&world, &stream), Tensor::blank(Gpu(0), 64), [0u8; 64]);
        // SAFETY: no call that is given it goes ahead.
        let host = unsafe { RawBuffer::host(host.as_mut_ptr(), 64) }.of(Element::U8);
        let floats = tensor.raw().of(Element::F32);
        assert_fails(on.all_reduce(host, Reduction::Sum), ErrorKind::InvalidBuffer);
        assert_fails(on.all_reduce(floats, Reduction::Xor), ErrorKind::InvalidBuffer);
        assert_fails(on.broadcast(floats, 2), ErrorKind::NoSuchRank);
        assert_fails(on.send(floats, 2, 0), ErrorKind::NoSuchRank);
        tensor.assert_blank();
        Workload::new(&world, Gpu(0), &Case::brief(3)).run(&world, &stream);
        world.barrier().unwrap();
    });
}

/// compute-sanitizer takes two sound things for faults, which this avoids: a kernel's use of a buffer that
/// was mapped after its launch, and of a mapping that was opened twice and closed once.
#[test]
fn both_algorithms_when_sanitized() {
    gpu_job(2).run(|_| {
        user::enter(0);
        let (world, stream) = (join(), Stream::non_blocking());
        let halves = Case { element: Element::F16, ..Case::new(AllReduce, 9001) };
        let cases = [vec![halves], Case::all(1031)].concat();
        let groups = SEPARATE.map(|separate| all_ranks(&world, separate));
        let mut workloads = groups.each_ref().map(|group| Workload::new(group, Gpu(0), &cases));
        for (group, workload) in groups.iter().zip(&mut workloads) {
            // These two pass through the windows, and have the allocation mapped for the rest.
            (0..2).for_each(|_| workload.enqueue_one(0, on(group, &stream)).unwrap());
            finish(group, &stream);
            world.barrier().unwrap();
            thread::sleep(if standin::real_gpu() {
                Duration::from_secs(2)
            } else {
                Duration::ZERO
            });
            workload.run(group, &stream);
            world.barrier().unwrap();
        }
    });
}
