//! The interpreter's functions, as far as they are used.

use std::ffi::{c_char, c_int, c_void};
use std::ptr::NonNull;
use std::sync::OnceLock;

use crate::os::symbol;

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
    pub this_thread: unsafe extern "C" fn() -> *mut c_void,
    pub ensure: unsafe extern "C" fn() -> c_int,
    pub release: unsafe extern "C" fn(c_int),
    pub save_thread: unsafe extern "C" fn() -> *mut c_void,
    pub restore_thread: unsafe extern "C" fn(*mut c_void),
    pub import: unsafe extern "C" fn(*const c_char) -> Object,
    pub call: unsafe extern "C" fn(Object, *const c_char, *const c_char, ...) -> Object,
    pub globals: unsafe extern "C" fn() -> Object,
    pub get_item: unsafe extern "C" fn(Object, *const c_char) -> Object,
    pub as_utf8: unsafe extern "C" fn(Object, *mut isize) -> *const c_char,
    pub new_capsule: unsafe extern "C" fn(*mut c_void, *const c_char, Destructor) -> Object,
    pub drop: unsafe extern "C" fn(Object),
    pub clear_error: unsafe extern "C" fn(),
    pub bool: Constant,
}

impl Api {
    /// `None` unless the process had Python's library when this was first called.
    pub(super) fn found() -> Option<&'static Self> {
        static API: OnceLock<Option<Api>> = OnceLock::new();
        API.get_or_init(Self::find).as_ref()
    }

    pub(super) fn find() -> Option<Self> {
        // SAFETY: the fields have the types that Python declares.
        unsafe {
            Some(Self {
                is_initialized: symbol(c"Py_IsInitialized")?,
                add_pending_call: symbol(c"Py_AddPendingCall")?,
                this_thread: symbol(c"PyGILState_GetThisThreadState")?,
                ensure: symbol(c"PyGILState_Ensure")?,
                release: symbol(c"PyGILState_Release")?,
                save_thread: symbol(c"PyEval_SaveThread")?,
                restore_thread: symbol(c"PyEval_RestoreThread")?,
                import: symbol(c"PyImport_ImportModule")?,
                call: symbol(c"PyObject_CallMethod")?,
                globals: symbol(c"PyEval_GetGlobals")?,
                get_item: symbol(c"PyDict_GetItemString")?,
                as_utf8: symbol(c"PyUnicode_AsUTF8AndSize")?,
                new_capsule: symbol(c"PyCapsule_New")?,
                drop: symbol(c"Py_DecRef")?,
                clear_error: symbol(c"PyErr_Clear")?,
                bool: symbol(c"PyBool_Type")?,
            })
        }
    }

    pub(super) fn is_running(&self) -> bool {
        // SAFETY: it may be called at any time.
        unsafe { (self.is_initialized)() != 0 }
    }
}
