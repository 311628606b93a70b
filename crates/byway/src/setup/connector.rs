//! Races a pair's candidate addresses, from both sides, until it has a socket of each medium or
//! knows why not.

use std::collections::{BTreeMap, HashSet};
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use byway_proto::route::{Fault, Verdict};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{self, SocketFlags};

use super::handshake::{Handshake, Medium, Miss, Step, announce_choice};
use super::{Doors, Roster};

/// How long a TCP connection may take to be accepted.
const CONNECT: Duration = Duration::from_secs(20);
/// How long TCP is waited for once the Unix socket has shown that the peer is answering.
const STRAGGLER: Duration = Duration::from_secs(3);
/// The most accepted connections that may be waiting to say who they are. The oldest makes way.
const MAX_STRANGERS: usize = 256;
/// How often deadlines and retries are looked at, while there are any.
const TICK: Duration = Duration::from_millis(50);

/// The outcome of a race.
pub(super) struct Sockets {
    pub unix: Result<OwnedFd, Fault>,
    pub tcp: Result<OwnedFd, Fault>,
    /// Nobody listens where the peer must have been listening.
    pub vacant: bool,
}

#[derive(Default)]
struct Race {
    /// By `Medium`, as are the misses.
    won: [Option<OwnedFd>; 2],
    misses: [Vec<Miss>; 2],
    first_win: Option<Instant>,
    /// For the higher rank, the media that the lower has chosen.
    chosen: Option<[bool; 2]>,
    /// The addresses to try if loopback fails.
    later: Vec<SocketAddr>,
    redial_unix: bool,
}

pub(super) struct Connector {
    doors: Doors,
    roster: Arc<Roster>,
    handshakes: Vec<Handshake>,
    races: BTreeMap<usize, Race>,
    settled: HashSet<usize>,
    /// The last `accept` found no descriptor free, so the listeners sit out a turn.
    starved: bool,
}

impl Connector {
    pub(super) fn new(doors: Doors, roster: Arc<Roster>) -> Self {
        Self {
            doors,
            roster,
            handshakes: Vec::new(),
            races: BTreeMap::new(),
            settled: HashSet::new(),
            starved: false,
        }
    }

    /// Starts the race for a peer, unless it has been started.
    pub(super) fn dial(&mut self, peer: usize) {
        if self.settled.contains(&peer) || self.races.contains_key(&peer) {
            return;
        }
        let roster = &*self.roster;
        let mut race = Race::default();
        let mut barred = |medium: Medium, fault: Option<Fault>| {
            race.misses[medium as usize].extend(fault.map(|fault| Miss { fault, vacant: true }));
            !race.misses[medium as usize].is_empty()
        };
        let closed = |door: fn(&super::card::Card) -> Option<&Fault>| {
            roster
                .pair(peer)
                .into_iter()
                .find_map(|rank| Some(door(&roster.cards[rank])?.clone().on_rank(rank)))
        };
        let unix = !barred(
            Medium::Unix,
            roster.apart(peer).or_else(|| closed(|card| card.unix.as_ref().err())),
        );
        if !barred(Medium::Tcp, closed(|card| card.tcp.as_ref().err())) {
            let addresses = roster.cards[peer].tcp.iter().flatten().copied();
            let (near, far): (Vec<_>, Vec<_>) =
                addresses.partition(|address| address.ip().is_loopback());
            race.later = far;
            if let Some(&address) = near.first().filter(|_| roster.same_network(peer)) {
                race.enter(Medium::Tcp, Handshake::dial_tcp(peer, address), &mut self.handshakes);
            }
        }
        race.redial_unix = unix;
        self.races.insert(peer, race);
    }

    /// Sleeps until something happens or `wake` is readable. Returns the races that have ended.
    pub(super) fn turn(&mut self, wake: impl AsFd) -> Vec<(usize, Sockets)> {
        let ended = self.settle();
        if !ended.is_empty() {
            return ended;
        }
        let doors = [(&self.doors.unix, Medium::Unix), (&self.doors.tcp, Medium::Tcp)];
        let doors: Vec<_> = doors
            .into_iter()
            .filter_map(|(door, medium)| Some((door.as_ref()?, medium)))
            .filter(|_| !self.starved)
            .collect();
        let interests = self.handshakes.iter().map(Handshake::interest);
        let interests = interests
            .chain(doors.iter().map(|(door, _)| (door.as_fd(), PollFlags::IN)))
            .chain([(wake.as_fd(), PollFlags::IN)]);
        let mut watched: Vec<_> =
            interests.map(|(fd, flags)| PollFd::from_borrowed_fd(fd, flags)).collect();
        let tick = Timespec { tv_sec: 0, tv_nsec: TICK.as_nanos() as _ };
        let _ = poll(&mut watched, (self.starved || !self.races.is_empty()).then_some(&tick));
        let ready: Vec<_> = watched.iter().map(|fd| !fd.revents().is_empty()).collect();

        let mut accepted = Vec::new();
        self.starved = false;
        for (&(door, medium), _) in
            doors.iter().zip(&ready[self.handshakes.len()..]).filter(|(_, ready)| **ready)
        {
            match net::accept_with(door, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK) {
                Ok(socket) => accepted.push(Handshake::accepted(socket, medium)),
                Err(errno) => {
                    self.starved |=
                        !matches!(errno, Errno::AGAIN | Errno::INTR | Errno::CONNABORTED)
                }
            }
        }
        let handshakes = std::mem::take(&mut self.handshakes);
        for (handshake, ready) in
            handshakes.into_iter().zip(ready).chain(accepted.into_iter().map(|new| (new, true)))
        {
            self.step(handshake, ready);
        }
        let mut excess = self
            .handshakes
            .iter()
            .filter(|h| h.peer.is_none())
            .count()
            .saturating_sub(MAX_STRANGERS);
        self.handshakes.retain(|handshake| {
            let evicted = handshake.peer.is_none() && excess > 0;
            excess -= usize::from(evicted);
            !evicted
        });
        Vec::new()
    }

