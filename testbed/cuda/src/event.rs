//! Events.

use std::collections::BTreeMap;
use std::ffi::c_uint;
use std::sync::Mutex;

use crate::abi::*;
use crate::context::{self, Context};
use crate::counters::Counter;
use crate::queue::Mark;
use crate::{lock, stream};

const FIRST_HANDLE: Handle = 0xe << 40;

static EVENTS: Mutex<BTreeMap<Handle, Event>> = Mutex::new(BTreeMap::new());
static IDS: Counter = Counter::new();

#[derive(Clone)]
struct Event {
    context_id: u64,
    /// `None` until it is recorded, which counts as done.
    mark: Option<Mark>,
}

pub fn live() -> usize {
    lock(&EVENTS).len()
}

fn find(event: Handle) -> Result<Event> {
    lock(&EVENTS).get(&event).cloned().ok_or(INVALID_HANDLE)
}

pub fn create(event: Out<Handle>, flags: c_uint) -> Result {
    let context_id = context::current()?.id;
    ensure(flags < 4, NOT_SUPPORTED)?;
    let handle = FIRST_HANDLE + IDS.add() as usize;
    event.set(handle)?;
    lock(&EVENTS).insert(handle, Event { context_id, mark: None });
    Ok(())
}

pub fn destroy(event: Handle) -> Result {
    lock(&EVENTS).remove(&event).map(drop).ok_or(INVALID_HANDLE)
}

pub fn destroy_all(context: &Context) {
    lock(&EVENTS).retain(|_, event| event.context_id != context.id);
}

pub fn record(event: Handle, stream: Handle) -> Result {
    let queue = stream::for_work(stream)?;
    ensure(find(event)?.context_id == queue.context.id, INVALID_HANDLE)?;
    let mark = stream::submit(&queue, Box::new(|| Ok(())))?;
    lock(&EVENTS).get_mut(&event).ok_or(INVALID_HANDLE)?.mark = Some(mark);
    Ok(())
}

pub fn query(event: Handle) -> Result {
    find(event)?.mark.map_or(Ok(()), |mark| mark.query())
}

pub fn synchronize(event: Handle) -> Result {
    find(event)?.mark.map_or(Ok(()), |mark| mark.wait())
}
