//! A stream of bytes each way through registered slots.
//!
//! Each send fills one of the peer's slots, and its number gives back the slots that this end has
//! emptied. So no send ever finds the peer unready.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use byway_causes::Cause;
use byway_proto::route::{Fault, Verdict};
use byway_sys::os::Mapping;
use byway_sys::verbs::{Access, Done, Registration, Role, Span, Work};

use super::Tie;
use super::allowance::{Allowance, Share, locked_memory_limit};
use super::tie::{DEPTH, Line};

const SLOT: usize = 8 << 10;
/// Each way.
const SLOTS: usize = 32;
/// This many emptied slots are worth a send of their own, for which the peer keeps a spare receive.
const BATCH: usize = 16;
const INBOUND: usize = SLOTS + SLOTS / BATCH;
/// One send in this many has a completion, and so has the first after a tick: else a NIC that has
/// stopped would owe none to a rank that only waits and pings.
const SIGNALLED: u64 = 8;
/// What a device may pin for the queues of a lane and its rail.
const QUEUES: usize = 112 << 10;
/// How many ticks running a completion may be overdue: 30 s.
const STALL: u32 = 300;

pub(crate) struct Lane {
    // The queue goes first, then the registration, then the memory.
    line: Line,
    registration: Registration,
    /// The inbound slots, and then the outbound.
    memory: Mapping,
    _share: Share,
    /// The peer's slots that are free, and this end's that it has not been told of.
    credits: usize,
    owed: usize,
    next_slot: usize,
    /// The last send that was posted, the next and the last that ask for a completion, and the last
    /// that has had one.
    posted: u64,
    to_signal: u64,
    signalled: u64,
    completed: u64,
    /// What that was at the last tick, and for how many ticks it has been the same.
    stalled: (u64, u32),
    /// Where in the memory the unread bytes are.
    arrivals: VecDeque<Range<usize>>,
}

impl Lane {
    pub(crate) fn open(tie: &Arc<Tie>) -> Result<Self, Fault> {
        let len = (INBOUND + SLOTS) * SLOT;
        let share = Allowance::of_lanes().take_whole(len + QUEUES).ok_or_else(|| {
            let limit = locked_memory_limit().unwrap_or_default() >> 10;
            let evidence = format!("no room is left for another pair's slots, with locked memory limited to {limit} KiB");
            Fault::new(Verdict::Failed, evidence).because(Cause::MemlockLimit)
        })?;
        let memory = Mapping::private(len).map_err(crate::paths::os_fault)?;
        // SAFETY: the memory outlives the registration, and is only ever copied in and out.
        let registration =
            unsafe { tie.nic.device.register(memory.as_ptr() as u64, len, Access::Local) };
        let lane = Self {
            registration: registration.map_err(|error| tie.fault_of(error))?,
            line: Line::open(tie, Role::Messages)?,
            memory,
            _share: share,
            stalled: (0, 0),
            credits: SLOTS,
            owed: 0,
            next_slot: 0,
            posted: 0,
            to_signal: SIGNALLED,
            signalled: 0,
            completed: 0,
            arrivals: VecDeque::with_capacity(SLOTS),
        };
        (0..INBOUND).try_for_each(|slot| lane.offer(slot))?;
        Ok(lane)
    }

    pub(crate) fn name(&self) -> [u32; 2] {
        self.line.name()
    }

    pub(crate) fn connect(&self, name: [u32; 2]) -> Result<(), Fault> {
        self.line.connect(1, name)
    }

    pub(crate) fn tie(&self) -> &Tie {
        &self.line.tie
    }

    #[inline]
    fn span(&self, slot: usize, len: usize) -> Span {
        self.registration.span(self.memory.as_ptr() as u64 + (slot * SLOT) as u64, len)
    }

    #[inline]
    fn offer(&self, slot: usize) -> Result<(), Fault> {
        // SAFETY: the registration outlives the queue.
        self.line.check(unsafe { self.line.receive(slot as u64, Some(self.span(slot, SLOT))) })
    }

    #[inline]
    fn can_post(&self) -> bool {
        self.posted - self.completed < DEPTH as u64
    }

