//! The driver's functions, each giving its `CUresult`.

#![allow(non_snake_case, clippy::too_many_arguments, reason = "they are the C functions")]

use std::ffi::{c_char, c_void};
use std::sync::LazyLock;

use libloading::Library;

static LIBRARY: LazyLock<Library> = LazyLock::new(|| {
    // SAFETY: the driver's initialisers have no preconditions.
    unsafe { Library::new("libcuda.so.1") }.expect("loading the driver")
});

macro_rules! functions {
    ($($name:ident($($argument:ident: $type:ty),*);)*) => {$(
        pub fn $name($($argument: $type),*) -> i32 {
            type Function = unsafe extern "C" fn($($type),*) -> i32;
            static FUNCTION: LazyLock<Function> = LazyLock::new(|| {
                // SAFETY: the type has the C function's layout.
                *unsafe { LIBRARY.get(stringify!($name).as_bytes()) }.expect(stringify!($name))
            });
            // SAFETY: this module's callers pass host memory that lives as long as it is used, and
            // the driver checks handles and GPU memory.
            unsafe { FUNCTION($($argument),*) }
        }
    )*};
}

functions! {
    cuInit(flags: u32);
    cuDevicePrimaryCtxRetain(context: &mut usize, device: i32);
    cuCtxSetCurrent(context: usize);
    cuCtxSynchronize();
    cuMemAlloc_v2(address: &mut u64, len: usize);
    cuMemFree_v2(address: u64);
    cuMemHostAlloc(start: &mut u64, len: usize, flags: u32);
    cuMemFreeHost(start: u64);
    cuMemcpyAsync(to: u64, from: u64, len: usize, stream: usize);
    cuStreamCreate(stream: &mut usize, flags: u32);
    cuStreamDestroy_v2(stream: usize);
    cuStreamQuery(stream: usize);
    cuStreamSynchronize(stream: usize);
    cuStreamWaitEvent(stream: usize, event: usize, flags: u32);
    cuStreamWaitValue32_v2(stream: usize, address: u64, value: u32, flags: u32);
    cuEventCreate(event: &mut usize, flags: u32);
    cuEventRecord(event: usize, stream: usize);
    cuEventDestroy_v2(event: usize);
    cuModuleLoadData(module: &mut usize, image: *const c_char);
    cuModuleGetFunction(function: &mut usize, module: usize, name: *const c_char);
    cuLaunchKernel(function: usize, grid_x: u32, grid_y: u32, grid_z: u32, block_x: u32, block_y: u32, block_z: u32, shared: u32, stream: usize, parameters: &[*const c_void; 1], extra: usize);
    cuStreamBeginCapture_v2(stream: usize, mode: u32);
    cuStreamEndCapture(stream: usize, graph: &mut usize);
    cuGraphInstantiateWithFlags(executable: &mut usize, graph: usize, flags: u64);
    cuGraphLaunch(executable: usize, stream: usize);
    cuGraphExecDestroy(executable: usize);
    cuGraphDestroy(graph: usize);
}

#[track_caller]
pub fn check(code: i32) {
    assert_eq!(code, 0, "the driver returned an error");
}

/// The value that a call, which must succeed, writes.
#[track_caller]
pub fn output<T: Default>(call: impl FnOnce(&mut T) -> i32) -> T {
    let mut value = T::default();
    check(call(&mut value));
    value
}
