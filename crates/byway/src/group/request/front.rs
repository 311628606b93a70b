//! The steps that a request's blocking calls are made of, for a front that does its own waiting.

use std::mem::ManuallyDrop;
use std::time::Duration;

use slotmap::{Key, KeyData};

use super::{Claimed, Progress, Request, Stage};
use crate::buffer::sealed::Writable;
use crate::buffer::{BufferMut, Owned, RawBuffer};
use byway_base::error::{Error, Result};
use byway_engine::{FastRequest, GiveUp, OpId, Status};

use crate::group::Group;

#[doc(hidden)]
impl<'w, B> Request<'w, B> {
    /// The same operation under a type that is the same for all.
    ///
    /// # Safety
    /// Dropping the buffer must not end the life of its memory: it is made of `RawBuffer`s.
    #[inline(always)]
    pub unsafe fn without_buffer(self) -> Request<'w, ()> {
        Request { operation: self.operation, buffer: () }
    }

    /// The operation, unless [`wait`](Self::wait) is known to return at once. Of a collective on a GPU
    /// it is the part that waits for the other ranks to begin.
    #[inline]
    pub fn pending(&mut self) -> Option<Pending> {
        let (group, progress) = (self.operation.group, &mut self.operation.progress);
        progress
            .pending(group)
            .or_else(|| progress.pending_on_gpu(group).map(|it| it.0))
            .map(Pending)
    }

    /// Whether it is a collective on a GPU, of which [`wait`](Self::wait) has yet to see the end.
    #[inline]
    pub fn is_on_gpu(&self) -> bool {
        self.operation.progress.stage == Stage::OnGpu
    }

    /// Whether it is such a collective, and has not ended.
    pub fn is_busy_on_gpu(&mut self) -> bool {
        let (group, progress) = (self.operation.group, &mut self.operation.progress);
        progress.pending_on_gpu(group).is_some_and(|it| !group.has_ended_on_gpu(it))
    }

    /// Like [`pending`](Self::pending), for a caller that will wait. A receive may first spin briefly.
    #[inline]
    pub fn pending_after_spin(&mut self) -> Option<Pending> {
        let (group, progress) = (self.operation.group, &mut self.operation.progress);
        if progress.stage == Stage::Noted && group.shared().is_own() {
            let outcome = group.shared().complete(FastRequest(progress.handle as usize));
            *progress = Progress::ended_or_posted(group, outcome);
        } else if progress.stage == Stage::Posted && group.shared().is_own() {
            // It may have ended already, and the background thread must still keep out of the way.
            let _engine = group.shared().peek();
            group.shared().note_activity();
        }
        self.pending()
    }

    /// Whether it has ended and been looked at, or ended as it began. This takes no lock.
    #[inline]
    pub fn is_settled(&self) -> bool {
        self.operation.progress.stage == Stage::Ended
    }
}

impl<'w> Claimed<'w> {
    /// Starts a [`recv_parts`](Self::recv_parts).
    #[doc(hidden)]
    pub fn irecv_parts<B: BufferMut + Owned>(self, mut parts: Vec<B>) -> Request<'w, Vec<B>> {
        let (group, source, tag) = (self.hold.group, self.envelope.source, self.envelope.tag);
        // SAFETY: the request owns `parts`, whose bytes do not move, until the operation has ended.
        let transfer =
            unsafe { group.transfer(Some(source), Some(tag), parts.iter_mut().map(B::lend_mut)) };
        let posted = transfer.map(|transfer| {
            group.shared().lock().receive_claimed(ManuallyDrop::new(self.hold).message, transfer)
        });
        Request::new(group, Progress::posted(posted), parts)
    }
}

/// A receive under way, as two words. It must [end](try_end) or be [resumed](resume).
pub struct Begun(Stage, u64);

