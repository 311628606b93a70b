//! A group of the library, with the calls from which the package's Python code builds the rest.

pub mod collective;
pub mod message;
pub mod request;
pub mod session;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use byway::{ErrorKind, Group, Memory, Route, front};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::failure::{Failure, duration};
use crate::raw_group::collective::{Call, Operation, Reduction};
use crate::raw_group::message::{Message, Summary, fetch, summary};
use crate::raw_group::request::{Flight, Held, Request, Status};
use crate::raw_group::session::Session;
use crate::view::{Access, View};
use crate::waiting::interruptibly;

#[pyclass(frozen, module = "byway._native")]
pub struct RawGroup {
    /// `None` for the world itself.
    group: Option<Group>,
    pub session: Arc<Session>,
    freed: AtomicBool,
    /// Whether it has begun a collective on GPU memory.
    pub has_used_gpu: AtomicBool,
}

/// A tag as Python gives it.
#[derive(Clone, Copy)]
pub struct Tag(pub u64);

impl FromPyObject<'_, '_> for Tag {
    type Error = PyErr;

    #[inline]
    fn extract(tag: Borrowed<PyAny>) -> PyResult<Self> {
        let invalid =
            |_| PyValueError::new_err(format!("a tag is from 0 to 2**64 - 1, not {:?}", &*tag));
        tag.extract().map(Self).map_err(invalid)
    }
}

impl RawGroup {
    pub fn new(session: Arc<Session>, group: Option<Group>) -> Self {
        Self { group, session, freed: false.into(), has_used_gpu: false.into() }
    }

    #[inline(always)]
    pub fn group(&self) -> &Group {
        self.group.as_ref().unwrap_or(&self.session.world)
    }

    /// The group, to begin something on it.
    #[inline(always)]
    pub fn open(&self, py: Python) -> PyResult<&Group> {
        let closed = self.session.closed.load(Relaxed);
        if closed || self.freed.load(Relaxed) {
            let text =
                if closed { "the world is closed" } else { "the communicator has been freed" };
            return Err(self.raise(py, Failure::new(ErrorKind::Cancelled, text, None)));
        }
        Ok(self.group())
    }

    #[cold]
    pub fn raise(&self, py: Python, failure: impl Into<Failure>) -> PyErr {
        failure.into().raise(self.session.factory.bind(py))
    }

    #[inline]
    pub fn timeout_of(&self, seconds: Option<f64>) -> PyResult<Duration> {
        seconds.map_or(Ok(self.session.timeout), duration)
    }

    /// The library itself refuses a rank that is too large.
    #[inline]
    pub fn rank_of(&self, py: Python, rank: i64) -> PyResult<usize> {
        usize::try_from(rank).map_err(|_| {
            let text = format!("there is no rank {rank}: they are 0 to {}", self.size() - 1);
            self.raise(py, Failure::new(ErrorKind::NoSuchRank, text, None))
        })
    }

    #[inline]
    pub fn source_of(&self, py: Python, rank: Option<i64>) -> PyResult<Option<usize>> {
        rank.map(|rank| self.rank_of(py, rank)).transpose()
    }

    /// # Safety
    /// This group must outlive the result, as for `receive`.
    #[inline(always)]
    pub unsafe fn send(&self, py: Python, view: View, dest: i64, tag: u64) -> PyResult<Flight> {
        let (group, dest) = (self.open(py)?, self.rank_of(py, dest)?);
        // SAFETY: the flight holds the view, and the caller the group.
        unsafe {
            let raw = view.raw();
            let request = match view.is_heavy() {
                true => py.detach(|| group.isend(raw, dest, tag)),
                false => group.isend(raw, dest, tag),
            };
            Ok(Flight::new(request, Held { first: Some(view), rest: Vec::new() }))
        }
    }

    #[inline(always)]
    pub unsafe fn receive(
        &self,
        py: Python,
        view: View,
        source: Option<i64>,
        tag: Option<u64>,
    ) -> PyResult<Flight> {
        let (group, source) = (self.open(py)?, self.source_of(py, source)?);
        // SAFETY: the flight holds the view, and the caller the group.
        unsafe {
            let raw = view.raw();
            let request = match view.is_heavy() {
                true => py.detach(|| group.irecv(raw, source, tag)),
                false => group.irecv(raw, source, tag),
            };
            Ok(Flight::new(request, Held { first: Some(view), rest: Vec::new() }))
        }
    }

