//! Wakes the streams that wait between the launches of a batch on a shared GPU. `batch.cuh` has the protocol.

use super::pair::{MARK, Pair, Pairs, Purpose};
use crate::device::{self, Device};

/// Whether a pair's batches may wait at doorbells.
pub(super) fn are_used_by(pair: &Pair) -> bool {
    pair.purpose() == Purpose::Messages && pair.connection().shares_gpu()
}

/// Returns whether it rang any. A batch's marks hold its sequence, and a step's marks less than any such.
pub(super) fn ring(device: &Device, pairs: &Pairs) -> bool {
    let mut has_rung = false;
    for (pair, sends, slot) in pairs.slots() {
        let (page, flag) = (pair.page(), pair.awaited(sends, slot));
        let sequence = page.flag(flag + MARK) as usize;
        if (device::messages(0, false)..device.sequences()).contains(&sequence)
            && page.flag(flag) != 0
        {
            has_rung |= device.status().flag(device::doorbell(sequence)) == 0;
            device.status().set_flag(device::doorbell(sequence), 1);
        }
    }
    has_rung
}

/// After a failure: no stream waits at one again.
pub(super) fn release(device: &Device) {
    (0..device.sequences()).for_each(|it| device.status().release(device::doorbell(it)));
}
