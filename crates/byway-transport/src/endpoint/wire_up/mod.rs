//! All dialling of one peer: to meet it, and then to keep a link on each interface that has one.

mod conclusion;

use std::net::IpAddr;
use std::time::Duration;

use byway_proto::liveness::{Ending, Outage, VANISHED};
use byway_proto::multipath::{Cut, MAX_LINKS};
use byway_proto::route::Verdict;
use rustix::io::Errno;

use super::candidate::Candidate;
use super::connect_error::{ConnectError, sum_up};
use super::first_contact::FirstContact;
use super::handshake::{Choice, Handshake, PATIENCE, SocketKind, Step};
use super::keys::Purpose;
use super::quarantine::Quarantine;
use super::shared::Shared;
use crate::address::Address;
use crate::handler::PeerEvent;
use crate::paths::tcp::TcpLink;
use byway_base::clock::Instant;
use byway_base::error::Error;

/// A connection that the kernel has kept open for this long has a live peer at its end,
const LIVE: Duration = Duration::from_secs(5);
/// and one that is stopped if it still has not answered by now.
const SILENT: Duration = Duration::from_secs(8);
/// A link that ends with its peer is no news. This is long enough to find that out.
const LOSS_DELAY: Duration = Duration::from_secs(1);
/// No new peer is dialled while this many young handshakes run.
const MAX_RUNNING: usize = 64;
/// How often deadlines are looked at, while there are any.
const TICK: Duration = Duration::from_millis(50);

/// A link that is up.
struct LinkState {
    number: u32,
    /// This rank's interface and the peer's, if they have published these IP addresses.
    interfaces: [Option<u8>; 2],
    /// This rank's and the peer's.
    addresses: [IpAddr; 2],
    since: Instant,
}

/// When a link ended, between which addresses, and how.
type Loss = (Instant, [IpAddr; 2], Cut);

pub(super) struct WireUp {
    peer: usize,
    pub handshakes: Vec<Handshake>,
    candidates: Vec<Candidate>,
    /// It waits for fewer handshakes to be running before it dials.
    queued: bool,
    contact: Option<FirstContact>,
    links: Vec<LinkState>,
    quarantine: Quarantine,
    /// The pair's wire is `tcp`, so its links are kept up.
    is_multipath: bool,
    /// The leader's number for the next link.
    next_number: u32,
    outage: Option<Outage>,
    /// Links that have ended, and have not been reported.
    losses: Vec<Loss>,
    last_look: Instant,
    warned: bool,
}

