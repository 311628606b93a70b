//! Carries out the steps of a group's running collective.
//!
//! The lanes take turns, and each ends its turn before it receives. So all have sent before any waits,
//! and messages tend to be wanted in the order in which they lie on their wires.

use std::mem::discriminant;
use std::sync::Arc;

use byway_base::error::Error;
use byway_proto::collective::{Agreement, MAX_LANES, Step};

use super::lane::{AGREEMENT, Lane, MAX_OPERANDS, QUANTUM, Scope};
use super::plans::{CachedPlan, LaneSteps, PlanCache};
use super::shared::Shared;
use crate::collective::{Call, sums};
use crate::group::{GroupId, RankMap};
use crate::messenger::Messenger;

/// How a lane's turn ended, in rising order of what is left to do now.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Turn {
    Finished,
    Blocked,
    GaveWay,
}

#[derive(Default)]
pub(super) struct Runner {
    rank_map: Option<Arc<RankMap>>,
    plans: PlanCache,
    lanes: [Lane; MAX_LANES + 1],
    /// The tag of the running call's first pass, once it has begun.
    tag: Option<u64>,
    shared: Shared,
}

#[inline(always)]
fn has_failed(messenger: &mut Messenger, id: GroupId) -> bool {
    messenger.tables().groups.failure(id).is_some()
}

impl Runner {
    pub(super) fn count_ended(&mut self, lane: u8) {
        self.lanes[usize::from(lane)].unfinished -= 1;
    }

    /// Whether a send or a receive may still touch the call's buffers.
    pub(super) fn has_transfers(&self) -> bool {
        self.lanes.iter().any(|lane| lane.unfinished > 0)
    }

    /// The ranks whose flags in the shared buffer the running call waits for. `None` if it waits for none.
    #[inline]
    pub(super) fn awaited(&self) -> Option<impl Iterator<Item = usize>> {
        let members = self.rank_map.as_ref()?.members();
        Some(self.shared.awaited()?.map(|place| members[place].rank))
    }

