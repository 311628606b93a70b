//! The loaded driver: its devices, its contexts, and what it knows about a pointer.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::sync::{Mutex, OnceLock, PoisonError, RwLock};

use super::abi::*;
use super::context::Context;
use super::error::{Error, LoadError, Result};
use super::table::Table;

/// Loads and initialises the driver, once per process. It creates no context.
pub fn driver() -> Result<&'static Driver, LoadError> {
    static DRIVER: OnceLock<Result<Driver, LoadError>> = OnceLock::new();
    DRIVER.get_or_init(Driver::load).as_ref().map_err(Clone::clone)
}

/// The process's CUDA driver.
pub struct Driver {
    pub(super) table: Table,
    contexts: RwLock<Vec<&'static Context>>,
    /// The primary contexts retained so far, with their ordinals.
    primaries: Mutex<Vec<(usize, CUcontext)>>,
}

/// What an address points at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pointer {
    /// Nothing that the driver knows: ordinary host memory, freed memory, or no memory at all.
    Unknown,
    /// Pinned host memory.
    Host,
    /// GPU or managed memory.
    Gpu(Allocation),
}

/// The GPU allocation around an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Allocation {
    /// The device, as this process numbers them.
    pub ordinal: usize,
    /// Never reused within the process, although the address is.
    pub id: u64,
    /// The first address; for VMM memory, of the reserved range.
    pub base: u64,
    /// The bytes from `base`; for VMM memory, of the reserved range, mapped or not.
    pub len: usize,
    /// Whether it is managed memory.
    pub managed: bool,
    /// Whether [`Context::export`] can be expected to work.
    pub legacy_ipc: bool,
    /// Null for pool and VMM memory, which belong to a device.
    context: CUcontext,
}

impl Driver {
    fn load() -> Result<Self, LoadError> {
        let table = Table::load()?;
        // SAFETY: the call has no preconditions.
        unsafe { table.cuInit(0) }.map_err(LoadError::Init)?;
        Ok(Self { table, contexts: RwLock::default(), primaries: Mutex::default() })
    }

    /// The number of GPUs that this process can see.
    pub fn device_count(&self) -> Result<usize> {
        let mut count = 0;
        // SAFETY: `count` is valid for the write.
        unsafe { self.table.cuDeviceGetCount(&mut count) }?;
        Ok(count as usize)
    }

    /// The GPU's identity, which is the same in every process.
    pub fn uuid(&self, ordinal: usize) -> Result<[u8; 16]> {
        let device = self.device(ordinal)?;
        let mut uuid = CUuuid::default();
        // SAFETY: `uuid` is valid for the write.
        unsafe { self.table.cuDeviceGetUuid_v2(&mut uuid, device) }?;
        Ok(uuid.bytes)
    }

    /// The GPU's product name.
    pub fn name(&self, ordinal: usize) -> Result<String> {
        self.text(ordinal, Table::cuDeviceGetName)
    }

    /// The GPU's place on the PCI bus, as sysfs names it.
    pub fn bus_id(&self, ordinal: usize) -> Result<String> {
        self.text(ordinal, Table::cuDeviceGetPCIBusId).map(|id| id.to_ascii_lowercase())
    }

    fn text(
        &self,
        ordinal: usize,
        ask: unsafe fn(&Table, *mut c_char, c_int, CUdevice) -> Result<()>,
    ) -> Result<String> {
        let device = self.device(ordinal)?;
        let mut name = [0_u8; 256];
        let room = name.len() as c_int - 1;
        // SAFETY: `name` has more than `room` bytes.
        unsafe { ask(&self.table, name.as_mut_ptr().cast(), room, device) }?;
        let name = CStr::from_bytes_until_nul(&name).unwrap_or_default();
        Ok(name.to_string_lossy().into_owned())
    }

