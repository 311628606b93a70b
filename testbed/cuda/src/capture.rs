//! Stream capture, and the calls that it forbids.
//!
//! Work is kept in the order of its capture, whatever stream it was on. That is one of the orders in
//! which the real driver may run the graph.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::c_uint;
use std::sync::Mutex;
use std::thread::{self, ThreadId};

use crate::abi::*;
use crate::context::Context;
use crate::counters::Counter;
use crate::queue::Work;
use crate::stream::{self, Role, Stream};
use crate::{graph, lock};

const GLOBAL: c_uint = 0;
const RELAXED: c_uint = 2;

/// The calls that a capture forbids to threads that are not in relaxed mode.
const UNSAFE_CALLS: &[&str] = &[
    "cuMemAlloc_v2",
    "cuMemAllocAsync",
    "cuMemAllocManaged",
    "cuMemFree_v2",
    "cuMemHostAlloc",
    "cuMemFreeHost",
    "cuMemHostRegister_v2",
    "cuMemHostUnregister",
    "cuIpcOpenMemHandle_v2",
    "cuIpcCloseMemHandle",
    "cuModuleLoadData",
    "cuModuleUnload",
    "cuStreamQuery",
    "cuStreamSynchronize",
    "cuEventQuery",
    "cuEventSynchronize",
];

static CAPTURES: Mutex<Vec<Capture>> = Mutex::new(Vec::new());
static IDS: Counter = Counter::new();

thread_local! {
    static MODE: Cell<c_uint> = const { Cell::new(GLOBAL) };
}

/// For each stream of a capture, how many of its nodes lie before some point.
type Clock = BTreeMap<Handle, usize>;

struct Capture {
    id: u64,
    mode: c_uint,
    thread: ThreadId,
    origin: Handle,
    /// The streams that take part, each with the point that it has reached.
    members: BTreeMap<Handle, (Stream, Clock)>,
    nodes: Vec<Work>,
    invalidated: bool,
}

/// What an event stands for when it is recorded during a capture.
#[derive(Clone)]
pub struct Point {
    capture: u64,
    clock: Clock,
}

impl Capture {
    fn has(&self, stream: &Stream) -> bool {
        self.members.contains_key(&stream.handle)
    }

    fn streams(&self) -> impl Iterator<Item = &Stream> {
        self.members.values().map(|(stream, _)| stream)
    }

    /// Whether `stream` is the legacy stream and would wait for one of this capture.
    fn is_implied_by(&self, stream: &Stream) -> bool {
        let tied = |own: &Stream| own.role.is_blocking() && own.context().id == stream.context().id;
        stream.role == Role::Legacy && self.streams().any(tied)
    }

    fn clock(&mut self, stream: &Stream) -> Result<&mut Clock> {
        ensure(!self.invalidated, CAPTURE_INVALIDATED)?;
        let joining = || (stream.clone(), Clock::new());
        Ok(&mut self.members.entry(stream.handle).or_insert_with(joining).1)
    }

    fn is_joined(&self) -> bool {
        let last = &self.members[&self.origin].1;
        self.members.iter().all(|(handle, (_, clock))| last.get(handle) == clock.get(handle))
    }
}

/// Invalidates the captures that are `affected`, and fails with `code` if there are any.
fn forbid(code: Code, affected: impl Fn(&Capture) -> bool) -> Result {
    let mut result = Ok(());
    for capture in lock(&CAPTURES).iter_mut().filter(|capture| affected(capture)) {
        (capture.invalidated, result) = (true, Err(code));
    }
    result
}

/// Comes before every call.
pub fn admit(symbol: &str) -> Result {
    let mode = MODE.get();
    if mode == RELAXED || lock(&CAPTURES).is_empty() || !UNSAFE_CALLS.contains(&symbol) {
        return Ok(());
    }
    let caller = thread::current().id();
    forbid(CAPTURE_UNSUPPORTED, |capture| match capture.thread == caller {
        true => capture.mode != RELAXED,
        false => capture.mode == GLOBAL && mode == GLOBAL,
    })
}

/// For a call that cannot be captured on `stream`.
pub fn forbid_on(stream: &Stream) -> Result {
    forbid(CAPTURE_IMPLICIT, |capture| capture.is_implied_by(stream))?;
    forbid(CAPTURE_UNSUPPORTED, |capture| capture.has(stream))
}

/// For a call that waits for every stream of `context`.
pub fn forbid_in(context: &Context) -> Result {
    forbid(CAPTURE_UNSUPPORTED, |capture| capture.streams().any(|s| s.context().id == context.id))
}

