//! The other ranks' side of a `tcp://` rendezvous.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::net::sockopt::{self, Timeout};
use rustix::net::{self, AddressFamily, SocketFlags, SocketType};

use super::guest::Guest;
use super::message::{self, Frame, GREETING_LEN, MAX_BODY};
use super::{Cards, Failure, GRACE, Meeting};

/// How long one address gets before the next is tried.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);

/// Any I/O error means another try: rank 0 may not listen yet, and its name may not resolve yet.
pub(super) fn join(meeting: &Meeting<'_>, host: &str, port: u16) -> Result<Cards, Failure> {
    loop {
        match connect(host, port, meeting.deadline).and_then(|stream| claim(meeting, &stream)) {
            Ok(result) => return result,
            Err(error) if meeting.is_over() => return Err(meeting.without_rank_zero(error)),
            Err(_) => meeting.pause(),
        }
    }
}

fn connect(host: &str, port: u16, deadline: Instant) -> io::Result<TcpStream> {
    let mut result = Err(Errno::ADDRNOTAVAIL);
    for address in (host, port).to_socket_addrs()? {
        result = result.or_else(|_| connect_to(address, deadline));
    }
    Ok(result?)
}

fn connect_to(address: SocketAddr, deadline: Instant) -> Result<TcpStream, Errno> {
    let family = if address.is_ipv6() { AddressFamily::INET6 } else { AddressFamily::INET };
    let socket = net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
    // The kernel may pick the rendezvous's own port for this end, and the socket then connects to
    // itself. This option keeps it from standing in the way of rank 0's `bind`.
    sockopt::set_socket_reuseaddr(&socket, true)?;
    let patience = time_left(deadline).min(CONNECT_TIMEOUT);
    sockopt::set_socket_timeout(&socket, Timeout::Send, Some(patience))?;
    match net::connect(&socket, &address) {
        Err(Errno::INPROGRESS) => return Err(Errno::TIMEDOUT),
        result => result?,
    }
    if net::getpeername(&socket)? == Some(net::getsockname(&socket)?) {
        sockopt::set_socket_linger(&socket, Some(Duration::ZERO))?;
        return Err(Errno::CONNREFUSED);
    }
    Ok(socket.into())
}

fn claim(meeting: &Meeting<'_>, mut stream: &TcpStream) -> io::Result<Result<Cards, Failure>> {
    let mut received = Vec::new();
    receive(stream, &mut received, GREETING_LEN, meeting.deadline)?;
    let Some(greeting) = message::read_greeting(&received) else {
        return Ok(Err(Failure::new("the port is taken by a program that is not byway")));
    };
    let guest = Guest::new(meeting, &greeting)?;
    stream.write_all(guest.claim())?;

    received.clear();
    match receive_frame(stream, &mut received, meeting.deadline) {
        Err(error) if error.kind() == ErrorKind::TimedOut => {
            // Hanging up withdraws the claim, and rank 0 replies with the ranks it still misses.
            stream.shutdown(Shutdown::Write)?;
            receive_frame(stream, &mut received, Instant::now() + GRACE)?;
        }
        result => result?,
    }
    let answer = Frame::take(&mut &received[..]).and_then(|frame| guest.hear(&frame));
    let forged = "the answer does not come from a rank 0 that has this rank's BYWAY_SECRET";
    Ok(answer.unwrap_or_else(|| Err(Failure::about(0, forged))))
}

fn receive_frame(stream: &TcpStream, received: &mut Vec<u8>, deadline: Instant) -> io::Result<()> {
    while let Some(len) = Frame::expected_len(received, MAX_BODY).filter(|&n| n > received.len()) {
        receive(stream, received, len, deadline)?;
    }
    Ok(())
}

/// Reads until `received` holds `len` bytes.
fn receive(
    mut stream: &TcpStream,
    received: &mut Vec<u8>,
    len: usize,
    deadline: Instant,
) -> io::Result<()> {
    let mut piece = [0; 16 << 10];
    while received.len() < len {
        stream.set_read_timeout(Some(time_left(deadline)))?;
        let wanted = piece.len().min(len - received.len());
        match stream.read(&mut piece[..wanted]) {
            Ok(0) => return Err(io::Error::other("the connection was closed")),
            Ok(count) => received.extend_from_slice(&piece[..count]),
            Err(e) if matches!(e.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
            Err(error) => return Err(error),
        }
        if received.len() < len && Instant::now() >= deadline {
            return Err(io::Error::new(ErrorKind::TimedOut, "the port is open, but silent"));
        }
    }
    Ok(())
}

/// Never zero, which a socket reads as no limit.
fn time_left(deadline: Instant) -> Duration {
    let left = deadline.saturating_duration_since(Instant::now());
    left.max(Duration::from_millis(1))
}
