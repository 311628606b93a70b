//! Cross-memory attach pins a page for each run, which for short runs costs a hundred times their copy. So a
//! target of many short runs is packed or unpacked by a thread of its own rank's, and crosses in one piece.
//! That thread sleeps on a word in shared memory, and never writes to the origin.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::thread::JoinHandle;
use std::time::Duration;

use byway_base::thread;
use byway_sys::os::{Lineage, Mapping};
use rustix::thread::futex::{self, Flags, Timespec};

use crate::buffer::Buffer;
use crate::datatype::{Datatype, Runs};
use crate::ensure;
use crate::error::{Class, Result};
use crate::memory::{Direction, Memory, Scratch};

/// The thread's wake-up pays off from so many runs on, unless they are longer than this on average.
const FEWEST_RUNS: usize = 128;
const LONGEST_RUN: usize = 1024;

/// The shared bytes through which one origin at a time asks a rank's thread.
pub(super) const MAILBOX_LEN: usize = 64;

/// What the mailbox's first word says. It starts as 0.
const ASKED: u32 = 1;
const DONE: u32 = 2;
const FAILED: u32 = 3;
const STOP: u32 = 4;

pub(super) struct Mailbox(Mapping);

/// The target's runs, if they are best left to its thread.
#[inline]
pub(super) fn short_runs(target: &Buffer, memory: Memory) -> Option<Vec<Runs>> {
    let runs =
        (matches!(memory, Memory::Process(_)) && !target.is_contiguous()).then(|| target.runs())?;
    let count: usize = runs.iter().map(|it| it.count).sum();
    (count >= FEWEST_RUNS && target.size() / count <= LONGEST_RUN).then_some(runs)
}

impl Mailbox {
    pub fn new(bytes: Mapping) -> Self {
        Self(bytes)
    }

    fn state(&self) -> &AtomicU32 {
        self.0.half(0)
    }

    fn announce(&self, state: u32) {
        self.state().store(state, Release);
        let _ = futex::wake(self.state(), Flags::empty(), i32::MAX as u32);
    }

    /// Has the runs unpacked from `bytes`, or if there are none packed. Returns the address of what was packed,
    /// which stays there until the next request.
    fn ask(
        &self,
        origin: usize,
        runs: &[Runs],
        bytes: &[u8],
        go_on: impl Fn() -> Result,
    ) -> Result<u64> {
        const SLICE: Duration = Duration::from_millis(10);
        ensure!(
            self.state().load(Acquire) != ASKED,
            Other,
            "an earlier access to the target has not ended"
        );
        let runs = postcard::to_stdvec(runs).expect("it is plain data");
        let request =
            [origin, runs.as_ptr().addr(), runs.len(), bytes.as_ptr().addr(), bytes.len()];
        self.0
            .words::<5>(8)
            .iter()
            .zip(request)
            .for_each(|(word, value)| word.store(value as u64, Relaxed));
        self.announce(ASKED);
        while self.state().load(Acquire) == ASKED {
            if futex::wait(
                self.state(),
                Flags::empty(),
                ASKED,
                Timespec::try_from(SLICE).ok().as_ref(),
            )
            .is_err()
            {
                go_on()?;
            }
        }
        ensure!(
            self.state().load(Acquire) == DONE,
            Other,
            "the target cannot pack or unpack its window"
        );
        Ok(self.0.word(8).load(Relaxed))
    }

    /// For the rank `origin`, which has the mailbox to itself. `go_on` fails if the wait is in vain.
    pub fn write(
        &self,
        origin: usize,
        runs: &[Runs],
        bytes: &[u8],
        go_on: impl Fn() -> Result,
    ) -> Result {
        self.ask(origin, runs, bytes, go_on).map(drop)
    }

    /// Likewise, from the target's `memory`.
    pub fn read(
        &self,
        (origin, memory): (usize, Memory),
        runs: &[Runs],
        into: &mut [u8],
        go_on: impl Fn() -> Result,
    ) -> Result {
        fetch(memory, self.ask(origin, runs, &[], go_on)?, into)
    }

    /// Carries out a request. With no bytes to unpack, it packs.
    fn serve(&self, memories: &[Memory]) -> Result<Scratch> {
        let [origin, runs, runs_len, bytes, len] =
            self.0.words::<5>(8).each_ref().map(|it| it.load(Relaxed));
        let fetched = |address, len| {
            let mut copy = Scratch::new(len as usize)?;
            fetch(memories[origin as usize], address, &mut copy).map(|()| copy)
        };
        let runs: Vec<Runs> = postcard::from_bytes(&fetched(runs, runs_len)?)
            .map_err(|it| Class::Intern.because(it.to_string()))?;
        // SAFETY: the origin has checked that they are within this rank's window, which it could write itself.
        let target = unsafe { Buffer::new(0, 1, Datatype::of_runs(&runs)?) }?;
        let mut packed = if len > 0 { fetched(bytes, len)? } else { Scratch::new(target.size())? };
        match len {
            0 => target.pack_from(Memory::Host, &mut packed),
            _ => target.unpack_to(Memory::Host, &packed),
        }?;
        self.0.word(8).store(packed.as_ptr() as u64, Relaxed);
        Ok(packed)
    }
}

/// From another process.
fn fetch(memory: Memory, address: u64, into: &mut [u8]) -> Result {
    let (len, packed) = (into.len(), into.as_mut_ptr() as u64);
    let run = Runs { start: address as i64, len, count: 1, stride: 0 };
    // SAFETY: only `into` is written, and the kernel checks the other process's range.
    unsafe { memory.copy(Direction::Pack, (packed, len), |visit| visit(run)) }
}

/// This rank's thread. Dropping it ends that.
pub(super) struct Packer {
    mailbox: Mailbox,
    thread: Option<JoinHandle<()>>,
    lineage: Lineage,
}

impl Packer {
    /// `memories` are those of all the window's ranks.
    pub fn start(bytes: Mapping, memories: Vec<Memory>) -> Result<Self> {
        let mailbox = Mailbox(bytes.clone());
        let thread = thread::spawn("byway-pack", move || {
            let mut _last = None;
            loop {
                match mailbox.state().load(Acquire) {
                    STOP => return,
                    ASKED => {
                        let served = mailbox.serve(&memories);
                        let answer = if served.is_ok() { DONE } else { FAILED };
                        _last = served.ok();
                        // An origin that has given up leaves its request behind, and a stop may then replace it.
                        if mailbox.state().compare_exchange(ASKED, answer, Release, Relaxed).is_ok()
                        {
                            let _ = futex::wake(mailbox.state(), Flags::empty(), i32::MAX as u32);
                        }
                    }
                    idle => _ = futex::wait(mailbox.state(), Flags::empty(), idle, None),
                }
            }
        })?;
        Ok(Self { mailbox: Mailbox(bytes), thread: Some(thread), lineage: Lineage::own() })
    }
}

impl Drop for Packer {
    fn drop(&mut self) {
        // A forked child has neither the thread nor the shared memory.
        if self.lineage.is_own() {
            self.mailbox.announce(STOP);
            let _ = self.thread.take().map(JoinHandle::join);
        }
    }
}
