//! Python programs that exit while their stacks are asked for, again and again.

use std::env;

use byway_harness::hosts::Hosts;
use byway_harness::{Job, only_in_full};

use super::programs::{said, start};
use super::*;
use crate::launcher::{are_installed, installed};

const ASKERS: usize = 2;

/// PyTorch needs the launchers' Python. The other interfaces run on `TESTBED_PYTHON`, if that is set.
fn run(arguments: &str) {
    Job::new(3).on(Hosts::new(1, 1)).deadline(Duration::from_secs(600)).run(|rank| {
        let other = env::var_os("TESTBED_PYTHON").filter(|_| arguments != "torch");
        let python = other.map_or_else(|| installed("torch/bin/python"), Into::into);
        let mut python = start(rank, &python, &format!("leaving.py {arguments}"));
        if rank.index() > 0 {
            let end = wait_for("the exit", || python.try_wait().unwrap());
            rank.publish("left", "");
            // PyTorch warns that a test host's address has no name.
            let said = said(rank);
            return assert!(
                end.success() && said.lines().all(|it| it.contains("[c10d]")),
                "{end} {said}"
            );
        }
        let ask = || {
            // A wait is no finding in its first 3 s.
            std::thread::sleep(Duration::from_millis(2500));
            while !(1..3).all(|it| rank.has_published(it, "left")) {
                jobs();
            }
        };
        std::thread::scope(|scope| (0..ASKERS).for_each(|_| _ = scope.spawn(ask)));
        python.kill().and_then(|()| python.wait()).unwrap();
    });
}

#[test]
fn under_nccls_interface_alone() {
    if are_installed() {
        run("nccl");
    }
}

#[test]
fn with_a_main_thread_that_only_waits_for_another() {
    if are_installed() && only_in_full() {
        run("nccl thread");
    }
}

#[test]
fn under_the_package() {
    if are_installed() && only_in_full() {
        run("mpi");
    }
}

#[test]
fn under_pytorch() {
    if are_installed() && only_in_full() {
        run("torch");
    }
}
