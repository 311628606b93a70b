//! A symmetric heap, for `byway-nvshmem`. It is not a stable API. `docs/nvshmem.md` says how it works.
//!
//! Every rank has a heap of one size, and allocates at the same offsets. A kernel that has gone on after
//! a failure would compute on wrong values, so any error is the end of the job.

mod allocation;
mod collective;
mod space;
mod team;

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, OnceLock, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use byway_base::error::{Error, ErrorKind, Result};
use byway_base::thread::Locked;
use byway_engine::collective::{Collective, Reduction, digest};
use byway_gpu::Fatal;
pub use byway_gpu::heap::{
    Atomic, HEADERS, Memory, OnStream, State, TEAMS, Word, exit_status, job_ended, misuse,
};
use byway_gpu::heap::{LEAVING, RESERVED, driver_error, run_proxy, watch_for_crash};
use byway_sys::cuda::{Context, Pinned};
use byway_transport::memory::gate::NoFrees;
use byway_transport::memory::{Deferred, deferred};

pub use collective::Operands;
pub use team::{NODE, SHARED, WORLD};

use crate::group::Group;
use crate::settings::MAX_TIMEOUT;
use crate::world::World;
use space::Space;
use team::Teams;

/// The largest heap.
pub const LONGEST: usize = 1 << 40;
/// How long frees, and an exiting rank's last requests, are waited for.
const FLUSH: Duration = Duration::from_secs(5);
/// How long a rank that ends the job gives the others to hear why.
const NOTICE: Duration = Duration::from_millis(300);

/// A heap's settings.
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
    teams: Teams,
    /// For the messages of the proxies.
    proxies: Group,
    world: World,
}

struct Open {
    /// A free would wait for a program's kernel that waits for a peer, and hold up the very put that the
    /// peer needs first. So deferred frees are made only while a call lets them.
    no_frees: Mutex<Option<NoFrees>>,
    /// Ranges of host memory that the program has had pinned, by their starts.
    pinned: Mutex<BTreeMap<u64, Pinned>>,
    space: Mutex<Space>,
    stop: Arc<AtomicBool>,
    /// The proxy, and the one that watches for a crash.
    threads: Mutex<Vec<JoinHandle<()>>>,
    memory: Deferred<Arc<Memory>>,
}

impl Open {
    /// Lets the deferred frees be made.
    fn flush_frees(&self) {
        let mut no_frees = self.no_frees.locked();
        *no_frees = None;
        deferred::flush(FLUSH);
        *no_frees = Some(NoFrees::begin());
    }

    fn stop_threads(&self) {
        self.stop.store(true, SeqCst);
        for thread in self.threads.locked().drain(..) {
            thread.thread().unpark();
            let _ = thread.join();
        }
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        self.stop_threads();
    }
}

impl Heap {
    /// Makes the teams of all ranks and of each node, but no memory yet. It is a collective.
    pub fn new(world: World, options: Options) -> Result<Self> {
        let mut all = world.duplicate()?;
        if !options.times_out {
            all.set_timeout(MAX_TIMEOUT);
        }
        let mut maps = [u8::from(options.maps)];
        all.all_reduce(&mut maps, Reduction::Min)?;
        agree(&all, [options.len as u64], |[len]| format!("a heap of {len} bytes"))?;
        let boot = std::fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        let identity = [&boot, rustix::system::uname().nodename().to_bytes()].concat();
        let node =
            all.split(digest(identity.into_iter().map(u64::from)), 0)?.expect("it has a color");
        let (proxies, options) = (all.duplicate()?, Options { maps: maps == [1], ..options });
        let heap = Self { options, open: OnceLock::new(), teams: Teams::new(), proxies, world };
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
        self.memory().ok().map(|memory| *memory.state())
    }

