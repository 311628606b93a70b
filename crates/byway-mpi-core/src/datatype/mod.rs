//! Datatypes: which numbers a buffer holds, and where.

mod array;
mod basic;
mod bounds;
mod external;
mod layout;
#[cfg(test)]
mod tests;

use crate::ensure;
use crate::error::{Class, Result};
use crate::reference::Ref;
pub use array::{Axis, Distribution};
pub use basic::{Basic, Number};
use bounds::Bounds;
pub(crate) use layout::Runs;
use layout::{Layout, Loop};

/// How deep datatypes may be nested. Walking one takes stack in proportion.
const DEEPEST: usize = 1000;

/// A clone is the same datatype.
#[derive(Clone)]
pub struct Datatype(Ref<Description>);

#[derive(Default)]
struct Description {
    size: usize,
    /// The same in `external32`.
    external_size: usize,
    /// The lower bound and the extent.
    span: (i64, i64),
    /// The same of the data alone.
    true_span: (i64, i64),
    /// Items that follow each other leave no gap, and are in order.
    is_dense: bool,
    /// If it holds one kind only.
    basic: Option<Basic>,
    layout: Layout,
    bounds: Bounds,
    true_bounds: Bounds,
    alignment: usize,
    depth: usize,
    /// Its type signature, unless it is of one kind: so many of each of these, in turn.
    members: Vec<(usize, Datatype)>,
    /// The basic elements in one item.
    elements: usize,
}

/// `count` items from `offset` bytes on.
#[derive(Clone, Copy)]
pub struct Part<'a> {
    pub offset: i64,
    pub count: usize,
    pub datatype: &'a Datatype,
}

impl Description {
    fn finish(mut self) -> Result<Self> {
        ensure!(self.depth <= DEEPEST, Arg, "datatypes can be nested {DEEPEST} deep");
        (self.span, self.true_span) = (self.bounds.span()?, self.true_bounds.span()?);
        self.is_dense = self.layout.is_contiguous() && self.span.1 == self.size as i64;
        Ok(self)
    }

    /// Adds `count` of a member to the type signature.
    fn add(&mut self, count: usize, member: &Datatype) -> Result {
        let size = count.saturating_mul(member.size()).saturating_add(self.size);
        ensure!(
            size <= i64::MAX as usize,
            Count,
            "the datatype has more bytes than 63 bits can count"
        );
        self.depth = self.depth.max(member.0.depth + 1);
        if size > self.size {
            self.basic = member.basic().filter(|&it| self.size == 0 || self.basic == Some(it));
            (self.size, self.elements) = (size, self.elements + count * member.0.elements);
            self.external_size += count * member.0.external_size;
            self.alignment = self.alignment.max(member.0.alignment);
            match self.members.last_mut() {
                Some((earlier, last)) if std::ptr::eq(&*last.0, &*member.0) => *earlier += count,
                _ => self.members.push((count, member.clone())),
            }
        }
        Ok(())
    }
}

impl Datatype {
    /// It is never freed, so make each once.
    pub fn predefined(basic: Basic) -> Self {
        let (mut end, mut runs) = (0usize, Vec::new());
        for len in basic.numbers().map(Number::size) {
            let start = end.next_multiple_of(len);
            runs.push(Loop::of_runs(Runs { start: start as i64, len, count: 1, stride: 0 }));
            end = start + len;
        }
        let (alignment, true_bounds) =
            (basic.numbers().map(Number::size).max().unwrap_or(1), Bounds::implied(0, end as i128));
        Self::leak(Description {
            size: basic.size(),
            external_size: basic.numbers().map(Number::external_size).sum(),
            basic: Some(basic),
            layout: Layout::of(runs),
            bounds: true_bounds.padded(alignment),
            true_bounds,
            alignment,
            elements: if matches!(basic, Basic::Pair(..)) { 2 } else { 1 },
            ..Description::default()
        })
    }

    /// `MPI_UB`, or else `MPI_LB`. It is never freed either.
    pub fn marker(is_upper: bool) -> Self {
        let bounds = Bounds::marked((!is_upper).then_some(0), is_upper.then_some(0));
        Self::leak(Description { bounds, ..Description::default() })
    }

    fn leak(description: Description) -> Self {
        Self(Ref::leak(description.finish().expect("it is small")))
    }

    fn new(description: Description) -> Result<Self> {
        description.finish().map(|it| Self(Ref::new(it)))
    }

    /// `count` blocks of `len` items, each `stride` bytes after the one before.
    pub fn strided(&self, count: usize, len: usize, stride: i64) -> Result<Self> {
        let (old, mut new, extent) = (&self.0, Description::default(), self.extent());
        new.add(count.saturating_mul(len), self)?;
        let spread = |bounds: Bounds| bounds.repeated(0, len, extent).repeated(0, count, stride);
        (new.bounds, new.true_bounds) = (spread(old.bounds), spread(old.true_bounds));
        if new.size > 0 {
            let block = Layout::of(old.layout.repeated(0, len, extent));
            new.layout = Layout::of(block.repeated(0, count, stride));
        }
        Self::new(new)
    }

