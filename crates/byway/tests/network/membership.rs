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

/// In each round one process is killed at a random time, while all form a group and use it.
#[test]
fn deaths_at_random_times_fail_a_change_or_its_group_and_never_the_next() {
    const SIZE: usize = 6;
    let job =
        (2..SIZE).fold(job(SIZE, Hosts::new(3, 1)), |job, it| job.expect_end(it, End::Killed));
    job.run(|rank| {
        let own = start_alone(rank);
        if rank.index() < 3 {
            Network::of(rank).lose_packets(rank.index(), 0, 2);
        }
        rank.publish("seed", fastrand::u64(..));
        let mut random = fastrand::Rng::with_seed(dbg!(rank.fetch(0, "seed")));
        for victim in (2..SIZE).rev() {
            let mut list = Vec::from_iter(0..=victim);
            random.shuffle(&mut list);
            let delay = Duration::from_micros(1 << random.u32(6..18));
            thread::scope(|scope| {
                if rank.index() == victim {
                    scope.spawn(|| (thread::sleep(delay), rank.kill(victim)));
                }
                let work = || -> byway::Result<()> {
                    let group = own.0.form(&pick(&own.1, &list))?;
                    loop {
                        let mut sum = [victim];
                        group.all_reduce(&mut sum, Reduction::Sum)?;
                        assert_eq!(sum, [victim * list.len()]);
                    }
                };
                assert_blames(
                    work(),
                    ErrorKind::PeerGone,
                    list.iter().position(|&it| it == victim).unwrap(),
                );
            });
            list.retain(|&it| it != victim);
            form(rank, &own, &list).barrier().unwrap();
            rank.publish(&format!("without-{victim}"), "");
            list.iter()
                .for_each(|&it| drop(rank.fetch::<String>(it, &format!("without-{victim}"))));
        }
    });
}
