//! Cartesian and graph topologies.

use mpi::{Cartesian, Edges, Graph, Topology};

use super::prelude::*;

fn naturals(values: In<c_int>, len: c_int, class: Class, what: &str) -> Result<Vec<usize>> {
    values
        .slice(natural(len, Class::Arg, "the length of an array")?)?
        .iter()
        .map(|&it| natural(it, class, what))
        .collect()
}

fn integers(values: &[usize]) -> impl Iterator<Item = c_int> {
    values.iter().copied().map(signed)
}

#[export]
fn topo_test(comm: Comm, kind: Out<c_int>) -> Result {
    kind.set(match comm.get()?.topology() {
        Some(Topology::Cartesian(_)) => MPI_CART,
        Some(Topology::Graph(_)) => MPI_GRAPH,
        Some(Topology::Distributed(_)) => MPI_DIST_GRAPH,
        None => MPI_UNDEFINED,
    })
}

#[export]
fn dims_create(ranks: c_int, count: c_int, lens: Out<c_int>) -> Result {
    let given = lens.to_vec(natural(count, Class::Dims, "a number of dimensions")?)?;
    let mut all = given
        .into_iter()
        .map(|it| natural(it, Class::Dims, "a dimension"))
        .collect::<Result<Vec<_>>>()?;
    mpi::balanced_dimensions(natural(ranks, Class::Arg, "a number of ranks")?, &mut all)?;
    lens.fill(count, integers(&all))
}

fn grid(comm: &mpi::Comm, count: c_int, lens: In<c_int>, periodic: In<c_int>) -> Result<Cartesian> {
    let lens = naturals(lens, count, Class::Dims, "a dimension")?;
    let periodic = periodic.slice(lens.len())?.iter().map(|&it| it != 0);
    Cartesian::new(lens.into_iter().zip(periodic).collect(), comm.size())
}

#[export]
fn cart_create(
    comm: Comm,
    count: c_int,
    lens: In<c_int>,
    periodic: In<c_int>,
    _reorder: c_int,
    new: Out<Comm>,
) -> Result {
    let old = comm.get()?;
    new.set(comm.adopt(old.with_grid(grid(&old, count, lens, periodic)?)?)?)
}

#[export]
fn cart_map(
    comm: Comm,
    count: c_int,
    lens: In<c_int>,
    periodic: In<c_int>,
    rank: Out<c_int>,
) -> Result {
    let comm = comm.get()?;
    rank.set(rank_or_undefined(
        (comm.rank() < grid(&comm, count, lens, periodic)?.size()).then(|| comm.rank()),
    ))
}

#[export]
fn cartdim_get(comm: Comm, count: Out<c_int>) -> Result {
    count.set(signed(comm.get()?.grid()?.dimensions().len()))
}

#[export]
fn cart_get(
    comm: Comm,
    room: c_int,
    lens: Out<c_int>,
    periodic: Out<c_int>,
    coordinates: Out<c_int>,
) -> Result {
    let on = comm.get()?;
    lens.fill(room, on.grid()?.dimensions().iter().map(|it| signed(it.0)))?;
    periodic.fill(room, on.grid()?.dimensions().iter().map(|it| it.1.into()))?;
    cart_coords(comm, signed(on.rank()), room, coordinates)
}

#[export]
fn cart_coords(comm: Comm, rank: c_int, room: c_int, coordinates: Out<c_int>) -> Result {
    coordinates.fill(room, integers(&comm.get()?.grid()?.coordinates(proper_rank(rank)?)?))
}

#[export]
fn cart_rank(comm: Comm, coordinates: In<c_int>, rank: Out<c_int>) -> Result {
    let comm = comm.get()?;
    let coordinates = coordinates.slice(comm.grid()?.dimensions().len())?;
    rank.set(signed(comm.grid()?.rank_at(coordinates.iter().map(|&it| it.into()))?))
}

#[export]
fn cart_shift(
    comm: Comm,
    axis: c_int,
    steps: c_int,
    source: Out<c_int>,
    dest: Out<c_int>,
) -> Result {
    let (comm, axis) = (comm.get()?, natural(axis, Class::Dims, "a direction")?);
    let [from, to] = comm.grid()?.shift(comm.rank(), axis, steps.into())?.map(rank_of);
    source.set(from).and(dest.set(to))
}

#[export]
fn cart_sub(comm: Comm, kept: In<c_int>, new: Out<Comm>) -> Result {
    let old = comm.get()?;
    let kept: Vec<_> =
        kept.slice(old.grid()?.dimensions().len())?.iter().map(|&it| it != 0).collect();
    new.set(comm.adopt(old.slice(&kept)?)?)
}

/// `ends` has where each node's edges end.
fn graph(comm: &mpi::Comm, nodes: c_int, ends: In<c_int>, edges: In<c_int>) -> Result<Graph> {
    let ends = naturals(ends, nodes, Class::Arg, "an index")?;
    ensure!(ends.is_sorted(), Arg, "the index of a graph cannot decrease");
    let edges =
        naturals(edges, ends.last().copied().map_or(0, signed), Class::Arg, "an edge's end")?;
    let starts = [0].into_iter().chain(ends.iter().copied());
    Graph::new(
        starts.zip(&ends).map(|(start, &end)| edges[start..end].to_vec()).collect(),
        comm.size(),
    )
}

fn with_nodes<T>(comm: Comm, work: impl FnOnce(&[Vec<usize>]) -> Result<T>) -> Result<T> {
    match comm.get()?.topology() {
        Some(Topology::Graph(graph)) => work(graph.nodes()),
        _ => Err(Class::Topology.because("the communicator has no graph topology")),
    }
}

