//! All dialling of one peer: to meet it, and then to keep a link on each interface that has one.

use std::net::IpAddr;
use std::time::Duration;

use byway_proto::braid::{Cut, MAX_LINKS};
use byway_proto::liveness::{Ending, Outage, VANISHED};
use byway_proto::route::Verdict;
use rustix::io::Errno;

use super::Scene;
use super::candidate::Candidate;
use super::handshake::{Choice, Handshake, Medium, PATIENCE, Step};
use super::keys::Purpose;
use super::meeting::Meeting;
use super::miss::{Miss, sum_up};
use super::quarantine::Quarantine;
use crate::clock::Instant;
use crate::error::Error;
use crate::paths::tcp::Connection;
use crate::setup::card::Card;

/// A connection that the kernel has kept open for this long has a live peer at its end,
const LIVE: Duration = Duration::from_secs(5);
/// and one that is stopped if it still has not answered by now.
const SILENT: Duration = Duration::from_secs(8);
/// A link that ends with its peer is no news. This is long enough to find that out.
const MOURNING: Duration = Duration::from_secs(1);
/// No new peer is dialled while this many young handshakes run.
const MAX_RUNNING: usize = 64;
/// How often deadlines are looked at, while there are any.
const TICK: Duration = Duration::from_millis(50);

/// A link that is up.
struct Link {
    number: u32,
    /// This rank's and the peer's, where their cards have the addresses.
    interfaces: [Option<u8>; 2],
    /// Likewise.
    addresses: [IpAddr; 2],
    since: Instant,
}

/// When a link ended, between which addresses, and how.
type Loss = (Instant, [IpAddr; 2], Cut);

pub(super) struct Approach {
    pub peer: usize,
    pub handshakes: Vec<Handshake>,
    pub candidates: Vec<Candidate>,
    /// It waits for fewer handshakes to be running before it dials.
    queued: bool,
    pub meeting: Option<Meeting>,
    links: Vec<Link>,
    quarantine: Quarantine,
    /// The pair's wire is `tcp`, so its links are kept up.
    pub braided: bool,
    /// The lower rank's number for the next link.
    pub next_number: u32,
    pub outage: Option<Outage>,
    /// Links that have ended, and have not been reported.
    losses: Vec<Loss>,
    last_look: Instant,
    warned: bool,
}

impl Approach {
    pub(super) fn new(scene: &Scene, peer: usize, now: Instant) -> Self {
        let meeting = Meeting::new(scene.roster(), peer, now);
        let mut candidates = Candidate::all(scene.roster(), peer, now);
        candidates.retain(|_| meeting.barred[Medium::Tcp as usize].is_none());
        Self {
            peer,
            handshakes: Vec::new(),
            candidates,
            queued: true,
            meeting: Some(meeting),
            links: Vec::new(),
            quarantine: Quarantine::default(),
            braided: false,
            next_number: 0,
            outage: Some(Outage::new(false)),
            losses: Vec::new(),
            last_look: now,
            warned: false,
        }
    }

    fn candidate(&mut self, handshake: &Handshake) -> Option<&mut Candidate> {
        self.candidates.iter_mut().find(|candidate| Some(candidate.address) == handshake.target)
    }

    /// Acts on how a step of one of its handshakes went.
    pub(super) fn take(
        &mut self,
        scene: &mut Scene,
        mut handshake: Handshake,
        step: Result<Step, Miss>,
        now: Instant,
    ) {
        if self.is_shunned(scene, &handshake, now) {
            handshake.decline();
        }
        if step.is_ok()
            && handshake.is_authentic()
            && let Some(candidate) = self.candidate(&handshake)
        {
            candidate.answered();
            scene.knocks.got_through(scene.crew.roster(), self.peer);
        }
        self.queued = false;
        if let Some(outage) =
            self.outage.as_mut().filter(|_| step.is_ok() && handshake.is_authentic())
        {
            outage.doubt_refusals();
        }
        match (step, &mut self.meeting) {
            (Ok(Step::Pending | Step::Greeted(_)), _) => self.handshakes.push(handshake),
            (Ok(step @ (Step::Verified | Step::Chosen(Some(_)))), Some(meeting)) => {
                if let Step::Chosen(choice) = step {
                    meeting.chosen = choice;
                }
                meeting.win(handshake, now);
                // The next connection may be a further link, which needs the wire to be there.
                self.meet(scene, now);
            }
            (Ok(Step::Verified), None) => self.judge(scene, handshake, now),
            (Ok(Step::Chosen(Some(choice))), None) => {
                self.attach(scene, handshake, choice.number, now)
            }
            (Ok(Step::Chosen(None)), _) => self.ended(&handshake, None, now),
            (Err(miss), Some(meeting)) if handshake.medium == Medium::Unix => {
                meeting.unix_missed(miss, now)
            }
            (Err(miss), _) => self.ended(&handshake, Some(miss), now),
        }
    }

