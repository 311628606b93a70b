//! How a wire-up ends its [`FirstContact`]: with connections, with the peer's death, or with neither.

use byway_proto::liveness::Ending;
use byway_proto::route::Fault;

use super::WireUp;
use crate::endpoint::candidate::Candidate;
use crate::endpoint::connect_error::{ConnectErrorKind, sum_up};
use crate::endpoint::first_contact::FirstContact;
use crate::endpoint::handshake::{Handshake, SocketKind, YOUNG};
use crate::endpoint::shared::Shared;
use crate::setup::Sockets;
use byway_base::clock::Instant;

impl WireUp {
    /// Ends the contact if it is time.
    pub(super) fn meet(&mut self, shared: &mut Shared, now: Instant) {
        if self.handshakes.iter().any(|it| self.is_stalled(it, now)) {
            self.contact.iter_mut().for_each(|contact| contact.wait_for_stopped_peer(now));
        }
        let Some(contact) = &self.contact else { return };
        let running = [SocketKind::Unix, SocketKind::Tcp]
            .map(|kind| self.handshakes.iter().any(|it| it.kind == kind));
        let hopeful = |it: &Candidate| !it.is_blocked();
        if contact.is_won(running, self.candidates.iter().any(hopeful), now) {
            return if contact.lacks_chosen_unix_socket() {
                self.give_up(shared, Ending::Dead)
            } else {
                self.conclude(shared, now)
            };
        }
        let [unix, tcp] =
            contact.barred.each_ref().map(|error| error.as_ref().map(|error| error.kind));
        let starved = contact.has_run_short(now) && running == [false; 2] && self.is_starved(unix);
        let mut likely = self.candidates.iter().filter(|it| it.is_likely).peekable();
        let refused = likely.peek().is_some()
            && likely.all(Candidate::is_refused)
            && !self.handshakes.iter().any(|handshake| self.reaches_peer_host(handshake));
        if shared.table().same_network(self.peer) {
            let vacant = self
                .candidates
                .first()
                .map_or(unix == Some(ConnectErrorKind::Refused), Candidate::is_refused);
            if vacant && unix.is_some() && !self.candidates.iter().any(hopeful) {
                return self.give_up(shared, Ending::Dead);
            }
        } else if let Some(outage) = self.outage.as_mut().filter(|_| refused)
            && shared.reachability.would_have_met(&shared.provers.setup().table, self.peer, now)
        {
            outage.refusal();
        }
        match self.outage.as_ref().and_then(|outage| outage.ending(false)) {
            Some(Ending::Dead) => self.give_up(shared, Ending::Dead),
            Some(Ending::Vanished) => self.conclude(shared, now),
            None if (unix.is_some() && tcp.is_some() && running == [false; 2]) || starved => {
                self.conclude(shared, now)
            }
            None => {}
        }
    }

    /// Whether a dial has been connected for a while, to an address that may yet work.
    fn is_stalled(&self, handshake: &Handshake, now: Instant) -> bool {
        let dialled = self.candidate_of(handshake).map(|at| &self.candidates[at]);
        dialled.is_some_and(|it| it.is_likely && !it.is_blocked())
            && !handshake.is_connecting()
            && now > handshake.began + YOUNG
    }

    /// Whether a descriptor was lacking at the last try, and the Unix socket will not be tried again.
    fn is_starved(&self, unix: Option<ConnectErrorKind>) -> bool {
        unix.is_some()
            && (unix == Some(ConnectErrorKind::Starved)
                || self.errors().any(|error| error.kind == ConnectErrorKind::Starved))
    }

    /// Hands the pair's connections, or the lack of them, on to have its route proved.
    fn conclude(&mut self, shared: &mut Shared, now: Instant) {
        let Some(mut contact) = self.contact.take() else { return };
        let number = contact.chosen.map_or(self.next_number, |choice| choice.number);
        contact.announce(number);
        let [unix, tcp] = std::mem::take(&mut contact.won);
        let tcp = tcp.and_then(|handshake| self.admit(shared, handshake, number, now));
        let tcp = tcp.ok_or_else(|| self.tcp_fault(&contact));
        let unix = unix.map(Handshake::into_socket).ok_or_else(|| contact.unix_fault());
        (self.is_multipath, self.outage) = (unix.is_err() && tcp.is_ok(), None);
        if !self.is_multipath {
            self.handshakes.clear();
        }
        shared.provers.prove_host(self.peer, Sockets { unix, tcp });
    }

    fn tcp_fault(&self, contact: &FirstContact) -> Fault {
        match &contact.barred[SocketKind::Tcp as usize] {
            Some(error) => error.fault.clone(),
            None => {
                let late: Vec<_> = self.handshakes.iter().map(Handshake::timed_out).collect();
                sum_up(self.errors().chain(late.iter().filter(|_| self.errors().next().is_none())))
            }
        }
    }
}
