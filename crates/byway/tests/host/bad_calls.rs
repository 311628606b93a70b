//! A bad call gives an error that names the cause, and leaves the world usable.

use std::time::Duration;

use byway::{ErrorKind, World};
use byway_harness::Job;

use crate::support::tensor::Place::Host;
use crate::support::*;

#[test]
fn bad_calls_leave_the_world_usable() {
    Job::new(2).run(|rank| {
        let (world, peer) = (join(), 1 - rank.index());
        for bad in [2, 77, usize::MAX] {
            for result in [
                world.send(&[1u8], bad, 0).map(drop),
                world.recv(&mut [1u8], bad, 0).map(drop),
                world.isend(vec![1u8], bad, 0).wait().map(drop),
                world.irecv(vec![1u8], bad, 0).wait().map(drop),
                world.send_parts(b"", &[[1u8]], bad, 0).map(drop),
                world.probe(bad, 0).map(drop),
                world.try_probe(bad, 0).map(drop),
                world.claim(bad, 0).map(drop),
                world.prove_host(bad).map(drop),
                world.prove_gpus(bad, 0, 0).map(drop),
            ] {
                assert_mentions(&assert_fails(result, ErrorKind::NoSuchRank), &bad.to_string());
            }
        }
        let long_header = world.send_parts(&vec![0; MIB + 1], &[[1u8]], peer, 0);
        assert_mentions(&assert_fails(long_header, ErrorKind::Limit), "header");
        let many_parts = world.send_parts(b"", &vec![[1u8]; 65_537], peer, 0);
        assert_mentions(&assert_fails(many_parts, ErrorKind::Limit), "65536");

        world.send(&[1.5f64, 2.5], peer, 1).unwrap();
        assert_fails(world.recv(&mut [0f64], peer, 1), ErrorKind::BufferTooSmall);
        let mut both = [0f64; 2];
        assert_eq!(world.recv(&mut both, peer, None).unwrap().len, 16);
        assert_eq!(both, [1.5, 2.5]);
        exchange(&world, peer, Host, LARGE);
    });
}

#[test]
fn a_misspelt_setting_is_named() {
    for (name, value, words) in [
        ("BYWAY_PATHS", "shm,tpc", "tpc"),
        ("BYWAY_PTAHS", "shm", "did you mean BYWAY_PATHS?"),
        ("BYWAY_TIMEOUT", "soon", "BYWAY_TIMEOUT"),
    ] {
        Job::new(1).env(name, value).run(|_| {
            assert_mentions(&assert_fails(World::from_env(), ErrorKind::Setting), words);
        });
    }
}

#[test]
fn without_a_launcher_the_error_says_how_to_start() {
    Job::new(1).env_remove("RANK").env_remove("WORLD_SIZE").run(|_| {
        assert!(!World::launched());
        assert_mentions(&assert_fails(World::from_env(), ErrorKind::Setting), "byway run");
        assert_fails(World::builder().build_local(0), ErrorKind::Setting);
    });
}

#[test]
fn a_failed_start_can_be_tried_again() {
    Job::new(2).env("BYWAY_SECRET", "shared by both ranks").run(|rank| {
        assert!(World::launched());
        assert_fails(World::builder().paths("tpc").build(), ErrorKind::Setting);
        for alone in 0..2 {
            if rank.index() == alone {
                let result = World::builder().timeout(Duration::from_millis(50)).build();
                assert_blames(result, ErrorKind::Rendezvous, 1 - alone);
            }
            rank.barrier();
        }
        exchange(&join(), 1 - rank.index(), Host, LARGE);
    });
}

#[test]
fn the_timeout_setting_bounds_every_wait() {
    Job::new(1).env("BYWAY_TIMEOUT", "0.05").run(|_| {
        let worlds = World::builder().build_local(2).unwrap();
        let world = &worlds[0];
        assert_blames(world.recv(&mut [0u8], 1, 0), ErrorKind::Timeout, 1);
        assert_blames(world.send(&vec![0u8; LARGE], 1, 0), ErrorKind::Timeout, 1);
        assert_fails(world.irecv(vec![0u8], None, 0).wait(), ErrorKind::Timeout);
        assert_fails(world.probe(1, 0), ErrorKind::Timeout);
    });
}
