//! The functions that make communicators.

use std::ffi::c_int;
use std::mem::MaybeUninit;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use byway::{Builder, UniqueId};
use byway_base::thread::Locked;
use byway_sys::cuda::Context;

use crate::abi::*;
use crate::arguments::{list, out};
use crate::call::rank_among;
use crate::comm::Comm;
use crate::config::Config;
use crate::entry::export;
use crate::failure::{Failure, Result};
use crate::growth::{Bid, Meeting};
use crate::init::{Init, Origin};
use crate::{gpu, grouping, log, settings};

/// A program has begun to use the library.
fn begin() {
    static BEGUN: std::sync::Once = std::sync::Once::new();
    BEGUN.call_once(|| {
        log::begin();
        byway::front::begin_replacing("nccl");
    });
}

type Place<'a> = &'a mut MaybeUninit<ncclComm_t>;

/// Where a new handle goes. It is null until there is one.
fn place<'a>(comm: Out<'a, ncclComm_t>, name: &str) -> Result<Place<'a>> {
    begin();
    let place = out(comm, name)?;
    place.write(0);
    Ok(place)
}

fn size(count: c_int) -> Result<usize> {
    let size = usize::try_from(count).ok().filter(|&size| size > 0);
    size.ok_or_else(|| Failure::argument(format!("a communicator cannot have {count} ranks")))
}

/// Where the ranks meet if `NCCL_COMM_ID` says so. Each may then have made an id of its own.
fn fixed_place() -> Option<String> {
    byway_sys::nccl_conf::variable("NCCL_COMM_ID").map(|address| format!("tcp://{address}"))
}

fn read(id: &ncclUniqueId) -> Result<UniqueId> {
    UniqueId::from_bytes(&id.internal).map_err(|_| {
        Failure::argument(
            "the unique id is not one of byway's: it was not passed on whole, or its process has NCCL itself, which cannot work with byway",
        )
    })
}

fn builder(id: &ncclUniqueId) -> Result<Builder> {
    Ok(match fixed_place() {
        Some(place) => settings::builder()?.rendezvous(&place),
        None => settings::builder()?.unique_id(&read(id)?),
    })
}

/// For a growth to `count` ranks. `rank` is a new one's, or `None` for one of the communicator's.
fn meeting(id: &UniqueId, count: usize, rank: Option<usize>) -> Result<Meeting> {
    let unfit = || Failure::argument("the unique id is not from ncclCommGetUniqueId");
    let old = id.group_size().ok_or_else(unfit)?;
    check_growth(old, count)?;
    if let Some(rank) = rank.filter(|&it| it < old) {
        return Err(Failure::argument(format!(
            "the new rank is {rank}, but the communicator has ranks 0 to {}",
            old - 1
        )));
    }
    Ok(Meeting::new(settings::builder()?.unique_id(id), [old, count], rank))
}

fn check_growth(old: usize, new: usize) -> Result {
    let text = || format!("a communicator of {old} ranks cannot grow to {new}");
    if new > old { Ok(()) } else { Err(Failure::argument(text())) }
}

fn joining(
    builder: Builder,
    rank: usize,
    size: usize,
    context: &'static Context,
    config: Config,
) -> Result<Init> {
    let origin = Origin::World(Box::new(builder.rank(rank).size(size)));
    Ok(Init { comm: Some(Comm::new(context, config)?), origin })
}

/// Hands out the handles, and takes them back if the communicators are known to have failed.
fn initialise(places: &mut [MaybeUninit<ncclComm_t>], inits: Vec<Init>) -> Result {
    let handles = Vec::from_iter(inits.iter().map(|it| it.comm.as_ref().map_or(0, |it| it.handle)));
    // First, since another thread may want to abort a start that does not end.
    places.write_copy_of_slice(&handles);
    grouping::initialise(inits).inspect_err(|failure| {
        if failure.code != ncclInProgress {
            places.fill(MaybeUninit::new(0));
            handles.into_iter().for_each(|handle| drop(Comm::abort(handle)));
        }
    })
}

fn join(place: Place, count: c_int, id: &ncclUniqueId, rank: c_int, config: Config) -> Result {
    let size = size(count)?;
    let (rank, builder) = (rank_among(rank, size, "rank")?, builder(id)?);
    initialise(
        std::slice::from_mut(place),
        vec![joining(builder, rank, size, gpu::current()?, config)?],
    )
}

/// # Safety
/// As for [`Config::read`].
unsafe fn child(parent: &Comm, config: ConstPtr<ncclConfig_t>) -> Result<Arc<Comm>> {
    // SAFETY: the caller's promise.
    Comm::new(parent.context, unsafe { Config::read(config, parent.config()) }?)
}

