//! The kernels in `step.cu` and `heap.cu`, and their parameters. `scripts/build-kernels` compiles them.

mod arithmetic;
mod batch;
mod heap;
pub(crate) mod heap_layout;
mod launch_lock;
pub(crate) mod mesh;
mod step;

use std::ffi::CStr;
use std::sync::Mutex;

use byway_sys::cuda::{self, Context, Function, MemoryOp, Stream};

pub(crate) use arithmetic::Arithmetic;
pub(crate) use batch::{Batch, Channel, MESSAGES, MOST_SLOTS};
pub(crate) use heap::{HeapKernel, HeapOp, HeapOpKind};
pub(crate) use step::{Check, Operand, SNAPSHOT_LEN, Step};

use byway_base::thread::Locked;
use launch_lock::LaunchLock;

/// The most ranks whose buffers a step can look up.
pub(crate) const MEMBERS: usize = byway_proto::stream::MESH_RANKS;
/// The most allocations of each such rank that a step can look up.
pub(crate) const EXPORTS: usize = 256;
/// What a stream writes to a mark before it waits. The host clears the upper half, and so can tell
/// one long wait from many short ones.
pub(crate) const fn fresh_mark(kind: u32) -> u64 {
    1 << 32 | kind as u64
}

/// Where a kernel that spins and the host meet: the rank's abort flag, the one that all share, and its marks.
#[derive(Clone, Copy, zerocopy::FromZeros)]
#[repr(C)]
pub(crate) struct Watch {
    pub abort_flags: [u64; 2],
    pub marks: u64,
}

const THREADS: u32 = 512;
const PTX: &str = concat!(include_str!("step.ptx"), "\0");
const BATCH: usize = 0;
const LOW_LATENCY: usize = 1;
const SIMPLE: usize = 2;
/// The first of three, by [kind](Arithmetic::kind).
const SHORT_SUM: usize = 3;
const COPY: usize = 6;
/// After those come the steps that reduce, by [kind](Arithmetic::kind).
const NAMES: [&CStr; 17] = [
    c"byway_batch",
    c"byway_low_latency",
    c"byway_simple",
    c"byway_short_sum_f32",
    c"byway_short_sum_bf16",
    c"byway_short_sum_f16",
    c"byway_copy",
    c"byway_f32",
    c"byway_bf16",
    c"byway_f16",
    c"byway_f64",
    c"byway_e4m3",
    c"byway_e5m2",
    c"byway_int8",
    c"byway_int16",
    c"byway_int32",
    c"byway_int64",
];

/// Every kernel, loaded in one context.
#[derive(Clone, Copy)]
pub(crate) struct Kernels {
    functions: [Function; NAMES.len()],
    launch_lock: LaunchLock,
}

impl Kernels {
    /// The first call for a context waits for every stream.
    pub(crate) fn load(context: &'static Context) -> cuda::Result<Self> {
        static LOADED: Mutex<Vec<(&'static Context, Kernels)>> = Mutex::new(Vec::new());
        let mut loaded = LOADED.locked();
        if let Some((_, kernels)) = loaded.iter().find(|(known, _)| *known == context) {
            return Ok(*kernels);
        }
        let ptx = CStr::from_bytes_with_nul(PTX.as_bytes()).expect("PTX is text");
        let module = context.module(ptx)?;
        let functions = NAMES.iter().map(|name| module.function(name));
        let functions = functions.collect::<cuda::Result<Vec<_>>>()?;
        let kernels = Self {
            functions: functions.try_into().expect("there is one for each name"),
            launch_lock: LaunchLock::of(context),
        };
        loaded.push((context, kernels));
        Ok(kernels)
    }

    /// `None` copies.
    fn for_step(&self, arithmetic: Option<Arithmetic>) -> Function {
        self.functions[COPY + arithmetic.map_or(0, |it| 1 + usize::from(it.kind()))]
    }
}

/// Puts work on a stream, with each run of memory operations in one call.
///
/// Whoever makes one vouches for every address that it is given, so its methods are safe.
pub(crate) struct Enqueuer<'a> {
    stream: &'a Stream,
    kernels: &'a Kernels,
    operations: Vec<MemoryOp>,
    /// The stream has been given some of the work.
    has_begun: bool,
}

impl<'a> Enqueuer<'a> {
    /// # Safety
    /// The kernels are of the stream's context. Each address given to the result is one that this
    /// context can use, until the stream has passed it or for as long as a graph can replay it.
    pub(crate) unsafe fn new(stream: &'a Stream, kernels: &'a Kernels) -> Self {
        let operations = Vec::with_capacity(32);
        Self { stream, kernels, operations, has_begun: false }
    }

    fn give<T>(&mut self, call: impl FnOnce(&Stream, &mut [MemoryOp]) -> T) -> T {
        let call = || call(self.stream, &mut self.operations);
        match std::mem::replace(&mut self.has_begun, true) {
            true => call(),
            false => self.kernels.launch_lock.with(call),
        }
    }

    pub(crate) fn operate(&mut self, operation: MemoryOp) {
        self.operations.push(operation);
    }

    /// Gives the stream the memory operations that are still here.
    pub(crate) fn flush(&mut self) -> cuda::Result<()> {
        if self.operations.is_empty() {
            return Ok(());
        }
        // SAFETY: see `new`.
        let result = self.give(|stream, operations| unsafe { stream.operate(operations) });
        self.operations.clear();
        result
    }

    /// A copy by the GPU's copy engine, which no abort flag can stop.
    pub(crate) fn copy(&mut self, to: u64, from: u64, len: usize) -> cuda::Result<()> {
        self.flush()?;
        // SAFETY: see `new`.
        self.give(|stream, _| unsafe { stream.copy(to, from, len) })
    }

    /// `parameter` is what the kernel takes.
    fn launch<T>(&mut self, kernel: Function, blocks: usize, parameter: &T) -> cuda::Result<()> {
        self.flush()?;
        // SAFETY: see `new`. This module pairs each kernel with its parameter's type.
        self.give(|stream, _| unsafe { stream.launch(kernel, [blocks as u32, THREADS], parameter) })
    }
}
