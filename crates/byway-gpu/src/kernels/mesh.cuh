// One rank's part of a collective between separate GPUs. `stream/mesh.rs` of `byway-proto` describes the
// plan, and `mesh.rs` here writes the parameter.
//
// A mailbox begins with a *control* for each reader: two headers, and a flag for each lane. Each has a cache
// line to itself, since a GPU's reads of one line of host memory take turns. Then come two halves for the
// low-latency protocol, and two for the simple one. Every call writes a header to every rank and waits for
// every rank's, so no rank is ever two calls ahead, and calls use the headers and low-latency halves in turn.

enum { TRANSFERS = 48, OPERANDS = 112 };
enum { HEADER = 128, FLAGS = 256, FLAG = 128, CONTROL_LEN = FLAGS + 64 * FLAG };
enum { LINES = MEMBERS * CONTROL_LEN, LINES_LEN = 256 << 10 };
// An operand is an address, with its memory and a number in the top byte: under the low-latency protocol the
// rank that writes it, and otherwise its transfer.
enum Memory { USER, PEER_GPU, HOST };
enum Work { COPY, SCALE, REDUCE };

// A rank that has failed writes it over its last header.
const u64 FAILED_STAMP = ~0ull;

// The words of `state`, in GPU memory. The first two count calls and rounds, above their low byte.
enum State { CALLS = 0, ROUNDS = 8, ENDED_BLOCKS = 16 };

struct Transfer {
    u64 len;
    u8 stage, work, first, sources, targets, first_warp, unused[2];
};

struct Collective {
    Watch watch;
    u64 state, has_failed, evidence, stamp[2], factor;
    // It is poisoned after a failure.
    u64 output, output_len;
    // Unless they are 0: a word that gets `number` at the end, one that gets the time, and one to wait for.
    u64 ended, number, clock, gate;
    u32 chunk, rounds, lanes, ranks;
    // The length of a simple half, by memory.
    u32 halves[3];
    u8 mode, reduction, is_simple, is_shifted;
    u8 own, peers, transfer_count, operand_count, kind, element_size, unused[2];
    // For each other rank: the control that this rank writes for it, and the one that it writes for this rank.
    u64 outgoing[MEMBERS - 1], incoming[MEMBERS - 1];
    Transfer transfers[TRANSFERS];
    u64 operands[OPERANDS];
};

// What a block's threads share.
struct Status {
    u64 calls, rounds;
    volatile u32 failed;
    u32 mismatches;
};

struct Shared : Status {
    Collective plan;
    u8 *places[OPERANDS];
};

INLINE u64 address_of(u64 operand) { return operand & ((1ull << 56) - 1); }
INLINE u32 memory_of(u64 operand) { return operand >> 62; }
INLINE u32 number_of(u64 operand) { return operand >> 56 & 63; }

// These two read the arithmetic anew each time. What every kind derives from it would not fit in registers.
INLINE void add(Sum &sum, const volatile Collective &plan, bool is_first, Packet packet, u64 operand) {
    u32 mode = plan.mode;
    bool scales = mode & SCALES && memory_of(operand) == USER;
    sum.add(plan.kind, mode, plan.reduction, is_first, packet, scales, scales ? plan.factor : 0);
}

INLINE Packet result_of(const Sum &sum, const volatile Collective &plan, u32 work) {
    return sum.result(plan.kind, work == REDUCE ? plan.mode : 0, plan.ranks);
}

INLINE u32 part_of(const Collective &plan, const Transfer &transfer, u64 chunk) {
    u64 start = chunk * plan.chunk;
    return start >= transfer.len ? 0 : transfer.len - start < plan.chunk ? transfer.len - start : plan.chunk;
}

// A header is a line for each word of the stamp.
INLINE void put_headers(const Collective &plan, const Status &block, bool has_failed) {
    FROM_THREAD(THREADS - WARP, index, 2 * plan.peers) {
        u64 line = plan.outgoing[index / 2] + block.calls % 2 * HEADER + index % 2 * PACKET;
        put_line(line, has_failed ? FAILED_STAMP : plan.stamp[index % 2], line_flag(block.calls));
    }
}

// Waits for one line of another rank's header.
INLINE u64 await_header(const Collective &plan, Status &block, u32 peer, u32 index) {
    Packet line;
    Waiter waiter = {};
    do line = load_line(plan.incoming[peer] + block.calls % 2 * HEADER + index * PACKET);
    while (!has_arrived(line, line_flag(block.calls)) && waiter.goes_on(plan.watch, block.failed, peer + (peer >= plan.own)));
    waiter.end(plan.watch);
    return data_of(line);
}

