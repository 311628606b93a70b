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

    pub(crate) fn is_in(&self, context: &Context) -> bool {
        std::ptr::eq(self.context, context)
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
        match self.0.iter().position(|copier| copier.is_in(context)) {
            Some(at) => Ok(self.0.swap_remove(at)),
            None => Copier::new(context),
        }
    }

    pub(crate) fn give_back(&mut self, copier: Copier) {
        debug_assert_eq!(copier.in_flight(), 0);
        self.0.push(copier);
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
