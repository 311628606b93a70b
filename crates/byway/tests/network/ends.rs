//! What a rank has sent arrives, however it ends and whatever is in the way.

use std::time::{Duration, Instant};
use std::{process, thread};

use byway::{ErrorKind, World};
use byway_harness::hosts::Network;
use byway_harness::{End, Rank, pattern, wait_until};

use crate::support::tensor::Place::Host;
use crate::support::*;
use crate::{job, two_hosts};

/// So many messages are taken even while no link is up, and are more than the kernel sends at once.
const COUNT: u64 = 4;
const LEN: usize = 60 * KIB;

fn meet(rank: &Rank) -> (World, Network) {
    let world = join();
    exchange(&world, 1 - rank.index(), Host, 8);
    rank.barrier();
    (world, Network::of(rank))
}

fn send(world: &World, count: u64) {
    (0..count).for_each(|tag| _ = world.send(&pattern::bytes(tag, LEN), 1, tag).unwrap());
}

/// `end` is what rank 1 is then told about rank 0.
#[track_caller]
fn receive(world: &World, count: u64, end: &str) {
    let mut bytes = vec![0u8; LEN];
    for tag in 0..count {
        assert_eq!(world.recv(&mut bytes, 0, None).unwrap().tag, tag);
        pattern::check(tag, &bytes);
    }
    assert_mentions(&assert_fails(world.recv(&mut bytes, 0, None), ErrorKind::PeerGone), end);
}

/// Rank 0 sends and leaves after `strike`, and calls `mend` well after it has said whom it waits for.
fn leave_while(strike: fn(&Rank, &Network), mend: fn(&Rank, &Network), (end, leave): Leaving) {
    job(2, two_hosts(1)).expect_end(0, end).run(|rank| {
        let (world, network) = meet(rank);
        if rank.index() == 1 {
            return receive(&world, COUNT, "it closed its world");
        }
        strike(rank, &network);
        let began = Instant::now();
        send(&world, COUNT);
        assert!(began.elapsed() < Duration::from_secs(60), "the sends waited for rank 1");
        thread::scope(|scope| {
            scope.spawn(|| {
                let words = "rank 0 is ending, and waits for rank 1";
                wait_until("the warning", || rank.stderr().contains(words));
                thread::sleep(Duration::from_secs(2));
                mend(rank, &network);
            });
            leave(world);
        });
    });
}

#[test]
fn a_close_outwaits_an_outage() {
    let mend = |_: &Rank, network: &Network| assert!(network.pass_packets(1, 0) > 0);
    leave_while(|_, network| network.drop_packets(1, 0), mend, ORDERLY[0]);
}

#[test]
fn an_exit_outwaits_a_stopped_receiver() {
    leave_while(|rank, _| rank.stop(1), |rank, _| rank.resume(1), ORDERLY[1]);
}

/// The messages take over 6 s to cross.
#[test]
fn an_exit_outwaits_a_slow_link() {
    job(2, two_hosts(1)).expect_end(0, End::Exits(0)).run(|rank| {
        let (world, network) = meet(rank);
        if rank.index() == 1 {
            return receive(&world, 4 * COUNT, "it closed its world");
        }
        network.slow_down(0, 0, 1);
        send(&world, 4 * COUNT);
        process::exit(0);
    });
}

/// The receiver's acknowledgements meet a process that has ended, whose kernel then resets.
#[test]
fn finished_sends_outlive_an_exit_that_runs_no_handlers() {
    job(2, two_hosts(1)).expect_end(0, End::Exits(0)).run(|rank| {
        let (world, network) = meet(rank);
        if rank.index() == 1 {
            return receive(&world, 4 * COUNT, "rank 0");
        }
        network.slow_down(0, 0, 20);
        send(&world, 4 * COUNT);
        // SAFETY: `_exit` has no preconditions.
        unsafe { libc::_exit(0) }
    });
}

#[test]
fn the_timeout_ends_the_wait_for_a_receiver_that_is_cut_off() {
    let outcome = job(2, two_hosts(1)).run(|rank| {
        let world = World::builder().timeout(Duration::from_secs(8)).build().unwrap();
        exchange(&world, 1 - rank.index(), Host, 8);
        rank.barrier();
        if rank.index() == 0 {
            Network::of(rank).drop_packets(1, 0);
            world.send(&[7u8], 1, 0).unwrap();
            drop(world);
        }
        rank.barrier();
        if rank.index() == 0 {
            Network::of(rank).pass_packets(1, 0);
        }
    });
    assert_mentions(&outcome.stderr(0), "rank 0 ends without waiting any longer for rank 1");
}

/// Rank 1 shares no host with the others, and has met neither.
#[test]
fn ranks_that_never_met_can_tell_an_end_from_a_death() {
    let job = job(3, two_hosts(1)).expect_end(0, End::Exits(0)).expect_end(2, End::Killed);
    job.run(|rank| {
        let world = join();
        rank.barrier();
        match rank.index() {
            0 => process::exit(0),
            2 => rank.kill(2),
            _ => {
                [0, 2].into_iter().for_each(|other| rank.wait_for_end(other));
                assert_mentions(&world.recv(&mut [0u8], 0, 0).unwrap_err(), "it closed its world");
                assert_mentions(&world.recv(&mut [0u8], 2, 0).unwrap_err(), "died or exited");
            }
        }
    });
}
