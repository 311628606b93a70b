//! A lock in memory that the ranks share. It is granted in the order of asking.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, SeqCst};

use super::order::LockKind;

/// A ticket lock. Each word counts exclusive locks in its low half, and shared locks in its high half.
#[derive(Clone, Copy)]
pub(super) struct SharedLock<'a> {
    requests: &'a AtomicU64,
    releases: &'a AtomicU64,
}

impl LockKind {
    fn step(self) -> u64 {
        if self == Self::Exclusive { 1 } else { 1 << 32 }
    }
}

impl<'a> SharedLock<'a> {
    /// The words start as 0.
    #[inline]
    pub fn new([requests, releases]: &'a [AtomicU64; 2]) -> Self {
        Self { requests, releases }
    }

    /// Asks for it. The result says whether it has been granted.
    #[inline]
    pub fn request(self, kind: LockKind) -> impl Fn() -> bool {
        let earlier = self.requests.fetch_add(kind.step(), SeqCst);
        let mask = if kind == LockKind::Exclusive { u64::MAX } else { u32::MAX.into() };
        move || (self.releases.load(Acquire) ^ earlier) & mask == 0
    }

    #[inline]
    pub fn release(self, kind: LockKind) {
        self.releases.fetch_add(kind.step(), SeqCst);
    }
}
