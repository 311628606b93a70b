// What a stream does on the symmetric heap, by the same code as a program's own kernels.

#ifdef __CUDACC__
// A call would need a stack, and such a kernel cannot be launched while a stream is parked.
#define BYWAY_SLOW __device__ __forceinline__
#include "heap_gpu.cuh"
#define HEAP_KERNEL(name) \
    extern "C" __global__ void __launch_bounds__(512, 1) name(const __grid_constant__ HeapOp op)
#endif
#include "heap.cuh"

namespace byway_heap {

enum Kind : u32 { MOVE_OUT, MOVE_IN, PUT_WORD, MAKE_ATOMIC, WAIT, MAKE_QUIET };
// Which of less, equal and greater end a wait, and whether the words are signed.
enum : u32 { LESS = 1, EQUAL = 2, GREATER = 4, SIGNED = 8 };
enum : u64 { PIECE = 4 * PAYLOAD_LEN };

struct HeapOp {
    State state;
    Kind kind;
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

static BYWAY_DEVICE bool is_met(const HeapOp &op, u64 bits) {
    u64 shift = 64 - 8 * op.width, sign = op.how & SIGNED ? 1ull << 63 : 0;
    u64 found = bits << shift ^ sign, wanted = op.value << shift ^ sign;
    return op.how & (found < wanted ? LESS : found == wanted ? EQUAL : GREATER);
}

HEAP_KERNEL(byway_heap_op) {
    const State &state = op.state;
    if (op.kind == MOVE_OUT || op.kind == MOVE_IN) {
        for (u64 done = blockIdx.x * PIECE; done < op.count; done += gridDim.x * PIECE) {
            u64 len = op.count - done < PIECE ? op.count - done : (u64)PIECE;
            move<Block>(state, op.kind == MOVE_OUT ? PUT : GET, op.remote + done, op.local + done,
                        len, op.rank, true);
        }
        return;
    }
    if (Block::index() != 0) return;
    fence();
    if (op.kind == PUT_WORD) {
        put_word(state, op.remote, op.width, op.value, op.rank);
    } else if (op.kind == MAKE_ATOMIC) {
        u64 old = atomic(state, (Atomic)op.how, op.remote, op.width, op.value, op.expected,
                         op.rank, op.local != 0);
        if (op.local != 0) word(op.local) = old;
    } else if (op.kind == WAIT) {
        for (u64 index = 0; index < op.count; index++) {
            if (op.local != 0 && at<u32>(op.local + 4 * index) != 0) continue;
            Waiter waiter = {0, 0};
            while (!is_met(op, load(op.remote + index * op.width, op.width))) linger(state, waiter);
        }
    } else {
        quiet(state);
    }
    fence();
}

} // namespace byway_heap
