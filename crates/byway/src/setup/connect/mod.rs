//! Accepts and dials. Both ranks of a pair dial every address of the other, and the lower keeps the
//! connections that are of use.

mod approach;
mod candidate;
mod first_contact;
mod handshake;
pub(super) mod keys;
mod knocks;
mod meeting;
mod miss;
mod proof;
mod quarantine;
mod unmet;

use std::collections::{BTreeMap, VecDeque};
use std::os::fd::{AsFd, AsRawFd};
use std::time::Duration;

use byway_sys::os::Descriptor;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{self, SocketFlags};
use rustix::process::{Resource, getrlimit};

pub(super) use keys::Purpose;
pub(super) use meeting::Sockets;

use super::{Crew, Doors, Roster};
use crate::clock::{Instant, LONGEST_SLEEP};
use crate::engine::Shared;
use crate::paths::tcp::Mishap;
use crate::poller::Bell;
use approach::Approach;
use handshake::{Greeting, Handshake, Medium, Step};
use knocks::Knocks;
use unmet::Unmet;

/// The most accepted connections that may be waiting to say who they are. The oldest makes way.
const MAX_STRANGERS: usize = 256;
/// How long one may take. A rank that took longer dials again.
const STRANGER_PATIENCE: Duration = Duration::from_secs(10);
/// An older handshake is waiting for something else than this thread.
const YOUNG: Duration = Duration::from_secs(1);
/// How many are accepted before the others get a turn.
const BURST: usize = 32;
/// How long the listeners sit out when a connection cannot be accepted.
const FAST: Duration = Duration::from_millis(50);

/// What every [`Approach`] shares.
pub(super) struct Scene {
    pub crew: Crew,
    knocks: Knocks,
    /// When the descriptors were last looked at.
    polled: Instant,
    /// How many handshakes are running, leaving out those that wait for a stopped peer.
    running: usize,
}

impl Scene {
    fn roster(&self) -> &Roster {
        self.crew.roster()
    }

    fn shared(&self) -> &Shared {
        self.crew.shared()
    }
}

pub(super) struct Connector {
    pub scene: Scene,
    doors: Doors,
    /// Accepted connections that are nobody's yet, and this rank's knocks. The oldest is first.
    strangers: VecDeque<Handshake>,
    approaches: BTreeMap<usize, Approach>,
    unmet: Unmet,
    /// The approaches that have something to do, and when.
    agenda: BTreeMap<usize, Instant>,
    /// The listeners are not looked at until then.
    fasting: Instant,
    /// Fewer where descriptors are scarce, so that strangers leave enough for dialling.
    max_strangers: usize,
    /// A descriptor to give up when there is no other, so that a rank that dials can be told so.
    spare: Option<Bell>,
}

impl Connector {
    pub(super) fn new(doors: Doors, crew: Crew) -> Self {
        let now = Instant::now();
        let (knocks, own) = Knocks::begin(crew.roster(), now);
        let mut strangers = VecDeque::with_capacity(MAX_STRANGERS + 2 * BURST);
        strangers.extend(own);
        let scene = Scene { crew, knocks, polled: now, running: 0 };
        Self {
            scene,
            doors,
            strangers,
            approaches: BTreeMap::new(),
            unmet: Unmet::default(),
            agenda: BTreeMap::new(),
            fasting: now,
            max_strangers: getrlimit(Resource::Nofile)
                .maximum
                .map_or(MAX_STRANGERS, |limit| (limit as usize / 4).clamp(8, MAX_STRANGERS)),
            spare: Bell::new().ok(),
        }
    }

    /// A peer's approach, which is begun if need be and is advanced in the next turn.
    fn approach(&mut self, peer: usize, now: Instant) -> (&mut Approach, &mut Scene) {
        self.agenda.insert(peer, now);
        let new = || Approach::new(&self.scene, peer, now);
        (self.approaches.entry(peer).or_insert_with(new), &mut self.scene)
    }

    /// Sets out to meet a peer, unless that has been done.
    pub(super) fn dial(&mut self, peer: usize) {
        self.approach(peer, Instant::now());
    }

    /// Greets a peer for something else than a link.
    pub(super) fn greet(&mut self, peer: usize, purpose: Purpose) {
        self.unmet.greet(peer, purpose, Instant::now());
    }

    pub(super) fn on_mishap(&mut self, peer: usize, link: u32, mishap: Mishap) {
        let now = Instant::now();
        let (approach, scene) = self.approach(peer, now);
        match mishap {
            Mishap::Ended(cut) => approach.lose_link(link, Some(cut), now),
            Mishap::ChecksumError => {
                scene.shared().peek().count_checksum_error(peer, approach.address_of(link))
            }
        }
    }

    /// Stops dialling a peer that is gone.
    pub(super) fn forget(&mut self, peer: usize) {
        self.approach(peer, Instant::now()).0.retire();
    }

    /// Hangs up on everything.
    pub(super) fn close(self) -> Crew {
        self.scene.crew
    }

