//! A collective that is made of messages, all of which start at once.

use std::slice;

use byway::{Element, RawBuffer};

use crate::buffer::{Blocks, Buffer};
use crate::comm::Comm;
use crate::error::Result;
use crate::group::Peer;
use crate::memory::Scratch;
use crate::packed::{Packed, Placement};
use crate::request::{Kind, Request};
use crate::topology::Topology;

pub(super) struct Exchange<'a> {
    comm: &'a Comm,
    request: Request,
    /// The high half of its messages' tags.
    number: u64,
}

impl<'a> Exchange<'a> {
    pub fn new(comm: &'a Comm) -> Self {
        Self {
            comm,
            request: Request::new(comm.context()),
            number: comm.context().next_exchange() << 32,
        }
    }

    /// `label` tells apart two messages between the same ranks.
    pub fn send(
        &mut self,
        buffer: &Buffer,
        dests: impl IntoIterator<Item = usize>,
        label: usize,
    ) -> Result {
        let kept = self.request.keep(Packed::input(slice::from_ref(buffer), Placement::Anywhere)?);
        let (raw, tag) = (self.request.lend(kept, Element::Opaque), self.number | label as u64);
        dests.into_iter().try_for_each(|dest| {
            let place = self.comm.place_of(dest)?;
            self.request.start(Kind::Send, None, |it| Ok(it.internal()?.isend(raw, place, tag)))
        })
    }

    pub fn receive(&mut self, buffer: &Buffer, source: usize, label: usize) -> Result {
        let kept = self.request.keep(Packed::output(slice::from_ref(buffer), Placement::Anywhere)?);
        let raw = self.request.lend(kept, Element::Opaque);
        self.post(raw, Some(kept), source, label)
    }

    /// Receives `len` bytes from every peer, in their order. Returns which of the request's buffers gets them.
    pub fn receive_from_all(&mut self, len: usize) -> Result<usize> {
        let kept = self.request.keep(Scratch::new(len.saturating_mul(self.comm.peers()))?.into());
        for source in 0..self.comm.peers() {
            let raw = self.request.lend_part(kept, source * len, len);
            self.post(raw, None, source, 0)?;
        }
        Ok(kept)
    }

    fn post(
        &mut self,
        raw: RawBuffer,
        fills: Option<usize>,
        source: usize,
        label: usize,
    ) -> Result {
        let (place, tag) = (self.comm.place_of(source)?, self.number | label as u64);
        self.request.start(Kind::Receive, fills, |it| Ok(it.internal()?.irecv(raw, place, tag)))
    }

    pub fn into_request(self) -> Request {
        self.request
    }
}

/// `input` gives the block for each outgoing edge.
pub(super) fn with_neighbours(
    comm: &Comm,
    input: impl Fn(usize) -> Buffer,
    output: &Blocks,
) -> Result<Request> {
    comm.context().internal()?;
    let [sources, dests] = comm.topology().map(|it| it.neighbours(comm.rank())).unwrap_or_default();
    // On a ring of 1 or 2, the same rank is on both sides. What it sends up comes from below.
    let is_grid = matches!(comm.topology(), Some(Topology::Cartesian(_)));
    let mut exchange = Exchange::new(comm);
    for (at, source) in sources.into_iter().enumerate() {
        if let Peer::Rank(source) = source {
            exchange.receive(&output.block(at), source, if is_grid { at ^ 1 } else { 0 })?;
        }
    }
    for (at, dest) in dests.into_iter().enumerate() {
        if let Peer::Rank(dest) = dest {
            exchange.send(&input(at), [dest], if is_grid { at } else { 0 })?;
        }
    }
    Ok(exchange.into_request())
}
