//! Datatypes for a part of an array of several dimensions.

use super::{Datatype, Part};
use crate::ensure;
use crate::error::{Class, Result};

/// The indices that are taken along one dimension: blocks of `len` from `start` on, one in every `period`,
/// as far as the dimension's `size`.
#[derive(Clone, Copy)]
pub struct Axis {
    size: usize,
    start: usize,
    len: usize,
    period: usize,
}

/// How a dimension is dealt out, each with its block's length if the program has chosen one.
#[derive(Clone, Copy)]
pub enum Distribution {
    Block(Option<usize>),
    Cyclic(Option<usize>),
    None,
}

impl Axis {
    pub fn range(size: usize, start: usize, len: usize) -> Result<Self> {
        let fits = start.checked_add(len).is_some_and(|end| end <= size);
        ensure!(fits, Arg, "{len} items from {start} on do not fit a dimension of {size}");
        Ok(Self { size, start, len, period: size })
    }

    /// The share of the rank at `place` among the `ranks` along this dimension.
    pub fn share(size: usize, how: Distribution, place: usize, ranks: usize) -> Result<Self> {
        let len = match how {
            Distribution::None => {
                ensure!(
                    ranks == 1,
                    Arg,
                    "a dimension that is not distributed has 1 rank, not {ranks}"
                );
                size
            }
            Distribution::Cyclic(len) => len.unwrap_or(1),
            Distribution::Block(len) => len.unwrap_or(size.div_ceil(ranks)),
        };
        let period = len.saturating_mul(ranks);
        let covers = period >= size || (len > 0 && matches!(how, Distribution::Cyclic(_)));
        ensure!(covers, Arg, "{ranks} blocks of {len} do not cover a dimension of {size}");
        Ok(Self { size, start: len.saturating_mul(place).min(size), len, period })
    }
}

impl Datatype {
    /// Part of an array of this type, with the extent of the whole. The axis that varies fastest comes first.
    pub fn array(&self, axes: impl IntoIterator<Item = Axis>) -> Result<Self> {
        axes.into_iter().try_fold(self.clone(), |item, Axis { size, start, len, period }| {
            let whole = i64::try_from(size).ok().and_then(|it| it.checked_mul(item.extent()));
            let whole = whole.ok_or_else(|| {
                Class::Arg.because("the array is larger than 64 bits can address")
            })?;
            let bytes = |items: usize| items.min(size) as i64 * item.extent();
            let blocks = (size - start).checked_div(period).unwrap_or_default();
            let rest = start + blocks * period;
            let full = item.strided(blocks, len, bytes(period))?;
            let parts = [
                Part { offset: bytes(start), count: 1, datatype: &full },
                Part { offset: bytes(rest), count: len.min(size - rest), datatype: &item },
            ];
            Self::listed(parts, false)?.resized(0, whole)
        })
    }
}
