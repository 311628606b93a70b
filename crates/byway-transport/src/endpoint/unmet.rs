//! How ranks that have no link learn of each other's end, for the price of one greeting.
//!
//! A rank that closes says goodbye to each, since a refused dial cannot tell that from a death. A rank
//! that waits for any source keeps an idle connection to each, and dials in earnest if that ends.

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use byway_sys::os::Descriptor;
use rustix::event::PollFlags;

use super::candidate::Candidate;
use super::connect_error::{ConnectError, ConnectErrorKind};
use super::handshake::{Greeting, Handshake, Step};
use super::keys::Purpose;
use super::shared::Shared;
use crate::address::AddressTable;
use crate::handler::PeerEvent;
use byway_base::clock::Instant;
use byway_proto::mtu::Probe;

/// The most ranks that are being dialled.
const MAX_RUNNING: usize = 64;
/// How long a dial may take. A rank that is stopped finds the greeting later.
const PATIENCE: Duration = Duration::from_secs(1);
const PAUSE: Duration = Duration::from_millis(20);
/// The most connections that are kept for one rank which watches this one.
const MAX_KEPT: usize = 8;

/// A greeting that is to reach a rank.
struct Call {
    peer: usize,
    purpose: Purpose,
    since: Instant,
    /// When the next try may begin, or when the one that is running is over.
    due: Instant,
    /// One for each address.
    dials: Vec<Handshake>,
}

/// How a try has ended.
enum Ending {
    Answered(Box<Handshake>),
    /// The peer's kernel has the greeting.
    Unanswered,
    Failed(ConnectErrorKind),
}

#[derive(Default)]
pub(super) struct Unmet {
    queue: VecDeque<Call>,
    running: Vec<Call>,
    /// The idle connections, each with its peer and whether this rank is the one that watches.
    idle: Vec<(Descriptor, usize, bool)>,
}

impl Unmet {
    pub(super) fn greet(&mut self, peer: usize, purpose: Purpose, now: Instant) {
        self.queue.push_back(Call { peer, purpose, since: now, due: now, dials: Vec::new() });
    }

    /// Keeps the connection of a rank that watches this one.
    pub(super) fn keep(&mut self, peer: usize, handshake: Handshake) {
        if self.idle.iter().filter(|(_, other, _)| *other == peer).count() < MAX_KEPT {
            self.idle.push((handshake.into_watched(), peer, false));
        }
    }

    pub(super) fn interests(&self) -> impl Iterator<Item = (BorrowedFd<'_>, PollFlags)> {
        let idle = self.idle.iter().map(|(socket, ..)| (socket.as_fd(), PollFlags::IN));
        idle.chain(self.running.iter().flat_map(|call| &call.dials).map(Handshake::interest))
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        let next = self.queue.front().filter(|_| self.running.len() < MAX_RUNNING);
        self.running.iter().chain(next).map(|call| call.due).min()
    }

    /// Begins the tries that are due.
    pub(super) fn dial(&mut self, shared: &Shared, now: Instant) {
        while self.running.len() < MAX_RUNNING
            && let Some(mut call) = self.queue.pop_front_if(|call| call.due <= now)
        {
            let mut kinds = Vec::new();
            let keep =
                |dial: Result<_, ConnectError>| dial.map_err(|error| kinds.push(error.kind)).ok();
            call.dials = dial(shared.table(), call.peer, call.purpose, now)
                .into_iter()
                .filter_map(keep)
                .collect();
            call.due = now + PATIENCE;
            match call.dials.is_empty() {
                true => {
                    let kind = kinds.pop().unwrap_or(ConnectErrorKind::Refused);
                    self.conclude(shared, call, Ending::Failed(kind), now)
                }
                false => self.running.push(call),
            }
        }
    }