    /// Does what is due, then sleeps until something happens or `wake` is readable.
    pub(super) fn turn(&mut self, wake: impl AsFd) {
        let now = Instant::now();
        let running = self.agenda.keys().flat_map(|peer| &self.approaches[peer].handshakes);
        self.scene.running = running.filter(|handshake| now < handshake.began + YOUNG).count();
        self.agenda.retain(|peer, due| {
            let approach = self.approaches.get_mut(peer).filter(|_| *due <= now);
            let next =
                approach.map_or(Some(*due), |approach| approach.advance(&mut self.scene, now));
            next.map(|next| *due = next).is_some()
        });
        self.unmet.dial(&self.scene, now);
        let mut ready = self.wait(wake, now).into_iter();
        let now = Instant::now();
        self.scene.polled = now;
        self.unmet.step(&self.scene, &mut ready, now);
        for peer in self.agenda.keys().copied().collect::<Vec<_>>() {
            let handshakes = &self.approaches[&peer].handshakes;
            let signalled = handshakes.iter().zip(&mut ready).filter(|(_, ready)| *ready);
            // One at a time, since what becomes of one depends on those that are still running.
            for number in signalled.map(|(it, _)| it.interest().0.as_raw_fd()).collect::<Vec<_>>() {
                let is_it = |it: &mut Handshake| it.interest().0.as_raw_fd() == number;
                let handshake = self.approach(peer, now).0.handshakes.extract_if(.., is_it).next();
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
            [Medium::Unix, Medium::Tcp].into_iter().for_each(|medium| self.accept(medium, now));
        }
        // Only now, since after a pause of this rank the knock may have been waiting at the door.
        if self.strangers.iter().all(|it| it.began < now) && self.scene.knocks.take_silence(now) {
            let (roster, mut engine) = (self.scene.roster(), self.scene.shared().lock());
            (0..roster.cards.len())
                .filter(|&peer| !roster.same_network(peer))
                .for_each(|peer| engine.reach(peer));
        }
    }

    /// Says which descriptors have signalled: those to unmet ranks, of the agenda's handshakes, of the
    /// strangers, and of the doors.
    fn wait(&self, wake: impl AsFd, now: Instant) -> Vec<bool> {
        let known = self.agenda.keys().filter_map(|peer| self.approaches.get(peer));
        let handshakes = known.flat_map(|approach| &approach.handshakes).chain(&self.strangers);
        let doors = [&self.doors.unix, &self.doors.tcp]
            .into_iter()
            .flatten()
            .filter(|_| self.fasting <= now);
        let others = doors.map(AsFd::as_fd).chain([wake.as_fd()]).map(|fd| (fd, PollFlags::IN));
        let interests =
            self.unmet.interests().chain(handshakes.map(Handshake::interest)).chain(others);
        let mut watched: Vec<_> =
            interests.map(|(fd, flags)| PollFd::from_borrowed_fd(fd, flags)).collect();
        let next = (self.agenda.values().copied())
            .chain(self.strangers.front().map(|stranger| stranger.began + STRANGER_PATIENCE))
            .chain(self.scene.knocks.deadline())
            .chain(self.unmet.deadline())
            .chain(Some(self.fasting).filter(|&until| until > now))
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
        watched.pop();
        watched.iter().map(|fd| !fd.revents().is_empty()).collect()
    }

    fn accept(&mut self, medium: Medium, now: Instant) {
        for _ in 0..BURST {
            let Some(door) = [&self.doors.unix, &self.doors.tcp][medium as usize] else { return };
            match Descriptor::open(|| {
                net::accept_with(door, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK)
            }) {
                Ok(socket) => {
                    self.step(Handshake::accepted(socket, medium), now);
                    if self.strangers.len() > self.max_strangers {
                        self.evict();
                    }
                }
                Err(Errno::AGAIN | Errno::INTR | Errno::CONNABORTED) => return,
                Err(Errno::MFILE | Errno::NFILE) if self.spare.take().is_some() || self.evict() => {
                }
                Err(_) => return self.fasting = now + FAST,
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
        let (scene, was_known) = (&mut self.scene, handshake.peer.is_some());
        let is_knock = handshake.purpose == Purpose::Knock;
        let greet = |peer| match scene.shared().peek().check_present(peer) {
            Err(_) => Greeting::Unwelcome,
            Ok(()) if self.spare.is_some() => Greeting::Welcome,
            Ok(()) => Bell::new()
                .map(|bell| self.spare = Some(bell))
                .map_or(Greeting::Full, |()| Greeting::Welcome),
        };
        let step = handshake.step(scene.roster(), greet);
        match (step, handshake.peer.filter(|_| !is_knock)) {
            (Ok(Step::Greeted(peer)), _) if is_knock => {
                scene.knocks.got_through(scene.crew.roster(), peer)
            }
            (Ok(Step::Greeted(peer)), _) => {
                scene.knocks.heard(scene.crew.roster(), peer);
                match handshake.purpose {
                    Purpose::Watch => self.unmet.keep(peer, handshake),
                    Purpose::Goodbye(farewell) => scene.shared().lock().on_farewell(peer, farewell),
                    Purpose::Link | Purpose::Knock => {}
                }
            }
            (Ok(_), None) => self.strangers.push_back(handshake),
            (Err(_), None) => {
                drop(handshake);
                self.spare = self.spare.take().or_else(|| Bell::new().ok());
            }
            (step, Some(peer)) => {
                if !was_known {
                    scene.knocks.heard(scene.crew.roster(), peer);
                }
                let (approach, scene) = self.approach(peer, now);
                approach.take(scene, handshake, step, now);
            }
        }
    }
}
