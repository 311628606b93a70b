//! A program's memory, as a call names it: an address, a count and a datatype.

use std::ops::Range;

use byway::RawBuffer;

use crate::datatype::{Datatype, Runs};
use crate::ensure;
use crate::error::{Class, Result};
use crate::memory::{Direction, Memory, Scratch};

/// Nothing is ever mapped below this, so data there mean a null pointer and not `MPI_BOTTOM`.
pub(crate) const FIRST_PAGE: i64 = 4096;

#[derive(Clone)]
pub struct Buffer {
    address: u64,
    count: usize,
    /// The bytes of data.
    len: usize,
    datatype: Datatype,
}

impl Buffer {
    /// It may be host or GPU memory.
    ///
    /// # Safety
    /// For as long as an operation uses it, the memory is lent as MPI requires: it is valid, nothing else
    /// writes it, and if it is received into, it is writable and nothing else reads it.
    #[inline(always)]
    pub unsafe fn new(address: u64, count: usize, datatype: Datatype) -> Result<Self> {
        let len = count.checked_mul(datatype.size()).filter(|&len| len <= i64::MAX as usize);
        let Some(len) = len else {
            return Err(Class::Count.because("the buffer has more bytes than 63 bits can count"));
        };
        let buffer = Self { address, count, len, datatype };
        ensure!(
            len == 0 || buffer.start() as i64 >= FIRST_PAGE,
            Buffer,
            "the buffer is a null pointer"
        );
        Ok(buffer)
    }

    /// The bytes of data.
    #[inline(always)]
    pub fn size(&self) -> usize {
        self.len
    }

    pub fn count(&self) -> usize {
        self.count
    }

    #[inline(always)]
    pub fn datatype(&self) -> &Datatype {
        &self.datatype
    }

    /// The first item's first byte.
    #[inline(always)]
    pub(crate) fn start(&self) -> u64 {
        self.address.wrapping_add_signed(self.datatype.true_span().0)
    }

    #[inline(always)]
    pub(crate) fn is_contiguous(&self) -> bool {
        self.datatype.is_contiguous(self.count)
    }

    /// `count` of its items, from `first` on.
    pub(crate) fn items(&self, first: usize, count: usize) -> Self {
        assert!(first + count <= self.count);
        let address =
            self.address.wrapping_add_signed(self.datatype.extent().wrapping_mul(first as i64));
        Self { address, count, len: count * self.datatype.size(), datatype: self.datatype.clone() }
    }

    /// Those of its bytes of data that have these numbers. They may begin and end within items.
    #[inline]
    pub(crate) fn part(self, bytes: Range<usize>) -> Result<Self> {
        if bytes == (0..self.len) { Ok(self) } else { self.cut(bytes) }
    }

    #[cold]
    fn cut(&self, Range { start, end }: Range<usize>) -> Result<Self> {
        assert!(start <= end && end <= self.len);
        let size = self.datatype.size();
        if start.is_multiple_of(size) && end.is_multiple_of(size) {
            return Ok(self.items(start / size, (end - start) / size));
        }
        let (mut kept, mut at) = (Vec::new(), 0);
        self.datatype.walk_first(end, 0, self.count, |runs| {
            kept.extend(runs.within(start.saturating_sub(at)..end - at));
            at += runs.len * runs.count;
        });
        let datatype = Datatype::of_runs(&kept)?;
        Ok(Self { address: self.address, count: 1, len: end - start, datatype })
    }

    #[inline(always)]
    pub(crate) fn memory(&self) -> Result<Memory> {
        match self.len {
            0 => Ok(Memory::Host),
            _ if self.address == 0 => self.memory_from_bottom(),
            _ => Memory::at(self.start()),
        }
    }

    /// Absolute addresses may be of both kinds, and then the driver does all the copying.
    #[cold]
    fn memory_from_bottom(&self) -> Result<Memory> {
        let mut found = Ok(Memory::Host);
        self.datatype.walk(0, 1, |runs| {
            if matches!(found, Ok(Memory::Host)) {
                found = Memory::at(runs.start as u64);
            }
        });
        found
    }

    /// The buffer as byway takes it, unless it has gaps.
    #[inline(always)]
    pub(crate) fn raw(&self) -> Result<Option<RawBuffer>> {
        if !self.is_contiguous() {
            return Ok(None);
        }
        // SAFETY: the promise made to `new`.
        Ok(Some(unsafe {
            match self.memory()? {
                Memory::Host => RawBuffer::host(self.start() as *mut u8, self.len),
                _ => RawBuffer::gpu(self.start(), self.len),
            }
        }))
    }

    /// Fills as much of `packed` as it has data for.
    pub fn pack(&self, packed: &mut [u8]) -> Result {
        self.pack_from(self.memory()?, packed)
    }

    /// Takes in as much of `packed` as it has room for.
    pub fn unpack(&self, packed: &[u8]) -> Result {
        self.unpack_to(self.memory()?, packed)
    }

