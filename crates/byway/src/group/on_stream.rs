//! Operations that take their place on a CUDA stream.

use std::mem::ManuallyDrop;

use byway_proto::route::Memory;
use byway_sys::cuda::{Context, Stream};

use super::Group;
use crate::buffer::RawBuffer;
use crate::buffer::sealed::Readable;
use byway_base::error::{Error, ErrorKind, Result};
use byway_engine::collective::{Collective, Form, Multiplier, Reduction};
use byway_gpu::{StreamMessage, Streams};
use byway_transport::gpu;
use byway_transport::memory::Region;

/// A group's operations on one CUDA stream, from [`Group::on_stream`].
///
/// Each call enqueues its work and returns. The work begins after what the stream already holds, and
/// has ended before what is enqueued next. It can be captured in a graph. A group's first collective,
/// and a pair's first message, wait for the other ranks to make theirs.
///
/// An error that comes after the call has returned fills the output with 0xFF bytes and lets the
/// stream go on. [`Group::check`] then returns it, and so does every later call.
#[derive(Clone, Copy, Debug)]
pub struct OnStream<'g> {
    group: &'g Group,
    stream: usize,
    multiplier: Option<Multiplier>,
}

/// Sends and receives that go on a stream together, so that their order cannot deadlock.
#[must_use = "nothing is enqueued until it is run"]
#[derive(Debug)]
pub struct StreamBatch<'g> {
    on: OnStream<'g>,
    /// Each with its peer, its tag, and whether it is a send.
    entries: Vec<(RawBuffer, usize, u64, bool)>,
}

impl Group {
    /// The group's operations on the `CUstream` or `cudaStream_t` with this value. All of a group's
    /// streams must be of one context.
    ///
    /// ```no_run
    /// # let (world, stream, address) = (byway::World::from_env()?, 0, 0);
    /// use byway::{Element, RawBuffer, Reduction};
    ///
    /// // SAFETY: the gradients and the stream outlive the work.
    /// let (gradients, on) = unsafe { (RawBuffer::gpu(address, 4 << 20), world.on_stream(stream)) };
    /// on.all_reduce(gradients.of(Element::F32), Reduction::Average)?;
    /// // After the stream has been synchronised:
    /// world.check()?;
    /// # Ok::<(), byway::Error>(())
    /// ```
    ///
    /// # Safety
    /// The stream is live during each call. An operation lasts until the stream has run it, and its
    /// buffers are lent for that long. A graph is launched only while its buffers and the group live,
    /// and is ordered with the group's other work by its stream or by events.
    pub unsafe fn on_stream(&self, stream: usize) -> OnStream<'_> {
        OnStream { group: self, stream, multiplier: None }
    }

    /// Fails if a collective of the group has, or anything on a stream. If it does not, all the work
    /// that streams have finished has given true results.
    pub fn check(&self) -> Result<()> {
        self.check_rank(0)?;
        match self.streams.get() {
            Some(streams) => streams.check(),
            None => self.handle.check(),
        }
    }
}

/// Fails unless a kernel of `context` can use what the caller has called `memory`.
fn check_reach(context: &Context, memory: Memory, region: &Region) -> Result<()> {
    let why = match region.gpu().map(Context::ordinal) {
        _ if region.len() == 0 => return Ok(()),
        None if memory == Memory::Host => "host memory".into(),
        Some(ordinal) if ordinal != context.ordinal() => format!("on GPU {ordinal}"),
        _ => return Ok(()),
    };
    let (len, own) = (region.len(), context.ordinal());
    let text = format!("the buffer of {len} bytes is {why}, and the stream is on GPU {own}");
    Err(Error::new(ErrorKind::InvalidBuffer, text))
}

impl<'g> OnStream<'g> {
    /// Has sums first multiply this rank's elements, integers too. Every rank must give a multiplier.
    /// One at an address is lent like a buffer.
    #[doc(hidden)]
    pub fn premultiplied(self, multiplier: Option<Multiplier>) -> Self {
        Self { multiplier, ..self }
    }

    /// Like [`Group::run`].
    pub fn run(self, collective: Collective, input: RawBuffer, output: RawBuffer) -> Result<()> {
        self.collective(collective, Some(input), output)
    }

    /// Like [`Group::run_in_place`].
    pub fn run_in_place(self, collective: Collective, buffer: RawBuffer) -> Result<()> {
        self.collective(collective, None, buffer)
    }

    /// The stream goes on when every rank's has come this far.
    pub fn barrier(self) -> Result<()> {
        self.run_in_place(Collective::Barrier, RawBuffer::EMPTY)
    }

