//! byway's lines go to NCCL's log. That shows none unless `NCCL_DEBUG` asks, so without it they go to standard error.

use std::ffi::CString;
use std::fmt::Arguments;
use std::sync::Mutex;
use std::time::Instant;

use byway::{Error, front};
use byway_base::thread::Locked;
use byway_sys::nccl_conf;
use log::Level;

use crate::abi::{Logger, NCCL_INIT, NCCL_LOG_INFO, NCCL_LOG_WARN, NCCL_NET};

static LOGGER: Mutex<Option<Logger>> = Mutex::new(None);

pub fn begin(logger: Option<Logger>) {
    *LOGGER.locked() = logger;
    // It fails if it has been set already.
    let _ = log::set_logger(&ToNccl);
}

fn debug_is(levels: &[&str]) -> bool {
    let level = nccl_conf::variable("NCCL_DEBUG").unwrap_or_default();
    levels.iter().any(|it| it.eq_ignore_ascii_case(&level))
}

pub fn is_verbose() -> bool {
    debug_is(&["INFO", "ABORT", "TRACE"])
}

pub fn say(level: Level, line: Arguments) {
    let (logger, is_warning) = (*LOGGER.locked(), level <= Level::Warn);
    if let Some(logger) = logger {
        let text = CString::new(line.to_string().replace('\0', "")).unwrap_or_default();
        let (level, flags) =
            if is_warning { (NCCL_LOG_WARN, !0) } else { (NCCL_LOG_INFO, NCCL_INIT | NCCL_NET) };
        // SAFETY: the format takes one string.
        unsafe { logger(level, flags, c"byway".as_ptr(), 0, c"byway: %s".as_ptr(), text.as_ptr()) };
    }
    if logger.is_none() || !(is_verbose() || is_warning && debug_is(&["WARN", "ATTN"])) {
        front::to_stderr(line);
    }
}

/// NCCL keeps the last warning for `ncclGetLastError`. A failed request may be tested again and again, and a death
/// fails many, so an error is not repeated at once.
pub fn fail(error: &Error) {
    static LAST: Mutex<Option<(String, Instant)>> = Mutex::new(None);
    let text = error.to_string();
    let last = LAST.locked().replace((text.clone(), Instant::now()));
    if last.is_none_or(|(last, when)| last != text || when.elapsed().as_secs() > 0) {
        say(Level::Warn, format_args!("{text}"));
    }
}

struct ToNccl;

impl log::Log for ToNccl {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    fn log(&self, record: &log::Record) {
        say(record.level(), *record.args());
    }

    fn flush(&self) {}
}
