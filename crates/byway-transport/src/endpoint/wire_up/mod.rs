//! All dialling of one peer: to meet it, and then to keep a link on each interface that has one.

mod conclusion;
mod dialling;
mod outage;

use std::net::IpAddr;
use std::time::Duration;

use byway_proto::liveness::Outage;
use byway_proto::multipath::{Cut, MAX_LINKS};
use byway_proto::route::Verdict;
use rustix::io::Errno;

use super::candidate::Candidate;
use super::connect_error::{ConnectError, ConnectErrorKind};
use super::first_contact::FirstContact;
use super::handshake::{Choice, Handshake, PATIENCE, SocketKind, Step};
use super::quarantine::Quarantine;
use super::shared::Shared;
use crate::address::Address;
use crate::paths::tcp::TcpLink;
use byway_base::clock::Instant;

/// A peer whose kernel holds a connection is stopped if it has not answered on it for this long.
const SILENT: Duration = Duration::from_secs(8);
/// A link that ends with its peer is no news. This is long enough to find that out.
const LOSS_DELAY: Duration = Duration::from_secs(1);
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
    /// A dial is due, and waits for its turn.
    is_queued: bool,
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
    /// The user has been told that the peer is stopped, or that its host is out of reach.
    warned: bool,
    is_reported_out: bool,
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
            is_queued: false,
            contact: Some(contact),
            links: Vec::new(),
            quarantine: Quarantine::default(),
            is_multipath: false,
            next_number: 0,
            outage: Some(Outage::new(shared.outage_limit(peer), None)),
            losses: Vec::new(),
            last_look: now,
            warned: false,
            is_reported_out: false,
        }
    }

    /// The index of the candidate that a handshake has dialled, if it has dialled one.
    fn candidate_of(&self, handshake: &Handshake) -> Option<usize> {
        self.candidates.iter().position(|it| Some(it.address) == handshake.target)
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
            && let Some(at) = self.candidate_of(&handshake)
        {
            self.candidates[at].answered();
            shared.reachability.got_through(&shared.provers.setup().table, self.peer);
        }
        self.note_outcome(shared, &handshake, &step, now);
        if let Some(outage) =
            self.outage.as_mut().filter(|_| step.is_ok() && handshake.is_authentic())
        {
            outage.doubt_refusals();
        }
        if step.as_ref().is_err_and(|error| error.kind == ConnectErrorKind::Early) {
            self.outage.iter_mut().for_each(Outage::sign_of_life);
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
            (Ok(Step::Verified), None) => self.keep_or_decline(shared, handshake, now),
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
        if let Some(at) = self.candidate_of(handshake) {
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
    fn keep_or_decline(&mut self, shared: &mut Shared, handshake: Handshake, now: Instant) {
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
            self.lose_link(shared, number, None, now);
        }
    }

    /// Books a connection as a link.
    pub(super) fn admit(
        &mut self,
        shared: &mut Shared,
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
        if link.interfaces[1].is_none()
            && self.candidates.iter().all(|it| it.address.ip() != address)
        {
            self.candidates.extend(Candidate::moved(shared.table(), self.peer, address, now));
        }
        self.links.push(link);
        self.end_outage(shared);
        Some(handshake.into_link(number, address))
    }

    /// The pair's wire has lost a link, or without a `cut` could not take it.
    pub(super) fn lose_link(
        &mut self,
        shared: &mut Shared,
        number: u32,
        cut: Option<Cut>,
        now: Instant,
    ) {
        let Some(at) = self.links.iter().position(|link| link.number == number) else { return };
        let link = self.links.remove(at);
        self.is_multipath |= cut.is_some();
        if cut != Some(Cut::Closed) {
            shared.dials.doubt(link.addresses[1]);
        }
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
            let outage = Outage::new(shared.outage_limit(self.peer), cut);
            (self.outage, self.last_look) = (Some(outage), now);
        }
    }

    fn report_losses(&mut self, shared: &Shared, is_due: impl Fn(&Loss) -> bool) {
        for (_, addresses, cut) in self.losses.extract_if(.., |loss| is_due(loss)) {
            let why = match cut {
                Cut::Closed => "the connection was closed".into(),
                Cut::Reset => "the connection was reset".into(),
                Cut::Broken(errno) => Errno::from_raw_os_error(errno).to_string(),
                Cut::Silent => "its packets went unanswered".into(),
                Cut::Corrupted => "it changed the bytes that it carried".into(),
                Cut::Reported => format!("rank {} found it dead", shared.table().shown(self.peer)),
            };
            shared.with_pair(self.peer, |pair| pair.count_lost_link(addresses, &why));
        }
    }

    /// Dials what is due and draws conclusions. Returns when to be called again, if no descriptor
    /// signals before.
    pub(super) fn advance(&mut self, shared: &mut Shared, now: Instant) -> Option<Instant> {
        // Only a poll shows that nothing has come, and after a busy turn the last is long ago.
        let overdue = |this: &Self, handshake: &Handshake| {
            let age = shared.polled - handshake.moved;
            if handshake.is_connecting() {
                age > PATIENCE
            } else {
                age > SILENT && !this.reaches_peer_host(handshake)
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
        self.dial(shared, now);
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
        self.free_slot(shared);
        let busy = self.outage.is_some() || !self.losses.is_empty() || !self.handshakes.is_empty();
        let dues =
            self.candidates.iter().filter(|it| self.wants(shared, it)).filter_map(|it| it.due);
        dues.filter(|_| !self.is_queued).chain(busy.then_some(now + TICK)).min()
    }

    /// Whether the peer's host is what is at the other end. An address may as well lead to a proxy,
    /// or to anything else that accepts and says nothing.
    pub(super) fn reaches_peer_host(&self, handshake: &Handshake) -> bool {
        let dialled = self.candidate_of(handshake).map(|at| &self.candidates[at]);
        dialled.is_none_or(|it| it.is_known() || (it.is_likely && self.contact.is_some()))
    }

    fn is_firewalled(&self) -> bool {
        self.candidates.iter().all(|candidate| candidate.firewalled)
    }

    pub(super) fn errors(&self) -> impl Iterator<Item = &ConnectError> {
        self.candidates.iter().filter_map(|candidate| candidate.last_error.as_ref())
    }

    /// The pair has no more business.
    pub(super) fn retire(&mut self) {
        (self.contact, self.outage, self.is_multipath) = (None, None, false);
        (self.handshakes, self.candidates) = (Vec::new(), Vec::new());
        self.losses.clear();
    }
}
