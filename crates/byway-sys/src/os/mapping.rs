//! Memory that another process may be changing at any moment.

use std::os::fd::AsFd;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, AtomicU32, AtomicU64};

use rustix::fs::{self, MemfdFlags, SealFlags};
use rustix::io::Errno;
use rustix::mm::{self, Advice, MapFlags, ProtFlags};

use super::{Descriptor, Error, copy, fence_bypassing_stores, prefetch, store_past_caches};

/// A view of mapped pages, which stay mapped while any view of them lives.
///
/// No reference to plain bytes is ever handed out: they are copied in and out, so what the other
/// process does cannot change a value between its check and its use. A forked child inherits none
/// of it.
#[derive(Clone)]
pub struct Mapping {
    start: *mut u8,
    len: usize,
    _pages: Arc<Pages>,
}

// SAFETY: the pages are reached only by atomics and raw copies, from any thread or process.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

struct Pages {
    address: usize,
    len: usize,
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: this is a whole mapping of ours, and its last view is gone.
        let _ = unsafe { mm::munmap(self.address as *mut _, self.len) };
    }
}

const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

impl Mapping {
    /// Zeroed memory of this process alone. A page costs nothing until it is touched.
    pub fn private(len: usize) -> Result<Self, Error> {
        // SAFETY: the kernel picks the address, so nothing is overwritten.
        let start =
            unsafe { mm::mmap_anonymous(ptr::null_mut(), len, READ_WRITE, MapFlags::PRIVATE) };
        Ok(Self::own(start.map_err(Error::of("mmap"))?.cast(), len))
    }

