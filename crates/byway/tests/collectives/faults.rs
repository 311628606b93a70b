//! Collectives among ranks that disagree, die, stay away, or lose a link.

use std::time::Duration;

use byway::Collective::{self, *};
use byway::Reduction::{Max, Sum};
use byway::{ErrorKind, Group};
use byway_harness::hosts::{Hosts, Network};
use byway_harness::{End, Job, wait_for};

use crate::support::*;

/// A call in which one rank is the odd one out, and words from each side of the error.
pub type Disagreement = (fn(&Group, bool) -> byway::Result<()>, [&'static str; 2]);

pub const DISAGREEMENTS: [Disagreement; 9] = [
    (
        |group, odd| if odd { group.barrier() } else { group.all_reduce(&mut [0u8], Sum) },
        ["barrier", "all-reduce"],
    ),
    (
        |group, odd| {
            if odd {
                group.all_reduce(&mut [0i32], Sum)
            } else {
                group.all_reduce(&mut [0f32], Sum)
            }
        },
        ["1 i32", "1 f32"],
    ),
    (
        |group, odd| group.all_reduce(&mut vec![0f32; if odd { 3 } else { MIB }], Sum),
        ["of 3 f32", "of 1048576 f32"],
    ),
    (|group, odd| group.all_reduce(&mut [0u8], if odd { Max } else { Sum }), ["(max)", "(sum)"]),
    (
        |group, odd| group.broadcast(&mut [0u8], if odd { group.rank() } else { 0 }),
        ["root 0", "root 4"],
    ),
    (
        |group, odd| {
            group.run_in_place(
                AllGather { counts: Some(if odd { &[0, 0, 0, 1, 0] } else { &[1, 0, 0, 0, 0] }) },
                &mut [0u8],
            )
        },
        ["all-gather", "digest"],
    ),
    (|group, odd| gather(group, if odd { 1 } else { 2 }), ["rank 4 sends 1", "expects 2"]),
    (|group, odd| gather(group, if odd { MIB } else { 2 }), ["rank 4 sends 1048576", "expects 2"]),
    (
        |group, odd| {
            group.run(
                AllToAll { counts: None },
                &vec![0u8; if odd { 0 } else { 5 }],
                &mut vec![0u8; if odd { 0 } else { 5 }],
            )
        },
        ["of 0 u8", "of 1 u8"],
    ),
];

fn gather(group: &Group, count: usize) -> byway::Result<()> {
    group.run(Gather { root: 0, counts: Some(&[2; 5]) }, &vec![0u16; count], &mut [0u16; 10])
}

#[test]
fn ranks_that_disagree_are_all_shown_both_sides() {
    for job in [Job::new(5), Job::new(5).on(Hosts::new(5, 1))] {
        job.env("BYWAY_TIMEOUT", "60").run(|rank| {
            let world = join();
            for (call, sides) in DISAGREEMENTS {
                let group = world.duplicate().unwrap();
                let error = assert_fails(call(&group, rank.index() == 4), ErrorKind::Mismatch);
                sides.iter().for_each(|side| assert_mentions(&error, side));
                assert_eq!(group.barrier(), Err(error));
                world.barrier().unwrap();
            }
        });
    }
}

/// Rank 3 is on the second host, and rank 4 on the first never talks to it.
#[test]
fn a_killed_rank_is_named_to_every_member_and_the_survivors_go_on() {
    for count in [1, MIB] {
        Job::new(5).on(Hosts::new(2, 1)).expect_end(3, End::Killed).run(|rank| {
            let (world, mut tensor) = (join(), vec![1u32; count]);
            let result = (0..).try_for_each(|round| {
                if round == 3 && rank.index() == 0 {
                    rank.kill(3);
                }
                world.all_reduce(&mut tensor, Max)
            });
            assert_blames(result, ErrorKind::PeerGone, 3);
            let survivors = world.subgroup(&[4, 0, 1, 2]).unwrap();
            tensor.fill(1);
            survivors.all_reduce(&mut tensor, Sum).unwrap();
            assert!(tensor.iter().all(|&sum| sum == 4));
        });
    }
}

#[test]
fn a_timeout_names_the_ranks_that_never_arrived() {
    Job::new(5).run(|rank| {
        let world = join();
        world.barrier().unwrap();
        rank.barrier();
        let result = match rank.index() {
            0 => {
                rank.stop(4);
                let result = world
                    .start_in_place(Barrier, vec![0u8; 0])
                    .wait_timeout(Duration::from_secs(3));
                rank.resume(4);
                rank.publish("over", "");
                result.map(drop)
            }
            2 => world.barrier(),
            _ => {
                rank.fetch::<String>(0, "over");
                world.barrier()
            }
        };
        let error = assert_fails(result, ErrorKind::Timeout);
        assert_mentions(&error, "barrier timed out on rank 0");
        assert_mentions(&error, "ranks 1, 3 never arrived, and rank 4 did not answer");
        world.subgroup(&[0, 1, 2, 3, 4]).unwrap().barrier().unwrap();
    });
}

#[test]
fn a_collective_that_is_given_up_fails_on_every_member() {
    Job::new(2).run(|rank| {
        let world = join();
        let call: Collective = AllReduce { reduction: Sum };
        if rank.index() == 0 {
            drop(world.start_in_place(call, vec![0u8; LARGE]));
        }
        rank.barrier();
        assert_blames(world.run_in_place(call, &mut vec![0u8; LARGE]), ErrorKind::Aborted, 0);
        exchange(&world, 1 - rank.index(), tensor::Place::Host, LARGE);
    });
}

#[test]
fn a_cut_link_changes_no_bit() {
    Job::new(4).on(Hosts::new(2, 2).megabits_per_second(400)).run(|rank| {
        let (world, network, mut rng) =
            (join(), Network::of(rank), fastrand::Rng::with_seed(rank.index() as u64));
        let input: Vec<_> =
            (0..6 * MIB + 1).map(|_| (rng.f32() - 0.5) * 10f32.powi(rng.i32(-3..3))).collect();
        let start = || world.start_in_place(AllReduce { reduction: Sum }, input.clone());
        let bits = |mut request: byway::Request<Vec<f32>>| {
            request.wait().unwrap();
            request.into_buffer().into_iter().map(f32::to_bits).collect::<Vec<_>>()
        };
        let calm = bits(start());
        world.barrier().unwrap();
        let (goals, request) =
            ([0, 1].map(|link| network.bytes_sent(0, link) + MIB as u64), start());
        if rank.index() == 0 {
            let in_use = || (0..2).find(|&link| network.bytes_sent(0, link) > goals[link]);
            network.drop_packets(1, wait_for("the all-reduce to use a link", in_use));
        }
        assert!(bits(request) == calm);
        let mut first = calm.clone();
        world.broadcast(&mut first, 0).unwrap();
        assert!(first == calm);
        wait_for_a_failover(&world);
    });
}

/// Rank 1 makes the first call, which may end while rank 0 is asking about it, and never the second.
#[test]
fn a_timeout_behind_another_call_is_not_forgotten() {
    Job::new(2).run(|rank| {
        let world = join();
        world.barrier().unwrap();
        if rank.index() == 1 {
            let _first = world.start_in_place(AllReduce { reduction: Sum }, vec![0u8; 64 * MIB]);
            rank.publish("begun", "");
            return drop(rank.fetch::<String>(0, "over"));
        }
        rank.fetch::<String>(1, "begun");
        let _first = world.start_in_place(AllReduce { reduction: Sum }, vec![0u8; 64 * MIB]);
        let mut second = world.start_in_place(Barrier, vec![0u8; 0]);
        assert_fails(second.wait_timeout(Duration::ZERO), ErrorKind::Timeout);
        rank.publish("over", "");
    });
}