    /// Runs a call of the library that makes a group.
    fn form(
        &self,
        py: Python,
        form: impl FnOnce(&Group) -> byway::Result<Option<Group>> + Send,
    ) -> PyResult<Option<Self>> {
        let group = self.open(py)?;
        let formed = py.detach(|| form(group)).map_err(|error| self.raise(py, error))?;
        Ok(formed.map(|group| Self::new(self.session.clone(), Some(group))))
    }
}

type RefusalFields = (&'static str, String, Option<&'static str>, String);
type RouteFields = (
    (usize, usize),
    &'static str,
    (Option<String>, Option<String>),
    Vec<&'static str>,
    Vec<String>,
    Vec<(String, String)>,
    Vec<RefusalFields>,
    bool,
    String,
);

fn fields(route: Route) -> RouteFields {
    let refused = route.refused.iter();
    (
        route.ranks.into(),
        if route.memory == Memory::Host { "host" } else { "gpu" },
        route.devices.clone().into(),
        route.paths.iter().map(|path| path.name()).collect(),
        route.links.iter().map(ToString::to_string).collect(),
        route.nics.iter().cloned().map(Into::into).collect(),
        refused
            .map(|it| (it.path.name(), it.verdict.to_string(), it.cause, it.evidence.clone()))
            .collect(),
        route.degraded,
        route.to_string(),
    )
}

#[pymethods]
impl RawGroup {
    #[getter]
    pub fn rank(&self) -> usize {
        self.group().rank()
    }

    #[getter]
    pub fn size(&self) -> usize {
        self.group().size()
    }

    /// The same for all groups of one open world.
    #[getter]
    fn world_id(&self) -> usize {
        Arc::as_ptr(&self.session).addr()
    }

    /// In seconds.
    #[getter]
    fn timeout(&self) -> f64 {
        self.session.timeout.as_secs_f64()
    }

    #[getter]
    fn is_closed(&self) -> bool {
        self.session.closed.load(Relaxed)
    }

    #[getter]
    fn may_have_given_up(&self) -> bool {
        self.session.may_have_given_up.load(Relaxed)
            || front::has_given_up_a_peer(&self.session.world)
    }

    fn world_ranks(&self) -> Vec<usize> {
        self.group().world_ranks()
    }

    /// A number that is the same for the ranks that share a host.
    #[getter]
    fn host(&self) -> usize {
        byway::front::host_of(self.group(), self.rank())
    }

    /// The exception for an error of this kind.
    fn error(
        &self,
        py: Python,
        kind: &str,
        text: &str,
        rank: Option<usize>,
    ) -> PyResult<Py<PyAny>> {
        self.session.factory.call1(py, (kind, text, rank))
    }

    /// One that is `synchronous` ends only once a receive has taken it.
    #[pyo3(signature = (header, parts, dest, tag, synchronous=false))]
    fn isend_parts(
        this: &Bound<Self>,
        header: &[u8],
        parts: Vec<Bound<PyAny>>,
        dest: i64,
        tag: Tag,
        synchronous: bool,
    ) -> PyResult<Request> {
        let (py, raw_group) = (this.py(), this.get());
        let (group, dest) = (raw_group.open(py)?, raw_group.rank_of(py, dest)?);
        let views = parts.iter().map(|part| View::of(part, Access::Read));
        let rest = views.collect::<PyResult<Vec<_>>>()?;
        // SAFETY: the flight holds the views, and its request the group.
        let flight = py.detach(|| unsafe {
            let raws = rest.iter().map(|view| view.raw()).collect();
            let start = if synchronous { Group::issend_parts } else { Group::isend_parts };
            Flight::new(start(group, header, raws, dest, tag.0), Held { first: None, rest })
        });
        Ok(Request::new(this, flight))
    }

    fn claim(this: &Bound<Self>, source: Option<i64>, tag: Option<Tag>) -> PyResult<Message> {
        Message::claim(this, this.get().source_of(this.py(), source)?, tag.map(|tag| tag.0))
    }

