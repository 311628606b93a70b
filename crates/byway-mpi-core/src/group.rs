//! Groups, which in MPI are only lists of ranks.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::ensure;
use crate::error::Result;

/// The other end of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Peer {
    Rank(usize),
    Any,
    /// `MPI_PROC_NULL`.
    Null,
}

/// From the most alike to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Likeness {
    Identical,
    /// The same ranks in another order.
    Similar,
    Unequal,
}

/// Some of the world's ranks, in an order.
#[derive(Clone, Default)]
pub struct Group(Arc<[usize]>);

impl FromIterator<usize> for Group {
    fn from_iter<I: IntoIterator<Item = usize>>(world_ranks: I) -> Self {
        Self(world_ranks.into_iter().collect())
    }
}

impl Group {
    pub fn size(&self) -> usize {
        self.0.len()
    }

    pub fn world_ranks(&self) -> &[usize] {
        &self.0
    }

    /// Its number for a rank of the world.
    pub fn place_of(&self, world_rank: usize) -> Option<usize> {
        self.0.iter().position(|&rank| rank == world_rank)
    }

    /// What `other` calls each of its ranks.
    pub fn places_in(&self, other: &Self) -> Vec<Option<usize>> {
        let places: FxHashMap<_, _> = other.0.iter().zip(0..).collect();
        self.0.iter().map(|rank| places.get(rank).copied()).collect()
    }

    /// The same, where all must be members.
    pub(crate) fn places_within(&self, other: &Self) -> Result<Vec<usize>> {
        let places: Vec<_> = self.places_in(other).into_iter().flatten().collect();
        ensure!(
            places.len() == self.size(),
            Group,
            "the group has ranks that the communicator lacks"
        );
        Ok(places)
    }

    pub fn compare(&self, other: &Self) -> Likeness {
        match self.size() == other.size() {
            true if self.0 == other.0 => Likeness::Identical,
            true if self.difference(other).size() == 0 => Likeness::Similar,
            _ => Likeness::Unequal,
        }
    }

    pub fn check_rank(&self, rank: usize) -> Result {
        ensure!(
            rank < self.size(),
            Rank,
            "there is no rank {rank}: the group has {} ranks",
            self.size()
        );
        Ok(())
    }

    pub fn include(&self, ranks: impl IntoIterator<Item = usize>) -> Result<Self> {
        let mut seen = FxHashSet::default();
        let member = |rank| {
            self.check_rank(rank)?;
            ensure!(seen.insert(rank), Rank, "rank {rank} is listed twice");
            Ok(self.0[rank])
        };
        ranks.into_iter().map(member).collect()
    }

    fn filter(&self, other: &Self, is_in_other: bool) -> Self {
        let ranks = self.0.iter().zip(self.places_in(other));
        ranks.filter(|(_, place)| place.is_some() == is_in_other).map(|(&rank, _)| rank).collect()
    }

    pub fn intersection(&self, other: &Self) -> Self {
        self.filter(other, true)
    }

    pub fn difference(&self, other: &Self) -> Self {
        self.filter(other, false)
    }

    pub fn union(&self, other: &Self) -> Self {
        self.0.iter().chain(other.difference(self).world_ranks()).copied().collect()
    }
}
