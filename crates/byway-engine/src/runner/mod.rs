//! Host collectives. Each group runs its calls one at a time, in order. `byway-proto` plans a call's steps,
//! `steps` carries them out, and `arrivals` explains a call that is late.

mod arrivals;
mod deferred;
mod lane;
mod plans;
mod shared;
mod steps;
mod transfers;

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use byway_base::clock::Instant;
use byway_base::error::{Error, ErrorKind};
use byway_proto::matching::Key;
use byway_transport::proof::decode;

pub use arrivals::Arrivals;

use crate::collective::{Call, Signature};
use crate::group::{Elsewhere, GroupId, Notice, Space};
use crate::message::Status;
use crate::messenger::Messenger;
use crate::op::{GiveUp, OpId, Owner, Parts, State, Transfer};
use crate::record::GroupRecord;
use arrivals::Numbered;
use deferred::Deferred;
use steps::Runner;

/// A collective that has been called and has not ended.
struct Queued {
    op: OpId,
    number: u64,
    call: Call,
    /// Its caller waits in the call.
    is_blocking: bool,
    /// Its caller has timed out, after this long.
    overdue: Option<Duration>,
}

/// One group's calls.
struct Calls {
    /// The first is running.
    queue: VecDeque<Queued>,
    /// How many have been made.
    count: u64,
    runner: Runner,
    arrivals: Arrivals,
    record: GroupRecord,
    deferred: Option<Deferred>,
}

/// What a report needs of them.
pub(crate) struct Summary<'a> {
    pub id: GroupId,
    pub count: u64,
    pub running: Option<(u64, Signature)>,
    pub record: &'a GroupRecord,
}

impl Calls {
    fn running(&self) -> Option<Numbered> {
        self.queue.front().map(|it| (it.number, it.call.signature))
    }

    /// Runs them until one has to wait.
    fn run(&mut self, messenger: &mut Messenger, id: GroupId) {
        while let Some(&Queued { op, number, ref call, is_blocking, .. }) = self.queue.front() {
            let (has_ended, t) =
                (self.runner.run(messenger, id, call, number, is_blocking), messenger.tables());
            let result = match t.groups.failure(id) {
                _ if has_ended => {
                    Ok(Status { peer: t.rank(), tag: 0, len: call.output.len(), path: None })
                }
                Some(error) if !self.runner.has_transfers() => Err(error.clone()),
                _ => return,
            };
            self.queue.pop_front();
            self.arrivals.reset();
            self.record.note_end();
            t.record.note_progress();
            t.finish(op, result);
            self.check_deferred(messenger, id);
        }
    }

    /// Fails the group, if another member's failure is of the call that is to end next.
    #[inline]
    fn check_deferred(&mut self, messenger: &mut Messenger, id: GroupId) {
        let next = self.queue.front().map_or(self.count, |it| it.number);
        if let Some(it) = self.deferred.take_if(|it| it.is_due_at(next)) {
            messenger.tables().groups.note_ended(id, next);
            it.apply(messenger, id);
        }
    }

    /// Asks about the running call, if it or one behind it is overdue.
    fn check_overdue(&mut self, messenger: &mut Messenger) {
        if let (Some(running), Some(after)) =
            (self.running(), self.queue.iter().find_map(|it| it.overdue))
        {
            self.arrivals.begin_timeout(messenger, running, after);
        }
    }
}

#[derive(Default)]
pub(crate) struct Collectives {
    /// By id, for as long as the table of groups has it.
    groups: Vec<Option<Box<Calls>>>,
    /// Those that have a call queued.
    busy: Vec<GroupId>,
    /// Those that may have a deferred failure.
    failing: BTreeSet<GroupId>,
}

impl Collectives {
    #[inline(always)]
    fn calls(&mut self, id: GroupId) -> Option<&mut Calls> {
        self.groups.get_mut(id.0 as usize)?.as_deref_mut()
    }

    /// The next id has been reserved.
    pub(crate) fn add_group(&mut self, id: GroupId) {
        let calls = Calls {
            queue: VecDeque::new(),
            count: 0,
            runner: Runner::default(),
            arrivals: Arrivals::new(id),
            record: GroupRecord::default(),
            deferred: None,
        };
        self.groups.push(Some(Box::new(calls)));
    }

    pub(crate) fn is_running(&self, id: GroupId) -> bool {
        self.busy.contains(&id)
    }

    pub(crate) fn arrivals(&mut self, id: GroupId) -> Option<&mut Arrivals> {
        self.calls(id).map(|calls| &mut calls.arrivals)
    }

