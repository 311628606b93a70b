//! Groups: their making and their end, and the queue of collectives that each runs in order.

mod lane;
mod notices;
mod roll;
mod runner;
mod scripts;
mod streams;
mod transfers;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use byway_proto::matching::Key;

pub(crate) use notices::Verdict;
pub(crate) use roll::{GroupId, Member, Roll, Space};

use super::op::{Body, Owner, Place, State};
use super::{Engine, MessageId, OpId, Parts, Transfer};
use crate::collectives::Call;
use crate::error::{Error, ErrorKind, Result};
use crate::paths::Activity;
use notices::Inquest;
use runner::Runner;

/// A collective that has been called.
struct Run {
    op: OpId,
    number: u64,
    call: Call,
    /// Its caller has timed out, after this long.
    overdue: Option<Duration>,
}

/// What a group is doing.
#[derive(Default)]
struct Business {
    /// The first is running.
    queue: VecDeque<Run>,
    /// How many collectives have been called.
    calls: u64,
    runner: Runner,
    inquest: Inquest,
}

#[derive(Default)]
struct Slot {
    /// `None` while the group is being made.
    roll: Option<Arc<Roll>>,
    /// Why it can run no more collectives.
    failure: Option<Error>,
    /// Why it cannot send or receive either.
    abort: Option<Error>,
    destroyed: bool,
    /// It is about to be, and a message that no receive waits for is refused.
    leaving: bool,
    /// It had not failed, and was running nothing, when it was dropped.
    ended_well: bool,
    presence: streams::Presence,
    /// It is taken out while it is worked on.
    business: Option<Box<Business>>,
}

/// What is remembered of a dropped group, for members that are still using it.
struct Grave {
    id: GroupId,
    /// So many collectives ended well here, and may still be ending elsewhere.
    calls: u64,
    error: Error,
}

/// How many are kept.
const GRAVES: usize = 256;

#[derive(Default)]
pub(super) struct Groups {
    graves: VecDeque<Grave>,
    /// The world's own sends and receives have been aborted.
    pub world_aborted: bool,
    /// By id. An id is never used again, so that a late message cannot reach another group.
    slots: Vec<Option<Box<Slot>>>,
    /// The operations of lanes, and of nobody, that have ended.
    pub ended: Vec<OpId>,
    /// The groups that can go on without waiting.
    stirred: Vec<GroupId>,
    /// Each with its group and its sender.
    notices: Vec<(GroupId, usize, Vec<u8>)>,
    /// The groups that have a collective running.
    busy: Vec<GroupId>,
}

impl Groups {
    #[inline]
    fn slot(&mut self, id: GroupId) -> Option<&mut Slot> {
        self.slots.get_mut(id.0 as usize)?.as_deref_mut()
    }

    pub(super) fn roll(&self, id: GroupId) -> Option<&Arc<Roll>> {
        self.slots.get(id.0 as usize)?.as_ref()?.roll.as_ref()
    }

    #[inline]
    pub(super) fn have_work(&self) -> bool {
        !(self.ended.is_empty() && self.stirred.is_empty() && self.notices.is_empty())
    }

    fn stir(&mut self, id: GroupId) {
        if !self.stirred.contains(&id) {
            self.stirred.push(id);
        }
    }
}

impl Engine {
    /// Sets message spaces aside for a group that is being made.
    pub(crate) fn reserve_group(&mut self) -> Result<GroupId> {
        let id = u32::try_from(self.groups.slots.len()).ok().filter(|&id| id < GroupId::END);
        let text = || format!("a rank can make {} groups in its life", GroupId::END);
        let id = id.ok_or_else(|| Error::new(ErrorKind::Limit, text()))?;
        self.groups
            .slots
            .push(Some(Box::new(Slot { business: Some(Box::default()), ..Slot::default() })));
        Ok(GroupId(id))
    }

    pub(crate) fn open_group(&mut self, id: GroupId, roll: Arc<Roll>) {
        let slot = self.groups.slot(id).expect("it was reserved");
        slot.roll = Some(roll);
        if let Some(error) = slot.abort.clone().or(slot.failure.clone()) {
            let aborts = slot.abort.is_some();
            self.spread_failure(id, &error, aborts, Tell::Met);
        }
    }

    /// Whether an operation of a group has not ended.
    pub(crate) fn is_busy(&self, id: GroupId) -> bool {
        let mut own = self.ops.iter().filter(|(_, op)| op.transfer.group == id);
        own.any(|(op, _)| !self.has_ended(op))
    }

