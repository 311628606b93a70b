//! What a kernel may touch, and the faults that strike it.

use std::ffi::CString;

use byway_harness::cuda::{self as user, Affine, Kernel, Stream};
use byway_harness::standin::counters;
use byway_harness::{pattern, wait_until};

use crate::common::*;

/// Copies with a kernel on GPU `ordinal`, and gives the `CUresult` of waiting for it.
fn copy_by_kernel(ordinal: usize, to: u64, from: u64, len: usize) -> i32 {
    user::enter(ordinal);
    let stream = Stream::non_blocking();
    Kernel::load().launch(&stream, Affine::copy(to, from, len / 4));
    stream.try_synchronize()
}

#[test]
fn a_kernel_that_touches_what_it_may_not_breaks_its_context() {
    scripted(1, "gpus=7").run(|_| {
        let own: Vec<_> = (0..7).map(|gpu| primary(gpu).alloc(4096).unwrap()).collect();
        let pool = primary(6).alloc_pool(4096).unwrap();
        primary(4).enable_peer(primary(6)).unwrap();
        let freed = primary(0).alloc(4096).unwrap().address();
        let cases = [
            (freed, 700),
            (pages(4096) as u64, 700),
            (own[2].address() + 4092, 700),
            (own[6].address(), 700),
            (pool.address(), 700),
            (own[5].address() + 1, 716),
            (pool.address(), 0),
        ];
        for (gpu, (from, expected)) in cases.into_iter().enumerate() {
            assert_eq!(copy_by_kernel(gpu, own[gpu].address(), from, 8), expected, "GPU {gpu}");
            assert_eq!(code(primary(gpu).alloc(8)), expected);
        }
    });
}

#[test]
fn corruption_strikes_large_peer_accesses_of_kernels() {
    for (item, reads_and_copies) in
        [("peer-corrupt-above", true), ("peer-kernel-writes-corrupt-above", false)]
    {
        scripted(1, &format!("gpus=2;{item}=4096")).run(|_| {
            primary(0).enable_peer(primary(1)).unwrap();
            let damaged = |to: usize, from: usize, len| {
                let (to, from) = (filled(primary(to), 2, len), filled(primary(from), 1, len));
                assert_eq!(copy_by_kernel(0, to.address(), from.address(), len), 0);
                pattern::first_difference(1, 0, &contents(&to)).is_some()
            };
            assert_eq!([damaged(0, 0, MIB), damaged(1, 0, 4096), damaged(0, 1, 4096)], [false; 3]);
            assert_eq!([damaged(1, 0, MIB), damaged(0, 1, MIB)], [true, reads_and_copies]);
            let copied = contents_at(primary(1), filled(primary(0), 1, MIB).address(), MIB);
            assert_eq!(pattern::first_difference(1, 0, &copied).is_some(), reads_and_copies);
            let counted = counters();
            assert_eq!((counted.kernels, counted.peer_kernels), (5, 4));
            assert_eq!(counted.corrupted_kernels, 1 + usize::from(reads_and_copies));
        });
    }
}

#[test]
fn a_kernels_peer_write_can_hang_or_arrive_late() {
    for (item, stuck) in [("peer-copies-hang", 1), ("peer-copy-delay-ms=3600000", 0)] {
        scripted(1, &format!("gpus=2;{item}")).run(|_| {
            user::enter(0);
            let (from, to) = (filled(primary(0), 1, 64), filled(primary(1), 2, 64));
            primary(0).enable_peer(primary(1)).unwrap();
            let stream = Stream::non_blocking();
            Kernel::load().launch(&stream, Affine::copy(to.address(), from.address(), 16));
            wait_until("the kernel to reach the peer", || counters().peer_kernels == 1);
            linger();
            assert_eq!((stream.is_idle(), counters().stuck_copies), (false, stuck));
            primary(1).export(to.address()).unwrap();
            pattern::check(2, &contents(&to));
            primary(0).wedge();
        });
    }
}

#[test]
fn only_ptx_whose_kernels_were_compiled_for_the_host_loads() {
    scripted(1, "").run(|_| {
        user::enter(0);
        let load = |ptx: &str| raw::cuModuleLoadData(&mut 0, CString::new(ptx).unwrap().as_ptr());
        let ptx = include_str!("../../../byway-gpu/src/kernels/step.ptx");
        let (renamed, resized) = (ptx.replace("byway_", "other_"), ptx.replace("_0[", "_0[1"));
        assert_eq!([ptx, &renamed, &resized, "text"].map(load), [0, 200, 200, 200]);
    });
}
