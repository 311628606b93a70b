//! The process's one cache of GPU memory that it has exported, and of its peers' that it has attached.
//!
//! Messages, stream collectives and the heap all attach through it, so an allocation is mapped once, for
//! as long as any of them keeps its [`Attached`]. A mapping keeps its memory from the GPU even after the
//! owner has freed it. So the owner watches its [`Export`]s, and tells the peer to let go of the dead.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use byway_base::thread::Locked;
use byway_causes::Cause;
use byway_proto::route::{Fault, Verdict};
use byway_sys::cuda::{self, Allocation, Context, Driver, GpuMemory, IpcHandle, IpcMapping};
use byway_sys::os::Lineage;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::deferred::{self, Deferred};
use super::descriptors::random;
use super::gate::are_streams_parked;
use crate::gpu;

/// While streams are parked and this many mappings wait to be closed, no user's buffer is attached.
const MOST_CLOSING: usize = 8;

/// Tells this process from others, whose pids may be the same in another namespace.
pub fn process_id() -> u64 {
    // The low bits hold the count of forks, so that a child draws anew. A lock could be inherited held.
    static ID: AtomicU64 = AtomicU64::new(u64::MAX);
    let forks = Lineage::own().forks() as u16;
    let draw = || random().map_or_else(|_| fastrand::u64(..), u64::from_ne_bytes);
    let renew = |id| (id as u16 != forks).then(|| draw() << 16 | u64::from(forks));
    ID.fetch_update(SeqCst, SeqCst, renew).map_or_else(|id| id, |_| ID.load(SeqCst))
}

/// Names an allocation to a peer on this host. It is plain bytes, for messages and for shared memory.
#[derive(
    Clone,
    Copy,
    PartialEq,
    Eq,
    FromBytes,
    IntoBytes,
    Immutable,
    serde::Serialize,
    serde::Deserialize,
)]
#[repr(C)]
pub struct Export {
    process: u64,
    /// The driver never uses one again.
    id: u64,
    base: u64,
    handle: [[u8; 32]; 2],
}

/// Why memory was not exported. Many programs meet it with every message, so it holds no text.
pub enum Unexportable {
    /// Pool, VMM and managed memory have no legacy handle.
    Kind,
    Call(cuda::Error),
}

impl From<Unexportable> for Fault {
    fn from(why: Unexportable) -> Self {
        let fault = match why {
            Unexportable::Kind => {
                Self::new(Verdict::Failed, "the driver says that the memory cannot be exported")
            }
            Unexportable::Call(error) => gpu::fault(error),
        };
        let cause = fault.cause.unwrap_or(Cause::CudaIpcUnexportable);
        fault.because(cause)
    }
}

impl Export {
    /// The driver answers this whatever its streams are doing.
    pub fn new(context: &Context, allocation: &Allocation) -> Result<Self, Unexportable> {
        let Allocation { id, base, legacy_ipc: true, .. } = *allocation else {
            return Err(Unexportable::Kind);
        };
        let handle = context.export(base).map_err(Unexportable::Call)?;
        Ok(Self { process: process_id(), id, base, handle: zerocopy::transmute!(handle.0) })
    }

    /// That of its allocation, in the owner's process.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// The allocation's address in the owner's process.
    pub fn base(&self) -> u64 {
        self.base
    }

    /// For the owner: whether the allocation has not been freed.
    pub fn is_live(&self, driver: &Driver) -> bool {
        gpu::allocation_at(driver, self.base).is_some_and(|now| now.id == self.id)
    }
}

enum Backing {
    Mapping(IpcMapping),
    /// Allocated by [`Attached::allocate`].
    Own(GpuMemory),
}

/// Counts itself in `CLOSING` from its last user's leaving until it is closed.
struct Entry(Option<Backing>);

static CLOSING: AtomicUsize = AtomicUsize::new(0);

impl Drop for Entry {
    fn drop(&mut self) {
        struct Counted(Option<Backing>);
        impl Drop for Counted {
            fn drop(&mut self) {
                self.0 = None;
                CLOSING.fetch_sub(1, SeqCst);
            }
        }
        CLOSING.fetch_add(1, SeqCst);
        deferred::free(Counted(self.0.take()));
    }
}

/// The owner's process, the allocation's id there, and the context that has attached it if it is another's.
type Key = (u64, u64, Option<&'static Context>);

static CACHE: Mutex<Vec<(Key, Weak<Entry>)>> = Mutex::new(Vec::new());

/// An allocation, which this process can use at this address until all clones are dropped. That of a
/// user of this very process lasts only for as long as the user keeps it.
#[derive(Clone)]
pub struct Attached {
    address: u64,
    entry: Option<Arc<Entry>>,
}

impl Attached {
    pub fn address(&self) -> u64 {
        self.address
    }

    /// GPU memory of byway's own, for peers to attach.
    pub fn allocate(context: &'static Context, len: usize) -> Result<(Self, Export), Unexportable> {
        let memory = context.alloc(len).map_err(Unexportable::Call)?;
        let allocation = gpu::allocation_at(context.driver(), memory.address());
        match allocation.ok_or(Unexportable::Kind).and_then(|it| Export::new(context, &it)) {
            Ok(export) => Ok((Self::insert(key(context, &export), Backing::Own(memory)), export)),
            Err(why) => {
                drop(Deferred::new(memory));
                Err(why)
            }
        }
    }

    /// It makes no driver call.
    pub fn cached(context: &'static Context, export: &Export) -> Option<Self> {
        let key = key(context, export);
        let entry = CACHE.locked().iter().filter(|it| it.0 == key).find_map(|it| it.1.upgrade());
        entry.map(Self::of)
    }

    /// It may wait for the driver. Error 208 says that the mapping of a freed allocation is in the way.
    pub fn new(context: &'static Context, export: &Export) -> cuda::Result<Self> {
        if let Some(attached) = Self::cached(context, export) {
            if let Some(Entry(Some(Backing::Own(memory)))) = attached.entry.as_deref() {
                context.enable_peer(memory.context())?;
            }
            return Ok(attached);
        } else if export.process == process_id() {
            return Ok(Self { address: export.base, entry: None });
        }
        let handle = IpcHandle(zerocopy::transmute!(export.handle));
        let mapping = context.import(&handle).or_else(|error| {
            if error.code != gpu::ALREADY_MAPPED {
                return Err(error);
            }
            deferred::flush(Duration::from_millis(100));
            context.import(&handle)
        })?;
        Ok(Self::insert(key(context, export), Backing::Mapping(mapping)))
    }

    /// Whether a user's buffer may be attached. Otherwise mappings of freed memory would pile up.
    pub fn has_room() -> bool {
        CLOSING.load(SeqCst) < MOST_CLOSING || !are_streams_parked()
    }

    fn insert(key: Key, backing: Backing) -> Self {
        let (entry, mut cache) = (Arc::new(Entry(Some(backing))), CACHE.locked());
        cache.retain(|(_, entry)| entry.strong_count() > 0);
        cache.push((key, Arc::downgrade(&entry)));
        Self::of(entry)
    }

    fn of(entry: Arc<Entry>) -> Self {
        let address = match entry.0.as_ref().expect("only the drop takes it") {
            Backing::Mapping(mapping) => mapping.address(),
            Backing::Own(memory) => memory.address(),
        };
        Self { address, entry: Some(entry) }
    }
}

fn key(context: &'static Context, export: &Export) -> Key {
    (export.process, export.id, Some(context).filter(|_| export.process != process_id()))
}