    /// Forgets a group and its unreceived messages, once its leaked operations have ended.
    pub(crate) fn destroy_group(&mut self, id: GroupId) {
        let Some(slot) = self.groups.slot(id) else { return };
        let running = slot.business.as_ref().is_some_and(|business| !business.queue.is_empty());
        (slot.destroyed, slot.ended_well) = (true, slot.failure.is_none() && !running);
        let error = Error::new(ErrorKind::Aborted, format!("rank {} dropped the group", self.rank))
            .about(self.rank);
        self.break_group(
            id,
            error,
            Reach { aborts: true, tells: if running { Tell::Met } else { Tell::Nobody } },
        );
    }

    /// Ends every operation of a group, on every member.
    pub(crate) fn abort_group(&mut self, id: GroupId, cause: Option<Error>) {
        let text = format!("rank {} aborted the group", self.rank);
        let error = cause.unwrap_or_else(|| Error::new(ErrorKind::Aborted, text).about(self.rank));
        self.break_group(id, error, Reach { aborts: true, tells: Tell::All });
    }

    /// Ends a group's collectives for good, on every member.
    pub(crate) fn fail_group(&mut self, id: GroupId, error: Error) {
        self.break_group(id, error, Reach { aborts: false, tells: Tell::Met });
    }

    #[cold]
    fn break_group(&mut self, id: GroupId, error: Error, Reach { aborts, tells }: Reach) {
        let Some(slot) = self.groups.slot(id) else { return };
        let is_news = slot.failure.is_none() || (aborts && slot.abort.is_none());
        slot.failure.get_or_insert_with(|| error.clone());
        if aborts {
            slot.abort.get_or_insert_with(|| error.clone());
        }
        if aborts && id == GroupId::WORLD {
            self.groups.world_aborted = true;
            self.peers.iter_mut().for_each(|peer| peer.quick = false);
        }
        if is_news {
            self.spread_failure(id, &error, aborts, tells);
        }
        let doomed = self.ops.iter().filter(|(_, op)| match op.owner {
            _ if op.transfer.group != id || matches!(op.state, State::Collective) => false,
            Owner::Lane(_) | Owner::Relay => true,
            Owner::Caller if op.transfer.key.context % 4 == Space::Collectives as u32 => true,
            Owner::Caller => aborts && op.transfer.key.context % 4 == Space::Messages as u32,
            Owner::Nobody => false,
        });
        for op in doomed.map(|(op, _)| op).collect::<Vec<_>>() {
            self.fail(op, error.clone());
        }
        self.discard_refused();
        self.groups.stir(id);
        self.waiters.notify(super::Interest::News);
    }

    /// This rank will post no more receives in a group. Another member that leaves it then need not
    /// wait for its own sends.
    pub(crate) fn stop_receiving(&mut self, id: GroupId) {
        self.groups.slot(id).into_iter().for_each(|slot| slot.leaving = true);
        self.discard_refused();
    }

    /// Forgets the held messages that will never be received.
    fn discard_refused(&mut self) {
        let held = self.messages.iter().filter_map(|(message, it)| match it.place {
            Place::Held(handle) => Some((message, handle, it.key.context)),
            _ => None,
        });
        for (message, handle, context) in held.collect::<Vec<_>>() {
            if let Some(error) = self.refusal(context) {
                self.held.remove(handle);
                self.discard(message, error);
            }
        }
    }

    /// Fails if a group can no longer send and receive.
    #[inline]
    pub(super) fn check_group(&mut self, id: GroupId, key: &Key) -> Result<()> {
        match self.groups.slot(id) {
            Some(Slot { abort: Some(error), .. }) if key.context % 4 == Space::Messages as u32 => {
                Err(error.clone())
            }
            _ => Ok(()),
        }
    }

    /// Why no message in this context will ever be received.
    fn refusal(&mut self, context: u32) -> Option<Error> {
        let (id, space) = GroupId::of(context)?;
        let is_open = |slot: &&mut Slot| {
            !(slot.destroyed || slot.leaving && matches!(space, Space::Messages))
        };
        let Some(slot) = self.groups.slot(id).filter(is_open) else {
            return Some(Error::new(
                ErrorKind::Aborted,
                format!("rank {} has dropped the group", self.rank),
            ));
        };
        match space {
            Space::Collectives => slot.failure.clone(),
            Space::Messages => slot.abort.clone(),
            Space::Forming | Space::Notices => None,
        }
    }

