//! One call, and what it must do on each rank.

use byway::{Collective, Element, Reduction};

use crate::reference;
use Kind::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Barrier,
    Broadcast,
    Reduce,
    AllReduce,
    AllGather,
    ReduceScatter,
    Gather,
    Scatter,
    AllToAll,
    /// A batch that sends to the next rank and receives from the one before.
    Ring,
    /// The same by a send and a receive. Rank 0 sends first, and the others receive first.
    Relay,
}

#[derive(Clone, Copy, Debug)]
pub struct Case {
    pub kind: Kind,
    pub element: Element,
    pub reduction: Reduction,
    /// The elements in a block. Uneven blocks have from none to one and a half times as many.
    pub count: usize,
    /// Taken modulo the group's size.
    pub root: usize,
    pub uneven: bool,
    pub in_place: bool,
}

/// A case in a group of some size.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub case: Case,
    pub size: usize,
}

impl Case {
    pub fn new(kind: Kind, count: usize) -> Self {
        let (element, reduction) = (Element::U32, Reduction::Sum);
        Self { kind, element, reduction, count, root: count, uneven: false, in_place: false }
    }

    /// Every collective in each of its forms.
    pub fn collectives(count: usize) -> Vec<Self> {
        let even = [Broadcast, Reduce, AllReduce].map(|kind| (kind, false));
        let blocks = [AllGather, ReduceScatter, Gather, Scatter, AllToAll];
        let forms = even.into_iter().chain(blocks.iter().flat_map(|&it| [(it, false), (it, true)]));
        let both = |(nth, (kind, uneven))| {
            let case = Self { uneven, ..Self::new(kind, count) };
            [
                Self { root: count + nth, ..case },
                Self { root: count + nth + 1, in_place: true, ..case },
            ]
        };
        forms.enumerate().flat_map(both).chain([Self::new(Barrier, 0)]).collect()
    }

    /// Those, and sends and receives.
    pub fn all(count: usize) -> Vec<Self> {
        [Self::collectives(count), vec![Self::new(Ring, count), Self::new(Relay, count)]].concat()
    }

    /// A call for the direct algorithm, and one for the pairs' channels.
    pub fn brief(count: usize) -> Vec<Self> {
        vec![Self::new(AllReduce, count), Self::new(Ring, count)]
    }
}

impl Call {
    fn root(self) -> usize {
        self.case.root % self.size
    }

    pub fn next(self, rank: usize) -> usize {
        (rank + 1) % self.size
    }

    pub fn previous(self, rank: usize) -> usize {
        (rank + self.size - 1) % self.size
    }

    /// The counts of the blocks of `rank`'s input, or with `incoming` of its output.
    fn counts(self, rank: usize, incoming: bool) -> Vec<usize> {
        let Case { kind, count, uneven, in_place, .. } = self.case;
        let count = |other: usize| {
            let (from, to) = if incoming { (other, rank) } else { (rank, other) };
            let pick = match kind {
                AllToAll if in_place => from + to,
                AllToAll => 2 * from + to,
                _ => other,
            };
            if uneven { [count, 0, 3 * count / 2, count / 2][pick % 4] } else { count }
        };
        (0..self.size).map(count).collect()
    }

    /// The start and the length, in bytes, of one block of `rank`'s input.
    fn block(self, rank: usize, block: usize) -> (usize, usize) {
        let (counts, unit) = (self.counts(rank, false), self.case.element.size());
        (counts[..block].iter().sum::<usize>() * unit, counts[block] * unit)
    }

    /// The bytes in the input and in the output.
    pub fn lens(self, rank: usize) -> [usize; 2] {
        let unit = self.case.element.size();
        let total = |incoming| self.counts(rank, incoming).iter().sum::<usize>() * unit;
        let at_root = |len| if rank == self.root() { len } else { 0 };
        let own = self.block(rank, rank).1;
        match self.case.kind {
            Barrier => [0, 0],
            Broadcast => [at_root(own), own],
            Reduce => [own, at_root(own)],
            AllReduce | Ring | Relay => [own, own],
            AllGather => [own, total(true)],
            ReduceScatter => [total(false), own],
            Gather => [own, at_root(total(true))],
            Scatter => [at_root(total(false)), own],
            AllToAll => [total(false), total(true)],
        }
    }

    /// Where the input and the output begin in the one buffer of a call in place.
    pub fn offsets(self, rank: usize) -> [usize; 2] {
        let start = self.block(rank, rank).0;
        match (self.case.kind, rank == self.root()) {
            (AllGather, _) | (Gather, true) => [start, 0],
            (ReduceScatter, _) | (Scatter, true) => [0, start],
            _ => [0, 0],
        }
    }

    pub fn input(self, seed: u64, rank: usize) -> Vec<u8> {
        let element = self.case.element;
        reference::random(element, seed << 8 | rank as u64, self.lens(rank)[0] / element.size())
    }

    pub fn output(self, seed: u64, rank: usize) -> Vec<u8> {
        let Case { kind, element, reduction, .. } = self.case;
        let whole = |from| self.input(seed, from);
        let block = |from| {
            let (start, len) = self.block(from, rank);
            whole(from)[start..][..len].to_vec()
        };
        let each = |part: &dyn Fn(usize) -> Vec<u8>| (0..self.size).map(part).collect::<Vec<_>>();
        match kind {
            Barrier => Vec::new(),
            Reduce | Gather if rank != self.root() => Vec::new(),
            Broadcast => whole(self.root()),
            Reduce | AllReduce => reference::reduce(element, reduction, &each(&whole)),
            AllGather | Gather => each(&whole).concat(),
            ReduceScatter => reference::reduce(element, reduction, &each(&block)),
            Scatter => block(self.root()),
            AllToAll => each(&block).concat(),
            Ring | Relay => whole(self.previous(rank)),
        }
    }

    /// Lends `rank`'s arguments to `make`.
    pub fn with_collective<T>(self, rank: usize, make: impl FnOnce(Collective) -> T) -> T {
        let (root, reduction) = (self.root(), reference::for_rank(self.case.reduction, rank));
        let [outgoing, incoming] = [false, true].map(|incoming| self.counts(rank, incoming));
        let counts = self.case.uneven.then_some(&outgoing[..]);
        let private = counts.map(|counts| if rank == root { counts } else { &[] });
        make(match self.case.kind {
            Barrier => Collective::Barrier,
            Broadcast => Collective::Broadcast { root },
            Reduce => Collective::Reduce { reduction, root },
            AllReduce => Collective::AllReduce { reduction },
            AllGather => Collective::AllGather { counts },
            ReduceScatter => Collective::ReduceScatter { reduction, counts },
            Gather => Collective::Gather { root, counts: private },
            Scatter => Collective::Scatter { root, counts: private },
            AllToAll => Collective::AllToAll { counts: counts.map(|it| [it, &incoming[..]]) },
            Ring | Relay => unreachable!("{self:?} is no collective"),
        })
    }
}
