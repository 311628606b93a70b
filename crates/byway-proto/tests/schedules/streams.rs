//! The orders in which GPU streams run collectives.

use std::collections::HashMap;
use std::convert::Infallible;

use byway_proto::collective::{Area, Placement, Span};
use byway_proto::stream::{Act, Direct, Message, Piece, Ring, Schedule};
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

/// The sender, the receiver and the slot.
type Slot = [usize; 3];
/// A chunk's offset and length, and its message's length.
type Contents = [usize; 3];

/// A rank's turns, each of which waits for all its slots at once.
fn turns(case: &Case, placement: &Placement, own: usize) -> Vec<Vec<(Slot, Contents)>> {
    let (task, mut turns) = (case.rank(own, placement, &Machine::TUNING).task, Vec::new());
    let schedule = Schedule::new(&task, placement, own, &Machine::TUNING);
    let mut exchange = |messages: &[Message<Span>]| {
        Ring { slot: 1 }.interleave(messages, |chunks| {
            let turn = chunks.iter().map(|chunk| {
                let Message { peer, sends, len, .. } = *chunk.message;
                let [from, to] = if sends { [own, peer] } else { [peer, own] };
                ([from, to, chunk.slot], [chunk.offset, chunk.len, len])
            });
            turns.push(turn.collect());
            Ok::<_, Infallible>(())
        })
    };
    let Ok(()) = exchange(&schedule.greeting());
    let Ok(_) = schedule.passes(|act| match act {
        Act::Exchange(messages) => exchange(messages),
        Act::Local(_) => Ok(()),
        Act::Agree => schedule.barrier(|act| match act {
            Act::Exchange(messages) => exchange(messages),
            _ => Ok(()),
        }),
    });
    turns
}

fn assert_ends(case: &Case) {
    let placement = Placement::new(&case.hosts, false);
    let of = |own| turns(case, &placement, own).into_iter().peekable();
    let mut ranks: Vec<_> = (0..case.hosts.len()).map(of).collect();
    let (mut full, mut moved) = (HashMap::new(), true);
    while std::mem::take(&mut moved) {
        for (own, turns) in ranks.iter_mut().enumerate() {
            while let Some(turn) = turns.next_if(|turn| {
                turn.iter().all(|(slot, _)| full.contains_key(slot) != (slot[0] == own))
            }) {
                for (slot, contents) in turn {
                    match slot[0] == own {
                        true => assert_eq!(full.insert(slot, contents), None, "{case:?}"),
                        false => assert_eq!(full.remove(&slot), Some(contents), "{case:?}"),
                    }
                }
                moved = true;
            }
        }
    }
    assert!(ranks.iter_mut().all(|turns| turns.peek().is_none()) && full.is_empty(), "{case:?}");
}

#[test]
fn every_schedule_ends_on_streams_whose_messages_outgrow_their_rings() {
    let mut rng = Rng::with_seed(6);
    for size in (1..=32).chain([47, 64]) {
        for (hosts, operation) in
            placements(size, &mut rng).iter().flat_map(|it| OPERATIONS.map(|op| (it, op)))
        {
            let has_blocks = !matches!(
                operation,
                Operation::Broadcast | Operation::Reduce | Operation::AllReduce
            );
            for count in [rng.usize(..4), rng.usize(4..if has_blocks { 12 } else { 9 * size + 60 })]
            {
                assert_ends(&Case::new(operation, hosts.clone(), count, &mut rng));
            }
        }
    }
    let hosts = (0..1024).map(|rank| rank / 8).collect();
    assert_ends(&Case::new(Operation::AllReduce, hosts, 1100, &mut rng));
}
