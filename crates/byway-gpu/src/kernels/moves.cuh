// Copying and combining bytes, with the same results as `arithmetic.rs`.

enum { PACKET = 16 };
// How many loads a thread has under way: as a rule, and in a plain copy.
enum { AT_ONCE = 4, STREAMED = 8 };
enum Mode { SPINS = 2, SIGNED = 4, BOOLEAN = 8, SCALES = 16, DIVIDES = 32 };
// A factor is a double, or with `TYPED` an element. With `FETCHED` the step has only its address.
enum Factor { TYPED = 64, FETCHED = 128 };
enum Reduction { SUM, PRODUCT, MIN, MAX, AND, OR, XOR };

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
    static INLINE Wide of_double(u64) { return 1; }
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

    static INLINE Wide of_double(u64 bits) { return __longlong_as_double(bits); }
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

// As in `minifloat.rs`. Both formats fit in a half, whose conversion knows subnormals and infinities.
template <u32 MANTISSA> struct Minifloat : Real<float, 1> {
    enum : u32 {
        DROPPED = 23 - MANTISSA,
        GREATEST = MANTISSA == 3 ? 0x7e : 0x7b,
        REBIAS = (128 - (1 << (6 - MANTISSA))) << 23,
        ANCHOR = REBIAS + ((DROPPED + 1) << 23),
    };

    static INLINE float widen(u64 wider, u32) {
        u32 bits = (u8)wider, size = bits & 0x7f;
        if (MANTISSA == 2) return from_f16(bits << 8);
        return 256 * from_f16(size > GREATEST ? 0x7fff : (bits & 0x80) << 8 | size << 7);
    }
    static INLINE u64 narrow(float value) {
        u32 sign = __float_as_uint(value) >> 24 & 0x80, bits = __float_as_uint(value) & 0x7fffffff;
        u32 small = __float_as_uint(__uint_as_float(bits) + __uint_as_float(ANCHOR)) - ANCHOR;
        u32 normal = (bits - REBIAS + (1 << (DROPPED - 1)) - 1 + (bits >> DROPPED & 1)) >> DROPPED;
        u32 size = bits < REBIAS + (1 << 23) ? small : normal < GREATEST ? normal : GREATEST;
        return value != value ? 0x7f : sign | size;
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
    u64 *factors;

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

// A second step only poisons.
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
            u64 bits = move.factors[source];
            Wide factor = step.mode & TYPED ? Kind::widen(bits, 0) : Kind::of_double(bits);
            EACH_LANE next[lane] = Kind::widen(Kind::narrow(next[lane] * factor), 0);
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
