//! Stream handles, and the calls that wait for every stream.

use std::collections::BTreeMap;
use std::ffi::c_uint;
use std::sync::{Arc, Mutex, RwLock};

use crate::abi::*;
use crate::context::{self, Context};
use crate::counters::Counter;
use crate::lock;
use crate::queue::{Mark, Queue, Work};

const FIRST_HANDLE: Handle = 0x5 << 40;
/// The null, legacy and per-thread default streams, which are not modelled.
const DEFAULT_STREAMS: [Handle; 3] = [0, 1, 2];

static STREAMS: Mutex<BTreeMap<Handle, Arc<Queue>>> = Mutex::new(BTreeMap::new());
/// The work of streams that were destroyed while busy.
static ORPHANS: Mutex<Vec<Mark>> = Mutex::new(Vec::new());
/// Write-locked by a call that waits for every stream, which holds up new work from any thread.
static GATE: RwLock<()> = RwLock::new(());
static IDS: Counter = Counter::new();

pub fn live() -> usize {
    lock(&STREAMS).len()
}

fn find(stream: Handle) -> Result<Arc<Queue>> {
    ensure(!DEFAULT_STREAMS.contains(&stream), NOT_SUPPORTED)?;
    lock(&STREAMS).get(&stream).cloned().ok_or(INVALID_HANDLE)
}

/// The queue of a stream that is about to get work. Its context must be the current one.
pub fn for_work(stream: Handle) -> Result<Arc<Queue>> {
    let (context, queue) = (context::current()?, find(stream)?);
    ensure(queue.context.id == context.id, INVALID_HANDLE)?;
    Ok(queue)
}

pub fn submit(queue: &Arc<Queue>, work: Work) -> Result<Mark> {
    drop(GATE.read());
    queue.push(work)
}

fn pending() -> Vec<Mark> {
    let streams = lock(&STREAMS);
    streams.values().map(Queue::mark).chain(lock(&ORPHANS).iter().cloned()).collect()
}

/// Runs `action` once every stream of the process has finished what it holds, which may be never.
pub fn when_all_idle(action: impl FnOnce()) {
    let _closed = GATE.write();
    for mark in pending() {
        // A broken context's error is for its own users.
        let _ = mark.wait();
    }
    action();
}

fn drain(context: &Context) -> Result {
    let own = pending().into_iter().filter(|mark| mark.context().id == context.id);
    own.map(|mark| mark.wait()).fold(Ok(()), Result::and)
}

pub fn synchronize_context() -> Result {
    drain(&*context::current()?)
}

pub fn destroy_all(context: &Context) {
    // The context is going, broken or not.
    let _ = drain(context);
    let mut streams = lock(&STREAMS);
    for (_, queue) in streams.extract_if(.., |_, queue| queue.context.id == context.id) {
        queue.close();
    }
}

pub fn create(stream: Out<Handle>, flags: c_uint) -> Result {
    let queue = Queue::new(context::current()?);
    ensure(flags <= 1, INVALID_VALUE)?;
    let handle = FIRST_HANDLE + IDS.add() as usize;
    stream.set(handle)?;
    lock(&STREAMS).insert(handle, queue);
    Ok(())
}

pub fn destroy(stream: Handle) -> Result {
    let mut streams = lock(&STREAMS);
    let queue = streams.remove(&stream).ok_or(INVALID_HANDLE)?;
    let mut orphans = lock(&ORPHANS);
    orphans.push(queue.mark());
    orphans.retain(|mark| !mark.is_reached());
    drop((orphans, streams));
    queue.close();
    Ok(())
}

pub fn query(stream: Handle) -> Result {
    find(stream)?.mark().query()
}

pub fn synchronize(stream: Handle) -> Result {
    find(stream)?.mark().wait()
}
