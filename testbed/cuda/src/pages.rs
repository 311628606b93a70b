//! The host pages that hold a GPU's bytes, at an address that callers never see.
//!
//! They are private until exported, and then move to a System V segment that is marked as removed
//! at once. Linux lets others attach such a segment by its id and frees it with its last user. So
//! sharing takes no file, no descriptor and no common PID or network namespace, and still works
//! where a test forbids `memfd_create`.

use std::ffi::c_int;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, RwLock, RwLockReadGuard};

use zerocopy::IntoBytes;

use crate::abi::*;
use crate::lock;

/// The page before the bytes. It starts with the token of shared pages, or 0 once they are freed.
const HEADER: usize = 4096;
/// A new allocation starts with this much junk, so that nobody comes to rely on zeroes.
const JUNK: usize = 64 << 10;

/// Read-locked while bytes are accessed, write-locked while pages move.
static MOVING: RwLock<()> = RwLock::new(());

pub struct Pages {
    len: usize,
    /// Whether this process made them.
    owned: bool,
    state: Mutex<State>,
}

struct State {
    mapping: Mapping,
    share: Option<Share>,
}

/// How another process finds pages. The token tells them from a later segment with the same id.
#[derive(Clone, Copy)]
pub struct Share {
    pub segment: c_int,
    pub token: u64,
}

/// Runs `access` while no pages move. They keep their address, but a write could be lost.
pub fn settled<T>(access: impl FnOnce() -> T) -> T {
    let _still = settle();
    access()
}

/// Keeps pages from moving until the result is dropped.
pub fn settle() -> RwLockReadGuard<'static, ()> {
    MOVING.read().expect("the stand-in driver panicked")
}

/// Maps zeroed private memory, which costs nothing until touched.
pub fn map_anonymous(len: usize, protection: c_int) -> Result<usize> {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    // SAFETY: the kernel picks an unused address.
    let start = unsafe { libc::mmap(null_mut(), len, protection, flags, -1, 0) };
    ensure(start != libc::MAP_FAILED, OUT_OF_MEMORY)?;
    Ok(start as usize)
}

/// The size of a segment that some process still has attached.
pub fn segment_len(segment: c_int) -> Option<usize> {
    // SAFETY: all zeroes is a valid `shmid_ds`, which the call then fills.
    unsafe {
        let mut status: libc::shmid_ds = std::mem::zeroed();
        (libc::shmctl(segment, libc::IPC_STAT, &mut status) == 0).then_some(status.shm_segsz)
    }
}

impl Pages {
    pub fn new(len: usize) -> Result<Self> {
        let total = len.checked_add(HEADER).ok_or(OUT_OF_MEMORY)?;
        let start = map_anonymous(total, libc::PROT_READ | libc::PROT_WRITE)?;
        let state = State { mapping: Mapping { start, len: total }, share: None };
        Ok(Self { len, owned: true, state: Mutex::new(state) })
    }

    /// Attaches another process's pages, unless they have been freed.
    pub fn attach(share: Share) -> Option<Self> {
        let mapping = Mapping::attach(share.segment)?;
        let len = mapping.len.checked_sub(HEADER)?;
        let same = mapping.token().load(Ordering::SeqCst) == share.token;
        let state = State { mapping, share: Some(share) };
        same.then(|| Self { len, owned: false, state: Mutex::new(state) })
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn host_address(&self, offset: usize) -> usize {
        lock(&self.state).mapping.at(offset) as usize
    }

    /// Puts a range to use for a new allocation.
    pub fn occupy(&self, range: Range<usize>) {
        assert!(range.end <= self.len);
        let state = lock(&self.state);
        // SAFETY: the range is within the mapping, which cannot move while it is locked.
        unsafe { state.mapping.at(range.start).write_bytes(0xcd, range.len().min(JUNK)) };
    }

    /// Moves the bytes to a segment, unless they are in one.
    pub fn share(&self) -> Result<Share> {
        if let Some(share) = lock(&self.state).share {
            return Ok(share);
        }
        let _moving = MOVING.write();
        let mut state = lock(&self.state);
        if let Some(share) = state.share {
            return Ok(share);
        }
        let (segment, shared) = Mapping::new_segment(state.mapping.len).ok_or(OPERATING_SYSTEM)?;
        let share = Share { segment, token: fastrand::u64(1..) };
        shared.token().store(share.token, Ordering::SeqCst);
        for range in state.mapping.touched() {
            let (to, from) = (shared.start + range.start, state.mapping.start + range.start);
            // SAFETY: both mappings hold the range, and no copy is running.
            unsafe { (to as *mut u8).copy_from(from as *const u8, range.len()) };
        }
        state.mapping.replace_by(shared)?;
        state.share = Some(share);
        Ok(share)
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        let state = lock(&self.state);
        if self.owned && state.share.is_some() {
            state.mapping.token().store(0, Ordering::SeqCst);
        }
    }
}

struct Mapping {
    start: usize,
    len: usize,
}

impl Mapping {
    fn new_segment(len: usize) -> Option<(c_int, Self)> {
        // SAFETY: the call takes no pointers.
        let segment = unsafe { libc::shmget(libc::IPC_PRIVATE, len, libc::IPC_CREAT | 0o600) };
        let mapping = Self::attach(segment);
        // SAFETY: this command reads no buffer.
        unsafe { libc::shmctl(segment, libc::IPC_RMID, null_mut()) };
        Some((segment, mapping?))
    }

    fn attach(segment: c_int) -> Option<Self> {
        let len = segment_len(segment)?;
        // SAFETY: the kernel picks an unused address.
        let start = unsafe { libc::shmat(segment, null_mut(), 0) } as usize;
        (start != usize::MAX).then(|| Self { start, len })
    }

    /// The offsets of the pages that may hold more than zeroes, without the header. A large window is
    /// exported before it is used, and copying all of it would be most of a test's time.
    fn touched(&self) -> impl Iterator<Item = Range<usize>> {
        const PRESENT_OR_SWAPPED: u64 = 3 << 62;
        // SAFETY: the call takes no pointers.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let mut entries = vec![0u64; self.len.div_ceil(page)];
        let offset = (self.start / page * size_of::<u64>()) as u64;
        let read = |map: File| map.read_exact_at(entries.as_mut_bytes(), offset);
        if File::open("/proc/self/pagemap").and_then(read).is_err() {
            entries.fill(PRESENT_OR_SWAPPED);
        }
        let touched =
            entries.into_iter().enumerate().filter(|(_, it)| it & PRESENT_OR_SWAPPED != 0);
        touched.map(move |(at, _)| HEADER.max(at * page)..self.len.min((at + 1) * page))
    }

    /// Puts the pages of `other`, which is as long, at this mapping's address.
    fn replace_by(&mut self, other: Self) -> Result {
        let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
        // SAFETY: both mappings are ours, and nothing is accessing either.
        let start = unsafe {
            libc::mremap(other.start as *mut _, other.len, self.len, flags, self.start as *mut u8)
        };
        ensure(start != libc::MAP_FAILED, OPERATING_SYSTEM)?;
        std::mem::forget(other);
        Ok(())
    }

    fn at(&self, offset: usize) -> *mut u8 {
        (self.start + HEADER + offset) as *mut u8
    }

    fn token(&self) -> &AtomicU64 {
        // SAFETY: the first page is mapped while `self` lives, and the token is only used atomically.
        unsafe { AtomicU64::from_ptr(self.start as *mut u64) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours and unused. Unmapping a segment detaches it.
        unsafe { libc::munmap(self.start as *mut _, self.len) };
    }
}
