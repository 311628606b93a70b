//! A symmetric heap, for `byway-nvshmem`. None of it is a promise. `docs/nvshmem.md` says how it works.
//!
//! Every rank has a heap of one size, and allocates at the same offsets. A kernel that has gone on after
//! a failure would compute on wrong values, so any error is the end of the job.

mod access;
mod agent;
mod allocation;
mod collective;
mod fault;
mod layout;
mod lookout;
mod memory;
mod post;
mod ring;
mod space;
mod stream;
mod team;
mod watch;
mod wire;

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use byway_sys::cuda::{Context, Pinned};

pub use access::Word;
pub use collective::Operands;
pub use fault::{exit_status, job_ended, misuse};
pub use layout::{Atomic, State, TEAMS};
pub use stream::OnStream;
pub use team::{NODE, SHARED, WORLD};

use crate::collectives::{Collective, Reduction, digest};
use crate::error::{Error, ErrorKind, Result};
use crate::group::Group;
use crate::paths::{Deferred, Janitor, Risk};
use crate::streams::Fatal;
use crate::world::World;
use crate::{front, setup};
use layout::RESERVED;
use memory::Memory;
use post::Tag;
use space::Space;
use team::Teams;

/// The headers with the heap's device code, each with the name under which a front includes it.
pub const HEADERS: [(&str, &str); 2] = [
    ("byway/heap_gpu.cuh", include_str!("../kernels/heap_gpu.cuh")),
    ("byway/heap.cuh", include_str!("../kernels/heap.cuh")),
];

/// The largest heap.
pub const LONGEST: usize = 1 << 40;
/// How long frees, and an exiting rank's last requests, are waited for.
const FLUSH: Duration = Duration::from_secs(5);
/// How long a rank that ends the job gives the others to hear why.
const FAREWELL: Duration = Duration::from_millis(300);

/// What a heap is to be like.
#[derive(Clone, Copy)]
pub struct Options {
    /// The bytes that can be allocated. It is the same on every rank, and at most [`LONGEST`].
    pub len: usize,
    /// Whether other ranks' heaps may be mapped.
    pub maps: bool,
    /// Whether waits end at the world's timeout.
    pub times_out: bool,
    /// It is called, on any thread, with an error that no call can return.
    pub fatal: Fatal,
}

/// One rank's part in a job with a symmetric heap. It has teams from the start, and memory once it is open.
pub struct Heap {
    options: Options,
    open: OnceLock<Open>,
    teams: Arc<Teams>,
    /// For the agents.
    post: Arc<Group>,
    world: World,
}

struct Open {
    /// A free would wait for a program's kernel that waits for a peer, and hold up the very put that the
    /// peer needs first. So the janitor works only while a call lets it.
    no_frees: Mutex<Option<Risk>>,
    /// Ranges of host memory that the program has had pinned, by their starts.
    pinned: Mutex<BTreeMap<u64, Pinned>>,
    space: Mutex<Space>,
    stop: Arc<AtomicBool>,
    /// The agent and the lookout.
    threads: Mutex<Vec<JoinHandle<()>>>,
    memory: Deferred<Arc<Memory>>,
}

impl Open {
    fn space(&self) -> MutexGuard<'_, Space> {
        self.space.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Lets the janitor free what it has.
    fn tidy(&self, janitor: &Janitor) {
        let mut no_frees = self.no_frees.lock().unwrap_or_else(PoisonError::into_inner);
        *no_frees = None;
        janitor.wait_unless_held_off(FLUSH);
        *no_frees = Some(Risk::take());
    }

    fn dismiss_threads(&self) {
        self.stop.store(true, SeqCst);
        for thread in self.threads.lock().unwrap_or_else(PoisonError::into_inner).drain(..) {
            thread.thread().unpark();
            let _ = thread.join();
        }
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        self.dismiss_threads();
    }
}

impl Heap {
    /// It is a collective.
    pub fn new(world: World, options: Options) -> Result<Self> {
        let mut all = world.duplicate()?;
        if !options.times_out {
            front::lift_timeout(&mut all);
        }
        let mut maps = [u8::from(options.maps)];
        all.all_reduce(&mut maps, Reduction::Min)?;
        agree(&all, [options.len as u64], |[len]| format!("a heap of {len} bytes"))?;
        let boot = std::fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        let identity = [&boot, rustix::system::uname().nodename().to_bytes()].concat();
        let node =
            all.split(digest(identity.into_iter().map(u64::from)), 0)?.expect("it has a color");
        let (post, options) =
            (Arc::new(all.duplicate()?), Options { maps: maps == [1], ..options });
        let heap =
            Self { options, open: OnceLock::new(), teams: Arc::new(Teams::new()), post, world };
        heap.adopt(WORLD, all, None)?;
        heap.adopt(NODE, node, None)?;
        Ok(heap)
    }

    /// This rank's number.
    pub fn rank(&self) -> usize {
        self.world.rank()
    }

    /// What device code needs, once the heap is open.
    pub fn state(&self) -> Option<State> {
        self.memory().ok().map(|memory| memory.state)
    }

