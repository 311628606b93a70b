//! Starts local ranks, and sees to it that none outlives the job.

mod labels;
mod signals;

use std::ffi::{OsStr, OsString};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitCode, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{env, io};

use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};
use rustix::process::{Pid, Signal, kill_process};
use rustix::rand::{GetRandomFlags, getrandom};

use crate::Result;
use crate::text::say;
use labels::Labels;
use signals::{Event, Signals};

pub const DEFAULT_RANKS: usize = 2;
const MAX_RANKS: usize = 4096;

/// After a failure the other ranks get this long to report it, and as long again to obey SIGTERM.
const GRACE: Duration = Duration::from_secs(2);

/// For the Python package: how many ranks have this launcher's secret, and `BYWAY_SECRET` as the user set it.
const JOB_SIZE: &str = "_BYWAY_JOB_SIZE";
const OUTER_SECRET: &str = "_BYWAY_OUTER_SECRET";

/// A shell's statuses for a program that is missing, and for one that cannot be executed.
const NOT_FOUND: u8 = 127;
const NOT_EXECUTABLE: u8 = 126;

/// Who tells the user about a rank that exits with a status other than 0.
#[derive(Clone, Copy, PartialEq)]
pub enum Explainer {
    Launcher,
    Rank,
    /// The program runs once, for another launcher, so there is no rank to name.
    Nobody,
}

pub fn parse_ranks(text: &str) -> std::result::Result<usize, String> {
    let count = text.parse().ok().filter(|n| (1..=MAX_RANKS).contains(n));
    count.ok_or_else(|| format!("a job has 1 to {MAX_RANKS} ranks"))
}

pub struct Program<'a> {
    pub file: &'a OsStr,
    pub arguments: &'a [OsString],
    /// Added to the environment.
    pub variables: &'a [(&'a str, OsString)],
    /// Whether each line that a rank prints gets its rank in front.
    pub is_labelled: bool,
}

/// Runs `size` ranks to their end, and returns the status of the first that failed.
///
/// Call it from the process's only thread: that thread takes the signals, and its death kills the ranks.
pub fn run(program: &Program, size: usize, explainer: Explainer) -> Result<ExitCode> {
    let reserve =
        || reserve_port().map_err(|error| format!("cannot reserve a port on loopback: {error}"));
    // The second is for PyTorch's store, which a program may use beside a world of its own.
    let ((_own, place), (_master, master)) = (reserve()?, reserve()?);
    let secret = random_name()?;
    // A group that spans several jobs cannot use one job's secret.
    let outer_secret = [OUTER_SECRET, "BYWAY_SECRET"].into_iter().find_map(env::var_os);
    start(program, size, explainer, |command, rank| {
        command
            .envs(["RANK", "LOCAL_RANK"].map(|name| (name, rank.to_string())))
            .envs(["WORLD_SIZE", "LOCAL_WORLD_SIZE"].map(|name| (name, size.to_string())))
            .env("MASTER_ADDR", master.ip().to_string())
            .env("MASTER_PORT", master.port().to_string())
            // This job has no agent, even where one of torchrun's has started its launcher.
            .env_remove("TORCHELASTIC_USE_AGENT_STORE")
            .env("BYWAY_SECRET", &secret)
            .env(JOB_SIZE, size.to_string())
            .env(OUTER_SECRET, outer_secret.as_deref().unwrap_or_default())
            .env("BYWAY_RENDEZVOUS", format!("tcp://{place}"));
    })
}

/// Like [`run`], for a program that has its rank from another launcher, or starts ranks itself.
pub fn run_once(program: &Program) -> Result<ExitCode> {
    start(program, 1, Explainer::Nobody, |_, _| {})
}

fn start(
    program: &Program,
    size: usize,
    explainer: Explainer,
    place: impl Fn(&mut Command, usize),
) -> Result<ExitCode> {
    let signals = Signals::hold()?;
    let mut ranks = Ranks(Vec::with_capacity(size));
    for rank in 0..size {
        let mut command = Command::new(program.file);
        command.args(program.arguments).envs(program.variables.iter().cloned());
        place(&mut command, rank);
        if rank > 0 {
            command.stdin(Stdio::null());
        }
        if program.is_labelled {
            // Python would hold back what it writes to a pipe.
            let unbuffered = env::var_os("PYTHONUNBUFFERED").unwrap_or("1".into());
            command
                .stdout(Stdio::piped())
                .stderr(Stdio::piped())
                .env("PYTHONUNBUFFERED", unbuffered);
        }
        signals.prepare_child(&mut command);
        match command.spawn() {
            Ok(child) => ranks.0.push((rank, child)),
            Err(error) => {
                match explainer {
                    Explainer::Nobody => {
                        say(format_args!("cannot start {:?}: {error}", program.file))
                    }
                    _ => {
                        say(format_args!("cannot start {:?} as rank {rank}: {error}", program.file))
                    }
                }
                let missing = error.kind() == io::ErrorKind::NotFound;
                return Ok(if missing { NOT_FOUND } else { NOT_EXECUTABLE }.into());
            }
        }
    }
    let labels = program.is_labelled.then(|| Labels::start(&mut ranks.0)).transpose()?;
    Ok(supervise(ranks, &signals, labels.as_ref(), explainer)?.into())
}

