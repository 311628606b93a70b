//! What the tests of the driver and of its stand-in share.

#![allow(dead_code, reason = "each test binary uses a part")]

pub mod raw;

use std::sync::atomic::{AtomicU32, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use byway_harness::{Job, Rank, pattern, standin};
use byway_sys::cuda::{self, Allocation, Context, GpuMemory, IpcHandle, Pinned, Pointer, Stream};

pub const MIB: usize = 1 << 20;

/// A job on the stand-in under `script`.
pub fn scripted(size: usize, script: &str) -> Job {
    Job::new(size)
        .env("LD_LIBRARY_PATH", standin::library_dir())
        .env("STANDIN_CUDA", script)
        .env_remove("CUDA_VISIBLE_DEVICES")
}

/// A job on one GPU: the real one if it was asked for, else the stand-in.
pub fn on_gpu(size: usize) -> Job {
    if standin::real_gpu() { Job::new(size) } else { scripted(size, "") }
}

pub fn primary(ordinal: usize) -> &'static Context {
    cuda::driver().unwrap().primary(ordinal).unwrap()
}

pub fn classify(address: u64) -> Pointer {
    cuda::driver().unwrap().classify(address).unwrap()
}

#[track_caller]
pub fn allocation(address: u64) -> Allocation {
    match classify(address) {
        Pointer::Gpu(allocation) => allocation,
        other => panic!("{address:#x} is {other:?}"),
    }
}

/// The `CUresult` of a call.
pub fn code<T>(result: cuda::Result<T>) -> i32 {
    result.err().map_or(0, |error| error.code)
}

pub fn filled(context: &'static Context, seed: u64, len: usize) -> GpuMemory {
    let memory = context.alloc(len).unwrap();
    memory.write(0, &pattern::bytes(seed, len)).unwrap();
    memory
}

pub fn contents(memory: &GpuMemory) -> Vec<u8> {
    let mut bytes = vec![0; memory.len()];
    memory.read(0, &mut bytes).unwrap();
    bytes
}

/// Enqueues a copy. The caller keeps host memory alive, and the driver checks GPU memory.
pub fn enqueue(stream: &Stream, to: u64, from: u64, len: usize) -> cuda::Result<()> {
    // SAFETY: see above.
    unsafe { stream.copy(to, from, len) }
}

/// Copies, and waits.
pub fn copy(context: &'static Context, to: u64, from: u64, len: usize) -> cuda::Result<()> {
    let stream = context.stream()?;
    enqueue(&stream, to, from, len)?;
    stream.synchronize()
}

pub fn contents_at(context: &'static Context, address: u64, len: usize) -> Vec<u8> {
    let memory = context.alloc(len).unwrap();
    copy(context, memory.address(), address, len).unwrap();
    contents(&memory)
}

pub fn publish_handle(rank: &Rank, key: &str, handle: IpcHandle) {
    rank.publish(key, handle.0.map(|byte| byte.to_string()).join(" "));
}

pub fn fetch_handle(rank: &Rank, from: usize, key: &str) -> IpcHandle {
    let text: String = rank.fetch(from, key);
    let bytes: Vec<u8> = text.split(' ').map(|byte| byte.parse().unwrap()).collect();
    IpcHandle(bytes.try_into().unwrap())
}

/// Gives a call that must not return the time to do so. A slow machine cannot fail a test by it.
pub fn linger() {
    thread::sleep(Duration::from_millis(300));
}

/// Zeroed host pages that are never freed.
pub fn pages(len: usize) -> *mut u8 {
    let layout = std::alloc::Layout::from_size_align(len, 4096).unwrap();
    // SAFETY: no test asks for 0 bytes.
    unsafe { std::alloc::alloc_zeroed(layout) }
}

/// Pins some of [`pages`].
pub fn pin(context: &'static Context, start: *mut u8, len: usize) -> cuda::Result<Pinned> {
    // SAFETY: the pages are never freed.
    unsafe { context.pin(start, len) }
}

/// Runs `call` on a thread of its own, in the primary context of GPU 0.
pub fn spawn<T: Send + 'static>(call: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    thread::spawn(|| {
        raw::enter_primary(0);
        call()
    })
}

/// A word of pinned memory that stays pinned.
#[derive(Clone, Copy)]
pub struct Word(&'static AtomicU32);

impl Word {
    pub fn new(context: &'static Context) -> Self {
        let page = pages(4096);
        std::mem::forget(pin(context, page, 4096).unwrap());
        // SAFETY: the page is aligned and never freed.
        Self(unsafe { AtomicU32::from_ptr(page.cast()) })
    }

    pub fn address(self) -> u64 {
        self.0.as_ptr() as u64
    }

    pub fn get(self) -> u32 {
        self.0.load(Ordering::SeqCst)
    }

    pub fn set(self, value: u32) {
        self.0.store(value, Ordering::SeqCst);
    }
}

/// A stream of GPU 0 that runs nothing until it is released.
#[derive(Clone, Copy)]
pub struct Parked {
    pub stream: raw::Handle,
    flag: Word,
}

impl Parked {
    /// Leaves the primary context current.
    pub fn new() -> Self {
        let flag = Word::new(primary(0));
        raw::enter_primary(0);
        let stream = raw::stream();
        assert_eq!(raw::cuStreamWaitValue32_v2(stream, flag.address(), 1, 0), 0);
        Self { stream, flag }
    }

    pub fn release(self) {
        self.flag.set(1);
    }

    pub fn finish(self) {
        self.release();
        assert_eq!(raw::cuStreamSynchronize(self.stream), 0);
    }
}
