//! The host memory that a pair stages through, pinned on first need.

use byway_proto::frame::Side;
use byway_sys::os::Mapping;

use crate::memory::{CopyQueue, PinnedMemory, Region, Task};
use crate::paths::kit::relay::Slots;
use crate::paths::segment::STAGING_LEN;

pub(super) const SLOTS: usize = 4;
const MIN_CHUNK: usize = 256 << 10;

pub(super) struct Rings {
    /// By `Side`.
    rings: [Mapping; 2],
    copies: CopyQueue,
    pinned: Option<Task<[Option<PinnedMemory>; 2]>>,
}

impl Rings {
    pub(super) fn new(rings: [Mapping; 2], copies: &CopyQueue) -> Self {
        Self { rings, copies: copies.clone(), pinned: None }
    }

    /// The slots for `side` of a part. Both ranks work out the same.
    pub(super) fn slots(&mut self, side: Side, part: Region) -> Slots {
        if let Some(context) = part.gpu().filter(|_| self.pinned.is_none()) {
            // If the driver refuses, it copies through a buffer of its own, which is slower and as right.
            let pin = move |ring: Mapping| PinnedMemory::pin(context, &ring, 0..ring.size()).ok();
            let rings = self.rings.clone();
            self.pinned = Some(self.copies.call(move || rings.map(pin)));
        }
        let ring = &self.rings[side as usize];
        // SAFETY: the mover that owns these rings outlives its relays, and the relay's protocol
        // gives each slot to one rank at a time.
        let memory = unsafe { Region::new(ring.as_ptr() as u64, ring.size(), None) };
        let chunk = (part.len() / (2 * SLOTS)).next_power_of_two();
        Slots { memory, count: SLOTS, chunk: chunk.clamp(MIN_CHUNK, STAGING_LEN / SLOTS) }
    }
}
