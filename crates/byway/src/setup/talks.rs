//! The talks of two ranks of one host over their Unix socket, which end with their wires proved.

use byway_proto::path::Path;
use byway_proto::route::{Fault, Ranking, Verdict};
use byway_sys::os::{self, Descriptor};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Roster;
use super::channel::{Channel, Progress, Stop};
use super::deadline::{ROUND, within};
use super::host_route::LARGE;
use super::slowness::weigh;
use super::specimen;
use super::trial::{HOST_DEADLINE, Outcome, SMALL};
use crate::clock::Instant;
use crate::memory::{with_room, zeroed};
use crate::paths::shm::{self, Segment, Segments};
use crate::paths::tcp::Connection;
use crate::paths::{SocketWire, Wire, os_fault};

type Shm = (Box<dyn Wire>, Segments);

pub(super) struct Talks<'a> {
    roster: &'a Roster,
    peer: usize,
    unix: SocketWire,
}

impl<'a> Talks<'a> {
    /// Returns how `shm` and `tcp` fared, and each of them that was proved.
    pub(super) fn hold(
        roster: &'a Roster,
        peer: usize,
        unix: Descriptor,
        tcp: Result<Connection, Fault>,
    ) -> Result<(Ranking, Option<Shm>, Option<Connection>), Stop> {
        let mut talks = Self { roster, peer, unix: SocketWire(unix) };
        let mut shm = match roster.excluded(peer, Path::Shm) {
            Some(fault) => Err(fault),
            None => talks.share_memory()?,
        };
        let connected = talks.agree(tcp.as_ref().map(drop).map_err(Fault::clone))?;
        let mut tcp = connected.and(tcp).map(|it| (SocketWire(it.socket), it.number, it.address));
        let mut time = |path| match (path, &mut shm, &mut tcp) {
            (Path::Shm, Ok((wire, _)), _) => talks.time(&mut **wire),
            (Path::Shm, Err(fault), _) | (_, _, Err(fault)) => Ok(Err(fault.clone())),
            (_, _, Ok((wire, ..))) => talks.time(wire),
        };
        let (shm_time, tcp_time) = (time(Path::Shm)?, time(Path::Tcp)?);
        let mut ranking = Ranking::default();
        ranking.record(Path::Shm, shm_time.clone().map(drop));
        ranking.record(Path::Tcp, tcp_time.clone().map(drop));
        if let (Ok(best), Ok(next)) = (shm_time, tcp_time) {
            weigh(&mut ranking, (Path::Shm, best), (Path::Tcp, next), time)?;
        }
        let shm = shm.ok().filter(|_| ranking.proved().contains(&Path::Shm));
        let tcp =
            tcp.ok().map(|(wire, number, address)| Connection { socket: wire.0, number, address });
        Ok((ranking, shm, tcp))
    }

    fn control(&mut self) -> Channel<'_> {
        Channel { wire: &mut self.unix, closing: Some(&self.roster.closing), deadline: None }
    }

    /// Swaps outcomes.
    fn agree<T: Serialize + DeserializeOwned>(
        &mut self,
        own: Result<T, Fault>,
    ) -> Result<Result<[T; 2], Fault>, Stop> {
        let theirs = self.control().swap(&own)?;
        Ok(self.roster.merge(self.peer, own, theirs))
    }

    /// Each rank makes the segment that it reads, and maps the one that the peer made.
    fn share_memory(&mut self) -> Result<Result<Shm, Fault>, Stop> {
        let rank = self.roster.rank;
        let here = |error: os::Error| os_fault(error).on_rank(rank);
        let lacking = |lack| Fault::from(lack).on_rank(rank);
        let doorbell = Descriptor::open(|| rustix::io::fcntl_dupfd_cloexec(&self.unix.0, 0));
        let doorbell = doorbell.map_err(os::Error::of("dup"));
        let create =
            || doorbell.and_then(|doorbell| Ok((Segment::create()?, doorbell))).map_err(here);
        let made = with_room(Segment::LEN, create).map_err(lacking).flatten();
        let agreed = self.agree(made.as_ref().map(drop).map_err(Fault::clone))?;
        let ((inbound, file), doorbell) = match agreed.and(made) {
            Ok(made) => made,
            Err(fault) => return Ok(Err(fault)),
        };
        let given = Segment::give(&doorbell, &file).map_err(here);
        let mut control = self.control();
        if given.is_err() {
            // The peer is waiting for the byte that the descriptor would have come with.
            control.pump(&[0], &mut [])?;
        }
        let taken = loop {
            match with_room(Segment::LEN, || Segment::take(&doorbell)) {
                Ok(Err(error)) if error.errno == rustix::io::Errno::AGAIN => {
                    control.wait(true, false)?
                }
                Ok(taken) => break taken.map_err(here),
                Err(lack) => break control.pump(&[], &mut [0]).map(|()| Err(lacking(lack)))?,
            }
        };
        let outbound = given.and(taken);
        let agreed = self.agree(outbound.as_ref().map(drop).map_err(Fault::clone))?;
        Ok(agreed.and(outbound).map(|outbound| {
            let segments = Segments { inbound, outbound };
            (shm::open(&segments, doorbell), segments)
        }))
    }

    /// Passes a small and a large pattern each way over a wire.
    fn time(&mut self, wire: &mut dyn Wire) -> Result<Outcome, Stop> {
        let seed = fastrand::u64(..);
        let roster = self.roster;
        let buffers = zeroed(2 * LARGE).map_err(|lack| Fault::from(lack).on_rank(roster.rank));
        let seeds = self.agree(buffers.as_ref().map(|_| seed).map_err(Fault::clone))?;
        let (expected, mut buffers) = match (seeds, buffers) {
            (Ok([_, expected]), Ok(buffers)) => (expected, buffers),
            (Err(fault), _) | (_, Err(fault)) => return Ok(Err(fault)),
        };
        let (sent, arrived) = buffers.split_at_mut(LARGE);
        fastrand::Rng::with_seed(seed).fill(sent);
        let mut progress = Progress::default();
        let work = |is_last: bool| {
            let (closing, deadline) = (Some(&roster.closing), Some(Instant::now() + ROUND));
            let mut channel = Channel { wire: &mut *wire, closing, deadline };
            let mut pass = |len| channel.resume(&sent[..len], &mut arrived[..len], &mut progress);
            let own = match pass(SMALL).and_then(|_| pass(LARGE)) {
                Ok(time) => specimen::compare(expected, arrived).map(|()| time),
                Err(Stop::Hangup(hangup)) => Err(Fault::new(Verdict::Failed, hangup.to_string())),
                Err(Stop::Deadline) if !is_last => return None,
                Err(Stop::Deadline) => Err(Fault::new(
                    Verdict::TimedOut,
                    format!("{LARGE} bytes did not pass in {HOST_DEADLINE:?}"),
                )),
            };
            Some(own.map_err(|fault| fault.on_rank(roster.rank)))
        };
        let [own, theirs] = within(HOST_DEADLINE, work, |own| self.control().swap(own))?;
        Ok(roster.merge(self.peer, own, theirs).map(|[own, theirs]| own.max(theirs)))
    }
}