impl WireUp {
    pub(super) fn new(shared: &Shared, peer: usize, now: Instant) -> Self {
        let contact = FirstContact::new(shared.table(), peer, now);
        let mut candidates = Candidate::all(shared.table(), peer, now);
        candidates.retain(|_| contact.barred[SocketKind::Tcp as usize].is_none());
        Self {
            peer,
            handshakes: Vec::new(),
            candidates,
            queued: true,
            contact: Some(contact),
            links: Vec::new(),
            quarantine: Quarantine::default(),
            is_multipath: false,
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
        shared: &mut Shared,
        mut handshake: Handshake,
        step: Result<Step, ConnectError>,
        now: Instant,
    ) {
        if self.is_quarantined(shared, &handshake, now) {
            handshake.decline();
        }
        if step.is_ok()
            && handshake.is_authentic()
            && let Some(candidate) = self.candidate(&handshake)
        {
            candidate.answered();
            shared.reachability.got_through(&shared.provers.setup().table, self.peer);
        }
        self.queued = false;
        if let Some(outage) =
            self.outage.as_mut().filter(|_| step.is_ok() && handshake.is_authentic())
        {
            outage.doubt_refusals();
        }
        match (step, &mut self.contact) {
            (Ok(Step::Pending | Step::Greeted(_)), _) => self.handshakes.push(handshake),
            (Ok(step @ (Step::Verified | Step::Chosen(Some(_)))), Some(contact)) => {
                if let Step::Chosen(choice) = step {
                    contact.chosen = choice;
                }
                contact.win(handshake, now);
                // The next connection may be a further link, which needs the wire to be there.
                self.meet(shared, now);
            }
            (Ok(Step::Verified), None) => self.judge(shared, handshake, now),
            (Ok(Step::Chosen(Some(choice))), None) => {
                self.attach(shared, handshake, choice.number, now)
            }
            (Ok(Step::Chosen(None)), _) => self.ended(&handshake, None, now),
            (Err(error), Some(contact)) if handshake.kind == SocketKind::Unix => {
                contact.unix_failed(error, now)
            }
            (Err(error), _) => self.ended(&handshake, Some(error), now),
        }
    }

    fn ended(&mut self, handshake: &Handshake, error: Option<ConnectError>, now: Instant) {
        let dialled = |candidate: &Candidate| Some(candidate.address) == handshake.target;
        if let Some(at) = self.candidates.iter().position(dialled) {
            let error = error.map(|error| match error.fault.verdict {
                Verdict::TimedOut if handshake.is_authentic() => self.candidates[at].stalled(error),
                _ => error,
            });
            self.failed(at, error, now);
        }
    }

    fn failed(&mut self, at: usize, error: Option<ConnectError>, now: Instant) {
        let blocked = error.as_ref().is_some_and(|error| !error.kind.is_transient());
        if let (Some(contact), Some(error)) = (&mut self.contact, &error) {
            contact.note(error, now);
        }
        self.candidates[at].failed(error, !self.links.is_empty(), now);
        let candidate = &self.candidates[at];
        if self.contact.is_some() && blocked && at == 0 {
            // Within a host, the other addresses wait for the first to fail.
            let waiting =
                |other: &&mut Candidate| other.due.is_none() && other.last_error.is_none();
            self.candidates.iter_mut().filter(waiting).for_each(|other| other.due = Some(now));
        } else if let (None, Some(outage)) = (&self.contact, &mut self.outage)
            && candidate.is_refused()
            && !candidate.firewalled
        {
            outage.refusal();
        }
    }

    fn link_of(
        &self,
        shared: &Shared,
        handshake: &Handshake,
        number: u32,
        now: Instant,
    ) -> Option<LinkState> {
        let ([own, peer], table) = (handshake.ends?, shared.table());
        let interface = |address: &Address, ip| {
            address
                .addresses()
                .iter()
                .find(|address| address.socket.ip() == ip)
                .map(|address| address.interface)
        };
        let interfaces =
            [interface(table.own(), own.ip()), interface(table.get(self.peer), peer.ip())];
        Some(LinkState { number, interfaces, addresses: [own.ip(), peer.ip()], since: now })
    }

    /// Whether it would bring back a link that changes bytes, while the pair has another.
    fn is_quarantined(&self, shared: &Shared, handshake: &Handshake, now: Instant) -> bool {
        let is_held = |link: LinkState| self.quarantine.holds(link.interfaces, now);
        !self.links.is_empty() && self.link_of(shared, handshake, 0, now).is_some_and(is_held)
    }

    /// The peer's address on a link that is up.
    pub(super) fn address_of(&self, number: u32) -> Option<IpAddr> {
        self.links.iter().find(|link| link.number == number).map(|link| link.addresses[1])
    }

    /// For the leader: keeps a further link if it joins two interfaces that have none.
    fn judge(&mut self, shared: &mut Shared, handshake: Handshake, now: Instant) {
        let most = if shared.table().same_network(self.peer) { 1 } else { MAX_LINKS };
        let number = self.next_number;
        let is_new =
            |new: LinkState| self.links.iter().all(|link| link.interfaces != new.interfaces);
        if self.is_multipath
            && self.links.len() < most
            && !self.is_quarantined(shared, &handshake, now)
            && self.link_of(shared, &handshake, number, now).is_some_and(is_new)
        {
            handshake.announce(Some(Choice { kinds: [false, true], number }));
            return self.attach(shared, handshake, number, now);
        }
        handshake.announce(None);
        self.ended(&handshake, None, now);
        // The peer may have dialled because it knows better than this rank that the old link is dead.
        shared.with_pair(self.peer, |pair| pair.connection().map(|it| it.poke()));
    }

    fn attach(&mut self, shared: &mut Shared, handshake: Handshake, number: u32, now: Instant) {
        let Some(connection) = self.admit(shared, handshake, number, now) else { return };
        self.report_losses(shared, |_| true);
        if !shared.with_pair(self.peer, |pair| pair.attach(connection)) {
            self.lose_link(number, None, now);
        }
    }

    /// Books a connection as a link.
    pub(super) fn admit(
        &mut self,
        shared: &Shared,
        handshake: Handshake,
        number: u32,
        now: Instant,
    ) -> Option<TcpLink> {
        self.next_number = number.wrapping_add(1);
        self.ended(&handshake, None, now);
        let link = self.link_of(shared, &handshake, number, now)?;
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
            shared.with_pair(self.peer, |pair| pair.report_answer());
        }
        Some(TcpLink { socket: handshake.into_socket(), number, address })
    }

    /// The pair's wire has lost a link, or without a `cut` could not take it.
    pub(super) fn lose_link(&mut self, number: u32, cut: Option<Cut>, now: Instant) {
        let Some(at) = self.links.iter().position(|link| link.number == number) else { return };
        let link = self.links.remove(at);
        self.is_multipath |= cut.is_some();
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
        if self.links.is_empty() && self.is_multipath {
            (self.outage, self.last_look) = (Some(Outage::new(cut == Some(Cut::Closed))), now);
        }
    }

    fn report_losses(&mut self, shared: &Shared, is_due: impl Fn(&Loss) -> bool) {
        for (_, addresses, cut) in self.losses.extract_if(.., |loss| is_due(loss)) {
            let why = match cut {
                Cut::Closed => "the connection was closed".into(),
                Cut::Broken(errno) => Errno::from_raw_os_error(errno).to_string(),
                Cut::Silent => "its packets went unanswered".into(),
                Cut::Corrupted => "it changed the bytes that it carried".into(),
                Cut::Reported => format!("rank {} found it dead", self.peer),
            };
            shared.with_pair(self.peer, |pair| pair.count_lost_link(addresses, &why));
        }
    }

