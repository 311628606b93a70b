//! Keeps the operations of each [sequence](crate::device) in the order of their calls, whatever their streams.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, MutexGuard};

use byway_base::error::Result;
use byway_base::thread::Locked;
use byway_sys::cuda::{self, Event, MemoryOp, Stream};
use byway_transport::memory::gate::Enqueuing;

use super::threads::Threads;
use crate::device::{Device, driver_error, ended};
use crate::kernels::Enqueuer;

#[derive(Default)]
struct Sequence {
    /// The number of its last eager operation.
    issued: AtomicU64,
    last: Mutex<Last>,
}

#[derive(Default)]
struct Last {
    /// The id of the last eager operation's stream.
    stream: Option<u64>,
    /// The capture and the stream of the last captured one, and its end.
    captured: Option<(u64, usize, Event)>,
}

pub(super) struct Sequences {
    all: Vec<Sequence>,
    has_captured: AtomicBool,
}

/// The right to add to some sequences, on one stream.
pub(super) struct Turn<'a> {
    sequences: &'a Sequences,
    device: &'a Device,
    stream: &'a Stream,
    capture: Option<u64>,
    locked: Vec<(usize, MutexGuard<'a, Last>)>,
}

impl Sequences {
    pub(super) fn new(count: usize) -> Self {
        Self {
            all: (0..count).map(|_| Sequence::default()).collect(),
            has_captured: AtomicBool::new(false),
        }
    }

    /// `which` are in order, and differ.
    pub(super) fn lock<'a>(
        &'a self,
        device: &'a Device,
        stream: &'a Stream,
        which: &[usize],
    ) -> Result<Turn<'a>> {
        let capture = stream.capture().map_err(driver_error)?;
        let locked = which.iter().map(|&it| (it, self.all[it].last.locked())).collect();
        Ok(Turn { sequences: self, device, stream, capture, locked })
    }

    /// Whether an eager operation has been called and has not ended.
    pub(super) fn is_pending(&self, device: &Device, sequence: usize) -> bool {
        self.pending(device, sequence) > 0
    }

    /// How many eager operations have been called and have not ended.
    pub(super) fn pending(&self, device: &Device, sequence: usize) -> u64 {
        self.all[sequence].issued.load(SeqCst).saturating_sub(device.status().get(ended(sequence)))
    }

    /// Whether a graph could launch an operation at any time.
    pub(super) fn has_captured(&self) -> bool {
        self.has_captured.load(SeqCst)
    }
}

impl Turn<'_> {
    pub(super) fn is_captured(&self) -> bool {
        self.capture.is_some()
    }

    /// Enqueues one operation, whose last step must leave what `work` is given. Returns its number in
    /// the first sequence. A failure here is the group's, since some of it may have been enqueued.
    ///
    /// # Safety
    /// `work` uses only the group's memory, and buffers that are lent until the stream has run it.
    pub(super) unsafe fn enqueue(
        &mut self,
        threads: &Threads,
        work: impl FnOnce(&mut Enqueuer, Vec<(u64, u64)>) -> cuda::Result<()>,
    ) -> Result<u64> {
        let (device, all, _enqueuing) = (self.device, &self.sequences.all, Enqueuing::begin());
        // SAFETY: the caller's promise. The group's memory is freed only behind its streams.
        let (mut out, mut ending) = (unsafe { device.enqueuer(self.stream) }, Vec::new());
        if self.capture.is_some() {
            self.sequences.has_captured.store(true, SeqCst);
        } else {
            let id = self.stream.id().ok();
            for (sequence, last) in &mut self.locked {
                let (number, end) = (
                    all[*sequence].issued.fetch_add(1, SeqCst),
                    device.status().address(ended(*sequence)),
                );
                if (std::mem::replace(&mut last.stream, id) != id || id.is_none()) && number > 0 {
                    out.operate(MemoryOp::wait_for(end, number));
                }
                ending.push((end, number + 1));
            }
        }
        threads.note_enqueued();
        let number = ending.first().map_or(0, |&(_, number)| number);
        let enqueued = self.follow_captured().and_then(|()| work(&mut out, ending));
        let Err(error) = enqueued.and_then(|()| out.flush()).and_then(|()| self.note_captured())
        else {
            return Ok(number);
        };
        for (sequence, _) in self.locked.iter().filter(|_| self.capture.is_none()) {
            all[*sequence].issued.fetch_sub(1, SeqCst);
        }
        let error = device.group().fail(driver_error(error));
        threads.request_check();
        Err(error)
    }

    /// Within one capture, orders this operation after the sequences' last.
    fn follow_captured(&self) -> cuda::Result<()> {
        let earlier = self.locked.iter().filter_map(|(_, last)| last.captured.as_ref());
        earlier
            .filter(|(capture, stream, _)| {
                Some(*capture) == self.capture && *stream != self.stream.raw()
            })
            .try_for_each(|(.., end)| self.stream.wait_for(end))
    }

    fn note_captured(&mut self) -> cuda::Result<()> {
        let Some(capture) = self.capture else { return Ok(()) };
        for (_, last) in &mut self.locked {
            let end = last
                .captured
                .take()
                .map_or_else(|| self.device.context().event(), |(.., end)| Ok(end))?;
            self.stream.record(&end)?;
            last.captured = Some((capture, self.stream.raw(), end));
        }
        Ok(())
    }
}
