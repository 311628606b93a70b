//! From a pair's sockets to its connection, and on to its host route.

use byway_base::error::{Error, Result};
use byway_causes::Cause;
use byway_proto::route::{Fault, Memory, Sites, Verdict};
use byway_sys::os::{Descriptor, Process};

use super::movers::{RouteProof, movers_of};
use super::{Setup, wires};
use crate::connection::{Connection, Wire};
use crate::fault::unix_peer;
use crate::paths::segment::Segments;
use crate::paths::tcp::{TcpLink, TcpWire};
use crate::paths::{PairConfig, Path, PathSet};
use crate::route::Ranking;
use crate::worker::Command;

pub(super) fn prove_nearby(
    setup: &Setup,
    peer: usize,
    unix: Descriptor,
    tcp: Result<TcpLink, Fault>,
) -> Result<()> {
    let outside = || {
        Fault::new(Verdict::Failed, "SO_PEERCRED gave no pid for the peer")
            .because(Cause::NamespaceIsolation)
    };
    let process = unix_peer(&unix).and_then(|process| process.ok_or_else(outside));
    let process = process.map_err(|fault| fault.on_rank(setup.table.shown(setup.table.rank())));
    let (ranking, shm, tcp) = wires::prove(setup, peer, &unix, tcp)?;
    drop(unix);
    let (shm, segments) = shm.unzip();
    let wire = match (ranking.wire(), shm, tcp) {
        (Some(Path::Shm), Some(wire), _) => Wire::Shm(wire),
        (Some(Path::Tcp), _, Some(link)) => tcp_wire(setup, peer, link)?,
        _ => return Err(refuse(setup, peer, ranking, process.err())),
    };
    connect(setup, peer, wire, segments, process)?;
    RouteProof::new(setup, peer, Sites::HOST, 0).prove_host(ranking)
}

/// For a pair that has no Unix socket, because it is `apart`. Returns the refusal of `shm`.
pub(super) fn connect_apart(
    setup: &Setup,
    peer: usize,
    apart: Fault,
    tcp: Result<TcpLink, Fault>,
) -> Result<Fault> {
    let no_shm = setup.table.excluded(peer, Path::Shm).unwrap_or(apart.clone());
    match tcp {
        Ok(link) => {
            connect(setup, peer, tcp_wire(setup, peer, link)?, None, Err(apart)).map(|()| no_shm)
        }
        Err(no_tcp) => {
            let mut ranking = Ranking::default();
            ranking.record(Path::Shm, Err(no_shm));
            ranking.record(Path::Tcp, Err(no_tcp));
            Err(refuse(setup, peer, ranking, Some(apart)))
        }
    }
}

pub(super) fn prove_apart(setup: &Setup, peer: usize, no_shm: Fault) -> Result<()> {
    let (route, mut ranking) = (RouteProof::new(setup, peer, Sites::HOST, 0), Ranking::default());
    ranking.record(Path::Tcp, Ok(()));
    ranking.record(Path::Shm, route.converse(|proof| proof.agree::<()>(Err(no_shm)))?.map(drop));
    route.prove_host(ranking)
}

fn tcp_wire(setup: &Setup, peer: usize, first: TcpLink) -> Result<Wire> {
    let worker = setup.worker.clone();
    let report = move |link, event| worker.command(Command::OnLinkEvent { peer, link, event });
    let mut wire = Box::new(TcpWire::new(setup.worker.watch(peer), setup.is_polled, report));
    wire.attach(first)?;
    Ok(Wire::Tcp(wire))
}

/// Sets the route of a pair that has no wire, and returns the error of its calls.
fn refuse(setup: &Setup, peer: usize, mut ranking: Ranking, why: Option<Fault>) -> Error {
    let why = why
        .unwrap_or_else(|| Fault::new(Verdict::NotTestable, "it needs `shm` or `tcp` beside it"));
    for path in movers_of(Memory::Host) {
        let lacks = |needed| Fault::new(Verdict::Absent, format!("it needs `{needed}` beside it"));
        let why = path.provider().needs.map_or_else(|| why.clone(), lacks);
        ranking.record(path, Err(setup.table.excluded(peer, path).unwrap_or(why)));
    }
    setup.handler.with_pair(peer, |pair| {
        pair.set_route(Sites::HOST, ranking);
        pair.route(Sites::HOST).expect("it has just been set").obstacle(false)
    })
}

/// Opens the pair's movers, and gives them to its owner with the wire.
fn connect(
    setup: &Setup,
    peer: usize,
    wire: Wire,
    segments: Option<Segments>,
    process: Result<Process, Fault>,
) -> Result<()> {
    let Setup { table, worker, handler, .. } = setup;
    let (own, theirs, leads) = (table.own(), table.get(peer), table.leads(peer));
    let (same_process, copies) = (own.process == theirs.process, worker.copies().clone());
    let config = PairConfig { leads, same_process, process, copies, nonce: theirs.nonce, segments };
    let paths =
        PathSet::all().iter().filter(|&path| table.excluded(peer, path).is_none()).collect();
    let connection = Connection::new(wire, config, paths, table.shown(table.rank()));
    let (is_strict, warns) = (own.strict || theirs.strict, leads || !table.same_host(peer));
    handler.with_pair(peer, |pair| pair.connect(connection, is_strict, warns))
}
