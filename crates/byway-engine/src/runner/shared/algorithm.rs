//! Which calls go through the shared buffer, and how each is cut into passes.

use byway_proto::collective::{Blocks, Operation, Task};

use super::buffer::CHUNK;
use crate::collective::{Call, Element, Reduction};

/// While all operands together are no longer, each member reduces them whole, which saves a round.
const WHOLE: usize = 6 << 10;
/// A chain moves each byte between cores twice, and pieces three times. It needs enough slices to keep every member busy.
pub(super) const SLICE: usize = 64 << 10;
const LEAST_CHAIN: usize = 16 * SLICE;
const LONGEST_CHAIN: usize = 64 * SLICE;
const FEWEST_IN_CHAIN: usize = 4;
/// A longer block of an all-to-all is quicker in a message, which can take a single copy.
const LONGEST_BLOCK: usize = 128 << 10;
/// The root of a broadcast writes one chunk while the others read the last.
const LEAST_CHUNK: usize = 16 << 10;
const CHUNKS: usize = 4;
/// CPUs fetch cache lines in pairs.
const LINE: usize = 128;

/// Whether a call can go through the buffer. That is the same on all members that agree on the call.
#[inline(always)]
pub(super) fn can_carry(task: &Task) -> bool {
    use Operation::*;
    let Blocks::Even(block) = task.blocks else { return false };
    let is_known = match task.operation {
        Barrier | AllReduce | Broadcast | AllGather => true,
        AllToAll => block <= LONGEST_BLOCK,
        Reduce | ReduceScatter | Gather | Scatter => false,
    };
    is_known && !(task.scales || task.private_counts)
}

/// How a pass goes on once every member has begun it.
#[derive(Clone, Copy)]
pub(super) enum Algorithm {
    /// Each member reads what it needs.
    Direct,
    /// The first members each reduce a piece of this length, and all read the pieces.
    Pieces(usize),
    /// Each member in turn adds its operand to each slice, and all read the sums.
    Chain,
}

impl Algorithm {
    /// For the `len` bytes that are left of a block. Returns how many of them the pass covers.
    #[inline(always)]
    pub(super) fn choose(call: &Call, size: usize, len: usize) -> (Self, usize) {
        // A narrower type is summed in a wider one, and would be rounded at every member.
        let may_chain = || {
            matches!(call.signature.element, Element::F32 | Element::F64)
                && matches!(call.reduction, Some(Reduction::Sum | Reduction::Average))
        };
        let (block, unit) = (call.task.blocks.len(0), call.task.unit);
        let chunk = match call.task.operation {
            Operation::AllReduce
                if len >= LEAST_CHAIN && size >= FEWEST_IN_CHAIN && may_chain() =>
            {
                return (Self::Chain, len.min(LONGEST_CHAIN).min(size * CHUNK));
            }
            Operation::AllReduce if len * size > WHOLE => {
                // Pieces share no cache line.
                let grain = if LINE.is_multiple_of(unit) { LINE } else { LINE * unit };
                let len = len.min(CHUNK - CHUNK % unit);
                return (Self::Pieces(len.div_ceil(size).next_multiple_of(grain)), len);
            }
            Operation::AllToAll => CHUNK / size / LINE * LINE,
            _ if block <= LEAST_CHUNK => LEAST_CHUNK,
            _ => (block / CHUNKS).next_multiple_of(LINE).clamp(LEAST_CHUNK, CHUNK / 2),
        };
        (Self::Direct, chunk.min(len))
    }
}
