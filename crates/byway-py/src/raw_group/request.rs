//! Operations under way, and how they went.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use byway::front::{self, Pending};
use byway::{ErrorKind, Group};
use pyo3::prelude::*;
use pyo3::sync::{MutexExt, PyOnceLock};

use crate::failure::Failure;
use crate::raw_group::RawGroup;
use crate::view::View;
use crate::waiting::await_end;

/// How a send, a receive or a collective went.
#[pyclass(frozen, module = "byway")]
pub struct Status(pub byway::Status);

#[pymethods]
impl Status {
    /// The rank at the other end. Of a collective, this rank.
    #[getter]
    fn peer(&self) -> usize {
        self.0.peer
    }

    /// The message's tag.
    #[getter]
    fn tag(&self) -> u64 {
        self.0.tag
    }

    /// The message's length.
    #[getter]
    fn nbytes(&self) -> usize {
        self.0.len
    }

    /// The path that carried it, or `None` for a message to oneself or a collective.
    #[getter]
    fn path(&self) -> Option<&'static str> {
        self.0.path.map(|path| path.name())
    }

    fn __repr__(&self) -> String {
        let byway::Status { peer, tag, len, .. } = self.0;
        let path = self.path().map_or("None".into(), |path| format!("'{path}'"));
        format!("Status(peer={peer}, tag={tag}, nbytes={len}, path={path})")
    }
}

/// The buffers of an operation.
#[derive(Default)]
pub struct Held {
    pub first: Option<View>,
    pub rest: Vec<View>,
}

/// An operation with its buffers. Its group must outlive it.
pub struct Flight {
    // Declared first, so that the operation has ended before the buffers are released.
    request: byway::Request<'static, ()>,
    held: Held,
    /// A receive fails if its message is shorter than this.
    at_least: usize,
}

type Outcome = Result<byway::Status, Failure>;

impl Flight {
    /// # Safety
    /// The request's buffers are `RawBuffer`s of `held`, and its group outlives the result.
    #[inline(always)]
    pub unsafe fn new<B>(request: byway::Request<B>, held: Held) -> Self {
        // SAFETY: the caller's promise. Only the lifetime changes.
        let request = unsafe {
            std::mem::transmute::<byway::Request<()>, byway::Request<'static, ()>>(
                request.without_buffer(),
            )
        };
        Self { request, held, at_least: 0 }
    }

    #[inline(always)]
    pub fn filling(mut self, len: usize) -> Self {
        self.at_least = len;
        self
    }

    pub fn has_ended(&mut self, group: &Group, poll: bool) -> bool {
        self.request.pending().is_none_or(|operation| front::has_ended(group, operation, poll))
            && !self.request.is_busy_on_gpu()
    }

    /// The result of an operation that has ended, or has only its GPU left to wait for.
    #[inline(always)]
    fn outcome(&mut self, py: Python, group: &Group) -> Outcome {
        let request = &mut self.request;
        match if request.is_on_gpu() { py.detach(|| request.wait()) } else { request.wait() } {
            Ok(status) if status.len >= self.at_least => Ok(status),
            Ok(status) => Err(self.too_short(group, status)),
            Err(error) => {
                if error.kind() == ErrorKind::BufferLost {
                    // A GPU copy may yet touch them, so their allocator must not hand them out again.
                    std::mem::forget(std::mem::take(&mut self.held));
                }
                Err(error.into())
            }
        }
    }

    #[cold]
    fn too_short(
        &self,
        group: &Group,
        byway::Status { peer, tag, len, .. }: byway::Status,
    ) -> Failure {
        let rank = group.world_ranks()[peer];
        let text = format!(
            "the message from rank {rank} with tag {tag} has {len} bytes, and filled only the start \
             of a buffer of {}; pass partial=True if that is meant",
            self.at_least
        );
        Failure::new(ErrorKind::BufferTooSmall, text, Some(rank))
    }

    /// Waits for the end. Ctrl-C gives the operation up.
    #[inline(always)]
    pub fn finish(
        self,
        py: Python,
        raw_group: &RawGroup,
        timeout: Duration,
    ) -> PyResult<byway::Status> {
        self.conclude(py, raw_group, timeout)?.map_err(|failure| raw_group.raise(py, failure))
    }

    /// Like `finish`, but the only exception is that of a signal's handler.
    #[inline(always)]
    pub fn conclude(
        mut self,
        py: Python,
        raw_group: &RawGroup,
        timeout: Duration,
    ) -> PyResult<Outcome> {
        if !self.request.is_settled()
            && let Some(operation) = self.request.pending_after_spin()
            && !front::has_ended(raw_group.group(), operation, false)
            && let Err(interrupt) = await_end(py, raw_group.group(), operation, timeout)
        {
            self.abandon(py, raw_group, operation);
            return Err(interrupt);
        }
        Ok(self.outcome(py, raw_group.group()))
    }

    #[cold]
    fn abandon(mut self, py: Python, raw_group: &RawGroup, operation: Pending) {
        py.detach(|| {
            operation.abandon(raw_group.group());
            let _ = front::await_any(raw_group.group(), &[operation], Duration::MAX, || true, None);
        });
        let _ = self.outcome(py, raw_group.group());
    }
}

