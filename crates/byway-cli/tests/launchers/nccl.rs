//! A program written against NCCL on two test hosts, each with the stand-in driver.

use std::path::Path;
use std::process::{Child, Command, Stdio};

use byway_harness::hosts::{Family, Hosts, Network};
use byway_harness::{Job, Rank, full, program, standin, wait_for};

/// Fewer bytes than the scene `messages` sends, and more than anything else does.
const PAYLOAD: u64 = 1 << 20;

/// Starts this rank of `testbed/nccl`'s client. `turn` is a name that no earlier start has had.
fn start(rank: &Rank, turn: &str, variables: &[(&str, &str)]) -> Child {
    Command::new(program().unwrap())
        .args(["run", "--replace", "nccl"])
        .args([rank.dir().join("client"), rank.dir().join(turn)])
        .arg("messages")
        .env_remove("BYWAY_RENDEZVOUS")
        .env_remove("BYWAY_SECRET")
        .envs(variables.iter().copied())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap()
}

/// What it has said. It has checked every byte.
fn finish(client: Child) -> String {
    let output = client.wait_with_output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{said}");
    said
}

#[test]
fn nccls_settings_pick_the_links_and_a_cut_changes_no_byte() {
    if std::env::var_os("TESTBED_NCCL_INCLUDE").is_none() {
        let reason = "it needs TESTBED_NCCL_INCLUDE, which scripts/test sets";
        assert!(std::env::var_os("CI").is_none(), "{reason}");
        return byway_harness::skip(reason);
    }
    let job = Job::new(2).on(Hosts::new(2, 2).megabits_per_second(400));
    job.env("LD_LIBRARY_PATH", standin::library_dir()).run(|rank| {
        if rank.index() == 0 {
            let build = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../testbed/nccl/build");
            assert!(Command::new(build).arg(rank.dir()).status().unwrap().success());
        }
        rank.barrier();
        let network = Network::of(rank);
        let sent = || [0, 1].map(|link| network.bytes_sent(rank.index(), link));
        let used_since =
            |then: [u64; 2]| Vec::from_iter((0..2).filter(|&it| sent()[it] > then[it] + PAYLOAD));

        let lists = [("^eth0", 1), ("=eth0", 0), ("eth1", 1), ("^=eth1,eth", 0)];
        for (list, link) in lists.into_iter().take(if full() { 4 } else { 2 }) {
            let then = sent();
            assert_eq!(finish(start(rank, list, &[("NCCL_SOCKET_IFNAME", list)])), "");
            assert_eq!(used_since(then), [link], "{list}");
        }

        // No interface has this whole name.
        let place = format!("{}:29600", Family::V4.address(0, 0));
        let variables = [("NCCL_SOCKET_IFNAME", "=eth"), ("NCCL_COMM_ID", &place)];
        let (then, client) = (sent(), start(rank, "cut", &variables));
        let cut = (rank.index() == 0).then(|| {
            let link = wait_for("bytes to flow", || used_since(then).pop());
            network.drop_packets(1, link);
            link
        });
        let said = finish(client);
        assert!(said.contains("NCCL_SOCKET_IFNAME=\"=eth\" is ignored"), "{said}");
        assert!(cut.is_none_or(|link| network.pass_packets(1, link) > 0));
    });
}