    /// Parts in any places. A structure is `padded` to its alignment.
    pub fn listed<'a>(parts: impl IntoIterator<Item = Part<'a>>, padded: bool) -> Result<Self> {
        let (mut new, mut loops) = (Description::default(), Vec::new());
        for Part { offset, count, datatype } in parts {
            new.add(count, datatype)?;
            let (old, extent) = (&datatype.0, datatype.extent());
            new.bounds = new.bounds.join(old.bounds.repeated(offset, count, extent));
            new.true_bounds = new.true_bounds.join(old.true_bounds.repeated(offset, count, extent));
            loops.extend(old.layout.repeated(offset, count, extent));
        }
        if padded {
            new.bounds = new.bounds.padded(new.alignment.max(1));
        }
        Self::new(Description { layout: Layout::of(loops), ..new })
    }

    pub fn resized(&self, lower: i64, extent: i64) -> Result<Self> {
        let (mut new, lower) = (Description::default(), i128::from(lower));
        new.add(1, self)?;
        let bounds = Bounds::marked(Some(lower), Some(lower + i128::from(extent)));
        let (layout, true_bounds) = (self.0.layout.clone(), self.0.true_bounds);
        Self::new(Description { layout, bounds, true_bounds, ..new })
    }

    /// Bytes with no type, in the places that another rank has listed.
    pub(crate) fn of_runs(runs: &[Runs]) -> Result<Self> {
        let mut new = Description::default();
        for &Runs { start, len, count, stride } in runs {
            let size = len.checked_mul(count).and_then(|it| it.checked_add(new.size));
            let size = size.filter(|&size| size > new.size && size <= i64::MAX as usize);
            new.size =
                size.ok_or_else(|| Class::Type.because("a datatype's size is out of range"))?;
            new.bounds =
                new.bounds.join(Bounds::implied(0, len as i128).repeated(start, count, stride));
        }
        let layout = Layout::of(runs.iter().copied().map(Loop::of_runs));
        Self::new(Description { layout, true_bounds: new.bounds, ..new })
    }

    /// The bytes of data in one item.
    #[inline(always)]
    pub fn size(&self) -> usize {
        self.0.size
    }

    pub fn lower_bound(&self) -> i64 {
        self.0.span.0
    }

    #[inline(always)]
    pub fn extent(&self) -> i64 {
        self.0.span.1
    }

    /// The lower bound and the extent of its data alone.
    #[inline(always)]
    pub fn true_span(&self) -> (i64, i64) {
        self.0.true_span
    }

    /// The one kind that it holds, if it has no other.
    #[inline(always)]
    pub fn basic(&self) -> Option<Basic> {
        self.0.basic
    }

    /// Whether any number of items is one run of bytes, which starts at their address.
    #[inline(always)]
    pub(crate) fn is_plain(&self) -> bool {
        self.0.is_dense && self.0.true_span.0 == 0
    }

    /// Whether `count` items are one run of bytes, which starts at the true lower bound.
    #[inline(always)]
    pub(crate) fn is_contiguous(&self, count: usize) -> bool {
        self.0.is_dense || count == 0 || (count == 1 && self.0.layout.is_contiguous())
    }

    /// The first byte of `count` items, and the length to their last.
    pub(crate) fn reach(&self, count: usize) -> Result<(i64, i64)> {
        self.0.true_bounds.repeated(0, count, self.extent()).span()
    }

    /// Visits the bytes of `count` items at `base`, in the order of the type map.
    #[inline]
    pub(crate) fn walk(&self, base: i64, count: usize, visit: impl FnMut(Runs)) {
        self.walk_first(usize::MAX, base, count, visit);
    }

    /// The same, as far as the runs that have the first `len` bytes.
    #[inline]
    pub(crate) fn walk_first(
        &self,
        mut len: usize,
        base: i64,
        count: usize,
        mut visit: impl FnMut(Runs),
    ) {
        if let Some(whole) = self.0.layout.repeated(0, count, self.extent()) {
            whole.walk(base, &mut len, &mut visit);
        }
    }

    /// Visits the type signature of `count` items, as so many of each kind in turn.
    fn walk_signature(&self, count: usize, visit: &mut impl FnMut(Basic, usize)) {
        match self.basic() {
            Some(basic) => visit(basic, count * (self.size() / basic.size())),
            None if self.size() == 0 => {}
            None => (0..count).flat_map(|_| &self.0.members).for_each(|(count, member)| {
                member.walk_signature(*count, visit);
            }),
        }
    }

    /// The basic elements in so many bytes of data. `None` if they end within one.
    pub fn elements_in(&self, len: usize) -> Option<usize> {
        let Some(items) = len.checked_div(self.size()) else { return (len == 0).then_some(0) };
        let (mut left, mut elements) = (len % self.size(), items * self.0.elements);
        for (count, member) in &self.0.members {
            if left == 0 {
                break;
            }
            let taken = left.min(count * member.size());
            (left, elements) = (left - taken, elements + member.elements_in(taken)?);
        }
        match self.basic() {
            _ if left == 0 => Some(elements),
            Some(Basic::Pair(value, _)) if left == value.size() => Some(elements + 1),
            _ => None,
        }
    }

    /// The reverse of [`elements_in`](Self::elements_in).
    pub fn len_of(&self, elements: usize) -> usize {
        let Some(items) = elements.checked_div(self.0.elements) else { return 0 };
        let (mut left, mut len) = (elements % self.0.elements, items.saturating_mul(self.size()));
        for (count, member) in &self.0.members {
            if left == 0 {
                break;
            }
            let taken = left.min(count * member.0.elements);
            (left, len) = (left - taken, len.saturating_add(member.len_of(taken)));
        }
        match self.basic() {
            Some(Basic::Pair(value, _)) if left > 0 => len.saturating_add(value.size()),
            _ => len,
        }
    }
}
