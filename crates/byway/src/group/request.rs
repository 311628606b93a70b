//! Operations that go on while their caller does something else.

pub(crate) mod front;

use std::mem::ManuallyDrop;
use std::time::Duration;

use slotmap::{Key, KeyData};

use super::Group;
use super::on_gpu::OnGpu;
use crate::buffer::BufferMut;
use byway_base::error::{Error, ErrorKind, Result};
use byway_engine::{Envelope, Status};
use byway_engine::{FastRequest, GiveUp, MessageId, OpId};

/// A send, a receive or a collective under way, which holds its buffer.
///
/// Dropping it cancels the operation. Leaking it leaks the buffer, and harms nothing else.
#[must_use = "dropping a request cancels it"]
pub struct Request<'w, B> {
    // Declared first, so that the operation has ended before the buffer is dropped.
    operation: Operation<'w>,
    buffer: B,
}

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u64)]
enum Stage {
    Noted,
    Posted,
    /// `handle` is the barrier, and the status holds the number in place of a tag.
    OnGpu,
    Ended,
}

/// How far an operation has got. It is plain words, not an enum with fields, because those are
/// built on the stack and then copied, which would double the cost of a small message.
pub(crate) struct Progress {
    stage: Stage,
    /// The fast path's request, or the operation's id.
    handle: u64,
    status: Status,
    error: Option<Error>,
}

impl Progress {
    #[inline(always)]
    fn new(stage: Stage, handle: u64, error: Option<Error>) -> Self {
        Self { stage, handle, status: Status::new(0, 0, 0, None), error }
    }

    #[inline(always)]
    pub(crate) fn noted(request: FastRequest) -> Self {
        Self::new(Stage::Noted, request.0 as u64, None)
    }

    #[inline(always)]
    pub(crate) fn posted(posted: Result<OpId>) -> Self {
        match posted {
            Ok(id) => Self::new(Stage::Posted, id.data().as_ffi(), None),
            Err(error) => Self::new(Stage::Ended, 0, Some(error)),
        }
    }

    #[inline(always)]
    pub(crate) fn ended(status: Status) -> Self {
        Self { stage: Stage::Ended, handle: 0, status, error: None }
    }

    /// A noted receive that has ended, or become an operation.
    #[inline(always)]
    fn ended_or_posted(group: &Group, outcome: Result<Status, OpId>) -> Self {
        outcome.map_or_else(|id| Self::posted(Ok(id)), |status| Self::ended(group.renumber(status)))
    }

    /// `len` is the output's.
    pub(crate) fn on_gpu(OnGpu(barrier, number): OnGpu, len: usize) -> Self {
        let status = Status::new(0, number, len, None);
        Self { stage: Stage::OnGpu, handle: barrier.data().as_ffi(), status, error: None }
    }

    /// The collective on a GPU, if this is one that has not been seen to end.
    fn pending_on_gpu(&mut self, group: &Group) -> Option<OnGpu> {
        self.check_lineage(group);
        (self.stage == Stage::OnGpu)
            .then(|| OnGpu(KeyData::from_ffi(self.handle).into(), self.status.tag))
    }

    /// Waits for the end. Asking again gives the same answer.
    #[inline(always)]
    pub(crate) fn wait(&mut self, group: &Group, timeout: Duration) -> Result<Status> {
        self.check_lineage(group);
        if self.stage == Stage::Noted {
            match group.shared().complete(FastRequest(self.handle as usize)) {
                Ok(status) => {
                    let status = group.renumber(status);
                    (self.stage, self.status) = (Stage::Ended, status);
                    return Ok(status);
                }
                Err(id) => (self.stage, self.handle) = (Stage::Posted, id.data().as_ffi()),
            }
        }
        if self.stage != Stage::Ended {
            let on_gpu = (self.stage == Stage::OnGpu).then_some((self.status.tag, self.status.len));
            match await_posted(group, KeyData::from_ffi(self.handle).into(), on_gpu, timeout) {
                Ok(status) => self.status = status,
                Err(error) => self.error = Some(error),
            }
            self.stage = Stage::Ended;
        }
        self.error.clone().map_or(Ok(self.status), Err)
    }

    /// In a forked child an operation has ended: only the parent's buffer is still in use.
    #[inline(always)]
    fn check_lineage(&mut self, group: &Group) {
        if self.stage != Stage::Ended && !group.shared().is_own() {
            (self.stage, self.error) = (Stage::Ended, Some(Error::forked()));
        }
    }

    /// The operation, unless it has ended.
    fn pending(&mut self, group: &Group) -> Option<OpId> {
        self.check_lineage(group);
        if self.stage == Stage::Noted {
            let outcome = group.shared().release(FastRequest(self.handle as usize));
            *self = Self::ended_or_posted(group, outcome);
        }
        (self.stage == Stage::Posted).then(|| KeyData::from_ffi(self.handle).into())
    }

    fn give_up(&mut self, group: &Group, why: GiveUp, timeout: Duration) -> Result<Status> {
        if let Some(id) = self.pending(group) {
            group.shared().lock().give_up(id, why);
        } else if let Some(under_way) = self.pending_on_gpu(group) {
            group.give_up_on_gpu(under_way, why);
        }
        self.wait(group, timeout)
    }
}

