//! Runs a test's body, or the program, under a real launcher.
//!
//! Each launcher gets a network namespace that leads nowhere, and a PID namespace that ends with
//! the test. A rank is the test binary started again with only the calling test selected.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

use byway_harness::{Isolation, Job, wait_until};

use crate::slurm::Cluster;

const NOTES: &str = "TESTBED_LAUNCHER_NOTES";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Launcher {
    OpenMpi4,
    OpenMpi5,
    Mpich4,
    Mpich5,
    /// With this value for `--mpi`.
    Srun(&'static str),
    /// With these options.
    Torchrun(&'static str),
}

/// Where `scripts/install-launchers` put `path`.
pub fn installed(path: &str) -> PathBuf {
    Path::new(&env::var_os("TESTBED_LAUNCHERS").expect("TESTBED_LAUNCHERS")).join(path)
}

/// Has Python keep what it compiles where `scripts/test-python` does.
pub fn share_python_caches(command: &mut Command) -> &mut Command {
    let dir = byway_harness::program().unwrap().parent().unwrap().join("../python");
    command.env_remove("PYTHONDONTWRITEBYTECODE").env("PYTHONPYCACHEPREFIX", dir.join("bytecode"));
    command.env("TORCH_EXTENSIONS_DIR", dir.join("shims"))
}

/// If not, the test is skipped, which CI does not accept.
pub fn are_installed() -> bool {
    let found = env::var_os("TESTBED_LAUNCHERS").is_some();
    if !found {
        let reason = "TESTBED_LAUNCHERS is not set; scripts/install-launchers prints its value";
        assert!(env::var_os("CI").is_none(), "{reason}");
        byway_harness::skip(reason);
    }
    found
}

pub fn ip(arguments: &str) {
    let status = Command::new("ip").args(arguments.split(' ')).status().expect("starting ip");
    assert!(status.success(), "ip {arguments}");
}

/// The machine that a launcher runs on.
pub struct Site<'a> {
    launcher: Launcher,
    dir: &'a Path,
}

impl Launcher {
    /// Runs `outside` once, and `inside` in each rank that it starts from [`Site::ranks`].
    pub fn run(self, outside: impl FnOnce(&Site<'_>), inside: impl FnOnce(&Rank)) {
        if let Some(notes) = env::var_os(NOTES) {
            let index = env::var(self.rank_variable()).unwrap().parse().unwrap();
            let rank = Rank { index, notes: notes.into() };
            inside(&rank);
            return rank.note("finished");
        }
        if !are_installed() {
            return;
        }
        let job = Job::new(1).isolate(Isolation::Network).isolate(Isolation::Pids);
        // The MPIs' names in /dev/shm follow from process ids, which every test's namespace reuses.
        let job = job.isolate(Isolation::OwnDevShm);
        let job = job.env_remove("RANK").env_remove("WORLD_SIZE").env_remove("BYWAY_RENDEZVOUS");
        job.deadline(Duration::from_secs(180)).run(|host| {
            // Open MPI 4 and Slurm do not start on a machine that has only loopback.
            ip("link add near type veth peer name far");
            ip("address add 192.0.2.1/24 dev near");
            ip("link set near up");
            ip("link set far up");
            let _cluster = matches!(self, Self::Srun(_)).then(|| Cluster::start(host.dir()));
            outside(&Site { launcher: self, dir: host.dir() });
        });
    }

    /// Runs `body` as `size` ranks, all of which must finish it.
    pub fn run_ranks(self, size: usize, body: impl FnOnce(&Rank)) {
        self.run(|site| site.assert_finished(size, &site.ranks(size).output().unwrap()), body);
    }

    fn rank_variable(self) -> &'static str {
        match self {
            Self::OpenMpi4 | Self::OpenMpi5 => "OMPI_COMM_WORLD_RANK",
            Self::Mpich4 | Self::Mpich5 => "PMI_RANK",
            Self::Srun(_) => "SLURM_PROCID",
            Self::Torchrun(_) => "RANK",
        }
    }
}

impl Site<'_> {
    /// The launcher's command line for `size` ranks, up to the program.
    pub fn command(&self, size: usize) -> Command {
        self.command_with(size, &[])
    }

    fn command_with(&self, size: usize, extra: &[&str]) -> Command {
        use Launcher::*;
        let (program, options) = match self.launcher {
            OpenMpi4 => ("mpirun.openmpi".into(), "--allow-run-as-root --oversubscribe -n".into()),
            OpenMpi5 => {
                (installed("openmpi5/bin/mpirun"), "--allow-run-as-root --oversubscribe -n".into())
            }
            Mpich4 => (installed("debian/usr/bin/mpiexec.hydra"), "-n".into()),
            Mpich5 => (installed("mpich5/bin/mpiexec"), "-n".into()),
            Srun(mpi) => (installed("debian/usr/bin/srun"), format!("--mpi={mpi} --overcommit -n")),
            Torchrun(options) => {
                (installed("torch/bin/torchrun"), format!("{options} --no-python --nproc-per-node"))
            }
        };
        let mut command = Command::new(program);
        command.args(extra).args(options.split_whitespace()).arg(size.to_string());
        command.current_dir(self.dir).env("TMPDIR", self.dir).stdin(Stdio::null());
        share_python_caches(&mut command);
        command.env("OMPI_MCA_pml", "ob1");
        command.env("UCX_TLS", "self,sysv");
        if matches!(self.launcher, Mpich4 | Srun(_)) {
            command.envs(Cluster::environment(self.dir));
        }
        command
    }

    /// The command line that starts this test's ranks.
    pub fn ranks(&self, size: usize) -> Command {
        self.ranks_with(size, &[])
    }

    pub fn ranks_with(&self, size: usize, options: &[&str]) -> Command {
        let mut command = self.command_with(size, options);
        let test: OsString = thread::current().name().unwrap().into();
        command.arg(env::current_exe().unwrap()).arg(test).args(["--exact", "--nocapture"]);
        command.env(NOTES, self.dir);
        command
    }

    pub fn has_noted(&self, rank: usize, event: &str) -> bool {
        note_file(self.dir, rank, event).exists()
    }

    #[track_caller]
    pub fn assert_finished(&self, size: usize, output: &Output) {
        assert!(output.status.success(), "{}", transcript(output));
        assert!((0..size).all(|rank| self.has_noted(rank, "finished")), "{}", transcript(output));
    }
}

pub fn transcript(output: &Output) -> String {
    let [stdout, stderr] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    format!("{}\n{stdout}\n{stderr}", output.status)
}

fn note_file(dir: &Path, rank: usize, event: &str) -> PathBuf {
    dir.join(format!("note-{rank}-{event}"))
}

/// A process that the launcher started. Ranks coordinate by notes, which do not use byway.
pub struct Rank {
    pub index: usize,
    notes: PathBuf,
}

impl Rank {
    pub fn note(&self, event: &str) {
        fs::write(note_file(&self.notes, self.index, event), "").unwrap();
    }

    pub fn await_note(&self, rank: usize, event: &str) {
        wait_until(event, || note_file(&self.notes, rank, event).exists());
    }
}
