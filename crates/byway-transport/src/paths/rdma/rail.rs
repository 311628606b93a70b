//! One connection over which pieces are written straight into their receivers' buffers.
//!
//! A receiver *grants* a piece: it registers it, posts a receive, and tells the sender where it is.
//! The sender answers the grants in order, each with writes and then an empty one that fills that
//! receive, or with an empty send if it cannot.

use std::cell::Cell;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use byway_proto::frame::{MoveId, Side};
use byway_proto::route::{Fault, Sites, Verdict};
use byway_sys::os::Mapping;
use byway_sys::verbs::{Access, Done, Registration, Role, Target, Work};
use serde::{Deserialize, Serialize};

use super::queue_pairs::{DEPTH, QueuePair, QueuePairSet};
use crate::fault::os_fault;
use crate::memory::pieces;
use crate::memory::verbs::{Method, RegisterError, Registered};
use crate::memory::{NicBuffer, Region};

/// The most grants that are open on a rail, and the most bytes in them.
pub(super) const MAX_GRANTS: usize = DEPTH / 2;
const MAX_GRANTED: usize = 16 << 20;
/// The most writes in flight. Each takes two places in the queue.
const MAX_FLYING: usize = DEPTH / 2;
/// The number of the empty send that tries a new rail. No grant has it.
const PROBE: u32 = 0;

/// Where a piece is to be written.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Grant {
    number: u32,
    /// Within the part.
    pub offset: usize,
    pub len: usize,
    address: u64,
    key: u32,
}

/// A piece that has been granted.
pub(super) struct Open {
    pub id: MoveId,
    offset: usize,
    pub pinned: Registered,
    number: u32,
}

/// A queue pair that is connected to itself. PCIe lets no read pass a write, so once the NIC has read a byte of a
/// piece back, the GPU's kernels see all of it.
struct Flush {
    queue: QueuePair,
    registration: Registration,
    memory: Mapping,
}

pub(super) struct Rail {
    // The queues go before the registrations that they may be using.
    queue: QueuePair,
    flush: Option<Flush>,
    /// The same on both ranks, and no other rail's of the route.
    pub id: u32,
    pub sites: Sites,
    /// Until then it carries only proofs.
    pub is_proved: bool,
    method: Cell<Method>,
    /// Oldest first. The first `flushing` have been written, and are being read back.
    pub(super) open: VecDeque<Open>,
    flushing: usize,
    granted: u32,
    /// The peer's grants, of which the first has been written up to `written`.
    pub(super) peer_grants: VecDeque<(MoveId, Grant)>,
    written: usize,
    /// The requests in flight, with their messages.
    flying: VecDeque<Option<(u64, Registered)>>,
    /// Counts the completed requests.
    pub(super) progress: u64,
    /// What that was when it was last looked at, and how often since it has been the same.
    pub(super) stalled: (u64, u32),
}

impl Open {
    /// Within its part.
    pub(super) fn range(&self) -> Range<usize> {
        self.offset..self.offset + self.pinned.region.len()
    }
}

impl Flush {
    fn open(set: &Arc<QueuePairSet>) -> Result<Self, Fault> {
        let memory = Mapping::private(4096).map_err(os_fault)?;
        // SAFETY: the memory outlives the registration, and nothing reads it.
        let registration =
            unsafe { set.port().nic.device.register(memory.as_ptr() as u64, 1, Access::Local) };
        let registration = registration.map_err(|error| set.fault_of(error))?;
        let queue = QueuePair::open(set, Role::Mirror)?;
        queue.connect(0, queue.name())?;
        Ok(Self { queue, registration, memory })
    }

    fn read_back(&self, pinned: &Registered) -> Result<(), Fault> {
        let from = Target { address: pinned.region.address(), key: pinned.remote_key() };
        let into = self.registration.span(self.memory.as_ptr() as u64, 1);
        // SAFETY: the registration outlives the queue.
        self.queue.check(unsafe { self.queue.post(Some(0), Work::Read(into, from)) })
    }
}

