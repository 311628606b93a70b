//! Ranks that are cut off from each other as containers are.

use std::{fs, process};

use byway::{ErrorKind, Memory, Path};
use byway_harness::{Isolation, Job};

use crate::support::tensor::Place::Host;
use crate::support::*;

#[test]
fn a_read_only_dev_shm_costs_nothing() {
    let outcome = Job::new(2).isolate(Isolation::ReadOnlyDevShm).run(|rank| {
        assert!(fs::write("/dev/shm/byway-test", "").is_err());
        let (world, peer) = (join(), 1 - rank.index());
        assert_eq!(exchange(&world, peer, Host, 8), [Path::Shm; 2]);
        assert_eq!(exchange(&world, peer, Host, LARGE), [Path::Cma; 2]);
        assert_whole(&route(&world, peer, Memory::Host));
        rank.barrier();
    });
    assert_no_warning(&outcome);
}

/// With both isolated each is process 1, so trusting a peer's word for its pid would write to oneself.
#[test]
fn different_pid_namespaces_cost_only_cma() {
    for isolated in [&[0, 1][..], &[0], &[1]] {
        let isolate = |job: Job, &rank| job.isolate_rank(rank, Isolation::Pids);
        let outcome = isolated.iter().fold(Job::new(2), isolate).run(|rank| {
            assert_eq!(process::id() == 1, isolated.contains(&rank.index()));
            let (world, peer) = (join(), 1 - rank.index());
            assert_eq!(exchange(&world, peer, Host, LARGE), [Path::Shm; 2]);
            let route = route(&world, peer, Memory::Host);
            assert_degraded(&route, Path::Cma, Some("namespace-isolation"), "");
            rank.barrier();
        });
        assert_one_warning(&outcome, "cma");
    }
}

#[test]
fn networks_with_no_link_give_an_error_that_names_the_rank() {
    Job::new(2).isolate(Isolation::Network).run(|rank| {
        let (world, peer) = (join(), 1 - rank.index());
        assert_blames(world.send(&[1u8], peer, 1), ErrorKind::NoPath, peer);
        assert_blames(world.recv(&mut [0u8], peer, 1), ErrorKind::NoPath, peer);
        let error = assert_fails(world.prove_host(peer), ErrorKind::NoPath);
        assert_mentions(&error, "tcp");
        let route = route(&world, peer, Memory::Host);
        assert!(route.paths.is_empty(), "{route}");
        assert_eq!(refusal(&route, Path::Shm).cause, Some("namespace-isolation"), "{route}");

        let mut echo = [0u8];
        world.send(&[7u8], rank.index(), 1).unwrap();
        world.recv(&mut echo, rank.index(), 1).unwrap();
        assert_eq!(echo, [7]);
        rank.barrier();
    });
}
