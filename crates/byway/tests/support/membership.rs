//! Processes that start alone, and form groups from handles.

use byway::{Collective, Group, Handle, Reduction, World};
use byway_harness::Rank;

/// Also gives the handles of all the job's processes.
pub fn start_alone(rank: &Rank) -> (World, Vec<Handle>) {
    let world = World::builder().build_alone().unwrap();
    rank.publish("handle", world.handle());
    (world, (0..rank.size()).map(|it| rank.fetch(it, "handle")).collect())
}

pub fn pick(handles: &[Handle], processes: &[usize]) -> Vec<Handle> {
    processes.iter().map(|&it| handles[it].clone()).collect()
}

/// Forms a group of these processes, and checks by collectives that it is of those, in that order.
#[track_caller]
pub fn form(rank: &Rank, (world, handles): &(World, Vec<Handle>), processes: &[usize]) -> Group {
    let group = world.form(&pick(handles, processes)).unwrap();
    let mut all = vec![usize::MAX; processes.len()];
    group.run(Collective::AllGather { counts: None }, &[rank.index()], &mut all).unwrap();
    assert_eq!((&all[..], all[group.rank()]), (processes, rank.index()));
    let mut sums = vec![rank.index() as u32; 100_003];
    group.all_reduce(&mut sums, Reduction::Sum).unwrap();
    assert!(sums.iter().all(|&it| it as usize == processes.iter().sum::<usize>()));
    group
}
