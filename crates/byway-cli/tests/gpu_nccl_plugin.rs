//! Real NCCL with the plugin, on a card that two test hosts share, while their links fail.
//!
//! `TESTBED_NCCL` names a `libnccl.so.2` to use in place of the usual one. `TESTBED_NCCL_TESTS` is a folder with the
//! programs of nccl-tests, built for MPICH's interface.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Child, Command};
use std::time::{Duration, Instant};
use std::{env, thread};

use byway_harness::hosts::{Family, Hosts, Network};
use byway_harness::{Job, Rank, program, skip, standin, wait_until};

const DDP: &str = include_str!("../../../testbed/stock/ddp.py");
const MIB: u64 = 1 << 20;
/// A job that has not ended this long after its last fault has hung.
const PATIENCE: Duration = Duration::from_secs(25);

#[derive(Clone, Copy, PartialEq)]
enum Net {
    Byway,
    Sockets,
}

fn has_a_card() -> bool {
    if !standin::real_gpu() {
        skip("real NCCL needs a card");
    }
    standin::real_gpu()
}

fn job() -> Job {
    let job = Job::new(2).on(Hosts::new(2, 2).megabits_per_second(2000)).env("NCCL_DEBUG", "INFO");
    job.env("MASTER_ADDR", Family::V4.address(0, 0).to_string()).env("MASTER_PORT", "29555")
}

struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

impl Process {
    /// Its output goes to a file, with NCCL's log in it.
    fn start(rank: &Rank, net: Net, name: &str, command: &[&str]) -> Self {
        let mut variables = Command::new(program().unwrap());
        variables.args(["env", "--json", "--replace", "mpi"]);
        variables.args(["--plugin", "nccl"].iter().filter(|_| net == Net::Byway));
        variables.envs(env::var_os("TESTBED_NCCL").map(|it| ("LD_PRELOAD", it)));
        let json: serde_json::Value =
            serde_json::from_slice(&variables.output().unwrap().stdout).unwrap();
        let variables = json["env"].as_object().unwrap().iter();
        let mut process = Command::new(command[0]);
        process.args(&command[1..]).envs(variables.map(|it| (it.0, it.1.as_str().unwrap())));
        process.env("NCCL_HOSTID", rank.index().to_string());
        let output = File::create(rank.dir().join(format!("{name}-{}", rank.index()))).unwrap();
        Self(process.stdout(output).spawn().unwrap())
    }

    fn has_ended(&mut self) -> bool {
        self.0.try_wait().unwrap().is_some()
    }

    /// Rank 0 strikes each fault once more bytes have passed. Returns how many it has struck.
    fn suffer(&mut self, rank: &Rank, faults: &[&dyn Fn(&Network)]) -> usize {
        let network = Network::of(rank);
        let sent = || network.bytes_sent(0, 0) + network.bytes_sent(0, 1);
        let before = sent();
        let mut flows = || {
            let (goal, began) = (sent() + 50 * MIB, Instant::now());
            // The first wait includes the program's start, which is slow on a busy machine.
            let has_stalled = || goal > before + 60 * MIB && began.elapsed() > PATIENCE;
            wait_until("traffic", || sent() > goal || self.has_ended() || has_stalled());
            sent() > goal
        };
        let faults = faults.iter().filter(|_| rank.index() == 0);
        let struck = faults.take_while(|_| flows()).map(|fault| fault(&network)).count();
        rank.barrier();
        struck
    }

    fn succeeds(mut self) -> bool {
        let began = Instant::now();
        while !self.has_ended() && began.elapsed() < PATIENCE {
            thread::sleep(Duration::from_millis(20));
        }
        self.0.try_wait().unwrap().is_some_and(|it| it.success())
    }
}

fn reset(network: &Network) {
    assert!(network.reset(1, 1) > 0);
}

fn cut(network: &Network) {
    network.take_down(1, 1);
}

fn output(rank: &Rank, name: &str, of: usize) -> String {
    fs::read_to_string(rank.dir().join(format!("{name}-{of}"))).unwrap()
}

