//! What the PyTorch shims and this library share. `scripts/build-header` makes `table.h` from this file.

#![expect(dead_code, reason = "only the shim makes the enums' values")]

use std::ffi::{c_char, c_void};
use std::sync::atomic::AtomicBool;

use super::{Claim, Event, Group, Operation};

#[derive(Clone, Copy)]
#[repr(u8)]
pub enum Element {
    Opaque,
    Bool,
    U8,
    I8,
    U16,
    I16,
    U32,
    I32,
    U64,
    I64,
    F16,
    Bf16,
    F32,
    F64,
}

#[repr(u8)]
pub enum Reduction {
    Sum,
    Average,
    Product,
    Min,
    Max,
    And,
    Or,
    Xor,
    ScaledSum,
}

#[repr(u8)]
pub enum Kind {
    Barrier,
    Broadcast,
    Reduce,
    AllReduce,
    AllGather,
    ReduceScatter,
    Gather,
    Scatter,
    AllToAll,
}

#[repr(C)]
pub struct Buffer {
    pub address: *mut c_void,
    pub len: usize,
    pub element: Element,
    pub on_gpu: bool,
}

#[repr(C)]
pub struct Call {
    pub kind: Kind,
    pub reduction: Reduction,
    /// Then only the output counts.
    pub in_place: bool,
    pub factor: f64,
    pub root: usize,
    pub input: Buffer,
    pub output: Buffer,
    /// Null, or the bytes of each rank's block. In an all-to-all they are the input's, and `incoming`
    /// the output's.
    pub lens: *const usize,
    pub incoming: *const usize,
}

#[repr(C)]
pub struct Message {
    pub buffer: Buffer,
    /// Negative for any.
    pub peer: i64,
    pub tag: u64,
    pub sends: bool,
}

#[repr(C)]
pub struct Status {
    pub peer: usize,
    pub len: usize,
}

#[repr(C)]
pub struct Failure {
    pub text: *mut c_char,
    pub is_timeout: bool,
}

#[repr(C)]
pub struct Wait {
    pub operations: *const u64,
    pub count: usize,
    pub microseconds: u64,
    /// Asked now and then.
    pub go_on: extern "C" fn(*mut c_void) -> bool,
    pub context: *mut c_void,
    /// Null, or what ends the wait if it is set before a `wake_all`.
    pub bell: *const AtomicBool,
}

#[repr(C)]
pub struct Envelope {
    pub peer: usize,
    pub tag: u64,
    pub header: *const c_char,
    pub header_len: usize,
    /// The bytes of each part of a claimed message.
    pub lens: *const usize,
    pub count: usize,
}

/// The functions of `mod.rs` and `parts.rs`, which say what each does.
#[repr(C)]
pub struct Table {
    /// The sizes of the types, by which a shim that was built for another version is found out.
    pub layout: usize,
    pub forget: unsafe extern "C" fn(failure: Box<Failure>),
    pub subgroup: unsafe extern "C" fn(
        group: &Group,
        ranks: *const usize,
        count: usize,
        ms: u64,
        made: &mut *mut Group,
    ) -> *mut Failure,
    pub form: unsafe extern "C" fn(
        group: &Group,
        handles: *const *const c_char,
        count: usize,
        tag: u64,
        forming_ms: u64,
        ms: u64,
        made: &mut *mut Group,
    ) -> *mut Failure,
    pub release: unsafe extern "C" fn(group: Box<Group>),
    pub abort: unsafe extern "C" fn(group: &Group),
    pub set_name: unsafe extern "C" fn(group: &Group, name: *const c_char),
    pub leave: unsafe extern "C" fn(group: &Group, failed: bool),
    pub finish_sends: unsafe extern "C" fn(group: &Group, wait: &Wait),
    pub choose_timeout: unsafe extern "C" fn(ms: u64) -> u64,
    pub now: unsafe extern "C" fn() -> u64,
    pub is_interrupted: unsafe extern "C" fn() -> bool,
    pub start_collective: unsafe extern "C" fn(
        group: &Group,
        call: &Call,
        started: &mut *mut Operation,
    ) -> *mut Failure,
    pub start_message: unsafe extern "C" fn(
        group: &Group,
        message: &Message,
        started: &mut *mut Operation,
    ) -> *mut Failure,
    pub pending: unsafe extern "C" fn(operation: &mut Operation, poll: bool) -> u64,
    pub expire: unsafe extern "C" fn(operation: &mut Operation, ms: u64),
    pub finish:
        unsafe extern "C" fn(operation: Box<Operation>, status: &mut Status) -> *mut Failure,
    pub await_any: unsafe extern "C" fn(group: &Group, wait: &Wait),
    pub wake_all: unsafe extern "C" fn(group: &Group),
    pub enqueue_collective:
        unsafe extern "C" fn(group: &Group, stream: *mut c_void, call: &Call) -> *mut Failure,
    pub enqueue_messages: unsafe extern "C" fn(
        group: &Group,
        stream: *mut c_void,
        messages: *const Message,
        count: usize,
    ) -> *mut Failure,
    pub is_enqueued: unsafe extern "C" fn(group: &Group, or_messages: bool) -> bool,
    pub record_if_taking_turns:
        unsafe extern "C" fn(group: &Group, stream: *mut c_void) -> *mut Event,
    pub is_done: unsafe extern "C" fn(event: &Event) -> bool,
    pub drop_event: unsafe extern "C" fn(event: Box<Event>),
    pub check: unsafe extern "C" fn(group: &Group) -> *mut Failure,
    pub start_parts: unsafe extern "C" fn(
        group: &Group,
        envelope: &Envelope,
        parts: *const Buffer,
        started: &mut *mut Operation,
    ) -> *mut Failure,
    pub start_claim:
        unsafe extern "C" fn(group: &Group, wary: bool, made: &mut *mut Claim) -> *mut Failure,
    pub claim_pending: unsafe extern "C" fn(claim: &mut Claim) -> u64,
    pub open_claim:
        unsafe extern "C" fn(claim: &mut Claim, envelope: &mut Envelope) -> *mut Failure,
    pub receive_claim: unsafe extern "C" fn(
        claim: &mut Claim,
        parts: *const Buffer,
        started: &mut *mut Operation,
    ) -> *mut Failure,
    pub drop_claim: unsafe extern "C" fn(claim: Box<Claim>),
}
