//! The schedules of collectives, as data: what one rank sends, receives, copies and reduces.
//!
//! A call is cut into *passes*, each a list of [`Step`]s, so that its scratch memory does not grow
//! with its buffers. Pass `i` runs in lane `i % lanes`, after the lane's earlier passes and beside
//! those of other lanes. Messages match by peer, pass and order, so each rank chooses its own number of lanes.
//!
//! A schedule depends only on the call and on where the ranks are, never on routes or timing. No
//! rank reaches its end before every rank has begun the same call.

mod blocks;
mod moving;
mod placement;
mod reducing;
mod writer;

use serde::{Deserialize, Serialize};

pub use blocks::Blocks;
pub use placement::Placement;
use writer::Writer;

/// The most lanes that carry data. One more carries the [`Agreement`].
pub const MAX_LANES: usize = 16;
/// How many lanes carry data between hosts, unless the links are long.
const FAR_LANES: usize = 4;

/// What a collective does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[expect(missing_docs, reason = "they are MPI's names")]
pub enum Operation {
    Barrier,
    Broadcast,
    Reduce,
    AllReduce,
    AllGather,
    ReduceScatter,
    Gather,
    Scatter,
    AllToAll,
}

/// One rank's part in a call, in bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Task {
    /// What is done.
    pub operation: Operation,
    /// 0 where there is none.
    pub root: usize,
    /// The size of an element, which is never split.
    pub unit: usize,
    /// Each rank's block in the buffer that has one for each, and for all-to-all in the input.
    /// Where no buffer has, every block is the whole buffer.
    pub blocks: Blocks,
    /// For all-to-all, the blocks of the output.
    pub incoming: Blocks,
    /// Not every rank knows every count.
    pub private_counts: bool,
    /// For all-to-all: the input is the output.
    pub in_place: bool,
    /// The input is multiplied before it is reduced.
    pub scales: bool,
}

/// One of a rank's buffers. In place, the input and the output overlap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it")]
pub enum Area {
    Input,
    Output,
    /// The lane's own.
    Scratch,
}

/// Some bytes of an area.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it")]
pub struct Span {
    pub area: Area,
    pub offset: usize,
    pub len: usize,
}

/// Sends and receives are only begun by their steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// Sends to this rank.
    Send(usize, Span),
    /// Receives from this rank a message of exactly that length.
    Receive(usize, Span),
    /// Waits for the sends and receives that the lane has begun.
    Wait,
    /// Copies from the first to the second, which is either the same or apart.
    Copy(Span, Span),
    /// Likewise, multiplying by the call's factor.
    Scale(Span, Span),
    /// Combines several operands.
    Reduce(Reduce),
    /// Only a plan [for a mesh](Plan::use_mesh) has these.
    InNode(NodeCall),
}

/// A collective of the ranks of one node, whose root is the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it")]
pub struct NodeCall {
    pub operation: Operation,
    pub input: Span,
    pub output: Span,
    /// Of a block, where there is one for each rank. The last may be shorter, or empty.
    block: usize,
}

impl NodeCall {
    /// In a node of `size` ranks, as part of `whole`.
    pub fn task(&self, whole: &Task, size: usize) -> Task {
        let total = self.input.len.max(self.output.len);
        let blocks = match self.operation {
            Operation::Reduce | Operation::Broadcast => Blocks::Even(total),
            _ => Blocks::Uneven((0..=size).map(|rank| total.min(rank * self.block)).collect()),
        };
        let (operation, incoming) = (self.operation, blocks.clone());
        let [private_counts, in_place, scales] = [false; 3];
        let unit = whole.unit;
        Task { operation, root: 0, unit, blocks, incoming, private_counts, in_place, scales }
    }
}

/// The operands are combined from first to last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reduce {
    /// It is `own`, or apart from every operand.
    pub into: Span,
    own: Span,
    /// The place of `own` among the operands.
    position: usize,
    /// The others lie in scratch memory from here on, this far apart.
    others: usize,
    pitch: usize,
    count: usize,
    /// No other reduction's operands were received between its own and it.
    alone: bool,
    /// Every rank's input is in the result.
    pub last: bool,
}

