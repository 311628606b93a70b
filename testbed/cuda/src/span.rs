//! A range of addresses that a stream works on.
//!
//! It is looked up when the work is enqueued, and must still be there when the work runs.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};

use crate::abi::*;
use crate::context::Context;
use crate::region::{self, Kind, Region};

pub struct Span {
    address: u64,
    pub len: usize,
    pub place: Place,
}

pub enum Place {
    Pageable,
    /// Pageable memory as it was during the call.
    Staged(Vec<u8>),
    Pinned(Weak<Region>),
    Gpu {
        regions: Vec<Weak<Region>>,
        gpu: usize,
        imported: bool,
    },
    /// A device address with nothing accessible behind it.
    Unmapped,
}

impl Span {
    /// A range that starts in an allocation must end in it.
    pub fn new(address: u64, len: usize) -> Result<Self> {
        ensure(address != 0, INVALID_VALUE)?;
        let place = match region::find(address) {
            None if region::in_arena(address) => Place::Unmapped,
            None => Place::Pageable,
            Some(_) => Place::of(&region::covering(address, len).ok_or(INVALID_VALUE)?),
        };
        Ok(Self { address, len, place })
    }

    pub fn gpu(&self) -> Option<usize> {
        match self.place {
            Place::Gpu { gpu, .. } => Some(gpu),
            _ => None,
        }
    }

    pub fn is_host(&self) -> bool {
        matches!(self.place, Place::Pageable | Place::Pinned(_))
    }

    pub fn is_mapped_from_other_than(&self, own: usize) -> bool {
        matches!(self.place, Place::Gpu { gpu, imported: true, .. } if gpu != own)
    }

    /// Keeps the memory alive until the result is dropped.
    pub fn hold(&self) -> Result<Held<'_>> {
        let regions = match &self.place {
            Place::Pageable | Place::Staged(_) => &[],
            Place::Pinned(region) => std::slice::from_ref(region),
            Place::Gpu { regions, .. } => regions.as_slice(),
            Place::Unmapped => return Err(ILLEGAL_ADDRESS),
        };
        let regions: Option<_> = regions.iter().map(Weak::upgrade).collect();
        Ok(Held { span: self, regions: regions.ok_or(ILLEGAL_ADDRESS)? })
    }

    /// Replaces pageable memory by a copy of it.
    pub fn stage(&mut self) {
        // SAFETY: the caller of cuMemcpyAsync vouches for pageable memory during the call.
        let bytes = unsafe { std::slice::from_raw_parts(self.address as *const u8, self.len) };
        self.place = Place::Staged(bytes.to_vec());
    }

    /// Whether a kernel or a stream of `context` can use the address. A copy needs no such access.
    pub fn is_within_reach_of(&self, context: &Context) -> bool {
        match &self.place {
            Place::Gpu { regions, .. } => {
                regions.iter().all(|r| r.upgrade().is_some_and(|r| r.is_within_reach_of(context)))
            }
            place => matches!(place, Place::Pinned(_)),
        }
    }
}

impl Place {
    fn of(regions: &[Arc<Region>]) -> Self {
        let forbidden = |region: &Arc<Region>| matches!(&region.kind, Kind::Vmm { access, .. } if access.load(Ordering::SeqCst) == 0);
        match &regions[0].block {
            None => Self::Pinned(Arc::downgrade(&regions[0])),
            Some(_) if regions.iter().any(forbidden) => Self::Unmapped,
            Some(block) => Self::Gpu {
                regions: regions.iter().map(Arc::downgrade).collect(),
                gpu: block.gpu,
                imported: matches!(regions[0].kind, Kind::Imported { .. }),
            },
        }
    }
}

pub struct Held<'a> {
    span: &'a Span,
    regions: Vec<Arc<Region>>,
}

impl Held<'_> {
    /// Where the byte at `offset` really is, and how many bytes of the span lie there in a row.
    pub fn run_at(&self, offset: usize) -> (*mut u8, usize) {
        let (address, left) = (self.span.address + offset as u64, self.span.len - offset);
        match (&self.span.place, self.regions.iter().find(|region| address < region.end())) {
            (Place::Staged(bytes), _) => (bytes[offset..].as_ptr().cast_mut(), left),
            (_, Some(region)) => {
                let in_region = (region.end() - address) as usize;
                (region.host_address(address) as *mut u8, left.min(in_region))
            }
            (_, None) => (address as *mut u8, left),
        }
    }
}
