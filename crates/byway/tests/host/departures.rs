//! Peers that die, close or exit.

use std::{process, thread};

use byway::{ErrorKind, World};
use byway_harness::{End, Job, Rank, wait_until};

use crate::support::tensor::{Place::Host, Tensor};
use crate::support::*;

/// Rank 1 leaves by `leave`, while rank 0 has operations open with it and rank 2 looks on.
fn rank_one_leaves(end: End, leave: fn(&Rank, World)) {
    for (paths, _) in HOST_PATHS {
        let job = Job::new(3).env("BYWAY_PATHS", paths).expect_end(1, end);
        job.run(|rank| {
            let world = join();
            match rank.index() {
                0 => outlive_rank_one(rank, &world),
                1 => {
                    (0..3u64).for_each(|tag| _ = world.send(&[tag + 10], 0, tag).unwrap());
                    rank.fetch::<String>(0, "waiting");
                    return leave(rank, world);
                }
                _ => {
                    rank.wait_for_end(1);
                    // It never met rank 1, so it cannot tell a death from a missing path.
                    let error = world.recv(&mut [0u8], 1, 0).err().unwrap();
                    assert!(matches!(error.kind(), ErrorKind::PeerGone | ErrorKind::NoPath));
                    assert_eq!(error.rank(), Some(1), "{error}");
                }
            }
            exchange(&world, 2 - rank.index(), Host, LARGE);
        });
    }
}

fn outlive_rank_one(rank: &Rank, world: &World) {
    world.probe(1, 2).unwrap();
    let mut send = world.isend(vec![0u8; LARGE], 1, 9);
    let mut receive = world.irecv(vec![0u8; LARGE], 1, 9);
    rank.publish("waiting", "");
    assert_blames(receive.wait(), ErrorKind::PeerGone, 1);
    assert_blames(send.wait(), ErrorKind::PeerGone, 1);
    for tag in [1, 0, 2] {
        let mut word = [0u64];
        world.recv(&mut word, 1, tag).unwrap();
        assert_eq!(word, [tag + 10]);
    }
    assert_blames(world.recv(&mut [0u8], 1, None), ErrorKind::PeerGone, 1);
    assert_blames(world.probe(1, None), ErrorKind::PeerGone, 1);
    assert_blames(world.send(&[0u8], 1, 0), ErrorKind::PeerGone, 1);
    rank.publish("told", "");
}

#[test]
fn a_killed_peer_is_named_and_what_it_sent_stays() {
    rank_one_leaves(End::Killed, |rank, _world| rank.kill(1));
}

#[test]
fn a_closed_peer_is_named_and_what_it_sent_stays() {
    rank_one_leaves(End::Returns, |rank, world| {
        drop(world);
        // The process lives on until rank 0 has seen its errors.
        rank.fetch::<String>(0, "told");
    });
}

#[test]
fn with_every_peer_gone_any_source_still_gets_a_ranks_own_messages() {
    Job::new(2).run(|rank| {
        let world = join();
        exchange(&world, 1 - rank.index(), Host, 8);
        if rank.index() == 1 {
            return;
        }
        assert_blames(world.recv(&mut [0u8], 1, None), ErrorKind::PeerGone, 1);
        let mut word = [0u64];
        for round in 0..20 {
            world.send(&[round], 0, 1).unwrap();
            if round % 2 == 1 {
                assert_eq!(world.probe(None, None).unwrap().source, 0);
            }
            assert_eq!((world.recv(&mut word, None, None).unwrap().peer, word), (0, [round]));
        }
        assert_fails(world.recv(&mut word, None, None), ErrorKind::PeerGone);
    });
}

/// The sender is stopped first, so that the kill is known to come in the middle of a copy.
#[test]
fn a_sender_killed_mid_copy_never_yields_a_partial_message() {
    for (paths, _) in HOST_PATHS {
        let job = Job::new(2).env("BYWAY_PATHS", paths);
        job.expect_end(1, End::Killed).run(|rank| {
            let (world, tensor) = (join(), Tensor::blank(Host, 128 * MIB));
            if rank.index() == 1 {
                tensor.fill(1);
                loop {
                    world.send(&tensor.raw(), 0, 1).unwrap();
                }
            }
            let kill_if_copying = || {
                wait_until("the copy to begin", || tensor.percent_written() > 0);
                rank.stop(1);
                let copying = tensor.percent_written() < 50;
                if copying {
                    rank.kill(1)
                } else {
                    rank.resume(1)
                }
                copying
            };
            let struck = (0..50).any(|_| {
                tensor.clear();
                let (result, killed) = thread::scope(|scope| {
                    let killer = scope.spawn(kill_if_copying);
                    (world.recv(&mut tensor.raw(), 1, 1), killer.join().unwrap())
                });
                match result {
                    Ok(_) => tensor.check(1),
                    error => assert_blames(error, ErrorKind::PeerGone, 1),
                }
                killed
            });
            assert!(struck, "the sender was never caught copying");
        });
    }
}

#[test]
fn finished_sends_survive_an_exit_that_drops_nothing() {
    for (paths, _) in HOST_PATHS {
        let job = Job::new(2).env("BYWAY_PATHS", paths);
        job.expect_end(0, End::Exits(0)).run(|rank| {
            let (world, tensor) = (join(), Tensor::blank(Host, 8 * KIB));
            if rank.index() == 0 {
                for seed in 0..100 {
                    tensor.fill(seed);
                    world.send(&tensor.raw(), 1, 1).unwrap();
                }
                process::exit(0);
            }
            rank.wait_for_end(0);
            for seed in 0..100 {
                world.recv(&mut tensor.raw(), 0, 1).unwrap();
                tensor.check(seed);
            }
            assert_blames(world.recv(&mut tensor.raw(), 0, 1), ErrorKind::PeerGone, 0);
        });
    }
}
