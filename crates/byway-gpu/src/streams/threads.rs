//! A group's two threads, and how its callers wake them.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Mutex, OnceLock};
use std::thread::{JoinHandle, Thread};
use std::time::Duration;

use byway_base::error::Result;
use byway_base::thread::{self, Locked};

#[derive(Clone, Copy)]
pub(super) enum Role {
    Proxy,
    Registration,
}

#[derive(Default)]
pub(super) struct Threads {
    /// By role.
    threads: [OnceLock<Thread>; 2],
    handles: Mutex<Vec<JoinHandle<()>>>,
    is_proxy_idle: AtomicBool,
    is_check_due: AtomicBool,
    is_closed: AtomicBool,
}

impl Threads {
    pub(super) fn spawn(&self, role: Role, body: impl FnOnce() + Send + 'static) -> Result<()> {
        let handle = thread::spawn(["byway-proxy", "byway-register"][role as usize], body)?;
        self.threads[role as usize].get_or_init(|| handle.thread().clone());
        self.handles.locked().push(handle);
        Ok(())
    }

    pub(super) fn wake(&self, role: Role) {
        self.threads[role as usize].get().into_iter().for_each(Thread::unpark);
    }

    /// There is an operation that may need relaying.
    pub(super) fn note_enqueued(&self) {
        if self.is_proxy_idle.load(SeqCst) && self.is_proxy_idle.swap(false, SeqCst) {
            self.wake(Role::Proxy);
        }
    }

    /// For the proxy: sleeps for `time` unless it `has_work`. Returns whether an operation was enqueued.
    pub(super) fn idle(&self, time: Duration, has_work: impl FnOnce() -> bool) -> bool {
        self.is_proxy_idle.store(true, SeqCst);
        if !has_work() {
            std::thread::park_timeout(time);
        }
        !self.is_proxy_idle.swap(false, SeqCst)
    }

    /// Has the proxy look at everything now.
    pub(super) fn request_check(&self) {
        self.is_check_due.store(true, SeqCst);
        self.wake(Role::Proxy);
    }

    pub(super) fn take_check_request(&self) -> bool {
        self.is_check_due.swap(false, SeqCst)
    }

    pub(super) fn is_closed(&self) -> bool {
        self.is_closed.load(SeqCst)
    }

    pub(super) fn join(&self) {
        self.is_closed.store(true, SeqCst);
        [Role::Proxy, Role::Registration].into_iter().for_each(|role| self.wake(role));
        std::mem::take(&mut *self.handles.locked())
            .into_iter()
            .for_each(|handle| drop(handle.join()));
    }
}
