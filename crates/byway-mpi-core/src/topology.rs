//! Cartesian and graph topologies. Ranks are never reordered.

use crate::ensure;
use crate::error::{Class, Result};
use crate::group::Peer;

#[derive(Clone)]
pub enum Topology {
    Cartesian(Cartesian),
    Graph(Graph),
    /// This rank's incoming edges, and its outgoing ones.
    Distributed([Edges; 2]),
}

impl Topology {
    /// The ranks that `rank` receives from in a neighbourhood collective, and those that it sends to.
    pub fn neighbours(&self, rank: usize) -> [Vec<Peer>; 2] {
        let listed = |ranks: &[usize]| ranks.iter().copied().map(Peer::Rank).collect::<Vec<_>>();
        let both = match self {
            Self::Distributed(edges) => return edges.each_ref().map(|it| listed(&it.ranks)),
            Self::Graph(graph) => listed(&graph.0[rank]),
            Self::Cartesian(grid) => (0..grid.0.len())
                .flat_map(|axis| [-1, 1].map(|steps| grid.neighbour(rank, axis, steps)))
                .collect(),
        };
        [both.clone(), both]
    }
}

/// Each dimension's length, and whether it is periodic.
#[derive(Clone)]
pub struct Cartesian(Vec<(usize, bool)>);

impl Cartesian {
    /// For a communicator of `ranks`.
    pub fn new(dimensions: Vec<(usize, bool)>, ranks: usize) -> Result<Self> {
        ensure!(dimensions.iter().all(|it| it.0 > 0), Dims, "a dimension has no ranks");
        let grid = Self(dimensions);
        ensure!(
            grid.size() <= ranks,
            Arg,
            "the grid has {} ranks, and the communicator {ranks}",
            grid.size()
        );
        Ok(grid)
    }

    pub fn dimensions(&self) -> &[(usize, bool)] {
        &self.0
    }

    pub fn size(&self) -> usize {
        self.0.iter().fold(1, |size: usize, it| size.saturating_mul(it.0))
    }

    pub fn coordinates(&self, rank: usize) -> Result<Vec<usize>> {
        ensure!(rank < self.size(), Rank, "there is no rank {rank}: the grid has {}", self.size());
        Ok((0..self.0.len()).map(|axis| rank / self.stride(axis) % self.0[axis].0).collect())
    }

    fn stride(&self, axis: usize) -> usize {
        self.0[axis + 1..].iter().map(|it| it.0).product()
    }

    fn wrap(&self, axis: usize, coordinate: i64) -> Option<usize> {
        let (len, is_periodic) = self.0[axis];
        let wrapped = coordinate.rem_euclid(len as i64);
        (is_periodic || wrapped == coordinate).then_some(wrapped as usize)
    }

    /// There is one coordinate for each dimension.
    pub fn rank_at(&self, coordinates: impl IntoIterator<Item = i64>) -> Result<usize> {
        let offset = |(axis, coordinate)| match self.wrap(axis, coordinate) {
            Some(at) => Ok(at * self.stride(axis)),
            None => Err(Class::Arg.because(format!(
                "{coordinate} is outside dimension {axis}, which is not periodic"
            ))),
        };
        coordinates.into_iter().enumerate().map(offset).sum()
    }

    fn neighbour(&self, rank: usize, axis: usize, steps: i64) -> Peer {
        let (stride, from) = (self.stride(axis), rank / self.stride(axis) % self.0[axis].0);
        let to = self.wrap(axis, (from as i64).saturating_add(steps));
        to.map_or(Peer::Null, |to| Peer::Rank(rank - from * stride + to * stride))
    }

    /// The source and the destination of a shift.
    pub fn shift(&self, rank: usize, axis: usize, steps: i64) -> Result<[Peer; 2]> {
        ensure!(
            axis < self.0.len(),
            Dims,
            "there is no dimension {axis}: the grid has {}",
            self.0.len()
        );
        Ok([steps.saturating_neg(), steps].map(|steps| self.neighbour(rank, axis, steps)))
    }

    /// The grid of the dimensions that are `kept`, and a number for the one of those that `rank` is in.
    pub fn slice(&self, rank: usize, kept: &[bool]) -> Result<(Self, usize)> {
        ensure!(
            kept.len() == self.0.len(),
            Dims,
            "the grid has {} dimensions, not {}",
            self.0.len(),
            kept.len()
        );
        let dropped =
            self.coordinates(rank)?.into_iter().enumerate().filter(|&(axis, _)| !kept[axis]);
        let dimensions = self.0.iter().zip(kept).filter(|it| *it.1).map(|it| *it.0);
        Ok((Self(dimensions.collect()), dropped.map(|(axis, at)| at * self.stride(axis)).sum()))
    }
}

