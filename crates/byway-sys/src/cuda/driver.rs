//! The loaded driver: its devices, and what it knows about a pointer.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::sync::OnceLock;

use super::abi::*;

use super::error::{Error, LoadError, Result};
use super::table::Table;

/// Loads and initialises the driver, once per process. It creates no context.
pub fn driver() -> Result<&'static Driver, LoadError> {
    static DRIVER: OnceLock<Result<Driver, LoadError>> = OnceLock::new();
    DRIVER.get_or_init(Driver::load).as_ref().map_err(Clone::clone)
}

/// The driver's functions, with nothing initialised.
fn idle_table() -> Option<&'static Table> {
    static TABLE: OnceLock<Option<Table>> = OnceLock::new();
    TABLE.get_or_init(|| Table::load().ok()).as_ref()
}

/// Whether this machine has the driver's library. Asking does not initialise it.
pub fn is_installed() -> bool {
    idle_table().is_some()
}

/// Whether anything in this process has initialised the driver. Asking does not, so the program can still
/// choose its GPUs by `CUDA_VISIBLE_DEVICES`, or fork.
#[inline]
pub fn is_started() -> bool {
    let mut count = 0;
    // SAFETY: `count` is valid for the write.
    idle_table().is_some_and(|table| unsafe { table.cuDeviceGetCount(&mut count) }.is_ok())
}

/// The process's CUDA driver.
pub struct Driver {
    pub(super) table: Table,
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
    /// Whether [`export`](super::Context::export) can be expected to work.
    pub legacy_ipc: bool,
    /// Null for pool and VMM memory, which belong to a device.
    pub(super) context: CUcontext,
}

impl Driver {
    fn load() -> Result<Self, LoadError> {
        let table = Table::load()?;
        // SAFETY: the call has no preconditions.
        unsafe { table.cuInit(0) }.map_err(LoadError::Init)?;
        Ok(Self { table })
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
}

impl std::fmt::Debug for Driver {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Driver").finish_non_exhaustive()
    }
}
