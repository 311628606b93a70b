//! A buffer in the one form that the fast paths take.

use byway::RawBuffer;

use crate::buffer::FIRST_PAGE;
use crate::datatype::Datatype;
use crate::memory::Memory;

/// Contiguous host memory that is not empty. It is lent as a `Buffer` is.
#[derive(Clone, Copy)]
pub struct HostBytes {
    start: u64,
    len: usize,
}

impl HostBytes {
    /// `None` unless the items are plainly such memory, which they never are once the program uses a GPU.
    ///
    /// # Safety
    /// As for [`Buffer::new`](crate::Buffer::new).
    #[inline(always)]
    pub unsafe fn of(address: u64, count: i64, datatype: &Datatype) -> Option<Self> {
        let len = count.checked_mul(datatype.size() as i64)?;
        let is_plain =
            len > 0 && address as i64 >= FIRST_PAGE && datatype.is_plain() && !Memory::may_be_gpu();
        is_plain.then_some(Self { start: address, len: len as usize })
    }

    /// # Safety
    /// As for [`Buffer::new`](crate::Buffer::new), and it is host memory.
    #[inline(always)]
    pub(crate) unsafe fn new(start: u64, len: usize) -> Self {
        Self { start, len }
    }

    #[inline(always)]
    pub(crate) fn start(self) -> u64 {
        self.start
    }

    #[inline(always)]
    pub(crate) fn size(self) -> usize {
        self.len
    }

    #[inline(always)]
    pub(crate) fn raw(self) -> RawBuffer {
        // SAFETY: the promise that it was made with.
        unsafe { RawBuffer::host(self.start as *mut u8, self.len) }
    }

    #[inline(always)]
    pub(crate) fn overlaps(self, other: Self) -> bool {
        self.start < other.start + other.len as u64 && other.start < self.start + self.len as u64
    }

    #[inline(always)]
    pub(crate) fn copy_from(self, other: Self) {
        // SAFETY: the promises that they were made with.
        unsafe { (self.start as *mut u8).copy_from(other.start as _, self.len.min(other.len)) }
    }

    /// Gives `change` the bytes of an `operand` that lies elsewhere, and its own.
    #[inline(always)]
    pub(crate) fn change_by(self, operand: Self, change: impl FnOnce(&[u8], &mut [u8])) {
        assert!(!self.overlaps(operand));
        // SAFETY: the promises that they were made with, and they are apart.
        unsafe {
            let operand = std::slice::from_raw_parts(operand.start as _, operand.len);
            change(operand, std::slice::from_raw_parts_mut(self.start as _, self.len));
        }
    }
}