    #[inline]
    fn post(&mut self, span: Option<Span>) -> Result<(), Fault> {
        self.posted += 1;
        let id = (self.posted == self.to_signal).then_some(self.posted);
        if let Some(id) = id {
            (self.signalled, self.to_signal) = (id, id + SIGNALLED);
        }
        let work = Work::Send(span, std::mem::take(&mut self.owed) as u32);
        // SAFETY: the registration outlives the queue. A slot is not written again before the peer has
        // given it back.
        self.line.check(unsafe { self.line.post(id, work) })
    }

    /// Takes in the completions, and returns whether there were any.
    #[inline]
    fn reap(&mut self) -> Result<bool, Fault> {
        if let Some(fault) = self.tie().fault() {
            return Err(fault.clone());
        }
        let mut spares = smallvec::SmallVec::<[usize; 4]>::new();
        let any = self.line.reap(|done| {
            match done {
                Done::Request(id) => self.completed = id,
                Done::Received { id, len, number } if number as usize <= SLOTS - self.credits => {
                    self.credits += number as usize;
                    match id as usize {
                        slot if len == 0 => spares.push(slot),
                        slot => self.arrivals.push_back(slot * SLOT..slot * SLOT + len.min(SLOT)),
                    }
                }
                _ => {
                    return Err(Fault::new(
                        Verdict::Failed,
                        "the peer gave back slots that it never had",
                    ));
                }
            }
            Ok(())
        })?;
        spares.into_iter().try_for_each(|slot| self.offer(slot))?;
        self.repay().map(|()| any)
    }

    #[inline]
    fn repay(&mut self) -> Result<(), Fault> {
        if self.owed >= BATCH && self.can_post() { self.post(None) } else { Ok(()) }
    }

    /// Takes as much of the pieces as there is room for, and returns how much that was.
    #[inline]
    pub(crate) fn send(&mut self, pieces: &[&[u8]]) -> Result<usize, Fault> {
        let mut pieces = pieces.iter().copied().filter(|piece| !piece.is_empty());
        let (mut piece, mut taken) = (pieces.next(), 0);
        while piece.is_some() {
            let has_room = |lane: &Self| lane.credits > 0 && lane.can_post();
            if !(has_room(self) || self.reap()? && has_room(self)) {
                break;
            }
            let (slot, mut len) = (INBOUND + self.next_slot, 0);
            while let Some(bytes) = piece.filter(|_| len < SLOT) {
                let (now, later) = bytes.split_at(bytes.len().min(SLOT - len));
                self.memory.write(slot * SLOT + len, now);
                len += now.len();
                piece = if later.is_empty() { pieces.next() } else { Some(later) };
            }
            (self.credits, self.next_slot) = (self.credits - 1, (self.next_slot + 1) % SLOTS);
            self.post(Some(self.span(slot, len)))?;
            taken += len;
        }
        Ok(taken)
    }

    /// Fills the start of `into`. Returns 0 if nothing has arrived.
    #[inline]
    pub(crate) fn receive(&mut self, into: &mut [u8]) -> Result<usize, Fault> {
        if self.arrivals.is_empty() && !self.reap()? {
            return Ok(0);
        }
        let mut got = 0;
        while let Some(unread) = self.arrivals.front_mut().filter(|_| got < into.len()) {
            let (slot, len) = (unread.start / SLOT, unread.len().min(into.len() - got));
            self.memory.read(unread.start, &mut into[got..][..len]);
            (unread.start, got) = (unread.start + len, got + len);
            if unread.start == unread.end {
                self.arrivals.pop_front();
                self.offer(slot)?;
                self.owed += 1;
            }
        }
        self.repay().map(|()| got)
    }

    /// Asks for a signal. Returns false if there is something to do already.
    pub(crate) fn arm(&mut self, blocked: bool) -> Result<bool, Fault> {
        self.line.arm()?;
        self.reap()?;
        Ok(self.arrivals.is_empty() && !(blocked && self.credits > 0 && self.can_post()))
    }

    /// A tick has passed. Returns whether a completion is due, which takes nothing of the peer's process.
    pub(crate) fn tick(&mut self) -> bool {
        self.to_signal = self.posted + 1;
        let is_due = self.completed < self.signalled;
        let is_stalled = is_due && self.stalled.0 == self.completed;
        self.stalled = (self.completed, if is_stalled { self.stalled.1 + 1 } else { 0 });
        if self.stalled.1 > STALL {
            self.tie().sever(self.tie().stall());
        }
        is_due
    }

    pub(crate) fn silence(&mut self) {
        self.line.silence();
    }
}
