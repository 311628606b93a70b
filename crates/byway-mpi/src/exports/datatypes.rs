//! Asking about datatypes, and packing.

use mpi::Buffer;

use super::prelude::*;
use crate::objects::datatype::Recipe;

#[export]
fn type_commit(datatype: Out<Datatype>) -> Result {
    datatype.get()?.commit()
}

#[export]
fn type_free(datatype: Out<Datatype>) -> Result {
    datatype.get()?.free().and_then(|()| datatype.set(MPI_DATATYPE_NULL))
}

#[export(Type_size_x)]
fn type_size<C: Count>(datatype: Datatype, size: Out<C>) -> Result {
    size.set(C::or_undefined(Some(datatype.get()?.size())))
}

#[export(Type_get_extent_x)]
fn type_get_extent<C: Count>(
    datatype: Datatype,
    lower: Out<Bytes<C>>,
    extent: Out<Bytes<C>>,
) -> Result {
    type_lb(datatype, lower).and_then(|()| type_extent(datatype, extent))
}

#[export(Type_get_true_extent_x)]
fn type_get_true_extent<C: Count>(
    datatype: Datatype,
    lower: Out<Bytes<C>>,
    extent: Out<Bytes<C>>,
) -> Result {
    let span = datatype.get()?.true_span();
    lower.set(span.0).and(extent.set(span.1))
}

#[export]
fn type_extent(datatype: Datatype, extent: Out<Aint>) -> Result {
    extent.set(datatype.get()?.extent())
}

#[export]
fn type_lb(datatype: Datatype, lower: Out<Aint>) -> Result {
    lower.set(datatype.get()?.lower_bound())
}

#[export]
fn type_ub(datatype: Datatype, upper: Out<Aint>) -> Result {
    upper.set(datatype.get().map(|it| it.lower_bound() + it.extent())?)
}

#[export]
fn type_match_size(class: c_int, size: c_int, datatype: Out<Datatype>) -> Result {
    let kinds: &[_] = match class {
        MPI_TYPECLASS_INTEGER => {
            &[MPI_INTEGER1, MPI_INTEGER2, MPI_INTEGER4, MPI_INTEGER8, MPI_INTEGER16]
        }
        MPI_TYPECLASS_REAL => &[MPI_REAL2, MPI_REAL4, MPI_REAL8, MPI_REAL16],
        MPI_TYPECLASS_COMPLEX => &[MPI_COMPLEX4, MPI_COMPLEX8, MPI_COMPLEX16, MPI_COMPLEX32],
        _ => &[],
    };
    let kind = kinds.iter().find(|&&it| basic(it).is_some_and(|it| signed(it.size()) == size));
    datatype.set(*kind.ok_or_else(|| {
        Class::Arg.because(format!("class {class} has no datatype of {size} bytes"))
    })?)
}

#[export]
fn type_get_value_index(value: Datatype, index: Datatype, pair: Out<Datatype>) -> Result {
    let pairs = [
        (MPI_SHORT, MPI_SHORT_INT),
        (MPI_INT, MPI_2INT),
        (MPI_LONG, MPI_LONG_INT),
        (MPI_FLOAT, MPI_FLOAT_INT),
        (MPI_DOUBLE, MPI_DOUBLE_INT),
        (MPI_LONG_DOUBLE, MPI_LONG_DOUBLE_INT),
    ];
    value.get().and(index.get())?;
    pair.set(
        pairs
            .into_iter()
            .find(|it| (it.0, MPI_INT) == (value, index))
            .map_or(MPI_DATATYPE_NULL, |it| it.1),
    )
}

/// The combiner, and the numbers of integers, addresses, large counts and datatypes.
fn envelope(datatype: Datatype) -> Result<(c_int, [usize; 4])> {
    let lengths = |it: &Recipe| {
        [it.integers.len(), it.addresses.len(), it.large_counts.len(), it.datatypes.len()]
    };
    Ok(datatype.recipe()?.map_or((MPI_COMBINER_NAMED, [0; 4]), |it| (it.combiner, lengths(&it))))
}

#[export]
fn type_get_envelope(
    datatype: Datatype,
    integers: Out<c_int>,
    addresses: Out<c_int>,
    datatypes: Out<c_int>,
    combiner: Out<c_int>,
) -> Result {
    let (found, [a, b, large_counts, c]) = envelope(datatype)?;
    ensure!(
        large_counts == 0,
        Type,
        "a datatype that was made with large counts needs MPI_Type_get_envelope_c"
    );
    [(integers, a), (addresses, b), (datatypes, c)]
        .into_iter()
        .try_for_each(|(out, len)| out.set(Count::exactly(len)?))?;
    combiner.set(found)
}

#[export]
fn type_get_envelope_c(
    datatype: Datatype,
    integers: Out<MpiCount>,
    addresses: Out<MpiCount>,
    large_counts: Out<MpiCount>,
    datatypes: Out<MpiCount>,
    combiner: Out<c_int>,
) -> Result {
    let (found, lengths) = envelope(datatype)?;
    [integers, addresses, large_counts, datatypes]
        .into_iter()
        .zip(lengths)
        .try_for_each(|(out, len)| out.set(len as MpiCount))?;
    combiner.set(found)
}

