//! mpi4py's buffer specifications, and the calls of `byway.MPI` that a wrapper in Python would slow down.

pub mod semantics;

use byway::ErrorKind;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyList, PyString, PyTuple, PyType};

use crate::failure::{Failure, invalid_buffer};
use crate::raw_group::RawGroup;
use crate::raw_group::collective::{Call, Operation, Reduction};
use crate::raw_group::request::{Flight, Request};
use crate::view::{Access, Buffer, Item, View};

const ANY: i64 = -1;
const PROC_NULL: i64 = -2;

#[pyclass(frozen, subclass, module = "byway._native")]
pub struct Datatype(Item);

#[pymethods]
impl Datatype {
    /// `code` is a type string such as `f8`.
    #[new]
    #[pyo3(signature = (code, *_rest))]
    fn new(code: &str, _rest: &Bound<PyTuple>) -> PyResult<Self> {
        Item::of_code(code).map(Self).ok_or_else(|| PyValueError::new_err(code.to_owned()))
    }

    /// In bytes.
    #[getter]
    fn size(&self) -> usize {
        self.0.size
    }
}

/// A datatype, or a type code that stands for one.
#[inline]
fn item_of(datatype: &Bound<PyAny>) -> PyResult<Item> {
    static LOOK_UP: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    if let Ok(datatype) = datatype.cast::<Datatype>() {
        return Ok(datatype.get().0);
    }
    let found = LOOK_UP.import(datatype.py(), "byway.MPI._types", "look_up")?.call1((datatype,))?;
    Ok(found.cast::<Datatype>()?.get().0)
}

#[inline]
fn number(what: &str, value: Option<Bound<PyAny>>) -> PyResult<Option<usize>> {
    let Some(value) = value.filter(|value| !value.is_none()) else { return Ok(None) };
    let negative = |_| invalid_buffer(format!("a {what} cannot be {value}"));
    usize::try_from(value.extract::<i64>()?).map(Some).map_err(negative)
}

/// An array, or `[array, count, displacement, datatype]` with any of mpi4py's omissions. The count is
/// that of each of `blocks`.
#[inline]
fn view_of(spec: &Bound<PyAny>, access: Access, blocks: usize) -> PyResult<View> {
    if let Ok(list) = spec.cast::<PyList>() {
        listed(list.iter(), access, blocks)
    } else if let Ok(tuple) = spec.cast::<PyTuple>() {
        listed(tuple.iter(), access, blocks)
    } else if spec.is_none() {
        Ok(View::empty(Item::BYTES))
    } else {
        View::of(spec, access)
    }
}

#[inline]
fn listed<'py>(
    mut fields: impl ExactSizeIterator<Item = Bound<'py, PyAny>>,
    access: Access,
    blocks: usize,
) -> PyResult<View> {
    let len = fields.len();
    let (Some(array), 1..=4) = (fields.next(), len) else {
        return Err(PyValueError::new_err(format!(
            "a buffer is an array, or a list of an array and up to 3 of count, displacement and \
             datatype; this list has {len} entries"
        )));
    };
    let is_type =
        |it: &Bound<PyAny>| it.is_instance_of::<Datatype>() || it.is_instance_of::<PyString>();
    let (mut count, mut first, datatype) = match (fields.next(), fields.next(), fields.next()) {
        (Some(only), None, _) if is_type(&only) => (None, None, Some(only)),
        (count, datatype, None) => (count, None, datatype),
        all => all,
    };
    if let Some(pair) =
        count.take_if(|it| it.is_instance_of::<PyTuple>() || it.is_instance_of::<PyList>())
    {
        let Ok([counted, displaced]) = pair.extract::<[Bound<PyAny>; 2]>() else {
            return Err(PyTypeError::new_err(format!(
                "expected (count, displacement), not {pair}"
            )));
        };
        (count, first) = (Some(counted), Some(displaced));
    }
    let mut view =
        if array.is_none() { View::empty(Item::BYTES) } else { View::of(&array, access)? };
    if let Some(datatype) = datatype.filter(|it| !it.is_none()) {
        view.item = item_of(&datatype)?;
    }
    let (first, size) = (number("displacement", first)?.unwrap_or(0), view.item.size);
    let count = match number("count", count)? {
        Some(count) => count.saturating_mul(blocks),
        None if view.len().is_multiple_of(size) => (view.len() / size).saturating_sub(first),
        None => {
            let text = format!("{} bytes are no whole number of items of {size}", view.len());
            return Err(invalid_buffer(text));
        }
    };
    view.narrow(first, count).map(|()| view)
}

