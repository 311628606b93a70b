//! Operations under way. Each is some of byway's, all started at once, and what remains to do after them.
//! So each goes on by itself, whatever call the program is in.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use byway::front::{self, Pending};
use byway::{Element, ErrorKind, RawBuffer};

use crate::context::{Context, Job, Membership};
use crate::error::{Class, Error, Result};
use crate::group::Peer;
use crate::packed::Packed;
use crate::reference::Ref;

/// How a receive or a probe went. Of any other operation only `is_cancelled` means something.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status {
    pub source: Peer,
    pub tag: Option<u32>,
    /// In bytes.
    pub len: usize,
    pub is_cancelled: bool,
}

impl Status {
    pub const EMPTY: Self = Self { source: Peer::Any, tag: None, len: 0, is_cancelled: false };
    /// Of a receive from `MPI_PROC_NULL`.
    pub const NULL: Self = Self { source: Peer::Null, ..Self::EMPTY };

    /// `place` is among all of a context's members.
    #[inline(always)]
    pub(crate) fn of(context: &Context, place: usize, tag: u64, len: usize) -> Self {
        let source = Peer::Rank(place.wrapping_sub(context.membership().remote.start));
        Self { source, tag: Some(tag as u32), len, is_cancelled: false }
    }
}

/// A receive's error, with the source and the tag of a message that was too long.
#[cold]
pub(crate) fn receive_error(context: &Context, error: byway::Error) -> Error {
    let Membership { all, remote, .. } = context.membership();
    let source = error.rank().and_then(|rank| all.place_of(rank)?.checked_sub(remote.start));
    let envelope = source.zip(error.message_tag().map(|tag| tag as u32));
    Error::from(error).of_message(envelope)
}

/// A send succeeds although its receive was too short.
#[inline(always)]
pub(crate) fn sent(outcome: byway::Result<byway::Status>) -> Result {
    match outcome {
        Err(error) if error.kind() != ErrorKind::BufferTooSmall => Err(error.into()),
        _ => Ok(()),
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Send,
    Receive,
    Collective,
}

/// One of byway's operations. It is dropped before the memory that it uses.
struct Transfer {
    request: byway::Request<'static, ()>,
    kind: Kind,
}

/// # Safety
/// Its group outlives the result.
#[inline(always)]
unsafe fn detach(request: byway::Request<()>) -> byway::Request<'static, ()> {
    // SAFETY: only the lifetime changes.
    unsafe { std::mem::transmute(request) }
}

type Finish = Box<dyn FnOnce(&mut [Packed]) -> Result + Send>;

/// The parts of a request that a plain message does not need.
#[derive(Default)]
struct Extras {
    /// The operations besides the current one, each with the buffer that it fills. The last is waited for next.
    transfers: Vec<(Transfer, Option<usize>)>,
    /// The buffer that the current one fills.
    fills: Option<usize>,
    buffers: Vec<Packed>,
    finish: Option<Finish>,
    /// Of a generalized request: whether the program has completed it.
    is_complete: Option<Arc<AtomicBool>>,
}

/// Dropping it gives the operation up.
pub struct Request {
    // These are dropped in this order.
    current: Option<Transfer>,
    extras: Option<Box<Extras>>,
    context: Option<Ref<Context>>,
    outcome: Result<Status>,
}

impl Request {
    #[inline(always)]
    pub fn ended(status: Status) -> Self {
        Self { current: None, extras: None, context: None, outcome: Ok(status) }
    }

    #[inline(always)]
    pub(crate) fn new(context: &Ref<Context>) -> Self {
        Self { context: Some(context.clone()), ..Self::ended(Status::EMPTY) }
    }

    /// One that the program itself completes.
    pub(crate) fn generalized(context: &Ref<Context>) -> (Self, Completer) {
        let (mut request, is_complete) = (Self::new(context), Arc::<AtomicBool>::default());
        request.extras().is_complete = Some(is_complete.clone());
        (request, Completer(is_complete, *context.job()))
    }

    fn extras(&mut self) -> &mut Extras {
        self.extras.get_or_insert_default()
    }