fn neighbours(comm: Comm, rank: c_int) -> Result<Vec<usize>> {
    let found = with_nodes(comm, |nodes| Ok(nodes.get(proper_rank(rank)?).cloned()))?;
    found.ok_or_else(|| Class::Rank.because(format!("the graph has no node {rank}")))
}

#[export]
fn graph_create(
    comm: Comm,
    nodes: c_int,
    ends: In<c_int>,
    edges: In<c_int>,
    _reorder: c_int,
    new: Out<Comm>,
) -> Result {
    let old = comm.get()?;
    new.set(comm.adopt(old.with_graph(graph(&old, nodes, ends, edges)?)?)?)
}

#[export]
fn graph_map(
    comm: Comm,
    nodes: c_int,
    ends: In<c_int>,
    edges: In<c_int>,
    rank: Out<c_int>,
) -> Result {
    let comm = comm.get()?;
    rank.set(rank_or_undefined(
        (comm.rank() < graph(&comm, nodes, ends, edges)?.nodes().len()).then(|| comm.rank()),
    ))
}

#[export]
fn graphdims_get(comm: Comm, nodes: Out<c_int>, edges: Out<c_int>) -> Result {
    with_nodes(comm, |all| {
        nodes.set(signed(all.len())).and(edges.set(signed(all.iter().map(Vec::len).sum())))
    })
}

#[export]
fn graph_get(
    comm: Comm,
    most_nodes: c_int,
    most_edges: c_int,
    ends: Out<c_int>,
    edges: Out<c_int>,
) -> Result {
    with_nodes(comm, |nodes| {
        let mut end = 0;
        ends.fill(
            most_nodes,
            nodes.iter().map(|it| {
                end += it.len();
                signed(end)
            }),
        )?;
        edges.fill(most_edges, integers(&nodes.concat()))
    })
}

#[export]
fn graph_neighbors_count(comm: Comm, rank: c_int, count: Out<c_int>) -> Result {
    count.set(signed(neighbours(comm, rank)?.len()))
}

#[export]
fn graph_neighbors(comm: Comm, rank: c_int, room: c_int, ranks: Out<c_int>) -> Result {
    ranks.fill(room, integers(&neighbours(comm, rank)?))
}

fn edges(count: c_int, ranks: In<c_int>, weights: In<c_int>) -> Result<Edges> {
    let ranks = naturals(ranks, count, Class::Rank, "a rank")?;
    let weights =
        weights.weighted().map(|it| it.slice(ranks.len()).map(<[_]>::to_vec)).transpose()?;
    Ok(Edges { ranks, weights })
}

#[export]
fn dist_graph_create_adjacent(
    comm: Comm,
    source_count: c_int,
    sources: In<c_int>,
    source_weights: In<c_int>,
    dest_count: c_int,
    dests: In<c_int>,
    dest_weights: In<c_int>,
    _info: Info,
    _reorder: c_int,
    new: Out<Comm>,
) -> Result {
    let both =
        [edges(source_count, sources, source_weights)?, edges(dest_count, dests, dest_weights)?];
    new.set(comm.adopt(comm.get()?.with_adjacent(both)?)?)
}

#[export]
fn dist_graph_create(
    comm: Comm,
    count: c_int,
    sources: In<c_int>,
    degrees: In<c_int>,
    dests: In<c_int>,
    weights: In<c_int>,
    _info: Info,
    _reorder: c_int,
    new: Out<Comm>,
) -> Result {
    let (sources, degrees) = (
        naturals(sources, count, Class::Rank, "a rank")?,
        naturals(degrees, count, Class::Arg, "a degree")?,
    );
    let Edges { ranks, weights } = edges(Count::exactly(degrees.iter().sum())?, dests, weights)?;
    let sources = sources
        .into_iter()
        .zip(degrees)
        .flat_map(|(source, degree)| std::iter::repeat_n(source, degree));
    let all: Vec<_> = sources
        .enumerate()
        .map(|(at, source)| (source, ranks[at], weights.as_ref().map_or(1, |it| it[at])))
        .collect();
    new.set(comm.adopt(comm.get()?.with_edges(&all, weights.is_some())?)?)
}

fn own_edges(comm: Comm) -> Result<[Edges; 2]> {
    match comm.get()?.topology() {
        Some(Topology::Distributed(edges)) => Ok(edges.clone()),
        _ => Err(Class::Topology.because("the communicator has no distributed graph topology")),
    }
}

#[export]
fn dist_graph_neighbors_count(
    comm: Comm,
    sources: Out<c_int>,
    dests: Out<c_int>,
    is_weighted: Out<c_int>,
) -> Result {
    let [incoming, outgoing] = own_edges(comm)?;
    sources.set(signed(incoming.ranks.len())).and(dests.set(signed(outgoing.ranks.len())))?;
    is_weighted.set((incoming.weights.is_some() && outgoing.weights.is_some()).into())
}

#[export]
fn dist_graph_neighbors(
    comm: Comm,
    most_sources: c_int,
    sources: Out<c_int>,
    source_weights: Out<c_int>,
    most_dests: c_int,
    dests: Out<c_int>,
    dest_weights: Out<c_int>,
) -> Result {
    let arrays = [(most_sources, sources, source_weights), (most_dests, dests, dest_weights)];
    own_edges(comm)?.into_iter().zip(arrays).try_for_each(|(edges, (room, ranks, weights))| {
        ranks.fill(room, integers(&edges.ranks))?;
        weights
            .weighted()
            .zip(edges.weights)
            .map_or(Ok(()), |(weights, values)| weights.fill(room, values))
    })
}
