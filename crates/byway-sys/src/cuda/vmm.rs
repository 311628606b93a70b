//! Allocation by the virtual memory management calls: reserve, create, map, grant access.

use super::abi::*;
use super::error::{Error, Result};
use super::table::Table;

/// Maps at least `len` new bytes on `device`. Returns their address and length.
pub fn map(cuda: &Table, device: CUdevice, len: usize) -> Result<(u64, usize)> {
    let location = CUmemLocation { r#type: CU_MEM_LOCATION_TYPE_DEVICE, id: device };
    let properties = CUmemAllocationProp {
        r#type: CU_MEM_ALLOCATION_TYPE_PINNED,
        requestedHandleTypes: CU_MEM_HANDLE_TYPE_NONE,
        location,
        win32HandleMetaData: std::ptr::null_mut(),
        allocFlags: AllocFlags::default(),
    };
    let access = CUmemAccessDesc { location, flags: CU_MEM_ACCESS_FLAGS_PROT_READWRITE };
    let (mut granularity, mut handle, mut address) = (0, 0, 0);

    // SAFETY: every pointer is to a local, and each step uses or undoes what an earlier one made.
    unsafe {
        let minimum = CU_MEM_ALLOC_GRANULARITY_MINIMUM;
        cuda.cuMemGetAllocationGranularity(&mut granularity, &properties, minimum)?;
        let len = len
            .checked_next_multiple_of(granularity)
            .ok_or(Error::returned("cuMemCreate", CUDA_ERROR_OUT_OF_MEMORY))?;
        cuda.cuMemCreate(&mut handle, len, &properties, 0)?;
        let mapped = cuda.cuMemAddressReserve(&mut address, len, 0, 0, 0).and_then(|()| {
            cuda.cuMemMap(address, len, 0, handle, 0).inspect_err(|_| {
                let _ = cuda.cuMemAddressFree(address, len);
            })
        });
        // From here on only the mapping keeps the memory alive.
        let released = cuda.cuMemRelease(handle);
        mapped?;
        released.and_then(|()| cuda.cuMemSetAccess(address, len, &access, 1)).inspect_err(
            |_| {
                let _ = unmap(cuda, address, len);
            },
        )?;
        Ok((address, len))
    }
}

/// # Safety
/// The range came from [`map`], and nothing uses it any more.
pub unsafe fn unmap(cuda: &Table, address: u64, len: usize) -> Result<()> {
    // SAFETY: the caller vouches for the range.
    unsafe {
        cuda.cuMemUnmap(address, len)?;
        cuda.cuMemAddressFree(address, len)
    }
}
