//! What the kernel knows about the other end of a socket.

use std::os::fd::{AsFd, AsRawFd};

use super::{Error, Process};

/// Who is at the other end of a Unix socket.
#[derive(Clone, Copy, Debug)]
pub struct Credentials {
    /// `None` if the peer is outside this PID namespace.
    pub process: Option<Process>,
    /// The peer's effective user.
    pub uid: u32,
}

/// Asks the kernel who is at the other end. (`rustix` cannot return the pid 0 that stands for a
/// process in another namespace.)
pub fn peer_credentials(socket: impl AsFd) -> Result<Credentials, Error> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut len = size_of_val(&peer) as libc::socklen_t;
    let fd = socket.as_fd().as_raw_fd();
    // SAFETY: the descriptor is open, and `len` is the size of what `peer` can take.
    if unsafe {
        libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_PEERCRED, (&raw mut peer).cast(), &mut len)
    } != 0
    {
        return Err(Error::last("getsockopt(SO_PEERCRED)"));
    }
    Ok(Credentials { process: (peer.pid > 0).then_some(Process(peer.pid)), uid: peer.uid })
}

/// The bytes written to a TCP socket that the peer's kernel has yet to acknowledge.
pub fn unacknowledged_bytes(socket: impl AsFd) -> Result<usize, Error> {
    let mut count: libc::c_int = 0;
    // SAFETY: the descriptor is open, and this request writes one `int`.
    if unsafe { libc::ioctl(socket.as_fd().as_raw_fd(), libc::TIOCOUTQ, &mut count) } != 0 {
        return Err(Error::last("ioctl(SIOCOUTQ)"));
    }
    Ok(count as usize)
}
