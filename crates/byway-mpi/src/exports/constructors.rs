//! Making datatypes.

use std::marker::PhantomData;
use std::sync::{Arc, Mutex};

use byway_base::thread::Locked;
use mpi::{Axis, Distribution, Part};

use super::prelude::*;
use crate::objects::datatype::Recipe;

/// Notes a constructor's arguments as they are read, which is in the order of `MPI_Type_get_contents`.
struct Maker<C>(Recipe, PhantomData<C>);

impl<C: Count> Maker<C> {
    fn new(combiner: c_int) -> Self {
        let (integers, addresses, large_counts, datatypes) = Default::default();
        Self(Recipe { combiner, integers, addresses, large_counts, datatypes }, PhantomData)
    }

    fn integers<'a>(&mut self, values: &'a [c_int]) -> &'a [c_int] {
        self.0.integers.extend(values);
        values
    }

    /// One that may be negative.
    fn number(&mut self, value: C) -> i64 {
        match C::IS_LARGE {
            true => self.0.large_counts.push(value.into()),
            false => self.0.integers.push(value.into() as c_int),
        }
        value.into()
    }

    fn count(&mut self, value: C) -> Result<usize> {
        self.number(value).count()
    }

    fn counts(&mut self, values: In<C>, len: usize) -> Result<Vec<usize>> {
        values.slice(len)?.iter().map(|&it| self.count(it)).collect()
    }

    fn address(&mut self, value: Aint) -> i64 {
        if C::IS_LARGE { &mut self.0.large_counts } else { &mut self.0.addresses }.push(value);
        value
    }

    fn addresses(&mut self, values: In<Aint>, len: usize) -> Result<Vec<i64>> {
        Ok(values.slice(len)?.iter().map(|&it| self.address(it)).collect())
    }

    /// In bytes, from numbers of items.
    fn displacements(&mut self, values: In<C>, len: usize, of: Datatype) -> Result<Vec<i64>> {
        let item = of.get()?;
        values.slice(len)?.iter().map(|&it| bytes(self.number(it), &item)).collect()
    }

    fn datatype(&mut self, handle: Datatype) -> Result<mpi::Datatype> {
        self.0.datatypes.push(handle.as_ingredient()?);
        handle.get()
    }

    fn finish(self, datatype: mpi::Datatype, new: Out<Datatype>) -> Result {
        new.check().and_then(|()| new.set(Datatype::new(datatype, Arc::new(self.0), false)?))
    }

    fn finish_indexed(
        mut self,
        counts: impl IntoIterator<Item = usize>,
        offsets: Vec<i64>,
        old: Datatype,
        new: Out<Datatype>,
    ) -> Result {
        let datatype = &self.datatype(old)?;
        let parts =
            offsets.into_iter().zip(counts).map(|(offset, count)| Part { offset, count, datatype });
        self.finish(mpi::Datatype::listed(parts, false)?, new)
    }

    fn finish_array(
        mut self,
        mut axes: Vec<Axis>,
        order: c_int,
        old: Datatype,
        new: Out<Datatype>,
    ) -> Result {
        ensure!(
            [MPI_ORDER_C, MPI_ORDER_FORTRAN].contains(&order),
            Arg,
            "{order} is no order of an array"
        );
        self.integers(&[order]);
        if order == MPI_ORDER_C {
            axes.reverse();
        }
        let array = self.datatype(old)?.array(axes)?;
        self.finish(array, new)
    }
}

fn bytes(items: i64, datatype: &mpi::Datatype) -> Result<i64> {
    items
        .checked_mul(datatype.extent())
        .ok_or_else(|| Class::Arg.because("a displacement has more than 64 bits"))
}

#[export]
fn type_contiguous<C: Count>(count: C, old: Datatype, new: Out<Datatype>) -> Result {
    let mut maker = Maker::<C>::new(MPI_COMBINER_CONTIGUOUS);
    let (count, old) = (maker.count(count)?, maker.datatype(old)?);
    maker.finish(old.strided(1, count, 0)?, new)
}

#[export]
fn type_vector<C: Count>(count: C, len: C, stride: C, old: Datatype, new: Out<Datatype>) -> Result {
    let mut maker = Maker::<C>::new(MPI_COMBINER_VECTOR);
    let (count, len, stride, old) =
        (maker.count(count)?, maker.count(len)?, maker.number(stride), maker.datatype(old)?);
    maker.finish(old.strided(count, len, bytes(stride, &old)?)?, new)
}

