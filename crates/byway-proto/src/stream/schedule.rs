//! Any collective as chunks through rings, in an order that keeps the links busy.
//!
//! A send only needs its slot to be empty, so a stream sends as early as it can and receives as late. A call
//! of one pass sends a chunk in every slot, and another after each that it receives. In a call of several,
//! each slot is a *lane* for every fourth pass, and the lanes take turns: while one copies and reduces, the
//! others' chunks are on their way.
//!
//! That cannot deadlock. Every rank receives in the order of lap, exchange, turn and lane. The send that a
//! receive waits for comes right after an earlier receive, and so does the emptying of that send's slot.

use std::collections::VecDeque;

use super::rings::{Chunk, Message, Ring, SLOTS};
use crate::collective::{Agreement, Area, Operation, Placement, Plan, Span, Step, Task, Tuning};

/// What a stream does next.
#[derive(Debug)]
pub enum Act {
    /// A copy, a scaling, a reduction, or a collective of the node.
    Local(Step),
    /// Waits for the chunks' slots, and fills or empties them. There may be none.
    Move(Vec<Chunk<Span>>),
}

/// When an act that waits for other ranks is due: the lap of the lanes, the exchange and its turn. The
/// others have none, and follow the act before them at once.
type Due = Option<[usize; 3]>;

/// A rank's part of a collective.
pub struct Schedule<'a> {
    task: &'a Task,
    placement: &'a Placement,
    own: usize,
    plan: Plan,
    ring: Ring,
}

impl<'a> Schedule<'a> {
    /// The schedule of rank `own`. With `has_mesh`, the ranks of its node make collectives of their own.
    pub fn new(
        task: &'a Task,
        placement: &'a Placement,
        own: usize,
        (tuning, ring): (&Tuning, Ring),
        has_mesh: bool,
    ) -> Self {
        let mut plan = Plan::new(task, placement, own, tuning);
        if has_mesh {
            plan.use_mesh(placement);
        }
        Self { task, placement, own, plan, ring }
    }

    /// Empty messages round a ring, with which every call begins. They are the same for any call,
    /// so that ranks which disagree find out instead of waiting for each other.
    pub fn greeting(&self) -> impl Iterator<Item = Chunk<Span>> {
        let (size, place) =
            (self.placement.size(), Span { area: Area::Scratch, offset: 0, len: 0 });
        [(1, true), (size - 1, false)].into_iter().filter(move |_| size > 1).map(
            move |(step, sends)| {
                let message = Message { peer: (self.own + step) % size, sends, len: 0, place };
                Chunk { message, slot: 0, offset: 0, len: 0 }
            },
        )
    }

    /// Whether a barrier must follow the passes.
    pub fn needs_barrier(&self) -> bool {
        self.plan.agreement != Agreement::Implied
    }

    /// The acts of a barrier.
    pub fn barrier(&self) -> impl Iterator<Item = Act> {
        self.acts(None, 0).0.into_iter().map(|(_, act)| act)
    }

    /// The acts of the first pass, which has messages with every rank that any has.
    pub fn first_pass(&self) -> impl Iterator<Item = Act> {
        self.acts(Some(0), 0).0.into_iter().map(|(_, act)| act)
    }

    /// The scratch memory of all the lanes.
    pub fn scratch_len(&self) -> usize {
        self.lane_scratch() * self.plan.passes.min(SLOTS)
    }

    /// The last pass may give a rank a share where the others give it none.
    fn lane_scratch(&self) -> usize {
        let of =
            |pass| self.plan.write(self.task, self.placement, self.own, Some(pass), &mut vec![]);
        of(0).max(of(self.plan.passes - 1))
    }

    /// Hands out the acts of all the passes, each with the place of its lane's scratch memory.
    pub fn passes<E>(&self, mut act: impl FnMut(Act, usize) -> Result<(), E>) -> Result<(), E> {
        let (scratch, (first, last_turn)) = (self.lane_scratch(), self.acts(Some(0), 0));
        let of = |pass| match pass < self.plan.passes {
            true => self.acts(Some(pass), last_turn).0,
            false => VecDeque::new(),
        };
        let mut lanes = Vec::from_iter([first].into_iter().chain((1..SLOTS).map(of)).zip(0..));
        loop {
            for (acts, pass) in &mut lanes {
                while acts.is_empty() && *pass < self.plan.passes {
                    *pass += SLOTS;
                    *acts = of(*pass);
                }
            }
            let busy = lanes.iter_mut().filter(|(acts, _)| !acts.is_empty());
            let Some((acts, pass)) = busy.min_by_key(|(acts, _)| acts[0].0) else { return Ok(()) };
            act(acts.pop_front().expect("it is busy").1, *pass % SLOTS * scratch)?;
        }
    }

    /// Those of a pass, or with `None` of the barrier, and the last turn of their last exchange.
    ///
    /// A node's ranks must end their lanes in one order, so a short pass ends no sooner than `least_turn`.
    fn acts(&self, pass: Option<usize>, least_turn: usize) -> (VecDeque<(Due, Act)>, usize) {
        // Only its own rank knows how many passes an all-to-all in place has.
        let swaps = self.task.operation == Operation::AllToAll && self.task.in_place;
        let (slots, ring) = match pass.filter(|_| self.plan.passes > 1 || swaps) {
            Some(pass) => {
                (pass % SLOTS..pass % SLOTS + 1, Ring { shortest: self.ring.slot, ..self.ring })
            }
            None => (0..SLOTS, self.ring),
        };
        let (mut steps, mut messages, mut acts) = (Vec::new(), Vec::new(), VecDeque::new());
        self.plan.write(self.task, self.placement, self.own, pass, &mut steps);
        let (lap, mut exchange, mut last_turn) = (pass.unwrap_or(0) / SLOTS, 0, 0);
        for step in steps {
            match step {
                Step::Send(peer, place) | Step::Receive(peer, place) => {
                    let sends = matches!(step, Step::Send(..));
                    messages.push(Message { peer, sends, len: place.len, place });
                }
                Step::Wait => {
                    let turns = ring.turns(&std::mem::take(&mut messages), slots.clone());
                    let (sends, receives): (Vec<_>, Vec<_>) =
                        turns.into_iter().map(|it| (it.sends, it.receives)).unzip();
                    let mut sends = sends.into_iter().map(|chunks| (None, Act::Move(chunks)));
                    acts.extend(sends.by_ref().take(slots.len()));
                    (exchange, last_turn) = (exchange + 1, receives.len() - 1);
                    for (turn, chunks) in receives.into_iter().enumerate() {
                        acts.push_back((Some([lap, exchange, turn]), Act::Move(chunks)));
                        acts.extend(sends.next());
                    }
                }
                Step::InNode(call) if call.operation == Operation::AllGather => {
                    let due = [lap, exchange, last_turn.max(least_turn)];
                    acts.push_back((Some(due), Act::Local(step)));
                }
                _ => acts.push_back((None, Act::Local(step))),
            }
        }
        // A rank with no exchange must leave the next lane its turn too.
        acts.push_back((Some([lap, exchange, last_turn]), Act::Move(Vec::new())));
        (acts, last_turn)
    }
}