    /// Queues a call, and runs it as far as it goes without waiting. One that `is_blocking` and ends well
    /// at once leaves no operation.
    #[inline(always)]
    pub(crate) fn post(
        &mut self,
        messenger: &mut Messenger,
        id: GroupId,
        call: Call,
        is_blocking: bool,
    ) -> Option<OpId> {
        let calls = self.calls(id).expect("its caller has the group");
        let (number, is_first) = (calls.count, calls.queue.is_empty());
        calls.count += 1;
        calls.record.note_call(&call.signature, false);
        messenger.tables().record.note_collective(id);
        calls.arrivals.compare(messenger, number, &call.signature);
        if is_first && is_blocking && calls.runner.run(messenger, id, &call, number, true) {
            return None;
        }
        Some(self.enqueue(
            messenger,
            id,
            Queued { op: OpId::default(), number, call, is_blocking, overdue: None },
        ))
    }

    #[inline(never)]
    fn enqueue(&mut self, messenger: &mut Messenger, id: GroupId, queued: Queued) -> OpId {
        let key = Key { context: id.context(Space::Collectives), source: None, tag: None };
        let op = messenger.tables().new_op(
            Transfer::new(id, key, Parts::new()),
            None,
            State::Collective,
        );
        let has_run = queued.is_blocking && messenger.tables().groups.failure(id).is_none();
        let calls = self.calls(id).expect("its caller has the group");
        calls.queue.push_back(Queued { op, ..queued });
        calls.check_deferred(messenger, id);
        if calls.queue.len() == 1 {
            self.busy.push(id);
            if !has_run {
                self.run(messenger, id);
            }
        }
        op
    }

    fn run(&mut self, messenger: &mut Messenger, id: GroupId) {
        let Some(calls) = self.calls(id) else { return };
        calls.run(messenger, id);
        if calls.queue.is_empty() {
            if messenger.tables().groups.forget_if_destroyed(id, calls.count) {
                self.groups[id.0 as usize] = None;
            }
            self.busy.retain(|&busy| busy != id);
        }
    }

    /// Has those groups run that waited for flags in a shared buffer, if all are raised or one never will be.
    #[inline]
    pub(crate) fn watch_flags(&mut self, messenger: &mut Messenger) {
        for &id in &self.busy {
            let calls = self.groups[id.0 as usize].as_deref();
            let Some(awaited) = calls.and_then(|it| it.runner.awaited()) else { continue };
            let (t, mut awaited) = (messenger.tables(), awaited.peekable());
            if awaited.peek().is_none()
                || (t.peers.has_losses() && awaited.any(|rank| !t.peers[rank].may_send()))
            {
                t.groups.wake(id);
            }
        }
    }

    /// The ranks that they wait for.
    pub(crate) fn awaited(&self) -> impl Iterator<Item = usize> {
        let running = self.busy.iter().flat_map(|id| &self.groups[id.0 as usize]);
        running.filter_map(|calls| calls.runner.awaited()).flatten()
    }

    /// Acts on what has happened to the groups since the last poll.
    #[inline(never)]
    pub(crate) fn poll(&mut self, messenger: &mut Messenger) {
        // Notices come first: they say why a peer's operations have failed, or why it has left.
        for (id, source, notice) in messenger.tables().groups.take_notices() {
            match decode(&notice) {
                Ok(notice) => self.on_notice(messenger, id, source, notice),
                Err(malformed) => {
                    let error = Error::malformed(messenger.tables().shown(source), malformed);
                    messenger.lose(source, error)
                }
            }
        }
        while let Some(op) = messenger.tables().ops.next_ended() {
            let ended = &messenger.tables().ops[op];
            // A send that was made at once keeps no buffer.
            let (id, owner, expected) = (
                ended.transfer.group,
                ended.owner,
                ended.transfer.parts.first().map(|it| it.len()),
            );
            let result = messenger.take_result(op);
            if let (Owner::Lane(lane), Some(calls)) = (owner, self.calls(id)) {
                let expected =
                    expected.or(result.as_ref().ok().map(|it| it.len)).unwrap_or_default();
                calls.runner.count_ended(lane);
                if result.is_err() {
                    messenger.tables().groups.note_ended(id, calls.queue[0].number);
                }
                transfers::check(messenger, id, &calls.queue[0].call.signature, result, expected);
                messenger.tables().groups.wake(id);
            }
        }
        for _ in 0..messenger.tables().groups.runnable_count() {
            let id = messenger.tables().groups.take_runnable();
            self.run(messenger, id);
        }
    }

