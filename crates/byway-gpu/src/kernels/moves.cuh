// Copying and combining bytes, with the same results as `arithmetic.rs`.

enum { PACKET = 16 };
// How many loads a thread has under way: as a rule, and in a plain copy.
enum { AT_ONCE = 4, STREAMED = 8 };
enum Mode { SIGNED = 4, BOOLEAN = 8, SCALES = 16, DIVIDES = 32 };
// A factor is a double, or with `TYPED` an element. With `FETCHED` the step has only its address.
enum Factor { TYPED = 64, FETCHED = 128 };
enum Reduction { SUM, PRODUCT, MIN, MAX, AND, OR, XOR };

INLINE Packet load_bytes(const u8 *from, u32 len) {
    Packet packet = {0, 0};
#pragma unroll 1
    while (len--) {
        packet.high = packet.high << 8 | packet.low >> 56;
        packet.low = packet.low << 8 | ((const volatile u8 *)from)[len];
    }
    return packet;
}

INLINE void store_bytes(u8 *to, u32 len, Packet packet) {
#pragma unroll 1
    for (u32 at = 0; at < len; at++) {
        to[at] = packet.low;
        packet = {packet.low >> 8 | packet.high << 56, packet.high >> 8};
    }
}

// At a multiple of 4.
INLINE Packet load_words(const u8 *from) {
    const u32 *words = (const u32 *)from;
    return {words[0] | (u64)words[1] << 32, words[2] | (u64)words[3] << 32};
}

// At 2 past one.
INLINE Packet load_halves(const u8 *from) {
    const u32 *words = (const u32 *)(from + 2);
    u64 first = *(const u16 *)from, last = *(const u16 *)(from + 14), middle = words[1];
    return {first | (u64)words[0] << 16 | middle << 48, middle >> 16 | (u64)words[2] << 16 | last << 48};
}

// Up to 16 bytes, at any address. What another rank writes while this kernel runs is always aligned, so
// other packets may come from a cache.
INLINE Packet load(const u8 *from, u32 len) {
    if (len == PACKET && (u64)from % PACKET == 0) return load_aligned(from);
    if (len != PACKET || (u64)from % 2) return load_bytes(from, len);
    return (u64)from % 4 ? load_halves(from) : load_words(from);
}

INLINE void store(u8 *to, u32 len, Packet packet) {
    if (len == PACKET && (u64)to % PACKET == 0) return store_aligned(to, packet);
    if (len != PACKET || (u64)to % 2) return store_bytes(to, len, packet);
    if ((u64)to % 4 == 0) {
        u32 *words = (u32 *)to;
        words[0] = packet.low, words[1] = packet.low >> 32;
        words[2] = packet.high, words[3] = packet.high >> 32;
        return;
    }
    u32 *words = (u32 *)(to + 2);
    *(u16 *)to = packet.low, *(u16 *)(to + 14) = packet.high >> 48;
    words[0] = packet.low >> 16, words[1] = packet.low >> 48 | packet.high << 16, words[2] = packet.high >> 16;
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

template <class Kind> struct Reduce {
    typedef typename Kind::Wide Wide;
    enum { LANES = PACKET / Kind::SIZE, BITS = 8 * Kind::SIZE };
#define EACH_LANE _Pragma("unroll") for (u32 lane = 0; lane < LANES; lane++)

    // Combines one more source with the sum of those before it.
    static INLINE void fold(u32 mode, u32 reduction, bool is_first, Packet packet, bool scales, u64 bits, Wide *sum) {
        Wide next[LANES];
        EACH_LANE {
            u64 half = lane < LANES / 2 ? packet.low : packet.high;
            next[lane] = Kind::widen(half >> lane * BITS % 64, mode);
        }
        if (scales) {
            Wide factor = mode & TYPED ? Kind::widen(bits, 0) : Kind::of_double(bits);
            EACH_LANE next[lane] = Kind::widen(Kind::narrow(next[lane] * factor), 0);
        }
        if (is_first) {
            EACH_LANE sum[lane] = next[lane];
        } else if (reduction == SUM) {
            EACH_LANE sum[lane] = Kind::combine(SUM, sum[lane], next[lane], 0);
        } else {
            EACH_LANE sum[lane] = Kind::combine(reduction, sum[lane], next[lane], mode);
        }
    }

    static INLINE Packet result(u32 mode, u32 ranks, Wide *sum) {
        if (mode & DIVIDES) {
            EACH_LANE sum[lane] = Kind::divide(sum[lane], ranks, mode);
        }
        Packet packet = {0, 0};
        EACH_LANE (lane < LANES / 2 ? packet.low : packet.high) |= Kind::narrow(sum[lane]) << lane * BITS % 64;
        return packet;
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
                    fold(step.mode, step.reduction, source == 0, packets[0], step.mode & SCALES, move.factors[source], sum);
#pragma unroll
                    for (u32 i = 1; i < AT_ONCE; i++) packets[i - 1] = packets[i];
                }
            }
            move.deliver(at, result(step.mode, step.ranks, sum));
        }
    }
};