    /// Runs the lanes until none can go on. Returns whether the call has ended well. It `may_wait` a moment
    /// for a message if its caller waits for it anyway.
    #[inline(never)]
    pub(super) fn run(
        &mut self,
        messenger: &mut Messenger,
        id: GroupId,
        call: &Call,
        number: u64,
        may_wait: bool,
    ) -> bool {
        if has_failed(messenger, id) {
            return false;
        }
        let Self { rank_map, plans, lanes, tag, shared } = self;
        let rank_map = &**rank_map.get_or_insert_with(|| {
            messenger.tables().groups.rank_map(id).expect("it is open").clone()
        });
        if let Some(passes) = shared.passes_for(call) {
            return passes.run(messenger, (id, rank_map), (call, number), may_wait);
        }
        if tag.is_none() {
            shared.count(call, rank_map);
            plans.choose(&call.task, rank_map);
            let plan = &mut plans.current().plan;
            plan.fill(messenger.tables().peers.widest_window());
            for index in (0..plan.lanes).chain([AGREEMENT]) {
                (lanes[index].at, lanes[index].pass) = (usize::MAX, index % MAX_LANES);
            }
        }
        let CachedPlan { plan, lanes: steps, .. } = plans.current();
        let used = plan.lanes.min(plan.passes);
        let mut scope = Scope {
            id,
            rank_map,
            call,
            plan,
            tag: *tag.get_or_insert_with(|| call.signature.tag(number)),
            pass: 0,
            adder: call.reduction.and_then(|it| sums::adder(call.signature.element, it)),
            budget: QUANTUM,
            may_wait,
            has_other_lanes: used > 1 || plan.agreement == Agreement::Beside,
        };
        if shared.is_setting_up() {
            if !shared.set_up(messenger, &mut lanes[AGREEMENT], &mut scope) {
                return false;
            } else if let Some(passes) = shared.passes_for(call) {
                *tag = None;
                return passes.run(messenger, (id, rank_map), (call, number), false);
            }
        }
        loop {
            let mut left = Turn::Finished;
            for turn in 0..used + usize::from(plan.agreement != Agreement::Implied) {
                let index = if turn < used { turn } else { AGREEMENT };
                if turn < used || left == Turn::Finished || plan.agreement == Agreement::Beside {
                    let ended = run_lane(
                        messenger,
                        &mut lanes[index],
                        &mut steps[index],
                        index,
                        &mut scope,
                    );
                    if ended == Turn::Blocked && has_failed(messenger, id) {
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
}

#[inline(always)]
fn run_lane(
    messenger: &mut Messenger,
    lane: &mut Lane,
    pass: &mut LaneSteps,
    index: usize,
    scope: &mut Scope,
) -> Turn {
    loop {
        let Some(steps @ [step, ..]) = pass.steps.get(lane.at..) else {
            match lane.begin_pass(pass, index, scope) {
                Ok(true) => continue,
                Ok(false) => return Turn::Finished,
                Err(lack) => {
                    let (own, error) = (messenger.tables().shown_own(), Error::from(lack));
                    let text = format!("rank {own} cannot run the collective: {error}");
                    messenger.fail_group(scope.id, error.reworded(text).about(own));
                    return Turn::Blocked;
                }
            }
        };
        scope.pass =
            if index == AGREEMENT { u64::MAX } else { (lane.pass - scope.plan.lanes) as u64 };
        if let [Step::Receive(..), ..] = steps
            && scope.has_other_lanes
            && !std::mem::replace(&mut lane.gave_way, true)
        {
            return Turn::GaveWay;
        }
        if let [Step::Send(..), Step::Send(..), ..] | [Step::Receive(..), Step::Receive(..), ..] =
            steps
            && pass.steps[..lane.at].last().map(discriminant) != Some(discriminant(step))
        {
            scope.prefetch(messenger, steps);
        }
        match *step {
            Step::Wait if lane.unfinished > 0 => return Turn::Blocked,
            Step::Wait => lane.gave_way = false,
            Step::Receive(..) if add_in_place(messenger, lane, steps, scope) => continue,
            Step::Send(peer, span) | Step::Receive(peer, span) => {
                let region = lane.region(scope.call, span);
                lane.unfinished += usize::from(match step {
                    Step::Send(..) => scope.send(messenger, index, peer, region),
                    _ => scope.receive(messenger, index, peer, region),
                });
                if has_failed(messenger, scope.id) {
                    return Turn::Blocked;
                }
            }
            _ if scope.budget == 0 => {
                messenger.tables().groups.wake(scope.id);
                return Turn::Blocked;
            }
            Step::Copy(from, to) if !lane.copy([from, to], scope) => continue,
            Step::Copy(..) => {}
            Step::Scale(from, to) => lane.scale([from, to], scope),
            Step::Reduce(ref reduce) => lane.reduce(reduce, steps.len() == 1, scope),
            Step::InNode(_) => unreachable!("the host has no mesh"),
        }
        lane.at += 1;
    }
}

/// If the steps receive the operands of a sum, wait and add them up, tries to add them where they
/// lie on their wires instead. Returns whether it did, and if not it has received nothing.
#[inline(always)]
fn add_in_place(
    messenger: &mut Messenger,
    lane: &mut Lane,
    steps: &[Step],
    scope: &mut Scope,
) -> bool {
    if scope.adder.is_none() || lane.unfinished > 0 {
        return false;
    }
    let count = steps.iter().take_while(|step| matches!(step, Step::Receive(..))).count();
    let (receives, [Step::Wait, Step::Reduce(reduce), rest @ ..]) = steps.split_at(count) else {
        return false;
    };
    let Some(places) = reduce.places_of(count).filter(|_| count < MAX_OPERANDS) else {
        return false;
    };
    let received = |step: &Step| match *step {
        Step::Receive(peer, _) => peer,
        _ => unreachable!("they were counted"),
    };
    let (len, mut operands) = (reduce.into.len, [lane.start_of(reduce.own(), scope); MAX_OPERANDS]);
    for (step, place) in receives.iter().zip(places) {
        match scope.peek(messenger, received(step), len) {
            Some(start) => operands[place] = start,
            None => return false,
        }
    }
    // SAFETY: one is this call's region, and the others lie on a wire each.
    unsafe { lane.add(reduce, &operands[..=count], rest.is_empty(), scope) };
    receives.iter().for_each(|step| scope.consume(messenger, received(step), len));
    (lane.at, lane.gave_way) = (lane.at + count + 2, false);
    true
}
