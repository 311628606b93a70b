// What the kernels ask of a GPU. The stand-in driver has its own of all that depends on CUDA.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

struct Packet {
    u64 low, high;
};

#ifdef __CUDACC__
#define INLINE __device__ __forceinline__
#define KERNEL(name) \
    extern "C" __global__ void __launch_bounds__(512, 1) name(const __grid_constant__ Step step)
#define BATCH_KERNEL(name) \
    extern "C" __global__ void __launch_bounds__(512, 1) name(const __grid_constant__ Batch batch)

// The `len` bytes at a device address.
INLINE u8 *reach(u64 address, u64 len) { return (u8 *)address; }
INLINE void fence() { asm volatile("fence.acq_rel.sys;" ::: "memory"); }
INLINE void strict_fence() { __threadfence_system(); }
INLINE void local_fence() { __threadfence(); }
INLINE void pause() { __nanosleep(100); }

// These two take 16 aligned bytes. Like every other access they pass by the caches that could be stale.
INLINE Packet load_aligned(const u8 *from) {
    Packet packet;
    asm volatile("ld.volatile.global.v2.u64 {%0, %1}, [%2];"
                 : "=l"(packet.low), "=l"(packet.high) : "l"(from) : "memory");
    return packet;
}

INLINE void store_aligned(u8 *to, Packet packet) {
    asm volatile("st.global.v2.u64 [%0], {%1, %2};"
                 :: "l"(to), "l"(packet.low), "l"(packet.high) : "memory");
}

INLINE float from_f16(u16 bits) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

INLINE u16 to_f16(float value) {
    u16 bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
}
#endif

INLINE volatile u64 &word(u64 address) { return *(volatile u64 *)reach(address, 8); }
// The half of a flag that streams write.
INLINE volatile u32 &flag(u64 address) { return *(volatile u32 *)reach(address, 4); }

// Leaves the host both sides of a disagreement: who it is with, this rank's stamp, and theirs.
INLINE void leave_evidence(u64 evidence, u64 record, u64 member, u64 what, u64 count, u64 len) {
    word(evidence + 8) = what, word(evidence + 16) = count, word(evidence + 24) = len;
    for (u32 at = 0; at < 24; at += 8) word(evidence + 32 + at) = word(record + at);
    fence();
    word(evidence) = member + 1;
    fence();
}
