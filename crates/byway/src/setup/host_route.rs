//! From a pair's connections to its host route.

use byway_causes::Cause;
use byway_proto::path::{Memory, Path, facts};
use byway_proto::route::{Fault, Ranking, Sites, Verdict};
use byway_sys::os::{Descriptor, Process};

use super::channel::Stop;
use super::connect::Sockets;
use super::rails::{self, Load};
use super::slowness::weigh;
use super::specimen::Specimen;
use super::talks::Talks;
use super::trial::{Outcome, Trial};
use super::{Crew, Roster};
use crate::engine::{Joined, Order, Shared};
use crate::error::{Error, ErrorKind, Result};
use crate::memory::zeroed;
use crate::paths::shm::Segments;
use crate::paths::tcp::{self, Connection};
use crate::paths::{self, Hangup, Mover, Pair, Streamed, Wire};

/// A host proof's large size.
pub(super) const LARGE: usize = 320 << 10;

/// Has a pair's host route proved. If it has only TCP the engine gets the wire before this returns,
/// so that further links can be attached.
pub(super) fn begin(crew: &mut Crew, peer: usize, Sockets { unix, tcp }: Sockets) {
    let (roster, shared) = (crew.roster(), crew.shared());
    let apart = match unix {
        Ok(unix) => {
            let prove = move |roster: &_, shared: &_| prove_nearby(roster, shared, peer, unix, tcp);
            return crew.start(peer, Sites::HOST, prove);
        }
        Err(fault) => fault,
    };
    let no_shm = roster.excluded(peer, Path::Shm).unwrap_or(apart.clone());
    let mut ranking = Ranking::default();
    ranking.record(Path::Tcp, tcp.as_ref().map(drop).map_err(Fault::clone));
    let joined = match tcp {
        Ok(tcp) => braid(roster, shared, peer, tcp)
            .and_then(|wire| join(roster, shared, peer, (Path::Tcp, wire), None, Err(apart))),
        Err(_) => {
            ranking.record(Path::Shm, Err(no_shm.clone()));
            Err(refuse(roster, shared, peer, ranking.clone(), Some(apart)))
        }
    };
    if let Err(error) = joined {
        return shared.lock().abandon_proof(peer, Sites::HOST, error);
    }
    crew.start(peer, Sites::HOST, move |roster, shared| {
        let trial = Trial::new(roster, shared, peer, Sites::HOST);
        ranking.record(Path::Shm, trial.agree::<()>(Err(no_shm))?.map(drop));
        prove_movers(trial, Path::Tcp, ranking)
    });
}

fn prove_nearby(
    roster: &Roster,
    shared: &Shared,
    peer: usize,
    unix: Descriptor,
    tcp: Result<Connection, Fault>,
) -> Result<()> {
    let outside = || {
        Fault::new(Verdict::Failed, "SO_PEERCRED gave no pid for the peer")
            .because(Cause::NamespaceIsolation)
    };
    let process = paths::unix_peer(&unix).and_then(|process| process.ok_or_else(outside));
    let process = process.map_err(|fault| fault.on_rank(roster.rank));
    let (ranking, shm, tcp) = Talks::hold(roster, peer, unix, tcp).map_err(|stop| match stop {
        Stop::Hangup(Hangup::Closed) | Stop::Deadline => Error::peer_gone(
            peer,
            "it died, exited or ran out of memory while the pair was connecting",
        ),
        Stop::Hangup(hangup) => {
            Error::peer_gone(peer, format_args!("while the pair was connecting, {hangup}"))
        }
    })?;
    let (shm, segments) = shm.unzip();
    let (path, wire) = match (ranking.wire(), shm, tcp) {
        (Some(Path::Shm), Some(wire), _) => (Path::Shm, wire),
        (Some(Path::Tcp), _, Some(tcp)) => (Path::Tcp, braid(roster, shared, peer, tcp)?),
        _ => return Err(refuse(roster, shared, peer, ranking, process.err())),
    };
    join(roster, shared, peer, (path, wire), segments, process)?;
    prove_movers(Trial::new(roster, shared, peer, Sites::HOST), path, ranking)
}

/// The `tcp` wire over a first link.
fn braid(
    roster: &Roster,
    shared: &Shared,
    peer: usize,
    first: Connection,
) -> Result<Box<dyn Wire>> {
    let orders = roster.orders.clone();
    let mut wire = tcp::open(shared.watch(peer), move |link, mishap| {
        orders.give(Order::Mishap { peer, link, mishap })
    });
    wire.attach(first)?;
    Ok(wire)
}

fn host_movers() -> impl Iterator<Item = Path> {
    paths::MOVERS
        .into_iter()
        .map(|(path, _)| path)
        .filter(|&path| facts(path).memory == Memory::Host)
}

