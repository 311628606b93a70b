//! Links that change bytes, unseen by TCP.

use byway::{ErrorKind, World};
use byway_harness::hosts::{Family::V4, Network};
use byway_harness::wait_until;

use crate::striping::links;
use crate::support::tensor::Place::Host;
use crate::support::traffic::Traffic;
use crate::support::*;
use crate::{job, two_hosts};

fn checksum_errors(world: &World) -> usize {
    world.counters().iter().map(|it| it.checksum_errors as usize).sum()
}

/// In a small message these are in the segment's head, the frame's header and the payload.
#[test]
fn changed_bytes_are_sent_again_counted_and_warned_of() {
    let outcome = job(2, two_hosts(1)).run(|rank| {
        let (world, network) = (join(), Network::of(rank));
        Traffic::new(&world, 1 - rank.index(), Host).run(rank, |traffic| {
            for offset in [0, 5, 20, 31, 40, 70, 1000].into_iter().filter(|_| rank.index() == 0) {
                network.change_bytes(offset % 2, 0, offset, 40);
                traffic.flow();
                assert!(network.pass_packets(offset % 2, 0) > 0);
            }
        });
        assert!(total(rank, "errors", checksum_errors(&world)) >= 7);
    });
    let warnings = outcome.warnings();
    let count = warnings.iter().filter(|line| line.contains("failed its checksum")).count();
    assert!((1..=2).contains(&count), "at most once for each host: {warnings:#?}");
}

#[test]
fn a_link_that_goes_on_changing_bytes_is_given_up() {
    job(2, two_hosts(2)).run(|rank| {
        let (world, network) = (join(), Network::of(rank));
        Traffic::new(&world, 1 - rank.index(), Host).run(rank, |traffic| {
            if rank.index() == 1 {
                return;
            }
            wait_until("both links", || links(&world, 1).len() == 2);
            network.change_bytes(1, 0, 1000, 5);
            wait_until("the link to stay out", || {
                let before = [0, 1].map(|link| network.bytes_sent(0, link));
                (0..3).for_each(|_| traffic.flow());
                let [bad, good] = [0, 1].map(|link| network.bytes_sent(0, link) - before[link]);
                bad < good / 1000
            });
            assert_eq!(links(&world, 1), [V4.address(1, 1)]);
            assert!(checksum_errors(&world) > 0);
        });
    });
}

#[test]
fn an_only_link_that_changes_every_packet_is_an_error() {
    job(2, two_hosts(1)).run(|rank| {
        let (world, network) = (join(), Network::of(rank));
        exchange(&world, 1 - rank.index(), Host, 8);
        rank.barrier();
        if rank.index() == 0 {
            network.change_bytes(1, 0, 500, 1);
            world.send(&[7u8; 1000], 1, 0).unwrap();
        } else {
            let error = assert_fails(world.recv(&mut [0u8; 1000], 0, 0), ErrorKind::PeerGone);
            assert_mentions(&error, "checksum");
        }
        rank.barrier();
    });
}

#[test]
fn a_rank_that_closes_stays_to_send_changed_bytes_again() {
    job(2, two_hosts(1)).run(|rank| {
        let (world, network) = (join(), Network::of(rank));
        exchange(&world, 1 - rank.index(), Host, 8);
        rank.barrier();
        if rank.index() == 0 {
            rank.barrier();
            let error = assert_fails(world.recv(&mut [0u8], 1, 0), ErrorKind::PeerGone);
            assert_mentions(&error, "it closed its world");
            assert!(network.pass_packets(0, 0) > 0);
            return;
        }
        // Its kernel acknowledges the changed goodbye well before rank 0 reads it.
        rank.stop(0);
        network.change_bytes(0, 0, 40, 1000);
        std::thread::scope(|scope| {
            scope.spawn(|| drop(world));
            std::thread::sleep(std::time::Duration::from_millis(200));
            rank.resume(0);
        });
        rank.barrier();
    });
}
