//! What byway asks of the CUDA driver outside any one path.

use byway_causes::Cause;
use byway_proto::route::{Fault, Site, Verdict};
use byway_sys::cuda::{self, Allocation, Context, LoadError, Pointer};

use byway_base::error::{Error, ErrorKind, Result};

pub(crate) const INVALID_VALUE: i32 = 1;
pub(crate) const OUT_OF_MEMORY: i32 = 2;
pub const ALREADY_MAPPED: i32 = 208;
pub(crate) const INVALID_HANDLE: i32 = 400;
const DRIVER_TOO_OLD: i32 = 35;
const PEER_ACCESS_UNSUPPORTED: i32 = 217;
const SYSTEM_NOT_READY: i32 = 802;

/// A driver error as evidence against a path.
pub fn fault(error: cuda::Error) -> Fault {
    let cause = match error.code {
        _ if error.is_missing_symbol() => Some(Cause::DriverTooOld),
        OUT_OF_MEMORY => Some(Cause::GpuOutOfMemory),
        DRIVER_TOO_OLD => Some(Cause::DriverTooOld),
        PEER_ACCESS_UNSUPPORTED => Some(Cause::P2pRefused),
        SYSTEM_NOT_READY => Some(Cause::FabricManager),
        _ => None,
    };
    Fault::new(Verdict::Failed, error.to_string()).because(cause)
}

/// The driver, or why no GPU path can be had.
pub fn driver() -> Result<&'static cuda::Driver, Fault> {
    const NO_DEVICE: i32 = 100;
    cuda::driver().map_err(|error| match error {
        LoadError::Init(init) if init.code != NO_DEVICE => fault(init),
        LoadError::MissingSymbol(_) => {
            Fault::new(Verdict::Failed, error.to_string()).because(Cause::DriverTooOld)
        }
        _ => Fault::new(Verdict::Absent, error.to_string()),
    })
}

/// The allocation that holds `address`, if it is GPU memory.
pub fn allocation_at(driver: &cuda::Driver, address: u64) -> Option<Allocation> {
    match driver.classify(address) {
        Ok(Pointer::Gpu(allocation)) => Some(allocation),
        _ => None,
    }
}

/// The context in which to work on a buffer said to be GPU memory. `None` if it is pinned host
/// memory, which programs also pass as device pointers.
pub fn context_for(address: u64, len: usize) -> Result<Option<&'static Context>> {
    let failed =
        |why: String| Error::new(ErrorKind::Gpu, format!("cannot use a GPU buffer: {why}"));
    let invalid = |why: &str| {
        let text = format!("the GPU buffer of {len} bytes at {address:#x} {why}");
        Error::new(ErrorKind::InvalidBuffer, text)
    };
    let driver = driver().map_err(|fault| failed(fault.evidence))?;
    let classify = |address| driver.classify(address).map_err(|e| failed(e.to_string()));
    let end = address.checked_add(len as u64).ok_or_else(|| invalid("wraps around"))?;
    let first = match classify(address)? {
        Pointer::Gpu(allocation) => allocation,
        Pointer::Host if matches!(classify(end - 1)?, Pointer::Host) => return Ok(None),
        Pointer::Host => return Err(invalid("runs past the end of its pinned allocation")),
        Pointer::Unknown => {
            return Err(invalid("is not GPU memory: it is a host pointer, or has been freed"));
        }
    };
    // The range of virtual memory is its whole reservation, mapped or not.
    if end - first.base > first.len as u64
        || (!first.legacy_ipc && allocation_at(driver, end - 1).is_none())
    {
        return Err(invalid("runs past the end of its allocation"));
    }
    if first.ordinal > Site::MAX_GPU {
        return Err(invalid("is on a GPU whose ordinal is out of range"));
    }
    driver.context_of(&first).map(Some).map_err(|e| failed(e.to_string()))
}

/// A GPU's UUID as `nvidia-smi` writes it.
pub(crate) fn uuid_name(uuid: [u8; 16]) -> String {
    let hex = format!("{:032x}", u128::from_be_bytes(uuid));
    let groups = [0..8, 8..12, 12..16, 16..20, 20..32].map(|range| &hex[range]);
    format!("GPU-{}", groups.join("-"))
}
