//! What the dynamic loader has already loaded.

use std::ffi::{CStr, OsStr, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

/// The address of a global symbol.
///
/// # Safety
/// `T` is the type of a pointer to what has that name.
pub unsafe fn symbol<T: Copy>(name: &CStr) -> Option<T> {
    // SAFETY: the name ends in a zero.
    let address = unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) };
    // SAFETY: the caller's promise.
    (!address.is_null()).then(|| unsafe { std::mem::transmute_copy(&address) })
}

/// The file that this code was loaded from.
pub fn own_library() -> Option<PathBuf> {
    // SAFETY: its code is running.
    unsafe { library_of((own_library as fn() -> _) as *const c_void) }
}

/// # Safety
/// The library that contains `address` stays loaded during the call.
pub(crate) unsafe fn library_of(address: *const c_void) -> Option<PathBuf> {
    // SAFETY: zeroes are a `Dl_info`. Where the call succeeds, the name is a C string that lives as long
    // as the library is loaded.
    let name = unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(address, &mut info) != 0).then(|| CStr::from_ptr(info.dli_fname))
    }?;
    Some(OsStr::from_bytes(name.to_bytes()).into())
}
