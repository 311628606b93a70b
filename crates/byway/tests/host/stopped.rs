//! A peer that SIGSTOP freezes in the middle of a copy, and that wakes after the other gave up.
//!
//! Where the stop lands is chance, so each test repeats until it has landed mid-copy several times.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use byway::{ErrorKind, Path, World};
use byway_harness::{Job, Rank, wait_until};

use crate::support::tensor::{Place::Host, Tensor};
use crate::support::*;

const LEN: usize = 48 * MIB;
const HITS: usize = 4;
const MAX_ROUNDS: u64 = 200;
const DATA: u64 = 1;
const MARKER: u64 = 2;

/// One rank's part in a round. It says whether, as far as it saw, the fault struck.
type Role = fn(&Rank, &World, &[Tensor; 2], u64) -> bool;

fn repeat_until_struck(paths: &str, path: Path, roles: [Role; 2]) {
    Job::new(2).env("BYWAY_PATHS", paths).run(|rank| {
        let (world, peer) = (join(), 1 - rank.index());
        assert_eq!(exchange(&world, peer, Host, LARGE), [path; 2]);
        let tensors = [Tensor::blank(Host, LEN), Tensor::blank(Host, LEN)];
        let struck = |&round: &u64| {
            let here = roles[rank.index()](rank, &world, &tensors, round);
            total(rank, &format!("struck-{round}"), here.into()) == 2
        };
        let hits = (0..MAX_ROUNDS).filter(struck).take(HITS).count();
        assert_eq!(hits, HITS, "too few stops landed mid-copy");
        assert_eq!(exchange(&world, peer, Host, LARGE), [path; 2]);
    });
}

fn is_partial(tensor: &Tensor) -> bool {
    (1..100).contains(&tensor.percent_written())
}

fn send(rank: &Rank, world: &World, [data, _]: &[Tensor; 2], round: u64) -> bool {
    data.fill(round);
    world.send(&data.raw(), 1, DATA).unwrap();
    rank.barrier();
    true
}

fn stop_the_sender_and_give_up(
    rank: &Rank,
    world: &World,
    [first, second]: &[Tensor; 2],
    round: u64,
) -> bool {
    let mut random = fastrand::Rng::with_seed(round);
    let delay = Duration::from_micros(random.u64(100..4000));
    // By `cma` the receiver can finish alone, unless the timeout comes first.
    let timeout = delay + Duration::from_millis([2, 4, 40][round as usize % 3]);
    first.clear();
    world.probe(0, DATA).unwrap();
    let returned = AtomicBool::new(false);
    let (result, mid_copy) = thread::scope(|scope| {
        let stopper = scope.spawn(|| {
            thread::sleep(delay);
            rank.stop(0);
            is_partial(first) && !returned.load(Ordering::SeqCst)
        });
        let result = world.recv_timeout(&mut first.raw(), 0, DATA, timeout);
        returned.store(true, Ordering::SeqCst);
        (result, stopper.join().unwrap())
    });
    assert!(rank.is_stopped(0));
    let gave_up = result.is_err();
    match result {
        Ok(_) => first.check(round),
        error => assert_blames(error, ErrorKind::Timeout, 0),
    }

    first.clear();
    rank.resume(0);
    if gave_up {
        world.recv(&mut second.raw(), 0, DATA).unwrap();
        second.check(round);
    }
    rank.barrier();
    first.assert_blank();
    gave_up && mid_copy
}

fn give_up_and_scribble(rank: &Rank, world: &World, [data, _]: &[Tensor; 2], round: u64) -> bool {
    data.fill(round);
    rank.barrier();
    let result = world.send_timeout(&data.raw(), 1, DATA, Duration::from_millis(100));
    let receiver_was_stopped = rank.is_stopped(1);
    rank.publish(&format!("sent-{round}"), result.is_ok());
    let gave_up = result.is_err();
    if gave_up {
        assert_blames(result, ErrorKind::Timeout, 1);
    }
    data.fill(!round);
    wait_until("the receiver to stop", || rank.is_stopped(1));
    rank.resume(1);
    world.send(&[0u8; 0], 1, MARKER).unwrap();
    gave_up && receiver_was_stopped
}

fn receive_and_stop(rank: &Rank, world: &World, [into, _]: &[Tensor; 2], round: u64) -> bool {
    let (sent, percent) = (format!("sent-{round}"), fastrand::Rng::with_seed(round).usize(1..70));
    into.clear();
    rank.barrier();
    let (status, mid_copy) = thread::scope(|scope| {
        let stopper = scope.spawn(|| {
            while into.percent_written() < percent && !rank.has_published(0, &sent) {
                thread::sleep(Duration::from_micros(50));
            }
            let mid_copy = is_partial(into);
            rank.stop_self();
            mid_copy
        });
        (world.recv(&mut into.raw(), 0, None).unwrap(), stopper.join().unwrap())
    });
    if status.tag == DATA {
        into.check(round);
        world.recv(&mut [0u8; 0], 0, MARKER).unwrap();
    } else {
        assert!(!rank.fetch::<bool>(0, &sent), "a finished send was lost");
    }
    mid_copy
}

#[test]
fn a_resumed_sender_never_touches_a_buffer_that_was_given_up() {
    for (paths, path) in HOST_PATHS {
        repeat_until_struck(paths, path, [send, stop_the_sender_and_give_up]);
    }
}

#[test]
fn a_resumed_receiver_never_takes_bytes_from_a_send_that_was_given_up() {
    for (paths, path) in HOST_PATHS {
        repeat_until_struck(paths, path, [give_up_and_scribble, receive_and_stop]);
    }
}
