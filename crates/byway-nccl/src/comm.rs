//! Communicators, from their handles to their ends.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, RwLock, mpsc};
use std::time::Duration;

use byway::front::{self, Multiplier};
use byway::{Element, Group, UniqueId, World};
use byway_sys::cuda::{Context, Event, Stream};
use slab::Slab;

use crate::abi::ncclComm_t;
use crate::config::Config;
use crate::failure::{Failure, Result};
use crate::threads;

/// How long an abort waits for its memory and connections to be given back. The rest happens later.
const ABORTING: Duration = Duration::from_millis(600);

static COMMS: RwLock<BTreeMap<ncclComm_t, Arc<Comm>>> = RwLock::new(BTreeMap::new());

/// Like a pointer to look at, and never given out before.
pub fn fresh_handle() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(0xb1_0000_0000);
    NEXT.fetch_add(16, SeqCst)
}

pub struct Membership {
    /// Declared first, so that it is dropped while its world lives.
    pub group: Group,
    pub world: Arc<World>,
}

pub struct Comm {
    pub handle: ncclComm_t,
    pub context: &'static Context,
    config: Config,
    pub membership: OnceLock<Membership>,
    pub launch_state: LaunchState,
    /// The pre-multiplied sums, numbered from `ncclNumOps`.
    pub sums: Mutex<Slab<(Element, Multiplier)>>,
    pub registrations: Mutex<BTreeSet<usize>>,
    /// The id that this rank has made for the next growth.
    pub growth_id: Mutex<Option<UniqueId>>,
    /// How many have been begun.
    pub growths: AtomicU64,
    /// The calls that may be waiting for other ranks, and those of them that have returned to the program.
    working: AtomicUsize,
    in_background: AtomicUsize,
    /// Of its creation, or of work in the background.
    failure: OnceLock<Failure>,
    is_finalized: AtomicBool,
    is_revoked: AtomicBool,
    /// It was revoked only by a shrink, after which NCCL lets it be finalized.
    is_shrunk: AtomicBool,
    is_aborted: AtomicBool,
    is_suspended: AtomicBool,
}

/// Work on a communicator, which an abort must interrupt.
pub struct Working {
    comm: Arc<Comm>,
    in_background: bool,
}

impl Working {
    pub fn on(comm: &Arc<Comm>, in_background: bool) -> Self {
        comm.working.fetch_add(1, SeqCst);
        comm.in_background.fetch_add(in_background.into(), SeqCst);
        Self { comm: comm.clone(), in_background }
    }
}

impl Drop for Working {
    fn drop(&mut self) {
        self.comm.working.fetch_sub(1, SeqCst);
        self.comm.in_background.fetch_sub(self.in_background.into(), SeqCst);
    }
}

impl Comm {
    /// A communicator that has yet to meet its other ranks.
    pub fn new(context: &'static Context, config: Config) -> Result<Arc<Self>> {
        let comm = Arc::new(Self {
            handle: fresh_handle(),
            context,
            config,
            membership: OnceLock::new(),
            launch_state: LaunchState::new(context)?,
            sums: Mutex::default(),
            registrations: Mutex::default(),
            growth_id: Mutex::default(),
            growths: AtomicU64::default(),
            working: AtomicUsize::default(),
            in_background: AtomicUsize::default(),
            failure: OnceLock::new(),
            is_finalized: AtomicBool::default(),
            is_revoked: AtomicBool::default(),
            is_shrunk: AtomicBool::default(),
            is_aborted: AtomicBool::default(),
            is_suspended: AtomicBool::default(),
        });
        COMMS.write().unwrap_or_else(PoisonError::into_inner).insert(comm.handle, comm.clone());
        Ok(comm)
    }

    pub fn find(handle: ncclComm_t) -> Result<Arc<Self>> {
        let found = COMMS.read().unwrap_or_else(PoisonError::into_inner).get(&handle).cloned();
        found.ok_or_else(|| unknown(handle))
    }

    /// Like [`find`](Self::find), and the handle then means nothing any more.
    pub fn take(handle: ncclComm_t) -> Result<Arc<Self>> {
        let found = COMMS.write().unwrap_or_else(PoisonError::into_inner).remove(&handle);
        found.ok_or_else(|| unknown(handle))
    }

    pub fn config(&self) -> Config {
        self.config
    }

    pub fn fail(&self, failure: &Failure) {
        self.failure.get_or_init(|| failure.clone());
    }

    fn check_idle(&self) -> Result {
        match self.in_background.load(SeqCst) {
            0 => Ok(()),
            _ => Err(Failure::argument(
                "an earlier call on the communicator is still in progress; wait for ncclCommGetAsyncError to give ncclSuccess",
            )),
        }
    }

    /// The group, which may have failed.
    pub fn group(&self) -> Result<&Group> {
        self.membership.get().map(|it| &it.group).ok_or_else(|| {
            let unmade = || Failure::argument("the communicator's creation has not finished");
            self.failure.get().cloned().unwrap_or_else(unmade)
        })
    }

    /// The group, for a call of the program's that involves other ranks.
    pub fn ready(&self) -> Result<&Group> {
        self.check_idle()?;
        if self.is_finalized.load(SeqCst) {
            return Err(Failure::argument("the communicator has been finalized"));
        }
        self.group()
    }

