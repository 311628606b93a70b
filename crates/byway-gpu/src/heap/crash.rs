//! Finds a crashed kernel, on a thread of its own. Its context runs nothing more, so the other
//! ranks would wait for ever. Asking the driver can block, which the proxy must not.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::Duration;

use super::memory::Memory;
use byway_base::error::{Error, ErrorKind, Result};

/// Long enough for a program that checks its errors to report them itself.
const PERIOD: Duration = Duration::from_secs(1);

/// Returns when `stop` is set, or with what ends the job.
pub fn watch_for_crash(memory: &Memory, stop: &AtomicBool) -> Result<()> {
    let mut crash = None;
    loop {
        thread::park_timeout(PERIOD);
        if stop.load(SeqCst) {
            return Ok(());
        } else if let Some(crash) = crash {
            let text = format!("a kernel on rank {} has crashed: {crash}", memory.rank());
            return Err(Error::new(ErrorKind::Gpu, text).about(memory.rank()));
        }
        crash = memory.context().memory_info().err().filter(|error| error.is_sticky());
    }
}
