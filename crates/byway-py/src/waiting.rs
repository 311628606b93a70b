//! Waiting without the interpreter's lock, and answering Ctrl-C.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use byway::Group;
use byway::front::{self, Pending, Unfinished};
use pyo3::prelude::*;

static WAITERS: AtomicUsize = AtomicUsize::new(0);

/// How many threads are in a wait, or have yet to get the interpreter's lock back after one.
#[pyfunction]
pub fn waiters() -> usize {
    WAITERS.load(SeqCst)
}

/// Runs `wait` detached. Its argument runs the signal handlers, and says no once one has raised.
#[inline]
pub fn interruptibly<T: Send>(
    py: Python,
    wait: impl FnOnce(&mut dyn FnMut() -> bool) -> T + Send,
) -> PyResult<T> {
    let mut raised = None;
    WAITERS.fetch_add(1, SeqCst);
    let answer = py.detach(|| {
        wait(&mut || {
            raised = Python::try_attach(|py| py.check_signals().err()).flatten();
            raised.is_none()
        })
    });
    WAITERS.fetch_sub(1, SeqCst);
    raised.map_or(Ok(answer), Err)
}

/// Waits for an operation's end, which the timeout brings about. After an error it is still under way.
pub fn await_end(py: Python, group: &Group, operation: Pending, timeout: Duration) -> PyResult<()> {
    interruptibly(py, |go_on| {
        let mut wait = |limit| front::await_any(group, &[operation], limit, &mut *go_on, None);
        if wait(timeout) == Err(Unfinished::TimedOut) {
            operation.expire(group, timeout);
            let _ = wait(Duration::MAX);
        }
    })
}

/// Runs a call that waits for other ranks and cannot be interrupted, on a thread of its own. Ctrl-C
/// aborts the group, which is the only way to end it.
#[cold]
pub fn abortably<T: Send>(
    py: Python,
    group: &Group,
    call: impl FnOnce() -> T + Send,
) -> PyResult<T> {
    interruptibly(py, |go_on| {
        std::thread::scope(|scope| {
            let (running, ended) = mpsc::channel::<()>();
            let thread = scope.spawn(move || {
                let _running = running;
                call()
            });
            while ended.recv_timeout(Duration::from_millis(100)) == Err(RecvTimeoutError::Timeout) {
                if !go_on() {
                    group.abort();
                    break;
                }
            }
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    })
}
