//! What a rank knows of one peer, from its first use until it is gone.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;

use byway_proto::credit::{Credits, Offers};
use byway_proto::frame::Farewell;
use byway_proto::liveness::Vigil;
use byway_proto::path::{PATHS, Path, PathSet};
use byway_proto::route::{Fault, Sites};
use rustc_hash::FxHashMap;

use super::departure::Departures;
use super::inlet::Inlet;
use super::op::{Offer, State};
use super::routes::PairRoute;
use super::{Engine, Interest, MessageId, OpId, Order};
use crate::counters::{Counters, Tally};
use crate::error::{Error, ErrorKind, Result};
use crate::paths::rdma::Bulk;
use crate::paths::shm::Segments;
use crate::paths::{Event, Janitor, Mover, Outlet, Post, Wire, local};
use crate::poller::Watch;

#[derive(Default)]
pub(super) struct Peer {
    /// It outlasts `gone` until every fence on it has cleared.
    pub link: Option<Box<Link>>,
    /// The host route is known and the peer is there: user messages may go.
    pub open: bool,
    /// It is open, and messages may take the short cuts.
    pub quick: bool,
    pub dialled: bool,
    pub gone: Option<Error>,
    /// It is gone by its own doing, and so is no longer at work on this rank's buffers.
    pub hung_up: bool,
    /// What it has said of its end, and what this rank has said of its own.
    pub farewell: Option<Farewell>,
    pub told: Option<Farewell>,
    /// The connecting thread watches for its end, although the pair has not met.
    pub watched: bool,
    /// Sends that are not on the wire yet, in order. Those given up since are skipped.
    pub queued: VecDeque<OpId>,
    pub routes: Vec<PairRoute>,
    pub unopened: Vec<(Path, Fault)>,
    pub same_host: bool,
    /// Either rank is in strict mode.
    pub strict: bool,
    /// Something has waited for it since the last tick of the vigil.
    pub awaited: bool,
    /// By path.
    pub tally: [Tally; PATHS.len()],
}

impl Peer {
    /// Whether a new message may yet come from it.
    #[inline]
    pub(super) fn may_send(&self) -> bool {
        self.gone.is_none() && self.farewell < Some(Farewell::Closed)
    }

    /// Whether it may yet receive one.
    #[inline]
    pub(super) fn may_receive(&self) -> bool {
        self.gone.is_none() && self.farewell < Some(Farewell::Closing)
    }

    /// Whether it has said that it ends in good order.
    pub(super) fn is_orderly(&self) -> bool {
        self.farewell.is_some_and(|said| said != Farewell::Failed)
    }

    /// The link of a peer that has sent a frame or has a move under way.
    #[inline]
    pub(super) fn link(&mut self) -> &mut Link {
        self.link.as_mut().expect("a link outlasts its frames, moves and fences")
    }
}

pub(super) struct Link {
    pub outlet: Outlet,
    pub inlet: Inlet,
    pub credits: Credits,
    /// What this rank's standing offers cost the peer, and the peer's this rank.
    pub offers_made: Offers,
    pub offers_held: Offers,
    pub eager_limit: usize,
    /// The wire's path. A rank's link to itself uses the place of `shm`.
    pub wire: Path,
    /// The path that is carrying the frames: the wire's, or `rdma` while they take its lane.
    pub carrier: Path,
    /// What the wire last said of its lane.
    pub lane: Option<bool>,
    /// What a status says of a message that came over the wire.
    pub shown: Option<Path>,
    pub is_socket: bool,
    /// A socket may have bytes to read.
    pub readable: bool,
    pub departures: Departures,
    pub vigil: Vigil,
    /// What the wire had carried at the vigil's last tick.
    pub crossed: u64,
    pub movers: [Option<Box<dyn Mover>>; PATHS.len()],
    /// The movers that may have work.
    pub active: PathSet,
    pub events: VecDeque<Event>,
    /// The peer's standing offers, by its ids.
    pub offers: FxHashMap<u64, MessageId>,
    /// Matched messages that wait for fewer parts to be moving.
    pub ready: VecDeque<MessageId>,
    /// Matched messages that wait for a route's proof.
    pub parked: Vec<MessageId>,
    /// How many parts are moving towards this rank.
    pub moving: usize,
    segments: Option<Segments>,
    janitor: Janitor,
}

