//! Collectives on streams between pairs. Each rank does its acts in their one order, through slots that hold a
//! chunk each, so a schedule that ends here ends at any speed.

use std::collections::{HashMap, VecDeque};
use std::convert::Infallible;

use byway_proto::collective::{Area, NodeCall, Placement, Span, Step, Tuning};
use byway_proto::stream::{Act, Chunk, Ring, SLOTS, Schedule};
use fastrand::Rng;

use crate::machine::{Machine, Rank, Value};
use crate::{Case, OPERATIONS, Operation, placements};

/// The sender, the receiver and the slot.
type Slot = [usize; 3];

struct Member {
    rank: Rank,
    /// Each with the place of its scratch memory among the rank's.
    acts: VecDeque<(Act, usize)>,
}

impl Member {
    fn new(case: &Case, placement: &Placement, own: usize, ring: Ring, has_mesh: bool) -> Self {
        let tuning = Tuning { near: ring.slot, far: ring.slot, ..Machine::TUNING };
        let mut rank = case.rank(own, placement, &tuning);
        let schedule = Schedule::new(&rank.task, placement, own, (&tuning, ring), has_mesh);
        let scratch = rank.memory.len();
        let mut acts =
            VecDeque::from_iter(schedule.greeting().map(|it| (Act::Move(vec![it]), scratch)));
        let Ok(()) = schedule.passes(|act, lane| {
            acts.push_back((act, scratch + lane));
            Ok::<_, Infallible>(())
        });
        acts.extend(
            schedule.barrier().filter(|_| schedule.needs_barrier()).map(|it| (it, scratch)),
        );

        let peers = |act: &Act| match act {
            Act::Move(chunks) => Vec::from_iter(chunks.iter().map(|it| it.message.peer)),
            Act::Local(_) => Vec::new(),
        };
        let known = schedule.first_pass().chain(schedule.barrier()).flat_map(|it| peers(&it));
        let known = Vec::from_iter(known.chain(schedule.greeting().map(|it| it.message.peer)));
        assert!(acts.iter().flat_map(|it| peers(&it.0)).all(|peer| known.contains(&peer)));
        rank.memory.resize(scratch + schedule.scratch_len(), Value::default());
        Self { rank, acts }
    }

    /// As its next act finds them.
    fn cells(&mut self, span: Span) -> &mut [Value] {
        let area = match span.area {
            Area::Input => self.rank.input.clone(),
            Area::Output => self.rank.output.clone(),
            Area::Scratch => self.acts[0].1..self.rank.memory.len(),
        };
        &mut self.rank.memory[area][span.offset..][..span.len]
    }

    fn compute(&mut self, step: Step) {
        let (values, to) = match step {
            Step::Copy(from, to) => (self.cells(from).to_vec(), to),
            Step::Scale(from, to) => (self.cells(from).iter().map(|it| it.scaled()).collect(), to),
            Step::Reduce(reduce) => {
                let mut sums = sum(reduce.operands().map(|span| self.cells(span).to_vec()));
                sums.iter_mut().for_each(|it| it.completed += u8::from(reduce.last));
                (sums, reduce.into)
            }
            _ => unreachable!("it needs other ranks"),
        };
        self.cells(to).copy_from_slice(&values);
    }
}

fn sum(operands: impl Iterator<Item = Vec<Value>>) -> Vec<Value> {
    let add = |sums: Vec<Value>, next| sums.into_iter().zip(next).map(|(a, b)| a.plus(b)).collect();
    operands.reduce(add).unwrap()
}

struct Streams<'a> {
    placement: &'a Placement,
    members: Vec<Member>,
    /// With the length of the chunk's message.
    full: HashMap<Slot, (usize, Vec<Value>)>,
    /// How often no chunk has been left in any slot.
    drains: usize,
}

impl<'a> Streams<'a> {
    /// A node has a mesh if `has_mesh` holds for its first rank.
    fn new(
        case: &Case,
        placement: &'a Placement,
        ring: Ring,
        has_mesh: impl Fn(usize) -> bool,
    ) -> Self {
        let member = |own| {
            let node = placement.node_of(own);
            Member::new(case, placement, own, ring, node.len() > 1 && has_mesh(node[0]))
        };
        let members = (0..placement.size()).map(member).collect();
        Self { placement, members, full: HashMap::new(), drains: 0 }
    }

    /// The ranks take an act each in turn.
    fn run(&mut self) {
        let size = self.members.len();
        while (0..size).filter(|&own| self.step(own)).count() > 0 {}
        assert!(self.members.iter().all(|it| it.acts.is_empty()) && self.full.is_empty());
    }

    /// Returns whether the rank could go on.
    fn step(&mut self, own: usize) -> bool {
        match self.members[own].acts.front() {
            None => return false,
            Some((Act::Local(Step::InNode(_)), _)) => return self.call_node(own),
            Some(&(Act::Local(step), _)) => self.members[own].compute(step),
            Some((Act::Move(chunks), _)) => {
                if !self.move_chunks(own, &chunks.clone()) {
                    return false;
                }
            }
        }
        self.members[own].acts.pop_front();
        true
    }

