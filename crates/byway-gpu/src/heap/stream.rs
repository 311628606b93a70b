//! Puts, gets, atomics and waits on a program's stream.

use std::mem::ManuallyDrop;

use byway_sys::cuda::{MemoryOp, Stream};

use super::access::Word;
use super::memory::{Memory, driver_error};
use crate::kernels::heap_layout::{Atomic, Atomics};
use crate::kernels::{HeapOp, HeapOpKind};
use byway_base::error::Result;
use byway_transport::gpu;

/// A program's stream, which is of the heap's context.
pub struct OnStream<'h> {
    memory: &'h Memory,
    stream: ManuallyDrop<Stream>,
}

impl Memory {
    /// The calls on one stream.
    ///
    /// # Safety
    /// `stream` is a live `CUstream`, or a default one.
    pub unsafe fn on_stream(&self, stream: usize) -> Result<OnStream<'_>> {
        // SAFETY: the caller's promise. A default stream of a thread with no context gives an error.
        match unsafe { self.context.driver().context_of_stream(stream) } {
            Ok(context) => self.check_context(context)?,
            Err(error) if stream > 2 => return Err(driver_error(error)),
            Err(_) => {}
        }
        // SAFETY: it is of this context.
        Ok(OnStream { memory: self, stream: unsafe { self.context.borrow_stream(stream) } })
    }
}

impl OnStream<'_> {
    pub fn memory(&self) -> &Memory {
        self.memory
    }

    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    /// Like [`Memory::transfer`].
    ///
    /// # Safety
    /// `local` is lent until the stream has passed it.
    pub unsafe fn transfer(
        &self,
        puts: bool,
        remote: u64,
        local: u64,
        len: usize,
        rank: i32,
    ) -> Result<()> {
        let memory = self.memory;
        let Some(place) = memory.check_transfer(remote, local, len, rank)? else { return Ok(()) };
        let is_on_gpu = match memory.state.find(local, len) {
            Some(_) => memory.own_view().is_none(),
            None => gpu::context_for(local, len)?.is_some(),
        };
        // A copy within host memory would make the caller wait for the stream.
        let by_kernel = !is_on_gpu && memory.own_view().is_some();
        // SAFETY: the caller's promise, and the GPU reaches it.
        unsafe { memory.enqueue(&self.stream, [puts, by_kernel], place, local, len) }
    }

    /// `stored` is the word's new value, if the operation does no more than store that.
    fn send(&self, word: Word, operation: HeapOp, stored: Option<u64>) -> Result<()> {
        let (offset, rank) = self.memory.locate(word)?;
        // A write needs no room on the GPU, which a kernel that waits for it may have filled.
        let write = |bits| match (self.memory.peers[rank] + offset as u64, word.width) {
            (address, 8) => Some(MemoryOp::write(address, bits)),
            (address, 4) => Some(MemoryOp::write_half(address, bits as u32)),
            _ => None,
        };
        if let Some(write) = stored.filter(|_| self.memory.own_view().is_none()).and_then(write)
            && self.stream.capture().map_err(driver_error)?.is_none()
        {
            // SAFETY: the word is the heap's, which is freed only after every stream has finished.
            return unsafe { self.stream.operate(&mut [write]) }.map_err(driver_error);
        }
        // SAFETY: it has no local bytes.
        unsafe { self.memory.send(&self.stream, operation) }
    }

    /// Like [`Memory::store`].
    pub fn store(&self, word: Word, bits: u64) -> Result<()> {
        self.send(word, word.operation(HeapOpKind::PutWord, 0, [bits, 0]), Some(bits))
    }

    /// Like [`Memory::atomic`], without a result.
    pub fn atomic(&self, op: Atomic, word: Word, operands: [u64; 2]) -> Result<()> {
        let stores = op == Atomic::Swap && self.memory.state.atomics == Atomics::Native;
        self.send(
            word,
            word.operation(HeapOpKind::Atomic, op as u32, operands),
            stores.then_some(operands[0]),
        )
    }

    /// Waits until each of `count` words from `first` on, which is this rank's, compares with `value` as
    /// `heap.cu` reads `comparison`. `skipped` is 0, or has a 32-bit word for each, which is 0 if it counts.
    ///
    /// # Safety
    /// `skipped` is lent until the stream has passed it.
    pub unsafe fn wait(
        &self,
        first: Word,
        count: usize,
        skipped: u64,
        comparison: u32,
        value: u64,
    ) -> Result<()> {
        let len = count.saturating_mul(first.width);
        self.memory.state.locate(first.address, len, first.width, first.rank)?;
        if skipped != 0 && count > 0 {
            gpu::context_for(skipped, 4 * count)?;
        }
        let operation = first.operation(HeapOpKind::Wait, comparison, [value, 0]);
        // SAFETY: the caller's promise, and the GPU reaches it.
        unsafe {
            self.memory
                .send(&self.stream, HeapOp { local: skipped, count: count as u64, ..operation })
        }
    }

    /// The stream goes on when all that it and finished kernels have begun has landed.
    pub fn quiet(&self) -> Result<()> {
        if self.memory.state.has_unmapped == 0 {
            return Ok(());
        }
        // SAFETY: it has no local bytes.
        unsafe {
            self.memory.send(&self.stream, HeapOp { kind: HeapOpKind::Quiet, ..HeapOp::default() })
        }
    }
}
