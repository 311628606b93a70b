//! A connected socket before it is a wire: for a set-up's exchange of values, and for its own proof.

use std::time::Duration;

use byway_base::clock::{Instant, LONGEST_SLEEP};
use byway_base::doorbell::Doorbell;
use byway_proto::frame::MAX_NOTE;
use byway_proto::route::{Fault, Verdict};
use byway_sys::os::{self, Descriptor};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendFlags};

use crate::proof::ByteStream;

#[derive(Clone, Copy)]
pub(super) struct SetupSocket<'a> {
    socket: &'a Descriptor,
    /// When it rings, the socket acts as if the peer had hung up.
    closing: Option<&'a Doorbell>,
}

fn closed() -> Fault {
    Fault::new(Verdict::Failed, "its connection closed")
}

impl<'a> SetupSocket<'a> {
    pub(super) fn new(socket: &'a Descriptor, closing: Option<&'a Doorbell>) -> Self {
        Self { socket, closing }
    }

    /// Sleeps until it can be read or written as asked, or for `longest`. Returns whether it can.
    pub(super) fn poll(self, flags: PollFlags, longest: Duration) -> Result<bool, Fault> {
        let mut watched = vec![PollFd::new(self.socket, flags)];
        watched.extend(self.closing.map(|bell| PollFd::new(bell, PollFlags::IN)));
        let _ = poll(&mut watched, Timespec::try_from(longest.min(LONGEST_SLEEP)).ok().as_ref());
        match watched.get(1).is_some_and(|bell| !bell.revents().is_empty()) {
            true => Err(closed()),
            false => Ok(!watched[0].revents().is_empty()),
        }
    }

    /// Whether something comes, or the peer hangs up, within the timeout.
    pub(super) fn has_news_within(self, timeout: Duration) -> bool {
        let end = Instant::now() + timeout;
        let mut polls = std::iter::repeat_with(|| self.poll(PollFlags::IN, end - Instant::now()));
        polls.find(|it| *it != Ok(false) || Instant::now() >= end) != Some(Ok(false))
    }

    pub(super) fn write_all(mut self, mut bytes: &[u8]) -> Result<(), Fault> {
        while !bytes.is_empty() {
            match self.write(bytes)? {
                0 => self.wait(Duration::ZERO, false, true)?,
                sent => bytes = &bytes[sent..],
            }
        }
        Ok(())
    }

    pub(super) fn read_exact(mut self, mut into: &mut [u8]) -> Result<(), Fault> {
        while !into.is_empty() {
            match self.read(into)? {
                0 => self.wait(Duration::ZERO, true, false)?,
                got => into = &mut into[got..],
            }
        }
        Ok(())
    }

    pub(super) fn tell(self, message: &[u8]) -> Result<(), Fault> {
        self.write_all(&[&(message.len() as u32).to_le_bytes(), message].concat())
    }

    pub(super) fn hear(self) -> Result<Vec<u8>, Fault> {
        let mut len = [0; 4];
        self.read_exact(&mut len)?;
        let len = Some(u32::from_le_bytes(len) as usize).filter(|&len| len <= MAX_NOTE);
        let mut message =
            vec![
                0;
                len.ok_or_else(|| Fault::new(Verdict::Failed, "a set-up message is too long"))?
            ];
        self.read_exact(&mut message).map(|()| message)
    }
}

impl ByteStream for SetupSocket<'_> {
    fn write(&mut self, bytes: &[u8]) -> Result<usize, Fault> {
        match net::send(self.socket, bytes, SendFlags::DONTWAIT | SendFlags::NOSIGNAL) {
            Err(Errno::AGAIN | Errno::INTR | Errno::NOBUFS | Errno::NOMEM) => Ok(0),
            // The peer must hear of it too.
            sent => sent
                .map_err(|_| closed())
                .inspect_err(|_| _ = net::shutdown(self.socket, net::Shutdown::Both)),
        }
    }

    fn read(&mut self, into: &mut [u8]) -> Result<usize, Fault> {
        match net::recv(self.socket, into, RecvFlags::DONTWAIT) {
            Ok((0, _)) => Err(closed()),
            Ok((got, _)) => Ok(got),
            Err(Errno::AGAIN | Errno::INTR) => Ok(0),
            Err(errno) => {
                Err(Fault::new(Verdict::Failed, os::Error { call: "recv", errno }.to_string()))
            }
        }
    }

    fn wait(&mut self, _idle: Duration, reads: bool, writes: bool) -> Result<(), Fault> {
        let mut flags = PollFlags::empty();
        flags.set(PollFlags::IN, reads);
        flags.set(PollFlags::OUT, writes);
        self.poll(flags, LONGEST_SLEEP).map(drop)
    }
}
