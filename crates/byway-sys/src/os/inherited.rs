//! A socket that the launcher left open in this process, which other libraries may use too.

use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::OnceLock;

use rustix::io::Errno;
use rustix::net::{self, AddressFamily, sockopt};

use super::Error;

/// A copy of descriptor `number`, if that is a connected Unix socket which came through `exec`.
pub fn inherited_socket(number: RawFd) -> Result<UnixStream, Error> {
    // SAFETY: this reads a flag, and fails if `number` is not open.
    if unsafe { libc::fcntl(number, libc::F_GETFD) } != 0 {
        // Closed, or close-on-exec and so opened since by this process.
        return Err(Error { call: "fcntl", errno: Errno::BADF });
    }
    // SAFETY: this leaves `number` as it is.
    let copy = unsafe { libc::fcntl(number, libc::F_DUPFD_CLOEXEC, 3) };
    if copy < 0 {
        return Err(Error::last("fcntl"));
    }
    // SAFETY: the descriptor is new, so nothing else owns it.
    let copy = unsafe { OwnedFd::from_raw_fd(copy) };
    net::getpeername(&copy).map_err(Error::of("getpeername"))?;
    match sockopt::socket_domain(&copy).map_err(Error::of("getsockopt"))? {
        AddressFamily::UNIX => Ok(copy.into()),
        _ => Err(Error { call: "getsockopt", errno: Errno::AFNOSUPPORT }),
    }
}

static LAST_WORDS: OnceLock<fn()> = OnceLock::new();

/// Runs `hook` at a normal exit, after the `atexit` handlers of other users of such a socket.
/// Only the first hook given is kept.
pub fn after_exit_handlers(hook: fn()) {
    LAST_WORDS.get_or_init(|| hook);
}

extern "C" fn run_last_words() {
    if let Some(hook) = LAST_WORDS.get() {
        hook();
    }
}

#[used]
// SAFETY: this section holds pointers to functions that take and return nothing.
#[unsafe(link_section = ".fini_array")]
static DESTRUCTOR: extern "C" fn() = run_last_words;
