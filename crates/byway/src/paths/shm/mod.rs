//! `shm`: a ring each way in memory that both ranks map.
//!
//! The Unix socket that carried the memory stays open. A byte on it wakes a sleeping rank, and the
//! kernel closes it when the peer dies.

mod ring;
#[cfg(test)]
mod ring_tests;
mod segment;

use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};

use byway_proto::frame::{HEADER_LEN, Header};
use byway_sys::os::{Descriptor, Mapping};
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendFlags};
use zerocopy::IntoBytes;

pub(crate) use segment::{Segment, Segments};

use super::wire::{Catch, Sight, Soon};
use super::{Hangup, Wanted, Wire};

/// How often a patient catch looks, which takes up to ten microseconds.
const SPINS: usize = 200;
const EAGER: usize = ring::BULK_LEN / 4;

struct Shm {
    reader: ring::Reader,
    writer: ring::Writer,
    doorbell: Descriptor,
    hung_up: bool,
    /// The reader's memory, and where in it the body of the frame last shown lies.
    inbound: Mapping,
    shown: Option<Range<usize>>,
}

/// The wire over a pair's segments. It reads from `doorbell` only when signalled.
pub(crate) fn open(segments: &Segments, doorbell: Descriptor) -> Box<dyn Wire> {
    Box::new(Shm {
        reader: ring::Reader::new(segments.inbound.ring()),
        writer: ring::Writer::new(segments.outbound.ring()),
        doorbell,
        hung_up: false,
        inbound: segments.inbound.ring(),
        shown: None,
    })
}

#[cold]
fn ring_the(doorbell: &Descriptor) {
    // If this fails the peer is gone, or has unread bytes that will wake it.
    let _ = net::send(doorbell, &[0], SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
}

impl Shm {
    /// Writes a frame, as one record if its body is no longer than `whole`.
    #[inline(always)]
    fn write_records(&mut self, header: &Header, body: &[u8], whole: usize) -> usize {
        if !self.writer.has_room(body.len()) {
            return 0;
        }
        if !self.writer.write_whole(header.words(), body, whole) {
            return self.write(header.as_bytes(), body);
        }
        self.nudge();
        HEADER_LEN + body.len()
    }
}

impl Wire for Shm {
    #[inline(never)]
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

    #[inline(never)]
    fn read(&mut self, into: &mut [u8]) -> Result<usize, Hangup> {
        match self.reader.read(into, || ring_the(&self.doorbell))? {
            0 if self.hung_up => Err(Hangup::Closed),
            got => Ok(got),
        }
    }

    fn write_frame(&mut self, header: &Header, body: &[u8]) -> usize {
        self.write_records(header, body, ring::WHOLE)
    }

    fn write_in_one_piece(&mut self, header: &Header, body: &[u8]) -> usize {
        self.write_records(header, body, EAGER)
    }

    fn look(&mut self, patient: bool) -> Option<Sight> {
        self.reader.keep_step();
        let (words, stretch) = self.reader.peek(if patient { SPINS } else { 0 })?;
        let header = Header::from_words(words);
        let body = self.inbound.as_ptr().wrapping_add(stretch.start).cast_const();
        self.shown = Some(stretch).filter(|stretch| header.body_len() == stretch.len());
        self.shown.is_some().then_some(Sight { header, body })
    }

    fn expect(&mut self, what: Soon) {
        match what {
            Soon::Write(len) => self.writer.fetch(HEADER_LEN, len),
            Soon::ReadHeader => self.reader.fetch_cell(),
            Soon::ReadBody => self.reader.fetch_bulk(),
        }
    }

    fn pass(&mut self) {
        if self.shown.take().is_some_and(|stretch| self.reader.pass(stretch)) {
            ring_the(&self.doorbell);
        }
    }

    fn catch(&mut self, wanted: &Wanted, into: &mut [u8]) -> Catch {
        let Some((words, stretch)) = self.reader.peek(if wanted.patient { SPINS } else { 0 })
        else {
            return Catch::NONE;
        };
        let (header, len) = (Header::from_words(words), stretch.len());
        match into.get_mut(..len) {
            Some(into) if wanted.is(&header) && header.body_len() == len => {
                if self.reader.take(stretch, into) {
                    ring_the(&self.doorbell);
                }
                Catch(header.value(), len)
            }
            _ => Catch::NONE,
        }
    }

    fn has_room(&mut self, len: usize) -> bool {
        self.writer.has_room(len)
    }

    fn eager_limit(&self, _single_copy: bool) -> usize {
        EAGER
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
