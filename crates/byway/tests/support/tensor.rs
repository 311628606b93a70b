//! A buffer in any kind of memory, with guard bytes on both sides.

use std::ops::Range;
use std::ptr;

use byway::{Memory, RawBuffer};
use byway_harness::pattern;
use byway_sys::cuda::GpuMemory;

use super::{MIB, gpu};

/// What guards, and buffers that nothing has written, hold.
const BLANK: u8 = 0xA5;
const GUARD: usize = 256;
/// Buffers are written and checked in pieces, so a huge one needs no second copy.
const PIECE: usize = MIB;

/// Where a buffer is allocated. The numbers are GPU ordinals.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Host,
    Gpu(usize),
    Pool(usize),
    Vmm(usize),
    Managed(usize),
}

impl Place {
    pub fn memory(self) -> Memory {
        if self == Self::Host { Memory::Host } else { Memory::Gpu }
    }
}

/// A test keeps a tensor alive until every operation on it has ended.
pub struct Tensor {
    storage: Storage,
    start: usize,
    len: usize,
}

impl Tensor {
    pub fn blank(place: Place, len: usize) -> Self {
        Self::at(place, GUARD, len)
    }

    /// A blank buffer that begins `skew` bytes past an aligned address.
    pub fn skewed(place: Place, skew: usize, len: usize) -> Self {
        Self::at(place, GUARD + skew, len)
    }

    /// A blank buffer that begins `start` bytes into its allocation.
    pub fn at(place: Place, start: usize, len: usize) -> Self {
        let storage = Storage::new(place, start + len + GUARD);
        let tensor = Self { storage, start, len };
        tensor.clear();
        tensor
    }

    pub fn filled(place: Place, seed: u64, len: usize) -> Self {
        let tensor = Self::blank(place, len);
        tensor.fill(seed);
        tensor
    }

    /// The size of the allocation behind [`blank`](Self::blank).
    pub const fn allocation_len(len: usize) -> usize {
        len + 2 * GUARD
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn address(&self) -> u64 {
        self.storage.address() + self.start as u64
    }

    pub fn raw(&self) -> RawBuffer {
        self.slice(0..self.len)
    }

    pub fn slice(&self, range: Range<usize>) -> RawBuffer {
        assert!(range.end <= self.len);
        let address = self.address() + range.start as u64;
        // SAFETY: the range is inside the allocation, which outlives its operations.
        unsafe {
            match self.storage {
                Storage::Host(_) => RawBuffer::host(address as *mut u8, range.len()),
                Storage::Gpu(_) => RawBuffer::gpu(address, range.len()),
            }
        }
    }

    pub fn fill(&self, seed: u64) {
        for_pieces(0..self.len, |at, piece| {
            pattern::fill_from(seed, at, piece);
            self.storage.write(self.start + at, piece);
        });
    }

    pub fn clear(&self) {
        for_pieces(0..self.storage.len(), |at, piece| {
            piece.fill(BLANK);
            self.storage.write(at, piece);
        });
    }

    /// Asserts that the buffer holds the pattern and that its guards are whole.
    #[track_caller]
    pub fn check(&self, seed: u64) {
        self.check_prefix(seed, self.len);
    }

    #[track_caller]
    pub fn assert_blank(&self) {
        self.check_prefix(0, 0);
    }

    /// Asserts that the first `len` bytes hold the pattern and that nothing else was written.
    #[track_caller]
    pub fn check_prefix(&self, seed: u64, len: usize) {
        let mut wrong = None;
        for_pieces(0..len, |at, piece| {
            self.storage.read(self.start + at, piece);
            wrong = wrong.or(pattern::first_difference(seed, at, piece).map(|i| at + i));
        });
        assert_eq!(wrong, None, "a wrong byte among {len} of pattern {seed}");
        for outside in [0..self.start, self.start + len..self.storage.len()] {
            for_pieces(outside, |at, piece| {
                self.storage.read(at, piece);
                if piece[0] != BLANK || piece[1..] != piece[..piece.len() - 1] {
                    wrong = wrong.or(piece.iter().position(|&b| b != BLANK).map(|i| at + i));
                }
            });
        }
        let stray = wrong.map(|at| at as isize - self.start as isize);
        assert_eq!(stray, None, "a write outside the first {len} bytes");
    }

    /// The percentage of a host buffer that has been written, by samples, while a copy may be running.
    pub fn percent_written(&self) -> usize {
        assert!(matches!(self.storage, Storage::Host(_)) && self.len >= MIB);
        let is_written = |sample: &usize| {
            let address = self.address() as usize + (self.len - 8) * sample / 99;
            // SAFETY: the bytes are inside the allocation, and any value will do.
            unsafe { ptr::read_volatile(address as *const [u8; 8]) != [BLANK; 8] }
        };
        (0..100).filter(is_written).count()
    }
}

fn for_pieces(range: Range<usize>, mut visit: impl FnMut(usize, &mut [u8])) {
    let mut scratch = vec![0; range.len().min(PIECE)];
    for at in range.clone().step_by(PIECE) {
        visit(at, &mut scratch[..PIECE.min(range.end - at)]);
    }
}

enum Storage {
    /// A raw pointer, because byway writes to it while the test holds a shared reference.
    Host(*mut [u8]),
    Gpu(GpuMemory),
}

// SAFETY: the storage owns its memory, and tests order their accesses to it.
unsafe impl Sync for Storage {}

impl Storage {
    fn new(place: Place, len: usize) -> Self {
        let memory = match place {
            Place::Host => return Self::Host(Box::into_raw(vec![0; len].into_boxed_slice())),
            Place::Gpu(ordinal) => gpu(ordinal).alloc(len),
            Place::Pool(ordinal) => gpu(ordinal).alloc_pool(len),
            Place::Vmm(ordinal) => gpu(ordinal).alloc_vmm(len),
            Place::Managed(ordinal) => gpu(ordinal).alloc_managed(len),
        };
        Self::Gpu(memory.unwrap())
    }

    fn address(&self) -> u64 {
        match self {
            Self::Host(bytes) => bytes.cast::<u8>() as u64,
            Self::Gpu(memory) => memory.address(),
        }
    }

    fn len(&self) -> usize {
        match self {
            Self::Host(bytes) => bytes.len(),
            Self::Gpu(memory) => memory.len(),
        }
    }

    fn write(&self, at: usize, data: &[u8]) {
        assert!(at + data.len() <= self.len());
        match self {
            // SAFETY: the range is in bounds, and no operation is using it.
            Self::Host(bytes) => unsafe {
                bytes.cast::<u8>().add(at).copy_from(data.as_ptr(), data.len());
            },
            Self::Gpu(memory) => memory.write(at, data).unwrap(),
        }
    }

    fn read(&self, at: usize, into: &mut [u8]) {
        assert!(at + into.len() <= self.len());
        match self {
            // SAFETY: the range is in bounds, and no operation is writing to it.
            Self::Host(bytes) => unsafe {
                bytes.cast::<u8>().add(at).copy_to(into.as_mut_ptr(), into.len());
            },
            Self::Gpu(memory) => memory.read(at, into).unwrap(),
        }
    }
}

impl Drop for Storage {
    fn drop(&mut self) {
        if let Self::Host(bytes) = *self {
            // SAFETY: the pointer came from `Box::into_raw`.
            drop(unsafe { Box::from_raw(bytes) });
        }
    }
}