impl Rail {
    /// It is ready for the peer's probe.
    pub(super) fn open(set: &Arc<QueuePairSet>, id: u32, sites: Sites) -> Result<Self, Fault> {
        let rail = Self {
            queue: QueuePair::open(set, Role::Writes)?,
            flush: sites.own.ordinal().map(|_| Flush::open(set)).transpose()?,
            id,
            sites,
            is_proved: false,
            method: Cell::new(Method::Either),
            open: VecDeque::new(),
            flushing: 0,
            granted: 0,
            peer_grants: VecDeque::new(),
            written: 0,
            flying: VecDeque::new(),
            progress: 0,
            stalled: (0, 0),
        };
        rail.post_receive().map(|()| rail)
    }

    pub(super) fn name(&self) -> [u32; 2] {
        self.queue.name()
    }

    pub(super) fn connect(&self, name: [u32; 2]) -> Result<(), Fault> {
        self.queue.connect(1, name)
    }

    pub(super) fn set(&self) -> &Arc<QueuePairSet> {
        self.queue.set()
    }

    fn post_receive(&self) -> Result<(), Fault> {
        // SAFETY: it names no memory.
        self.queue.check(unsafe { self.queue.receive(0, None) })
    }

    fn send_number(&mut self, number: u32) -> Result<(), Fault> {
        self.flying.push_back(None);
        // SAFETY: it names no memory.
        self.queue.check(unsafe { self.queue.post(Some(0), Work::Send(None, number)) })
    }

    /// Sends one packet, which the peer's NIC answers by itself.
    pub(super) fn probe(&mut self) -> Result<(), Fault> {
        self.send_number(PROBE)
    }

    pub(super) fn is_answered(&mut self) -> Result<bool, Fault> {
        self.reap(|_, _| {}).map(|_| self.flying.is_empty())
    }

    /// Registers a buffer before any stream depends on that.
    pub(super) fn register(&self, buffer: &NicBuffer) -> bool {
        buffer.register(self.set().port(), &self.method).is_ok()
    }

    /// Has it register GPU memory as peer memory from now on.
    pub(super) fn avoid_dmabuf(&mut self) {
        self.method.set(Method::PeerMemory);
    }

    /// The bytes that have been granted and have not landed, if there is room for more.
    pub(super) fn load(&self) -> Option<usize> {
        let bytes = self.open.iter().map(|open| open.pinned.region.len()).sum();
        (self.open.len() < MAX_GRANTS && bytes < MAX_GRANTED).then_some(bytes)
    }

    /// A proof has a deadline, so it does not wait for other pairs to make room.
    pub(super) fn pin(
        &self,
        region: Region,
        side: Side,
        is_proof: bool,
    ) -> Result<Registered, RegisterError> {
        let longest =
            self.set().ends().iter().fold(u32::MAX, |len, end| len.min(end.max_message)).max(1);
        let len = if side == Side::Sender { longest as usize } else { usize::MAX };
        let is_idle =
            if side == Side::Sender { self.flying.is_empty() } else { self.open.is_empty() };
        let (port, region) = (self.set().port(), region.part(0, len));
        match is_proof {
            true => pieces::register_anew(port, region, side, &self.method, is_idle),
            false => pieces::register(port, region, side, &self.method),
        }
    }

    /// The piece is open from now on, even if this fails.
    pub(super) fn grant(
        &mut self,
        id: MoveId,
        offset: usize,
        pinned: Registered,
    ) -> Result<Grant, Fault> {
        self.granted = self.granted.wrapping_add(1).max(PROBE + 1);
        let (number, region, key) = (self.granted, pinned.region, pinned.remote_key());
        self.open.push_back(Open { id, offset, pinned, number });
        self.post_receive()?;
        Ok(Grant { number, offset, len: region.len(), address: region.address(), key })
    }

    /// The first of the peer's grants, as what is left of it to write, if the queue has room.
    pub(super) fn next_grant(&self) -> Option<(MoveId, usize, usize)> {
        let (id, grant) = self.peer_grants.front().filter(|_| self.flying.len() < MAX_FLYING)?;
        Some((*id, grant.offset + self.written, grant.len - self.written))
    }

