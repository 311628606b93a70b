//! Sending, receiving and probing.

use std::time::Duration;

use byway_proto::manifest::{MAX_HEADER, MAX_PARTS};
use byway_proto::matching::Key;

use super::Group;
use super::request::{Claimed, Progress, Request};
use crate::buffer::{Buffer, BufferMut, Loan, Owned};
use byway_base::error::{Error, ErrorKind, Result};
use byway_engine::Unfinished;
use byway_engine::{Engine, FastReceive, MessageId, OpId, Parts, Sent, Space, Transfer};
use byway_engine::{Envelope, Status};

impl Group {
    /// Sends `data` to rank `dest`, and returns when the buffer may be reused.
    ///
    /// A small message is copied, while the peer holds less than 1 MiB of them unreceived. Any other
    /// waits for its receive, so two ranks that send to each other first must use [`isend`](Self::isend).
    #[inline(always)]
    pub fn send<B: Buffer + ?Sized>(&self, data: &B, dest: usize, tag: u64) -> Result<Status> {
        self.send_timeout(data, dest, tag, self.timeout())
    }

    /// Like [`send`](Self::send), with its own timeout.
    #[inline(always)]
    pub fn send_timeout<B: Buffer + ?Sized>(
        &self,
        data: &B,
        dest: usize,
        tag: u64,
        timeout: Duration,
    ) -> Result<Status> {
        // SAFETY: `data` stays borrowed until the operation has ended.
        self.await_end(unsafe { self.post_one(data.lend(), dest, tag) }, timeout)
    }

    /// Receives the oldest message from `source` with `tag`, either of which may be `None` for any.
    /// The buffer may be longer than the message.
    #[inline(always)]
    pub fn recv<B: BufferMut + ?Sized>(
        &self,
        into: &mut B,
        source: impl Into<Option<usize>>,
        tag: impl Into<Option<u64>>,
    ) -> Result<Status> {
        self.recv_timeout(into, source, tag, self.timeout())
    }

    /// Like [`recv`](Self::recv), with its own timeout.
    #[inline(always)]
    pub fn recv_timeout<B: BufferMut + ?Sized>(
        &self,
        into: &mut B,
        source: impl Into<Option<usize>>,
        tag: impl Into<Option<u64>>,
        timeout: Duration,
    ) -> Result<Status> {
        let (into, source, tag) = (into.lend_mut(), source.into(), tag.into());
        // SAFETY: `into` stays borrowed until the operation has ended.
        match unsafe { self.fast_receive(&into, source, tag) } {
            Some(receive) => self.shared().receive(receive, timeout).map(|it| self.renumber(it)),
            // SAFETY: as above.
            _ => self
                .await_end(unsafe { self.post_receive([into].into_iter(), source, tag) }, timeout),
        }
    }

