//! The parts of Linux that `rustix` does not offer safely.

mod cache;
mod descriptor;
mod float;
mod inherited;
mod limit;
mod loader;
mod lock;
mod mapping;
mod process;
mod socket;
mod stores;
mod threads;

use std::{fmt, io};

pub use cache::{copy, fence_bypassing_stores, prefetch, store_past_caches};
pub(crate) use descriptor::Foreign;
pub use descriptor::{Descriptor, Lineage};
pub use float::with_default_floats;
pub use inherited::{after_exit_handlers, inherited_socket};
pub use limit::{mappable_bytes, may_lock_all, raise_locked_memory_limit, raise_open_file_limit};
pub(crate) use loader::library_of;
pub use loader::{own_library, symbol};
pub use lock::{Guard, Lock};
pub use mapping::Mapping;
pub use process::{Process, at_exit, context_switches, exit_now};
pub use socket::{
    Credentials, TcpState, peer_credentials, set_tcp_packet_limit, set_tcp_unsent_limit, tcp_state,
    tcp_unsent,
};
pub use stores::Stores;
pub use threads::Thread;
pub(crate) use threads::naming_threads;

/// A system call that failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Error {
    /// The call's name.
    pub call: &'static str,
    /// What it returned.
    pub errno: rustix::io::Errno,
}

impl Error {
    /// For `map_err`: names the call that an error number came from.
    pub fn of(call: &'static str) -> impl Fn(rustix::io::Errno) -> Self {
        move |errno| Self { call, errno }
    }

    pub(crate) fn last(call: &'static str) -> Self {
        let code = io::Error::last_os_error().raw_os_error().filter(|&code| code > 0);
        let code = code.unwrap_or(libc::EIO);
        Self { call, errno: rustix::io::Errno::from_raw_os_error(code) }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} failed: {}", self.call, self.errno)
    }
}

impl std::error::Error for Error {}
