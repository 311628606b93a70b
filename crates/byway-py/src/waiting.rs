//! Waiting without the interpreter's lock, and with an ear for Ctrl-C.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use byway::front::{self, Pending, Unfinished};
use byway::{ErrorKind, Group};
use pyo3::prelude::*;

use crate::failure::Failure;
use crate::link::Link;
use crate::message::Message;
use crate::request::Request;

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
pub fn outlast(py: Python, group: &Group, operation: Pending, timeout: Duration) -> PyResult<()> {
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

/// Waits for the first of several things to end, and lets another thread cut that short.
#[pyclass(frozen, module = "byway._native")]
pub struct Bell {
    link: Py<Link>,
    rung: AtomicBool,
}

#[pymethods]
impl Bell {
    #[new]
    fn new(link: Py<Link>) -> Self {
        Self { link, rung: AtomicBool::new(false) }
    }

    /// Ends the wait that is under way, or else the next.
    fn ring(&self) {
        self.rung.store(true, SeqCst);
        front::nudge(self.link.get().group());
    }

    /// Waits until one of the world's requests or messages in `steps` has ended. With `timed`, it
    /// fails after the world's timeout.
    fn wait(&self, py: Python, steps: Vec<Bound<PyAny>>, timed: bool) -> PyResult<()> {
        let link = self.link.get();
        let pending = |step: &Bound<PyAny>| match step.cast::<Request>() {
            Ok(request) => Ok(request.get().awaited(py)),
            Err(_) => Ok(step.cast::<Message>()?.get().pending(py)),
        };
        let operations: PyResult<Option<Vec<_>>> = steps.iter().map(pending).collect();
        let Some(operations) = operations? else { return Ok(()) };
        let limit = if timed { link.session.timeout } else { Duration::MAX };
        let waited = interruptibly(py, |go_on| {
            let mut rung = || self.rung.load(SeqCst) && self.rung.swap(false, SeqCst);
            front::await_any(link.group(), &operations, limit, go_on, Some(&mut rung))
        })?;
        waited.map_err(|_| {
            let text = format!("none of {} requests ended within {limit:?}", operations.len());
            link.raise(py, Failure::new(ErrorKind::Timeout, text, None))
        })
    }
}
