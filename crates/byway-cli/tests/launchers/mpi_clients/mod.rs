//! Other people's MPI programs, unedited, on byway's `libmpi.so.12`. `scripts/install-mpi-clients` installs them.

mod lammps;
mod mpi4py;
mod packages;
mod starting;

use std::env;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use byway_harness::hosts::Hosts;
use byway_harness::{Isolation, Job, Rank, only_in_full, program};

use crate::clients::environment;
use crate::launcher::{share_python_caches, transcript};
use crate::pytorch::checkout;

const DEADLINE: Duration = Duration::from_secs(1800);

/// What this repository adds to the clients.
fn testbed() -> PathBuf {
    checkout().join("testbed/mpi/clients")
}

/// In a full run, calls `body` on a host whose network leads nowhere, outside any job.
fn on_a_host(body: impl FnOnce(&Rank)) {
    if only_in_full() {
        let job = Job::new(1).on(Hosts::new(1, 1)).isolate(Isolation::OwnDevShm);
        let job = job.env_remove("RANK").env_remove("WORLD_SIZE").env_remove("BYWAY_RENDEZVOUS");
        job.alone().deadline(DEADLINE).run(body);
    }
}

/// A script for the host's folder. Its `mpiexec` is `byway run --replace mpi`, and its `python` has the clients.
fn shell(host: &Rank, script: &str) -> Command {
    let byway = program().unwrap().with_file_name("");
    let (path, inherited) =
        ([testbed(), environment("mpi/python/bin"), byway], env::var_os("PATH"));
    let path = env::join_paths(path.into_iter().chain(env::split_paths(&inherited.unwrap())));
    let mut shell = Command::new("bash");
    share_python_caches(&mut shell)
        .args(["-ec", script])
        .current_dir(host.dir())
        .stdin(Stdio::null())
        .env("PATH", path.unwrap())
        .env("TMPDIR", host.dir())
        .env("OMP_NUM_THREADS", "1")
        .env("clients", environment("mpi"))
        .env("testbed", testbed());
    shell
}

/// Gives all that the script prints. It must succeed, and on byway, although other MPIs are installed.
#[track_caller]
fn run(host: &Rank, script: &str) -> String {
    eprintln!("$ {script}");
    let output = shell(host, script).output().unwrap();
    let said = transcript(&output);
    assert!(output.status.success() && !said.contains("never took effect"), "{said}");
    said
}

#[track_caller]
fn assert_says(text: &str, words: &str) {
    assert!(text.contains(words), "no {words:?} in:\n{text}");
}