    /// The GPU's primary context, which is retained once, for the life of the process.
    pub fn primary(&'static self, ordinal: usize) -> Result<&'static Context> {
        let mut primaries = self.primaries.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(&(_, handle)) = primaries.iter().find(|(known, _)| *known == ordinal) {
            return self.intern(handle, ordinal);
        }
        let device = self.device(ordinal)?;
        let mut handle = CUcontext::default();
        // SAFETY: `handle` is valid for the write.
        unsafe { self.table.cuDevicePrimaryCtxRetain(&mut handle, device) }?;
        primaries.push((ordinal, handle));
        self.intern(handle, ordinal)
    }

    /// Says what `address` points at, in one driver call that needs no current context.
    pub fn classify(&self, address: u64) -> Result<Pointer> {
        let mut context = CUcontext::default();
        let (mut memory_type, mut managed, mut legacy_ipc): (c_uint, c_uint, c_uint) = (0, 0, 0);
        let (mut ordinal, mut id, mut base, mut len): (c_int, u64, u64, usize) = (0, 0, 0, 0);
        let questions: [(CUpointer_attribute, *mut c_void); 8] = [
            (CU_POINTER_ATTRIBUTE_CONTEXT, (&raw mut context).cast()),
            (CU_POINTER_ATTRIBUTE_MEMORY_TYPE, (&raw mut memory_type).cast()),
            (CU_POINTER_ATTRIBUTE_BUFFER_ID, (&raw mut id).cast()),
            (CU_POINTER_ATTRIBUTE_IS_MANAGED, (&raw mut managed).cast()),
            (CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, (&raw mut ordinal).cast()),
            (CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE, (&raw mut legacy_ipc).cast()),
            (CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, (&raw mut base).cast()),
            (CU_POINTER_ATTRIBUTE_RANGE_SIZE, (&raw mut len).cast()),
        ];
        let mut attributes = questions.map(|(attribute, _)| attribute);
        let mut values = questions.map(|(_, value)| value);
        // SAFETY: the arrays are as long as stated, and each value has its attribute's size.
        unsafe {
            self.table.cuPointerGetAttributes(
                questions.len() as c_uint,
                attributes.as_mut_ptr(),
                values.as_mut_ptr(),
                address,
            )
        }?;
        Ok(match memory_type {
            0 => Pointer::Unknown,
            CU_MEMORYTYPE_HOST if managed == 0 => Pointer::Host,
            _ => Pointer::Gpu(Allocation {
                ordinal: ordinal as usize,
                id,
                base,
                len,
                managed: managed != 0,
                legacy_ipc: legacy_ipc != 0,
                context,
            }),
        })
    }

    /// The context in which to work on `allocation`: its own. Pool and VMM memory have none, and get
    /// the thread's current context if that is on their device, else the device's primary context.
    pub fn context_of(&'static self, allocation: &Allocation) -> Result<&'static Context> {
        if !allocation.context.is_null() {
            return self.intern(allocation.context, allocation.ordinal);
        }
        let current = self.current()?;
        if !current.is_null() {
            let mut device = 0;
            // SAFETY: `device` is valid for the write.
            unsafe { self.table.cuCtxGetDevice(&mut device) }?;
            if device == self.device(allocation.ordinal)? {
                return self.intern(current, allocation.ordinal);
            }
        }
        self.primary(allocation.ordinal)
    }

    /// The context of a program's stream. That of a default stream is the thread's, if it has one.
    ///
    /// # Safety
    /// `stream` is a live `CUstream`, or a default one.
    pub unsafe fn context_of_stream(&'static self, stream: usize) -> Result<&'static Context> {
        let (mut handle, mut device, mut popped) = Default::default();
        // SAFETY: the caller vouches for the stream, and `handle` is valid for the write.
        unsafe { self.table.cuStreamGetCtx(Handle(stream), &mut handle) }?;
        // SAFETY: the context has just come from the driver, and the rest are valid for the writes.
        unsafe {
            self.table.cuCtxPushCurrent_v2(handle)?;
            let asked = self.table.cuCtxGetDevice(&mut device);
            self.table.cuCtxPopCurrent_v2(&mut popped).and(asked)?;
        }
        // A device's handle is its ordinal.
        self.intern(handle, device as usize)
    }

    pub(super) fn current(&self) -> Result<CUcontext> {
        let mut current = CUcontext::default();
        // SAFETY: `current` is valid for the write.
        unsafe { self.table.cuCtxGetCurrent(&mut current) }?;
        Ok(current)
    }

    pub(super) fn device(&self, ordinal: usize) -> Result<CUdevice> {
        let ordinal = c_int::try_from(ordinal)
            .map_err(|_| Error::returned("cuDeviceGet", CUDA_ERROR_INVALID_DEVICE))?;
        let mut device = 0;
        // SAFETY: `device` is valid for the write.
        unsafe { self.table.cuDeviceGet(&mut device, ordinal) }?;
        Ok(device)
    }

    /// One `Context` per driver context. A destroyed context's handle can come back, its id cannot.
    fn intern(&'static self, handle: CUcontext, ordinal: usize) -> Result<&'static Context> {
        let mut id = 0;
        // SAFETY: the driver has just given or retained `handle`, and `id` is valid for the write.
        match unsafe { self.table.cuCtxGetId(handle, &mut id) } {
            Err(error) if !error.is_missing_symbol() => return Err(error),
            _ => {}
        }
        let wanted = Context::new(self, handle, id, ordinal);
        let find = |all: &[&'static Context]| all.iter().copied().find(|known| **known == wanted);
        if let Some(known) = find(&self.contexts.read().unwrap_or_else(PoisonError::into_inner)) {
            return Ok(known);
        }
        let mut contexts = self.contexts.write().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = find(&contexts) {
            return Ok(known);
        }
        let context = Box::leak(Box::new(wanted));
        contexts.push(context);
        Ok(context)
    }
}

impl std::fmt::Debug for Driver {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Driver").finish_non_exhaustive()
    }
}
