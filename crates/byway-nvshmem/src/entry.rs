//! What stands between C and each function. NVSHMEM's calls return no errors, so one ends the job.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, PoisonError, RwLock, mpsc};
use std::time::Duration;

use byway::front::to_stderr;
use byway::heap::{self, Heap, misuse};
use byway::{Error, ErrorKind, Result};
use byway_base::text::describe_panic;

/// Exports functions whose bodies give a [`Result`]. Their pointers are as the headers describe them.
macro_rules! export {
    ($(fn $name:ident($($argument:ident: $type:ty),* $(,)?) $(-> $result:ty)? $body:block)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) $(-> $result)? {
            $crate::entry::enter(|| $body)
        }
    )*};
}
pub(crate) use export;

static HEAP: RwLock<Option<Arc<Heap>>> = RwLock::new(None);

pub fn current() -> Option<Arc<Heap>> {
    HEAP.read().unwrap_or_else(PoisonError::into_inner).clone()
}

pub fn heap() -> Result<Arc<Heap>> {
    current()
        .ok_or_else(|| misuse("NVSHMEM is used before nvshmem_init, or after nvshmem_finalize"))
}

pub fn replace(heap: Option<Arc<Heap>>) -> Option<Arc<Heap>> {
    std::mem::replace(&mut HEAP.write().unwrap_or_else(PoisonError::into_inner), heap)
}

pub fn enter<T>(body: impl FnOnce() -> Result<T>) -> T {
    let outcome = catch_unwind(AssertUnwindSafe(body));
    outcome
        .unwrap_or_else(|panic| Err(misuse(describe_panic(panic))))
        .unwrap_or_else(|error| end(&error))
}

/// Says why, has the other ranks do the same, and exits. Exit handlers could wait for the GPU, and are skipped.
pub fn end(error: &Error) -> ! {
    static ENDING: Mutex<()> = Mutex::new(());
    if error.kind() == ErrorKind::Forked {
        to_stderr(format_args!("{error}"));
        byway_sys::os::exit_now(1);
    }
    let (_alone, heap) = (ENDING.lock(), current());
    let error = heap.as_ref().map_or_else(|| error.clone(), |heap| heap.first_cause(error));
    let status = heap::exit_status(&error);
    match &heap {
        _ if status.is_some() => {}
        Some(heap) => to_stderr(format_args!("{error}. Rank {} exits.", heap.rank())),
        None => to_stderr(format_args!("{error}")),
    }
    // Another thread may hold a stream's lock for ever.
    let (done, flushed) = mpsc::channel();
    // SAFETY: a null stream stands for all.
    let _ = std::thread::Builder::new()
        .spawn(move || done.send(unsafe { libc::fflush(std::ptr::null_mut()) }));
    let _ = flushed.recv_timeout(Duration::from_secs(2));
    heap.into_iter().for_each(|heap| heap.spread(error.clone()));
    byway_sys::os::exit_now(status.unwrap_or(1))
}
