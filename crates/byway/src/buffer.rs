//! What can be sent and received.

use std::sync::Arc;

use byway_proto::route::Memory;

use byway_base::error::{Error, ErrorKind, Result};
use byway_engine::collective::Element;
use byway_transport::gpu;
use byway_transport::memory::Region;

/// Memory to send from: a slice, array, `Vec`, `Box` or `Arc` of numbers, or a [`RawBuffer`].
pub trait Buffer: sealed::Readable {}

/// Memory to receive into.
pub trait BufferMut: Buffer + sealed::Writable {}

/// A buffer that a [`Request`](crate::Request) can take over: its bytes stay where they are when
/// it is moved, and stay valid if it is leaked.
pub trait Owned: Buffer + sealed::Stable {}

impl<B: sealed::Readable + ?Sized> Buffer for B {}
impl<B: sealed::Writable + ?Sized> BufferMut for B {}
impl<B: sealed::Stable> Owned for B {}

/// Memory that byway is trusted with by address: GPU memory, or another library's tensor.
#[derive(Clone, Copy, Debug)]
pub struct RawBuffer {
    address: u64,
    len: usize,
    memory: Memory,
    element: Element,
}

impl RawBuffer {
    pub(crate) const EMPTY: Self =
        Self { address: 0, len: 0, memory: Memory::Host, element: Element::Opaque };

    /// Host memory.
    ///
    /// # Safety
    /// From the start of each operation on the buffer until its end, the range must be valid, and
    /// nothing else may write it. During a receive it must be writable, and nothing else may read it.
    /// An operation whose request is leaked ends when the world is dropped.
    #[inline]
    pub unsafe fn host(start: *mut u8, len: usize) -> Self {
        Self { address: start as u64, len, memory: Memory::Host, element: Element::Opaque }
    }

    /// CUDA memory of any kind, anywhere within its allocation.
    ///
    /// Work on the GPU that uses the buffer must have finished before an operation starts, unless
    /// that is [on a stream](crate::Group::on_stream). When it ends, its data is there for every stream.
    ///
    /// # Safety
    /// As for [`host`](Self::host). The buffer's context must outlive the world.
    #[inline]
    pub unsafe fn gpu(address: u64, len: usize) -> Self {
        Self { address, len, memory: Memory::Gpu, element: Element::Opaque }
    }

    /// Says what it holds, which a collective needs to know. Its length is still in bytes.
    #[must_use]
    pub fn of(self, element: Element) -> Self {
        Self { element, ..self }
    }
}

impl Loan {
    #[inline]
    pub(crate) fn element(&self) -> Element {
        self.0.element
    }

    #[inline]
    pub(crate) fn memory(&self) -> Memory {
        self.0.memory
    }

    /// The region of an ordinary host buffer, which needs no check.
    ///
    /// # Safety
    /// As for [`region`](Self::region).
    #[inline(always)]
    pub(crate) unsafe fn host_region(&self) -> Option<Region> {
        let RawBuffer { address, len, memory, .. } = self.0;
        // SAFETY: the caller's promise.
        (memory == Memory::Host && address != 0).then(|| unsafe { Region::new(address, len, None) })
    }

    /// Checks the buffer as far as that is possible.
    ///
    /// # Safety
    /// The memory must be lent as [`RawBuffer::host`] describes, until the region has been fenced.
    #[inline]
    pub(crate) unsafe fn region(self) -> Result<Region> {
        let RawBuffer { address, len, memory, .. } = self.0;
        let context = match address {
            _ if len == 0 => None,
            _ if memory == Memory::Gpu => gpu::context_for(address, len)?,
            0 => {
                return Err(Error::new(
                    ErrorKind::InvalidBuffer,
                    format!("the buffer of {len} bytes is a null pointer"),
                ));
            }
            _ => None,
        };
        // SAFETY: the driver has told host from GPU memory, and the caller vouches for the rest.
        Ok(unsafe { Region::new(address, len, context) })
    }
}

pub(crate) mod sealed {
    use super::{Element, RawBuffer};

    /// Where a buffer's bytes are. It is no buffer itself, so safe code that gets hold of one
    /// cannot send from it after the bytes are gone.
    pub struct Loan(pub(super) RawBuffer);

    /// A type with no padding, of which every bit pattern is a value.
    pub trait Number: Copy + Send + Sync + 'static {
        const ELEMENT: Element;
    }

    pub trait Readable {
        fn lend(&self) -> Loan;
    }

    pub trait Writable: Readable {
        fn lend_mut(&mut self) -> Loan;
    }

    pub trait Stable: Readable + 'static {}
}

pub(crate) use sealed::Loan;
use sealed::{Number, Readable, Stable, Writable};

macro_rules! numbers {
    ($($number:ty: $element:ident)*) => { $(impl Number for $number { const ELEMENT: Element = Element::$element; })* };
}
numbers!(u8: U8 u16: U16 u32: U32 u64: U64 usize: U64 u128: Opaque);
numbers!(i8: I8 i16: I16 i32: I32 i64: I64 isize: I64 i128: Opaque);
numbers!(half::f16: F16 half::bf16: Bf16 f32: F32 f64: F64);
const _: () = assert!(size_of::<usize>() == 8);

impl<T: Number> Readable for [T] {
    #[inline]
    fn lend(&self) -> Loan {
        Loan(RawBuffer {
            address: self.as_ptr() as u64,
            len: size_of_val(self),
            memory: Memory::Host,
            element: T::ELEMENT,
        })
    }
}

impl<T: Number> Writable for [T] {
    #[inline]
    fn lend_mut(&mut self) -> Loan {
        Loan(RawBuffer {
            address: self.as_mut_ptr() as u64,
            len: size_of_val(self),
            memory: Memory::Host,
            element: T::ELEMENT,
        })
    }
}

impl Readable for RawBuffer {
    #[inline]
    fn lend(&self) -> Loan {
        Loan(*self)
    }
}

impl Writable for RawBuffer {
    #[inline]
    fn lend_mut(&mut self) -> Loan {
        Loan(*self)
    }
}

/// Lends what a container holds: to read, and after `mut` to write too.
macro_rules! container {
    (mut [$($generics:tt)*] $container:ty => $inner:ty) => {
        container!([$($generics)*] $container => $inner);
        impl<$($generics)*> Writable for $container where $inner: Writable {
            #[inline]
            fn lend_mut(&mut self) -> Loan {
                <$inner>::lend_mut(self)
            }
        }
    };
    ([$($generics:tt)*] $container:ty => $inner:ty) => {
        impl<$($generics)*> Readable for $container {
            #[inline]
            fn lend(&self) -> Loan {
                <$inner>::lend(self)
            }
        }
    };
}
container!(mut [T: Number, const N: usize] [T; N] => [T]);
container!(mut [T: Number] Vec<T> => [T]);
container!(mut [T: Number] Box<[T]> => [T]);
container!(mut [B: Readable + ?Sized] &mut B => B);
container!([T: Number] Arc<[T]> => [T]);
container!([B: Readable + ?Sized] &B => B);

impl<T: Number> Stable for Vec<T> {}
impl<T: Number> Stable for Box<[T]> {}
impl<T: Number> Stable for Arc<[T]> {}
impl Stable for RawBuffer {}
