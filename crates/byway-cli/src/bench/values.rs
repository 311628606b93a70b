//! The numbers that a collective is given, and those that it must give back.
//!
//! Each is a small whole number, so that a sum over 4,096 ranks is exact in `f32` in any order. It is
//! one random part plus another times the rank's weight, so that a sum needs no loop over the ranks.

use super::buffers::Pattern;
use super::options::Op;

/// The inputs of all ranks, in blocks of `block` elements.
#[derive(Clone, Copy)]
pub struct Values {
    pub seed: u32,
    pub ranks: usize,
    pub block: usize,
}

/// Consecutive elements from `first` on, summed over some ranks whose weights add up to `weight`.
struct Run {
    first: usize,
    ranks: u32,
    weight: u32,
}

fn weight(rank: usize) -> u32 {
    rank as u32 % 61 + 1
}

impl Values {
    pub fn input(self, rank: usize) -> impl Pattern {
        self.pattern(move |block| self.of(rank, block))
    }

    /// What a call with this root leaves in the output of `own`, if it writes that.
    pub fn output(self, op: Op, own: usize, root: usize) -> impl Pattern {
        let (ranks, weight) = (self.ranks as u32, (0..self.ranks).map(weight).sum());
        self.pattern(move |block| match op {
            Op::Broadcast => self.of(root, 0),
            Op::AllGather | Op::Gather => self.of(block, 0),
            Op::Scatter => self.of(root, own),
            Op::AllToAll => self.of(block, own),
            Op::ReduceScatter => Run { first: own * self.block, ranks, weight },
            _ => Run { first: 0, ranks, weight },
        })
    }

    fn of(self, rank: usize, block: usize) -> Run {
        Run { first: block * self.block, ranks: 1, weight: weight(rank) }
    }

    fn pattern(self, run_of: impl Fn(usize) -> Run) -> impl Pattern {
        move |offset, piece: &mut [u8]| {
            let (mut at, mut left) = (offset / 4, piece.as_chunks_mut::<4>().0);
            while !left.is_empty() {
                let (run, within) = (run_of(at / self.block), at % self.block);
                let elements;
                (elements, left) = left.split_at_mut(left.len().min(self.block - within));
                at += elements.len();
                for (index, element) in (run.first + within..).zip(elements) {
                    let mixed = (index as u32).wrapping_add(self.seed).wrapping_mul(0x9e37_79b1);
                    let mixed = (mixed ^ mixed >> 15).wrapping_mul(0x85eb_ca6b);
                    let value = run.ranks * (mixed >> 22) + run.weight * (1 + (mixed >> 18) % 16);
                    *element = (value as f32).to_ne_bytes();
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn numbers(mut pattern: impl Pattern, first: usize) -> [f32; 5] {
        let mut bytes = [[0; 4]; 5];
        pattern(first * 4, bytes.as_flattened_mut());
        bytes.map(f32::from_ne_bytes)
    }

    #[test]
    fn a_sum_is_that_of_the_inputs_at_the_most_ranks() {
        let values = Values { seed: 7, ranks: 4096, block: 5 };
        let inputs: Vec<_> = (0..4096).map(|rank| numbers(values.input(rank), 15)).collect();
        let sums = std::array::from_fn(|at| inputs.iter().map(|input| input[at]).sum::<f32>());
        assert_eq!(numbers(values.output(Op::ReduceScatter, 3, 0), 0), sums);
        assert_ne!(inputs[0], inputs[1]);
    }
}