// Every kind of element: its number, as in `arithmetic.rs` here, its kernel's name, and its type.
#define EACH_KIND(with)                                                                              \
    with(0, f32, F32) with(1, bf16, Bf16) with(2, f16, F16) with(3, f64, F64)                        \
    with(4, e4m3, Minifloat<3>) with(5, e5m2, Minifloat<2>) with(6, int8, Integer<u8, u32, int>)     \
    with(7, int16, Integer<u16, u32, int>) with(8, int32, Integer<u32, u32, int>)                    \
    with(9, int64, Integer<u64, u64, long long>)

// The sum of one packet, of a kind that is chosen when the kernel runs.
struct Sum {
    u32 words[PACKET];

    INLINE void get(u32 at, u32 &to) const { to = words[at]; }
    INLINE void get(u32 at, float &to) const { to = __uint_as_float(words[at]); }
    INLINE void get(u32 at, u64 &to) const { to = words[2 * at] | (u64)words[2 * at + 1] << 32; }
    INLINE void get(u32 at, double &to) const { to = __longlong_as_double(words[2 * at] | (u64)words[2 * at + 1] << 32); }
    INLINE void set(u32 at, u32 value) { words[at] = value; }
    INLINE void set(u32 at, float value) { words[at] = __float_as_uint(value); }
    INLINE void set(u32 at, u64 value) { words[2 * at] = value, words[2 * at + 1] = value >> 32; }
    INLINE void set(u32 at, double value) { set(at, (u64)__double_as_longlong(value)); }

    template <class Kind>
    INLINE void add_as(u32 mode, u32 reduction, bool is_first, Packet packet, bool scales, u64 factor) {
        enum { LANES = PACKET / Kind::SIZE };
        typename Kind::Wide sum[LANES];
        EACH_LANE get(lane, sum[lane]);
        Reduce<Kind>::fold(mode, reduction, is_first, packet, scales, factor, sum);
        EACH_LANE set(lane, sum[lane]);
    }

    template <class Kind> INLINE Packet result_as(u32 mode, u32 ranks) const {
        enum { LANES = PACKET / Kind::SIZE };
        typename Kind::Wide sum[LANES];
        EACH_LANE get(lane, sum[lane]);
        return Reduce<Kind>::result(mode, ranks, sum);
    }

    INLINE void add(u32 kind, u32 mode, u32 reduction, bool is_first, Packet packet, bool scales, u64 factor) {
#define ADD(number, name, ...) \
    if (kind == number) return add_as<__VA_ARGS__>(mode, reduction, is_first, packet, scales, factor);
        EACH_KIND(ADD)
    }

    INLINE Packet result(u32 kind, u32 mode, u32 ranks) const {
#define RESULT(number, name, ...) if (kind == number) return result_as<__VA_ARGS__>(mode, ranks);
        EACH_KIND(RESULT)
        return {};
    }
};
