//! The PyTorch example, between two test hosts.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use byway_harness::hosts::{Family, Hosts, Network};
use byway_harness::{Job, program};

use crate::launcher::{are_installed, installed};

const MAIN: &str =
    "import byway.torch, runpy, sys; runpy.run_path(sys.argv.pop(1), run_name='__main__')";

/// Gives each of rank 0's lines to `watch`, and returns the digest of its weights.
fn train(port: u16, mut watch: impl FnMut(&str)) -> Option<String> {
    let (root, program) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("../.."), program().unwrap());
    let (module, cache) =
        (program.with_file_name("libbyway_py.so"), program.parent()?.join("../python"));
    assert!(module.exists(), "`cargo build --workspace` makes {module:?}");
    // It may be there already.
    let _ = symlink(module, root.join("python/byway/_native.abi3.so"));
    let mut python = Command::new(installed("torch/bin/python"))
        .args(["-c", MAIN])
        .arg(root.join("examples/train_transformer.py"))
        .args(["--device=cpu", "--steps=40"])
        .env("PYTHONPATH", root.join("python"))
        .env("PYTHONPYCACHEPREFIX", cache.join("bytecode"))
        .env("TORCH_EXTENSIONS_DIR", cache.join("shims"))
        .env("OMP_NUM_THREADS", "1")
        .env("MASTER_ADDR", Family::V4.address(0, 0).to_string())
        .env("MASTER_PORT", port.to_string())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let lines = BufReader::new(python.stdout.take().unwrap()).lines().map(Result::unwrap);
    let last = lines.inspect(|line| watch(line)).last();
    assert!(python.wait().unwrap().success());
    last.map(|line| line.split("digest ").nth(1).unwrap()[..16].to_owned())
}

#[test]
fn a_link_cut_during_training_changes_no_weight() {
    if !are_installed() {
        return;
    }
    let hosts = Hosts::new(2, 2).megabits_per_second(200);
    let outcome = Job::new(2).on(hosts).deadline(Duration::from_secs(600)).run(|rank| {
        let network = Network::of(rank);
        let calm = train(29500, |_| {});
        let sent = |link| network.bytes_sent(0, link);
        let (before, mut cut) = ([0, 1].map(sent), None);
        let disturbed = train(29501, |line| {
            if line.starts_with("step 10:") {
                cut = (0..2).max_by_key(|&link| sent(link) - before[link]);
                network.drop_packets(1, cut.unwrap());
            }
        });
        assert_eq!(disturbed, calm);
        assert!(rank.index() == 1 || (calm.is_some() && network.pass_packets(1, cut.unwrap()) > 0));
    });
    assert!(outcome.warnings().iter().any(|line| line.contains("lost the link")));
}
