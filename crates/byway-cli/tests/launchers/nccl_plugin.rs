//! The plugin for NCCL, under a program that drives it as NCCL's proxy does.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::process::Command;

use byway_harness::hosts::{Family, Firewall, Hosts, Network, PacketSocket};
use byway_harness::nccl_net::{self, LATEST, play, prepare, under_traffic};
use byway_harness::{Job, Outcome, Rank, only_in_full, program, wait_for, wait_until};
use serde_json::Value;

const MIB: u64 = 1 << 20;

fn on_hosts(links: usize) -> Job {
    prepare(Job::new(2).on(Hosts::new(2, links).megabits_per_second(400)))
}

fn byway(arguments: &[&str]) -> (bool, String) {
    let mut command = Command::new(program().unwrap());
    let output = command.args(arguments).env_remove("NCCL_ENV_PLUGIN").output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[track_caller]
fn assert_said(outcome: &Outcome, words: &str) {
    let said = [0, 1].map(|rank| outcome.stderr(rank)).concat();
    assert!(said.contains(words), "{words:?} is not in:\n{said}");
}

#[test]
fn ranks_on_every_version_of_the_interface_work_together() {
    let outcome = prepare(Job::new(5).on(Hosts::new(2, 1))).run(|rank| {
        under_traffic(rank, 8 + rank.index() as u32, |_| {});
        assert!(Network::of(rank).bytes_sent(0, 0) > 20 * MIB);
    });
    assert_eq!(outcome.warnings(), [""; 0]);
}

#[test]
fn a_process_connects_to_itself() {
    prepare(Job::new(1)).run(|rank| under_traffic(rank, LATEST, |_| {}));
}

#[test]
fn traffic_is_striped_and_outlives_each_link() {
    let outcome = on_hosts(2).env("NCCL_DEBUG", "WARN").run(|rank| {
        under_traffic(rank, LATEST, |traffic| {
            let network = Network::of(rank);
            assert!((0..2).all(|link| network.bytes_sent(0, link) > 2 * MIB));
            network.drop_packets(1, 0);
            traffic.flow();
            assert!(network.pass_packets(1, 0) > 0);
            network.take_down(1, 1);
            let before = network.bytes_sent(0, 0);
            traffic.flow();
            assert!(network.bytes_sent(0, 0) > before + 10 * MIB && network.reset(1, 0) > 0);
        });
    });
    assert_said(&outcome, "NCCL WARN byway: rank 0 lost the link to rank 1");
    assert!(!outcome.stderr(0).lines().any(|it| it.starts_with("byway:")));
}

/// The driver looks into half of its buffers while they are being received, as NCCL's kernels do.
#[test]
fn changed_bytes_are_never_seen() {
    let outcome = on_hosts(1).run(|rank| {
        under_traffic(rank, 8 + 4 * rank.index() as u32, |traffic| {
            let network = Network::of(rank);
            (0..2).for_each(|host| network.change_bytes(host, 0, 700, 40));
            traffic.flow();
            assert!((0..2).all(|host| network.pass_packets(host, 0) > 0));
        });
    });
    assert_said(&outcome, "checksum");
}

#[test]
fn it_starts_behind_a_firewall_and_a_shared_address_where_large_packets_vanish() {
    if !only_in_full() {
        return;
    }
    on_hosts(2).run(|rank| {
        let network = Network::of(rank);
        network.add_bridge(rank.index(), "172.17.0.1".parse().unwrap());
        if rank.index() == 0 {
            network.drop_packets(1, 0);
            network.drop_large_packets(1, 1);
            network.raise_firewall(1, Firewall::Drops);
        }
        rank.barrier();
        under_traffic(rank, LATEST, |_| assert!(network.turned_away(1) > 0));
    });
}

#[test]
fn encrypted_traffic_outlives_loss_and_an_outage() {
    if !only_in_full() {
        return;
    }
    on_hosts(1).env("BYWAY_ENCRYPT", "1").run(|rank| {
        under_traffic(rank, LATEST, |traffic| {
            let network = Network::of(rank);
            network.lose_packets(1, 0, 2);
            traffic.flow();
            assert!(network.pass_packets(1, 0) > 0);
            network.drop_packets(1, 0);
            wait_until("the link's loss", || rank.stderr().contains("lost the link"));
            assert!(network.pass_packets(1, 0) > 0);
        });
    });
}

/// Each rank's message repeats one byte.
#[test]
fn a_capture_shows_messages_only_between_private_addresses_without_the_setting() {
    let cases: [(&[_], _, _); 3] =
        [(&[Family::V4], "", true), (&[Family::V4], "1", false), (&[Family::Public], "", false)];
    for (families, setting, shows) in cases {
        let job = prepare(Job::new(2).on(Hosts::new(2, 1).families(families)));
        job.env("BYWAY_ENCRYPT", setting).run(|rank| {
            let mut tap = PacketSocket::open("eth0", true).unwrap();
            rank.barrier();
            assert_eq!(play(rank, &["exchanged"]), Some(0));
            let seen = Vec::from_iter(std::iter::from_fn(|| tap.receive())).concat();
            assert!(seen.len() as u64 > 5 * MIB);
            assert_eq!([1, 2].map(|byte| seen.chunks(32).any(|it| it == [byte; 32])), [shows; 2]);
        });
    }
}

#[test]
fn an_aborted_start_leaves_no_listener() {
    on_hosts(1).run(|rank| assert_eq!(play(rank, &["abandoned"]), Some(0)));
}

#[test]
fn nccls_variables_are_read_as_nccl_reads_them() {
    let job = on_hosts(1).env("NCCL_NET_OPTIONAL_RECV_COMPLETION", "false");
    job.env("NCCL_OOB_NET_IFNAME", "mlx5_0")
        .run(|rank| assert_eq!(play(rank, &["unannounced", "out_of_band"]), Some(0)));
}

#[test]
fn closing_misuse_and_a_death_are_errors_that_say_why() {
    let outcome = on_hosts(1).run(|rank| {
        let status = play(rank, &["aborted", "freed", "misuse", "churn", "killed"]);
        assert_eq!(status, (rank.index() == 0).then_some(0));
    });
    assert_said(&outcome, "byway: rank 0 has closed the connection");
    assert_said(&outcome, "is not one of byway's, so that rank uses another network");
    assert_said(&outcome, "handle is damaged");
    assert_said(&outcome, "takes only host memory");
    assert!(outcome.stderr(0).lines().last().unwrap().contains("rank 1"), "{}", outcome.stderr(0));
}

#[test]
fn the_next_communicator_connects_after_a_peer_was_given_up() {
    on_hosts(1).env("BYWAY_OUTAGE", "1").run(|rank| {
        let mut driver = nccl_net::start(rank, &["given_up"]);
        let both = |name: &str| {
            wait_until(name, || (0..2).all(|of| rank.dir().join(format!("{name}-{of}")).exists()));
        };
        if rank.index() == 0 {
            both("connected");
            Network::of(rank).drop_packets(1, 0);
            both("failed");
            Network::of(rank).pass_packets(1, 0);
            fs::write(rank.dir().join("mended-0"), "").unwrap();
        }
        assert!(driver.wait().unwrap().success());
    });
}

#[test]
fn a_stopped_peer_does_not_keep_a_rank_from_exiting() {
    if !only_in_full() {
        return;
    }
    on_hosts(1).run(|rank| {
        let mut driver = nccl_net::start(rank, &["stuck"]);
        assert!(rank.index() == 1 || driver.wait().unwrap().success());
        rank.barrier();
        driver.kill().and_then(|()| driver.wait()).unwrap();
    });
}

#[test]
fn another_secret_is_refused() {
    let job = on_hosts(1).rank_env(1, "BYWAY_SECRET", "another");
    let outcome = job.run(|rank| assert_eq!(play(rank, &["refused"]), Some(0)));
    assert_said(&outcome, "BYWAY_SECRET differs");
}

#[test]
fn one_line_says_why_it_cannot_start() {
    let outcome = prepare(Job::new(1)).run(|rank| {
        let taken = TcpListener::bind("[::]:0").unwrap();
        let port = taken.local_addr().unwrap().port().to_string();
        let mut driver = nccl_net::command(rank, LATEST);
        let status = driver.arg("traffic").env("BYWAY_PORTS", port).status().unwrap();
        assert_eq!(status.code(), Some(77));
    });
    let said = outcome.stderr(0).trim();
    assert!(said.contains("NCCL uses its own network: it cannot listen"), "{said}");
    assert_eq!(said.lines().count(), 1);
}

#[test]
fn status_shows_the_connections() {
    on_hosts(1).run(|rank| {
        under_traffic(rank, LATEST, |_| {
            let json: Value = serde_json::from_str(&byway(&["status", "--json"]).1).unwrap();
            let (job, pair) = (&json["jobs"][0], &json["jobs"][0]["pairs"][0]);
            let shown = [&job["plugin_rank"], &pair["peer"], &pair["connections"]];
            assert!(shown == [0, 1, 8] && pair["path"] == "tcp", "{json}");
            assert!(pair["bytes_received"].as_u64().unwrap() > 10 * MIB, "{json}");
            let (is_healthy, table) = byway(&["status"]);
            let has_all = ["NCCL's plugin in rank 0", "8 connections"].map(|it| table.contains(it));
            assert!(is_healthy && has_all == [true; 2], "{table}");
        });
    });
}

fn bootstrap_of(rank: &Rank, variables: &[(&str, &str)]) -> String {
    let mut driver = nccl_net::command(rank, 0);
    driver.args(["NCCL_SOCKET_IFNAME", "NCCL_SOCKET_FAMILY", "WORLD_SIZE"]);
    let output = driver.envs(variables.iter().copied()).output().unwrap();
    String::from_utf8(output.stdout).unwrap().replace('\n', " ")
}

/// NCCL would take the first interface. These ranks are the driver's launcher.
#[test]
fn the_bootstrap_gets_the_interface_that_joins_the_launchers() {
    prepare(Job::new(2).on(Hosts::new(2, 3))).run(|rank| {
        assert_eq!(bootstrap_of(rank, &[]), "unset unset 2 ");
        let connect = |link, port| {
            let address = (Family::V4.address(0, link), port);
            match rank.index() {
                0 => TcpListener::bind(address).unwrap().accept().unwrap().0,
                _ => wait_for("a listener", || TcpStream::connect(address).ok()),
            }
        };
        rank.barrier();
        let _connections = [connect(1, 29400), connect(1, 29401), connect(2, 29500)];
        assert_eq!(bootstrap_of(rank, &[]), "=eth1 AF_INET 2 ");
        assert_eq!(bootstrap_of(rank, &[("MASTER_PORT", "29500")]), "=eth2 AF_INET 2 ");
        assert_eq!(bootstrap_of(rank, &[("NCCL_SOCKET_IFNAME", "eth0")]), "eth0 unset 2 ");
        assert_eq!(bootstrap_of(rank, &[("NCCL_SOCKET_IFNAME", "ens5")]), "=eth1 AF_INET 2 ");
        assert_eq!(bootstrap_of(rank, &[("NCCL_SOCKET_FAMILY", "AF_INET")]), "=eth1 AF_INET 2 ");
        assert_eq!(bootstrap_of(rank, &[("NCCL_SOCKET_FAMILY", "AF_INET6")]), "unset AF_INET6 2 ");
        rank.barrier();
    });
}

#[test]
fn run_and_env_set_it_up() {
    let plugin = nccl_net::plugin().display().to_string();
    let (_, set) =
        byway(&["run", "--plugin", "nccl", "printenv", "NCCL_NET_PLUGIN", "NCCL_ENV_PLUGIN"]);
    assert_eq!(set, format!("{plugin}\n{plugin}\n"));
    let (_, printed) = byway(&["env", "--plugin", "nccl", "--plain"]);
    assert_eq!(printed, format!("NCCL_ENV_PLUGIN={plugin}\nNCCL_NET_PLUGIN={plugin}\n"));
    let (is_fine, said) = byway(&["run", "--plugin", "nccl", "--replace", "all", "true"]);
    assert!(!is_fine && said.contains("keeps NCCL"), "{said}");
}
