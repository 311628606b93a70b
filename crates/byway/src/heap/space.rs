//! Which parts of the heap are allocated. The same calls give the same offsets on every rank.

use std::collections::BTreeMap;
use std::ops::Range;

/// Every allocation begins at a multiple of this, as `cudaMalloc`'s do.
pub(super) const GRANULE: usize = 512;

pub(super) struct Space {
    /// The ends of the ranges, by their starts. No two free ones touch.
    free: BTreeMap<usize, usize>,
    used: BTreeMap<usize, usize>,
}

impl Space {
    pub(super) fn new(range: Range<usize>) -> Self {
        Self { free: [(range.start, range.end)].into(), used: BTreeMap::new() }
    }

    /// The lowest offset that will do. `len` is not 0.
    pub(super) fn take(&mut self, len: usize, alignment: usize) -> Option<usize> {
        let len = len.checked_next_multiple_of(GRANULE)?;
        let (gap, taken) = self.free.iter().find_map(|(&start, &end)| {
            let at = start.checked_next_multiple_of(alignment)?;
            (len <= end.checked_sub(at)?).then(|| (start..end, at..at + len))
        })?;
        self.free.remove(&gap.start);
        let rests = [(gap.start, taken.start), (taken.end, gap.end)];
        self.free.extend(rests.into_iter().filter(|(start, end)| start < end));
        self.used.insert(taken.start, taken.end);
        Some(taken.start)
    }

    /// Returns whether an allocation began there.
    pub(super) fn give_back(&mut self, offset: usize) -> bool {
        let Some(end) = self.used.remove(&offset) else { return false };
        let before = self.free.range(..offset).next_back().filter(|(_, end)| **end == offset);
        let start = before.map_or(offset, |(&start, _)| start);
        let end = self.free.remove(&end).unwrap_or(end);
        self.free.insert(start, end);
        true
    }

    pub(super) fn largest_gap(&self) -> usize {
        self.free.iter().map(|(start, end)| end - start).max().unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn allocations_never_overlap_and_freeing_them_all_makes_it_whole() {
        let (mut random, whole) = (fastrand::Rng::with_seed(1), 4096..1 << 20);
        let (mut space, mut live, mut refused) = (Space::new(whole.clone()), Vec::new(), 0);
        for _ in 0..5000 {
            let (len, alignment) = (random.usize(1..40_000), 1 << random.usize(0..14));
            if let Some(at) = space.take(len, alignment) {
                assert!(at % alignment.max(GRANULE) == 0 && whole.start <= at);
                assert!(at + len <= whole.end);
                assert!(live.iter().all(|it: &Range<usize>| it.end <= at || at + len <= it.start));
                live.push(at..at + len);
            } else {
                refused += 1;
                assert!(space.give_back(live.swap_remove(random.usize(..live.len())).start));
            }
        }
        assert!(refused > 100 && space.take(usize::MAX, 1).is_none());
        assert!(!space.give_back(live[0].start + 1));
        assert!(live.iter().all(|it| space.give_back(it.start)));
        assert_eq!(space.largest_gap(), whole.len());
    }
}
