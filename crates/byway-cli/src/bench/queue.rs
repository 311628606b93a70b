//! A rank's CUDA stream, on which it queues collectives and, if asked to, kernels of its own.

use std::ffi::CStr;

use byway::{Collective, RawBuffer, World};
use byway_sys::cuda::{Context, Function, Stream};

use crate::Result;

const IDLE: &CStr = c".version 7.0
.target sm_70
.address_size 64
.visible .entry bench_idle(.param .align 8 .b8 unused[8]) { ret; }";

pub struct Queue {
    stream: Stream,
    kernel: Option<Function>,
}

impl Queue {
    /// Loading a kernel waits for every stream of the process, so none may be waiting for this rank.
    pub fn new(context: &'static Context, with_kernel: bool) -> Result<Self> {
        let kernel = with_kernel.then(|| context.module(IDLE)?.function(c"bench_idle"));
        Ok(Self { stream: context.stream()?, kernel: kernel.transpose()? })
    }

    /// With no input, the call is in place.
    ///
    /// # Safety
    /// The buffers must stay lent until [`finish`](Self::finish) has returned.
    pub unsafe fn push(
        &self,
        world: &World,
        collective: Collective,
        input: Option<RawBuffer>,
        output: RawBuffer,
    ) -> Result<()> {
        if let Some(kernel) = self.kernel {
            // SAFETY: it is of this context, takes 8 bytes and touches nothing.
            unsafe { self.stream.launch(kernel, [1, 32], &0u64) }?;
        }
        // SAFETY: the stream is live, and the caller vouches for the buffers.
        let on = unsafe { world.on_stream(self.stream.raw()) };
        Ok(match input {
            Some(input) => on.run(collective, input, output),
            None => on.run_in_place(collective, output),
        }?)
    }

    /// Waits for all that has been queued.
    pub fn finish(&self, world: &World) -> Result<()> {
        self.stream.synchronize()?;
        Ok(world.check()?)
    }
}
