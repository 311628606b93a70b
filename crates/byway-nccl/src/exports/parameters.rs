//! NCCL's table of parameters. That has only its settings for logging, and byway's has the two that it obeys.

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_int, c_void};
use std::io::Write;
use std::thread::LocalKey;

use crate::abi::*;
use crate::arguments::out;
use crate::entry::export;
use crate::failure::{Failure, Result};
use crate::log::{self, Level};
use byway_sys::nccl_conf::variable;

/// A handle is one more than a place in this list.
const PARAMETERS: [Parameter; 2] = [Parameter::Debug, Parameter::DebugFile];

#[derive(Clone, Copy)]
enum Parameter {
    /// An enum.
    Debug,
    /// A string.
    DebugFile,
}

impl Parameter {
    const fn key(self) -> &'static CStr {
        match self {
            Self::Debug => c"NCCL_DEBUG",
            Self::DebugFile => c"NCCL_DEBUG_FILE",
        }
    }

    fn of(handle: ncclParamHandle_t) -> Result<Self> {
        let found = PARAMETERS.get(handle.wrapping_sub(1)).copied();
        found.ok_or_else(|| Failure::argument(format!("{handle:#x} is no parameter's handle")))
    }

    /// # Safety
    /// `key` is null or a C string.
    unsafe fn bind(key: Text) -> Result<ncclParamHandle_t> {
        if key.is_null() {
            return Err(Failure::null("key"));
        }
        // SAFETY: the caller's promise.
        let key = unsafe { CStr::from_ptr(key) };
        let found = PARAMETERS.iter().position(|it| it.key() == key).map(|at| at + 1);
        found.ok_or_else(|| Failure::argument(format!("there is no parameter {key:?}")))
    }

    fn text(self) -> CString {
        match self {
            Self::Debug => debug_level().0.into(),
            Self::DebugFile => {
                CString::new(variable("NCCL_DEBUG_FILE").unwrap_or_default()).unwrap_or_default()
            }
        }
    }

    fn bytes(self) -> Vec<u8> {
        match self {
            Self::Debug => debug_level().1.to_ne_bytes().into(),
            Self::DebugFile => self.text().into_bytes_with_nul(),
        }
    }
}

/// NCCL's name and number for it.
fn debug_level() -> (&'static CStr, c_int) {
    match log::level() {
        Level::Always => (c"<unknown>", 0),
        Level::Version => (c"VERSION", 1),
        Level::Warn => (c"WARN", 2),
        Level::Info => (c"INFO", 3),
        Level::Trace => (c"TRACE", 5),
    }
}

thread_local! {
    static BY_HANDLE: RefCell<CString> = RefCell::default();
    static BY_KEY: RefCell<CString> = RefCell::default();
}

/// The text lasts until the thread next uses that place.
fn keep(place: &'static LocalKey<RefCell<CString>>, text: CString) -> Text {
    place.set(text);
    place.with_borrow(|text| text.as_ptr())
}

export! {
    fn ncclParamBind(handle: Out<ncclParamHandle_t>, key: Text) {
        // SAFETY: the program's promise.
        out(handle, "out")?.write(unsafe { Parameter::bind(key) }?);
        Ok(())
    }

    fn ncclParamGetStr(handle: ncclParamHandle_t, value: Out<Text>) {
        let parameter @ Parameter::DebugFile = Parameter::of(handle)? else {
            return Err(Failure::argument("the parameter is no string"));
        };
        out(value, "out")?.write(keep(&BY_HANDLE, parameter.text()));
        Ok(())
    }

    fn ncclParamGet(handle: ncclParamHandle_t, to: Ptr<c_void>, room: c_int, len: Out<c_int>) {
        let (bytes, len) = (Parameter::of(handle)?.bytes(), out(len, "len")?.write(0));
        if to.is_null() {
            return Err(Failure::null("out"));
        } else if bytes.len() > room.max(0) as usize {
            return Err(Failure::argument(format!("the value has {} bytes, not {room}", bytes.len())));
        }
        // SAFETY: the program's promise is of `room` bytes.
        unsafe { to.cast::<u8>().copy_from(bytes.as_ptr(), bytes.len()) };
        *len = bytes.len() as c_int;
        Ok(())
    }

    fn ncclParamGetParameter(key: Text, value: Out<Text>, len: Out<c_int>) {
        let (value, len) = (out(value, "value")?.write(std::ptr::null()), out(len, "valueLen")?.write(0));
        // SAFETY: the program's promise.
        let text = Parameter::of(unsafe { Parameter::bind(key) }?)?.text();
        (*len, *value) = (text.count_bytes() as c_int, keep(&BY_KEY, text));
        Ok(())
    }

    fn ncclParamGetAllParameterKeys(table: Out<Ptr<Text>>, len: Out<c_int>) {
        thread_local!(static KEYS: RefCell<[Text; 2]> = PARAMETERS.map(|it| it.key().as_ptr()).into());
        out(table, "table")?.write(KEYS.with(|keys| keys.as_ptr().cast()));
        out(len, "tableLen")?.write(PARAMETERS.len() as c_int);
        Ok(())
    }

    fn ncclParamDumpAll() -> () {
        for it in PARAMETERS {
            let [key, value] = [it.key().into(), it.text()].map(|it| it.to_string_lossy().into_owned());
            let _ = writeln!(std::io::stdout(), "{key}={value}");
        }
    }
}