    /// Opens the heap in `context` if every rank gives one. It is a collective until the heap is open.
    pub fn open(&self, context: Option<&'static Context>) -> Result<()> {
        if self.open.get().is_some() {
            return Ok(());
        }
        let (all, mut have) = (self.all(), [u8::from(context.is_some())]);
        all.group.all_reduce(&mut have, Reduction::Min)?;
        let Some(context) = context.filter(|_| have == [1]) else { return Ok(()) };
        all.group.set_up_streams(context)?;
        let all_gather = |own: [u64; 2]| {
            let mut told = vec![0; 2 * all.group.size()];
            all.group
                .run(Collective::AllGather { counts: None }, &own, &mut told)
                .map(|()| told.as_chunks().0.to_vec())
        };
        let memory = Memory::open(
            all.group.streams(context)?,
            self.options.len,
            self.options.maps,
            all_gather,
        )?;
        let memory = Deferred::new(Arc::new(memory));
        for (number, team) in (0..TEAMS).filter_map(|it| Some((it, self.teams.get(it)?))) {
            team.open(number, &memory)?;
        }
        let first_mapped = memory.first_mapped().map(|it| it as u64);
        self.adopt(
            SHARED,
            all.group.split(first_mapped, 0)?.expect("it has a color"),
            Some(&memory),
        )?;

        let stop = Arc::new(AtomicBool::new(false));
        let its = (Arc::clone(&memory), self.proxies.handle().clone(), stop.clone());
        let proxy = self.spawn("byway-proxy", move || run_proxy(&its.0, &its.1, &its.2))?;
        let its = (Arc::clone(&memory), stop.clone());
        let watchdog = self.spawn("byway-watchdog", move || watch_for_crash(&its.0, &its.1))?;
        let open = self.open.get_or_init(|| Open {
            no_frees: Mutex::default(),
            pinned: Mutex::default(),
            space: Mutex::new(Space::new(
                RESERVED..RESERVED + self.options.len.next_multiple_of(space::GRANULE),
            )),
            stop,
            threads: Mutex::new(vec![proxy, watchdog]),
            memory,
        });
        if open.memory.shared_page().is_none() {
            // The first barrier on a stream proves routes, which must not meet a program's waiting kernel.
            // SAFETY: the stream is the heap's.
            let on = unsafe { open.memory.on_stream(open.memory.stream().raw()) }?;
            self.barrier_on(&on, WORLD as i32)?;
            open.memory.stream().synchronize().map_err(driver_error)?;
        }
        open.flush_frees();
        all.group.barrier()
    }

    /// Starts a thread whose error, or panic, ends the job.
    fn spawn(
        &self,
        name: &'static str,
        body: impl FnOnce() -> Result<()> + Send + 'static,
    ) -> Result<JoinHandle<()>> {
        let fatal = self.options.fatal;
        byway_base::thread::spawn(name, move || {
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

    /// It fails until the heap is open.
    pub fn memory(&self) -> Result<&Memory> {
        self.opened().map(|open| &**open.memory)
    }

    /// Fails if the heap is open in another context.
    pub fn check_context(&self, context: &'static Context) -> Result<()> {
        self.memory().map_or(Ok(()), |memory| memory.check_context(context))
    }

    /// Returns when all that the host's calls and finished kernels have begun has landed.
    pub fn quiet(&self) -> Result<()> {
        self.memory().map_or(Ok(()), Memory::quiet)
    }

    /// Waits for the GPU and for the other ranks, after which it can be dropped. It is a collective.
    pub fn close(&self) -> Result<()> {
        let all = self.all();
        if let Some(open) = self.open.get() {
            // A kernel's failure has been reported by the proxy, or is the program's own to find.
            let _ = open.memory.context().synchronize();
            open.memory.quiet()?;
            (0..TEAMS).filter_map(|it| self.teams.get(it)).try_for_each(|it| it.group.check())?;
            all.group.barrier()?;
            open.stop_threads();
        }
        all.group.barrier()
    }

    /// Tells the other ranks that this one exits in good order without closing, so that they need
    /// not take it for dead.
    pub fn leave(&self) {
        let Some(open) = self.open.get().filter(|_| self.proxies.shared().is_own()) else { return };
        let (memory, (done, landed)) = (Arc::clone(&open.memory), mpsc::channel());
        let _ = byway_base::thread::spawn("byway-leave", move || drop(done.send(memory.quiet())));
        let _ = landed.recv_timeout(FLUSH);
        let others = (0..self.proxies.size()).filter(|&it| it != self.rank());
        let notes: Vec<_> =
            others.map(|it| self.proxies.isend(Vec::<u8>::new(), it, LEAVING)).collect();
        notes.into_iter().for_each(|mut note| drop(note.wait_timeout(NOTICE)));
    }

    /// Why the job ends: `error`, unless another rank has given a reason already.
    pub fn first_cause(&self, error: &Error) -> Error {
        self.proxies.check().err().unwrap_or_else(|| error.clone())
    }

    /// Has the other ranks end with this error. The caller exits next.
    pub fn spread(&self, error: Error) {
        self.proxies.abort_with(Some(error));
        std::thread::sleep(NOTICE);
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