/// The error of asking whether `point` has been reached.
pub fn forbid_asking(point: &Point) -> Result {
    forbid(CAPTURED_EVENT, |capture| capture.id == point.capture).and(Err(CAPTURED_EVENT))
}

/// For making `stream` wait on work that was not captured.
pub fn forbid_outside_dependency(stream: &Stream) -> Result {
    forbid(CAPTURE_ISOLATION, |capture| capture.has(stream))
}

/// Runs `action` on the capture that `stream` is part of, if any.
fn with<T>(stream: &Stream, action: impl FnOnce(&mut Capture) -> Result<T>) -> Result<Option<T>> {
    forbid(CAPTURE_IMPLICIT, |capture| capture.is_implied_by(stream))?;
    lock(&CAPTURES).iter_mut().find(|capture| capture.has(stream)).map(action).transpose()
}

/// Adds a node, and tells whether `stream` is capturing.
pub fn add(stream: &Stream, work: &Work) -> Result<bool> {
    let added = with(stream, |capture| {
        *capture.clock(stream)?.entry(stream.handle).or_default() += 1;
        capture.nodes.push(work.clone());
        Ok(())
    });
    Ok(added?.is_some())
}

/// Where `stream` is in its capture, if it is capturing.
pub fn point(stream: &Stream) -> Result<Option<Point>> {
    with(stream, |capture| Ok(Point { capture: capture.id, clock: capture.clock(stream)?.clone() }))
}

/// Puts `stream` behind `point`, which draws it into that capture.
pub fn follow(stream: &Stream, point: &Point) -> Result {
    forbid(CAPTURE_MERGE, |capture| capture.has(stream) && capture.id != point.capture)?;
    forbid(CAPTURE_IMPLICIT, |capture| stream.role == Role::Legacy && capture.id == point.capture)?;
    let mut captures = lock(&CAPTURES);
    let capture = captures.iter_mut().find(|capture| capture.id == point.capture);
    let clock = capture.ok_or(INVALID_VALUE)?.clock(stream)?;
    for (&handle, &nodes) in &point.clock {
        let known = clock.entry(handle).or_default();
        *known = nodes.max(*known);
    }
    Ok(())
}

pub fn begin(stream: Handle, mode: c_uint) -> Result {
    let stream = stream::for_work(stream)?;
    ensure(mode <= RELAXED, INVALID_VALUE)?;
    ensure(stream.role != Role::Legacy, CAPTURE_UNSUPPORTED)?;
    let mut captures = lock(&CAPTURES);
    ensure(!captures.iter().any(|capture| capture.has(&stream)), ILLEGAL_STATE)?;
    captures.push(Capture {
        id: IDS.add(),
        mode,
        thread: thread::current().id(),
        origin: stream.handle,
        members: [(stream.handle, (stream, Clock::new()))].into(),
        nodes: Vec::new(),
        invalidated: false,
    });
    Ok(())
}

pub fn end(stream: Handle, out: Out<Handle>) -> Result {
    let stream = stream::for_work(stream)?;
    out.set(0)?;
    let mut captures = lock(&CAPTURES);
    let at = captures.iter().position(|capture| capture.has(&stream)).ok_or(ILLEGAL_STATE)?;
    ensure(captures[at].origin == stream.handle, CAPTURE_UNMATCHED)?;
    let capture = captures.remove(at);
    let own = capture.mode == RELAXED || capture.thread == thread::current().id();
    ensure(own, CAPTURE_WRONG_THREAD)?;
    ensure(!capture.invalidated, CAPTURE_INVALIDATED)?;
    ensure(capture.is_joined(), CAPTURE_UNJOINED)?;
    out.set(graph::add(capture.nodes))
}

/// The graph and its dependencies cannot be asked for.
pub fn info(
    stream: Handle,
    status: Out<c_uint>,
    id: Out<u64>,
    graph: Out<Handle>,
    dependencies: Out<usize>,
    count: Out<usize>,
) -> Result {
    let stream = stream::find(stream)?;
    ensure(graph.is_null() && dependencies.is_null() && count.is_null(), NOT_SUPPORTED)?;
    let captures = lock(&CAPTURES);
    ensure(!captures.iter().any(|capture| capture.is_implied_by(&stream)), CAPTURE_IMPLICIT)?;
    let Some(capture) = captures.iter().find(|capture| capture.has(&stream)) else {
        return status.set(0);
    };
    status.set(if capture.invalidated { 2 } else { 1 })?;
    if id.is_null() { Ok(()) } else { id.set(capture.id) }
}

pub fn exchange_mode(mode: Out<c_uint>) -> Result {
    let wanted = mode.get()?;
    ensure(wanted <= RELAXED, INVALID_VALUE)?;
    mode.set(MODE.replace(wanted))
}
