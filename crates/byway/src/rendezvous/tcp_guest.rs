//! The other ranks' side of a `tcp://` rendezvous.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::time::Duration;

use super::guest::Guest;
use super::message::{self, Frame, GREETING_LEN, MAX_BODY};
use super::{Cards, Failure, GRACE, Meeting, is_out_of_descriptors};
use crate::clock::Instant;

/// An I/O error means another try: the host may not listen yet, and its name may not resolve yet.
pub(super) fn join(
    meeting: &Meeting<'_>,
    connect: impl Fn() -> io::Result<TcpStream>,
) -> Result<Cards, Failure> {
    join_unless(meeting, connect, |_| Ok(()))
}

/// The same, until `judge` finds that an error leaves no hope.
pub(super) fn join_unless(
    meeting: &Meeting<'_>,
    connect: impl Fn() -> io::Result<TcpStream>,
    mut judge: impl FnMut(&io::Error) -> Result<(), Failure>,
) -> Result<Cards, Failure> {
    loop {
        match connect().and_then(|stream| claim(meeting, &stream)) {
            Ok(result) => return result,
            Err(error) if is_out_of_descriptors(&error) => return Err(error.into()),
            Err(error) if meeting.is_over() => return Err(meeting.without_host(error)),
            Err(error) => judge(&error).map(|()| meeting.pause())?,
        }
    }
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
            // Hanging up withdraws the claim, and the host replies with the ranks it still misses.
            stream.shutdown(Shutdown::Write)?;
            receive_frame(stream, &mut received, Instant::now() + GRACE)?;
        }
        result => result?,
    }
    let answer = Frame::take(&mut &received[..]).and_then(|frame| guest.hear(&frame));
    Ok(answer.unwrap_or_else(|| Err(meeting.other_secret())))
}

fn receive_frame(stream: &TcpStream, received: &mut Vec<u8>, deadline: Instant) -> io::Result<()> {
    while let Some(len) = Frame::expected_len(received, MAX_BODY).filter(|&n| n > received.len()) {
        receive(stream, received, len, deadline)?;
    }
    Ok(())
}

/// Reads until `received` holds `len` bytes.
pub(super) fn receive(
    mut stream: &TcpStream,
    received: &mut Vec<u8>,
    len: usize,
    deadline: Instant,
) -> io::Result<()> {
    let mut piece = [0; 16 << 10];
    while received.len() < len {
        // A socket reads a timeout of zero as no limit.
        let sleep = deadline.next_sleep(Instant::now()).max(Duration::from_millis(1));
        stream.set_read_timeout(Some(sleep))?;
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
