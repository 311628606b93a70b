//! Reads a fuzzer's bytes as calls of the constructors, and makes each on a datatype and on its type map.

use std::sync::LazyLock;

use super::type_map::TypeMap;
use crate::datatype::{Axis, Basic, Datatype, Distribution, Number, Part};
use crate::error::Result;

/// From this byte on, a number is near a power of 2.
pub const HUGE: u8 = 224;
/// How many of the latest datatypes can be built on.
const MOST_KEPT: usize = 6;
/// The longest dimension whose indices are listed one by one.
const LONGEST_AXIS: usize = 64;

type Pair = (Datatype, TypeMap);

/// They are never freed, so they are made once.
static PREDEFINED: LazyLock<Vec<Pair>> = LazyLock::new(|| {
    use Number::*;
    let plain = [U8, I16, I32, F64, Long, WideChar, F128].map(Basic::Number);
    let others = [Basic::Complex(F32), Basic::Pair(I16, I32), Basic::Pair(F64, I32)];
    let basics =
        plain.into_iter().chain(others).map(|it| (Datatype::predefined(it), TypeMap::of(it)));
    let markers =
        [(false, Some(0), None), (true, None, Some(0))].map(|(is_upper, lower, upper)| {
            (Datatype::marker(is_upper), TypeMap::default().marked(lower, upper))
        });
    basics.chain(markers).collect()
});

/// Past the input's end every choice is the first.
pub struct Script<'a> {
    input: &'a [u8],
    /// The latest first.
    made: Vec<Pair>,
}

impl<'a> Script<'a> {
    pub fn new(input: &'a [u8]) -> Self {
        Self { input, made: Vec::new() }
    }

    pub fn has_ended(&self) -> bool {
        self.input.is_empty()
    }

    pub fn byte(&mut self) -> u8 {
        self.input.split_off_first().copied().unwrap_or(0)
    }

    /// Mostly one below `few`. Like any that C can pass, it has at most 63 bits.
    fn number(&mut self, few: u8) -> usize {
        match self.byte() {
            small @ ..HUGE => (small % few).into(),
            huge => ((1 << (self.byte() % 64)) - 1 + usize::from(huge % 3)).min(i64::MAX as usize),
        }
    }

    pub fn count(&mut self) -> usize {
        // Zeroes end all nesting, so they are rare.
        match self.number(16) {
            small @ 1..16 => small % 4 + 1,
            other => other,
        }
    }

    /// In bytes. Whole items are the ones that leave no gap.
    fn offset(&mut self, old: &Datatype) -> i64 {
        let unit = [old.extent(), old.size() as i64, 1, -3, old.extent().saturating_neg()];
        unit[usize::from(self.byte()) % unit.len()].saturating_mul(self.number(6) as i64)
    }

    fn old(&mut self) -> Pair {
        let choice = usize::from(self.byte());
        let made = self.made.get(choice % (MOST_KEPT + 2));
        made.unwrap_or(&PREDEFINED[choice / (MOST_KEPT + 2) % PREDEFINED.len()]).clone()
    }

    pub fn keep(&mut self, datatype: Datatype, map: TypeMap) {
        self.made.truncate(MOST_KEPT - 1);
        self.made.insert(0, (datatype, map));
    }

    /// The next datatype, unless it is rightly refused.
    pub fn build(&mut self) -> Option<Pair> {
        let (made, map) = match self.byte() % 7 {
            0 | 1 => self.strided(),
            2 => self.listed(false),
            3 | 4 => self.listed(true),
            5 => self.resized(),
            _ => return self.array(),
        };
        assert_eq!(made.is_ok(), map.spans().is_some(), "{:?}", made.err());
        Some((made.ok()?, map))
    }

    fn strided(&mut self) -> (Result<Datatype>, TypeMap) {
        let (old, map) = self.old();
        let (count, len, stride) = (self.count(), self.count(), self.offset(&old));
        (
            old.strided(count, len, stride),
            map.repeated(len, map.extent()).repeated(count, stride.into()),
        )
    }

    fn listed(&mut self, padded: bool) -> (Result<Datatype>, TypeMap) {
        let (mut parts, mut all) = (Vec::new(), TypeMap::default());
        for _ in 0..self.byte() % 5 {
            let (old, map) = self.old();
            let (offset, count) = (self.offset(&old), self.count());
            all.append(&map, offset.into(), count, map.extent());
            parts.push((offset, count, old));
        }
        if padded {
            all.pad();
        }
        let parts =
            parts.iter().map(|&(offset, count, ref datatype)| Part { offset, count, datatype });
        (Datatype::listed(parts, padded), all)
    }

    fn resized(&mut self) -> (Result<Datatype>, TypeMap) {
        let (old, map) = self.old();
        let (lower, extent) = (self.offset(&old), self.offset(&old));
        let upper = i128::from(lower) + i128::from(extent);
        (old.resized(lower, extent), map.marked(Some(lower.into()), Some(upper)))
    }

    /// One dimension of a subarray or of a distributed array.
    fn array(&mut self) -> Option<Pair> {
        let (old, map) = self.old();
        let (size, start, len, ranks) =
            (self.number(12), self.number(4), self.count(), self.count().max(1));
        let (way, place) = (self.byte() % 5, start % ranks);
        let (how, block) = match way {
            1 => (Distribution::Block(None), size.div_ceil(ranks)),
            2 => (Distribution::Block(Some(len)), len),
            3 => (Distribution::Cyclic(Some(len)), len),
            _ => (Distribution::Cyclic(None), 1),
        };
        let axis = if way == 0 {
            Axis::range(size, start, len)
        } else {
            Axis::share(size, how, place, ranks)
        };
        let (made, whole) = (old.array([axis.ok()?]), size as i128 * map.extent());
        if size > LONGEST_AXIS {
            assert!(made.ok().is_none_or(|it| i128::from(it.extent()) == whole));
            return None;
        }
        let is_taken = |at: &usize| {
            if way == 0 { (start..start + len).contains(at) } else { at / block % ranks == place }
        };
        let mut all = TypeMap::default();
        (0..size).filter(is_taken).for_each(|at| all.append(&map, at as i128 * map.extent(), 1, 0));
        // The steps on the way have bounds too, which may be too wide where the result's are not.
        let is_modest = |it: [(i64, i64); 2]| {
            it.iter().all(|it| (it.0.unsigned_abs() | it.1.unsigned_abs()) >> 50 == 0)
        };
        assert!(made.is_ok() || map.size >> 50 > 0 || !map.spans().is_some_and(is_modest));
        Some((made.ok()?, all.marked(Some(0), Some(whole))))
    }
}
