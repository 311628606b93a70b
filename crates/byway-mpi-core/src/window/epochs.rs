//! Which targets a rank may access, and how it has come to. Every access asks, so asking takes no lock. MPI has
//! the program order its accesses with the calls that open and close their epochs.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8};

use super::order::LockKind;
use crate::ensure;
use crate::error::{Class, Result};

/// The lock that was really taken. There is none where the program has vouched that none is needed.
type Taken = Option<LockKind>;

/// 0, or 1 more than the place in `WAYS`.
#[derive(Default)]
struct Held(AtomicU8);

impl Held {
    const WAYS: [Taken; 3] = [None, Some(LockKind::Shared), Some(LockKind::Exclusive)];

    #[inline(always)]
    fn is_held(&self) -> bool {
        self.0.load(Relaxed) != 0
    }

    fn hold(&self, taken: Taken) {
        let way = Self::WAYS.iter().position(|it| *it == taken).expect("they are all there");
        self.0.store(way as u8 + 1, Relaxed);
    }

    fn release(&self) -> Option<Taken> {
        Some(Self::WAYS[usize::from(self.0.swap(0, Relaxed).checked_sub(1)?)])
    }
}

#[derive(Default)]
struct Target {
    lock: Held,
    is_started: AtomicBool,
}

pub(super) struct Epochs {
    is_after_fence: AtomicBool,
    is_started: AtomicBool,
    all: Held,
    /// By rank.
    targets: Box<[Target]>,
}

impl Epochs {
    pub fn new(size: usize) -> Self {
        let (is_after_fence, is_started, all) = Default::default();
        Self {
            is_after_fence,
            is_started,
            all,
            targets: (0..size).map(|_| Target::default()).collect(),
        }
    }

    /// `None` stands for all targets.
    fn lock_of(&self, rank: Option<usize>) -> &Held {
        rank.map_or(&self.all, |rank| &self.targets[rank].lock)
    }

    #[inline(always)]
    fn is_locked(&self, rank: Option<usize>) -> bool {
        self.all.is_held()
            || match rank {
                Some(rank) => self.targets[rank].lock.is_held(),
                None => self.targets.iter().any(|it| it.lock.is_held()),
            }
    }

    #[inline(always)]
    pub fn is_open(&self, rank: usize) -> bool {
        self.is_after_fence.load(Relaxed)
            || self.is_locked(Some(rank))
            || self.targets[rank].is_started.load(Relaxed)
    }

    #[inline]
    pub fn check_access(&self, rank: usize) -> Result {
        let is_open = self.is_open(rank);
        ensure!(
            is_open,
            RmaSync,
            "no fence, start or lock has opened rank {rank}'s window to this one"
        );
        Ok(())
    }

    /// `None` stands for any target.
    #[inline(always)]
    pub fn check_locked(&self, rank: Option<usize>) -> Result {
        ensure!(self.is_locked(rank), RmaSync, "the target is not locked");
        Ok(())
    }

    fn check_idle(&self) -> Result {
        ensure!(!self.is_locked(None), RmaSync, "a target is still locked");
        self.check_completed()
    }

    fn check_completed(&self) -> Result {
        ensure!(
            !self.is_started.load(Relaxed),
            RmaSync,
            "an access that was started has not been completed"
        );
        Ok(())
    }

    pub fn fence(&self, is_last: bool) -> Result {
        self.check_idle().map(|()| self.is_after_fence.store(!is_last, Relaxed))
    }

    pub fn start(&self, targets: &[usize]) -> Result {
        self.check_idle()?;
        self.is_started.store(true, Relaxed);
        targets.iter().for_each(|&rank| self.targets[rank].is_started.store(true, Relaxed));
        Ok(())
    }

    /// Returns the targets.
    pub fn complete(&self) -> Result<Vec<usize>> {
        ensure!(self.is_started.swap(false, Relaxed), RmaSync, "no access has been started");
        let is_started = |&rank: &usize| self.targets[rank].is_started.load(Relaxed);
        let targets = Vec::from_iter((0..self.targets.len()).filter(is_started));
        targets.iter().for_each(|&rank| self.targets[rank].is_started.store(false, Relaxed));
        Ok(targets)
    }

    /// `None` stands for all targets, as in the next.
    pub fn lock(&self, rank: Option<usize>, taken: Taken) -> Result {
        ensure!(!self.is_locked(rank), RmaSync, "the target is locked already");
        self.check_completed()?;
        self.lock_of(rank).hold(taken);
        Ok(())
    }

    pub fn unlock(&self, rank: Option<usize>) -> Result<Taken> {
        let taken = self.lock_of(rank).release();
        taken.ok_or_else(|| Class::RmaSync.because("the target is not locked in that way"))
    }
}