// Compares every other rank's call with this one's.
INLINE void check_headers(const Collective &plan, Status &block) {
    FROM_THREAD(THREADS - WARP, index, 2 * plan.peers) {
        u32 peer = index / 2;
        if (await_header(plan, block, peer, index % 2) == plan.stamp[index % 2] || block.failed) continue;
        Stamp theirs = {await_header(plan, block, peer, 0), await_header(plan, block, peer, 1), 0};
        bool disagrees = !block.failed && theirs.what != FAILED_STAMP && theirs.count != FAILED_STAMP;
        if (disagrees && atomicAdd(&block.mismatches, 1u) == 0)
            leave_evidence(plan.evidence, peer + (peer >= plan.own), {plan.stamp[0], plan.stamp[1], 0}, theirs);
        block.failed = 1;
        fence(), word(plan.watch.abort_flags[0]) = 1;
    }
}

#include "low_latency.cuh"
#include "simple.cuh"

// Returns a count in the state. Its low byte counts the blocks that have come, and the last adds `by`.
INLINE u64 advance(u64 address, u64 by) {
    u64 *count = (u64 *)reach(address, 8), before = atomicAdd(count, 1);
    if (before % 256 == gridDim.x - 1) atomicAdd(count, (by << 8) - gridDim.x);
    return before >> 8;
}

// The next call's half has been read by every rank, and none of its lines can pass for that call's.
INLINE void clear_lines(const Collective &plan, const Status &block) {
    for (u32 index = 0; index < plan.peers; index++) {
        u64 mailbox = plan.outgoing[index] - (index + (index >= plan.own)) * CONTROL_LEN;
        u64 half = mailbox + LINES + (block.calls + 1) % 2 * LINES_LEN;
#pragma unroll 1
        for (u32 at = threadIdx.x * PACKET; at < LINES_LEN; at += THREADS * PACKET) store_line(half + at, {0, 0});
    }
}

// The last block to end poisons the output if any has failed. A rank that has failed writes to no mailbox
// again, since the others may still be reading.
INLINE void end(const Collective &plan, Status &block, bool had_failed) {
    __syncthreads();
    if (gridDim.x > 1 && !__syncthreads_or(threadIdx.x == 0 && is_last_block(plan.state + ENDED_BLOCKS, block.failed))) return;
    if (block.failed) {
        if (threadIdx.x == 0) word(plan.has_failed) = word(plan.watch.abort_flags[0]) = word(plan.watch.abort_flags[1]) = 1;
        if (!had_failed) put_headers(plan, block, true);
        poison(plan.output, plan.output_len);
    } else if (block.calls % CLEARING_PERIOD >= CLEARING_PERIOD - 2) {
        clear_lines(plan, block);
    }
    if (!plan.ended && !plan.clock) return;
    __syncthreads();
    if (threadIdx.x) return;
    if (plan.clock) word(plan.clock) = nanoseconds();
    if (plan.ended) fence(), word(plan.ended) = plan.number;
}

// The gate lets a timing's calls be enqueued before the first runs. It must not hold for long, since a free
// by the program would hold up the enqueuing until this kernel has ended.
INLINE void prepare(Collective &plan) {
    for (u32 polls = 0; plan.gate && polls < 20000 && !word(plan.gate); polls++) {}
    if (plan.mode & FETCHED) plan.factor = load_bytes(reach(plan.factor, plan.element_size), plan.element_size).low;
}

// Finds out which call this is. One thread returns whether the rank has failed before. The block must then meet.
// `aborted` is not to be looked at until the end, since host memory is slow to answer.
INLINE bool begin(const Collective &plan, Status &block, bool is_simple, u64 &aborted) {
    if (blockIdx.x == 0) FROM_THREAD(THREADS - 2 * WARP, index, 1) aborted = word(plan.watch.abort_flags[0]);
    FROM_THREAD(THREADS - 3 * WARP, index, 1) block.calls = advance(plan.state + CALLS, 1), block.mismatches = 0;
    FROM_THREAD(THREADS - 4 * WARP, index, is_simple) block.rounds = advance(plan.state + ROUNDS, plan.rounds - 1);
    bool has_failed = false;
    FROM_THREAD(THREADS - 5 * WARP, index, 1) block.failed = has_failed = word(plan.has_failed);
    return has_failed;
}

template <bool IS_SIMPLE> INLINE void run_collective(const Collective &parameter) {
    __shared__ Shared block;
    const Collective &plan = block.plan;
    u64 aborted = 0;
    bool has_failed = begin(parameter, block, IS_SIMPLE, aborted);
    copy_parameter(block.plan, parameter);
    has_failed = __syncthreads_or(has_failed);
    if (plan.gate || plan.mode & FETCHED) {
        if (threadIdx.x == 0) prepare(block.plan);
        __syncthreads();
    }
    if (!has_failed) {
        if (blockIdx.x == 0) put_headers(plan, block, false);
#pragma unroll 1
        for (u32 lane = blockIdx.x; lane < plan.lanes; lane += gridDim.x) {
            if (IS_SIMPLE) run_simple(block, lane);
            else run_low_latency(block, lane);
        }
    }
    if (IS_SIMPLE) __syncthreads();
    if (aborted) block.failed = 1;
    end(plan, block, has_failed);
}
