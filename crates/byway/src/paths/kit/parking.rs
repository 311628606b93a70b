//! Keeps the janitors from freeing anything while a stream may be parked. A free waits for every stream
//! and holds up all new work meanwhile, perhaps the very work that the stream's peer is waiting for.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};
use std::time::Duration;

type Question = Arc<dyn Fn() -> bool + Send + Sync>;

/// For each group of the process: has a stream any of its work to do?
static GROUPS: Mutex<Vec<Question>> = Mutex::new(Vec::new());
static ENQUEUING: RwLock<()> = RwLock::new(());

fn groups() -> MutexGuard<'static, Vec<Question>> {
    GROUPS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A group's entry among those that are asked.
pub(crate) struct Parking(Question);

impl Parking {
    pub(crate) fn new(is_busy: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        let question: Question = Arc::new(is_busy);
        groups().push(question.clone());
        Self(question)
    }
}

impl Drop for Parking {
    fn drop(&mut self) {
        groups().retain(|question| !Arc::ptr_eq(question, &self.0));
    }
}

pub(crate) fn are_streams_parked() -> bool {
    groups().iter().any(|is_busy| is_busy())
}

/// To be held while an operation is enqueued.
pub(crate) fn enqueuing() -> RwLockReadGuard<'static, ()> {
    ENQUEUING.read().unwrap_or_else(PoisonError::into_inner)
}

/// Waits until no stream is parked and nothing else stands against a free, and lets none be parked until the result is dropped.
pub(super) fn await_quiet(is_risky: fn() -> bool) -> RwLockWriteGuard<'static, ()> {
    loop {
        // Waiting for the lock would hold up the callers that come later.
        if let Some(quiet) =
            ENQUEUING.try_write().ok().filter(|_| !are_streams_parked() && !is_risky())
        {
            return quiet;
        }
        std::thread::sleep(Duration::from_micros(500));
    }
}
