//! System calls that seccomp denies, and a missing CUDA driver.

use std::cell::Cell;
use std::time::Duration;

use byway::{ErrorKind, Memory, Path, RawBuffer, Verdict};
use byway_harness::seccomp::{Call, deny};
use byway_harness::{Job, wait_until};
use rustix::process::{DumpableBehavior, set_dumpable_behavior};
use rustix::thread::{CapabilitySet, remove_capability_from_bounding_set};

use crate::support::tensor::{Place::Host, Tensor};
use crate::support::*;

#[test]
fn cma_denied_from_the_start() {
    let both = [Call::ProcessVmReadv, Call::ProcessVmWritev];
    let cases: [[&[Call]; 2]; 3] = [[&both, &both], [&[], &both[..1]], [&both[1..], &[]]];
    for denied in cases {
        let outcome = Job::new(2).run(|rank| {
            deny(denied[rank.index()]);
            let (world, peer) = (join(), 1 - rank.index());
            assert_eq!(exchange(&world, peer, Host, LARGE), [Path::Shm; 2]);
            let route = route(&world, peer, Memory::Host);
            assert_degraded(&route, Path::Cma, Some("ptrace-denied"), "process_vm_");
            assert_eq!(refusal(&route, Path::Cma).verdict, Verdict::Failed);
            rank.barrier();
        });
        assert_one_warning(&outcome, "process_vm_");
    }
}

/// Rank 0 sends. Either side may move all of one message, so it sends until the denial has struck.
fn cma_denied_later(victim: usize, call: Call, name: &str) {
    let outcome = Job::new(2).run(|rank| {
        let (world, peer) = (join(), 1 - rank.index());
        assert_eq!(exchange(&world, peer, Host, LARGE), [Path::Cma; 2]);
        if rank.index() == victim {
            deny(&[call]);
        }
        let tensor = Tensor::blank(Host, 32 * MIB);
        let has_cma = || route(&world, peer, Memory::Host).paths.contains(&Path::Cma);
        let struck = (0..100).any(|round| {
            rank.barrier();
            if rank.index() == 0 {
                tensor.fill(round);
                world.send(&tensor.raw(), peer, 1).unwrap();
            } else {
                world.recv(&mut tensor.raw(), peer, 1).unwrap();
                tensor.check(round);
            }
            total(rank, &format!("lost-{round}"), usize::from(!has_cma())) > 0
        });
        assert!(struck, "the denied call was never made");
        wait_until("both ends to drop cma", || !has_cma());
        let route = route(&world, peer, Memory::Host);
        assert_degraded(&route, Path::Cma, Some("ptrace-denied"), name);
        assert_eq!(refusal(&route, Path::Cma).verdict, Verdict::Died);
        assert_eq!(exchange(&world, peer, Host, LARGE), [Path::Shm; 2]);
    });
    assert_one_warning(&outcome, name);
}

#[test]
fn readv_denied_later_at_the_receiver() {
    cma_denied_later(1, Call::ProcessVmReadv, "process_vm_readv");
}

#[test]
fn writev_denied_later_at_the_sender() {
    cma_denied_later(0, Call::ProcessVmWritev, "process_vm_writev");
}

#[test]
fn memfd_create_denied() {
    let outcome = Job::new(2).run(|rank| {
        deny(&[Call::MemfdCreate]);
        let (world, peer) = (join(), 1 - rank.index());
        assert_eq!(exchange(&world, peer, Host, 8), [Path::Tcp; 2]);
        assert_eq!(exchange(&world, peer, Host, LARGE), [Path::Cma; 2]);
        assert_degraded(&route(&world, peer, Memory::Host), Path::Shm, None, "memfd_create");
        rank.barrier();
    });
    assert_one_warning(&outcome, "memfd_create");
}

#[test]
fn cma_needs_no_pidfd() {
    let outcome = Job::new(2).run(|rank| {
        deny(&[Call::PidfdOpen]);
        assert_eq!(exchange(&join(), 1 - rank.index(), Host, LARGE), [Path::Cma; 2]);
    });
    assert_no_warning(&outcome);
}

#[test]
fn no_libcuda() {
    // On a machine that has a driver, an empty file of its name stops the loader's search.
    let shadow = byway_sys::cuda::driver().is_ok().then(|| tempfile::tempdir().unwrap());
    let mut job = Job::new(2);
    if let Some(dir) = &shadow {
        std::fs::write(dir.path().join("libcuda.so.1"), "").unwrap();
        job = job.env("LD_LIBRARY_PATH", dir.path());
    }
    let outcome = job.run(|rank| {
        assert!(byway_sys::cuda::driver().is_err());
        let (world, peer) = (join(), 1 - rank.index());
        let route = world.prove_gpus(peer, 0, 0).unwrap();
        for path in [Path::CudaIpc, Path::Staged] {
            let refusal = refusal(&route, path);
            assert!(refusal.cause.is_none() && refusal.evidence.contains("libcuda"), "{route}");
        }
        assert!(!route.degraded, "{route}");
        // SAFETY: with no driver, nothing can touch the address.
        let buffer = unsafe { RawBuffer::gpu(0x7000_0000, 8) };
        assert_mentions(&assert_fails(world.send(&buffer, peer, 1), ErrorKind::Gpu), "libcuda");
        exchange(&world, peer, Host, LARGE);
    });
    assert_no_warning(&outcome);
}

/// A process that is not dumpable can be read only with `CAP_SYS_PTRACE`.
#[test]
fn cma_is_taken_up_again_once_it_is_allowed() {
    // The ranks inherit this from this thread. It fails for a user who has no such capability.
    let _ = remove_capability_from_bounding_set(CapabilitySet::SYS_PTRACE);
    let outcome = Job::new(2).run(|rank| {
        let (world, peer) = (join(), 1 - rank.index());
        let rounds = Cell::new(0);
        let both_use = |path: Path| {
            let used = exchange(&world, peer, Host, LARGE) == [path; 2];
            total(rank, &format!("round-{}", rounds.replace(rounds.get() + 1)), used.into()) == 2
        };
        assert!(both_use(Path::Cma));
        for failovers in 1..=2 {
            set_dumpable_behavior(DumpableBehavior::NotDumpable).unwrap();
            wait_until("cma to die", || both_use(Path::Shm));
            assert_degraded(
                &route(&world, peer, Memory::Host),
                Path::Cma,
                Some("ptrace-denied"),
                "process_vm_",
            );
            // At least one new proof fails.
            std::thread::sleep(Duration::from_secs(failovers + 1));
            assert!((0..20).all(|_| both_use(Path::Shm)));
            set_dumpable_behavior(DumpableBehavior::Dumpable).unwrap();
            wait_until("cma to return", || both_use(Path::Cma));
            assert!(!route(&world, peer, Memory::Host).degraded);
            let counters = world.counters().into_iter().find(|counters| counters.path == Path::Cma);
            assert_eq!(counters.unwrap().failovers, failovers);
        }
    });
    assert_one_warning(&outcome, "process_vm_");
}