    /// Dials what is due and draws conclusions. Returns when to be called again, if no descriptor
    /// signals before.
    pub(super) fn advance(&mut self, shared: &mut Shared, now: Instant) -> Option<Instant> {
        if self.queued && self.contact.is_some() && shared.running >= MAX_RUNNING {
            self.last_look = now;
            return Some(now + TICK);
        }
        self.queued = false;
        // Only a poll shows that nothing has come, and after a busy turn the last is long ago.
        let overdue = |this: &Self, handshake: &Handshake| {
            let age = shared.polled - handshake.began;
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
            let error = handshake.timed_out();
            self.take(shared, handshake, Err(error), now);
        }
        let before = self.handshakes.len();
        self.dial(shared, now);
        shared.running += self.handshakes.len() - before;
        self.watch(shared, now);
        if self.contact.is_some() {
            self.meet(shared, now);
        } else if let Some(ending) =
            self.outage.as_ref().and_then(|outage| outage.ending(self.is_firewalled()))
        {
            self.give_up(shared, ending);
        }
        self.report_losses(shared, |(at, _, cut)| {
            matches!(cut, Cut::Silent | Cut::Reported | Cut::Corrupted) || now > *at + LOSS_DELAY
        });
        let busy = self.outage.is_some() || !self.losses.is_empty() || !self.handshakes.is_empty();
        let dues =
            self.candidates.iter().filter(|it| self.wants(shared, it)).filter_map(|it| it.due);
        dues.chain(busy.then_some(now + TICK)).min()
    }

    fn wants(&self, shared: &Shared, candidate: &Candidate) -> bool {
        let dialled = self.handshakes.iter().any(|it| it.target == Some(candidate.address));
        let covered = |link: &LinkState| {
            link.interfaces[1] == Some(candidate.interface)
                || shared.table().same_network(self.peer)
        };
        match &self.contact {
            _ if dialled => false,
            Some(contact) => contact.won[SocketKind::Tcp as usize].is_none(),
            None if !self.is_multipath => false,
            None => {
                candidate.doubtful
                    || (self.links.len() < MAX_LINKS && !self.links.iter().any(covered))
            }
        }
    }

    fn dial(&mut self, shared: &Shared, now: Instant) {
        if let Some(contact) = &mut self.contact
            && contact.take_unix_turn(now)
        {
            match Handshake::dial_unix(shared.table(), self.peer, Purpose::Link) {
                Ok(handshake) => self.handshakes.push(handshake),
                Err(error) => contact.unix_failed(error, now),
            }
        }
        for at in 0..self.candidates.len() {
            if self.wants(shared, &self.candidates[at])
                && self.candidates[at].due.take_if(|due| *due <= now).is_some()
            {
                match Handshake::dial_tcp(
                    shared.table(),
                    self.peer,
                    self.candidates[at].address,
                    Purpose::Link,
                ) {
                    Ok(handshake) => self.handshakes.push(handshake),
                    Err(error) => self.failed(at, Some(error), now),
                }
            }
        }
    }

    /// Keeps the time of an outage.
    fn watch(&mut self, shared: &Shared, now: Instant) {
        let step = now - std::mem::replace(&mut self.last_look, now);
        let open = self.handshakes.iter().filter(|it| !it.is_connecting() && self.is_telling(it));
        let age = open.map(|handshake| now - handshake.began).max().unwrap_or_default();
        let Some(outage) = &mut self.outage else { return };
        outage.elapse(step);
        if age > LIVE {
            outage.sign_of_life();
        }
        if age > SILENT && !std::mem::replace(&mut self.warned, true) {
            shared.with_pair(self.peer, |pair| pair.report_silence());
        }
    }

    /// Whether the peer's host is what is at the other end. An address may as well lead to a proxy,
    /// or to anything else that accepts and says nothing.
    pub(super) fn is_telling(&self, handshake: &Handshake) -> bool {
        let dialled = self.candidates.iter().find(|it| Some(it.address) == handshake.target);
        dialled.is_none_or(|it| it.is_known() || (it.telling && self.contact.is_some()))
    }

    fn is_firewalled(&self) -> bool {
        self.candidates.iter().all(|candidate| candidate.firewalled)
    }

    pub(super) fn errors(&self) -> impl Iterator<Item = &ConnectError> {
        self.candidates.iter().filter_map(|candidate| candidate.last_error.as_ref())
    }

    pub(super) fn give_up(&mut self, shared: &Shared, ending: Ending) {
        let (peer, tried) = (self.peer, sum_up(self.errors()).evidence);
        let error = match ending {
            Ending::Dead if self.contact.is_some() && !shared.table().same_network(peer) => {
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
        shared.report(peer, PeerEvent::Unreachable { error, is_dead: ending == Ending::Dead });
        self.retire();
    }

    /// The pair has no more business.
    pub(super) fn retire(&mut self) {
        (self.contact, self.outage, self.is_multipath) = (None, None, false);
        (self.handshakes, self.candidates) = (Vec::new(), Vec::new());
        self.losses.clear();
    }
}
