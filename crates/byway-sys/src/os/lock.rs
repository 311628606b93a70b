//! A lock that costs the thread that uses it most no atomic instruction.
//!
//! Locking and unlocking an ordinary mutex take as long as passing a small message. So once one
//! thread has taken this lock many times running, it is *favoured*: it enters by raising a flag of
//! its own and checking that it is still the favourite. Any other thread takes the ordinary mutex,
//! ends the favour, and has the kernel order the favourite's memory accesses (`membarrier`). Then
//! either it sees the flag, or the favourite sees that it is no longer favoured.

use std::cell::{Cell, UnsafeCell};
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicUsize, compiler_fence};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use rustix::thread::{MembarrierCommand, futex, membarrier};

/// Ending a favour costs microseconds, so it takes this many entries in a row to earn one.
const STREAK: u32 = 256;

/// A thread's flag: the address of the lock that it is in by favour, or 0. Flags are never freed,
/// since a lock may still name one, but an ended thread's is handed to a new thread.
#[derive(Default)]
#[repr(align(128))]
struct Flag(AtomicUsize);

static SPARE_FLAGS: Mutex<Vec<&'static Flag>> = Mutex::new(Vec::new());

struct FlagReturner;

thread_local! {
    static FLAG: Cell<Option<&'static Flag>> = const { Cell::new(None) };
    static RETURNER: FlagReturner = const { FlagReturner };
}

impl Drop for FlagReturner {
    fn drop(&mut self) {
        if let (Some(flag), Ok(mut spare)) = (FLAG.take(), SPARE_FLAGS.try_lock()) {
            spare.push(flag);
        }
    }
}

/// This thread's flag. A thread that is ending gets none.
fn own_flag() -> Option<&'static Flag> {
    if FLAG.get().is_none() && RETURNER.try_with(|_| ()).is_ok() {
        // In a forked child the list may be locked for ever, by a thread that is not there.
        let spare = SPARE_FLAGS.try_lock().ok().and_then(|mut spare| spare.pop());
        FLAG.set(Some(spare.unwrap_or_else(|| Box::leak(Box::default()))));
    }
    FLAG.get()
}

const FREE: u32 = 0;
const TAKEN: u32 = 1;
const CONTENDED: u32 = 2;

/// Mutual exclusion, without poisoning.
pub struct Lock<T> {
    favourite: AtomicPtr<Flag>,
    mutex: AtomicU32,
    waiting: AtomicUsize,
    /// Whether the kernel offers `membarrier`.
    may_favour: bool,
    /// Under the mutex: the last thread to take it, and how many times running.
    streak: Cell<(*const Flag, u32)>,
    value: UnsafeCell<T>,
}

// SAFETY: `value` and `streak` are reached by one thread at a time, and flags live for ever.
unsafe impl<T: Send> Sync for Lock<T> {}
// SAFETY: as above.
unsafe impl<T: Send> Send for Lock<T> {}

/// Access to what a [`Lock`] protects.
pub struct Guard<'a, T> {
    lock: &'a Lock<T>,
    /// The raised flag, if the lock was entered by favour.
    flag: Option<&'static Flag>,
    _this_thread: PhantomData<*mut T>,
}

impl<T> Lock<T> {
    /// The first in a process that already has threads takes some milliseconds to make.
    pub fn new(value: T) -> Self {
        static REGISTERED: OnceLock<bool> = OnceLock::new();
        Self {
            favourite: AtomicPtr::default(),
            mutex: AtomicU32::new(FREE),
            waiting: AtomicUsize::new(0),
            may_favour: *REGISTERED
                .get_or_init(|| membarrier(MembarrierCommand::RegisterPrivateExpedited).is_ok()),
            streak: Cell::new((ptr::null(), 0)),
            value: UnsafeCell::new(value),
        }
    }

    /// Whether another thread is waiting to get in.
    #[inline]
    pub fn is_wanted(&self) -> bool {
        self.waiting.load(Relaxed) > 0
    }

