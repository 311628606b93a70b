//! One-sided calls. Where all ranks can reach each other's windows, they do so [directly](direct). Otherwise
//! each rank has a thread that [serves](server) its window. A [dynamic] window may need both.

mod client;
mod coverage;
mod direct;
mod dynamic;
mod epochs;
mod exposed;
mod fast_path;
mod forming;
mod listing;
mod order;
mod packer;
mod server;
mod shared_lock;
mod update;

use std::ops::Range;
use std::sync::atomic::{Ordering, fence};
use std::sync::{Arc, Mutex};

use byway_base::thread::Locked;
use byway_sys::os::Mapping;

use crate::buffer::Buffer;
use crate::collective::Collective;
use crate::comm::Comm;
use crate::datatype::{Basic, Datatype};
use crate::ensure;
use crate::error::{Class, Result};
use crate::group::{Group, Peer};
use crate::op::Builtin;
use crate::request::{Kind, Request};
use client::Client;
use direct::Direct;
use dynamic::Dynamic;
use epochs::Epochs;
use exposed::Exposed;
pub use order::LockKind;
use order::{COMPLETE, POST};
use update::Change;

/// Items in another rank's window.
pub struct Target {
    pub rank: Peer,
    /// In that rank's units, or in a dynamic window an address.
    pub displacement: i64,
    pub count: usize,
    pub datatype: Datatype,
}

/// One rank's part of a window.
#[derive(Clone, Copy)]
struct Part {
    /// For a mapped window it is an address in this process.
    base: u64,
    len: usize,
    unit: usize,
}

enum Access {
    Direct(Direct),
    Served(Client),
    Dynamic(Box<Dynamic>),
}

/// Dropping it waits for nobody, so [`close`](Self::close) it first.
pub struct Window {
    access: Access,
    comm: Comm,
    /// Empty for a dynamic window.
    parts: Vec<Part>,
    exposed: Arc<Exposed>,
    epochs: Epochs,
    /// The end of the exposure that `post` has begun.
    exposure: Mutex<Option<Request>>,
    /// What it has allocated.
    _memory: Option<Mapping>,
}

impl Window {
    pub fn comm(&self) -> &Comm {
        &self.comm
    }

    /// A rank's address, length and unit. That of another rank means something here only if it is mapped.
    pub fn part(&self, rank: usize) -> (u64, usize, usize) {
        self.parts.get(rank).map_or((0, 0, 1), |it| (it.base, it.len, it.unit))
    }

    /// The rank and the address of a target, or `None` if there is nothing to do. As with a message, what is `sent`
    /// may be shorter than the target, and the buffer for what is `fetched` longer.
    #[inline]
    fn locate(
        &self,
        target: &Target,
        sent: Option<&Buffer>,
        fetched: Option<&Buffer>,
    ) -> Result<Option<(usize, u64)>> {
        let rank = match target.rank {
            Peer::Null => return Ok(None),
            Peer::Rank(rank) => self.comm.place_of(rank)?,
            Peer::Any => return Err(Class::Rank.because("MPI_ANY_SOURCE is no target")),
        };
        self.epochs.check_access(rank)?;
        let size = target.count.saturating_mul(target.datatype.size());
        let [sent, room] = [sent, fetched].map(|it| it.map_or(size, Buffer::size));
        ensure!(sent <= size, Type, "the origin has {sent} bytes, and the target only {size}");
        ensure!(
            size <= room,
            Type,
            "the target has {size} bytes, and the buffer for them only {room}"
        );
        let Some(&Part { base, len, unit }) = self.parts.get(rank) else {
            return Ok((size > 0).then_some((rank, target.displacement as u64)));
        };
        ensure!(target.displacement >= 0, Disp, "the displacement is {}", target.displacement);
        let (first, reach) = match target.datatype.is_contiguous(target.count) {
            true => (target.datatype.true_span().0, size.min(i64::MAX as usize) as i64),
            false => target.datatype.reach(target.count)?,
        };
        let offset = i128::from(target.displacement) * unit as i128;
        let (start, end) =
            (offset + i128::from(first), offset + i128::from(first) + i128::from(reach));
        let fits = size == 0 || (start >= 0 && end <= len as i128);
        ensure!(
            fits,
            RmaRange,
            "bytes {start} to {end} are outside the {len} of rank {rank}'s window"
        );
        Ok((size > 0).then_some((rank, base.wrapping_add(offset as u64))))
    }

    #[inline]
    pub fn put(&self, origin: &Buffer, target: Target) -> Result {
        let Some((rank, address)) = self.locate(&target, Some(origin), None)? else {
            return Ok(());
        };
        let target = items(address, target)?.part(0..origin.size())?;
        match &self.access {
            _ if origin.size() == 0 => Ok(()),
            Access::Direct(direct) => direct.put(rank, &target, origin),
            Access::Served(client) => client.put(rank, &target, origin),
            Access::Dynamic(dynamic) => dynamic.put(rank, &target, origin),
        }
    }

