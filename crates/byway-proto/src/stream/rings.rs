//! Messages through rings of slots.
//!
//! Where a message's chunks go does not depend on earlier calls, so a graph can be replayed. A *lap* of a
//! message is one chunk for each slot that it may use.

use std::collections::BTreeMap;
use std::ops::Range;

/// The slots from one rank to another.
pub const SLOTS: usize = 4;

/// The size of a ring.
#[derive(Clone, Copy, Debug)]
pub struct Ring {
    /// The bytes of each slot.
    pub slot: usize,
    /// A shorter chunk costs more in flags and launches than it gains from being moved beside others.
    pub shortest: usize,
}

/// A send or a receive.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "the names say it")]
pub struct Message<T> {
    pub peer: usize,
    pub sends: bool,
    pub len: usize,
    /// Where its bytes are.
    pub place: T,
}

/// What one slot carries of a message.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "the names say it")]
pub struct Chunk<T> {
    pub message: Message<T>,
    pub slot: usize,
    pub offset: usize,
    pub len: usize,
}

/// At most one chunk to each peer and one from each, all in the slot of the same number.
#[derive(Debug)]
#[expect(missing_docs, reason = "the names say it")]
pub struct Turn<T> {
    pub sends: Vec<Chunk<T>>,
    pub receives: Vec<Chunk<T>>,
}

impl Ring {
    /// The length of a message's chunks, but for the last. It is a power of two if the ring's sizes are.
    pub fn chunk_len(self, len: usize) -> usize {
        len.div_ceil(SLOTS).next_power_of_two().max(self.shortest).min(self.slot)
    }

    /// An empty message has one.
    pub fn chunks(self, len: usize) -> usize {
        len.div_ceil(self.chunk_len(len)).max(1)
    }

    /// The messages' chunks, which take `slots` in turn. Each message begins a lap, and a chunk has the
    /// same turn at both of its ends.
    pub fn turns<T: Copy>(self, messages: &[Message<T>], slots: Range<usize>) -> Vec<Turn<T>> {
        let (mut turns, mut next_turns) = (Vec::new(), BTreeMap::new());
        for &message in messages {
            let (len, count) = (self.chunk_len(message.len), self.chunks(message.len));
            let next = next_turns.entry((message.peer, message.sends)).or_insert(0);
            let first = std::mem::replace(next, *next + count.next_multiple_of(slots.len()));
            let empty = || Turn { sends: Vec::new(), receives: Vec::new() };
            turns.resize_with(turns.len().max(first + count), empty);
            for (index, turn) in turns[first..][..count].iter_mut().enumerate() {
                let (slot, offset) = (slots.start + index % slots.len(), index * len);
                let chunk = Chunk { message, slot, offset, len: len.min(message.len - offset) };
                if message.sends { &mut turn.sends } else { &mut turn.receives }.push(chunk);
            }
        }
        turns
    }
}
