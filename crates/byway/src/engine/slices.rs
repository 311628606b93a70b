//! Waits that come up for air, so that an interpreter can answer its signals. They give nothing up.

use std::time::Duration;

use rustix::process::getpid;
use rustix::thread::gettid;

use super::driver::CALLER_STAMINA;
use super::pace::Pace;
use super::{Engine, Interest, OpId, Shared};
use crate::front::Unfinished;

const SLICE: Duration = Duration::from_millis(100);
/// For threads other than the process's first. An interpreter's signals seldom go to those.
const LONG_SLICE: Duration = crate::clock::LONGEST_SLEEP;

impl Shared {
    /// Waits until one of `ops` has ended or been forgotten, or until `enough`.
    pub(crate) fn await_any(
        &self,
        ops: impl Iterator<Item = OpId> + Clone,
        timeout: Duration,
        go_on: impl FnMut() -> bool,
        mut enough: Option<&mut dyn FnMut() -> bool>,
    ) -> Result<(), Unfinished> {
        let mut listed = ops.clone();
        let only = listed.next().filter(|_| listed.next().is_none() && enough.is_none());
        let focus = |engine: &Engine| engine.ops.get(only?)?.transfer.peer();
        let check = |engine: &mut Engine| {
            let over = ops.clone().any(|id| engine.is_over(id));
            (over || enough.as_mut().is_some_and(|enough| enough())).then_some(())
        };
        let interest = only.map_or(Interest::Everything, Interest::Op);
        self.in_slices(interest, focus, timeout, go_on, check)
    }

    /// Like [`wait`](Self::wait).
    pub(crate) fn wait_while<T>(
        &self,
        focus: Option<usize>,
        timeout: Duration,
        go_on: impl FnMut() -> bool,
        check: impl FnMut(&mut Engine) -> Option<T>,
    ) -> Result<T, Unfinished> {
        self.in_slices(Interest::News, |_| focus, timeout, go_on, check)
    }

    /// `go_on` is called without the lock.
    #[inline]
    fn in_slices<T>(
        &self,
        interest: Interest,
        focus: impl Fn(&Engine) -> Option<usize>,
        timeout: Duration,
        mut go_on: impl FnMut() -> bool,
        mut check: impl FnMut(&mut Engine) -> Option<T>,
    ) -> Result<T, Unfinished> {
        let mut limit = SLICE.min(timeout);
        let mut pace = Pace::new(limit, CALLER_STAMINA);
        loop {
            let engine = self.lock();
            let focus = focus(&engine);
            let answer = self.drive_at(engine, interest, focus, &mut pace, &mut check).1;
            match answer {
                Some(answer) => return Ok(answer),
                None if limit == timeout => return Err(Unfinished::TimedOut),
                None if !go_on() => return Err(Unfinished::Interrupted),
                None if gettid() == getpid() => limit = (limit + SLICE).min(timeout),
                None => limit = (limit + LONG_SLICE).min(timeout),
            }
            pace.prolong(limit);
        }
    }

    /// Has the threads that wait for several things look again.
    pub(crate) fn nudge(&self) {
        self.lock().waiters.notify(Interest::Everything);
    }
}

impl Engine {
    #[inline]
    pub(crate) fn is_over(&self, id: OpId) -> bool {
        !self.ops.contains_key(id) || self.has_ended(id)
    }
}