/// Starts a receive of host memory by the fast path. `None` if that does not take it.
///
/// # Safety
/// The buffer stays lent until the receive has ended.
#[inline(always)]
pub unsafe fn begin_receive(
    group: &Group,
    mut into: RawBuffer,
    source: usize,
    tag: Option<u64>,
) -> Option<Begun> {
    // SAFETY: the caller's promise.
    let receive = unsafe { group.fast_receive(&into.lend_mut(), Some(source), tag) }?;
    Some(match group.shared().start_receive(receive) {
        Ok(noted) => Begun(Stage::Noted, noted.0 as u64),
        Err(id) => Begun(Stage::Posted, id.data().as_ffi()),
    })
}

/// Ends it, if its message comes at once. It is then not to be used again.
#[inline(always)]
pub fn try_end(group: &Group, begun: &mut Begun) -> Option<Status> {
    if begun.0 != Stage::Noted || !group.shared().is_own() {
        return None;
    }
    let ended = group.shared().complete(FastRequest(begun.1 as usize));
    *begun = ended
        .map_or_else(|id| Begun(Stage::Posted, id.data().as_ffi()), |_| Begun(Stage::Ended, 0));
    ended.ok().map(|status| group.renumber(status))
}

/// The request for one that has begun in this group.
pub fn resume(group: &Group, Begun(stage, handle): Begun) -> Request<'_, ()> {
    Request::new(group, Progress::new(stage, handle, None), ())
}

/// A [`claim`](Group::claim) under way. It has a receive's place in the order of matching.
///
/// Dropping it cancels it, and puts back a message that it has claimed.
pub struct Claim<'w> {
    group: &'w Group,
    id: OpId,
}

impl<'w> Claim<'w> {
    /// Starts it.
    pub fn start(group: &'w Group, source: Option<usize>, tag: Option<u64>) -> Result<Self> {
        // SAFETY: there is no buffer.
        let transfer = unsafe { group.transfer(source, tag, std::iter::empty()) }?;
        let mut engine = group.shared().lock();
        group.shared().note_activity();
        Ok(Self { group, id: engine.post_claim(transfer) })
    }

    /// The operation.
    pub fn pending(&self) -> Pending {
        Pending(self.id)
    }

    /// The message. If none has come yet, it is cancelled.
    pub fn finish(self) -> Result<Claimed<'w>> {
        ManuallyDrop::new(self).take()
    }

    fn take(&self) -> Result<Claimed<'w>> {
        if !self.group.shared().is_own() {
            return Err(Error::forked());
        }
        let mut engine = self.group.shared().lock();
        // With no buffer there is nothing to fence, so it ends here.
        if !engine.has_ended(self.id) {
            engine.give_up(self.id, GiveUp::Cancelled);
        }
        let (message, envelope) = engine.take_claim(self.id)?;
        Ok(Claimed::new(self.group, message, self.group.readdress(envelope)))
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        let _ = self.take();
    }
}

/// Names an operation without borrowing its request, so that one thread can wait for it while
/// another cancels it. It means something to the groups of its own world only, and once the
/// operation is forgotten it counts as ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Pending(OpId);

impl Pending {
    /// It is never 0.
    pub fn bits(self) -> u64 {
        self.0.data().as_ffi()
    }

    /// The reverse of [`bits`](Self::bits).
    pub fn from_bits(bits: u64) -> Self {
        Self(KeyData::from_ffi(bits).into())
    }

    pub(crate) fn id(self) -> OpId {
        self.0
    }

    /// Begins to cancel it. It may yet succeed.
    pub fn cancel(self, group: &Group) {
        self.give_up(group, GiveUp::Cancelled);
    }

    /// Begins to give it up as dropping its request would, without waiting to hear from the peer.
    pub fn abandon(self, group: &Group) {
        self.give_up(group, GiveUp::Dropped);
    }

    /// Begins to give it up, as one that has timed out `after` so long. It may yet succeed.
    pub fn expire(self, group: &Group, after: Duration) {
        self.give_up(group, GiveUp::TimedOut(after));
    }

    fn give_up(self, group: &Group, why: GiveUp) {
        if group.shared().is_own() {
            let mut engine = group.shared().lock();
            if !engine.is_over(self.0) {
                engine.give_up(self.0, why);
            }
        }
    }
}
