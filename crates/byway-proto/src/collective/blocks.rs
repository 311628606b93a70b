//! A buffer that holds one block for each rank, back to back.

use std::sync::Arc;

/// The lengths of the blocks, in bytes.
#[derive(Clone, Debug, Eq)]
pub enum Blocks {
    /// All have this length.
    Even(usize),
    /// Where each begins, and then where the last ends.
    Uneven(Arc<[usize]>),
}

impl PartialEq for Blocks {
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Even(own), Self::Even(other)) => own == other,
            (Self::Uneven(own), Self::Uneven(other)) => own == other,
            _ => false,
        }
    }
}

impl Blocks {
    /// Blocks of these many elements of `unit` bytes. `None` if no buffer could hold them.
    pub fn of(counts: &[usize], unit: usize) -> Option<Self> {
        let mut end = Some(0usize);
        let ends = counts.iter().map(|count| {
            end = end?.checked_add(count.checked_mul(unit)?);
            end
        });
        [Some(0)].into_iter().chain(ends).collect::<Option<_>>().map(Self::Uneven)
    }

    /// Where a rank's block begins.
    #[inline]
    pub fn start(&self, rank: usize) -> usize {
        match self {
            Self::Even(len) => len * rank,
            Self::Uneven(starts) => starts[rank],
        }
    }

    /// The length of a rank's block.
    #[inline]
    pub fn len(&self, rank: usize) -> usize {
        match self {
            Self::Even(len) => *len,
            Self::Uneven(starts) => starts[rank + 1] - starts[rank],
        }
    }

    /// The length of all the blocks of `size` ranks.
    pub fn total(&self, size: usize) -> usize {
        self.start(size)
    }

    pub(super) fn longest(&self) -> usize {
        match self {
            Self::Even(len) => *len,
            Self::Uneven(starts) => {
                starts.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap_or(0)
            }
        }
    }
}
