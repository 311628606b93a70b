//! Owned GPU memory, and pinned host memory.

use std::ffi::c_void;
use std::os::fd::{FromRawFd, OwnedFd};

use super::abi::*;
use super::context::Context;
use super::error::{Error, Result};
use super::table::Table;
use super::vmm;
use crate::os::Descriptor;

/// GPU memory, freed on drop. Freeing waits for every stream.
#[derive(Debug)]
pub struct GpuMemory {
    context: &'static Context,
    address: u64,
    len: usize,
    /// The length of the mapping, for VMM memory.
    mapped: Option<usize>,
}

/// Host memory that stays page-locked, for every context, until this is dropped.
#[derive(Debug)]
pub struct Pinned {
    context: &'static Context,
    start: usize,
}

// The driver refuses to allocate 0 bytes, so an empty buffer gets 1.
impl Context {
    /// Allocates as `cudaMalloc` does. Only this kind can be exported.
    pub fn alloc(&'static self, len: usize) -> Result<GpuMemory> {
        let mut address = 0;
        // SAFETY: `address` is valid for the write.
        self.enter(|cuda| unsafe { cuda.cuMemAlloc_v2(&mut address, len.max(1)) })?;
        Ok(GpuMemory { context: self, address, len, mapped: None })
    }

    /// Allocates from the device's stream-ordered pool, as `cudaMallocAsync` does.
    pub fn alloc_pool(&'static self, len: usize) -> Result<GpuMemory> {
        let mut address = 0;
        self.complete(|stream| {
            // SAFETY: `address` is valid for the write, and the stream is live.
            self.enter(|cuda| unsafe {
                cuda.cuMemAllocAsync(&mut address, len.max(1), stream.handle)
            })
        })?;
        Ok(GpuMemory { context: self, address, len, mapped: None })
    }

    /// Allocates with the virtual memory management calls, as PyTorch's expandable segments do.
    pub fn alloc_vmm(&'static self, len: usize) -> Result<GpuMemory> {
        let device = self.driver().device(self.ordinal())?;
        let (address, mapped) = self.enter(|cuda| vmm::map(cuda, device, len.max(1)))?;
        Ok(GpuMemory { context: self, address, len, mapped: Some(mapped) })
    }

    /// Allocates managed memory.
    pub fn alloc_managed(&'static self, len: usize) -> Result<GpuMemory> {
        let mut address = 0;
        // SAFETY: `address` is valid for the write.
        self.enter(|cuda| unsafe {
            cuda.cuMemAllocManaged(&mut address, len.max(1), CU_MEM_ATTACH_GLOBAL)
        })?;
        Ok(GpuMemory { context: self, address, len, mapped: None })
    }

    /// A dma-buf of the pages that hold some GPU memory, and where in it the memory begins.
    pub fn dmabuf(&'static self, address: u64, len: usize) -> Result<(Descriptor, u64)> {
        let (page, mut file) = (rustix::param::page_size(), -1);
        let offset = address % page as u64;
        let (start, len) = (address - offset, (offset as usize + len).next_multiple_of(page));
        let (handle, kind) = ((&raw mut file).cast(), CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD);
        // SAFETY: `file` is valid for the write, and the driver checks the range.
        self.enter(|cuda| unsafe {
            cuda.cuMemGetHandleForAddressRange(handle, start, len, kind, 0)
        })?;
        // SAFETY: the driver has just opened it, and leaves it to its caller.
        Ok((unsafe { OwnedFd::from_raw_fd(file) }.into(), offset))
    }

    /// Page-locks host memory, so that copies to and from it are asynchronous.
    ///
    /// # Safety
    /// The range is writable, and stays mapped until the result is dropped.
    pub unsafe fn pin(&'static self, start: *mut u8, len: usize) -> Result<Pinned> {
        let flags = CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP;
        // SAFETY: the caller vouches for the range.
        self.enter(|cuda| unsafe { cuda.cuMemHostRegister_v2(start.cast(), len, flags) })?;
        Ok(Pinned { context: self, start: start as usize })
    }
}

impl GpuMemory {
    /// The device address of the first byte.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// The context that it was allocated in.
    pub fn context(&self) -> &'static Context {
        self.context
    }

    /// The size that was asked for, in bytes.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether the size is 0.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Copies `data` to `offset`, and waits for that copy alone. Out of bounds is error 1.
    pub fn write(&self, offset: usize, data: &[u8]) -> Result<()> {
        let to = self.address_of(offset, data.len())?;
        // SAFETY: both ranges are in bounds, and borrowed until the copy is complete.
        self.context.complete(|stream| unsafe { stream.copy(to, data.as_ptr() as u64, data.len()) })
    }

    /// Fills `into` from `offset`, and waits for that copy alone. Out of bounds is error 1.
    pub fn read(&self, offset: usize, into: &mut [u8]) -> Result<()> {
        let from = self.address_of(offset, into.len())?;
        // SAFETY: both ranges are in bounds, and borrowed until the copy is complete.
        self.context
            .complete(|stream| unsafe { stream.copy(into.as_mut_ptr() as u64, from, into.len()) })
    }

    fn address_of(&self, offset: usize, len: usize) -> Result<u64> {
        match offset.checked_add(len) {
            Some(end) if end <= self.len => Ok(self.address + offset as u64),
            _ => Err(Error::returned("the bounds check of a GPU copy", CUDA_ERROR_INVALID_VALUE)),
        }
    }
}

impl Drop for GpuMemory {
    fn drop(&mut self) {
        // SAFETY: the memory is ours and is not used again.
        self.context.release(|cuda| unsafe {
            match self.mapped {
                Some(mapped) => vmm::unmap(cuda, self.address, mapped),
                None => cuda.cuMemFree_v2(self.address),
            }
        });
    }
}

impl Pinned {
    /// Where kernels and streams find the first byte.
    pub fn device_address(&self) -> Result<u64> {
        let (mut address, start) = (0, self.start as *mut c_void);
        // SAFETY: `address` is valid for the write, and `pin` registered the start.
        let ask =
            |cuda: &Table| unsafe { cuda.cuMemHostGetDevicePointer_v2(&mut address, start, 0) };
        self.context.enter(ask)?;
        Ok(address)
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        // SAFETY: `pin` registered this address.
        self.context.release(|cuda| unsafe { cuda.cuMemHostUnregister(self.start as *mut c_void) });
    }
}
