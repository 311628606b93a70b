//! Receiving a message whose shape is not known.

use std::cell::Cell;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use byway::front::{self, Claim, Pending};
use byway::{Claimed, Envelope, ErrorKind};
use pyo3::prelude::*;
use pyo3::sync::MutexExt;
use pyo3::types::PyBytes;

use crate::failure::Failure;
use crate::raw_group::RawGroup;
use crate::raw_group::request::{Flight, Held, Request};
use crate::view::{Access, View};
use crate::waiting::await_end;

/// Room for a pickle with one of the arrays that are too small to be sent as parts.
const SMALL: usize = 132 << 10;

thread_local! {
    /// Empty while it is in use.
    static LANDING: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// Receives a small message of one part, which is much quicker than claiming it. Any other stays
/// queued, and the result is `None`.
pub fn fetch<'py>(
    py: Python<'py>,
    raw_group: &RawGroup,
    source: Option<i64>,
    tag: Option<u64>,
    timeout: Duration,
) -> PyResult<Option<(Bound<'py, PyBytes>, byway::Status)>> {
    let (group, source) = (raw_group.open(py)?, raw_group.source_of(py, source)?);
    let mut landing = LANDING.take();
    landing.resize(SMALL, 0);
    // SAFETY: `conclude` ends the operation, while the bytes and the group are borrowed.
    let flight = unsafe {
        let raw = byway::RawBuffer::host(landing.as_mut_ptr(), SMALL);
        Flight::new(group.irecv(raw, source, tag), Held::default())
    };
    let fetched = match flight.conclude(py, raw_group, timeout)? {
        Ok(status) => Ok(Some((PyBytes::new(py, &landing[..status.len]), status))),
        Err(failure) if failure.kind() == ErrorKind::BufferTooSmall => Ok(None),
        Err(failure) => Err(raw_group.raise(py, failure)),
    };
    LANDING.set(landing);
    fetched
}

/// The source, the tag, the header and each part's length.
pub type Summary = (usize, u64, Vec<u8>, Vec<usize>);

pub fn summary(envelope: &Envelope) -> Summary {
    let sizes = envelope.parts.iter().map(|part| part.len).collect();
    (envelope.source, envelope.tag, envelope.header.clone(), sizes)
}

enum State {
    Awaited(Claim<'static>),
    Claimed(Claimed<'static>),
    Gone(Failure),
}

/// A message that is claimed before its buffers are chosen.
///
/// Dropping it ends the claim, and puts the message back if it has not been received.
#[pyclass(frozen, module = "byway._native")]
pub struct Message {
    // Declared first, since it borrows the group.
    state: Mutex<State>,
    raw_group: Py<RawGroup>,
}

fn gone() -> State {
    State::Gone(Failure::new(ErrorKind::Cancelled, "the operation was cancelled", None))
}

impl Message {
    pub fn claim(
        raw_group: &Bound<RawGroup>,
        source: Option<usize>,
        tag: Option<u64>,
    ) -> PyResult<Self> {
        let started = Claim::start(raw_group.get().open(raw_group.py())?, source, tag);
        let claim = started.map_err(|error| raw_group.get().raise(raw_group.py(), error))?;
        // SAFETY: only the lifetime changes, and the group is kept for longer than the claim.
        let claim = unsafe { std::mem::transmute::<Claim, Claim<'static>>(claim) };
        Ok(Self { state: Mutex::new(State::Awaited(claim)), raw_group: raw_group.clone().unbind() })
    }

    fn state(&self, py: Python) -> MutexGuard<'_, State> {
        self.state.lock_py_attached(py).unwrap_or_else(PoisonError::into_inner)
    }

    pub fn pending(&self, py: Python) -> Option<Pending> {
        match &*self.state(py) {
            State::Awaited(claim) => Some(claim.pending()),
            _ => None,
        }
    }

    /// Takes the message out. A claim that still waits for one is cancelled.
    fn take(&self, py: Python) -> PyResult<Claimed<'static>> {
        let state = std::mem::replace(&mut *self.state(py), gone());
        let failure = match state {
            State::Awaited(claim) => match claim.finish() {
                Ok(claimed) => return Ok(claimed),
                Err(error) => error.into(),
            },
            State::Claimed(claimed) => return Ok(claimed),
            State::Gone(failure) => failure,
        };
        *self.state(py) = State::Gone(failure.clone());
        Err(self.raw_group.get().raise(py, failure))
    }
}

#[pymethods]
impl Message {
    /// Whether `wait` returns or raises at once. With `poll`, it drives the engine.
    fn has_ended(&self, py: Python, poll: bool) -> bool {
        self.pending(py).is_none_or(|it| front::has_ended(self.raw_group.get().group(), it, poll))
    }

    /// Waits for the message, and describes it.
    fn wait(&self, py: Python, timeout: Option<f64>) -> PyResult<Summary> {
        self.await_end(py, timeout)?;
        let claimed = self.take(py)?;
        let summary = summary(claimed.envelope());
        *self.state(py) = State::Claimed(claimed);
        Ok(summary)
    }

    /// Only waits, so any number of threads may.
    fn await_end(&self, py: Python, timeout: Option<f64>) -> PyResult<()> {
        let raw_group = self.raw_group.get();
        match self.pending(py).filter(|&it| !front::has_ended(raw_group.group(), it, false)) {
            Some(claim) => await_end(py, raw_group.group(), claim, raw_group.timeout_of(timeout)?),
            None => Ok(()),
        }
    }

    /// Begins to receive it, into one buffer for each part.
    fn receive(&self, py: Python, buffers: Vec<Bound<PyAny>>) -> PyResult<Request> {
        let views = buffers.iter().map(|buffer| View::of(buffer, Access::Write));
        let (rest, claimed) = (views.collect::<PyResult<Vec<_>>>()?, self.take(py)?);
        // SAFETY: the flight holds the views, and its request the group.
        let flight = py.detach(|| unsafe {
            let request = claimed.irecv_parts(rest.iter().map(|view| view.raw()).collect());
            Flight::new(request, Held { first: None, rest })
        });
        Ok(Request::new(self.raw_group.bind(py), flight))
    }

    /// Does what dropping does.
    fn release(&self, py: Python) {
        let _ = self.take(py);
    }

    /// Gives the claim up, as the world's timeout does.
    fn expire(&self, py: Python) {
        if let Some(claim) = self.pending(py) {
            claim.expire(self.raw_group.get().group(), self.raw_group.get().session.timeout);
        }
    }
}