    /// Takes a message that no receive has matched if it is a notice, or will never be received.
    /// Returns whether it did.
    #[inline]
    pub(super) fn intercept(&mut self, message: MessageId) -> bool {
        let context = self.messages[message].key.context;
        let error = match GroupId::of(context) {
            Some((id, Space::Notices)) => {
                let notice = &mut self.messages[message];
                self.groups.notices.push((id, notice.source(), std::mem::take(&mut notice.header)));
                Some(Error::new(ErrorKind::Cancelled, "the notice was read"))
            }
            _ => self.refusal(context),
        };
        error.map(|error| self.discard(message, error)).is_some()
    }

    /// Forgets a message that is on no queue. If its sender still waits, it gets the error.
    fn discard(&mut self, id: MessageId, error: Error) {
        let (source, context) = (self.messages[id].source(), self.messages[id].key.context);
        self.messages[id].place = Place::Claimed;
        if let Body::Offered(_) = self.messages[id].body {
            self.reject(source, id, error);
        } else if let Some(Body::Here { frame, end, .. }) =
            self.messages.remove(id).map(|it| it.body)
        {
            self.pool.give_back(frame);
            self.return_credit(source, context, end);
        }
    }

    /// Queues a collective, and runs it as far as it goes without waiting.
    #[inline]
    pub(crate) fn post_collective(&mut self, id: GroupId, call: Call) -> OpId {
        let key = Key { context: id.context(Space::Collectives), source: None, tag: None };
        let op = self.new_op(
            Transfer { group: id, key, parts: Parts::new(), proving: None },
            None,
            State::Collective,
        );
        self.with_business(id, |engine, business| {
            let run = Run { op, number: business.calls, call, overdue: None };
            business.calls += 1;
            engine.check_questions(id, &mut business.inquest, &run);
            business.queue.push_back(run);
            if business.queue.len() == 1 {
                engine.groups.busy.push(id);
                engine.run_group(id, business);
            }
        });
        op
    }

    #[inline]
    fn with_business(&mut self, id: GroupId, work: impl FnOnce(&mut Self, &mut Business)) {
        let Some(mut business) = self.groups.slot(id).and_then(|slot| slot.business.take()) else {
            return;
        };
        work(self, &mut business);
        match self.groups.slot(id) {
            Some(slot) if !slot.destroyed || !business.queue.is_empty() => {
                slot.business = Some(business)
            }
            _ => {
                let slot = self.groups.slots[id.0 as usize].take().expect("it had business");
                if self.groups.graves.len() == GRAVES {
                    self.groups.graves.pop_front();
                }
                let calls = if slot.ended_well { business.calls } else { 0 };
                self.groups.graves.extend(slot.failure.map(|error| Grave { id, calls, error }));
            }
        }
    }

    /// Runs a group's collectives until one has to wait.
    #[inline]
    fn run_group(&mut self, id: GroupId, business: &mut Business) {
        while let Some(run) = business.queue.front() {
            let Some(result) = self.run_collective(id, &mut business.runner, run) else { return };
            let op = run.op;
            business.queue.pop_front();
            business.inquest.rest();
            self.finish(op, result);
        }
        self.groups.busy.retain(|&busy| busy != id);
    }

    /// Acts on what has happened to the groups since the last poll.
    #[inline(never)]
    pub(super) fn poll_groups(&mut self) -> Activity {
        // Notices come first: they say why a peer's operations have failed, or why it has left.
        for (id, source, notice) in std::mem::take(&mut self.groups.notices) {
            self.on_notice(id, source, &notice);
        }
        while let Some(op) = self.groups.ended.pop() {
            let (id, owner) = (self.ops[op].transfer.group, self.ops[op].owner);
            // A send that was made at once keeps no buffer.
            let expected = self.ops[op].transfer.parts.first().map(|part| part.len());
            let result = self.take_result(op);
            if let Owner::Lane(lane) = owner {
                let expected =
                    expected.or(result.as_ref().ok().map(|it| it.len)).unwrap_or_default();
                self.with_business(id, |engine, business| {
                    business.runner.count_ended(lane);
                    let run = business.queue.front().expect("it waits for its lanes");
                    engine.check_transfer(id, run, result, expected);
                    engine.groups.stir(id);
                });
            }
        }
        for _ in 0..self.groups.stirred.len() {
            let id = self.groups.stirred.remove(0);
            self.with_business(id, |engine, business| engine.run_group(id, business));
        }
        Activity::Moved
    }
}

/// How far a group's failure goes.
struct Reach {
    /// It ends the group's sends and receives too.
    aborts: bool,
    tells: Tell,
}

/// Which of the other members hear of a failure now. The rest do when they ask.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Tell {
    Nobody,
    Met,
    /// For an abort, since a send or a receive never asks.
    All,
}
