//! The kernel in `heap.cu`, and its parameter.

use std::ffi::CStr;
use std::sync::Mutex;

use byway_sys::cuda::{self, Context, Function, Stream};

use super::heap_layout::State;
use byway_base::thread::Locked;

const PTX: &str = concat!(include_str!("heap.ptx"), "\0");
/// The bytes that a block moves at a time.
const PIECE: u64 = 64 << 10;
const MOST_BLOCKS: u64 = 8;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(u32)]
pub(crate) enum HeapOpKind {
    MoveOut,
    MoveIn,
    PutWord,
    Atomic,
    Wait,
    #[default]
    Quiet,
}

/// `heap.cu` describes the fields.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct HeapOp {
    pub kind: HeapOpKind,
    pub how: u32,
    pub width: u32,
    pub rank: u32,
    pub remote: u64,
    pub local: u64,
    pub count: u64,
    pub value: u64,
    pub expected: u64,
}

#[derive(Clone, Copy)]
pub(crate) struct HeapKernel(Function);

impl HeapKernel {
    /// The first call for a context waits for every stream.
    pub(crate) fn load(context: &'static Context) -> cuda::Result<Self> {
        static LOADED: Mutex<Vec<(&'static Context, HeapKernel)>> = Mutex::new(Vec::new());
        let mut loaded = LOADED.locked();
        if let Some((_, kernel)) = loaded.iter().find(|(known, _)| *known == context) {
            return Ok(*kernel);
        }
        let ptx = CStr::from_bytes_with_nul(PTX.as_bytes()).expect("PTX is text");
        let kernel = Self(context.module(ptx)?.function(c"byway_heap_op")?);
        loaded.push((context, kernel));
        Ok(kernel)
    }

    /// # Safety
    /// The kernel and the heap are of the stream's context. The heap and the operation's local bytes stay
    /// valid until it has run.
    pub(crate) unsafe fn launch(
        self,
        stream: &Stream,
        state: State,
        operation: HeapOp,
    ) -> cuda::Result<()> {
        #[repr(C)]
        struct Parameter(State, HeapOp);

        let shape = match operation.kind {
            HeapOpKind::MoveOut | HeapOpKind::MoveIn => {
                [operation.count.div_ceil(PIECE).clamp(1, MOST_BLOCKS) as u32, super::THREADS]
            }
            _ => [1, 1],
        };
        // SAFETY: this is the kernel's parameter, and the caller vouches for the rest.
        unsafe { stream.launch(self.0, shape, &Parameter(state, operation)) }
    }
}
