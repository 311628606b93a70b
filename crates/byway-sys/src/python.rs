//! The stacks of the Python interpreter in this process, if it has one.
//!
//! The interpreter is found by its symbols, so this works under any front, also where byway's package is not
//! loaded. It uses only Python's stable ABI.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use rustix::fs::{MemfdFlags, memfd_create};

/// The most threads that may be waiting for the GIL.
const MOST_WAITING: usize = 4;
/// How much of a dump is kept. The main thread is at its end.
const LONGEST: u64 = 64 << 10;

static WAITING: AtomicUsize = AtomicUsize::new(0);

type Object = *mut c_void;

/// An interpreter that is shutting down ends a thread that wants the GIL, by unwinding it.
struct Api {
    is_initialized: unsafe extern "C" fn() -> c_int,
    ensure: unsafe extern "C-unwind" fn() -> c_int,
    release: unsafe extern "C-unwind" fn(c_int),
    import: unsafe extern "C-unwind" fn(*const c_char) -> Object,
    call: unsafe extern "C-unwind" fn(Object, *const c_char, *const c_char, ...) -> Object,
    drop: unsafe extern "C-unwind" fn(Object),
    clear_error: unsafe extern "C-unwind" fn(),
}

/// # Safety
/// `T` is the type of a pointer to the function of that name.
unsafe fn function<T: Copy>(name: &CStr) -> Option<T> {
    // SAFETY: the name ends in a zero.
    let address = unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) };
    // SAFETY: the caller's promise.
    (!address.is_null()).then(|| unsafe { std::mem::transmute_copy(&address) })
}

/// `None` unless an interpreter is running.
fn api() -> Option<&'static Api> {
    static API: OnceLock<Option<Api>> = OnceLock::new();
    // SAFETY: the fields have the types that Python declares.
    let find = || unsafe {
        Some(Api {
            is_initialized: function(c"Py_IsInitialized")?,
            ensure: function(c"PyGILState_Ensure")?,
            release: function(c"PyGILState_Release")?,
            import: function(c"PyImport_ImportModule")?,
            call: function(c"PyObject_CallMethod")?,
            drop: function(c"Py_DecRef")?,
            clear_error: function(c"PyErr_Clear")?,
        })
    };
    // SAFETY: it may be called at any time.
    API.get_or_init(find).as_ref().filter(|api| unsafe { (api.is_initialized)() } != 0)
}

/// Whether this process runs Python.
pub fn is_running() -> bool {
    api().is_some()
}

struct Dump {
    api: &'static Api,
    file: File,
    is_done: AtomicBool,
}

/// Every thread's frames, as `faulthandler` writes them. `None` if there is no interpreter, or if the GIL has
/// not come free in time.
pub fn stacks(patience: Duration) -> Option<String> {
    let (api, file) = (api()?, memfd_create(c"byway-stacks", MemfdFlags::CLOEXEC).ok()?.into());
    let (dump, began) = (Arc::new(Dump { api, file, is_done: false.into() }), Instant::now());
    WAITING.fetch_update(SeqCst, SeqCst, |it| (it < MOST_WAITING).then_some(it + 1)).ok()?;
    let (share, mut thread) = (Arc::into_raw(dump.clone()).cast_mut().cast(), 0);
    type Start = unsafe extern "C-unwind" fn(*mut c_void) -> *mut c_void;
    // SAFETY: the two kinds of function are called alike, and the C library's own frame is where the
    // unwinding of a thread ends. The share goes to the thread, or else is given up here.
    unsafe {
        let start = std::mem::transmute::<Start, extern "C" fn(*mut c_void) -> *mut c_void>(run);
        match libc::pthread_create(&mut thread, std::ptr::null(), start, share) {
            0 => _ = libc::pthread_detach(thread),
            _ => finish(share),
        }
    }
    while !dump.is_done.load(SeqCst) {
        (began.elapsed() < patience).then(|| std::thread::sleep(Duration::from_millis(2)))?;
    }
    let len = dump.file.metadata().ok()?.len();
    let mut bytes = vec![0; len.min(LONGEST) as usize];
    dump.file.read_exact_at(&mut bytes, len.saturating_sub(LONGEST)).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// A thread of the C library's, with nothing to drop and nothing to catch, so that Python may unwind it.
///
/// # Safety
/// It is given a share of a `Dump`.
unsafe extern "C-unwind" fn run(share: *mut c_void) -> *mut c_void {
    // SAFETY: the share keeps the dump and its file. The calls between the first and the last have the GIL, and
    // `Py_DecRef` accepts null.
    unsafe {
        let Dump { api, file, .. } = &*share.cast::<Dump>();
        if (api.is_initialized)() != 0 {
            let state = (api.ensure)();
            let module = (api.import)(c"faulthandler".as_ptr());
            if !module.is_null() {
                let (name, all_threads): (_, c_int) = (c"dump_traceback".as_ptr(), 1);
                (api.drop)((api.call)(module, name, c"ii".as_ptr(), file.as_raw_fd(), all_threads));
                (api.drop)(module);
            }
            (api.clear_error)();
            (api.release)(state);
        }
        finish(share);
    }
    std::ptr::null_mut()
}

/// # Safety
/// It takes over a share of a `Dump`.
#[inline(never)]
unsafe fn finish(share: *mut c_void) {
    // SAFETY: the caller's promise.
    unsafe { Arc::from_raw(share.cast::<Dump>()) }.is_done.store(true, SeqCst);
    WAITING.fetch_sub(1, SeqCst);
}
