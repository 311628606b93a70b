//! `shm`: a ring each way in memory that both ranks map.
//!
//! The Unix socket that carried the memory stays open. A byte on it wakes a sleeping rank, and the
//! kernel closes it when the peer dies.

mod ring;
#[cfg(test)]
mod ring_tests;

use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use byway_base::wait;
use byway_proto::Malformed;
use byway_proto::frame::{HEADER_LEN, Header};
use byway_proto::route::{Fault, Verdict};
use byway_sys::os::{Descriptor, Mapping};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendFlags};
use zerocopy::IntoBytes;

use super::segment::{RING_LEN, Segments};
use super::{Access, Provider};
use crate::proof::ByteStream;

pub(super) const SHM: Provider = Provider { access: Access::SharedMemory, ..Provider::wire("shm") };

const _: () = assert!(ring::LEN <= RING_LEN);

/// How often a reader that may spin looks for a frame, which takes up to ten microseconds.
const SPINS: usize = 200;
pub(crate) const EAGER: usize = ring::BULK_LEN / 4;

/// A wire whose frames can be read where they lie.
pub struct ShmWire {
    reader: ring::Reader,
    writer: ring::Writer,
    /// It is read only when it has signalled.
    doorbell: Descriptor,
    hung_up: bool,
    /// The reader's memory, and where in it the body of the frame last shown lies.
    inbound: Mapping,
    shown: Option<Range<usize>>,
    outbound: Mapping,
}

/// A whole frame that is still on its wire.
pub struct FrameView {
    pub header: Header,
    /// Readable until the wire is next read or dropped. A faulty peer could change the bytes, so they
    /// may only be copied out.
    pub body: *const u8,
}

/// What is about to be done with the next frame.
#[derive(Clone, Copy)]
pub enum Prefetch {
    /// With a body of this length.
    Write(usize),
    ReadHeader,
    ReadBody,
}

