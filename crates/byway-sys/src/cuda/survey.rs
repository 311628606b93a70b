//! What only a survey of the machine asks of the driver. None of it creates a context.

use std::ffi::{c_int, c_uint};

use super::abi::*;
use super::driver::Driver;
use super::error::Result;

const HANDLE_TYPE_POSIX_FILE_DESCRIPTOR: c_uint = 1;
/// CUDA 12.2 added it, so the headers that the rest is checked against lack it.
const LOCATION_TYPE_HOST_NUMA: c_uint = 3;

impl Driver {
    /// The newest CUDA that the driver supports, such as 12040 for 12.4.
    pub fn version(&self) -> Result<u32> {
        let mut version = 0;
        // SAFETY: `version` is valid for the write.
        unsafe { self.table.cuDriverGetVersion(&mut version) }?;
        Ok(version as u32)
    }

    /// Makes shareable host memory on a NUMA node by the virtual memory calls, and frees it.
    pub fn try_host_memory(&self, node: c_int) -> Result<()> {
        let properties = CUmemAllocationProp {
            r#type: CU_MEM_ALLOCATION_TYPE_PINNED,
            requestedHandleTypes: HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
            location: CUmemLocation { r#type: LOCATION_TYPE_HOST_NUMA, id: node },
            win32HandleMetaData: std::ptr::null_mut(),
            allocFlags: AllocFlags::default(),
        };
        let (mut len, mut handle, minimum) = (0, 0, CU_MEM_ALLOC_GRANULARITY_MINIMUM);
        // SAFETY: every pointer is to a local, and the handle that is released has just been made.
        unsafe {
            self.table.cuMemGetAllocationGranularity(&mut len, &properties, minimum)?;
            self.table.cuMemCreate(&mut handle, len, &properties, 0)?;
            self.table.cuMemRelease(handle)
        }
    }
}
