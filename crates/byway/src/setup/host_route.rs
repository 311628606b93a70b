//! From a pair's sockets to its host route.

use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use byway_causes::Cause;
use byway_proto::path::{Memory, Path, facts};
use byway_proto::route::{Fault, Ranking, Sites, Verdict};
use byway_sys::os;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Roster;
use super::channel::{Channel, Stop};
use super::connector::Sockets;
use super::slowness::weigh;
use super::specimen::{self, Specimen};
use super::trial::{Outcome, SMALL, Trial};
use crate::engine::{Joined, Shared};
use crate::error::{Error, ErrorKind, Result};
use crate::paths::shm::{self, Segment, Segments};
use crate::paths::{self, Hangup, Mover, Pair, SocketWire, Streamed, Wire, os_fault, tcp};

/// A host proof's large size.
const LARGE: usize = 320 << 10;
const DEADLINE: Duration = Duration::from_secs(30);

pub(super) fn prove(roster: &Roster, shared: &Shared, peer: usize, sockets: Sockets) -> Result<()> {
    let Sockets { unix, tcp, vacant } = sockets;
    let process = unix.as_ref().map_err(Fault::clone).and_then(|socket| {
        let outside = || {
            Fault::new(Verdict::Failed, "SO_PEERCRED gave no pid for the peer")
                .because(Cause::NamespaceIsolation)
        };
        paths::unix_peer(socket)
            .and_then(|process| process.ok_or_else(outside))
            .map_err(|fault| fault.on_rank(roster.rank))
    });
    let mut talks = Talks {
        roster,
        peer,
        unix: unix.map(|socket| SocketWire::new(socket, 0)),
        tcp: tcp.and_then(tcp::open),
        ranking: Ranking::default(),
    };
    let connected = talks.unix.is_ok() || talks.tcp.is_ok();
    if !connected && vacant && talks.was_dialled() {
        return Err(Error::peer_gone(peer, "it died or exited, and no longer accepts connections"));
    }
    let wire = talks.prove_wires().map_err(|stop| match stop {
        Stop::Hangup(Hangup::Closed) => {
            Error::peer_gone(peer, "it died or exited while the pair was connecting")
        }
        Stop::Hangup(hangup) => {
            Error::peer_gone(peer, format_args!("while the pair was connecting, {hangup}"))
        }
        Stop::Deadline => Error::peer_gone(peer, "its only connection carried no data"),
    })?;
    let mut ranking = talks.ranking;
    let host_movers = paths::MOVERS
        .iter()
        .map(|(path, _)| *path)
        .filter(|&path| facts(path).memory == Memory::Host);
    let Some((wire, segments)) = wire else {
        let untested = || {
            process.clone().err().unwrap_or_else(|| {
                Fault::new(Verdict::NotTestable, "it needs `shm` or `tcp` beside it")
            })
        };
        host_movers.for_each(|path| {
            ranking.record(path, Err(roster.excluded(peer, path).unwrap_or_else(untested)))
        });
        let mut engine = shared.lock();
        engine.set_route(peer, Sites::HOST, ranking);
        return Err(engine.route(peer, Sites::HOST).expect("it has just been set").obstacle(false));
    };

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
    let (wire_path, strict) = (wire.0, roster.own().strict || roster.cards[peer].strict);
    shared.lock().join(
        peer,
        Joined {
            wire,
            movers,
            unopened,
            segments: pair.segments,
            same_host: roster.same_host(peer),
            strict,
        },
    )?;

    let mut trial = Trial::new(roster, shared, peer, Sites::HOST, DEADLINE);
    for path in host_movers {
        if let Err(fault) = trial.admit(path)? {
            ranking.record(path, Err(fault));
            continue;
        }
        let mut specimens = Ok([(); 2].map(|()| Specimen::Host(vec![0; LARGE], None)));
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

type Shm = (Box<dyn Wire>, Segments);
/// The wire that a pair will use, and the memory that it shares.
type Chosen = ((Path, Box<dyn Wire>), Option<Segments>);

/// The talks between two ranks before either has a proved wire. They are held over the Unix socket
/// if there is one, else over TCP.
struct Talks<'a> {
    roster: &'a Roster,
    peer: usize,
    unix: Result<SocketWire, Fault>,
    tcp: Result<Box<dyn Wire>, Fault>,
    ranking: Ranking,
}

impl Talks<'_> {
    /// Whether any medium was open to the pair at all.
    fn was_dialled(&self) -> bool {
        let cards = self.roster.pair(self.peer).map(|rank| &self.roster.cards[rank]);
        cards.iter().all(|card| card.unix.is_ok()) || cards.iter().all(|card| card.tcp.is_ok())
    }

    fn control(&mut self) -> Option<Channel<'_>> {
        let wire: &mut dyn Wire = match (&mut self.unix, &mut self.tcp) {
            (Ok(unix), _) => unix,
            (_, Ok(tcp)) => &mut **tcp,
            _ => return None,
        };
        Some(Channel { wire, closing: Some(&self.roster.closing), deadline: None })
    }

    /// Swaps outcomes. With nothing to talk over, a rank has only its own fault to go by.
    fn agree<T: Serialize + DeserializeOwned + Clone>(
        &mut self,
        own: Result<T, Fault>,
    ) -> Result<Result<[T; 2], Fault>, Stop> {
        let theirs =
            self.control().map_or_else(|| Ok(own.clone()), |mut control| control.swap(&own))?;
        Ok(self.roster.merge(self.peer, own, theirs))
    }

    fn prove_wires(&mut self) -> Result<Option<Chosen>, Stop> {
        let mut shm = match self.roster.excluded(self.peer, Path::Shm) {
            Some(fault) => Err(fault),
            None => self.share_memory()?,
        };
        let shm_time = match &mut shm {
            Ok((wire, _)) => self.time(Some(&mut **wire))?,
            Err(fault) => Err(fault.clone()),
        };
        let connected = self.tcp.as_ref().map(drop).map_err(Fault::clone);
        let tcp_time = match self.agree(connected)? {
            Ok(_) => self.time(None)?,
            Err(fault) => Err(fault),
        };
        self.ranking.record(Path::Shm, shm_time.clone().map(drop));
        self.ranking.record(Path::Tcp, tcp_time.clone().map(drop));
        if let (Ok(time), Ok(next), Ok((wire, _))) = (shm_time, tcp_time, &mut shm) {
            let mut ranking = std::mem::take(&mut self.ranking);
            weigh(&mut ranking, (Path::Shm, time), (Path::Tcp, next), |path| {
                self.time((path == Path::Shm).then_some(&mut **wire))
            })?;
            self.ranking = ranking;
        }
        let (shm, segments) =
            shm.ok().filter(|_| self.ranking.proved().contains(&Path::Shm)).unzip();
        let tcp = std::mem::replace(&mut self.tcp, Err(Fault::new(Verdict::Absent, "")));
        Ok(self.ranking.wire().and_then(|path| {
            Some(((path, if path == Path::Shm { shm } else { tcp.ok() }?), segments))
        }))
    }

    /// Each rank makes the segment that it reads, and maps the one that the peer made.
    fn share_memory(&mut self) -> Result<Result<Shm, Fault>, Stop> {
        let rank = self.roster.rank;
        let here = |error: os::Error| os_fault(error).on_rank(rank);
        let made = self.unix.as_ref().map_err(Fault::clone).and_then(|unix| {
            let doorbell: OwnedFd = rustix::io::fcntl_dupfd_cloexec(unix, 0)
                .map_err(os::Error::of("dup"))
                .map_err(here)?;
            Ok((Segment::create().map_err(here)?, doorbell))
        });
        let agreed = self.agree(made.as_ref().map(drop).map_err(Fault::clone))?;
        let ((inbound, file), doorbell) = match agreed.and(made) {
            Ok(made) => made,
            Err(fault) => return Ok(Err(fault)),
        };
        let given = Segment::give(&doorbell, &file).map_err(here);
        let mut control = self.control().expect("the Unix socket is there");
        if given.is_err() {
            // The peer is waiting for the byte that the descriptor would have come with.
            control.pump(&[0], &mut [])?;
        }
        let taken = loop {
            match Segment::take(&doorbell) {
                Err(error) if error.errno == rustix::io::Errno::AGAIN => {
                    control.wait(true, false)?
                }
                taken => break taken.map_err(here),
            }
        };
        let outbound = given.and(taken);
        let agreed = self.agree(outbound.as_ref().map(drop).map_err(Fault::clone))?;
        Ok(agreed.and(outbound).map(|outbound| {
            let segments = Segments { inbound, outbound };
            (shm::open(&segments, doorbell), segments)
        }))
    }

    /// Passes a small and a large pattern each way over a wire, or with `None` over TCP.
    fn time(&mut self, wire: Option<&mut dyn Wire>) -> Result<Outcome, Stop> {
        let (seed, is_control) = (fastrand::u64(..), wire.is_none() && self.unix.is_err());
        let [_, expected] = match self.agree(Ok(seed))? {
            Ok(seeds) => seeds,
            Err(fault) => return Ok(Err(fault)),
        };
        let wire = match (wire, &mut self.tcp) {
            (Some(wire), _) => wire,
            (None, Ok(tcp)) => &mut **tcp,
            (None, Err(fault)) => return Ok(Err(fault.clone())),
        };
        let mut channel = Channel {
            wire,
            closing: Some(&self.roster.closing),
            deadline: Some(Instant::now() + DEADLINE),
        };
        let (sent, mut arrived) = (specimen::pattern(seed, LARGE), vec![1; LARGE]);
        let pumped = channel
            .pump(&sent[..SMALL], &mut arrived[..SMALL])
            .and_then(|_| channel.pump(&sent[SMALL..], &mut arrived[SMALL..]));
        let own = match pumped {
            Ok(time) => specimen::compare(expected, &arrived).map(|()| time),
            Err(stop) if is_control => return Err(stop),
            Err(Stop::Hangup(hangup)) => Err(Fault::new(Verdict::Failed, hangup.to_string())),
            Err(Stop::Deadline) => Err(Fault::new(
                Verdict::TimedOut,
                format!("{LARGE} bytes did not pass in {DEADLINE:?}"),
            )),
        };
        Ok(self
            .agree(own.map_err(|fault| fault.on_rank(self.roster.rank)))?
            .map(|[own, theirs]| own.max(theirs)))
    }
}
