//! The queue that takes the library's lines to `logging`. They are written under the engine's lock,
//! where Python cannot be called.

use std::fmt;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Condvar, Mutex, PoisonError};

use pyo3::prelude::*;

/// With this many unread, the rest go to standard error.
const BACKLOG: usize = 10_000;

/// The id of the process whose thread reads the queue, or 0.
static READER: AtomicU32 = AtomicU32::new(0);
static LINES: Mutex<Vec<(&str, String)>> = Mutex::new(Vec::new());
static NEWS: Condvar = Condvar::new();

fn is_read() -> bool {
    READER.load(Relaxed) == std::process::id()
}

fn hear(level: &'static str, line: fmt::Arguments) -> bool {
    if !is_read() {
        return false;
    }
    let mut lines = LINES.lock().unwrap_or_else(PoisonError::into_inner);
    let taken = is_read() && lines.len() < BACKLOG;
    if taken {
        lines.push((level, line.to_string()));
        NEWS.notify_one();
    }
    taken
}

/// Begins or ends the queueing of lines.
#[pyfunction]
pub fn listen(on: bool) {
    byway::front::set_listener(hear);
    let _lines = LINES.lock();
    READER.store(if on { std::process::id() } else { 0 }, Relaxed);
    NEWS.notify_all();
}

/// Waits for levels and lines. Returns none once the queueing has ended and all have been taken.
#[pyfunction]
pub fn next_lines(py: Python) -> Vec<(&'static str, String)> {
    py.detach(|| {
        let lines = LINES.lock().unwrap_or_else(PoisonError::into_inner);
        let waited = NEWS.wait_while(lines, |lines| lines.is_empty() && is_read());
        std::mem::take(&mut *waited.unwrap_or_else(PoisonError::into_inner))
    })
}
