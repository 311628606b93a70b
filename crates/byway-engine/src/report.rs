//! What this rank says of itself to `byway status`.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use byway_base::clock::Instant;
use byway_proto::frame::Side;
use byway_proto::matching::Key;
use byway_status::{
    Awaited, GroupKey, GroupState, Hold, LastCall, PairState, Plugin, Report, Wait,
};
use rustix::process::getpid;

use crate::collective::digest;
use crate::group::{GroupId, Space};
use crate::op::{Op, Owner, State};
use crate::peers::Peer;
use crate::record::{Last, Subject, ThreadWait};
use crate::runner::Collectives;
use crate::stream_record::StreamRecord;
use crate::tables::Tables;

/// The most that a report lists. Those that matter most come first.
const GROUPS: usize = 512;
const MESSAGES: usize = 64;
const PAIRS: usize = 64;
const LOSSES: usize = 16;

/// How long the oldest call has waited that waits for particular ranks.
pub(crate) fn longest_wait(t: &mut Tables, collectives: &Collectives, now: Instant) -> Duration {
    let names_a_rank = |wait: &&ThreadWait| match wait.subject {
        Subject::Op(id) => {
            t.ops[id].transfer.peer().is_some() && t.ops[id].transfer.space().is_some()
        }
        Subject::Probe(_, key) => key.source.is_some(),
    };
    let messages = t.record.waits(&t.ops, now).iter().filter(names_a_rank).map(|it| now - it.since);
    messages.max().unwrap_or_default().max(collectives.longest_wait(now))
}

struct Reporter<'a> {
    t: &'a Tables,
    threads: Vec<ThreadWait>,
    /// Sets this world's groups apart from another's.
    salt: u64,
    now: Instant,
}

pub(crate) fn report(
    t: &mut Tables,
    collectives: &Collectives,
    streams: &[Arc<StreamRecord>],
    salt: u64,
    now: Instant,
) -> Report {
    if t.peers.worker().numbering().admits_strangers() {
        return Report { plugin: Some(plugin(t, collectives, now)), ..Report::default() };
    }
    let (pairs, threads) = (pairs(t, other_members(t), now), t.record.waits(&t.ops, now).to_vec());
    let reporter = Reporter { t, threads, salt, now };
    let peers = || other_members(t).into_iter();
    let lost = |rank: usize| t.peers[rank].loss();
    let mut report = Report {
        quiet: t.record.quiet(now),
        last_call: t.record.last().and_then(|last| match last {
            Last::Collective(id) => reporter.key(id).map(LastCall::Collective),
            Last::Message(peer, side) => {
                Some(LastCall::Message { peer, sends: side == Side::Sender })
            }
        }),
        partners: t.record.partners(),
        waits: reporter.messages(),
        usual_wait: t.record.usual_wait(),
        message_history: t.record.message_history(now),
        in_transit: pairs.iter().filter(|it| it.is_in_transit).map(|it| it.state.peer).collect(),
        detours: pairs.iter().filter_map(|it| Some((it.state.peer, it.detour.clone()?))).collect(),
        pairs: pairs.into_iter().map(|it| it.state).collect(),
        closed: peers().filter(|&rank| t.peers[rank].is_orderly()).collect(),
        lost: peers().filter_map(|it| Some((it, lost(it)?.to_string()))).take(LOSSES).collect(),
        ..Report::default()
    };
    let mut groups: Vec<_> = collectives.groups().collect();
    groups.sort_by_key(|it| Reverse((it.running.is_some(), it.count + it.record.stream_calls())));
    for calls in groups.into_iter().take(GROUPS) {
        let Some((key, rank_map)) = reporter.key(calls.id).zip(t.groups.rank_map(calls.id)) else {
            continue;
        };
        let mut group = GroupState {
            key,
            name: t.groups.name(calls.id).into(),
            members: rank_map.members().iter().map(|member| member.rank).collect(),
            calls: calls.count,
            stream_calls: calls.record.stream_calls(),
            last_call: calls.record.last_call(),
            failure: t.groups.failure(calls.id).map(ToString::to_string),
            history: calls.record.history(now),
            ..GroupState::default()
        };
        if let Some((number, call)) = calls.running {
            let is_its =
                |op: &Op| op.transfer.group == calls.id && matches!(op.state, State::Collective);
            let wait = reporter.wait(
                calls.id,
                Awaited::Collective { number: number + 1, call: call.to_string() },
                |subject| matches!(subject, Subject::Op(id) if is_its(&t.ops[id])),
            );
            report.waits.push(Wait { waited: calls.record.waited(now), ..wait });
        }
        for stream in streams.iter().filter(|it| it.group() == calls.id) {
            stream.add_to(&mut report, &mut group, now);
        }
        report.groups.push(group);
    }
    if let Some(members) = t.peers.worker().numbering().members() {
        report.renumber(|rank| Some(t.shown(rank)).filter(|&it| it < members.len()));
    }
    report
}

