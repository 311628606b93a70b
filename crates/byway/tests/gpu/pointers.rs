//! Every kind of GPU allocation works, and what is not one is refused.

use byway::{ErrorKind, Memory, Path, RawBuffer};

use crate::support::tensor::Place::{self, Gpu, Host, Managed, Pool, Vmm};
use crate::support::tensor::Tensor;
use crate::support::*;

/// Each place, and how far into its allocation the buffer begins.
const KINDS: [(Place, usize); 6] = [
    (Gpu(0), 0),
    (Gpu(0), 3 * MIB + 5),
    (Pool(0), 0),
    (Vmm(0), 0),
    (Vmm(0), 2 * MIB - 7),
    (Managed(0), 0),
];

fn every_combination(paths: &str, path: Path) {
    let outcome = gpu_job(2).env("BYWAY_PATHS", paths).run(|rank| {
        let (world, peer) = (join(), 1 - rank.index());
        for len in [100, LARGE] {
            let make = |(place, start)| Tensor::at(place, start, len);
            let (sources, targets) = (KINDS.map(make), KINDS.map(make));
            for (from, out) in sources.iter().enumerate() {
                for (to, into) in targets.iter().enumerate() {
                    eprintln!("{len} bytes from {:?} to {:?}", KINDS[from], KINDS[to]);
                    assert_eq!(exchange_between(&world, peer, out, into), [path; 2]);
                }
            }
        }
        let route = route(&world, peer, Memory::Gpu);
        assert!(route.paths[0] == path && !route.degraded, "{route}");
        rank.barrier();
    });
    assert_no_warning(&outcome);
}

#[test]
fn every_kind_of_allocation_moves_by_cuda_ipc() {
    every_combination("", Path::CudaIpc);
}

#[test]
fn every_kind_of_allocation_moves_by_staged() {
    every_combination("^cuda-ipc", Path::Staged);
}

#[test]
fn a_proof_names_the_gpus_and_needs_no_help() {
    gpu_job(2).run(|rank| {
        let world = join();
        if rank.index() == 1 {
            let route = world.prove_gpus(0, 0, 0).unwrap();
            assert_eq!(route.paths, [Path::CudaIpc, Path::Staged], "{route}");
            assert_eq!((route.memory, route.degraded), (Memory::Gpu, false));
            let [own, peer] = route.devices.map(Option::unwrap);
            assert!(own.starts_with("GPU-") && own == peer, "{own} and {peer}");
        }
        rank.barrier();
    });
}

#[test]
fn what_is_not_gpu_memory_is_refused() {
    gpu_job(2).run(|rank| {
        let (world, peer) = (join(), 1 - rank.index());
        let host = Tensor::blank(Host, 4 * KIB);
        let memory = gpu(0).alloc(2 * MIB).unwrap();
        for (address, len) in [
            (host.address(), host.len()),
            (0, 8),
            (memory.address(), 2 * MIB + 1),
            (memory.address() + 2 * MIB as u64 - 8, 16),
            (memory.address(), usize::MAX),
        ] {
            // SAFETY: byway checks a GPU range before it touches it, which is what this tests.
            let mut bad = unsafe { RawBuffer::gpu(address, len) };
            assert_fails(world.send(&bad, peer, 1), ErrorKind::InvalidBuffer);
            assert_fails(world.recv(&mut bad, peer, 1), ErrorKind::InvalidBuffer);
        }
        host.assert_blank();
        assert_eq!(exchange(&world, peer, Gpu(0), LARGE), [Path::CudaIpc; 2]);
        assert!(world.try_probe(None, None).unwrap().is_none());
        rank.barrier();
    });
}

/// Short enough to run again under compute-sanitizer.
#[test]
fn each_gpu_mechanism_once_sanitized() {
    gpu_job(2).run(|rank| {
        let peer = 1 - rank.index();
        for (paths, path) in [("", Path::CudaIpc), ("shm", Path::Staged), ("tcp", Path::Staged)] {
            let world = byway::World::builder().paths(paths).build().unwrap();
            for place in [Gpu(0), Pool(0), Vmm(0), Managed(0)] {
                for len in [9, LARGE] {
                    assert_eq!(exchange(&world, peer, place, len), [path; 2]);
                }
            }
            let mixed = [Host, Gpu(0)][rank.index()];
            assert_eq!(exchange(&world, peer, mixed, LARGE), [Path::Staged; 2]);
        }
    });
}
