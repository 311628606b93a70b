//! Carries out the steps of a group's running collective.

use byway_proto::collective::{Agreement, Area, MAX_LANES, Plan, Span, Step, Task, Tuning};
use byway_proto::matching::Key;
use smallvec::SmallVec;

use super::{GroupId, Roll, Run, Space};
use crate::collectives::Reduction;
use crate::collectives::arithmetic::{self, Finish};
use crate::engine::op::Owner;
use crate::engine::{Engine, Parts, Sent, Transfer};
use crate::error::{Error, ErrorKind, Result};
use crate::message::Status;
use crate::region::Region;

/// The most bytes that are copied or combined before the engine gets a turn.
const STINT: usize = 1 << 20;
/// A longer message is never found whole on the wire.
const CATCHABLE: usize = 16 << 10;
/// Scratch memory begins on a cache line. Asking the allocator for that would fragment its heap.
const LINE: usize = 64;
const AGREEMENT: usize = MAX_LANES;

#[derive(Default)]
struct Lane {
    steps: Vec<Step>,
    /// The pass that they are of. It is kept for a next call that is the same.
    written: Option<usize>,
    /// The next step, and how much of it is done if it is a copy.
    at: usize,
    copied: usize,
    /// The pass to begin next.
    pass: usize,
    unfinished: usize,
    scratch: Vec<u8>,
}

#[derive(Default)]
pub(super) struct Runner {
    /// Of the last call.
    plan: Option<(Task, Plan)>,
    lanes: [Lane; MAX_LANES + 1],
    /// The tag of the running call's first lane, once it has begun.
    tag: Option<u64>,
}

impl Runner {
    pub(super) fn count_ended(&mut self, lane: u8) {
        self.lanes[usize::from(lane)].unfinished -= 1;
    }

    #[inline]
    fn begin(&mut self, run: &Run, roll: &Roll) -> (u64, Plan) {
        if let (Some(tag), Some((_, plan))) = (self.tag, &self.plan) {
            return (tag, *plan);
        }
        let task = &run.call.task;
        let plan = match &self.plan {
            Some((last, plan)) if last == task => *plan,
            _ => {
                self.lanes.iter_mut().for_each(|lane| lane.written = None);
                let plan = Plan::new(task, &roll.placement, roll.own, &Tuning::default());
                self.plan.insert((task.clone(), plan)).1
            }
        };
        for (index, lane) in self.lanes.iter_mut().enumerate() {
            (lane.at, lane.pass) = (lane.steps.len(), index % MAX_LANES);
        }
        (*self.tag.insert(run.call.signature.tag(run.number)), plan)
    }
}

/// What a lane's steps refer to.
struct Scope<'a> {
    id: GroupId,
    roll: &'a Roll,
    run: &'a Run,
    plan: &'a Plan,
    tag: u64,
    /// What is left of the stint.
    budget: usize,
}

impl Lane {
    #[inline]
    fn region(&mut self, run: &Run, span: Span) -> Region {
        let area = match span.area {
            Area::Input => run.call.input,
            Area::Output => run.call.output,
            // SAFETY: it is moved or freed only while the lane has no transfer unfinished, and a
            // schedule never writes what a transfer is using.
            Area::Scratch => unsafe {
                let start = (self.scratch.as_mut_ptr() as u64).next_multiple_of(LINE as u64);
                Region::new(start, self.scratch.len().saturating_sub(LINE), None)
            },
        };
        assert!(span.offset + span.len <= area.len());
        area.part(span.offset, span.len)
    }

    /// Makes the next pass's steps the current ones, if there is a next.
    #[inline]
    fn begin_pass(&mut self, index: usize, scope: &Scope) -> bool {
        let Scope { plan, roll, run, .. } = scope;
        let pass = self.pass;
        if pass >= if index == AGREEMENT { 1 } else { plan.passes } {
            return false;
        }
        if self.written.replace(pass) != Some(pass) {
            let pass = Some(pass).filter(|_| index != AGREEMENT);
            let needed =
                plan.write(&run.call.task, &roll.placement, roll.own, pass, &mut self.steps);
            if needed > self.scratch.len().saturating_sub(LINE) {
                self.scratch = vec![0; needed + LINE];
            }
        }
        (self.at, self.copied, self.pass) = (0, 0, pass + plan.lanes);
        true
    }
}

impl Engine {
    /// Goes on with a collective. Returns its result once nothing touches its buffers any more.
    #[inline]
    pub(super) fn run_collective(
        &mut self,
        id: GroupId,
        runner: &mut Runner,
        run: &Run,
    ) -> Option<Result<Status>> {
        let slot = self.groups.slot(id).expect("it lasts while it has calls");
        if slot.failure.is_none() {
            let roll = slot.roll.clone().expect("it is open");
            let (tag, plan) = runner.begin(run, &roll);
            let mut scope = Scope { id, roll: &roll, run, plan: &plan, tag, budget: STINT };
            let mut done = true;
            for index in 0..plan.lanes.min(plan.passes) {
                done &= self.run_lane(&mut runner.lanes[index], index, &mut scope);
            }
            if plan.agreement == Agreement::Beside || (done && plan.agreement == Agreement::After) {
                done &= self.run_lane(&mut runner.lanes[AGREEMENT], AGREEMENT, &mut scope);
            }
            if done {
                runner.tag = None;
                return Some(Ok(Status {
                    peer: self.rank,
                    tag: 0,
                    len: run.call.output.len(),
                    path: None,
                }));
            }
            return None;
        }
        let error = slot.failure.clone();
        error.filter(|_| runner.lanes.iter().all(|lane| lane.unfinished == 0)).map(Err)
    }

