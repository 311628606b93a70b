//! Starting threads, and sharing with them.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;

use crate::alloc::with_room;
use crate::error::{Error, ErrorKind, Result};

pub fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    const STACK: usize = 2 << 20;
    let thread = std::thread::Builder::new().name(name.into());
    with_room(STACK, || thread.spawn(body))?.map_err(cannot_spawn)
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
