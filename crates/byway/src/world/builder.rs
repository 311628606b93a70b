//! Starting a world.

use std::fmt::Display;
use std::time::Duration;

use super::World;
use super::lifetime::Threads;
use crate::engine::GroupId;
use crate::error::{Error, ErrorKind, Result};
use crate::group::Group;
use crate::rendezvous;
use crate::report::Reporter;
use crate::settings::{MAX_SIZE, Membership, Options, RankClaim, Settings, UniqueId};
use crate::setup::Doors;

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
        /// What to write to standard error: `off`, `warn`, `info` or `debug` (`BYWAY_LOG`).
        log: &str,
    }

    /// Meets the other ranks at the process that made `id`, with the id's secret. This overrides
    /// any other rendezvous and secret.
    pub fn unique_id(mut self, id: &UniqueId) -> Self {
        self.0.unique_id = Some(id.clone());
        self
    }

    /// Makes an id, with these interfaces and ports, whose creator need not be a rank. It serves one start.
    #[doc(hidden)]
    pub fn ushered_id(&self) -> Result<UniqueId> {
        UniqueId::ushered(&Settings::resolve(&self.0)?)
    }

    /// Joins the job. It returns when all ranks have arrived, and can be tried again if it fails.
    ///
    /// A program that a rank has started inherits the rank's environment. Unless it is given a rank or a
    /// rendezvous of its own, it becomes a world of one, with a warning.
    pub fn build(mut self) -> Result<World> {
        let (settings, Options { rank, rendezvous, unique_id, .. }) =
            (Settings::resolve(&self.0)?, &self.0);
        if rank.is_none()
            && rendezvous.is_none()
            && unique_id.is_none()
            && RankClaim::is_an_ancestors()
        {
            Reporter::new(settings.log, String::new()).child_of_rank();
            self = self.rank(0).size(1);
        }
        let (member, timeout) = (Membership::resolve(&self.0)?, settings.timeout);
        World::join(member.rank, settings, |card| rendezvous::gather(&member, card, timeout))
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
        let (settings, member) = (Settings::resolve(&self.0)?, Membership::without_place(&self.0)?);
        let all_gather =
            |own: &[u8], all: &mut [u8]| all_gather(own, all).map_err(|e| e.to_string());
        World::join(member.rank, settings, |card| {
            rendezvous::gather_with(&member, card, all_gather)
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
        let settings = Settings::resolve(&self.0)?;
        if !(1..=MAX_SIZE).contains(&size) {
            return Err(Error::new(
                ErrorKind::Setting,
                format!("a world has 1 to {MAX_SIZE} ranks, not {size}"),
            ));
        }
        let doors = (0..size).map(|_| Doors::open(&settings)).collect::<Result<Vec<_>>>()?;
        let cards: Vec<_> = doors.iter().map(Doors::card).collect();
        let start = |(rank, doors)| World::start(rank, doors, &cards, settings.clone());
        let worlds = doors.into_iter().enumerate().map(start).collect::<Result<Vec<_>>>()?;
        worlds.iter().try_for_each(World::check_strictly)?;
        Ok(worlds)
    }
}

impl World {
    /// `gather` trades this rank's card for those of all ranks.
    fn join(
        rank: usize,
        settings: Settings,
        gather: impl FnOnce(&[u8]) -> Result<Vec<Vec<u8>>>,
    ) -> Result<Self> {
        let doors = Doors::open(&settings)?;
        let cards = gather(&doors.card())?;
        let world = Self::start(rank, doors, &cards, settings)?;
        world.check_strictly()?;
        Ok(world)
    }

    pub(crate) fn start(
        rank: usize,
        doors: Doors,
        cards: &[Vec<u8>],
        settings: Settings,
    ) -> Result<Self> {
        let (threads, roll) = Threads::start(rank, doors, cards, &settings)?;
        let (shared, janitor) = (threads.shared.clone(), threads.janitor.clone());
        let group = Group::open(shared, GroupId::WORLD, roll, settings.timeout, janitor);
        Ok(Self { group, strict: settings.strict, threads: Some(threads).into() })
    }

    /// In strict mode, proves every host route and fails on the first that is degraded.
    fn check_strictly(&self) -> Result<()> {
        let peers = || (0..self.size()).filter(|&peer| self.strict && peer != self.rank());
        peers().for_each(|peer| self.shared().lock().reach(peer));
        // All proofs end before any verdict, so that a rank that fails does not cut another's short.
        let routes: Vec<_> = peers().map(|peer| self.prove_host(peer)).collect();
        match routes.iter().flatten().find(|route| route.degraded) {
            Some(route) => Err(route.obstacle(true)),
            None => routes.into_iter().try_for_each(|route| route.map(drop)),
        }
    }
}
