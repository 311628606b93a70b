//! Keeps a rank's children from taking its place.
//!
//! A pool's worker inherits the launcher's variables, and may run the program's first lines again. So a
//! rank binds a name in the abstract socket namespace, made of its process id and those variables, and a
//! process that starts a world looks for that name of each of its ancestors.

use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, Weak};

use byway_sys::os::{Descriptor, Lineage, Process};
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};

use super::environment::Environment;
use super::launcher::{LAUNCHERS, launcher};

/// With the launchers' ranks and sizes, these tell one job from another that it has started.
const JOB: [&str; 5] =
    ["BYWAY_RENDEZVOUS", "PMIX_NAMESPACE", "PMI_FD", "SLURM_JOB_ID", "SLURM_STEP_ID"];

/// The claim that this process's worlds share, and who made it. Nobody waits for its lock, which a
/// fork may have left taken.
static CLAIM: Mutex<Option<(Weak<Descriptor>, Lineage)>> = Mutex::new(None);

/// While it lives, no program that this process starts takes the rank in its environment.
pub(crate) struct RankClaim(#[expect(dead_code, reason = "it keeps the name")] Arc<Descriptor>);

impl RankClaim {
    /// `None` unless that is the place which the launcher has given this process.
    pub(crate) fn new(rank: usize, size: usize) -> Option<Self> {
        let env = Environment::of_process();
        if launcher(&env)?.map(|name| env.number(name).ok().flatten()) != [Some(rank), Some(size)] {
            return None;
        }
        let mut claim = CLAIM.try_lock().ok()?;
        let own = claim.as_ref().filter(|(_, maker)| maker.is_own());
        let socket = own.and_then(|(socket, _)| socket.upgrade()).or_else(|| {
            let socket = Descriptor::open(socket).ok()?;
            net::bind(&socket, &name(&env, own_process())?).ok().map(|()| Arc::new(socket))
        })?;
        *claim = Some((Arc::downgrade(&socket), Lineage::own()));
        Some(Self(socket))
    }

    /// Whether the rank in the environment is an ancestor's. A plain fork of the rank does not run the
    /// program again, so any world that it starts is deliberate.
    pub(crate) fn is_an_ancestors() -> bool {
        let env = Environment::of_process();
        let is_fork_or_rank = !CLAIM.try_lock().is_ok_and(|claim| claim.is_none());
        let Some(socket) = launcher(&env).filter(|_| !is_fork_or_rank).and_then(|_| socket().ok())
        else {
            return false;
        };
        let ancestors = std::iter::successors(own_process().parent(), |it| it.parent());
        ancestors.filter_map(|it| name(&env, it)).any(|name| net::connect(&socket, &name).is_ok())
    }
}

fn own_process() -> Process {
    Process(rustix::process::getpid().as_raw_pid())
}

fn socket() -> rustix::io::Result<OwnedFd> {
    net::socket_with(AddressFamily::UNIX, SocketType::DGRAM, SocketFlags::CLOEXEC, None)
}

fn name(env: &Environment, process: Process) -> Option<SocketAddrUnix> {
    let mut job = blake3::Hasher::new();
    // `MASTER_ADDR` and `MASTER_PORT` count only where they are the rendezvous. Otherwise a rank may set
    // them later for another library.
    let leads = env.raw("RANK").is_some() && env.raw("BYWAY_RENDEZVOUS").is_none();
    let master = ["MASTER_ADDR", "MASTER_PORT"].iter().filter(|_| leads);
    for variable in LAUNCHERS.as_flattened().iter().chain(&JOB).chain(master) {
        job.update(env.raw(variable).unwrap_or_default().as_encoded_bytes()).update(&[0]);
    }
    let name = format!("byway-rank-{}-{}", process.0, &job.finalize().to_hex()[..32]);
    SocketAddrUnix::new_abstract_name(name.as_bytes()).ok()
}
