//! Descriptors that a forked child does not keep.
//!
//! A child that held its parent's connections open would hide the parent's death from its peers.
//! So every such descriptor is listed, and a fork handler closes them all in the child.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::mem::ManuallyDrop;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

use super::raise_open_file_limit;

/// The soft limit on open files is raised before fewer than this many are left to the program.
const HEADROOM: u64 = 64;

/// It is held while a descriptor is opened or closed and during a fork, so a child finds it exact.
static LISTED: Mutex<BTreeSet<RawFd>> = Mutex::new(BTreeSet::new());
static FORKS: AtomicU32 = AtomicU32::new(0);

type Listed = MutexGuard<'static, BTreeSet<RawFd>>;

thread_local! {
    /// It has no destructor, so it can be reached however late a thread forks.
    static FORKING: Cell<ManuallyDrop<Option<Listed>>> = const { Cell::new(ManuallyDrop::new(None)) };
}

fn listed() -> Listed {
    LISTED.lock().unwrap_or_else(PoisonError::into_inner)
}

extern "C" fn before_fork() {
    FORKING.set(ManuallyDrop::new(Some(listed())));
}

fn after_fork() -> Option<Listed> {
    ManuallyDrop::into_inner(FORKING.replace(ManuallyDrop::new(None)))
}

extern "C" fn in_parent() {
    after_fork();
}

extern "C" fn in_child() {
    FORKS.fetch_add(1, Relaxed);
    if let Some(mut listed) = after_fork() {
        for &number in listed.iter() {
            // SAFETY: its owner is of an earlier lineage now, and will neither use nor close it.
            unsafe { libc::close(number) };
        }
        // Freeing is not safe until every library's fork handler has run.
        std::mem::forget(std::mem::take(&mut *listed));
    }
}

/// Tells a process from its forked children, at the cost of a load.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lineage(u32);

impl Lineage {
    /// This process's.
    pub fn own() -> Self {
        static HANDLERS: Once = Once::new();
        HANDLERS.call_once(|| {
            // SAFETY: the handlers are safe functions, which the C library forgets if it unloads them.
            unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) };
        });
        Self(FORKS.load(Relaxed))
    }

    /// How many forks lie between the process and the one that first took its lineage.
    pub fn forks(self) -> u32 {
        self.0
    }

    /// False in a child of the process that it was taken in.
    #[inline(always)]
    pub fn is_own(self) -> bool {
        self.0 == FORKS.load(Relaxed)
    }
}

/// An open file that is closed in a forked child. Using it there panics.
#[derive(Debug)]
pub struct Descriptor {
    file: Option<OwnedFd>,
    lineage: Lineage,
}

impl Descriptor {
    /// Takes what `open` returns, which must not block. The soft limit on open files is raised if
    /// it is in the way, or soon would be.
    pub fn open(mut open: impl FnMut() -> Result<OwnedFd, Errno>) -> Result<Self, Errno> {
        let lineage = Lineage::own();
        let mut listed = listed();
        let file = match open() {
            Err(Errno::MFILE) if raise_open_file_limit() => open(),
            opened => opened,
        }?;
        let number = file.as_raw_fd();
        if getrlimit(Resource::Nofile).current.is_some_and(|limit| number as u64 + HEADROOM > limit)
        {
            raise_open_file_limit();
        }
        listed.insert(number);
        Ok(Self { file: Some(file), lineage })
    }
}

impl From<OwnedFd> for Descriptor {
    fn from(file: OwnedFd) -> Self {
        let lineage = Lineage::own();
        listed().insert(file.as_raw_fd());
        Self { file: Some(file), lineage }
    }
}

impl AsFd for Descriptor {
    #[inline]
    fn as_fd(&self) -> BorrowedFd<'_> {
        let file = self.file.as_ref().filter(|_| self.lineage.is_own());
        file.expect("a forked child does not have this descriptor").as_fd()
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        match self.file.take() {
            Some(file) if self.lineage.is_own() => {
                let mut listed = listed();
                listed.remove(&file.as_raw_fd());
                drop(file);
            }
            closed => std::mem::forget(closed),
        }
    }
}

/// A descriptor that a library owns, and that is closed in a forked child all the same.
pub(crate) struct Foreign(ManuallyDrop<Descriptor>);

impl Foreign {
    /// # Safety
    /// The descriptor stays open until this is dropped, and its owner leaves it alone in a child.
    pub(crate) unsafe fn new(number: RawFd) -> Self {
        // SAFETY: it is open, and is never closed through this value.
        Self(ManuallyDrop::new(unsafe { OwnedFd::from_raw_fd(number) }.into()))
    }
}

impl AsFd for Foreign {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Drop for Foreign {
    fn drop(&mut self) {
        if self.0.lineage.is_own() {
            listed().remove(&self.as_fd().as_raw_fd());
        }
    }
}
