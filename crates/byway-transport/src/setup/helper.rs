//! The first proof between two GPUs, in processes that can be killed.
//!
//! A copy that hangs cannot be cancelled, and stops its process from ever freeing GPU memory again.
//! So each rank starts `byway prove-gpu-pair`, the two helpers form a world of their own and prove
//! the path, and the ranks try it themselves only if the helpers got through. A helper talks to
//! its rank over the socket that is its standard input, and ends when that closes.

use std::ffi::OsString;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;
use std::time::Duration;

use byway_base::error::Result;
use byway_base::text::printable_fault;
use byway_causes::Cause;
use byway_proto::route::{Fault, Memory, Verdict};
use byway_sys::os::Descriptor;
use serde::{Deserialize, Serialize};

use super::Setup;
use super::socket::SetupSocket;
use crate::memory::Deferred;
use crate::paths::{Access, Path, PathSet};
use crate::proof::{Proof, ROUND, decode, encode};

/// How long a helper has to say that it is there.
const GREETING: Duration = Duration::from_secs(10);
/// How long it has for its verdict. Creating contexts on many GPUs at once takes seconds.
const VERDICT: Duration = Duration::from_secs(60);

static PROGRAM: OnceLock<Vec<OsString>> = OnceLock::new();

/// Gives the command that runs the `byway` program, where that is no file of its own.
pub fn set_program(command: Vec<OsString>) {
    PROGRAM.get_or_init(|| command);
}

/// What [`set_program`] was first given.
pub fn program() -> Option<&'static [OsString]> {
    PROGRAM.get().map(Vec::as_slice)
}

/// What a helper is asked to do.
#[derive(Serialize, Deserialize)]
pub struct Request {
    version: String,
    /// In the helpers' world of two, with these paths.
    pub rank: usize,
    pub paths: PathSet,
    /// The path to prove, and the UUID of this end's GPU.
    pub path: Path,
    pub gpu: [u8; 16],
}

/// A helper's account of the path. `None` if it could not put it to the test.
pub type Report = Option<Result<(), Fault>>;

/// A helper's connection to its rank.
pub struct Rank(Descriptor);

impl Rank {
    /// `None` unless a rank of this version has started this process.
    pub fn of_stdin() -> Option<(Self, Request)> {
        let rank = Self(std::io::stdin().as_fd().try_clone_to_owned().ok()?.into());
        let request: Request = decode(&SetupSocket::new(&rank.0, None).hear().ok()?).ok()?;
        (request.version == env!("CARGO_PKG_VERSION") && request.rank < 2)
            .then_some((rank, request))
    }

    /// Trades this helper's address for the other's.
    pub fn swap_addresses(&self, own: &[u8]) -> Option<Vec<u8>> {
        let socket = SetupSocket::new(&self.0, None);
        socket.tell(own).and_then(|()| socket.hear()).ok()
    }

    pub fn report(&self, report: &Report) {
        let _ = SetupSocket::new(&self.0, None).tell(&encode(report));
    }
}

/// A helper process, which is killed when this is dropped.
struct Helper(Child);

impl Drop for Helper {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Starts the `byway` program that a front has named, or the one beside this executable, or else on `PATH`.
fn start() -> Option<(Helper, Descriptor)> {
    let beside = std::env::current_exe().ok().map(|own| own.with_file_name("byway"));
    let program = beside.filter(|program| program.is_file()).unwrap_or_else(|| "byway".into());
    let (near, far) = UnixStream::pair().ok()?;
    let mut command = match self::program().and_then(<[_]>::split_first) {
        Some((interpreter, arguments)) => {
            let mut command = Command::new(interpreter);
            command.args(arguments);
            command
        }
        None => Command::new(program),
    };
    command
        .arg("prove-gpu-pair")
        .stdin(OwnedFd::from(far))
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    Some((Helper(command.spawn().ok()?), OwnedFd::from(near).into()))
}

/// Has two helpers prove the pair of GPUs. Where they cannot run, nothing speaks against the path.
pub(super) fn prove(
    setup: &Setup,
    proof: Proof,
    path: Path,
    gpu: [u8; 16],
) -> Result<Result<(), Fault>> {
    let (helper, socket) = start().unzip();
    // A process inside a stuck driver call can be slow to die.
    let _helper = helper.map(Deferred::new);
    let socket = socket.as_ref().map(|socket| SetupSocket::new(socket, Some(&setup.closing)));
    let is_needed = |it: &Path| {
        *it == path || (it.provider().memory == Memory::Host && it.provider().access != Access::Nic)
    };
    let paths = setup.table.own().paths.iter().filter(is_needed).collect();
    let request = Request {
        version: env!("CARGO_PKG_VERSION").into(),
        rank: (!proof.leads()).into(),
        paths,
        path,
        gpu,
    };
    let greeted =
        socket.filter(|it| it.tell(&encode(&request)).is_ok() && it.has_news_within(GREETING));
    let own = greeted.and_then(|socket| socket.hear().ok());
    let (Some(theirs), Some(_), Some(socket)) = (proof.swap(&own)?, own, socket) else {
        return Ok(Ok(()));
    };
    // A helper that cannot be told is found dead below.
    let _ = socket.tell(&theirs);
    let work = |is_last: bool| {
        if !socket.has_news_within(ROUND) {
            let evidence = format!("the proof's helper process did not finish in {VERDICT:?}");
            let fault = Fault::new(Verdict::TimedOut, evidence).because(Cause::P2pSilentFailure);
            return is_last.then(|| Err(proof.here(fault)));
        }
        Some(match socket.hear().ok().and_then(|it| decode::<Report>(&it).ok()) {
            Some(report) => report
                .unwrap_or(Ok(()))
                .map_err(|it| in_a_helper(it, setup.table.pair(proof.ranks()[1]))),
            None => Err(proof.here(Fault::new(Verdict::Failed, "the proof's helper process died"))),
        })
    };
    Ok(proof.agree_within(VERDICT, work)?.map(drop))
}

/// Says which of the two `ranks` had the helper that saw a fault.
fn in_a_helper(fault: Fault, ranks: [usize; 2]) -> Fault {
    let evidence = match fault.evidence.rsplit_once(" on rank ") {
        Some((what, side)) => {
            format!("{what} in rank {}'s helper process", ranks[usize::from(side != "0")])
        }
        None => fault.evidence,
    };
    printable_fault(Fault { evidence, ..fault })
}
