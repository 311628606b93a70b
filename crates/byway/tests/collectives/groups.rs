//! Making, using and ending groups.

use std::thread;

use byway::Reduction::Sum;
use byway::{ErrorKind, Group};
use byway_harness::{Job, pattern, usage};

use crate::support::*;

fn sum_of_world_ranks(group: &Group) -> usize {
    let mut sum = [group.world_ranks()[group.rank()]];
    group.all_reduce(&mut sum, Sum).unwrap();
    sum[0]
}

#[test]
fn a_split_has_its_own_numbering_and_messages() {
    Job::new(5).run(|rank| {
        let (world, own) = (join(), rank.index());
        // This makes the ranks' own numbers for the next group differ.
        let _alone: Vec<_> = (0..own).map(|_| world.subgroup(&[own]).unwrap()).collect();
        let Some(half) = world.split((own < 4).then_some(own as u64 % 2), -(own as i64)).unwrap()
        else {
            return assert_eq!(own, 4);
        };
        assert_eq!(half.world_ranks(), [own % 2 + 2, own % 2]);
        assert_eq!(sum_of_world_ranks(&half), own % 2 * 2 + 2);
        let (twin, peer) = (half.duplicate().unwrap(), 1 - half.rank());
        for len in [8, LARGE] {
            let destinations = [(&*world, own ^ 2), (&half, peer), (&twin, peer)];
            let sends: Vec<_> = (0..)
                .zip(destinations)
                .map(|(seed, (group, to))| group.isend(pattern::bytes(seed, len), to, 5))
                .collect();
            for (seed, (group, from)) in destinations.into_iter().enumerate().rev() {
                let mut bytes = vec![0u8; len];
                assert_eq!(group.probe(None, None).unwrap().source, from);
                assert_eq!(group.recv(&mut bytes, None, None).unwrap().peer, from);
                pattern::check(seed as u64, &bytes);
            }
            sends.into_iter().for_each(|mut send| _ = send.wait().unwrap());
        }
        assert_mentions(
            &assert_fails(half.send(&[0u8], 2, 0), ErrorKind::NoSuchRank),
            "group has 2 ranks",
        );
    });
}

#[test]
fn threads_run_collectives_on_their_own_groups_at_once() {
    Job::new(3).run(|_| {
        let world = join();
        let groups: Vec<_> = (0..3).map(|_| world.duplicate().unwrap()).collect();
        let work = |(nth, group): (usize, &Group)| {
            for round in 0..100 {
                let mut tensor = vec![nth + round; round * round * 3];
                group.duplicate().unwrap().all_reduce(&mut tensor, Sum).unwrap();
                assert!(tensor.iter().all(|&sum| sum == 3 * (nth + round)));
            }
        };
        thread::scope(|scope| {
            groups.iter().enumerate().for_each(|it| _ = scope.spawn(move || work(it)))
        });
    });
}

#[test]
fn a_dropped_group_keeps_no_messages_and_no_memory() {
    Job::new(2).run(|rank| {
        let (world, peer) = (join(), 1 - rank.index());
        let cycle = |_| {
            let group = world.duplicate().unwrap();
            group.send(&[0u8; 10_000], peer, 0).unwrap();
            group.all_reduce(&mut vec![0u8; 100_000], Sum).unwrap();
        };
        (0..100).for_each(cycle);
        let before = usage::resident_bytes();
        (0..3000).for_each(cycle);
        let grown = usage::resident_bytes().saturating_sub(before);
        assert!(grown < 4 * MIB, "it grew by {grown} bytes");
        let group = world.duplicate().unwrap();
        if peer == 1 {
            assert_blames(group.send(&vec![0u8; LARGE], 1, 0), ErrorKind::Aborted, 1);
        }
        drop(group);
        world.barrier().unwrap();
    });
}

#[test]
fn an_abort_frees_every_member_and_spares_other_groups() {
    Job::new(4).run(|rank| {
        let world = join();
        let group = world.duplicate().unwrap();
        let result = thread::scope(|scope| match rank.index() {
            0 => {
                let waiter = scope.spawn(|| group.barrier());
                (1..3).for_each(|other| _ = rank.fetch::<String>(other, "waiting"));
                group.abort();
                waiter.join().unwrap()
            }
            1 | 2 => {
                rank.publish("waiting", "");
                if rank.index() == 1 {
                    group.barrier()
                } else {
                    group.recv(&mut [0u8], None, None).map(drop)
                }
            }
            _ => group.probe(1, None).map(drop),
        });
        assert_blames(result, ErrorKind::Aborted, 0);
        assert_blames(group.send(&[0u8], 1, 0), ErrorKind::Aborted, 0);
        assert_eq!(sum_of_world_ranks(&world), 6);
    });
}

#[test]
fn an_abort_is_reported_rather_than_the_close_that_follows_it() {
    Job::new(2).run(|rank| {
        let world = join();
        let group = world.duplicate().unwrap();
        if rank.index() == 0 {
            world.recv(&mut [0u8], 1, 0).unwrap();
            return group.abort();
        }
        let mut request = group.irecv(vec![0u8], 0, 0);
        world.send(&[0u8], 0, 0).unwrap();
        // Both then arrive in one poll.
        thread::sleep(std::time::Duration::from_millis(200));
        assert_blames(request.wait().map(drop), ErrorKind::Aborted, 0);
    });
}

#[test]
fn a_batch_cannot_deadlock_on_its_order() {
    Job::new(3).run(|rank| {
        let (world, own) = (join(), rank.index());
        let (out, mut into) = (pattern::bytes(own as u64, LARGE), vec![vec![0u8; LARGE]; 3]);
        let sends = (0..3).fold(world.batch(), |batch, to| batch.send(&out, to, 1));
        let batch = into
            .iter_mut()
            .enumerate()
            .fold(sends, |batch, (from, into)| batch.recv(into, from, 1));
        assert!(batch.run().unwrap().iter().map(|status| status.peer).eq([0, 1, 2, 0, 1, 2]));
        (0..).zip(&into).for_each(|(from, bytes)| pattern::check(from, bytes));
    });
}

#[test]
fn a_subgroup_can_be_asked_for_again_after_a_timeout() {
    for late in 0..2 {
        Job::new(3).env("BYWAY_TIMEOUT", "4").run(|rank| {
            let world = join();
            if rank.index() != late {
                assert_blames(world.subgroup(&[0, 1, 2]), ErrorKind::Timeout, late);
            }
            rank.barrier();
            assert_eq!(sum_of_world_ranks(&world.subgroup(&[0, 1, 2]).unwrap()), 3);
        });
    }
}

/// Ranks 0 and 2 have met, and could take the fast paths. Rank 1 has met nobody.
#[test]
fn an_abort_of_the_world_reaches_every_rank_and_every_call() {
    Job::new(3).run(|rank| {
        let world = join();
        if rank.index() != 1 {
            exchange(&world, 2 - rank.index(), tensor::Place::Host, 8);
        }
        rank.barrier();
        if rank.index() == 0 {
            world.abort();
        }
        assert_blames(world.recv(&mut [0u8], 2 - rank.index(), 1), ErrorKind::Aborted, 0);
        assert_blames(world.send(&[0u8], 2 - rank.index(), 1), ErrorKind::Aborted, 0);
        rank.barrier();
    });
}

#[test]
fn a_member_that_has_dropped_the_group_says_so() {
    Job::new(2).run(|rank| {
        let world = join();
        let group = world.duplicate().unwrap();
        if rank.index() == 1 {
            assert_blames(group.barrier(), ErrorKind::Aborted, 0);
        }
        drop(group);
        rank.barrier();
    });
}
