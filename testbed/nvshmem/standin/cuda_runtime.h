// As much of the CUDA runtime as the tests use, on the stand-in driver, and what `byway/module.cuh` is to nvcc.
#pragma once

#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

extern "C" {
unsigned char *standin_reach(void *block, unsigned long long address, unsigned long long len);
bool standin_is_atomic(void *block, unsigned long long address);
void standin_fence(void *block);
void standin_doze(void *block);
CUresult standin_launch(CUstream stream, void (*body)(void *block, void *argument), void *argument);
void byway_nvshmem_add_module(void (*install)(const void *state), size_t len);
}

inline thread_local void *running;

[[noreturn]] inline void end_kernel() {
    fputs("a kernel has touched what it may not\n", stderr);
    abort();
}

#include "threads.h"

#include "heap_standin.h"
#include "byway/heap.cuh"

namespace byway_heap {
inline State installed;
inline const bool is_added = (byway_nvshmem_add_module([](const void *state) { memcpy(&installed, state, sizeof(State)); }, sizeof(State)), true);

inline const State &state() {
    if (installed.status == 0) end_kernel();
    return installed;
}
} // namespace byway_heap

#define BYWAY_FUNCTION static inline
#define BYWAY_EITHER(device, host) (running ? (device) : (host))
#define __host__
#define __device__
#define __global__

typedef CUresult cudaError_t;
typedef CUstream cudaStream_t;
typedef CUgraph cudaGraph_t;
typedef CUgraphExec cudaGraphExec_t;
enum { cudaMemcpyDefault };
#define cudaSuccess CUDA_SUCCESS
#define cudaStreamNonBlocking CU_STREAM_NON_BLOCKING
#define cudaStreamCaptureModeGlobal CU_STREAM_CAPTURE_MODE_GLOBAL
#define cudaStreamCreateWithFlags cuStreamCreate
#define cudaStreamSynchronize cuStreamSynchronize
#define cudaDeviceSynchronize cuCtxSynchronize
#define cudaStreamBeginCapture cuStreamBeginCapture
#define cudaStreamEndCapture cuStreamEndCapture
#define cudaGraphInstantiateWithFlags cuGraphInstantiateWithFlags
#define cudaGraphLaunch cuGraphLaunch
#define cudaHostAlloc cuMemHostAlloc

inline CUresult cudaGetDeviceCount(int *count) { return cuInit(0), cuDeviceGetCount(count); }
inline CUresult cudaMalloc(void **address, size_t len) { return cuMemAlloc((CUdeviceptr *)address, len); }
inline CUresult cudaFree(void *address) { return cuMemFree((CUdeviceptr)address); }

inline CUresult cudaMemcpyAsync(void *to, const void *from, size_t len, int, CUstream stream) {
    return cuMemcpyAsync((CUdeviceptr)to, (CUdeviceptr)from, len, stream);
}

inline CUresult cudaMemcpy(void *to, const void *from, size_t len, int kind) {
    CUresult result = cudaMemcpyAsync(to, from, len, kind, nullptr);
    return result ? result : cuStreamSynchronize(nullptr);
}

inline CUresult cudaSetDevice(int device) {
    CUcontext context;
    CUresult result = cuDevicePrimaryCtxRetain(&context, device);
    return result ? result : cuCtxSetCurrent(context);
}

// The launch is never freed, since a graph may replay it.
inline CUresult launch_on_the_standin(unsigned blocks, unsigned threads, CUstream stream, std::function<void()> body) {
    auto run = [](void *block, void *launch) { running = block, Grid(*(Launch *)launch).run(), running = nullptr; };
    return standin_launch(stream, run, new Launch{blocks, threads, body});
}
