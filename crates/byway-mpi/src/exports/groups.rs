//! Groups.

use mpi::Likeness;

use super::prelude::*;

#[export]
fn group_size(group: Group, size: Out<c_int>) -> Result {
    size.set(signed(group.get()?.size()))
}

#[export]
fn group_rank(group: Group, rank: Out<c_int>) -> Result {
    rank.set(rank_or_undefined(group.get()?.place_of(world()?.all().rank())))
}

#[export]
fn group_translate_ranks(
    from: Group,
    count: c_int,
    ranks: In<c_int>,
    to: Group,
    translated: Out<c_int>,
) -> Result {
    let from = from.get()?;
    let places = from.places_in(&to.get()?);
    let translate = |&rank: &c_int| match rank {
        MPI_PROC_NULL => Ok(rank),
        _ => from.check_rank(proper_rank(rank)?).map(|()| rank_or_undefined(places[rank as usize])),
    };
    translated.fill(
        count,
        ranks.slice(count.count()?)?.iter().map(translate).collect::<Result<Vec<_>>>()?,
    )
}

#[export]
fn group_compare(first: Group, second: Group, result: Out<c_int>) -> Result {
    result.set(match first.get()?.compare(&second.get()?) {
        Likeness::Identical => MPI_IDENT,
        Likeness::Similar => MPI_SIMILAR,
        Likeness::Unequal => MPI_UNEQUAL,
    })
}

#[export]
fn group_union(first: Group, second: Group, new: Out<Group>) -> Result {
    new.set(Group::new(first.get()?.union(&second.get()?))?)
}

#[export]
fn group_intersection(first: Group, second: Group, new: Out<Group>) -> Result {
    new.set(Group::new(first.get()?.intersection(&second.get()?))?)
}

#[export]
fn group_difference(first: Group, second: Group, new: Out<Group>) -> Result {
    new.set(Group::new(first.get()?.difference(&second.get()?))?)
}

fn listed(group: Group, count: c_int, ranks: In<c_int>) -> Result<mpi::Group> {
    let ranks =
        ranks.slice(natural(count, Class::Arg, "a count")?)?.iter().map(|&it| proper_rank(it));
    group.get()?.include(ranks.collect::<Result<Vec<_>>>()?)
}

/// Each range is a first rank, a last one and a stride.
fn ranged(group: Group, count: c_int, ranges: Out<[c_int; 3]>) -> Result<mpi::Group> {
    let ranges = ranges.to_vec(natural(count, Class::Arg, "a count")?)?;
    for &[first, _, stride] in &ranges {
        proper_rank(first)?;
        ensure!(stride != 0, Arg, "a range's stride cannot be 0");
    }
    let ranks = ranges.into_iter().flat_map(|range| {
        let [first, last, stride] = range.map(i64::from);
        (0..)
            .map(move |at| first + at * stride)
            .take_while(move |rank| (last - rank) * stride.signum() >= 0)
    });
    group.get()?.include(ranks.map(|rank| rank as usize))
}

#[export]
fn group_incl(group: Group, count: c_int, ranks: In<c_int>, new: Out<Group>) -> Result {
    new.set(Group::new(listed(group, count, ranks)?)?)
}

#[export]
fn group_excl(group: Group, count: c_int, ranks: In<c_int>, new: Out<Group>) -> Result {
    new.set(Group::new(group.get()?.difference(&listed(group, count, ranks)?))?)
}

#[export]
fn group_range_incl(
    group: Group,
    count: c_int,
    ranges: Out<[c_int; 3]>,
    new: Out<Group>,
) -> Result {
    new.set(Group::new(ranged(group, count, ranges)?)?)
}

#[export]
fn group_range_excl(
    group: Group,
    count: c_int,
    ranges: Out<[c_int; 3]>,
    new: Out<Group>,
) -> Result {
    new.set(Group::new(group.get()?.difference(&ranged(group, count, ranges)?))?)
}

#[export]
fn group_free(group: Out<Group>) -> Result {
    group.get()?.free().and_then(|()| group.set(MPI_GROUP_NULL))
}
