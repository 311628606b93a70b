//! The *proxy*: the thread that relays a group's chunks, rings its doorbells, runs its watchdog, and releases
//! its streams after a failure. It makes no driver call, so nothing that a program does on its GPU can stop it.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use byway_base::clock::Instant;
use byway_base::error::{Error, ErrorKind};
use byway_base::thread::Locked;
use byway_base::wait::Neighbours;
use byway_engine::{StreamRecord, StreamWait};
use byway_transport::memory::gate::NoFrees;
use byway_transport::paths::Activity;

use super::relay::Relay;
use super::release::Release;
use super::waits::Wait;
use super::watchdog::{Action, Watchdog};
use super::{Core, doorbells, waits};
use crate::device::COLLECTIVES;

/// How often the streams are looked at.
const TICK: Duration = Duration::from_millis(50);
/// No signal comes when a stream hands over a chunk, so relays and doorbells are polled: without pause for this
/// long after anything has happened,
const AWAKE: Duration = Duration::from_micros(500);
/// this often while an operation is enqueued,
const WHILE_BUSY: Duration = Duration::from_micros(50);
/// and this often once a graph could be launched at any time.
const WITH_GRAPHS: Duration = Duration::from_millis(1);

struct Proxy<'a> {
    core: &'a Core,
    relays: Vec<Relay<'a>>,
    /// `None` while no stream is parked.
    watchdog: Option<Watchdog>,
    record: Arc<StreamRecord>,
}

pub(super) fn run(core: &Core) {
    let record = core.group().engine().stream_record(core.group().id());
    let (mut proxy, mut release) =
        (Proxy { core, relays: Vec::new(), watchdog: None, record }, Release::default());
    let (mut moved_at, mut checked_at, mut _no_frees) = (Instant::now(), Instant::now(), None);
    let mut neighbours = Neighbours::default();
    while !core.threads.is_closed() {
        let has_doorbells = core.pairs.iter().any(doorbells::are_used_by);
        let polls = has_doorbells || !proxy.relays.is_empty();
        let is_busy = polls && core.is_busy();
        let has_rung = has_doorbells && doorbells::ring(&core.device, &core.pairs);
        let (moved, now) = (proxy.relay(is_busy) || has_rung, Instant::now());
        if core.threads.take_check_request() || now - checked_at >= TICK {
            checked_at = now;
            proxy.add_relays();
            proxy.watch(now);
            release.tick(core, now);
            // Holding up new work would never leave such streams idle.
            _no_frees = core.has_graphs_with_threads().then(NoFrees::begin);
            continue;
        }
        match now - moved_at {
            _ if moved => moved_at = now,
            _ if !polls => thread::park_timeout(TICK),
            idle if idle < AWAKE => neighbours = neighbours.give_way(now),
            _ if is_busy => thread::park_timeout(WHILE_BUSY),
            _ if core
                .threads
                .idle(if core.sequences.has_captured() { WITH_GRAPHS } else { TICK }, || {
                    core.is_busy()
                }) =>
            {
                moved_at = Instant::now()
            }
            _ => {}
        }
    }
    proxy.relays.into_iter().for_each(|relay| relay.stop(core.group()));
    release.close(core);
}

