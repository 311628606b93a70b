//! Describes a job, and decides whether this process starts it or is one of its ranks.

use std::cell::RefCell;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, net};

use rustix::net::{AddressFamily, SocketFlags, SocketType, sockopt};

use crate::hosts::{Hosts, Site};
use crate::isolation::{Isolation, Isolator};
use crate::supervisor::Supervisor;
use crate::turns::Needs;
use crate::{End, Outcome, Rank};

/// `<job number> <rank> <scratch folder>`, set in a rank's process.
const ROLE: &str = "TESTBED_ROLE";

thread_local! {
    /// The outcomes of the jobs that this thread's test has run so far.
    static EARLIER: RefCell<Vec<Outcome>> = const { RefCell::new(Vec::new()) };
}

/// A number of ranks to run as processes, and the conditions they run under.
#[must_use = "a job does nothing until it is run"]
pub struct Job {
    ranks: Vec<Conditions>,
    deadline: Duration,
    program_on_path: bool,
    needs: Needs,
    hosts: Option<Hosts>,
}

#[derive(Clone, Default)]
struct Conditions {
    env: Vec<(OsString, Option<OsString>)>,
    isolation: Vec<Isolation>,
    end: End,
}

impl Job {
    /// A job of `size` ranks, each with `RANK`, `WORLD_SIZE` and `BYWAY_RENDEZVOUS` set and no
    /// other `BYWAY_*` variable. They share a cache folder that no other job has.
    pub fn new(size: usize) -> Self {
        Self {
            ranks: vec![Conditions::default(); size],
            deadline: Duration::from_secs(300),
            program_on_path: true,
            needs: Needs::default(),
            hosts: None,
        }
    }

    /// Sets a variable in every rank.
    pub fn env(self, name: &str, value: impl AsRef<OsStr>) -> Self {
        (0..self.ranks.len()).fold(self, |job, rank| job.rank_env(rank, name, &value))
    }

    /// Sets a variable in one rank.
    pub fn rank_env(mut self, rank: usize, name: &str, value: impl AsRef<OsStr>) -> Self {
        let entry = (name.into(), Some(value.as_ref().into()));
        self.ranks[rank].env.push(entry);
        self
    }

    /// Removes a variable from every rank.
    pub fn env_remove(mut self, name: &str) -> Self {
        for rank in &mut self.ranks {
            rank.env.push((name.into(), None));
        }
        self
    }

    /// Isolates every rank, each on its own.
    pub fn isolate(self, how: Isolation) -> Self {
        (0..self.ranks.len()).fold(self, |job, rank| job.isolate_rank(rank, how))
    }

    /// Isolates one rank.
    pub fn isolate_rank(mut self, rank: usize, how: Isolation) -> Self {
        self.ranks[rank].isolation.push(how);
        self
    }

    /// Deals the ranks out to `hosts` in turn: of two hosts, the first gets the even ranks.
    pub fn on(mut self, hosts: Hosts) -> Self {
        (self.hosts, self.needs.sleeps) = (Some(hosts), true);
        self
    }

    /// Expects `rank` to end as given, where it would otherwise have to return from the body.
    pub fn expect_end(mut self, rank: usize, end: End) -> Self {
        self.ranks[rank].end = end;
        self
    }

    /// Kills the ranks and fails after `deadline`, in place of five minutes.
    pub fn deadline(mut self, deadline: Duration) -> Self {
        self.deadline = deadline;
        self
    }

    /// Keeps every `byway` program out of the ranks' reach.
    pub fn without_program(mut self) -> Self {
        self.program_on_path = false;
        self
    }

    /// Marks a job that needs gigabytes. Such jobs take turns, across test binaries too.
    pub fn large(mut self) -> Self {
        self.needs.large = true;
        self
    }

    /// Marks a job that keeps every core busy. No other job of this test binary runs meanwhile.
    pub fn alone(mut self) -> Self {
        self.needs.alone = true;
        self
    }

    /// Runs `body` in every rank and waits. Panics, showing the ranks' output, unless each ended as
    /// expected. A panic on any thread of a rank ends that rank.
    ///
    /// A test may run several jobs: in the ranks of a later one, the earlier calls return at once
    /// with the outcomes that they had.
    #[track_caller]
    pub fn run(self, body: impl FnOnce(&Rank)) -> Outcome {
        let number = EARLIER.with_borrow(Vec::len);
        let outcome = match role() {
            Some((job, index, dir)) if job == number => {
                Rank::new(index, self.ranks.len(), dir).live(body)
            }
            Some((_, _, dir)) => Outcome::load(&earlier_dir(&dir, number), self.ranks.len()),
            None => self.launch(number),
        };
        EARLIER.with_borrow_mut(|earlier| earlier.push(outcome.clone()));
        outcome
    }

