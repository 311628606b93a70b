//! Puts, gets, atomics and waits that the host makes at once.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::thread::Thread;
use std::time::Duration;

use byway_sys::cuda::Stream;

use byway_base::thread::Locked;
use byway_base::wait;

use super::fault::misuse;
use super::memory::{Memory, driver_error};
use super::ring::{Command, Slot};
use super::wire;
use crate::kernels::heap_layout::{Atomic, IN_PAYLOAD, RESULT, Request};
use crate::kernels::{HeapOp, HeapOpKind};
use byway_base::clock::Instant;
use byway_base::error::Result;
use byway_transport::gpu;

/// A word on some rank's heap.
#[derive(Clone, Copy)]
pub struct Word {
    /// That of the same word on this rank's heap.
    pub address: u64,
    /// 1, 2, 4 or 8 bytes, and for an atomic 4 or 8.
    pub width: usize,
    /// Whose heap.
    pub rank: i32,
}

impl Memory {
    /// Polls for an answer, for as long as a wait may last.
    pub(super) fn wait<T>(&self, mut ask: impl FnMut() -> Option<T>) -> Result<T> {
        let (began, mut answer) = (Instant::now(), None);
        wait::until(Duration::MAX, || {
            answer = ask();
            answer.is_some() || began.elapsed() > self.longest_wait()
        });
        answer.ok_or_else(|| self.late("a call"))
    }

    /// Gives the proxy a command. `fill` has the slot first, and `read` has it after an answer.
    fn submit(
        &self,
        command: Command,
        fill: impl FnOnce(Slot),
        read: impl FnOnce(Slot),
    ) -> Result<u64> {
        let slot = self.hosts_ring.slot(self.hosts_tickets.fetch_add(1, Relaxed));
        self.wait(|| slot.is_free().then_some(()))?;
        fill(slot);
        slot.post(command);
        self.proxy.get().into_iter().for_each(Thread::unpark);
        if !command.waits {
            // Until the proxy has it, what a stream or a kernel does next could overtake it.
            return self.wait(|| slot.has_been_left().then_some(0));
        }
        let answer = self.wait(|| slot.answered())?;
        read(slot);
        slot.leave();
        Ok(answer)
    }

    fn put_by_proxy(&self, (offset, rank): (usize, usize), bytes: &[u8]) -> Result<()> {
        let step = self.hosts_ring.payload_len;
        bytes.chunks(step).zip((offset..).step_by(step)).try_for_each(|(part, offset)| {
            let fill = |slot: Slot| slot.payload().0.write(slot.payload().1, part);
            let command = Command::new(Request::Put, (offset, rank), part.len(), IN_PAYLOAD);
            self.submit(Command { waits: false, ..command }, fill, |_| ()).map(drop)
        })
    }

    fn get_by_proxy(&self, (offset, rank): (usize, usize), into: &mut [u8]) -> Result<()> {
        let step = self.hosts_ring.payload_len;
        into.chunks_mut(step).zip((offset..).step_by(step)).try_for_each(|(part, offset)| {
            let command = Command::new(Request::Get, (offset, rank), part.len(), IN_PAYLOAD);
            let read = |slot: Slot| slot.payload().0.read(slot.payload().1, part);
            self.submit(command, |_| (), read).map(drop)
        })
    }

    /// Returns when all that the host's calls and finished kernels have begun has landed.
    pub fn quiet(&self) -> Result<()> {
        std::sync::atomic::fence(SeqCst);
        if self.state.has_unmapped == 0 {
            return Ok(());
        }
        let command = Command::new(Request::Quiet, (0, 0), 0, self.kernels_ring.horizon());
        self.submit(command, |_| (), |_| ()).map(drop)
    }

    pub(super) fn locate(&self, Word { address, width, rank }: Word) -> Result<(usize, usize)> {
        self.state.locate(address, width, width, rank)
    }