    #[inline]
    pub(crate) fn pack_from(&self, memory: Memory, packed: &mut [u8]) -> Result {
        let packed = (packed.as_mut_ptr() as u64, packed.len());
        // SAFETY: the promise made to `new`, and `packed` is borrowed.
        unsafe { memory.copy(Direction::Pack, packed, |visit| self.walk(packed.1, visit)) }
    }

    #[inline]
    pub(crate) fn unpack_to(&self, memory: Memory, packed: &[u8]) -> Result {
        let packed = (packed.as_ptr() as u64, packed.len());
        // SAFETY: the promise made to `new`, and `packed` is borrowed and only read.
        unsafe { memory.copy(Direction::Unpack, packed, |visit| self.walk(packed.1, visit)) }
    }

    #[inline]
    fn walk(&self, len: usize, visit: &mut dyn FnMut(Runs)) {
        self.datatype.walk_first(len, self.address as i64, self.count, visit);
    }

    /// Its bytes, by their addresses.
    pub(crate) fn runs(&self) -> Vec<Runs> {
        let mut all = Vec::new();
        self.walk(self.len, &mut |runs| all.push(runs));
        all
    }

    pub(crate) fn packed(&self) -> Result<Scratch> {
        let mut packed = Scratch::new(self.len)?;
        self.pack(&mut packed).map(|()| packed)
    }

    /// Shows its data as packed bytes, which are its own where that is possible.
    #[inline]
    pub(crate) fn read<T>(&self, read: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
        match self.len > 0 && self.is_contiguous() && matches!(self.memory()?, Memory::Host) {
            // SAFETY: the promise made to `new`.
            true => read(unsafe { std::slice::from_raw_parts(self.start() as _, self.len) }),
            false => read(&self.packed()?),
        }
    }

    /// Has `fill` write all of its data, as packed bytes.
    #[inline]
    pub(crate) fn fill(&self, fill: impl FnOnce(&mut [u8]) -> Result) -> Result {
        let memory = self.memory()?;
        if self.len > 0 && self.is_contiguous() && matches!(memory, Memory::Host) {
            // SAFETY: the promise made to `new`.
            return fill(unsafe { std::slice::from_raw_parts_mut(self.start() as _, self.len) });
        }
        let mut packed = Scratch::new(self.len)?;
        fill(&mut packed).and_then(|()| self.unpack_to(memory, &packed))
    }

    /// Has `change` work on its data as packed bytes.
    #[inline]
    pub(crate) fn change_in(
        &self,
        memory: Memory,
        change: impl FnOnce(&mut [u8]) -> Result,
    ) -> Result {
        if self.len > 0 && self.is_contiguous() && matches!(memory, Memory::Host) {
            // SAFETY: the promise made to `new`.
            return change(unsafe { std::slice::from_raw_parts_mut(self.start() as _, self.len) });
        }
        let mut packed = Scratch::new(self.len)?;
        self.pack_from(memory, &mut packed)?;
        change(&mut packed).and_then(|()| self.unpack_to(memory, &packed))
    }

    /// Copies the data of a buffer of the same size, which lies elsewhere.
    pub fn copy_from(&self, other: &Self) -> Result {
        match self.is_contiguous() {
            true => self.fill(|packed| other.pack(packed)),
            false => other.read(|packed| self.unpack(packed)),
        }
    }

    /// Its size in `external32`.
    pub fn external_size(&self) -> usize {
        self.count * self.datatype.external_size()
    }

    /// Writes its data as `external32`, into a buffer of just that size.
    pub fn pack_external(&self, external: &Self) -> Result {
        assert_eq!(external.len, self.external_size());
        self.read(|native| {
            external.fill(|external| {
                self.datatype.externalize(self.count, native, external);
                Ok(())
            })
        })
    }

    /// The reverse of [`pack_external`](Self::pack_external).
    pub fn unpack_external(&self, external: &Self) -> Result {
        assert_eq!(external.len, self.external_size());
        external.read(|external| {
            self.fill(|native| {
                self.datatype.internalize(self.count, external, native);
                Ok(())
            })
        })
    }
}

/// A buffer for each of some ranks.
#[derive(Clone)]
pub enum Blocks {
    /// So many equal blocks, which follow each other in this buffer.
    Even(Buffer, usize),
    Listed(Vec<Buffer>),
}

impl Blocks {
    pub(crate) fn block(&self, at: usize) -> Buffer {
        match self {
            Self::Even(all, blocks) => all.items(at * (all.count / blocks), all.count / blocks),
            Self::Listed(blocks) => blocks[at].clone(),
        }
    }

    /// Buffers that hold the blocks in order.
    #[inline]
    pub(crate) fn buffers(&self) -> &[Buffer] {
        match self {
            Self::Even(all, _) => std::slice::from_ref(all),
            Self::Listed(blocks) => blocks,
        }
    }

    /// The bytes of each, if they are listed.
    #[inline]
    pub(crate) fn sizes(&self) -> Option<Vec<usize>> {
        match self {
            Self::Even(..) => None,
            Self::Listed(blocks) => Some(blocks.iter().map(Buffer::size).collect()),
        }
    }
}