    #[inline]
    pub fn get(&self, origin: &Buffer, target: Target) -> Result {
        let Some((rank, address)) = self.locate(&target, None, Some(origin))? else {
            return Ok(());
        };
        let target = items(address, target)?;
        let origin = &origin.clone().part(0..target.size())?;
        match &self.access {
            Access::Direct(direct) => direct.get(rank, &target, origin),
            Access::Served(client) => client.get(rank, &target, origin),
            Access::Dynamic(dynamic) => dynamic.get(rank, &target, origin),
        }
    }

    /// Combines `origin` into the target, and gives `result` what that held. `NoOp` takes no origin.
    pub fn accumulate(
        &self,
        origin: Option<&Buffer>,
        result: Option<&Buffer>,
        target: Target,
        op: Builtin,
    ) -> Result {
        let Some((rank, address)) = self.locate(&target, origin, result)? else { return Ok(()) };
        let (basic, target) = (op.check(&target.datatype)?, items(address, target)?);
        let apply = |bytes: Range<usize>, op, operand: &[u8]| {
            let result = result.map(|it| it.clone().part(bytes.clone())).transpose()?;
            let change = (Change::Apply(op, basic), operand);
            self.update(rank, &target.clone().part(bytes)?, change, result.as_ref())
        };
        let changed = origin.map_or(0, Buffer::size);
        if let Some(origin) = origin.filter(|_| changed > 0) {
            origin.read(|operand| apply(0..changed, op, operand))?;
        }
        // Only each element is updated atomically, so those that the origin does not reach can be read apart.
        if result.is_some() && changed < target.size() {
            apply(changed..target.size(), Builtin::NoOp, &[])?;
        }
        Ok(())
    }

    pub fn compare_and_swap(
        &self,
        [new, expected, result]: [&Buffer; 3],
        target: Target,
    ) -> Result {
        let is_integer = match target.datatype.basic() {
            Some(Basic::Number(number) | Basic::Logical(number)) => !number.is_float(),
            _ => false,
        };
        ensure!(is_integer, Type, "only an integer can be compared and swapped");
        let Some((rank, address)) = self.locate(&target, Some(new), Some(result))? else {
            return Ok(());
        };
        let operands = [&*new.packed()?, &*expected.packed()?].concat();
        self.update(rank, &items(address, target)?, (Change::SwapIfEqual, &operands), Some(result))
    }

    fn update(
        &self,
        rank: usize,
        target: &Buffer,
        change: (Change, &[u8]),
        result: Option<&Buffer>,
    ) -> Result {
        match &self.access {
            Access::Direct(direct) => direct.update(rank, target, change, result),
            Access::Served(client) => client.update(rank, target, change, result),
            Access::Dynamic(dynamic) => dynamic.update(rank, target, change, result),
        }
    }

    /// Ends this rank's operations on these targets: at both ends, or if `is_local` only here.
    #[inline(always)]
    fn complete_at(&self, ranks: impl Iterator<Item = usize>, is_local: bool) -> Result {
        fence(Ordering::SeqCst);
        match &self.access {
            Access::Direct(_) => Ok(()),
            Access::Served(client) => client.flush(ranks, is_local),
            Access::Dynamic(dynamic) => dynamic.flush(ranks, is_local),
        }
    }

    /// Checks a call's target, where `None` stands for all. Returns it, and the ranks that it stands for.
    #[inline(always)]
    fn targets(&self, rank: Option<usize>) -> Result<(Option<usize>, Range<usize>)> {
        let rank = rank.map(|rank| self.comm.place_of(rank)).transpose()?;
        Ok((rank, rank.map_or(0..self.comm.size(), |rank| rank..rank + 1)))
    }

    /// For one target, or else for all.
    #[inline(always)]
    pub fn flush(&self, rank: Option<usize>, is_local: bool) -> Result {
        let (rank, ranks) = self.targets(rank)?;
        self.epochs.check_locked(rank)?;
        self.complete_at(ranks, is_local)
    }

    /// Waits until the buffers of the operations on a target may be used again.
    pub fn release_buffers(&self, target: Peer) -> Result {
        let Peer::Rank(rank) = target else { return Ok(()) };
        self.complete_at([self.comm.place_of(rank)?].into_iter(), true)
    }

    /// `MPI_Win_sync`. What this rank has written to its own part is then there for the others.
    pub fn sync(&self) -> Result {
        fence(Ordering::SeqCst);
        match self.access {
            Access::Direct(_) => Ok(()),
            Access::Served(_) | Access::Dynamic(_) => self.exposed.settle(),
        }
    }

    /// With `is_last`, no access follows it.
    pub fn fence(&self, is_last: bool) -> Result {
        self.epochs.fence(is_last)?;
        let completed = self.complete_at(0..self.comm.size(), false).and(self.sync());
        self.comm.run(&Collective::Barrier).and(completed)
    }