    /// # Safety
    /// The stream is of the heap's context, and can use the operation's local bytes until it has run it.
    pub(super) unsafe fn send(&self, stream: &Stream, operation: HeapOp) -> Result<()> {
        // SAFETY: the heap is freed only after every stream has finished.
        unsafe { self.kernel.launch(stream, self.state, operation) }.map_err(driver_error)
    }

    /// The heap's kernels would fault on another GPU's memory.
    fn check_own_gpu(&self, local: u64) -> Result<()> {
        let (rank, own) = (self.rank(), self.context.ordinal());
        match gpu::allocation_at(self.context.driver(), local).map(|it| it.ordinal) {
            Some(other) if other != own => Err(misuse(format!(
                "a call on rank {rank} gave a buffer on GPU {other}, but its symmetric heap is for GPU {own}"
            ))),
            _ => Ok(()),
        }
    }

    /// # Safety
    /// As for `send`. Unless a kernel is to move them, the local bytes may be any that the driver can copy.
    pub(super) unsafe fn enqueue(
        &self,
        stream: &Stream,
        [puts, by_kernel]: [bool; 2],
        (offset, rank): (usize, usize),
        local: u64,
        len: usize,
    ) -> Result<()> {
        if by_kernel || self.peers[rank] == 0 {
            self.check_own_gpu(local)?;
            let kind = if puts { HeapOpKind::MoveOut } else { HeapOpKind::MoveIn };
            let (remote, count) = (self.state.base + offset as u64, len as u64);
            let operation =
                HeapOp { kind, rank: rank as u32, remote, local, count, ..HeapOp::default() };
            // SAFETY: the caller's promise.
            return unsafe { self.send(stream, operation) };
        }
        let remote = self.peers[rank] + offset as u64;
        let (to, from) = if puts { (remote, local) } else { (local, remote) };
        // SAFETY: the one range has been located, and the caller vouches for the other.
        unsafe { stream.copy(to, from, len) }.map_err(driver_error)
    }

    /// # Safety
    /// As for [`transfer`](Self::transfer).
    unsafe fn move_bytes(
        &self,
        puts: bool,
        place: (usize, usize),
        local: u64,
        len: usize,
    ) -> Result<()> {
        let is_mapped = self.peers[place.1] != 0;
        if is_mapped || gpu::allocation_at(self.context.driver(), local).is_some() {
            // SAFETY: the caller's promise, which lasts past the wait.
            unsafe { self.enqueue(&self.stream, [puts, false], place, local, len) }?;
            self.stream.synchronize().map_err(driver_error)?;
            // What the host's queue gets next must not overtake it.
            return if puts && !is_mapped { self.quiet() } else { Ok(()) };
        }
        let request = if puts { Request::Put } else { Request::Get };
        match self.state.find(local, len) {
            Some(offset) => self
                .submit(Command::new(request, place, len, offset as u64), |_| (), |_| ())
                .map(drop),
            None if puts => {
                // SAFETY: it is host memory, and the caller vouches for it.
                self.put_by_proxy(place, unsafe { std::slice::from_raw_parts(local as _, len) })
            }
            None => {
                // SAFETY: as above.
                self.get_by_proxy(place, unsafe { std::slice::from_raw_parts_mut(local as _, len) })
            }
        }
    }

    /// `None` if there is nothing to move.
    pub(super) fn check_transfer(
        &self,
        remote: u64,
        local: u64,
        len: usize,
        rank: i32,
    ) -> Result<Option<(usize, usize)>> {
        if len > 0 && local == 0 {
            return Err(misuse(format!("a call on rank {} gave a null pointer", self.rank())));
        }
        (len > 0).then(|| self.state.locate(remote, len, 1, rank)).transpose()
    }
}

impl Command {
    fn new(request: Request, (offset, rank): (usize, usize), len: usize, first: u64) -> Self {
        Self { request, waits: true, rank, offset, len, first, second: 0 }
    }
}

