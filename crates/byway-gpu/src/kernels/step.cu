// One step of a stream-ordered operation. `step.rs` writes its parameter, and says what it means.
//
// A step is opened by the first block to begin, which decides once whether it may go ahead. All the
// blocks make its moves. The last to end closes the step. The stream has made its waits beforehand.
// The code is right for any number of blocks and threads, and uses no stack.

#include "device.cuh"

enum { MEMBERS = 16, EXPORTS = 256, POOL = 320, TILE = 8192 };
enum Section { AWAIT, ARRIVE, CHECK, STAMP, MOVE, RAISE, LEAVE, SECTIONS };

struct Step {
    u64 snapshot, abort_flags[2], has_failed, evidence, mappings, factor;
    u32 ranks;
    u8 mode, reduction;
    // Where each section begins in the pool.
    u16 starts[SECTIONS + 2];
    u64 pool[POOL];
};

#include "moves.cuh"
#include "resident.cuh"
#include "batch.cuh"
#include "mesh.cuh"
#include "short_sum.cuh"

// What the opening has found, for the moves.
struct Snapshot {
    u64 failed;
    u64 buffers[2 * MEMBERS];
    u64 factors[MEMBERS];
};

// In GPU memory the snapshot is followed by these counts, which a launch leaves at 0.
enum { FINDINGS = 1 + 3 * MEMBERS, BEGUN = 8 * FINDINGS, OPENED = BEGUN + 4, FINISHED = BEGUN + 8 };

#define EACH(at, section, words) \
    for (u32 at = step.starts[section] + threadIdx.x * (words); \
         at < step.starts[section + 1]; at += blockDim.x * (words))

INLINE bool has(const Step &step, Section section) {
    return step.starts[section] != step.starts[section + 1];
}

INLINE void store_all(const Step &step, Section section) {
    EACH(at, section, 2) word(step.pool[at]) = step.pool[at + 1];
}

INLINE void set_all(const Step &step, Section section, u32 value) {
    EACH(at, section, 1) flag(step.pool[at]) = value;
}

// Where a member's buffer is mapped here, or 0 if the member has put it in its staging buffer.
INLINE u64 resolve(const Step &step, u64 member, u64 entry) {
    if (!entry) return 0;
    u64 base = word(step.mappings + (member * EXPORTS + ((entry >> 48) - 1) % EXPORTS) * 8);
    return base + (entry & ((1ull << 48) - 1));
}

INLINE void open(const Step &step, Snapshot &found) {
    __shared__ u32 wrong;
    if (threadIdx.x == 0) found.failed = 0, wrong = POOL;
    __syncthreads();
    store_all(step, ARRIVE);
    // A host that gives up sets the abort flag and then reads the claim. This does the reverse.
    if (threadIdx.x < 32 && has(step, ARRIVE)) strict_fence();
    __syncthreads();
    // Another warp than the one that checks, so that they wait for the host's memory together.
    for (u32 at = (threadIdx.x + 32) % blockDim.x; at < 2; at += blockDim.x)
        if (word(step.abort_flags[at])) found.failed = 1;
    // A thread takes one word of a record. Reads of one line by one thread would take their turns.
    u32 first = step.starts[CHECK], records = (step.starts[CHECK + 1] - first) / 5;
    for (u32 i = threadIdx.x; i < 8 * records; i += blockDim.x) {
        u32 at = first + i / 8 * 5, index = i % 8;
        u64 value = word(step.pool[at] + 8 * index), member = step.pool[at + 1];
        if (index < 3 && value != step.pool[at + 2 + index]) atomicMin(&wrong, at);
        if (step.mappings && index == 3) found.factors[member] = value;
        if (step.mappings && index / 2 == 2) found.buffers[2 * member + index % 2] = resolve(step, member, value);
    }
    __syncthreads();
    if (threadIdx.x == 0 && (found.failed || wrong != POOL)) {
        if (!found.failed) {
            const u64 *check = &step.pool[wrong];
            leave_evidence(step.evidence, check[1], {check[2], check[3], check[4]}, stamp_at(check[0]));
        }
        word(step.abort_flags[0]) = word(step.abort_flags[1]) = word(step.has_failed) = 1;
        found.failed = 1;
    }
    __syncthreads();
    set_all(step, AWAIT, 0);
    if (!found.failed) store_all(step, STAMP);
}

