//! Streams, copies on them, and the events that tell when a copy is done.

use std::mem::ManuallyDrop;
use std::ptr::null_mut;

use super::abi::*;
use super::context::Context;
use super::error::Result;
use super::table::Table;

/// A queue of GPU work that does not synchronise with the default stream.
#[derive(Debug)]
pub struct Stream {
    pub(super) context: &'static Context,
    pub(super) handle: CUstream,
}

/// A mark in a stream.
#[derive(Debug)]
pub struct Event {
    context: &'static Context,
    handle: CUevent,
}

/// One side of a two-dimensional copy.
#[derive(Clone, Copy)]
pub struct Rows {
    /// Of the first row.
    pub address: u64,
    /// The bytes from one row's start to the next. It is no less than a row's length, and below 2 GiB.
    pub pitch: usize,
}

impl Context {
    /// Creates a non-blocking stream.
    pub fn stream(&'static self) -> Result<Stream> {
        let mut handle = CUstream::default();
        // SAFETY: `handle` is valid for the write.
        self.enter(|cuda| unsafe { cuda.cuStreamCreate(&mut handle, CU_STREAM_NON_BLOCKING) })?;
        Ok(Stream { context: self, handle })
    }

    /// A program's own stream, which is left to it.
    ///
    /// # Safety
    /// `handle` is a `CUstream` of this context that outlives the result, or a default stream.
    pub unsafe fn borrow_stream(&'static self, handle: usize) -> ManuallyDrop<Stream> {
        ManuallyDrop::new(Stream { context: self, handle: Handle(handle) })
    }

    /// A program's own event, which is left to it.
    ///
    /// # Safety
    /// `handle` is a `CUevent` of this context that outlives the result.
    pub unsafe fn borrow_event(&'static self, handle: usize) -> ManuallyDrop<Event> {
        ManuallyDrop::new(Event { context: self, handle: Handle(handle) })
    }

    /// Creates an event without timing. It counts as done until it is recorded.
    pub fn event(&'static self) -> Result<Event> {
        let mut handle = CUevent::default();
        // SAFETY: `handle` is valid for the write.
        self.enter(|cuda| unsafe { cuda.cuEventCreate(&mut handle, CU_EVENT_DISABLE_TIMING) })?;
        Ok(Event { context: self, handle })
    }

    /// Runs `work` on a stream of its own and waits for that stream alone.
    pub(super) fn complete(&'static self, work: impl FnOnce(&Stream) -> Result<()>) -> Result<()> {
        let stream = ManuallyDrop::new(self.stream()?);
        let result = work(&stream).and_then(|()| stream.synchronize());
        // SAFETY: the stream is not used again. It is idle, so this returns in a wedged process too.
        let destroyed = self.enter(|cuda| unsafe { cuda.cuStreamDestroy_v2(stream.handle) });
        result.and(destroyed)
    }
}

impl Stream {
    /// The `CUstream`.
    pub fn raw(&self) -> usize {
        self.handle.0
    }

    /// A number that no other stream of the process has or will have. Not during a capture.
    pub fn id(&self) -> Result<u64> {
        let mut id = 0;
        // SAFETY: the handle is live, and `id` is valid for the write.
        self.context.enter(|cuda| unsafe { cuda.cuStreamGetId(self.handle, &mut id) })?;
        Ok(id)
    }

    /// The id of the capture that this stream's work goes into, if it does not run.
    pub fn capture(&self) -> Result<Option<u64>> {
        let (mut status, mut id, stream) = (CU_STREAM_CAPTURE_STATUS_NONE, 0, self.handle);
        // SAFETY: the handle is live, two results are valid for the write, and the rest may be null.
        self.context.enter(|cuda| unsafe {
            let (graph, nodes, count) = (null_mut(), null_mut(), null_mut());
            cuda.cuStreamGetCaptureInfo_v2(stream, &mut status, &mut id, graph, nodes, count)
        })?;
        Ok((status != CU_STREAM_CAPTURE_STATUS_NONE).then_some(id))
    }

    /// Makes later work wait for what `event` stands for now.
    pub fn wait_for(&self, event: &Event) -> Result<()> {
        // SAFETY: both handles are live.
        self.context.enter(|cuda| unsafe { cuda.cuStreamWaitEvent(self.handle, event.handle, 0) })
    }

    /// Enqueues a copy between any two addresses, of host or GPU memory. With pageable host memory
    /// the call may wait for the stream.
    ///
    /// # Safety
    /// Both ranges stay valid, and nothing else writes either or reads `to`, until the copy is done.
    pub unsafe fn copy(&self, to: u64, from: u64, len: usize) -> Result<()> {
        // SAFETY: the caller vouches for the ranges.
        self.context.enter(|cuda| unsafe { cuda.cuMemcpyAsync(to, from, len, self.handle) })
    }

    /// Enqueues a [`copy`](Self::copy) of `count` rows of `len` bytes.
    ///
    /// # Safety
    /// As there, for each row.
    pub unsafe fn copy_rows(&self, to: Rows, from: Rows, len: usize, count: usize) -> Result<()> {
        let copy = CUDA_MEMCPY2D {
            srcMemoryType: CU_MEMORYTYPE_UNIFIED,
            srcDevice: from.address,
            srcPitch: from.pitch,
            dstMemoryType: CU_MEMORYTYPE_UNIFIED,
            dstDevice: to.address,
            dstPitch: to.pitch,
            WidthInBytes: len,
            Height: count,
            ..CUDA_MEMCPY2D::default()
        };
        // SAFETY: the caller vouches for the rows.
        self.context.enter(|cuda| unsafe { cuda.cuMemcpy2DAsync_v2(&copy, self.handle) })
    }

    /// Makes `event`, of the same context, stand for everything enqueued so far.
    pub fn record(&self, event: &Event) -> Result<()> {
        // SAFETY: both handles are live.
        self.context.enter(|cuda| unsafe { cuda.cuEventRecord(event.handle, self.handle) })
    }

    /// Waits for everything enqueued so far. A stuck copy makes it wait for ever.
    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the handle is live.
        self.context.enter(|cuda| unsafe { cuda.cuStreamSynchronize(self.handle) })
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: the handle is live and not used again.
        self.context.release(|cuda| unsafe { cuda.cuStreamDestroy_v2(self.handle) });
    }
}

impl Event {
    /// Whether the work before the latest record has finished. It never blocks.
    pub fn is_done(&self) -> Result<bool> {
        // SAFETY: the handle is live.
        let query = |cuda: &Table| unsafe { cuda.cuEventQuery(self.handle) };
        match self.context.enter(query) {
            Ok(()) => Ok(true),
            Err(error) if error.code == CUDA_ERROR_NOT_READY => Ok(false),
            Err(error) => Err(error),
        }
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the handle is live and not used again. The call does not wait for a pending record.
        self.context.release(|cuda| unsafe { cuda.cuEventDestroy_v2(self.handle) });
    }
}
