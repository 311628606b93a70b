//! What all ranks must agree on about a call.

use std::fmt;

use byway_proto::collective::Operation;
use serde::{Deserialize, Serialize};

use super::{Element, Reduction};

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Signature {
    pub operation: Operation,
    pub element: Element,
    /// A [code](Reduction::code), or 0.
    pub reduction: u8,
    pub root: Option<u32>,
    pub counts: Counts,
    /// It is an all-to-all in place, which has a schedule of its own.
    pub swaps: bool,
    /// It is a split's own all-gather.
    pub splits: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Counts {
    /// The elements in each rank's block.
    Even(u64),
    /// Their total, and a digest of the list.
    Listed(u64, u64),
    /// Not every rank knows them all.
    Private,
}

#[inline]
pub(crate) fn digest(words: impl IntoIterator<Item = u64>) -> u64 {
    words.into_iter().fold(0x243f_6a88_85a3_08d3, |state, word| {
        let wide = u128::from(state ^ word) * 0x9e37_79b9_7f4a_7c15;
        (wide as u64 ^ (wide >> 64) as u64).wrapping_add(state.rotate_left(23))
    })
}

impl Signature {
    /// The tag of a group's call with this number. Ranks that disagree get different tags, so they
    /// never take each other's data.
    #[inline]
    pub(crate) fn tag(&self, number: u64) -> u64 {
        let (form, count, list) = match self.counts {
            Counts::Even(count) => (0, count, 0),
            Counts::Listed(total, list) => (1, total, list),
            Counts::Private => (2, 0, 0),
        };
        let [a, b, c, d] = self.root.unwrap_or_default().to_le_bytes();
        let shape = [
            self.operation as u8,
            self.element as u8,
            self.reduction,
            form << 2 | u8::from(self.splits) << 1 | u8::from(self.swaps),
            a,
            b,
            c,
            d,
        ];
        digest([number, u64::from_le_bytes(shape), count, list])
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, way, each) = match self.operation {
            _ if self.splits => return f.write_str("split or duplicate"),
            Operation::Barrier => return f.write_str("barrier"),
            Operation::Broadcast => ("broadcast", "from", ""),
            Operation::Reduce => ("reduce", "to", ""),
            Operation::AllReduce => ("all-reduce", "", ""),
            Operation::AllGather => ("all-gather", "", " per rank"),
            Operation::ReduceScatter => ("reduce-scatter", "", " per rank"),
            Operation::Gather => ("gather", "to", " per rank"),
            Operation::Scatter => ("scatter", "from", " per rank"),
            Operation::AllToAll => {
                (if self.swaps { "all-to-all in place" } else { "all-to-all" }, "", " per rank")
            }
        };
        f.write_str(name)?;
        Reduction::name(self.reduction).map_or(Ok(()), |name| write!(f, " ({name})"))?;
        match (self.counts, self.element) {
            (Counts::Even(count), element) => write!(f, " of {count} {element}{each}")?,
            (Counts::Listed(total, list), element) => write!(
                f,
                " of {total} {element} in blocks whose counts have the digest {:08x}",
                list as u32
            )?,
            (Counts::Private, element) => write!(f, " of uneven blocks of {element}")?,
        }
        self.root.map_or(Ok(()), |root| write!(f, " {way} root {root}"))
    }
}
