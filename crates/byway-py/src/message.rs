//! A message that is claimed before its buffers are chosen.

use std::sync::{Mutex, MutexGuard, PoisonError};

use byway::front::{self, Claim, Pending};
use byway::{Claimed, Envelope, ErrorKind};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::sync::MutexExt;
use pyo3::types::PyBytes;

use crate::failure::Failure;
use crate::link::Link;
use crate::request::{Flight, Held, Request, Status};
use crate::view::{Access, View};
use crate::waiting::outlast;

/// Up to this, zeroing a `bytes` costs less than finding better memory.
const MODEST: usize = 256 << 10;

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

/// Dropping it ends the claim, and puts the message back if it has not been received.
#[pyclass(frozen, module = "byway._native")]
pub struct Message {
    // Declared first, since it borrows the link's group.
    state: Mutex<State>,
    link: Py<Link>,
}

fn gone() -> State {
    State::Gone(Failure::new(ErrorKind::Cancelled, "the operation was cancelled", None))
}

impl Message {
    pub fn claim(link: &Bound<Link>, source: Option<usize>, tag: Option<u64>) -> PyResult<Self> {
        let started = Claim::start(link.get().open(link.py())?, source, tag);
        let claim = started.map_err(|error| link.get().raise(link.py(), error))?;
        // SAFETY: only the lifetime changes, and the link is kept for longer than the claim.
        let claim = unsafe { std::mem::transmute::<Claim, Claim<'static>>(claim) };
        Ok(Self { state: Mutex::new(State::Awaited(claim)), link: link.clone().unbind() })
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

    /// Waits for a message. One of a single part of modest size is received at once, and its bytes and
    /// status are returned. Any other is returned claimed.
    pub fn fetch(self, py: Python, timeout: Option<f64>) -> PyResult<Py<PyAny>> {
        self.outlast(py, timeout)?;
        let (link, claimed, mut status) = (self.link.get(), self.take(py)?, None);
        let Envelope { parts, header, .. } = claimed.envelope();
        if parts.len() != 1 || parts[0].len > MODEST || !header.is_empty() {
            *self.state(py) = State::Claimed(claimed);
            return self.into_py_any(py);
        }
        let bytes = PyBytes::new_with(py, parts[0].len, |bytes| {
            // SAFETY: `finish` ends the operation, while the bytes and the link are borrowed.
            let flight = unsafe {
                let raw = byway::RawBuffer::host(bytes.as_mut_ptr(), bytes.len());
                Flight::new(claimed.irecv_parts(vec![raw]), Held::default())
            };
            flight.finish(py, link, link.patience(timeout)?).map(|it| status = Some(Status(it)))
        })?;
        (bytes, status).into_py_any(py)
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
        Err(self.link.get().raise(py, failure))
    }
}

#[pymethods]
impl Message {
    /// Whether `wait` returns or raises at once. With `poll`, it drives the engine.
    fn has_ended(&self, py: Python, poll: bool) -> bool {
        self.pending(py).is_none_or(|it| front::has_ended(self.link.get().group(), it, poll))
    }

    /// Waits for the message, and describes it.
    fn wait(&self, py: Python, timeout: Option<f64>) -> PyResult<Summary> {
        self.outlast(py, timeout)?;
        let claimed = self.take(py)?;
        let summary = summary(claimed.envelope());
        *self.state(py) = State::Claimed(claimed);
        Ok(summary)
    }

    /// Only waits, so any number of threads may.
    fn outlast(&self, py: Python, timeout: Option<f64>) -> PyResult<()> {
        let link = self.link.get();
        match self.pending(py).filter(|&it| !front::has_ended(link.group(), it, false)) {
            Some(claim) => outlast(py, link.group(), claim, link.patience(timeout)?),
            None => Ok(()),
        }
    }

    /// Begins to receive it, into one buffer for each part.
    fn receive(&self, py: Python, buffers: Vec<Bound<PyAny>>) -> PyResult<Request> {
        let views = buffers.iter().map(|buffer| View::of(buffer, Access::Write));
        let (rest, claimed) = (views.collect::<PyResult<Vec<_>>>()?, self.take(py)?);
        // SAFETY: the flight holds the views, and its request the link.
        let flight = py.detach(|| unsafe {
            let request = claimed.irecv_parts(rest.iter().map(|view| view.raw()).collect());
            Flight::new(request, Held { first: None, rest })
        });
        Ok(Request::new(self.link.bind(py), flight))
    }

    /// Does what dropping does.
    fn release(&self, py: Python) {
        let _ = self.take(py);
    }

    /// Gives the claim up, as the world's timeout does.
    fn expire(&self, py: Python) {
        if let Some(claim) = self.pending(py) {
            claim.expire(self.link.get().group(), self.link.get().session.timeout);
        }
    }
}
