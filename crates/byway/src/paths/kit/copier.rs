//! Copies on a CUDA stream that are polled, never waited for.

use std::collections::VecDeque;

use byway_proto::route::{Fault, Verdict};
use byway_sys::cuda::{self, Context, Event, Stream};

use crate::gpu;
use crate::paths::Scope;
use crate::region::Region;

/// A stream of byway's own, and the copies on it that have yet to be seen finished.
pub(crate) struct Copier {
    context: &'static Context,
    stream: Stream,
    pending: VecDeque<Event>,
    spare: Vec<Event>,
}

impl Copier {
    pub(crate) fn new(context: &'static Context) -> cuda::Result<Self> {
        Ok(Self { context, stream: context.stream()?, pending: VecDeque::new(), spare: Vec::new() })
    }

    /// Enqueues a copy between regions of one length. After an error it is not in flight.
    pub(crate) fn copy(&mut self, to: Region, from: Region) -> cuda::Result<()> {
        assert_eq!(to.len(), from.len());
        let event = self.spare.pop().map_or_else(|| self.context.event(), Ok)?;
        // SAFETY: both regions are valid until fenced, and a fence waits for this copy.
        unsafe { self.stream.copy(to.address(), from.address(), to.len()) }?;
        self.stream.record(&event).inspect_err(|_| _ = self.stream.synchronize())?;
        self.pending.push_back(event);
        Ok(())
    }

    /// How the oldest copy ended, if it has.
    pub(crate) fn finished(&mut self) -> Option<cuda::Result<()>> {
        let ended = match self.pending.front()?.is_done() {
            Ok(false) => return None,
            Ok(true) => Ok(()),
            // Most likely the context is dead, and this returns at once.
            Err(error) => self.stream.synchronize().and(Err(error)),
        };
        self.spare.extend(self.pending.pop_front());
        Some(ended)
    }

    pub(crate) fn in_flight(&self) -> usize {
        self.pending.len()
    }

    /// Gives up on copies that never end. From here on the process leaks GPU memory rather than
    /// free it, since a free would wait for them.
    pub(crate) fn abandon(self) {
        self.context.wedge();
    }
}

/// Idle copiers, by context.
#[derive(Default)]
pub(crate) struct Copiers(Vec<Copier>);

impl Copiers {
    pub(crate) fn take(&mut self, context: &'static Context) -> cuda::Result<Copier> {
        match self.0.iter().position(|copier| std::ptr::eq(copier.context, context)) {
            Some(at) => Ok(self.0.swap_remove(at)),
            None => Copier::new(context),
        }
    }

    pub(crate) fn give_back(&mut self, copier: Copier) {
        debug_assert_eq!(copier.in_flight(), 0);
        self.0.push(copier);
    }

    /// Copies a small message that has already arrived into its buffer, and waits for it.
    pub(crate) fn deliver(&mut self, to: Region, bytes: &[u8]) -> cuda::Result<()> {
        let mut to = to.part(0, bytes.len());
        let Some(context) = to.gpu().filter(|_| !bytes.is_empty()) else {
            if !bytes.is_empty() {
                to.bytes_mut().copy_from_slice(bytes);
            }
            return Ok(());
        };
        assert_eq!(to.len(), bytes.len());
        let copier = self.take(context)?;
        // SAFETY: both ranges are valid, and the copy is over when this returns.
        let enqueued =
            unsafe { copier.stream.copy(to.address(), bytes.as_ptr() as u64, bytes.len()) };
        let ended = enqueued.and_then(|()| copier.stream.synchronize());
        self.give_back(copier);
        ended
    }
}

/// What a driver error during a move says about the path.
pub(crate) fn failure(error: cuda::Error) -> (Scope, Fault) {
    let scope = match error.code {
        gpu::INVALID_VALUE | gpu::OUT_OF_MEMORY | gpu::INVALID_HANDLE | gpu::ALREADY_MAPPED => {
            Scope::Buffer
        }
        _ => Scope::Path,
    };
    (scope, gpu::fault(error))
}

/// The failure of every move that would use what an abandoned copy may still write.
pub(crate) fn stuck() -> (Scope, Fault) {
    (Scope::Path, Fault::new(Verdict::TimedOut, "an earlier GPU copy never finished"))
}
