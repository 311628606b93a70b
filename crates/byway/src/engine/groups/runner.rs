//! Carries out the steps of a group's running collective.
//!
//! The lanes take turns, and each ends its turn before it receives. So all have sent before any waits,
//! and messages tend to be wanted in the order in which they lie on their wires.

use std::mem::discriminant;
use std::sync::Arc;

use byway_proto::collective::{Agreement, MAX_LANES, Step};
use byway_proto::matching::Key;

use super::lane::{AGREEMENT, Lane, MAX_TEAM, STINT, Scope};
use super::scripts::{Part, Script, Scripts};
use super::{GroupId, Roll, Run, Space};
use crate::collectives::{Call, sums};
use crate::engine::op::State;
use crate::engine::{Engine, OpId, Parts, Sent, Transfer};
use crate::error::{Error, Result};
use crate::message::Status;

/// How a lane's turn ended, in rising order of what is left to do now.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Turn {
    Finished,
    Blocked,
    GaveWay,
}

#[derive(Default)]
pub(super) struct Runner {
    roll: Option<Arc<Roll>>,
    scripts: Scripts,
    lanes: [Lane; MAX_LANES + 1],
    /// The tag of the running call's first lane, once it has begun.
    tag: Option<u64>,
    /// The number of the last call whose caller waits in it.
    blocking: Option<u64>,
}

impl Runner {
    pub(super) fn count_ended(&mut self, lane: u8) {
        self.lanes[usize::from(lane)].unfinished -= 1;
    }
}

impl Engine {
    /// Like [`post_collective`](Self::post_collective), but a call that ends well without waiting
    /// leaves no operation.
    #[inline(always)]
    pub(in crate::engine) fn run_at_once(&mut self, id: GroupId, call: Call) -> Option<OpId> {
        let slot = self.groups.slot(id).filter(|slot| slot.failure.is_none());
        let idle = slot.and_then(|slot| slot.business.take_if(|it| it.queue.is_empty()));
        let Some(mut business) = idle else { return Some(self.post_collective(id, call)) };
        let mut run = Run { op: OpId::default(), number: business.calls, call, overdue: None };
        business.calls += 1;
        business.runner.blocking = Some(run.number);
        self.check_questions(id, &mut business.inquest, &run);
        let op = (!self.take_turns(id, &mut business.runner, &run)).then(|| {
            let key = Key { context: id.context(Space::Collectives), source: None, tag: None };
            let transfer = Transfer { group: id, key, parts: Parts::new(), proving: None };
            self.new_op(transfer, None, State::Collective)
        });
        if let Some(op) = op {
            run.op = op;
            business.queue.push_back(run);
            self.groups.busy.push(id);
        }
        self.groups.slot(id).expect("its caller has the group").business = Some(business);
        op
    }

    /// Goes on with a collective. Returns its result once nothing touches its buffers any more.
    #[inline(never)]
    pub(super) fn run_collective(
        &mut self,
        id: GroupId,
        runner: &mut Runner,
        run: &Run,
    ) -> Option<Result<Status>> {
        if self.take_turns(id, runner, run) {
            return Some(Ok(Status {
                peer: self.rank,
                tag: 0,
                len: run.call.output.len(),
                path: None,
            }));
        }
        let error = self.groups.slot(id).expect("it lasts while it has calls").failure.clone();
        error.filter(|_| runner.lanes.iter().all(|lane| lane.unfinished == 0)).map(Err)
    }

    #[inline(always)]
    fn has_failed(&mut self, id: GroupId) -> bool {
        self.groups.slot(id).is_none_or(|slot| slot.failure.is_some())
    }

    /// Runs the lanes until none can go on. Returns whether the call has ended well.
    #[inline(never)]
    fn take_turns(&mut self, id: GroupId, runner: &mut Runner, run: &Run) -> bool {
        if self.has_failed(id) {
            return false;
        }
        let (Runner { roll, scripts, lanes, tag, blocking }, call) = (runner, &run.call);
        let roll = &**roll.get_or_insert_with(|| self.groups.roll(id).expect("it is open").clone());
        if tag.is_none() {
            scripts.choose(&call.task, roll);
            for (index, lane) in lanes.iter_mut().enumerate() {
                (lane.at, lane.pass) = (usize::MAX, index % MAX_LANES);
            }
        }
        let Script { plan, parts, .. } = scripts.current();
        let used = plan.lanes.min(plan.passes);
        let mut scope = Scope {
            id,
            roll,
            run,
            plan,
            tag: *tag.get_or_insert_with(|| call.signature.tag(run.number)),
            adder: call.reduction.and_then(|it| sums::adder(call.signature.element, it)),
            budget: STINT,
            patient: *blocking == Some(run.number),
            shared: used > 1 || plan.agreement == Agreement::Beside,
        };
        loop {
            let mut left = Turn::Finished;
            for turn in 0..used + usize::from(plan.agreement != Agreement::Implied) {
                let index = if turn < used { turn } else { AGREEMENT };
                if turn < used || left == Turn::Finished || plan.agreement == Agreement::Beside {
                    let ended =
                        self.run_lane(&mut lanes[index], &mut parts[index], index, &mut scope);
                    if ended == Turn::Blocked && self.has_failed(id) {
                        return false;
                    }
                    left = left.max(ended);
                }
            }
            match left {
                Turn::Finished => return tag.take().is_some(),
                Turn::Blocked => return false,
                Turn::GaveWay => {}
            }
        }
    }

