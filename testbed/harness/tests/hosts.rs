//! Test hosts look like separate machines, their faults are real, and they leave nothing behind.

use std::io::{ErrorKind, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fs, io};

use byway_harness::hosts::Family::{V4, V6};
use byway_harness::hosts::{Firewall, Hosts, Network};
use byway_harness::{Job, Rank, wait_for, wait_until};

const PORT: u16 = 4000;

/// Runs `body` on host 0 while both hosts listen.
fn on_host_zero(body: impl FnOnce(&Network, &TcpListener)) {
    Job::new(2).on(Hosts::new(2, 2).families(&[V4, V6])).run(|rank| {
        let listener = TcpListener::bind(("::", PORT)).unwrap();
        rank.barrier();
        if rank.index() == 0 {
            body(&Network::of(rank), &listener);
        }
        rank.barrier();
    });
}

fn dial(address: IpAddr) -> io::Result<TcpStream> {
    TcpStream::connect_timeout(&SocketAddr::new(address, PORT), Duration::from_millis(300))
}

fn reach(address: IpAddr) -> TcpStream {
    wait_for("a connection", || dial(address).ok())
}

#[test]
fn each_host_is_another_machine() {
    Job::new(4).on(Hosts::new(3, 1)).run(|rank| {
        let (host, read) = (rank.index() % 3, |path| fs::read_to_string(path).unwrap());
        assert_eq!(read("/proc/sys/kernel/hostname"), format!("host-{host}\n"));
        assert_eq!(rank.pid(rank.index()) as u32, std::process::id());
        let resolved = ("host-2", 0).to_socket_addrs().unwrap().next().unwrap();
        assert_eq!(resolved.ip(), V4.address(2, 0));
        TcpListener::bind((V4.address(host, 0), 0)).unwrap();
        TcpListener::bind((V4.address((host + 1) % 3, 0), 0)).unwrap_err();
        let own = read("/proc/sys/kernel/random/boot_id");
        rank.publish("boot", &own);
        for other in 0..4 {
            assert_eq!(rank.fetch::<String>(other, "boot") == own, other % 3 == host);
        }
    });
}

#[test]
fn a_fault_cuts_one_link_until_it_is_undone() {
    on_host_zero(|network, _| {
        let assert_cut = |link: usize| {
            for family in [V4, V6] {
                dial(family.address(1, link)).unwrap_err();
                reach(family.address(1, 1 - link));
            }
        };
        network.take_down(1, 0);
        assert_cut(0);
        network.bring_up(1, 0);
        network.drop_packets(1, 1);
        assert_cut(1);
        assert!(network.pass_packets(1, 1) > 0);
        reach(V4.address(1, 1));
        reach(V6.address(1, 1));
    });
}

#[test]
fn resets_and_byte_counts_keep_to_their_link() {
    on_host_zero(|network, _| {
        let struck = [V4, V6].map(|family| reach(family.address(1, 0)));
        let mut spared = reach(V4.address(1, 1));
        assert_eq!(network.reset(0, 0), 2);
        for mut stream in struck {
            assert_eq!(stream.read(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionAborted);
        }
        spared.write_all(&[0; 30_000]).unwrap();
        wait_until("the bytes to leave", || network.bytes_sent(0, 1) > 30_000);
        assert!(network.bytes_sent(0, 0) < 10_000 && network.bytes_sent(1, 1) < 10_000);
        assert_eq!(network.tcp_listeners(1), [format!("*:{PORT}")]);
    });
}

#[test]
fn a_firewall_lets_only_its_own_host_dial() {
    for (firewall, error) in
        [(Firewall::Drops, ErrorKind::TimedOut), (Firewall::Rejects, ErrorKind::ConnectionRefused)]
    {
        Job::new(2).on(Hosts::new(2, 1)).run(|rank| {
            let (network, _listener) =
                (Network::of(rank), TcpListener::bind(("::", PORT)).unwrap());
            if rank.index() == 1 {
                network.raise_firewall(1, firewall);
            }
            rank.barrier();
            if rank.index() == 0 {
                assert_eq!(dial(V4.address(1, 0)).unwrap_err().kind(), error);
                assert!(network.turned_away(1) > 0);
            } else {
                reach(V4.address(0, 0));
            }
            rank.barrier();
        });
    }
}

#[test]
fn a_shared_bridge_address_leads_back_to_the_dialler() {
    on_host_zero(|network, listener| {
        let address = IpAddr::from([172, 17, 0, 1]);
        (0..2).for_each(|host| network.add_bridge(host, address));
        let stream = reach(address);
        assert_eq!(listener.accept().unwrap().1.port(), stream.local_addr().unwrap().port());
    });
}

/// The test starts itself again as the victim, and kills it while its job runs.
#[test]
fn a_killed_test_leaves_no_process_to_hold_a_namespace() {
    const NAME: &str = "a_killed_test_leaves_no_process_to_hold_a_namespace";
    byway_harness::need_namespaces();
    if env::var_os("VICTIM").is_some() {
        Job::new(1).on(Hosts::new(2, 1)).run(|rank: &Rank| {
            fs::write(env::temp_dir().join("running"), "").unwrap();
            rank.fetch::<String>(0, "never");
        });
    }
    let dir = tempfile::tempdir().unwrap();
    let mut victim = Command::new(env::current_exe().unwrap());
    victim.args([NAME, "--exact"]).env("VICTIM", "1").env("TMPDIR", dir.path());
    let mut victim = victim.stdout(Stdio::null()).spawn().unwrap();
    wait_until("the victim's rank", || dir.path().join("running").exists());
    let processes = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path());
    let parent = format!("PPid:\t{}\n", victim.id());
    let children: Vec<_> = processes
        .filter(|path| fs::read_to_string(path.join("status")).is_ok_and(|s| s.contains(&parent)))
        .collect();
    victim.kill().unwrap();
    victim.wait().unwrap();
    assert_eq!(children.len(), 4, "the switches, two hosts and a rank");
    let gone = || children.iter().all(|path| fs::read_link(path.join("ns/net")).is_err());
    wait_until("the namespaces to be let go", gone);
}
