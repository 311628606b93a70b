//! Ranks that fork, as data loaders do.

use byway::ErrorKind;
use byway_harness::{End, Job, fork, usage, wait_until};

use crate::support::promise::{assert_within, mark, report, since};
use crate::support::tensor::Place::Host;
use crate::support::traffic::Traffic;
use crate::support::*;

#[test]
fn children_forked_under_traffic_hold_nothing_and_disturb_nothing() {
    for paths in ["", "tcp"] {
        let outcome = Job::new(2).env("BYWAY_PATHS", paths).run(|rank| {
            let before = usage::descriptors();
            let (world, peer) = (join(), 1 - rank.index());
            let in_the_child = || {
                assert_fails(world.send(&[0u8], peer, 0), ErrorKind::Forked);
                assert_fails(world.recv(&mut [0u8], None, None), ErrorKind::Forked);
                assert_fails(world.isend(vec![0u8], peer, 0).wait(), ErrorKind::Forked);
                assert_fails(world.try_probe(None, None), ErrorKind::Forked);
                assert_fails(world.prove_host(peer), ErrorKind::Forked);
                let mut held = usage::descriptors();
                held.retain(|target| !before.contains(target));
                held.extend(usage::mappings());
                held.retain(|it| it.starts_with("socket:") || it.contains("memfd:"));
                assert_eq!(held, [""; 0]);
            };
            Traffic::new(&world, peer, Host).run(rank, |_| {
                (0..50).for_each(|_| fork(in_the_child).join());
            });
        });
        assert_no_warning(&outcome);
    }
}

#[test]
fn a_child_may_drop_its_copy_of_a_world_and_start_its_own() {
    for (paths, path) in HOST_PATHS {
        let outcome = Job::new(2).env("BYWAY_PATHS", paths).run(|rank| {
            let (mut world, peer) = (Some(join()), 1 - rank.index());
            exchange(world.as_ref().unwrap(), peer, Host, LARGE);
            let in_the_child = || {
                let own = byway::World::builder().build_local(2).unwrap();
                drop(world.take());
                own[0].send(&[7u8], 1, 0).unwrap();
                let mut byte = [0u8];
                own[1].recv(&mut byte, 0, 0).unwrap();
                assert_eq!(byte, [7]);
            };
            fork(in_the_child).join();
            assert_eq!(exchange(&world.unwrap(), peer, Host, LARGE), [path; 2]);
        });
        assert_no_warning(&outcome);
    }
}

#[test]
fn a_child_does_not_hide_its_parents_death() {
    for paths in ["", "tcp"] {
        let job = Job::new(2).env("BYWAY_PATHS", paths).env("BYWAY_TIMEOUT", "20");
        let outcome = job.expect_end(1, End::Killed).run(|rank| {
            let world = join();
            exchange(&world, 1 - rank.index(), Host, LARGE);
            if rank.index() == 1 {
                let in_the_child = || {
                    rank.publish("forked", "");
                    wait_until("the death to be seen", || rank.has_published(0, "seen"));
                    rank.publish("outlived", "");
                };
                return fork(in_the_child).join();
            }
            let mut receive = world.irecv(vec![0u8], 1, 0);
            rank.fetch::<String>(1, "forked");
            mark(rank, "kill");
            rank.kill(1);
            assert_blames(receive.wait(), ErrorKind::PeerGone, 1);
            assert_within(1, "a death was seen", since(rank, 0, "kill"));
            rank.publish("seen", "");
            rank.fetch::<String>(1, "outlived");
        });
        report(&outcome, &[0]);
    }
}
