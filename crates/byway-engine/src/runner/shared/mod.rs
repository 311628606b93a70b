//! Collectives of one node through a buffer that all its members map. A member writes its bytes once, where messages
//! would copy them into a ring for each peer.
//!
//! A flag holds the tag of its call and pass, so members that disagree never take each other's data. Every pass waits
//! for a flag of every member. One that has seen the flags that it waited for wakes those that sleep, through its wires
//! to them.

mod algorithm;
mod buffer;
mod pass;
mod setup;
mod wait;

use byway_proto::collective::Operation;

use super::lane::{Lane, QUANTUM, Scope};
use crate::collective::Call;
use crate::group::{GroupId, RankMap};
use crate::messenger::Messenger;
use algorithm::{Algorithm, can_carry};
use buffer::{Buffer, Flag};
use pass::Pass;
use setup::SetUp;
use wait::Wait;

/// Between two members, one ring is as good.
const FEWEST: usize = 3;
/// A group gets its buffer once it has made this many calls that could have used it. A call counts once more for each
/// `BYTES_A_CALL` of its block.
const CALLS: usize = 8;
const BYTES_A_CALL: usize = 64 << 10;

pub(super) enum Shared {
    /// With how far it has got towards being worth a buffer.
    Unused(usize),
    SettingUp(Box<SetUp>),
    Ready(Box<Passes>),
    Refused,
}

impl Default for Shared {
    fn default() -> Self {
        Self::Unused(0)
    }
}

impl Shared {
    /// The passes, if the call is to take them.
    #[inline(always)]
    pub(super) fn passes_for(&mut self, call: &Call) -> Option<&mut Passes> {
        match self {
            Self::Ready(passes) if can_carry(&call.task) => Some(passes),
            _ => None,
        }
    }

    /// Counts a call that begins without them.
    #[inline(always)]
    pub(super) fn count(&mut self, call: &Call, rank_map: &RankMap) {
        let Self::Unused(calls) = self else { return };
        if rank_map.members().len() < FEWEST || !rank_map.placement().is_one_node() {
            *self = Self::Refused;
        } else if can_carry(&call.task) {
            *calls += 1 + call.task.blocks.len(0) / BYTES_A_CALL;
            if *calls >= CALLS {
                *self = Self::SettingUp(Box::default());
            }
        }
    }

    #[inline(always)]
    pub(super) fn is_setting_up(&self) -> bool {
        matches!(self, Self::SettingUp(_))
    }

    /// Returns whether the set-up has ended, with a buffer or without.
    #[cold]
    pub(super) fn set_up(
        &mut self,
        messenger: &mut Messenger,
        lane: &mut Lane,
        scope: &mut Scope,
    ) -> bool {
        let Self::SettingUp(set_up) = self else { return true };
        let Some(buffer) = set_up.run(messenger, lane, scope) else { return false };
        let ready = |buffer| Self::Ready(Box::new(Passes { buffer, start: 0, wait: None }));
        *self = buffer.map_or(Self::Refused, ready);
        true
    }

    /// The members whose flags the running call waits for, by their places.
    #[inline]
    pub(super) fn awaited(&self) -> Option<impl Iterator<Item = usize>> {
        let Self::Ready(passes) = self else { return None };
        passes.wait.map(|wait| passes.missing(wait))
    }
}

pub(super) struct Passes {
    buffer: Buffer,
    /// Where in a block the running call's pass begins.
    start: usize,
    /// `None` between passes.
    wait: Option<Wait>,
}

impl Passes {
    fn missing(&self, wait: Wait) -> impl Iterator<Item = usize> {
        wait.members().filter(move |&member| !self.buffer.is_raised(member, wait.flag()))
    }

    /// Like [`Runner::run`](super::steps::Runner::run).
    #[inline(always)]
    pub(super) fn run(
        &mut self,
        messenger: &mut Messenger,
        (id, rank_map): (GroupId, &RankMap),
        (call, number): (&Call, u64),
        mut may_wait: bool,
    ) -> bool {
        let (own, size, mut budget) = (rank_map.own(), rank_map.members().len(), QUANTUM);
        loop {
            if self.wait.is_none() {
                if budget == 0 || !messenger.may_bypass_poll(0) {
                    messenger.tables().groups.wake(id);
                    return false;
                }
                self.buffer.next_pass();
            }
            let (buffer, start) = (&self.buffer, self.start);
            let pass = Pass::new(call, buffer, [own, size], start);
            let begin = || pass.begin(call.signature.tag(number).wrapping_add(start as u64));
            let mut next = Some(self.wait.take().unwrap_or_else(begin));
            while let Some(mut wait) = next {
                while let Some(member) = wait.member() {
                    let is_raised = || buffer.is_raised(member, wait.flag());
                    if !is_raised() && !messenger.spin_until(&mut may_wait, is_raised) {
                        self.wait = Some(wait);
                        self.buffer.set_waiting(true);
                        fail_if_gone(messenger, (id, number), rank_map, self.missing(wait));
                        return false;
                    }
                    pass.on_flag(member, wait.flag());
                    wait.advance();
                }
                // A chain's next member waits for the flag that this step raises, and others for all that were seen.
                let is_chained = matches!(wait.flag(), Flag::Added(_));
                if !is_chained && buffer.has_waiters() {
                    messenger.wake(rank_map);
                }
                next = pass.go_on(wait);
                if is_chained && buffer.has_waiters() {
                    messenger.wake(rank_map);
                }
            }
            let next = pass.next();
            budget = budget.saturating_sub(pass.cost());
            self.start = next.unwrap_or(0);
            self.buffer.set_waiting(false);
            if next.is_none() {
                count(messenger, call, rank_map);
                return true;
            }
        }
    }
}

/// Fails the group if a member whose flag is `missing` will never raise it.
#[cold]
fn fail_if_gone(
    messenger: &mut Messenger,
    (id, number): (GroupId, u64),
    rank_map: &RankMap,
    missing: impl Iterator<Item = usize>,
) {
    let t = messenger.tables();
    if let Some(gone) =
        missing.map(|it| rank_map.members()[it].rank).find(|&it| !t.peers[it].may_send())
    {
        let error = t.peers.absence(gone);
        t.groups.note_ended(id, number);
        messenger.fail_group(id, error);
    }
}

/// Books the bytes that each other member has had from this one, and has given it. A call counts as if all its passes
/// were like the first.
#[inline(always)]
fn count(messenger: &mut Messenger, call: &Call, rank_map: &RankMap) {
    let (len, own, size) = (call.task.blocks.len(0), rank_map.own(), rank_map.members().len());
    let ((algorithm, _), in_pieces) = (Algorithm::choose(call, size, len), 2 * len / size);
    let given = |from: usize, to: usize| match algorithm {
        Algorithm::Direct
            if call.task.operation == Operation::Broadcast && from != call.task.root =>
        {
            0
        }
        Algorithm::Pieces(_) => in_pieces,
        Algorithm::Chain if from + 1 != to && from + 1 != size => 0,
        Algorithm::Direct | Algorithm::Chain => len,
    };
    for (at, member) in rank_map.members().iter().enumerate().filter(|it| len > 0 && it.0 != own) {
        messenger.count_in_memory(member.rank, [given(own, at), given(at, own)]);
    }
}
