//! A group's operations on CUDA streams. `docs/streams.md` says how they work.
//!
//! The calling thread enqueues every step of an operation and returns. From then on a stream waits only
//! for flags, which other streams or the steward raise, and never for work that has yet to be enqueued
//! by another thread of this process.

mod board;
mod circle;
mod collective;
mod exchange;
mod exposure;
mod letterbox;
mod memory;
mod pair;
mod parley;
mod proof;
mod relay;
mod release;
mod steward;
mod track;
mod valet;
mod watch;

use std::collections::BTreeSet;
use std::ops::Deref;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, RwLock, RwLockReadGuard, Weak};
use std::thread::{self, JoinHandle, Thread};
use std::time::{Duration, Instant};

use byway_proto::path::Path;
use byway_sys::cuda::{self, Context, Stream};
use smallvec::SmallVec;

pub(crate) use circle::{Circle, Users, Wish};
pub(crate) use exchange::Post;
pub(crate) use memory::{ALIGNMENT, Page};
pub(crate) use parley::poll;

use crate::engine::{GroupId, Roll, Shared};
use crate::error::{Error, ErrorKind, Result};
use crate::kernels::{Kernels, SNAPSHOT_LEN};
use crate::paths::{Deferred, Janitor, Parking};
use crate::{gpu, setup};
use board::Board;
use memory::Store;
use pair::{Pair, Purpose};
use track::{COLLECTIVES, Track};

/// How long the members have to say whether they have arrived.
const CENSUS: Duration = Duration::from_millis(1500);
/// How long a group that is dropped waits for its streams.
const FLUSH: Duration = Duration::from_secs(5);

/// Ends the process, saying why.
pub type Fatal = fn(&Error) -> !;

/// What the streams need to know of their group.
#[derive(Clone)]
pub(crate) struct Home {
    pub shared: Arc<Shared>,
    pub id: GroupId,
    pub roll: Arc<Roll>,
    pub timeout: Duration,
    pub guarded: bool,
    pub fatal: Option<Fatal>,
    pub janitor: Janitor,
}

/// A pair, with the lock under which it is set up.
type Slot = (Mutex<()>, OnceLock<Arc<Pair>>);

/// What a group's callers, its steward and its valet share. Dropping it waits for every stream.
pub(crate) struct Core {
    shared: Arc<Shared>,
    id: GroupId,
    roll: Arc<Roll>,
    timeout: Duration,
    guarded: bool,
    fatal: Option<Fatal>,
    janitor: Janitor,
    separate: bool,
    pub context: &'static Context,
    kernels: Kernels,
    /// For the calls that name none.
    pub stream: Stream,
    desk: Page,
    snapshots: Store,
    scratch: Mutex<Vec<(usize, Store)>>,
    tracks: Vec<Track>,
    /// It is set by the first collective.
    board: OnceLock<Option<Board>>,
    /// By member and purpose.
    pairs: Vec<[Slot; 2]>,
    open_pairs: RwLock<Vec<Arc<Pair>>>,
    /// The changes to the board's listings that the valet has dealt with.
    served: AtomicU64,
    /// A caller has stopped waiting for the collective with this number, after this long.
    overdue: Mutex<Option<(u64, Duration)>>,
    is_captured: AtomicBool,
    is_dozing: AtomicBool,
    must_look: AtomicBool,
    is_closed: AtomicBool,
    itself: Weak<Core>,
    steward: OnceLock<Thread>,
    valet: OnceLock<Thread>,
    staff: Mutex<Vec<JoinHandle<()>>>,
}

/// The owner of a [`Core`].
pub(crate) struct Streams {
    /// Declared first, so that the janitor has the last share of the core.
    _parking: Parking,
    core: Deferred<Arc<Core>>,
}

/// The bytes of one call: the member, the path, whether they are sent, and how many.
#[derive(Default)]
struct Traffic(SmallVec<[(usize, Path, bool, usize); 8]>);

impl Traffic {
    fn add(&mut self, member: usize, path: Path, sent: bool, len: usize) {
        match self.0.iter_mut().find(|it| (it.0, it.1, it.2) == (member, path, sent)) {
            Some(known) => known.3 += len,
            None => self.0.push((member, path, sent, len)),
        }
    }
}

pub(crate) fn driver_error(error: cuda::Error) -> Error {
    Error::new(ErrorKind::Gpu, format!("cannot enqueue on a GPU stream: {error}"))
}

