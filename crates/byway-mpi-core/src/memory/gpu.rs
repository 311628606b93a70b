//! Telling GPU memory from the host's, and copies between the two.

use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use byway_base::thread::Locked;
use byway_sys::cuda::{self, Context, Pointer, Rows, Stream};

use super::{Direction, Memory};
use crate::datatype::Runs;
use crate::error::Result;

/// `CU_STREAM_LEGACY`.
const DEFAULT_STREAM: usize = 1;

/// Until the program has started the driver, it can have no GPU memory.
#[inline(always)]
pub(super) fn is_in_use() -> bool {
    static IS_STARTED: AtomicBool = AtomicBool::new(false);
    if !IS_STARTED.load(Relaxed) && cuda::is_started() {
        IS_STARTED.store(true, Relaxed);
    }
    IS_STARTED.load(Relaxed)
}

/// For GPU memory it waits for the default stream, since `cudaMemcpy` and `cudaMemset` can return before
/// their bytes are there.
#[inline(never)]
pub(super) fn classify(address: u64) -> Result<Memory> {
    let Ok(driver) = cuda::driver() else { return Ok(Memory::Host) };
    let Ok(Pointer::Gpu(allocation)) = driver.classify(address) else { return Ok(Memory::Host) };
    let context = driver.context_of(&allocation)?;
    // SAFETY: it is a default stream.
    unsafe { context.borrow_stream(DEFAULT_STREAM) }.synchronize()?;
    Ok(Memory::Gpu(context))
}

/// A stream in this context that waits for none of the program's streams.
fn stream_in(context: &'static Context) -> Result<&'static Stream> {
    static STREAMS: Mutex<Vec<(&Context, &Stream)>> = Mutex::new(Vec::new());
    let mut streams = STREAMS.locked();
    if let Some(&(_, stream)) = streams.iter().find(|(of, _)| *of == context) {
        return Ok(stream);
    }
    let stream = &*Box::leak(Box::new(context.stream()?));
    streams.push((context, stream));
    Ok(stream)
}

/// # Safety
/// As for [`Memory::copy`].
pub(super) unsafe fn copy(
    context: &'static Context,
    direction: Direction,
    walk: impl FnOnce(&mut dyn FnMut(Runs, u64)),
) -> Result {
    let (stream, mut outcome) = (stream_in(context)?, Ok(()));
    let enqueue = |Runs { start, len, count, stride }, packed: u64| {
        if count > 1 && (len as i64..1 << 31).contains(&stride) {
            let runs = Rows { address: start as u64, pitch: stride as usize };
            let (to, from) = direction.order(runs, Rows { address: packed, pitch: len });
            // SAFETY: the caller's promise, which holds until the stream has been waited for below.
            return unsafe { stream.copy_rows(to, from, len, count) };
        }
        (0..count).filter(|_| len > 0).try_for_each(|at| {
            let run = start.wrapping_add(stride.wrapping_mul(at as i64));
            let (to, from) = direction.order(run as u64, packed + (at * len) as u64);
            // SAFETY: as above.
            unsafe { stream.copy(to, from, len) }
        })
    };
    walk(&mut |runs, packed| outcome = outcome.and_then(|()| enqueue(runs, packed)));
    let finished = stream.synchronize();
    Ok(outcome.and(finished)?)
}
