//! A ring of slots each way between two ranks, and the steps that move chunks through them.

use byway_proto::stream::{Chunk, Ring, SLOTS};

use super::Core;
use super::circle::{Circle, Medium, Users, Wish};
use crate::error::Result;
use crate::kernels::{Check, Lane, Step};

/// Each slot has a *control*: the stamp of the chunk in it, and then these words.
const CONTROL_LEN: usize = 256;
pub(super) const CHUNK_LEN: usize = 24;
/// All that travels with a chunk.
pub(super) const HEADER_LEN: usize = 32;
/// The flags that the receiver and the sender wait for.
pub(super) const FULL: usize = 64;
pub(super) const EMPTY: usize = 128;
/// After each flag: its waiter is waiting.
pub(super) const MARK: usize = 8;

/// What a pair carries. Each has its own, since they are not ordered with each other.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Collectives,
    Messages,
}

impl Purpose {
    /// Collectives may involve every rank, so in a large group they get smaller slots.
    pub(super) fn ring(self, size: usize) -> Ring {
        let share = if self == Self::Messages { 1 } else { size.next_power_of_two() };
        Ring { slot: ((16 << 20) / share).clamp(64 << 10, 2 << 20) }
    }
}

pub(super) struct Pair {
    pub circle: Circle,
    pub member: usize,
    pub purpose: Purpose,
    pub ring: Ring,
}

impl Pair {
    pub(super) fn form(core: &Core, member: usize, purpose: Purpose) -> Result<Self> {
        let (own, ring) = (core.roll.own, purpose.ring(core.roll.members.len()));
        let wish = Wish {
            purpose: 1 + purpose as u64,
            page_len: 2 * SLOTS * CONTROL_LEN,
            window_lens: [SLOTS * ring.slot; 2],
            users: Users::Pair,
        };
        let circle = Circle::form(core, &[own.min(member), own.max(member)], &wish)?;
        let pair = Self { circle: circle.expect("any medium will do"), member, purpose, ring };
        for (sends, slot) in Self::slots().filter(|&(sends, _)| sends || pair.is_relayed()) {
            pair.circle.page.set_flag(pair.control(sends, slot) + EMPTY, 1);
        }
        Ok(pair)
    }

    /// Every slot, and whether it is of the outbound ring.
    pub(super) fn slots() -> impl Iterator<Item = (bool, usize)> {
        [true, false].into_iter().flat_map(|sends| (0..SLOTS).map(move |slot| (sends, slot)))
    }

    /// Whether the steward carries its chunks, as messages.
    pub(super) fn is_relayed(&self) -> bool {
        matches!(self.circle.medium, Medium::Apart | Medium::Remote)
    }

    pub(super) fn crowds(&self) -> bool {
        let Circle { cards, own, .. } = &self.circle;
        cards[1 - own].crowds(&cards[*own])
    }

    /// A ring lies in its receiver's window.
    pub(super) fn receiver(&self, sends: bool) -> usize {
        self.circle.own ^ usize::from(sends)
    }

    pub(super) fn control(&self, sends: bool, slot: usize) -> usize {
        (self.receiver(sends) * SLOTS + slot) * CONTROL_LEN
    }

    /// The flag that this rank's streams wait for.
    pub(super) fn awaited(&self, sends: bool, slot: usize) -> usize {
        self.control(sends, slot) + if sends { EMPTY } else { FULL }
    }

    pub(super) fn lane(&self, sends: bool) -> Lane {
        Lane {
            controls: self.circle.page.address(self.control(sends, 0)),
            slots: self.circle.windows[self.receiver(sends)],
            slot_len: self.ring.slot as u32,
            member: self.member as u32,
            sends: sends.into(),
            messages: [0; 2],
        }
    }

    /// Has a step send or receive a chunk of the message at `address`. A stamp is `what`, and the
    /// message's length.
    pub(super) fn add<T>(&self, step: &mut Step, chunk: &Chunk<T>, address: u64, what: [u64; 2]) {
        let (page, sends) = (&self.circle.page, chunk.message.sends);
        let (control, awaited) =
            (page.address(self.control(sends, chunk.slot)), self.awaited(sends, chunk.slot));
        let slot = self.lane(sends).slots + (chunk.slot * self.ring.slot) as u64;
        let (own, stamp) =
            (address + chunk.offset as u64, [what[0], what[1], chunk.message.len as u64]);
        step.marks.push((page.address(awaited + MARK), 1));
        step.awaits.push(page.address(awaited));
        step.raises.push(control + if sends { FULL } else { EMPTY } as u64);
        if sends {
            let header = stamp.into_iter().chain([chunk.len as u64]);
            step.stamps.extend((control..).step_by(8).zip(header));
            step.add_copy(slot, own, chunk.len);
        } else {
            step.checks.push(Check { record: control, member: self.member, stamp });
            step.add_copy(own, slot, chunk.len);
        }
    }
}
