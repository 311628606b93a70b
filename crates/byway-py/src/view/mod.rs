//! The memory of a Python object.

pub mod dlpack;
mod exported;
pub mod gpu;
mod item;

use byway::RawBuffer;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyByteArray, PyBytes, PyMemoryView};

use crate::failure::invalid_buffer;
use exported::Exported;
pub use item::Item;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
}

/// Contiguous memory, which stays valid while this lives.
pub struct View {
    address: u64,
    len: usize,
    pub item: Item,
    gpu: bool,
    writable: bool,
    _owner: Owner,
}

#[expect(dead_code, reason = "they are only kept alive")]
enum Owner {
    Nobody,
    Exported(Exported),
    Object(Py<PyAny>),
    Scratch(gpu::Scratch),
}

impl View {
    pub fn empty(item: Item) -> Self {
        Self { address: 0, len: 0, item, gpu: false, writable: true, _owner: Owner::Nobody }
    }

    /// Work that the object's library has queued on a GPU buffer has finished when this returns.
    #[inline]
    pub fn of(object: &Bound<PyAny>, access: Access) -> PyResult<Self> {
        let view = match Exported::of(object) {
            Ok(exported) => Self::exported(object, exported)?,
            Err(refusal) => Self::foreign(object, refusal)?,
        };
        if access == Access::Write && !view.writable {
            let what = object.get_type().name()?;
            return Err(invalid_buffer(format!("cannot receive into a read-only {what}")));
        }
        Ok(view)
    }

    #[inline]
    fn exported(object: &Bound<PyAny>, exported: Exported) -> PyResult<Self> {
        let Some(item) = Item::of_format(exported.format(), exported.item_size()) else {
            return Err(refuse(object, "refuse_objects", ()));
        };
        if !exported.is_contiguous(b'C') {
            return Err(refuse(object, "refuse_layout", exported.is_contiguous(b'F')));
        }
        let (address, len, writable) = (exported.address(), exported.len(), exported.is_writable());
        gpu::await_named_stream(object)?;
        // PyCUDA's `as_buffer` passes GPU memory off as a memoryview of nothing.
        let gpu = object.is_exact_instance_of::<PyMemoryView>()
            && object.getattr(pyo3::intern!(object.py(), "obj"))?.is_none()
            && gpu::is_disguised(object.py(), address)?;
        Ok(Self { address, len, item, gpu, writable, _owner: Owner::Exported(exported) })
    }

    /// An object outside the buffer protocol. `refusal` is that protocol's answer, if it gave one.
    #[inline(never)]
    fn foreign(object: &Bound<PyAny>, refusal: Option<PyErr>) -> PyResult<Self> {
        static DESCRIBE: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        if let Ok(buffer) = object.cast_exact::<Buffer>() {
            return Ok(buffer.get().0.shared(object));
        }
        let describe = DESCRIBE.import(object.py(), "byway._arrays", "describe")?;
        let (address, len, code, writable, gpu, owner): (_, _, String, _, _, _) =
            describe.call1((object, refusal))?.extract()?;
        let item = Item::of_code(&code).unwrap_or(Item::BYTES);
        Ok(Self { address, len, item, gpu, writable, _owner: Owner::Object(owner) })
    }

    /// The same memory, kept alive by `owner`.
    fn shared(&self, owner: &Bound<PyAny>) -> Self {
        Self { _owner: Owner::Object(owner.clone().unbind()), ..*self }
    }