    fn ended(&mut self, handshake: &Handshake, miss: Option<Miss>, now: Instant) {
        let dialled = |candidate: &Candidate| Some(candidate.address) == handshake.target;
        if let Some(at) = self.candidates.iter().position(dialled) {
            let miss = miss.map(|miss| match miss.fault.verdict {
                Verdict::TimedOut if handshake.is_authentic() => self.candidates[at].stalled(miss),
                _ => miss,
            });
            self.missed(at, miss, now);
        }
    }

    fn missed(&mut self, at: usize, miss: Option<Miss>, now: Instant) {
        let blocked = miss.as_ref().is_some_and(|miss| !miss.sense.may_pass());
        if let (Some(meeting), Some(miss)) = (&mut self.meeting, &miss) {
            meeting.note(miss, now);
        }
        self.candidates[at].missed(miss, !self.links.is_empty(), now);
        let candidate = &self.candidates[at];
        if self.meeting.is_some() && blocked && at == 0 {
            // Within a host, the other addresses wait for the first to fail.
            let waiting = |other: &&mut Candidate| other.due.is_none() && other.last_miss.is_none();
            self.candidates.iter_mut().filter(waiting).for_each(|other| other.due = Some(now));
        } else if let (None, Some(outage)) = (&self.meeting, &mut self.outage)
            && candidate.is_refused()
            && !candidate.walled
        {
            outage.refusal();
        }
    }

    fn link_of(
        &self,
        scene: &Scene,
        handshake: &Handshake,
        number: u32,
        now: Instant,
    ) -> Option<Link> {
        let ([own, peer], roster) = (handshake.ends?, scene.roster());
        let interface = |card: &Card, ip| {
            card.addresses()
                .iter()
                .find(|address| address.socket.ip() == ip)
                .map(|address| address.interface)
        };
        let interfaces =
            [interface(roster.own(), own.ip()), interface(&roster.cards[self.peer], peer.ip())];
        Some(Link { number, interfaces, addresses: [own.ip(), peer.ip()], since: now })
    }

    /// Whether it would bring back a link that changes bytes, while the pair has another.
    fn is_shunned(&self, scene: &Scene, handshake: &Handshake, now: Instant) -> bool {
        let is_held = |link: Link| self.quarantine.holds(link.interfaces, now);
        !self.links.is_empty() && self.link_of(scene, handshake, 0, now).is_some_and(is_held)
    }

    /// The peer's address on a link that is up.
    pub(super) fn address_of(&self, number: u32) -> Option<IpAddr> {
        self.links.iter().find(|link| link.number == number).map(|link| link.addresses[1])
    }

    /// For the lower rank: keeps a further link if it joins two interfaces that have none.
    fn judge(&mut self, scene: &mut Scene, handshake: Handshake, now: Instant) {
        let most = if scene.roster().same_network(self.peer) { 1 } else { MAX_LINKS };
        let number = self.next_number;
        let is_new = |new: Link| self.links.iter().all(|link| link.interfaces != new.interfaces);
        if self.braided
            && self.links.len() < most
            && !self.is_shunned(scene, &handshake, now)
            && self.link_of(scene, &handshake, number, now).is_some_and(is_new)
        {
            handshake.announce(Some(Choice { media: [false, true], number }));
            return self.attach(scene, handshake, number, now);
        }
        handshake.announce(None);
        self.ended(&handshake, None, now);
        // The peer may have dialled because it knows better than this rank that the old link is dead.
        scene.shared().lock().poke(self.peer);
    }