    fn on_notice(&mut self, messenger: &mut Messenger, id: GroupId, source: usize, notice: Notice) {
        let calls = self.calls(id);
        let (running, is_parked) =
            calls.as_ref().map_or((None, false), |it| (it.running(), it.arrivals.is_parked()));
        let (reply_to, reply) = match (notice, calls) {
            (Notice::Failed { error, aborts, ended }, Some(calls)) => {
                calls
                    .deferred
                    .get_or_insert_with(|| Deferred::new(error.into()))
                    .add(ended, aborts);
                calls.check_deferred(messenger, id);
                self.failing.insert(id);
                return;
            }
            (Notice::Waiting { reply_to, number, signature, wants_answer }, calls) => {
                let arrived = calls.as_ref().is_none_or(|calls| calls.count > number);
                if let Some(Calls { queue, arrivals, .. }) = calls {
                    arrivals.note_waiting(source, (number, signature));
                    if let Some(own) = queue.iter().find(|it| it.number == number) {
                        arrivals.compare(messenger, number, &own.call.signature);
                    }
                }
                let elsewhere = (is_parked && !arrived).then_some(Elsewhere::OnStream);
                match messenger.tables().groups.failure_of_call(id, number) {
                    Some(error) => (
                        reply_to,
                        Notice::Failed { error: (&error).into(), aborts: false, ended: 0 },
                    ),
                    None if wants_answer => {
                        (reply_to, Notice::Answer { number, arrived, elsewhere })
                    }
                    None => return,
                }
            }
            (Notice::AskIfParked { reply_to }, _) => {
                let answer = messenger
                    .tables()
                    .groups
                    .failure_of_call(id, u64::MAX)
                    .map_or(Ok(is_parked), |it| Err((&it).into()));
                (reply_to, Notice::Parked(answer, running.map(|(_, call)| Elsewhere::In(call))))
            }
            (Notice::Answer { number, arrived, elsewhere }, Some(calls)) => {
                calls.arrivals.note_elsewhere(source, elsewhere);
                if let Some(running) = running.filter(|(its, _)| *its == number) {
                    calls.arrivals.on_answer(messenger, running, source, arrived);
                }
                return;
            }
            (Notice::Parked(answer, elsewhere), Some(calls)) => {
                calls.arrivals.note_elsewhere(source, elsewhere);
                return calls.arrivals.on_parked(source, answer.map_err(Error::from));
            }
            (_, None) => return,
        };
        if reply_to < GroupId::END {
            messenger.send_notice(id, source, GroupId(reply_to), &reply);
        }
    }

    pub(crate) fn note_on_stream(&mut self, id: GroupId, call: &Signature) {
        self.calls(id).into_iter().for_each(|calls| calls.record.note_call(call, true));
    }

    /// Times the calls that are running.
    #[inline]
    pub(crate) fn time(&mut self, now: Instant) {
        for id in &self.busy {
            self.groups[id.0 as usize].iter_mut().for_each(|calls| calls.record.tick(now));
        }
    }

    pub(crate) fn longest_wait(&self, now: Instant) -> Duration {
        let running = self.busy.iter().flat_map(|id| &self.groups[id.0 as usize]);
        running.map(|calls| calls.record.waited(now)).max().unwrap_or_default()
    }

    pub(crate) fn groups(&self) -> impl Iterator<Item = Summary<'_>> {
        (0..).map(GroupId).zip(&self.groups).filter_map(|(id, calls)| {
            let Calls { count, record, .. } = calls.as_deref()?;
            Some(Summary { id, count: *count, running: calls.as_ref()?.running(), record })
        })
    }

    /// A tick of the keepalive has passed.
    pub(crate) fn tick(&mut self, messenger: &mut Messenger) {
        self.failing.retain(|&id| {
            let Some(calls) = &mut self.groups[id.0 as usize] else { return false };
            calls
                .deferred
                .take_if(Deferred::tick)
                .into_iter()
                .for_each(|it| it.apply(messenger, id));
            calls.deferred.is_some()
        });
        for id in &self.busy {
            if let Some(calls) = &mut self.groups[id.0 as usize] {
                calls.check_overdue(messenger);
                if let Some(running) = calls.running() {
                    let awaited = calls.runner.awaited().into_iter().flatten();
                    calls.arrivals.tick(messenger, running, awaited);
                }
            }
        }
    }

    /// A caller has stopped waiting for a collective, which cannot be taken back. After a timeout
    /// the members are first asked whether they have arrived.
    pub(crate) fn give_up(&mut self, messenger: &mut Messenger, op: OpId, why: GiveUp) {
        let (id, own) = (messenger.tables().ops[op].transfer.group, messenger.tables().shown_own());
        if let (GiveUp::TimedOut(after), Some(calls)) = (why, self.calls(id)) {
            calls.queue.iter_mut().filter(|it| it.op == op).for_each(|it| it.overdue = Some(after));
            return calls.check_overdue(messenger);
        }
        let text = format!("rank {own} gave up a collective that had not ended");
        messenger.fail_group(id, Error::new(ErrorKind::Aborted, text).about(own));
    }
}
