//! Messages, collectives and RPC and changes of membership between test hosts, while links fail and ranks are paused.

use std::time::{Duration, Instant};
use std::{env, fs, thread};

use byway_harness::hosts::{Hosts, Network};
use byway_harness::{Job, Rank, report, wait_until};
use rustix::process::{Pid, Signal, kill_process};

use crate::launcher::are_installed;
use crate::pytorch::python;

const HOSTS: usize = 3;
const RANKS: usize = 4;
/// A rank's use of memory has settled after this many rounds, and may then grow by this much.
const WARM_UP: usize = 300;
const SLACK: u64 = 24 << 20;

#[derive(Clone, Copy)]
enum Fault {
    Silence,
    Down,
    Reset,
    Outage,
    Stop,
    Loss,
    Slowness,
    Mtu,
    Forgetting,
    Corruption,
}

const FAULTS: [Fault; 10] = {
    use Fault::*;
    [Silence, Down, Reset, Outage, Stop, Loss, Slowness, Mtu, Forgetting, Corruption]
};

fn number(name: &str) -> Option<u64> {
    env::var(name).ok().map(|text| text.parse().expect(name))
}

/// Resident bytes and descriptors, after each round so far.
fn usage(rank: &Rank, index: usize) -> Vec<[u64; 2]> {
    let text = fs::read_to_string(rank.dir().join(format!("usage-{index}"))).unwrap_or_default();
    let parse = |line: &str| {
        let (bytes, descriptors) = line.strip_suffix('\n')?.split_once(' ')?;
        Some([bytes.parse().ok()?, descriptors.parse().ok()?])
    };
    text.split_inclusive('\n').filter_map(parse).collect()
}

/// Waits for ten more rounds.
fn go_on(rank: &Rank) {
    let log = || fs::metadata(rank.dir().join("usage-0")).map_or(0, |it| it.len());
    for _ in 0..10 {
        let before = log();
        wait_until("another round", || log() > before);
    }
}

/// Each fault lasts until this returns, and the job must go on after it. One link's fault must not stop it at all.
fn strike(rank: &Rank, fault: Fault, random: &mut fastrand::Rng) {
    let (network, host, link) = (Network::of(rank), random.usize(..HOSTS), random.usize(..2));
    let outlive_drops = || {
        go_on(rank);
        network.pass_packets(host, link);
        network.bundle_packets(link, u16::MAX);
    };
    match fault {
        Fault::Silence => {
            network.drop_packets(host, link);
            outlive_drops();
        }
        Fault::Loss => {
            network.lose_packets(host, link, random.u32(1..=10));
            outlive_drops();
        }
        Fault::Mtu => {
            network.drop_large_packets(host, link);
            outlive_drops();
        }
        Fault::Forgetting => {
            network.forget_connections(host, link);
            outlive_drops();
        }
        Fault::Corruption => {
            network.change_bytes(host, link, random.usize(..1000), random.usize(10..100));
            outlive_drops();
        }
        Fault::Slowness => {
            network.slow_down(host, link, random.u32(1..=20));
            go_on(rank);
            network.speed_up(host, link);
        }
        Fault::Down => {
            network.take_down(host, link);
            go_on(rank);
            network.bring_up(host, link);
        }
        Fault::Reset => (0..2).for_each(|link| _ = network.reset(host, link)),
        Fault::Outage => {
            (0..2).for_each(|link| network.drop_packets(host, link));
            thread::sleep(Duration::from_millis(random.u64(100..3000)));
            (0..2).for_each(|link| _ = network.pass_packets(host, link));
        }
        Fault::Stop => {
            let pid = fs::read_to_string(rank.dir().join(format!("pid-{}", random.usize(..RANKS))));
            let pid = Pid::from_raw(pid.unwrap().parse().unwrap()).unwrap();
            kill_process(pid, Signal::STOP).unwrap();
            thread::sleep(Duration::from_millis(random.u64(100..8000)));
            kill_process(pid, Signal::CONT).unwrap();
        }
    }
    go_on(rank);
}

#[test]
fn soak() {
    if !are_installed() {
        return;
    }
    let seed = number("TESTBED_SEED").unwrap_or(1);
    let length = Duration::from_secs(number("TESTBED_SOAK_SECONDS").unwrap_or(0));
    let hosts = Hosts::new(HOSTS, 2);
    let hosts =
        if seed.is_multiple_of(2) { hosts.round_trip(Duration::from_millis(2)) } else { hosts };
    let job = Job::new(RANKS).on(hosts).env("BYWAY_SECRET", "known to all");
    let outcome = job.deadline(length + Duration::from_secs(600)).run(|rank| {
        thread::scope(|scope| {
            let arguments = [seed.to_string(), rank.dir().display().to_string()];
            scope.spawn(move || python("python/tests/ranks/soak.py", &[&arguments[0], &arguments[1]], 0, |_| {}));
            if rank.index() == 0 {
                let (mut random, began, mut faults) = (fastrand::Rng::with_seed(seed), Instant::now(), 0);
                go_on(rank);
                while faults < FAULTS.len() || began.elapsed() < length {
                    let fault = FAULTS.get(faults).unwrap_or(&FAULTS[random.usize(..FAULTS.len())]);
                    strike(rank, *fault, &mut random);
                    faults += 1;
                }
                while usage(rank, 0).len() < 2 * WARM_UP {
                    go_on(rank);
                }
                fs::write(rank.dir().join("enough"), "").unwrap();
                eprintln!("soaked through {faults} faults in {:.0?}", began.elapsed());
            }
        });
        // Single rounds differ with their buffers, so it is the medians that must be flat.
        let rounds = usage(rank, rank.index());
        let medians = |rounds: &[[u64; 2]]| {
            [0, 1].map(|column| {
                let mut values: Vec<_> = rounds.iter().map(|it| it[column]).collect();
                *values.select_nth_unstable(rounds.len() / 2).1
            })
        };
        let [early, late] = [WARM_UP, rounds.len() - WARM_UP / 2].map(|at| medians(&rounds[at..][..WARM_UP / 2]));
        let [[before, had], [after, has]] = [early, late];
        let [before_mib, after_mib, count] = [before >> 20, after >> 20, rounds.len() as u64];
        eprintln!("soaked {count} rounds, from {before_mib} to {after_mib} MiB and {had} to {has} descriptors");
        assert!(after < before + SLACK && has < had + 16);
    });
    assert!(outcome.warnings().iter().any(|line| line.contains("lost the link")));
    let lines = (0..RANKS).flat_map(|rank| outcome.stderr(rank).lines());
    lines.filter(|line| line.starts_with("soaked")).for_each(report);
}
