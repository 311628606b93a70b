//! A range of memory that an operation has borrowed.

use byway_proto::route::Site;
use byway_sys::cuda::Context;

/// Host or GPU bytes that byway may touch.
///
/// The borrow is not a lifetime, because an operation outlives the call that posts it. Instead the
/// engine never ends an operation while anything still has a copy of its regions: see
/// `Fences` in `byway-engine`.
#[derive(Clone, Copy)]
pub struct Region {
    address: u64,
    len: usize,
    gpu: Option<&'static Context>,
}

#[expect(clippy::len_without_is_empty, reason = "lengths are compared, and seldom with 0")]
impl Region {
    pub const EMPTY: Self = Self { address: 0, len: 0, gpu: None };

    /// # Safety
    /// The range must be host memory, or GPU memory of `gpu`. Until every copy of the region has
    /// been dropped or fenced it must stay valid, and the caller must not write it, nor read it if
    /// byway is to write it.
    #[inline]
    pub unsafe fn new(address: u64, len: usize, gpu: Option<&'static Context>) -> Self {
        Self { address, len, gpu }
    }

    #[inline]
    pub fn address(&self) -> u64 {
        self.address
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn gpu(&self) -> Option<&'static Context> {
        self.gpu
    }

    pub fn site(&self) -> Site {
        self.gpu.map_or(Site::HOST, |context| Site::gpu(context.ordinal()))
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        let end = |region: &Self| region.address + region.len as u64;
        self.address.max(other.address) < end(self).min(end(other))
    }

    /// At most `len` bytes from `offset`.
    #[inline]
    pub fn part(&self, offset: usize, len: usize) -> Self {
        assert!(offset <= self.len);
        Self {
            address: self.address + offset as u64,
            len: len.min(self.len - offset),
            gpu: self.gpu,
        }
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: by the contract of `new`, this host memory is valid and nobody writes it.
        unsafe { &*self.host_slice() }
    }

    /// Only for a region that byway was given to write, and that the peer is not writing.
    #[inline]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: by the contract of `new`, this host memory is valid and byway's alone.
        unsafe { &mut *self.host_slice() }
    }

    #[inline]
    fn host_slice(&self) -> *mut [u8] {
        assert!(self.gpu.is_none(), "the host cannot touch GPU memory");
        let start = if self.len == 0 { std::ptr::dangling_mut() } else { self.address as *mut u8 };
        std::ptr::slice_from_raw_parts_mut(start, self.len)
    }
}
