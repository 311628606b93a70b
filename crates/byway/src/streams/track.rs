//! A *track* is a series of operations that run one at a time, in the order of their calls: a group's
//! collectives, its sends to one rank, or its receives from one.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Mutex, MutexGuard, PoisonError};

use byway_sys::cuda::{self, Event, MemoryOp, Stream};

use super::Core;
use crate::error::Result;
use crate::kernels::{Enqueuer, SNAPSHOT_LEN, Step};
use crate::paths::enqueuing;

pub(super) const COLLECTIVES: usize = 0;
/// For kernels that belong to no operation.
pub(super) const SPARE: usize = 1;

pub(super) fn of_messages(member: usize, sends: bool) -> usize {
    2 + 2 * member + usize::from(sends)
}

/// In the *desk*, a rank's private page: the group has failed.
pub(super) const VERDICT: usize = 0;
/// The valet may spoil an output.
pub(super) const SPOILING: usize = 8;
/// The running collective's multiplier, if that was in GPU memory.
pub(super) const MULTIPLIER: usize = 16;

/// The number of a track's last eager operation that has ended.
pub(super) fn ended(track: usize) -> usize {
    128 * (track + 1)
}

/// One more than the member that a kernel has found to disagree, and then the two stamps.
pub(super) fn evidence(track: usize) -> usize {
    ended(track) + 64
}

#[derive(Default)]
pub(super) struct Track {
    /// The number of its last eager operation.
    pub issued: AtomicU64,
    order: Mutex<Order>,
}

#[derive(Default)]
pub(super) struct Order {
    /// The id of the last eager operation's stream.
    stream: Option<u64>,
    /// The capture and the stream of the last captured one, and its end.
    captured: Option<(u64, usize, Event)>,
}

impl Track {
    pub(super) fn lock(&self) -> MutexGuard<'_, Order> {
        self.order.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The right to add to some tracks.
pub(super) struct Turn<'a> {
    core: &'a Core,
    stream: &'a Stream,
    capture: Option<u64>,
    tracks: Vec<(usize, MutexGuard<'a, Order>)>,
}

impl Core {
    /// A step with nothing to do yet.
    pub(super) fn step(&self, track: usize) -> Step {
        let mut step = Step::default();
        step.verdicts = [self.desk.address(VERDICT); 2];
        step.evidence = self.desk.address(evidence(track));
        step.snapshot = self.snapshots.address() + (track * SNAPSHOT_LEN) as u64;
        step.most_blocks = 32;
        step
    }

    /// `tracks` are in order, and differ.
    pub(super) fn turn<'a>(&'a self, stream: &'a Stream, tracks: &[usize]) -> Result<Turn<'a>> {
        let capture = stream.capture().map_err(super::driver_error)?;
        let lock = |track: usize| self.tracks[track].lock();
        Ok(Turn {
            core: self,
            stream,
            capture,
            tracks: tracks.iter().map(|&it| (it, lock(it))).collect(),
        })
    }

    /// Whether an eager operation has been called and has not ended.
    pub(super) fn is_pending(&self, track: usize) -> bool {
        self.tracks[track].issued.load(SeqCst) > self.desk.get(ended(track))
    }
}

impl Turn<'_> {
    pub(super) fn is_captured(&self) -> bool {
        self.capture.is_some()
    }

    /// Enqueues one operation, whose last step must leave what `work` is given. Returns its number on
    /// the first track. A failure here is the group's, since some of it may have been enqueued.
    ///
    /// # Safety
    /// `work` uses only the group's memory, and buffers that are lent until the stream has run it.
    pub(super) unsafe fn enqueue(
        &mut self,
        work: impl FnOnce(&mut Enqueuer, Vec<(u64, u64)>) -> cuda::Result<()>,
    ) -> Result<u64> {
        let (core, _no_frees) = (self.core, enqueuing());
        // SAFETY: the caller's promise. The group's memory is freed only behind its streams.
        let mut out = unsafe { Enqueuer::new(self.stream, &core.kernels) };
        let mut ending = Vec::new();
        if self.capture.is_some() {
            out.is_captured = true;
            core.is_captured.store(true, SeqCst);
        } else {
            let id = self.stream.id().ok();
            for (track, order) in &mut self.tracks {
                let (last, end) = (
                    core.tracks[*track].issued.fetch_add(1, SeqCst),
                    core.desk.address(ended(*track)),
                );
                if (std::mem::replace(&mut order.stream, id) != id || id.is_none()) && last > 0 {
                    out.operate(MemoryOp::wait_for(end, last));
                }
                ending.push((end, last + 1));
            }
        }
        core.alert_steward();
        let number = ending.first().map_or(0, |&(_, number)| number);
        let enqueued = self.follow_captured().and_then(|()| work(&mut out, ending));
        let Err(error) = enqueued.and_then(|()| out.flush()).and_then(|()| self.note_captured())
        else {
            return Ok(number);
        };
        for (track, _) in self.tracks.iter().filter(|_| self.capture.is_none()) {
            core.tracks[*track].issued.fetch_sub(1, SeqCst);
        }
        Err(core.fail(super::driver_error(error)))
    }

    /// Within one capture, orders this operation after the tracks' last.
    fn follow_captured(&self) -> cuda::Result<()> {
        let earlier = self.tracks.iter().filter_map(|(_, order)| order.captured.as_ref());
        earlier
            .filter(|(capture, stream, _)| {
                Some(*capture) == self.capture && *stream != self.stream.raw()
            })
            .try_for_each(|(.., end)| self.stream.wait_for(end))
    }

    fn note_captured(&mut self) -> cuda::Result<()> {
        let Some(capture) = self.capture else { return Ok(()) };
        for (_, order) in &mut self.tracks {
            let end = order
                .captured
                .take()
                .map_or_else(|| self.core.context.event(), |(.., end)| Ok(end))?;
            self.stream.record(&end)?;
            order.captured = Some((capture, self.stream.raw(), end));
        }
        Ok(())
    }
}
