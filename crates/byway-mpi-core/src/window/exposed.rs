//! The memory of this rank's that a server may access for other ranks.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, PoisonError, RwLock, RwLockReadGuard};

use byway_base::thread::Locked;

use super::coverage;
use crate::buffer::Buffer;
use crate::datatype::{Datatype, Runs};
use crate::ensure;
use crate::error::Result;
use crate::memory::Memory;

#[derive(Default)]
struct Pieces {
    /// Each one's end and kind, by its start. None is empty.
    filled: BTreeMap<u64, (u64, Memory)>,
    /// The starts of those that have no bytes.
    empty: BTreeSet<u64>,
    /// The starts of those on a GPU.
    on_gpus: BTreeSet<u64>,
}

#[derive(Default)]
pub(super) struct Exposed {
    pieces: Mutex<Pieces>,
    /// The server holds it for reading during each order, so `remove` can wait for that order.
    in_use: RwLock<()>,
}

/// While it exists, no memory that it has found is given back to the program.
pub(super) struct Held<'a> {
    pieces: &'a Mutex<Pieces>,
    _in_use: RwLockReadGuard<'a, ()>,
}

impl Exposed {
    /// Returns the kind of the memory.
    pub fn add(&self, base: u64, len: usize) -> Result<Memory> {
        let (memory, end) = (Memory::at(base)?, base.saturating_add(len as u64));
        let mut pieces = self.pieces.locked();
        if len == 0 {
            pieces.empty.insert(base);
            return Ok(memory);
        }
        let overlaps = pieces.filled.range(..end).next_back().is_some_and(|(_, it)| it.0 > base);
        ensure!(!overlaps, RmaAttach, "the memory at {base:#x} overlaps some that is attached");
        pieces.filled.insert(base, (end, memory));
        pieces.on_gpus.extend(matches!(memory, Memory::Gpu(_)).then_some(base));
        Ok(memory)
    }

    /// Waits for the order that is being carried out.
    pub fn remove(&self, base: u64) -> Result {
        let mut pieces = self.pieces.locked();
        let was_there = pieces.filled.remove(&base).is_some() || pieces.empty.remove(&base);
        ensure!(was_there, RmaAttach, "no memory is attached at {base:#x}");
        pieces.on_gpus.remove(&base);
        drop(pieces);
        drop(self.in_use.write());
        Ok(())
    }

    /// Waits for what the default stream of each piece's GPU has yet to write, as a send does.
    pub fn settle(&self) -> Result {
        let bases = self.pieces.locked().on_gpus.clone();
        bases.into_iter().try_for_each(|base| Memory::at(base).map(drop))
    }

    pub fn hold(&self) -> Held<'_> {
        let _in_use = self.in_use.read().unwrap_or_else(PoisonError::into_inner);
        Held { pieces: &self.pieces, _in_use }
    }
}

impl Held<'_> {
    /// The bytes that an order names, if all are exposed.
    pub fn find(&self, runs: &[Runs]) -> Result<(Buffer, Memory)> {
        let (datatype, pieces, mut memory) =
            (Datatype::of_runs(runs)?, self.pieces.locked(), Memory::Host);
        coverage::check(runs, |at| {
            let (_, &(end, kind)) = pieces.filled.range(..=at).next_back()?;
            if end > at && !matches!(kind, Memory::Host) {
                memory = kind;
            }
            Some(end)
        })?;
        // SAFETY: every run is within memory that the program has given to the window.
        Ok((unsafe { Buffer::new(0, 1, datatype) }?, memory))
    }
}
