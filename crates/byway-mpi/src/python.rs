//! Which Python module is calling, in a process that has an interpreter.

use std::ffi::{CStr, c_char, c_int, c_void};

type Object = *mut c_void;

/// Whether the innermost Python code on this thread is in a module whose name begins with `prefix`.
pub fn is_called_from(prefix: &str) -> bool {
    calling_module().is_some_and(|name| name.starts_with(prefix.as_bytes()))
}

/// # Safety
/// `F` is the type of a pointer to the function of this name.
unsafe fn function<F>(name: &CStr) -> Option<F> {
    // SAFETY: the name ends in a zero, and the caller's promise.
    unsafe {
        let found = libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr());
        (!found.is_null()).then(|| std::mem::transmute_copy(&found))
    }
}

fn calling_module() -> Option<Vec<u8>> {
    // SAFETY: these are the functions' types in CPython's stable ABI. The first two need no lock. The objects are
    // borrowed from a frame of this thread's, and are used only while it has the interpreter's lock.
    unsafe {
        let is_running: unsafe extern "C" fn() -> c_int = function(c"Py_IsInitialized")?;
        let thread: unsafe extern "C" fn() -> Object = function(c"PyGILState_GetThisThreadState")?;
        let lock: unsafe extern "C" fn() -> c_int = function(c"PyGILState_Ensure")?;
        let unlock: unsafe extern "C" fn(c_int) = function(c"PyGILState_Release")?;
        let globals: unsafe extern "C" fn() -> Object = function(c"PyEval_GetGlobals")?;
        let item: unsafe extern "C" fn(Object, *const c_char) -> Object =
            function(c"PyDict_GetItemString")?;
        let text: unsafe extern "C" fn(Object, *mut isize) -> *const c_char =
            function(c"PyUnicode_AsUTF8AndSize")?;
        let clear_error: unsafe extern "C" fn() = function(c"PyErr_Clear")?;
        if is_running() == 0 || thread().is_null() {
            return None;
        }
        let (state, given) = (lock(), |it: Object| (!it.is_null()).then_some(it));
        let name = given(globals()).and_then(|it| given(item(it, c"__name__".as_ptr())));
        let name = name.and_then(|name| {
            let bytes = text(name, std::ptr::null_mut());
            if bytes.is_null() {
                clear_error();
                return None;
            }
            Some(CStr::from_ptr(bytes).to_bytes().to_vec())
        });
        unlock(state);
        name
    }
}
