//! The loop over all of an endpoint's descriptors: its listeners, and every handshake under way.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::time::Duration;

use byway_base::clock::{Instant, LONGEST_SLEEP};
use byway_base::doorbell::Doorbell;
use byway_sys::os::Descriptor;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{self, SocketFlags};
use rustix::process::{Resource, getrlimit};

use super::dials::Dials;
use super::handshake::{Greeting, Handshake, SocketKind, Step};
use super::keys::Purpose;
use super::listeners::Listeners;
use super::reachability::Reachability;
use super::shared::Shared;
use super::unmet::Unmet;
use super::wire_up::WireUp;
use crate::handler::PeerEvent;
use crate::observer::Query;
use crate::paths::tcp::LinkEvent;
use crate::setup::Provers;

/// The most accepted connections that may be waiting to say who they are. The oldest makes way.
const MAX_STRANGERS: usize = 256;
/// How long one may take. A rank that took longer dials again.
const STRANGER_PATIENCE: Duration = Duration::from_secs(10);
/// How many are accepted before the others get a turn.
const BURST: usize = 32;
/// How long the listeners sit out when a connection cannot be accepted.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

pub(super) struct Connector {
    shared: Shared,
    listeners: Listeners,
    /// Accepted connections that are nobody's yet, and this rank's probes. The oldest is first.
    strangers: VecDeque<Handshake>,
    wire_ups: BTreeMap<usize, WireUp>,
    /// The peers that are gone. One of them has a wire-up only while that has something to do.
    gone: BTreeSet<usize>,
    unmet: Unmet,
    /// The wire-ups that have something to do, and when.
    agenda: BTreeMap<usize, Instant>,
    /// The listeners are not looked at until then.
    paused_until: Instant,
    /// Fewer where descriptors are scarce, so that strangers leave enough for dialling.
    max_strangers: usize,
    /// A descriptor to give up when there is no other, so that a rank that dials can be told so.
    spare: Option<Doorbell>,
}

impl Connector {
    pub(super) fn new(listeners: Listeners, provers: Provers) -> Self {
        let now = Instant::now();
        let mut reachability = Reachability::default();
        let mut strangers = VecDeque::with_capacity(MAX_STRANGERS + 2 * BURST);
        strangers.extend(reachability.begin(&provers.setup().table, now));
        let dials = Dials::new(&provers.setup().table, now);
        let shared = Shared { provers, reachability, polled: now, dials };
        Self {
            shared,
            listeners,
            strangers,
            wire_ups: BTreeMap::new(),
            gone: BTreeSet::new(),
            unmet: Unmet::default(),
            agenda: BTreeMap::new(),
            paused_until: now,
            max_strangers: getrlimit(Resource::Nofile)
                .maximum
                .map_or(MAX_STRANGERS, |limit| (limit as usize / 4).clamp(8, MAX_STRANGERS)),
            spare: Doorbell::new().ok(),
        }
    }

    /// A peer's wire-up, which is begun if need be and is advanced in the next turn.
    fn wire_up(&mut self, peer: usize, now: Instant) -> (&mut WireUp, &mut Shared) {
        self.agenda.insert(peer, now);
        let new = || {
            let mut new = WireUp::new(&self.shared, peer, now);
            if self.gone.contains(&peer) {
                new.retire();
            }
            new
        };
        (self.wire_ups.entry(peer).or_insert_with(new), &mut self.shared)
    }

    /// Sets out to meet a peer, unless that has been done.
    pub(super) fn dial(&mut self, peer: usize) {
        self.wire_up(peer, Instant::now());
    }

    pub(super) fn probe_members(&mut self) {
        let Shared { reachability, provers, .. } = &mut self.shared;
        self.strangers.extend(reachability.begin(&provers.setup().table, Instant::now()));
    }

    /// Greets a peer for something else than a link.
    pub(super) fn greet(&mut self, peer: usize, purpose: Purpose) {
        self.unmet.greet(peer, purpose, Instant::now());
    }

    pub(super) fn on_link_event(&mut self, peer: usize, link: u32, event: LinkEvent) {
        let now = Instant::now();
        let (wire_up, shared) = self.wire_up(peer, now);
        match event {
            LinkEvent::Ended(cut) => wire_up.lose_link(shared, link, Some(cut), now),
            LinkEvent::ChecksumError => {
                shared.with_pair(peer, |pair| pair.count_checksum_error(wire_up.address_of(link)))
            }
        }
    }

