//! Registers a piece of a user's buffer for as long as it moves. Only byway's own windows stay registered.

use std::cell::Cell;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use byway_causes::Cause;
use byway_proto::route::{Fault, Verdict};
use byway_sys::cuda::{self, GpuMemory};
use byway_sys::os::{self, Descriptor};
use byway_sys::verbs::{Access, Registration, Span};
use rustix::io::Errno;

use super::allowance::{Allowance, LEAST, Share};
use super::{Nic, Tie};
use crate::gpu;
use crate::paths::{Deferred, Side};
use crate::region::Region;

/// A region that a device can reach.
pub(super) struct Pinned {
    registration: Arc<Registration>,
    pub region: Region,
    _share: Option<Share>,
    _window: Option<Arc<Window>>,
}

/// Why not even the least piece could be registered.
pub(super) enum Refusal {
    /// Others hold the allowance.
    Starved,
    /// The kernel or the GPU has no room, whatever the allowance says.
    Full(Fault),
    Failed(Fault),
}

/// How a rail registers GPU memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Way {
    Either,
    Dmabuf,
    PeerMemory,
}

/// A window's registration with a device.
type Standing = (Arc<Nic>, Way, Arc<Registration>);
type Dmabuf = cuda::Result<(Descriptor, u64)>;

/// GPU memory through which streams send and receive. Moving it takes no call of the CUDA driver,
/// which could wait for the very stream that waits for the move.
pub(crate) struct Window {
    /// They end before the memory does.
    registrations: Mutex<Vec<Standing>>,
    dmabuf: Dmabuf,
    _share: Share,
    memory: Deferred<GpuMemory>,
}

static WINDOWS: Mutex<Vec<Weak<Window>>> = Mutex::new(Vec::new());

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn window_of(region: Region) -> Option<Arc<Window>> {
    region.gpu()?;
    locked(&WINDOWS)
        .iter()
        .filter_map(Weak::upgrade)
        .find(|window| window.region().overlaps(&region))
}

/// Whether a stream may be waiting for this region, so that only a NIC may move it.
pub(crate) fn is_window(region: Region) -> bool {
    window_of(region).is_some()
}

impl Window {
    /// `None` if the GPU's other windows leave no room for it in the aperture.
    pub(crate) fn new(memory: Deferred<GpuMemory>) -> Option<Arc<Self>> {
        let context = memory.context();
        let share = Allowance::of_gpu(context, None).take_whole(memory.len())?;
        let dmabuf = context.dmabuf(memory.address(), memory.len());
        let window =
            Arc::new(Self { registrations: Mutex::default(), dmabuf, _share: share, memory });
        let mut windows = locked(&WINDOWS);
        windows.retain(|window| window.strong_count() > 0);
        windows.push(Arc::downgrade(&window));
        Some(window)
    }

    fn region(&self) -> Region {
        // SAFETY: the memory is this window's, and whoever moves it keeps the window.
        unsafe {
            Region::new(self.memory.address(), self.memory.len(), Some(self.memory.context()))
        }
    }

    /// # Safety
    /// No stream may touch the range until the region has been fenced.
    pub(crate) unsafe fn lend(&self, offset: usize, len: usize) -> Region {
        self.region().part(offset, len)
    }

    pub(crate) fn address(&self) -> u64 {
        self.memory.address()
    }

    pub(super) fn register(
        &self,
        tie: &Tie,
        way: &Cell<Way>,
    ) -> Result<Arc<Registration>, Refusal> {
        let mut all = locked(&self.registrations);
        if let Some((.., found)) =
            all.iter().find(|(nic, how, _)| Arc::ptr_eq(nic, &tie.nic) && *how == way.get())
        {
            return Ok(found.clone());
        }
        let dmabuf = (way.get() != Way::PeerMemory).then_some(&self.dmabuf);
        let made = Arc::new(register_gpu(tie, self.region(), Access::MirroredSink, dmabuf, way)?);
        all.push((tie.nic.clone(), way.get(), made.clone()));
        Ok(made)
    }
}

fn register_host(tie: &Tie, region: Region, access: Access) -> Result<Registration, Refusal> {
    // SAFETY: a region stays valid until it has been fenced, which waits for the registration's end.
    let made = unsafe { tie.nic.device.register(region.address(), region.len(), access) };
    made.map_err(|error| match error.errno {
        Errno::NOMEM => Refusal::Full(tie.fault_of(error)),
        _ => Refusal::Failed(tie.fault_of(error)),
    })
}

