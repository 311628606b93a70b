//! A type map as the standard defines it: a list of numbers with their displacements, and markers.

use crate::datatype::{Basic, Number};

/// Of a longer type map, only so many numbers are listed.
const MOST_LISTED: usize = 256;

#[derive(Clone, Copy)]
pub struct Entry {
    pub offset: i128,
    pub number: Number,
    /// It is the imaginary part of a complex number, and so no element of its own.
    pub continues: bool,
}

/// The least and the greatest of some displacements.
#[derive(Clone, Copy, Default)]
struct Extremes(Option<(i128, i128)>);

impl Extremes {
    fn at(low: i128, high: i128) -> Self {
        Self(Some((low, high)))
    }

    fn include(&mut self, other: Self, shift: i128) {
        let Some((low, high)) = other.0 else { return };
        let (low, high) = (low.saturating_add(shift), high.saturating_add(shift));
        self.0 = Some(self.0.map_or((low, high), |own| (own.0.min(low), own.1.max(high))));
    }
}

#[derive(Clone, Default)]
pub struct TypeMap {
    /// The first ones.
    pub entries: Vec<Entry>,
    pub size: u128,
    pub external_size: u128,
    pub elements: u128,
    alignment: usize,
    data: Extremes,
    /// The data, and the padding at the ends of structures.
    padded: Extremes,
    lower_markers: Extremes,
    upper_markers: Extremes,
}

pub fn external_size(number: Number) -> usize {
    match number {
        Number::Long | Number::UnsignedLong => 4,
        Number::WideChar => 2,
        _ => number.size(),
    }
}

impl TypeMap {
    pub fn of(basic: Basic) -> Self {
        let (mut map, mut end) = (Self::default(), 0usize);
        for number in basic.numbers() {
            let (start, continues) = (
                end.next_multiple_of(number.size()),
                end > 0 && matches!(basic, Basic::Complex(_)),
            );
            map.entries.push(Entry { offset: start as i128, number, continues });
            map.size += number.size() as u128;
            map.external_size += external_size(number) as u128;
            map.elements += u128::from(!continues);
            (map.alignment, end) = (map.alignment.max(number.size()), start + number.size());
        }
        (map.data, map.padded) = (Extremes::at(0, end as i128), Extremes::at(0, end as i128));
        map.pad();
        map
    }

    /// In place of the markers that it has.
    pub fn marked(&self, lower: Option<i128>, upper: Option<i128>) -> Self {
        let [lower_markers, upper_markers] = [lower, upper].map(|at| Extremes(at.zip(at)));
        Self { lower_markers, upper_markers, ..self.clone() }
    }

    /// Adds `count` copies of `other` from `start` on.
    pub fn append(&mut self, other: &Self, start: i128, count: usize, stride: i128) {
        let place = |at: usize| (at as i128).saturating_mul(stride).saturating_add(start);
        let copies = (0..count.min(MOST_LISTED)).flat_map(|at| {
            other
                .entries
                .iter()
                .map(move |&it| Entry { offset: it.offset.saturating_add(place(at)), ..it })
        });
        self.entries.extend(copies.take(MOST_LISTED - self.entries.len()));
        // Those in the middle of many lie between the first and the last.
        for shift in (0..count.min(8)).chain(count.checked_sub(1)).map(place) {
            self.data.include(other.data, shift);
            self.padded.include(other.padded, shift);
            self.lower_markers.include(other.lower_markers, shift);
            self.upper_markers.include(other.upper_markers, shift);
            self.alignment = self.alignment.max(other.alignment);
        }
        let add = |sum: &mut u128, each: u128| {
            *sum = each.saturating_mul(count as u128).saturating_add(*sum)
        };
        add(&mut self.size, other.size);
        add(&mut self.external_size, other.external_size);
        add(&mut self.elements, other.elements);
    }

    pub fn repeated(&self, count: usize, stride: i128) -> Self {
        let mut all = Self::default();
        all.append(self, 0, count, stride);
        all
    }

    /// Lengthens it to the next multiple of its alignment.
    pub fn pad(&mut self) {
        let (lower, alignment) = (self.bounds().0, self.alignment as i128);
        if let Some((_, end)) = &mut self.padded.0 {
            let excess = end.saturating_sub(lower).rem_euclid(alignment);
            *end = end.saturating_add((alignment - excess) % alignment);
        }
    }

    fn bounds(&self) -> (i128, i128) {
        let lower = self.lower_markers.0.or(self.padded.0).map(|it| it.0);
        let upper = self.upper_markers.0.or(self.padded.0).map(|it| it.1);
        (lower.or(upper).unwrap_or(0), upper.or(lower).unwrap_or(0))
    }

    pub fn extent(&self) -> i128 {
        self.bounds().1.saturating_sub(self.bounds().0)
    }

    /// The lower bound and the extent, and the same of its data alone. `None` if 64 bits cannot describe it.
    pub fn spans(&self) -> Option<[(i64, i64); 2]> {
        let span = |(lower, upper): (i128, i128)| {
            let (lower, upper) = (i64::try_from(lower).ok()?, i64::try_from(upper).ok()?);
            Some((lower, upper.checked_sub(lower)?))
        };
        i64::try_from(self.size).ok()?;
        Some([span(self.bounds())?, span(self.data.0.unwrap_or_default())?])
    }

    /// The displacement of each byte of the entries that are listed.
    pub fn bytes(&self) -> Vec<i128> {
        let bytes = |it: &Entry| it.offset..it.offset.saturating_add(it.number.size() as i128);
        self.entries.iter().flat_map(bytes).collect()
    }
}
