//! A firewall that lets only one of two ranks dial.

use std::thread;
use std::time::Duration;

use byway_harness::hosts::{Firewall, Network};
use byway_harness::{End, Rank, pattern, wait_until};

use crate::striping::links;
use crate::support::tensor::Place::Host;
use crate::support::traffic::Traffic;
use crate::support::*;
use crate::{job, two_hosts};

/// Runs `body` once with each rank, which it is told, behind a firewall.
fn behind(firewall: Firewall, body: fn(&Rank, usize)) {
    for walled in 0..2 {
        job(2, two_hosts(1)).run(|rank| {
            let network = Network::of(rank);
            if rank.index() == walled {
                network.raise_firewall(walled, firewall);
            }
            rank.barrier();
            body(rank, walled);
            assert!(network.turned_away(walled) > 0);
        });
    }
}

/// The rank that cannot dial begins. After a reset it must not take the other for dead.
fn talk_across_a_reset(rank: &Rank, walled: usize) {
    let (world, network) = (join(), Network::of(rank));
    if rank.index() == walled {
        wait_until("the other rank to dial", || network.turned_away(walled) > 0);
    }
    Traffic::new(&world, 1 - rank.index(), Host).run(rank, |traffic| {
        for host in (0..2).filter(|_| rank.index() == 0) {
            assert!(network.reset(host, 0) > 0);
            traffic.flow();
        }
    });
}

/// The rank that could dial has no reason to, since it names no peer.
fn send_to_any_source(rank: &Rank, walled: usize) {
    let (world, mut bytes) = (join(), vec![0u8; LARGE]);
    if rank.index() == walled {
        assert_eq!(world.recv(&mut bytes, None, 1).unwrap().peer, 1 - walled);
        pattern::check(1, &bytes);
    } else {
        pattern::fill(1, &mut bytes);
        world.send(&bytes, walled, 1).unwrap();
    }
}

#[test]
fn a_firewall_drops_one_sides_dials() {
    behind(Firewall::Drops, talk_across_a_reset);
}

#[test]
fn a_firewall_rejects_one_sides_dials() {
    behind(Firewall::Rejects, talk_across_a_reset);
}

#[test]
fn a_sender_whose_dials_are_dropped_reaches_a_receiver_of_any_source() {
    behind(Firewall::Drops, send_to_any_source);
}

#[test]
fn a_sender_whose_dials_are_rejected_reaches_a_receiver_of_any_source() {
    behind(Firewall::Rejects, send_to_any_source);
}

/// Nothing that the walled rank does gives it a reason to dial.
#[test]
fn a_rank_that_only_computes_behind_a_firewall_is_not_taken_for_dead() {
    behind(Firewall::Rejects, |rank, walled| {
        let world = join();
        if rank.index() == walled {
            rank.fetch::<String>(1 - walled, "sent");
            assert_eq!(world.recv(&mut [0u8; 8], None, None).unwrap().len, 1);
        } else {
            world.send(&[1u8], walled, 0).unwrap();
            rank.publish("sent", "");
        }
    });
}

/// The sender gives the link up and its reset is lost. The idle rank alone can dial, and must notice.
#[test]
fn an_idle_rank_behind_a_firewall_dials_again() {
    behind(Firewall::Drops, |rank, walled| {
        let (world, network) = (join(), Network::of(rank));
        exchange(&world, 1 - rank.index(), Host, 8);
        if rank.index() == walled {
            rank.fetch::<String>(1 - walled, "relinked");
            return assert_eq!(world.recv(&mut [0u8; 8], None, None).unwrap().len, 1);
        }
        thread::sleep(Duration::from_secs(3));
        network.drop_packets(1, 0);
        world.send(&[1u8], walled, 0).unwrap();
        wait_until("the link to be given up", || links(&world, walled).is_empty());
        assert!(network.pass_packets(1, 0) > 0);
        wait_until("the link to be back", || !links(&world, walled).is_empty());
        rank.publish("relinked", "");
    });
}

/// It leaves unread bytes behind, so its connection ends in a reset, and no dial can find out more.
#[test]
fn the_exit_of_a_rank_behind_a_firewall_is_no_lost_link() {
    let outcome = job(2, two_hosts(1)).expect_end(1, End::Exits(0)).run(|rank| {
        let network = Network::of(rank);
        if rank.index() == 1 {
            network.raise_firewall(1, Firewall::Drops);
        }
        rank.barrier();
        let (world, bytes) = (join(), vec![0u8; 8 * KIB]);
        exchange(&world, 1 - rank.index(), Host, 8);
        while rank.index() == 1 && world.recv(&mut bytes.clone(), 0, None).unwrap().tag < 999 {}
        if rank.index() == 1 {
            std::process::exit(0);
        }
        let error = (0..).find_map(|tag| world.send(&bytes, 1, tag).err()).unwrap();
        assert_mentions(&error, "it closed its world");
    });
    assert_no_warning(&outcome);
}