impl Reduce {
    /// The operand that is not received.
    #[inline]
    pub fn own(&self) -> Span {
        self.own
    }

    /// If the `receives` steps just before this one and its wait are as many as its other operands,
    /// they bring those, each from another rank, and no later step reads them. Returns the place
    /// among the operands of what each brings.
    #[inline]
    pub fn places_of(&self, receives: usize) -> Option<impl Iterator<Item = usize>> {
        let Self { position, count, .. } = *self;
        (self.alone && receives + 1 == count).then(|| (position + 1..count).chain(0..position))
    }

    /// The operands, in order.
    #[inline]
    pub fn operands(&self) -> impl ExactSizeIterator<Item = Span> + Clone {
        let Self { own, position, others, pitch, .. } = *self;
        let other = move |at| Span { area: Area::Scratch, offset: others + at * pitch, ..own };
        (0..self.count).map(move |at| match at {
            _ if at == position => own,
            _ => other(at - usize::from(at > position)),
        })
    }
}

/// The sizes at which algorithms change. All ranks must use the same.
#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    /// Up to here, the number of messages costs more than the number of rounds.
    pub tiny: usize,
    /// Up to here, rounds count for more than bytes.
    pub small: usize,
    /// The best size for a message that passes through shared memory.
    pub near: usize,
    /// The same for a network.
    pub far: usize,
    /// The most scratch memory of a lane, in a group of up to 200 ranks.
    pub scratch: usize,
}

impl Default for Tuning {
    fn default() -> Self {
        Self { tiny: 256, small: 32 << 10, near: 64 << 10, far: 1 << 20, scratch: 4 << 20 }
    }
}

/// How the ranks come to know that all have begun the same call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Agreement {
    /// Each needs data that has come from all.
    Implied,
    /// By a barrier beside the passes.
    Beside,
    /// By a barrier after them, so that none gets through if any has found a wrong count.
    After,
}

/// How a task is cut up.
#[derive(Clone, Copy, Debug)]
pub struct Plan {
    /// How many passes there are.
    pub passes: usize,
    /// How many run at once.
    pub lanes: usize,
    /// Whether a barrier goes with them.
    pub agreement: Agreement,
    /// The bytes of each block that one pass covers.
    chunk: usize,
    small: bool,
    paired: bool,
    /// Operands up to this long are gathered by doubling.
    doubled: Option<usize>,
    /// The one of two ranks that sends an empty message in the first pass.
    answerer: Option<usize>,
    has_mesh: bool,
}

impl Plan {
    /// The plan of rank `own`.
    pub fn new(task: &Task, placement: &Placement, own: usize, tuning: &Tuning) -> Self {
        use Operation::*;
        let (size, len) = (placement.size(), task.blocks.len(own));
        let message = if placement.is_near() { tuning.near } else { tuning.far };
        let share = |parts: usize| (tuning.scratch / parts).max(tuning.scratch / 1024);
        let (small, chunk, longest) = match task.operation {
            Barrier | Reduce | AllReduce => {
                let small = match size {
                    2 if !placement.is_near() => len <= tuning.small * 4,
                    _ => len * (size - 1).clamp(1, 4) <= tuning.small,
                };
                let chunk = (message * placement.owners()).min(share(placement.operands() + 3));
                (small, if small { usize::MAX } else { chunk }, len)
            }
            Broadcast if placement.node_count() > 1 => (len <= tuning.small, tuning.far / 2, len),
            ReduceScatter => (false, message.min(share(5 * size)), task.blocks.longest()),
            // A last message that is short, or empty, shows where a block ends.
            AllToAll if task.in_place => {
                (false, tuning.far.min(share(size)), task.blocks.longest() + 1)
            }
            AllGather if size > 8 && task.blocks.total(size) <= tuning.small * 2 => {
                (true, usize::MAX, 0)
            }
            // One chunk is passed on within a node while the next crosses the network.
            AllGather if placement.node_count() > 1 && !placement.is_near() => {
                (false, tuning.far / 2, task.blocks.longest())
            }
            _ => (false, usize::MAX, 0),
        };
        let chunk = (chunk - chunk % task.unit).max(task.unit);
        let agreement = match task.operation {
            _ if task.private_counts => Agreement::After,
            Broadcast | Gather | Scatter => Agreement::Beside,
            Reduce if !small => Agreement::Beside,
            _ => Agreement::Implied,
        };
        let lanes = if placement.is_near() { 2 } else { FAR_LANES };
        Self {
            passes: longest.div_ceil(chunk).max(1),
            lanes,
            agreement,
            chunk,
            small,
            paired: false,
            doubled: None,
            answerer: None,
            has_mesh: false,
        }
    }

