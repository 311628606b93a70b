//! The calls of `byway.Group` that a wrapper in Python would slow down.

use pyo3::prelude::*;

use crate::raw_group::request::{Flight, Request, Status};
use crate::raw_group::{RawGroup, Tag};
use crate::view::{Access, View};

#[pyclass(frozen, subclass, module = "byway._native")]
pub struct Group {
    #[pyo3(get, name = "_raw_group")]
    raw_group: Py<RawGroup>,
}

impl Group {
    #[inline(always)]
    fn begin_send(&self, buffer: &Bound<PyAny>, dest: i64, tag: Tag) -> PyResult<Flight> {
        // SAFETY: every caller ends the flight, or gives it to a request, which holds the group.
        unsafe {
            self.raw_group.get().send(buffer.py(), View::of(buffer, Access::Read)?, dest, tag.0)
        }
    }

    #[inline(always)]
    fn begin_receive(
        &self,
        buffer: &Bound<PyAny>,
        source: Option<i64>,
        tag: Option<Tag>,
        partial: bool,
    ) -> PyResult<Flight> {
        let (view, tag) = (View::of(buffer, Access::Write)?, tag.map(|tag| tag.0));
        let at_least = if partial { 0 } else { view.len() };
        // SAFETY: as in `begin_send`.
        let flight = unsafe { self.raw_group.get().receive(buffer.py(), view, source, tag) }?;
        Ok(flight.filling(at_least))
    }
}

#[pymethods]
impl Group {
    #[new]
    fn new(raw_group: Py<RawGroup>) -> Self {
        Self { raw_group }
    }

    /// This rank's number, from 0.
    #[getter]
    fn rank(&self) -> usize {
        self.raw_group.get().rank()
    }

    /// The number of ranks.
    #[getter]
    fn size(&self) -> usize {
        self.raw_group.get().size()
    }

    /// Sends an array to rank `dest`, and returns when it may be changed again.
    ///
    /// A large message waits for its receive, so two ranks that both send first need `isend`.
    #[pyo3(signature = (buffer, dest, tag=Tag(0), *, timeout=None))]
    #[pyo3(text_signature = "($self, buffer, dest, tag=0, *, timeout=None)")]
    fn send(
        &self,
        buffer: &Bound<PyAny>,
        dest: i64,
        tag: Tag,
        timeout: Option<f64>,
    ) -> PyResult<Status> {
        let raw_group = self.raw_group.get();
        let timeout = raw_group.timeout_of(timeout)?;
        self.begin_send(buffer, dest, tag)?.finish(buffer.py(), raw_group, timeout).map(Status)
    }

    /// Fills an array with the oldest message from `source` with `tag`. `None` means any.
    ///
    /// With `partial`, the message may be shorter than the array.
    #[pyo3(signature = (buffer, source=None, tag=None, *, partial=false, timeout=None))]
    fn recv(
        &self,
        buffer: &Bound<PyAny>,
        source: Option<i64>,
        tag: Option<Tag>,
        partial: bool,
        timeout: Option<f64>,
    ) -> PyResult<Status> {
        let raw_group = self.raw_group.get();
        let timeout = raw_group.timeout_of(timeout)?;
        let flight = self.begin_receive(buffer, source, tag, partial)?;
        flight.finish(buffer.py(), raw_group, timeout).map(Status)
    }

    /// Begins a `send`. Leave the array unchanged until the request has ended.
    #[pyo3(signature = (buffer, dest, tag=Tag(0)), text_signature = "($self, buffer, dest, tag=0)")]
    fn isend(&self, buffer: &Bound<PyAny>, dest: i64, tag: Tag) -> PyResult<Request> {
        Ok(Request::new(self.raw_group.bind(buffer.py()), self.begin_send(buffer, dest, tag)?))
    }

    /// Begins a `recv`. Leave the array alone until the request has ended.
    #[pyo3(signature = (buffer, source=None, tag=None, *, partial=false))]
    fn irecv(
        &self,
        buffer: &Bound<PyAny>,
        source: Option<i64>,
        tag: Option<Tag>,
        partial: bool,
    ) -> PyResult<Request> {
        let flight = self.begin_receive(buffer, source, tag, partial)?;
        Ok(Request::new(self.raw_group.bind(buffer.py()), flight))
    }
}
