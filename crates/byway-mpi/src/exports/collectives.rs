//! The collectives that move data. Each function describes one, and looks only at the arguments that this
//! rank's part uses.

use mpi::{Blocks, Buffer, Collective};

use super::prelude::*;

/// A buffer that has a block for each of some ranks.
#[derive(Clone, Copy)]
enum Layout<C: Count> {
    Even(Source, C, Datatype),
    /// With displacements in items.
    Listed(Source, In<C>, In<Displacement<C>>, Datatype),
}

impl<C: Count> Layout<C> {
    #[inline(always)]
    fn blocks(self, ranks: usize) -> Result<Blocks> {
        match self {
            Self::Even(address, count, datatype) => {
                let count = count.count()?.saturating_mul(ranks);
                Ok(Blocks::Even(address.items(0, count, datatype.for_count(count)?)?, ranks))
            }
            Self::Listed(address, counts, displacements, datatype) => {
                let is_used = counts.slice(ranks)?.iter().any(|&count| count.into() != 0);
                let datatype = datatype.for_count(is_used.into())?;
                let block = |(count, &at): (&C, &Displacement<C>)| {
                    address.displaced(
                        at.into().wrapping_mul(datatype.extent()),
                        count.count()?,
                        datatype.clone(),
                    )
                };
                counts
                    .slice(ranks)?
                    .iter()
                    .zip(displacements.slice(ranks)?)
                    .map(block)
                    .collect::<Result<_>>()
                    .map(Blocks::Listed)
            }
        }
    }

    /// `None` for `MPI_IN_PLACE`.
    #[inline(always)]
    fn given(self, ranks: usize) -> Result<Option<Blocks>> {
        let (Self::Even(address, ..) | Self::Listed(address, ..)) = self;
        address.given().map(|_| self.blocks(ranks)).transpose()
    }

    fn is_even(self) -> bool {
        matches!(self, Self::Even(..))
    }
}

/// Blocks that each have their own datatype, with displacements in bytes.
fn typed<C: Count>(
    address: Source,
    counts: In<C>,
    offsets: In<impl Copy + Into<i64>>,
    datatypes: In<Datatype>,
    ranks: usize,
) -> Result<Blocks> {
    let (counts, offsets, datatypes) =
        (counts.slice(ranks)?, offsets.slice(ranks)?, datatypes.slice(ranks)?);
    let block = |at: usize| {
        let count = counts[at].count()?;
        // Only an `MPI_Aint` can be an address from `MPI_BOTTOM` on.
        let items = if size_of_val(&offsets[at]) < size_of::<Aint>() {
            Source::displaced
        } else {
            Source::items
        };
        items(address, offsets[at].into(), count, datatypes[at].for_count(count)?)
    };
    (0..ranks).map(block).collect::<Result<_>>().map(Blocks::Listed)
}

/// The one block of a rank that the root serves. The root's own may be in place.
fn single(
    address: Source,
    count: impl Count,
    datatype: Datatype,
    (is_root, is_served): (bool, bool),
) -> Result<Option<Buffer>> {
    (is_served && (!is_root || address.given().is_some()))
        .then(|| datatype.at(address, count))
        .transpose()
}

#[export]
fn barrier(comm: Comm) -> Result<Collective> {
    comm.get().map(|_| Collective::Barrier)
}

#[export]
fn bcast<C: Count>(
    buffer: Dest,
    count: C,
    datatype: Datatype,
    root: c_int,
    comm: Comm,
) -> Result<Collective> {
    let root = root_of(root)?;
    let is_used = comm.get()?.parts(root)? != (false, false);
    Ok(Collective::Broadcast {
        buffer: is_used.then(|| datatype.at(buffer, count)).transpose()?,
        root,
    })
}

fn gather_into<C: Count>(
    (address, count, datatype): (Source, C, Datatype),
    output: Layout<C>,
    root: c_int,
    comm: Comm,
) -> Result<Collective> {
    let (comm, root) = (comm.get()?, root_of(root)?);
    let (parts, is_even) = (comm.parts(root)?, output.is_even());
    let output = parts.0.then(|| output.blocks(comm.peers())).transpose()?;
    Ok(Collective::Gather {
        input: single(address, count, datatype, parts)?,
        output,
        root,
        is_even,
    })
}

