//! A rank's membership of a job.

mod builder;
mod lifetime;
mod membership;

use std::ops::Deref;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use byway_proto::matching::Key;
use byway_proto::route::{Site, Sites};

pub use builder::Builder;
pub use lifetime::linger;

use crate::group::Group;
use crate::status::Answerer;
use byway_base::error::{Error, ErrorKind, Result};
use byway_base::thread::Locked;
use byway_engine::{Engine, SharedEngine, USER};
use byway_transport::{Counters, Pair, Route};

use lifetime::Threads;
use membership::Memberships;

/// One rank of a job. It is the [`Group`] of all ranks, and has that type's methods.
///
/// Any number of threads may use it at once. Messages between two ranks are matched in the order
/// in which they were sent. Dropping it closes it. That waits until its peers have what was sent to
/// them, for as long as they live and have not closed, and at most for the timeout. In a forked child
/// every call fails, and dropping it does nothing.
pub struct World {
    group: Group,
    strict: bool,
    memberships: Memberships,
    /// `None` once it is closed.
    threads: Mutex<Option<Threads>>,
}

impl Deref for World {
    type Target = Group;

    #[inline(always)]
    fn deref(&self) -> &Group {
        &self.group
    }
}

impl World {
    /// Joins the job that the environment describes. It returns when all ranks have arrived.
    pub fn from_env() -> Result<Self> {
        Self::builder().build()
    }

    /// Starts from the environment, with options that override it.
    pub fn builder() -> Builder {
        // Every front comes here within a call of the program's, whichever thread then builds the world.
        byway_sys::python::admit_readers();
        Builder::default()
    }

    /// Whether a launcher has given this process a rank.
    pub fn launched() -> bool {
        crate::settings::launched()
    }

    /// The routes that this rank has needed or [proved](Self::prove_host) so far. It waits up
    /// to a second for host routes that are being proved.
    pub fn routes(&self) -> Vec<Route> {
        let shared = self.shared();
        if !shared.is_own() {
            return Vec::new();
        }
        // The rank that ends a proof first may send at once, so a message can precede its route.
        let is_proving =
            |pair: &mut Pair| pair.is_connected() && !pair.is_open() && pair.gone().is_none();
        let proved = |engine: &mut Engine| {
            (!(0..engine.size()).any(|peer| is_proving(engine.pair(peer)))).then_some(())
        };
        shared.wait(shared.lock(), None, Duration::from_secs(1), proved);
        self.of_each_pair(Pair::routes)
    }

    /// The bytes and failovers of each pair and path that has had any, by peer.
    pub fn counters(&self) -> Vec<Counters> {
        if self.shared().is_own() {
            self.of_each_pair(|pair| pair.counters().collect())
        } else {
            Vec::new()
        }
    }

    fn of_each_pair<T>(&self, read: impl Fn(&mut Pair) -> Vec<T>) -> Vec<T> {
        let mut engine = self.shared().peek();
        (0..engine.size())
            .filter(|&peer| peer != self.rank())
            .flat_map(|peer| read(engine.pair(peer)))
            .collect()
    }

    /// Connects to a peer and proves its host paths now, rather than at the first message. The
    /// peer need make no call.
    pub fn prove_host(&self, peer: usize) -> Result<Route> {
        self.check_other(peer)?;
        let route = self.await_route(peer, Sites::HOST, |engine| engine.dial(peer))?;
        if route.paths.is_empty() { Err(route.obstacle(false)) } else { Ok(route) }
    }

    /// Proves the paths between one of this rank's GPUs and one of a peer's, each given by its CUDA
    /// ordinal in its own process. Where CUDA cannot be used the route has no paths, and says why.
    pub fn prove_gpus(&self, peer: usize, own_gpu: usize, peer_gpu: usize) -> Result<Route> {
        if own_gpu.max(peer_gpu) > Site::MAX_GPU {
            return Err(Error::new(
                ErrorKind::Limit,
                format!("a GPU's ordinal is at most {}", Site::MAX_GPU),
            ));
        }
        self.prove_host(peer)?;
        let sites = Sites { own: Site::gpu(own_gpu), peer: Site::gpu(peer_gpu) };
        self.await_route(peer, sites, |engine| engine.pair(peer).request_proof(sites))
    }

    /// Gives peers' questions to `answerer`, in place of the status survey.
    pub(crate) fn answer_with(&self, answerer: Answerer) {
        self.threads.locked().as_ref().expect("it is open").answer_with(answerer);
    }

    pub(crate) fn engine(&self) -> &Arc<SharedEngine> {
        self.group.handle().engine()
    }

    pub(crate) fn group_mut(&mut self) -> &mut Group {
        &mut self.group
    }

    /// Does what dropping does, for a front whose objects may outlive the world. Operations that
    /// are under way, and later ones, fail.
    #[doc(hidden)]
    pub fn close(&self) {
        self.close_while(false, || true);
    }

    /// The same. If this rank has `failed`, its peers take that for a death. Otherwise it waits for its
    /// sends, and asks `go_on` ten times a second.
    #[doc(hidden)]
    pub fn close_while(&self, failed: bool, mut go_on: impl FnMut() -> bool) {
        let threads = self.shared().is_own().then(|| self.threads.lock().ok()?.take()).flatten();
        threads.into_iter().for_each(|mut threads| threads.close(failed, &mut go_on));
    }

    /// For a rank that may yet turn out to have failed. It closes, unless a send is still unfinished
    /// after five seconds. It then returns false, and the status of the process's exit decides how long
    /// that send is waited for. Such a world must not be dropped.
    #[doc(hidden)]
    pub fn close_soon(&self, mut go_on: impl FnMut() -> bool) -> bool {
        let mut is_interrupted = false;
        let mut go_on = || {
            is_interrupted = is_interrupted || !go_on();
            !is_interrupted
        };
        let closes = self.shared().begin_end(&mut go_on);
        if closes {
            self.close_while(false, go_on);
        }
        closes
    }

    fn await_route(
        &self,
        peer: usize,
        sites: Sites,
        ask: impl FnOnce(&mut Engine),
    ) -> Result<Route> {
        let mut engine = self.shared().lock();
        ask(&mut engine);
        let known = |engine: &mut Engine| {
            let pair = engine.pair(peer);
            pair.route(sites).map(Ok).or_else(|| pair.check_provable(sites).err().map(Err))
        };
        self.shared().wait(engine, Some(peer), self.timeout(), known).unwrap_or_else(|| {
            let key = Key {
                context: USER,
                source: Some(self.group.handle().rank_of(peer) as u32),
                tag: None,
            };
            Err(Error::timeout(
                "the proof of a route to",
                key,
                self.timeout(),
                "it has not answered",
            ))
        })
    }

    fn check_other(&self, peer: usize) -> Result<()> {
        if peer == self.rank() {
            return Err(Error::new(
                ErrorKind::NoSuchRank,
                format!("rank {peer} has no route to itself"),
            )
            .about(peer));
        }
        self.check_rank(peer)
    }
}

impl std::fmt::Debug for World {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("World")
            .field("rank", &self.rank())
            .field("size", &self.size())
            .finish_non_exhaustive()
    }
}
