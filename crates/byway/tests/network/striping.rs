//! Two healthy links, and what is counted on them.

use std::net::IpAddr;

use byway::{Memory, Path, World};
use byway_harness::hosts::Family::{V4, V6};
use byway_harness::hosts::Network;
use byway_harness::wait_until;

use crate::support::promise::{record, report};
use crate::support::tensor::{Place::Host, Tensor};
use crate::support::*;
use crate::{job, two_hosts};

/// The addresses of `peer` to which a link is up, in order.
pub fn links(world: &World, peer: usize) -> Vec<IpAddr> {
    let mut links = route(world, peer, Memory::Host).links;
    links.sort();
    links
}

/// Payload sent, payload received and failovers, between this rank and `peer` on `path`.
pub fn counted(world: &World, peer: usize, path: Path) -> [u64; 3] {
    let found = world.counters().into_iter().find(|c| (c.peer, c.path) == (peer, path));
    found.map_or([0; 3], |c| [c.bytes_sent, c.bytes_received, c.failovers])
}

/// Links that took turns would not both have carried much when half of the message has left.
#[test]
fn one_large_message_uses_both_links_at_once() {
    const LEN: usize = 64 * MIB;
    for families in [&[V4], &[V6]] {
        let hosts = two_hosts(2).megabits_per_second(200).families(families);
        let outcome = job(2, hosts).run(|rank| {
            let (world, peer, network) = (join(), 1 - rank.index(), Network::of(rank));
            world.prove_host(peer).unwrap();
            let both = [0, 1].map(|link| families[0].address(peer, link));
            wait_until("both links", || links(&world, peer) == both);
            let tensor = Tensor::blank(Host, LEN);
            rank.barrier();
            if rank.index() == 1 {
                world.recv(&mut tensor.raw(), 0, 1).unwrap();
                return tensor.check(1);
            }
            tensor.fill(1);
            let before = [0, 1].map(|link| network.bytes_sent(0, link));
            let sent = || [0, 1].map(|link| (network.bytes_sent(0, link) - before[link]) as usize);
            let mut send = world.isend(tensor.raw(), 1, 1);
            wait_until("half to leave", || sent().iter().sum::<usize>() > LEN / 2);
            let halfway = sent();
            assert!(halfway.iter().all(|&bytes| bytes > LEN / 8), "{halfway:?}");
            send.wait().unwrap();
            assert!(sent().iter().sum::<usize>() < LEN * 5 / 4, "sent twice: {:?}", sent());
        });
        assert_no_warning(&outcome);
    }
}

#[test]
fn byway_interfaces_keeps_a_link_out() {
    job(2, two_hosts(2)).env("BYWAY_INTERFACES", "^eth1").run(|rank| {
        let (world, peer) = (join(), 1 - rank.index());
        exchange(&world, peer, Host, 4 * LARGE);
        assert_eq!(links(&world, peer), [V4.address(peer, 0)]);
        assert!(Network::of(rank).bytes_sent(rank.index(), 1) < 10_000);
        rank.barrier();
    });
}

#[test]
fn counters_count_payload_once_for_each_pair_and_path() {
    job(3, two_hosts(2)).run(|rank| {
        let (world, network) = (join(), Network::of(rank));
        let (small, large) = (100, LARGE as u64);
        if rank.index() != 1 {
            let peer = 2 - rank.index();
            exchange(&world, peer, Host, small as usize);
            exchange(&world, peer, Host, LARGE);
            assert_eq!(counted(&world, peer, Path::Shm), [small, small, 0]);
            assert_eq!(counted(&world, peer, Path::Cma), [large, large, 0]);
            assert_eq!(counted(&world, peer, Path::Tcp), [0; 3]);
            assert!(links(&world, peer).is_empty());
        }
        if rank.index() != 2 {
            let peer = 1 - rank.index();
            exchange(&world, peer, Host, small as usize);
            assert_eq!(counted(&world, peer, Path::Tcp), [small, small, 0]);
            wait_until("both links", || links(&world, peer).len() == 2);
            rank.publish("linked", "");
            rank.fetch::<String>(peer, "linked");

            let tensor = Tensor::blank(Host, 8 * LARGE);
            let mut expected = [small, small, 1];
            expected[rank.index()] += 8 * large;
            if rank.index() == 0 {
                tensor.fill(1);
                let before = network.bytes_sent(0, 1);
                let mut send = world.isend(tensor.raw(), 1, 1);
                wait_until("the message to begin", || network.bytes_sent(0, 1) > before + large);
                assert!(network.reset(0, 1) > 0);
                send.wait().unwrap();
            } else {
                world.recv(&mut tensor.raw(), 0, 1).unwrap();
                tensor.check(1);
            }
            wait_until("the failover", || counted(&world, peer, Path::Tcp)[2] > 0);
            assert_eq!(counted(&world, peer, Path::Tcp), expected);
        }
        rank.barrier();
    });
}

/// The usual cluster: a fast fabric, and beside it a slow network for management.
#[test]
fn a_slow_link_is_given_little() {
    for slow in 0..2 {
        let outcome = job(2, two_hosts(2)).run(|rank| {
            let (own, network) = (rank.index(), Network::of(rank));
            network.slow_down(own, slow, 20);
            rank.barrier();
            let world = join();
            world.prove_host(1 - own).unwrap();
            wait_until("both links", || links(&world, 1 - own).len() == 2);
            for len in [100 * KIB, MIB, LARGE].repeat(8) {
                exchange(&world, 1 - own, Host, len);
            }
            let [little, much] = [slow, 1 - slow].map(|link| network.bytes_sent(own, link));
            record(&format!("links of 20 and 400 Mbit/s carried {little} and {much} bytes"));
            assert!(little * 5 < much, "{little} {much}");
        });
        report(&outcome, &[0]);
        assert_no_warning(&outcome);
    }
}

/// No message may wait for the slow link, which needs 2 s for a segment.
#[test]
fn a_far_slower_link_holds_nothing_up() {
    let outcome = job(2, two_hosts(2)).run(|rank| {
        let (own, network) = (rank.index(), Network::of(rank));
        network.slow_down(own, 1, 1);
        rank.barrier();
        let world = join();
        world.prove_host(1 - own).unwrap();
        wait_until("both links", || links(&world, 1 - own).len() == 2);
        exchange(&world, 1 - own, Host, 2 * LARGE);
        // What it was given before it was known to be slow has gone again, and overtaken it.
        assert!(network.bytes_sent(own, 1) < 200 * KIB as u64);
        assert!(network.bytes_sent(own, 0) > 2 * LARGE as u64);
        assert_eq!(counted(&world, 1 - own, Path::Tcp)[2], 0);
        rank.barrier();
    });
    assert_no_warning(&outcome);
}
