//! Waits that are cut into slices, so that an interpreter can answer its signals. They give nothing up.

use std::time::Duration;

use rustix::process::getpid;
use rustix::thread::gettid;

use byway_base::clock::Instant;
use byway_base::wait::Pace;
use byway_status::Hold;

use super::SharedEngine;
use super::wait::CALLER_AWAKE;
use crate::engine::Engine;
use crate::op::OpId;
use crate::record::Subject;
use crate::waiters::Interest;

const SLICE: Duration = Duration::from_millis(100);
/// For threads other than the process's first. An interpreter's signals seldom go to those.
const LONG_SLICE: Duration = byway_base::clock::LONGEST_SLEEP;

/// Of a wait for more operations, only so many show in a report.
const MOST_WATCHED: usize = 64;

/// Why a wait ended without its answer. Nothing was given up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unfinished {
    /// Its time ran out.
    TimedOut,
    /// Its `go_on` said no.
    Interrupted,
}

impl SharedEngine {
    /// Waits until one of `ops` has ended or been forgotten, or until `enough`.
    pub fn await_any(
        &self,
        ops: impl Iterator<Item = OpId> + Clone,
        timeout: Duration,
        mut go_on: impl FnMut() -> bool,
        mut enough: Option<&mut dyn FnMut() -> bool>,
    ) -> Result<(), Unfinished> {
        let mut listed = ops.clone();
        let only = listed.next().filter(|_| listed.next().is_none() && enough.is_none());
        let focus = |engine: &mut Engine| engine.tables().ops.get(only?)?.transfer.peer();
        let check = |engine: &mut Engine| {
            let over = ops.clone().any(|id| engine.is_over(id));
            (over || enough.as_mut().is_some_and(|enough| enough())).then_some(())
        };
        let interest = only.map_or(Interest::Everything, Interest::Op);
        let mut began = None;
        let go_on = || {
            if only.is_none() {
                self.note_watched(ops.clone(), &mut began);
            }
            go_on()
        };
        self.in_slices(interest, focus, timeout, go_on, check)
    }

    /// A slice has passed in which this thread has waited for any of several things.
    #[cold]
    fn note_watched(&self, ops: impl Iterator<Item = OpId>, began: &mut Option<Instant>) {
        let (mut engine, now) = (self.peek(), Instant::now());
        let times = [*began.get_or_insert(now), now];
        for id in ops.take(MOST_WATCHED) {
            engine.tables().record.note_wait(Subject::Op(id), Hold::Watched, times);
        }
    }

    /// Like [`wait`](Self::wait).
    pub fn wait_while<T>(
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
        focus: impl Fn(&mut Engine) -> Option<usize>,
        timeout: Duration,
        mut go_on: impl FnMut() -> bool,
        mut check: impl FnMut(&mut Engine) -> Option<T>,
    ) -> Result<T, Unfinished> {
        let mut limit = SLICE.min(timeout);
        let mut pace = Pace::new(limit, CALLER_AWAKE);
        loop {
            let mut engine = self.lock();
            let focus = focus(&mut engine);
            let answer = self.drive(engine, interest, focus, &mut pace, &mut check).1;
            match answer {
                Some(answer) => return Ok(answer),
                None if limit == timeout => return Err(Unfinished::TimedOut),
                None if !go_on() => return Err(Unfinished::Interrupted),
                None if gettid() == getpid() => limit = (limit + SLICE).min(timeout),
                None => limit = (limit + LONG_SLICE).min(timeout),
            }
            pace.set_timeout(limit);
        }
    }

    /// Has the threads that wait for several things look again.
    pub fn wake_all(&self) {
        self.lock().tables().waiters.notify(Interest::Everything);
    }
}