    #[track_caller]
    fn launch(self, number: usize) -> Outcome {
        if self.hosts.is_some() || self.ranks.iter().any(|rank| !rank.isolation.is_empty()) {
            crate::need_namespaces();
        }
        let _turn = self.needs.wait_for_turn();
        let scratch = tempfile::Builder::new().prefix("byway-test-").tempdir();
        let scratch = scratch.expect("making a scratch folder");
        let dir = scratch.path();
        EARLIER.with_borrow(|earlier| {
            for (job, outcome) in earlier.iter().enumerate() {
                outcome.save(&earlier_dir(dir, job));
            }
        });

        let isolations = || self.ranks.iter().flat_map(|rank| &rank.isolation);
        let (_reservation, port) = reserve_port();
        let rendezvous = if let Some(hosts) = &self.hosts {
            hosts.rendezvous()
        } else if isolations().any(|&how| how == Isolation::Network) {
            format!("file://{}", dir.join("rendezvous").display())
        } else {
            format!("tcp://127.0.0.1:{port}")
        };
        let mut isolator = match self.hosts {
            Some(_) => Isolator::privileged(),
            None => Isolator::new(isolations().next().is_some()),
        };
        let site = self.hosts.as_ref().map(|hosts| Site::build(hosts, dir, &mut isolator));
        let mut supervisor = Supervisor::new(dir);
        for (index, rank) in self.ranks.iter().enumerate() {
            let mut command = self.command(index, dir, &rendezvous, site.as_ref());
            command.env(ROLE, format!("{number} {index} {}", dir.display()));
            let child = isolator.spawn(command, &rank.isolation);
            let child = child.unwrap_or_else(|error| {
                panic!("starting rank {index} with {:?}: {error}", rank.isolation)
            });
            supervisor.watch(child, rank.end);
        }
        supervisor.finish(self.deadline)
    }

    fn command(&self, index: usize, dir: &Path, rendezvous: &str, site: Option<&Site>) -> Command {
        let mut command = match site {
            Some(site) => site.command(index, &crate::test_binary()),
            None => Command::new(crate::test_binary()),
        };
        command.args([&crate::test_name(), "--exact", "--include-ignored"]);
        command.args(["--nocapture", "--test-threads=1"]);
        for (name, _) in env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"BYWAY_") {
                command.env_remove(name);
            }
        }
        command
            .env("RANK", index.to_string())
            .env("WORLD_SIZE", self.ranks.len().to_string())
            .env("BYWAY_RENDEZVOUS", rendezvous)
            .env("XDG_CACHE_HOME", dir.join("cache"))
            .env("PATH", self.search_path());
        for (name, value) in &self.ranks[index].env {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        let stderr = File::create(Outcome::file(dir, index)).expect("making a rank's log");
        command.stdin(Stdio::null()).stdout(Stdio::null());
        command.stderr(stderr);
        command
    }

    fn search_path(&self) -> OsString {
        let inherited = env::var_os("PATH").unwrap_or_default();
        let mut folders: Vec<PathBuf> = env::split_paths(&inherited).collect();
        folders.retain(|folder| !folder.join("byway").is_file());
        if !self.program_on_path {
            let beside = crate::test_binary().with_file_name("byway");
            assert!(!beside.is_file(), "ranks would find {}", beside.display());
        } else if let Some(mut program) = crate::program() {
            program.pop();
            folders.insert(0, program);
        }
        env::join_paths(folders).expect("joining PATH")
    }
}

fn role() -> Option<(usize, usize, PathBuf)> {
    let role = env::var(ROLE).ok()?;
    let mut words = role.splitn(3, ' ');
    let mut number = || words.next().and_then(|w| w.parse().ok()).expect(ROLE);
    Some((number(), number(), words.next().expect(ROLE).into()))
}

fn earlier_dir(dir: &Path, job: usize) -> PathBuf {
    dir.join(format!("job-{job}"))
}

/// A bound socket that never listens keeps the port from other tests, yet lets rank 0 listen on it.
fn reserve_port() -> (OwnedFd, u16) {
    let reserve = || -> rustix::io::Result<_> {
        let (family, kind) = (AddressFamily::INET, SocketType::STREAM);
        let socket = rustix::net::socket_with(family, kind, SocketFlags::CLOEXEC, None)?;
        sockopt::set_socket_reuseaddr(&socket, true)?;
        rustix::net::bind(&socket, &net::SocketAddrV4::new(net::Ipv4Addr::LOCALHOST, 0))?;
        let address = net::SocketAddrV4::try_from(rustix::net::getsockname(&socket)?)?;
        Ok((socket, address.port()))
    };
    reserve().expect("reserving a port")
}