/// A bound socket keeps the kernel from giving its port to anyone else. Since it never listens,
/// rank 0 can still bind the port by asking for it with SO_REUSEADDR.
fn reserve_port() -> io::Result<(OwnedFd, SocketAddrV4)> {
    let (family, kind) = (AddressFamily::INET, SocketType::STREAM);
    let socket = net::socket_with(family, kind, SocketFlags::CLOEXEC, None)?;
    // Sharing is switched on only after the bind, which then cannot pick another launcher's port.
    net::bind(&socket, &SocketAddrV4::new(Ipv4Addr::LOCALHOST, 0))?;
    sockopt::set_socket_reuseaddr(&socket, true)?;
    sockopt::set_socket_reuseport(&socket, true)?;
    let place = net::getsockname(&socket)?.try_into()?;
    Ok((socket, place))
}

pub fn random_name() -> io::Result<String> {
    // A request of up to 256 bytes is always met in full.
    let mut bytes = [0u8; 32];
    getrandom(&mut bytes, GetRandomFlags::empty())?;
    Ok(bytes.map(|byte| format!("{byte:02x}")).concat())
}

fn supervise(
    mut ranks: Ranks,
    signals: &Signals,
    labels: Option<&Labels>,
    explainer: Explainer,
) -> io::Result<u8> {
    let mut first_failure = None;
    let mut escalation: Option<(Instant, Signal)> = None;
    while !ranks.0.is_empty() {
        match signals.next(escalation.map(|(deadline, _)| deadline))? {
            Event::Forward(signal) => ranks.signal(signal),
            Event::ChildEnded(first) => {
                for (rank, status) in ranks.reap(first)? {
                    if status.success() || first_failure.is_some() {
                        continue;
                    }
                    labels.inspect(|it| it.catch_up());
                    match (explainer, status.signal()) {
                        (Explainer::Rank | Explainer::Nobody, None) => {}
                        (Explainer::Nobody, _) => {
                            say(format_args!("the program {}", describe(status)))
                        }
                        _ => say(format_args!("rank {rank} {}", describe(status))),
                    }
                    first_failure = Some(shell_status(status));
                    escalation = Some((Instant::now() + GRACE, Signal::TERM));
                }
            }
            Event::Deadline => {
                let Some((_, signal)) = escalation.take() else {
                    continue;
                };
                if signal == Signal::TERM {
                    say(format_args!("ending {}", ranks.names()));
                    escalation = Some((Instant::now() + GRACE, Signal::KILL));
                }
                ranks.signal(signal);
            }
        }
    }
    Ok(first_failure.unwrap_or(0))
}

pub fn describe(status: ExitStatus) -> String {
    match status.code() {
        Some(code) => format!("exited with status {code}"),
        None => format!("was killed by {status}").replace("signal:", "signal"),
    }
}

fn shell_status(status: ExitStatus) -> u8 {
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    code.map_or(u8::MAX, |code| code as u8)
}

/// The ranks not yet reaped, whose process ids are therefore still theirs.
struct Ranks(Vec<(usize, Child)>);

impl Ranks {
    fn signal(&self, signal: Signal) {
        for (_, child) in &self.0 {
            let _ = kill_process(Pid::from_child(child), signal);
        }
    }

    /// Removes the ranks that have ended, the process `first` before the others.
    fn reap(&mut self, first: u32) -> io::Result<Vec<(usize, ExitStatus)>> {
        let mut ended = Vec::new();
        for index in (0..self.0.len()).rev() {
            if let Some(status) = self.0[index].1.try_wait()? {
                let (rank, child) = self.0.remove(index);
                let place = if child.id() == first { 0 } else { ended.len() };
                ended.insert(place, (rank, status));
            }
        }
        Ok(ended)
    }

    fn names(&self) -> String {
        let numbers: Vec<_> = self.0.iter().map(|(rank, _)| rank.to_string()).collect();
        let plural = if numbers.len() == 1 { "" } else { "s" };
        format!("rank{plural} {}", numbers.join(", "))
    }
}

impl Drop for Ranks {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
        for (_, child) in &mut self.0 {
            let _ = child.wait();
        }
    }
}
