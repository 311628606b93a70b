//! Copies, and the faults that strike them.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use crate::abi::*;
use crate::span::{Place, Span};
use crate::{capture, counters, gate, hold, pages, script, stream};

/// Every copy and kernel starts late, so that a caller who does not wait for it sees stale data.
pub const DELAY: Duration = Duration::from_micros(30);
pub const PEER_DELAY: Duration = Duration::from_micros(400);
/// A larger copy from pageable memory waits for the stream before it returns.
const STAGING_LEN: usize = 64 << 10;

pub fn enqueue(to: u64, from: u64, len: usize, stream: Handle) -> Result {
    let stream = stream::for_work(stream)?;
    if len == 0 {
        return Ok(());
    }
    let (to, mut from) = (Span::new(to, len)?, Span::new(from, len)?);
    let own = stream.context().gpu;
    let between_gpus = to.gpu().zip(from.gpu()).is_some_and(|(to, from)| to != from)
        || to.is_mapped_from_other_than(own)
        || from.is_mapped_from_other_than(own);
    let synchronous = matches!(to.place, Place::Pageable) || to.is_host() && from.is_host();
    let staged = !synchronous && matches!(from.place, Place::Pageable);
    if synchronous || staged {
        capture::forbid_on(&stream)?;
    }
    if staged {
        if len > STAGING_LEN {
            let _shut = gate::REGISTERING.shut();
            stream.mark().wait()?;
        }
        from.stage();
    }
    let work = Arc::new(move || run(&to, &from, between_gpus));
    if !synchronous {
        return stream.submit(work);
    }
    let mark = stream.enqueue(work)?;
    let _shut = gate::REGISTERING.shut();
    mark.wait()
}

/// One side of a `CUDA_MEMCPY2D`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Side {
    x: u64,
    y: u64,
    memory_type: u32,
    _host: u64,
    address: u64,
    _array: u64,
    pitch: u64,
}

/// A `CUDA_MEMCPY2D`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Rows {
    from: Side,
    to: Side,
    len: usize,
    count: u64,
}

/// Only unified addresses are served.
pub fn enqueue_rows(rows: In<Rows>, stream: Handle) -> Result {
    let Rows { from, to, len, count } = rows.at(0)?;
    let is_sound =
        |side: Side| side.memory_type == 4 && (len as u64..1 << 31).contains(&side.pitch);
    ensure(is_sound(from) && is_sound(to), INVALID_VALUE)?;
    let at = |side: Side, row| side.address + (side.y + row) * side.pitch + side.x;
    (0..count).try_for_each(|row| enqueue(at(to, row), at(from, row), len, stream))
}

fn run(to: &Span, from: &Span, between_gpus: bool) -> Result {
    hold::pass();
    let script = script::get();
    let mut corrupt_at = None;
    if between_gpus {
        counters::PEER_COPIES.add();
        if script.peer_copies_hang {
            hold::for_ever();
        }
        let limit = script.peer_corrupt_above.filter(|limit| to.len > *limit);
        corrupt_at = limit.map(|limit| limit.midpoint(to.len));
    }
    thread::sleep(if between_gpus { PEER_DELAY + script.peer_copy_delay } else { DELAY });

    let (len, to, from) = (to.len, to.hold()?, from.hold()?);
    pages::settled(|| {
        let mut done = 0;
        while done < len {
            let ((target, room), (source, available)) = (to.run_at(done), from.run_at(done));
            let step = room.min(available);
            // SAFETY: known memory is held and in bounds. A caller with pageable memory is waiting.
            unsafe { target.copy_from(source, step) };
            done += step;
        }
        if let Some(offset) = corrupt_at {
            counters::CORRUPTED_COPIES.add();
            // SAFETY: the offset is within what was just written.
            unsafe { *to.run_at(offset).0 ^= 0x5a };
        }
    });
    Ok(())
}
