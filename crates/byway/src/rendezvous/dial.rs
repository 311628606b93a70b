//! Connects to whichever of a root's addresses answers first.

use std::io;
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};

use super::{poll_until, with_room};
use byway_base::clock::Instant;

/// How long the earlier addresses have to themselves before the next one is tried as well.
const HEAD_START: Duration = Duration::from_millis(100);
/// How long the last address gets.
const PATIENCE: Duration = Duration::from_secs(4);

/// The TCP segment size that every network carries. A rendezvous gains nothing by larger packets, and this
/// lets it work where a wrong MTU drops them.
const PACKET: u16 = 536;

pub(super) fn by_name(host: &str, port: u16, deadline: Instant) -> io::Result<TcpStream> {
    race(&(host, port).to_socket_addrs()?.collect::<Vec<_>>(), deadline)
}

pub(super) fn race(addresses: &[SocketAddr], deadline: Instant) -> io::Result<TcpStream> {
    let (mut racing, mut error) = (Vec::new(), Errno::ADDRNOTAVAIL);
    for (index, address) in addresses.iter().enumerate() {
        match start(address) {
            Ok(socket) => racing.push(socket),
            Err(errno) => error = errno,
        }
        let turn = if index + 1 < addresses.len() { HEAD_START } else { PATIENCE };
        let until = deadline.min(Instant::now() + turn);
        while !racing.is_empty() {
            let mut fds: Vec<_> = racing.iter().map(|s| PollFd::new(s, PollFlags::OUT)).collect();
            poll_until(&mut fds, until)?;
            match fds.iter().position(|fd| !fd.revents().is_empty()) {
                Some(ready) => match finish(racing.remove(ready)) {
                    Ok(stream) => return Ok(stream),
                    Err(errno) => error = errno,
                },
                None if Instant::now() >= until => break,
                None => {}
            }
        }
    }
    Err(if racing.is_empty() { error } else { Errno::TIMEDOUT }.into())
}

fn start(address: &SocketAddr) -> Result<OwnedFd, Errno> {
    let socket = socket_for(address)?;
    if !address.ip().is_loopback() {
        // The limit is only a precaution, and a sandbox may refuse it.
        let _ = byway_sys::os::set_tcp_packet_limit(&socket, PACKET);
    }
    match net::connect(&socket, address) {
        Ok(()) | Err(Errno::INPROGRESS) => Ok(socket),
        Err(errno) => Err(errno),
    }
}

fn finish(socket: OwnedFd) -> Result<TcpStream, Errno> {
    sockopt::socket_error(&socket)??;
    // The kernel may pick the rendezvous's own port for this end, which then connects to itself.
    if net::getpeername(&socket)? == Some(net::getsockname(&socket)?) {
        sockopt::set_socket_linger(&socket, Some(Duration::ZERO))?;
        return Err(Errno::CONNREFUSED);
    }
    rustix::io::ioctl_fionbio(&socket, false)?;
    Ok(socket.into())
}

/// A socket that does not block, and does not stand in the way of the root's `bind`.
pub(super) fn socket_for(address: &SocketAddr) -> Result<OwnedFd, Errno> {
    let family = if address.is_ipv6() { AddressFamily::INET6 } else { AddressFamily::INET };
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = with_room(|| net::socket_with(family, SocketType::STREAM, flags, None))?;
    sockopt::set_socket_reuseaddr(&socket, true)?;
    if address.is_ipv6() {
        sockopt::set_ipv6_v6only(&socket, false)?;
    }
    Ok(socket)
}
