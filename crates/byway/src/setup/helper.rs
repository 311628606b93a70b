//! The first proof between two GPUs, in processes that can be killed.
//!
//! A copy that hangs cannot be cancelled, and stops its process from ever freeing GPU memory again.
//! So each rank starts `byway prove-gpu-pair`, the two helpers form a world of their own and prove
//! `cuda-ipc`, and the ranks try it themselves only if the helpers got through. A helper talks to
//! its rank over the socket that is its standard input, and ends when that closes.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, ExitCode, Stdio};
use std::time::Duration;

use byway_causes::Cause;
use byway_proto::path::{Path, PathSet};
use byway_proto::route::{Fault, Verdict};
use serde::{Deserialize, Serialize};

use super::Doors;
use super::channel::{Channel, Stop};
use super::deadline::ROUND;
use super::trial::Trial;
use crate::clock::Instant;
use crate::error::Result;
use crate::paths::SocketWire;
use crate::report::printable_fault;
use crate::settings::{Level, MAX_TIMEOUT, Settings};
use crate::world::World;
use crate::{front, gpu};

/// How long a helper has to say that it is there.
const GREETING: Duration = Duration::from_secs(10);
/// How long it has for its verdict. Creating contexts on many GPUs at once takes seconds.
const VERDICT: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
struct Brief {
    version: String,
    rank: usize,
    uuid: [u8; 16],
    paths: PathSet,
}

/// A helper's account of `cuda-ipc`. `None` if it could not put it to the test.
type Account = Option<Result<(), Fault>>;

/// A helper process, which is killed when this is dropped.
struct Helper(Child);

impl Drop for Helper {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Starts the `byway` program that a front has named, or the one beside this executable, or else on `PATH`.
fn start() -> Option<(Helper, SocketWire)> {
    let beside = std::env::current_exe().ok().map(|own| own.with_file_name("byway"));
    let program = beside.filter(|program| program.is_file()).unwrap_or_else(|| "byway".into());
    let (near, far) = UnixStream::pair().ok()?;
    let mut command = match front::program().and_then(<[_]>::split_first) {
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
    Some((Helper(command.spawn().ok()?), SocketWire(OwnedFd::from(near).into())))
}

/// Has two helpers prove the pair of GPUs. Where they cannot run, nothing speaks against the path.
pub(super) fn prove(trial: &Trial, uuid: [u8; 16]) -> Result<Result<(), Fault>> {
    let (roster, peer) = (trial.roster, trial.peer);
    let (helper, mut wire) = start().unzip();
    // A process inside a stuck driver call can be slow to die, so the janitor waits for that.
    let _helper = helper.map(|helper| roster.janitor.adopt(helper));
    let mut channel = wire.as_mut().map(|wire| Channel {
        wire,
        closing: Some(&roster.closing),
        deadline: Some(Instant::now() + GREETING),
    });
    let brief = Brief {
        version: env!("CARGO_PKG_VERSION").into(),
        rank: usize::from(roster.rank > peer),
        uuid,
        paths: roster
            .own()
            .paths
            .without(Path::Staged)
            .without(Path::Rdma)
            .without(Path::GpuDirect),
    };
    let own: Option<Vec<u8>> = channel
        .as_mut()
        .and_then(|channel| channel.tell(&brief).and_then(|()| channel.hear()).ok());
    let (Some(theirs), Some(_), Some(channel)) = (trial.swap(&own)?, own, &mut channel) else {
        return Ok(Ok(()));
    };
    // A helper that cannot be told is found dead below.
    channel.deadline = None;
    let _ = channel.tell(&theirs);
    let work = |is_last: bool| {
        channel.deadline = Some(Instant::now() + ROUND);
        let fault = match channel.hear::<Account>() {
            Ok(None | Some(Ok(()))) => return Some(Ok(())),
            Ok(Some(Err(fault))) => in_a_helper(fault, roster.pair(peer)),
            Err(Stop::Deadline) if !is_last => return None,
            Err(Stop::Deadline) => {
                let evidence = format!("the proof's helper process did not finish in {VERDICT:?}");
                trial.here(Fault::new(Verdict::TimedOut, evidence).because(Cause::P2pSilentFailure))
            }
            Err(Stop::Hangup(_)) => {
                trial.here(Fault::new(Verdict::Failed, "the proof's helper process died"))
            }
        };
        Some(Err(fault))
    };
    Ok(trial.agree_within(VERDICT, work)?.map(drop))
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

/// The body of `byway prove-gpu-pair`.
pub fn serve_gpu_proof() -> ExitCode {
    let Ok(socket) = std::io::stdin().as_fd().try_clone_to_owned() else {
        return ExitCode::FAILURE;
    };
    let mut wire = SocketWire(socket.into());
    let mut channel = Channel { wire: &mut wire, closing: None, deadline: None };
    let Some((world, uuid)) = join(&mut channel) else {
        eprintln!(
            "byway: prove-gpu-pair is for the library's own use; `byway doctor` is the command to run"
        );
        return ExitCode::FAILURE;
    };
    std::thread::scope(|scope| {
        // The rank sends nothing more, so a read returns only when it has hung up or died.
        scope.spawn(|| {
            let _ = rustix::io::read(std::io::stdin(), &mut [0]);
            byway_sys::os::exit_now(0)
        });
        let _ = channel.tell(&judge(&world, uuid));
    });
    ExitCode::SUCCESS
}

fn join(channel: &mut Channel) -> Option<(World, [u8; 16])> {
    let brief: Brief = channel
        .hear()
        .ok()
        .filter(|brief: &Brief| brief.version == env!("CARGO_PKG_VERSION") && brief.rank < 2)?;
    let settings = Settings {
        paths: brief.paths,
        strict: false,
        interfaces: Default::default(),
        nics: Default::default(),
        ports: None,
        // Its rank keeps the deadline, and knows whether the other rank runs.
        timeout: MAX_TIMEOUT,
        log: Level::Off,
    };
    let mut doors = Doors::open(&settings).ok()?;
    doors.is_helper = true;
    let mut cards = [doors.card(), channel.swap(&doors.card()).ok()?];
    cards.rotate_left(brief.rank);
    Some((World::start(brief.rank, doors, &cards, settings).ok()?, brief.uuid))
}

fn judge(world: &World, uuid: [u8; 16]) -> Account {
    const UNSEEN: usize = usize::MAX;
    let find = |driver: &byway_sys::cuda::Driver| {
        (0..driver.device_count().ok()?).find(|&gpu| driver.uuid(gpu) == Ok(uuid))
    };
    let (own, mut theirs, peer) =
        ([gpu::driver().ok().and_then(find).unwrap_or(UNSEEN)], [UNSEEN], 1 - world.rank());
    world.send(&own, peer, 0).and_then(|_| world.recv(&mut theirs, peer, 0)).ok()?;
    let route = world.prove_gpus(peer, own[0], theirs[0]).ok()?;
    let Some(refusal) = route.refused.into_iter().find(|refusal| refusal.path == Path::CudaIpc)
    else {
        return Some(Ok(()));
    };
    let fault = Fault::new(refusal.verdict, refusal.evidence)
        .because(refusal.cause.and_then(Cause::from_id));
    // A helper needs a context of its own, for which a GPU may have no room or no leave.
    let tested = route.devices != [None, None] && fault.cause != Some(Cause::GpuOutOfMemory);
    tested.then_some(Err(fault))
}