impl Streams {
    /// Loads the kernels and pins the desk. It needs no other rank.
    pub(crate) fn open(home: Home, context: &'static Context, separate: bool) -> Result<Self> {
        let Home { shared, id, roll, timeout, guarded, fatal, janitor } = home;
        let (size, tracks) = (roll.members.len(), track::of_messages(roll.members.len(), false));
        let kernels = Kernels::load(context).map_err(gpu::fault).map_err(circle::failure)?;
        let stream = context.stream().map_err(gpu::fault).map_err(circle::failure)?;
        let desk =
            janitor.adopt(Page::private(context, track::ended(tracks)).map_err(circle::failure)?);
        let snapshots = Store::zeroed(context, tracks * SNAPSHOT_LEN).map_err(circle::failure)?;
        shared.peek().use_context(context);
        let core = Arc::new_cyclic(|itself| Core {
            shared,
            id,
            roll,
            timeout,
            guarded,
            fatal,
            janitor: janitor.clone(),
            separate,
            context,
            kernels,
            stream,
            desk: desk.keep(),
            snapshots,
            scratch: Mutex::default(),
            tracks: (0..tracks).map(|_| Track::default()).collect(),
            board: OnceLock::new(),
            pairs: (0..size).map(|_| Default::default()).collect(),
            open_pairs: RwLock::default(),
            served: AtomicU64::default(),
            overdue: Mutex::default(),
            is_captured: AtomicBool::default(),
            is_dozing: AtomicBool::default(),
            must_look: AtomicBool::default(),
            is_closed: AtomicBool::default(),
            itself: itself.clone(),
            steward: OnceLock::new(),
            valet: OnceLock::new(),
            staff: Mutex::default(),
        });
        let watched = core.clone();
        let streams = Self {
            _parking: Parking::new(move || watched.is_busy() || watched.has_graphs_with_threads()),
            core: janitor.adopt(core),
        };
        streams.hire("byway-steward", &streams.steward, steward::run)?;
        Ok(streams)
    }
}

impl Deref for Streams {
    type Target = Core;

    fn deref(&self) -> &Core {
        &self.core
    }
}

impl Drop for Streams {
    fn drop(&mut self) {
        if !poll(FLUSH, || !self.is_busy()) {
            let own = self.roll.members[self.roll.own].rank;
            let text = format!("rank {own} dropped the group while a stream had its work to do");
            self.fail(Error::new(ErrorKind::Aborted, text).about(own));
            poll(FLUSH, || !self.is_busy());
        }
        self.is_closed.store(true, SeqCst);
        self.summon_steward();
        self.alert_valet();
        let staff = std::mem::take(&mut *self.staff.lock().unwrap_or_else(PoisonError::into_inner));
        staff.into_iter().for_each(|thread| drop(thread.join()));
    }
}

impl Core {
    fn hire(
        &self,
        name: &str,
        post: &OnceLock<Thread>,
        work: impl FnOnce(&Core) + Send + 'static,
    ) -> Result<()> {
        let core = self.itself.upgrade().expect("it is borrowed");
        let thread = setup::spawn(name, move || work(&core))?;
        post.get_or_init(|| thread.thread().clone());
        self.staff.lock().unwrap_or_else(PoisonError::into_inner).push(thread);
        Ok(())
    }

    /// There is an operation that may need relaying.
    fn alert_steward(&self) {
        if self.is_dozing.load(SeqCst) && self.is_dozing.swap(false, SeqCst) {
            self.steward.get().into_iter().for_each(Thread::unpark);
        }
    }

    /// Has the steward look at everything now.
    pub(crate) fn summon_steward(&self) {
        self.must_look.store(true, SeqCst);
        self.steward.get().into_iter().for_each(Thread::unpark);
    }

    fn alert_valet(&self) {
        self.valet.get().into_iter().for_each(Thread::unpark);
    }

    fn board(&self) -> Option<&Board> {
        self.board.get()?.as_ref()
    }

    fn pair(&self, member: usize, purpose: Purpose) -> Option<&Pair> {
        self.pairs[member][purpose as usize].1.get().map(|pair| &**pair)
    }

    fn open_pairs(&self) -> RwLockReadGuard<'_, Vec<Arc<Pair>>> {
        self.open_pairs.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether a stream has a collective to finish, other than a graph's.
    pub(crate) fn has_a_collective(&self) -> bool {
        self.is_pending(COLLECTIVES)
    }