    /// Returns whether the lane has finished all its passes.
    #[inline]
    fn run_lane(&mut self, lane: &mut Lane, index: usize, scope: &mut Scope) -> bool {
        let (run, call) = (scope.run, &scope.run.call);
        loop {
            if self.groups.slot(scope.id).is_some_and(|slot| slot.failure.is_some()) {
                return false;
            }
            let Some(&step) = lane.steps.get(lane.at) else {
                if lane.begin_pass(index, scope) {
                    continue;
                }
                return true;
            };
            match step {
                Step::Wait if lane.unfinished > 0 => return false,
                Step::Wait => {}
                Step::Send(peer, span) | Step::Receive(peer, span) => {
                    let (region, sends) = (lane.region(run, span), matches!(step, Step::Send(..)));
                    lane.unfinished +=
                        usize::from(self.begin_transfer(scope, index, peer, region, sends));
                }
                _ if scope.budget == 0 => {
                    self.groups.stir(scope.id);
                    return false;
                }
                Step::Copy(from, to) => {
                    let [from, mut to] =
                        [from, to].map(|span| lane.region(run, span).part(lane.copied, usize::MAX));
                    if from.address() != to.address() {
                        let len = from.len().min(STINT);
                        to.bytes_mut()[..len].copy_from_slice(&from.bytes()[..len]);
                        scope.budget = scope.budget.saturating_sub(len);
                        if len < from.len() {
                            lane.copied += len;
                            continue;
                        }
                    }
                    lane.copied = 0;
                }
                Step::Scale(from, to) => {
                    let Some(reduction @ Reduction::ScaledSum(factor)) = call.reduction else {
                        unreachable!("only a scaled sum scales")
                    };
                    let [from, to] = [from, to].map(|span| lane.region(run, span));
                    arithmetic::reduce(
                        call.signature.element,
                        reduction,
                        &[from],
                        Finish::Multiply(factor),
                        to,
                    );
                    scope.budget = scope.budget.saturating_sub(to.len());
                }
                Step::Reduce(reduce) => {
                    let reduction = call.reduction.expect("only a reduction combines any bytes");
                    let operands: SmallVec<[_; 16]> =
                        reduce.operands().map(|span| lane.region(run, span)).collect();
                    let finish = match reduction {
                        Reduction::Average if reduce.last => {
                            Finish::Divide(scope.roll.members.len())
                        }
                        _ => Finish::Nothing,
                    };
                    arithmetic::reduce(
                        call.signature.element,
                        reduction,
                        &operands,
                        finish,
                        lane.region(run, reduce.into),
                    );
                    scope.budget = scope.budget.saturating_sub(reduce.into.len * operands.len());
                }
            }
            lane.at += 1;
        }
    }

    /// Returns whether it is still under way.
    #[inline]
    fn begin_transfer(
        &mut self,
        scope: &Scope,
        lane: usize,
        peer: usize,
        region: Region,
        sends: bool,
    ) -> bool {
        let (member, tag) = (scope.roll.members[peer], scope.tag.wrapping_add(lane as u64));
        let context = if sends { member.id } else { scope.id }.context(Space::Collectives);
        if sends {
            if let Sent::By(_) = self.send_now(member.rank, context, tag, region.bytes()) {
                return false;
            }
        } else if region.len() <= CATCHABLE
            && let Some(status) = self.catch_in(context, member.rank, Some(tag), region)
        {
            self.check_transfer(scope.id, scope.run, Ok(status), region.len());
            return false;
        }
        let key = Key { context, source: Some(member.rank as u32), tag: Some(tag) };
        let transfer =
            Transfer { group: scope.id, key, parts: Parts::from_buf([region]), proving: None };
        let op = if sends { self.post_send(transfer, &[]) } else { self.post_receive(transfer) };
        // A failure waits for the next poll, behind any notice that came with it and explains it.
        if self.has_succeeded(op) {
            let result = self.take_result(op);
            self.check_transfer(scope.id, scope.run, result, region.len());
            return false;
        }
        self.hand_to(op, Owner::Lane(lane as u8));
        true
    }

    /// Fails the group unless a send or a receive has moved the `expected` bytes.
    #[inline]
    pub(super) fn check_transfer(
        &mut self,
        id: GroupId,
        run: &Run,
        result: Result<Status>,
        expected: usize,
    ) {
        if !result.as_ref().is_ok_and(|status| status.len == expected) {
            self.on_bad_transfer(id, run, result, expected);
        }
    }

    #[cold]
    fn on_bad_transfer(&mut self, id: GroupId, run: &Run, result: Result<Status>, expected: usize) {
        let (call, own) = (run.call.signature, self.rank);
        let disagreement = |peer: usize, sent: usize| {
            let [sent, expected] = [sent, expected].map(|bytes| bytes / call.element.size());
            let text = format!(
                "the ranks disagree on a count in their {call}: rank {peer} sends {sent} to rank {own}, which expects {expected}"
            );
            Error::new(ErrorKind::Mismatch, text).about(peer)
        };
        let error = match result {
            Ok(status) => disagreement(status.peer, status.len),
            Err(error) => match (error.rank(), error.message_len()) {
                (Some(peer), Some(len)) => disagreement(peer, len),
                _ => error,
            },
        };
        if self.groups.slot(id).is_some_and(|slot| slot.failure.is_none()) {
            self.fail_group(id, error);
        }
    }
}