/// A pair whose wire has been proved.
pub(crate) struct Joined {
    pub wire: (Path, Box<dyn Wire>),
    /// With the mover that uses the wire itself.
    pub movers: Vec<(Path, Box<dyn Mover>)>,
    /// Why this rank lacks the other movers.
    pub unopened: Vec<(Path, Fault)>,
    pub segments: Option<Segments>,
    pub janitor: Janitor,
    pub same_host: bool,
    pub strict: bool,
}

impl Link {
    /// Whether nothing but credit keeps a message of this length from going eagerly.
    #[inline]
    pub(super) fn lacks_credit_for(&self, len: usize) -> bool {
        len <= self.eager_limit && !self.credits.covers(len)
    }

    /// Calls a mover, if the pair has it.
    #[inline]
    pub(super) fn with_mover<T>(
        &mut self,
        path: Path,
        call: impl FnOnce(&mut dyn Mover, &mut Post) -> T,
    ) -> Option<T> {
        let mover = self.movers[path as usize].as_deref_mut()?;
        self.active = self.active.with(path);
        Some(call(mover, &mut Post { path, outlet: &mut self.outlet, events: &mut self.events }))
    }

    pub(super) fn forget_offer(&mut self, offer: &Offer) {
        self.offers.remove(&offer.id);
        offer.booked.into_iter().for_each(|len| self.offers_held.close(len));
    }

    /// Call this before handing back an offered buffer without the receiver's consent.
    pub(super) fn make_peer_wary(&self) {
        if let Some(segments) = &self.segments {
            segments.outbound.wary().store(1, SeqCst);
        }
    }

    /// Whether bytes just fetched from the peer might have been changed by their owner.
    pub(super) fn must_be_wary(&self) -> bool {
        fence(SeqCst);
        self.segments.as_ref().is_none_or(|segments| segments.inbound.wary().load(Relaxed) != 0)
    }
}

impl Engine {
    /// Sees to it that a peer is, or will be, connected.
    #[inline]
    pub(crate) fn reach(&mut self, rank: usize) {
        if !self.peers[rank].dialled {
            self.dial(rank);
        }
    }

    #[cold]
    fn dial(&mut self, rank: usize) {
        self.peers[rank].dialled = true;
        if rank != self.rank {
            return self.orders.give(Order::Dial(rank));
        }
        let joined = Joined {
            wire: (Path::Shm, Box::new(local::Loopback::default())),
            movers: vec![(Path::Shm, Box::new(local::Direct::default()))],
            unopened: Vec::new(),
            segments: None,
            janitor: Janitor::default(),
            same_host: true,
            strict: false,
        };
        let open = self.join(rank, joined).is_ok();
        (self.peers[rank].open, self.peers[rank].quick) =
            (open, open && !self.groups.world_aborted);
    }

    /// Takes over a pair's wire. Only control messages flow until the host route is known.
    pub(crate) fn join(&mut self, rank: usize, joined: Joined) -> Result<()> {
        self.check_present(rank)?;
        let (path, wire) = joined.wire;
        if let Some(descriptor) = wire.descriptor() {
            Watch { poller: self.poller.clone(), rank }.add(descriptor)?;
        }
        let mut link = Link {
            inlet: Inlet::default(),
            credits: Credits::default(),
            offers_made: Offers::default(),
            offers_held: Offers::default(),
            eager_limit: wire.eager_limit(false),
            wire: path,
            carrier: path,
            lane: None,
            shown: (rank != self.rank).then_some(path),
            is_socket: wire.is_socket(),
            readable: true,
            departures: Departures::default(),
            vigil: Vigil::default(),
            crossed: 0,
            outlet: Outlet::new(wire),
            movers: Default::default(),
            active: PathSet::default(),
            events: VecDeque::new(),
            offers: FxHashMap::default(),
            ready: VecDeque::new(),
            parked: Vec::new(),
            moving: 0,
            segments: joined.segments,
            janitor: joined.janitor,
        };
        for (path, mover) in joined.movers {
            link.movers[path as usize] = Some(mover);
        }
        self.sockets += usize::from(link.is_socket);
        self.linked.push(rank);
        let peer = &mut self.peers[rank];
        (peer.same_host, peer.strict) = (joined.same_host, joined.strict);
        peer.unopened = joined.unopened;
        if rank != self.rank {
            peer.entry(Sites::HOST);
        }
        (peer.link, peer.dialled) = (Some(Box::new(link)), true);
        Ok(())
    }

