//! Collectives of one node, once their group has a buffer that all its members map.

use std::time::{Duration, Instant};

use byway::Collective::*;
use byway::Reduction::{Average, Max, Sum};
use byway::{ErrorKind, Group};
use byway_harness::seccomp::{self, Call};
use byway_harness::{End, Job, usage};

use crate::every_shape::check_all;
use crate::faults::DISAGREEMENTS;
use crate::support::*;

fn files() -> Vec<String> {
    usage::mappings().into_iter().filter(|it| it.contains("memfd:byway")).collect()
}

/// Once the pairs have met, a new file is a group's.
fn has_new_file(before: &[String]) -> bool {
    files().iter().any(|it| !before.contains(it))
}

/// Returns whether the group has got a buffer.
fn warm_up(group: &Group) -> bool {
    let (mut out, size) = (vec![0u8; group.size()], group.size());
    group.run(AllToAll { counts: None }, &vec![0u8; size], &mut out).unwrap();
    let before = files();
    (0..8).for_each(|_| group.barrier().unwrap());
    has_new_file(&before)
}

#[test]
fn every_length_is_right_and_stays_out_of_the_rings() {
    Job::new(5).run(|_| {
        let world = join();
        assert!(warm_up(&world));
        // In a ring of 512 KiB for each peer and way, this would touch 4 MiB.
        let (before, mut words) = (usage::shared_bytes(), [1u32; 4096]);
        (0..200).for_each(|_| world.all_reduce(&mut words, Max).unwrap());
        assert!(usage::shared_bytes() < before + MIB);
        let sent: u64 = world.counters().iter().map(|it| it.bytes_sent).sum();
        assert!((5_000_000..5_500_000).contains(&sent), "{sent}");
        let (before, mut blocks) = (usage::shared_bytes(), [0u32; 5 * 2048]);
        (0..200).for_each(|_| world.run_in_place(AllToAll { counts: None }, &mut blocks).unwrap());
        assert!(usage::shared_bytes() < before + MIB);
        for count in [0, 1, 12, 13, 307, 308, 4097, 30_001, 131_072, 131_073, 1_100_003] {
            check_all(&world, count, false);
        }
    });
}

#[test]
fn sums_have_the_bits_of_those_by_messages() {
    Job::new(6).run(|rank| {
        let (world, mut rng) = (join(), fastrand::Rng::with_seed(rank.index() as u64));
        assert!(warm_up(&world));
        for (count, reduction) in [(3, Sum), (3001, Average), (60_001, Sum)] {
            let floats = (0..count).map(|_| (rng.f32() - 0.5) * 10f32.powi(rng.i32(-3..3)));
            let singles = Vec::from_iter(floats);
            let halves = Vec::from_iter(singles.iter().copied().map(half::f16::from_f32));
            let bits = |group: &Group| {
                let (mut singles, mut halves) = (singles.clone(), halves.clone());
                group.all_reduce(&mut singles, reduction).unwrap();
                group.all_reduce(&mut halves, reduction).unwrap();
                let halves = halves.into_iter().map(|it| it.to_bits().into());
                Vec::from_iter(singles.into_iter().map(f32::to_bits).chain(halves))
            };
            let (fresh, before) = (world.duplicate().unwrap(), files());
            assert!(bits(&fresh) == bits(&world) && !has_new_file(&before));
        }
    });
}

/// The lengths have a last slice that is short, a second pass in a chain, and one in pieces.
#[test]
fn a_long_sum_is_in_the_order_of_the_ranks_and_passes_from_each_to_the_next() {
    const SIZE: usize = 5;
    Job::new(SIZE).run(|rank| {
        let (world, own) = (join(), rank.index());
        assert!(warm_up(&world));
        let operand =
            |rank: usize, at: usize| 10f32.powi(((at + rank) % 7) as i32) / (at % 13 + 3) as f32;
        for (count, reduction) in
            [(262_144, Sum), (300_001, Average), (1_000_003, Sum), (700_000, Sum)]
        {
            let (mut floats, before) =
                (Vec::from_iter((0..count).map(|at| operand(own, at))), world.counters());
            world.all_reduce(&mut floats, reduction).unwrap();
            let divisor = if reduction == Average { SIZE as f32 } else { 1.0 };
            let sum = |at| (0..SIZE).map(|rank| operand(rank, at)).sum::<f32>() / divisor;
            assert!((0..count).all(|at| floats[at].to_bits() == sum(at).to_bits()));
            let sent = |all: &[byway::Counters]| all.iter().map(|it| it.bytes_sent).sum::<u64>();
            let readers = if own + 1 == SIZE { SIZE - 1 } else { 1 };
            assert_eq!(sent(&world.counters()) - sent(&before), (readers * 4 * count) as u64);
        }
    });
}