    fn attach(&mut self, scene: &mut Scene, handshake: Handshake, number: u32, now: Instant) {
        let Some(connection) = self.admit(scene, handshake, number, now) else { return };
        self.report_losses(scene, |_| true);
        if !scene.shared().lock().attach(self.peer, connection) {
            self.lose_link(number, None, now);
        }
    }

    /// Books a connection as a link.
    pub(super) fn admit(
        &mut self,
        scene: &Scene,
        handshake: Handshake,
        number: u32,
        now: Instant,
    ) -> Option<Connection> {
        self.next_number = number.wrapping_add(1);
        self.ended(&handshake, None, now);
        let link = self.link_of(scene, &handshake, number, now)?;
        for candidate in &mut self.candidates {
            candidate.peer_is_alive(now);
            if Some(candidate.interface) == link.interfaces[1] {
                candidate.linked();
            }
        }
        let address = link.addresses[1];
        self.links.push(link);
        self.outage = None;
        if std::mem::take(&mut self.warned) {
            scene.shared().peek().report_answer(self.peer);
        }
        Some(Connection { socket: handshake.into_socket(), number, address })
    }

    /// The engine's wire has lost a link, or without a `cut` could not take it.
    pub(super) fn lose_link(&mut self, number: u32, cut: Option<Cut>, now: Instant) {
        let Some(at) = self.links.iter().position(|link| link.number == number) else { return };
        let link = self.links.remove(at);
        self.braided |= cut.is_some();
        if cut == Some(Cut::Corrupted) {
            self.quarantine.admit(link.interfaces, now);
        }
        self.losses.extend(cut.map(|cut| (now, link.addresses, cut)));
        for candidate in &mut self.candidates {
            if link.interfaces[1].is_none_or(|interface| interface == candidate.interface) {
                candidate.lost(now - link.since, now);
            }
            if self.links.is_empty() && cut.is_some() {
                candidate.hurry(now);
            }
        }
        if self.links.is_empty() && self.braided {
            (self.outage, self.last_look) = (Some(Outage::new(cut == Some(Cut::Closed))), now);
        }
    }

    fn report_losses(&mut self, scene: &Scene, is_due: impl Fn(&Loss) -> bool) {
        for (_, addresses, cut) in self.losses.extract_if(.., |loss| is_due(loss)) {
            let why = match cut {
                Cut::Closed => "the connection was closed".into(),
                Cut::Broken(errno) => Errno::from_raw_os_error(errno).to_string(),
                Cut::Silent => "its packets went unanswered".into(),
                Cut::Corrupted => "it changed the bytes that it carried".into(),
                Cut::Reported => format!("rank {} found it dead", self.peer),
            };
            scene.shared().peek().count_lost_link(self.peer, addresses, &why);
        }
    }

    /// Dials what is due and draws conclusions. Returns when to be called again, if no descriptor
    /// signals before.
    pub(super) fn advance(&mut self, scene: &mut Scene, now: Instant) -> Option<Instant> {
        if self.queued && self.meeting.is_some() && scene.running >= MAX_RUNNING {
            self.last_look = now;
            return Some(now + TICK);
        }
        self.queued = false;
        // Only a poll shows that nothing has come, and after a busy turn the last is long ago.
        let overdue = |this: &Self, handshake: &Handshake| {
            let age = scene.polled - handshake.began;
            if handshake.is_connecting() {
                age > PATIENCE
            } else {
                age > SILENT && !this.is_telling(handshake)
            }
        };
        let overdue: Vec<_> =
            (0..self.handshakes.len()).filter(|&at| overdue(self, &self.handshakes[at])).collect();
        let overdue: Vec<_> =
            overdue.into_iter().rev().map(|at| self.handshakes.remove(at)).collect();
        for handshake in overdue {
            let miss = handshake.timed_out();
            self.take(scene, handshake, Err(miss), now);
        }
        let before = self.handshakes.len();
        self.dial(scene, now);
        scene.running += self.handshakes.len() - before;
        self.watch(scene, now);
        if self.meeting.is_some() {
            self.meet(scene, now);
        } else if let Some(ending) =
            self.outage.as_ref().and_then(|outage| outage.ending(self.is_walled()))
        {
            self.give_up(scene, ending);
        }
        self.report_losses(scene, |(at, _, cut)| {
            matches!(cut, Cut::Silent | Cut::Reported | Cut::Corrupted) || now > *at + MOURNING
        });
        let busy = self.outage.is_some() || !self.losses.is_empty() || !self.handshakes.is_empty();
        let dues =
            self.candidates.iter().filter(|it| self.wants(scene, it)).filter_map(|it| it.due);
        dues.chain(busy.then_some(now + TICK)).min()
    }

