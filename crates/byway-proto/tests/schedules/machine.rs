//! Runs every rank's schedule in a random order, with sends that end only when they are received.

use std::collections::{HashMap, HashSet, VecDeque};
use std::ops::Range;

use byway_proto::collective::{
    Agreement, Area, MAX_LANES, Placement, Plan, Span, Step, Task, Tuning,
};
use fastrand::Rng;

/// Stands for one byte.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Value {
    pub sum: u64,
    /// Differs if the same operands were combined in another order.
    pub order: u64,
    /// How many reductions have called it complete.
    pub completed: u8,
}

impl Value {
    pub fn scaled(self) -> Self {
        Self { sum: self.sum.wrapping_mul(3), ..self }
    }

    pub fn plus(self, next: Self) -> Self {
        Self {
            sum: self.sum.wrapping_add(next.sum),
            order: (self.order.rotate_left(7) ^ next.order).wrapping_mul(0x9e37_79b9_7f4a_7c15),
            completed: self.completed + next.completed,
        }
    }
}

#[derive(Default)]
struct Lane {
    steps: VecDeque<Step>,
    /// The next pass, or for the agreement's lane 1 once it has begun.
    next: usize,
    /// The pass that it runs. The agreement has none.
    pass: Option<usize>,
    scratch: usize,
    /// The memory of its unfinished sends and receives, and whether each is written.
    in_flight: Vec<(Range<usize>, bool)>,
    unfinished: usize,
}

pub struct Rank {
    pub task: Task,
    pub memory: Vec<Value>,
    pub input: Range<usize>,
    pub output: Range<usize>,
    plan: Plan,
    lanes: [Lane; MAX_LANES + 1],
    /// A bit for each rank of whose call it has heard.
    heard: Vec<u64>,
    pub most_scratch: usize,
    pub waits: usize,
    pub sent_to: HashMap<usize, usize>,
}

impl Rank {
    pub fn new(
        task: Task,
        plan: Plan,
        memory: Vec<Value>,
        [input, output]: [Range<usize>; 2],
    ) -> Self {
        let (lanes, heard, sent_to) = Default::default();
        Self { task, memory, input, output, plan, lanes, heard, most_scratch: 0, waits: 0, sent_to }
    }

    /// Gives it the lanes for a window of its own, before it runs.
    pub fn fill(&mut self, window: usize) {
        self.plan.fill(window);
        for lane in 0..MAX_LANES {
            self.lanes[lane].next = if lane < self.plan.lanes { lane } else { usize::MAX };
        }
    }

    /// Where a span lies. Panics if that is out of bounds, or clashes with a transfer in flight.
    fn locate(&self, lane: usize, span: Span, writes: bool) -> Range<usize> {
        let area = match span.area {
            Area::Input => self.input.clone(),
            Area::Output => self.output.clone(),
            Area::Scratch => self.lanes[lane].scratch..self.memory.len(),
        };
        assert!(
            span.offset + span.len <= area.len() && !(writes && span.area == Area::Input),
            "{span:?}"
        );
        let range = area.start + span.offset..area.start + span.offset + span.len;
        let clashes = |(other, written): &(Range<usize>, bool)| {
            (writes || *written) && other.start.max(range.start) < other.end.min(range.end)
        };
        assert!(
            range.is_empty() || !self.lanes.iter().flat_map(|lane| &lane.in_flight).any(clashes),
            "{span:?} is in use"
        );
        range
    }

    fn is_idle(&self, lane: usize) -> bool {
        let Lane { steps, next, .. } = &self.lanes[lane];
        let wanted = if lane == MAX_LANES {
            (self.plan.agreement != Agreement::Implied).into()
        } else {
            self.plan.passes
        };
        steps.is_empty() && *next >= wanted
    }
}

/// Where a reduction says which operands the receives before it bring, they do.
fn check_places(steps: &[Step]) {
    for (at, step) in steps.iter().enumerate() {
        let (Step::Reduce(reduce), [before @ .., Step::Wait]) = (step, &steps[..at]) else {
            continue;
        };
        let receives = before.iter().rev().map_while(|step| match *step {
            Step::Receive(peer, span) => Some((peer, span)),
            _ => None,
        });
        let (peers, mut spans): (HashSet<_>, Vec<_>) = receives.unzip();
        spans.reverse();
        if let Some(places) = reduce.places_of(spans.len()) {
            assert!(places.map(|place| reduce.operands().nth(place).unwrap()).eq(spans.clone()));
            assert_eq!(peers.len(), spans.len());
        }
    }
}

/// The first of a send and its receive to have begun.
struct Half {
    lane: usize,
    sends: bool,
    range: Range<usize>,
    heard: Vec<u64>,
}

pub struct Machine<'a> {
    placement: &'a Placement,
    pub ranks: Vec<Rank>,
    /// By sender, receiver and pass.
    halves: HashMap<(usize, usize, Option<usize>), VecDeque<Half>>,
    runnable: Vec<(usize, usize)>,
}

impl<'a> Machine<'a> {
    pub const TUNING: Tuning = Tuning { tiny: 1, small: 8, near: 3, far: 8, scratch: 2048 };

