//! Three replicas on three test hosts, under torchft's coordinator, of which one is killed every 20 s.

use std::process::{Child, Command};
use std::time::Duration;
use std::{env, fs, thread};

use byway_harness::hosts::{Family, Hosts};
use byway_harness::{Job, Rank, only_in_full, report, wait_until};

use crate::clients::environment;
use crate::launcher::share_python_caches;
use crate::pytorch::{checkout, link_module};

const REPLICAS: usize = 3;
const PERIOD: Duration = Duration::from_secs(20);

struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

fn replica(host: &Rank) -> Process {
    let programs = checkout().join("python/tests/clients");
    let path = [checkout().join("python"), programs.clone(), environment("torchft")];
    let mut python = Command::new(environment("training/bin/python"));
    share_python_caches(&mut python)
        .arg(programs.join("torchft_replica.py"))
        .arg(host.index().to_string())
        .current_dir(host.dir())
        .env("PYTHONPATH", env::join_paths(path).unwrap())
        .env("TORCHFT_LIGHTHOUSE", format!("http://{}:29510", Family::V4.address(0, 0)))
        .env("MASTER_ADDR", Family::V4.address(host.index(), 0).to_string())
        .env("TESTBED_NOTES", host.dir())
        .envs([
            ("MASTER_PORT", "29500"),
            ("RANK", "0"),
            ("WORLD_SIZE", "1"),
            ("OMP_NUM_THREADS", "1"),
        ]);
    Process(python.spawn().unwrap())
}

/// Until this host's replica has made a step together with all the others. Gives that step.
fn await_step(host: &Rank) -> String {
    let file = host.dir().join(format!("step-{}", host.index()));
    let _ = fs::remove_file(&file);
    let mut said = String::new();
    wait_until("a step with every replica", || {
        said = fs::read_to_string(&file).unwrap_or_default();
        said.ends_with(&format!(" {REPLICAS}"))
    });
    said.split(' ').next().unwrap().into()
}

/// `TESTBED_KILLS=30` makes it ten minutes.
#[test]
fn replicas_end_with_equal_weights() {
    if !only_in_full() {
        return;
    }
    link_module();
    let kills: u32 = env::var("TESTBED_KILLS").map_or(4, |it| it.parse().unwrap());
    let job = Job::new(REPLICAS).on(Hosts::new(REPLICAS, 1)).env_remove("BYWAY_RENDEZVOUS").alone();
    let outcome = job.deadline(PERIOD * (3 * kills + 20)).run(|host| {
        let mut lighthouse = Command::new(environment("training/bin/python"));
        lighthouse
            .arg(environment("torchft/bin/torchft_lighthouse"))
            .env("PYTHONPATH", environment("torchft"));
        lighthouse
            .args("--bind 0.0.0.0:29510 --min_replicas 2 --heartbeat_timeout_ms 1000".split(' '));
        let _lighthouse = (host.index() == 0).then(|| Process(lighthouse.spawn().unwrap()));
        let mut own = replica(host);
        await_step(host);
        for kill in 0..kills as usize {
            host.barrier();
            if kill % REPLICAS == host.index() {
                drop(own);
                own = replica(host);
                await_step(host);
            } else {
                thread::sleep(PERIOD);
            }
        }
        host.barrier();
        eprintln!("\nSTEPS {}", await_step(host));
        host.barrier();
        fs::write(host.dir().join("stop"), "").unwrap();
        assert!(own.0.wait().unwrap().success());
        host.barrier();
        let weights = |of: usize| fs::read(host.dir().join(format!("weights-{of}"))).unwrap();
        assert!(weights(0).len() > 1 << 20 && weights(0) == weights(host.index()));
    });
    let steps = outcome.stderr(0).lines().find_map(|line| line.strip_prefix("STEPS "));
    let steps = steps.unwrap_or_else(|| panic!("{}", outcome.stderr(0)));
    report(&format!("{steps} steps through {kills} kills"));
}
