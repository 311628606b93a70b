//! Every collective's schedule gives the right result, ends, and keeps within its buffers.

mod direct;
mod machine;
mod mesh;
mod rings;

use byway_proto::collective::Operation::{self, *};
use byway_proto::collective::{Blocks, Placement, Plan, Task, Tuning};
use fastrand::Rng;
use machine::{Machine, Rank, Value};

const OPERATIONS: [Operation; 9] =
    [Barrier, Broadcast, Reduce, AllReduce, AllGather, ReduceScatter, Gather, Scatter, AllToAll];

#[derive(Debug)]
struct Case {
    operation: Operation,
    hosts: Vec<usize>,
    root: usize,
    unit: usize,
    count: usize,
    uneven: bool,
    in_place: bool,
    scales: bool,
    on_host: bool,
}

fn mix(a: usize, b: usize) -> u64 {
    Rng::with_seed((a << 32 | b) as u64).u64(..)
}

fn value(rank: usize, at: usize) -> Value {
    Value { sum: mix(rank, at), order: rank as u64, completed: 0 }
}

impl Case {
    fn new(operation: Operation, hosts: Vec<usize>, count: usize, rng: &mut Rng) -> Self {
        let has_blocks =
            matches!(operation, AllGather | ReduceScatter | Gather | Scatter | AllToAll);
        Self {
            operation,
            root: if matches!(operation, Broadcast | Reduce | Gather | Scatter) {
                rng.usize(..hosts.len())
            } else {
                0
            },
            hosts,
            unit: rng.usize(1..=2),
            count: if operation == Barrier { 0 } else { count },
            uneven: has_blocks && rng.bool(),
            in_place: rng.bool(),
            scales: matches!(operation, Reduce | AllReduce | ReduceScatter) && rng.bool(),
            on_host: rng.bool(),
        }
    }

    /// The blocks that `own` sends, or in an all-to-all receives.
    fn blocks(&self, own: usize, incoming: bool) -> Blocks {
        let count = |other: usize| match self.operation {
            AllToAll if self.in_place => mix(own.min(other), own.max(other)),
            AllToAll if incoming => mix(other, own),
            AllToAll => mix(own, other),
            _ => mix(0, other),
        };
        let counts = (0..self.hosts.len()).map(|other| count(other) as usize % (self.count + 1));
        match self.uneven {
            true => Blocks::of(&counts.collect::<Vec<_>>(), self.unit).unwrap(),
            false => Blocks::Even(self.count * self.unit),
        }
    }

    fn rank(&self, own: usize, placement: &Placement, tuning: &Tuning) -> Rank {
        let Self { operation, root, unit, in_place, scales, .. } = *self;
        let (blocks, incoming, size) =
            (self.blocks(own, false), self.blocks(own, true), placement.size());
        let (one, all, at) = (blocks.len(own), blocks.total(size), blocks.start(own));
        // The lengths of the input and the output, and where each begins when they are in place.
        let [(input, input_at), (output, output_at)] = match operation {
            Broadcast if own != root => [(0, 0), (one, 0)],
            Reduce | Gather if own != root => [(one, 0), (0, 0)],
            Scatter if own != root => [(0, 0), (one, 0)],
            Barrier | Broadcast | Reduce | AllReduce => [(one, 0); 2],
            AllGather | Gather => [(one, at), (all, 0)],
            ReduceScatter | Scatter => [(all, 0), (one, at)],
            AllToAll => [(all, 0), (incoming.total(size), 0)],
        };
        let (input_at, output_at) = if in_place { (input_at, output_at) } else { (0, input) };
        let mut memory = vec![Value::default(); (input_at + input).max(output_at + output)];
        (0..input).for_each(|at| memory[input_at + at] = value(own, at));
        let private_counts = self.uneven && matches!(operation, Gather | Scatter | AllToAll);
        let task =
            Task { operation, root, unit, blocks, incoming, private_counts, in_place, scales };
        let plan =
            if self.on_host { Plan::on_host } else { Plan::new }(&task, placement, own, tuning);
        Rank::new(task, plan, memory, [input_at..input_at + input, output_at..output_at + output])
    }