#[export(Type_hvector)]
fn type_create_hvector<C: Count>(
    count: C,
    len: C,
    stride: Bytes<C>,
    old: Datatype,
    new: Out<Datatype>,
) -> Result {
    let mut maker = Maker::<C>::new(MPI_COMBINER_HVECTOR);
    let (count, len, stride, old) =
        (maker.count(count)?, maker.count(len)?, maker.address(stride), maker.datatype(old)?);
    maker.finish(old.strided(count, len, stride)?, new)
}

#[export]
fn type_indexed<C: Count>(
    count: C,
    lens: In<C>,
    displacements: In<C>,
    old: Datatype,
    new: Out<Datatype>,
) -> Result {
    let mut maker = Maker::<C>::new(MPI_COMBINER_INDEXED);
    let count = maker.count(count)?;
    let (lens, offsets) =
        (maker.counts(lens, count)?, maker.displacements(displacements, count, old)?);
    maker.finish_indexed(lens, offsets, old, new)
}

#[export(Type_hindexed)]
fn type_create_hindexed<C: Count>(
    count: C,
    lens: In<C>,
    offsets: In<Bytes<C>>,
    old: Datatype,
    new: Out<Datatype>,
) -> Result {
    let mut maker = Maker::<C>::new(MPI_COMBINER_HINDEXED);
    let count = maker.count(count)?;
    let (lens, offsets) = (maker.counts(lens, count)?, maker.addresses(offsets, count)?);
    maker.finish_indexed(lens, offsets, old, new)
}

#[export]
fn type_create_indexed_block<C: Count>(
    count: C,
    len: C,
    displacements: In<C>,
    old: Datatype,
    new: Out<Datatype>,
) -> Result {
    let mut maker = Maker::<C>::new(MPI_COMBINER_INDEXED_BLOCK);
    let count = maker.count(count)?;
    let (len, offsets) = (maker.count(len)?, maker.displacements(displacements, count, old)?);
    maker.finish_indexed(std::iter::repeat(len), offsets, old, new)
}

#[export]
fn type_create_hindexed_block<C: Count>(
    count: C,
    len: C,
    offsets: In<Bytes<C>>,
    old: Datatype,
    new: Out<Datatype>,
) -> Result {
    let mut maker = Maker::<C>::new(MPI_COMBINER_HINDEXED_BLOCK);
    let count = maker.count(count)?;
    let (len, offsets) = (maker.count(len)?, maker.addresses(offsets, count)?);
    maker.finish_indexed(std::iter::repeat(len), offsets, old, new)
}

#[export(Type_struct)]
fn type_create_struct<C: Count>(
    count: C,
    lens: In<C>,
    offsets: In<Bytes<C>>,
    members: In<Datatype>,
    new: Out<Datatype>,
) -> Result {
    let mut maker = Maker::<C>::new(MPI_COMBINER_STRUCT);
    let count = maker.count(count)?;
    let (lens, offsets) = (maker.counts(lens, count)?, maker.addresses(offsets, count)?);
    let members =
        members.slice(count)?.iter().map(|&it| maker.datatype(it)).collect::<Result<Vec<_>>>()?;
    let parts =
        (0..count).map(|at| Part { offset: offsets[at], count: lens[at], datatype: &members[at] });
    maker.finish(mpi::Datatype::listed(parts, true)?, new)
}

#[export]
fn type_create_resized<C: Count>(
    old: Datatype,
    lower: Bytes<C>,
    extent: Bytes<C>,
    new: Out<Datatype>,
) -> Result {
    let mut maker = Maker::<C>::new(MPI_COMBINER_RESIZED);
    let resized = maker.datatype(old)?.resized(maker.address(lower), maker.address(extent))?;
    maker.finish(resized, new)
}

#[export]
fn type_create_subarray<C: Count>(
    dimensions: c_int,
    sizes: In<C>,
    lens: In<C>,
    starts: In<C>,
    order: c_int,
    old: Datatype,
    new: Out<Datatype>,
) -> Result {
    let mut maker = Maker::<C>::new(MPI_COMBINER_SUBARRAY);
    let count = natural(maker.integers(&[dimensions])[0], Class::Arg, "a number of dimensions")?;
    let (sizes, lens, starts) =
        (maker.counts(sizes, count)?, maker.counts(lens, count)?, maker.counts(starts, count)?);
    let axes =
        (0..count).map(|at| Axis::range(sizes[at], starts[at], lens[at])).collect::<Result<_>>()?;
    maker.finish_array(axes, order, old, new)
}

