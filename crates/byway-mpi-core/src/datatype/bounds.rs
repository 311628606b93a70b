//! A datatype's lower and upper bounds, as the standard derives them from its members'.

use crate::error::{Class, Result};

/// The sums are wide, so that an overflow is found at the end.
type Wide = i128;

/// One bound. A marker is one that the program has set, and it outranks any that the data imply.
#[derive(Clone, Copy, Default)]
struct Bound {
    implied: Option<Wide>,
    marker: Option<Wide>,
}

impl Bound {
    fn moved(self, by: Wide) -> Self {
        let moved = |bound: Option<Wide>| bound.map(|it| it.saturating_add(by));
        Self { implied: moved(self.implied), marker: moved(self.marker) }
    }

    fn join(self, other: Self, outer: fn(Wide, Wide) -> Wide) -> Self {
        let join = |a: Option<Wide>, b: Option<Wide>| a.into_iter().chain(b).reduce(outer);
        Self { implied: join(self.implied, other.implied), marker: join(self.marker, other.marker) }
    }

    fn value(self) -> Option<Wide> {
        self.marker.or(self.implied)
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct Bounds {
    lower: Bound,
    upper: Bound,
}

impl Bounds {
    pub fn implied(lower: Wide, upper: Wide) -> Self {
        let bound = |at| Bound { implied: Some(at), marker: None };
        Self { lower: bound(lower), upper: bound(upper) }
    }

    pub fn marked(lower: Option<Wide>, upper: Option<Wide>) -> Self {
        let bound = |marker| Bound { implied: None, marker };
        Self { lower: bound(lower), upper: bound(upper) }
    }

    /// Of `count` copies from `start` on.
    pub fn repeated(self, start: i64, count: usize, stride: i64) -> Self {
        let Some(steps) = count.checked_sub(1) else { return Self::default() };
        let (start, last) = (Wide::from(start), (steps as Wide).saturating_mul(stride.into()));
        let (back, forth) = (start.saturating_add(last.min(0)), start.saturating_add(last.max(0)));
        Self { lower: self.lower.moved(back), upper: self.upper.moved(forth) }
    }

    pub fn join(self, other: Self) -> Self {
        Self {
            lower: self.lower.join(other.lower, Wide::min),
            upper: self.upper.join(other.upper, Wide::max),
        }
    }

    /// Rounds the extent up, as a compiler pads a structure, unless the program has set its end.
    pub fn padded(mut self, alignment: usize) -> Self {
        if let (Some(lower), Some(upper)) = (self.lower.value(), &mut self.upper.implied) {
            *upper =
                upper.saturating_add(lower.saturating_sub(*upper).rem_euclid(alignment as Wide));
        }
        self
    }

    /// The lower bound and the extent.
    pub fn span(self) -> Result<(i64, i64)> {
        let lower = self.lower.value().or(self.upper.value()).unwrap_or_default();
        let upper = self.upper.value().unwrap_or(lower);
        match [lower, upper.saturating_sub(lower), upper].map(i64::try_from) {
            [Ok(lower), Ok(extent), Ok(_)] => Ok((lower, extent)),
            _ => Err(Class::Arg.because("the datatype reaches further than 64 bits can address")),
        }
    }
}
