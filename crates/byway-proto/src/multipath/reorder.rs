//! Bytes that arrived before their turn.

use std::ops::Range;

use crate::Malformed;

/// More separate stretches than an honest sender's window can hold.
const MAX_STRETCHES: usize = 1 << 16;

/// A ring in which each byte lies at its offset modulo the ring's length, a power of two.
#[derive(Default)]
pub(super) struct ReorderBuffer {
    ring: Vec<u8>,
    /// The stretches held, in order, no two touching.
    held: Vec<Range<u64>>,
}

/// The part of `ring` for the first bytes of `range`.
fn place(ring: &[u8], range: &Range<u64>) -> Range<usize> {
    let at = range.start as usize & (ring.len() - 1);
    at..ring.len().min(at + (range.end - range.start) as usize)
}

impl ReorderBuffer {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.held.is_empty()
    }

    /// Whether [`take`](Self::take) may have something for a reader at `received`.
    #[inline]
    pub(super) fn reaches(&self, received: u64) -> bool {
        self.held.first().is_some_and(|first| first.start <= received)
    }

    /// Where to put the first bytes of `range`, which lies past `received`. If they are held already,
    /// the error is how many.
    pub(super) fn room(&mut self, received: u64, range: &Range<u64>) -> Result<&mut [u8], usize> {
        self.trim(received);
        let range = match self.held.get(self.held.partition_point(|held| held.end <= range.start)) {
            Some(held) if held.start <= range.start => {
                return Err((held.end - range.start) as usize);
            }
            next => &(range.start..next.map_or(range.end, |held| held.start.min(range.end))),
        };
        let span = (range.end - received) as usize;
        if span > self.ring.len() {
            let mut ring = vec![0; span.next_power_of_two()];
            for mut rest in self.held.iter().cloned() {
                while !rest.is_empty() {
                    // The old length divides the new, so what is in one piece stays so.
                    let (from, to) = (place(&self.ring, &rest), place(&ring, &rest).start);
                    rest.start += from.len() as u64;
                    ring[to..][..from.len()].copy_from_slice(&self.ring[from]);
                }
            }
            self.ring = ring;
        }
        let room = place(&self.ring, range);
        Ok(&mut self.ring[room])
    }

    /// Notes that `range` has been put in its room.
    pub(super) fn hold(&mut self, range: Range<u64>) -> Result<(), Malformed> {
        if range.is_empty() {
            return Ok(());
        }
        let first = self.held.partition_point(|held| held.end < range.start);
        let after = self.held.partition_point(|held| held.start <= range.end);
        let touched = self.held.drain(first..after);
        let joined =
            touched.fold(range, |all, held| all.start.min(held.start)..all.end.max(held.end));
        self.held.insert(first, joined);
        if self.held.len() > MAX_STRETCHES {
            return Err(Malformed("its segments leave too many gaps"));
        }
        Ok(())
    }

    /// Fills the start of `into` with the bytes from `received` on, if they are held.
    pub(super) fn take(&mut self, received: u64, into: &mut [u8]) -> usize {
        self.trim(received);
        let Some(first) = self.held.first().filter(|first| first.start == received) else {
            return 0;
        };
        let from = &self.ring[place(&self.ring, first)];
        let len = from.len().min(into.len());
        into[..len].copy_from_slice(&from[..len]);
        self.trim(received + len as u64);
        len
    }

    fn trim(&mut self, received: u64) {
        self.held.drain(..self.held.partition_point(|held| held.end <= received));
        if let Some(first) = self.held.first_mut() {
            first.start = first.start.max(received);
        }
    }

    pub(super) fn shrink(&mut self) {
        if self.is_empty() {
            *self = Self::default();
        }
    }
}
