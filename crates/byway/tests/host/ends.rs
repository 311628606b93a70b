//! A rank ends while sends of its own are open.

use std::time::Duration;
use std::{mem, process, thread};

use byway::ErrorKind;
use byway_harness::{End, Job, pattern, wait_until};

use crate::support::promise::{assert_within, mark, since};
use crate::support::tensor::Place::Host;
use crate::support::*;

/// The ranks have not even met when rank 0 begins to leave.
#[test]
fn a_send_that_nobody_waits_for_arrives() {
    for ((paths, path), (end, leave)) in
        HOST_PATHS.into_iter().flat_map(|it| ORDERLY.map(|how| (it, how)))
    {
        let outcome = Job::new(2).env("BYWAY_PATHS", paths).expect_end(0, end).run(|rank| {
            let (world, mut bytes) = (join(), pattern::bytes(rank.index() as u64, LARGE));
            if rank.index() == 0 {
                mem::forget(world.isend(bytes, 1, 1));
                return leave(world);
            }
            assert_mentions(&world.recv(&mut [0u8], 0, 2).unwrap_err(), "it closed its world");
            assert_eq!(world.recv(&mut bytes, 0, 1).unwrap().path, Some(path));
            pattern::check(0, &bytes);
        });
        assert_no_warning(&outcome);
    }
}

#[test]
fn an_end_says_whom_it_waits_for_and_waits_on() {
    let outcome = Job::new(2).run(|rank| {
        let (world, mut bytes) = (join(), pattern::bytes(rank.index() as u64, LARGE));
        if rank.index() == 1 {
            rank.fetch::<String>(0, "warned");
            thread::sleep(Duration::from_secs(1));
            world.recv(&mut bytes, 0, 1).unwrap();
            return pattern::check(0, &bytes);
        }
        mem::forget(world.isend(bytes, 1, 1));
        mark(rank, "closing");
        thread::scope(|scope| {
            scope.spawn(|| drop(world));
            wait_until("the warning", || !rank.stderr().is_empty());
            assert_within(5, "an end said whom it waits for", since(rank, 0, "closing"));
            rank.publish("warned", "");
        });
    });
    assert_one_warning(&outcome, "rank 0 is ending, and waits for rank 1 to receive");
}

#[test]
fn ranks_that_never_receive_each_others_sends_both_end() {
    for (end, leave) in ORDERLY {
        let outcome = Job::new(2).expect_end(0, end).expect_end(1, end).run(|rank| {
            let (world, peer) = (join(), 1 - rank.index());
            mem::forget(world.isend(vec![0u8; LARGE], peer, 1));
            world.probe(peer, 1).unwrap();
            rank.barrier();
            leave(world);
        });
        assert_mentions(&outcome.warnings(), "closed with 1 send that nobody received");
    }
}

#[test]
fn a_rank_that_fails_waits_for_no_receive_and_its_peers_are_told() {
    Job::new(2).expect_end(0, End::Exits(3)).run(|rank| {
        let world = join();
        exchange(&world, 1 - rank.index(), Host, 8);
        if rank.index() == 0 {
            mem::forget(world.isend(vec![0u8; LARGE], 1, 1));
            process::exit(3);
        }
        rank.wait_for_end(0);
        let error = assert_fails(world.recv(&mut [0u8], 0, 2), ErrorKind::PeerGone);
        assert_mentions(&error, "it ended abruptly");
    });
}

#[test]
fn a_rank_that_was_stopped_hears_the_goodbye_of_one_that_it_never_met() {
    Job::new(2).run(|rank| {
        let world = join();
        rank.barrier();
        if rank.index() == 0 {
            rank.stop(1);
            drop(world);
            rank.resume(1);
            rank.barrier();
        } else {
            rank.barrier();
            let error = assert_fails(world.recv(&mut [0u8], 0, 0), ErrorKind::PeerGone);
            assert_mentions(&error, "it closed its world");
        }
    });
}
