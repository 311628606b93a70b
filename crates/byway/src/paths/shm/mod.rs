//! `shm`: a ring each way in memory that both ranks map.
//!
//! The Unix socket that carried the memory stays open. A byte on it wakes a sleeping rank, and the
//! kernel closes it when the peer dies.

mod ring;
mod segment;

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendFlags};

pub(crate) use segment::{Segment, Segments};

use super::{Hangup, Wire};

struct Shm {
    reader: ring::Reader,
    writer: ring::Writer,
    doorbell: OwnedFd,
    hung_up: bool,
}

/// The wire over a pair's segments. It reads from `doorbell` only when signalled.
pub(crate) fn open(segments: &Segments, doorbell: OwnedFd) -> Box<dyn Wire> {
    Box::new(Shm {
        reader: ring::Reader::new(segments.inbound.ring()),
        writer: ring::Writer::new(segments.outbound.ring()),
        doorbell,
        hung_up: false,
    })
}

#[cold]
fn ring_the(doorbell: &OwnedFd) {
    // If this fails the peer is gone, or has unread bytes that will wake it.
    let _ = net::send(doorbell, &[0], SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
}

impl Wire for Shm {
    fn write(&mut self, head: &[u8], body: &[u8]) -> usize {
        let taken = self.writer.write(head, body);
        if taken > 0 {
            self.nudge();
        }
        taken
    }

    #[inline]
    fn nudge(&mut self) {
        if self.writer.must_wake_reader() {
            ring_the(&self.doorbell);
        }
    }

    fn read(&mut self, into: &mut [u8]) -> Result<usize, Hangup> {
        match self.reader.read(into, || ring_the(&self.doorbell))? {
            0 if self.hung_up => Err(Hangup::Closed),
            got => Ok(got),
        }
    }

    fn has_room(&mut self, len: usize) -> bool {
        self.writer.has_room(len)
    }

    fn eager_limit(&self, single_copy: bool) -> usize {
        if single_copy { 16 << 10 } else { 64 << 10 }
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.doorbell.as_fd())
    }

    fn signalled(&mut self) {
        let heard = net::recv(&self.doorbell, &mut [0; 256], RecvFlags::DONTWAIT);
        self.hung_up |= !matches!(heard, Ok((1.., _)) | Err(Errno::AGAIN | Errno::INTR));
    }

    fn arm(&mut self, blocked: bool) -> bool {
        self.reader.arm() && (!blocked || self.writer.arm()) && !self.hung_up
    }

    fn disarm(&mut self) {
        self.reader.disarm();
        self.writer.disarm();
    }
}
