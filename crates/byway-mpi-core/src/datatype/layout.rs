//! Where a datatype's bytes lie, in a form whose size does not grow with its counts.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// `count` runs of `len` bytes, each `stride` after the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Runs {
    pub start: i64,
    pub len: usize,
    pub count: usize,
    pub stride: i64,
}

impl Runs {
    /// Those of its bytes that have these numbers, which may go on past its last.
    pub fn within(self, bytes: Range<usize>) -> impl Iterator<Item = Self> {
        let (mut at, end) = (bytes.start, bytes.end.min(self.len * self.count));
        std::iter::from_fn(move || {
            let left = end.checked_sub(at).filter(|&it| it > 0)?;
            let (run, skipped) = ((at / self.len) as i64, at % self.len);
            let len = left.min(self.len - skipped);
            let count = if len == self.len { left / len } else { 1 };
            at += len * count;
            let start = self.start.wrapping_add(run.wrapping_mul(self.stride));
            Some(Self { start: start.wrapping_add(skipped as i64), len, count, ..self })
        })
    }
}

#[derive(Clone)]
enum Body {
    Bytes(usize),
    Nested(Layout),
}

/// `count` of a body. The datatype's bounds have been checked, so offsets wrap only where they cancel out.
#[derive(Clone)]
pub(super) struct Loop {
    start: i64,
    count: usize,
    stride: i64,
    body: Body,
}

impl Loop {
    pub fn of_runs(Runs { start, len, count, stride }: Runs) -> Self {
        match count == 1 || stride == len as i64 {
            true => Self { start, count: 1, stride: 0, body: Body::Bytes(len * count) },
            false => Self { start, count, stride, body: Body::Bytes(len) },
        }
    }

    /// Stops once it has visited the bytes that are `left`.
    #[inline]
    pub fn walk(&self, base: i64, left: &mut usize, visit: &mut impl FnMut(Runs)) {
        let Self { count, stride, .. } = *self;
        let start = base.wrapping_add(self.start);
        match &self.body {
            &Body::Bytes(len) => {
                *left = left.saturating_sub(len * count);
                visit(Runs { start, len, count, stride });
            }
            Body::Nested(layout) => {
                for at in 0..count as i64 {
                    let base = start.wrapping_add(at.wrapping_mul(stride));
                    for inner in layout.0.iter() {
                        if *left == 0 {
                            return;
                        }
                        inner.walk(base, left, visit);
                    }
                }
            }
        }
    }
}

/// Loops in the order of the type map, none of them empty.
#[derive(Clone, Default)]
pub(super) struct Layout(Arc<[Loop]>);

impl Layout {
    /// Joins the runs that touch.
    pub fn of(loops: impl IntoIterator<Item = Loop>) -> Self {
        let mut joined: Vec<Loop> = Vec::new();
        for next in loops {
            match (joined.last_mut(), &next) {
                (
                    Some(Loop { start, count: 1, body: Body::Bytes(len), .. }),
                    Loop { count: 1, body: Body::Bytes(more), .. },
                ) if start.wrapping_add(*len as i64) == next.start => *len += more,
                _ => joined.push(next),
            }
        }
        Self(joined.into())
    }

    /// Whether it is one run.
    pub fn is_contiguous(&self) -> bool {
        matches!(*self.0, [] | [Loop { count: 1, body: Body::Bytes(_), .. }])
    }

    /// `count` copies from `start` on, with as few levels as will do. `None` if that is nothing.
    #[inline]
    pub fn repeated(&self, start: i64, count: usize, stride: i64) -> Option<Loop> {
        Some(match &*self.0 {
            _ if count == 0 => return None,
            [] => return None,
            [only] => {
                let inner = start.wrapping_add(only.start);
                match only.body {
                    _ if count == 1 => Loop { start: inner, ..only.clone() },
                    Body::Bytes(len) if only.count == 1 => {
                        Loop::of_runs(Runs { start: inner, len, count, stride })
                    }
                    _ if only.stride.checked_mul(only.count as i64) == Some(stride) => {
                        Loop { start: inner, count: only.count * count, ..only.clone() }
                    }
                    _ => Loop { start, count, stride, body: Body::Nested(self.clone()) },
                }
            }
            _ => Loop { start, count, stride, body: Body::Nested(self.clone()) },
        })
    }
}