    /// What has been counted, by peer and path.
    pub(crate) fn counters(&self) -> Vec<Counters> {
        let of = |(rank, peer): (usize, &Peer)| {
            let tally = peer.tally;
            PathSet::ALL.iter().filter_map(move |path| tally[path as usize].show(rank, path))
        };
        self.peers.iter().enumerate().filter(|(rank, _)| *rank != self.rank).flat_map(of).collect()
    }

    /// Fails if nothing more can be exchanged with a peer.
    #[inline]
    pub(crate) fn check_present(&self, rank: usize) -> Result<()> {
        self.peers[rank].gone.clone().map_or(Ok(()), Err)
    }

    /// Ends all business with a peer. What it has delivered stays receivable.
    #[cold]
    pub(crate) fn lose(&mut self, rank: usize, error: Error) {
        let peer = &mut self.peers[rank];
        if peer.gone.is_some() {
            return;
        }
        let error = peer.farewell.map_or(error, |said| Error::peer_left(rank, said)).about(rank);
        self.lost += usize::from(rank != self.rank && peer.may_send());
        if peer.dialled && rank != self.rank && !self.closed {
            self.orders.give(Order::Forget(rank));
        }
        (peer.gone, peer.open, peer.dialled) = (Some(error.clone()), false, true);
        peer.quick = false;
        peer.queued.clear();
        let offers: Vec<_> =
            peer.link.iter().flat_map(|link| link.offers.values().copied()).collect();
        for message in offers {
            self.drop_offer(message, Some(error.clone()));
        }
        let doomed = self.ops.iter().filter_map(|(id, op)| match (&op.state, op.transfer.peer()) {
            (State::Filling(source), _) if *source == rank => Some((id, error.clone())),
            (State::Fencing(_), _) => None,
            (State::Posted(_), None) => Some((id, self.nobody_left(op.transfer.group)?)),
            (_, peer) => (peer == Some(rank)).then(|| (id, error.clone())),
        });
        for (id, error) in doomed.collect::<Vec<_>>() {
            let cause = self.unread_abort(self.ops[id].transfer.group);
            self.fail(id, cause.unwrap_or(error));
        }
        if let Some(link) = &mut self.peers[rank].link {
            if let Some(descriptor) = link.outlet.wire.descriptor() {
                Watch { poller: self.poller.clone(), rank }.remove(descriptor);
            }
            self.sockets -= usize::from(std::mem::take(&mut link.is_socket));
            link.lane = None;
            link.bulks().for_each(Bulk::close);
            // Movers that are being fenced may still post. Nobody will read it.
            link.outlet = Outlet::new(Box::new(local::Loopback::default()));
        }
        self.unlink_if_fenced(rank);
        self.waiters.notify(Interest::News);
    }

    /// Drops the link of a peer that is gone, once no fence needs its movers.
    pub(super) fn unlink_if_fenced(&mut self, rank: usize) {
        if self.peers[rank].gone.is_some() && !self.fences.iter().any(|fence| fence.peer == rank) {
            // Destroying a mover's CUDA streams can wait for a call of the program's, which may wait
            // for a parked stream, whose release needs the engine.
            if let Some(link) = self.peers[rank].link.take().filter(|_| !self.contexts.is_empty()) {
                drop(link.janitor.adopt(link.movers));
            }
            self.linked.retain(|&linked| linked != rank);
        }
    }

    /// Whether no buffer is waiting to be safe.
    #[inline]
    pub(crate) fn is_fenced(&self) -> bool {
        self.fences.is_empty() && self.deliveries.is_empty()
    }
}

pub(super) fn closed() -> Error {
    Error::new(ErrorKind::Cancelled, "the world is closed")
}
