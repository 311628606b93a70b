//! Lets a test hold one copy back, at a moment of its choosing, and with it that copy's stream.

use std::sync::{Condvar, Mutex};

use crate::{counters, lock};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Hold {
    Off,
    /// The copy that starts after this many more is to be held.
    After(u64),
    Holding,
}

static HOLD: Mutex<Hold> = Mutex::new(Hold::Off);
static RELEASED: Condvar = Condvar::new();

/// Every copy calls this as it starts.
pub fn pass() {
    let mut hold = lock(&HOLD);
    match *hold {
        Hold::Off | Hold::Holding => {}
        Hold::After(0) => {
            *hold = Hold::Holding;
            counters::STUCK_COPIES.add();
            drop(RELEASED.wait_while(hold, |hold| *hold == Hold::Holding));
        }
        Hold::After(more) => *hold = Hold::After(more - 1),
    }
}

/// Stalls the calling stream for good.
pub fn for_ever() -> ! {
    counters::STUCK_COPIES.add();
    loop {
        std::thread::park();
    }
}

#[unsafe(no_mangle)]
extern "C" fn standin_hold_copy(after: u64) {
    *lock(&HOLD) = Hold::After(after);
}

#[unsafe(no_mangle)]
extern "C" fn standin_release_copy() {
    *lock(&HOLD) = Hold::Off;
    RELEASED.notify_all();
}
