// What the scenes share. They build with nvcc for a card, and with a C++ compiler for the stand-in.
#pragma once

#include <nvshmem.h>
#include <nvshmemx.h>

#include <algorithm>
#include <string>
#include <vector>

#define ANYWHERE __host__ __device__
#define CUDA(call) REQUIRE((int)(call) == 0)
#define REQUIRE(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "%s:%d: not true: %s\n", __FILE__, __LINE__, #condition), _Exit(99)))
// For the host and for kernels. `settle` reports the line.
#define EXPECT(condition) ((condition) ? (void)0 : (void)(::at(rig.failed_line) = __LINE__))

#ifdef __CUDACC__
template <class T> ANYWHERE volatile T &at(T *address) { return *address; }
#define LAUNCH(kernel, blocks, threads, stream, ...) (kernel<<<blocks, threads, 0, stream>>>(__VA_ARGS__), CUDA(cudaGetLastError()))
// How many of each such a launch really has.
#define BLOCKS(count) (count)
#define THREADS(count) (count)
#define THREAD (blockIdx.x * blockDim.x + threadIdx.x)
#else
template <class T> volatile T &at(T *address) { return running ? *(T *)byway_heap::reach((size_t)address, sizeof(T)) : *address; }
#define LAUNCH(kernel, blocks, threads, stream, ...) CUDA(launch_on_the_standin(BLOCKS(blocks), THREADS(threads), stream, [=] { kernel(__VA_ARGS__); }))
#define BLOCKS(count) std::min(count, 2)
#define THREADS(count) std::min(count, 3)
#define THREAD (grid->current)
#define __syncthreads StandinBlock::meet
#endif

// Who makes a call.
enum Caller { HOST, STREAM, ONE_THREAD, WARP, BLOCK };

struct Rig {
    int pe, size, next, last;
    cudaStream_t stream;
    // In pinned memory.
    int *failed_line;

    // Waits for the stream and the other PEs, and fails if an expectation has.
    void settle() const;
    void copy(void *to, const void *from, size_t len) const;

    template <class T> T *allocate(size_t count) const {
        T *address = (T *)nvshmem_calloc(count, sizeof(T));
        REQUIRE(address);
        return address;
    }

    template <class T> std::vector<T> read(const T *from, size_t count) const {
        std::vector<T> values(count);
        copy(values.data(), from, count * sizeof(T));
        return values;
    }
};

void choose_gpu();
// Calls it.
Rig make_rig();
Caller caller_named(const std::string &name);

// Each takes the word after its name on the command line.
typedef void Scene(Rig rig, std::string argument);
Scene words, stores, two_streams, whole_gpu, transfers, order, signals, barriers, contention, flood, collectives, teams, allocation, mapping;
Scene outside, bad_rank, misaligned, killed, exited, unfinalized, global_exit, mismatch, stuck, crashed, foreign;
