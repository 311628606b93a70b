// One step of a stream-ordered operation. `step.rs` writes its parameter, and says what it means.
//
// A step is opened by the first block to begin, which decides once whether it may go ahead. All the
// blocks make its moves. The last to end closes the step, and may go on to a second one alone.
// The code is right for any number of blocks and threads, and uses no stack.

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

enum { MEMBERS = 16, EXPORTS = 256, POOL = 320, PACKET = 16, TILE = 8192 };
// How many loads a thread has under way: as a rule, and in a plain copy.
enum { AT_ONCE = 4, STREAMED = 8 };
enum Section { ANNOUNCE, SIGNAL, AWAIT, ARRIVE, CHECK, STAMP, MOVE, RAISE, LEAVE, SECTIONS };
enum Mode { SPINS = 2, SIGNED = 4, BOOLEAN = 8, SCALES = 16, DIVIDES = 32 };
enum Reduction { SUM, PRODUCT, MIN, MAX, AND, OR, XOR };

struct Step {
    u64 snapshot, verdicts[2], evidence, mappings;
    double factor;
    u32 ranks;
    u8 mode, reduction;
    u16 steps;
    // Where each section of each step begins in the pool.
    u16 starts[2 * SECTIONS + 2];
    u64 pool[POOL];
};

// What the opening has found, for the moves.
struct Snapshot {
    u64 failed;
    u64 buffers[2 * MEMBERS];
    u64 factors[MEMBERS];
};

// In GPU memory the snapshot is followed by these counts, which a launch leaves at 0.
enum { FINDINGS = 1 + 3 * MEMBERS, BEGUN = 8 * FINDINGS, OPENED = BEGUN + 4, FINISHED = BEGUN + 8 };

INLINE volatile u64 &word(u64 address) { return *(volatile u64 *)reach(address, 8); }
// The half of a flag that streams write.
INLINE volatile u32 &flag(u64 address) { return *(volatile u32 *)reach(address, 4); }

// `which` is 0 for the first step, and `SECTIONS` for the second.
#define EACH(at, section, words) \
    for (u32 at = step.starts[which + section] + threadIdx.x * (words); \
         at < step.starts[which + section + 1]; at += blockDim.x * (words))

INLINE bool has(const Step &step, u32 which, Section section) {
    return step.starts[which + section] != step.starts[which + section + 1];
}

INLINE void store_all(const Step &step, u32 which, Section section) {
    EACH(at, section, 2) word(step.pool[at]) = step.pool[at + 1];
}

INLINE void set_all(const Step &step, u32 which, Section section, u32 value) {
    EACH(at, section, 1) flag(step.pool[at]) = value;
}

// Where a member's buffer is mapped here, or 0 if the member has put it in its window.
INLINE u64 resolve(const Step &step, u64 member, u64 entry) {
    if (!entry) return 0;
    u64 base = word(step.mappings + (member * EXPORTS + ((entry >> 48) - 1) % EXPORTS) * 8);
    return base + (entry & ((1ull << 48) - 1));
}

// Leaves the host both sides of a disagreement: who it is with, this rank's stamp, and theirs.
INLINE void testify(u64 evidence, u64 record, u64 member, u64 what, u64 count, u64 len) {
    word(evidence + 8) = what, word(evidence + 16) = count, word(evidence + 24) = len;
    for (u32 at = 0; at < 24; at += 8) word(evidence + 32 + at) = word(record + at);
    fence();
    word(evidence) = member + 1;
    fence();
}

