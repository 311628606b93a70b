//! The host memory that a pair stages through, pinned on first need.

use std::sync::{Mutex, PoisonError};

use byway_sys::cuda::{Context, Pinned};
use byway_sys::os::Mapping;

use crate::paths::Side;
use crate::paths::kit::relay::Slots;
use crate::region::Region;

const SLOTS: usize = 4;
const MIN_CHUNK: usize = 256 << 10;
const MAX_CHUNK: usize = 2 << 20;
/// The bytes of one direction's ring.
pub(crate) const RING_LEN: usize = SLOTS * MAX_CHUNK;

pub(super) struct Rings {
    /// Declared first, so that the rings are unpinned before they are unmapped.
    pinned: Mutex<Option<(&'static Context, Vec<Pinned>)>>,
    inbound: Mapping,
    outbound: Mapping,
}

impl Rings {
    pub(super) fn new(inbound: Mapping, outbound: Mapping) -> Self {
        Self { pinned: Mutex::default(), inbound, outbound }
    }

    /// Pins both rings for every context. If the driver refuses, it copies through a buffer of its
    /// own, which is slower and just as right.
    pub(super) fn pin(&self, context: &'static Context) {
        let mut pinned = self.pinned.lock().unwrap_or_else(PoisonError::into_inner);
        pinned.get_or_insert_with(|| {
            // SAFETY: `self` keeps the pages mapped for longer than their registration.
            let pin = |ring: &Mapping| unsafe { context.pin(ring.as_ptr(), ring.size()) }.ok();
            (context, [&self.inbound, &self.outbound].into_iter().filter_map(pin).collect())
        });
    }

    /// The slots for `side` of a move of `len` bytes. Both ranks work out the same.
    pub(super) fn slots(&self, side: Side, len: usize) -> Slots {
        let ring = if side == Side::Sender { &self.outbound } else { &self.inbound };
        // SAFETY: the mover that owns these rings outlives its relays, and the relay's protocol
        // gives each slot to one rank at a time.
        let memory = unsafe { Region::new(ring.as_ptr() as u64, ring.size(), None) };
        let chunk = (len / (2 * SLOTS)).next_power_of_two().clamp(MIN_CHUNK, MAX_CHUNK);
        Slots { memory, count: SLOTS, chunk }
    }
}

impl Drop for Rings {
    fn drop(&mut self) {
        // Behind a stuck copy the registration is leaked, so these addresses must never be reused.
        let pinned = self.pinned.get_mut().unwrap_or_else(PoisonError::into_inner);
        if pinned.as_ref().is_some_and(|(context, _)| context.is_wedged()) {
            std::mem::forget((self.inbound.clone(), self.outbound.clone()));
        }
    }
}
