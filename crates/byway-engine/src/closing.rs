//! This rank's own end: what it tells its peers, and whom it has to wait for.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use byway_base::clock::Instant;
use byway_base::text::list_ranks;
use byway_proto::frame::{Goodbye, Header, Kind};
use rustc_hash::FxHashMap;

use crate::group::GroupId;
use crate::messenger::Messenger;
use crate::op::{Op, OpId, Ops, Owner, State};
use crate::tables::Tables;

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

/// The peers that hold up this rank's end, by the numbers that users see.
pub(crate) struct Awaited(BTreeMap<usize, Debt>);

impl Awaited {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The ranks that have yet to receive a group's sends.
    pub(crate) fn in_group(t: &Tables, group: GroupId) -> Self {
        let sends =
            t.ops.values().filter(|op| op.transfer.group == group && op.is_unfinished_send());
        Self(sends.filter_map(|op| Some((t.shown(op.transfer.peer()?), Debt::Receive))).collect())
    }

    /// Whether a message depends on any of them.
    pub(crate) fn has_messages(&self) -> bool {
        self.0.values().any(|&debt| debt != Debt::HearGoodbye)
    }
}

impl fmt::Display for Awaited {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let debts = [
            (Debt::Receive, "to receive what was sent"),
            (Debt::Acknowledge, "to acknowledge its last messages"),
            (Debt::HearGoodbye, "to hear of its end"),
        ];
        let clauses = debts.into_iter().filter_map(|(debt, what)| {
            let ranks: Vec<_> = self.0.iter().filter(|it| *it.1 == debt).map(|it| *it.0).collect();
            (!ranks.is_empty()).then(|| format!("{} {what}", list_ranks(&ranks)))
        });
        f.write_str(&clauses.collect::<Vec<_>>().join(", and for "))
    }
}

#[derive(Default)]
pub(crate) struct Closing {
    /// What the peers are to hear in the end.
    goodbye: Option<Goodbye>,
    /// The goodbye that each connected peer has been sent, and when the latest was sent.
    told: FxHashMap<usize, Goodbye>,
    last_told: Instant,
    /// The ranks that have no connection, and that the endpoint's thread has yet to tell. `None` until it is
    /// asked to.
    unconnected: Option<Vec<usize>>,
    /// The program's sends that had not ended.
    sends: Vec<OpId>,
}

impl Closing {
    /// A second call with the same goodbye changes nothing, so an interrupted end can be resumed.
    pub(crate) fn begin(&mut self, ops: &Ops, goodbye: Goodbye) {
        if self.goodbye.replace(goodbye) != Some(goodbye) {
            (self.unconnected, self.sends) = (None, ops.ids_where(Op::is_unfinished_send));
        }
    }

    /// Tells each peer how far this rank has got, and returns those that it has to wait for.
    pub(crate) fn step(&mut self, messenger: &mut Messenger, now: Instant) -> Awaited {
        let (goodbye, t) = (self.goodbye.expect("the end has begun"), messenger.tables());
        if goodbye >= Goodbye::Closed {
            t.peers.expect_hangups();
        }
        let (own, mut awaited, mut queued) = (t.rank(), BTreeMap::new(), BTreeSet::new());
        for op in t.ops.values() {
            let Some(rank) = op.transfer.peer().filter(|&rank| rank != own) else { continue };
            let is_queued = matches!(op.state, State::Queued(_));
            if goodbye == Goodbye::Failed && op.is_unfinished_send() {
                continue;
            } else if op.is_unfinished_send() && !matches!(op.state, State::Departing(_)) {
                awaited.insert(rank, Debt::Receive);
            } else if is_queued && op.owner == Owner::Nobody {
                awaited.entry(rank).or_insert(Debt::HearGoodbye);
            }
            queued.extend(is_queued.then_some(rank));
        }
        let present = t
            .peers
            .connected()
            .iter()
            .copied()
            .filter(|&it| it != own && t.peers[it].gone().is_none());
        for rank in present.collect::<Vec<_>>() {
            let (unread, connection) =
                (messenger.unread_by(rank), messenger.tables().peers[rank].connection());
            // Whatever is still queued must come before the word that nothing more will.
            let due = if queued.contains(&rank) && goodbye != Goodbye::Exiting {
                Goodbye::Closing
            } else {
                goodbye
            };
            if self.told.get(&rank) < Some(&due) {
                self.told.insert(rank, due);
                self.last_told = now;
                connection.send(Header::new(Kind::Goodbye).with_value(due as u64), &[]);
                connection.poke();
            }
            let is_unread = connection.acknowledged() < connection.written()
                && now - self.last_told < LAST_READ;
            if unread > 0 {
                awaited.entry(rank).or_insert(Debt::Acknowledge);
            } else if !connection.is_clear() || !connection.has_arrived() || is_unread {
                awaited.entry(rank).or_insert(Debt::HearGoodbye);
            }
        }
        // Those with no connection could otherwise not tell this end from a death. One that has something
        // queued will get a connection.
        let peers = &mut messenger.tables().peers;
        let unconnected = self.unconnected.get_or_insert_with(|| {
            let ranks = (0..peers.size()).filter(|rank| {
                goodbye != Goodbye::Failed && *rank != own && !queued.contains(rank)
            });
            let mut ranks: Vec<_> = ranks.collect();
            ranks.retain(|&rank| peers[rank].may_receive() && !peers[rank].pair().is_connected());
            ranks.iter().for_each(|&rank| peers[rank].pair().say_goodbye(goodbye));
            ranks
        });
        for &rank in &*unconnected {
            awaited.entry(rank).or_insert(Debt::HearGoodbye);
        }
        Awaited(
            awaited.into_iter().map(|(rank, debt)| (peers.worker().shown(rank), debt)).collect(),
        )
    }

    /// The endpoint's thread has told a rank, or has given that up.
    pub(crate) fn on_goodbye_said(&mut self, rank: usize) {
        self.unconnected.iter_mut().for_each(|ranks| ranks.retain(|&other| other != rank));
    }

    /// How many of the sends have failed, because their receivers have closed or died meanwhile.
    pub(crate) fn unreceived(&self, ops: &Ops) -> usize {
        self.sends
            .iter()
            .filter_map(|&id| ops.get(id))
            .filter(|op| matches!(op.state, State::Failed(_)))
            .count()
    }
}