    /// Receives a small message of one part. `None` if the next is another kind, which stays queued.
    fn fetch<'py>(
        &self,
        py: Python<'py>,
        source: Option<i64>,
        tag: Option<Tag>,
        timeout: Option<f64>,
    ) -> PyResult<Option<(Bound<'py, PyBytes>, Status)>> {
        let fetched = fetch(py, self, source, tag.map(|tag| tag.0), self.timeout_of(timeout)?)?;
        Ok(fetched.map(|(bytes, status)| (bytes, Status(status))))
    }

    fn probe(
        &self,
        py: Python,
        source: Option<i64>,
        tag: Option<Tag>,
        timeout: Option<f64>,
    ) -> PyResult<Option<Summary>> {
        let (group, source) = (self.open(py)?, self.source_of(py, source)?);
        let (tag, timeout) = (tag.map(|tag| tag.0), self.timeout_of(timeout)?);
        let found = interruptibly(py, |go_on| group.probe_while(source, tag, timeout, go_on))?;
        found.map(|it| it.as_ref().map(summary)).map_err(|error| self.raise(py, error))
    }

    fn try_probe(
        &self,
        py: Python,
        source: Option<i64>,
        tag: Option<Tag>,
    ) -> PyResult<Option<Summary>> {
        let (group, source) = (self.open(py)?, self.source_of(py, source)?);
        let found = py.detach(|| group.try_probe(source, tag.map(|tag| tag.0)));
        found.map(|it| it.as_ref().map(summary)).map_err(|error| self.raise(py, error))
    }

    /// Runs a collective, or without `wait` begins it. With no `input` it is in place.
    #[pyo3(signature = (wait, operation, input, output, reduction=None, root=0, counts=None, incoming=None))]
    #[expect(clippy::too_many_arguments, reason = "an object to hold them would slow small calls")]
    fn collective(
        this: &Bound<Self>,
        wait: bool,
        operation: Operation,
        input: Option<&Bound<PyAny>>,
        output: Option<&Bound<PyAny>>,
        reduction: Option<Reduction>,
        root: i64,
        counts: Option<Vec<i64>>,
        incoming: Option<Vec<i64>>,
    ) -> PyResult<Option<Request>> {
        let call = Call { operation, reduction, root, counts, incoming, typed: true };
        call.make(this, wait, input, output, |object, access, _| View::of(object, access))
    }

    fn split(&self, py: Python, color: Option<u64>, key: i64) -> PyResult<Option<Self>> {
        self.form(py, |group| group.split(color, key))
    }

    fn subgroup(&self, py: Python, ranks: Vec<i64>) -> PyResult<Option<Self>> {
        let ranks: Vec<_> =
            ranks.iter().map(|&rank| self.rank_of(py, rank)).collect::<PyResult<_>>()?;
        self.form(py, |group| group.subgroup(&ranks).map(Some))
    }

    fn handle(&self) -> String {
        self.session.world.handle().to_string()
    }

    #[pyo3(name = "form")]
    fn form_from(
        &self,
        py: Python,
        handles: Vec<String>,
        timeout: Option<f64>,
    ) -> PyResult<Option<Self>> {
        let (world, timeout) = (&self.session.world, self.timeout_of(timeout)?);
        self.form(py, |_| {
            let mut group =
                world.form_within(&byway::front::read_handles(&handles)?, 0, timeout)?;
            byway::front::set_group_timeout(&mut group, self.session.timeout);
            Ok(Some(group))
        })
    }

    fn abort(&self) {
        if !self.session.closed.load(Relaxed) {
            self.group().abort();
        }
    }

    fn set_name(&self, py: Python, name: &str) {
        py.detach(|| self.group().set_name(name));
    }

    /// Refuses new operations.
    fn free(&self) {
        self.freed.store(true, Relaxed);
    }

    fn close(&self, py: Python, failed: Option<bool>) -> PyResult<bool> {
        self.session.close(py, failed)
    }

    fn routes(&self, py: Python) -> Vec<RouteFields> {
        py.detach(|| self.session.world.routes()).into_iter().map(fields).collect()
    }

    fn counters(&self) -> Vec<(usize, &'static str, u64, u64, u64, u64)> {
        let counters = self.session.world.counters().into_iter();
        counters
            .map(|it| {
                (
                    it.peer,
                    it.path.name(),
                    it.bytes_sent,
                    it.bytes_received,
                    it.failovers,
                    it.checksum_errors,
                )
            })
            .collect()
    }
}
