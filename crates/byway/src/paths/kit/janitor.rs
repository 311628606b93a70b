//! Freeing, closing and unregistering GPU memory wait for all of the GPU's work, the user's
//! included. A thread of their own does them, so that the engine never waits.

use std::ops::Deref;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

type Litter = Box<dyn Send>;

/// How many proofs in this process have copies in flight that may never end, and how many heaps are open.
static RISKS: AtomicUsize = AtomicUsize::new(0);

/// Holds off every janitor of the process. A free that began behind a stuck copy would never
/// return, and would stop every other copy too. By the time this is dropped the copy has ended, or
/// has been abandoned and frees are skipped.
pub(crate) struct Risk(());

impl Risk {
    pub(crate) fn take() -> Self {
        RISKS.fetch_add(1, SeqCst);
        Self(())
    }

    fn is_taken() -> bool {
        RISKS.load(SeqCst) > 0
    }
}

impl Drop for Risk {
    fn drop(&mut self) {
        RISKS.fetch_sub(1, SeqCst);
    }
}

#[derive(Default)]
struct Bin {
    litter: Vec<Litter>,
    working: bool,
}

/// Drops things elsewhere. Its thread lives only while there is something to drop.
#[derive(Clone, Default)]
pub(crate) struct Janitor(Arc<(Mutex<Bin>, Condvar)>);

impl Janitor {
    fn bin(&self) -> MutexGuard<'_, Bin> {
        self.0.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Wraps `value` so that the janitor drops it.
    pub(crate) fn adopt<T: Send + 'static>(&self, value: T) -> Deferred<T> {
        Deferred { value: Some(value), janitor: self.clone() }
    }

    fn discard(&self, litter: Litter) {
        let mut bin = self.bin();
        bin.litter.push(litter);
        if !bin.working {
            // With no thread to be had, the litter waits for the next attempt.
            let janitor = self.clone();
            let thread = std::thread::Builder::new().name("byway-janitor".into());
            bin.working = thread.spawn(move || janitor.work()).is_ok();
        }
    }

    fn work(&self) {
        loop {
            let mut bin = self.bin();
            let litter = std::mem::take(&mut bin.litter);
            if litter.is_empty() {
                bin.working = false;
                return self.0.1.notify_all();
            }
            drop(bin);
            for item in litter {
                let _quiet = super::parking::await_quiet(Risk::is_taken);
                drop(item);
            }
        }
    }

    /// Waits until all that was discarded is gone, or for `patience`.
    pub(crate) fn wait(&self, patience: Duration) {
        drop(self.0.1.wait_timeout_while(self.bin(), patience, |bin| bin.working));
    }

    /// Like [`wait`](Self::wait), but not for another world's streams, which may be waiting for the caller.
    pub(crate) fn wait_unless_held_off(&self, patience: Duration) {
        const STEP: Duration = Duration::from_millis(100);
        for _ in 0..patience.div_duration_f32(STEP) as u32 {
            self.wait(STEP);
            if !self.bin().working || super::parking::are_streams_parked() {
                return;
            }
        }
    }
}

/// A value that a [`Janitor`] will drop.
pub(crate) struct Deferred<T: Send + 'static> {
    value: Option<T>,
    janitor: Janitor,
}

impl<T: Send> Deferred<T> {
    /// Takes the value back.
    pub(crate) fn keep(mut self) -> T {
        self.value.take().expect("only this and drop take the value")
    }
}

impl<T: Send> Deref for Deferred<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.value.as_ref().expect("only `keep` and drop take the value")
    }
}

impl<T: Send> Drop for Deferred<T> {
    fn drop(&mut self) {
        if let Some(value) = self.value.take() {
            self.janitor.discard(Box::new(value));
        }
    }
}