    /// Opens the heap in `context` if every rank gives one. It is a collective until the heap is open.
    pub fn open(&self, context: Option<&'static Context>) -> Result<()> {
        if self.open.get().is_some() {
            return Ok(());
        }
        let (all, mut have) = (self.all(), [u8::from(context.is_some())]);
        all.group.all_reduce(&mut have, Reduction::Min)?;
        let Some(context) = context.filter(|_| have == [1]) else { return Ok(()) };
        let janitor = &all.group.janitor;
        let memory = janitor.adopt(Arc::new(Memory::open(&all.group, context, &self.options)?));
        for (number, team) in (0..TEAMS).filter_map(|it| Some((it, self.teams.get(it)?))) {
            team.seat(number, &memory)?;
        }
        let first_mapped = memory.peers.iter().position(|&heap| heap != 0).map(|it| it as u64);
        self.adopt(
            SHARED,
            all.group.split(first_mapped, 0)?.expect("it has a color"),
            Some(&memory),
        )?;

        let stop = Arc::new(AtomicBool::new(false));
        let its = (Arc::clone(&memory), self.post.clone(), self.teams.clone(), stop.clone());
        let agent =
            self.spawn("byway-agent", move || agent::run(&its.0, &its.1, &its.2, &its.3))?;
        let its = (Arc::clone(&memory), stop.clone());
        let lookout = self.spawn("byway-lookout", move || lookout::run(&its.0, &its.1))?;
        memory.agent.get_or_init(|| agent.thread().clone());
        let open = self.open.get_or_init(|| Open {
            no_frees: Mutex::default(),
            pinned: Mutex::default(),
            space: Mutex::new(Space::new(
                RESERVED..RESERVED + self.options.len.next_multiple_of(space::GRANULE),
            )),
            stop,
            threads: Mutex::new(vec![agent, lookout]),
            memory,
        });
        if open.memory.commons().is_none() {
            // The first barrier on a stream proves routes, which must not meet a program's waiting kernel.
            // SAFETY: the stream is the heap's.
            unsafe { self.on_stream(open.memory.stream.raw()) }?.meet(WORLD as i32)?;
            open.memory.stream.synchronize().map_err(memory::driver_error)?;
        }
        open.tidy(janitor);
        all.group.barrier()
    }

    /// Starts a thread whose error, or panic, ends the job.
    fn spawn(
        &self,
        name: &'static str,
        body: impl FnOnce() -> Result<()> + Send + 'static,
    ) -> Result<JoinHandle<()>> {
        let fatal = self.options.fatal;
        setup::spawn(name, move || {
            let bug = |_| Err(Error::new(ErrorKind::System, format!("a bug stopped `{name}`")));
            let ended = catch_unwind(AssertUnwindSafe(body));
            ended.unwrap_or_else(bug).unwrap_or_else(|error| fatal(&error))
        })
    }

    fn opened(&self) -> Result<&Open> {
        let early = || {
            format!("rank {} uses the symmetric heap before it has allocated from it", self.rank())
        };
        self.open.get().ok_or_else(|| misuse(early()))
    }

    fn memory(&self) -> Result<&Memory> {
        self.opened().map(|open| &**open.memory)
    }

    /// Fails if the heap is open in another context.
    pub fn check_context(&self, context: &'static Context) -> Result<()> {
        let Some(own) = self.memory().ok().map(|it| it.context).filter(|&it| it != context) else {
            return Ok(());
        };
        let (rank, own, other) = (self.rank(), own.ordinal(), context.ordinal());
        Err(misuse(format!(
            "the symmetric heap of rank {rank} is in a context on GPU {own}, and this call is in another, on GPU {other}; choose the GPU before the start, or make no CUDA call until after it"
        )))
    }

    /// Waits for the GPU and for the other ranks, after which it can be dropped. It is a collective.
    pub fn close(&self) -> Result<()> {
        let all = self.all();
        if let Some(open) = self.open.get() {
            // A kernel's failure has been reported by the agent, or is the program's own to find.
            let _ = open.memory.context.synchronize();
            open.memory.quiet()?;
            (0..TEAMS).filter_map(|it| self.teams.get(it)).try_for_each(|it| it.group.check())?;
            all.group.barrier()?;
            open.dismiss_threads();
        }
        all.group.barrier()
    }

    /// Tells the other ranks that this one exits in good order without closing, so that they need
    /// not take it for dead.
    pub fn leave(&self) {
        let Some(open) = self.open.get().filter(|_| self.post.shared().is_own()) else { return };
        let (memory, (done, landed)) = (Arc::clone(&open.memory), mpsc::channel());
        let _ = setup::spawn("byway-leave", move || drop(done.send(memory.quiet())));
        let _ = landed.recv_timeout(FLUSH);
        let others = (0..self.post.size()).filter(|&it| it != self.rank());
        let notes: Vec<_> =
            others.map(|it| self.post.isend(Vec::<u8>::new(), it, Tag::Leaving as u64)).collect();
        notes.into_iter().for_each(|mut note| drop(note.wait_timeout(FAREWELL)));
    }

    /// Why the job ends: `error`, unless another rank has given a reason already.
    pub fn first_cause(&self, error: &Error) -> Error {
        self.post.check().err().unwrap_or_else(|| error.clone())
    }

    /// Has the other ranks end with this error. The caller exits next.
    pub fn spread(&self, error: Error) {
        front::abort_because(&self.post, error);
        std::thread::sleep(FAREWELL);
    }
}

/// A barrier that fails unless every rank gives the same words.
fn agree<const N: usize>(
    all: &Group,
    own: [u64; N],
    name: impl Fn([u64; N]) -> String,
) -> Result<()> {
    let mut given = vec![0; N * all.size()];
    all.run(Collective::AllGather { counts: None }, &own, &mut given)?;
    let given = given.as_chunks::<N>().0;
    let Some(rank) = given.iter().position(|it| *it != given[0]) else { return Ok(()) };
    let (first, other) = (name(given[0]), name(given[rank]));
    let text = format!(
        "the ranks disagree on the symmetric heap: rank 0 asks for {first}, and rank {rank} for {other}"
    );
    Err(Error::new(ErrorKind::Mismatch, text).about(rank))
}
