//! The exchange of two ranks of one host over their Unix socket, which ends with their wires proved.

use std::time::Duration;

use byway_base::alloc::with_room;
use byway_base::error::{Error, Result};
use byway_proto::route::Fault;
use byway_sys::os::{self, Descriptor};
use rustix::event::PollFlags;

use super::Setup;
use super::socket::SetupSocket;
use crate::fault::os_fault;
use crate::paths::Path;
use crate::paths::segment::{Segment, Segments};
use crate::paths::shm::ShmWire;
use crate::paths::tcp::TcpLink;
use crate::proof::{ByteStream, HOST_DEADLINE, HOST_LARGE, Proof, StreamCarrier, weigh};
use crate::route::Ranking;

type Shm = (ShmWire, Segments);

/// Returns how `shm` and `tcp` fared, and each of them that was proved.
pub(super) fn prove(
    setup: &Setup,
    peer: usize,
    unix: &Descriptor,
    tcp: Result<TcpLink, Fault>,
) -> Result<(Ranking, Option<Shm>, Option<TcpLink>)> {
    let (table, closing) = (&setup.table, Some(&setup.closing));
    let control = SetupSocket::new(unix, closing);
    let ranks = [table.rank(), peer].map(|rank| table.shown(rank));
    let exchange = |said: &[u8]| {
        control.tell(said).and_then(|()| control.hear()).map_err(|_| broke_off(ranks[1]))
    };
    let proof = Proof::new(&exchange, ranks, table.leads(peer));
    let mut shm = match table.excluded(peer, Path::Shm) {
        Some(fault) => Err(fault),
        None => share_memory(proof, unix, control)?,
    };
    let tcp = agree_on(proof, tcp)?;
    let mut socket =
        tcp.as_ref().map(|link| SetupSocket::new(&link.socket, closing)).map_err(Fault::clone);
    let mut time = |which: usize| {
        let stream: Result<&mut dyn ByteStream, _> = match which {
            0 => shm.as_mut().map(|(wire, _)| wire as _),
            _ => socket.as_mut().map(|socket| socket as _),
        };
        let prove =
            |stream| proof.prove(&mut StreamCarrier::new(stream), HOST_LARGE, HOST_DEADLINE);
        stream.map_or_else(|fault| Ok(Err(fault.clone())), prove)
    };
    let (paths, outcomes, mut ranking) =
        ([Path::Shm, Path::Tcp], [time(0)?, time(1)?], Ranking::default());
    paths.iter().zip(&outcomes).for_each(|(&path, it)| ranking.record(path, it.clone().map(drop)));
    if let [Ok(best), Ok(next)] = outcomes {
        ranking.record_timing(paths, weigh([best, next], time)?);
    }
    let shm = shm.ok().filter(|_| ranking.proved().contains(&Path::Shm));
    Ok((ranking, shm, tcp.ok()))
}

/// Keeps this rank's value only if the same step went well on both ranks.
fn agree_on<T>(proof: Proof, own: Result<T, Fault>) -> Result<Result<T, Fault>> {
    Ok(proof.agree(own.as_ref().map(drop).map_err(Fault::clone))?.and(own))
}

fn broke_off(peer: usize) -> Error {
    Error::peer_gone(peer, "it died, exited or ran out of memory while the pair was connecting")
}

/// Each rank makes the segment that it reads, and maps the one that the peer made.
fn share_memory(
    proof: Proof,
    unix: &Descriptor,
    control: SetupSocket,
) -> Result<Result<Shm, Fault>> {
    let (here, lacking) =
        (|error| proof.here(os_fault(error)), |lack| proof.here(Fault::from(lack)));
    let broke_off = |_| broke_off(proof.ranks()[1]);
    let doorbell =
        Descriptor::open(|| rustix::io::fcntl_dupfd_cloexec(unix, 0)).map_err(os::Error::of("dup"));
    let create = || doorbell.and_then(|doorbell| Ok((Segment::create()?, doorbell))).map_err(here);
    let made = with_room(Segment::LEN, create).map_err(lacking).flatten();
    let ((inbound, file), doorbell) = match agree_on(proof, made)? {
        Ok(made) => made,
        Err(fault) => return Ok(Err(fault)),
    };
    let given = Segment::give(&doorbell, &file).map_err(here);
    if given.is_err() {
        // The peer is waiting for the byte that the descriptor would have come with.
        control.write_all(&[0]).map_err(broke_off)?;
    }
    while !control.poll(PollFlags::IN, Duration::MAX).map_err(broke_off)? {}
    let taken = match with_room(Segment::LEN, || Segment::take(&doorbell)) {
        Ok(taken) => taken.map_err(here),
        Err(lack) => {
            control.read_exact(&mut [0]).map(|()| Err(lacking(lack))).map_err(broke_off)?
        }
    };
    Ok(agree_on(proof, given.and(taken))?.map(|outbound| {
        let segments = Segments { inbound, outbound };
        (ShmWire::new(&segments, doorbell), segments)
    }))
}
