//! Which targets a rank may access, and how it has come to.

use rustc_hash::FxHashMap;

use super::order::LockKind;
use crate::ensure;
use crate::error::{Class, Result};

/// The lock that was really taken. There is none where the program has vouched that none is needed.
type Taken = Option<LockKind>;

#[derive(Default)]
pub(super) struct Epochs {
    is_after_fence: bool,
    started: Option<Vec<usize>>,
    locked: FxHashMap<usize, Taken>,
    all_locked: Option<Taken>,
}

impl Epochs {
    #[inline]
    fn is_locked(&self, rank: Option<usize>) -> bool {
        self.all_locked.is_some()
            || rank.map_or(!self.locked.is_empty(), |it| self.locked.contains_key(&it))
    }

    #[inline(always)]
    pub fn is_open(&self, rank: usize) -> bool {
        self.is_after_fence
            || self.is_locked(Some(rank))
            || self.started.as_ref().is_some_and(|it| it.contains(&rank))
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
    #[inline]
    pub fn check_locked(&self, rank: Option<usize>) -> Result {
        ensure!(self.is_locked(rank), RmaSync, "the target is not locked");
        Ok(())
    }

    fn check_idle(&self) -> Result {
        ensure!(!self.is_locked(None), RmaSync, "a target is still locked");
        ensure!(
            self.started.is_none(),
            RmaSync,
            "an access that was started has not been completed"
        );
        Ok(())
    }

    pub fn fence(&mut self, is_last: bool) -> Result {
        self.check_idle().map(|()| self.is_after_fence = !is_last)
    }

    pub fn start(&mut self, targets: Vec<usize>) -> Result {
        self.check_idle().map(|()| self.started = Some(targets))
    }

    pub fn complete(&mut self) -> Result<Vec<usize>> {
        self.started.take().ok_or_else(|| Class::RmaSync.because("no access has been started"))
    }

    /// `None` stands for all targets, as in the next.
    pub fn lock(&mut self, rank: Option<usize>, taken: Taken) -> Result {
        ensure!(!self.is_locked(rank), RmaSync, "the target is locked already");
        match rank {
            Some(rank) => _ = self.locked.insert(rank, taken),
            None => self.all_locked = Some(taken),
        }
        Ok(())
    }

    pub fn unlock(&mut self, rank: Option<usize>) -> Result<Taken> {
        let taken = rank.map_or_else(|| self.all_locked.take(), |rank| self.locked.remove(&rank));
        taken.ok_or_else(|| Class::RmaSync.because("the target is not locked in that way"))
    }
}