    fn run(&self, tuning: &Tuning, rng: &mut Rng) -> Vec<Rank> {
        let (placement, size) = (Placement::new(&self.hosts, rng.bool()), self.hosts.len());
        let mut ranks: Vec<_> = (0..size).map(|own| self.rank(own, &placement, tuning)).collect();
        ranks.iter_mut().for_each(|rank| rank.fill(rng.usize(..tuning.far * 8)));
        let ranks = Machine::run(&placement, ranks, rng);
        self.verify(&ranks);
        ranks
    }

    fn verify(&self, ranks: &[Rank]) {
        let size = ranks.len();
        let (blocks, reduces) =
            (&ranks[0].task.blocks, matches!(self.operation, Reduce | AllReduce | ReduceScatter));
        let summed =
            if self.operation == ReduceScatter { blocks.total(size) } else { blocks.len(0) };
        let operand =
            |rank, at| if self.scales { value(rank, at).scaled() } else { value(rank, at) };
        let sum = |at| (0..size).fold(0u64, |sum, rank| sum.wrapping_add(operand(rank, at).sum));
        let sums: Vec<_> = (0..summed).filter(|_| reduces).map(sum).collect();
        for (own, rank) in ranks.iter().enumerate() {
            let block = |of: usize, blocks: &Blocks, index| {
                (blocks.start(index)..blocks.start(index + 1)).map(move |at| value(of, at).sum)
            };
            let whole = |of: usize| (0..blocks.len(of)).map(move |at| value(of, at).sum);
            let expected: Vec<_> = match self.operation {
                Reduce | Gather if own != self.root => Vec::new(),
                Barrier | Broadcast => whole(self.root).collect(),
                Reduce | AllReduce => sums.clone(),
                AllGather | Gather => (0..size).flat_map(whole).collect(),
                ReduceScatter => sums[blocks.start(own)..blocks.start(own + 1)].to_vec(),
                Scatter => block(self.root, blocks, own).collect(),
                AllToAll => {
                    (0..size).flat_map(|of| block(of, &ranks[of].task.blocks, own)).collect()
                }
            };
            let output = &rank.memory[rank.output.clone()];
            assert!(
                output.iter().map(|value| value.sum).eq(expected),
                "rank {own} has a wrong result"
            );
            assert!(output.iter().all(|value| value.completed == u8::from(reduces)));
            if self.operation == AllReduce {
                assert_eq!(
                    output,
                    &ranks[0].memory[ranks[0].output.clone()],
                    "the ranks' bits differ"
                );
            }
        }
    }

    fn check(&self, rng: &mut Rng) {
        let run = std::panic::AssertUnwindSafe(|| self.run(&Machine::TUNING, rng));
        assert!(std::panic::catch_unwind(run).is_ok(), "{self:?}");
    }
}

fn placements(size: usize, rng: &mut Rng) -> [Vec<usize>; 5] {
    let (each, count) = (rng.usize(2..=8), rng.usize(1..=size.div_ceil(2)));
    [
        vec![0; size],
        (0..size).collect(),
        (0..size).map(|rank| rank / each).collect(),
        (0..size).map(|rank| rank % each).collect(),
        (0..size).map(|_| rng.usize(..count)).collect(),
    ]
}

#[test]
fn every_schedule_is_right_from_1_to_64_ranks() {
    let mut rng = Rng::with_seed(1);
    for size in 1..=64 {
        for (hosts, operation) in
            placements(size, &mut rng).iter().flat_map(|it| OPERATIONS.map(|op| (it, op)))
        {
            let large =
                if matches!(operation, Broadcast | Reduce | AllReduce) { 9 * size + 60 } else { 8 };
            for count in [rng.usize(..2), rng.usize(2..large)] {
                Case::new(operation, hosts.clone(), count, &mut rng).check(&mut rng);
            }
        }
    }
}

