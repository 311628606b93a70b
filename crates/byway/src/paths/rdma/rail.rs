//! One connection over which pieces are written straight into their receivers' buffers.
//!
//! A receiver *grants* a piece: it registers it, posts a receive, and tells the sender where it is.
//! The sender answers the grants in order, each with writes and then an empty one that fills that
//! receive, or with an empty send if it cannot.

use std::cell::Cell;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use byway_proto::frame::Ticket;
use byway_proto::route::{Fault, Sites, Verdict};
use byway_sys::os::Mapping;
use byway_sys::verbs::{Access, Done, Registration, Role, Target, Work};
use serde::{Deserialize, Serialize};

use super::Tie;
use super::pinning::{Pinned, Refusal, Way, Window};
use super::tie::{DEPTH, Line};
use crate::paths::{Side, os_fault};
use crate::region::Region;

/// The most grants that are open on a rail, and the most bytes in them.
pub(super) const MAX_GRANTS: usize = DEPTH / 2;
const MAX_GRANTED: usize = 16 << 20;
/// The most writes in flight. Each takes two places in the queue.
const MAX_FLYING: usize = DEPTH / 2;
/// The number of the empty send that tries a new rail. No grant has it.
const KNOCK: u32 = 0;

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
    pub ticket: Ticket,
    offset: usize,
    pub pinned: Pinned,
    number: u32,
}

/// A connection to itself. PCIe lets no read pass a write, so once the NIC has read a byte of a
/// piece back, the GPU's kernels see all of it.
struct Mirror {
    line: Line,
    registration: Registration,
    memory: Mapping,
}

pub(crate) struct Rail {
    // The queues go before the registrations that they may be using.
    line: Line,
    mirror: Option<Mirror>,
    /// The same on both ranks, and no other rail's of the route.
    pub id: u32,
    pub sites: Sites,
    /// Until then it carries only proofs.
    pub is_proved: bool,
    way: Cell<Way>,
    /// Oldest first. The first `mirrored` have been written, and are being read back.
    pub(super) open: VecDeque<Open>,
    mirrored: usize,
    granted: u32,
    /// The peer's grants, of which the first has been written up to `written`.
    pub(super) orders: VecDeque<(Ticket, Grant)>,
    written: usize,
    /// The requests in flight, with their messages.
    flying: VecDeque<Option<(u64, Pinned)>>,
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

impl Mirror {
    fn open(tie: &Arc<Tie>) -> Result<Self, Fault> {
        let memory = Mapping::private(4096).map_err(os_fault)?;
        // SAFETY: the memory outlives the registration, and nothing reads it.
        let registration =
            unsafe { tie.nic.device.register(memory.as_ptr() as u64, 1, Access::Local) };
        let registration = registration.map_err(|error| tie.fault_of(error))?;
        let line = Line::open(tie, Role::Mirror)?;
        line.connect(0, line.name())?;
        Ok(Self { line, registration, memory })
    }

    fn read_back(&self, pinned: &Pinned) -> Result<(), Fault> {
        let from = Target { address: pinned.region.address(), key: pinned.remote_key() };
        let into = self.registration.span(self.memory.as_ptr() as u64, 1);
        // SAFETY: the registration outlives the queue.
        self.line.check(unsafe { self.line.post(Some(0), Work::Read(into, from)) })
    }
}

impl Rail {
    /// It is ready for the peer's knock.
    pub(crate) fn open(tie: &Arc<Tie>, id: u32, sites: Sites) -> Result<Self, Fault> {
        let rail = Self {
            line: Line::open(tie, Role::Writes)?,
            mirror: sites.own.ordinal().map(|_| Mirror::open(tie)).transpose()?,
            id,
            sites,
            is_proved: false,
            way: Cell::new(Way::Either),
            open: VecDeque::new(),
            mirrored: 0,
            granted: 0,
            orders: VecDeque::new(),
            written: 0,
            flying: VecDeque::new(),
            progress: 0,
            stalled: (0, 0),
        };
        rail.expect().map(|()| rail)
    }

    pub(crate) fn name(&self) -> [u32; 2] {
        self.line.name()
    }

    pub(crate) fn connect(&self, name: [u32; 2]) -> Result<(), Fault> {
        self.line.connect(1, name)
    }

    pub(crate) fn tie(&self) -> &Arc<Tie> {
        &self.line.tie
    }

    fn expect(&self) -> Result<(), Fault> {
        // SAFETY: it names no memory.
        self.line.check(unsafe { self.line.receive(0, None) })
    }

    fn send_number(&mut self, number: u32) -> Result<(), Fault> {
        self.flying.push_back(None);
        // SAFETY: it names no memory.
        self.line.check(unsafe { self.line.post(Some(0), Work::Send(None, number)) })
    }

    /// Sends one packet, which the peer's NIC answers by itself.
    pub(crate) fn knock(&mut self) -> Result<(), Fault> {
        self.send_number(KNOCK)
    }

    pub(crate) fn is_answered(&mut self) -> Result<bool, Fault> {
        self.reap(|_, _| {}).map(|_| self.flying.is_empty())
    }

    /// Registers a window before any stream depends on that.
    pub(crate) fn hold(&self, window: &Window) -> bool {
        window.register(self.tie(), &self.way).is_ok()
    }

