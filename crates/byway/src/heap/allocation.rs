//! Allocating from the heap, and pinning a program's own memory.

use byway_base::thread::Locked;

use byway_sys::cuda::Pointer;

use byway_gpu::heap::{MOST_ALIGNMENT, RESERVED, driver_error};

use super::{Heap, agree, misuse};
use byway_base::error::{Error, ErrorKind, Result};

impl Heap {
    /// Allocates `len` bytes, which is not 0, at a multiple of a power of two. It is a collective, and
    /// completes what came before it. If there is no such place it fails on every rank, as a `Limit`.
    pub fn allocate(&self, len: usize, alignment: usize, zeroed: bool) -> Result<u64> {
        let (open, memory) = (self.opened()?, self.memory()?);
        let offset = (alignment <= MOST_ALIGNMENT)
            .then(|| open.space.locked().take(len, alignment))
            .flatten();
        offset.filter(|_| zeroed).map_or(Ok(()), |offset| memory.zero(offset, len))?;
        memory.quiet()?;
        self.agree_on([len, alignment])?;
        offset.map(|offset| memory.base() + offset as u64).ok_or_else(|| {
            let text = match MOST_ALIGNMENT {
                most if alignment > most => format!("the symmetric heap cannot align to {alignment} bytes, only to {most}"),
                _ => format!(
                    "the symmetric heap is exhausted: {len} bytes were asked for, and its largest free range is {} of {}",
                    open.space.locked().largest_gap(),
                    self.options.len
                ),
            };
            Error::new(ErrorKind::Limit, text)
        })
    }

    /// Frees an allocation. It is a collective, and completes what came before it.
    pub fn free(&self, address: u64) -> Result<()> {
        let (open, memory) = (self.opened()?, self.memory()?);
        let Some(offset) =
            memory.state().find(address, 1).filter(|&it| open.space.locked().give_back(it))
        else {
            let rank = self.rank();
            return Err(misuse(format!(
                "rank {rank} frees {address:#x}, which is no allocation of the symmetric heap"
            )));
        };
        memory.quiet()?;
        self.agree_on([offset - RESERVED, 0])
    }

    /// Pins pageable memory, so that streams and kernels can use it. Any other is left as it is.
    ///
    /// # Safety
    /// The range is writable, and stays mapped until it is [unpinned](Self::unpin) or the heap is dropped.
    pub unsafe fn pin(&self, start: u64, len: usize) -> Result<()> {
        let (open, context) = (self.opened()?, self.memory()?.context());
        if len > 0 && matches!(context.driver().classify(start), Ok(Pointer::Unknown)) {
            // SAFETY: the caller's promise.
            let pinned = unsafe { context.pin(start as *mut u8, len) }.map_err(driver_error)?;
            open.pinned.locked().insert(start, pinned);
        }
        Ok(())
    }

    /// Undoes a [`pin`](Self::pin), or for `None` all of them. That waits for every stream.
    pub fn unpin(&self, start: Option<u64>) {
        if let Some(open) = self.open.get() {
            let mut pinned = open.pinned.locked();
            pinned.retain(|&it, _| start.is_some_and(|start| start != it));
        }
    }

    /// Checks that all ranks make the same call: `[len, alignment]` to allocate, or `[offset, 0]` to free.
    fn agree_on(&self, call: [usize; 2]) -> Result<()> {
        agree(&self.all().group, call.map(|it| it as u64), |call| match call {
            [offset, 0] => format!("freeing what is at offset {offset}"),
            [len, alignment] => format!("{len} bytes aligned to {alignment}"),
        })
    }
}