/// Sets the route of a pair that has no wire, and returns the error of its calls.
fn refuse(
    roster: &Roster,
    shared: &Shared,
    peer: usize,
    mut ranking: Ranking,
    why: Option<Fault>,
) -> Error {
    let why = why
        .unwrap_or_else(|| Fault::new(Verdict::NotTestable, "it needs `shm` or `tcp` beside it"));
    for path in host_movers() {
        let why = match path {
            Path::Rdma => Fault::new(Verdict::Absent, "it needs `tcp` beside it"),
            _ => why.clone(),
        };
        ranking.record(path, Err(roster.excluded(peer, path).unwrap_or(why)));
    }
    let mut engine = shared.lock();
    engine.set_route(peer, Sites::HOST, ranking);
    engine.route(peer, Sites::HOST).expect("it has just been set").obstacle(false)
}

/// Opens the pair's movers, and gives them to the engine with the wire.
fn join(
    roster: &Roster,
    shared: &Shared,
    peer: usize,
    wire: (Path, Box<dyn Wire>),
    segments: Option<Segments>,
    process: Result<Process, Fault>,
) -> Result<()> {
    let pair = Pair {
        leads: roster.rank < peer,
        same_process: roster.same_process(peer),
        process,
        nonce: roster.cards[peer].nonce,
        segments,
        janitor: roster.janitor.clone(),
    };
    let mut movers: Vec<(Path, Box<dyn Mover>)> = vec![(wire.0, Box::new(Streamed::default()))];
    let mut unopened = Vec::new();
    for (path, open) in
        paths::MOVERS.into_iter().filter(|&(path, _)| roster.excluded(peer, path).is_none())
    {
        match open(&pair) {
            Ok(mover) => movers.push((path, mover)),
            Err(fault) if pair.process.is_err() && facts(path).memory == Memory::Host => {
                unopened.push((path, fault))
            }
            Err(fault) => unopened.push((path, fault.on_rank(roster.rank))),
        }
    }
    let (same_host, strict) =
        (roster.same_host(peer), roster.own().strict || roster.cards[peer].strict);
    let Pair { segments, janitor, .. } = pair;
    let joined = Joined { wire, movers, unopened, segments, janitor, same_host, strict };
    shared.lock().join(peer, joined)
}

/// Proves the host movers through the engine, and sets the route.
fn prove_movers(mut trial: Trial, wire_path: Path, mut ranking: Ranking) -> Result<()> {
    let (shared, peer) = (trial.shared, trial.peer);
    for path in host_movers() {
        // A proof is too short to show that RDMA spares the CPU, so it is never weighed.
        if path == Path::Rdma {
            ranking.record(path, prove_rdma(&mut trial)?.map(drop));
            continue;
        } else if let Err(fault) = trial.admit(path)? {
            ranking.record(path, Err(fault));
            continue;
        }
        let mut specimens = specimens();
        let outcome = trial.prove(path, &mut specimens, LARGE)?;
        ranking.record(path, outcome.clone().map(drop));
        let Ok(time) = outcome else { continue };
        match trial.time(wire_path, &mut specimens, LARGE)? {
            Ok(next) => weigh(&mut ranking, (path, time), (wire_path, next), |path| {
                trial.time(path, &mut specimens, LARGE)
            })?,
            Err(fault) => ranking.record(wire_path, Err(fault)),
        }
    }
    if ranking.wire() != Some(wire_path) {
        let fault = &ranking
            .refused()
            .iter()
            .find(|(path, _)| *path == wire_path)
            .expect("only a refusal changes the wire")
            .1;
        let text = format!(
            "`{wire_path}` to rank {peer} passed its proof and then failed: {}",
            fault.evidence
        );
        return Err(Error::new(ErrorKind::NoPath, text));
    }
    shared.lock().set_route(peer, Sites::HOST, ranking);
    Ok(())
}

pub(super) fn prove_again(
    mut trial: Trial,
    paths: impl Iterator<Item = Path>,
) -> Result<Vec<(Path, Outcome)>> {
    let prove = |path| match path {
        Path::Rdma => Ok((path, prove_rdma(&mut trial)?)),
        _ => Ok((path, trial.prove(path, &mut specimens(), LARGE)?)),
    };
    paths.map(prove).collect()
}

fn prove_rdma(trial: &mut Trial) -> Result<Outcome> {
    rails::prove(trial, Path::Rdma, None, Load { specimens: &mut specimens, large: LARGE })
}

fn specimens() -> Result<[Specimen; 2], Fault> {
    Ok([Specimen::Host(zeroed(LARGE)?, None), Specimen::Host(zeroed(LARGE)?, None)])
}
