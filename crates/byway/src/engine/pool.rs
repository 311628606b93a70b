//! Buffers for frames that must be kept, reused so that steady traffic allocates nothing.

use byway_proto::credit::WINDOW;
use byway_proto::frame::MAX_EAGER;

const SMALLEST: usize = 64;
const CLASSES: usize = (MAX_EAGER / SMALLEST).ilog2() as usize + 1;
/// The most bytes kept unused: one peer's full window, rounded up.
const CAPACITY: usize = 2 * WINDOW;

/// Unused buffers, by their length, which is a power of two.
#[derive(Default)]
pub(super) struct Pool {
    classes: [Vec<Vec<u8>>; CLASSES],
    bytes: usize,
}

fn class(len: usize) -> usize {
    (len.max(SMALLEST).next_power_of_two() / SMALLEST).ilog2() as usize
}

impl Pool {
    /// A buffer of at least `len` bytes, with whatever it last held.
    #[inline]
    pub(super) fn take(&mut self, len: usize) -> Vec<u8> {
        let Some(unused) = self.classes.get_mut(class(len)) else {
            return vec![0; len];
        };
        let reused = unused.pop().inspect(|buffer| self.bytes -= buffer.len());
        reused.unwrap_or_else(|| vec![0; SMALLEST << class(len)])
    }

    /// Takes back what `take` gave.
    #[inline]
    pub(super) fn give_back(&mut self, buffer: Vec<u8>) {
        if let Some(unused) = self.classes.get_mut(class(buffer.len()))
            && self.bytes + buffer.len() <= CAPACITY
        {
            self.bytes += buffer.len();
            unused.push(buffer);
        }
    }
}
