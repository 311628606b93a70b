//! The memory that streams and the host both use, and that only kernels use.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use byway_proto::route::Fault;
use byway_sys::cuda::{Context, GpuMemory, Pinned};
use byway_sys::os::Mapping;

use crate::gpu;
use crate::paths::os_fault;
use crate::region::Region;

/// Pinned ranges begin at multiples of this, which any page size divides.
pub(crate) const ALIGNMENT: usize = 64 << 10;

/// Pinned host memory. Dropping it waits for every stream.
pub(crate) struct Page {
    /// Declared first, so that the memory is unpinned before it is unmapped.
    _pinned: Pinned,
    context: &'static Context,
    mapping: Mapping,
    address: u64,
}

impl Page {
    pub(crate) fn private(context: &'static Context, len: usize) -> Result<Self, Fault> {
        let len = len.next_multiple_of(ALIGNMENT);
        Self::pin(context, &Mapping::private(len).map_err(os_fault)?, 0..len)
    }

    pub(super) fn pin(
        context: &'static Context,
        whole: &Mapping,
        range: Range<usize>,
    ) -> Result<Self, Fault> {
        let mapping = whole.part(range.start, range.len());
        // SAFETY: the result keeps the pages mapped for longer than their registration.
        let pinned =
            unsafe { context.pin(mapping.as_ptr(), mapping.size()) }.map_err(gpu::fault)?;
        let address = pinned.device_address().map_err(gpu::fault)?;
        Ok(Self { _pinned: pinned, context, mapping, address })
    }

    /// Where a stream finds the byte at `offset`.
    pub(crate) fn address(&self, offset: usize) -> u64 {
        self.address + offset as u64
    }

    pub(crate) fn mapping(&self) -> &Mapping {
        &self.mapping
    }

    pub(crate) fn word(&self, offset: usize) -> &AtomicU64 {
        self.mapping.word(offset)
    }

    pub(crate) fn get(&self, offset: usize) -> u64 {
        self.word(offset).load(SeqCst)
    }

    pub(crate) fn set(&self, offset: usize, value: u64) {
        self.word(offset).store(value, SeqCst);
    }

    /// The lower half of a flag or a mark.
    pub(super) fn flag(&self, offset: usize) -> u32 {
        self.mapping.half(offset).load(SeqCst)
    }

    pub(super) fn set_flag(&self, offset: usize, value: u32) {
        self.mapping.half(offset).store(value, SeqCst);
    }

    /// Ends every wait for a flag, now and from now on.
    pub(super) fn release(&self, flag: usize) {
        self.set_flag(flag + 4, 1);
    }

    /// Whether a mark has been made anew since the last call.
    pub(super) fn is_fresh(&self, mark: usize) -> bool {
        let fresh = self.flag(mark + 4) != 0;
        if fresh {
            self.set_flag(mark + 4, 0);
        }
        fresh
    }

    /// # Safety
    /// The page outlives the region's use, and meanwhile no stream uses those bytes.
    pub(super) unsafe fn lend(&self, offset: usize, len: usize) -> Region {
        let part = self.mapping.part(offset, len);
        // SAFETY: the caller's promise.
        unsafe { Region::new(part.as_ptr() as u64, len, None) }
    }
}

impl Drop for Page {
    fn drop(&mut self) {
        // Behind a stuck copy the registration is leaked, so these addresses must never be reused.
        if self.context.is_wedged() {
            std::mem::forget(self.mapping.clone());
        }
    }
}

/// Memory for this rank's kernels: the GPU's own, unless that is full.
pub(super) enum Store {
    Gpu(GpuMemory),
    Host(Page),
}

impl Store {
    pub(super) fn new(context: &'static Context, len: usize) -> Result<Self, Fault> {
        context.alloc(len).map(Self::Gpu).or_else(|_| Page::private(context, len).map(Self::Host))
    }

    pub(super) fn zeroed(context: &'static Context, len: usize) -> Result<Self, Fault> {
        let store = Self::new(context, len)?;
        if let Self::Gpu(memory) = &store {
            memory.write(0, &vec![0; len]).map_err(gpu::fault)?;
        }
        Ok(store)
    }

    pub(super) fn address(&self) -> u64 {
        match self {
            Self::Gpu(memory) => memory.address(),
            Self::Host(page) => page.address(0),
        }
    }
}
