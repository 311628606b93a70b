//! Keeps frees away from streams that may be parked, in every copy of byway in the process.
//!
//! A free waits for every stream, and holds up all new GPU work meanwhile. That may be the very work
//! for which a parked stream's peer is waiting. So whoever enqueues passes a gate, and whoever frees
//! closes it, at a moment when no stream is parked.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use byway_base::thread::Locked;
use byway_base::wait;
use byway_sys::cuda::ProcessState;

/// The gate's top bit. The others count the threads that are enqueuing.
const CLOSED: u32 = 1 << 31;

type Check = Arc<dyn Fn() -> bool + Send + Sync>;

static CHECKS: Mutex<Vec<Check>> = Mutex::new(Vec::new());

extern "C" fn is_any_parked() -> bool {
    CHECKS.locked().iter().any(|is_parked| is_parked())
}

/// A user of streams, which is asked before each free.
pub struct StreamUser(Check);

impl StreamUser {
    pub fn new(is_parked: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        let (check, mut checks): (Check, _) = (Arc::new(is_parked), CHECKS.locked());
        if checks.is_empty() {
            ProcessState::get().set_stream_check(is_any_parked, true);
        }
        checks.push(check.clone());
        Self(check)
    }
}

impl Drop for StreamUser {
    fn drop(&mut self) {
        let mut checks = CHECKS.locked();
        checks.retain(|check| !Arc::ptr_eq(check, &self.0));
        if checks.is_empty() {
            ProcessState::get().set_stream_check(is_any_parked, false);
        }
    }
}

pub fn are_streams_parked() -> bool {
    ProcessState::get().are_streams_parked()
}

/// To be held while an operation is enqueued.
pub struct Enqueuing(());

impl Enqueuing {
    pub fn begin() -> Self {
        let (gate, enter) = (&ProcessState::get().free_gate, |it| (it < CLOSED).then(|| it + 1));
        wait::until(Duration::MAX, || gate.fetch_update(SeqCst, SeqCst, enter).is_ok());
        Self(())
    }
}

impl Drop for Enqueuing {
    fn drop(&mut self) {
        ProcessState::get().free_gate.fetch_sub(1, SeqCst);
    }
}

/// Nothing is freed while one exists. It is for GPU work that may never end, or that waits where no
/// [`StreamUser`] sees it.
pub struct NoFrees(());

impl NoFrees {
    pub fn begin() -> Self {
        ProcessState::get().free_holds.fetch_add(1, SeqCst);
        Self(())
    }

    pub(super) fn exists() -> bool {
        ProcessState::get().free_holds.load(SeqCst) > 0
    }
}

impl Drop for NoFrees {
    fn drop(&mut self) {
        ProcessState::get().free_holds.fetch_sub(1, SeqCst);
    }
}

/// No stream is parked, and none can be until this is dropped.
pub(super) struct Closed(());

impl Closed {
    /// Holds up new work for at most `drain`, so that the streams can finish what they have.
    pub(super) fn try_close(drain: Duration) -> Option<Self> {
        let gate = &ProcessState::get().free_gate;
        let is_quiet = || gate.load(SeqCst) & !CLOSED == 0 && !are_streams_parked();
        if NoFrees::exists() || (drain.is_zero() && !is_quiet()) {
            return None;
        }
        let closed = (gate.fetch_or(CLOSED, SeqCst) < CLOSED).then(|| Self(()))?;
        (wait::until(drain, is_quiet) && !NoFrees::exists()).then_some(closed)
    }
}

impl Drop for Closed {
    fn drop(&mut self) {
        ProcessState::get().free_gate.fetch_and(!CLOSED, SeqCst);
    }
}