    fn wants(&self, scene: &Scene, candidate: &Candidate) -> bool {
        let dialled = self.handshakes.iter().any(|it| it.target == Some(candidate.address));
        let covered = |link: &Link| {
            link.interfaces[1] == Some(candidate.interface)
                || scene.roster().same_network(self.peer)
        };
        match &self.meeting {
            _ if dialled => false,
            Some(meeting) => meeting.won[Medium::Tcp as usize].is_none(),
            None if !self.braided => false,
            None => {
                candidate.doubtful
                    || (self.links.len() < MAX_LINKS && !self.links.iter().any(covered))
            }
        }
    }

    fn dial(&mut self, scene: &Scene, now: Instant) {
        if let Some(meeting) = &mut self.meeting
            && meeting.take_unix_turn(now)
        {
            match Handshake::dial_unix(scene.roster(), self.peer, Purpose::Link) {
                Ok(handshake) => self.handshakes.push(handshake),
                Err(miss) => meeting.unix_missed(miss, now),
            }
        }
        for at in 0..self.candidates.len() {
            if self.wants(scene, &self.candidates[at])
                && self.candidates[at].due.take_if(|due| *due <= now).is_some()
            {
                match Handshake::dial_tcp(
                    scene.roster(),
                    self.peer,
                    self.candidates[at].address,
                    Purpose::Link,
                ) {
                    Ok(handshake) => self.handshakes.push(handshake),
                    Err(miss) => self.missed(at, Some(miss), now),
                }
            }
        }
    }

    /// Keeps the time of an outage.
    fn watch(&mut self, scene: &Scene, now: Instant) {
        let step = now - std::mem::replace(&mut self.last_look, now);
        let open = self.handshakes.iter().filter(|it| !it.is_connecting() && self.is_telling(it));
        let age = open.map(|handshake| now - handshake.began).max().unwrap_or_default();
        let Some(outage) = &mut self.outage else { return };
        outage.elapse(step);
        if age > LIVE {
            outage.sign_of_life();
        }
        if age > SILENT && !std::mem::replace(&mut self.warned, true) {
            scene.shared().peek().report_silence(self.peer);
        }
    }

    /// Whether the peer's host is what is at the other end. An address may as well lead to a proxy,
    /// or to anything else that accepts and says nothing.
    pub(super) fn is_telling(&self, handshake: &Handshake) -> bool {
        let dialled = self.candidates.iter().find(|it| Some(it.address) == handshake.target);
        dialled.is_none_or(|it| it.is_known() || (it.telling && self.meeting.is_some()))
    }

    fn is_walled(&self) -> bool {
        self.candidates.iter().all(|candidate| candidate.walled)
    }

    pub(super) fn misses(&self) -> impl Iterator<Item = &Miss> {
        self.candidates.iter().filter_map(|candidate| candidate.last_miss.as_ref())
    }

    pub(super) fn give_up(&mut self, scene: &Scene, ending: Ending) {
        let (peer, tried) = (self.peer, sum_up(self.misses()).evidence);
        let error = match ending {
            Ending::Dead if self.meeting.is_some() && !scene.roster().same_network(peer) => {
                Error::peer_gone(
                    peer,
                    format_args!(
                        "it died or exited, or else a firewall rejects this rank's dials and it has not dialled back ({tried})"
                    ),
                )
            }
            Ending::Dead => {
                Error::peer_gone(peer, "it died or exited, and no longer accepts connections")
            }
            Ending::Vanished => Error::peer_gone(
                peer,
                format_args!(
                    "its host has not been reached for {} s, by `tcp`, the pair's only path: {tried}",
                    VANISHED.as_secs()
                ),
            ),
        };
        scene.shared().lock().give_up_on(peer, error, ending == Ending::Dead);
        self.retire();
    }

    /// The pair has no more business.
    pub(super) fn retire(&mut self) {
        (self.meeting, self.outage, self.braided) = (None, None, false);
        (self.handshakes, self.candidates) = (Vec::new(), Vec::new());
        self.losses.clear();
    }
}
