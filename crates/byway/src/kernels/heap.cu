// What a stream does on the symmetric heap, by the same code as a program's own kernels.

#ifdef __CUDACC__
// A call would need a stack, and such a kernel cannot be launched while a stream is parked.
#define BYWAY_SLOW __device__ __forceinline__
#include "heap_gpu.cuh"
#define HEAP_KERNEL(name) \
    extern "C" __global__ void __launch_bounds__(512, 1) name(const __grid_constant__ Errand errand)
#endif
#include "heap.cuh"

namespace byway_heap {

enum Job : u32 { MOVE_OUT, MOVE_IN, PUT_WORD, MAKE_ATOMIC, WAIT, MAKE_QUIET };
// Which of less, equal and greater end a wait, and whether the words are signed.
enum : u32 { LESS = 1, EQUAL = 2, GREATER = 4, SIGNED = 8 };
enum : u64 { PIECE = 4 * PAYLOAD_LEN };

struct Errand {
    State state;
    Job job;
    // The atomic, or the wait's comparison.
    u32 how;
    u32 width;
    int rank;
    u64 remote;
    // The bytes to move, where an atomic's result goes, or a 32-bit word for each that is not to be
    // waited for. The last two may be 0.
    u64 local;
    // Bytes to move, or words to wait for.
    u64 count;
    u64 value, expected;
};

static BYWAY_DEVICE bool is_met(const Errand &errand, u64 bits) {
    u64 shift = 64 - 8 * errand.width, sign = errand.how & SIGNED ? 1ull << 63 : 0;
    u64 found = bits << shift ^ sign, wanted = errand.value << shift ^ sign;
    return errand.how & (found < wanted ? LESS : found == wanted ? EQUAL : GREATER);
}

HEAP_KERNEL(byway_heap_errand) {
    const State &state = errand.state;
    if (errand.job == MOVE_OUT || errand.job == MOVE_IN) {
        for (u64 done = blockIdx.x * PIECE; done < errand.count; done += gridDim.x * PIECE) {
            u64 len = errand.count - done < PIECE ? errand.count - done : (u64)PIECE;
            move<Block>(state, errand.job == MOVE_OUT ? PUT : GET, errand.remote + done, errand.local + done,
                        len, errand.rank, true);
        }
        return;
    }
    if (Block::index() != 0) return;
    fence();
    if (errand.job == PUT_WORD) {
        put_word(state, errand.remote, errand.width, errand.value, errand.rank);
    } else if (errand.job == MAKE_ATOMIC) {
        u64 old = atomic(state, (Atomic)errand.how, errand.remote, errand.width, errand.value, errand.expected,
                         errand.rank, errand.local != 0);
        if (errand.local != 0) word(errand.local) = old;
    } else if (errand.job == WAIT) {
        for (u64 index = 0; index < errand.count; index++) {
            if (errand.local != 0 && at<u32>(errand.local + 4 * index) != 0) continue;
            Waiter waiter = {0, 0};
            while (!is_met(errand, load(errand.remote + index * errand.width, errand.width))) linger(state, waiter);
        }
    } else {
        quiet(state);
    }
    fence();
}

} // namespace byway_heap
