//! Routes, the one-line warning and strict mode.

use byway::{ErrorKind, Memory, Path, Verdict, World};
use byway_harness::Job;
use byway_harness::seccomp::{Call, deny};

use crate::support::tensor::Place::Host;
use crate::support::*;

const CMA_CALLS: [Call; 2] = [Call::ProcessVmReadv, Call::ProcessVmWritev];

#[test]
fn a_first_message_never_comes_before_its_route() {
    const SIZE: usize = 6;
    for _ in 0..10 {
        Job::new(SIZE).run(|rank| {
            let world = join();
            let (next, last) = ((rank.index() + 1) % SIZE, (rank.index() + SIZE - 1) % SIZE);
            let mut sent = world.isend(vec![0u8; 1], next, 0);
            world.recv(&mut [0u8; 1], last, 0).unwrap();
            assert!(world.routes().iter().any(|route| route.ranks[1] == last));
            sent.wait().unwrap();
            rank.barrier();
        });
    }
}

#[test]
fn pairs_connect_on_first_use_and_a_proof_needs_no_help() {
    let outcome = Job::new(3).run(|rank| {
        let world = join();
        assert!(world.routes().is_empty());
        rank.barrier();
        if rank.index() == 2 {
            let route = world.prove_host(0).unwrap();
            assert_eq!(route.paths, [Path::Shm, Path::Cma, Path::Tcp], "{route}");
            assert_eq!((route.ranks, &route.devices), ([2, 0], &[None, None]));
            assert_whole(&route);
            let line = route.to_string();
            assert!(line.contains("cma") && !line.contains('\n'), "{line}");
            assert_eq!(world.routes().len(), 1);
        }
        rank.barrier();
        assert!(rank.index() != 1 || world.routes().is_empty());
    });
    assert_no_warning(&outcome);
}

#[test]
fn a_path_that_one_rank_excludes_is_no_degradation() {
    let job = Job::new(2).env("BYWAY_STRICT", "1");
    let outcome = job.rank_env(1, "BYWAY_PATHS", "^cma").run(|rank| {
        deny(&CMA_CALLS);
        let (world, peer) = (join(), 1 - rank.index());
        assert_eq!(exchange(&world, peer, Host, LARGE), [Path::Shm; 2]);
        let route = route(&world, peer, Memory::Host);
        assert_eq!(refusal(&route, Path::Cma).verdict, Verdict::Excluded);
        assert!(!route.degraded, "{route}");
        rank.barrier();
    });
    assert_no_warning(&outcome);
}

#[test]
fn ranks_with_no_path_in_common_are_told() {
    let job = Job::new(2).rank_env(0, "BYWAY_PATHS", "shm");
    job.rank_env(1, "BYWAY_PATHS", "tcp").run(|rank| {
        let (world, peer) = (join(), 1 - rank.index());
        let error = assert_fails(world.send(&[1u8], peer, 1), ErrorKind::NoPath);
        assert_mentions(&error, "BYWAY_PATHS");
        rank.barrier();
    });
}

#[test]
fn six_degraded_pairs_give_one_warning_unless_the_log_is_off() {
    for (log, lines) in [("", 1), ("off", 0)] {
        let outcome = Job::new(4).env("BYWAY_LOG", log).run(|rank| {
            deny(&CMA_CALLS);
            let world = join();
            for peer in (1..4).map(|step| rank.index() ^ step) {
                assert_eq!(exchange(&world, peer, Host, LARGE), [Path::Shm; 2]);
                assert!(route(&world, peer, Memory::Host).degraded);
            }
            rank.barrier();
        });
        assert_eq!(outcome.warnings().len(), lines, "{outcome:?}");
    }
}

#[test]
fn strict_mode_proves_at_the_start_and_refuses_a_degraded_route() {
    Job::new(3).env("BYWAY_STRICT", "1").run(|rank| {
        let healthy = join();
        assert_eq!(healthy.routes().len(), 2);
        rank.barrier();
        drop(healthy);

        deny(&CMA_CALLS);
        assert_mentions(&assert_fails(World::from_env(), ErrorKind::Degraded), "process_vm_");
        let lenient = World::builder().strict(false).build().unwrap();
        if rank.index() < 2 {
            assert_eq!(exchange(&lenient, 1 - rank.index(), Host, LARGE), [Path::Shm; 2]);
        }
    });
}