#[export]
fn type_create_darray<C: Count>(
    size: c_int,
    rank: c_int,
    dimensions: c_int,
    sizes: In<C>,
    distributions: In<c_int>,
    lens: In<c_int>,
    ranks: In<c_int>,
    order: c_int,
    old: Datatype,
    new: Out<Datatype>,
) -> Result {
    let mut maker = Maker::<C>::new(MPI_COMBINER_DARRAY);
    let count = natural(
        maker.integers(&[size, rank, dimensions])[2],
        Class::Arg,
        "a number of dimensions",
    )?;
    let sizes = maker.counts(sizes, count)?;
    let [distributions, lens, ranks] =
        [distributions.slice(count)?, lens.slice(count)?, ranks.slice(count)?]
            .map(|it| maker.integers(it));
    let size = natural(size, Class::Arg, "a number of ranks")?;
    let grid =
        mpi::Cartesian::new(ranks.iter().map(|&it| (it.max(0) as usize, false)).collect(), size)?;
    ensure!(grid.size() == size, Arg, "the grid has {} ranks, not {size}", grid.size());
    let places = grid.coordinates(proper_rank(rank)?)?;
    let axis = |at: usize| {
        let len = || {
            (lens[at] != MPI_DISTRIBUTE_DFLT_DARG)
                .then(|| natural(lens[at], Class::Arg, "a block's length"))
                .transpose()
        };
        let how = match distributions[at] {
            MPI_DISTRIBUTE_BLOCK => Distribution::Block(len()?),
            MPI_DISTRIBUTE_CYCLIC => Distribution::Cyclic(len()?),
            MPI_DISTRIBUTE_NONE => Distribution::None,
            other => return Err(Class::Arg.because(format!("{other} is no distribution"))),
        };
        Axis::share(sizes[at], how, places[at], ranks[at] as usize)
    };
    maker.finish_array((0..count).map(axis).collect::<Result<_>>()?, order, old, new)
}

#[export]
fn type_dup(old: Datatype, new: Out<Datatype>) -> Result {
    let mut maker = Maker::<c_int>::new(MPI_COMBINER_DUP);
    let copy = Datatype::new(
        maker.datatype(old)?.strided(1, 1, 0)?,
        Arc::new(maker.0),
        old.with_state()?.1,
    )?;
    let copied = old.annotations()?.attributes().copy_to(old, copy.annotations()?.attributes());
    copied
        .and_then(|()| new.set(copy))
        .inspect_err(|_| drop((copy.free(), new.set(MPI_DATATYPE_NULL))))
}

/// The first of `kinds` that has the decimal precision and range, which each is listed with. The same
/// arguments give the same handle.
fn fortran_kind(
    combiner: c_int,
    wanted: &[c_int],
    kinds: &[(Datatype, &[c_int])],
    new: Out<Datatype>,
) -> Result {
    static MADE: Mutex<Vec<(c_int, Vec<c_int>, Datatype)>> = Mutex::new(Vec::new());
    let mut made = MADE.locked();
    if let Some(&(.., known)) = made.iter().find(|it| it.0 == combiner && it.1 == wanted) {
        return new.set(known);
    }
    let kind = kinds
        .iter()
        .find(|(_, limits)| wanted.iter().zip(*limits).all(|(wanted, limit)| wanted <= limit));
    let (kind, _) = kind.ok_or_else(|| {
        Class::Arg.because(format!("no kind of number has the digits {wanted:?}"))
    })?;
    let mut maker = Maker::<c_int>::new(combiner);
    maker.integers(wanted);
    let handle = Datatype::new(kind.get()?, Arc::new(maker.0), true)?;
    made.push((combiner, wanted.into(), handle));
    new.set(handle)
}

#[export]
fn type_create_f90_integer(range: c_int, new: Out<Datatype>) -> Result {
    let kinds: [(_, &[_]); _] = [
        (MPI_INTEGER1, &[2]),
        (MPI_INTEGER2, &[4]),
        (MPI_INTEGER4, &[9]),
        (MPI_INTEGER8, &[18]),
        (MPI_INTEGER16, &[38]),
    ];
    fortran_kind(MPI_COMBINER_F90_INTEGER, &[range], &kinds, new)
}

#[export]
fn type_create_f90_real(precision: c_int, range: c_int, new: Out<Datatype>) -> Result {
    fortran_kind(
        MPI_COMBINER_F90_REAL,
        &[precision, range],
        &[(MPI_REAL4, &[6, 37]), (MPI_REAL8, &[15, 307])],
        new,
    )
}

#[export]
fn type_create_f90_complex(precision: c_int, range: c_int, new: Out<Datatype>) -> Result {
    fortran_kind(
        MPI_COMBINER_F90_COMPLEX,
        &[precision, range],
        &[(MPI_COMPLEX8, &[6, 37]), (MPI_COMPLEX16, &[15, 307])],
        new,
    )
}
