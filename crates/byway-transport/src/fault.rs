//! What the kernel's refusals say about a path.

use std::os::fd::AsFd;

use byway_causes::Cause;
use byway_proto::route::{Fault, Verdict};
use byway_sys::os::{self, Process};
use rustix::io::Errno;

/// A failed system call as evidence against a path.
pub fn os_fault(error: os::Error) -> Fault {
    let cause = match error.errno {
        Errno::MFILE | Errno::NFILE => Some(Cause::OpenFileLimit),
        Errno::ADDRINUSE => Some(Cause::PortInUse),
        _ => None,
    };
    Fault::new(Verdict::Failed, byway_base::error::Error::from(error).to_string()).because(cause)
}

/// Checks that a Unix socket leads to this user. Returns the process there, unless it is outside
/// this PID namespace.
pub(crate) fn unix_peer(socket: impl AsFd) -> Result<Option<Process>, Fault> {
    let peer = os::peer_credentials(socket).map_err(os_fault)?;
    let own = rustix::process::geteuid().as_raw();
    if peer.uid != own {
        let evidence = format!("SO_PEERCRED gave user {} to user {own}", peer.uid);
        return Err(Fault::new(Verdict::Failed, evidence).because(Cause::NamespaceIsolation));
    }
    Ok(peer.process)
}