    /// Has it register GPU memory as peer memory from now on.
    pub(crate) fn shun_dmabuf(&mut self) {
        self.way.set(Way::PeerMemory);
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
    ) -> Result<Pinned, Refusal> {
        let longest =
            self.tie().ends.iter().fold(u32::MAX, |len, end| len.min(end.max_message)).max(1);
        let len = if side == Side::Sender { longest as usize } else { usize::MAX };
        let is_idle =
            if side == Side::Sender { self.flying.is_empty() } else { self.open.is_empty() };
        Pinned::new(self.tie(), region.part(0, len), side, &self.way, is_proof && is_idle)
    }

    /// The piece is open from now on, even if this fails.
    pub(super) fn grant(
        &mut self,
        ticket: Ticket,
        offset: usize,
        pinned: Pinned,
    ) -> Result<Grant, Fault> {
        self.granted = self.granted.wrapping_add(1).max(KNOCK + 1);
        let (number, region, key) = (self.granted, pinned.region, pinned.remote_key());
        self.open.push_back(Open { ticket, offset, pinned, number });
        self.expect()?;
        Ok(Grant { number, offset, len: region.len(), address: region.address(), key })
    }

    /// The first order, as what is left of it to write, if the queue has room.
    pub(super) fn next_order(&self) -> Option<(Ticket, usize, usize)> {
        let (ticket, grant) = self.orders.front().filter(|_| self.flying.len() < MAX_FLYING)?;
        Some((*ticket, grant.offset + self.written, grant.len - self.written))
    }

    /// Writes the next bytes of the first order.
    ///
    /// It is an empty write behind them whose completion ends their registration. Soft-RoCE may
    /// complete a request of several packets while it is still sending them a second time, and
    /// breaks the connection if their memory is then gone.
    pub(super) fn write(&mut self, pinned: Pinned) -> Result<(), Fault> {
        let ((ticket, grant), len) = (self.orders[0], pinned.region.len());
        let to =
            Target { address: grant.address.wrapping_add(self.written as u64), key: grant.key };
        self.written = (self.written + len) % grant.len;
        let number = self.orders.pop_front_if(|_| self.written == 0).map(|_| grant.number);
        let work = Work::Write(pinned.span(len), to);
        self.flying.push_back(Some((ticket.message, pinned)));
        // SAFETY: the registration is kept until the next request's completion, or the queue's end.
        self.line.check(unsafe { self.line.post(None, work) })?;
        // SAFETY: it names no memory.
        self.line.check(unsafe { self.line.post(Some(0), Work::Seal(to, number)) })
    }

    /// Says that no more will be written for the first order. A receiver that still wants it grants it again.
    pub(super) fn decline(&mut self) -> Result<(), Fault> {
        self.written = 0;
        self.orders.pop_front().map_or(Ok(()), |(_, grant)| self.send_number(grant.number))
    }

    /// Ends the requests that are complete, and hands over each grant that has been answered, with
    /// whether it was written. Returns whether there was either.
    pub(super) fn reap(&mut self, mut answered: impl FnMut(Open, bool)) -> Result<bool, Fault> {
        if let Some(fault) = self.tie().fault() {
            return Err(fault.clone());
        }
        let Self { line, mirror, open, mirrored, flying, progress, .. } = self;
        let mut any = line.reap(|done| {
            let (number, written) = match done {
                Done::Request(_) => {
                    *progress += 1;
                    flying.pop_front();
                    return Ok(());
                }
                Done::Received { number: KNOCK, .. } => return Ok(()),
                Done::Received { number, .. } => (number, false),
                Done::Written(number) => (number, true),
            };
            let Some(piece) = open.get(*mirrored).filter(|piece| piece.number == number) else {
                return Err(Fault::new(Verdict::Failed, "the peer answered a grant out of turn"));
            };
            match mirror {
                Some(mirror) if written => {
                    mirror.read_back(&piece.pinned)?;
                    *mirrored += 1;
                }
                _ => open.remove(*mirrored).into_iter().for_each(|piece| answered(piece, written)),
            }
            Ok(())
        })?;
        if let Some(mirror) = mirror.as_ref().filter(|_| *mirrored > 0) {
            any |= mirror.line.reap(|_| {
                (*mirrored, *progress) = (*mirrored - 1, *progress + 1);
                open.pop_front().into_iter().for_each(|piece| answered(piece, true));
                Ok(())
            })?;
        }
        Ok(any)
    }

    /// Whether this rank's NIC has work that it should finish whatever the peer does.
    pub(super) fn is_working(&self) -> bool {
        !self.flying.is_empty() || self.mirrored > 0
    }

    pub(super) fn is_busy(&self) -> bool {
        !(self.flying.is_empty() && self.open.is_empty() && self.orders.is_empty())
    }

    /// Whether a NIC may still touch this side's buffers of a message.
    pub(super) fn holds(&self, side: Side, message: u64) -> bool {
        match side {
            Side::Sender => self.flying.iter().flatten().any(|(of, _)| *of == message),
            Side::Receiver => self.open.iter().any(|open| open.ticket.message == message),
        }
    }

    pub(super) fn lines(&mut self) -> impl Iterator<Item = &mut Line> {
        [&mut self.line].into_iter().chain(self.mirror.as_mut().map(|mirror| &mut mirror.line))
    }
}