impl Proxy<'_> {
    fn add_relays(&mut self) {
        for pair in self.core.pairs.iter().filter(|pair| pair.connection().is_relayed()) {
            if !self.relays.iter().any(|relay| relay.is_for(pair)) {
                self.relays.push(Relay::new(pair));
            }
        }
    }

    /// Returns whether anything happened. While no stream `is_busy`, the engine is left to its own thread.
    fn relay(&mut self, is_busy: bool) -> bool {
        if self.relays.is_empty() {
            return false;
        }
        let (group, shared) = (self.core.group(), self.core.group().engine());
        let mut engine = if is_busy { shared.lock() } else { shared.peek() };
        let mut moved = is_busy && shared.step(&mut engine) == Activity::Moved;
        self.relays.iter_mut().for_each(|relay| moved |= relay.poll(group, &mut engine));
        if moved {
            shared.wake_sleeper(&mut engine);
        }
        moved
    }

    /// Tells `byway status` what the streams wait for.
    fn record(&self, now: Instant, waits: &[Wait]) {
        let core = self.core;
        let waits = waits.iter().map(|&Wait { key, is_fresh, ref members, sends, .. }| {
            let ranks = members.iter().map(|&member| core.group().index_of(member)).collect();
            StreamWait { key, is_fresh, ranks, sends }
        });
        let enqueued = core.sequences.pending(&core.device, COLLECTIVES);
        self.record.note(now, waits.collect(), core.is_busy(), enqueued);
    }

    /// Fails the group if a stream stays parked because a peer has died or dropped the group, or until the timeout.
    fn watch(&mut self, now: Instant) {
        let (core, group, id) = (self.core, self.core.group(), self.core.group().id());
        let overdue = core
            .overdue
            .locked()
            .filter(|&(number, _)| !core.has_ended(number))
            .map(|(_, after)| after);
        if core.diagnose().is_some() {
            return self.record(now, &[]);
        } else if !waits::is_any_marked(core.local(), &core.pairs) && overdue.is_none() {
            self.record(now, &[]);
            return self
                .watchdog
                .take()
                .into_iter()
                .for_each(|_| group.engine().peek().arrivals(id).0.set_parked(false));
        }
        // Only a wait that outlasts a poll of the relays can be blamed on a peer's end.
        let (mut engine, mut waits) =
            (group.engine().lock(), waits::read(core.local(), &core.pairs));
        self.relays.iter_mut().for_each(|relay| _ = relay.poll(group, &mut engine));
        let later = waits::read(core.local(), &core.pairs);
        waits.retain(|wait| {
            later
                .iter()
                .any(|it| !it.is_fresh && (it.key, &it.members) == (wait.key, &wait.members))
        });
        self.record(now, &waits);
        let awaited: Vec<_> = waits.iter().flat_map(|wait| wait.members.iter().copied()).collect();

        let ((arrivals, messenger), members) = (engine.arrivals(id), group.rank_map().members());
        arrivals.set_parked(waits.iter().any(|wait| wait.sends.is_none()));
        let end_of = |&member: &usize| {
            let said = arrivals.is_rank_parked(members[member].rank).and_then(Result::err);
            let relayed = || self.relays.iter().find_map(|relay| relay.failure_with(member));
            said.or_else(|| messenger.check_present(members[member].rank).err()).or_else(relayed)
        };
        let failure =
            |wait: &Wait| wait.members.iter().find_map(end_of).filter(|_| wait.is_in_vain());
        if let Some(error) = waits.iter().find_map(failure) {
            return messenger.fail_group(id, error);
        }
        let answers: Vec<_> =
            members.iter().map(|it| Some(arrivals.is_rank_parked(it.rank)? == Ok(true))).collect();
        let (own, timeout) = (group.rank_of(group.own()), group.timeout());
        let asked = match self.watchdog.get_or_insert_default().tick(
            now,
            &waits,
            timeout,
            overdue,
            !answers.contains(&None),
        ) {
            None => return,
            Some(Action::AskAwaited) => awaited,
            Some(Action::AskAll) => (0..members.len()).collect(),
            Some(Action::FailCollective(after)) => {
                let what =
                    format!("a collective on a stream timed out on rank {own} after {after:?}");
                return arrivals.fail_for_absentees(messenger, &answers, &what, after);
            }
            Some(Action::FailMessage { member, sends }) => {
                let (rank, what) =
                    (group.rank_of(member), if sends { "send to" } else { "receive from" });
                let text = format!(
                    "a stream's {what} rank {rank} timed out on rank {own} after {timeout:?}"
                );
                let error = Error::new(ErrorKind::Timeout, text).about(rank);
                return messenger.fail_group(id, group.engine().worker().explained(error, timeout));
            }
        };
        asked
            .iter()
            .for_each(|&it| arrivals.ask_if_parked(messenger, members[it].rank, members[it].id));
        asked.iter().for_each(|&it| engine.note_awaited(members[it].rank));
    }
}
