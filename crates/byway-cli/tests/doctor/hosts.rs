//! Real faults between test hosts.

use byway_harness::hosts::{Firewall, Hosts, Network};
use byway_harness::{Job, Rank};

use crate::common::{Output, finish};
use crate::support::*;

fn two_hosts(links: usize) -> Job {
    Job::new(2).on(Hosts::new(2, links))
}

/// Runs a script in every rank, once rank 0 has made the fault. Returns rank 0's output.
fn after(rank: &Rank, fault: impl FnOnce(&Network), script: &str, status: i32) -> Option<Output> {
    let is_first = rank.index() == 0;
    if is_first {
        fault(&Network::of(rank));
    }
    rank.barrier();
    Some(finish(&mut shell(script), if is_first { status } else { 0 })).filter(|_| is_first)
}

#[test]
fn healthy_hosts_are_surveyed_dialled_and_timed() {
    Job::new(6).on(Hosts::new(3, 2)).run(|rank| {
        let Some(output) = after(rank, |_| {}, "$byway doctor --json", 0) else { return };
        assert_eq!(findings(&output), [""; 0]);
        let (pairs, surveys) = (output.list("pairs"), output.list("surveys"));
        assert_eq!((pairs.len(), surveys[4]["name"].as_str()), (15, Some("host-1")));
        assert_eq!(surveys[2]["network"]["dials"].as_array().unwrap().len(), 4);
        pairs[..3].iter().for_each(assert_every_path_is_timed);
    });
}

#[test]
fn a_name_that_leads_to_loopback_is_a_warning() {
    two_hosts(1).run(|rank| {
        let fault = |network: &Network| network.write_hosts_file(1, "127.0.1.1 host-1\n");
        if let Some(output) = after(rank, fault, "$byway doctor --json", 0) {
            assert_only(&output, "warning hostname-loopback", "host-1, resolves to 127.0.1.1");
        }
    });
}

#[test]
fn a_firewall_is_a_warning_on_one_side_and_an_error_on_both() {
    two_hosts(1).run(|rank| {
        let script = "$byway doctor --json";
        if let Some(output) = after(rank, |it| it.raise_firewall(1, Firewall::Drops), script, 0) {
            assert_only(
                &output,
                "warning firewall",
                "host-0 cannot connect to host-1 at 10.77.0.2",
            );
        }
        // byway takes 30 s to give up on a host.
        if !byway_harness::only_in_full() {
            return;
        }
        if let Some(output) = after(rank, |it| it.raise_firewall(0, Firewall::Rejects), script, 1) {
            assert_only(&output, "error firewall", "tcp: ");
        }
    });
}

#[test]
fn an_interface_that_leads_nowhere_is_named_and_each_host_gets_its_own() {
    two_hosts(2).env("BYWAY_RENDEZVOUS", "tcp://10.77.1.1:29501").run(|rank| {
        if rank.index() == 1 {
            run("ip link set eth1 down; ip link set eth1 name fast1 up");
        }
        rank.barrier();
        if let Some(output) = after(rank, |it| it.drop_packets(1, 0), "$byway doctor --json", 0) {
            assert_only(
                &output,
                "warning wrong-interface",
                "NCCL would use eth0, but host-1 cannot connect",
            );
        }
        if let Some(output) = after(rank, |_| {}, "$byway doctor --env nccl", 0) {
            rank.publish("settings", output.stdout);
        }
        let chosen =
            run(&format!("{} printenv NCCL_SOCKET_IFNAME", rank.fetch::<String>(0, "settings")));
        assert_eq!(chosen.stdout, ["=eth1\n", "=fast1\n"][rank.index()]);
    });
}

#[test]
fn a_bridge_that_every_host_has_is_a_note() {
    two_hosts(1).run(|rank| {
        let fault =
            |it: &Network| (0..2).for_each(|host| it.add_bridge(host, [172, 17, 0, 1].into()));
        if let Some(output) = after(rank, fault, "$byway doctor --json", 0) {
            assert_only(
                &output,
                "note wrong-interface",
                "both hosts have this address; eth0 joins",
            );
        }
    });
}

#[test]
fn settings_that_must_agree_are_compared() {
    two_hosts(1).rank_env(1, "NCCL_PROTO", "LL").run(|rank| {
        if let Some(output) = after(rank, |_| {}, "$byway doctor --json", 0) {
            assert_only(&output, "warning collective-mismatch", "unset on rank 0 and LL on rank 1");
        }
    });
}

#[test]
fn a_rank_that_dies_is_named() {
    // Rank 1's driver keeps it, and with it the examination, waiting until the test kills it.
    let job = Job::new(2).env("BYWAY_INTERFACES", "lo").env("STANDIN_CUDA", "gpus=2");
    let job = job.rank_env(1, "STANDIN_CUDA", "gpus=2;hang=cuDevicePrimaryCtxRetain");
    job.env("LD_LIBRARY_PATH", byway_harness::standin::library_dir()).run(|rank| {
        let mut doctor = shell("unset CUDA_VISIBLE_DEVICES; exec $byway doctor --json");
        if rank.index() == 0 {
            return assert_found(
                &finish(&mut doctor, 1),
                "error peer-died",
                "no report came from rank 1",
            );
        }
        let mut doctor = doctor.spawn().unwrap();
        byway_harness::wait_until("its GPU's process", || gpu_process_of(doctor.id()).is_some());
        doctor.kill().unwrap();
        doctor.wait().unwrap();
    });
}

fn gpu_process_of(pid: u32) -> Option<String> {
    let read = |path: String| std::fs::read_to_string(path).unwrap_or_default();
    let children = read(format!("/proc/{pid}/task/{pid}/children"));
    children
        .split(' ')
        .find(|child| read(format!("/proc/{child}/cmdline")).contains("Gpu"))
        .map(Into::into)
}
