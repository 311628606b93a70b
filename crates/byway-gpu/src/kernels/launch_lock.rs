//! Lets one thread at a time begin an operation on a GPU, in every copy of byway in the process.
//!
//! The driver gives an idle stream a hardware queue at its next launch. Two threads that launch at the
//! same instant can get the same one, and then the first one's wait holds up the second's work for ever.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use byway_base::wait;
use byway_sys::cuda::{Context, ProcessState};

/// A call that lasts this long has its queue, and waits for room there, perhaps for the next thread's work.
const LONGEST_TURN: Duration = Duration::from_millis(10);

#[derive(Clone, Copy)]
pub(super) struct LaunchLock {
    /// Twice the count of turns, and 1 more while one lasts.
    word: &'static AtomicU64,
    longest_turn: Duration,
}

impl LaunchLock {
    pub(super) fn of(context: &Context) -> Self {
        let words = &ProcessState::get().launch_locks;
        Self { word: &words[context.ordinal() % words.len()], longest_turn: LONGEST_TURN }
    }

    pub(super) fn with<T>(self, call: impl FnOnce() -> T) -> T {
        let own = loop {
            let seen = self.word.load(SeqCst);
            wait::until(self.longest_turn, || seen & 1 == 0 || self.word.load(SeqCst) != seen);
            if self.word.compare_exchange(seen, (seen | 1) + 2, SeqCst, SeqCst).is_ok() {
                break (seen | 1) + 2;
            }
        };
        let result = call();
        // It fails if another thread has taken over.
        let _ = self.word.compare_exchange(own, own - 1, SeqCst, SeqCst);
        result
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Barrier, Mutex};
    use std::thread;

    use super::*;

    fn lock(longest_turn: Duration) -> LaunchLock {
        LaunchLock { word: Box::leak(Box::default()), longest_turn }
    }

    #[test]
    fn calls_do_not_overlap() {
        let (lock, inside) = (lock(Duration::from_secs(600)), Mutex::new(()));
        let call = || {
            let _alone = inside.try_lock().expect("another thread is inside");
            thread::sleep(Duration::from_micros(50));
        };
        thread::scope(|scope| {
            (0..4).for_each(|_| drop(scope.spawn(|| (0..200).for_each(|_| lock.with(call)))));
        });
    }

    #[test]
    fn a_call_that_waits_for_the_next_lets_it_in() {
        let (lock, both) = (lock(LONGEST_TURN), Barrier::new(2));
        let meet = || lock.with(|| both.wait().is_leader());
        thread::scope(|scope| {
            let other = scope.spawn(meet);
            assert_ne!(meet(), other.join().unwrap());
        });
    }
}
