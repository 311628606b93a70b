//! The interpreter's functions, as far as they are used.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::NonNull;
use std::sync::OnceLock;

pub(super) type Object = *mut c_void;
type PendingCall = unsafe extern "C" fn(*mut c_void) -> c_int;
type Destructor = unsafe extern "C" fn(Object);

/// A static object of the interpreter's.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Constant(NonNull<c_void>);

// SAFETY: it is only passed to the interpreter, with the GIL.
unsafe impl Send for Constant {}
// SAFETY: likewise.
unsafe impl Sync for Constant {}

pub(super) struct Api {
    is_initialized: unsafe extern "C" fn() -> c_int,
    pub add_pending_call: unsafe extern "C" fn(PendingCall, *mut c_void) -> c_int,
    pub ensure: unsafe extern "C" fn() -> c_int,
    pub release: unsafe extern "C" fn(c_int),
    pub save_thread: unsafe extern "C" fn() -> *mut c_void,
    pub restore_thread: unsafe extern "C" fn(*mut c_void),
    pub import: unsafe extern "C" fn(*const c_char) -> Object,
    pub call: unsafe extern "C" fn(Object, *const c_char, *const c_char, ...) -> Object,
    pub new_capsule: unsafe extern "C" fn(*mut c_void, *const c_char, Destructor) -> Object,
    pub drop: unsafe extern "C" fn(Object),
    pub clear_error: unsafe extern "C" fn(),
    pub bool: Constant,
}

/// # Safety
/// `T` is the type of a pointer to what has that name.
unsafe fn symbol<T: Copy>(name: &CStr) -> Option<T> {
    // SAFETY: the name ends in a zero.
    let address = unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) };
    // SAFETY: the caller's promise.
    (!address.is_null()).then(|| unsafe { std::mem::transmute_copy(&address) })
}

impl Api {
    /// `None` unless the process had Python's library when this was first called.
    pub(super) fn found() -> Option<&'static Self> {
        static API: OnceLock<Option<Api>> = OnceLock::new();
        // SAFETY: the fields have the types that Python declares.
        let find = || unsafe {
            Some(Self {
                is_initialized: symbol(c"Py_IsInitialized")?,
                add_pending_call: symbol(c"Py_AddPendingCall")?,
                ensure: symbol(c"PyGILState_Ensure")?,
                release: symbol(c"PyGILState_Release")?,
                save_thread: symbol(c"PyEval_SaveThread")?,
                restore_thread: symbol(c"PyEval_RestoreThread")?,
                import: symbol(c"PyImport_ImportModule")?,
                call: symbol(c"PyObject_CallMethod")?,
                new_capsule: symbol(c"PyCapsule_New")?,
                drop: symbol(c"Py_DecRef")?,
                clear_error: symbol(c"PyErr_Clear")?,
                bool: symbol(c"PyBool_Type")?,
            })
        };
        API.get_or_init(find).as_ref()
    }

    pub(super) fn running() -> Option<&'static Self> {
        // SAFETY: it may be called at any time.
        Self::found().filter(|api| unsafe { (api.is_initialized)() } != 0)
    }
}