/// The memory that a specification names.
#[pyfunction]
pub fn specified(spec: &Bound<PyAny>, writable: bool, blocks: usize) -> PyResult<Buffer> {
    view_of(spec, if writable { Access::Write } else { Access::Read }, blocks).map(Buffer)
}

#[pyclass(frozen, subclass, module = "byway._native")]
pub struct Comm {
    /// `None` for `COMM_NULL`.
    raw_group: Option<Py<RawGroup>>,
}

impl Comm {
    #[inline(always)]
    fn raw_group<'py>(&self, py: Python<'py>) -> PyResult<&Bound<'py, RawGroup>> {
        match &self.raw_group {
            Some(raw_group) => Ok(raw_group.bind(py)),
            None => {
                let factory = py.import("byway.MPI._errors")?.getattr("from_kind")?;
                let text = "COMM_NULL is no communicator";
                Err(Failure::new(ErrorKind::Cancelled, text, None).raise(&factory))
            }
        }
    }

    /// `None` for `PROC_NULL`, as from `begin_receive`.
    #[inline(always)]
    fn begin_send(&self, buf: &Bound<PyAny>, dest: i64, tag: i64) -> PyResult<Option<Flight>> {
        let (py, raw_group) = (buf.py(), self.raw_group(buf.py())?.get());
        if dest == PROC_NULL {
            return Ok(None);
        }
        let tag = tag_of(py, tag)?;
        // SAFETY: every caller ends the flight, or gives it to a request, which holds the group.
        unsafe { raw_group.send(py, view_of(buf, Access::Read, 1)?, dest, tag) }.map(Some)
    }

    #[inline(always)]
    fn begin_receive(&self, buf: &Bound<PyAny>, source: i64, tag: i64) -> PyResult<Option<Flight>> {
        let (py, raw_group) = (buf.py(), self.raw_group(buf.py())?.get());
        if source == PROC_NULL {
            return Ok(None);
        }
        let tag = (tag != ANY).then(|| tag_of(py, tag)).transpose()?;
        let source = (source != ANY).then_some(source);
        // SAFETY: as in `begin_send`.
        unsafe { raw_group.receive(py, view_of(buf, Access::Write, 1)?, source, tag) }.map(Some)
    }

    #[inline(always)]
    fn finish(
        &self,
        py: Python,
        flight: Option<Flight>,
        status: Option<&Bound<PyAny>>,
    ) -> PyResult<()> {
        let raw_group = self.raw_group(py)?.get();
        let ended =
            flight.map(|it| it.finish(py, raw_group, raw_group.session.timeout)).transpose()?;
        if let Some(status) = status {
            let fields =
                ended.map_or((PROC_NULL, ANY, 0), |it| (it.peer as i64, it.tag as i64, it.len));
            status.call_method1(intern!(py, "_fill"), fields)?;
        }
        Ok(())
    }

    /// An `MPI.Request`. Running its `__init__` would take as long as a small message does.
    #[inline(always)]
    fn request<'py>(&self, py: Python<'py>, flight: Option<Flight>) -> PyResult<Bound<'py, PyAny>> {
        let (raw_group, class) = (self.raw_group(py)?, request_class(py)?);
        let operation = match flight {
            Some(flight) => Bound::new(py, Request::new(raw_group, flight))?.into_any(),
            None => py.import("byway.MPI._requests")?.getattr("NOTHING")?,
        };
        // SAFETY: it is what `object.__new__` does for a class that is written in Python.
        let request = unsafe {
            Bound::from_owned_ptr_or_err(py, pyo3::ffi::PyType_GenericAlloc(class.as_type_ptr(), 0))
        }?;
        request.setattr(intern!(py, "_operation"), operation).map(|()| request)
    }
}

