//! The random pattern of a proof, and the memory that holds it.

use byway_proto::route::{Fault, Verdict};
use byway_sys::cuda::{Context, GpuMemory};

use crate::paths::{Deferred, Janitor};
use crate::region::Region;
use crate::{gpu, memory};

pub(crate) fn pattern(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// Checks what arrived against the pattern that was sent.
pub(crate) fn compare(seed: u64, arrived: &[u8]) -> Result<(), Fault> {
    const PIECE: usize = 4096;
    let (mut rng, mut sent, mut count, mut first) =
        (fastrand::Rng::with_seed(seed), [0; PIECE], 0, None);
    for (index, piece) in arrived.chunks(PIECE).enumerate() {
        let sent = &mut sent[..piece.len()];
        rng.fill(sent);
        if sent != piece {
            let wrong = || (0..piece.len()).filter(|&at| sent[at] != piece[at]);
            first = first.or(wrong().next().map(|at| index * PIECE + at));
            count += wrong().count();
        }
    }
    let Some(first) = first else { return Ok(()) };
    let evidence =
        format!("{count} of {} bytes arrived changed, the first at offset {first}", arrived.len());
    Err(Fault::new(Verdict::Corrupted, evidence))
}

/// A buffer of byway's own that stands for a user's.
pub(super) enum Specimen {
    /// With a context, host memory that the driver copies in place of GPU memory.
    Host(Vec<u8>, Option<&'static Context>),
    Gpu(Deferred<GpuMemory>, &'static Context),
}

impl Specimen {
    /// Host memory without a context, else GPU memory.
    pub(super) fn new(
        context: Option<&'static Context>,
        len: usize,
        janitor: &Janitor,
    ) -> Result<Self, Fault> {
        let Some(context) = context else { return Ok(Self::Host(memory::zeroed(len)?, None)) };
        match context.alloc(len) {
            Ok(memory) => Ok(Self::Gpu(janitor.adopt(memory), context)),
            Err(error) => Err(Fault { verdict: Verdict::NotTestable, ..gpu::fault(error) }),
        }
    }

    pub(super) fn fill(&mut self, seed: u64, len: usize) -> Result<(), Fault> {
        match self {
            Self::Host(bytes, _) => fastrand::Rng::with_seed(seed).fill(&mut bytes[..len]),
            Self::Gpu(memory, _) => memory.write(0, &pattern(seed, len)).map_err(gpu::fault)?,
        }
        Ok(())
    }

    pub(super) fn check(&self, seed: u64, len: usize) -> Result<(), Fault> {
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
    /// The specimen must be left alone until the region has been fenced.
    pub(super) unsafe fn lend(&mut self, len: usize) -> Region {
        let (address, capacity, context) = match self {
            Self::Host(bytes, context) => (bytes.as_mut_ptr() as u64, bytes.len(), *context),
            Self::Gpu(memory, context) => (memory.address(), memory.len(), Some(*context)),
        };
        // SAFETY: the range is this specimen's, and the caller leaves it alone.
        unsafe { Region::new(address, capacity, context) }.part(0, len)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_changed_byte_is_found() {
        let mut bytes = pattern(1, 5000);
        assert_eq!(compare(1, &bytes), Ok(()));
        bytes[4321] ^= 4;
        assert_eq!(
            compare(1, &bytes).unwrap_err().evidence,
            "1 of 5000 bytes arrived changed, the first at offset 4321"
        );
    }
}
