//! The unified address space: every range that the driver knows.
//!
//! Device addresses come from an arena that is mapped `PROT_NONE`, so the host faults on them.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, Mutex};

use crate::abi::*;
use crate::block::{Block, LARGEST_IN_SLAB, SLAB_LEN};
use crate::context::Context;
use crate::counters::Counter;
use crate::lock;
use crate::pages::{self, Pages};

const ARENA_LEN: usize = 1 << 40;
/// Allocations are packed this closely, so an overrun lands in a neighbour.
const ALIGNMENT: usize = 512;

static ARENA: LazyLock<Range<u64>> = LazyLock::new(|| {
    let start =
        pages::map_anonymous(ARENA_LEN, libc::PROT_NONE).expect("1 TiB of addresses") as u64;
    start..start + ARENA_LEN as u64
});
/// The start and end of each unused stretch of the arena.
static HOLES: LazyLock<Mutex<BTreeMap<u64, u64>>> =
    LazyLock::new(|| Mutex::new([(ARENA.start, ARENA.end)].into()));
static REGIONS: Mutex<BTreeMap<u64, Arc<Region>>> = Mutex::new(BTreeMap::new());
static IDS: Counter = Counter::new();

pub struct Region {
    pub base: u64,
    pub len: usize,
    pub id: u64,
    pub ordinal: c_int,
    /// `None` for pool and VMM memory.
    pub context: Option<Arc<Context>>,
    /// `None` for pinned memory, which lies at its own address.
    pub block: Option<Arc<Block>>,
    pub kind: Kind,
}

pub enum Kind {
    Plain,
    Pool,
    /// Its address is that of its block, so the host can use it.
    Managed,
    Vmm {
        reservation: Range<u64>,
        /// A bit for each GPU that has been given access.
        access: AtomicU64,
    },
    Imported {
        token: u64,
        opens: AtomicUsize,
    },
    Pinned {
        /// `None` for memory that the caller registered.
        pages: Option<Pages>,
    },
}

impl Region {
    /// A region that belongs to `context`.
    pub fn new(kind: Kind, base: u64, block: Arc<Block>, context: Arc<Context>) -> Self {
        let (len, block) = (block.len, Some(block));
        Self { kind, block, ..Self::pinned(base, len, context) }
    }

    /// A region that belongs to a device.
    pub fn of_device(kind: Kind, base: u64, block: Arc<Block>, ordinal: c_int) -> Self {
        Self {
            base,
            len: block.len,
            id: IDS.add(),
            ordinal,
            context: None,
            block: Some(block),
            kind,
        }
    }

    pub fn pinned(base: u64, len: usize, context: Arc<Context>) -> Self {
        let (id, ordinal, kind) = (IDS.add(), context.ordinal, Kind::Pinned { pages: None });
        Self { base, len, id, ordinal, context: Some(context), block: None, kind }
    }

    pub fn end(&self) -> u64 {
        self.base + self.len as u64
    }

    pub fn context_id(&self) -> Option<u64> {
        self.context.as_ref().map(|context| context.id)
    }

    /// Whether a kernel or a stream of `context` can use the region's addresses.
    pub fn is_within_reach_of(&self, context: &Context) -> bool {
        match &self.kind {
            Kind::Pinned { .. } | Kind::Managed => true,
            Kind::Vmm { access, .. } => access.load(Ordering::SeqCst) >> context.gpu & 1 == 1,
            Kind::Pool => self.ordinal == context.ordinal,
            Kind::Imported { .. } => self.context_id() == Some(context.id),
            Kind::Plain => {
                self.ordinal == context.ordinal
                    || self.context_id().is_some_and(|owner| context.has_enabled(owner))
            }
        }
    }

    /// Where the byte at `address` really is. Use it within [`pages::settled`].
    pub fn host_address(&self, address: u64) -> usize {
        let start = self.block.as_ref().map_or(self.base as usize, |block| block.host_address());
        start + (address - self.base) as usize
    }
}

pub fn in_arena(address: u64) -> bool {
    ARENA.contains(&address)
}

/// Takes the lowest addresses that fit, so a freed address comes back at once. A range
/// that is small enough for a slab lies within one.
pub fn claim_addresses(len: usize, alignment: usize) -> Result<u64> {
    let len = len.checked_next_multiple_of(ALIGNMENT).ok_or(OUT_OF_MEMORY)? as u64;
    let mut holes = lock(&HOLES);
    let fit = |(&start, &end): (&u64, &u64)| {
        let mut base = start.checked_next_multiple_of(alignment.max(ALIGNMENT) as u64)?;
        if len <= LARGEST_IN_SLAB as u64 && base % SLAB_LEN + len > SLAB_LEN {
            base = base.next_multiple_of(SLAB_LEN);
        }
        (end.checked_sub(base)? >= len).then_some((start, base, end))
    };
    let (start, base, end) = holes.iter().find_map(fit).ok_or(OUT_OF_MEMORY)?;
    holes.remove(&start);
    holes.extend([(start, base), (base + len, end)].into_iter().filter(|(from, to)| from < to));
    Ok(base)
}

pub fn return_addresses(base: u64, len: usize) {
    let mut holes = lock(&HOLES);
    let end = base + len.next_multiple_of(ALIGNMENT) as u64;
    let end = holes.remove(&end).unwrap_or(end);
    let before = holes.range(..base).next_back().filter(|(_, hole_end)| **hole_end == base);
    let start = before.map_or(base, |(start, _)| *start);
    holes.insert(start, end);
}

/// Adds a region, and returns its address. Fails with `on_overlap` if any of its bytes is taken.
pub fn insert(region: Region, on_overlap: Code) -> Result<u64> {
    let mut regions = lock(&REGIONS);
    let before = regions.range(..region.end()).next_back();
    ensure(before.is_none_or(|(_, other)| other.end() <= region.base), on_overlap)?;
    let base = region.base;
    regions.insert(base, Arc::new(region));
    Ok(base)
}

/// Removes a region, unless another thread has.
pub fn remove(region: &Region) {
    let mut regions = lock(&REGIONS);
    if regions.get(&region.base).is_some_and(|known| known.id == region.id) {
        regions.remove(&region.base);
        if matches!(region.kind, Kind::Plain | Kind::Pool | Kind::Imported { .. }) {
            return_addresses(region.base, region.len);
        }
    }
}

/// The region that contains `address`.
pub fn find(address: u64) -> Option<Arc<Region>> {
    let regions = lock(&REGIONS);
    let (_, region) = regions.range(..=address).next_back()?;
    (address < region.end()).then(|| region.clone())
}

pub fn select(wanted: impl Fn(&Region) -> bool) -> Vec<Arc<Region>> {
    lock(&REGIONS).values().filter(|region| wanted(region)).cloned().collect()
}

/// The regions that hold a range without a gap: one, or several mappings of one VMM reservation.
pub fn covering(address: u64, len: usize) -> Option<Vec<Arc<Region>>> {
    let end = address.checked_add(len as u64)?;
    let mut regions = vec![find(address)?];
    while let Some(last) = regions.last().filter(|last| last.end() < end) {
        match &last.kind {
            Kind::Vmm { reservation, .. } if end <= reservation.end => {
                regions.push(find(last.end())?)
            }
            _ => return None,
        }
    }
    Some(regions)
}
