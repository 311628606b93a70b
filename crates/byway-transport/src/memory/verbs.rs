//! Registers memory with a NIC.

use std::cell::Cell;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, Weak};

use byway_base::thread::Locked;
use byway_causes::Cause;
use byway_proto::frame::Side;
use byway_proto::route::{Fault, Verdict};
use byway_sys::cuda::{self, Context, GpuMemory};
use byway_sys::os::{self, Descriptor, Mapping};
use byway_sys::verbs::{Access, Registration, Span};
use rustix::io::Errno;

use super::budget::{Budget, LEAST, Share};
use super::deferred::Deferred;
use super::region::Region;
use crate::gpu;
use crate::nics::{Nic, Port};

/// A region that a device can reach.
#[derive(Clone)]
pub(crate) struct Registered {
    registration: Arc<Registration>,
    pub region: Region,
    _share: Option<Arc<Share>>,
    _buffer: Option<Arc<NicBuffer>>,
}

/// Why not even the least piece could be registered.
pub(crate) enum RegisterError {
    /// Others hold the budget.
    OverBudget,
    /// The kernel or the GPU has no room, whatever the budget says.
    Full(Fault),
    Failed(Fault),
}

/// How a rail registers GPU memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Method {
    Either,
    Dmabuf,
    PeerMemory,
}

/// A buffer's registration with a device.
type Cached = (Arc<Nic>, Method, Arc<Registration>);
type Dmabuf = cuda::Result<(Descriptor, u64)>;

/// GPU memory through which streams receive. Filling it takes no call of the CUDA driver, which could wait
/// for the very stream that waits for the bytes. So what no NIC brings goes to its *mirror* in host memory.
pub struct NicBuffer {
    /// They end before the memory does.
    registrations: Mutex<Vec<Cached>>,
    dmabuf: Dmabuf,
    _share: Share,
    memory: Deferred<GpuMemory>,
    /// The address of the mirror.
    mirror: u64,
}

static BUFFERS: Mutex<Vec<Weak<NicBuffer>>> = Mutex::new(Vec::new());

fn buffer_at(region: Region) -> Option<Arc<NicBuffer>> {
    region.gpu()?;
    BUFFERS
        .locked()
        .iter()
        .filter_map(Weak::upgrade)
        .find(|buffer| buffer.region().overlaps(&region))
}

/// Whether a stream may be waiting for this region, so that a NIC should move it.
pub(crate) fn is_nic_buffer(region: Region) -> bool {
    buffer_at(region).is_some()
}

/// If the region is part of a [`NicBuffer`], the same part of its mirror.
#[inline]
pub fn mirror_of(region: Region) -> Option<Region> {
    let buffer = region.gpu().and_then(|_| buffer_at(region))?;
    // SAFETY: whoever has lent the region has lent this too.
    Some(unsafe {
        Region::new(buffer.mirror + region.address() - buffer.address(), region.len(), None)
    })
}

impl NicBuffer {
    /// `None` if the GPU has no room for it, or its other buffers leave none in the aperture.
    pub fn new(context: &'static Context, len: usize, mirror: &Mapping) -> Option<Arc<Self>> {
        let memory = Deferred::new(context.alloc(len).ok()?);
        let mirror = mirror.part(0, len).as_ptr() as u64;
        let share = Budget::of_gpu(context, None).take_whole(memory.len())?;
        let dmabuf = context.dmabuf(memory.address(), memory.len());
        let buffer = Arc::new(Self {
            registrations: Mutex::default(),
            dmabuf,
            _share: share,
            memory,
            mirror,
        });
        let mut buffers = BUFFERS.locked();
        buffers.retain(|buffer| buffer.strong_count() > 0);
        buffers.push(Arc::downgrade(&buffer));
        Some(buffer)
    }

    fn region(&self) -> Region {
        // SAFETY: the memory is this buffer's, and whoever moves it keeps the buffer.
        unsafe {
            Region::new(self.memory.address(), self.memory.len(), Some(self.memory.context()))
        }
    }

    /// # Safety
    /// The mirror must live, and no stream may touch the range in either, until the region has been fenced.
    pub unsafe fn lend(&self, offset: usize, len: usize) -> Region {
        self.region().part(offset, len)
    }

    pub fn address(&self) -> u64 {
        self.memory.address()
    }

    pub(crate) fn register(
        &self,
        port: &Port,
        method: &Cell<Method>,
    ) -> Result<Arc<Registration>, RegisterError> {
        let mut all = self.registrations.locked();
        if let Some((.., found)) =
            all.iter().find(|(nic, how, _)| Arc::ptr_eq(nic, &port.nic) && *how == method.get())
        {
            return Ok(found.clone());
        }
        let dmabuf = (method.get() != Method::PeerMemory).then_some(&self.dmabuf);
        let made =
            Arc::new(register_gpu(port, self.region(), Access::MirroredSink, dmabuf, method)?);
        all.push((port.nic.clone(), method.get(), made.clone()));
        Ok(made)
    }
}

