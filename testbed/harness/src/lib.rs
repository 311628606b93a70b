//! Runs a test's ranks as processes, under real faults.
//!
//! ```no_run
//! use byway_harness::Job;
//!
//! let outcome = Job::new(2).env("BYWAY_PATHS", "tcp").run(|rank| {
//!     rank.barrier();
//!     eprintln!("rank {} of {}", rank.index(), rank.size());
//! });
//! assert!(outcome.stderr(1).contains("rank 1 of 2"));
//! ```
//!
//! A rank is the test binary started again with only the calling test selected, so whatever the
//! test does before [`Job::run`] happens in every rank too.

pub mod cuda;
mod fork;
pub mod header;
pub mod hosts;
mod isolation;
mod job;
pub mod mpi;
pub mod nccl_net;
pub mod nvshmem;
mod outcome;
pub mod pattern;
mod rank;
pub mod seccomp;
pub mod standin;
mod supervisor;
mod turns;
pub mod usage;

use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, Instant};

pub use fork::{Forked, fork};
pub use isolation::Isolation;
pub use job::Job;
pub use outcome::{End, Outcome};
pub use rank::Rank;

/// How long a test waits for something that should take a moment.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Polls until `attempt` gives a value. Panics, naming `what`, after [`PATIENCE`].
#[track_caller]
pub fn wait_for<T>(what: &str, attempt: impl FnMut() -> Option<T>) -> T {
    match poll(PATIENCE, attempt) {
        Some(value) => value,
        None => panic!("gave up waiting for {what}"),
    }
}

/// Polls until `condition` holds. Panics, naming `what`, after [`PATIENCE`].
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

fn poll<T>(limit: Duration, mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        if let Some(value) = attempt() {
            return Some(value);
        }
        let waited = start.elapsed();
        if waited > limit {
            return None;
        }
        std::thread::sleep((waited / 8).clamp(Duration::from_micros(20), Duration::from_millis(5)));
    }
}

/// Whether `TESTBED_FULL=1` asks for the slow cases too.
pub fn full() -> bool {
    std::env::var_os("TESTBED_FULL").is_some_and(|value| value == "1")
}

/// Like [`full`], for a test that is otherwise skipped, which it then says.
pub fn only_in_full() -> bool {
    if !full() {
        skip("it is slow; scripts/test --full runs it");
    }
    full()
}

/// Ends the process if `scripts/test` has found that this user can make no namespaces. It then runs each test alone.
pub fn need_namespaces() {
    if std::env::var_os("TESTBED_NO_NAMESPACES").is_some() {
        skip("it needs namespaces");
        std::process::exit(0);
    }
}

/// Says, past the test runner's capture, that the calling test did not run.
pub fn skip(reason: &str) {
    // The print macros are captured; the handle itself is not.
    writeln!(std::io::stderr(), "SKIPPED {}: {reason}", test_name()).expect("writing to stderr");
}

/// Prints a figure that the calling test measured, past the test runner's capture.
pub fn report(figure: &str) {
    writeln!(std::io::stderr(), "MEASURED {}: {figure}", test_name()).expect("writing to stderr");
}

/// The `byway` program, if it lies beside the test binary or one folder up, as in cargo's layout.
pub fn program() -> Option<PathBuf> {
    built("byway")
}

fn built(name: &str) -> Option<PathBuf> {
    let binary = test_binary();
    let folders = binary.ancestors().skip(1).take(2);
    folders.map(|f| f.join(name)).find(|path| path.is_file())
}

fn test_binary() -> PathBuf {
    std::env::current_exe().expect("the test binary's path")
}

fn test_name() -> String {
    let thread = std::thread::current();
    let name = thread.name().filter(|&name| name != "main");
    name.expect("call this on the test's own thread").to_owned()
}
