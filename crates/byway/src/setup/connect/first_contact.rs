//! How an approach ends its [`Meeting`]: with connections, with the peer's death, or with neither.

use byway_proto::liveness::Ending;
use byway_proto::route::Fault;

use super::Scene;
use super::approach::Approach;
use super::candidate::Candidate;
use super::handshake::{Handshake, Medium};
use super::meeting::{Meeting, Sockets};
use super::miss::{Sense, sum_up};
use crate::clock::Instant;
use crate::setup::host_route;

impl Approach {
    /// Ends the meeting if it is time.
    pub(super) fn meet(&mut self, scene: &mut Scene, now: Instant) {
        if self.handshakes.iter().any(|it| self.is_stalled(it, now)) {
            self.meeting.iter_mut().for_each(|meeting| meeting.wait_for_stopped_peer(now));
        }
        let Some(meeting) = &self.meeting else { return };
        let running = [Medium::Unix, Medium::Tcp]
            .map(|medium| self.handshakes.iter().any(|it| it.medium == medium));
        let hopeful = |it: &Candidate| !it.is_blocked();
        if meeting.is_won(running, self.candidates.iter().any(hopeful), now) {
            return if meeting.is_lopsided() {
                self.give_up(scene, Ending::Dead)
            } else {
                self.conclude(scene, now)
            };
        }
        let [unix, tcp] =
            meeting.barred.each_ref().map(|miss| miss.as_ref().map(|miss| miss.sense));
        let starved = meeting.is_famished(now) && running == [false; 2] && self.is_starved(unix);
        let mut telling = self.candidates.iter().filter(|it| it.telling).peekable();
        let refused = telling.peek().is_some()
            && telling.all(Candidate::is_refused)
            && !self.handshakes.iter().any(|handshake| self.is_telling(handshake));
        if scene.roster().same_network(self.peer) {
            let vacant =
                self.candidates.first().map_or(unix == Some(Sense::Refused), Candidate::is_refused);
            if vacant && unix.is_some() && !self.candidates.iter().any(hopeful) {
                return self.give_up(scene, Ending::Dead);
            }
        } else if let Some(outage) = self.outage.as_mut().filter(|_| refused)
            && scene.knocks.would_have_met(scene.crew.roster(), self.peer, now)
        {
            outage.refusal();
        }
        match self.outage.as_ref().and_then(|outage| outage.ending(false)) {
            Some(Ending::Dead) => self.give_up(scene, Ending::Dead),
            Some(Ending::Vanished) => self.conclude(scene, now),
            None if (unix.is_some() && tcp.is_some() && running == [false; 2]) || starved => {
                self.conclude(scene, now)
            }
            None => {}
        }
    }

    /// Whether a dial has been connected for a while, to an address that may yet work.
    fn is_stalled(&self, handshake: &Handshake, now: Instant) -> bool {
        let dialled = self.candidates.iter().find(|it| Some(it.address) == handshake.target);
        dialled.is_some_and(|it| it.telling && !it.is_blocked())
            && !handshake.is_connecting()
            && now > handshake.began + super::YOUNG
    }

    /// Whether a descriptor was lacking at the last try, and the Unix socket will not be tried again.
    fn is_starved(&self, unix: Option<Sense>) -> bool {
        unix.is_some()
            && (unix == Some(Sense::Starved)
                || self.misses().any(|miss| miss.sense == Sense::Starved))
    }

    /// Hands the pair's connections, or the lack of them, on to have its route proved.
    fn conclude(&mut self, scene: &mut Scene, now: Instant) {
        let Some(mut meeting) = self.meeting.take() else { return };
        let number = meeting.chosen.map_or(self.next_number, |choice| choice.number);
        meeting.announce(number);
        let [unix, tcp] = std::mem::take(&mut meeting.won);
        let tcp = tcp.and_then(|handshake| self.admit(scene, handshake, number, now));
        let tcp = tcp.ok_or_else(|| self.tcp_fault(&meeting));
        let unix = unix.map(Handshake::into_socket).ok_or_else(|| meeting.unix_fault());
        (self.braided, self.outage) = (unix.is_err() && tcp.is_ok(), None);
        if !self.braided {
            self.handshakes.clear();
        }
        host_route::begin(&mut scene.crew, self.peer, Sockets { unix, tcp });
    }

    fn tcp_fault(&self, meeting: &Meeting) -> Fault {
        match &meeting.barred[Medium::Tcp as usize] {
            Some(miss) => miss.fault.clone(),
            None => {
                let late: Vec<_> = self.handshakes.iter().map(Handshake::timed_out).collect();
                sum_up(self.misses().chain(late.iter().filter(|_| self.misses().next().is_none())))
            }
        }
    }
}
