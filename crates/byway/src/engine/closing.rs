//! This rank's own end: what it tells its peers, and whom it has to wait for.

use std::collections::BTreeMap;
use std::time::Duration;

use byway_proto::frame::{Farewell, Header, Kind};

use super::op::{Owner, State};
use super::peer::closed;
use super::{CONTROL, Engine, GroupId, OpId, Order};
use crate::clock::Instant;
use crate::report::list_ranks;

pub(super) struct Closing {
    /// What the peers are to hear in the end.
    farewell: Farewell,
    /// The ranks that this one has not met, and that the connecting thread has yet to tell. `None`
    /// until it is asked to.
    unmet: Option<Vec<usize>>,
    /// The program's sends that had not ended.
    sends: Vec<OpId>,
    /// When a peer was last told something.
    told: Instant,
}

/// How long a peer has to read the last frames, which may have to be sent again. After that it is
/// taken to be stopped, and it is enough that its host has them.
const LAST_READ: Duration = Duration::from_secs(1);

/// What a peer has yet to do before this rank can end.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Debt {
    Receive,
    Acknowledge,
    HearGoodbye,
}

/// The peers that hold up this rank's end.
pub(crate) struct Awaited(BTreeMap<usize, Debt>);

impl Awaited {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether a message depends on any of them.
    fn has_messages(&self) -> bool {
        self.0.values().any(|&debt| debt != Debt::HearGoodbye)
    }

    fn describe(&self) -> String {
        let debts = [
            (Debt::Receive, "to receive what was sent"),
            (Debt::Acknowledge, "to acknowledge its last messages"),
            (Debt::HearGoodbye, "to hear of its end"),
        ];
        let clauses = debts.into_iter().filter_map(|(debt, what)| {
            let ranks: Vec<_> = self.0.iter().filter(|it| *it.1 == debt).map(|it| *it.0).collect();
            (!ranks.is_empty()).then(|| format!("{} {what}", list_ranks(&ranks)))
        });
        clauses.collect::<Vec<_>>().join(", and for ")
    }
}

impl Engine {
    /// Whether a send of the program's has not ended.
    pub(crate) fn has_unfinished_sends(&self) -> bool {
        self.ops.values().any(|op| op.is_unfinished_send())
    }

    /// The ranks that have yet to receive a group's sends.
    pub(crate) fn awaited_in(&self, group: GroupId) -> Awaited {
        let sends =
            self.ops.values().filter(|op| op.transfer.group == group && op.is_unfinished_send());
        Awaited(sends.filter_map(|op| Some((op.transfer.peer()?, Debt::Receive))).collect())
    }

    /// Gives up the operations that are under way, except, if `keeps_sends`, the sends to other ranks.
    pub(crate) fn fail_all(&mut self, keeps_sends: bool) {
        let doomed = self.ops.iter().filter(|(_, op)| {
            let is_kept =
                keeps_sends && op.is_unfinished_send() && op.transfer.peer() != Some(self.rank);
            op.transfer.key.context != CONTROL && !matches!(op.owner, Owner::Nobody) && !is_kept
        });
        for id in doomed.map(|(id, _)| id).collect::<Vec<_>>() {
            self.fail(id, closed());
        }
    }

    pub(crate) fn begin_closing(&mut self, farewell: Farewell) {
        let sends = self.ops.iter().filter(|(_, op)| op.is_unfinished_send()).map(|(id, _)| id);
        let new = Closing { farewell, unmet: None, sends: sends.collect(), told: Instant::now() };
        // The same end may be taken up again.
        self.closing = self.closing.take().filter(|it| it.farewell == farewell).or(Some(new));
    }

