//! The multiplier of a pre-multiplied sum.

use byway_engine::collective::{Call, Multiplier};
use byway_sys::cuda;

use crate::device::{COLLECTIVES, Device, MULTIPLIER};
use crate::kernels::Enqueuer;

/// Copies a multiplier that is in GPU memory to the status page, and to where other ranks look for it.
pub(super) fn fetch(
    device: &Device,
    out: &mut Enqueuer,
    call: &Call,
    record: Option<u64>,
) -> cuda::Result<()> {
    let Some(Multiplier::At(from)) = call.multiplier else { return Ok(()) };
    let mut step = device.step(COLLECTIVES);
    for to in record.into_iter().chain([device.status().address(MULTIPLIER)]) {
        step.add_copy(to, from, call.signature.element.size());
    }
    out.step(&step)
}

/// A call's multiplier, as the steps after [`fetch`] find it.
pub(super) fn fetched(device: &Device, call: &Call) -> Option<Multiplier> {
    call.multiplier.map(|it| match it {
        Multiplier::At(_) => Multiplier::At(device.status().address(MULTIPLIER)),
        bits => bits,
    })
}