#[export]
fn gather<C: Count>(
    input: Source,
    input_count: C,
    input_type: Datatype,
    output: Dest,
    output_count: C,
    output_type: Datatype,
    root: c_int,
    comm: Comm,
) -> Result<Collective> {
    gather_into(
        (input, input_count, input_type),
        Layout::Even(output, output_count, output_type),
        root,
        comm,
    )
}

#[export]
fn gatherv<C: Count>(
    input: Source,
    input_count: C,
    input_type: Datatype,
    output: Dest,
    counts: In<C>,
    displacements: In<Displacement<C>>,
    output_type: Datatype,
    root: c_int,
    comm: Comm,
) -> Result<Collective> {
    gather_into(
        (input, input_count, input_type),
        Layout::Listed(output, counts, displacements, output_type),
        root,
        comm,
    )
}

fn scatter_from<C: Count>(
    input: Layout<C>,
    (address, count, datatype): (Dest, C, Datatype),
    root: c_int,
    comm: Comm,
) -> Result<Collective> {
    let (comm, root) = (comm.get()?, root_of(root)?);
    let (parts, is_even) = (comm.parts(root)?, input.is_even());
    let input = parts.0.then(|| input.blocks(comm.peers())).transpose()?;
    Ok(Collective::Scatter {
        input,
        output: single(address, count, datatype, parts)?,
        root,
        is_even,
    })
}

#[export]
fn scatter<C: Count>(
    input: Source,
    input_count: C,
    input_type: Datatype,
    output: Dest,
    output_count: C,
    output_type: Datatype,
    root: c_int,
    comm: Comm,
) -> Result<Collective> {
    scatter_from(
        Layout::Even(input, input_count, input_type),
        (output, output_count, output_type),
        root,
        comm,
    )
}

#[export]
fn scatterv<C: Count>(
    input: Source,
    counts: In<C>,
    displacements: In<Displacement<C>>,
    input_type: Datatype,
    output: Dest,
    output_count: C,
    output_type: Datatype,
    root: c_int,
    comm: Comm,
) -> Result<Collective> {
    scatter_from(
        Layout::Listed(input, counts, displacements, input_type),
        (output, output_count, output_type),
        root,
        comm,
    )
}

#[export]
fn allgather<C: Count>(
    input: Source,
    input_count: C,
    input_type: Datatype,
    output: Dest,
    output_count: C,
    output_type: Datatype,
    comm: Comm,
) -> Result<Collective> {
    let output = Layout::Even(output, output_count, output_type).blocks(comm.get()?.peers())?;
    Ok(Collective::AllGather {
        input: single(input, input_count, input_type, (true, true))?,
        output,
    })
}

#[export]
fn allgatherv<C: Count>(
    input: Source,
    input_count: C,
    input_type: Datatype,
    output: Dest,
    counts: In<C>,
    displacements: In<Displacement<C>>,
    output_type: Datatype,
    comm: Comm,
) -> Result<Collective> {
    let output =
        Layout::Listed(output, counts, displacements, output_type).blocks(comm.get()?.peers())?;
    Ok(Collective::AllGather {
        input: single(input, input_count, input_type, (true, true))?,
        output,
    })
}

#[export]
fn alltoall<C: Count>(
    input: Source,
    input_count: C,
    input_type: Datatype,
    output: Dest,
    output_count: C,
    output_type: Datatype,
    comm: Comm,
) -> Result<Collective> {
    let ranks = comm.get()?.peers();
    let input = Layout::Even(input, input_count, input_type).given(ranks)?;
    Ok(Collective::AllToAll {
        input,
        output: Layout::Even(output, output_count, output_type).blocks(ranks)?,
    })
}

