//! A rank's side of a user's question.

use std::time::Duration;

use byway_base::clock::Instant;
use byway_sys::os::Descriptor;
use byway_transport::proof::encode;
use rustix::event::PollFlags;
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendFlags};

use super::Status;
use super::socket::{COVERED, GO, READY, is_ready};

/// How long the user's program has to say that it wants the status, and again to read it.
const PATIENCE: Duration = Duration::from_secs(3);
const SLICE: Duration = Duration::from_millis(20);

pub(super) fn turn_away(socket: &Descriptor) {
    // This fails only if the client has gone.
    let _ = net::send(socket, &[COVERED], SendFlags::NOSIGNAL);
}

/// `None` if the user, or this rank, has left meanwhile.
pub(super) fn serve(
    socket: &Descriptor,
    go_on: &dyn Fn() -> bool,
    survey: impl FnOnce() -> Option<Status>,
) -> Option<()> {
    let await_ready = |flags, began: Instant| {
        while !is_ready(socket, flags, SLICE) {
            (go_on() && began.elapsed() < PATIENCE).then_some(())?;
        }
        Some(())
    };
    net::send(socket, &[READY], SendFlags::NOSIGNAL).ok()?;
    await_ready(PollFlags::IN, Instant::now())?;
    let mut word = [0];
    net::recv(socket, &mut word, RecvFlags::empty()).ok().filter(|_| word == [GO])?;
    let bytes = encode(&survey()?);
    let (mut rest, began) = (&bytes[..], Instant::now());
    while !rest.is_empty() {
        match net::send(socket, rest, SendFlags::NOSIGNAL) {
            Ok(sent) => rest = &rest[sent..],
            Err(Errno::AGAIN | Errno::INTR) => await_ready(PollFlags::OUT, began)?,
            Err(_) => return None,
        }
    }
    Some(())
}
