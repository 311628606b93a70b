//! Operations that go on while their caller does something else.

use std::mem::ManuallyDrop;
use std::time::Duration;

use crate::buffer::BufferMut;
use crate::engine::{MessageId, OpId, Patience};
use crate::error::{ErrorKind, Result};
use crate::message::{Envelope, Status};
use crate::world::World;

/// A send or a receive under way, which holds its buffer.
///
/// Dropping it cancels the operation. Leaking it leaks the buffer, and harms nothing else.
#[must_use = "dropping a request cancels it"]
pub struct Request<'w, B> {
    // Declared first, so that the operation has ended before the buffer is dropped.
    operation: Operation<'w>,
    buffer: B,
}

/// An operation that has been posted, or has ended.
pub(crate) enum Progress {
    Pending(OpId),
    Ended(Result<Status>),
}

struct Operation<'w> {
    world: &'w World,
    progress: Progress,
}

impl Operation<'_> {
    #[inline]
    fn end(
        &mut self,
        how: impl FnOnce(&World, OpId) -> Option<Result<Status>>,
    ) -> Option<Result<Status>> {
        if let Progress::Pending(id) = self.progress {
            self.progress = Progress::Ended(how(self.world, id)?);
        }
        match &self.progress {
            Progress::Ended(result) => Some(result.clone()),
            Progress::Pending(_) => None,
        }
    }

    #[inline]
    fn wait(&mut self, give_up: Option<Patience>, timeout: Duration) -> Result<Status> {
        let ended = self.end(|world, id| {
            let mut engine = world.shared().lock();
            give_up.inspect(|&why| engine.give_up(id, why));
            Some(world.shared().finish(engine, id, timeout))
        });
        ended.expect("a wait ends its operation")
    }
}

impl Drop for Operation<'_> {
    #[inline]
    fn drop(&mut self) {
        if matches!(self.progress, Progress::Pending(_)) {
            // Nobody will ask how it ended, so there is no need to wait for the peer's answer.
            let _ = self.wait(Some(Patience::TimedOut(Duration::ZERO)), Duration::MAX);
        }
    }
}

impl<'w, B> Request<'w, B> {
    #[inline]
    pub(crate) fn new(world: &'w World, progress: Progress, buffer: B) -> Self {
        Self { operation: Operation { world, progress }, buffer }
    }

    /// Waits for the operation to end, for at most the world's timeout. Asking again gives the
    /// same answer.
    #[inline]
    pub fn wait(&mut self) -> Result<Status> {
        self.wait_timeout(self.operation.world.timeout())
    }

    /// Waits for the operation to end, and gives it up after `timeout`.
    ///
    /// A receive that is given up leaves its message queued. A send that is given up is received
    /// whole or not at all.
    #[inline]
    pub fn wait_timeout(&mut self, timeout: Duration) -> Result<Status> {
        self.operation.wait(None, timeout)
    }

    /// Makes some progress, and returns the status if the operation has ended.
    pub fn test(&mut self) -> Result<Option<Status>> {
        let ended = self.operation.end(|world, id| {
            let mut engine = world.shared().lock();
            engine.take_result(id).or_else(|| {
                world.shared().step(&mut engine);
                engine.take_result(id)
            })
        });
        ended.transpose()
    }

    /// Cancels the operation. Returns `None` if it was cancelled, and its status if it had
    /// completed: never both.
    ///
    /// A cancelled send is never received. To be sure of that it may have to hear from the peer,
    /// and waits for that as long as the world's timeout. A cancelled receive leaves its message
    /// queued, though it may have written some of it to the buffer.
    pub fn cancel(&mut self) -> Result<Option<Status>> {
        match self.operation.wait(Some(Patience::Cancelled), self.operation.world.timeout()) {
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

/// A message that [`World::claim`] has taken off the queue, so that no other receive can get it.
///
/// Dropping it puts the message back.
pub struct Claimed<'w> {
    hold: Hold<'w>,
    envelope: Envelope,
}

struct Hold<'w> {
    world: &'w World,
    message: MessageId,
}

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        self.world.shared().lock().release_claim(self.message);
    }
}

impl<'w> Claimed<'w> {
    pub(crate) fn new(world: &'w World, message: MessageId, envelope: Envelope) -> Self {
        Self { hold: Hold { world, message }, envelope }
    }

    /// The message's source, tag, header and shape.
    pub fn envelope(&self) -> &Envelope {
        &self.envelope
    }

    /// Receives the message, into one buffer for each part. After an error it is queued again.
    pub fn recv_parts<B: BufferMut>(self, parts: &mut [B]) -> Result<Status> {
        let (world, Envelope { source, tag, .. }) = (self.hold.world, self.envelope);
        // SAFETY: `parts` stays borrowed until the operation has ended, below.
        let transfer =
            unsafe { world.transfer(Some(source), Some(tag), parts.iter_mut().map(B::lend_mut)) }?;
        let mut engine = world.shared().lock();
        let id = engine.receive_claimed(ManuallyDrop::new(self.hold).message, transfer);
        world.shared().finish(engine, id, world.timeout())
    }
}
