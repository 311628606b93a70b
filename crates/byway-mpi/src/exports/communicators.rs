//! Making communicators, and asking about them.

use mpi::Likeness;

use super::prelude::*;

#[export]
fn comm_rank(comm: Comm, rank: Out<c_int>) -> Result {
    rank.set(signed(comm.get()?.rank()))
}

#[export]
fn comm_size(comm: Comm, size: Out<c_int>) -> Result {
    size.set(signed(comm.get()?.size()))
}

#[export]
fn comm_group(comm: Comm, group: Out<Group>) -> Result {
    group.set(Group::new(comm.get()?.group())?)
}

#[export]
fn comm_test_inter(comm: Comm, flag: Out<c_int>) -> Result {
    flag.set(comm.get()?.is_inter().into())
}

#[export]
fn comm_remote_size(comm: Comm, size: Out<c_int>) -> Result {
    let comm = comm.get()?;
    comm.check_inter(true).and_then(|()| size.set(signed(comm.peers())))
}

#[export]
fn comm_remote_group(comm: Comm, group: Out<Group>) -> Result {
    let comm = comm.get()?;
    comm.check_inter(true).and_then(|()| group.set(Group::new(comm.remote_group())?))
}

#[export]
fn comm_compare(first: Comm, second: Comm, result: Out<c_int>) -> Result {
    result.set(match first.get()?.compare(&second.get()?) {
        _ if first == second => MPI_IDENT,
        Likeness::Identical => MPI_CONGRUENT,
        Likeness::Similar => MPI_SIMILAR,
        Likeness::Unequal => MPI_UNEQUAL,
    })
}

/// Gives a duplicate its handle, the attributes that are copied, and hints.
fn annotate(comm: Comm, duplicate: mpi::Comm, info: Info, new: Out<Comm>) -> Result {
    let handle = comm.adopt(duplicate)?;
    let annotations = handle.annotations()?;
    let copied = comm.annotations()?.attributes().copy_to(comm, annotations.attributes());
    let done =
        copied.and_then(|()| annotations.hints().update(info)).and_then(|()| new.set(handle));
    done.inspect_err(|_| drop((handle.free(), new.set(MPI_COMM_NULL))))
}

#[export]
fn comm_dup(comm: Comm, new: Out<Comm>) -> Result {
    comm_dup_with_info(comm, MPI_INFO_NULL, new)
}

#[export]
fn comm_dup_with_info(comm: Comm, info: Info, new: Out<Comm>) -> Result {
    annotate(comm, comm.get()?.duplicate()?, info, new)
}

#[export]
fn comm_idup(comm: Comm, new: Out<Comm>, request: Out<Request>) -> Result {
    comm_idup_with_info(comm, MPI_INFO_NULL, new, request)
}

#[export]
fn comm_idup_with_info(comm: Comm, info: Info, new: Out<Comm>, request: Out<Request>) -> Result {
    request.check()?;
    let (duplicate, started) = comm.get()?.start_duplicate()?;
    request.set(Request::new(comm, started)?).and_then(|()| annotate(comm, duplicate, info, new))
}

#[export]
fn comm_split(comm: Comm, color: c_int, key: c_int, new: Out<Comm>) -> Result {
    let color =
        (color != MPI_UNDEFINED).then(|| natural(color, Class::Arg, "a color")).transpose()?;
    new.set(comm.adopt(comm.get()?.split(color.map(|it| it as u64), key)?)?)
}

/// A kind of split that it does not know gives `MPI_COMM_NULL`.
#[export]
fn comm_split_type(comm: Comm, kind: c_int, key: c_int, info: Info, new: Out<Comm>) -> Result {
    let hinted = |key| {
        (info != MPI_INFO_NULL).then(|| info.hints()?.get(key)).transpose().map(Option::flatten)
    };
    let is_by_host = kind == MPI_COMM_TYPE_SHARED
        || (kind != MPI_UNDEFINED
            && hinted(b"mpi_hw_resource_type")?.is_some_and(|it| it == b"mpi_shared_memory"));
    new.set(comm.adopt(comm.get()?.split_by_host(is_by_host, key)?)?)
}

#[export]
fn comm_create(comm: Comm, group: Group, new: Out<Comm>) -> Result {
    new.set(comm.adopt(comm.get()?.create(&group.get()?)?)?)
}

#[export]
fn comm_create_group(comm: Comm, group: Group, tag: c_int, new: Out<Comm>) -> Result {
    new.set(comm.adopt(comm.get()?.create_group(&group.get()?, send_tag(tag)?)?)?)
}

#[export]
fn intercomm_create(
    comm: Comm,
    leader: c_int,
    bridge: Comm,
    other_leader: c_int,
    tag: c_int,
    new: Out<Comm>,
) -> Result {
    let (local, leader) = (comm.get()?, proper_rank(leader)?);
    let bridge = if local.rank() == leader {
        Some((bridge.get()?, proper_rank(other_leader)?, send_tag(tag)?))
    } else {
        None
    };
    new.set(comm.adopt(local.connect(leader, bridge.as_ref().map(|it| (&it.0, it.1, it.2)))?)?)
}

#[export]
fn intercomm_merge(comm: Comm, is_high: c_int, new: Out<Comm>) -> Result {
    new.set(comm.adopt(comm.get()?.merge(is_high != 0)?)?)
}

#[export(Comm_disconnect)]
fn comm_free(comm: Out<Comm>) -> Result {
    comm.get()?.free().and_then(|()| comm.set(MPI_COMM_NULL))
}

/// No process is ever spawned.
#[export]
fn comm_get_parent(parent: Out<Comm>) -> Result {
    parent.set(MPI_COMM_NULL)
}
