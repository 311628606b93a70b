//! Groups that are formed from handles, across hosts.

use std::thread;
use std::time::Duration;

use byway::{ErrorKind, Reduction};
use byway_harness::End;
use byway_harness::hosts::{Firewall, Hosts, Network};

use crate::job;
use crate::support::membership::*;
use crate::support::*;

#[test]
fn a_rank_is_replaced_while_packets_are_lost_and_links_are_reset() {
    job(4, Hosts::new(4, 2)).expect_end(1, End::Killed).run(|rank| {
        let (own, network) = (start_alone(rank), Network::of(rank));
        network.lose_packets(rank.index(), 0, 2);
        if rank.index() < 3 {
            let group = form(rank, &own, &[1, 2, 0]);
            rank.publish("formed", "");
            if rank.index() == 1 {
                [0, 2].into_iter().for_each(|it| drop(rank.fetch::<String>(it, "formed")));
                rank.kill(1);
            }
            assert_blames(group.all_reduce(&mut [1], Reduction::Sum), ErrorKind::PeerGone, 0);
            (0..2).for_each(|link| _ = network.reset(rank.index(), link));
        }
        form(rank, &own, &[0, 3, 2]).barrier().unwrap();
    });
}

/// Rank 2 cannot be dialled. It comes late, and then waits for a rank that it has no reason to dial.
#[test]
fn a_rank_behind_a_firewall_can_join() {
    for firewall in [Firewall::Drops, Firewall::Rejects] {
        job(3, Hosts::new(3, 1)).run(|rank| {
            let (own, network) = (start_alone(rank), Network::of(rank));
            if rank.index() == 2 {
                network.raise_firewall(2, firewall);
            }
            rank.barrier();
            thread::sleep(Duration::from_secs(if rank.index() == 2 { 2 } else { 0 }));
            let group = own.0.form(&own.1).unwrap();
            match rank.index() {
                1 => drop(group.send(&[9_u8], 2, 0).unwrap()),
                2 => assert_eq!(group.recv(&mut [0_u8], None, 0).unwrap().peer, 1),
                _ => {}
            }
            rank.barrier();
            assert!(network.turned_away(2) > 0);
        });
    }
}