enum State {
    Flying(Flight),
    Ended(Outcome),
}

/// A send, a receive or a collective under way. It keeps its buffers alive, and can be awaited.
///
/// The operation goes on if the request is dropped.
#[pyclass(frozen, module = "byway")]
pub struct Request {
    state: Mutex<State>,
    raw_group: Py<RawGroup>,
}

impl Request {
    #[inline]
    pub fn new(raw_group: &Bound<RawGroup>, mut flight: Flight) -> Self {
        let state = match flight.request.is_settled() {
            true => State::Ended(flight.outcome(raw_group.py(), raw_group.get().group())),
            false => State::Flying(flight),
        };
        Self { state: Mutex::new(state), raw_group: raw_group.clone().unbind() }
    }

    #[inline]
    fn state(&self, py: Python) -> MutexGuard<'_, State> {
        self.state.lock_py_attached(py).unwrap_or_else(PoisonError::into_inner)
    }

    /// What a thread that is about to wait has to wait for in the engine.
    pub fn awaited(&self, py: Python) -> Option<Pending> {
        let on_gpu = matches!(&*self.state(py), State::Flying(it) if it.request.is_on_gpu());
        // The engine does not hear of the end of a GPU's work, so that is waited for here.
        if on_gpu { self.settle(py, Look::Spin).err() } else { self.pending(py) }
    }

    fn pending(&self, py: Python) -> Option<Pending> {
        match &mut *self.state(py) {
            State::Flying(flight) => flight.request.pending(),
            State::Ended(_) => None,
        }
    }

    /// The outcome if there is one, which releases the buffers. Otherwise the operation.
    #[inline]
    fn settle(&self, py: Python, look: Look) -> Result<Outcome, Pending> {
        let (group, mut state) = (self.raw_group.get().group(), self.state(py));
        let flight = match &mut *state {
            State::Ended(outcome) => return Ok(outcome.clone()),
            State::Flying(flight) => flight,
        };
        let pending = match look {
            Look::Spin => flight.request.pending_after_spin(),
            Look::Poll | Look::Peek => flight.request.pending(),
        };
        if let Some(operation) = pending
            && (!front::has_ended(group, operation, look == Look::Poll)
                || (look != Look::Spin && flight.request.is_busy_on_gpu()))
        {
            return Err(operation);
        }
        let outcome = flight.outcome(py, group);
        let landed = std::mem::replace(&mut *state, State::Ended(outcome.clone()));
        drop(state);
        drop(landed);
        Ok(outcome)
    }

    /// Waits for the end.
    #[inline]
    pub fn succeeds(&self, py: Python) -> PyResult<bool> {
        self.await_outcome(py, self.raw_group.get().session.timeout).map(|outcome| outcome.is_ok())
    }

    #[inline]
    fn await_outcome(&self, py: Python, timeout: Duration) -> PyResult<Outcome> {
        loop {
            match self.settle(py, Look::Spin) {
                Ok(outcome) => return Ok(outcome),
                Err(operation) => await_end(py, self.raw_group.get().group(), operation, timeout)?,
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Look {
    Peek,
    Poll,
    /// The caller is about to wait, so a receive may spin for a moment, and a GPU is waited for.
    Spin,
}

#[pymethods]
impl Request {
    /// Waits for the end and returns the status, or raises the operation's error. Asking again gives
    /// the same answer.
    ///
    /// After `timeout` seconds, or the world's timeout, the operation is given up. After Ctrl-C it
    /// goes on.
    #[pyo3(signature = (timeout=None))]
    pub fn wait(&self, py: Python, timeout: Option<f64>) -> PyResult<Status> {
        let raw_group = self.raw_group.get();
        let outcome = self.await_outcome(py, raw_group.timeout_of(timeout)?)?;
        outcome.map(Status).map_err(|failure| raw_group.raise(py, failure))
    }

    /// Whether the operation has ended, so that `wait` returns or raises at once.
    fn test(&self, py: Python) -> bool {
        self.settle(py, Look::Poll).is_ok()
    }

    /// Cancels the operation, and returns whether that was in time. If not, `wait` has its result.
    fn cancel(&self, py: Python) -> PyResult<bool> {
        self._begin_cancel(py);
        let outcome = self.await_outcome(py, self.raw_group.get().session.timeout)?;
        Ok(outcome.is_err_and(|it| matches!(it.kind(), ErrorKind::Cancelled | ErrorKind::Aborted)))
    }

    fn __await__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        static AWAITED: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let awaited = AWAITED.import(this.py(), "byway._watcher", "awaited")?;
        awaited.call1((this,))?.call_method0("__await__")
    }

    fn __repr__(&self, py: Python) -> String {
        match self.settle(py, Look::Peek) {
            Ok(Ok(status)) => format!("<Request: {}>", Status(status).__repr__()),
            Ok(Err(failure)) => format!("<Request: failed with {:?}>", failure.kind()),
            Err(_) => "<Request: under way>".into(),
        }
    }

    #[getter]
    fn _raw_group(&self) -> &Py<RawGroup> {
        &self.raw_group
    }

    /// What a `Bell` waits for on its behalf.
    fn _step(this: Bound<Self>) -> Bound<Self> {
        this
    }

    /// Like `test`, without driving the engine.
    fn _has_ended(&self, py: Python) -> bool {
        self.settle(py, Look::Peek).is_ok()
    }

    fn _begin_cancel(&self, py: Python) {
        if let Some(operation) = self.pending(py) {
            operation.cancel(self.raw_group.get().group());
        }
    }

    /// Begins to give it up, as the world's timeout does.
    fn _expire(&self, py: Python) {
        if let Some(operation) = self.pending(py) {
            operation.expire(self.raw_group.get().group(), self.raw_group.get().session.timeout);
        }
    }
}

impl Drop for Request {
    #[inline]
    fn drop(&mut self) {
        let session = &self.raw_group.get().session;
        let state = self.state.get_mut().unwrap_or_else(PoisonError::into_inner);
        if let State::Flying(flight) = state
            && !flight.has_ended(&session.world, false)
        {
            let dropped = Err(Failure::new(ErrorKind::Cancelled, "", None));
            if let State::Flying(flight) = std::mem::replace(state, State::Ended(dropped)) {
                // An interpreter that is finalising cannot be attached to, and the send may go on.
                let flight = std::mem::ManuallyDrop::new(flight);
                Python::try_attach(|py| {
                    session.adopt(
                        std::mem::ManuallyDrop::into_inner(flight),
                        self.raw_group.clone_ref(py),
                    )
                });
            }
        }
    }
}