INLINE void open(const Step &step, u32 which, Snapshot &found) {
    __shared__ u32 wrong;
    if (threadIdx.x == 0) found.failed = 0, wrong = POOL;
    if (which || step.mode & SPINS) {
        store_all(step, which, ANNOUNCE);
        if (has(step, which, SIGNAL)) {
            if (threadIdx.x < 32) fence();
            __syncthreads();
            set_all(step, which, SIGNAL, 1);
        }
        __syncthreads();
        EACH(at, AWAIT, 1) while (!word(step.pool[at])) pause();
    }
    __syncthreads();
    store_all(step, which, ARRIVE);
    // A host that gives up sets the verdict and then reads the claim. This does the reverse.
    if (threadIdx.x < 32 && has(step, which, ARRIVE)) strict_fence();
    __syncthreads();
    // Another warp than the one that checks, so that they wait for the host's memory together.
    for (u32 at = (threadIdx.x + 32) % blockDim.x; at < 2; at += blockDim.x)
        if (word(step.verdicts[at])) found.failed = 1;
    // A thread takes one word of a record. Reads of one line by one thread would take their turns.
    u32 first = step.starts[which + CHECK], records = (step.starts[which + CHECK + 1] - first) / 5;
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
            testify(step.evidence, check[0], check[1], check[2], check[3], check[4]);
        }
        // The host may have cleared a verdict that this step has only read.
        if (!found.failed || step.verdicts[0] != step.verdicts[1])
            word(step.verdicts[0]) = word(step.verdicts[1]) = 1;
        found.failed = 1;
    }
    __syncthreads();
    set_all(step, which, AWAIT, 0);
    if (!found.failed) store_all(step, which, STAMP);
}

// Up to 16 bytes, at any address.
INLINE Packet load(const u8 *from, u32 len) {
    if (len == PACKET && (u64)from % PACKET == 0) return load_aligned(from);
    if (len == PACKET && (u64)from % 4 == 0) {
        const volatile u32 *words = (const volatile u32 *)from;
        return {words[0] | (u64)words[1] << 32, words[2] | (u64)words[3] << 32};
    }
    Packet packet = {0, 0};
#pragma unroll 1
    while (len--) {
        packet.high = packet.high << 8 | packet.low >> 56;
        packet.low = packet.low << 8 | ((const volatile u8 *)from)[len];
    }
    return packet;
}

INLINE void store(u8 *to, u32 len, Packet packet) {
    if (len == PACKET && (u64)to % PACKET == 0) return store_aligned(to, packet);
    if (len == PACKET && (u64)to % 4 == 0) {
        u32 *words = (u32 *)to;
        words[0] = packet.low, words[1] = packet.low >> 32;
        words[2] = packet.high, words[3] = packet.high >> 32;
        return;
    }
#pragma unroll 1
    for (u32 at = 0; at < len; at++) {
        to[at] = packet.low;
        packet = {packet.low >> 8 | packet.high << 56, packet.high >> 8};
    }
}

// A kind of element says how to widen its bits, combine and finish it, and narrow it again.
template <class Bits, class Unsigned, class Signed> struct Integer {
    typedef Unsigned Wide;
    enum { SIZE = sizeof(Bits), SPARE = 8 * (sizeof(Wide) - SIZE) };

    static INLINE Wide widen(u64 bits, u32 mode) {
        return SIZE == 1 && mode & BOOLEAN ? (Bits)bits != 0 : (Bits)bits;
    }
    static INLINE u64 narrow(Wide value) { return (Bits)value; }
    static INLINE Wide scale(Wide value, double) { return value; }
    static INLINE Wide divide(Wide value, u32 ranks, u32 mode) {
        if (mode & SIGNED) return ((Signed)(value << SPARE) >> SPARE) / (Signed)ranks;
        return (Wide)(Bits)value / ranks;
    }
    static INLINE Wide combine(u32 reduction, Wide a, Wide b, u32 mode) {
        Wide sign = mode & SIGNED ? (Wide)1 << (8 * SIZE - 1) : 0;
        switch (reduction) {
        case SUM: return a + b;
        case PRODUCT: return a * b;
        case MIN: return (b ^ sign) < (a ^ sign) ? b : a;
        case MAX: return (b ^ sign) > (a ^ sign) ? b : a;
        case AND: return a & b;
        case OR: return a | b;
        default: return a ^ b;
        }
    }
};

template <class Float, int size> struct Real {
    typedef Float Wide;
    enum { SIZE = size };

    static INLINE Wide scale(Wide value, double factor) { return value * (Wide)factor; }
    static INLINE Wide divide(Wide value, u32 ranks, u32) { return value / (Wide)ranks; }
    static INLINE Wide combine(u32 reduction, Wide a, Wide b, u32) {
        switch (reduction) {
        case SUM: return a + b;
        case PRODUCT: return a * b;
        case MIN: return b < a || b != b ? b : a;
        default: return b > a || b != b ? b : a;
        }
    }
};