    /// Locks one target, or else all. The program `vouches` that nobody holds a lock that conflicts.
    pub fn lock(&self, rank: Option<usize>, kind: LockKind, vouches: bool) -> Result {
        let (rank, ranks) = self.targets(rank)?;
        let taken = (!vouches).then_some(kind);
        self.epochs.lock(rank, taken)?;
        match &self.access {
            _ if vouches => Ok(()),
            Access::Direct(direct) => direct.lock(ranks, kind),
            Access::Served(client) => client.lock(ranks, kind),
            Access::Dynamic(dynamic) => dynamic.lock(ranks, kind),
        }
    }

    pub fn unlock(&self, rank: Option<usize>) -> Result {
        let (rank, ranks) = self.targets(rank)?;
        if !matches!(self.access, Access::Direct(_)) && ranks.contains(&self.comm.rank()) {
            self.sync()?;
        }
        let taken = self.epochs.unlock(rank)?;
        match (&self.access, taken) {
            (_, None) => self.complete_at(ranks, false),
            (Access::Direct(direct), Some(kind)) => {
                direct.unlock(ranks, kind);
                Ok(())
            }
            (Access::Served(client), Some(_)) => client.unlock(ranks),
            (Access::Dynamic(dynamic), Some(kind)) => dynamic.unlock(ranks, kind),
        }
    }

    /// Starts an empty message to each of `ranks`, or a receive of one.
    fn signal(&self, kind: Kind, ranks: &[usize], tag: u64) -> Result<Request> {
        let mut request = Request::new(self.comm.context());
        // SAFETY: it has no bytes.
        let empty = unsafe { byway::RawBuffer::host(std::ptr::dangling_mut(), 0) };
        for &rank in ranks {
            request.start(kind, None, |it| match kind {
                Kind::Send => Ok(it.main()?.isend(empty, rank, tag)),
                _ => Ok(it.main()?.irecv(empty, rank, tag)),
            })?;
        }
        Ok(request)
    }

    /// `MPI_Win_post`. The program `vouches` that the origins know of it already.
    pub fn post(&self, origins: &Group, vouches: bool) -> Result {
        let (origins, mut exposure) =
            (origins.places_within(&self.comm.group())?, self.exposure.locked());
        ensure!(exposure.is_none(), RmaSync, "the window is exposed already");
        self.sync()?;
        *exposure = Some(self.signal(Kind::Receive, &origins, COMPLETE)?);
        self.signal(Kind::Send, if vouches { &[] } else { &origins }, POST)?.wait().map(drop)
    }

    /// `MPI_Win_start`. It waits for the targets to post, unless the program `vouches` that they have.
    pub fn start(&self, targets: &Group, vouches: bool) -> Result {
        let targets = targets.places_within(&self.comm.group())?;
        self.epochs.start(&targets)?;
        self.signal(Kind::Receive, if vouches { &[] } else { &targets }, POST)?.wait().map(drop)
    }

    pub fn complete(&self) -> Result {
        let targets = self.epochs.complete()?;
        let completed = self.complete_at(targets.iter().copied(), false);
        self.signal(Kind::Send, &targets, COMPLETE)?.wait().and(completed)
    }

    /// Ends the exposure if its origins have completed, or with `waits` when they have. Returns whether it has.
    pub fn end_exposure(&self, waits: bool) -> Result<bool> {
        let mut exposure = self.exposure.locked();
        ensure!(exposure.is_some(), RmaSync, "the window is not exposed");
        let Some(mut request) = exposure.take_if(|it| waits || it.has_ended(true)) else {
            return Ok(false);
        };
        drop(exposure);
        request.wait().map(|_| true)
    }

    /// Adds memory to a dynamic window.
    ///
    /// # Safety
    /// As for [`create`](Self::create), until it is detached.
    pub unsafe fn attach(&self, base: u64, len: usize) -> Result {
        ensure!(self.parts.is_empty(), RmaFlavor, "only a dynamic window has memory attached");
        ensure!(base != 0 || len == 0, Base, "the window's memory is a null pointer");
        match &self.access {
            Access::Dynamic(dynamic) => dynamic.attach(&self.exposed, base, len),
            _ => self.exposed.add(base, len).map(drop),
        }
    }

    /// It waits for the accesses to that memory that have begun, and any later one fails.
    pub fn detach(&self, base: u64) -> Result {
        ensure!(self.parts.is_empty(), RmaFlavor, "only a dynamic window has memory detached");
        if let Access::Dynamic(dynamic) = &self.access {
            dynamic.unlist(base)?;
        }
        self.exposed.remove(base)
    }

    /// Waits until no rank uses it any more.
    pub fn close(&self) -> Result {
        self.epochs.fence(true)?;
        ensure!(self.exposure.locked().is_none(), RmaSync, "the window is still exposed");
        self.fence(true)
    }
}

/// A target's items, at an address of whichever process has them.
#[inline]
fn items(address: u64, Target { count, datatype, .. }: Target) -> Result<Buffer> {
    // SAFETY: they are within a rank's window, or are only used once that has been checked.
    let buffer = unsafe { Buffer::new(address, count, datatype) };
    buffer.map_err(|_| Class::RmaRange.because(format!("no memory is attached at {address:#x}")))
}
