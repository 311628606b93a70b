//! Buffers for frames that must be kept, reused so that steady traffic allocates nothing.

use byway_proto::credit::WINDOW;
use byway_proto::frame::MAX_EAGER;

use byway_base::alloc::{OutOfMemory, zeroed};

const SHORT: usize = 4096;
const SMALLEST: usize = 64;
const CLASSES: usize = (MAX_EAGER / SMALLEST).ilog2() as usize + 1;
/// The most bytes kept unused: one peer's full window, rounded up.
const CAPACITY: usize = 2 * WINDOW;

/// Unused buffers, by their length, which is a power of two.
#[derive(Default)]
pub(crate) struct Pool {
    classes: [Vec<Vec<u8>>; CLASSES],
    bytes: usize,
}

fn class(len: usize) -> usize {
    (len.max(SMALLEST).next_power_of_two() / SMALLEST).ilog2() as usize
}

impl Pool {
    /// A buffer of at least `len` bytes, with whatever it last held.
    #[inline]
    pub(crate) fn take(&mut self, len: usize) -> Result<Vec<u8>, OutOfMemory> {
        let Some(unused) = self.classes.get_mut(class(len)) else { return zeroed(len) };
        let reused = unused.pop().inspect(|buffer| self.bytes -= buffer.len());
        match (reused, SMALLEST << class(len)) {
            (Some(buffer), _) => Ok(buffer),
            // Whatever reports a lack of memory is short, and must get through.
            (None, len @ ..=SHORT) => Ok(vec![0; len]),
            (None, len) => zeroed(len),
        }
    }

    /// Takes back what `take` gave.
    #[inline]
    pub(crate) fn give_back(&mut self, buffer: Vec<u8>) {
        if let Some(unused) = self.classes.get_mut(class(buffer.len()))
            && self.bytes + buffer.len() <= CAPACITY
        {
            self.bytes += buffer.len();
            unused.push(buffer);
        }
    }
}
