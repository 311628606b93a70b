//! What the algorithms have in common: spans, teams, and the list of steps.

use super::placement::Position;
use super::{Area, Blocks, NodeCall, Operation, Placement, Plan, Reduce, Span, Step, Task};

/// Pieces of scratch memory begin on cache lines.
const LINE: usize = 64;

impl Span {
    pub(super) fn whole(area: Area, len: usize) -> Self {
        Self { area, offset: 0, len }
    }

    /// The blocks from that of rank `first` to that before `end`.
    pub(super) fn blocks(area: Area, blocks: &Blocks, first: usize, end: usize) -> Self {
        Self { area, offset: blocks.start(first), len: blocks.start(end) - blocks.start(first) }
    }

    pub(super) fn block(area: Area, blocks: &Blocks, rank: usize) -> Self {
        Self::blocks(area, blocks, rank, rank + 1)
    }

    pub(super) fn part(self, start: usize, len: usize) -> Self {
        let start = start.min(self.len);
        Self { area: self.area, offset: self.offset + start, len: len.min(self.len - start) }
    }
}

/// Ranks that all talk to each other: those of one node, or one from each of several.
#[derive(Clone, Copy)]
pub(super) struct Team {
    members: Members,
    pub size: usize,
    /// The place of the rank whose steps are written.
    pub own: usize,
}

#[derive(Clone, Copy)]
enum Members {
    Node(usize),
    /// Those in the writer's place of node `first`, and of each `stride` nodes after it.
    Across {
        first: usize,
        stride: usize,
    },
    /// Each node's delegate for the writer's block.
    Delegates,
}

impl Team {
    /// The places of the others, from the next on, so that not all turn to the same one first.
    pub(super) fn others(self) -> impl Iterator<Item = usize> {
        (self.own + 1..self.size).chain(0..self.own)
    }
}

pub(super) struct Writer<'a> {
    pub task: &'a Task,
    pub placement: &'a Placement,
    pub own: usize,
    pub position: Position,
    pub plan: &'a Plan,
    pub pass: usize,
    steps: &'a mut Vec<Step>,
    /// The scratch memory in use, and the most that has been.
    used: usize,
    needed: usize,
    unawaited: bool,
}

impl<'a> Writer<'a> {
    pub(super) fn new(
        task: &'a Task,
        placement: &'a Placement,
        own: usize,
        plan: &'a Plan,
        pass: usize,
        steps: &'a mut Vec<Step>,
    ) -> Self {
        let position = placement.position(own);
        Self {
            task,
            placement,
            own,
            position,
            plan,
            pass,
            steps,
            used: 0,
            needed: 0,
            unawaited: false,
        }
    }

    pub(super) fn finish(mut self) -> usize {
        self.wait();
        self.needed
    }

    /// What this pass covers of a block.
    pub(super) fn chunk(&self, block: Span) -> Span {
        block.part(self.pass * self.plan.chunk, self.plan.chunk)
    }

    /// One of `count` nearly equal pieces.
    pub(super) fn piece(&self, span: Span, index: usize, count: usize) -> Span {
        let len = (span.len / self.task.unit).div_ceil(count) * self.task.unit;
        span.part(index * len, len)
    }

    /// The rank at a place in a team.
    pub(super) fn member(&self, team: Team, place: usize) -> usize {
        match team.members {
            Members::Node(node) => self.placement.nodes[node][place],
            Members::Across { first, stride } => {
                self.placement.nodes[first + place * stride][self.position.local]
            }
            Members::Delegates => self.placement.delegate(place, self.own),
        }
    }

    pub(super) fn own_node(&self) -> Team {
        let Position { node, local, .. } = self.position;
        Team { members: Members::Node(node), size: self.placement.nodes[node].len(), own: local }
    }

    pub(super) fn own_delegates(&self) -> Team {
        Team {
            members: Members::Delegates,
            size: self.placement.node_count(),
            own: self.position.node,
        }
    }

    /// The ranks in this one's place of the nodes whose numbers differ in one digit.
    pub(super) fn across(&self, stride: usize, radix: usize) -> Team {
        let digit = self.position.node / stride % radix;
        Team {
            members: Members::Across { first: self.position.node - digit * stride, stride },
            size: radix,
            own: digit,
        }
    }

    fn slot(first: usize, len: usize, index: usize) -> Span {
        Span { area: Area::Scratch, offset: first + index * len.next_multiple_of(LINE), len }
    }

    /// Sets aside `count` slots of `len` bytes, and returns the first.
    pub(super) fn scratch(&mut self, len: usize, count: usize) -> Span {
        let first = Self::slot(self.used, len, 0);
        self.used = Self::slot(self.used, len, count).offset;
        self.needed = self.needed.max(self.used);
        first
    }

    pub(super) fn send(&mut self, to: usize, span: Span) {
        self.steps.push(Step::Send(to, span));
        self.unawaited = true;
    }

    pub(super) fn receive(&mut self, from: usize, span: Span) {
        self.steps.push(Step::Receive(from, span));
        self.unawaited = true;
    }

    pub(super) fn wait(&mut self) {
        self.steps.extend(std::mem::take(&mut self.unawaited).then_some(Step::Wait));
    }

    pub(super) fn copy(&mut self, from: Span, to: Span) {
        self.steps.extend((from.len > 0).then_some(Step::Copy(from, to)));
    }

    /// Where there are blocks, they are the [pieces](Self::piece) of the node's workers.
    pub(super) fn in_node(&mut self, operation: Operation, input: Span, output: Span) {
        let whole = if operation == Operation::AllGather { output } else { input };
        let block = self.piece(whole, 0, self.placement.workers).len;
        self.wait();
        self.steps.push(Step::InNode(NodeCall { operation, input, output, block }));
    }

    /// This rank's operand for some of its input.
    pub(super) fn operand(&mut self, input: Span) -> Span {
        if !self.task.scales {
            return input;
        }
        let scaled = self.scratch(input.len, 1);
        self.steps.push(Step::Scale(input, scaled));
        scaled
    }

    /// Receives an operand like `own` from each other member of a team. The result combines them,
    /// and is to be [applied](Self::apply) after a wait.
    pub(super) fn collect(&mut self, team: Team, own: Span, into: Span, last: bool) -> Reduce {
        let others = self.scratch(own.len, team.size - 1).offset;
        for place in team.others() {
            let slot = Self::slot(others, own.len, place - usize::from(place > team.own));
            self.receive(self.member(team, place), slot);
        }
        let (position, pitch) = (team.own, own.len.next_multiple_of(LINE));
        Reduce { into, own, position, others, pitch, count: team.size, alone: false, last }
    }

    pub(super) fn apply(&mut self, reduce: Reduce) {
        self.wait();
        self.steps.extend((reduce.into.len > 0).then_some(Step::Reduce(reduce)));
    }

    /// Collects, waits and combines.
    pub(super) fn combine(&mut self, team: Team, own: Span, into: Span, last: bool) {
        let used = self.used;
        let reduce = self.collect(team, own, into, last);
        self.apply(Reduce { alone: true, ..reduce });
        self.used = used;
    }
}
