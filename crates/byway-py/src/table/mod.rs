//! The functions that the PyTorch shims call, through the table that `abi` declares.
//!
//! None touches the interpreter. Each pointer is valid for the call, a buffer stays lent until its
//! operation has been finished or its stream has run it, and a null `Failure` means success.

mod abi;
mod arguments;
mod member;
mod parts;

use std::ffi::{CStr, CString, c_char, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use byway::front::{self, Pending};
use byway::{Claimed, ErrorKind, Request};
use byway_base::text::describe_panic;
use byway_sys::cuda::Event;
use pyo3::prelude::*;

use crate::interrupt;
use crate::raw_group::RawGroup;
use crate::waiting::abortably;
use abi::{Call, Failure, Message, Status, Table, Wait};
use arguments::list;
use member::Member;
use parts::{claim_pending, drop_claim, open_claim, receive_claim, start_claim, start_parts};

pub struct Operation {
    // Declared first, since it borrows the member.
    request: Request<'static, ()>,
    member: Arc<Member>,
}

enum Stage {
    Awaited(front::Claim<'static>),
    Open(Claimed<'static>, Vec<usize>),
    Spent,
}

/// Each is awaited, opened and received in turn. Out of turn, a call fails.
pub struct Claim {
    // Declared first, since it borrows the member.
    stage: Stage,
    member: Arc<Member>,
}

type Group = Arc<Member>;

static TABLE: Table = Table {
    layout: size_of::<Table>() << 48
        | size_of::<Call>() << 32
        | size_of::<Message>() << 16
        | size_of::<Wait>(),
    forget,
    subgroup,
    form,
    release,
    abort,
    set_name,
    leave,
    finish_sends,
    choose_timeout,
    now,
    is_interrupted,
    start_collective,
    start_message,
    pending,
    expire,
    finish,
    await_any,
    wake_all,
    enqueue_collective,
    enqueue_messages,
    is_enqueued,
    record_if_taking_turns,
    is_done,
    drop_event,
    check,
    start_parts,
    start_claim,
    claim_pending,
    open_claim,
    receive_claim,
    drop_claim,
};

/// The address of the table.
#[pyfunction]
pub fn table() -> usize {
    (&raw const TABLE).expose_provenance()
}

/// The address of a new group of all the world's ranks, for the table. It is a collective. The world
/// closes when this group and all that come of it have been released.
#[pyfunction]
pub fn lend(py: Python, world: &RawGroup) -> PyResult<usize> {
    let all = world.open(py)?;
    let group = abortably(py, all, || all.duplicate())?.map_err(|error| world.raise(py, error))?;
    Ok(boxed(Member::first(world.session.clone(), group)?).expose_provenance())
}

fn boxed(member: Arc<Member>) -> *mut Arc<Member> {
    Box::into_raw(Box::new(member))
}

/// How long a process group's operations may take, if PyTorch has `asked` for this.
pub fn group_timeout(asked: Duration) -> Duration {
    const PYTORCHS_DEFAULT: Duration = Duration::from_secs(1800);
    front::choose_timeout(asked, PYTORCHS_DEFAULT)
}

/// The same in milliseconds.
extern "C" fn choose_timeout(ms: u64) -> u64 {
    group_timeout(Duration::from_millis(ms)).as_micros().div_ceil(1000) as u64
}

/// In nanoseconds, on a clock that stands still while the process is stopped.
extern "C" fn now() -> u64 {
    front::running_time().as_nanos() as u64
}

/// Whether the main thread waits for a future, and has had Ctrl-C.
extern "C" fn is_interrupted() -> bool {
    interrupt::is_stuck()
}

/// Runs a call that can fail. A panic becomes a failure here, and elsewhere ends the process.
fn attempt(member: &Member, call: impl FnOnce() -> byway::Result<()>) -> *mut Failure {
    let (text, is_timeout) = match catch_unwind(AssertUnwindSafe(call)) {
        Ok(Ok(())) => return null_mut(),
        Ok(Err(error)) => {
            member.note(&error);
            (error.to_string(), error.kind() == ErrorKind::Timeout)
        }
        Err(panic) => (describe_panic(panic), false),
    };
    let text = CString::new(text.replace('\0', "\\0")).unwrap_or_default().into_raw();
    Box::into_raw(Box::new(Failure { text, is_timeout }))
}

unsafe extern "C" fn forget(failure: Box<Failure>) {
    // SAFETY: `attempt` made it.
    drop(unsafe { CString::from_raw(failure.text) });
}

/// Only these ranks of the group call it. The new group's operations time out after `ms`.
unsafe extern "C" fn subgroup(
    member: &Group,
    ranks: *const usize,
    count: usize,
    ms: u64,
    made: &mut *mut Arc<Member>,
) -> *mut Failure {
    // SAFETY: the shim gives a list of this length.
    let ranks = unsafe { list(ranks, count) };
    let subgroup = || member.subgroup(ranks, Duration::from_millis(ms));
    attempt(member, || subgroup().map(|it| *made = boxed(it)))
}

/// Makes a group of the processes that have these handles, within `forming_ms`.
unsafe extern "C" fn form(
    member: &Group,
    handles: *const *const c_char,
    count: usize,
    tag: u64,
    forming_ms: u64,
    ms: u64,
    made: &mut *mut Arc<Member>,
) -> *mut Failure {
    // SAFETY: the shim gives so many strings, which end in zeroes.
    let handles =
        unsafe { list(handles, count).iter().map(|&it| CStr::from_ptr(it).to_string_lossy()) };
    let form =
        || member.form(&Vec::from_iter(handles), tag, [forming_ms, ms].map(Duration::from_millis));
    attempt(member, || form().map(|it| *made = boxed(it)))
}

#[expect(clippy::redundant_allocation, reason = "the shim holds a pointer to its share")]
extern "C" fn release(_: Box<Arc<Member>>) {}

extern "C" fn abort(member: &Group) {
    member.group.abort();
}

/// For `byway status`.
unsafe extern "C" fn set_name(member: &Group, name: *const c_char) {
    // SAFETY: the shim gives a string that ends in a zero.
    member.group.set_name(&unsafe { CStr::from_ptr(name) }.to_string_lossy());
}

/// Says whether this rank leaves the group because something went wrong.
extern "C" fn leave(member: &Group, failed: bool) {
    member.leave(failed);
}

/// For a group that is being destroyed. Of the `wait`, only `go_on` counts.
extern "C" fn finish_sends(member: &Group, wait: &Wait) {
    front::finish_sends(&member.group, || (wait.go_on)(wait.context));
}

/// An operation whose arguments are wrong fails here.
fn start(
    member: &Group,
    started: &mut *mut Operation,
    begin: impl FnOnce(&'static byway::Group) -> Request<'static, ()>,
) -> *mut Failure {
    attempt(member, || {
        // SAFETY: the operation keeps the member, which does not move, for longer than its request.
        let mut request = begin(unsafe { &*std::ptr::from_ref(&member.group) });
        if request.is_settled() {
            request.wait()?;
        }
        *started = Box::into_raw(Box::new(Operation { request, member: member.clone() }));
        Ok(())
    })
}

unsafe extern "C" fn start_collective(
    member: &Group,
    call: &Call,
    started: &mut *mut Operation,
) -> *mut Failure {
    // SAFETY: the shim lends the buffers, which the request need not keep alive.
    start(member, started, |group| unsafe {
        call.with(group.size(), |collective, input, output| match input {
            Some(input) => group.start(collective, input, output).without_buffer(),
            None => group.start_in_place(collective, output).without_buffer(),
        })
    })
}

unsafe extern "C" fn start_message(
    member: &Group,
    message: &Message,
    started: &mut *mut Operation,
) -> *mut Failure {
    let Message { peer, tag, sends, .. } = *message;
    // SAFETY: as for a collective.
    start(member, started, |group| unsafe {
        match sends {
            true => group.isend(message.buffer.raw(), peer as usize, tag),
            false => group.irecv(message.buffer.raw(), usize::try_from(peer).ok(), tag),
        }
        .without_buffer()
    })
}

/// What `await_any` takes, or 0 once the operation has ended. With `poll` it makes some progress.
extern "C" fn pending(operation: &mut Operation, poll: bool) -> u64 {
    let is_open = |&it: &Pending| !front::has_ended(&operation.member.group, it, poll);
    operation.request.pending().filter(is_open).map_or(0, Pending::bits)
}

/// Brings about its end, as having timed out after `ms`.
extern "C" fn expire(operation: &mut Operation, ms: u64) {
    if let Some(pending) = operation.request.pending() {
        pending.expire(&operation.member.group, Duration::from_millis(ms));
    }
}

/// Takes its result. One that has not ended is given up, and has none.
extern "C" fn finish(mut operation: Box<Operation>, status: &mut Status) -> *mut Failure {
    if pending(&mut operation, false) != 0 {
        return null_mut();
    }
    let Operation { request, member } = &mut *operation;
    attempt(member, || request.wait().map(|it| *status = Status { peer: it.peer, len: it.len }))
}

unsafe extern "C" fn await_any(member: &Group, wait: &Wait) {
    // SAFETY: the shim lists what `pending` gave it, and its bell outlives the call.
    let (operations, bell) = unsafe { (list(wait.operations, wait.count), wait.bell.as_ref()) };
    let mut has_rung = bell.map(|bell| || bell.load(SeqCst));
    let _ = front::await_any(
        &member.group,
        &operations.iter().copied().map(Pending::from_bits).collect::<Vec<_>>(),
        Duration::from_micros(wait.microseconds),
        || (wait.go_on)(wait.context) && !(member.is_rpc() && interrupt::is_stuck()),
        has_rung.as_mut().map(|it| it as _),
    );
}

extern "C" fn wake_all(member: &Group) {
    front::wake_all(&member.group);
}

unsafe extern "C" fn enqueue_collective(
    member: &Group,
    stream: *mut c_void,
    call: &Call,
) -> *mut Failure {
    // SAFETY: the shim keeps the buffers until the stream, which is PyTorch's, has run it.
    let enqueue = || unsafe {
        let on = member.group.on_stream(stream as usize);
        call.with(member.group.size(), |collective, input, output| match input {
            Some(input) => on.run(collective, input, output),
            None => on.run_in_place(collective, output),
        })
    };
    member.enqueue(|| attempt(member, enqueue))
}

unsafe extern "C" fn enqueue_messages(
    member: &Group,
    stream: *mut c_void,
    messages: *const Message,
    count: usize,
) -> *mut Failure {
    // SAFETY: as for a collective.
    let enqueue = || unsafe {
        let mut batch = member.group.on_stream(stream as usize).batch();
        for Message { buffer, peer, tag, sends } in list(messages, count) {
            batch = match sends {
                true => batch.send(buffer.raw(), *peer as usize, *tag),
                false => batch.recv(buffer.raw(), *peer as usize, *tag),
            };
        }
        batch.run()
    };
    member.enqueue(|| attempt(member, enqueue))
}

/// Whether a stream has a collective of the group's yet to finish, or with `or_messages` anything.
extern "C" fn is_enqueued(member: &Group, or_messages: bool) -> bool {
    front::is_enqueued(&member.group, or_messages)
}

/// Null where the rank has its GPU to itself.
unsafe extern "C" fn record_if_taking_turns(member: &Group, stream: *mut c_void) -> *mut Event {
    // SAFETY: the shim has just enqueued on it.
    let event = unsafe { front::record_if_taking_turns(&member.group, stream as usize) };
    event.map_or(null_mut(), |it| Box::into_raw(it.into()))
}

/// A context that has failed will do no more.
extern "C" fn is_done(event: &Event) -> bool {
    event.is_done() != Ok(false)
}

extern "C" fn drop_event(_: Box<Event>) {}

extern "C" fn check(member: &Group) -> *mut Failure {
    attempt(member, || member.group.check())
}