    /// Waits for the lock.
    #[inline(always)]
    pub fn lock(&self) -> Guard<'_, T> {
        if let Some(flag) = FLAG.get().filter(|flag| flag.0.load(Relaxed) == 0) {
            flag.0.store(ptr::from_ref(self).addr(), Relaxed);
            // With the `membarrier` in `end_favour`, this is a full fence.
            compiler_fence(SeqCst);
            if ptr::eq(self.favourite.load(Acquire), flag) {
                return Guard { lock: self, flag: Some(flag), _this_thread: PhantomData };
            }
            flag.0.store(0, Release);
        }
        self.take_mutex();
        Guard { lock: self, flag: None, _this_thread: PhantomData }
    }

    #[inline(never)]
    fn take_mutex(&self) {
        if self.mutex.compare_exchange(FREE, TAKEN, Acquire, Relaxed).is_err() {
            self.waiting.fetch_add(1, Relaxed);
            while self.mutex.swap(CONTENDED, Acquire) != FREE {
                let _ = futex::wait(&self.mutex, futex::Flags::PRIVATE, CONTENDED, None);
            }
            self.waiting.fetch_sub(1, Relaxed);
        }
        // SAFETY: the pointer is null or a flag's, and flags live for ever.
        if let Some(favourite) = unsafe { self.favourite.load(Relaxed).as_ref() } {
            self.end_favour(favourite);
        }
        let own = own_flag().map_or(ptr::null(), ptr::from_ref);
        let (last, count) = self.streak.get();
        let count = if last == own { count % STREAK + 1 } else { 1 };
        self.streak.set((own, count));
        if count == STREAK && self.may_favour {
            self.favourite.store(own.cast_mut(), Relaxed);
        }
    }

    #[cold]
    fn end_favour(&self, favourite: &Flag) {
        self.favourite.store(ptr::null_mut(), SeqCst);
        self.waiting.fetch_add(1, Relaxed);
        if membarrier(MembarrierCommand::PrivateExpedited).is_err() {
            // A seccomp filter has come since the start. No store stays unseen for this long.
            std::thread::sleep(Duration::from_millis(10));
        }
        for tries in (0..).take_while(|_| favourite.0.load(Acquire) == ptr::from_ref(self).addr()) {
            match tries {
                0..100u64 => std::thread::yield_now(),
                _ => std::thread::sleep(Duration::from_micros(50)),
            }
        }
        self.waiting.fetch_sub(1, Relaxed);
    }

    #[inline(never)]
    fn release_mutex(&self) {
        if self.mutex.swap(FREE, Release) == CONTENDED {
            let _ = futex::wake(&self.mutex, futex::Flags::PRIVATE, 1);
        }
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        match self.flag {
            Some(flag) => flag.0.store(0, Release),
            None => self.lock.release_mutex(),
        }
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: the guard's thread is the only one inside.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the guard's thread is the only one inside.
        unsafe { &mut *self.lock.value.get() }
    }
}

#[cfg(test)]
mod tests {
    use std::hint::black_box;
    use std::sync::atomic::AtomicBool;

    use super::*;

    #[test]
    fn an_intruder_and_the_favourite_never_overlap() {
        const INTRUSIONS: u64 = 3000;
        let (lock, done) = (Lock::new(0u64), AtomicBool::new(false));
        let add =
            |guard: &mut Guard<u64>| **guard = (0..8).fold(**guard, |seen, _| black_box(seen)) + 1;
        let (mut entries, mut favoured) = (0, 0);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                for _ in 0..INTRUSIONS {
                    add(&mut lock.lock());
                    std::thread::sleep(Duration::from_micros(20));
                }
                done.store(true, Relaxed);
            });
            while !done.load(Relaxed) {
                let mut guard = lock.lock();
                add(&mut guard);
                (entries, favoured) = (entries + 1, favoured + u64::from(guard.flag.is_some()));
            }
        });
        assert_eq!(*lock.lock(), entries + INTRUSIONS);
        assert_eq!(favoured > 0, lock.may_favour);
    }

    #[test]
    fn a_favourite_can_hold_two_locks() {
        let locks = [Lock::new(0), Lock::new(0)];
        for _ in 0..3 * STREAK {
            let [mut outer, mut inner] = locks.each_ref().map(Lock::lock);
            (*outer, *inner) = (*outer + 1, *inner + 1);
            assert!(outer.flag.is_none() || inner.flag.is_none());
        }
        std::thread::scope(|scope| drop(scope.spawn(|| assert_eq!(*locks[0].lock(), 3 * STREAK))));
    }
}
