//! The queue that takes the library's lines to `logging`. They are written under the engine's lock,
//! where Python cannot be called.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Condvar, Mutex, PoisonError};

use byway_base::thread::Locked;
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

struct Queue;

impl log::Log for Queue {
    fn enabled(&self, _: &log::Metadata) -> bool {
        is_read()
    }

    fn log(&self, record: &log::Record) {
        let level = match record.level() {
            log::Level::Error | log::Level::Warn => "warn",
            log::Level::Info => "info",
            _ => "debug",
        };
        let mut lines = LINES.locked();
        if is_read() && lines.len() < BACKLOG {
            lines.push((level, record.args().to_string()));
            NEWS.notify_one();
        } else {
            byway::front::to_stderr(*record.args());
        }
    }

    fn flush(&self) {}
}

/// Begins or ends the queueing of lines.
#[pyfunction]
pub fn listen(on: bool) {
    // It fails if it has been set already.
    let _ = log::set_logger(&Queue);
    let _lines = LINES.lock();
    READER.store(if on { std::process::id() } else { 0 }, Relaxed);
    NEWS.notify_all();
}

/// Waits for levels and lines. Returns none once the queueing has ended and all have been taken.
#[pyfunction]
pub fn next_lines(py: Python) -> Vec<(&'static str, String)> {
    py.detach(|| {
        let lines = LINES.locked();
        let waited = NEWS.wait_while(lines, |lines| lines.is_empty() && is_read());
        std::mem::take(&mut *waited.unwrap_or_else(PoisonError::into_inner))
    })
}