// A move is its length, its numbers of sources and targets, and two words for each of those. One
// without a source is made only after a failure, and then no other is.
template <class Work> INLINE void run_moves(const Step &step, const Snapshot &found) {
    __shared__ u8 *places[POOL / 2];
    __shared__ u64 factors[POOL / 2];
    // The tiles of all the moves are dealt out to the blocks in turn.
    u32 blocks = gridDim.x, first_tile = blockIdx.x;
    for (u32 at = step.starts[MOVE]; at < step.starts[MOVE + 1];) {
        u32 sources = step.pool[at + 1] >> 32, operands = sources + (u32)step.pool[at + 1];
        Move move = {step.pool[at], sources, operands, places, factors};
        u32 list = at + 2;
        at = list + 2 * operands;
        if ((sources == 0) != (found.failed != 0)) continue;
        u64 start = (u64)first_tile * TILE, stride = (u64)blocks * TILE;
        u32 tiles = (move.len + TILE - 1) / TILE;
        first_tile = (first_tile + blocks - tiles % blocks) % blocks;
        if (start >= move.len) continue;
        __syncthreads();
        for (u32 i = threadIdx.x; i < operands; i += blockDim.x) {
            u64 address = step.pool[list + 2 * i], elsewhere = step.pool[list + 2 * i + 1];
            u32 buffer = elsewhere >> 56;
            if (elsewhere == 1) address = word(address);
            if (buffer && found.buffers[buffer - 1])
                address = found.buffers[buffer - 1] + (elsewhere & ((1ull << 56) - 1));
            places[i] = reach(address, move.len);
            if (buffer) factors[i] = found.factors[(buffer - 1) / 2];
            else factors[i] = step.mode & FETCHED ? word(step.factor) : step.factor;
        }
        __syncthreads();
#pragma unroll 1
        for (u32 own = threadIdx.x * PACKET; own < TILE; own += blockDim.x * PACKET) {
            if (sources) {
                Work::run(step, move, start + own, stride);
            } else {
#pragma unroll 1
                for (u64 i = start + own; i < move.len; i += stride) move.deliver(i, {~0ull, ~0ull});
            }
        }
    }
}

INLINE u32 *counter(const Step &step, u32 offset) { return (u32 *)reach(step.snapshot + offset, 4); }

// Every block but the one that is to open the step waits for what that one finds.
INLINE void begin(const Step &step, Snapshot &found, bool &opens) {
    if (threadIdx.x == 0) {
        opens = gridDim.x == 1 || atomicAdd(counter(step, BEGUN), 1u) == 0;
        if (!opens) {
            while (!flag(step.snapshot + OPENED)) pause();
            local_fence();
        }
    }
    __syncthreads();
    if (opens) return;
    for (u32 i = threadIdx.x; i < FINDINGS; i += blockDim.x) ((u64 *)&found)[i] = word(step.snapshot + 8 * i);
    __syncthreads();
}

INLINE void publish(const Step &step, const Snapshot &found) {
    if (gridDim.x == 1) return;
    for (u32 i = threadIdx.x; i < FINDINGS; i += blockDim.x) word(step.snapshot + 8 * i) = ((u64 *)&found)[i];
    __syncthreads();
    if (threadIdx.x == 0) local_fence(), flag(step.snapshot + OPENED) = 1;
}

// The last block to end raises the flags, after every block's bytes.
INLINE void close(const Step &step, const Snapshot &found) {
    __shared__ bool last;
    __syncthreads();
    if (threadIdx.x == 0) {
        last = gridDim.x == 1;
        if (!last) {
            local_fence();
            last = atomicAdd(counter(step, FINISHED), 1u) == gridDim.x - 1;
            if (last) *counter(step, BEGUN) = *counter(step, OPENED) = *counter(step, FINISHED) = 0;
        }
        if (last && (has(step, RAISE) || has(step, LEAVE))) fence();
    }
    __syncthreads();
    if (!last) return;
    if (has(step, RAISE)) {
        if (!found.failed) set_all(step, RAISE, 1);
        if (threadIdx.x < 32 && has(step, LEAVE)) fence();
        __syncthreads();
    }
    store_all(step, LEAVE);
}

template <class Work> INLINE void run(const Step &step) {
    __shared__ Snapshot found;
    __shared__ bool opens;
    begin(step, found, opens);
    if (opens) open(step, found), publish(step, found);
    run_moves<Work>(step, found);
    close(step, found);
}

KERNEL(byway_batch, Batch, batch) { run_batch(batch); }
KERNEL(byway_low_latency, Collective, collective) { run_collective<false>(collective); }
KERNEL(byway_simple, Collective, collective) { run_collective<true>(collective); }
KERNEL(byway_short_sum_f32, Collective, collective) { run_short_sum<F32>(collective); }
KERNEL(byway_short_sum_bf16, Collective, collective) { run_short_sum<Bf16>(collective); }
KERNEL(byway_short_sum_f16, Collective, collective) { run_short_sum<F16>(collective); }
KERNEL(byway_copy, Step, step) { run<Copy>(step); }
#define REDUCING(number, name, ...) KERNEL(byway_##name, Step, step) { run<Reduce<__VA_ARGS__>>(step); }
EACH_KIND(REDUCING)