    /// `ready` says which of the [interests](Self::interests) have signalled.
    pub(super) fn step(
        &mut self,
        shared: &Shared,
        ready: &mut impl Iterator<Item = bool>,
        now: Instant,
    ) {
        for (_, peer, watches) in self.idle.extract_if(.., |_| ready.next() == Some(true)) {
            if watches {
                shared.report(peer, PeerEvent::Wanted);
            }
        }
        for mut call in std::mem::take(&mut self.running) {
            let (mut answered, mut failed) = (None, None);
            for mut dial in std::mem::take(&mut call.dials) {
                let step = (ready.next() == Some(true))
                    .then(|| dial.step(shared.table(), |_| Greeting::Unwelcome));
                match step {
                    Some(Ok(Step::Greeted(_))) => answered = Some(dial),
                    Some(Err(error)) => {
                        failed = failed
                            .filter(|&it| it == ConnectErrorKind::Refused)
                            .or(Some(error.kind))
                    }
                    _ => call.dials.push(dial),
                }
            }
            let ending = match (answered, failed) {
                (Some(dial), _) => Ending::Answered(Box::new(dial)),
                (_, Some(kind)) if kind == ConnectErrorKind::Refused || call.dials.is_empty() => {
                    Ending::Failed(kind)
                }
                _ if now < call.due => {
                    self.running.push(call);
                    continue;
                }
                _ if call.dials.iter().all(Handshake::is_connecting) => {
                    Ending::Failed(ConnectErrorKind::Unreachable)
                }
                _ => Ending::Unanswered,
            };
            self.conclude(shared, call, ending, now);
        }
    }

    fn conclude(&mut self, shared: &Shared, call: Call, ending: Ending, now: Instant) {
        let (table, Call { peer, purpose, since, .. }) = (shared.table(), call);
        let is_worth_a_try = |kind: ConnectErrorKind| match kind {
            ConnectErrorKind::Refused | ConnectErrorKind::Early => false,
            // A host that has been reached before is in an outage, and any other behind a firewall.
            ConnectErrorKind::Unreachable => {
                !table.same_network(peer)
                    && shared.reachability.is_open(table, peer)
                    && now < since + shared.outage_limit(peer)
            }
            ConnectErrorKind::Interrupted | ConnectErrorKind::Starved => now < since + PATIENCE,
        };
        match (purpose, ending) {
            (Purpose::Watch, Ending::Answered(dial)) => {
                self.idle.push((dial.into_watched(), peer, true))
            }
            (Purpose::Watch, _) => shared.report(peer, PeerEvent::Wanted),
            (_, Ending::Failed(kind)) if is_worth_a_try(kind) => self.queue.push_back(Call {
                peer,
                purpose,
                since,
                due: now + PAUSE,
                dials: Vec::new(),
            }),
            _ => shared.report(peer, PeerEvent::GoodbyeSaid),
        }
    }
}

fn is_local(table: &AddressTable, peer: usize) -> bool {
    table.same_network(peer) && table.pair(peer).iter().all(|&it| table.get(it).unix.is_ok())
}

fn likely(table: &AddressTable, peer: usize, now: Instant) -> impl Iterator<Item = Candidate> {
    Candidate::all(table, peer, now).into_iter().filter(|it| it.is_likely && it.due.is_some())
}

/// How many sockets a [`dial`] opens.
pub(super) fn sockets_for(table: &AddressTable, peer: usize, now: Instant) -> usize {
    if is_local(table, peer) { 1 } else { likely(table, peer, now).count() }
}

/// Dials the peer's Unix socket if that may be in reach, and otherwise its likely addresses.
pub(super) fn dial(
    table: &AddressTable,
    peer: usize,
    purpose: Purpose,
    now: Instant,
) -> Vec<Result<Handshake, ConnectError>> {
    if is_local(table, peer) {
        return vec![Handshake::dial_unix(table, peer, purpose)];
    }
    // Nothing proves these connections, so they must work where large packets vanish.
    let probe = if table.same_network(peer) { Probe::default() } else { Probe::SMALLEST };
    likely(table, peer, now)
        .map(|it| Handshake::dial_tcp(table, peer, it.address, purpose, probe))
        .collect()
}
