//! The program in `testbed/mpi`, which plays scenes on MPI's C interface.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::LazyLock;
use std::{env, fs};

use rustix::process::{Signal, set_parent_process_death_signal};

use crate::nvshmem::{ROOT, built};
use crate::{Job, Outcome, Rank, standin};

const CLIENT: &str = "TESTBED_MPI_CLIENT";

/// Builds it, or checks that it is current. A machine with a card has the one that was packed.
fn build() -> PathBuf {
    let folder = built().join("mpi");
    if !standin::real_gpu() {
        let script = Path::new(ROOT).join("testbed/mpi/build");
        let status = Command::new(script).args([&built(), &folder]).status();
        assert!(status.expect("starting the build").success(), "the client did not build");
    }
    folder.join("client")
}

/// A job whose ranks can [`start`] the client.
pub fn job(size: usize) -> Job {
    static PATH: LazyLock<PathBuf> =
        LazyLock::new(|| env::var_os(CLIENT).map_or_else(build, PathBuf::from));
    Job::new(size).env(CLIENT, &*PATH)
}

/// Starts the client as this rank. Spaces separate the scenes.
pub fn start(rank: &Rank, scenes: &str) -> Child {
    let mut command = Command::new(env::var_os(CLIENT).expect("the job is one of this module's"));
    // SAFETY: it makes one system call.
    unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
    command.env("TESTBED_MARKS", rank.dir()).envs(crate::full().then_some(("TESTBED_LARGE", "1")));
    command.args(scenes.split_whitespace()).spawn().expect("starting the client")
}

/// Runs the client as this rank, and gives its exit status, or `None` if a signal ended it.
pub fn run(rank: &Rank, scenes: &str) -> Option<i32> {
    start(rank, scenes).wait().expect("waiting for the client").code()
}

/// Has every rank play the scenes to their end.
#[track_caller]
pub fn play(job: Job, scenes: &str) -> Outcome {
    job.run(|rank| assert_eq!(run(rank, scenes), Some(0)))
}

/// Gives the scenes a sign that they wait for.
pub fn mark(rank: &Rank, name: &str) {
    fs::write(rank.dir().join(name), ".").expect("writing a mark");
}

/// How often the scenes have given a sign.
pub fn marks(rank: &Rank, name: &str) -> u64 {
    fs::metadata(rank.dir().join(name)).map_or(0, |it| it.len())
}
