//! The Python interpreter in this process, if it has one: its stacks, and which module is calling.
//!
//! The interpreter is found by its symbols, so this works under any front, also where byway's package is not
//! loaded. It uses only Python's stable ABI.
//!
//! A thread that wants the GIL during the interpreter's shutdown crashes, or is ended with whatever locks it
//! has. So it must pass a gate, which is open only while the shutdown is bound to close it first. The shutdown
//! runs the pending calls, then the `atexit` callbacks, then drops their arguments, and only then destroys
//! anything. A pending call makes such an argument, whose destructor closes the gate.

mod api;
mod gate;

use std::ffi::{CStr, c_int, c_void};
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::ptr::{null, null_mut};
use std::time::Duration;

use rustix::fs::{MemfdFlags, memfd_create};

use crate::os::Lineage;
use api::{Api, Object};
use gate::Gate;

/// How much of a dump is kept. The main thread is at its end.
const LONGEST: u64 = 64 << 10;

static GATE: Gate = Gate::new();

fn generation() -> u32 {
    Lineage::own().forks()
}

/// Whether this process runs Python.
pub fn is_running() -> bool {
    Api::found().is_some_and(Api::is_running)
}

/// Whether the innermost Python code on this thread is in a module whose name begins with `prefix`.
/// It waits for the GIL, but only on a thread that Python knows.
pub fn is_called_from(prefix: &str) -> bool {
    let Some(api) = Api::find().filter(Api::is_running) else { return false };
    // SAFETY: the first call needs no GIL. The objects are borrowed from a frame of this thread's, and
    // are used only with the GIL.
    unsafe {
        if (api.this_thread)().is_null() {
            return false;
        }
        let (state, given) = ((api.ensure)(), |it: Object| (!it.is_null()).then_some(it));
        let name =
            given((api.globals)()).and_then(|it| given((api.get_item)(it, c"__name__".as_ptr())));
        let is_inside = name.is_some_and(|name| {
            let text = (api.as_utf8)(name, null_mut());
            if text.is_null() {
                (api.clear_error)();
                return false;
            }
            CStr::from_ptr(text).to_bytes().starts_with(prefix.as_bytes())
        });
        (api.release)(state);
        is_inside
    }
}

/// Lets [`Reader`]s in from now until the interpreter shuts down. The caller is in a call of the program's,
/// which therefore is not exiting. It does not wait, and needs no GIL.
pub fn admit_readers() {
    let Some(api) = Api::found().filter(|api| api.is_running() && !GATE.is_open(generation()))
    else {
        return;
    };
    // The gate opens first, or it could be opened after the shutdown has closed it.
    GATE.open(generation());
    // SAFETY: any thread may call it while the interpreter runs, and the libraries are never unloaded.
    if unsafe { (api.add_pending_call)(close_at_exit, null_mut()) } != 0 {
        GATE.close(generation());
    }
}

/// # Safety
/// The caller has the GIL. It is to raise the exception, such as `KeyboardInterrupt`, if this fails.
unsafe extern "C" fn close_at_exit(_: *mut c_void) -> c_int {
    let Some(api) = Api::found() else { return 0 };
    // SAFETY: the caller's promise. Nothing reads the capsule's pointer, each object is checked before it is
    // used, and `Py_DecRef` accepts null.
    unsafe {
        let capsule = (api.new_capsule)((&raw const GATE).cast_mut().cast(), null(), close);
        if capsule.is_null() {
            close(capsule);
            return -1;
        }
        let (module, mut result) = ((api.import)(c"atexit".as_ptr()), null_mut());
        if !module.is_null() {
            // A callback that is registered while they run is never called, but it is dropped. So the one
            // here is `bool(capsule)`, which does nothing.
            result = (api.call)(module, c"register".as_ptr(), c"OO".as_ptr(), api.bool, capsule);
        }
        [capsule, module, result].into_iter().for_each(|object| (api.drop)(object));
        -c_int::from(result.is_null())
    }
}

/// # Safety
/// The caller has the GIL.
unsafe extern "C" fn close(_: Object) {
    GATE.close(generation());
    let Some(api) = Api::found().filter(|_| !GATE.is_empty(generation())) else { return };
    // SAFETY: the caller's promise. Those inside need the GIL to come out.
    let state = unsafe { (api.save_thread)() };
    while !GATE.is_empty(generation()) {
        std::thread::sleep(Duration::from_millis(1));
    }
    // SAFETY: it is this thread's state.
    unsafe { (api.restore_thread)(state) };
}

/// Why there is no [`Reader`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// No interpreter runs, or it is shutting down.
    Closed,
    /// Several readers are still waiting for the GIL.
    Crowded,
}

/// While there is one, the interpreter does not shut down.
pub struct Reader(&'static Api);

impl Reader {
    /// It does not wait.
    pub fn new() -> Result<Self, Refusal> {
        let api = Api::found().ok_or(Refusal::Closed)?;
        GATE.enter(generation()).map(|()| Self(api))
    }

    /// Every thread's frames, as `faulthandler` writes them. It waits for the GIL, for however long.
    pub fn stacks(self) -> Option<String> {
        let file = File::from(memfd_create(c"byway-stacks", MemfdFlags::CLOEXEC).ok()?);
        let (api, name, all_threads): (_, _, c_int) = (self.0, c"dump_traceback".as_ptr(), 1);
        // SAFETY: the reader keeps the interpreter whole. The calls between the first and the last have the GIL,
        // and `Py_DecRef` accepts null.
        unsafe {
            let state = (api.ensure)();
            let module = (api.import)(c"faulthandler".as_ptr());
            if !module.is_null() {
                (api.drop)((api.call)(module, name, c"ii".as_ptr(), file.as_raw_fd(), all_threads));
                (api.drop)(module);
            }
            (api.clear_error)();
            (api.release)(state);
        }
        let len = file.metadata().ok()?.len();
        let mut bytes = vec![0; len.min(LONGEST) as usize];
        file.read_exact_at(&mut bytes, len.saturating_sub(LONGEST)).ok()?;
        Some(String::from_utf8_lossy(&bytes).into_owned())
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        GATE.leave(generation());
    }
}