    fn step(&mut self, mut handshake: Handshake, ready: bool) {
        let step = if ready { handshake.step(&self.roster) } else { Ok(Step::Pending) };
        let Some(peer) = handshake.peer else {
            return self.handshakes.extend(step.is_ok().then_some(handshake));
        };
        self.dial(peer);
        let Some(race) = self.races.get_mut(&peer) else { return };
        let overdue = handshake.medium == Medium::Tcp
            && (handshake.is_connecting() && handshake.began.elapsed() > CONNECT
                || self.roster.rank < peer
                    && race
                        .first_win
                        .is_some_and(|win| win.max(handshake.began).elapsed() > STRAGGLER));
        let medium = handshake.medium as usize;
        match step {
            Ok(Step::Pending) if overdue && !ready => {
                race.misses[medium].push(handshake.timed_out())
            }
            Ok(Step::Pending) => self.handshakes.push(handshake),
            Ok(won) => {
                if let Step::Chosen(media) = won {
                    race.chosen = Some(media);
                }
                race.first_win.get_or_insert_with(Instant::now);
                race.won[medium].get_or_insert(handshake.into_socket());
            }
            Err(miss) => race.misses[medium].push(miss),
        }
    }

    /// Dials what is due, and ends the races that have nothing left to wait for.
    fn settle(&mut self) -> Vec<(usize, Sockets)> {
        let (roster, handshakes) = (&*self.roster, &mut self.handshakes);
        let is_over = |&peer: &usize, race: &mut Race| {
            let running = |handshakes: &[Handshake], medium| {
                handshakes.iter().any(|h| h.peer == Some(peer) && h.medium == medium)
            };
            if std::mem::take(&mut race.redial_unix) && race.won[Medium::Unix as usize].is_none() {
                match Handshake::dial_unix(roster, peer).transpose() {
                    Some(dialled) => race.enter(Medium::Unix, dialled, handshakes),
                    None => race.redial_unix = true,
                }
            }
            if race.won[Medium::Tcp as usize].is_none()
                && race.chosen.is_none()
                && !running(handshakes, Medium::Tcp)
            {
                for address in std::mem::take(&mut race.later) {
                    race.enter(Medium::Tcp, Handshake::dial_tcp(peer, address), handshakes);
                }
            }
            let decided = |medium: Medium| {
                race.won[medium as usize].is_some()
                    || race.chosen.is_some_and(|media| !media[medium as usize])
                    || !(running(handshakes, medium) || medium == Medium::Unix && race.redial_unix)
            };
            decided(Medium::Unix) && decided(Medium::Tcp)
        };
        let ended: Vec<_> = self.races.extract_if(.., is_over).collect();
        let conclude = |(peer, race): (usize, Race)| {
            self.settled.insert(peer);
            self.handshakes.retain(|handshake| handshake.peer != Some(peer));
            (peer, race.conclude(roster, peer))
        };
        ended.into_iter().map(conclude).collect()
    }
}

impl Race {
    fn enter(
        &mut self,
        medium: Medium,
        dialled: Result<Handshake, Miss>,
        handshakes: &mut Vec<Handshake>,
    ) {
        match dialled {
            Ok(handshake) => handshakes.push(handshake),
            Err(miss) => self.misses[medium as usize].push(miss),
        }
    }

    fn conclude(mut self, roster: &Roster, peer: usize) -> Sockets {
        let media = self.won.each_ref().map(Option::is_some);
        if roster.rank < peer {
            self.won.iter().flatten().for_each(|socket| announce_choice(socket, media));
        } else if self.chosen != Some(media) {
            // A chosen connection broke. Hanging up on the other keeps the two ranks in agreement.
            self.won = [None, None];
        }
        let vacant =
            roster.same_network(peer) && self.misses.iter().flatten().all(|miss| miss.vacant);
        let ([unix, tcp], [unix_misses, tcp_misses]) = (self.won, self.misses);
        Sockets {
            unix: unix.ok_or_else(|| sum_up(unix_misses)),
            tcp: tcp.ok_or_else(|| sum_up(tcp_misses)),
            vacant,
        }
    }
}

/// One fault for all the attempts on a medium.
fn sum_up(misses: Vec<Miss>) -> Fault {
    const SHOWN: usize = 8;
    let faults: Vec<_> = misses.into_iter().map(|miss| miss.fault).collect();
    let Some(first) = faults.first() else {
        return Fault::new(
            Verdict::Failed,
            "the peer has no address that can be reached from here",
        );
    };
    let evidence: Vec<_> = faults.iter().take(SHOWN).map(|fault| fault.evidence.as_str()).collect();
    Fault::new(first.verdict, evidence.join(", "))
        .because(faults.iter().find_map(|fault| fault.cause))
}
