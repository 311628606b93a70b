//! Stream handles, the order between streams, and the calls that wait for every stream.

use std::collections::{BTreeMap, HashMap};
use std::ffi::c_uint;
use std::sync::{Arc, LazyLock, Mutex};
use std::thread::{self, ThreadId};

use crate::abi::*;
use crate::context::{self, Context};
use crate::counters::Counter;
use crate::queue::{self, Mark, Queue, Work};
use crate::{capture, gate, lock};

const FIRST_HANDLE: Handle = 0x5 << 40;
const PER_THREAD: Handle = 2;
/// With more busy streams than this in a context, new work waits behind the surplus.
static CONNECTIONS: LazyLock<usize> = LazyLock::new(|| {
    let wanted = std::env::var("CUDA_DEVICE_MAX_CONNECTIONS").ok();
    wanted.and_then(|text| text.parse().ok()).unwrap_or(32).clamp(1, 32)
});

static STREAMS: Mutex<BTreeMap<Handle, Stream>> = Mutex::new(BTreeMap::new());
/// The default streams that have been used, by context id, and thread if they have one.
type Defaults = HashMap<(u64, Option<ThreadId>), Handle>;
static DEFAULTS: LazyLock<Mutex<Defaults>> = LazyLock::new(Mutex::default);
/// The work of streams that were destroyed while busy.
static ORPHANS: Mutex<Vec<Mark>> = Mutex::new(Vec::new());
static IDS: Counter = Counter::new();

#[derive(Clone)]
pub struct Stream {
    pub handle: Handle,
    pub role: Role,
    queue: Arc<Queue>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Legacy,
    PerThread,
    Blocking,
    NonBlocking,
}

impl Role {
    /// Whether it and the legacy stream wait for each other.
    pub fn is_blocking(self) -> bool {
        matches!(self, Self::PerThread | Self::Blocking)
    }
}

impl Stream {
    fn add(context: Arc<Context>, role: Role) -> Handle {
        let handle = FIRST_HANDLE + IDS.add() as usize;
        lock(&STREAMS).insert(handle, Self { handle, role, queue: Queue::new(context) });
        handle
    }

    pub fn context(&self) -> &Arc<Context> {
        &self.queue.context
    }

    pub fn mark(&self) -> Mark {
        self.queue.mark()
    }

    /// Enqueues `work`, or adds it to the graph that is being captured.
    pub fn submit(&self, work: Work) -> Result {
        if capture::add(self, &work)? { Ok(()) } else { self.enqueue(work).map(drop) }
    }

    /// Enqueues `work` on a stream that is not capturing.
    pub fn enqueue(&self, work: Work) -> Result<Mark> {
        gate::ENQUEUING.pass();
        if !self.has_room() {
            let _shut = gate::REGISTERING.shut();
            let poll = queue::Poll::new();
            while !self.has_room() {
                poll.pause();
            }
        }
        let mut ahead = self.sharing_its_connection();
        ahead.extend(self.implicitly_ahead());
        if ahead.is_empty() {
            return self.queue.push(work);
        }
        self.queue
            .push(Arc::new(move || ahead.iter().try_for_each(Mark::wait).and_then(|()| work())))
    }

    fn has_room(&self) -> bool {
        let shared: u64 = self.sharing_its_connection().iter().map(Mark::unfinished).sum();
        shared + self.mark().unfinished() < queue::CAPACITY
    }

    fn sharing_its_connection(&self) -> Vec<Mark> {
        if *CONNECTIONS > 1 && !self.mark().is_reached() {
            return Vec::new();
        }
        let is_rival = |mark: &Mark| {
            mark.context().id == self.context().id && !mark.is_of(&self.queue) && !mark.is_reached()
        };
        pending().into_iter().filter(is_rival).skip(*CONNECTIONS - 1).collect()
    }

    fn implicitly_ahead(&self) -> Vec<Mark> {
        let is_tied = |other: &&Self| {
            let tied = |a: Role, b: Role| a == Role::Legacy && b.is_blocking();
            other.context().id == self.context().id
                && (tied(self.role, other.role) || tied(other.role, self.role))
        };
        lock(&STREAMS).values().filter(is_tied).map(Self::mark).collect()
    }
}

