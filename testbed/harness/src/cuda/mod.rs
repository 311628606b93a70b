//! What an application does with CUDA around byway, on the real driver or the stand-in.
//!
//! Everything works in the calling thread's context, so a thread begins with [`enter`]. A call that
//! the driver refuses panics, unless it returns the `CUresult`.

mod calls;

use std::sync::atomic::{AtomicU32, Ordering};

use calls::*;

const AFFINE: &str = concat!(include_str!("affine.ptx"), "\0");
const NOT_READY: i32 = 600;

/// Makes the primary context of a GPU current, and keeps it for the life of the process.
#[track_caller]
pub fn enter(ordinal: usize) {
    check(cuInit(0));
    check(cuCtxSetCurrent(output(|context| cuDevicePrimaryCtxRetain(context, ordinal as i32))));
}

/// As `cudaDeviceSynchronize`.
#[track_caller]
pub fn synchronize() {
    check(cuCtxSynchronize());
}

/// As `cudaMalloc`.
#[track_caller]
pub fn alloc(len: usize) -> u64 {
    output(|address| cuMemAlloc_v2(address, len))
}

/// As `cudaFree`, which waits for every stream.
#[track_caller]
pub fn free(address: u64) {
    check(cuMemFree_v2(address));
}

/// As `cudaHostAlloc`.
#[track_caller]
pub fn alloc_host(len: usize) -> u64 {
    output(|start| cuMemHostAlloc(start, len, 0))
}

/// As `cudaFreeHost`, which waits for every stream.
///
/// # Safety
/// The host does not use the memory again.
#[track_caller]
pub unsafe fn free_host(start: u64) {
    check(cuMemFreeHost(start));
}

/// A stream, destroyed on drop.
#[derive(Debug)]
pub struct Stream(usize);

impl Stream {
    /// The null, legacy and per-thread default streams.
    pub const DEFAULTS: [Self; 3] = [Self(0), Self(1), Self(2)];

    /// A stream that does not wait for the legacy stream.
    #[track_caller]
    pub fn non_blocking() -> Self {
        Self(output(|stream| cuStreamCreate(stream, 1)))
    }

    /// A stream as `cudaStreamCreate` makes it.
    #[track_caller]
    pub fn blocking() -> Self {
        Self(output(|stream| cuStreamCreate(stream, 0)))
    }

    /// The `CUstream`.
    pub fn handle(&self) -> usize {
        self.0
    }

    /// Waits for the stream's work.
    #[track_caller]
    pub fn synchronize(&self) {
        check(self.try_synchronize());
    }

    /// The same, giving the `CUresult`.
    pub fn try_synchronize(&self) -> i32 {
        cuStreamSynchronize(self.0)
    }

    /// Whether the stream has finished its work.
    #[track_caller]
    pub fn is_idle(&self) -> bool {
        let code = cuStreamQuery(self.0);
        check(if code == NOT_READY { 0 } else { code });
        code == 0
    }

    /// Makes later work wait for what `other` holds now, by an event.
    #[track_caller]
    pub fn wait_for(&self, other: &Self) {
        let event = output(|event| cuEventCreate(event, 2));
        check(cuEventRecord(event, other.0));
        check(cuStreamWaitEvent(self.0, event, 0));
        check(cuEventDestroy_v2(event));
    }

    /// Makes later work wait until `flag` is raised.
    #[track_caller]
    pub fn park(&self, flag: Flag) {
        check(cuStreamWaitValue32_v2(self.0, flag.0.as_ptr() as u64, 1, 0));
    }

    /// Copies GPU memory to pageable memory, which waits for the stream.
    #[track_caller]
    pub fn download(&self, from: u64, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        check(cuMemcpyAsync(bytes.as_mut_ptr() as u64, from, len, self.0));
        self.synchronize();
        bytes
    }

