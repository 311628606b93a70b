//! The bytes of one allocation, and the account of what each GPU has given out.
//!
//! As on the real driver, small `cuMemAlloc` allocations are cut from slabs, and it is the slab that
//! another process maps. So a mapping of a freed allocation shows whatever took its place.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, Weak};

use crate::abi::*;
use crate::context::Context;
use crate::pages::{Pages, Share};
use crate::script::MAX_GPUS;
use crate::{lock, script};

/// A slab holds what one context has in one aligned window of device addresses.
pub const SLAB_LEN: u64 = 2 << 20;
pub const LARGEST_IN_SLAB: usize = 1 << 20;

/// By context id and window. A slab goes with its last allocation.
static SLABS: Mutex<BTreeMap<(u64, u64), Weak<Pages>>> = Mutex::new(BTreeMap::new());
static USED: [AtomicUsize; MAX_GPUS] = [const { AtomicUsize::new(0) }; MAX_GPUS];
static LIVE: AtomicUsize = AtomicUsize::new(0);

pub struct Block {
    pub gpu: usize,
    pub pages: Arc<Pages>,
    pub offset: usize,
    pub len: usize,
    /// Whether this process allocated it.
    owned: bool,
}

/// The bytes allocated on `gpu` by this process.
pub fn used(gpu: usize) -> usize {
    USED[gpu].load(Ordering::SeqCst)
}

/// The number of blocks allocated by this process.
pub fn live() -> usize {
    LIVE.load(Ordering::SeqCst)
}

impl Block {
    /// A block with pages of its own.
    pub fn allocate(gpu: usize, len: usize) -> Result<Arc<Self>> {
        Self::charge(gpu, Arc::new(Pages::new(len)?), 0, len)
    }

    /// The block for a `cuMemAlloc` allocation at `address`.
    pub fn allocate_at(context: &Context, address: u64, len: usize) -> Result<Arc<Self>> {
        if len > LARGEST_IN_SLAB {
            return Self::allocate(context.gpu, len);
        }
        let mut slabs = lock(&SLABS);
        let known = slabs.entry((context.id, address / SLAB_LEN)).or_default();
        let slab =
            known.upgrade().map_or_else(|| Pages::new(SLAB_LEN as usize).map(Arc::new), Ok)?;
        *known = Arc::downgrade(&slab);
        Self::charge(context.gpu, slab, (address % SLAB_LEN) as usize, len)
    }

    fn charge(gpu: usize, pages: Arc<Pages>, offset: usize, len: usize) -> Result<Arc<Self>> {
        ensure(len > 0, INVALID_VALUE)?;
        let add = |used: usize| Some(used + len).filter(|sum| *sum <= script::get().memory);
        USED[gpu].fetch_update(Ordering::SeqCst, Ordering::SeqCst, add).or(Err(OUT_OF_MEMORY))?;
        LIVE.fetch_add(1, Ordering::SeqCst);
        pages.occupy(offset..offset + len);
        Ok(Arc::new(Self { gpu, pages, offset, len, owned: true }))
    }

    /// Another process's block, unless its pages have been freed.
    pub fn attach(share: Share, gpu: usize, offset: usize, len: usize) -> Option<Arc<Self>> {
        let pages = Arc::new(Pages::attach(share)?);
        let fits = len > 0 && offset.checked_add(len)? <= pages.len();
        fits.then(|| Arc::new(Self { gpu, pages, offset, len, owned: false }))
    }

    pub fn host_address(&self) -> usize {
        self.pages.host_address(self.offset)
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        if self.owned {
            USED[self.gpu].fetch_sub(self.len, Ordering::SeqCst);
            LIVE.fetch_sub(1, Ordering::SeqCst);
        }
    }
}