/// The number of streams that were created and not destroyed.
pub fn live() -> usize {
    let created = |stream: &&Stream| matches!(stream.role, Role::Blocking | Role::NonBlocking);
    lock(&STREAMS).values().filter(created).count()
}

/// The handles 0, 1 and 2 name default streams of the current context.
pub fn find(mut stream: Handle) -> Result<Stream> {
    if stream <= PER_THREAD {
        let context = context::current()?;
        let thread = (stream == PER_THREAD).then(|| thread::current().id());
        let role = if thread.is_some() { Role::PerThread } else { Role::Legacy };
        let mut defaults = lock(&DEFAULTS);
        stream =
            *defaults.entry((context.id, thread)).or_insert_with(|| Stream::add(context, role));
    }
    lock(&STREAMS).get(&stream).cloned().ok_or(INVALID_HANDLE)
}

/// A stream that is about to get work. Its context must be the current one.
pub fn for_work(stream: Handle) -> Result<Stream> {
    let (context, stream) = (context::current()?, find(stream)?);
    ensure(stream.context().id == context.id, INVALID_HANDLE)?;
    Ok(stream)
}

/// What every stream of the process holds now.
pub fn pending() -> Vec<Mark> {
    let streams = lock(&STREAMS);
    streams.values().map(Stream::mark).chain(lock(&ORPHANS).iter().cloned()).collect()
}

/// Waits until every stream of the process has finished what it holds, which may be never.
/// Meanwhile no thread can enqueue.
pub fn wait_for_all() -> gate::Shut {
    let shut = gate::ENQUEUING.shut();
    for mark in pending() {
        // A broken context's error is for its own users.
        let _ = mark.wait();
    }
    shut
}

/// Runs `action` after [`wait_for_all`]. Meanwhile no thread can pin memory either.
pub fn when_all_idle(action: impl FnOnce()) {
    let _shut = (gate::REGISTERING.shut(), wait_for_all());
    action();
}

fn drain(context: &Context) -> Result {
    let own = pending().into_iter().filter(|mark| mark.context().id == context.id);
    own.map(|mark| mark.wait()).fold(Ok(()), Result::and)
}

pub fn synchronize_context() -> Result {
    let context = context::current()?;
    capture::forbid_in(&context)?;
    drain(&context)
}

pub fn destroy_all(context: &Context) {
    // The context is going, broken or not.
    let _ = drain(context);
    let gone: Vec<_> =
        lock(&STREAMS).extract_if(.., |_, stream| stream.context().id == context.id).collect();
    gone.iter().for_each(|(_, stream)| stream.queue.close());
}

pub fn create(stream: Out<Handle>, flags: c_uint) -> Result {
    gate::REGISTERING.pass();
    let context = context::current()?;
    ensure(flags <= 1 && !stream.is_null(), INVALID_VALUE)?;
    stream.set(Stream::add(context, if flags == 0 { Role::Blocking } else { Role::NonBlocking }))
}

pub fn destroy(stream: Handle) -> Result {
    gate::REGISTERING.pass();
    let mut streams = lock(&STREAMS);
    let stream = streams.remove(&stream).ok_or(INVALID_HANDLE)?;
    let mut orphans = lock(&ORPHANS);
    orphans.push(stream.mark());
    orphans.retain(|mark| !mark.is_reached());
    drop((orphans, streams));
    stream.queue.close();
    Ok(())
}

/// No handle is given out twice.
pub fn get_id(stream: Handle, id: Out<u64>) -> Result {
    id.set(find(stream)?.handle as u64)
}

pub fn get_context(stream: Handle, context: Out<Handle>) -> Result {
    context.set(find(stream)?.context().handle)
}

/// What must finish for a stream to count as idle.
fn outstanding(stream: Handle) -> Result<Vec<Mark>> {
    let stream = find(stream)?;
    capture::forbid_on(&stream)?;
    let mut marks =
        if stream.role == Role::Legacy { stream.implicitly_ahead() } else { Vec::new() };
    marks.push(stream.mark());
    Ok(marks)
}

pub fn query(stream: Handle) -> Result {
    outstanding(stream)?.iter().try_for_each(Mark::query)
}

pub fn synchronize(stream: Handle) -> Result {
    outstanding(stream)?.iter().try_for_each(Mark::wait)
}
