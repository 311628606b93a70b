//! Starting threads, and sharing with them.

use std::cell::Cell;
use std::sync::{Mutex, MutexGuard, PoisonError, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use crate::alloc::with_room;
use crate::error::{Error, ErrorKind, Result};

pub fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    const STACK: usize = 2 << 20;
    let thread = std::thread::Builder::new().name(name.into());
    let (started, has_started) = mpsc::sync_channel(1);
    let run = move || {
        let _ = started.send(());
        body();
    };
    // As it starts, a thread has `malloc` reserve 64 MiB of addresses, which the next check of the room
    // must see. The wait is bounded, since the caller may hold the loader's lock.
    let start =
        || thread.spawn(run).inspect(|_| _ = has_started.recv_timeout(Duration::from_secs(2)));
    with_room(STACK, start)?.map_err(cannot_spawn)
}

/// The same for a caller that has other work. It waits for the start only under a limit on memory.
pub fn spawn_promptly(name: &str, body: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    match byway_sys::os::mappable_bytes() {
        Some(_) => spawn(name, body),
        None => std::thread::Builder::new().name(name.into()).spawn(body).map_err(cannot_spawn),
    }
}

thread_local! {
    static IS_SERVER: Cell<bool> = const { Cell::new(false) };
}

/// Says that this thread only serves other ranks. Its calls and waits are not the program's.
pub fn become_server() {
    IS_SERVER.set(true);
}

#[inline]
pub fn is_server() -> bool {
    IS_SERVER.get()
}

pub fn cannot_spawn(error: std::io::Error) -> Error {
    Error::new(ErrorKind::System, format!("cannot start a thread: {error}"))
}

pub trait Locked<T> {
    /// Locks it, even if a thread has panicked with it.
    fn locked(&self) -> MutexGuard<'_, T>;
}

impl<T> Locked<T> for Mutex<T> {
    #[inline]
    fn locked(&self) -> MutexGuard<'_, T> {
        self.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