/// By dma-buf if one is given. The first way that works is kept, since the proof vouches only for that.
fn register_gpu(
    tie: &Tie,
    region: Region,
    access: Access,
    dmabuf: Option<&Dmabuf>,
    way: &Cell<Way>,
) -> Result<Registration, Refusal> {
    let (device, address, len) = (&tie.nic.device, region.address(), region.len());
    let failure = |error: os::Error| (error.to_string(), error.errno == Errno::NOMEM);
    let by_dmabuf = dmabuf.map(|dmabuf| match dmabuf {
        Ok((file, offset)) => {
            // SAFETY: as in `register_host`.
            unsafe { device.register_dmabuf((file.as_fd(), *offset), address, len, access) }
                .map_err(failure)
        }
        Err(error) => Err((error.to_string(), error.code == gpu::OUT_OF_MEMORY)),
    });
    // SAFETY: likewise.
    let as_peer_memory = || unsafe { device.register(address, len, access) }.map_err(failure);
    let (made, taken) = match by_dmabuf {
        None => (as_peer_memory(), Way::PeerMemory),
        // Also after ENOMEM, which is what a dma-buf gives whenever it cannot be mapped.
        Some(Err((first, was_full))) if way.get() == Way::Either => (
            as_peer_memory()
                .map_err(|(second, full)| (format!("{first}, and {second}"), was_full || full)),
            Way::PeerMemory,
        ),
        Some(made) => (made, Way::Dmabuf),
    };
    made.inspect(|_| way.set(taken)).map_err(|(errors, full)| {
        let evidence = format!("{errors} for {len} bytes of GPU memory on {}", tie.ends[0].name());
        let fault = Fault::new(Verdict::Failed, evidence);
        match full {
            true => Refusal::Full(fault.because(Cause::Bar1TooSmall)),
            false => Refusal::Failed(fault.because(Cause::PeermemMissing)),
        }
    })
}

impl Pinned {
    /// Registers as much of the start of `region` as there is room for, and if it `insists` a
    /// little even when the allowance is spent.
    pub(super) fn new(
        tie: &Tie,
        region: Region,
        side: Side,
        way: &Cell<Way>,
        insists: bool,
    ) -> Result<Self, Refusal> {
        if let Some(window) = window_of(region) {
            let registration = window.register(tie, way)?;
            return Ok(Self { registration, region, _share: None, _window: Some(window) });
        }
        let allowance = match region.gpu() {
            // The driver moves managed pages about behind a NIC's back.
            Some(gpu)
                if gpu::allocation_at(gpu.driver(), region.address())
                    .is_none_or(|it| it.managed) =>
            {
                return Err(Refusal::Failed(Fault::new(
                    Verdict::NotTestable,
                    "it is managed memory",
                )));
            }
            _ => Allowance::of(region, side),
        };
        let access = match (side, region.gpu()) {
            (Side::Sender, None) => Access::Source,
            // Asked only to read, some kernels pin the empty host pages behind a GPU's addresses.
            (Side::Sender, Some(_)) => Access::Local,
            (Side::Receiver, None) => Access::Sink,
            (Side::Receiver, Some(_)) => Access::MirroredSink,
        };
        let mut len = region.len().min(tie.nic.device.max_registration());
        loop {
            let share = allowance.take(len).or_else(|| insists.then(|| allowance.overdraw()));
            let share = share.ok_or(Refusal::Starved)?;
            let region = region.part(0, len.min(share.len()));
            let made = match region.gpu() {
                None => register_host(tie, region, access),
                Some(gpu) => {
                    let dmabuf = (way.get() != Way::PeerMemory)
                        .then(|| gpu.dmabuf(region.address(), region.len()));
                    register_gpu(tie, region, access, dmabuf.as_ref(), way)
                }
            };
            match made {
                Err(Refusal::Full(_)) if region.len() > LEAST => {
                    len = (region.len() / 2).next_multiple_of(LEAST)
                }
                made => {
                    return made.map(|it| Self {
                        registration: Arc::new(it),
                        region,
                        _share: Some(share),
                        _window: None,
                    });
                }
            }
        }
    }

    /// At most `len` bytes from its start.
    pub(super) fn span(&self, len: usize) -> Span {
        self.registration.span(self.region.address(), len.min(self.region.len()))
    }

    pub(super) fn remote_key(&self) -> u32 {
        self.registration.remote_key()
    }
}
