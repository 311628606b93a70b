//! Sends, receives and probes.

use std::slice;

use byway::{Claimed, Element, Envelope, RawBuffer};

use super::Comm;
use crate::buffer::Buffer;
use crate::error::{Class, Result};
use crate::group::Peer;
use crate::packed::{Packed, Placement};
use crate::request::{Kind, Request, Status, receive_error, sent};

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Standard,
    /// It ends only once a receive has taken the message.
    Synchronous,
    /// It sends a copy, so the buffer is free at once, though the request may not end.
    Copied,
}

/// A message that a matched probe has taken off the queue. Dropping it puts it back.
pub struct Message {
    // It is dropped before the communicator that it borrows.
    claimed: Claimed<'static>,
    comm: Comm,
}

impl Message {
    pub fn start_receive(self, buffer: &Buffer) -> Result<Request> {
        let mut request = Request::new(&self.comm.0);
        let (raw, fills) = output(&mut request, buffer)?;
        // SAFETY: the request has the same context, and a `RawBuffer` owns no memory.
        unsafe {
            request.adopt(
                Kind::Receive,
                fills,
                self.claimed.irecv_parts(vec![raw]).without_buffer(),
            )
        };
        Ok(request)
    }
}

/// Where a message for `buffer` is to land, and which of the request's buffers that is, if any.
#[inline(always)]
fn output(request: &mut Request, buffer: &Buffer) -> Result<(RawBuffer, Option<usize>)> {
    if let Some(raw) = buffer.raw()? {
        return Ok((raw, None));
    }
    let kept = request.keep(Packed::output(slice::from_ref(buffer), Placement::OnHost)?);
    Ok((request.lend(kept, Element::Opaque), Some(kept)))
}

impl Comm {
    /// `None` for `MPI_PROC_NULL`.
    #[inline(always)]
    fn destination(&self, dest: Peer) -> Result<Option<usize>> {
        match dest {
            Peer::Rank(rank) => self.place_of(rank).map(Some),
            Peer::Null => Ok(None),
            Peer::Any => Err(Class::Rank.because("a send cannot go to MPI_ANY_SOURCE")),
        }
    }

    /// What byway is to match. `None` for `MPI_PROC_NULL`.
    #[inline(always)]
    fn wanted(
        &self,
        source: Peer,
        tag: Option<u32>,
    ) -> Result<Option<(Option<usize>, Option<u64>)>> {
        Ok(match source {
            Peer::Rank(rank) => Some((Some(self.place_of(rank)?), tag.map(u64::from))),
            Peer::Any => Some((None, tag.map(u64::from))),
            Peer::Null => None,
        })
    }

    #[inline(always)]
    pub fn send(&self, buffer: &Buffer, dest: Peer, tag: u32) -> Result {
        match (self.destination(dest)?, buffer.raw()?) {
            (Some(place), Some(raw)) => sent(self.0.main()?.send(&raw, place, tag.into())),
            _ => self.send_slowly(buffer, dest, tag, Mode::Standard),
        }
    }

    #[inline(never)]
    pub fn send_slowly(&self, buffer: &Buffer, dest: Peer, tag: u32, mode: Mode) -> Result {
        self.start_send(buffer, dest, tag, mode)?.wait().map(drop)
    }

    #[inline(always)]
    pub fn start_send(&self, buffer: &Buffer, dest: Peer, tag: u32, mode: Mode) -> Result<Request> {
        let mut request = Request::new(&self.0);
        let Some(place) = self.destination(dest)? else { return Ok(request) };
        let raw = match buffer.raw()? {
            Some(raw) if mode != Mode::Copied => raw,
            _ => {
                let kept = request.keep(Packed::copy_of(slice::from_ref(buffer))?);
                request.lend(kept, Element::Opaque)
            }
        };
        if mode == Mode::Synchronous {
            let started = self.0.main()?.issend_parts(&[], vec![raw], place, tag.into());
            // SAFETY: the request has the same context, and a `RawBuffer` owns no memory.
            unsafe { request.adopt(Kind::Send, None, started.without_buffer()) };
        } else {
            request.start(Kind::Send, None, |it| Ok(it.main()?.isend(raw, place, tag.into())))?;
        }
        Ok(request)
    }

    #[inline(always)]
    pub fn receive(&self, buffer: &Buffer, source: Peer, tag: Option<u32>) -> Result<Status> {
        match (self.wanted(source, tag)?, buffer.raw()?) {
            (Some((place, tag)), Some(mut raw)) => {
                let status = self
                    .0
                    .main()?
                    .recv(&mut raw, place, tag)
                    .map_err(|it| receive_error(&self.0, it))?;
                Ok(Status::of(&self.0, status.peer, status.tag, status.len))
            }
            _ => self.receive_slowly(buffer, source, tag),
        }
    }

    #[inline(never)]
    fn receive_slowly(&self, buffer: &Buffer, source: Peer, tag: Option<u32>) -> Result<Status> {
        self.start_receive(buffer, source, tag)?.wait()
    }

    #[inline(always)]
    pub fn start_receive(
        &self,
        buffer: &Buffer,
        source: Peer,
        tag: Option<u32>,
    ) -> Result<Request> {
        let Some((place, tag)) = self.wanted(source, tag)? else {
            return Ok(Request::ended(Status::NULL));
        };
        let mut request = Request::new(&self.0);
        let (raw, fills) = output(&mut request, buffer)?;
        request
            .start(Kind::Receive, fills, |context| Ok(context.main()?.irecv(raw, place, tag)))?;
        Ok(request)
    }

    /// With `Mode::Copied` the two buffers may be the same.
    #[inline]
    pub fn send_receive(
        &self,
        (outgoing, dest, send_tag, mode): (&Buffer, Peer, u32, Mode),
        (incoming, source, tag): (&Buffer, Peer, Option<u32>),
    ) -> Result<Status> {
        self.wanted(source, tag)?;
        let mut send = self.start_send(outgoing, dest, send_tag, mode)?;
        let received = self.receive(incoming, source, tag);
        // A message that was too long is no reason to take the other one back.
        if received.as_ref().err().is_none_or(|error| error.class() == Class::Truncate) {
            send.wait()?;
        }
        received
    }

    fn status_of(&self, envelope: &Envelope) -> Status {
        Status::of(&self.0, envelope.source, envelope.tag, envelope.len())
    }

    /// `None` if there is no message and it is not to `wait`.
    pub fn probe(&self, source: Peer, tag: Option<u32>, wait: bool) -> Result<Option<Status>> {
        let Some((place, tag)) = self.wanted(source, tag)? else { return Ok(Some(Status::NULL)) };
        let main = self.0.main()?;
        let found = if wait { Some(main.probe(place, tag)?) } else { main.try_probe(place, tag)? };
        Ok(found.map(|envelope| self.status_of(&envelope)))
    }

    /// A matched probe. `MPI_PROC_NULL` gives a status and no message.
    pub fn claim(
        &self,
        source: Peer,
        tag: Option<u32>,
        wait: bool,
    ) -> Result<Option<(Status, Option<Message>)>> {
        let Some((place, tag)) = self.wanted(source, tag)? else {
            return Ok(Some((Status::NULL, None)));
        };
        let main = self.0.main()?;
        let found = if wait { Some(main.claim(place, tag)?) } else { main.try_claim(place, tag)? };
        Ok(found.map(|claimed| {
            // SAFETY: the message keeps the communicator for longer.
            let claimed = unsafe { std::mem::transmute::<Claimed<'_>, Claimed<'static>>(claimed) };
            (self.status_of(claimed.envelope()), Some(Message { claimed, comm: self.clone() }))
        }))
    }
}