    /// Stops dialling a peer that is gone.
    pub(super) fn forget(&mut self, peer: usize) {
        self.gone.insert(peer);
        self.wire_up(peer, Instant::now()).0.retire();
    }

    /// Hangs up on everything.
    pub(super) fn close(self) -> Provers {
        self.shared.provers
    }

    pub(super) fn provers(&mut self) -> &mut Provers {
        &mut self.shared.provers
    }

    /// Does what is due, then sleeps until something happens, one of `wakers` is readable, or it is `until`.
    pub(super) fn turn(&mut self, wakers: &[BorrowedFd], until: Option<Instant>) {
        let now = Instant::now();
        self.agenda.retain(|peer, due| {
            let wire_up = self.wire_ups.get_mut(peer).filter(|_| *due <= now);
            let next = wire_up.map_or(Some(*due), |wire_up| wire_up.advance(&mut self.shared, now));
            if next.is_none() && self.gone.contains(peer) {
                self.wire_ups.remove(peer);
            }
            next.map(|next| *due = next).is_some()
        });
        while let Some(peer) = self.shared.dials.next(now) {
            let (wire_up, shared) = self.wire_up(peer, now);
            match wire_up.advance(shared, now) {
                Some(next) => self.agenda.insert(peer, next),
                None => self.agenda.remove(&peer),
            };
        }
        self.unmet.dial(&self.shared, now);
        let mut ready = self.wait(wakers, until, now).into_iter();
        let now = Instant::now();
        self.shared.polled = now;
        self.unmet.step(&self.shared, &mut ready, now);
        for peer in self.agenda.keys().copied().collect::<Vec<_>>() {
            let handshakes = &self.wire_ups[&peer].handshakes;
            let signalled = handshakes.iter().zip(&mut ready).filter(|(_, ready)| *ready);
            // One at a time, since what becomes of one depends on those that are still running.
            for number in signalled.map(|(it, _)| it.interest().0.as_raw_fd()).collect::<Vec<_>>() {
                let is_it = |it: &mut Handshake| it.interest().0.as_raw_fd() == number;
                let handshake = self.wire_up(peer, now).0.handshakes.extract_if(.., is_it).next();
                handshake.into_iter().for_each(|handshake| self.step(handshake, now));
            }
        }
        for ready in ready.by_ref().take(self.strangers.len()) {
            match self.strangers.pop_front() {
                Some(stranger) if ready => self.step(stranger, now),
                stranger => {
                    self.strangers.extend(stranger.filter(|it| now < it.began + STRANGER_PATIENCE))
                }
            }
        }
        if ready.any(|ready| ready) {
            [SocketKind::Unix, SocketKind::Tcp].into_iter().for_each(|kind| self.accept(kind, now));
        }
        // Only now, since after a pause of this rank the probe may have been waiting at the listener.
        if self.strangers.iter().all(|it| it.began < now)
            && self.shared.reachability.take_silence(now)
        {
            let table = self.shared.table();
            (table.members().iter().copied())
                .filter(|&peer| !table.same_network(peer))
                .for_each(|peer| self.shared.report(peer, PeerEvent::Wanted));
        }
    }