struct F16 : Real<float, 2> {
    static INLINE float widen(u64 bits, u32) { return from_f16(bits); }
    static INLINE u64 narrow(float value) { return to_f16(value); }
};

struct Bf16 : Real<float, 2> {
    static INLINE float widen(u64 bits, u32) { return __uint_as_float((u32)bits << 16); }
    static INLINE u64 narrow(float value) {
        u32 bits = __float_as_uint(value);
        return value != value ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    }
};

struct F32 : Real<float, 4> {
    static INLINE float widen(u64 bits, u32) { return __uint_as_float(bits); }
    static INLINE u64 narrow(float value) { return __float_as_uint(value); }
};

struct F64 : Real<double, 8> {
    static INLINE double widen(u64 bits, u32) { return __longlong_as_double(bits); }
    static INLINE u64 narrow(double value) { return __double_as_longlong(value); }
};

// A move whose operands have been looked up: the sources, and then the targets.
struct Move {
    u64 len;
    u32 sources, operands;
    u8 **places;
    double *factors;

    INLINE u32 part(u64 at) const { return at >= len ? 0 : len - at < PACKET ? len - at : PACKET; }

    INLINE void deliver(u64 at, Packet packet) const {
#pragma unroll 1
        for (u32 target = sources; target < operands; target++)
            store(places[target] + at, part(at), packet);
    }
};

// A thread takes the packets at `at`, `at + stride` and so on.
struct Copy {
    static INLINE void run(const Step &, const Move &move, u64 at, u64 stride) { run(move, at, stride); }

    static INLINE void run(const Move &move, u64 at, u64 stride) {
        u8 *from = move.places[0], *to = move.places[1];
        if (move.operands == 2 && ((u64)from | (u64)to) % PACKET == 0) {
#pragma unroll 1
            for (; at + (STREAMED - 1) * stride + PACKET <= move.len; at += STREAMED * stride) {
                Packet packets[STREAMED];
#pragma unroll
                for (u32 i = 0; i < STREAMED; i++) packets[i] = load_aligned(from + at + i * stride);
#pragma unroll
                for (u32 i = 0; i < STREAMED; i++) store_aligned(to + at + i * stride, packets[i]);
            }
        }
        for (; at < move.len; at += AT_ONCE * stride) {
            Packet packets[AT_ONCE];
#pragma unroll
            for (u32 i = 0; i < AT_ONCE; i++)
                packets[i] = load(move.places[0] + at + i * stride, move.part(at + i * stride));
#pragma unroll
            for (u32 i = 0; i < AT_ONCE; i++) move.deliver(at + i * stride, packets[i]);
        }
    }
};

// A second step only spoils.
struct Idle {
    static INLINE void run(const Step &, const Move &, u64, u64) {}
};

template <class Kind> struct Reduce {
    typedef typename Kind::Wide Wide;
    enum { LANES = PACKET / Kind::SIZE, BITS = 8 * Kind::SIZE };
#define EACH_LANE _Pragma("unroll") for (u32 lane = 0; lane < LANES; lane++)

    // Combines one more source with the sum of those before it.
    static INLINE void fold(const Step &step, const Move &move, u32 source, Packet packet, Wide *sum) {
        Wide next[LANES];
        EACH_LANE {
            u64 half = lane < LANES / 2 ? packet.low : packet.high;
            next[lane] = Kind::widen(half >> lane * BITS % 64, step.mode);
        }
        if (step.mode & SCALES) {
            double factor = move.factors[source];
            EACH_LANE next[lane] = Kind::widen(Kind::narrow(Kind::scale(next[lane], factor)), 0);
        }
        if (source == 0) {
            EACH_LANE sum[lane] = next[lane];
        } else if (step.reduction == SUM) {
            EACH_LANE sum[lane] = Kind::combine(SUM, sum[lane], next[lane], 0);
        } else {
            EACH_LANE sum[lane] = Kind::combine(step.reduction, sum[lane], next[lane], step.mode);
        }
    }

    static INLINE void run(const Step &step, const Move &move, u64 at, u64 stride) {
#pragma unroll 1
        for (; at < move.len; at += stride) {
            Wide sum[LANES] = {};
#pragma unroll 1
            for (u32 first = 0; first < move.sources; first += AT_ONCE) {
                Packet packets[AT_ONCE] = {};
#pragma unroll
                for (u32 i = 0; i < AT_ONCE; i++)
                    if (first + i < move.sources)
                        packets[i] = load(move.places[first + i] + at, move.part(at));
#pragma unroll 1
                for (u32 source = first; source < first + AT_ONCE && source < move.sources; source++) {
                    fold(step, move, source, packets[0], sum);
#pragma unroll
                    for (u32 i = 1; i < AT_ONCE; i++) packets[i - 1] = packets[i];
                }
            }
            if (step.mode & DIVIDES) {
                EACH_LANE sum[lane] = Kind::divide(sum[lane], step.ranks, step.mode);
            }
            Packet result = {0, 0};
            EACH_LANE {
                u64 bits = Kind::narrow(sum[lane]) << lane * BITS % 64;
                (lane < LANES / 2 ? result.low : result.high) |= bits;
            }
            move.deliver(at, result);
        }
    }
};