/// Without its wake-up a rank would sleep until its next tick, and each round would take a quarter of a second.
#[test]
fn a_rank_that_sleeps_is_woken_by_the_flag() {
    Job::new(4).run(|rank| {
        let world = join();
        assert!(warm_up(&world));
        for count in [1, 5000, 262_144] {
            let (mut floats, began) = (vec![0f32; count], Instant::now());
            for round in 0..100 {
                if rank.index() == round % 4 {
                    std::thread::sleep(Duration::from_millis(5));
                }
                world.all_reduce(&mut floats, Sum).unwrap();
            }
            assert!(began.elapsed() < Duration::from_secs(15), "{count} floats");
        }
    });
}

#[test]
fn a_group_that_cannot_have_one_uses_messages() {
    Job::new(3).run(|rank| {
        let world = join();
        assert!(warm_up(&world));
        if rank.index() == 0 {
            seccomp::deny(&[Call::MemfdCreate]);
        }
        let group = world.duplicate().unwrap();
        assert!(!warm_up(&group));
        check_all(&group, 70_000, false);
    });
}

#[test]
fn it_goes_with_its_group() {
    Job::new(3).run(|_| {
        let world = join();
        assert!(warm_up(&world));
        let before = (files().len(), usage::descriptors().len());
        assert!((0..20).all(|_| warm_up(&world.duplicate().unwrap())));
        world.barrier().unwrap();
        assert!(files().len() <= before.0 + 1 && usage::descriptors().len() <= before.1);
    });
}

#[test]
fn ranks_that_disagree_are_shown_both_sides() {
    Job::new(5).env("BYWAY_TIMEOUT", "60").run(|rank| {
        let world = join();
        for (call, sides) in &DISAGREEMENTS[..6] {
            let group = world.duplicate().unwrap();
            warm_up(&group);
            let error = assert_fails(call(&group, rank.index() == 4), ErrorKind::Mismatch);
            sides.iter().for_each(|side| assert_mentions(&error, side));
            world.barrier().unwrap();
        }
    });
}

/// Rank 1 stays away, so the others must not wait for it to name the dead one.
#[test]
fn a_killed_rank_is_named() {
    for count in [1, MIB] {
        Job::new(4).expect_end(3, End::Killed).run(|rank| {
            let (world, mut tensor) = (join(), vec![1u32; count]);
            assert!(warm_up(&world));
            rank.barrier();
            match rank.index() {
                1 => {
                    rank.kill(3);
                    [0, 2].into_iter().for_each(|of| drop(rank.fetch::<String>(of, "over")));
                }
                3 => drop(rank.fetch::<String>(0, "never")),
                _ => {}
            }
            assert_blames(world.all_reduce(&mut tensor, Max), ErrorKind::PeerGone, 3);
            rank.publish("over", "");
        });
    }
}

/// Most of its time is spent in a chain, where only one rank waits for it.
#[test]
fn a_rank_that_is_killed_in_a_long_sum_is_named() {
    for victim in [0, 2, 4] {
        Job::new(5).expect_end(victim, End::Killed).run(|rank| {
            let (world, mut floats) = (join(), vec![0f32; MIB / 2]);
            assert!(warm_up(&world));
            std::thread::scope(|scope| {
                if rank.index() == 1 {
                    scope.spawn(|| {
                        std::thread::sleep(Duration::from_millis(50));
                        rank.kill(victim);
                    });
                }
                let error = std::iter::repeat_with(|| world.all_reduce(&mut floats, Sum))
                    .find(Result::is_err);
                assert_blames(error.unwrap(), ErrorKind::PeerGone, victim);
            });
        });
    }
}

#[test]
fn ranks_sleep_while_one_is_late() {
    Job::new(3).run(|rank| {
        let world = join();
        assert!(warm_up(&world));
        let before = usage::wake_ups();
        for late in 0..3 {
            if rank.index() == late {
                std::thread::sleep(Duration::from_millis(300));
            }
            let mut request = world.start_in_place(AllReduce { reduction: Sum }, vec![1u32; 5000]);
            request.wait().unwrap();
            assert_eq!(request.into_buffer(), [3; 5000]);
        }
        assert!(usage::wake_ups() < before + 150, "it has not slept");
    });
}