    fn move_chunks(&mut self, own: usize, chunks: &[Chunk<Span>]) -> bool {
        let slot = |it: &Chunk<Span>| match it.message.sends {
            true => [own, it.message.peer, it.slot],
            false => [it.message.peer, own, it.slot],
        };
        if chunks.iter().any(|it| self.full.contains_key(&slot(it)) == it.message.sends) {
            return false;
        }
        for chunk in chunks {
            let cells = &mut self.members[own].cells(chunk.message.place)[chunk.offset..];
            if chunk.message.sends {
                let contents = (chunk.message.len, cells[..chunk.len].to_vec());
                assert!(chunk.slot < SLOTS && self.full.insert(slot(chunk), contents).is_none());
            } else {
                let (len, values) = self.full.remove(&slot(chunk)).unwrap();
                assert_eq!(len, chunk.message.len);
                cells[..chunk.len].copy_from_slice(&values);
                self.drains += usize::from(self.full.is_empty());
            }
        }
        true
    }

    /// It runs once every rank of the node has come to one, which must be the same.
    fn call_node(&mut self, own: usize) -> bool {
        let node = self.placement.node_of(own);
        let call = |&rank: &usize| match self.members[rank].acts.front()? {
            &(Act::Local(Step::InNode(call)), _) => Some((rank, call)),
            _ => None,
        };
        let Some(calls) = node.iter().map(call).collect::<Option<Vec<(_, NodeCall)>>>() else {
            return false;
        };
        let whole = self.members[own].rank.task.clone();
        let task = calls[0].1.task(&whole, node.len());
        assert!(calls.iter().all(|(_, it)| it.task(&whole, node.len()) == task));
        let mut inputs =
            calls.iter().map(|&(rank, it)| self.members[rank].cells(it.input).to_vec());
        let all = match task.operation {
            Operation::Broadcast => inputs.next().unwrap(),
            Operation::AllGather => inputs.flatten().collect(),
            _ => sum(inputs),
        };
        for (place, (rank, call)) in calls.into_iter().enumerate() {
            let output = self.members[rank].cells(call.output);
            match task.operation {
                Operation::Reduce if place > 0 => {}
                Operation::ReduceScatter => output
                    .copy_from_slice(&all[task.blocks.start(place)..][..task.blocks.len(place)]),
                _ => output.copy_from_slice(&all),
            }
            self.members[rank].acts.pop_front();
        }
        true
    }
}

fn check(case: &Case, rng: &mut Rng) {
    let (placement, meshes) = (Placement::new(&case.hosts, false), [0, u64::MAX, rng.u64(..)]);
    let (ring, meshes) = (Ring { slot: 1 << rng.usize(..3), shortest: 1 }, meshes[rng.usize(..3)]);
    let run = || {
        let mut streams = Streams::new(case, &placement, ring, |it| meshes >> (it % 64) & 1 == 1);
        streams.run();
        case.verify(&Vec::from_iter(streams.members.into_iter().map(|it| it.rank)));
    };
    assert!(std::panic::catch_unwind(run).is_ok(), "{case:?} {ring:?}, meshes {meshes:b}");
}

#[test]
fn every_schedule_is_right_on_streams_whose_messages_outgrow_their_rings() {
    let mut rng = Rng::with_seed(6);
    for size in (1..=32).chain([47, 64]) {
        for (hosts, operation) in
            placements(size, &mut rng).iter().flat_map(|it| OPERATIONS.map(|op| (it, op)))
        {
            let has_blocks = !matches!(
                operation,
                Operation::Broadcast | Operation::Reduce | Operation::AllReduce
            );
            let most = if has_blocks { 12 } else { 20 * size + 60 };
            for count in [rng.usize(..4), rng.usize(4..most)] {
                check(&Case::new(operation, hosts.clone(), count, &mut rng), &mut rng);
            }
        }
    }
    let hosts = (0..1024).map(|rank| rank / 8).collect();
    check(&Case::new(Operation::AllReduce, hosts, 1100, &mut rng), &mut rng);
}

#[test]
fn a_long_call_always_has_a_chunk_on_its_way() {
    let mut rng = Rng::with_seed(7);
    for (hosts, operation) in [vec![0, 1], vec![0, 0, 1, 1], vec![0, 1, 2, 3]]
        .iter()
        .flat_map(|it| [Operation::AllReduce, Operation::ReduceScatter].map(|op| (it, op)))
    {
        let (placement, ring) = (Placement::new(hosts, false), Ring { slot: 4, shortest: 1 });
        let case = Case { uneven: false, ..Case::new(operation, hosts.clone(), 2048, &mut rng) };
        let mut streams = Streams::new(&case, &placement, ring, |_| true);
        streams.run();
        // After the greeting, and at the end.
        assert!(streams.drains <= 2, "{} times in {case:?}", streams.drains);
    }
}