    /// Enqueues a copy from pageable memory, which the call reads. It may wait for the stream.
    #[track_caller]
    pub fn upload(&self, to: u64, bytes: &[u8]) {
        check(cuMemcpyAsync(to, bytes.as_ptr() as u64, bytes.len(), self.0));
    }

    /// Captures what `work` enqueues, in global mode, as `torch.cuda.graph` does.
    #[track_caller]
    pub fn capture(&self, work: impl FnOnce()) -> Graph {
        self.try_capture(work).expect("the end of a capture")
    }

    /// The same, giving the `CUresult` of a capture that fails.
    #[track_caller]
    pub fn try_capture(&self, work: impl FnOnce()) -> Result<Graph, i32> {
        check(cuStreamBeginCapture_v2(self.0, 0));
        work();
        let mut graph = 0;
        match cuStreamEndCapture(self.0, &mut graph) {
            0 => {
                let executable = output(|out| cuGraphInstantiateWithFlags(out, graph, 0));
                check(cuGraphDestroy(graph));
                Ok(Graph(executable))
            }
            code => Err(code),
        }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if self.0 > 2 {
            // It fails only in a context that a test has broken.
            cuStreamDestroy_v2(self.0);
        }
    }
}

/// An executable graph, destroyed on drop.
#[derive(Debug)]
pub struct Graph(usize);

impl Graph {
    /// Enqueues one replay.
    #[track_caller]
    pub fn launch(&self, stream: &Stream) {
        check(cuGraphLaunch(self.0, stream.0));
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // It fails only in a context that a test has broken.
        cuGraphExecDestroy(self.0);
    }
}

/// A word of pinned memory, never freed, on which streams can be parked.
#[derive(Clone, Copy, Debug)]
pub struct Flag(&'static AtomicU32);

impl Flag {
    /// A flag that has not been raised.
    #[track_caller]
    pub fn lowered() -> Self {
        // SAFETY: the memory is aligned, never freed, and used in no other way.
        let word = unsafe { AtomicU32::from_ptr(alloc_host(4) as *mut u32) };
        word.store(0, Ordering::SeqCst);
        Self(word)
    }

    /// Releases the streams that are parked on it.
    pub fn raise(self) {
        self.0.store(1, Ordering::SeqCst);
    }
}

/// The argument of the [`Kernel`], which sets `to[i] = from[i] * factor + term`, wrapping.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Affine {
    /// The device address of the results, which are words of 32 bits.
    pub to: u64,
    /// The device address of the operands. It may equal `to`.
    pub from: u64,
    /// The number of words.
    pub count: usize,
    /// What each word is multiplied by.
    pub factor: u32,
    /// What is then added.
    pub term: u32,
}

impl Affine {
    /// Adds `term` to each of `count` words.
    pub fn add(address: u64, count: usize, term: u32) -> Self {
        Self { to: address, from: address, count, factor: 1, term }
    }

    /// Copies `count` words.
    pub fn copy(to: u64, from: u64, count: usize) -> Self {
        Self { to, from, count, factor: 1, term: 0 }
    }
}

/// An application's own kernel.
#[derive(Clone, Copy, Debug)]
pub struct Kernel(usize);

impl Kernel {
    /// Loads a new module, as the first launch of a kernel does. That waits for every stream.
    #[track_caller]
    pub fn load() -> Self {
        let module = output(|module| cuModuleLoadData(module, AFFINE.as_ptr().cast()));
        Self(output(|function| cuModuleGetFunction(function, module, c"testbed_affine".as_ptr())))
    }

    /// Enqueues the kernel.
    #[track_caller]
    pub fn launch(self, stream: &Stream, affine: Affine) {
        let blocks = (affine.count / 1024).clamp(1, 256) as u32;
        let parameters = [std::ptr::from_ref(&affine).cast()];
        check(cuLaunchKernel(self.0, blocks, 1, 1, 256, 1, 1, 0, stream.0, &parameters, 0));
    }
}
