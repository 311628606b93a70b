//! `NCCL_DEBUG` and `NCCL_DEBUG_FILE`.

use std::fmt::Arguments;
use std::fs::File;
use std::io::Write;
use std::sync::LazyLock;

use crate::abi::NCCL_VERSION_CODE;
use crate::variables::variable;

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Level {
    /// What byway says unasked.
    Always,
    Version,
    Warn,
    Info,
    Trace,
}

pub static LEVEL: LazyLock<Level> =
    LazyLock::new(|| match &*variable("NCCL_DEBUG").unwrap_or_default().to_ascii_uppercase() {
        "VERSION" => Level::Version,
        "WARN" => Level::Warn,
        "INFO" | "ABORT" => Level::Info,
        "TRACE" => Level::Trace,
        _ => Level::Always,
    });

static FILE: LazyLock<Option<File>> = LazyLock::new(|| {
    let pattern = variable("NCCL_DEBUG_FILE").filter(|_| *LEVEL > Level::Always)?;
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let path = pattern.replace("%p", &std::process::id().to_string()).replace("%h", &host);
    let complain =
        |error: &_| to_stderr(format_args!("NCCL_DEBUG_FILE {path:?} cannot be written: {error}"));
    File::options().create(true).append(true).open(&path).inspect_err(complain).ok()
});

/// One write, so that the lines of several ranks do not mix.
fn write(mut to: impl Write, line: Arguments) -> bool {
    to.write_all(format!("byway: {line}\n").as_bytes()).is_ok()
}

fn to_stderr(line: Arguments) {
    write(std::io::stderr(), line);
}

fn to_file(line: Arguments) -> bool {
    FILE.as_ref().is_some_and(|file| write(file, line))
}

pub fn say(level: Level, line: Arguments) {
    if level <= *LEVEL && !to_file(line) {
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
        FILE.is_some()
    }

    fn log(&self, record: &log::Record) {
        say(Level::Always, *record.args());
    }

    fn flush(&self) {}
}