impl Word {
    pub(super) fn operation(
        self,
        kind: HeapOpKind,
        how: u32,
        [value, expected]: [u64; 2],
    ) -> HeapOp {
        let (remote, width, rank) = (self.address, self.width as u32, self.rank as u32);
        HeapOp { kind, how, width, rank, remote, value, expected, ..HeapOp::default() }
    }
}

impl Memory {
    /// Puts `len` bytes from `local` into a rank's heap, or gets them. It returns when `local` is free.
    ///
    /// # Safety
    /// `local` is that much host or GPU memory, which for a get is this call's to write.
    pub unsafe fn transfer(
        &self,
        puts: bool,
        remote: u64,
        local: u64,
        len: usize,
        rank: i32,
    ) -> Result<()> {
        let Some(place) = self.check_transfer(remote, local, len, rank)? else { return Ok(()) };
        // SAFETY: the caller's promise.
        unsafe { self.move_bytes(puts, place, local, len) }
    }

    /// Writes the low bytes of `bits`.
    pub fn store(&self, word: Word, bits: u64) -> Result<()> {
        let (place, bytes) = (self.locate(word)?, &bits.to_le_bytes()[..word.width]);
        if let Some(heap) = &self.views[place.1] {
            wire::write(heap, place.0, bytes);
            return Ok(());
        }
        // SAFETY: the bytes are this call's.
        unsafe { self.move_bytes(true, place, bytes.as_ptr() as u64, bytes.len()) }
    }

    /// The reverse of [`store`](Self::store).
    pub fn load(&self, word: Word) -> Result<u64> {
        let mut bits = [0; 8];
        let (place, into) = (self.locate(word)?, &mut bits[..word.width]);
        match &self.views[place.1] {
            Some(heap) => wire::read(heap, place.0, into),
            // SAFETY: the bytes are this call's.
            None => unsafe { self.move_bytes(false, place, into.as_mut_ptr() as u64, into.len()) }?,
        }
        Ok(u64::from_le_bytes(bits))
    }

    /// The operands are the value, and what a compare-and-swap expects. Unless it `fetches`, it may
    /// return 0 before it has taken effect.
    pub fn atomic(&self, op: Atomic, word: Word, operands: [u64; 2], fetches: bool) -> Result<u64> {
        let place @ (offset, rank) = self.locate(word)?;
        if self.own_view().is_none() && !fetches {
            // SAFETY: the stream is the heap's.
            unsafe { self.on_stream(self.stream.raw()) }?.atomic(op, word, operands)?;
            return self.stream.synchronize().map(|()| 0).map_err(driver_error);
        } else if self.own_view().is_none() {
            let _alone = self.result.locked();
            let operation = word.operation(HeapOpKind::Atomic, op as u32, operands);
            // SAFETY: the stream and the status page are the heap's.
            unsafe {
                self.send(&self.stream, HeapOp { local: self.status.address(RESULT), ..operation })
            }?;
            self.stream.synchronize().map_err(driver_error)?;
            return Ok(self.status.get(RESULT));
        }
        match &self.views[rank] {
            Some(heap) if rank == self.rank() || self.state.has_unmapped == 0 => {
                Ok(wire::atomic(heap, op, offset, word.width, operands))
            }
            // A later store to a mapped heap could overtake it.
            view => {
                let command = Command::new(Request::Atomic(op), place, word.width, operands[0]);
                let command =
                    Command { waits: fetches || view.is_some(), second: operands[1], ..command };
                self.submit(command, |_| (), |_| ())
            }
        }
    }

    /// What a thread does between two looks at a word, for which it has `waited` so far.
    pub fn pause(&self, waited: Duration) -> Result<()> {
        if waited > self.longest_wait() {
            return Err(self.late("a call"));
        }
        wait::pause(waited, wait::NAP);
        Ok(())
    }

    /// The device address at which this rank has another's byte, if it has that heap mapped.
    pub fn pointer(&self, address: u64, rank: i32) -> Option<u64> {
        let (offset, rank) = self.state.locate(address, 0, 1, rank).ok()?;
        (self.peers[rank] != 0).then(|| self.peers[rank] + offset as u64)
    }
}