// A move is its length, its numbers of sources and targets, and two words for each of those. One
// without a source is made only after a failure, and then no other is.
template <class Work> INLINE void run_moves(const Step &step, u32 which, const Snapshot &found) {
    __shared__ u8 *places[POOL / 2];
    __shared__ double factors[POOL / 2];
    // The tiles of all the moves are dealt out to the blocks in turn.
    u32 blocks = which ? 1 : gridDim.x, first_tile = which ? 0 : blockIdx.x;
    for (u32 at = step.starts[which + MOVE]; at < step.starts[which + MOVE + 1];) {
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
            if (buffer && found.buffers[buffer - 1])
                address = found.buffers[buffer - 1] + (elsewhere & ((1ull << 56) - 1));
            places[i] = reach(address, move.len);
            factors[i] = buffer ? __longlong_as_double(found.factors[(buffer - 1) / 2]) : step.factor;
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

// Every block but the one that is to open the first step waits for what that one finds.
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

// Returns whether this block is the last to end. It then raises the flags, after every block's bytes.
INLINE bool close(const Step &step, u32 which, const Snapshot &found) {
    __shared__ bool last;
    __syncthreads();
    if (threadIdx.x == 0) {
        last = which || gridDim.x == 1;
        if (!last) {
            local_fence();
            last = atomicAdd(counter(step, FINISHED), 1u) == gridDim.x - 1;
            if (last) *counter(step, BEGUN) = *counter(step, OPENED) = *counter(step, FINISHED) = 0;
        }
        if (last && (has(step, which, RAISE) || has(step, which, LEAVE))) fence();
    }
    __syncthreads();
    if (!last) return false;
    if (has(step, which, RAISE)) {
        if (!found.failed) set_all(step, which, RAISE, 1);
        if (threadIdx.x < 32 && has(step, which, LEAVE)) fence();
        __syncthreads();
    }
    store_all(step, which, LEAVE);
    return true;
}

template <class Work> INLINE void run(const Step &step) {
    __shared__ Snapshot found;
    __shared__ bool opens;
    begin(step, found, opens);
    if (opens) open(step, 0, found), publish(step, found);
    run_moves<Work>(step, 0, found);
    if (!close(step, 0, found) || step.steps == 1) return;
    __syncthreads();
    open(step, SECTIONS, found);
    run_moves<Idle>(step, SECTIONS, found);
    close(step, SECTIONS, found);
}

// Sends and receives that go on independently of each other, for as long as they take.
// `batch.rs` writes the parameter. The blocks must be able to run at the same time.
enum { SLOTS = 4, MESSAGES = 56, CONTROL = 256, FULL = 64, EMPTY = 128, MARK = 8 };
const u64 FRESH_MARK = 1ull << 32 | 1;

struct Batch {
    u64 verdict, evidence;
    u64 lane_count;
    struct Lane {
        u64 controls, slots;
        u32 slot_len, member, sends;
        u16 first, end;
    } lanes[MESSAGES];
    struct Message {
        u64 address, len, tag, chunk;
    } messages[MESSAGES];
};

// One slot of one lane. It carries every fourth chunk of each message, and belongs to one block.
struct Strand {
    u64 offset;
    u32 message, marked;
};

enum Outlook { BLOCKED, READY, FAILED };

// Goes on to the next message while the present one has no chunk here. An empty one has one, in slot 0.
INLINE void settle(const Batch &batch, u32 index, Strand &strand) {
    u32 end = batch.lanes[index / SLOTS].end;
    while (strand.message < end && strand.offset && strand.offset >= batch.messages[strand.message].len)
        if (++strand.message < end) strand.offset = index % SLOTS * batch.messages[strand.message].chunk;
}

INLINE Outlook claim(const Batch &batch, const Batch::Lane &lane, u64 control, u64 len, Strand &strand) {
    const Batch::Message &message = batch.messages[strand.message];
    u64 awaited = control + (lane.sends ? EMPTY : FULL);
    if (!word(awaited)) {
        if (!strand.marked) word(awaited + MARK) = FRESH_MARK, strand.marked = 1;
        pause();
        return BLOCKED;
    }
    if (strand.marked) word(awaited + MARK) = 0, strand.marked = 0;
    fence();
    if (word(batch.verdict)) return FAILED;
    if (lane.sends) {
        word(control) = message.tag, word(control + 16) = message.len, word(control + 24) = len;
    } else if (word(control) != message.tag || word(control + 16) != message.len) {
        testify(batch.evidence, control, lane.member, message.tag, 0, message.len);
        word(batch.verdict) = 1;
        return FAILED;
    }
    flag(awaited) = 0;
    return READY;
}

INLINE void run_batch(const Batch &batch) {
    __shared__ Strand strands[MESSAGES * SLOTS];
    __shared__ Outlook outlook;
    __shared__ u8 *places[2];
    u32 count = batch.lane_count * SLOTS;
    for (u32 index = threadIdx.x; index < count; index += blockDim.x) {
        u32 first = batch.lanes[index / SLOTS].first;
        strands[index] = {index % SLOTS * batch.messages[first].chunk, first, 0};
        settle(batch, index, strands[index]);
    }
    for (bool unfinished = true; unfinished;) {
        unfinished = false;
        for (u32 index = blockIdx.x; index < count; index += gridDim.x) {
            __syncthreads();
            const Batch::Lane &lane = batch.lanes[index / SLOTS];
            Strand &strand = strands[index];
            if (strand.message == lane.end) continue;
            unfinished = true;
            const Batch::Message &message = batch.messages[strand.message];
            u64 control = lane.controls + index % SLOTS * CONTROL, left = message.len - strand.offset;
            Move move = {left < message.chunk ? left : message.chunk, 1, 2, places, nullptr};
            if (threadIdx.x == 0 && (outlook = claim(batch, lane, control, move.len, strand)) == READY && move.len) {
                places[lane.sends] = reach(lane.slots + (u64)(index % SLOTS) * lane.slot_len, move.len);
                places[!lane.sends] = reach(message.address + strand.offset, move.len);
            }
            __syncthreads();
            // The other strands go on until they are released, and clear their marks.
            if (outlook == FAILED && threadIdx.x == 0) strand.message = lane.end;
            if (outlook != READY) continue;
            Copy::run(move, threadIdx.x * PACKET, blockDim.x * PACKET);
            __syncthreads();
            if (threadIdx.x == 0) {
                fence();
                flag(control + (lane.sends ? FULL : EMPTY)) = 1;
                strand.offset += SLOTS * message.chunk;
                settle(batch, index, strand);
            }
        }
    }
}

BATCH_KERNEL(byway_batch) { run_batch(batch); }
KERNEL(byway_copy) { run<Copy>(step); }
KERNEL(byway_int8) { run<Reduce<Integer<u8, u32, int>>>(step); }
KERNEL(byway_int16) { run<Reduce<Integer<u16, u32, int>>>(step); }
KERNEL(byway_int32) { run<Reduce<Integer<u32, u32, int>>>(step); }
KERNEL(byway_int64) { run<Reduce<Integer<u64, u64, long long>>>(step); }
KERNEL(byway_f16) { run<Reduce<F16>>(step); }
KERNEL(byway_bf16) { run<Reduce<Bf16>>(step); }
KERNEL(byway_f32) { run<Reduce<F32>>(step); }
KERNEL(byway_f64) { run<Reduce<F64>>(step); }
