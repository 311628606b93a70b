//! Whole messages on a connection that has passed a handshake. They are always encrypted.

use std::os::fd::{AsFd, BorrowedFd};

use byway_sys::os::Descriptor;
use rustix::event::PollFlags;
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendFlags};
use snow::TransportState;

/// The longest message.
const LONGEST: usize = 1 << 20;
/// A message is cut into records of this length, and a shorter one ends it.
const RECORD: usize = 1 << 14;
const TAG: usize = 16;

/// The connection has ended, or has carried something that the peer did not write.
pub(crate) struct Broken;

pub(crate) struct Channel {
    socket: Descriptor,
    cipher: Box<TransportState>,
    unsent: Vec<u8>,
    unread: Vec<u8>,
    message: Vec<u8>,
}

impl Channel {
    pub(crate) fn new(socket: Descriptor, cipher: Box<TransportState>) -> Self {
        let (unsent, unread, message) = Default::default();
        Self { socket, cipher, unsent, unread, message }
    }

    pub(crate) fn interest(&self) -> (BorrowedFd<'_>, PollFlags) {
        (self.socket.as_fd(), if self.unsent.is_empty() { PollFlags::IN } else { PollFlags::OUT })
    }

    pub(crate) fn queue(&mut self, message: &[u8]) {
        let (whole, rest) = message.as_chunks::<RECORD>();
        for plain in whole.iter().map(|it| &it[..]).chain([rest]) {
            let mut record = vec![0; plain.len() + TAG];
            self.cipher.write_message(plain, &mut record).expect("a record is short enough");
            self.unsent.extend((record.len() as u16).to_le_bytes().into_iter().chain(record));
        }
    }

    /// Returns whether all that was queued has been sent.
    pub(crate) fn flush(&mut self) -> Result<bool, Broken> {
        while !self.unsent.is_empty() {
            match net::send(&self.socket, &self.unsent, SendFlags::NOSIGNAL) {
                Ok(sent) => drop(self.unsent.drain(..sent)),
                Err(Errno::AGAIN | Errno::INTR) => return Ok(false),
                Err(_) => return Err(Broken),
            }
        }
        Ok(true)
    }

    /// The peer's message, once it is whole.
    pub(crate) fn receive(&mut self) -> Result<Option<Vec<u8>>, Broken> {
        let mut buffer = [0; RECORD];
        loop {
            while let Some((len, rest)) = self.unread.split_first_chunk()
                && let Some(record) = rest.get(..u16::from_le_bytes(*len).into())
            {
                let got = self.cipher.read_message(record, &mut buffer).map_err(|_| Broken)?;
                self.unread.drain(..2 + record.len());
                self.message.extend(&buffer[..got]);
                if self.message.len() > LONGEST {
                    return Err(Broken);
                } else if got < RECORD {
                    return Ok(Some(std::mem::take(&mut self.message)));
                }
            }
            match net::recv(&self.socket, &mut buffer, RecvFlags::empty()) {
                Ok((got @ 1.., _)) => self.unread.extend(&buffer[..got]),
                Err(Errno::AGAIN | Errno::INTR) => return Ok(None),
                _ => return Err(Broken),
            }
        }
    }
}

/// Sleeps until one of the descriptors has signalled, or for a moment. Says which have.
pub(crate) fn poll_briefly<'a>(
    interests: impl Iterator<Item = (BorrowedFd<'a>, PollFlags)>,
) -> Vec<bool> {
    use rustix::event::{PollFd, Timespec, poll};
    let mut watched =
        Vec::from_iter(interests.map(|(fd, flags)| PollFd::from_borrowed_fd(fd, flags)));
    // After a signal none is marked, and the caller comes again.
    let _ = poll(&mut watched, Some(&Timespec { tv_sec: 0, tv_nsec: 20_000_000 }));
    watched.iter().map(|fd| !fd.revents().is_empty()).collect()
}
