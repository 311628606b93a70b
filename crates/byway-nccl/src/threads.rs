//! Work that one thread must not do in turn, since each part may wait for another.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use crate::abi::ncclSystemError;
use crate::failure::{Failure, Result, shielded};

fn builder() -> thread::Builder {
    thread::Builder::new().name("byway-nccl".into())
}

fn no_thread(error: std::io::Error) -> Failure {
    Failure::new(ncclSystemError, format!("cannot start a thread: {error}"))
}

/// Runs `work` on every item at once, and returns the first item's failure that there is.
pub fn each<T: Sync>(items: &[T], work: impl Fn(&T) -> Result + Sync) -> Result {
    let Some((first, rest)) = items.split_first() else { return Ok(()) };
    let work = &work;
    thread::scope(|scope| {
        let start = |item| builder().spawn_scoped(scope, move || shielded(|| work(item)));
        let threads: Vec<_> =
            rest.iter().map(start).collect::<std::io::Result<_>>().map_err(no_thread)?;
        let ends = threads.into_iter().map(|thread| thread.join().expect("it is shielded"));
        ends.fold(work(first), Result::and)
    })
}

/// Runs `work` on another thread, and waits for it until `is_wanted` fails.
pub fn as_long_as<T: Send + 'static>(
    is_wanted: impl Fn() -> Result,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let (answer, answered) = mpsc::channel();
    detach(move || drop(answer.send(shielded(work))))?;
    loop {
        match answered.recv_timeout(Duration::from_millis(20)) {
            Ok(result) => return result,
            Err(_) => is_wanted()?,
        }
    }
}

pub fn detach(work: impl FnOnce() + Send + 'static) -> Result {
    builder().spawn(work).map(drop).map_err(no_thread)
}