#[export]
fn alltoallv<C: Count>(
    input: Source,
    input_counts: In<C>,
    input_displacements: In<Displacement<C>>,
    input_type: Datatype,
    output: Dest,
    output_counts: In<C>,
    output_displacements: In<Displacement<C>>,
    output_type: Datatype,
    comm: Comm,
) -> Result<Collective> {
    let ranks = comm.get()?.peers();
    let input =
        Layout::Listed(input, input_counts, input_displacements, input_type).given(ranks)?;
    let output =
        Layout::Listed(output, output_counts, output_displacements, output_type).blocks(ranks)?;
    Ok(Collective::AllToAll { input, output })
}

#[export]
fn alltoallw<C: Count>(
    input: Source,
    input_counts: In<C>,
    input_offsets: In<Displacement<C>>,
    input_types: In<Datatype>,
    output: Dest,
    output_counts: In<C>,
    output_offsets: In<Displacement<C>>,
    output_types: In<Datatype>,
    comm: Comm,
) -> Result<Collective> {
    let ranks = comm.get()?.peers();
    let input = input
        .given()
        .map(|it| typed(it, input_counts, input_offsets, input_types, ranks))
        .transpose()?;
    Ok(Collective::AllToAll {
        input,
        output: typed(output, output_counts, output_offsets, output_types, ranks)?,
    })
}

#[export]
fn neighbor_allgather<C: Count>(
    input: Source,
    input_count: C,
    input_type: Datatype,
    output: Dest,
    output_count: C,
    output_type: Datatype,
    comm: Comm,
) -> Result<Collective> {
    let output =
        Layout::Even(output, output_count, output_type).blocks(comm.get()?.degrees()?[0])?;
    Ok(Collective::NeighbourAllGather { input: input_type.at(input, input_count)?, output })
}

#[export]
fn neighbor_allgatherv<C: Count>(
    input: Source,
    input_count: C,
    input_type: Datatype,
    output: Dest,
    counts: In<C>,
    displacements: In<Displacement<C>>,
    output_type: Datatype,
    comm: Comm,
) -> Result<Collective> {
    let output = Layout::Listed(output, counts, displacements, output_type)
        .blocks(comm.get()?.degrees()?[0])?;
    Ok(Collective::NeighbourAllGather { input: input_type.at(input, input_count)?, output })
}

#[export]
fn neighbor_alltoall<C: Count>(
    input: Source,
    input_count: C,
    input_type: Datatype,
    output: Dest,
    output_count: C,
    output_type: Datatype,
    comm: Comm,
) -> Result<Collective> {
    let [sources, dests] = comm.get()?.degrees()?;
    let input = Layout::Even(input, input_count, input_type).blocks(dests)?;
    Ok(Collective::NeighbourAllToAll {
        input,
        output: Layout::Even(output, output_count, output_type).blocks(sources)?,
    })
}

#[export]
fn neighbor_alltoallv<C: Count>(
    input: Source,
    input_counts: In<C>,
    input_displacements: In<Displacement<C>>,
    input_type: Datatype,
    output: Dest,
    output_counts: In<C>,
    output_displacements: In<Displacement<C>>,
    output_type: Datatype,
    comm: Comm,
) -> Result<Collective> {
    let [sources, dests] = comm.get()?.degrees()?;
    let input =
        Layout::Listed(input, input_counts, input_displacements, input_type).blocks(dests)?;
    let output =
        Layout::Listed(output, output_counts, output_displacements, output_type).blocks(sources)?;
    Ok(Collective::NeighbourAllToAll { input, output })
}

#[export]
fn neighbor_alltoallw<C: Count>(
    input: Source,
    input_counts: In<C>,
    input_offsets: In<Aint>,
    input_types: In<Datatype>,
    output: Dest,
    output_counts: In<C>,
    output_offsets: In<Aint>,
    output_types: In<Datatype>,
    comm: Comm,
) -> Result<Collective> {
    let [sources, dests] = comm.get()?.degrees()?;
    let input = typed(input, input_counts, input_offsets, input_types, dests)?;
    Ok(Collective::NeighbourAllToAll {
        input,
        output: typed(output, output_counts, output_offsets, output_types, sources)?,
    })
}
