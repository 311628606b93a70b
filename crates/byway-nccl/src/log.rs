//! `NCCL_DEBUG` and `NCCL_DEBUG_FILE`.

use std::fmt::Arguments;
use std::fs::File;
use std::io::Write;
use std::sync::{Arc, Mutex};

use byway::front::to_stderr;
use byway_base::thread::Locked;
use byway_sys::nccl_conf::variable;

use crate::abi::NCCL_VERSION_CODE;

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Level {
    /// What byway says unasked.
    Always,
    Version,
    Warn,
    Info,
    Trace,
}

/// Where lines go, and which.
struct Output {
    level: Level,
    file: Option<File>,
}

static OUTPUT: Mutex<Option<Arc<Output>>> = Mutex::new(None);

fn output() -> Arc<Output> {
    let read = || {
        let level = match &*variable("NCCL_DEBUG").unwrap_or_default().to_ascii_uppercase() {
            "VERSION" => Level::Version,
            "WARN" | "ATTN" => Level::Warn,
            "INFO" | "ABORT" => Level::Info,
            "TRACE" => Level::Trace,
            _ => Level::Always,
        };
        let pattern = variable("NCCL_DEBUG_FILE").filter(|_| level > Level::Always);
        Arc::new(Output { level, file: pattern.and_then(open) })
    };
    OUTPUT.locked().get_or_insert_with(read).clone()
}

fn open(pattern: String) -> Option<File> {
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let path = pattern.replace("%p", &std::process::id().to_string()).replace("%h", &host);
    let complain =
        |error: &_| to_stderr(format_args!("NCCL_DEBUG_FILE {path:?} cannot be written: {error}"));
    File::options().create(true).append(true).open(&path).inspect_err(complain).ok()
}

pub fn level() -> Level {
    output().level
}

/// Has the variables read again. Open worlds keep the level of their own lines.
pub fn reset() {
    *OUTPUT.locked() = None;
}

/// One write, so that the lines of several ranks do not mix.
fn write(mut to: impl Write, line: Arguments) -> bool {
    to.write_all(format!("byway: {line}\n").as_bytes()).is_ok()
}

pub fn say(level: Level, line: Arguments) {
    let output = output();
    if level <= output.level && !output.file.as_ref().is_some_and(|file| write(file, line)) {
        to_stderr(line);
    }
}

/// Says that this is not NCCL, and has the engine's lines go where these do.
pub fn begin() {
    let [major, minor, patch] = [10_000, 100, 1].map(|unit| NCCL_VERSION_CODE / unit % 100);
    let (own, process) = (env!("CARGO_PKG_VERSION"), std::process::id());
    say(
        Level::Version,
        format_args!("process {process} uses byway {own} in place of NCCL {major}.{minor}.{patch}"),
    );
    // It fails if it has been set already.
    let _ = log::set_logger(&ToFile);
}

struct ToFile;

impl log::Log for ToFile {
    fn enabled(&self, _: &log::Metadata) -> bool {
        output().file.is_some()
    }

    fn log(&self, record: &log::Record) {
        say(Level::Always, *record.args());
    }

    fn flush(&self) {}
}
