//! The memory that a proof sends from and receives into.

use byway_base::alloc::{Pages, zeroed_pages};
use byway_proto::route::{Fault, Verdict};
use byway_sys::cuda::{Context, GpuMemory};

use super::pattern::{compare, pattern};
use crate::gpu;
use crate::memory::{Deferred, Region};

/// A buffer of byway's own that stands for a user's.
pub(crate) enum ProofBuffer {
    /// With a context, host memory that the driver copies in place of GPU memory.
    Host(Pages, Option<&'static Context>),
    Gpu(Deferred<GpuMemory>, &'static Context),
}

impl ProofBuffer {
    /// Host memory without a context, else GPU memory.
    pub(crate) fn new(context: Option<&'static Context>, len: usize) -> Result<Self, Fault> {
        let Some(context) = context else { return Ok(Self::Host(zeroed_pages(len)?, None)) };
        match context.alloc(len) {
            Ok(memory) => Ok(Self::Gpu(Deferred::new(memory), context)),
            Err(error) => Err(Fault { verdict: Verdict::NotTestable, ..gpu::fault(error) }),
        }
    }

    pub(crate) fn fill(&mut self, seed: u64, len: usize) -> Result<(), Fault> {
        match self {
            Self::Host(bytes, _) => fastrand::Rng::with_seed(seed).fill(&mut bytes[..len]),
            Self::Gpu(memory, _) => memory.write(0, &pattern(seed, len)).map_err(gpu::fault)?,
        }
        Ok(())
    }

    pub(crate) fn check(&self, seed: u64, len: usize) -> Result<(), Fault> {
        match self {
            Self::Host(bytes, _) => compare(seed, &bytes[..len]),
            Self::Gpu(memory, _) => {
                let mut bytes = vec![0; len];
                memory.read(0, &mut bytes).map_err(gpu::fault)?;
                compare(seed, &bytes)
            }
        }
    }

    /// Its first `len` bytes.
    ///
    /// # Safety
    /// The buffer must be left alone until the region has been fenced.
    pub(crate) unsafe fn lend(&mut self, len: usize) -> Region {
        let (address, capacity, context) = match self {
            Self::Host(bytes, context) => (bytes.as_mut_ptr() as u64, bytes.len(), *context),
            Self::Gpu(memory, context) => (memory.address(), memory.len(), Some(*context)),
        };
        // SAFETY: the range is this buffer's, and the caller leaves it alone.
        unsafe { Region::new(address, capacity, context) }.part(0, len)
    }
}
