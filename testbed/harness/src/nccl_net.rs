//! The program in `testbed/nccl-net`, which drives the plugin for NCCL as NCCL's proxy does.

use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::OnceLock;
use std::{env, fs};

use crate::nvshmem::{ROOT, built, start_dependent};
use crate::{Job, Rank, wait_until};

const DRIVER: &str = "TESTBED_NCCL_NET_DRIVER";
/// The latest version of the interface.
pub const LATEST: u32 = 12;

/// The plugin's library.
pub fn plugin() -> PathBuf {
    built().join("libbyway_nccl_net.so")
}

fn driver() -> PathBuf {
    static BUILT: OnceLock<PathBuf> = OnceLock::new();
    let build = || {
        let (script, folder) =
            (Path::new(ROOT).join("testbed/nccl-net/build"), built().join("nccl-net"));
        let status = Command::new(script).arg(&folder).status().expect("starting the build");
        assert!(status.success(), "the driver did not build");
        folder.join("driver")
    };
    env::var_os(DRIVER).map_or_else(|| BUILT.get_or_init(build).clone(), PathBuf::from)
}

/// Lets a job's ranks use the rest of this module.
pub fn prepare(job: Job) -> Job {
    job.env(DRIVER, driver())
}

/// The driver as this rank, for a version of the interface. It lacks only its scenes.
pub fn command(rank: &Rank, version: u32) -> Command {
    let mut command = Command::new(driver());
    command.arg(plugin()).arg(version.to_string()).arg(rank.dir());
    command
}

/// Starts it on the latest version.
pub fn start(rank: &Rank, scenes: &[&str]) -> Child {
    start_dependent(command(rank, LATEST).args(scenes))
}

/// Runs it, and gives its exit status, or `None` if a signal ended it.
pub fn play(rank: &Rank, scenes: &[&str]) -> Option<i32> {
    start(rank, scenes).wait().expect("waiting for the driver").code()
}

/// Checked messages that flow round the ranks.
pub struct Traffic<'a> {
    rank: &'a Rank,
    driver: Child,
}

impl Traffic<'_> {
    /// Waits until every channel of every rank has received more than can have been under way.
    pub fn flow(&mut self) {
        let rounds = |of| {
            let text = fs::read_to_string(self.rank.dir().join(format!("rounds-{of}")));
            text.map_or(0, |it| it.parse::<u64>().expect("it is written whole"))
        };
        let goals = Vec::from_iter((0..self.rank.size()).map(|of| rounds(of) + 2));
        wait_until("more rounds", || {
            assert_eq!(
                self.driver.try_wait().expect("it is a child"),
                None,
                "the driver has ended"
            );
            goals.iter().enumerate().all(|(of, &goal)| rounds(of) >= goal)
        });
    }
}

/// Keeps traffic going while rank 0 runs `script`, and for some rounds before and after.
pub fn under_traffic(rank: &Rank, version: u32, script: impl FnOnce(&mut Traffic)) {
    let driver = start_dependent(command(rank, version).arg("traffic"));
    let mut traffic = Traffic { rank, driver };
    if rank.index() == 0 {
        traffic.flow();
        script(&mut traffic);
        traffic.flow();
        fs::write(rank.dir().join("enough-0"), "").expect("writing a file");
    }
    assert_eq!(traffic.driver.wait().expect("waiting for the driver").code(), Some(0));
}
