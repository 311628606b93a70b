//! A worker ends while a rank receives from any source.

use std::thread;
use std::time::Duration;

use byway::ErrorKind;
use byway_harness::{End, Job, wait_until};

use crate::support::promise::{assert_within, mark, report, since};
use crate::support::tensor::Place::Host;
use crate::support::*;

/// Rank 0 has met rank 1 and not rank 2, which both die. Rank 3 returns, and rank 4 sends at last.
#[test]
fn each_death_is_named_once_and_the_receive_goes_on() {
    let job = Job::new(5).expect_end(1, End::Killed).expect_end(2, End::Killed);
    let outcome = job.run(|rank| {
        let world = join();
        if rank.index() < 2 {
            exchange(&world, 1 - rank.index(), Host, 8);
        }
        rank.barrier();
        match rank.index() {
            0 => thread::scope(|scope| {
                scope.spawn(|| assert_eq!(world.recv(&mut [0u8], None, 0).unwrap().peer, 4));
                rank.wait_for_end(3);
                for victim in [1, 2] {
                    thread::sleep(Duration::from_secs(1));
                    mark(rank, "kill");
                    rank.kill(victim);
                    let words = format!("rank {victim} is gone");
                    wait_until("the warning", || rank.stderr().contains(&words));
                    assert_within(2, "a dead worker was named", since(rank, 0, "kill"));
                }
                rank.publish("warned", "");
            }),
            3 => {}
            _ => {
                rank.fetch::<String>(0, "warned");
                world.send(&[7u8], 0, 0).unwrap();
            }
        }
    });
    report(&outcome, &[0]);
    assert_eq!(outcome.warnings().len(), 2, "{:#?}", outcome.warnings());
}

/// Rank 1 hangs up on hearing of rank 0's end, which then lasts until rank 2 has received.
#[test]
fn a_peer_that_hangs_up_on_an_ending_rank_has_not_died() {
    let outcome = Job::new(3).run(|rank| {
        let world = join();
        world.barrier().unwrap();
        match rank.index() {
            0 => {
                exchange(&world, 1, Host, 8);
                exchange(&world, 2, Host, 8);
                std::mem::forget(world.isend(vec![1u8; LARGE], 2, 0));
                for _ in 0..1000 {
                    assert!(world.try_probe(None, None).unwrap().is_none());
                    thread::sleep(Duration::from_millis(1));
                }
            }
            1 => {
                exchange(&world, 0, Host, 8);
                assert_blames(world.recv(&mut [0u8], 0, 0), ErrorKind::PeerGone, 0);
                rank.publish("heard", "");
            }
            _ => {
                exchange(&world, 0, Host, 8);
                rank.fetch::<String>(1, "heard");
                thread::sleep(Duration::from_secs(1));
                world.recv(&mut vec![0u8; LARGE], 0, 0).unwrap();
            }
        }
    });
    assert_no_warning(&outcome);
}
