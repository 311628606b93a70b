//! How a call that is blocked in one thread holds up the calls of others.

use std::sync::{Condvar, Mutex};

use crate::lock;

/// Shut while a free or a module load waits for the streams.
pub static ENQUEUING: Gate = Gate::new();
/// Shut while a free, a copy of pageable memory or a caller with a full queue waits.
pub static REGISTERING: Gate = Gate::new();

pub struct Gate {
    holders: Mutex<usize>,
    opened: Condvar,
}

/// Keeps a gate shut.
pub struct Shut(&'static Gate);

impl Gate {
    const fn new() -> Self {
        Self { holders: Mutex::new(0), opened: Condvar::new() }
    }

    pub fn shut(&'static self) -> Shut {
        *lock(&self.holders) += 1;
        Shut(self)
    }

    /// Waits until nobody keeps the gate shut.
    pub fn pass(&self) {
        drop(self.opened.wait_while(lock(&self.holders), |holders| *holders > 0));
    }
}

impl Drop for Shut {
    fn drop(&mut self) {
        *lock(&self.0.holders) -= 1;
        self.0.opened.notify_all();
    }
}
