//! Collectives of one node through a buffer that all its members map. A member writes its bytes once, where messages
//! would copy them into a ring for each peer.
//!
//! A flag holds the tag of its call and pass, so members that disagree never take each other's data. Every pass waits
//! for a flag of every member. One that has seen them all wakes those that sleep, through its wires to them.

mod buffer;
mod pass;
mod setup;

use byway_proto::collective::Operation;

use super::lane::{Lane, QUANTUM, Scope};
use crate::collective::Call;
use crate::group::{GroupId, RankMap};
use crate::messenger::Messenger;
use buffer::{Buffer, Flag};
use pass::{Pass, can_carry};
use setup::SetUp;

/// Between two members, one ring is as good.
const FEWEST: usize = 3;
/// A group gets its buffer once it has made this many calls that could have used it. A call counts once more for each
/// of these bytes.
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
    pub(super) fn awaited(&self, size: usize) -> Option<impl Iterator<Item = usize>> {
        let Self::Ready(passes) = self else { return None };
        let Wait { flag, tag, .. } = passes.wait?;
        Some((0..size).filter(move |&member| !passes.buffer.is_raised(member, flag, tag)))
    }
}

#[derive(Clone, Copy)]
struct Wait {
    flag: Flag,
    tag: u64,
    /// How many members' flags have been seen, counting from this one's.
    seen: usize,
}

pub(super) struct Passes {
    buffer: Buffer,
    /// Where in a block the running call's pass begins.
    start: usize,
    /// `None` between passes.
    wait: Option<Wait>,
}

impl Passes {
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
            let wait = self.wait.get_or_insert_with(|| {
                let tag = call.signature.tag(number).wrapping_add(start as u64);
                pass.write();
                buffer.raise(own, Flag::Written, tag);
                Wait { flag: Flag::Written, tag, seen: 1 }
            });
            while wait.seen < size {
                let member = own + wait.seen - if own + wait.seen < size { 0 } else { size };
                let is_raised = |member| buffer.is_raised(member, wait.flag, wait.tag);
                if !is_raised(member) && !messenger.spin_until(&mut may_wait, || is_raised(member))
                {
                    fail_if_gone(messenger, (id, number), rank_map, is_raised);
                    return false;
                }
                if wait.flag == Flag::Reduced {
                    pass.read_piece(member);
                }
                wait.seen += 1;
                if wait.seen == size && wait.flag == Flag::Written && pass.has_pieces() {
                    messenger.wake(rank_map);
                    pass.read();
                    buffer.raise(own, Flag::Reduced, wait.tag);
                    pass.read_piece(own);
                    (wait.flag, wait.seen) = (Flag::Reduced, 1);
                }
            }
            messenger.wake(rank_map);
            if wait.flag == Flag::Written {
                pass.read();
            }
            let next = pass.next();
            budget = budget.saturating_sub(pass.cost());
            (self.start, self.wait) = (next.unwrap_or(0), None);
            if next.is_none() {
                count(messenger, call, rank_map);
                return true;
            }
        }
    }
}

/// Fails the group if a member whose flag is missing will never raise it.
#[cold]
fn fail_if_gone(
    messenger: &mut Messenger,
    (id, number): (GroupId, u64),
    rank_map: &RankMap,
    is_raised: impl Fn(usize) -> bool,
) {
    let t = messenger.tables();
    let mut members = rank_map.members().iter().enumerate();
    if let Some((_, gone)) =
        members.find(|(at, it)| !t.peers[it.rank].may_send() && !is_raised(*at))
    {
        let error = t.peers.absence(gone.rank);
        t.groups.note_ended(id, number);
        messenger.fail_group(id, error);
    }
}

/// Books the bytes that each other member has had from this one, and has given it.
#[inline(always)]
fn count(messenger: &mut Messenger, call: &Call, rank_map: &RankMap) {
    let (len, root, size) = (call.task.blocks.len(0), call.task.root, rank_map.members().len());
    let given = |member: usize| match call.task.operation {
        Operation::Broadcast if member != root => 0,
        Operation::AllReduce if pass::is_in_pieces(len, size) => 2 * len / size,
        _ => len,
    };
    let sent = given(rank_map.own());
    for (at, member) in
        rank_map.members().iter().enumerate().filter(|it| len > 0 && it.0 != rank_map.own())
    {
        messenger.count_in_memory(member.rank, [sent, given(at)]);
    }
}
