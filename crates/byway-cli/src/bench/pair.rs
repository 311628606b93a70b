//! The timed loops of one pair of ranks.
//!
//! benches/peers/bench.c does the same to other libraries; a change of method belongs in both.

use std::time::{Duration, Instant};

use byway::{Path, RawBuffer, Request, World};

use super::buffers::{Buffers, Source, random};
use super::method::{self, Measurement};
use super::options::Op;
use crate::Result;

const MAX_WINDOW: usize = 64;
const WINDOW_BYTES: usize = 256 << 20;

const DATA: u64 = 0;
const ACK: u64 = 1;
const CONTROL: u64 = 2;

/// One rank's side of a measurement. The lower rank leads: it sends first and keeps the time.
pub struct Pair<'w> {
    link: Link<'w>,
    outgoing: Buffers,
    incoming: Buffers,
    requests: Vec<Request<'w, RawBuffer>>,
}

#[derive(Clone, Copy)]
struct Link<'w> {
    world: &'w World,
    peer: usize,
    leads: bool,
    streams: bool,
    window: usize,
}

impl<'w> Pair<'w> {
    pub fn new(world: &'w World, peer: usize, op: Op, source: Source, len: usize) -> Result<Self> {
        let (streams, leads) = (op == Op::Stream, world.rank() < peer);
        let window = if streams { (WINDOW_BYTES / len.max(1)).clamp(1, MAX_WINDOW) } else { 1 };
        Ok(Self {
            link: Link { world, peer, leads, streams, window },
            outgoing: Buffers::new(source, len, 1)?,
            incoming: Buffers::new(source, len, if leads { 1 } else { window })?,
            requests: Vec::with_capacity(window),
        })
    }

    /// `before_timing` is called once the pair is warm.
    pub fn lead(&mut self, before_timing: impl FnOnce() -> Result<()>) -> Result<Measurement> {
        let verified_before = self.verify_once()?;
        let repeats = method::warm_up(|repeats| Ok(self.lead_batch(repeats)?.0))?;
        self.link.swap(0)?;

        let (seed, mut path) = (self.new_pattern()?, None);
        before_timing()?;
        let median = method::median_batch(|| {
            let took;
            (took, path) = self.lead_batch(repeats)?;
            Ok(took)
        })?;
        self.link.swap(0)?;

        let per_repeat = if self.link.streams { self.link.window as u64 } else { 2 };
        let verified = self.agree(verified_before, seed)?;
        Measurement::new(median, repeats * per_repeat, path, verified)
    }

    pub fn follow(&mut self) -> Result<()> {
        let verified_before = self.verify_once()?;
        self.follow_batches()?;
        let seed = self.new_pattern()?;
        self.follow_batches()?;
        self.agree(verified_before, seed)?;
        Ok(())
    }

    /// The leader announces each batch, and ends a phase by announcing an empty one.
    fn lead_batch(&mut self, repeats: u64) -> Result<(Duration, Option<Path>)> {
        self.batch(|link| link.swap(repeats).map(|_| repeats))
    }

    fn follow_batches(&mut self) -> Result<()> {
        let mut repeats = 1;
        while repeats > 0 {
            self.batch(|link| link.swap(0).inspect(|&announced| repeats = announced))?;
        }
        Ok(())
    }

    /// Times as many repeats as `start` returns. Nothing is allocated from that call on.
    fn batch(
        &mut self,
        start: impl FnOnce(Link) -> byway::Result<u64>,
    ) -> Result<(Duration, Option<Path>)> {
        // SAFETY: the loops wait for their transfers, and any that an error leaves are cancelled below.
        let (outgoing, mut incoming) = unsafe { (self.outgoing.lend(), self.incoming.lend()) };
        let (link, from, into) = (self.link, outgoing.raw[0], &mut incoming.raw[..]);
        let requests = &mut self.requests;
        let repeats = start(link)?;
        let began = Instant::now();
        let path = if link.streams {
            (0..repeats).try_fold(None, |_, _| link.stream(from, into, requests))
        } else {
            (0..repeats).try_fold(None, |_, _| link.ping_pong(&from, &mut into[0]))
        };
        let took = began.elapsed();
        requests.clear();
        Ok((took, path?))
    }

    /// Fills the send buffer afresh, and returns the seed of what the peer will send.
    fn new_pattern(&mut self) -> Result<u64> {
        let seed = fastrand::u64(..);
        self.outgoing.fill(random(seed))?;
        Ok(self.link.swap(seed)?)
    }

    fn verify_once(&mut self) -> Result<bool> {
        let seed = self.new_pattern()?;
        self.batch(|_| Ok(1))?;
        self.received(seed)
    }

    fn received(&self, seed: u64) -> Result<bool> {
        let only_sends = self.link.streams && self.link.leads;
        Ok(only_sends || self.incoming.holds(random(seed))?)
    }

    /// Whether both ranks found the right bytes, before the timing and after it.
    fn agree(&self, verified_before: bool, seed: u64) -> Result<bool> {
        let own = verified_before && self.received(seed)?;
        Ok(self.link.swap(own.into())? == 1 && own)
    }
}

impl<'w> Link<'w> {
    /// Gives the peer a number and returns the peer's.
    fn swap(self, own: u64) -> byway::Result<u64> {
        let mut theirs = [0u64];
        if self.leads {
            self.world.send(&[own], self.peer, CONTROL)?;
        }
        self.world.recv(&mut theirs, self.peer, CONTROL)?;
        if !self.leads {
            self.world.send(&[own], self.peer, CONTROL)?;
        }
        Ok(theirs[0])
    }

    #[inline]
    fn ping_pong(self, from: &RawBuffer, into: &mut RawBuffer) -> byway::Result<Option<Path>> {
        if self.leads {
            self.world.send(from, self.peer, DATA)?;
        }
        let status = self.world.recv(into, self.peer, DATA)?;
        if !self.leads {
            self.world.send(from, self.peer, DATA)?;
        }
        Ok(status.path)
    }

    #[inline]
    fn stream(
        self,
        from: RawBuffer,
        into: &[RawBuffer],
        requests: &mut Vec<Request<'w, RawBuffer>>,
    ) -> byway::Result<Option<Path>> {
        let Self { world, peer, .. } = self;
        if self.leads {
            requests.extend((0..self.window).map(|_| world.isend(from, peer, DATA)));
        } else {
            requests.extend(into.iter().map(|&buffer| world.irecv(buffer, peer, DATA)));
        }
        let mut path = None;
        for request in requests.iter_mut() {
            path = request.wait()?.path;
        }
        requests.clear();
        if self.leads {
            world.recv(&mut [0u8], peer, ACK)?;
        } else {
            world.send(&[0u8], peer, ACK)?;
        }
        Ok(path)
    }
}