#[inline]
fn request_class(py: Python<'_>) -> PyResult<&Bound<'_, PyType>> {
    static CLASS: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    CLASS.import(py, "byway.MPI._requests", "Request")
}

/// Calls `wait` on each `MPI.Request`, or for the plain ones does what that would.
#[pyfunction]
pub fn wait_all(requests: &Bound<PyAny>) -> PyResult<()> {
    let py = requests.py();
    let (class, field) = (request_class(py)?, intern!(py, "_operation"));
    for request in requests.try_iter()? {
        let request = request?;
        if request.is_exact_instance(class)
            && let Ok(operation) = request.getattr(field)?.cast_exact::<Request>()
            && operation.get().succeeds(py)?
        {
            request.setattr(field, py.None())?;
        } else {
            request.call_method0(intern!(py, "wait"))?;
        }
    }
    Ok(())
}

#[inline]
fn tag_of(py: Python, tag: i64) -> PyResult<u64> {
    u64::try_from(tag).or_else(|_| {
        Err(PyErr::from_value(py.import("byway.MPI._errors")?.call_method1("bad_tag", (tag,))?))
    })
}

#[pymethods]
#[expect(non_snake_case, reason = "mpi4py's names")]
impl Comm {
    #[new]
    #[pyo3(signature = (raw_group, *_rest))]
    fn new(raw_group: Option<Py<RawGroup>>, _rest: &Bound<PyTuple>) -> Self {
        Self { raw_group }
    }

    /// Sends a buffer, and returns when it may be changed again.
    #[pyo3(signature = (buf, dest, tag=0))]
    fn Send(&self, buf: &Bound<PyAny>, dest: i64, tag: i64) -> PyResult<()> {
        self.finish(buf.py(), self.begin_send(buf, dest, tag)?, None)
    }

    /// Receives into a buffer, which may be longer than the message.
    #[pyo3(signature = (buf, source=ANY, tag=ANY, status=None))]
    #[pyo3(text_signature = "($self, buf, source=-1, tag=-1, status=None)")]
    fn Recv(
        &self,
        buf: &Bound<PyAny>,
        source: i64,
        tag: i64,
        status: Option<&Bound<PyAny>>,
    ) -> PyResult<()> {
        self.finish(buf.py(), self.begin_receive(buf, source, tag)?, status)
    }

    /// Sends and receives at once.
    #[pyo3(signature = (sendbuf, dest, sendtag=0, recvbuf=None, source=ANY, recvtag=ANY, status=None))]
    #[pyo3(
        text_signature = "($self, sendbuf, dest, sendtag=0, recvbuf=None, source=-1, recvtag=-1, status=None)"
    )]
    #[expect(clippy::too_many_arguments, reason = "mpi4py's signature")]
    fn Sendrecv(
        &self,
        sendbuf: &Bound<PyAny>,
        dest: i64,
        sendtag: i64,
        recvbuf: Option<&Bound<PyAny>>,
        source: i64,
        recvtag: i64,
        status: Option<&Bound<PyAny>>,
    ) -> PyResult<()> {
        let (py, none) = (sendbuf.py(), sendbuf.py().None());
        let receive = self.begin_receive(recvbuf.unwrap_or(none.bind(py)), source, recvtag)?;
        self.finish(py, self.begin_send(sendbuf, dest, sendtag)?, None)?;
        self.finish(py, receive, status)
    }

    /// Begins a `Send`.
    #[pyo3(signature = (buf, dest, tag=0))]
    fn Isend<'py>(
        &self,
        buf: &Bound<'py, PyAny>,
        dest: i64,
        tag: i64,
    ) -> PyResult<Bound<'py, PyAny>> {
        self.request(buf.py(), self.begin_send(buf, dest, tag)?)
    }

    /// Begins a `Recv`.
    #[pyo3(signature = (buf, source=ANY, tag=ANY), text_signature = "($self, buf, source=-1, tag=-1)")]
    fn Irecv<'py>(
        &self,
        buf: &Bound<'py, PyAny>,
        source: i64,
        tag: i64,
    ) -> PyResult<Bound<'py, PyAny>> {
        self.request(buf.py(), self.begin_receive(buf, source, tag)?)
    }

    /// Like `RawGroup.collective`, on specifications.
    #[pyo3(signature = (wait, operation, input, output, reduction=None, root=0, counts=None, incoming=None))]
    #[expect(clippy::too_many_arguments, reason = "an object to hold them would slow small calls")]
    fn _collective(
        &self,
        py: Python,
        wait: bool,
        operation: Operation,
        input: Option<&Bound<PyAny>>,
        output: Option<&Bound<PyAny>>,
        reduction: Option<Reduction>,
        root: i64,
        counts: Option<Vec<i64>>,
        incoming: Option<Vec<i64>>,
    ) -> PyResult<Option<Request>> {
        let call = Call { operation, reduction, root, counts, incoming, typed: false };
        call.make(self.raw_group(py)?, wait, input, output, view_of)
    }
}