    /// Whether a stream has work of the group's to do, as far as the host can tell.
    pub(crate) fn is_busy(&self) -> bool {
        let messages =
            |pair: &Arc<Pair>| [true, false].map(|sends| track::of_messages(pair.member, sends));
        let own = [true, false].map(|sends| track::of_messages(self.roll.own, sends));
        [COLLECTIVES].into_iter().chain(own).any(|track| self.is_pending(track))
            || self.open_pairs().iter().flat_map(messages).any(|track| self.is_pending(track))
            || self.is_marked()
    }

    /// Whether a graph may be launched at any time that waits for a launch by another rank of this process.
    fn has_graphs_with_threads(&self) -> bool {
        let is_live = |member: usize| {
            self.shared.peek().check_present(self.roll.members[member].rank).is_ok()
        };
        let on_board = |board: &Board| {
            board.others().any(|it| board.circle.cards[it].is_here() && is_live(it))
        };
        let paired = |pair: &Arc<Pair>| {
            pair.circle.cards.iter().all(circle::Card::is_here) && is_live(pair.member)
        };
        let pairs = || self.open_pairs().clone();
        self.is_captured.load(SeqCst)
            && (self.board().is_some_and(on_board) || pairs().iter().any(paired))
    }

    /// Sets up all the pairs at once, so that the order in which the peers come does not matter.
    fn set_up_pairs(&self, members: impl Iterator<Item = usize>, purpose: Purpose) -> Result<()> {
        let new: BTreeSet<_> =
            members.filter(|&member| self.pair(member, purpose).is_none()).collect();
        let set_up = |member: usize| {
            let (lock, slot) = &self.pairs[member][purpose as usize];
            let _alone = lock.lock().unwrap_or_else(PoisonError::into_inner);
            if slot.get().is_none() {
                let pair =
                    Arc::new(Pair::form(self, member, purpose).map_err(|error| self.fail(error))?);
                self.open_pairs.write().unwrap_or_else(PoisonError::into_inner).push(pair.clone());
                slot.get_or_init(|| pair);
                self.summon_steward();
            }
            Ok(())
        };
        let mut new = new.into_iter();
        let Some(first) = new.next() else { return Ok(()) };
        thread::scope(|scope| {
            let start = |member| {
                let started = thread::Builder::new()
                    .name("byway-prove".into())
                    .spawn_scoped(scope, move || set_up(member));
                started.map_err(|error| {
                    self.fail(Error::new(
                        ErrorKind::System,
                        format!("cannot start a thread: {error}"),
                    ))
                })
            };
            let threads = new.map(start).collect::<Result<Vec<_>>>()?;
            set_up(first)?;
            threads.into_iter().try_for_each(|thread| thread.join().expect("a set-up panicked"))
        })
    }

    fn count(&self, traffic: &Traffic) {
        let mut engine = self.shared.peek();
        for &(member, path, sent, len) in &traffic.0 {
            engine.count(self.roll.members[member].rank, path, sent, len);
        }
    }

    /// Whether the collective with this number has ended.
    pub(crate) fn has_ended(&self, number: u64) -> bool {
        self.desk.get(track::ended(COLLECTIVES)) >= number
    }

    /// After a failure, waits for whatever the group's own stream has been given.
    pub(crate) fn outwait_stream(&self) {
        if let Ok(end) = self.context.event().and_then(|end| self.stream.record(&end).map(|()| end))
        {
            poll(release::PATIENCE, || end.is_done() != Ok(false));
        }
    }

    /// Waits for a collective. After the timeout, or any other failure, that is until its stream has
    /// been released.
    pub(crate) fn await_end(&self, number: u64, timeout: Duration) -> Result<()> {
        let (mut asked, mut health) = (Instant::now(), Ok((0, 0)));
        let mut is_over = || {
            // A context that has failed runs nothing more.
            if asked.elapsed() > Duration::from_millis(100) {
                (asked, health) = (Instant::now(), self.context.memory_info());
            }
            self.has_ended(number) || health.is_err()
        };
        if !poll(timeout, &mut is_over) {
            *self.overdue.lock().unwrap_or_else(PoisonError::into_inner) = Some((number, timeout));
            self.summon_steward();
            if !poll(release::PATIENCE, &mut is_over) {
                let why =
                    self.check().err().map_or_else(String::new, |error| format!("{error}, and "));
                let text = format!(
                    "{why}the GPU has not ended the collective; its buffers must not be used again"
                );
                return Err(Error::new(ErrorKind::BufferLost, text));
            }
        }
        health.map_err(|error| self.fail(driver_error(error)))?;
        self.check()
    }
}
