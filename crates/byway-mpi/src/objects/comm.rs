//! The world, communicators and groups.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, LazyLock, Mutex, OnceLock};

use byway_base::thread::Locked;
use byway_mpi_core::{self as mpi, Class, Result, World, ensure};

use super::annotations::{Annotated, Annotations};
use super::table::Table;
use crate::abi::{
    Comm, Errhandler, Group, Handle, MPI_COMM_NULL, MPI_COMM_SELF, MPI_COMM_WORLD, MPI_GROUP_EMPTY,
};

static WORLD: OnceLock<World> = OnceLock::new();
static IS_FINALIZED: AtomicBool = AtomicBool::new(false);

static COMMS: Table<Comm, (mpi::Comm, Arc<Annotations>)> = Table::new(Class::Comm);
static GROUPS: Table<Group, mpi::Group> = Table::new(Class::Group);
/// The last handler of each communicator that has been freed. Handles are used again, which bounds it.
static LAST_HANDLERS: Mutex<BTreeMap<u32, Errhandler>> = Mutex::new(BTreeMap::new());

pub fn initialize() -> Result {
    ensure!(WORLD.get().is_none(), Other, "MPI has been initialized already");
    let world = World::start()?;
    world.all().set_name("MPI_COMM_WORLD");
    world.own().set_name("MPI_COMM_SELF");
    WORLD.get_or_init(|| world);
    Ok(())
}

pub fn finalize() -> Result {
    let ended = world()?.finalize();
    IS_FINALIZED.store(true, Release);
    ended
}

/// From the start on, and after the end too.
#[inline(always)]
pub fn started_world() -> Option<&'static World> {
    WORLD.get()
}

#[inline(always)]
pub fn is_finalized() -> bool {
    IS_FINALIZED.load(Acquire)
}

#[inline(always)]
pub fn world() -> Result<&'static World> {
    ensure!(!is_finalized(), Other, "MPI has been finalized");
    WORLD.get().ok_or_else(|| Class::Other.because("MPI has not been initialized"))
}

impl Comm {
    #[inline(always)]
    pub fn get(self) -> Result<mpi::Comm> {
        let world = world()?;
        match self {
            MPI_COMM_WORLD => Ok(world.all().clone()),
            MPI_COMM_SELF => Ok(world.own().clone()),
            _ => COMMS.with(self, |it| it.0.clone()),
        }
    }

    /// Like [`get`](Self::get), but it copies nothing for the world.
    #[inline(always)]
    pub fn with<T>(self, work: impl FnOnce(&mpi::Comm) -> Result<T>) -> Result<T> {
        let other;
        work(match self {
            MPI_COMM_WORLD => world()?.all(),
            _ => {
                other = self.get()?;
                &other
            }
        })
    }

    /// Gives a handle to one that has been made from it, with its error handler.
    pub fn adopt(self, child: impl Into<Option<mpi::Comm>>) -> Result<Self> {
        let Some(child) = child.into() else { return Ok(MPI_COMM_NULL) };
        let annotations = Arc::<Annotations>::default();
        annotations.set_handler(self.annotations()?.handler());
        COMMS.insert((child, annotations))
    }

    pub fn free(self) -> Result {
        let annotations = COMMS.with(self, |it| it.1.clone())?;
        annotations.attributes().clear(self)?;
        LAST_HANDLERS.locked().insert(self.bits(), annotations.handler());
        COMMS.remove(self).map(drop)
    }

    /// The handler for the errors of its requests, which may outlive it.
    pub fn handler_of_requests(self) -> Option<Errhandler> {
        let own = self.annotations().ok().map(|it| it.handler());
        own.or_else(|| LAST_HANDLERS.locked().get(&self.bits()).copied())
    }
}

impl Annotated for Comm {
    fn annotations(self) -> Result<Arc<Annotations>> {
        static PREDEFINED: LazyLock<[Arc<Annotations>; 2]> =
            LazyLock::new(|| ["MPI_COMM_WORLD", "MPI_COMM_SELF"].map(Annotations::named));
        match self {
            MPI_COMM_WORLD => Ok(PREDEFINED[0].clone()),
            MPI_COMM_SELF => Ok(PREDEFINED[1].clone()),
            _ => COMMS.with(self, |it| it.1.clone()),
        }
    }
}

impl Group {
    pub fn new(group: mpi::Group) -> Result<Self> {
        if group.size() == 0 { Ok(MPI_GROUP_EMPTY) } else { GROUPS.insert(group) }
    }

    pub fn get(self) -> Result<mpi::Group> {
        if self == MPI_GROUP_EMPTY { Ok(mpi::Group::default()) } else { GROUPS.get(self) }
    }

    pub fn free(self) -> Result {
        if self == MPI_GROUP_EMPTY { Ok(()) } else { GROUPS.remove(self).map(drop) }
    }
}