    /// Takes over memory for its operations. Returns its number among the request's buffers.
    pub(crate) fn keep(&mut self, packed: Packed) -> usize {
        self.extras().buffers.push(packed);
        self.extras().buffers.len() - 1
    }

    /// A buffer that it keeps, for one of its operations.
    pub(crate) fn lend(&mut self, buffer: usize, element: Element) -> RawBuffer {
        // SAFETY: it is kept, untouched, until all the operations have ended.
        unsafe { self.extras().buffers[buffer].lend(element) }
    }

    /// Likewise for a part of one.
    pub(crate) fn lend_part(&mut self, buffer: usize, offset: usize, len: usize) -> RawBuffer {
        // SAFETY: as above.
        unsafe { self.extras().buffers[buffer].lend_part(offset, len) }
    }

    /// Starts an operation, on buffers that are the program's or that it has lent. At the operation's end,
    /// the buffer that it `fills` is unpacked.
    #[inline(always)]
    pub(crate) fn start<B: Copy>(
        &mut self,
        kind: Kind,
        fills: Option<usize>,
        start: impl for<'a> FnOnce(&'a Context) -> Result<byway::Request<'a, B>>,
    ) -> Result {
        let started = start(self.context.as_ref().expect("it has a context"))?;
        // SAFETY: buffers that can be copied own no memory, and the operation is its context's.
        unsafe {
            let started = detach(started.without_buffer());
            self.adopt(kind, fills, started);
        }
        Ok(())
    }

    /// # Safety
    /// The operation is one of its context's, which it keeps for longer.
    #[inline(always)]
    pub(crate) unsafe fn adopt(
        &mut self,
        kind: Kind,
        fills: Option<usize>,
        request: byway::Request<()>,
    ) {
        // SAFETY: the caller's promise.
        let transfer = Transfer { request: unsafe { detach(request) }, kind };
        if self.current.is_some() {
            self.extras().transfers.push((transfer, fills));
        } else {
            self.current = Some(transfer);
            if fills.is_some() {
                self.extras().fills = fills;
            }
        }
    }

    /// What to do with its buffers once all of its operations have succeeded.
    pub(crate) fn then(
        mut self,
        finish: impl FnOnce(&mut [Packed]) -> Result + Send + 'static,
    ) -> Self {
        self.extras().finish = Some(Box::new(finish));
        self
    }

    /// Takes the result of the current operation, and waits for that if need be.
    #[inline(always)]
    fn advance(&mut self) {
        let (Some(Transfer { request, kind }), Some(context)) = (&mut self.current, &self.context)
        else {
            return;
        };
        let len = match (request.wait(), *kind) {
            (Ok(status), Kind::Receive) => {
                self.outcome = Ok(Status::of(context, status.peer, status.tag, status.len));
                status.len
            }
            (Ok(_), _) => usize::MAX,
            (Err(error), kind) => return self.fail(error, kind),
        };
        self.current = None;
        if self.extras.is_some() {
            self.advance_extras(len);
        }
    }

    fn advance_extras(&mut self, len: usize) {
        let extras = self.extras.as_mut().expect("the caller has looked");
        match extras.fills.map_or(Ok(()), |at| extras.buffers[at].unpack(len)) {
            Ok(()) => {
                let (transfer, fills) = extras.transfers.pop().unzip();
                (self.current, extras.fills) = (transfer, fills.flatten());
            }
            Err(error) => (self.extras, self.outcome) = (None, Err(error)),
        }
    }

    #[cold]
    fn fail(&mut self, error: byway::Error, kind: Kind) {
        self.current = None;
        self.outcome = match error.kind() {
            ErrorKind::BufferTooSmall if kind == Kind::Send && self.extras.is_some() => {
                return self.advance_extras(0);
            }
            ErrorKind::BufferTooSmall if kind == Kind::Send => return,
            ErrorKind::Cancelled if kind != Kind::Collective => {
                Ok(Status { is_cancelled: true, ..Status::EMPTY })
            }
            _ => Err(receive_error(self.context.as_ref().expect("it had an operation"), error)),
        };
        self.extras = None;
    }

    /// All of its operations have ended.
    #[inline(always)]
    fn conclude(&mut self) {
        if let Some(mut extras) = self.extras.take() {
            let finished =
                extras.finish.take().map_or(Ok(()), |finish| finish(&mut extras.buffers));
            self.outcome = finished.and(self.outcome.clone());
        }
    }

    #[inline(always)]
    fn awaited_completion(&self) -> Option<&Arc<AtomicBool>> {
        self.extras.as_ref()?.is_complete.as_ref().filter(|it| !it.load(Acquire))
    }

    /// Whether [`wait`](Self::wait) would return at once. With `poll`, it makes some progress first.
    #[inline]
    pub fn has_ended(&mut self, mut poll: bool) -> bool {
        while let (Some(Transfer { request, .. }), Some(context)) =
            (&mut self.current, &self.context)
        {
            let has_ended =
                |it| front::has_ended(context.job().world, it, std::mem::take(&mut poll));
            if !request.pending().is_none_or(has_ended) {
                return false;
            }
            self.advance();
        }
        self.awaited_completion().is_none() && {
            self.conclude();
            true
        }
    }

    /// Whether it is a plain message that ended as it began. This takes no lock.
    #[inline(always)]
    pub fn is_settled(&self) -> bool {
        self.extras.is_none() && self.current.as_ref().is_none_or(|it| it.request.is_settled())
    }

    /// The start of a wait: a moment's spin. Unless that ends a message, gives the means to cancel it meanwhile.
    #[inline(always)]
    pub fn begin_wait(&mut self) -> Option<Canceller> {
        let Transfer { request, kind } =
            self.current.as_mut().filter(|it| !it.request.is_settled())?;
        let pending = request.pending_after_spin().filter(|_| *kind != Kind::Collective)?;
        Some(Canceller(pending, *self.context.as_ref()?.job()))
    }

    /// Asking again gives the same answer.
    #[inline(always)]
    pub fn wait(&mut self) -> Result<Status> {
        while self.current.is_some() {
            self.advance();
        }
        if self.awaited_completion().is_some() {
            Self::wait_any(&mut [self])?;
        }
        self.conclude();
        self.outcome.clone()
    }

    /// Waits until one of them has ended.
    pub fn wait_any(requests: &mut [&mut Self]) -> Result {
        while !requests.iter_mut().any(|it| it.has_ended(false)) {
            let pending = |it: &mut &mut Self| it.current.as_mut()?.request.pending();
            let pending: Vec<_> = requests.iter_mut().filter_map(pending).collect();
            let flags: Vec<_> =
                requests.iter().filter_map(|it| it.extras.as_ref()?.is_complete.as_ref()).collect();
            let Some(context) = requests.iter().find_map(|it| it.context.as_ref()) else { break };
            let mut is_complete = || flags.iter().any(|it| it.load(Acquire));
            let enough = (!flags.is_empty()).then_some(&mut is_complete as _);
            let (world, timeout) = (context.job().world, front::timeout(context.job().world));
            if front::await_any(world, &pending, timeout, || true, enough).is_err() {
                return Err(Class::Other.because(format!("no request ended within {timeout:?}")));
            }
        }
        Ok(())
    }

    /// The means to cancel it, if it is a message that has not ended.
    pub fn canceller(&mut self) -> Option<Canceller> {
        let pending =
            self.current.as_mut().filter(|it| it.kind != Kind::Collective)?.request.pending()?;
        Some(Canceller(pending, *self.context.as_ref()?.job()))
    }

    /// Whether the program's memory gets its data only when the request is tested or waited for.
    pub(crate) fn needs_unpacking(&self) -> bool {
        self.extras.as_ref().is_some_and(|it| it.fills.is_some())
    }
}

/// Cancels a message that another thread may be waiting for.
#[derive(Clone, Copy)]
pub struct Canceller(Pending, Job);

impl Canceller {
    /// The request's status says whether it was in time.
    pub fn cancel(self) {
        self.0.cancel(self.1.world);
    }
}

/// Ends a generalized request.
#[derive(Clone)]
pub struct Completer(Arc<AtomicBool>, Job);

impl Completer {
    pub fn complete(&self) {
        self.0.store(true, Release);
        front::wake_all(self.1.world);
    }

    pub fn is_complete(&self) -> bool {
        self.0.load(Acquire)
    }
}