    pub fn is_revoked(&self) -> bool {
        self.is_revoked.load(SeqCst)
    }

    pub fn unaborted(&self) -> Result {
        match self.is_aborted.load(SeqCst) {
            true => Err(Failure::usage("the communicator has been aborted")),
            false => Ok(()),
        }
    }

    /// The group, for new work. Whoever is [`Working`] and gets it is sure to be interrupted by an abort.
    pub fn running(&self) -> Result<&Group> {
        match self.failure.get() {
            _ if self.is_revoked() => {
                Err(Failure::usage("the communicator has been revoked or aborted"))
            }
            Some(failure) => Err(failure.clone()),
            None => self.group(),
        }
    }

    fn is_enqueued(&self) -> bool {
        self.group().is_ok_and(|group| front::is_enqueued(group, true))
    }

    /// What `ncclCommGetAsyncError` gives.
    pub fn state(&self) -> Result {
        // In this order, since work in the background leaves its failure before it ends.
        let is_busy = self.in_background.load(SeqCst) > 0;
        match (self.failure.get(), self.membership.get()) {
            _ if self.is_revoked() => {}
            (Some(failure), _) => return Err(failure.clone()),
            (None, Some(membership)) => membership.group.check()?,
            (None, None) => return Err(Failure::in_progress()),
        }
        let is_ending = self.is_revoked() || self.is_finalized.load(SeqCst);
        if is_busy || (is_ending && self.is_enqueued()) {
            Err(Failure::in_progress())
        } else {
            Ok(())
        }
    }

    /// Waits until the streams have run what they were given, or have been released.
    pub fn drain(&self) -> Result {
        while self.is_enqueued() {
            // A context that has failed runs nothing more.
            self.context.memory_info()?;
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(())
    }

    fn settle(&self) -> Result {
        if self.config.blocks() {
            self.drain()?;
        }
        self.state()
    }

    pub fn is_suspended(&self) -> bool {
        self.is_suspended.load(SeqCst)
    }

    /// It releases nothing, since graphs hold the addresses of its memory. So no other rank is waited for.
    pub fn suspend(&self) -> Result {
        if self.is_suspended.swap(true, SeqCst) {
            return Err(Failure::usage("the communicator is suspended already"));
        }
        if self.config.blocks() { self.drain() } else { Ok(()) }
    }

    pub fn resume(&self) -> Result {
        match self.is_suspended.swap(false, SeqCst) {
            true => Ok(()),
            false => Err(Failure::usage("the communicator is not suspended")),
        }
    }

    pub fn finalize(&self) -> Result {
        if !self.is_shrunk.load(SeqCst) {
            self.ready()?;
            self.running()?;
        }
        self.is_finalized.store(true, SeqCst);
        self.settle()
    }

    /// Ends what is under way, on every rank. With nothing under way the others are left to finish what
    /// they have, since programs also abort as their ordinary way out. Returns whether anything was.
    fn interrupt(&self) -> bool {
        self.is_revoked.store(true, SeqCst);
        let is_busy = self.working.load(SeqCst) > 0 || self.is_enqueued();
        if is_busy {
            self.group().into_iter().for_each(Group::abort);
        }
        is_busy
    }

    pub fn interrupt_for_a_shrink(&self) {
        self.is_shrunk.fetch_or(!self.is_revoked(), SeqCst);
        self.interrupt();
    }

    pub fn revoke(&self) -> Result {
        self.interrupt();
        self.settle()
    }

    pub fn destroy(handle: ncclComm_t) -> Result {
        Self::find(handle)?.check_idle()?;
        Self::take(handle)?.drain()
    }

    pub fn abort(handle: ncclComm_t) -> Result {
        let (comm, (done, is_done)) = (Self::take(handle)?, mpsc::channel::<()>());
        comm.is_aborted.store(true, SeqCst);
        let has_failed = comm.interrupt() || comm.group().is_ok_and(|it| it.check().is_err());
        threads::detach(move || {
            let world = comm.membership.get().map(|it| it.world.clone()).filter(|_| has_failed);
            drop(comm);
            // The process may exit next, and must not wait there for a rank that is stuck.
            world
                .and_then(Arc::into_inner)
                .into_iter()
                .for_each(|it| it.close_while(true, || true));
            drop(done);
        })?;
        let _ = is_done.recv_timeout(ABORTING);
        Ok(())
    }
}

#[cold]
fn unknown(handle: ncclComm_t) -> Failure {
    match handle {
        0 => Failure::null("the communicator"),
        _ => Failure::argument(format!("{handle:#x} is no communicator, or has been destroyed")),
    }
}

/// What a communicator keeps for its launches.
pub struct LaunchState {
    /// Orders one stream after another.
    pub event: Mutex<Event>,
    /// Takes the place of the caller's own default stream on another thread.
    pub detour: OnceLock<Stream>,
}

impl LaunchState {
    pub fn new(context: &'static Context) -> Result<Self> {
        Ok(Self { event: context.event()?.into(), detour: OnceLock::new() })
    }
}
