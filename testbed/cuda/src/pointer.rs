//! `cuPointerGetAttributes`.

use std::ffi::{c_int, c_uint};

use crate::abi::*;
use crate::region::{self, Kind, Region};

const NO_ORDINAL: c_int = -2;

#[derive(Default)]
struct Attributes {
    context: Handle,
    memory_type: c_uint,
    id: u64,
    managed: bool,
    ordinal: c_int,
    legacy_ipc: bool,
    base: u64,
    len: usize,
}

impl Attributes {
    fn of(region: &Region) -> Self {
        let range = match &region.kind {
            Kind::Vmm { reservation, .. } => reservation.clone(),
            _ => region.base..region.end(),
        };
        Self {
            context: region.context.as_ref().map_or(0, |context| context.handle),
            memory_type: if matches!(region.kind, Kind::Pinned { .. }) { 1 } else { 2 },
            id: region.id,
            managed: matches!(region.kind, Kind::Managed),
            ordinal: region.ordinal,
            legacy_ipc: matches!(region.kind, Kind::Plain),
            base: range.start,
            len: (range.end - range.start) as usize,
        }
    }

    fn write(&self, attribute: c_uint, value: Out<u8>) -> Result {
        match attribute {
            1 => value.set_all(&self.context.to_ne_bytes()),
            2 => value.set_all(&self.memory_type.to_ne_bytes()),
            7 => value.set_all(&self.id.to_ne_bytes()),
            8 => value.set_all(&c_uint::from(self.managed).to_ne_bytes()),
            9 => value.set_all(&self.ordinal.to_ne_bytes()),
            10 => value.set(self.legacy_ipc.into()),
            11 => value.set_all(&self.base.to_ne_bytes()),
            12 => value.set_all(&self.len.to_ne_bytes()),
            _ => Err(NOT_SUPPORTED),
        }
    }
}

/// An unknown address is no error: it gets null values.
pub fn attributes(count: c_uint, names: In<c_uint>, values: In<Out<u8>>, address: u64) -> Result {
    let unknown = Attributes { ordinal: NO_ORDINAL, ..Attributes::default() };
    let attributes = region::find(address).map_or(unknown, |region| Attributes::of(&region));
    (0..count as usize).try_for_each(|at| attributes.write(names.at(at)?, values.at(at)?))
}
