//! The collectives that reduce, and their operations.

use mpi::{Collective, Recipients};

use super::prelude::*;
use crate::objects::op::UserFunction;

/// `counts` are those of the input and of the output, where this rank's part has them.
#[inline(always)]
fn reduction(
    [input, output]: [Source; 2],
    counts: [Option<usize>; 2],
    (datatype, op): (Datatype, Op),
    recipients: Recipients,
    comm: &mpi::Comm,
) -> Result<Collective> {
    let is_rooted = matches!(recipients, Recipients::Root(_));
    let source =
        input.given().unwrap_or(if comm.is_inter() || (is_rooted && counts[1].is_none()) {
            input
        } else {
            output
        });
    let buffer = |address: Source, count: Option<usize>| {
        count.map(|it| address.items(0, it, datatype.for_count(it)?)).transpose()
    };
    // A rank with no part in it need give no operation.
    let op = if counts == [None; 2] { MPI_NO_OP } else { op }.on(datatype)?;
    Ok(Collective::Reduce {
        input: buffer(source, counts[0])?,
        output: buffer(output, counts[1])?,
        op,
        recipients,
    })
}

#[export]
fn reduce<C: Count>(
    input: Source,
    output: Dest,
    count: C,
    datatype: Datatype,
    op: Op,
    root: c_int,
    comm: Comm,
) -> Result<Collective> {
    let (comm, root, count) = (comm.get()?, root_of(root)?, count.count()?);
    let (is_root, is_served) = comm.parts(root)?;
    let counts = [is_served.then_some(count), is_root.then_some(count)];
    reduction([input, output], counts, (datatype, op), Recipients::Root(root), &comm)
}

/// The fast path of the blocking form. `None` if that does not take it.
#[inline(always)]
fn allreduce_at_once<C: Count>(
    input: Source,
    output: Dest,
    count: C,
    datatype: Datatype,
    op: Op,
    comm: Comm,
) -> Option<Result> {
    let (into, items, op) = (datatype.bytes(output, count)?, datatype.plain()?, builtin(op)?);
    let from = match input.given() {
        Some(input) => Some(datatype.bytes(input, count)?),
        None => None,
    };
    comm.with(|comm| Ok(comm.all_reduce_bytes(from, into, items, op))).ok()?
}

#[export]
fn allreduce<C: Count>(
    input: Source,
    output: Dest,
    count: C,
    datatype: Datatype,
    op: Op,
    comm: Comm,
) -> Result<Collective> {
    reduction(
        [input, output],
        [Some(count.count()?); 2],
        (datatype, op),
        Recipients::All,
        &comm.get()?,
    )
}

#[export]
fn scan<C: Count>(
    input: Source,
    output: Dest,
    count: C,
    datatype: Datatype,
    op: Op,
    comm: Comm,
) -> Result<Collective> {
    let recipients = Recipients::Scan { is_exclusive: false };
    reduction([input, output], [Some(count.count()?); 2], (datatype, op), recipients, &comm.get()?)
}

#[export]
fn exscan<C: Count>(
    input: Source,
    output: Dest,
    count: C,
    datatype: Datatype,
    op: Op,
    comm: Comm,
) -> Result<Collective> {
    let (comm, count) = (comm.get()?, Some(count.count()?));
    let counts = [count, count.filter(|_| comm.rank() > 0)];
    reduction(
        [input, output],
        counts,
        (datatype, op),
        Recipients::Scan { is_exclusive: true },
        &comm,
    )
}

#[export]
fn reduce_scatter_block<C: Count>(
    input: Source,
    output: Dest,
    count: C,
    datatype: Datatype,
    op: Op,
    comm: Comm,
) -> Result<Collective> {
    let (comm, count) = (comm.get()?, count.count()?);
    let counts = [count.saturating_mul(comm.size()), count].map(Some);
    reduction([input, output], counts, (datatype, op), Recipients::Scattered(None), &comm)
}

#[export]
fn reduce_scatter<C: Count>(
    input: Source,
    output: Dest,
    counts: In<C>,
    datatype: Datatype,
    op: Op,
    comm: Comm,
) -> Result<Collective> {
    let comm = comm.get()?;
    let listed =
        counts.slice(comm.size())?.iter().map(|it| it.count()).collect::<Result<Vec<_>>>()?;
    let counts =
        [listed.iter().copied().fold(0, usize::saturating_add), listed[comm.rank()]].map(Some);
    reduction([input, output], counts, (datatype, op), Recipients::Scattered(Some(listed)), &comm)
}

#[export]
fn reduce_local<C: Count>(
    input: Source,
    output: Dest,
    count: C,
    datatype: Datatype,
    op: Op,
) -> Result {
    op.on(datatype)?.reduce(&datatype.at(input, count)?, &datatype.at(output, count)?)
}

#[export]
fn op_create<C: Count>(function: UserFunction<C>, commutes: c_int, op: Out<Op>) -> Result {
    op.set(Op::new(function, commutes != 0)?)
}

#[export]
fn op_commutative(op: Op, commutes: Out<c_int>) -> Result {
    commutes.set(op.commutes()?.into())
}

#[export]
fn op_free(op: Out<Op>) -> Result {
    op.get()?.free().and_then(|()| op.set(MPI_OP_NULL))
}