    /// Like [`Group::broadcast`].
    pub fn broadcast(self, buffer: RawBuffer, root: usize) -> Result<()> {
        self.run_in_place(Collective::Broadcast { root }, buffer)
    }

    /// Like [`Group::all_reduce`].
    pub fn all_reduce(self, buffer: RawBuffer, reduction: Reduction) -> Result<()> {
        self.run_in_place(Collective::AllReduce { reduction }, buffer)
    }

    /// Sends to `dest`, which receives on a stream too. The stream may wait for that receive, so two
    /// ranks that send to each other first must use a [`batch`](Self::batch).
    pub fn send(self, data: RawBuffer, dest: usize, tag: u64) -> Result<()> {
        self.batch().send(data, dest, tag).run()
    }

    /// Receives the next message that `source` sends on a stream. It must have this tag and the
    /// buffer's length.
    pub fn recv(self, into: RawBuffer, source: usize, tag: u64) -> Result<()> {
        self.batch().recv(into, source, tag).run()
    }

    /// An empty batch.
    pub fn batch(self) -> StreamBatch<'g> {
        StreamBatch { on: self, entries: Vec::new() }
    }

    fn collective(
        self,
        collective: Collective,
        input: Option<RawBuffer>,
        output: RawBuffer,
    ) -> Result<()> {
        // SAFETY: the buffers are lent by the promise of `on_stream`.
        let mut call =
            unsafe { self.group.call(collective, input.map(|it| it.lend()), output.lend()) }?;
        call.signature.form = Form::Stream;
        let memories = [input.unwrap_or(output), output].map(|buffer| buffer.lend().memory());
        let (streams, stream) = self.open(memories.into_iter().zip([call.input, call.output]))?;
        self.multiplier.map_or(Ok(()), |multiplier| call.multiply_by(multiplier))?;
        if let Some(Multiplier::At(address)) = self.multiplier {
            // SAFETY: as above.
            let place =
                unsafe { RawBuffer::gpu(address, call.signature.element.size()).lend().region() }?;
            check_reach(streams.context(), Memory::Gpu, &place)?;
        }
        // SAFETY: as above.
        unsafe { streams.collective(&stream, &call) }.map(drop)
    }

    fn open(
        self,
        buffers: impl Iterator<Item = (Memory, Region)> + Clone,
    ) -> Result<(&'g Streams, ManuallyDrop<Stream>)> {
        let unusable =
            |why: String| Error::new(ErrorKind::Gpu, format!("cannot use the stream: {why}"));
        let driver = gpu::driver().map_err(|fault| unusable(fault.evidence))?;
        // Handles 0 to 2 are the default streams, which need a current context. If the thread has none,
        // the group's or a buffer's is used.
        let implied = || {
            let known = self.group.streams.get().map(|streams| streams.context());
            known
                .or_else(|| buffers.clone().find_map(|(_, it)| it.gpu()))
                .filter(|_| self.stream <= 2)
        };
        // SAFETY: the stream is live by the promise of `on_stream`.
        let context = unsafe { driver.context_of_stream(self.stream) };
        let context =
            context.or_else(|error| implied().ok_or_else(|| unusable(error.to_string())))?;
        buffers.clone().try_for_each(|(memory, region)| check_reach(context, memory, &region))?;
        // SAFETY: as above, and it is of this context.
        Ok((self.group.streams(context)?, unsafe { context.borrow_stream(self.stream) }))
    }
}

impl StreamBatch<'_> {
    /// Adds a [`send`](OnStream::send).
    pub fn send(mut self, data: RawBuffer, dest: usize, tag: u64) -> Self {
        self.entries.push((data, dest, tag, true));
        self
    }

    /// Adds a [`recv`](OnStream::recv).
    pub fn recv(mut self, into: RawBuffer, source: usize, tag: u64) -> Self {
        self.entries.push((into, source, tag, false));
        self
    }

    /// Enqueues them all. What a rank sends to itself it must receive in the same batch.
    pub fn run(self) -> Result<()> {
        let (mut buffers, mut messages) = (Vec::new(), Vec::new());
        for (buffer, peer, tag, sends) in self.entries {
            self.on.group.check_rank(peer)?;
            // SAFETY: it is lent by the promise of `on_stream`.
            let region = unsafe { buffer.lend().region() }?;
            buffers.push((buffer.lend().memory(), region));
            messages.push(StreamMessage {
                peer,
                sends,
                len: region.len(),
                place: (region.address(), tag),
            });
        }
        if messages.is_empty() {
            return self.on.group.check();
        }
        let (streams, stream) = self.on.open(buffers.iter().copied())?;
        // SAFETY: as above.
        unsafe { streams.exchange(&stream, messages) }
    }
}
