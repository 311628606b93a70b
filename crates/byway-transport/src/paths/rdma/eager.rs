//! A stream of bytes each way through registered slots.
//!
//! Each send fills one of the peer's slots, and its number gives back the slots that this end has
//! emptied. So no send ever finds the peer unready.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use byway_causes::Cause;
use byway_proto::multipath::ticks_in;
use byway_proto::route::{Fault, Verdict};
use byway_sys::os::Mapping;
use byway_sys::verbs::{Access, Done, Registration, Role, Span, Work};

use super::queue_pairs::{DEPTH, QueuePair, QueuePairSet};
use crate::memory::budget::{Budget, Share};
use crate::nics::locked_memory_limit;
use crate::paths::EagerLink;
use crate::proof::ByteStream;

const SLOT: usize = 8 << 10;
/// Each way.
const SLOTS: usize = 32;
/// This many emptied slots are worth a send of their own, for which the peer keeps a spare receive.
const BATCH: usize = 16;
const INBOUND: usize = SLOTS + SLOTS / BATCH;
/// One send in this many has a completion, and so has the first after a tick: else a NIC that has
/// stopped would owe none to a rank that only waits and pings.
const SIGNALLED: u64 = 8;
/// What a device may pin for the queues of a channel and its rail.
const QUEUES: usize = 112 << 10;
/// How many ticks running a completion may be overdue.
const STALL: u32 = ticks_in(30);

pub(super) struct EagerChannel {
    // The queue goes first, then the registration, then the memory.
    queue: QueuePair,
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

impl EagerChannel {
    pub(super) fn open(set: &Arc<QueuePairSet>) -> Result<Self, Fault> {
        let len = (INBOUND + SLOTS) * SLOT;
        let share = Budget::of_eager_channels().take_whole(len + QUEUES).ok_or_else(|| {
            let limit = locked_memory_limit().unwrap_or_default() >> 10;
            let evidence = format!("no room is left for another pair's slots, with locked memory limited to {limit} KiB");
            Fault::new(Verdict::Failed, evidence).because(Cause::MemlockLimit)
        })?;
        let memory = Mapping::private(len).map_err(crate::fault::os_fault)?;
        // SAFETY: the memory outlives the registration, and is only ever copied in and out.
        let registration =
            unsafe { set.port().nic.device.register(memory.as_ptr() as u64, len, Access::Local) };
        let channel = Self {
            registration: registration.map_err(|error| set.fault_of(error))?,
            queue: QueuePair::open(set, Role::Messages)?,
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
        (0..INBOUND).try_for_each(|slot| channel.post_receive(slot))?;
        Ok(channel)
    }

    pub(super) fn name(&self) -> [u32; 2] {
        self.queue.name()
    }

    pub(super) fn connect(&self, name: [u32; 2]) -> Result<(), Fault> {
        self.queue.connect(1, name)
    }

    pub(super) fn set(&self) -> &QueuePairSet {
        self.queue.set()
    }

    #[inline]
    fn span(&self, slot: usize, len: usize) -> Span {
        self.registration.span(self.memory.as_ptr() as u64 + (slot * SLOT) as u64, len)
    }

    #[inline]
    fn post_receive(&self, slot: usize) -> Result<(), Fault> {
        // SAFETY: the registration outlives the queue.
        self.queue.check(unsafe { self.queue.receive(slot as u64, Some(self.span(slot, SLOT))) })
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
        self.queue.check(unsafe { self.queue.post(id, work) })
    }

    /// Takes in the completions, and returns whether there were any.
    #[inline]
    fn reap(&mut self) -> Result<bool, Fault> {
        if let Some(fault) = self.set().fault() {
            return Err(fault.clone());
        }
        let mut spares = smallvec::SmallVec::<[usize; 4]>::new();
        let any = self.queue.reap(|done| {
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
        spares.into_iter().try_for_each(|slot| self.post_receive(slot))?;
        self.return_credits().map(|()| any)
    }

    #[inline]
    fn return_credits(&mut self) -> Result<(), Fault> {
        if self.owed >= BATCH && self.can_post() { self.post(None) } else { Ok(()) }
    }

    /// Takes as much of the pieces as there is room for, and returns how much that was.
    #[inline]
    fn write_pieces(&mut self, pieces: &[&[u8]]) -> Result<usize, Fault> {
        let mut pieces = pieces.iter().copied().filter(|piece| !piece.is_empty());
        let (mut piece, mut taken) = (pieces.next(), 0);
        while piece.is_some() {
            let has_room = |channel: &Self| channel.credits > 0 && channel.can_post();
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
    fn read_arrivals(&mut self, into: &mut [u8]) -> Result<usize, Fault> {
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
                self.post_receive(slot)?;
                self.owed += 1;
            }
        }
        self.return_credits().map(|()| got)
    }
}

impl ByteStream for EagerChannel {
    fn write(&mut self, bytes: &[u8]) -> Result<usize, Fault> {
        self.write_pieces(&[bytes])
    }

    fn read(&mut self, into: &mut [u8]) -> Result<usize, Fault> {
        self.read_arrivals(into)
    }
}

impl EagerLink for EagerChannel {
    fn send(&mut self, pieces: &[&[u8]]) -> Result<usize, Fault> {
        self.write_pieces(pieces).map_err(|fault| self.set().fail(fault))
    }

    fn receive(&mut self, into: &mut [u8]) -> Result<usize, Fault> {
        self.read_arrivals(into).map_err(|fault| self.set().fail(fault))
    }

    fn arm(&mut self, is_blocked: bool) -> bool {
        let armed =
            self.queue.arm().and_then(|()| self.reap()).map_err(|fault| self.set().fail(fault));
        armed.is_ok()
            && self.arrivals.is_empty()
            && !(is_blocked && self.credits > 0 && self.can_post())
    }

    fn fail(&mut self, fault: Fault) {
        self.set().fail(fault);
    }

    fn tick(&mut self) -> bool {
        self.to_signal = self.posted + 1;
        let is_due = self.completed < self.signalled;
        let is_stalled = is_due && self.stalled.0 == self.completed;
        self.stalled = (self.completed, if is_stalled { self.stalled.1 + 1 } else { 0 });
        if self.stalled.1 > STALL {
            self.set().fail(self.set().stall());
        }
        is_due
    }

    fn clear_signal(&mut self) {
        self.queue.clear_signal();
    }
}
