//! Collectives among ranks that share GPUs.

use byway_proto::collective::{Area, Placement};
use byway_proto::stream::{Direct, Piece};
use fastrand::Rng;

use crate::machine::{Machine, Rank, Value};
use crate::{Case, OPERATIONS, Operation, placements};

/// A rank of a direct collective.
struct Member {
    rank: Rank,
    staging: Vec<Value>,
    /// Whether the workers have mapped its input, and its output.
    mapped: [bool; 2],
}

impl Member {
    fn uses_staging(&self, area: Area) -> bool {
        !self.mapped[usize::from(area == Area::Output)] || Direct::sets_aside(&self.rank.task, area)
    }

    fn cells(&mut self, piece: &Piece, len: usize, staged_at: bool) -> &mut [Value] {
        let Rank { input, output, memory, .. } = &mut self.rank;
        match (staged_at, piece.area) {
            (true, _) => &mut self.staging[piece.staged_at..][..len],
            (_, Area::Input) => &mut memory[input.clone()][piece.offset..][..len],
            _ => &mut memory[output.clone()][piece.offset..][..len],
        }
    }
}

fn run_directly(case: &Case, gpus: &[usize], staging: usize, rng: &mut Rng) -> Vec<Rank> {
    let (direct, placement) = (Direct::new(gpus, staging), Placement::new(&case.hosts, true));
    let member = |own| {
        let mut rank = case.rank(own, &placement, &Machine::TUNING);
        rank.task.in_place &= case.operation == Operation::AllToAll;
        Member { rank, staging: vec![Value::default(); staging], mapped: [rng.bool(), rng.bool()] }
    };
    let mut members: Vec<_> = (0..gpus.len()).map(member).collect();
    let (task, mut moves) = (members[0].rank.task.clone(), Vec::new());
    let reduces = matches!(
        task.operation,
        Operation::Reduce | Operation::AllReduce | Operation::ReduceScatter
    );
    for round in 0..direct.rounds(&task) {
        direct.write(&task, round, &mut moves);
        rng.shuffle(&mut moves);
        let pass = |members: &mut [Member], area| {
            for (own, member) in
                members.iter_mut().enumerate().filter(|(_, it)| it.uses_staging(area))
            {
                for (piece, len) in Direct::passing(&task, &moves, own, area) {
                    let values = member.cells(&piece, len, area == Area::Output).to_vec();
                    member.cells(&piece, len, area == Area::Input).copy_from_slice(&values);
                }
            }
        };
        pass(&mut members, Area::Input);
        for made in &moves {
            assert!(direct.workers().contains(&made.worker));
            let uses_staging = |member: &Member, piece: &Piece| match piece.rank == made.worker {
                true => Direct::sets_aside(&task, piece.area),
                false => member.uses_staging(piece.area),
            };
            let mut sums = vec![Value { completed: reduces.into(), ..Value::default() }; made.len];
            for piece in &made.sources {
                let is_staged = uses_staging(&members[piece.rank], piece);
                for (sum, value) in
                    sums.iter_mut().zip(members[piece.rank].cells(piece, made.len, is_staged))
                {
                    let value = if case.scales { value.scaled() } else { *value };
                    (sum.sum, sum.completed) =
                        (sum.sum.wrapping_add(value.sum), sum.completed + value.completed);
                }
            }
            assert!(made.sources.is_sorted_by_key(|piece| piece.rank));
            for piece in &made.targets {
                let is_staged = uses_staging(&members[piece.rank], piece);
                members[piece.rank].cells(piece, made.len, is_staged).copy_from_slice(&sums);
            }
        }
        pass(&mut members, Area::Output);
    }
    members.into_iter().map(|member| member.rank).collect()
}

#[test]
fn every_direct_collective_is_right_from_2_to_16_ranks() {
    let mut rng = Rng::with_seed(5);
    for size in 2..=16 {
        for (gpus, operation) in
            placements(size, &mut rng).iter().flat_map(|it| OPERATIONS.map(|op| (it, op)))
        {
            for count in [rng.usize(..2), rng.usize(2..200)] {
                let mut case = Case::new(operation, vec![0; size], count, &mut rng);
                case.uneven &= matches!(operation, Operation::AllGather | Operation::ReduceScatter);
                case.verify(&run_directly(&case, gpus, rng.usize(4 * size..200), &mut rng));
            }
        }
    }
}