    /// Starts a send. The request holds the buffer, and reports any error.
    #[inline(always)]
    pub fn isend<B: Buffer + Owned>(&self, data: B, dest: usize, tag: u64) -> Request<'_, B> {
        // SAFETY: the request owns `data`, whose bytes do not move, until the operation has ended.
        Request::new(self, unsafe { self.post_one(data.lend(), dest, tag) }, data)
    }

    /// Starts a receive. The request holds the buffer, and reports any error.
    #[inline(always)]
    pub fn irecv<B: BufferMut + Owned>(
        &self,
        mut into: B,
        source: impl Into<Option<usize>>,
        tag: impl Into<Option<u64>>,
    ) -> Request<'_, B> {
        // SAFETY: the request owns `into`, whose bytes do not move, until the operation has ended.
        Request::new(
            self,
            unsafe { self.post_one_receive(into.lend_mut(), source.into(), tag.into()) },
            into,
        )
    }

    /// Sends up to 65,536 buffers, host and GPU alike, as one message. The receiver can read
    /// `header`, of up to 1 MiB, with [`probe`](Self::probe) before it chooses its buffers.
    pub fn send_parts<B: Buffer>(
        &self,
        header: &[u8],
        parts: &[B],
        dest: usize,
        tag: u64,
    ) -> Result<Status> {
        // SAFETY: `parts` stays borrowed until the operation has ended.
        self.await_end(
            unsafe { self.post_send(header, parts.iter().map(B::lend), (dest, tag), false) },
            self.timeout(),
        )
    }

    /// Receives a message into one buffer for each of its parts.
    pub fn recv_parts<B: BufferMut>(
        &self,
        parts: &mut [B],
        source: impl Into<Option<usize>>,
        tag: impl Into<Option<u64>>,
    ) -> Result<Status> {
        // SAFETY: `parts` stays borrowed until the operation has ended.
        self.await_end(
            unsafe {
                self.post_receive(parts.iter_mut().map(B::lend_mut), source.into(), tag.into())
            },
            self.timeout(),
        )
    }

    /// Starts a [`send_parts`](Self::send_parts).
    pub fn isend_parts<B: Buffer + Owned>(
        &self,
        header: &[u8],
        parts: Vec<B>,
        dest: usize,
        tag: u64,
    ) -> Request<'_, Vec<B>> {
        // SAFETY: the request owns `parts`, whose bytes do not move, until the operation has ended.
        Request::new(
            self,
            unsafe { self.post_send(header, parts.iter().map(B::lend), (dest, tag), false) },
            parts,
        )
    }

    /// An [`isend_parts`](Self::isend_parts) that ends only once a receive has taken it.
    #[doc(hidden)]
    pub fn issend_parts<B: Buffer + Owned>(
        &self,
        header: &[u8],
        parts: Vec<B>,
        dest: usize,
        tag: u64,
    ) -> Request<'_, Vec<B>> {
        // SAFETY: the request owns `parts`, whose bytes do not move, until the operation has ended.
        let posted =
            unsafe { self.post_send(header, parts.iter().map(B::lend), (dest, tag), true) };
        Request::new(self, posted, parts)
    }

    /// Starts a [`recv_parts`](Self::recv_parts).
    pub fn irecv_parts<B: BufferMut + Owned>(
        &self,
        mut parts: Vec<B>,
        source: impl Into<Option<usize>>,
        tag: impl Into<Option<u64>>,
    ) -> Request<'_, Vec<B>> {
        // SAFETY: the request owns `parts`, whose bytes do not move, until the operation has ended.
        let posted = unsafe {
            self.post_receive(parts.iter_mut().map(B::lend_mut), source.into(), tag.into())
        };
        Request::new(self, posted, parts)
    }

    /// Waits for a message and describes it, without receiving it.
    pub fn probe(
        &self,
        source: impl Into<Option<usize>>,
        tag: impl Into<Option<u64>>,
    ) -> Result<Envelope> {
        self.await_message(source.into(), tag.into(), false).map(|(_, envelope)| envelope)
    }

    /// Describes a message if one is waiting.
    pub fn try_probe(
        &self,
        source: impl Into<Option<usize>>,
        tag: impl Into<Option<u64>>,
    ) -> Result<Option<Envelope>> {
        Ok(self.poll_message(source.into(), tag.into(), false)?.map(|(_, envelope)| envelope))
    }

    /// Like [`probe`](Self::probe), but reserves the message, so that another thread's receive
    /// cannot take it while buffers are found for it.
    pub fn claim(
        &self,
        source: impl Into<Option<usize>>,
        tag: impl Into<Option<u64>>,
    ) -> Result<Claimed<'_>> {
        let (message, envelope) = self.await_message(source.into(), tag.into(), true)?;
        Ok(Claimed::new(self, message, envelope))
    }

    /// A [`claim`](Self::claim) that does not wait.
    #[doc(hidden)]
    pub fn try_claim(
        &self,
        source: Option<usize>,
        tag: Option<u64>,
    ) -> Result<Option<Claimed<'_>>> {
        let found = self.poll_message(source, tag, true)?;
        Ok(found.map(|(message, envelope)| Claimed::new(self, message, envelope)))
    }

    /// A [`probe`](Self::probe) that asks `go_on` now and then. `None` if that said no.
    #[doc(hidden)]
    pub fn probe_while(
        &self,
        source: Option<usize>,
        tag: Option<u64>,
        timeout: Duration,
        go_on: impl FnMut() -> bool,
    ) -> Result<Option<Envelope>> {
        let key = self.key(source, tag)?;
        let found = |engine: &mut Engine| engine.probe(self.id(), &key, false).transpose();
        match self.shared().wait_while(key.source.map(|rank| rank as usize), timeout, go_on, found)
        {
            Ok(found) => found.map(|(_, envelope)| Some(self.readdress(envelope))),
            Err(Unfinished::Interrupted) => Ok(None),
            Err(Unfinished::TimedOut) => Err(self.probe_timeout(key, timeout)),
        }
    }

    fn probe_timeout(&self, key: Key, timeout: Duration) -> Error {
        let source = key.source.map(|it| self.shared().worker().shown(it as usize) as u32);
        let error = Error::timeout(
            "the probe of",
            Key { source, ..key },
            timeout,
            "no matching message came",
        );
        self.shared().worker().explained(error, timeout)
    }

    /// Makes some progress, and then looks once for a matching message.
    fn poll_message(
        &self,
        source: Option<usize>,
        tag: Option<u64>,
        claim: bool,
    ) -> Result<Option<(MessageId, Envelope)>> {
        let key = self.key(source, tag)?;
        let mut engine = self.shared().lock();
        self.shared().step(&mut engine);
        let found = engine.probe(self.id(), &key, claim)?;
        Ok(found.map(|(message, envelope)| (message, self.readdress(envelope))))
    }

    fn await_message(
        &self,
        source: Option<usize>,
        tag: Option<u64>,
        claim: bool,
    ) -> Result<(MessageId, Envelope)> {
        let (key, shared) = (self.key(source, tag)?, self.shared());
        let found = |engine: &mut Engine| engine.probe(self.id(), &key, claim).transpose();
        let waited =
            shared.wait(shared.lock(), key.source.map(|rank| rank as usize), self.timeout(), found);
        let waited = waited.map(|found| found.map(|(id, envelope)| (id, self.readdress(envelope))));
        waited.unwrap_or_else(|| Err(self.probe_timeout(key, self.timeout())))
    }

    /// An envelope from the engine, in the group's numbering.
    pub(crate) fn readdress(&self, mut envelope: Envelope) -> Envelope {
        envelope.source = self.place_of(envelope.source);
        envelope
    }

    /// What a receive asks for.
    #[inline]
    pub(crate) fn key(&self, peer: Option<usize>, tag: Option<u64>) -> Result<Key> {
        self.check_rank(peer.unwrap_or_default())?;
        let source = peer.map(|rank| self.handle.rank_map().members()[rank].rank as u32);
        Ok(Key { context: self.id().context(Space::Messages), source, tag })
    }

    /// Checks a call's arguments.
    ///
    /// # Safety
    /// The buffers must stay lent until the operation made from the result has ended. The same
    /// goes for the `post_` functions below.
    #[inline]
    pub(crate) unsafe fn transfer(
        &self,
        peer: Option<usize>,
        tag: Option<u64>,
        buffers: impl ExactSizeIterator<Item = Loan>,
    ) -> Result<Transfer> {
        let key = self.key(peer, tag)?;
        check_limit("buffers", buffers.len(), MAX_PARTS)?;
        let mut parts = Parts::new();
        for buffer in buffers {
            // SAFETY: the caller's promise.
            parts.push(unsafe { buffer.region() }?);
        }
        Ok(Transfer::new(self.id(), key, parts))
    }

    // The calls with one host buffer are inlined as far as the engine, so that what they pass and
    // return stays in registers. Through memory it would cost more than the message does.

    #[inline(always)]
    pub(super) unsafe fn post_one(&self, buffer: Loan, dest: usize, tag: u64) -> Progress {
        // SAFETY: the caller's promise.
        let region = unsafe { buffer.host_region() };
        if let Some((region, (rank, id))) = region.zip(self.address_of(dest)) {
            match self.shared().send_now((self.id(), id), rank, tag, region.bytes()) {
                Sent::By(path) => {
                    return Progress::ended(Status::new(dest, tag, region.len(), path));
                }
                Sent::Departing(id) => return Progress::posted(Ok(id)),
                Sent::No => {}
            }
        }
        // SAFETY: the caller's promise.
        unsafe { self.post_send(&[], [buffer].into_iter(), (dest, tag), false) }
    }

    #[inline(always)]
    pub(super) unsafe fn fast_receive(
        &self,
        buffer: &Loan,
        source: Option<usize>,
        tag: Option<u64>,
    ) -> Option<FastReceive> {
        Some(FastReceive {
            group: self.id(),
            source: self.address_of(source?)?.0,
            tag,
            // SAFETY: the caller's promise.
            region: unsafe { buffer.host_region() }?,
        })
    }

    #[inline(always)]
    pub(super) unsafe fn post_one_receive(
        &self,
        buffer: Loan,
        source: Option<usize>,
        tag: Option<u64>,
    ) -> Progress {
        // SAFETY: the caller's promise.
        match unsafe { self.fast_receive(&buffer, source, tag) } {
            Some(receive) => self
                .shared()
                .start_receive(receive)
                .map_or_else(|id| Progress::posted(Ok(id)), Progress::noted),
            // SAFETY: the caller's promise.
            _ => unsafe { self.post_receive([buffer].into_iter(), source, tag) },
        }
    }

    #[inline(always)]
    unsafe fn post_send(
        &self,
        header: &[u8],
        buffers: impl ExactSizeIterator<Item = Loan>,
        (dest, tag): (usize, u64),
        is_synchronous: bool,
    ) -> Progress {
        // SAFETY: the caller's promise.
        let transfer = || unsafe { self.transfer(Some(dest), Some(tag), buffers) };
        let addressed = |mut transfer: Transfer| {
            transfer.key.context =
                self.handle.rank_map().members()[dest].id.context(Space::Messages);
            Transfer { is_synchronous, ..transfer }
        };
        Progress::posted(self.post(
            || check_limit("bytes of header", header.len(), MAX_HEADER).and_then(|()| transfer()),
            |engine, transfer| engine.post_send(addressed(transfer), header),
        ))
    }

    #[inline(always)]
    unsafe fn post_receive(
        &self,
        buffers: impl ExactSizeIterator<Item = Loan>,
        source: Option<usize>,
        tag: Option<u64>,
    ) -> Progress {
        // SAFETY: the caller's promise.
        Progress::posted(self.post(
            || unsafe { self.transfer(source, tag, buffers) },
            |engine, it| engine.post_receive(it),
        ))
    }

    #[inline(never)]
    fn post(
        &self,
        transfer: impl FnOnce() -> Result<Transfer>,
        post: impl FnOnce(&mut Engine, Transfer) -> OpId,
    ) -> Result<OpId> {
        transfer().map(|transfer| post(&mut self.shared().lock(), transfer))
    }

    #[inline(always)]
    fn await_end(&self, mut progress: Progress, timeout: Duration) -> Result<Status> {
        progress.wait(self, timeout)
    }
}

#[inline]
fn check_limit(what: &str, count: usize, limit: usize) -> Result<()> {
    if count > limit {
        return Err(Error::new(
            ErrorKind::Limit,
            format!("a message may have {limit} {what}, and this one has {count}"),
        ));
    }
    Ok(())
}
