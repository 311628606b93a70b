//! The work that a stream can do: copies, and waiting for or writing a flag.
//!
//! A range is looked up when the work is enqueued, and must still be there when the work runs.

use std::ffi::c_uint;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use crate::abi::*;
use crate::region::{self, Kind, Region};
use crate::{counters, hold, pages, script, stream};

/// Every copy starts late, so that a caller who does not wait for it sees stale data.
const DELAY: Duration = Duration::from_micros(30);
const PEER_DELAY: Duration = Duration::from_micros(400);
/// A larger copy from pageable memory waits for the stream before it returns.
const STAGING_LEN: usize = 64 << 10;
const LONGEST_POLL: Duration = Duration::from_millis(4);

/// One end of a copy.
struct Span {
    address: u64,
    len: usize,
    place: Place,
}

enum Place {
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
    fn new(address: u64, len: usize) -> Result<Self> {
        ensure(address != 0, INVALID_VALUE)?;
        let place = match region::find(address) {
            None if region::in_arena(address) => Place::Unmapped,
            None => Place::Pageable,
            Some(_) => Place::of(&region::covering(address, len).ok_or(INVALID_VALUE)?),
        };
        Ok(Self { address, len, place })
    }

    fn gpu(&self) -> Option<usize> {
        match self.place {
            Place::Gpu { gpu, .. } => Some(gpu),
            _ => None,
        }
    }

    fn is_host(&self) -> bool {
        matches!(self.place, Place::Pageable | Place::Pinned(_))
    }

    fn is_mapped_from_other_than(&self, own: usize) -> bool {
        matches!(self.place, Place::Gpu { gpu, imported: true, .. } if gpu != own)
    }

    /// Keeps the memory alive until the result is dropped.
    fn hold(&self) -> Result<Held<'_>> {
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
    fn stage(&mut self) {
        // SAFETY: the caller of cuMemcpyAsync vouches for pageable memory during the call.
        let bytes = unsafe { std::slice::from_raw_parts(self.address as *const u8, self.len) };
        self.place = Place::Staged(bytes.to_vec());
    }

    fn with_flag<T>(&self, access: impl FnOnce(&AtomicU32) -> T) -> Result<T> {
        let held = self.hold()?;
        Ok(pages::settled(|| {
            // SAFETY: `flag` checked the alignment and the 4 bytes, and the memory is held.
            access(unsafe { AtomicU32::from_ptr(held.run_at(0).0.cast()) })
        }))
    }
}

impl Place {
    fn of(regions: &[Arc<Region>]) -> Self {
        let forbidden = |region: &Arc<Region>| matches!(&region.kind, Kind::Vmm { accessible, .. } if !accessible.load(Ordering::SeqCst));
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

struct Held<'a> {
    span: &'a Span,
    regions: Vec<Arc<Region>>,
}

impl Held<'_> {
    /// Where the byte at `offset` really is, and how many bytes of the span lie there in a row.
    fn run_at(&self, offset: usize) -> (*mut u8, usize) {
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

pub fn enqueue(to: u64, from: u64, len: usize, stream: Handle) -> Result {
    let queue = stream::for_work(stream)?;
    if len == 0 {
        return Ok(());
    }
    let (to, mut from) = (Span::new(to, len)?, Span::new(from, len)?);
    let own = queue.context.gpu;
    let between_gpus = to.gpu().zip(from.gpu()).is_some_and(|(to, from)| to != from)
        || to.is_mapped_from_other_than(own)
        || from.is_mapped_from_other_than(own);
    let synchronous = matches!(to.place, Place::Pageable) || to.is_host() && from.is_host();
    if !synchronous && matches!(from.place, Place::Pageable) {
        if len > STAGING_LEN {
            queue.mark().wait()?;
        }
        from.stage();
    }
    let mark = stream::submit(&queue, Box::new(move || run(&to, &from, between_gpus)))?;
    if synchronous { mark.wait() } else { Ok(()) }
}

fn run(to: &Span, from: &Span, between_gpus: bool) -> Result {
    hold::pass();
    let script = script::get();
    let mut corrupt_at = None;
    if between_gpus {
        counters::PEER_COPIES.add();
        if script.peer_copies_hang {
            counters::STUCK_COPIES.add();
            loop {
                thread::park();
            }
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

fn flag(address: u64) -> Result<Span> {
    let span = Span::new(address, size_of::<u32>())?;
    let known = matches!(span.place, Place::Pinned(_) | Place::Gpu { .. });
    ensure(known && address.is_multiple_of(4), INVALID_VALUE)?;
    Ok(span)
}

pub fn write_value(stream: Handle, address: u64, value: u32, flags: c_uint) -> Result {
    let (queue, flag) = (stream::for_work(stream)?, flag(address)?);
    ensure(flags <= 1, INVALID_VALUE)?;
    let write = move || flag.with_flag(|flag| flag.store(value, Ordering::Release));
    stream::submit(&queue, Box::new(write)).map(drop)
}

pub fn wait_value(stream: Handle, address: u64, value: u32, flags: c_uint) -> Result {
    let (queue, flag) = (stream::for_work(stream)?, flag(address)?);
    let satisfied: fn(u32, u32) -> bool = match flags {
        0 => |seen, value| seen.wrapping_sub(value).cast_signed() >= 0,
        1 => |seen, value| seen == value,
        2 => |seen, value| seen & value != 0,
        3 => |seen, value| !(seen | value) != 0,
        _ => return Err(INVALID_VALUE),
    };
    let wait = move || {
        // A plain write from the host or another process must release it, so it can only poll.
        let mut pause = DELAY;
        while !satisfied(flag.with_flag(|flag| flag.load(Ordering::Acquire))?, value) {
            thread::sleep(pause);
            pause = LONGEST_POLL.min(pause * 2);
        }
        Ok(())
    };
    stream::submit(&queue, Box::new(wait)).map(drop)
}