/// Each of its connections is a group of two.
fn plugin(t: &mut Tables, collectives: &Collectives, now: Instant) -> Plugin {
    let mut connections = BTreeMap::<usize, usize>::new();
    let rank_maps = collectives.groups().filter_map(|it| t.groups.rank_map(it.id));
    rank_maps
        .flat_map(|it| it.others())
        .for_each(|it| *connections.entry(it.rank).or_default() += 1);
    let pairs = pairs(t, connections.keys().copied().collect(), now).into_iter();
    let shown = |Seen { state, .. }| {
        let count = connections[&state.peer];
        (PairState { peer: t.shown(state.peer), ..state }, count)
    };
    Plugin { rank: t.shown_own(), pairs: pairs.map(shown).collect() }
}

/// Those of the latest membership.
fn other_members(t: &Tables) -> Vec<usize> {
    let (all, members) = (0..t.peers.size(), t.peers.worker().numbering().members());
    let mut ranks = members.map_or_else(|| all.clone().collect(), |it| it.to_vec());
    ranks.retain(|rank| *rank != t.rank() && all.contains(rank));
    ranks
}

impl Reporter<'_> {
    fn key(&self, id: GroupId) -> Option<GroupKey> {
        let first = self.t.groups.rank_map(id)?.members()[0];
        Some(digest([self.salt, self.t.shown(first.rank) as u64, first.id.0.into()]))
    }

    fn wait(&self, group: GroupId, awaited: Awaited, is_it: impl Fn(Subject) -> bool) -> Wait {
        let threads = self.threads.iter().filter(|it| is_it(it.subject));
        let thread = threads.max_by_key(|it| (it.hold, it.thread == getpid()));
        Wait {
            group: self.key(group),
            awaited,
            waited: thread.map_or(Duration::ZERO, |it| self.now - it.since),
            hold: thread.map_or(Hold::Posted, |it| it.hold),
            thread: thread.map(|it| it.thread.as_raw_pid()),
            is_on_other_thread: thread.is_some_and(|it| it.thread != getpid()),
        }
    }

    fn messages(&self) -> Vec<Wait> {
        let message = |key: Key, sends| {
            let peer = key.source.map(|rank| rank as usize);
            Awaited::Message { peer, sends, tag: key.tag, is_on_stream: false }
        };
        let mut waits = Vec::new();
        for (id, op) in
            self.t.ops.iter().filter(|(_, op)| op.owner == Owner::Caller && !op.has_ended())
        {
            let awaited = match (op.transfer.space(), op.transfer.peer()) {
                (Some(Space::Messages), _) => message(op.transfer.key, op.side == Side::Sender),
                (Some(Space::Forming | Space::Collectives), Some(peer)) => Awaited::SetUp(peer),
                _ => continue,
            };
            let is_moving = matches!(op.state, State::Matched(_) | State::Filling(_));
            waits.push((
                self.wait(op.transfer.group, awaited, |it| it == Subject::Op(id)),
                is_moving,
            ));
        }
        for subject in self.threads.iter().map(|it| it.subject) {
            if let Subject::Probe(group, key) = subject {
                waits.push((self.wait(group, message(key, false), |it| it == subject), false));
            }
        }
        waits.sort_by_key(|(wait, is_moving)| Reverse((wait.hold, *is_moving, wait.waited)));
        waits.into_iter().take(MESSAGES).map(|it| it.0).collect()
    }
}

/// What is reported of one pair.
struct Seen {
    state: PairState,
    is_in_transit: bool,
    detour: Option<String>,
}

fn pairs(t: &mut Tables, peers: Vec<usize>, now: Instant) -> Vec<Seen> {
    let others = peers.into_iter();
    let mut pairs: Vec<_> = others.filter_map(|rank| pair(&mut t.peers[rank], rank, now)).collect();
    pairs.sort_by_key(|Seen { state: it, is_in_transit, detour }| {
        let has_trouble = it.is_down || it.failovers + it.checksum_errors > 0 || detour.is_some();
        Reverse((has_trouble, *is_in_transit, it.bytes_sent + it.bytes_received))
    });
    pairs.truncate(PAIRS);
    pairs
}

fn pair(peer: &mut Peer, rank: usize, now: Instant) -> Option<Seen> {
    let (bytes_per_second, is_wanted) = (peer.bytes_per_second(now), peer.may_receive());
    let pair = Some(peer.pair()).filter(|pair| pair.is_dialled())?;
    let (counters, routes) = (Vec::from_iter(pair.counters()), pair.routes());
    let busiest =
        counters.iter().max_by_key(|it| it.bytes_sent + it.bytes_received).map(|it| it.path);
    let path = busiest.or_else(|| routes.first()?.paths.first().copied());
    let has_link = pair.is_open() && pair.connection().is_some_and(|it| it.progress().is_some());
    let state = PairState {
        peer: rank,
        path: path.map_or("none", |path| path.name()).into(),
        bytes_sent: counters.iter().map(|it| it.bytes_sent).sum(),
        bytes_received: counters.iter().map(|it| it.bytes_received).sum(),
        bytes_per_second,
        failovers: counters.iter().map(|it| it.failovers).sum(),
        checksum_errors: counters.iter().map(|it| it.checksum_errors).sum(),
        is_down: is_wanted && !has_link,
    };
    Some(Seen {
        state,
        is_in_transit: pair.connection().is_some_and(|it| !it.has_arrived()),
        detour: routes.iter().flat_map(|route| route.detours()).next(),
    })
}
