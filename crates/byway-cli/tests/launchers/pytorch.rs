//! Python programs on two test hosts, with a link cut on the way.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{fs, thread};

use byway_harness::hosts::{Family, Hosts, Network};
use byway_harness::{Job, Rank, program, wait_until};

use crate::launcher::{are_installed, installed, share_python_caches};

/// The package is not installed, so nothing else registers its backend.
pub const MAIN: &str =
    "import byway.torch, runpy, sys; runpy.run_path(sys.argv.pop(1), run_name='__main__')";

fn two_hosts() -> Job {
    Job::new(2).on(Hosts::new(2, 2).megabits_per_second(200)).deadline(Duration::from_secs(600))
}

pub fn checkout() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// Completes the checkout's Python package.
pub fn link_module() {
    let module = program().unwrap().with_file_name("libbyway_py.so");
    assert!(module.exists(), "`cargo build --workspace` makes {module:?}");
    // It may be there already.
    let _ = symlink(module, checkout().join("python/byway/_native.abi3.so"));
}

/// Runs a file of the checkout as this rank. Gives each line to `watch`, and returns the last.
pub fn python(
    file: &str,
    arguments: &[&str],
    port: u16,
    mut watch: impl FnMut(&str),
) -> Option<String> {
    let root = checkout();
    link_module();
    let mut python = share_python_caches(&mut Command::new(installed("torch/bin/python")))
        .args(["-c", MAIN])
        .arg(root.join(file))
        .args(arguments)
        .env("PYTHONPATH", root.join("python"))
        .env("OMP_NUM_THREADS", "1")
        .env("MASTER_ADDR", Family::V4.address(0, 0).to_string())
        .env("MASTER_PORT", port.to_string())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let lines = BufReader::new(python.stdout.take().unwrap()).lines().map(Result::unwrap);
    let last = lines.inspect(|line| watch(line)).last();
    assert!(python.wait().unwrap().success());
    last
}

/// Like [`python`]. Once rank 0 has printed `cue` and is sending, the busier link drops all packets.
fn with_a_cut(rank: &Rank, file: &str, arguments: &[&str], cue: &str) -> Option<String> {
    let network = Network::of(rank);
    let sent = || [0, 1].map(|link| network.bytes_sent(0, link));
    let (before, mut cut) = (sent(), None);
    let last = python(file, arguments, 29501, |line| {
        if line.starts_with(cue) {
            let then = sent();
            wait_until("bytes to flow", || {
                sent().iter().sum::<u64>() > then.iter().sum::<u64>() + 9999
            });
            cut = (0..2).max_by_key(|&link| sent()[link] - before[link]);
            network.drop_packets(1, cut.unwrap());
        }
    });
    assert!(rank.index() == 1 || network.pass_packets(1, cut.unwrap()) > 0);
    last
}

#[test]
fn a_link_cut_during_training_changes_no_weight() {
    if !are_installed() {
        return;
    }
    two_hosts().run(|rank| {
        let (file, options) = ("examples/train_transformer.py", ["--device=cpu", "--steps=40"]);
        let digest = |line: String| line.split("digest ").nth(1).unwrap()[..16].to_owned();
        let calm = python(file, &options, 29500, |_| {}).map(digest);
        assert_eq!(with_a_cut(rank, file, &options, "step 10:").map(digest), calm);
    });
}

fn a_link_cut_during_a_call_runs_it_once(front: &str, job: Job) -> usize {
    let outcome = job.run(|rank| {
        with_a_cut(rank, "python/tests/ranks/counted_calls.py", &[front], "call 2");
    });
    outcome.warnings().iter().filter(|line| line.contains("no BYWAY_SECRET")).count()
}

#[test]
fn byways_rpc_survives_a_cut_and_warns_once_of_a_missing_secret() {
    if are_installed() {
        let job = two_hosts().env_remove("BYWAY_SECRET");
        assert_eq!(a_link_cut_during_a_call_runs_it_once("own", job), 1);
    }
}

#[test]
fn the_agent_survives_a_cut_and_with_a_secret_does_not_warn() {
    if are_installed() {
        let job = two_hosts().env("BYWAY_SECRET", "known to both");
        assert_eq!(a_link_cut_during_a_call_runs_it_once("agent", job), 0);
    }
}

/// The switch drops the message, and after the reset the kernel has no copy of it.
#[test]
fn a_message_that_was_dropped_outlives_os_exit() {
    if !are_installed() {
        return;
    }
    Job::new(2).on(Hosts::new(2, 1)).run(|rank| {
        let (network, cue) = (Network::of(rank), rank.dir().join("cut"));
        let watch = |line: &str| match line {
            "met" => {
                network.drop_packets(1, 0);
                fs::write(&cue, "").unwrap();
            }
            "sent" => {
                thread::sleep(Duration::from_millis(200));
                network.reset(0, 0);
                assert!(network.pass_packets(1, 0) > 0);
            }
            _ => {}
        };
        let last = python("python/tests/ranks/quick_exit.py", &[cue.to_str().unwrap()], 0, watch);
        assert_eq!(last.unwrap(), ["sent", "last words"][rank.index()]);
    });
}