    #[inline(always)]
    fn run_lane(
        &mut self,
        lane: &mut Lane,
        part: &mut Part,
        index: usize,
        scope: &mut Scope,
    ) -> Turn {
        loop {
            let Some(steps @ [step, ..]) = part.steps.get(lane.at..) else {
                match lane.begin_pass(part, index, scope) {
                    Ok(true) => continue,
                    Ok(false) => return Turn::Finished,
                    Err(lack) => {
                        let error = Error::from(lack);
                        let text = format!("rank {} cannot run the collective: {error}", self.rank);
                        self.fail_group(scope.id, error.reworded(text).about(self.rank));
                        return Turn::Blocked;
                    }
                }
            };
            if let [Step::Receive(..), ..] = steps
                && scope.shared
                && !std::mem::replace(&mut lane.gave_way, true)
            {
                return Turn::GaveWay;
            }
            if let [Step::Send(..), Step::Send(..), ..] | [Step::Receive(..), Step::Receive(..), ..] =
                steps
                && part.steps[..lane.at].last().map(discriminant) != Some(discriminant(step))
            {
                self.fetch_ahead(scope, steps);
            }
            let unmade = match *step {
                Step::Wait if lane.unfinished > 0 => return Turn::Blocked,
                Step::Wait => {
                    lane.gave_way = false;
                    None
                }
                Step::Send(peer, span) => {
                    let region = lane.region(scope.run, span);
                    let sent = self.send_at_once(scope, index, peer, region.bytes());
                    lane.unfinished += usize::from(matches!(sent, Sent::Departing(_)));
                    matches!(sent, Sent::No).then_some((peer, region, true))
                }
                Step::Receive(..) if self.add_off_the_wires(lane, steps, index, scope) => continue,
                Step::Receive(peer, span) => {
                    let region = lane.region(scope.run, span);
                    let received = self.receive_at_once(scope, index, peer, region);
                    (!received).then_some((peer, region, false))
                }
                _ if scope.budget == 0 => {
                    self.groups.stir(scope.id);
                    return Turn::Blocked;
                }
                Step::Copy(from, to) if !lane.copy([from, to], scope) => continue,
                Step::Copy(..) => None,
                Step::Scale(from, to) => {
                    lane.scale([from, to], scope);
                    None
                }
                Step::Reduce(ref reduce) => {
                    lane.reduce(reduce, steps.len() == 1, scope);
                    None
                }
            };
            lane.at += 1;
            if let Some((peer, region, sends)) = unmade {
                lane.unfinished +=
                    usize::from(self.post_transfer(scope, index, peer, region, sends));
                if self.has_failed(scope.id) {
                    return Turn::Blocked;
                }
            }
        }
    }

    /// If the steps receive the operands of a sum, wait and add them up, tries to add them where they
    /// lie instead. Returns whether it did, and if not it has received nothing.
    #[inline(always)]
    fn add_off_the_wires(
        &mut self,
        lane: &mut Lane,
        steps: &[Step],
        index: usize,
        scope: &mut Scope,
    ) -> bool {
        if scope.adder.is_none() || lane.unfinished > 0 {
            return false;
        }
        let count = steps.iter().take_while(|step| matches!(step, Step::Receive(..))).count();
        let (receives, [Step::Wait, Step::Reduce(reduce), rest @ ..]) = steps.split_at(count)
        else {
            return false;
        };
        let Some(places) = reduce.places_of(count).filter(|_| count < MAX_TEAM) else {
            return false;
        };
        let received = |step: &Step| match *step {
            Step::Receive(peer, _) => peer,
            _ => unreachable!("they were counted"),
        };
        let (len, mut operands) = (reduce.into.len, [lane.start_of(reduce.own(), scope); MAX_TEAM]);
        for (step, place) in receives.iter().zip(places) {
            match self.sight(scope, index, received(step), len) {
                Some(start) => operands[place] = start,
                None => return false,
            }
        }
        // SAFETY: one is this call's region, and the others were sighted on a wire each.
        unsafe { lane.add(reduce, &operands[..=count], rest.is_empty(), scope) };
        receives.iter().for_each(|step| self.pass(scope, received(step), len));
        (lane.at, lane.gave_way) = (lane.at + count + 2, false);
        true
    }
}