    /// Tells each peer how far this rank has got, and returns those that it has to wait for.
    pub(crate) fn step_closing(&mut self) -> Awaited {
        let Some(Closing { farewell, ref mut told, .. }) = self.closing else {
            return Awaited(BTreeMap::new());
        };
        let (mut awaited, mut queued) = (BTreeMap::new(), Vec::new());
        for op in self.ops.values() {
            let Some(rank) = op.transfer.peer().filter(|&rank| rank != self.rank) else { continue };
            let is_queued = matches!(op.state, State::Queued(_));
            if farewell == Farewell::Failed && op.is_unfinished_send() {
                continue;
            } else if op.is_unfinished_send() && !matches!(op.state, State::Departing(_)) {
                awaited.insert(rank, Debt::Receive);
            } else if is_queued && matches!(op.owner, Owner::Nobody) {
                awaited.entry(rank).or_insert(Debt::HearGoodbye);
            }
            queued.extend(is_queued.then_some(rank));
        }
        queued.sort_unstable();
        for &rank in self.linked.iter().filter(|&&rank| rank != self.rank) {
            let peer = &mut self.peers[rank];
            let Some(link) = peer.link.as_mut().filter(|_| peer.gone.is_none()) else { continue };
            // Whatever is still queued must come before the word that nothing more will.
            let is_behind = queued.binary_search(&rank).is_ok() && farewell != Farewell::Exiting;
            let due = if is_behind { Farewell::Closing } else { farewell };
            if peer.told < Some(due) {
                (peer.told, *told) = (Some(due), Instant::now());
                link.outlet.send(Header::new(Kind::Goodbye).with_value(due as u64), &[]);
                link.outlet.wire.poke();
            }
            if link.outlet.wire.acknowledged() < link.departures.needed() {
                awaited.entry(rank).or_insert(Debt::Acknowledge);
            } else if !link.outlet.is_clear()
                || !link.outlet.wire.has_arrived()
                || (link.outlet.wire.acknowledged() < link.outlet.wire.written()
                    && told.elapsed() < LAST_READ)
            {
                awaited.entry(rank).or_insert(Debt::HearGoodbye);
            }
        }
        for &rank in self.tell_unmet(&queued) {
            awaited.entry(rank).or_insert(Debt::HearGoodbye);
        }
        Awaited(awaited)
    }

    /// Has the ranks told that have no link, and will get none for something that is `queued`. They
    /// could otherwise not tell this end from a death. Returns those that have yet to hear.
    fn tell_unmet(&mut self, queued: &[usize]) -> &[usize] {
        let Some(Closing { farewell, unmet, .. }) = &mut self.closing else { return &[] };
        unmet.get_or_insert_with(|| {
            let is_unmet = |&rank: &usize| {
                let peer = &self.peers[rank];
                rank != self.rank
                    && peer.link.is_none()
                    && peer.may_receive()
                    && !queued.contains(&rank)
            };
            let ranks: Vec<_> = match farewell {
                Farewell::Failed => Vec::new(),
                _ => (0..self.peers.len()).filter(is_unmet).collect(),
            };
            ranks.iter().for_each(|&rank| self.orders.give(Order::SayGoodbye(rank, *farewell)));
            ranks
        })
    }

    /// The connecting thread has told a rank, or has given that up.
    pub(crate) fn on_goodbye_said(&mut self, rank: usize) {
        if let Some(Closing { unmet: Some(unmet), .. }) = &mut self.closing {
            unmet.retain(|&other| other != rank);
        }
    }

    pub(crate) fn report_slow_end(&self, awaited: &Awaited) {
        self.reporter.slow_end(self.rank, &awaited.describe());
    }

    pub(crate) fn report_early_end(&self, awaited: &Awaited) {
        if awaited.has_messages() {
            self.reporter.unflushed(self.rank, &awaited.describe());
        }
    }

    /// Warns of the sends whose receivers have closed or died meanwhile.
    pub(crate) fn report_unreceived(&self) {
        let sends = self.closing.iter().flat_map(|it| &it.sends).filter_map(|&id| self.ops.get(id));
        if let count @ 1.. = sends.filter(|op| matches!(op.state, State::Failed(_))).count() {
            self.reporter.unreceived(self.rank, count);
        }
    }

    /// Ends all business with every peer.
    pub(crate) fn close(&mut self) {
        self.closed = true;
        for rank in 0..self.peers.len() {
            self.peers[rank].farewell = None;
            self.lose(rank, closed());
        }
        self.waiters.wake_background();
        self.orders.give(Order::Close);
    }
}
