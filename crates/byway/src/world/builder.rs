//! Starting a world.

use std::fmt::Display;
use std::time::Duration;

use super::World;
use super::lifetime::Threads;
use super::membership::{Memberships, rank_map};
use crate::group::Group;
use crate::handle::Handle;
use crate::rendezvous;
use byway_base::error::{Error, ErrorKind, Result};
use byway_base::log::{Level, Log};
use byway_engine::{GroupHandle, GroupId, SharedEngine};
use byway_transport::config::P2pLevel;
use byway_transport::{AddressTable, Endpoint, Worker};
use std::sync::Arc;

use crate::settings::{MAX_SIZE, Membership, Options, RankClaim, Settings, UniqueId};

/// Options for a [`World`]. Each overrides the environment variable that it names.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Builder(Options);

macro_rules! options {
    ($($(#[$doc:meta])* $name:ident: $type:ty,)*) => {$(
        $(#[$doc])*
        pub fn $name(mut self, $name: $type) -> Self {
            self.0.$name = Some($name.into());
            self
        }
    )*};
}

impl Builder {
    options! {
        /// This process's rank (`RANK`).
        rank: usize,
        /// The number of ranks (`WORLD_SIZE`).
        size: usize,
        /// Where the ranks meet: `tcp://host:port` or `file:///path` (`BYWAY_RENDEZVOUS`).
        rendezvous: &str,
        /// The paths to use, such as `shm,tcp`, or to avoid, such as `^cma` (`BYWAY_PATHS`).
        paths: &str,
        /// Makes a degraded route an error, and proves host routes at the start (`BYWAY_STRICT`).
        strict: bool,
        /// What a rank must know to take part in the rendezvous (`BYWAY_SECRET`).
        secret: &str,
        /// The network interfaces to use, or after `^` to avoid (`BYWAY_INTERFACES`).
        interfaces: &str,
        /// The TCP ports to listen on, such as `40000-40100` (`BYWAY_PORTS`).
        ports: &str,
        /// How long the start, and each operation, may take (`BYWAY_TIMEOUT`).
        timeout: Duration,
        /// How long another host may be out of reach before it is given up (`BYWAY_OUTAGE`).
        outage: Duration,
        /// Encrypts all traffic over `tcp`, or none, whatever the addresses (`BYWAY_ENCRYPT`).
        encrypt: bool,
        /// What to write to standard error: `off`, `warn`, `info` or `debug` (`BYWAY_LOG`).
        log: &str,
    }

    /// Meets the other ranks at the process that made `id`, with the id's secret. This overrides
    /// any other rendezvous and secret.
    pub fn unique_id(mut self, id: &UniqueId) -> Self {
        self.0.unique_id = Some(id.clone());
        self
    }

    /// Keeps GPUs that are further apart from mapping each other.
    #[doc(hidden)]
    pub fn p2p_level(mut self, level: P2pLevel) -> Self {
        self.0.p2p_level = Some(level);
        self
    }

    pub(crate) fn settings(&self) -> Result<Settings> {
        Settings::resolve(&self.0)
    }

    /// Makes an id, with these interfaces and ports, whose creator need not be a rank. It serves one start.
    #[doc(hidden)]
    pub fn id_with_own_root(&self) -> Result<UniqueId> {
        UniqueId::with_own_root(&self.settings()?)
    }

    /// Joins the job. It returns when all ranks have arrived, and can be tried again if it fails.
    ///
    /// A program that a rank has started inherits the rank's environment. Unless it is given a rank or a
    /// rendezvous of its own, it becomes a world of one, with a warning.
    pub fn build(mut self) -> Result<World> {
        let (settings, Options { rank, rendezvous, unique_id, .. }) = (self.settings()?, &self.0);
        if rank.is_none()
            && rendezvous.is_none()
            && unique_id.is_none()
            && RankClaim::is_an_ancestors()
        {
            Log::new(settings.log, String::new()).say(Level::Warn, format_args!(
                "process {} has inherited the environment of the rank that started it, so it is a world of one. To have it join other processes, give it a rank and a size.",
                std::process::id()
            ));
            self = self.rank(0).size(1);
        }
        let (member, timeout) = (Membership::resolve(&self.0)?, settings.timeout);
        World::join(member.rank, settings, |address| rendezvous::gather(&member, address, timeout))
    }

    /// Meets the other ranks as [`build`](Self::build) does, but only to trade handles.
    #[doc(hidden)]
    pub fn gather_handles(&self, own: &Handle) -> Result<Vec<Handle>> {
        let (member, timeout) = (Membership::resolve(&self.0)?, self.settings()?.timeout);
        let all = rendezvous::gather(&member, own.to_string().as_bytes(), timeout)?;
        all.iter().map(|text| String::from_utf8_lossy(text).parse()).collect()
    }

    /// Starts a world of one, whatever the launcher says, which meets others by [`World::form`].
    pub fn build_alone(self) -> Result<World> {
        self.rank(0).size(1).build()
    }

    /// Joins the job through the caller's own all-gather, in place of a rendezvous.
    ///
    /// `all_gather(own, all)` must fill `all` with every rank's `own`, in the order of the ranks.
    /// As in `MPI_Allgather`, `own` has the same length on every rank. It is called twice, on this
    /// thread, and the timeout cannot interrupt it.
    ///
    /// ```
    /// let world = byway::World::builder().rank(0).size(1).build_with(|own, all| {
    ///     all.copy_from_slice(own);
    ///     Ok::<(), std::io::Error>(())
    /// })?;
    /// # Ok::<(), byway::Error>(())
    /// ```
    pub fn build_with<E: Display>(
        self,
        mut all_gather: impl FnMut(&[u8], &mut [u8]) -> Result<(), E>,
    ) -> Result<World> {
        let (settings, member) = (self.settings()?, Membership::without_place(&self.0)?);
        let all_gather =
            |own: &[u8], all: &mut [u8]| all_gather(own, all).map_err(|e| e.to_string());
        World::join(member.rank, settings, |address| {
            rendezvous::gather_with(&member, address, all_gather)
        })
    }

    /// Makes all the ranks of a job in this process, to hand one to each thread.
    ///
    /// ```
    /// let worlds = byway::World::builder().build_local(2)?;
    /// worlds[0].send(b"hello", 1, 0)?;
    /// assert_eq!(worlds[1].probe(None, None)?.len(), 5);
    /// # Ok::<(), byway::Error>(())
    /// ```
    pub fn build_local(self, size: usize) -> Result<Vec<World>> {
        let settings = self.settings()?;
        if !(1..=MAX_SIZE).contains(&size) {
            return Err(Error::new(
                ErrorKind::Setting,
                format!("a world has 1 to {MAX_SIZE} ranks, not {size}"),
            ));
        }
        let endpoints = (0..size)
            .map(|rank| Endpoint::open(rank, settings.paths, settings.config.clone()))
            .collect::<Result<Vec<_>>>()?;
        let addresses: Vec<_> = endpoints.iter().map(Endpoint::address).collect();
        let start = |(rank, endpoint)| World::start(rank, endpoint, &addresses, &settings);
        let worlds = endpoints.into_iter().enumerate().map(start).collect::<Result<Vec<_>>>()?;
        worlds.iter().try_for_each(World::check_strictly)?;
        Ok(worlds)
    }
}

impl World {
    /// `gather` trades this rank's address for those of all ranks.
    fn join(
        rank: usize,
        settings: Settings,
        gather: impl FnOnce(&[u8]) -> Result<Vec<Vec<u8>>>,
    ) -> Result<Self> {
        let endpoint = Endpoint::open(rank, settings.paths, settings.config.clone())?;
        let addresses = gather(&endpoint.address())?;
        let world = Self::start(rank, endpoint, &addresses, &settings)?;
        world.check_strictly()?;
        Ok(world)
    }

    pub(crate) fn start(
        rank: usize,
        endpoint: Endpoint,
        addresses: &[Vec<u8>],
        settings: &Settings,
    ) -> Result<Self> {
        let table = endpoint.table(rank, addresses)?;
        Self::with_table(endpoint, table, settings)
    }

    pub(crate) fn with_table(
        endpoint: Endpoint,
        table: Arc<AddressTable>,
        settings: &Settings,
    ) -> Result<Self> {
        let rank = table.rank();
        byway_base::wait::note_ranks_per_core(table.ranks_per_cpu());
        let shared = Arc::new(SharedEngine::new(
            Worker::new(rank, table.numbering().clone(), Log::new(settings.log, table.job_name()))?,
            table.size(),
        )?);
        let rank_map = rank_map(&table, &table.members());
        let group = Group::new(GroupHandle::open(
            shared.clone(),
            GroupId::WORLD,
            rank_map,
            settings.timeout,
        ));
        group.set_name("world");
        let memberships = Memberships::new(endpoint.address(), &settings.handle_key, table.clone());
        let threads = Threads::start(&shared, endpoint, table, settings)?;
        Ok(Self {
            group,
            strict: settings.config.strict,
            memberships,
            threads: Some(threads).into(),
        })
    }

    /// In strict mode, proves every host route and fails on the first that is degraded.
    fn check_strictly(&self) -> Result<()> {
        let peers = || (0..self.size()).filter(|&peer| self.strict && peer != self.rank());
        peers().for_each(|peer| self.shared().lock().dial(peer));
        // All proofs end before any verdict, so that a rank that fails does not cut another's short.
        let routes: Vec<_> = peers().map(|peer| self.prove_host(peer)).collect();
        match routes.iter().flatten().find(|route| route.degraded) {
            Some(route) => Err(route.obstacle(true)),
            None => routes.into_iter().try_for_each(|route| route.map(drop)),
        }
    }
}
