//! Making windows, and their synchronisation.

use mpi::{LockKind, Peer, Window};

use super::prelude::*;

/// The length of this rank's part, and its unit.
fn shape(size: Aint, unit: impl Into<i64>) -> Result<(usize, usize)> {
    let unit = unit.into();
    ensure!((1..=c_int::MAX.into()).contains(&unit), Disp, "a window's unit cannot be {unit}");
    Ok((natural(size, Class::Size, "a window's size")?, unit as usize))
}

#[export]
fn win_create<C: Count>(
    base: Dest,
    size: Aint,
    unit: Displacement<C>,
    info: Info,
    comm: Comm,
    win: Out<Win>,
) -> Result {
    let (len, unit) = shape(size, unit)?;
    // SAFETY: the standard has the program keep the memory until it frees the window.
    let window = unsafe { Window::create(&comm.get()?, base.address(), len, unit) }?;
    win.set(Win::new(window, MPI_WIN_FLAVOR_CREATE, info)?)
}

fn allocate(
    (len, unit): (usize, usize),
    flavor: c_int,
    info: Info,
    comm: Comm,
    base: OutPointer,
    win: Out<Win>,
) -> Result {
    let comm = comm.get()?;
    let window = Window::allocate(&comm, len, unit, flavor == MPI_WIN_FLAVOR_SHARED)?;
    base.set(window.part(comm.rank()).0)?;
    win.set(Win::new(window, flavor, info)?)
}

#[export]
fn win_allocate<C: Count>(
    size: Aint,
    unit: Displacement<C>,
    info: Info,
    comm: Comm,
    base: OutPointer,
    win: Out<Win>,
) -> Result {
    allocate(shape(size, unit)?, MPI_WIN_FLAVOR_ALLOCATE, info, comm, base, win)
}

#[export]
fn win_allocate_shared<C: Count>(
    size: Aint,
    unit: Displacement<C>,
    info: Info,
    comm: Comm,
    base: OutPointer,
    win: Out<Win>,
) -> Result {
    allocate(shape(size, unit)?, MPI_WIN_FLAVOR_SHARED, info, comm, base, win)
}

#[export]
fn win_create_dynamic(info: Info, comm: Comm, win: Out<Win>) -> Result {
    win.set(Win::new(Window::dynamic(&comm.get()?)?, MPI_WIN_FLAVOR_DYNAMIC, info)?)
}

#[export]
fn win_attach(win: Win, base: Dest, size: Aint) -> Result {
    // SAFETY: the standard has the program keep the memory until it detaches it.
    unsafe { win.get()?.window().attach(base.address(), shape(size, 1)?.0) }
}

#[export]
fn win_detach(win: Win, base: Source) -> Result {
    win.get()?.window().detach(base.address())
}

#[export]
fn win_shared_query<C: Count>(
    win: Win,
    rank: c_int,
    size: Out<Aint>,
    unit: Out<Displacement<C>>,
    base: OutPointer,
) -> Result {
    let object = win.get()?;
    ensure!(
        object.flavor() == MPI_WIN_FLAVOR_SHARED,
        RmaFlavor,
        "the window was not made by MPI_Win_allocate_shared"
    );
    let (window, group) = (object.window(), object.window().comm().group());
    let rank = match rank {
        MPI_PROC_NULL => {
            (0..group.size()).find(|&rank| window.part(rank).1 > 0).unwrap_or_default()
        }
        _ => group.check_rank(proper_rank(rank)?).map(|()| rank as usize)?,
    };
    let (address, len, step) = window.part(rank);
    let fitting = Displacement::<C>::try_from(step as i64).ok().expect("it was given as an `int`");
    // As in MPICH, an empty part has no address.
    base.set(if len > 0 { address } else { 0 }).and(size.set(len as Aint)).and(unit.set(fitting))
}

#[export]
fn win_get_group(win: Win, group: Out<Group>) -> Result {
    group.set(Group::new(win.get()?.window().comm().group())?)
}

#[export]
fn win_free(win: Out<Win>) -> Result {
    win.get()?.free().and_then(|()| win.set(MPI_WIN_NULL))
}

#[export]
fn win_fence(assertions: c_int, win: Win) -> Result {
    win.get()?.window().fence(assertions & MPI_MODE_NOSUCCEED != 0)
}

#[export]
fn win_post(origins: Group, assertions: c_int, win: Win) -> Result {
    win.get()?.window().post(&origins.get()?, assertions & MPI_MODE_NOCHECK != 0)
}

#[export]
fn win_start(targets: Group, assertions: c_int, win: Win) -> Result {
    win.get()?.window().start(&targets.get()?, assertions & MPI_MODE_NOCHECK != 0)
}

#[export]
fn win_complete(win: Win) -> Result {
    win.get()?.window().complete()
}

#[export]
fn win_wait(win: Win) -> Result {
    win.get()?.window().end_exposure(true).map(drop)
}

#[export]
fn win_test(win: Win, flag: Out<c_int>) -> Result {
    flag.check().and_then(|()| flag.set(win.get()?.window().end_exposure(false)?.into()))
}

/// Nothing is done for `MPI_PROC_NULL`.
#[inline(always)]
fn with_target(
    rank: c_int,
    win: Win,
    work: impl FnOnce(&Window, Option<usize>) -> Result,
) -> Result {
    let object = win.get()?;
    if peer(rank)? == Peer::Null { Ok(()) } else { work(object.window(), Some(proper_rank(rank)?)) }
}

#[export]
fn win_lock(kind: c_int, rank: c_int, assertions: c_int, win: Win) -> Result {
    ensure!(
        [MPI_LOCK_SHARED, MPI_LOCK_EXCLUSIVE].contains(&kind),
        Locktype,
        "{kind} is no kind of lock"
    );
    let kind = if kind == MPI_LOCK_SHARED { LockKind::Shared } else { LockKind::Exclusive };
    with_target(rank, win, |window, rank| {
        window.lock(rank, kind, assertions & MPI_MODE_NOCHECK != 0)
    })
}

#[export]
fn win_lock_all(assertions: c_int, win: Win) -> Result {
    win.get()?.window().lock(None, LockKind::Shared, assertions & MPI_MODE_NOCHECK != 0)
}

#[export]
fn win_unlock(rank: c_int, win: Win) -> Result {
    with_target(rank, win, Window::unlock)
}

#[export]
fn win_unlock_all(win: Win) -> Result {
    win.get()?.window().unlock(None)
}

#[export]
fn win_flush(rank: c_int, win: Win) -> Result {
    with_target(rank, win, |window, rank| window.flush(rank, false))
}

#[export]
fn win_flush_all(win: Win) -> Result {
    win.get()?.window().flush(None, false)
}

#[export]
fn win_flush_local(rank: c_int, win: Win) -> Result {
    with_target(rank, win, |window, rank| window.flush(rank, true))
}

#[export]
fn win_flush_local_all(win: Win) -> Result {
    win.get()?.window().flush(None, true)
}

#[export]
fn win_sync(win: Win) -> Result {
    win.get()?.window().sync()
}
