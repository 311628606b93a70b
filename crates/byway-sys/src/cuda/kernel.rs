//! Kernels, and the waits and writes that a stream makes without one.

use std::ffi::{CStr, c_uint, c_void};
use std::ptr::null_mut;

use super::abi::*;
use super::context::Context;
use super::error::Result;
use super::stream::Stream;

/// The most operations that the driver takes in one call.
const LONGEST_BATCH: usize = 255;

/// Compiled code. It is never unloaded, since that waits for every stream.
#[derive(Debug)]
pub struct Module {
    context: &'static Context,
    handle: CUmodule,
}

/// A kernel that is ready to launch.
#[derive(Clone, Copy, Debug)]
pub struct Function(CUfunction);

impl Context {
    /// Compiles and loads PTX. It waits for every stream.
    pub fn module(&'static self, ptx: &CStr) -> Result<Module> {
        let mut handle = CUmodule::default();
        // SAFETY: `handle` is valid for the write, and the text ends in a null.
        self.enter(|cuda| unsafe { cuda.cuModuleLoadData(&mut handle, ptx.as_ptr().cast()) })?;
        Ok(Module { context: self, handle })
    }
}

impl Module {
    /// Finds and loads a kernel. Later kernels may wait for every stream.
    pub fn function(&self, name: &CStr) -> Result<Function> {
        let mut handle = CUfunction::default();
        // SAFETY: `handle` is valid for the write, the module is loaded, and the name ends in a null.
        self.context.enter(|cuda| unsafe {
            cuda.cuModuleGetFunction(&mut handle, self.handle, name.as_ptr())
        })?;
        Ok(Function(handle))
    }
}

/// Something that a stream does to a word of GPU or pinned memory.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct MemoryOp(CUstreamBatchMemOpParams);

impl MemoryOp {
    fn new(operation: c_uint, address: u64, value64: u64, flags: c_uint) -> Self {
        Self(CUstreamBatchMemOpParams { operation, address, value64, flags, alias: 0, spare: 0 })
    }

    /// Waits until a signed 64-bit word is at least `value`.
    pub fn wait_for(address: u64, value: u64) -> Self {
        Self::new(CU_STREAM_MEM_OP_WAIT_VALUE_64, address, value, CU_STREAM_WAIT_VALUE_GEQ)
    }

    /// Writes 64 bits, once all that the stream has written before can be seen.
    pub fn write(address: u64, value: u64) -> Self {
        Self::new(CU_STREAM_MEM_OP_WRITE_VALUE_64, address, value, 0)
    }

    /// Like [`write`](Self::write), of 32 bits.
    pub fn write_half(address: u64, value: u32) -> Self {
        Self::new(CU_STREAM_MEM_OP_WRITE_VALUE_32, address, value.into(), 0)
    }
}

impl Stream {
    /// Enqueues a kernel that has one parameter.
    ///
    /// # Safety
    /// The kernel is of this stream's context and takes a `T`, and all that it touches stays valid
    /// until it has run.
    pub unsafe fn launch<T>(
        &self,
        function: Function,
        [blocks, threads]: [u32; 2],
        parameter: &T,
    ) -> Result<()> {
        let mut parameters = [std::ptr::from_ref(parameter).cast_mut().cast::<c_void>()];
        let (list, stream) = (parameters.as_mut_ptr(), self.handle);
        // SAFETY: the driver only reads the parameter, during the call. The caller vouches for the rest.
        self.context.enter(|cuda| unsafe {
            cuda.cuLaunchKernel(
                function.0,
                blocks,
                1,
                1,
                threads,
                1,
                1,
                0,
                stream,
                list,
                null_mut(),
            )
        })
    }

    /// Enqueues operations, to be done in order.
    ///
    /// # Safety
    /// Each word is aligned, and is the caller's to use until the stream has passed it.
    pub unsafe fn operate(&self, operations: &mut [MemoryOp]) -> Result<()> {
        operations.chunks_mut(LONGEST_BATCH).try_for_each(|batch| {
            let (count, list) = (batch.len() as c_uint, batch.as_mut_ptr().cast());
            // SAFETY: the list is as long as stated, and the caller vouches for the words.
            self.context
                .enter(|cuda| unsafe { cuda.cuStreamBatchMemOp_v2(self.handle, count, list, 0) })
        })
    }
}
