//! Groups that are formed from handles, while processes come and go.

use std::thread;
use std::time::Duration;

use byway::{ErrorKind, Handle, Reduction, World};
use byway_harness::{End, Job, full, usage, wait_until};

use crate::support::membership::*;
use crate::support::tensor::Place::Host;
use crate::support::*;

#[test]
fn one_call_joins_leaves_splits_and_merges() {
    for (paths, _) in HOST_PATHS {
        let outcome = Job::new(4).env("BYWAY_PATHS", paths).run(|rank| {
            let own = start_alone(rank);
            let lists: [&[usize]; 7] =
                [&[2, 0], &[1, 2, 0], &[3], &[3, 1], &[0, 2], &[3, 2, 1, 0], &[1]];
            for list in lists.into_iter().filter(|it| it.contains(&rank.index())) {
                form(rank, &own, list);
            }
            rank.barrier();
        });
        assert_no_warning(&outcome);
    }
}

#[test]
fn a_launched_job_takes_a_process_in_and_keeps_its_world_and_its_connections() {
    let job = Job::new(3).env("WORLD_SIZE", "2").env("BYWAY_LOG", "info");
    job.run(|rank| {
        let builder = World::builder();
        let world = if rank.index() < 2 { builder.build() } else { builder.build_alone() }.unwrap();
        rank.publish("handle", world.handle());
        let own = (world, Vec::from_iter((0..3).map(|it| rank.fetch(it, "handle"))));
        if rank.index() == 2 {
            form(rank, &own, &[2, 1, 0]);
            return rank.barrier();
        }
        exchange(&own.0, 1 - rank.index(), Host, LARGE);
        own.0.routes();
        let rings =
            || Vec::from_iter(usage::mappings().into_iter().filter(|it| it.contains("memfd")));
        let before = rings();
        form(rank, &own, &[2, 1, 0]);
        let after = rings();
        assert!(!before.is_empty() && before.iter().all(|it| after.contains(it)));
        // The group's shared buffer, which may be there too, has another length than a pair's.
        let len = |mapping: &str| {
            let mut ends = mapping.split(['-', ' ']).map(|it| u64::from_str_radix(it, 16).unwrap());
            ends.next().unwrap().abs_diff(ends.next().unwrap())
        };
        let of_pairs = after.iter().filter(|it| len(it) == len(&before[0]));
        assert_eq!(of_pairs.count(), 2 * before.len());
        exchange(&own.0, 1 - rank.index(), Host, LARGE);
        let mut peers = Vec::from_iter(own.0.routes().iter().map(|it| it.ranks));
        peers.sort();
        assert_eq!(peers, [[[2, 0], [2, 1]], [[1, 0], [1, 2]]][rank.index()]);
        rank.barrier();
    });
}

#[test]
fn a_dead_rank_is_named_by_its_place_and_replaced() {
    for (paths, _) in HOST_PATHS {
        Job::new(4).env("BYWAY_PATHS", paths).expect_end(0, End::Killed).run(|rank| {
            let own = start_alone(rank);
            if rank.index() < 3 {
                let group = form(rank, &own, &[2, 1, 0]);
                rank.publish("formed", "");
                if rank.index() == 0 {
                    (1..3).for_each(|it| drop(rank.fetch::<String>(it, "formed")));
                    rank.kill(0);
                }
                assert_blames(group.all_reduce(&mut [1], Reduction::Sum), ErrorKind::PeerGone, 2);
                assert_blames(group.recv(&mut [0_u8], 2, 0), ErrorKind::PeerGone, 2);
                let stale = own.0.form(&pick(&own.1, &[1, 0, 2]));
                assert_mentions(&stale, "rank 1 is gone: its handle is stale");
            }
            form(rank, &own, &[3, 1, 2]).barrier().unwrap();
        });
    }
}

#[test]
fn a_death_during_a_change_is_named_and_the_change_can_be_tried_again() {
    for (list, place) in [([0, 1, 2], 2), ([2, 1, 0], 0)] {
        Job::new(3).expect_end(2, End::Killed).run(|rank| {
            let own = start_alone(rank);
            if rank.index() == 2 {
                // The others are dialling it by then, and are told that they are early.
                (0..2).for_each(|it| drop(rank.fetch::<String>(it, "forming")));
                thread::sleep(Duration::from_millis(500));
                rank.kill(2);
            }
            rank.publish("forming", "");
            assert_blames(own.0.form(&pick(&own.1, &list)), ErrorKind::PeerGone, place);
            form(rank, &own, &[1, 0]).barrier().unwrap();
        });
    }
}