    /// Writes the next bytes of the first of the peer's grants.
    ///
    /// It is an empty write behind them whose completion ends their registration. Soft-RoCE may
    /// complete a request of several packets while it is still sending them a second time, and
    /// breaks the connection if their memory is then gone.
    pub(super) fn write(&mut self, pinned: Registered) -> Result<(), Fault> {
        let ((id, grant), len) = (self.peer_grants[0], pinned.region.len());
        let to =
            Target { address: grant.address.wrapping_add(self.written as u64), key: grant.key };
        self.written = (self.written + len) % grant.len;
        let number = self.peer_grants.pop_front_if(|_| self.written == 0).map(|_| grant.number);
        let work = Work::Write(pinned.span(len), to);
        self.flying.push_back(Some((id.message, pinned)));
        // SAFETY: the registration is kept until the next request's completion, or the queue's end.
        self.queue.check(unsafe { self.queue.post(None, work) })?;
        // SAFETY: it names no memory.
        self.queue.check(unsafe { self.queue.post(Some(0), Work::Seal(to, number)) })
    }

    /// Says that no more will be written for the first of the peer's grants. A receiver that still wants it grants it again.
    pub(super) fn decline(&mut self) -> Result<(), Fault> {
        self.written = 0;
        self.peer_grants.pop_front().map_or(Ok(()), |(_, grant)| self.send_number(grant.number))
    }

    /// Ends the requests that are complete, and hands over each grant that has been answered, with
    /// whether it was written. Returns whether there was either.
    pub(super) fn reap(&mut self, mut answered: impl FnMut(Open, bool)) -> Result<bool, Fault> {
        if let Some(fault) = self.set().fault() {
            return Err(fault.clone());
        }
        let Self { queue, flush, open, flushing, flying, progress, .. } = self;
        let mut any = queue.reap(|done| {
            let (number, written) = match done {
                Done::Request(_) => {
                    *progress += 1;
                    flying.pop_front();
                    return Ok(());
                }
                Done::Received { number: PROBE, .. } => return Ok(()),
                Done::Received { number, .. } => (number, false),
                Done::Written(number) => (number, true),
            };
            let Some(piece) = open.get(*flushing).filter(|piece| piece.number == number) else {
                return Err(Fault::new(Verdict::Failed, "the peer answered a grant out of turn"));
            };
            match flush {
                Some(flush) if written => {
                    flush.read_back(&piece.pinned)?;
                    *flushing += 1;
                }
                _ => open.remove(*flushing).into_iter().for_each(|piece| answered(piece, written)),
            }
            Ok(())
        })?;
        if let Some(flush) = flush.as_ref().filter(|_| *flushing > 0) {
            any |= flush.queue.reap(|_| {
                (*flushing, *progress) = (*flushing - 1, *progress + 1);
                open.pop_front().into_iter().for_each(|piece| answered(piece, true));
                Ok(())
            })?;
        }
        Ok(any)
    }

    /// Whether this rank's NIC has work that it should finish whatever the peer does.
    pub(super) fn is_working(&self) -> bool {
        !self.flying.is_empty() || self.flushing > 0
    }

    pub(super) fn is_busy(&self) -> bool {
        !(self.flying.is_empty() && self.open.is_empty() && self.peer_grants.is_empty())
    }

    /// Whether a NIC may still touch this side's buffers of a message.
    pub(super) fn holds(&self, side: Side, message: u64) -> bool {
        match side {
            Side::Sender => self.flying.iter().flatten().any(|(of, _)| *of == message),
            Side::Receiver => self.open.iter().any(|open| open.id.message == message),
        }
    }

    pub(super) fn queues(&mut self) -> impl Iterator<Item = &mut QueuePair> {
        [&mut self.queue].into_iter().chain(self.flush.as_mut().map(|flush| &mut flush.queue))
    }
}