    /// Says which descriptors have signalled: those to unmet ranks, of the agenda's handshakes, of the
    /// strangers, and of the listeners.
    fn wait(&self, wakers: &[BorrowedFd], until: Option<Instant>, now: Instant) -> Vec<bool> {
        let known = self.agenda.keys().filter_map(|peer| self.wire_ups.get(peer));
        let handshakes = known.flat_map(|wire_up| &wire_up.handshakes).chain(&self.strangers);
        let listeners =
            self.listeners.sockets().iter().flatten().filter(|_| self.paused_until <= now);
        let others =
            listeners.map(AsFd::as_fd).chain(wakers.iter().copied()).map(|fd| (fd, PollFlags::IN));
        let interests =
            self.unmet.interests().chain(handshakes.map(Handshake::interest)).chain(others);
        let mut watched: Vec<_> =
            interests.map(|(fd, flags)| PollFd::from_borrowed_fd(fd, flags)).collect();
        let next = (self.agenda.values().copied())
            .chain(self.strangers.front().map(|stranger| stranger.began + STRANGER_PATIENCE))
            .chain(self.shared.reachability.deadline())
            .chain(self.shared.dials.deadline())
            .chain(self.unmet.deadline())
            .chain(until)
            .chain(Some(self.paused_until).filter(|&until| until > now))
            .min();
        // This thread keeps the clock going for whoever does not read it often.
        loop {
            let now = Instant::now();
            let sleep = next.map_or(LONGEST_SLEEP, |next| next.next_sleep(now));
            if poll(&mut watched, Timespec::try_from(sleep).ok().as_ref()) != Ok(0)
                || sleep < LONGEST_SLEEP
            {
                break;
            }
        }
        watched.truncate(watched.len() - wakers.len());
        watched.iter().map(|fd| !fd.revents().is_empty()).collect()
    }

    fn accept(&mut self, kind: SocketKind, now: Instant) {
        for _ in 0..BURST {
            let Some(listener) = &self.listeners.sockets()[kind as usize] else { return };
            match Descriptor::open(|| {
                net::accept_with(listener, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK)
            }) {
                Ok(socket) => {
                    self.step(Handshake::accepted(socket, kind), now);
                    if self.strangers.len() > self.max_strangers {
                        self.evict();
                    }
                }
                Err(Errno::AGAIN | Errno::INTR | Errno::CONNABORTED) => return,
                Err(Errno::MFILE | Errno::NFILE) if self.spare.take().is_some() || self.evict() => {
                }
                Err(_) => return self.paused_until = now + ACCEPT_PAUSE,
            }
        }
    }

    /// Hangs up on the stranger that is least likely to be a rank. Returns whether there was any.
    fn evict(&mut self) -> bool {
        let mute = self.strangers.iter().position(Handshake::is_mute);
        let at =
            mute.or_else(|| self.strangers.iter().position(|stranger| stranger.peer.is_none()));
        at.and_then(|at| self.strangers.remove(at)).is_some()
    }

    fn step(&mut self, mut handshake: Handshake, now: Instant) {
        let (shared, was_known) = (&mut self.shared, handshake.peer.is_some());
        let is_probe = handshake.purpose == Purpose::Probe;
        let greet = |peer| match shared.with_pair(peer, |pair| pair.check_present()) {
            Err(_) => Greeting::Unwelcome,
            Ok(()) if self.spare.is_some() => Greeting::Welcome,
            Ok(()) => Doorbell::new()
                .map(|bell| self.spare = Some(bell))
                .map_or(Greeting::Full, |()| Greeting::Welcome),
        };
        let step = handshake.step(shared.table(), greet);
        match (step, handshake.peer.filter(|_| !is_probe)) {
            (Ok(Step::Greeted(peer)), _) if is_probe => {
                shared.reachability.got_through(&shared.provers.setup().table, peer)
            }
            (Ok(Step::Greeted(_)), _) if handshake.purpose == Purpose::Query => {
                let observer = shared.provers.setup().worker.observer();
                if let Some((observer, channel)) = observer.zip(handshake.into_channel()) {
                    observer.on_query(Query::new(channel));
                }
            }
            (Ok(Step::Greeted(peer)), _) => {
                shared.reachability.heard(&shared.provers.setup().table, peer);
                match handshake.purpose {
                    Purpose::Watch => self.unmet.keep(peer, handshake),
                    Purpose::Goodbye(goodbye) => shared.report(peer, PeerEvent::Goodbye(goodbye)),
                    Purpose::Link | Purpose::Probe | Purpose::Query => {}
                }
            }
            (Ok(_), None) => self.strangers.push_back(handshake),
            (Err(_), None) => {
                drop(handshake);
                self.spare = self.spare.take().or_else(|| Doorbell::new().ok());
            }
            (step, Some(peer)) => {
                if !was_known {
                    shared.reachability.heard(&shared.provers.setup().table, peer);
                }
                let (wire_up, shared) = self.wire_up(peer, now);
                wire_up.take(shared, handshake, step, now);
            }
        }
    }
}
