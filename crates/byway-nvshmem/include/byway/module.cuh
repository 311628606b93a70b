// Gives each file of device code a copy of the heap's state, so that none needs to be linked with another.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "heap_gpu.cuh"
#include "heap.cuh"

#define BYWAY_FUNCTION static __host__ __device__ inline
#define BYWAY_HALVES(X) X(half, __half, 'f') X(bfloat16, __nv_bfloat16, 'b')
#ifdef __CUDA_ARCH__
#define BYWAY_EITHER(device, host) (device)
#else
#define BYWAY_EITHER(device, host) (host)
#endif

// The driver's own, which NDEBUG does not take away.
extern "C" __device__ void __assertfail(const char *text, const char *file, unsigned line, const char *function, size_t unit);

namespace byway_heap {

static __constant__ State installed;

static BYWAY_SLOW void too_early() {
    __assertfail("byway: a kernel uses NVSHMEM before nvshmem_malloc or nvshmem_barrier_all has set it up, or after "
                  "nvshmem_finalize", "nvshmem.h", 0, "", 1);
}

static BYWAY_DEVICE const State &state() {
    if (installed.status == 0) too_early();
    return installed;
}

// A module that has no code for this GPU cannot be loaded, and launching its kernels says so.
static void install(const void *state) {
    if (cudaMemcpyToSymbol(installed, state, sizeof(State)) != cudaSuccess) cudaGetLastError();
    else cudaStreamSynchronize(0);
}

namespace {
struct Module {
    Module() { byway_nvshmem_add_module(install, sizeof(State)); }
    ~Module() { byway_nvshmem_remove_module(install); }
} module;
} // namespace

} // namespace byway_heap
