//! Cuts a connection's bytes into frames, and reads each body straight to where it belongs.

use byway_proto::frame::{HEADER_LEN, Header, Kind};
use byway_transport::memory::Region;
use byway_transport::{Connection, Hangup};
use zerocopy::IntoBytes;

use crate::op::OpId;

/// Where the body of a frame goes.
pub(crate) enum Sink {
    /// Into the buffer of a posted receive.
    User(OpId, Region),
    /// Where a mover wants it.
    Mover,
    /// Into a buffer of the pool.
    Kept(Kind, Vec<u8>),
}

#[derive(Default)]
pub(crate) struct FrameReader {
    header: Header,
    /// `None` until the header is whole.
    sink: Option<Sink>,
    /// The bytes read of the header, and then of the body.
    got: usize,
}

impl FrameReader {
    #[inline(always)]
    pub(crate) fn is_between_frames(&self) -> bool {
        self.got == 0 && self.sink.is_none()
    }

    #[inline(always)]
    pub(crate) fn is_in_body(&self) -> bool {
        self.sink.is_some()
    }

    /// Gives the header once it is whole. [`set_sink`](Self::set_sink) must follow. `moved` is set if any
    /// byte came.
    #[inline(always)]
    pub(crate) fn read_header(
        &mut self,
        from: &mut Connection,
        moved: &mut bool,
    ) -> Result<Option<Header>, Hangup> {
        let read = from.read(&mut self.header.as_mut_bytes()[self.got..])?;
        *moved |= read > 0;
        self.got = (self.got + read) % HEADER_LEN;
        Ok((read > 0 && self.got == 0).then_some(self.header))
    }

    #[inline(always)]
    pub(crate) fn set_sink(&mut self, sink: Sink) {
        self.sink = Some(sink);
    }

    /// Gives the frame once its body is whole.
    #[inline(always)]
    pub(crate) fn read_body(
        &mut self,
        from: &mut Connection,
        moved: &mut bool,
    ) -> Result<Option<(Header, Sink)>, Hangup> {
        let (got, len) = (self.got, self.header.body_len());
        if got < len {
            let read = match self.sink.as_mut().expect("the header is whole") {
                Sink::User(_, region) => from.read(&mut region.bytes_mut()[got..len])?,
                Sink::Kept(_, frame) => from.read(&mut frame[got..len])?,
                Sink::Mover => from.read_data(&self.header, got)?,
            };
            (*moved, self.got) = (*moved || read > 0, got + read);
            if self.got < len {
                return Ok(None);
            }
        }
        self.got = 0;
        Ok(self.sink.take().map(|sink| (self.header, sink)))
    }

    /// Takes the eager message that is being read away from its receive, and keeps it for another in
    /// the buffer that `allocate` gives for its length.
    pub(crate) fn divert(&mut self, allocate: impl FnOnce(usize) -> Vec<u8>) {
        if let Some(Sink::User(_, region)) = self.sink {
            let mut frame = allocate(self.header.body_len());
            frame[..self.got].copy_from_slice(&region.bytes()[..self.got]);
            self.sink = Some(Sink::Kept(Kind::Eager, frame));
        }
    }
}
