//! The collectives that combine. Each element is combined by one rank, or by several in the same
//! order, so all get the same bits. A team's operands are combined in one step, so half types are
//! rounded once for each level of the grid.

use smallvec::SmallVec;

use super::writer::{Team, Writer};
use super::{Area, Operation, Reduce, Span};

/// Up to this many ranks of one node all send a small vector to each other.
pub(super) const FEW: usize = 8;
/// The size of the teams in which nodes do so.
const RADIX: usize = 4;

impl Writer<'_> {
    pub(super) fn barrier(&mut self) {
        let nothing = Span::whole(Area::Scratch, 0);
        self.reduce_small(nothing, nothing);
    }

    /// With no root, to every rank.
    pub(super) fn reduce_to(&mut self, root: Option<usize>) {
        let len = self.task.blocks.len(self.own);
        let own = self.operand(self.chunk(Span::whole(Area::Input, len)));
        if self.plan.paired {
            return self.reduce_in_pair(own, self.chunk(Span::whole(Area::Output, len)), root);
        }
        let result = match root {
            Some(root) if root != self.own => self.scratch(own.len, 1),
            _ => self.chunk(Span::whole(Area::Output, len)),
        };
        if self.plan.small {
            self.reduce_small(own, result)
        } else {
            self.reduce_large(own, result, root)
        }
    }

    fn reduce_in_pair(&mut self, own: Span, result: Span, root: Option<usize>) {
        let pair =
            if self.placement.node_count() == 1 { self.own_node() } else { self.across(1, 2) };
        if root != Some(self.own) {
            self.send(1 - self.own, own);
        }
        if root.is_none_or(|root| root == self.own) {
            self.combine(pair, own, result, true);
        }
    }

    /// An all-reduce in few rounds: to each node's first rank, among those, and back.
    fn reduce_small(&mut self, mut own: Span, result: Span) {
        let (node, nodes) = (self.own_node(), self.placement.node_count());
        if nodes == 1 && self.plan.doubled.is_some_and(|most| own.len <= most) {
            return self.gather_and_combine(node, own, result);
        } else if nodes == 1 && node.size <= FEW {
            return self.exchange(node, own, result, true);
        } else if self.plan.has_mesh {
            self.in_node(Operation::Reduce, own, result);
            if node.own == 0 {
                self.reduce_among_nodes(result, result);
            }
            return self.in_node(Operation::Broadcast, result, result);
        } else if node.own > 0 {
            return self.delegate(self.member(node, 0), own, result);
        } else if node.size > 1 {
            self.combine(node, own, result, nodes == 1);
            own = result;
        }
        self.reduce_among_nodes(own, result);
        node.others().for_each(|place| self.send(self.member(node, place), result));
    }

    /// The nodes past a power of two each leave their part to one of the others.
    fn reduce_among_nodes(&mut self, mut own: Span, result: Span) {
        let nodes = self.placement.node_count();
        let core = if nodes <= RADIX { nodes } else { 1 << nodes.ilog2() };
        let couple = self.across(core, 2);
        let coupled = self.position.node % core + core < nodes;
        if couple.own > 0 {
            self.delegate(self.member(couple, 0), own, result);
        } else {
            if coupled {
                self.combine(couple, own, result, false);
                own = result;
            }
            let mut stride = 1;
            while stride < core {
                let radix = RADIX.min(core / stride);
                self.exchange(self.across(stride, radix), own, result, stride * radix == core);
                (own, stride) = (result, stride * radix);
            }
            if coupled {
                self.send(self.member(couple, 1), result);
            }
        }
    }

    fn exchange(&mut self, team: Team, own: Span, result: Span, last: bool) {
        team.others().for_each(|place| self.send(self.member(team, place), own));
        self.combine(team, own, result, last);
    }

    /// The same result by fewer messages, for a team whose size is a power of two. In each round a rank
    /// swaps the operands that it has for as many more.
    fn gather_and_combine(&mut self, team: Team, own: Span, into: Span) {
        let (len, count) = (own.len, team.size);
        let all = self.scratch(len * count, 1);
        let run = |place: usize, held: usize| all.part(place / held * held * len, held * len);
        self.copy(own, run(team.own, 1));
        for held in (0..count.ilog2()).map(|round| 1 << round) {
            let partner = self.member(team, team.own ^ held);
            self.send(partner, run(team.own, held));
            self.receive(partner, run(team.own ^ held, held));
            self.wait();
        }
        let (own, others, pitch) = (run(0, 1), all.offset + len, len);
        self.apply(Reduce {
            into,
            own,
            position: 0,
            others,
            pitch,
            count,
            alone: false,
            last: true,
        });
    }

    fn delegate(&mut self, to: usize, own: Span, result: Span) {
        self.send(to, own);
        self.wait();
        self.receive(to, result);
        self.wait();
    }

    /// Moves the fewest bytes: each level of the grid shares the vector out and reduces the shares,
    /// and the results come back the same way. Only the shares cross between hosts.
    fn reduce_large(&mut self, own: Span, result: Span, root: Option<usize>) {
        let (node, workers) = (self.own_node(), self.placement.workers);
        let root_node = root.map(|root| self.placement.position(root).node);
        if self.plan.has_mesh {
            let share = self.piece(result, node.own, workers);
            self.in_node(Operation::ReduceScatter, own, share);
            if node.own < workers {
                self.reduce_across(0, 1, share, share, root_node);
            }
            if root_node.is_none_or(|it| it == self.position.node) {
                self.in_node(Operation::AllGather, share, result);
            }
            return;
        }
        for place in node.others().filter(|&place| place < workers) {
            self.send(self.member(node, place), self.piece(own, place, workers));
        }
        if node.own < workers {
            let [mut own, result] = [own, result].map(|span| self.piece(span, node.own, workers));
            let last = self.placement.node_count() == 1;
            if node.size > 1 || last {
                self.combine(node, own, result, last);
                own = result;
            }
            self.reduce_across(0, 1, own, result, root_node);
        }
        self.wait();
        match root.map(|root| self.placement.position(root)) {
            Some(root) if root.node != self.position.node => {}
            root => self.share_results(node, workers, result, root.map(|root| root.local)),
        }
    }

    fn reduce_across(
        &mut self,
        level: usize,
        stride: usize,
        own: Span,
        result: Span,
        root: Option<usize>,
    ) {
        let Some(&radix) = self.placement.radices.get(level) else { return };
        let team = self.across(stride, radix);
        team.others()
            .for_each(|place| self.send(self.member(team, place), self.piece(own, place, radix)));
        let [own, share] = [own, result].map(|span| self.piece(span, team.own, radix));
        self.combine(team, own, share, level + 1 == self.placement.radices.len());
        self.reduce_across(level + 1, stride * radix, share, share, root);
        if root.is_none_or(|root| root / (stride * radix) == self.position.node / (stride * radix))
        {
            self.share_results(team, radix, result, root.map(|root| root / stride % radix));
        }
    }

    /// The first `owners` of a team each have a piece of `result`. They give it to the member at
    /// the place `only`, or to all.
    fn share_results(&mut self, team: Team, owners: usize, result: Span, only: Option<usize>) {
        let wants = |place: usize| only.is_none_or(|only| only == place);
        for place in team.others().filter(|&place| team.own < owners && wants(place)) {
            self.send(self.member(team, place), self.piece(result, team.own, owners));
        }
        for place in team.others().filter(|&place| place < owners && wants(team.own)) {
            self.receive(self.member(team, place), self.piece(result, place, owners));
        }
        self.wait();
    }

    /// Each block is reduced within every node, and the nodes' sums go to its owner.
    pub(super) fn reduce_scatter(&mut self) {
        let (placement, node, size) = (self.placement, self.own_node(), self.placement.size());
        let (nodes, blocks) = (placement.node_count(), &self.task.blocks);
        let result = self.chunk(Span::whole(Area::Output, blocks.len(self.own)));
        // The blocks that are this rank's to handle, each with the node's sum and how to get it.
        let mut sums = SmallVec::<[_; 8]>::new();
        // Its sends come first, so that no peer waits while it receives.
        let (here, own) = (self.position.node, self.own);
        let handled = |handles| {
            (0..size).filter(move |&owner| (placement.delegate(here, owner) == own) == handles)
        };
        for owner in handled(false).chain(handled(true)) {
            let input = self.chunk(Span::block(Area::Input, blocks, owner));
            if input.len == 0 && self.pass > 0 {
                continue;
            }
            let (own, delegate) =
                (self.operand(input), placement.delegate(self.position.node, owner));
            if delegate != self.own {
                self.send(delegate, own);
            } else if node.size == 1 && nodes > 1 {
                sums.push((owner, own, None));
            } else {
                let sum = if nodes == 1 { result } else { self.scratch(own.len, 1) };
                sums.push((owner, sum, Some(self.collect(node, own, sum, nodes == 1))));
            }
        }
        for reduce in sums.iter().filter_map(|&(.., reduce)| reduce) {
            self.apply(Reduce { alone: sums.len() == 1, ..reduce });
        }
        sums.iter()
            .filter(|(owner, ..)| *owner != own)
            .for_each(|&(owner, sum, _)| self.send(owner, sum));
        if let Some(&(_, sum, _)) = sums.iter().find(|(owner, ..)| *owner == own && nodes > 1) {
            self.combine(self.own_delegates(), sum, result, true);
        }
    }
}
