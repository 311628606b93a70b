//! A group's operations on CUDA streams. `docs/streams.md` says how they work.
//!
//! The calling thread enqueues every step of an operation and returns. From then on a stream waits only
//! for flags, which other streams or the proxy raise, and never for work that has yet to be enqueued
//! by another thread of this process.

mod collective;
mod diagnosis;
mod direct;
mod doorbells;
mod exchange;
mod local;
mod marks;
mod mesh;
mod messages;
mod multiplier;
mod pair;
mod proxy;
mod queries;
mod registration;
mod registration_thread;
mod relay;
mod release;
mod scheduled;
mod sequence;
mod sync_page;
mod threads;
mod timing;
mod traffic;
mod waits;
mod watchdog;

use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use byway_base::clock::Instant;
use byway_base::error::{Error, ErrorKind, Result};
use byway_base::thread::Locked;
use byway_base::wait;
use byway_engine::GroupHandle;
use byway_proto::stream::{Algorithm, Protocol};
use byway_sys::cuda::{Context, Stream};
use byway_transport::gpu;
use byway_transport::memory::Deferred;
use byway_transport::memory::gate::StreamUser;

pub use exchange::StreamMessage;

use crate::connection::prove_host_memory;
use crate::device::{self, COLLECTIVES, Device, driver_error, setup_error};
use crate::page::{Page, Scratch};
use local::LocalCollectives;
use pair::{Pair, Pairs, Purpose};
use release::RELEASE_TIME;
use sequence::Sequences;
use sync_page::SyncPage;
use threads::{Role, Threads};

/// How long a group that is dropped waits for its streams.
const FLUSH: Duration = Duration::from_secs(5);

/// Ends the process, saying why.
pub type Fatal = fn(&Error) -> !;

#[derive(Clone, Copy, Default)]
pub struct Options {
    /// What is called, in place of releasing streams, when the group fails.
    pub fatal: Option<Fatal>,
    /// The rank works as if it had its GPU to itself.
    pub is_separate: bool,
    /// If every rank has the same, collectives between separate GPUs take it where they can, and nothing is timed.
    pub shape: Option<(Protocol, Algorithm)>,
    /// The most blocks that a kernel may have.
    pub most_blocks: Option<usize>,
}

/// The parts that a group's callers and its threads share.
struct Core {
    device: Device,
    sequences: Sequences,
    pairs: Pairs,
    /// It is set by the first collective.
    local: OnceLock<Option<LocalCollectives>>,
    threads: Threads,
    options: Options,
    /// A caller has stopped waiting for the collective with this number, after this long.
    overdue: Mutex<Option<(u64, Duration)>>,
}

impl Core {
    fn group(&self) -> &GroupHandle {
        self.device.group()
    }

    fn local(&self) -> Option<&LocalCollectives> {
        self.local.get()?.as_ref()
    }

    fn shared_page(&self) -> Option<&Page> {
        self.local().map(LocalCollectives::page)
    }

    fn sync_page(&self) -> Option<&SyncPage> {
        self.local()?.sync_page()
    }

    fn set_up_pairs(&self, members: impl Iterator<Item = usize>, purpose: Purpose) -> Result<()> {
        self.pairs.set_up(&self.device, &self.threads, members, purpose)
    }

    fn fail(&self, error: Error) -> Error {
        let error = self.group().fail(error);
        self.threads.request_check();
        error
    }

    /// Why the group has failed, if that is known.
    fn diagnose(&self) -> Option<Error> {
        let found = || {
            diagnosis::has_abort_flag(&self.device, self.shared_page())
                .then(|| diagnosis::disagreement(&self.device, self.local()))?
        };
        self.group().check().err().or_else(|| found().map(|error| self.fail(error)))
    }

    fn has_ended(&self, number: u64) -> bool {
        self.device.status().get(device::ended(COLLECTIVES)) >= number
    }

    fn is_busy(&self) -> bool {
        let members = self.pairs.iter().map(Pair::member).chain([self.group().own()]);
        let messages =
            members.flat_map(|member| [true, false].map(|sends| device::messages(member, sends)));
        [COLLECTIVES]
            .into_iter()
            .chain(messages)
            .any(|it| self.sequences.is_pending(&self.device, it))
            || waits::is_any_marked(self.local(), &self.pairs)
    }

    /// Whether a graph may be launched at any time that waits for a launch by another rank of this process.
    fn has_graphs_with_threads(&self) -> bool {
        let is_live = |member| self.group().check_present(member).is_ok();
        let is_direct = |local: &LocalCollectives| {
            let members = local.members().iter().copied().zip(local.peers());
            let mut others = members.filter(|it| it.0 != self.group().own());
            others.any(|(member, peer)| peer.is_in_this_process() && is_live(member))
        };
        let is_paired = |pair: &Pair| {
            pair.connection().peers().iter().all(|it| it.is_in_this_process())
                && is_live(pair.member())
        };
        self.sequences.has_captured()
            && (self.local().is_some_and(is_direct) || self.pairs.iter().any(is_paired))
    }
}