fn train(rank: &Rank, net: Net, name: &str, steps: usize) -> Process {
    Process::start(rank, net, name, &["python3", "-c", DDP, &steps.to_string()])
}

#[track_caller]
fn assert_logged(rank: &Rank, name: &str, all: &[&str]) {
    let log = output(rank, name, 0);
    for words in all.iter().filter(|_| rank.index() == 0) {
        assert!(log.contains(words), "{words:?} is not in:\n{log}");
    }
}

#[test]
fn ddp_ends_with_the_weights_of_an_undisturbed_run() {
    /// Enough to outlast four faults, each of which starts programs.
    const STEPS: usize = 300;
    if !has_a_card() {
        return;
    }
    job().deadline(PATIENCE * 8).run(|rank| {
        let mut undisturbed = train(rank, Net::Sockets, "undisturbed", STEPS);
        assert!(undisturbed.0.wait().unwrap().success());
        rank.barrier();
        let mut disturbed = train(rank, Net::Byway, "disturbed", STEPS);
        let struck = disturbed.suffer(rank, &[&reset, &reset, &cut, &|_| {}]);
        assert!(disturbed.succeeds(), "{}", output(rank, "disturbed", rank.index()));
        assert!(struck == 4 || rank.index() > 0, "only {struck} faults were struck");
        let weights = |name| {
            let log = output(rank, name, rank.index());
            log.split_once("weights ").unwrap().1[..64].to_owned()
        };
        assert_eq!(weights("disturbed"), weights("undisturbed"));
        assert_logged(rank, "undisturbed", &["via NET/Socket"]);
        assert_logged(rank, "disturbed", &["via NET/byway", "byway: rank 0 lost the link"]);
    });
}

fn fails_on_sockets(fault: fn(&Network)) {
    if has_a_card() {
        job().run(|rank| {
            let mut process = train(rank, Net::Sockets, "sockets", 100);
            assert!(process.suffer(rank, &[&fault]) == 1 || rank.index() > 0);
            assert!(!process.succeeds());
        });
    }
}

#[test]
fn on_nccls_sockets_a_reset_ends_ddp() {
    fails_on_sockets(reset);
}

#[test]
fn on_nccls_sockets_a_cut_ends_ddp() {
    fails_on_sockets(cut);
}

/// NCCL by itself would take the first interface, which here leads nowhere.
#[test]
fn the_bootstrap_needs_no_interface() {
    if !has_a_card() {
        return;
    }
    let job = job().env("MASTER_ADDR", Family::V4.address(0, 1).to_string());
    job.run(|rank| {
        if rank.index() == 0 {
            Network::of(rank).drop_packets(1, 0);
        }
        rank.barrier();
        assert!(train(rank, Net::Byway, "byway", 100).0.wait().unwrap().success());
        assert_logged(rank, "byway", &["Bootstrap: Using eth1", "via NET/byway"]);
    });
}

#[test]
fn nccl_tests_find_no_wrong_value() {
    let Some(folder) = env::var_os("TESTBED_NCCL_TESTS").filter(|_| has_a_card()) else {
        return skip("it needs TESTBED_NCCL_TESTS");
    };
    job().deadline(PATIENCE * 8).run(|rank| {
        for name in ["all_reduce", "alltoall", "all_gather", "reduce_scatter", "broadcast"] {
            let path = Path::new(&folder).join(format!("{name}_perf")).display().to_string();
            let options = "-b 8 -e 64M -f 4 -w 1 -n 12 -c 3".split(' ');
            let command = Vec::from_iter([&*path].into_iter().chain(options));
            let mut process = Process::start(rank, Net::Byway, name, &command);
            let struck = process.suffer(rank, &[&reset, &cut, &|it| it.bring_up(1, 1)]);
            assert!(process.succeeds() && (struck == 3 || rank.index() > 0));
            assert_logged(rank, name, &["via NET/byway", "lost the link", "values : 0 OK"]);
            rank.barrier();
        }
    });
}
