//! The key-value space of MPICH's `mpiexec` and of `srun --mpi=pmi2`: version 1 of PMI's wire protocol.
//!
//! Each request and each reply is a line of `name=value` words, on a socket that the rank
//! inherits. An MPI in the process may use the same socket, so its flags are left as they are.

use std::os::fd::RawFd;
use std::os::unix::net::UnixStream;
use std::sync::Mutex;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendFlags};

use super::message::MAX_CLAIM;
use super::rounds::{self, KeyValueSpace, Rounds};
use super::{Addresses, Bootstrap, Failure, GRACE, poll_until};
use byway_base::clock::Instant;

/// The longest line that servers take.
const MAX_LINE: usize = 1024;
/// The bytes in one value, which travel as hex. A shorter piece is an entry's last.
pub(super) const PIECE: usize = 320;
/// How long the launcher has for a reply that waits for no other rank.
const REPLY: Duration = Duration::from_secs(30);

static ROUNDS: Mutex<Option<Rounds<Pmi>>> = Mutex::new(None);

pub(super) fn gather(bootstrap: &Bootstrap<'_>, descriptor: RawFd) -> Result<Addresses, Failure> {
    let connect = || {
        let socket = byway_sys::os::inherited_socket(descriptor).map_err(|error| {
            Failure::new(format!(
                "PMI_FD is {descriptor}, which is not the launcher's socket ({error}); \
                 MPI_Finalize or a wrapper may have closed it, so set BYWAY_RENDEZVOUS"
            ))
        })?;
        byway_sys::os::after_exit_handlers(finalize);
        Pmi::open(socket, bootstrap.member.rank, bootstrap.deadline)
    };
    rounds::take_turn(bootstrap, &ROUNDS, connect, |rounds| rounds.agree(bootstrap))
}

/// `mpiexec` kills the job when a rank exits without `cmd=finalize`. So it is not sent if the others
/// may be waiting for this rank. If an MPI has sent it already, the socket is closed.
fn finalize() {
    if let Ok(mut rounds) = ROUNDS.try_lock()
        && let Some(rounds) = rounds.as_mut().filter(|rounds| rounds.is_at_rest())
        && rounds.space.send("cmd=finalize").is_ok()
    {
        rounds.space.receive("finalize_ack", Instant::now() + GRACE).ok();
    }
}

pub(super) struct Pmi {
    socket: UnixStream,
    rank: usize,
    space: String,
    /// What has come of the next reply.
    line: Vec<u8>,
}

impl Pmi {
    pub fn open(socket: UnixStream, rank: usize, deadline: Instant) -> Result<Self, Failure> {
        let mut pmi = Self { socket, rank, space: String::new(), line: Vec::new() };
        let deadline = deadline.clamp(Instant::now() + GRACE, Instant::now() + REPLY);
        pmi.ask("cmd=init pmi_version=1 pmi_subversion=1", "response_to_init", deadline)?;
        let reply = pmi.ask("cmd=get_my_kvsname", "my_kvsname", deadline)?;
        pmi.space = field(&reply, "kvsname").ok_or_else(|| unexpected(&reply))?.to_owned();
        Ok(pmi)
    }

    fn ask(&mut self, request: &str, expected: &str, deadline: Instant) -> Result<String, Failure> {
        self.send(request)?;
        self.receive(expected, deadline)?
            .ok_or_else(|| Failure::new("the launcher does not answer"))
    }

    /// One request is under way at a time, so the socket has room for it.
    fn send(&self, request: &str) -> Result<(), Failure> {
        let line = format!("{request}\n");
        match net::send(&self.socket, line.as_bytes(), SendFlags::NOSIGNAL | SendFlags::DONTWAIT) {
            Ok(count) if count == line.len() => Ok(()),
            _ => Err(closed()),
        }
    }

    /// `None` at the deadline.
    fn receive(&mut self, expected: &str, deadline: Instant) -> Result<Option<String>, Failure> {
        let mut piece = [0; MAX_LINE];
        while !self.line.ends_with(b"\n") && self.line.len() <= MAX_LINE {
            match net::recv(&self.socket, &mut piece, RecvFlags::DONTWAIT) {
                Ok((count @ 1.., _)) => self.line.extend_from_slice(&piece[..count]),
                Err(Errno::AGAIN) if Instant::now() >= deadline => return Ok(None),
                Err(Errno::AGAIN) => {
                    poll_until(&mut [PollFd::new(&self.socket, PollFlags::IN)], deadline)?;
                }
                _ => return Err(closed()),
            }
        }
        let reply = String::from_utf8_lossy(&std::mem::take(&mut self.line)).into_owned();
        if field(&reply, "cmd") != Some(expected) || field(&reply, "rc").is_some_and(|rc| rc != "0")
        {
            return Err(unexpected(&reply));
        }
        Ok(Some(reply))
    }

    fn address(&self, round: u64, rank: usize, piece: usize) -> String {
        format!("kvsname={} key=byway-{round}-{rank}-{piece}", self.space)
    }
}

impl KeyValueSpace for Pmi {
    fn post(&mut self, round: u64, entry: &[u8]) -> Result<(), Failure> {
        for index in 0..=entry.len() / PIECE {
            let piece = entry[index * PIECE..].iter().take(PIECE);
            let hex: String = piece.map(|byte| format!("{byte:02x}")).collect();
            // A value cannot be empty, hence the letter.
            let request = format!("cmd=put {} value=x{hex}", self.address(round, self.rank, index));
            self.ask(&request, "put_result", Instant::now() + REPLY)?;
        }
        self.send("cmd=barrier_in")
    }

    fn wait(&mut self, deadline: Instant) -> Result<bool, Failure> {
        Ok(self.receive("barrier_out", deadline)?.is_some())
    }

    fn read(&mut self, round: u64, rank: usize) -> Result<Vec<u8>, Failure> {
        let mut entry = Vec::new();
        for index in 0..2 * MAX_CLAIM / PIECE {
            let request = format!("cmd=get {}", self.address(round, rank, index));
            let reply = self.ask(&request, "get_result", Instant::now() + REPLY)?;
            let piece = field(&reply, "value").and_then(unhex).ok_or_else(|| unexpected(&reply))?;
            entry.extend_from_slice(&piece);
            if piece.len() < PIECE {
                break;
            }
        }
        Ok(entry)
    }

    /// Nothing that was put can be read before the barrier ends.
    fn absentee(&mut self, _: u64, _: usize) -> Option<usize> {
        None
    }
}

fn field<'a>(line: &'a str, name: &str) -> Option<&'a str> {
    line.split_ascii_whitespace().find_map(|word| word.strip_prefix(name)?.strip_prefix('='))
}

fn unhex(value: &str) -> Option<Vec<u8>> {
    let hex = value.strip_prefix('x')?;
    (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(hex.get(at..at + 2)?, 16).ok()).collect()
}

fn unexpected(reply: &str) -> Failure {
    let start: String = reply.trim_end().chars().take(100).collect();
    Failure::new(format!("the launcher answered {start:?}"))
}

fn closed() -> Failure {
    Failure::new("the launcher has closed its socket, as it does after MPI_Finalize")
}
