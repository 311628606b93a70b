//! What stands between C and each function: no panic gets past, and a failure leaves its sentence.

use std::cell::RefCell;
use std::ffi::CString;
use std::sync::Mutex;

use byway_base::thread::Locked;

use crate::abi::{Text, ncclInProgress, ncclResult_t, ncclSuccess};
use crate::failure::{Failure, Result, shielded};
use crate::{grouping, log};

/// Exports functions under their own names, and with a `p` in front for profilers that wrap those.
/// A body gives a [`Result`], unless the function has a type of its own; then it must not panic.
macro_rules! export {
    ($(fn $name:ident($($argument:ident: $type:ty),* $(,)?) $(-> $result:ty)? $body:block)*) => {
        $($crate::entry::export!(@one $name($($argument: $type),*) [$($result)?] $body);)*

        #[cfg(test)]
        pub const SIGNATURES: &[$crate::entry::Signature] =
            &[$((stringify!($name), stringify!($($result)?), &[$(stringify!($type)),*])),*];
    };
    (@one $name:ident($($argument:ident: $type:ty),*) [] $body:block) => {
        $crate::entry::export!(@one $name($($argument: $type),*) [$crate::abi::ncclResult_t] {
            $crate::entry::enter(stringify!($name), || $body)
        });
    };
    (@one $name:ident($($argument:ident: $type:ty),*) [$result:ty] $body:block) => {
        const _: () = {
            #[allow(clippy::too_many_arguments, reason = "they are NCCL's")]
            fn body($($argument: $type),*) -> $result $body

            #[unsafe(no_mangle)]
            unsafe extern "C" fn $name($($argument: $type),*) -> $result {
                body($($argument),*)
            }

            #[unsafe(export_name = concat!("p", stringify!($name)))]
            unsafe extern "C" fn profiled($($argument: $type),*) -> $result {
                body($($argument),*)
            }
        };
    };
}
pub(crate) use export;

/// A function's name, its result unless that is `ncclResult_t`, and its parameters.
#[cfg(test)]
pub type Signature = (&'static str, &'static str, &'static [&'static str]);

/// As in NCCL it is the process's, so that a watchdog can read another thread's.
static LAST_ERROR: Mutex<String> = Mutex::new(String::new());

#[inline]
pub fn enter(function: &str, body: impl FnOnce() -> Result) -> ncclResult_t {
    match shielded(body) {
        Ok(()) => ncclSuccess,
        Err(failure) if failure.code == ncclInProgress => ncclInProgress,
        Err(failure) => {
            grouping::poison(&failure);
            publish(function, &failure)
        }
    }
}

/// Makes a failure the last error, and returns its code.
#[cold]
pub fn publish(function: &str, failure: &Failure) -> ncclResult_t {
    let line = format!("{function}: {}", failure.text);
    // A program may poll for an error that it already has.
    if std::mem::replace(&mut *LAST_ERROR.locked(), line.clone()) != line {
        log::say(log::Level::Warn, format_args!("{line}"));
    }
    failure.code
}

/// The text stays as it is until this thread asks again and there has been another error.
pub fn last_error() -> Text {
    thread_local!(static COPY: RefCell<CString> = RefCell::default());
    let text = match &**LAST_ERROR.locked() {
        "" => return c"".as_ptr(),
        text => CString::new(format!("byway: {text}").replace('\0', "")).unwrap_or_default(),
    };
    let keep = |copy: &RefCell<CString>| {
        if *copy.borrow() != text {
            copy.replace(text);
        }
        copy.borrow().as_ptr()
    };
    COPY.try_with(keep).unwrap_or(c"byway: the thread is exiting".as_ptr())
}