#[cold]
fn ring_the(doorbell: &Descriptor) {
    // If this fails the peer is gone, or has unread bytes that will wake it.
    let _ = net::send(doorbell, &[0], SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
}

/// These are for use between frames.
impl ShmWire {
    /// A rank that `spins` for a record first uses the wait to prepare its own next write.
    #[inline(always)]
    fn next_record(&mut self, spins: bool) -> Option<([u64; HEADER_LEN / 8], Range<usize>)> {
        if spins && self.writer.has_more_to_fetch() {
            self.fetch_while_idle();
        }
        self.reader.peek(if spins { SPINS } else { 0 })
    }

    #[inline(never)]
    fn fetch_while_idle(&mut self) {
        while self.writer.has_more_to_fetch() && self.reader.is_empty() {
            self.writer.fetch_more();
        }
    }

    /// Takes the next frame if it is a whole eager message with this context and tag, and fits. Returns
    /// its tag and its length.
    #[inline]
    pub fn take_message(
        &mut self,
        context: u32,
        tag: Option<u64>,
        spins: bool,
        into: &mut [u8],
    ) -> Option<(u64, usize)> {
        let (words, stretch) = self.next_record(spins)?;
        let (header, len) = (Header::from_words(words), stretch.len());
        let is_wanted = header.is_eager()
            && header.context() == context
            && tag.is_none_or(|tag| tag == header.value())
            && header.body_len() == len;
        if self.reader.take(stretch, into.get_mut(..len).filter(|_| is_wanted)?) {
            ring_the(&self.doorbell);
        }
        Some((header.value(), len))
    }

    /// Shows the next frame, unchecked, if it lies in memory in one piece.
    pub fn peek(&mut self, spins: bool) -> Option<FrameView> {
        self.reader.keep_step();
        let (words, stretch) = self.next_record(spins)?;
        let header = Header::from_words(words);
        let body = self.inbound.as_ptr().wrapping_add(stretch.start).cast_const();
        self.shown = Some(stretch).filter(|stretch| header.body_len() == stretch.len());
        self.shown.is_some().then_some(FrameView { header, body })
    }

    /// Goes past the frame that `peek` has just shown.
    pub fn consume(&mut self) {
        if self.shown.take().is_some_and(|stretch| self.reader.pass(stretch)) {
            ring_the(&self.doorbell);
        }
    }

    pub fn prefetch(&mut self, what: Prefetch) {
        match what {
            Prefetch::Write(len) => self.writer.fetch(HEADER_LEN, len),
            Prefetch::ReadHeader => self.reader.fetch_cell(),
            Prefetch::ReadBody => self.reader.fetch_bulk(),
        }
    }
}

impl ShmWire {
    /// Tells the peer of all the room that has been made for it.
    pub(crate) fn publish(&mut self) {
        if self.reader.publish_now() {
            ring_the(&self.doorbell);
        }
    }

    /// Frees the pages of the long records that the peer is known to have read.
    pub(crate) fn trim(&mut self) {
        self.writer.free_bulk().into_iter().for_each(|range| self.outbound.discard(range));
    }

    pub(crate) fn new(segments: &Segments, doorbell: Descriptor) -> Self {
        Self {
            reader: ring::Reader::new(segments.inbound.ring()),
            writer: ring::Writer::new(segments.outbound.ring()),
            doorbell,
            hung_up: false,
            inbound: segments.inbound.ring(),
            shown: None,
            outbound: segments.outbound.ring(),
        }
    }

    #[inline(never)]
    pub(crate) fn write(&mut self, head: &[u8], body: &[u8]) -> usize {
        let taken = self.writer.write(head, body);
        if taken > 0 {
            self.wake_peer();
        }
        taken
    }

    /// Writes nothing unless there is room for it all. A long frame goes as several records, so that its
    /// reader can begin early, unless that will want to [peek](Self::peek) at it `in_one_piece`.
    #[inline(always)]
    pub(crate) fn write_frame(
        &mut self,
        header: &Header,
        body: &[u8],
        in_one_piece: bool,
    ) -> usize {
        // For a frame that fits in its cell, the compiler leaves out all that concerns the bulk ring.
        if body.len() <= ring::INLINE - HEADER_LEN {
            return self.put_frame(header, body, in_one_piece);
        }
        self.put_long_frame(header, body, in_one_piece)
    }

    #[inline(never)]
    fn put_long_frame(&mut self, header: &Header, body: &[u8], in_one_piece: bool) -> usize {
        if self.writer.gains_by_prefetch() {
            self.writer.expect(body.len());
        }
        self.put_frame(header, body, in_one_piece)
    }

    #[inline(always)]
    fn put_frame(&mut self, header: &Header, body: &[u8], in_one_piece: bool) -> usize {
        if !self.writer.has_room(body.len()) {
            return 0;
        }
        if !self.writer.write_whole(
            header.words(),
            body,
            if in_one_piece { EAGER } else { ring::WHOLE },
        ) {
            return self.write(header.as_bytes(), body);
        }
        self.wake_peer();
        HEADER_LEN + body.len()
    }

    #[inline]
    pub fn wake_peer(&mut self) {
        if self.writer.must_wake_reader() {
            ring_the(&self.doorbell);
        }
    }

    #[inline(never)]
    pub(crate) fn read(&mut self, into: &mut [u8]) -> Result<usize, Malformed> {
        self.reader.read(into, || ring_the(&self.doorbell))
    }

    pub(crate) fn has_hung_up(&self) -> bool {
        self.hung_up
    }

    pub(crate) fn has_room(&mut self, len: usize) -> bool {
        self.writer.has_room(len)
    }

    pub(crate) fn descriptor(&self) -> BorrowedFd<'_> {
        self.doorbell.as_fd()
    }

    pub(crate) fn on_signal(&mut self) {
        let heard = net::recv(&self.doorbell, &mut [0; 256], RecvFlags::DONTWAIT);
        self.hung_up |= !matches!(heard, Ok((1.., _)) | Err(Errno::AGAIN | Errno::INTR));
    }

    pub(crate) fn arm(&mut self, is_blocked: bool) -> bool {
        self.reader.arm() && (!is_blocked || self.writer.arm()) && !self.hung_up
    }

    pub(crate) fn disarm(&mut self) {
        self.reader.disarm();
        self.writer.disarm();
    }
}

impl ByteStream for ShmWire {
    fn write(&mut self, bytes: &[u8]) -> Result<usize, Fault> {
        Ok(self.write(&[], bytes))
    }

    fn read(&mut self, into: &mut [u8]) -> Result<usize, Fault> {
        self.read(into)
            .map_err(|what| Fault::new(Verdict::Failed, format!("it broke the protocol: {what}")))
    }

    /// The doorbell's socket still carries the pair's set-up, so it is only watched for its end.
    fn wait(&mut self, idle: Duration, _reads: bool, _writes: bool) -> Result<(), Fault> {
        wait::pause(idle, wait::NAP / 2);
        let socket = &mut [PollFd::new(&self.doorbell, PollFlags::empty())];
        match idle > wait::NAP && poll(socket, Some(&Timespec::default())) == Ok(1) {
            true => Err(Fault::new(Verdict::Failed, "its connection closed")),
            false => Ok(()),
        }
    }
}