/// Gives all but the large counts, which it returns.
fn contents(
    datatype: Datatype,
    room: [i64; 4],
    integers: Out<c_int>,
    addresses: Out<Aint>,
    datatypes: Out<Datatype>,
) -> Result<Vec<MpiCount>> {
    let recipe = datatype
        .recipe()?
        .ok_or_else(|| Class::Type.because("a named datatype has no contents"))?;
    let needed = envelope(datatype)?.1;
    ensure!(
        needed.iter().zip(room).all(|(&len, room)| len as i64 <= room),
        Arg,
        "the arrays need room for {needed:?}"
    );
    integers.fill(room[0], recipe.integers.iter().copied())?;
    addresses.fill(room[1], recipe.addresses.iter().copied())?;
    recipe
        .datatypes
        .iter()
        .enumerate()
        .try_for_each(|(at, it)| datatypes.at(at).set(it.to_handle()?))?;
    Ok(recipe.large_counts.clone())
}

#[export]
fn type_get_contents(
    datatype: Datatype,
    most_integers: c_int,
    most_addresses: c_int,
    most_datatypes: c_int,
    integers: Out<c_int>,
    addresses: Out<Aint>,
    datatypes: Out<Datatype>,
) -> Result {
    let room = [most_integers, most_addresses, 0, most_datatypes].map(i64::from);
    contents(datatype, room, integers, addresses, datatypes).map(drop)
}

#[export]
fn type_get_contents_c(
    datatype: Datatype,
    most_integers: MpiCount,
    most_addresses: MpiCount,
    most_counts: MpiCount,
    most_datatypes: MpiCount,
    integers: Out<c_int>,
    addresses: Out<Aint>,
    counts: Out<MpiCount>,
    datatypes: Out<Datatype>,
) -> Result {
    let room = [most_integers, most_addresses, most_counts, most_datatypes];
    counts.fill(most_counts, contents(datatype, room, integers, addresses, datatypes)?)
}

#[export(Address)]
fn get_address(location: Source, address: Out<Aint>) -> Result {
    address.set(location.address() as Aint)
}

#[export]
fn aint_add(base: Aint, displacement: Aint) -> Aint {
    base.wrapping_add(displacement)
}

#[export]
fn aint_diff(first: Aint, second: Aint) -> Aint {
    first.wrapping_sub(second)
}

/// Has `work` use the next `len` of a buffer's `size` packed bytes, and moves the position past them.
fn advance<P: Count>(
    packed: Source,
    size: P,
    position: Out<P>,
    len: usize,
    work: impl FnOnce(&Buffer) -> Result,
) -> Result {
    let (start, size) = (natural(position.get()?, Class::Arg, "a position")?, size.count()?);
    let left = size.saturating_sub(start);
    ensure!(
        len <= left,
        Truncate,
        "the items take {len} bytes, and the packed buffer has {left} left"
    );
    work(&packed.displaced(start as i64, len, MPI_BYTE.get()?)?)?;
    position.set(P::exactly(start + len)?)
}

#[export]
fn pack<C: Count>(
    input: Source,
    count: C,
    datatype: Datatype,
    packed: Dest,
    size: C,
    position: Out<C>,
    comm: Comm,
) -> Result {
    let input = comm.get().and(datatype.at(input, count))?;
    advance(packed, size, position, input.size(), |packed| packed.copy_from(&input))
}

#[export]
fn unpack<C: Count>(
    packed: Source,
    size: C,
    position: Out<C>,
    output: Dest,
    count: C,
    datatype: Datatype,
    comm: Comm,
) -> Result {
    let output = comm.get().and(datatype.at(output, count))?;
    advance(packed, size, position, output.size(), |packed| output.copy_from(packed))
}

#[export]
fn pack_size<C: Count>(count: C, datatype: Datatype, comm: Comm, size: Out<C>) -> Result {
    size.set(C::or_undefined(comm.get().and(datatype.get())?.size().checked_mul(count.count()?)))
}

fn check_external(representation: In<c_char>) -> Result {
    ensure!(
        representation.text()? == b"external32",
        UnsupportedDatarep,
        "the only representation is external32"
    );
    Ok(())
}

#[export]
fn pack_external<C: Count>(
    representation: In<c_char>,
    input: Source,
    count: C,
    datatype: Datatype,
    packed: Dest,
    size: Bytes<C>,
    position: Out<Bytes<C>>,
) -> Result {
    let input = check_external(representation).and(datatype.at(input, count))?;
    advance(packed, size, position, input.external_size(), |packed| input.pack_external(packed))
}

#[export]
fn unpack_external<C: Count>(
    representation: In<c_char>,
    packed: Source,
    size: Bytes<C>,
    position: Out<Bytes<C>>,
    output: Dest,
    count: C,
    datatype: Datatype,
) -> Result {
    let output = check_external(representation).and(datatype.at(output, count))?;
    advance(packed, size, position, output.external_size(), |packed| output.unpack_external(packed))
}

#[export]
fn pack_external_size<C: Count>(
    representation: In<c_char>,
    count: C,
    datatype: Datatype,
    size: Out<Bytes<C>>,
) -> Result {
    check_external(representation)?;
    size.set(Count::or_undefined(datatype.get()?.external_size().checked_mul(count.count()?)))
}
