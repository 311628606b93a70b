//! Lets one thread at a time begin an operation in a context.
//!
//! The driver gives an idle stream a hardware queue at its next launch. Two threads that launch at the
//! same instant can get the same one, and then the first one's wait holds up the second's work for ever.

use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

/// A call that lasts this long has its queue, and waits for room there, perhaps for the next thread's work.
pub(super) const PATIENCE: Duration = Duration::from_millis(10);

pub(super) struct Turnstile {
    patience: Duration,
    state: Mutex<State>,
    vacated: Condvar,
}

#[derive(Default)]
struct State {
    /// When the thread that is inside went in.
    entered: Option<Instant>,
    waiters: usize,
}

impl Turnstile {
    pub(super) fn new(patience: Duration) -> Self {
        Self { patience, state: Mutex::default(), vacated: Condvar::new() }
    }

    pub(super) fn pass<T>(&self, call: impl FnOnce() -> T) -> T {
        let lock = || self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let mut state = lock();
        while let Some(left) = state.entered.and_then(|it| self.patience.checked_sub(it.elapsed()))
        {
            state.waiters += 1;
            state =
                self.vacated.wait_timeout(state, left).unwrap_or_else(PoisonError::into_inner).0;
            state.waiters -= 1;
        }
        let own = Instant::now();
        state.entered = Some(own);
        drop(state);

        let result = call();
        let mut state = lock();
        if state.entered.take_if(|it| *it == own).is_some() && state.waiters > 0 {
            self.vacated.notify_one();
        }
        result
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;
    use std::thread;

    use super::*;

    #[test]
    fn calls_do_not_overlap() {
        let (turnstile, inside) = (Turnstile::new(Duration::from_secs(600)), Mutex::new(()));
        let call = || {
            let _alone = inside.try_lock().expect("another thread is inside");
            thread::sleep(Duration::from_micros(50));
        };
        thread::scope(|scope| {
            (0..4).for_each(|_| drop(scope.spawn(|| (0..200).for_each(|_| turnstile.pass(call)))));
        });
    }

    #[test]
    fn a_call_that_waits_for_the_next_lets_it_in() {
        let (turnstile, both) = (Turnstile::new(PATIENCE), Barrier::new(2));
        let meet = || turnstile.pass(|| both.wait().is_leader());
        thread::scope(|scope| {
            let other = scope.spawn(meet);
            assert_ne!(meet(), other.join().unwrap());
        });
    }
}
