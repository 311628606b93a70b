// What the symmetric heap's device code asks of a GPU. The stand-in driver has its own of all this.
#pragma once

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 700
#error "byway needs compute capability 7.0 or later: give nvcc -arch=sm_70, or that of your card"
#endif

#define BYWAY_DEVICE __device__ __forceinline__
// For what a kernel reaches only by the queue, or on an error.
#ifndef BYWAY_SLOW
#define BYWAY_SLOW __device__ __noinline__
#endif

namespace byway_heap {

typedef unsigned int u32;
typedef unsigned long long u64;

struct alignas(16) Packet {
    u64 low, high;
};

// The `len` bytes at a device address.
static BYWAY_DEVICE void *reach(u64 address, u64) { return (void *)address; }
static BYWAY_DEVICE void fence() { __threadfence_system(); }
static BYWAY_DEVICE void doze(u32 nanoseconds) { __nanosleep(nanoseconds); }
static BYWAY_DEVICE void trap() { __trap(); }

// In nanoseconds.
static BYWAY_DEVICE u64 now() {
    u64 time;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    return time;
}

// A load that passes by the caches that could be stale.
template <class T> static BYWAY_DEVICE T fresh(const T *from) { return *(const volatile T *)from; }

static BYWAY_DEVICE Packet fresh(const Packet *from) {
    Packet packet;
    asm volatile("ld.volatile.v2.u64 {%0, %1}, [%2];"
                 : "=l"(packet.low), "=l"(packet.high) : "l"(from) : "memory");
    return packet;
}

// These exclude the threads of every GPU that has native atomics with the word's.
template <class T> static BYWAY_DEVICE T fetch_swap(u64 word, T value) { return atomicExch_system((T *)word, value); }
template <class T> static BYWAY_DEVICE T fetch_add(u64 word, T value) { return atomicAdd_system((T *)word, value); }
template <class T> static BYWAY_DEVICE T fetch_and(u64 word, T value) { return atomicAnd_system((T *)word, value); }
template <class T> static BYWAY_DEVICE T fetch_or(u64 word, T value) { return atomicOr_system((T *)word, value); }
template <class T> static BYWAY_DEVICE T fetch_xor(u64 word, T value) { return atomicXor_system((T *)word, value); }
template <class T> static BYWAY_DEVICE T compare_swap(u64 word, T expected, T value) {
    return atomicCAS_system((T *)word, expected, value);
}

// A scope is the threads that make one call together. `share` gives them all the first one's value,
// which is below `bound`.
// `meet` also keeps the compiler from assuming that a copy has left bytes of another type alone.
struct Thread {
    static BYWAY_DEVICE u32 index() { return 0; }
    static BYWAY_DEVICE u32 count() { return 1; }
    static BYWAY_DEVICE void meet() { asm volatile("" ::: "memory"); }
    static BYWAY_DEVICE u32 share(u32 value, u32) { return value; }
};

struct Block {
    static BYWAY_DEVICE u32 index() { return (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x; }
    static BYWAY_DEVICE u32 count() { return blockDim.x * blockDim.y * blockDim.z; }
    static BYWAY_DEVICE void meet() { __syncthreads(); }
    // By votes, since the program's kernel may need all the shared memory.
    static BYWAY_DEVICE u32 share(u32 value, u32 bound) {
        u32 first = 0;
        for (u32 bit = 1; bit < bound; bit *= 2) first |= __syncthreads_or(index() == 0 && (value & bit)) ? bit : 0;
        return first;
    }
};

// A block's last warp may be short.
struct Warp {
    static BYWAY_DEVICE u32 index() { return Block::index() % 32; }
    static BYWAY_DEVICE u32 count() { return min(32u, Block::count() - (Block::index() - index())); }
    static BYWAY_DEVICE u32 lanes() { return ~0u >> (32 - count()); }
    static BYWAY_DEVICE void meet() { __syncwarp(lanes()); }
    static BYWAY_DEVICE u32 share(u32 value, u32) { return __shfl_sync(lanes(), value, 0); }
};

} // namespace byway_heap
