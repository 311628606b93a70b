//! Networks on which a job is hard to start.

use std::fs;
use std::net::{IpAddr, TcpListener, ToSocketAddrs};

use byway::Path;
use byway_harness::Rank;
use byway_harness::hosts::Family::{V4, V6};
use byway_harness::hosts::{Hosts, Network, RENDEZVOUS_PORT};

use crate::job;
use crate::support::tensor::Place::Host;
use crate::support::traffic::Traffic;
use crate::support::*;

fn talk(rank: &Rank) {
    rank.barrier();
    let (world, peer) = (join(), 1 - rank.index());
    assert_eq!(exchange(&world, peer, Host, LARGE), [Path::Tcp; 2]);
    Traffic::new(&world, peer, Host).run(rank, |_| {});
}

#[test]
fn hosts_have_only_ipv6() {
    let outcome = job(2, Hosts::new(2, 1).families(&[V6])).run(|rank| {
        TcpListener::bind((V4.address(rank.index(), 0), 0)).unwrap_err();
        talk(rank);
    });
    assert_no_warning(&outcome);
}

/// The ranks have one port number too, so each reaches itself at the other's bridge address.
#[test]
fn both_hosts_own_the_same_bridge_address() {
    let outcome = job(2, Hosts::new(2, 1)).env("BYWAY_PORTS", "50000-50000").run(|rank| {
        let address = IpAddr::from([172, 17, 0, 1]);
        Network::of(rank).add_bridge(rank.index(), address);
        TcpListener::bind((address, 0)).unwrap();
        talk(rank);
    });
    assert_no_warning(&outcome);
}

#[test]
fn each_host_takes_its_own_name_for_127_0_1_1() {
    let rendezvous = format!("tcp://host-0:{RENDEZVOUS_PORT}");
    let outcome = job(2, Hosts::new(2, 1)).env("BYWAY_RENDEZVOUS", rendezvous).run(|rank| {
        let (own, peer) = (rank.index(), 1 - rank.index());
        let names = format!("127.0.1.1 host-{own}\n{} host-{peer}\n", V4.address(peer, 0));
        Network::of(rank).write_hosts_file(own, &names);
        let mut resolved = (format!("host-{own}"), 0).to_socket_addrs().unwrap();
        assert_eq!(resolved.next().unwrap().ip(), IpAddr::from([127, 0, 1, 1]));
        talk(rank);
    });
    assert_no_warning(&outcome);
}

#[test]
fn no_host_name_resolves() {
    let outcome = job(2, Hosts::new(2, 1)).run(|rank| {
        Network::of(rank).write_hosts_file(rank.index(), "");
        let name = fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
        (name.trim(), 0).to_socket_addrs().unwrap_err();
        talk(rank);
    });
    assert_no_warning(&outcome);
}
