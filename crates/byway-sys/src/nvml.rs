//! NVML, which byway does not need, and other libraries do.

use std::ffi::c_int;

use libloading::Library;

/// Loads and starts NVML for the rest of the process's life, or says why it cannot.
pub fn start() -> Result<(), String> {
    // SAFETY: the library's initialisers have no preconditions.
    let library = unsafe { Library::new("libnvidia-ml.so.1") };
    let library = Box::leak(Box::new(library.map_err(|error| format!("dlopen failed: {error}"))?));
    // SAFETY: this is the function's type in nvml.h.
    let init = unsafe { library.get::<unsafe extern "C" fn() -> c_int>(b"nvmlInit_v2") };
    let init = init.map_err(|error| error.to_string())?;
    // SAFETY: the call has no preconditions.
    match unsafe { init() } {
        0 => Ok(()),
        18 => Err("nvmlInit_v2 returned 18 (driver and library versions differ)".into()),
        code => Err(format!("nvmlInit_v2 returned {code}")),
    }
}