    pub fn run(placement: &'a Placement, ranks: Vec<Rank>, rng: &mut Rng) -> Vec<Rank> {
        let size = ranks.len();
        let runnable =
            (0..size).flat_map(|rank| (0..=MAX_LANES).map(move |lane| (rank, lane))).collect();
        let mut machine = Self { placement, ranks, halves: HashMap::new(), runnable };
        for (own, rank) in machine.ranks.iter_mut().enumerate() {
            rank.heard = vec![0; size.div_ceil(64)];
            rank.heard[own / 64] = 1 << (own % 64);
        }
        while !machine.runnable.is_empty() {
            let (rank, lane) = machine.runnable.swap_remove(rng.usize(..machine.runnable.len()));
            while machine.step(rank, lane) {}
        }
        for (own, rank) in machine.ranks.iter().enumerate() {
            assert!((0..=MAX_LANES).all(|lane| rank.is_idle(lane)), "rank {own} is stuck");
            let heard: u32 = rank.heard.iter().map(|word| word.count_ones()).sum();
            assert_eq!(heard as usize, size, "rank {own} can end before all have begun");
        }
        assert!(machine.halves.values().all(VecDeque::is_empty));
        machine.ranks
    }

    /// Returns whether the lane can go on.
    fn step(&mut self, own: usize, lane: usize) -> bool {
        let rank = &mut self.ranks[own];
        let Some(&step) = rank.lanes[lane].steps.front() else { return self.begin_pass(own, lane) };
        match step {
            Step::Wait if rank.lanes[lane].unfinished > 0 => return false,
            Step::Wait => {
                rank.lanes[lane].in_flight.clear();
                rank.waits += 1;
            }
            Step::Send(peer, span) => {
                *rank.sent_to.entry(peer).or_default() += span.len;
                self.post([own, peer, lane], span, true);
            }
            Step::Receive(peer, span) => self.post([peer, own, lane], span, false),
            Step::Copy(from, to) | Step::Scale(from, to) => {
                let from = rank.locate(lane, from, false);
                if rank.locate(lane, to, false) != from {
                    let to = rank.locate(lane, to, true);
                    assert!(
                        from.len() == to.len() && (from.end <= to.start || to.end <= from.start)
                    );
                    for (from, to) in from.zip(to) {
                        let value = rank.memory[from];
                        rank.memory[to] =
                            if matches!(step, Step::Scale(..)) { value.scaled() } else { value };
                    }
                }
            }
            Step::Reduce(reduce) => {
                let into = rank.locate(lane, reduce.into, true);
                let operands: Vec<_> =
                    reduce.operands().map(|span| rank.locate(lane, span, false)).collect();
                assert!(
                    operands
                        .iter()
                        .all(|it| *it == into || it.end <= into.start || into.end <= it.start)
                );
                for at in 0..into.len() {
                    let values = operands.iter().map(|operand| rank.memory[operand.start + at]);
                    let mut value = values.reduce(Value::plus);
                    value.iter_mut().for_each(|value| value.completed += u8::from(reduce.last));
                    rank.memory[into.start + at] = value.unwrap();
                }
            }
            Step::InNode(_) => unreachable!("the host has no mesh"),
        }
        self.ranks[own].lanes[lane].steps.pop_front();
        true
    }

    fn begin_pass(&mut self, own: usize, lane: usize) -> bool {
        let rank = &mut self.ranks[own];
        let agrees = lane == MAX_LANES;
        if rank.is_idle(lane) {
            self.runnable.extend((!agrees).then_some((own, MAX_LANES)));
            return false;
        } else if agrees
            && rank.plan.agreement == Agreement::After
            && !(0..MAX_LANES).all(|lane| rank.is_idle(lane))
        {
            return false;
        }
        let (pass, mut steps) = ((!agrees).then_some(rank.lanes[lane].next), Vec::new());
        let scratch = rank.plan.write(&rank.task, self.placement, own, pass, &mut steps);
        check_places(&steps);
        rank.most_scratch = rank.most_scratch.max(scratch);
        let next = rank.lanes[lane].next + rank.plan.lanes;
        rank.lanes[lane] =
            Lane { steps: steps.into(), next, pass, scratch: rank.memory.len(), ..Lane::default() };
        rank.memory.resize(rank.memory.len() + scratch, Value::default());
        true
    }

    fn post(&mut self, [from, to, lane]: [usize; 3], span: Span, sends: bool) {
        assert_ne!(from, to);
        let rank = &mut self.ranks[if sends { from } else { to }];
        let range = rank.locate(lane, span, !sends);
        rank.lanes[lane].in_flight.extend((!range.is_empty()).then_some((range.clone(), !sends)));
        rank.lanes[lane].unfinished += 1;
        let key = (from, to, rank.lanes[lane].pass);
        let own =
            Half { lane, sends, range, heard: if sends { rank.heard.clone() } else { Vec::new() } };
        let queue = self.halves.entry(key).or_default();
        let Some(other) = queue.pop_front_if(|other| other.sends != sends) else {
            return queue.push_back(own);
        };
        if queue.is_empty() {
            self.halves.remove(&key);
        }
        let (send, receive) = if sends { (own, other) } else { (other, own) };
        let data = self.ranks[from].memory[send.range].to_vec();
        self.ranks[to].memory[receive.range].copy_from_slice(&data);
        self.ranks[to].heard.iter_mut().zip(send.heard).for_each(|(own, theirs)| *own |= theirs);
        for (rank, lane) in [(from, send.lane), (to, receive.lane)] {
            self.ranks[rank].lanes[lane].unfinished -= 1;
            if self.ranks[rank].lanes[lane].unfinished == 0 {
                self.runnable.push((rank, lane));
            }
        }
    }
}
