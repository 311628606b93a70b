//! The queue of deferred frees.
//!
//! Freeing, unmapping and unpinning wait for all of the GPU's work, the user's included. So a thread
//! does them, behind the [gate](super::gate). A program that always has work enqueued would put that off
//! for good. Once the queue is long or old, new work is therefore held up until the streams have drained.

use std::collections::VecDeque;
use std::ops::Deref;
use std::sync::Mutex;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use byway_base::clock::Instant;
use byway_base::thread::{self, Locked};
use byway_base::wait;

use super::gate::{Closed, NoFrees, are_streams_parked};

/// The streams are drained for a queue that is longer than this, or has waited for longer than that.
const MOST_WAITING: usize = 8;
const LONGEST_WAIT: Duration = Duration::from_secs(1);

const BRIEF: Duration = Duration::from_millis(100);

static QUEUE: Mutex<VecDeque<Box<dyn Send>>> = Mutex::new(VecDeque::new());
/// The process whose thread works on the queue, or 0. It changes under the queue's lock.
static WORKER: AtomicU32 = AtomicU32::new(0);

/// Has the thread drop `value`. It lives only while there is something to drop.
pub fn free(value: impl Send + 'static) {
    let (mut queue, process) = (QUEUE.locked(), std::process::id());
    queue.push_back(Box::new(value));

    // With no thread to be had, the value waits for the next attempt.
    if WORKER.load(SeqCst) == 0 && thread::spawn("byway-free", work).is_ok() {
        WORKER.store(process, SeqCst);
    }
}

fn work() {
    let (mut drains, mut since) = (Drains::default(), Instant::now());
    loop {
        let waiting = {
            let queue = QUEUE.locked();
            if queue.is_empty() {
                return WORKER.store(0, SeqCst);
            }
            queue.len()
        };
        let now = Instant::now();
        let is_overdue =
            (waiting > MOST_WAITING || now - since > LONGEST_WAIT) && !NoFrees::exists();
        let drain = if is_overdue { drains.allowed(now) } else { Duration::ZERO };
        if let Some(_closed) = Closed::try_close(drain) {
            // Between two of them a proof may begin, or a graph, which passes no gate, may park a stream.
            while !are_streams_parked()
                && let Some(value) = { QUEUE.locked().pop_front_if(|_| !NoFrees::exists()) }
            {
                drop(value);
            }
            (drains, since) = (Drains::default(), Instant::now());
        } else {
            drains.note_failure(drain, now, waiting);
            std::thread::sleep(wait::NAP / 2);
        }
    }
}

/// How long new work may be held up. A parked stream may be waiting for that very work, so each drain
/// has a limit. Those that fail take a hundredth of the time, or a tenth once the queue is far too long.
#[derive(Default)]
struct Drains {
    failures: u32,
    next: Instant,
}

impl Drains {
    fn allowed(&self, now: Instant) -> Duration {
        Duration::from_millis(if now < self.next { 0 } else { 50 << self.failures.min(6) })
    }

    fn note_failure(&mut self, drain: Duration, began: Instant, waiting: usize) {
        if !drain.is_zero() {
            (self.failures, self.next) = (
                self.failures + 1,
                began + drain * if waiting > 8 * MOST_WAITING { 10 } else { 100 },
            );
        }
    }
}

/// Waits until the queue is empty, or for `timeout`. It gives up sooner if streams
/// are parked, since they may be waiting for the caller.
pub fn flush(timeout: Duration) {
    let began = Instant::now();
    wait::until(timeout, || {
        WORKER.load(SeqCst) != std::process::id()
            || (began.elapsed() > BRIEF && (NoFrees::exists() || are_streams_parked()))
    });
}

/// Waits briefly for the queue, unless something is holding it up.
pub fn flush_if_quiet() {
    if !NoFrees::exists() && !are_streams_parked() {
        flush(BRIEF);
    }
}

/// A value whose drop is [deferred](free).
pub struct Deferred<T: Send + 'static>(Option<T>);

impl<T: Send> Deferred<T> {
    pub fn new(value: T) -> Self {
        Self(Some(value))
    }
}

impl<T: Send> Deref for Deferred<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("only the drop takes it")
    }
}

impl<T: Send> Drop for Deferred<T> {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(free);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn drains_that_fail_grow_longer_and_take_a_hundredth_of_the_time() {
        let (mut drains, mut held_up, hour) = (Drains::default(), Vec::new(), 3_600_000);
        for now in (0..hour).step_by(10).map(|it| Instant::default() + Duration::from_millis(it)) {
            let drain = drains.allowed(now);
            drains.note_failure(drain, now, 1);
            held_up.extend(Some(drain.as_millis() as u64).filter(|&it| it > 0));
        }
        assert_eq!(held_up[..8], [50, 100, 200, 400, 800, 1600, 3200, 3200]);
        assert!(held_up.iter().sum::<u64>() <= hour / 100 + 3200);
    }
}