    /// The plan for buffers in host memory.
    ///
    /// Between two ranks, a reduction sends each chunk whole to whoever wants the result, which moves
    /// no more bytes and saves a round. Where data goes one way, an empty answer replaces the barrier.
    pub fn on_host(task: &Task, placement: &Placement, own: usize, tuning: &Tuning) -> Self {
        let (mut tuning, size) = (*tuning, placement.size());
        if placement.is_near() && (3..=reducing::FEW).contains(&size) {
            // What a rank sends to all the others together is then at most half of `small`.
            tuning.small = tuning.small / 2 * (size - 1).min(4) / (size - 1);
        }
        let mut plan = Self::new(task, placement, own, &tuning);
        if size != 2 {
            plan.doubled = (size == reducing::FEW).then_some(tuning.tiny);
            return plan;
        }
        if matches!(task.operation, Operation::Reduce | Operation::AllReduce) {
            if !plan.small {
                plan.chunk = (plan.chunk / 2 / task.unit).max(1) * task.unit;
                plan.passes = task.blocks.len(own).div_ceil(plan.chunk);
            }
            plan.paired = true;
        }
        plan.answerer = match task.operation {
            _ if task.private_counts => None,
            Operation::Broadcast | Operation::Scatter => Some(1 - task.root),
            Operation::Reduce | Operation::Gather => Some(task.root),
            _ => None,
        };
        if plan.answerer.is_some() {
            plan.agreement = Agreement::Implied;
        }
        plan
    }

    /// Has a reduction over several nodes begin and end with a [`NodeCall`] in place of messages. All the ranks
    /// of a node must do the same, and other nodes need not.
    pub fn use_mesh(&mut self, placement: &Placement) {
        self.has_mesh = placement.node_count() > 1;
    }

    /// Has enough lanes for `window` bytes to be on their way, if that takes more than usual.
    #[inline]
    pub fn fill(&mut self, window: usize) {
        if self.lanes >= FAR_LANES {
            self.lanes = (window / self.chunk).clamp(FAR_LANES, MAX_LANES);
        }
    }

    /// How far into a block a lane's next pass lies from its last.
    #[inline]
    pub fn stride(&self) -> usize {
        self.chunk.saturating_mul(self.lanes)
    }

    /// Replaces `steps` with those of a pass, or with `None` of the agreement's barrier. Returns the
    /// scratch memory that they need.
    pub fn write(
        &self,
        task: &Task,
        placement: &Placement,
        own: usize,
        pass: Option<usize>,
        steps: &mut Vec<Step>,
    ) -> usize {
        steps.clear();
        let mut writer = Writer::new(task, placement, own, self, pass.unwrap_or(0), steps);
        let (answerer, nothing) =
            (self.answerer.filter(|_| pass == Some(0)), Span::whole(Area::Scratch, 0));
        if answerer == Some(own) {
            writer.send(1 - own, nothing);
        }
        match pass.map_or(Operation::Barrier, |_| task.operation) {
            Operation::Barrier => writer.barrier(),
            Operation::Broadcast => writer.broadcast(),
            Operation::Reduce => writer.reduce_to(Some(task.root)),
            Operation::AllReduce => writer.reduce_to(None),
            Operation::AllGather if self.small => writer.all_gather_by_doubling(),
            Operation::AllGather => writer.all_gather(),
            Operation::ReduceScatter => writer.reduce_scatter(),
            Operation::Gather => writer.gather(),
            Operation::Scatter => writer.scatter(),
            Operation::AllToAll => writer.all_to_all(),
        }
        if let Some(answerer) = answerer.filter(|&answerer| answerer != own) {
            writer.receive(answerer, nothing);
        }
        writer.finish()
    }
}
