//! Ctrl-C while the main thread waits where it runs no signal handler: for one of PyTorch's futures, as
//! in DDP's backward, or for a GPU stream. Only the end of what it waits for can bring it back.
//!
//! A thread keeps a pending call queued for the interpreter. If SIGINT comes while one is queued, and
//! that has not run a moment later, the main thread has not run either, and is stuck.

use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::Duration;

use pyo3::ffi;
use pyo3::prelude::*;

const TICK: Duration = Duration::from_millis(50);
/// The ticks that the main thread has to come back by itself.
const PATIENCE: u32 = 4;

/// The interpreter's handler of SIGINT, or 0.
static HANDLER: AtomicUsize = AtomicUsize::new(0);
static IS_QUEUED: AtomicBool = AtomicBool::new(false);
static IS_SIGNALLED: AtomicBool = AtomicBool::new(false);
static IS_STUCK: AtomicBool = AtomicBool::new(false);

/// Whether `KeyboardInterrupt` is due, and the main thread cannot raise it.
pub fn is_stuck() -> bool {
    IS_STUCK.load(SeqCst) && IS_SIGNALLED.load(SeqCst)
}

/// Watches until it is dropped, which the interpreter must outlive.
pub struct Watcher(Option<(mpsc::Sender<()>, JoinHandle<()>)>);

impl Watcher {
    /// `release` is called now and then while the main thread [is stuck](is_stuck).
    pub fn start(release: impl Fn() + Send + 'static) -> std::io::Result<Self> {
        let (alive, dropped) = mpsc::channel();
        let watch = move || {
            let mut ticks = 0;
            while dropped.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                intercept_sigint();
                queue_call();
                ticks = if IS_SIGNALLED.load(SeqCst) { ticks + 1 } else { 0 };
                if ticks == PATIENCE {
                    IS_STUCK.store(raises_keyboard_interrupt(), SeqCst);
                }
                if is_stuck() {
                    release();
                }
            }
        };
        let thread = std::thread::Builder::new().name("byway-interrupt".into()).spawn(watch)?;
        Ok(Self(Some((alive, thread))))
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        if let Some((alive, thread)) = self.0.take() {
            drop(alive);
            // `release` may have had the last share of this watcher's owner.
            if thread.thread().id() != std::thread::current().id() {
                let _ = thread.join();
            }
        }
    }
}

/// A handler of the program's own may only set a flag, and then the wait must go on.
fn raises_keyboard_interrupt() -> bool {
    let ask = |py: Python| -> PyResult<bool> {
        let signal = py.import("signal")?;
        let handler = signal.call_method1("getsignal", (libc::SIGINT,))?;
        Ok(handler.is(signal.getattr("default_int_handler")?))
    };
    Python::try_attach(|py| ask(py).unwrap_or_default()).unwrap_or_default()
}

fn queue_call() {
    extern "C" fn on_main_thread(_: *mut c_void) -> c_int {
        [&IS_QUEUED, &IS_SIGNALLED, &IS_STUCK].iter().for_each(|flag| flag.store(false, SeqCst));
        0
    }
    // SAFETY: the interpreter is alive, and this call needs no lock.
    let queue = || unsafe { ffi::Py_AddPendingCall(Some(on_main_thread), std::ptr::null_mut()) };
    if !IS_QUEUED.swap(true, SeqCst) && queue() != 0 {
        IS_QUEUED.store(false, SeqCst);
    }
}

/// Puts a handler before the interpreter's, again if `signal.signal` has replaced it. Any other is left
/// alone, since it may call this one.
fn intercept_sigint() {
    extern "C" fn on_sigint(signal: c_int) {
        IS_SIGNALLED.fetch_or(IS_QUEUED.load(SeqCst), SeqCst);
        // SAFETY: it was a handler of this signal, and of this type.
        unsafe { std::mem::transmute::<usize, extern "C" fn(c_int)>(HANDLER.load(SeqCst))(signal) }
    }
    // SAFETY: zeroes are a `sigaction`, and `on_sigint` only touches atomics before it passes on.
    unsafe {
        let [mut found, mut replaced]: [libc::sigaction; 2] = std::mem::zeroed();
        libc::sigaction(libc::SIGINT, std::ptr::null(), &mut found);
        let handler = found.sa_sigaction;
        if [libc::SIG_DFL, libc::SIG_IGN].contains(&handler)
            || found.sa_flags & libc::SA_SIGINFO != 0
            || HANDLER
                .compare_exchange(0, handler, SeqCst, SeqCst)
                .is_err_and(|known| known != handler)
        {
            return;
        }
        found.sa_sigaction = (on_sigint as extern "C" fn(c_int)) as usize;
        libc::sigaction(libc::SIGINT, &found, &mut replaced);
        // The program has set another meanwhile.
        if replaced.sa_sigaction != handler {
            libc::sigaction(libc::SIGINT, &replaced, std::ptr::null_mut());
        }
    }
}

/// Has the main thread raise an exception at its next chance, where the caller has no way to.
pub fn raise_later(error: PyErr) {
    extern "C" fn raise(error: *mut c_void) -> c_int {
        // SAFETY: it is the box from below, and pending calls run with the interpreter's lock.
        unsafe { Box::from_raw(error.cast::<PyErr>()).restore(Python::assume_attached()) };
        -1
    }
    // SAFETY: the interpreter has just made the error, and `raise` takes such a box.
    unsafe { ffi::Py_AddPendingCall(Some(raise), Box::into_raw(Box::new(error)).cast()) };
}
