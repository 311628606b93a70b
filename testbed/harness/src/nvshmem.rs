//! The program in `testbed/nvshmem`, which plays scenes on NVSHMEM's interface.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::OnceLock;
use std::{env, fs};

use rustix::process::{Signal, set_parent_process_death_signal};

use crate::{Job, Rank, standin, wait_until};

const CLIENT: &str = "TESTBED_NVSHMEM_CLIENT";
/// The repository.
pub const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// The folder of the `byway` program.
pub fn built() -> PathBuf {
    crate::program().expect("`cargo build --workspace` comes first").with_file_name("")
}

/// Builds it, or checks that it is current, in a folder of that name beside the program.
pub fn build(folder: &str, for_a_card: bool) -> PathBuf {
    let mut build = Command::new(Path::new(ROOT).join("testbed/nvshmem/build"));
    build.args([built(), built().join(folder)]).args(for_a_card.then_some("--card"));
    assert!(build.status().expect("starting the build").success(), "the client did not build");
    built().join(folder).join("client")
}

fn client(on_a_card: bool) -> PathBuf {
    static FOR_THE_STANDIN: OnceLock<PathBuf> = OnceLock::new();
    match env::var_os(CLIENT) {
        Some(client) => client.into(),
        None if on_a_card => built().join("nvshmem-card/client"),
        None if standin::real_gpu() => built().join("nvshmem/client"),
        None => FOR_THE_STANDIN.get_or_init(|| build("nvshmem", false)).clone(),
    }
}

/// Lets a job's ranks [`play`], with a heap of 16 MiB. With a script, or without a card, they are on the stand-in.
pub fn prepare(job: Job, script: Option<&str>) -> Job {
    let on_a_card = script.is_none() && standin::real_gpu();
    let job = job.env(CLIENT, client(on_a_card)).env("NVSHMEM_SYMMETRIC_SIZE", "16M");
    if on_a_card {
        return job;
    }
    job.env("LD_LIBRARY_PATH", standin::library_dir())
        .env("STANDIN_CUDA", script.unwrap_or_default())
}

/// Starts a program that dies with this thread.
pub(crate) fn start_dependent(command: &mut Command) -> Child {
    // SAFETY: it makes one system call.
    unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
    command.spawn().expect("starting a test's program")
}

fn start(scenes: &[&str]) -> Child {
    start_dependent(
        Command::new(env::var_os(CLIENT).expect("the job has been prepared")).args(scenes),
    )
}

/// Runs the client as this rank, and gives its exit status, or `None` if a signal ended it.
pub fn play(scenes: &[&str]) -> Option<i32> {
    start(scenes).wait().expect("waiting for the client").code()
}

/// Has the ranks contend with atomics, and asserts that each counted once. Meanwhile rank 0 does each of
/// `faults`, with some rounds before and after.
pub fn contend_under(rank: &Rank, faults: &[&dyn Fn()]) {
    let mut client = start(&[&format!("contention:{}", rank.dir().display())]);
    if rank.index() == 0 {
        let rounds = || fs::metadata(rank.dir().join("rounds")).map_or(0, |it| it.len());
        let mut go_on = || {
            let goal = rounds() + 2;
            wait_until("more rounds", || rounds() >= goal || client.try_wait().unwrap().is_some());
        };
        go_on();
        faults.iter().for_each(|fault| {
            fault();
            go_on();
        });
        fs::write(rank.dir().join("enough"), "").expect("writing a file");
    }
    assert_eq!(client.wait().expect("waiting for the client").code(), Some(0));
}
