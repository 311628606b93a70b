//! Events.

use std::collections::BTreeMap;
use std::ffi::c_uint;
use std::sync::{Arc, Mutex};

use crate::abi::*;
use crate::capture::{self, Point};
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
    record: Record,
}

#[derive(Clone)]
enum Record {
    /// It counts as done.
    Never,
    Enqueued(Mark),
    Captured(Point),
}

pub fn live() -> usize {
    lock(&EVENTS).len()
}

fn find(event: Handle) -> Result<Event> {
    lock(&EVENTS).get(&event).cloned().ok_or(INVALID_HANDLE)
}

pub fn create(event: Out<Handle>, flags: c_uint) -> Result {
    crate::gate::REGISTERING.pass();
    let context_id = context::current()?.id;
    ensure(flags < 4, NOT_SUPPORTED)?;
    let handle = FIRST_HANDLE + IDS.add() as usize;
    event.set(handle)?;
    lock(&EVENTS).insert(handle, Event { context_id, record: Record::Never });
    Ok(())
}

pub fn destroy(event: Handle) -> Result {
    crate::gate::REGISTERING.pass();
    lock(&EVENTS).remove(&event).map(drop).ok_or(INVALID_HANDLE)
}

pub fn destroy_all(context: &Context) {
    lock(&EVENTS).retain(|_, event| event.context_id != context.id);
}

pub fn record(event: Handle, stream: Handle) -> Result {
    let stream = stream::for_work(stream)?;
    ensure(find(event)?.context_id == stream.context().id, INVALID_HANDLE)?;
    let record = match capture::point(&stream)? {
        Some(point) => Record::Captured(point),
        None => Record::Enqueued(stream.enqueue(Arc::new(|| Ok(())))?),
    };
    lock(&EVENTS).get_mut(&event).ok_or(INVALID_HANDLE)?.record = record;
    Ok(())
}

fn ask(event: Handle, question: fn(&Mark) -> Result) -> Result {
    match find(event)?.record {
        Record::Never => Ok(()),
        Record::Enqueued(mark) => question(&mark),
        Record::Captured(point) => capture::forbid_asking(&point),
    }
}

pub fn query(event: Handle) -> Result {
    ask(event, Mark::query)
}

pub fn synchronize(event: Handle) -> Result {
    ask(event, Mark::wait)
}

/// The stream waits for the event's latest record, which may be in another context.
pub fn make_stream_wait(stream: Handle, event: Handle, flags: c_uint) -> Result {
    let stream = stream::for_work(stream)?;
    ensure(flags == 0, NOT_SUPPORTED)?;
    match find(event)?.record {
        Record::Never => Ok(()),
        Record::Enqueued(mark) => {
            capture::forbid_outside_dependency(&stream)?;
            stream.submit(Arc::new(move || mark.wait()))
        }
        Record::Captured(point) => capture::follow(&stream, &point),
    }
}
