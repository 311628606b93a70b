//! Counts the threads that may want the GIL, and turns more away once it is closed.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use super::Refusal;

/// The most threads that may be inside.
const ROOM: u32 = 4;
const OPEN: u32 = 1 << 31;

/// A generation of the process, and its state: [`OPEN`] and a count. A forked child has none of its parent's
/// threads, so to a later generation the gate is closed and empty.
pub(super) struct Gate(AtomicU64);

fn state(word: u64, generation: u32) -> u32 {
    if word >> 32 == generation.into() { word as u32 } else { 0 }
}

impl Gate {
    pub(super) const fn new() -> Self {
        Self(AtomicU64::new(0))
    }

    /// Returns the state before.
    fn update(&self, generation: u32, change: impl Fn(u32) -> u32) -> u32 {
        let next = |word| u64::from(generation) << 32 | u64::from(change(state(word, generation)));
        state(self.0.update(SeqCst, SeqCst, next), generation)
    }

    pub(super) fn open(&self, generation: u32) {
        self.update(generation, |it| it | OPEN);
    }

    pub(super) fn close(&self, generation: u32) {
        self.update(generation, |it| it & !OPEN);
    }

    pub(super) fn enter(&self, generation: u32) -> Result<(), Refusal> {
        let admit = |state: u32| match state.checked_sub(OPEN) {
            None => Err(Refusal::Closed),
            Some(ROOM..) => Err(Refusal::Crowded),
            Some(_) => Ok(()),
        };
        admit(self.update(generation, |it| it + u32::from(admit(it).is_ok())))
    }

    pub(super) fn leave(&self, generation: u32) {
        self.update(generation, |it| it - u32::from(it & !OPEN > 0));
    }

    pub(super) fn is_open(&self, generation: u32) -> bool {
        state(self.0.load(SeqCst), generation) & OPEN != 0
    }

    pub(super) fn is_empty(&self, generation: u32) -> bool {
        state(self.0.load(SeqCst), generation) & !OPEN == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn those_inside_are_counted_past_the_close_and_not_in_a_forked_child() {
        let gate = Gate::new();
        assert_eq!(gate.enter(0), Err(Refusal::Closed));
        gate.open(0);
        (0..ROOM).for_each(|_| gate.enter(0).unwrap());
        assert_eq!(gate.enter(0), Err(Refusal::Crowded));
        assert!(gate.is_empty(1) && !gate.is_open(1));
        gate.close(0);
        for _ in 0..ROOM {
            assert!(!gate.is_empty(0) && gate.enter(0) == Err(Refusal::Closed));
            gate.leave(0);
        }
        assert!(gate.is_empty(0));
    }
}