    /// Keeps `count` items, from item `first` on.
    #[inline]
    pub fn narrow(&mut self, first: usize, count: usize) -> PyResult<()> {
        let size = self.item.size;
        let end = first.checked_add(count).and_then(|end| end.checked_mul(size));
        if end.is_none_or(|end| end > self.len) {
            return Err(invalid_buffer(format!(
                "the buffer holds {} items of {size} bytes, too few for {count} from item {first} on",
                self.len / size
            )));
        }
        (self.address, self.len) = (self.address + (first * size) as u64, count * size);
        Ok(())
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// # Safety
    /// An operation on the result must end before this is dropped.
    #[inline(always)]
    pub unsafe fn raw(&self) -> RawBuffer {
        // SAFETY: the owner keeps the memory valid. As with any Python buffer, it is for the program
        // to leave it alone meanwhile.
        let raw = unsafe {
            match self.gpu {
                true => RawBuffer::gpu(self.address, self.len),
                false => RawBuffer::host(self.address as *mut u8, self.len),
            }
        };
        raw.of(self.item.element)
    }

    pub fn fills_gpu(&self) -> bool {
        self.gpu && self.len > 0
    }

    /// Whether beginning an operation on it may take long enough for other threads to care.
    #[inline]
    pub fn is_heavy(&self) -> bool {
        self.gpu || self.len > 256 << 10
    }
}

/// The error that a function of `byway._arrays` raises.
#[cold]
fn refuse<'py>(object: &Bound<'py, PyAny>, name: &str, detail: impl IntoPyObject<'py>) -> PyErr {
    let raise = || object.py().import("byway._arrays")?.call_method1(name, (object, detail));
    raise().map_or_else(|error| error, PyErr::from_value)
}

/// A view for Python code that cuts buffers up, or copies between them.
#[pyclass(frozen, module = "byway._native")]
pub struct Buffer(pub View);

#[pymethods]
impl Buffer {
    #[new]
    fn new(object: &Bound<PyAny>) -> PyResult<Self> {
        View::of(object, Access::Read).map(Self)
    }

    #[getter]
    fn nbytes(&self) -> usize {
        self.0.len
    }

    #[getter]
    fn itemsize(&self) -> usize {
        self.0.item.size
    }

    /// The items' type, such as `f8`.
    #[getter]
    fn code(&self) -> String {
        self.0.item.code()
    }

    /// `count` of its items, from item `first` on.
    fn part(this: &Bound<Self>, first: usize, count: usize) -> PyResult<Self> {
        let mut part = this.get().0.shared(this);
        part.narrow(first, count).map(|()| Self(part))
    }

    /// Room for `count` such items, in the same kind of memory.
    fn scratch(&self, py: Python, count: usize) -> PyResult<Self> {
        let (item, len) = (self.0.item, count.saturating_mul(self.0.item.size));
        if let Some(context) = self.0.context()? {
            let memory = py.detach(|| context.alloc(len)).map_err(gpu::failed)?;
            let (address, _owner) = (memory.address(), Owner::Scratch(memory.into()));
            return Ok(Self(View { address, len, item, gpu: true, writable: true, _owner }));
        }
        if len == 0 {
            return Ok(Self(View { gpu: self.0.gpu, ..View::empty(item) }));
        }
        let bytes = py.get_type::<PyByteArray>().call1((len,))?;
        View::of(&bytes, Access::Write).map(|view| Self(View { item, ..view }))
    }

    /// Fills it from an object of the same length that it does not overlap.
    fn fill(&self, source: &Bound<PyAny>) -> PyResult<()> {
        let (py, to, from) = (source.py(), &self.0, View::of(source, Access::Read)?);
        if !to.writable || to.len != from.len {
            let text = format!("cannot copy {} bytes into these {}", from.len, to.len);
            return Err(invalid_buffer(text));
        }
        // SAFETY: both views live until it returns, and are equally long.
        unsafe {
            gpu::copy(py, to.context()?.or(from.context()?), to.address, from.address, to.len)
        }
    }

    /// A copy in host memory.
    fn read<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        let (context, View { address, len, .. }) = (self.0.context()?, &self.0);
        PyBytes::new_with(py, *len, |to| {
            // SAFETY: both are `len` bytes long, and live until it returns.
            unsafe { gpu::copy(py, context, to.as_mut_ptr() as u64, *address, *len) }
        })
    }
}