/// Each rank's neighbours.
#[derive(Clone)]
pub struct Graph(Vec<Vec<usize>>);

impl Graph {
    /// For a communicator of `ranks`.
    pub fn new(neighbours: Vec<Vec<usize>>, ranks: usize) -> Result<Self> {
        let nodes = neighbours.len();
        ensure!(
            nodes <= ranks,
            Arg,
            "the graph has {nodes} nodes, and the communicator {ranks} ranks"
        );
        ensure!(
            neighbours.iter().flatten().all(|&it| it < nodes),
            Arg,
            "an edge leaves the graph's {nodes} nodes"
        );
        Ok(Self(neighbours))
    }

    pub fn nodes(&self) -> &[Vec<usize>] {
        &self.0
    }
}

#[derive(Clone, Default)]
pub struct Edges {
    /// At their other ends.
    pub ranks: Vec<usize>,
    pub weights: Option<Vec<i32>>,
}

/// `MPI_Dims_create`. Fills in the dimensions that are 0, as evenly as can be, and the longest first.
pub fn balanced_dimensions(ranks: usize, dimensions: &mut [usize]) -> Result {
    /// The ways to make `number` of `count` factors that do not rise, and are at most `most`.
    fn factorings(number: usize, count: usize, most: usize, divisors: &[usize]) -> Vec<Vec<usize>> {
        if number == 1 || count == 0 {
            return Vec::from_iter((number == 1).then(|| vec![1; count]));
        }
        let can_lead = |&&first: &&usize| {
            number.is_multiple_of(first) && first.saturating_pow(count.min(64) as u32) >= number
        };
        // An even grid's longest side is one of the first few that can be, and this bounds the search.
        let leaders = divisors.iter().take_while(|&&it| it <= most).filter(can_lead);
        let led = leaders.map(|&first| {
            let rests = factorings(number / first, count - 1, first, divisors).into_iter();
            rests
                .map(|rest| [vec![first], rest].concat())
                .max_by(|a, b| a.iter().rev().cmp(b.iter().rev()))
        });
        led.flatten().take(4).collect()
    }
    let fixed = dimensions.iter().fold(1, |product: usize, &it| product.saturating_mul(it.max(1)));
    let (left, open) = (ranks / fixed, dimensions.iter().filter(|&&it| it == 0).count());
    let small = (1..=left.isqrt()).filter(|it| left.is_multiple_of(*it));
    let mut divisors: Vec<_> = small.flat_map(|it| [it, left / it]).collect();
    divisors.sort_unstable();
    divisors.dedup();
    // Of two with the same spread, MPICH takes the one whose shortest side is longer.
    let unevenness = |it: &Vec<usize>| {
        it.first().zip(it.last()).map(|(most, least)| (most - least, usize::MAX - least))
    };
    let Some(found) = factorings(left, open, left, &divisors)
        .into_iter()
        .min_by_key(unevenness)
        .filter(|_| left * fixed == ranks)
    else {
        return Err(
            Class::Dims.because(format!("{ranks} ranks do not make a grid of {dimensions:?}"))
        );
    };
    dimensions.iter_mut().filter(|it| **it == 0).zip(found).for_each(|(it, len)| *it = len);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dimensions_are_as_even_as_can_be() {
        let of = |ranks, mut given: Vec<usize>| {
            balanced_dimensions(ranks, &mut given).ok().map(|()| given)
        };
        assert_eq!(of(72, vec![0, 0]), Some(vec![9, 8]));
        assert_eq!(of(360, vec![0, 0, 0]), Some(vec![10, 6, 6]));
        assert_eq!(of(5040, vec![0, 0, 0]), Some(vec![21, 16, 15]));
        assert_eq!(of(6, vec![0, 3, 0]), Some(vec![2, 3, 1]));
        assert_eq!(of(2_147_483_647, vec![0, 0]), Some(vec![2_147_483_647, 1]));
        assert_eq!([of(7, vec![0, 3, 0]), of(6, vec![3]), of(0, vec![0])], [None, None, None]);
    }
}
