//! Stream memory operations: waiting for a word, and writing one.

use std::ffi::c_uint;
use std::mem::MaybeUninit;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use crate::abi::*;
use crate::context::Context;
use crate::queue::Poll;
use crate::span::{Place, Span};
use crate::{pages, stream};

const WAIT_32: c_uint = 1;
const WRITE_32: c_uint = 2;
const WAIT_64: c_uint = 4;
const WRITE_64: c_uint = 5;
const BATCH_LIMIT: c_uint = 256;

/// `CUstreamBatchMemOpParams`, for a wait or a write.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Parameters {
    operation: c_uint,
    address: u64,
    /// Only the low half is set for a 32-bit operation.
    value: [MaybeUninit<u32>; 2],
    flags: c_uint,
    unused: [MaybeUninit<u64>; 2],
}

struct Operation {
    word: Span,
    /// The word's value, and all others here, lie in the high bits of a `u64`.
    value: u64,
    /// When a wait is over. `None` for a write.
    until: Option<fn(u64, u64) -> bool>,
}

impl Operation {
    fn new(
        context: &Context,
        kind: c_uint,
        address: u64,
        value: u64,
        flags: c_uint,
    ) -> Result<Self> {
        let len = if matches!(kind, WAIT_64 | WRITE_64) { 8 } else { 4 };
        let word = Span::new(address, len)?;
        let known = matches!(word.place, Place::Pinned(_) | Place::Gpu { .. });
        ensure(known && address.is_multiple_of(len as u64), INVALID_VALUE)?;
        ensure(word.is_within_reach_of(context), INVALID_VALUE)?;
        let until: Option<fn(u64, u64) -> bool> = match (kind, flags) {
            // The driver refuses the flag that would leave the write's barrier out.
            (WRITE_32 | WRITE_64, 0) => None,
            (WAIT_32 | WAIT_64, 0) => {
                Some(|seen, value| seen.wrapping_sub(value).cast_signed() >= 0)
            }
            (WAIT_32 | WAIT_64, 1) => Some(|seen, value| seen == value),
            (WAIT_32 | WAIT_64, 2) => Some(|seen, value| seen & value != 0),
            (WAIT_32, 3) => Some(|seen, value| !(seen | value) >> 32 != 0),
            (WAIT_64, 3) => Some(|seen, value| !(seen | value) != 0),
            _ => return Err(INVALID_VALUE),
        };
        Ok(Self { word, value: value << (64 - 8 * len), until })
    }

    fn run(&self) -> Result {
        let Some(until) = self.until else {
            return self.access(Some(self.value)).map(drop);
        };
        // A plain write from the host or another process must release it, so it can only poll.
        let poll = Poll::new();
        while !until(self.access(None)?, self.value) {
            poll.pause();
        }
        Ok(())
    }

    /// Writes the word if there is a value for it, and reads it.
    fn access(&self, write: Option<u64>) -> Result<u64> {
        let held = self.word.hold()?;
        let (at, len) = held.run_at(0);
        Ok(pages::settled(|| {
            if len == 8 {
                // SAFETY: `new` checked the alignment and the length, and the memory is held.
                let word = unsafe { AtomicU64::from_ptr(at.cast()) };
                write.inspect(|value| word.store(*value, Ordering::Release));
                word.load(Ordering::Acquire)
            } else {
                // SAFETY: as above.
                let word = unsafe { AtomicU32::from_ptr(at.cast()) };
                write.inspect(|value| word.store((value >> 32) as u32, Ordering::Release));
                u64::from(word.load(Ordering::Acquire)) << 32
            }
        }))
    }
}

fn enqueue_one(stream: Handle, kind: c_uint, address: u64, value: u32, flags: c_uint) -> Result {
    let stream = stream::for_work(stream)?;
    let operation = Operation::new(stream.context(), kind, address, value.into(), flags)?;
    stream.submit(Arc::new(move || operation.run()))
}

pub fn write_value(stream: Handle, address: u64, value: u32, flags: c_uint) -> Result {
    enqueue_one(stream, WRITE_32, address, value, flags)
}

pub fn wait_value(stream: Handle, address: u64, value: u32, flags: c_uint) -> Result {
    enqueue_one(stream, WAIT_32, address, value, flags)
}

/// A batch is one entry of its stream.
pub fn batch(stream: Handle, count: c_uint, list: In<Parameters>, flags: c_uint) -> Result {
    let stream = stream::for_work(stream)?;
    ensure((1..BATCH_LIMIT).contains(&count) && flags == 0, INVALID_VALUE)?;
    let read = |at| {
        let Parameters { operation, address, value, flags, .. } = list.at(at)?;
        // SAFETY: the caller sets the low half, and the high half for an operation on 64 bits.
        let half = |which: usize| u64::from(unsafe { value[which].assume_init() });
        let high = if matches!(operation, WAIT_64 | WRITE_64) { half(1) } else { 0 };
        Operation::new(stream.context(), operation, address, high << 32 | half(0), flags)
    };
    let operations: Vec<_> = (0..count as usize).map(read).collect::<Result<_>>()?;
    stream.submit(Arc::new(move || operations.iter().try_for_each(Operation::run)))
}
