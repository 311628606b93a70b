//! The host pages that hold a GPU's bytes, at an address that callers never see.
//!
//! They are private until exported, and then move to a System V segment that is marked as removed
//! at once. Linux lets others attach such a segment by its id and frees it with its last user. So
//! sharing takes no file, no descriptor and no common PID or network namespace, and still works
//! where a test forbids `memfd_create`.

use std::ffi::c_int;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, RwLock};

use crate::abi::*;
use crate::script::MAX_GPUS;
use crate::{lock, script};

/// The page before the bytes. It starts with the token of a shared block, or 0 once that is freed.
const HEADER: usize = 4096;
/// New memory starts with this much junk, so that nobody comes to rely on zeroes.
const JUNK: usize = 64 << 10;

/// Read-locked while bytes are accessed, write-locked while a block moves.
static MOVING: RwLock<()> = RwLock::new(());
static USED: [AtomicUsize; MAX_GPUS] = [const { AtomicUsize::new(0) }; MAX_GPUS];
static LIVE: AtomicUsize = AtomicUsize::new(0);

pub struct Block {
    pub gpu: usize,
    pub len: usize,
    /// Whether this process allocated it.
    owned: bool,
    pages: Mutex<Pages>,
}

/// How another process finds a block. The token tells it from a later segment with the same id.
#[derive(Clone, Copy)]
pub struct Share {
    pub segment: c_int,
    pub token: u64,
}

struct Pages {
    start: usize,
    len: usize,
    share: Option<Share>,
}

/// The bytes allocated on `gpu` by this process.
pub fn used(gpu: usize) -> usize {
    USED[gpu].load(Ordering::SeqCst)
}

/// The number of blocks allocated by this process.
pub fn live() -> usize {
    LIVE.load(Ordering::SeqCst)
}

/// Runs `access` while no block moves, so that [`Block::host_address`] stays true.
pub fn settled<T>(access: impl FnOnce() -> T) -> T {
    let _still = MOVING.read();
    access()
}

/// Maps zeroed private pages, which cost nothing until touched.
pub fn map_anonymous(len: usize, protection: c_int) -> Result<usize> {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    // SAFETY: the kernel picks an unused address.
    let start = unsafe { libc::mmap(null_mut(), len, protection, flags, -1, 0) };
    ensure(start != libc::MAP_FAILED, OUT_OF_MEMORY)?;
    Ok(start as usize)
}

impl Block {
    pub fn allocate(gpu: usize, len: usize) -> Result<Arc<Self>> {
        ensure(len > 0, INVALID_VALUE)?;
        let total = len.checked_add(HEADER).ok_or(OUT_OF_MEMORY)?;
        let start = map_anonymous(total, libc::PROT_READ | libc::PROT_WRITE)?;
        let pages = Mutex::new(Pages {
            start,
            len: total,
            share: None,
        });
        let charge = |used: usize| Some(used + len).filter(|sum| *sum <= script::get().memory);
        USED[gpu]
            .fetch_update(Ordering::SeqCst, Ordering::SeqCst, charge)
            .or(Err(OUT_OF_MEMORY))?;
        LIVE.fetch_add(1, Ordering::SeqCst);
        // SAFETY: the range is within the new mapping.
        unsafe { ((start + HEADER) as *mut u8).write_bytes(0xcd, len.min(JUNK)) };
        Ok(Arc::new(Self {
            gpu,
            len,
            owned: true,
            pages,
        }))
    }

    /// Attaches another process's block, unless it has been freed.
    pub fn attach(share: Share, gpu: usize, len: usize) -> Option<Arc<Self>> {
        let pages = Pages::attach(share)?;
        let same = pages.len.checked_sub(HEADER) == Some(len)
            && pages.token().load(Ordering::SeqCst) == share.token;
        same.then(|| {
            Arc::new(Self {
                gpu,
                len,
                owned: false,
                pages: Mutex::new(pages),
            })
        })
    }

    pub fn host_address(&self) -> usize {
        lock(&self.pages).start + HEADER
    }

    /// Moves the bytes to a segment, unless they are in one.
    pub fn share(&self) -> Result<Share> {
        if let Some(share) = lock(&self.pages).share {
            return Ok(share);
        }
        let _moving = MOVING.write();
        let mut pages = lock(&self.pages);
        if pages.share.is_none() {
            let shared = Pages::new_segment(pages.len).ok_or(OPERATING_SYSTEM)?;
            let (to, from) = (
                (shared.start + HEADER) as *mut u8,
                (pages.start + HEADER) as *const u8,
            );
            // SAFETY: both mappings hold `len` bytes after the header, and no copy is running.
            unsafe { to.copy_from_nonoverlapping(from, self.len) };
            *pages = shared;
        }
        pages.share.ok_or(OPERATING_SYSTEM)
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        if self.owned {
            let pages = lock(&self.pages);
            if pages.share.is_some() {
                pages.token().store(0, Ordering::SeqCst);
            }
            USED[self.gpu].fetch_sub(self.len, Ordering::SeqCst);
            LIVE.fetch_sub(1, Ordering::SeqCst);
        }
    }
}

impl Pages {
    fn new_segment(len: usize) -> Option<Self> {
        let token = fastrand::u64(1..) ^ u64::from(std::process::id()) << 32 | 1;
        // SAFETY: the call takes no pointers.
        let segment = unsafe { libc::shmget(libc::IPC_PRIVATE, len, libc::IPC_CREAT | 0o600) };
        let pages = Self::attach(Share { segment, token });
        // SAFETY: this command reads no buffer.
        unsafe { libc::shmctl(segment, libc::IPC_RMID, null_mut()) };
        pages.inspect(|pages| pages.token().store(token, Ordering::SeqCst))
    }

    fn attach(share: Share) -> Option<Self> {
        // SAFETY: all zeroes is a valid `shmid_ds`, and the kernel picks an unused address.
        unsafe {
            let mut status: libc::shmid_ds = std::mem::zeroed();
            if libc::shmctl(share.segment, libc::IPC_STAT, &mut status) != 0 {
                return None;
            }
            let start = libc::shmat(share.segment, null_mut(), 0) as usize;
            (start != usize::MAX).then(|| Self {
                start,
                len: status.shm_segsz,
                share: Some(share),
            })
        }
    }

    fn token(&self) -> &AtomicU64 {
        // SAFETY: the first page is mapped while `self` lives, and the token is only used atomically.
        unsafe { AtomicU64::from_ptr(self.start as *mut u64) }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours and unused. Unmapping a segment detaches it.
        unsafe { libc::munmap(self.start as *mut _, self.len) };
    }
}
