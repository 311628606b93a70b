//! Virtual memory management: reserved addresses, and handles mapped into them.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_uint};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use crate::abi::*;
use crate::block::Block;
use crate::counters::Counter;
use crate::region::{self, Kind, Region};
use crate::{device, lock, script};

const GRANULARITY: usize = 2 << 20;
const READ_WRITE: c_uint = 3;

/// The length of each reservation, by address.
static RESERVATIONS: Mutex<BTreeMap<u64, usize>> = Mutex::new(BTreeMap::new());
/// The block of each handle, and its ordinal.
static HANDLES: Mutex<BTreeMap<u64, (Arc<Block>, c_int)>> = Mutex::new(BTreeMap::new());
static IDS: Counter = Counter::new();

fn granular(len: usize) -> Result {
    ensure(len > 0 && len.is_multiple_of(GRANULARITY), INVALID_VALUE)
}

fn gpu_at(location: Location) -> Result<usize> {
    ensure(location.kind == 1, INVALID_VALUE)?;
    device::gpu_of(location.id)
}

pub fn granularity(out: Out<usize>, properties: In<Properties>, _which: c_uint) -> Result {
    gpu_at(properties.at(0)?.location)?;
    out.set(GRANULARITY)
}

pub fn reserve(address: Out<u64>, len: usize, alignment: usize, _hint: u64, flags: u64) -> Result {
    granular(len)?;
    ensure(flags == 0 && alignment.count_ones() <= 1, INVALID_VALUE)?;
    let base = region::claim_addresses(len, alignment.max(GRANULARITY))?;
    lock(&RESERVATIONS).insert(base, len);
    address.set(base)
}

pub fn unreserve(address: u64, len: usize) -> Result {
    let mut reservations = lock(&RESERVATIONS);
    ensure(reservations.get(&address) == Some(&len), INVALID_VALUE)?;
    let mut granules = (address..address + len as u64).step_by(GRANULARITY);
    ensure(granules.all(|granule| region::find(granule).is_none()), INVALID_VALUE)?;
    reservations.remove(&address);
    region::return_addresses(address, len);
    Ok(())
}

pub fn create(handle: Out<u64>, len: usize, properties: In<Properties>, flags: u64) -> Result {
    let properties = properties.at(0)?;
    granular(len)?;
    ensure(flags == 0 && properties.kind == 1, INVALID_VALUE)?;
    ensure(properties.handle_types == 0, NOT_SUPPORTED)?;
    let block = Block::allocate(gpu_at(properties.location)?, len)?;
    let id = IDS.add();
    lock(&HANDLES).insert(id, (block, properties.location.id));
    handle.set(id)
}

pub fn release(handle: u64) -> Result {
    lock(&HANDLES).remove(&handle).map(drop).ok_or(INVALID_VALUE)
}

pub fn map(address: u64, len: usize, offset: usize, handle: u64, flags: u64) -> Result {
    let (block, ordinal) = lock(&HANDLES).get(&handle).cloned().ok_or(INVALID_VALUE)?;
    ensure(flags == 0 && address.is_multiple_of(GRANULARITY as u64), INVALID_VALUE)?;
    ensure(offset == 0 && len == block.len, NOT_SUPPORTED)?;
    let reservations = lock(&RESERVATIONS);
    let (&start, &reserved) = reservations.range(..=address).next_back().ok_or(INVALID_VALUE)?;
    let reservation = start..start + reserved as u64;
    ensure(address.saturating_add(len as u64) <= reservation.end, INVALID_VALUE)?;
    let kind = Kind::Vmm { reservation, access: AtomicU64::new(0) };
    region::insert(Region::of_device(kind, address, block, ordinal), INVALID_VALUE).map(drop)
}

/// The mappings that make up exactly this range.
fn mappings(address: u64, len: usize) -> Result<Vec<Arc<Region>>> {
    let regions = region::covering(address, len).ok_or(INVALID_VALUE)?;
    let whole = regions.iter().map(|region| region.len).sum::<usize>() == len;
    ensure(whole && matches!(regions[0].kind, Kind::Vmm { .. }), INVALID_VALUE)?;
    Ok(regions)
}

/// It does not wait for streams, so a pending copy then faults.
pub fn unmap(address: u64, len: usize) -> Result {
    mappings(address, len)?.iter().for_each(|region| region::remove(region));
    Ok(())
}

pub fn set_access(address: u64, len: usize, access: In<Access>, count: usize) -> Result {
    for region in mappings(address, len)? {
        let owner = device::gpu_of(region.ordinal)?;
        for at in 0..count {
            let Access { location, flags } = access.at(at)?;
            let gpu = gpu_at(location)?;
            ensure(flags == READ_WRITE, NOT_SUPPORTED)?;
            ensure(gpu == owner || script::get().are_peers(gpu, owner), INVALID_DEVICE)?;
            if let Kind::Vmm { access, .. } = &region.kind {
                access.fetch_or(1 << gpu, Ordering::SeqCst);
            }
        }
    }
    Ok(())
}