/// One rank's end of a group's streams. Dropping it waits for them, up to five seconds before it fails the group.
pub struct Streams {
    /// Declared first, so that the deferred free has the last share of the core.
    _user: StreamUser,
    core: Deferred<Arc<Core>>,
    /// For the calls that name no stream.
    stream: Deferred<Stream>,
    /// Each with its length.
    scratch: Mutex<Vec<(usize, Scratch)>>,
}

impl Streams {
    /// Binds a group to a context. It needs no other rank.
    pub fn open(group: GroupHandle, context: &'static Context, options: Options) -> Result<Self> {
        let device = Device::open(group, context, options.is_separate, options.most_blocks)?;
        // A connection that needs it tries again, and reports the failure.
        let _ = prove_host_memory(&device);
        let stream = Deferred::new(context.stream().map_err(gpu::fault).map_err(setup_error)?);
        let (sequences, pairs) =
            (Sequences::new(device.sequences()), Pairs::new(device.group().size()));
        let (local, threads, overdue, scratch) = Default::default();
        let core = Arc::new(Core { device, sequences, pairs, local, threads, options, overdue });
        let (watched, proxied) = (core.clone(), core.clone());
        let _user = StreamUser::new(move || watched.is_busy() || watched.has_graphs_with_threads());
        let streams = Self { _user, core: Deferred::new(core), stream, scratch };
        streams.core.threads.spawn(Role::Proxy, move || proxy::run(&proxied))?;
        Ok(streams)
    }

    pub fn context(&self) -> &'static Context {
        self.core.device.context()
    }

    pub(crate) fn device(&self) -> &Device {
        &self.core.device
    }

    /// The group's own.
    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    /// Fails the group on every member. Returns the error that it has, which may be an earlier one.
    pub fn fail(&self, error: Error) -> Error {
        self.core.fail(error)
    }

    /// The group may have failed, which the proxy is to see now.
    pub fn request_check(&self) {
        self.core.threads.request_check();
    }

    /// Fails if any kernel of the group has seen an abort flag, or is going to.
    pub fn check(&self) -> Result<()> {
        let (core, mut failure) = (&self.core, None);
        let is_known = wait::until(diagnosis::NOTICE, || {
            let has_failed = diagnosis::has_abort_flag(&core.device, core.shared_page());
            failure = core.diagnose();
            failure.is_some() || !has_failed
        });
        if is_known {
            failure.map_or(Ok(()), Err)
        } else {
            Err(core.fail(diagnosis::unexplained(&core.device, core.local())))
        }
    }

    /// Whether a stream has a collective to finish, other than a graph's.
    pub fn has_a_collective(&self) -> bool {
        self.core.sequences.is_pending(&self.core.device, COLLECTIVES)
    }

    /// Whether a stream has work of the group's to do, as far as the host can tell.
    pub fn is_busy(&self) -> bool {
        self.core.is_busy()
    }

    /// Whether the collective with this number has ended.
    pub fn has_ended(&self, number: u64) -> bool {
        self.core.has_ended(number)
    }

    /// After a failure, waits for whatever the group's own stream has been given.
    pub fn await_own_stream(&self) {
        if let Ok(end) =
            self.context().event().and_then(|end| self.stream.record(&end).map(|()| end))
        {
            wait::until(RELEASE_TIME, || end.is_done() != Ok(false));
        }
    }

    /// Waits for a collective. After the timeout, or any other failure, that is until its stream has
    /// been released.
    pub fn await_end(&self, number: u64, timeout: Duration) -> Result<()> {
        let (mut asked, mut health) = (Instant::now(), Ok((0, 0)));
        let mut is_over = || {
            // A context that has failed runs nothing more.
            if asked.elapsed() > Duration::from_millis(100) {
                (asked, health) = (Instant::now(), self.context().memory_info());
            }
            self.has_ended(number) || health.is_err()
        };
        if !wait::until(timeout, &mut is_over) {
            *self.core.overdue.locked() = Some((number, timeout));
            self.request_check();
            if !wait::until(RELEASE_TIME, &mut is_over) {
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

impl Drop for Streams {
    fn drop(&mut self) {
        if !wait::until(FLUSH, || !self.is_busy()) {
            let own = self.core.group().rank_of(self.core.group().own());
            let text = format!("rank {own} dropped the group while a stream had its work to do");
            self.fail(Error::new(ErrorKind::Aborted, text).about(own));
            wait::until(FLUSH, || !self.is_busy());
        }
        self.core.threads.join();
    }
}