export! {
    fn ncclGetUniqueId(id: Out<ncclUniqueId>) {
        begin();
        let (id, builder) = (out(id, "uniqueId")?, settings::builder()?);
        let internal = match fixed_place() {
            Some(_) => [0; UniqueId::LEN],
            None => builder.id_with_own_root()?.to_bytes(),
        };
        id.write(ncclUniqueId { internal });
        Ok(())
    }

    fn ncclCommInitRank(comm: Out<ncclComm_t>, count: c_int, id: ncclUniqueId, rank: c_int) {
        join(place(comm, "comm")?, count, &id, rank, Config::default().overridden())
    }

    fn ncclCommInitRankConfig(
        comm: Out<ncclComm_t>, count: c_int, id: ncclUniqueId, rank: c_int, config: Ptr<ncclConfig_t>,
    ) {
        let place = place(comm, "comm")?;
        // SAFETY: the program's promise.
        join(place, count, &id, rank, unsafe { Config::read(config, Config::default()) }?)
    }

    // One id serves the largest world.
    fn ncclCommInitRankScalable(
        comm: Out<ncclComm_t>, count: c_int, rank: c_int, id_count: c_int, ids: Ptr<ncclUniqueId>,
        config: Ptr<ncclConfig_t>,
    ) {
        let place = place(comm, "newcomm")?;
        // SAFETY: the program's promise.
        let (ids, config) = unsafe {
            (list(ids, id_count, "commIds")?, Config::read(config, Config::default())?)
        };
        join(place, count, &ids[0], rank, config)
    }

    fn ncclCommInitAll(comms: Ptr<ncclComm_t>, count: c_int, devices: ConstPtr<c_int>) {
        begin();
        let size = size(count)?;
        if comms.is_null() {
            return Err(Failure::null("comm"));
        }
        // SAFETY: the program's promise.
        let (places, devices) = unsafe {
            (std::slice::from_raw_parts_mut(comms.cast(), size), list(devices, count, "devlist").ok())
        };
        let context = |rank| gpu::device(devices.map_or(rank, |it| it[rank as usize]));
        let contexts = (0..count).map(context).collect::<Result<Vec<_>>>()?;
        let builder = settings::builder()?;
        let builder = builder.clone().unique_id(&builder.id_with_own_root()?);
        let config = Config::default().overridden().blocking();
        let init = |(rank, context)| joining(builder.clone(), rank, size, context, config);
        initialise(places, contexts.into_iter().enumerate().map(init).collect::<Result<_>>()?)
    }

    fn ncclCommSplit(
        comm: ncclComm_t, color: c_int, key: c_int, new: Out<ncclComm_t>, config: Ptr<ncclConfig_t>,
    ) {
        let (place, parent) = (place(new, "newcomm")?, Comm::find(comm)?);
        parent.ready()?;
        let color = (color != NCCL_SPLIT_NOCOLOR).then_some(color as u64);
        // SAFETY: the program's promise.
        let comm = color.map(|_| unsafe { child(&parent, config) }).transpose()?;
        let origin = Origin::Split(parent, color, key.into());
        initialise(std::slice::from_mut(place), vec![Init { comm, origin }])
    }

    fn ncclCommGetUniqueId(comm: ncclComm_t, id: Out<ncclUniqueId>) {
        let comm = Comm::find(comm)?;
        let (size, id) = (comm.ready()?.size(), out(id, "uniqueId")?);
        let made = settings::builder()?.id_with_own_root()?.for_a_group_of(size);
        id.write(ncclUniqueId { internal: made.to_bytes() });
        *comm.growth_id.locked() = Some(made);
        Ok(())
    }

    fn ncclCommGrow(
        comm: ncclComm_t, count: c_int, id: ConstPtr<ncclUniqueId>, rank: c_int, new: Out<ncclComm_t>,
        config: Ptr<ncclConfig_t>,
    ) {
        // SAFETY: the program's promise.
        let (place, count, id) = (place(new, "newcomm")?, size(count)?, unsafe { id.as_ref() });
        let init = if comm == 0 {
            let (id, rank) = (id.ok_or_else(|| Failure::null("uniqueId"))?, rank_among(rank, count, "rank")?);
            let origin = Origin::Added(settings::builder()?.into(), meeting(&read(id)?, count, Some(rank))?);
            // SAFETY: the program's promise.
            let config = unsafe { Config::read(config, Config::default()) }?;
            Init { comm: Some(Comm::new(gpu::current()?, config)?), origin }
        } else {
            let parent = Comm::find(comm)?;
            let old = parent.ready()?.size();
            check_growth(old, count)?;
            if rank != -1 {
                return Err(Failure::argument(format!("a rank of the communicator gives the rank -1, not {rank}")));
            }
            // SAFETY: the program's promise.
            let config = unsafe { Config::read(config, parent.config()) }?;
            let given = id.and_then(|it| read(it).ok()).filter(|it| it.group_size() == Some(old));
            let made = parent.growth_id.locked().take();
            let bid = Bid::new(made, given, |id| meeting(id, count, None))?;
            let number = parent.growths.fetch_add(1, Relaxed) + 1;
            Init { comm: Some(Comm::new(parent.context, config)?), origin: Origin::Grow(parent, number, bid) }
        };
        // As in NCCL, only ncclCommGetAsyncError says that it goes on in the background.
        initialise(std::slice::from_mut(place), vec![init])
            .or_else(|failure| if failure.code == ncclInProgress { Ok(()) } else { Err(failure) })
    }

    fn ncclCommShrink(
        comm: ncclComm_t, excluded: Ptr<c_int>, count: c_int, new: Out<ncclComm_t>,
        config: Ptr<ncclConfig_t>, flags: c_int,
    ) {
        let (place, parent) = (place(new, "newcomm")?, Comm::find(comm)?);
        let group = match flags {
            NCCL_SHRINK_DEFAULT => parent.ready()?,
            NCCL_SHRINK_ABORT => parent.group()?,
            _ => return Err(Failure::argument(format!("there are no shrink flags {flags:#x}"))),
        };
        let mut stays = vec![true; group.size()];
        // SAFETY: the program's promise.
        for &rank in unsafe { list(excluded, count, "excludeRanksList") }? {
            stays[rank_among(rank, group.size(), "excluded rank")?] = false;
        }
        if !stays[group.rank()] {
            return Err(Failure::argument("an excluded rank takes no part in the call"));
        }
        // SAFETY: the program's promise.
        let comm = Some(unsafe { child(&parent, config) }?);
        if flags == NCCL_SHRINK_ABORT {
            parent.interrupt_for_a_shrink();
        }
        let origin = Origin::Shrink(parent, (0..stays.len()).filter(|&rank| stays[rank]).collect());
        initialise(std::slice::from_mut(place), vec![Init { comm, origin }])
    }
}
