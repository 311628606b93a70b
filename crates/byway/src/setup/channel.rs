//! Blocking use of a wire, before the engine has it.

use std::os::fd::AsFd;
use std::time::Duration;

use byway_proto::Malformed;
use byway_proto::frame::MAX_NOTE;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::clock::Instant;
use crate::paths::{Hangup, Wire, decode};
use crate::poller::Bell;

/// Why a wait on a channel ended early.
pub(super) enum Stop {
    Hangup(Hangup),
    Deadline,
}

impl<T: Into<Hangup>> From<T> for Stop {
    fn from(hangup: T) -> Self {
        Self::Hangup(hangup.into())
    }
}

pub(super) struct Channel<'a> {
    pub wire: &'a mut dyn Wire,
    /// When it rings, the channel acts as if the peer had hung up.
    pub closing: Option<&'a Bell>,
    pub deadline: Option<Instant>,
}

/// How far an exchange of bytes has got.
#[derive(Default)]
pub(super) struct Progress {
    sent: usize,
    received: usize,
    /// The time spent moving bytes, which leaves out the waits for a peer that was not running.
    busy: Duration,
}

impl Channel<'_> {
    /// Writes all of `out` while filling all of `into`.
    pub(super) fn pump(&mut self, out: &[u8], into: &mut [u8]) -> Result<(), Stop> {
        self.resume(out, into, &mut Progress::default()).map(drop)
    }

    /// The same, from where an earlier call stopped. Returns the time that they spent moving bytes.
    pub(super) fn resume(
        &mut self,
        out: &[u8],
        into: &mut [u8],
        Progress { sent, received, busy }: &mut Progress,
    ) -> Result<Duration, Stop> {
        let mut idle = 0;
        while *sent < out.len() || *received < into.len() {
            let (began, writes, reads) =
                (Instant::now(), *sent < out.len(), *received < into.len());
            let written = if writes { self.wire.write(&[], &out[*sent..]) } else { 0 };
            let read = if reads { self.wire.read(&mut into[*received..])? } else { 0 };
            (*sent, *received) = (*sent + written, *received + read);
            if written + read > 0 {
                (*busy, idle) = (*busy + began.elapsed(), 0);
            } else if self.wire.is_socket() || idle > 100 {
                self.wait(reads, writes)?;
            } else {
                std::thread::yield_now();
                idle += 1;
            }
        }
        Ok(*busy)
    }

    /// Sleeps until a socket is readable or writable. On any other wire it naps: that one's
    /// descriptor is still in use as the pair's control channel.
    pub(super) fn wait(&mut self, readable: bool, writable: bool) -> Result<(), Stop> {
        let left = self.deadline.map(|deadline| deadline.next_sleep(Instant::now()));
        if left.is_some_and(|left| left.is_zero()) {
            return Err(Stop::Deadline);
        }
        let mut flags = PollFlags::empty();
        flags.set(PollFlags::IN, readable && self.wire.is_socket());
        flags.set(PollFlags::OUT, writable && self.wire.is_socket());
        let patience = if self.wire.is_socket() { left } else { Some(Duration::from_micros(500)) };
        let patience = patience.and_then(|patience| Timespec::try_from(patience).ok());
        let wire = self.wire.descriptor().map(|fd| PollFd::from_borrowed_fd(fd, flags));
        let closing =
            self.closing.map(|bell| PollFd::from_borrowed_fd(bell.as_fd(), PollFlags::IN));
        let mut watched: Vec<_> = wire.into_iter().chain(closing).collect();
        let _ = poll(&mut watched, patience.as_ref());
        // A socket that has hung up may still hold bytes, and reading it says when they run out.
        let reads_on = readable && self.wire.is_socket();
        let over = |fd: &PollFd| fd.revents().intersects(PollFlags::HUP | PollFlags::ERR);
        if (!reads_on && over(&watched[0]))
            || watched.get(1).is_some_and(|bell| !bell.revents().is_empty())
        {
            return Err(Hangup::Closed.into());
        }
        Ok(())
    }

    pub(super) fn tell(&mut self, value: &impl Serialize) -> Result<(), Stop> {
        let mut frame =
            postcard::to_extend(value, vec![0; 4]).expect("plain data always serialises");
        let len = (frame.len() - 4) as u32;
        frame[..4].copy_from_slice(&len.to_le_bytes());
        self.pump(&frame, &mut [])
    }

    pub(super) fn hear<T: DeserializeOwned>(&mut self) -> Result<T, Stop> {
        let mut len = [0; 4];
        self.pump(&[], &mut len)?;
        let len = u32::from_le_bytes(len) as usize;
        if len > MAX_NOTE {
            return Err(Malformed("a set-up message is too long").into());
        }
        let mut body = vec![0; len];
        self.pump(&[], &mut body)?;
        Ok(decode(&body)?)
    }

    /// Tells a value, and hears the peer's.
    pub(super) fn swap<T: Serialize + DeserializeOwned>(&mut self, value: &T) -> Result<T, Stop> {
        self.tell(value)?;
        self.hear()
    }
}
