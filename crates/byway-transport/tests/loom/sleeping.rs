//! The ring's wake-ups. The end that acts has no fence between its store and its look at the
//! sleeper's flag, so the two can miss each other, and the sleeper arms again after a nap.
//!
//! Loom has no clock. A nap is modelled as outlasting the call that the other end is in, with
//! each end's stores visible to the other by then. That a millisecond does so is not checked.

use std::cell::Cell;
use std::rc::Rc;

use loom::sync::{Condvar, Mutex};
use loom::thread;

use crate::sharing::FENCED;
use crate::{explore, fill, new_ring};

/// One end that wants to sleep, and what the other does meanwhile.
struct Ends {
    /// Returns whether to sleep.
    arm: Box<dyn FnMut() -> bool>,
    /// Gives the sleeper something to do, and returns whether to wake it.
    act: Box<dyn FnOnce() -> bool>,
}

fn reader_of_an_empty_ring() -> Ends {
    let (mut writer, reader) = new_ring();
    let act = move || writer.write(b"news", &[]) > 0 && writer.must_wake_reader();
    Ends { arm: Box::new(move || reader.arm()), act: Box::new(act) }
}

fn writer_of_a_full_ring() -> Ends {
    let (mut writer, mut reader) = new_ring();
    let quarter = fill(&mut writer, 1) / 4;
    let act = move || {
        let woke = Cell::new(false);
        reader.read(&mut vec![0; quarter], || woke.set(true)).unwrap();
        woke.get()
    };
    Ends { arm: Box::new(move || writer.arm()), act: Box::new(act) }
}

const SLEEPERS: [fn() -> Ends; 2] = [reader_of_an_empty_ring, writer_of_a_full_ring];

/// 0 if the sleeper saw the news, 1 if it was woken, and 2 if it missed both.
fn race(Ends { mut arm, act }: Ends) -> usize {
    let other = thread::spawn(act);
    let sleeps = arm();
    let woken = other.join().unwrap();
    usize::from(sleeps) + usize::from(sleeps && !woken)
}

#[test]
fn without_the_nap_a_wake_up_can_be_missed() {
    for ends in SLEEPERS {
        explore::<3>(move || race(ends()));
    }
}

/// So the missing fence is the only gap that the nap has to close.
#[test]
fn with_a_fence_at_the_other_end_none_would_be() {
    FENCED.set(true);
    for ends in SLEEPERS {
        explore::<2>(move || race(ends()));
    }
    FENCED.set(false);
}

/// The engine's way to sleep. Loom reports a deadlock if the sleeper is never woken.
#[test]
fn a_sleeper_that_arms_again_after_a_nap_misses_nothing() {
    for ends in SLEEPERS {
        explore::<3>(move || {
            let Ends { mut arm, act } = ends();
            let shared = Rc::new((Mutex::new(()), Mutex::new(false), Condvar::new()));
            let theirs = shared.clone();
            let other = thread::spawn(move || {
                let (call, rung, bell) = &*theirs;
                let call = call.lock().unwrap();
                let wakes = act();
                drop(call);
                *rung.lock().unwrap() = wakes;
                if wakes {
                    bell.notify_one();
                }
            });
            let (call, rung, bell) = &*shared;
            let mut way = usize::from(arm());
            if way == 1 {
                // The nap.
                drop(call.lock().unwrap());
                way += usize::from(arm());
            }
            let mut rung = rung.lock().unwrap();
            while way == 2 && !*rung {
                rung = bell.wait(rung).unwrap();
            }
            drop(rung);
            other.join().unwrap();
            way
        });
    }
}