/// `on_gpu` is the number and the length of a collective there.
#[inline(never)]
fn await_posted(
    group: &Group,
    id: OpId,
    on_gpu: Option<(u64, usize)>,
    timeout: Duration,
) -> Result<Status> {
    let ended = match on_gpu {
        Some((number, len)) => group
            .await_on_gpu(OnGpu(id, number), timeout)
            .map(|it| Status::new(it.peer, it.tag, len, it.path)),
        None => group.shared().finish(group.shared().lock(), id, timeout),
    };
    ended.map(|status| group.renumber(status))
}

struct Operation<'w> {
    group: &'w Group,
    progress: Progress,
}

impl Drop for Operation<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        /// Nobody will ask how it ended, so there is no need to wait for the peer's answer.
        #[cold]
        fn abandon(group: &Group, stage: Stage, handle: u64, tag: u64) {
            let mut progress = Progress::new(stage, handle, None);
            progress.status.tag = tag;
            let _ = progress.give_up(group, GiveUp::Dropped, Duration::MAX);
        }
        if self.progress.stage != Stage::Ended {
            abandon(
                self.group,
                self.progress.stage,
                self.progress.handle,
                self.progress.status.tag,
            );
        }
    }
}

impl<'w, B> Request<'w, B> {
    #[inline(always)]
    pub(crate) fn new(group: &'w Group, progress: Progress, buffer: B) -> Self {
        Self { operation: Operation { group, progress }, buffer }
    }

    /// Waits for the operation to end, for at most the world's timeout. Asking again gives the
    /// same answer.
    #[inline(always)]
    pub fn wait(&mut self) -> Result<Status> {
        self.wait_timeout(self.operation.group.timeout())
    }

    /// Waits for the operation to end, and gives it up after `timeout`.
    ///
    /// A receive that is given up leaves its message queued. A send that is given up is received
    /// whole or not at all.
    #[inline(always)]
    pub fn wait_timeout(&mut self, timeout: Duration) -> Result<Status> {
        self.operation.progress.wait(self.operation.group, timeout)
    }

    /// Makes some progress, and returns the status if the operation has ended.
    pub fn test(&mut self) -> Result<Option<Status>> {
        if let Some(id) = self.operation.progress.pending(self.operation.group) {
            let shared = self.operation.group.shared();
            let mut engine = shared.lock();
            if !engine.has_ended(id) {
                shared.step(&mut engine);
            }
            if !engine.has_ended(id) {
                return Ok(None);
            }
        }
        if self.is_busy_on_gpu() {
            return Ok(None);
        }
        self.wait().map(Some)
    }

    /// Cancels the operation. Returns `None` if it was cancelled, and its status if it had
    /// completed: never both.
    ///
    /// A cancelled send is never received. To be sure of that it may have to hear from the peer,
    /// and waits for that as long as the world's timeout. A cancelled receive leaves its message
    /// queued, though it may have written some of it to the buffer.
    pub fn cancel(&mut self) -> Result<Option<Status>> {
        let Operation { group, progress } = &mut self.operation;
        match progress.give_up(group, GiveUp::Cancelled, group.timeout()) {
            Err(error) if error.kind() == ErrorKind::Cancelled => Ok(None),
            ended => ended.map(Some),
        }
    }

    /// Returns the buffer, first giving the operation up if it has not ended.
    #[inline]
    pub fn into_buffer(self) -> B {
        drop(self.operation);
        self.buffer
    }
}

/// A message that [`Group::claim`] has taken off the queue, so that no other receive can get it.
///
/// Dropping it puts the message back.
pub struct Claimed<'w> {
    hold: Hold<'w>,
    envelope: Envelope,
}

struct Hold<'w> {
    group: &'w Group,
    message: MessageId,
}

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        if self.group.shared().is_own() {
            self.group.shared().lock().release_claim(self.message);
        }
    }
}

impl<'w> Claimed<'w> {
    pub(crate) fn new(group: &'w Group, message: MessageId, envelope: Envelope) -> Self {
        Self { hold: Hold { group, message }, envelope }
    }

    /// The message's source, tag, header and shape.
    pub fn envelope(&self) -> &Envelope {
        &self.envelope
    }

    /// Receives the message, into one buffer for each part. After an error it is queued again.
    pub fn recv_parts<B: BufferMut>(self, parts: &mut [B]) -> Result<Status> {
        let (group, Envelope { source, tag, .. }) = (self.hold.group, self.envelope);
        // SAFETY: `parts` stays borrowed until the operation has ended, below.
        let transfer =
            unsafe { group.transfer(Some(source), Some(tag), parts.iter_mut().map(B::lend_mut)) }?;
        let mut engine = group.shared().lock();
        let id = engine.receive_claimed(ManuallyDrop::new(self.hold).message, transfer);
        group.shared().finish(engine, id, group.timeout()).map(|status| group.renumber(status))
    }
}