#[test]
fn every_schedule_that_is_special_to_host_memory_is_right() {
    let mut rng = Rng::with_seed(5);
    let placements: [&[usize]; 4] = [&[0, 0], &[0, 1], &[1, 0], &[0; 8]];
    for (hosts, operation) in placements.iter().flat_map(|it| OPERATIONS.map(|op| (it, op))) {
        for count in 0..100 {
            let case = Case::new(operation, hosts.to_vec(), count, &mut rng);
            Case { on_host: true, ..case }.check(&mut rng);
        }
    }
}

#[test]
fn every_schedule_is_right_at_1024_ranks() {
    let mut rng = Rng::with_seed(2);
    for operation in OPERATIONS {
        let counts: &[_] =
            if matches!(operation, Broadcast | Reduce | AllReduce) { &[1, 1100] } else { &[1] };
        for &count in counts {
            let case =
                Case::new(operation, (0..1024).map(|rank| rank / 8).collect(), count, &mut rng);
            Case { unit: 1, ..case }.check(&mut rng);
        }
    }
}

fn all_reduce(hosts: Vec<usize>, count: usize, tuning: &Tuning) -> Vec<Rank> {
    let mut rng = Rng::with_seed(3);
    Case { unit: 1, scales: false, ..Case::new(AllReduce, hosts, count, &mut rng) }
        .run(tuning, &mut rng)
}

#[test]
fn a_small_all_reduce_takes_few_rounds_and_few_peers() {
    for size in [1000, 1024] {
        let ranks = all_reduce((0..size).collect(), 1, &Machine::TUNING);
        assert!(ranks.iter().all(|rank| rank.waits <= 7 && rank.sent_to.len() <= 15));
    }
}

#[test]
fn eight_ranks_combine_a_tiny_vector_in_the_same_order_with_fewer_messages() {
    let mut rng = Rng::with_seed(6);
    for count in [1, 2, 1, 2] {
        let case = Case::new(AllReduce, vec![0; 8], count, &mut rng);
        let case = Case { on_host: true, ..case };
        let [doubled, direct] = [4, 0].map(|tiny| {
            let tuning = Tuning { tiny, small: 64, ..Machine::TUNING };
            case.run(&tuning, &mut rng).remove(5)
        });
        assert_eq!(doubled.memory[doubled.output], direct.memory[direct.output]);
        assert_eq!([doubled.sent_to.len(), direct.sent_to.len()], [3, 7]);
    }
}

#[test]
fn a_large_all_reduce_sends_little_and_less_between_hosts() {
    const LEN: usize = 9600;
    let tuning = Tuning { far: 50, ..Machine::TUNING };
    for (own, rank) in
        all_reduce((0..48).map(|rank| rank / 4).collect(), LEN, &tuning).iter().enumerate()
    {
        let away = rank.sent_to.iter().filter(|(peer, _)| **peer / 4 != own / 4);
        assert!(rank.sent_to.values().sum::<usize>() <= 2 * LEN + LEN / 10);
        assert!(away.map(|(_, bytes)| bytes).sum::<usize>() <= 2 * LEN / 4);
    }
}

#[test]
fn scratch_memory_does_not_grow_with_the_buffers() {
    let (tuning, mut rng, mut steps) = (Tuning::default(), Rng::with_seed(4), Vec::new());
    for size in [1, 2, 3, 17, 64, 200] {
        for (hosts, operation) in
            placements(size, &mut rng).iter().flat_map(|it| OPERATIONS.map(|op| (it, op)))
        {
            for (len, own) in [(8 << 10, 0), (128 << 10, 0), (1 << 40, 0), (1 << 40, size - 1)] {
                let (placement, blocks) = (Placement::new(hosts, rng.bool()), Blocks::Even(len));
                let (incoming, private_counts) = (blocks.clone(), false);
                let task = Task {
                    operation,
                    root: size / 2,
                    unit: 4,
                    blocks,
                    incoming,
                    private_counts,
                    in_place: true,
                    scales: true,
                };
                let scratch = Plan::new(&task, &placement, own, &tuning).write(
                    &task,
                    &placement,
                    own,
                    Some(0),
                    &mut steps,
                );
                assert!(
                    scratch <= tuning.scratch + 64 * size,
                    "{operation:?} of {len} on {hosts:?} needs {scratch}"
                );
            }
        }
    }
}
