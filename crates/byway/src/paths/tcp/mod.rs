//! `tcp`: a connection between the two ranks, and the floor of every host route.

use std::os::fd::OwnedFd;

use byway_proto::route::Fault;
use byway_sys::os;
use rustix::net::sockopt;

use super::{SocketWire, Wire, os_fault};

/// Enough for a page and its header. Longer bodies go straight to their buffer.
const READ_AHEAD: usize = 8 << 10;

/// The wire over a connected socket.
pub(crate) fn open(socket: OwnedFd) -> Result<Box<dyn Wire>, Fault> {
    sockopt::set_tcp_nodelay(&socket, true)
        .map_err(os::Error::of("setsockopt(TCP_NODELAY)"))
        .map_err(os_fault)?;
    Ok(Box::new(SocketWire::new(socket, READ_AHEAD)))
}