#[test]
fn a_rank_that_is_late_is_named_and_may_come_to_the_next_try() {
    Job::new(3).run(|rank| {
        let own = start_alone(rank);
        if rank.index() > 0 {
            let late = own.0.form_within(&pick(&own.1, &[1, 2, 0]), 0, Duration::from_secs(3));
            assert_mentions(&late, "rank 2 did not ask for the same list of handles");
        }
        rank.barrier();
        form(rank, &own, &[1, 2, 0]).barrier().unwrap();
    });
}

#[test]
fn a_rank_that_was_only_stopped_reaches_no_later_group() {
    Job::new(3).run(|rank| {
        let own = start_alone(rank);
        let old = form(rank, &own, &[0, 1, 2]);
        if rank.index() == 1 {
            rank.stop_self();
            let _ = old.send(&[13_u8], 0, 5);
            assert_fails(old.all_reduce(&mut [1000_u32], Reduction::Sum), ErrorKind::Aborted);
            rank.publish("awake", "");
        } else {
            wait_until("rank 1 to stop", || rank.is_stopped(1));
            drop(old);
            let new = form(rank, &own, &[0, 2]);
            let mut receive = new.irecv(vec![0_u8], None, 5);
            rank.resume(1);
            rank.fetch::<String>(1, "awake");
            let mut sum = [1_u32];
            new.all_reduce(&mut sum, Reduction::Sum).unwrap();
            new.send(&[7_u8], 1 - new.rank(), 5).unwrap();
            receive.wait().unwrap();
            assert_eq!((sum, receive.into_buffer()), ([2], vec![7]));
        }
        form(rank, &own, &[1, 2, 0]).barrier().unwrap();
    });
}

#[test]
fn a_new_process_at_a_dead_ones_port_is_not_taken_for_it() {
    let hosts = byway_harness::hosts::Hosts::new(1, 1);
    Job::new(1).on(hosts).env("BYWAY_PATHS", "tcp").run(|_| {
        let at_the_port = || World::builder().ports("40000").build_alone().unwrap();
        let (old, survivor) = (at_the_port().handle(), World::builder().build_alone().unwrap());
        let new = at_the_port();
        assert_blames(survivor.form(&[survivor.handle(), old]), ErrorKind::PeerGone, 1);
        let handles = [survivor.handle(), new.handle()];
        thread::scope(|scope| {
            scope.spawn(|| new.form(&handles).unwrap().barrier().unwrap());
            survivor.form(&handles).unwrap().barrier().unwrap();
        });
    });
}

#[test]
fn a_list_that_cannot_be_right_is_refused_at_once() {
    Job::new(1).run(|_| {
        let [own, other, foreign] =
            ["ours", "ours", "theirs"].map(|it| World::builder().secret(it).build_alone().unwrap());
        let refused = |handles: &[&World], words| {
            let handles = Vec::from_iter(handles.iter().map(|it| it.handle()));
            assert_mentions(&assert_fails(own.form(&handles), ErrorKind::Rendezvous), words);
        };
        refused(&[&own, &foreign], "rank 1's handle is from another job");
        refused(&[&own, &other, &own], "ranks 0 and 2 have the same handle");
        refused(&[&other], "own handle is not among");
        refused(&[], "own handle is not among");
        assert_fails(own.form(&vec![own.handle(); 100_000]), ErrorKind::Limit);
        assert_mentions(&own.handle().to_string()[..90].parse::<Handle>(), "damaged or cut short");
        own.form(&[own.handle()]).unwrap().barrier().unwrap();
    });
}

/// Process 2 is a new world each time.
#[test]
fn many_changes_leave_memory_descriptors_and_threads_flat() {
    let (warm_up, changes) = (20, if full() { 1000 } else { 60 });
    Job::new(3).deadline(Duration::from_secs(600)).run(|rank| {
        let (own, handles) = start_alone(rank);
        let measure = || (usage::descriptors().len(), usage::threads(), usage::resident_bytes());
        let mut before = None;
        for change in 0..warm_up + changes {
            let new = (rank.index() == 2).then(|| World::builder().build_alone().unwrap());
            let key = format!("new-{change}");
            new.iter().for_each(|it| rank.publish(&key, it.handle()));
            let mut list = [handles[0].clone(), handles[1].clone(), rank.fetch(2, &key)];
            list.rotate_left(change % 3);
            let (group, mut sum) = (new.as_ref().unwrap_or(&own).form(&list).unwrap(), [change]);
            group.all_reduce(&mut sum, Reduction::Sum).unwrap();
            assert_eq!(sum, [3 * change]);
            before = before.or((change == warm_up).then(measure));
            rank.barrier();
        }
        let before = before.unwrap();
        wait_until("the last pair to end", || measure().0 <= before.0 && measure().1 <= before.1);
        // A world keeps the address of each process that it has met.
        let grown = measure().2.saturating_sub(before.2);
        assert!(grown < 3 * MIB, "{grown} bytes more");
        rank.barrier();
    });
}
