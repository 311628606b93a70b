//! Where a group's ranks are, as a grid: nodes of ranks that share a host, and digits of nodes.

use std::collections::BTreeMap;

/// The most ranks that all talk to each other. A host with more is several nodes.
const MAX_NODE: usize = 16;
/// The most nodes that all talk to each other, unless their number has a larger prime factor.
const MAX_RADIX: usize = 8;

/// The same on every rank of a group.
#[derive(Debug)]
pub struct Placement {
    /// The ranks of each node, in order.
    pub(super) nodes: Vec<Vec<usize>>,
    positions: Vec<Position>,
    /// The factors of the number of nodes.
    pub(super) radices: Vec<usize>,
    /// The size of the smallest node. That many ranks of each node talk to other nodes.
    pub(super) workers: usize,
    widest: usize,
    near: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Position {
    pub node: usize,
    /// Its place in the node.
    pub local: usize,
    /// Its place among all ranks, counted node by node.
    pub overall: usize,
}

impl Placement {
    /// `hosts` names each rank's host. `shares_memory` says that the ranks of a host may use `shm`.
    pub fn new(hosts: &[usize], shares_memory: bool) -> Self {
        let mut by_host = BTreeMap::<usize, Vec<usize>>::new();
        hosts
            .iter()
            .enumerate()
            .for_each(|(rank, host)| by_host.entry(*host).or_default().push(rank));
        let split = |ranks: &Vec<usize>| {
            let parts = ranks.len().div_ceil(MAX_NODE);
            let edge = |part: usize| ranks.len() * part / parts;
            (0..parts).map(|part| ranks[edge(part)..edge(part + 1)].to_vec()).collect::<Vec<_>>()
        };
        let nodes: Vec<_> = by_host.values().flat_map(split).collect();
        let mut positions = vec![Position::default(); hosts.len()];
        let places = nodes.iter().enumerate().flat_map(|(node, ranks)| {
            ranks.iter().enumerate().map(move |(local, &rank)| (node, local, rank))
        });
        for (overall, (node, local, rank)) in places.enumerate() {
            positions[rank] = Position { node, local, overall };
        }
        let (mut radices, mut left) = (Vec::new(), nodes.len());
        while left > 1 {
            let mut factors = (2..=MAX_RADIX).rev().chain(MAX_RADIX + 1..);
            radices.extend(factors.find(|factor| left % factor == 0));
            left /= radices[radices.len() - 1];
        }
        let sizes = || nodes.iter().map(Vec::len);
        let (workers, widest) = (sizes().min().unwrap_or(1), sizes().max().unwrap_or(1));
        Self {
            near: shares_memory && by_host.len() == 1,
            nodes,
            positions,
            radices,
            workers,
            widest,
        }
    }

    /// The number of ranks.
    #[inline]
    pub fn size(&self) -> usize {
        self.positions.len()
    }

    #[inline]
    pub(super) fn position(&self, rank: usize) -> Position {
        self.positions[rank]
    }

    /// The ranks of a rank's node, in order.
    pub fn node_of(&self, rank: usize) -> &[usize] {
        &self.nodes[self.position(rank).node]
    }

    /// Whether a reduction may store the sum of only some ranks' elements, in the elements' own type.
    #[inline]
    pub fn has_partial_sums(&self) -> bool {
        self.nodes.len() > 1 && self.size() > 2
    }

    /// Whether all its ranks may share memory, and are few enough to be one node.
    pub fn is_one_node(&self) -> bool {
        self.near && self.nodes.len() == 1
    }

    pub(super) fn node_count(&self) -> usize {
        self.nodes.len()
    }

    /// Whether every message passes through shared memory.
    pub(super) fn is_near(&self) -> bool {
        self.near
    }

    /// Among how many ranks a large reduction is shared out.
    pub(super) fn owners(&self) -> usize {
        self.workers * self.nodes.len()
    }

    /// How many times its own length a rank receives in one round of a large reduction.
    pub(super) fn operands(&self) -> usize {
        self.widest.div_ceil(self.workers)
    }

    /// The rank of `node` that handles the block of `rank` there.
    pub(super) fn delegate(&self, node: usize, rank: usize) -> usize {
        let (ranks, position) = (&self.nodes[node], self.position(rank));
        if position.node == node { rank } else { ranks[position.overall % ranks.len()] }
    }
}