    /// Zeroed memory with no name in any file system, and the descriptor that shares it.
    pub fn create(len: usize) -> Result<(Self, Descriptor), Error> {
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let file = Descriptor::open(|| fs::memfd_create("byway", flags))
            .map_err(Error::of("memfd_create"))?;
        fs::ftruncate(&file, len as u64).map_err(Error::of("ftruncate"))?;
        fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)
            .map_err(Error::of("fcntl(F_ADD_SEALS)"))?;
        Ok((Self::open(&file, len)?, file))
    }

    /// Maps what another process [created](Self::create). The seal is checked, because touching
    /// a page that its owner has truncated away would kill this process with SIGBUS.
    pub fn open(file: impl AsFd, len: usize) -> Result<Self, Error> {
        let seals = fs::fcntl_get_seals(&file).map_err(Error::of("fcntl(F_GET_SEALS)"))?;
        let size = fs::fstat(&file).map_err(Error::of("fstat"))?.st_size;
        if !seals.contains(SealFlags::SHRINK) || size as u64 != len as u64 {
            return Err(Error {
                call: "the check of the segment's seal and size",
                errno: Errno::INVAL,
            });
        }
        // SAFETY: the kernel picks the address, and the file can never be shorter than `len`.
        let start =
            unsafe { mm::mmap(ptr::null_mut(), len, READ_WRITE, MapFlags::SHARED, file, 0) };
        Ok(Self::own(start.map_err(Error::of("mmap"))?.cast(), len))
    }

    fn own(start: *mut u8, len: usize) -> Self {
        // SAFETY: the range is a fresh mapping, and this advice leaves its contents alone.
        let _ = unsafe { mm::madvise(start.cast(), len, Advice::LinuxDontFork) };
        Self { start, len, _pages: Arc::new(Pages { address: start as usize, len }) }
    }

    /// The view of `len` bytes from `offset`, which is a multiple of 8.
    pub fn part(&self, offset: usize, len: usize) -> Self {
        assert!(offset.is_multiple_of(8));
        Self { start: self.at(offset, len), len, ..self.clone() }
    }

    /// The first byte.
    pub fn as_ptr(&self) -> *mut u8 {
        self.start
    }

    /// The length in bytes.
    pub fn size(&self) -> usize {
        self.len
    }

    #[inline(always)]
    fn at(&self, offset: usize, len: usize) -> *mut u8 {
        assert!(offset <= self.len && len <= self.len - offset);
        self.start.wrapping_add(offset)
    }

    /// The word at `offset`, which is a multiple of 8.
    #[inline(always)]
    pub fn word(&self, offset: usize) -> &AtomicU64 {
        let [word] = self.words(offset);
        word
    }

    /// The 32-bit word at `offset`, which is a multiple of 4.
    pub fn half(&self, offset: usize) -> &AtomicU32 {
        assert!(offset.is_multiple_of(4));
        // SAFETY: as in `words`.
        unsafe { &*self.at(offset, 4).cast() }
    }

    /// The 16-bit word at `offset`, which is even.
    pub fn quarter(&self, offset: usize) -> &AtomicU16 {
        assert!(offset.is_multiple_of(2));
        // SAFETY: as in `words`.
        unsafe { &*self.at(offset, 2).cast() }
    }

    /// The words from `offset`, which is a multiple of 8.
    #[inline(always)]
    pub fn words<const N: usize>(&self, offset: usize) -> &[AtomicU64; N] {
        assert!(offset.is_multiple_of(8));
        // SAFETY: the range is mapped for as long as `self`, views start 8-aligned, and any bit
        // pattern is a valid atomic.
        unsafe { &*self.at(offset, N * 8).cast() }
    }

    /// Asks the CPU to fetch the cache line at `offset`, and if `to_write` to own it.
    #[inline(always)]
    #[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
    pub fn prefetch(&self, offset: usize, to_write: bool) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: a prefetch changes nothing and cannot fault, whatever the address.
        unsafe {
            use std::arch::asm;
            let line = self.start.wrapping_add(offset).addr();
            if to_write {
                asm!("prefetchw [{}]", in(reg) line, options(nomem, nostack, preserves_flags));
            } else {
                asm!("prefetcht0 [{}]", in(reg) line, options(nomem, nostack, preserves_flags));
            }
        }
    }

    /// Gives the whole pages within a shared range back to the kernel, if it will take them. They then read as zeroes,
    /// in every process.
    pub fn discard(&self, range: std::ops::Range<usize>) {
        let (page, start) = (rustix::param::page_size(), self.at(range.start, range.len()));
        let skipped = start.align_offset(page).min(range.len());
        let len = (range.len() - skipped) / page * page;
        // SAFETY: the range is this mapping's, whose bytes another process could change at any time.
        let _ = unsafe { mm::madvise(start.add(skipped).cast(), len, Advice::LinuxRemove) };
    }

    /// Copies bytes out.
    #[inline(always)]
    pub fn read(&self, offset: usize, into: &mut [u8]) {
        // SAFETY: both ranges are valid, and no slice is ever made of this mapping's bytes.
        unsafe { copy(self.at(offset, into.len()), into.as_mut_ptr(), into.len()) }
    }

    /// Copies bytes in.
    #[inline(always)]
    pub fn write(&self, offset: usize, bytes: &[u8]) {
        // SAFETY: as in `read`.
        unsafe { copy(bytes.as_ptr(), self.at(offset, bytes.len()), bytes.len()) }
    }

    /// Copies bytes in without caching them, at an offset that is a multiple of 16.
    pub(super) fn write_past_caches(&self, offset: usize, bytes: &[u8]) {
        let (start, (lines, rest)) = (self.at(offset, bytes.len()), bytes.as_chunks::<64>());
        assert!(start.addr().is_multiple_of(16));
        for (index, line) in lines.iter().enumerate() {
            prefetch(line.as_ptr().wrapping_add(1024));
            // SAFETY: as in `read`. The target is aligned, and the fence follows.
            unsafe { store_past_caches(line.as_ptr(), start.add(index * 64), 64) };
        }
        self.write(offset + lines.len() * 64, rest);
        fence_bypassing_stores();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_mappings_share_their_bytes() {
        let (first, file) = Mapping::create(8192).unwrap();
        let second = Mapping::open(&file, 8192).unwrap().part(4096, 4096);
        first.write(4100, b"seen");
        let mut got = [0; 4];
        second.read(4, &mut got);
        assert_eq!(&got, b"seen");
        assert_eq!(fs::ftruncate(&file, 0), Err(Errno::PERM));
    }

    #[test]
    fn a_segment_that_is_short_or_could_shrink_is_refused() {
        assert!(Mapping::open(Mapping::create(4096).unwrap().1, 8192).is_err());
        let unsealed = fs::memfd_create("test", MemfdFlags::ALLOW_SEALING).unwrap();
        fs::ftruncate(&unsealed, 4096).unwrap();
        assert!(Mapping::open(unsealed, 4096).is_err());
    }

    #[test]
    #[should_panic(expected = "len <= self.len - offset")]
    fn a_copy_past_the_end_panics() {
        Mapping::private(4096).unwrap().write(4095, &[0; 2]);
    }
}
