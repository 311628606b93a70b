//! A wait for several things at once.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use byway::{ErrorKind, front};
use pyo3::prelude::*;

use crate::failure::Failure;
use crate::raw_group::RawGroup;
use crate::raw_group::message::Message;
use crate::raw_group::request::Request;
use crate::waiting::interruptibly;

/// Waits for the first of several things to end, and lets another thread cut that short.
#[pyclass(frozen, module = "byway._native")]
pub struct Bell {
    raw_group: Py<RawGroup>,
    rung: AtomicBool,
}

#[pymethods]
impl Bell {
    #[new]
    fn new(raw_group: Py<RawGroup>) -> Self {
        Self { raw_group, rung: AtomicBool::new(false) }
    }

    /// Ends the wait that is under way, or else the next.
    fn ring(&self) {
        self.rung.store(true, SeqCst);
        front::wake_all(self.raw_group.get().group());
    }

    /// Waits until one of the world's requests or messages in `steps` has ended. With `timed`, it
    /// fails after the world's timeout.
    fn wait(&self, py: Python, steps: Vec<Bound<PyAny>>, timed: bool) -> PyResult<()> {
        let raw_group = self.raw_group.get();
        let pending = |step: &Bound<PyAny>| match step.cast::<Request>() {
            Ok(request) => Ok(request.get().awaited(py)),
            Err(_) => Ok(step.cast::<Message>()?.get().pending(py)),
        };
        let operations: PyResult<Option<Vec<_>>> = steps.iter().map(pending).collect();
        let Some(operations) = operations? else { return Ok(()) };
        let limit = if timed { raw_group.session.timeout } else { Duration::MAX };
        let waited = interruptibly(py, |go_on| {
            let mut rung = || self.rung.load(SeqCst) && self.rung.swap(false, SeqCst);
            front::await_any(raw_group.group(), &operations, limit, go_on, Some(&mut rung))
        })?;
        waited.map_err(|_| {
            let text = format!("none of {} requests ended within {limit:?}", operations.len());
            raw_group.raise(py, Failure::new(ErrorKind::Timeout, text, None))
        })
    }
}