fn register_host(
    port: &Port,
    region: Region,
    access: Access,
) -> Result<Registration, RegisterError> {
    // SAFETY: a region stays valid until it has been fenced, which waits for the registration's end.
    let made = unsafe { port.nic.device.register(region.address(), region.len(), access) };
    made.map_err(|error| match error.errno {
        Errno::NOMEM => RegisterError::Full(port.fault_of(error)),
        _ => RegisterError::Failed(port.fault_of(error)),
    })
}

/// By dma-buf if one is given. The first method that works is kept, since the proof vouches only for that.
fn register_gpu(
    port: &Port,
    region: Region,
    access: Access,
    dmabuf: Option<&Dmabuf>,
    method: &Cell<Method>,
) -> Result<Registration, RegisterError> {
    let (device, address, len) = (&port.nic.device, region.address(), region.len());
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
        None => (as_peer_memory(), Method::PeerMemory),
        // Also after ENOMEM, which is what a dma-buf gives whenever it cannot be mapped.
        Some(Err((first, was_full))) if method.get() == Method::Either => (
            as_peer_memory()
                .map_err(|(second, full)| (format!("{first}, and {second}"), was_full || full)),
            Method::PeerMemory,
        ),
        Some(made) => (made, Method::Dmabuf),
    };
    made.inspect(|_| method.set(taken)).map_err(|(errors, full)| {
        let evidence =
            format!("{errors} for {len} bytes of GPU memory on {}", port.endpoint.name());
        let fault = Fault::new(Verdict::Failed, evidence);
        match full {
            true => RegisterError::Full(fault.because(Cause::Bar1TooSmall)),
            false => RegisterError::Failed(fault.because(Cause::PeermemMissing)),
        }
    })
}

impl Registered {
    /// The same registration, for a part of its region.
    pub(super) fn narrowed(self, region: Region) -> Self {
        Self { region, ..self }
    }

    /// Registers as much of the start of `region` as there is room for, and if it `insists` a
    /// little even when the budget is spent. `make_room` ends other registrations, and says if it did.
    pub(super) fn new(
        port: &Port,
        region: Region,
        side: Side,
        method: &Cell<Method>,
        insists: bool,
        make_room: fn() -> bool,
    ) -> Result<Self, RegisterError> {
        if let Some(buffer) = buffer_at(region) {
            let registration = buffer.register(port, method)?;
            return Ok(Self { registration, region, _share: None, _buffer: Some(buffer) });
        }
        // The driver moves managed pages about behind a NIC's back.
        let is_movable = |gpu: &Context| {
            gpu::allocation_at(gpu.driver(), region.address()).is_none_or(|it| it.managed)
        };
        if region.gpu().is_some_and(is_movable) {
            let fault = Fault::new(Verdict::NotTestable, "it is managed memory");
            return Err(RegisterError::Failed(fault));
        }
        let budget = Budget::of(region, side);
        let access = match (side, region.gpu()) {
            (Side::Sender, None) => Access::Source,
            // Asked only to read, some kernels pin the empty host pages behind a GPU's addresses.
            (Side::Sender, Some(_)) => Access::Local,
            (Side::Receiver, None) => Access::Sink,
            (Side::Receiver, Some(_)) => Access::MirroredSink,
        };
        let mut len = region.len().min(port.nic.device.max_registration());
        loop {
            let share = budget.take(len).or_else(|| insists.then(|| budget.overdraw()));
            let share = share.ok_or(RegisterError::OverBudget)?;
            let region = region.part(0, len.min(share.len()));
            let made = match region.gpu() {
                None => register_host(port, region, access),
                Some(gpu) => {
                    let dmabuf = (method.get() != Method::PeerMemory)
                        .then(|| gpu.dmabuf(region.address(), region.len()));
                    register_gpu(port, region, access, dmabuf.as_ref(), method)
                }
            };
            match made {
                Err(RegisterError::Full(_)) if make_room() => {}
                Err(RegisterError::Full(_)) if region.len() > LEAST => {
                    len = (region.len() / 2).next_multiple_of(LEAST)
                }
                made => {
                    return made.map(|it| Self {
                        registration: Arc::new(it),
                        region,
                        _share: Some(Arc::new(share)),
                        _buffer: None,
                    });
                }
            }
        }
    }

    /// At most `len` bytes from its start.
    pub(crate) fn span(&self, len: usize) -> Span {
        self.registration.span(self.region.address(), len.min(self.region.len()))
    }

    pub(crate) fn remote_key(&self) -> u32 {
        self.registration.remote_key()
    }
}
