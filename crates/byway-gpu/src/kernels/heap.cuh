// The symmetric heap as device code sees it, in the library's kernels and in a program's own.
// `heap_gpu.cuh` comes first. `heap_layout.rs` has the host's half of every number here.
#pragma once

namespace byway_heap {

// Who makes an atomic: the GPU, the GPU under a lock that the proxy holds for it, or a proxy.
enum Atomics : u32 { NATIVE, LOCKED, BY_PROXY };

struct State {
    u64 base, len;
    // By rank, where its heap is mapped, or 0.
    u64 peers;
    // For each team its size, this rank's place, and the members. A size of 0 is no team.
    u64 teams;
    // In GPU memory: the next ticket for the queue, and then the number of threads that have failed.
    u64 counters;
    // In pinned memory.
    u64 status;
    u32 rank, size;
    Atomics atomics;
    u32 has_unmapped;
};

enum : u64 {
    // The heap begins with a slot for each team: the number of its barriers, and a flag for each round.
    TEAMS = 128, SLOT_LEN = 256, RESERVED = 64 << 10,
    // The status page.
    TIMEOUT = 0, FAULT = 64, HEADS = 4096, SLOTS = 512, HEAD_LEN = 128, PAYLOAD_LEN = 16 << 10,
    PAYLOADS = HEADS + SLOTS * HEAD_LEN,
    // A slot's head.
    LAP = 0, POSTED = 8, ANSWERED = 16, WHAT = 24, OFFSET = 32, LEN = 40, FIRST = 48, SECOND = 56,
    // In place of an offset in this rank's heap.
    IN_PAYLOAD = ~0ull,
};

enum Request : u32 { PUT, GET, ATOMIC, QUIET, LOCK };
enum Atomic : u32 { FETCH, SWAP, COMPARE_SWAP, ADD, AND, OR, XOR };
enum Fault : u32 { NO_SUCH_RANK = 1, OUTSIDE, MISALIGNED, NO_SUCH_TEAM, NO_SUCH_CONSTANT, LATE, EXIT };

template <class T> static BYWAY_DEVICE volatile T &at(u64 address) { return *(volatile T *)reach(address, sizeof(T)); }
static BYWAY_DEVICE volatile u64 &word(u64 address) { return at<u64>(address); }

// Tells the proxy, which ends the process. The trap is for a proxy that cannot.
static BYWAY_SLOW void fail(const State &state, Fault fault, u64 first, u64 second) {
    if (fetch_add<u64>(state.counters + 8, 1) == 0) {
        word(state.status + FAULT + 8) = first, word(state.status + FAULT + 16) = second;
        fence();
        word(state.status + FAULT) = fault;
        fence();
    }
    for (u64 began = now(); now() - began < 20000000000ull;) doze(1000000);
    trap();
}

struct Waiter {
    u64 began;
    u32 turns;
};

// What a thread does between two looks at something that it waits for.
static BYWAY_DEVICE void linger(const State &state, Waiter &waiter) {
    u32 turns = ++waiter.turns;
    if (turns > 64) doze(turns < 4096 ? turns : 4096);
    if (turns == 64) waiter.began = now();
    if (turns % 256 == 0 && now() - waiter.began > word(state.status + TIMEOUT)) fail(state, LATE, 0, 0);
}

static BYWAY_DEVICE void await(const State &state, u64 address, u64 least) {
    for (Waiter waiter = {0, 0}; word(address) < least;) linger(state, waiter);
    fence();
}

static BYWAY_DEVICE bool holds(const State &state, u64 address, u64 len) {
    u64 offset = address - state.base;
    return offset >= RESERVED && offset <= state.len && len <= state.len - offset;
}

// Checks a call's arguments. `alignment` is a power of two.
static BYWAY_DEVICE u64 offset_of(const State &state, u64 address, u64 len, u64 alignment, int rank) {
    if ((u32)rank >= state.size) fail(state, NO_SUCH_RANK, (long long)rank, 0);
    if (!holds(state, address, len)) fail(state, OUTSIDE, address, len);
    if (address & (alignment - 1)) fail(state, MISALIGNED, address, alignment);
    return address - state.base;
}

static BYWAY_DEVICE u64 heap_of(const State &state, int rank) {
    return *(const u64 *)reach(state.peers + 8 * (u64)rank, 8);
}

// Moves as many whole `T`s as there are from `done` on, if both ends are aligned for them.
template <class Scope, class T> static BYWAY_DEVICE u64 copy_as(char *to, const char *from, u64 done, u64 len) {
    if (((u64)to | (u64)from) % sizeof(T)) return done;
    u64 count = (len - done) / sizeof(T), step = Scope::count(), index = Scope::index();
    T *target = (T *)(to + done);
    const T *source = (const T *)(from + done);
    // Several loads are under way before the first store waits for one.
    for (; sizeof(T) > 8 && index + 3 * step < count; index += 4 * step) {
        T a = fresh(source + index), b = fresh(source + index + step);
        T c = fresh(source + index + 2 * step), d = fresh(source + index + 3 * step);
        target[index] = a, target[index + step] = b, target[index + 2 * step] = c, target[index + 3 * step] = d;
    }
#pragma unroll 1
    for (; index < count; index += step) target[index] = fresh(source + index);
    return done + count * sizeof(T);
}

// No aligned element is torn.
template <class Scope> static BYWAY_DEVICE void copy(u64 to_address, u64 from_address, u64 len) {
    char *to = (char *)reach(to_address, len);
    const char *from = (const char *)reach(from_address, len);
    u64 done = copy_as<Scope, Packet>(to, from, 0, len);
    done = copy_as<Scope, u64>(to, from, done, len);
    done = copy_as<Scope, u32>(to, from, done, len);
    done = copy_as<Scope, unsigned short>(to, from, done, len);
    copy_as<Scope, char>(to, from, done, len);
}

static BYWAY_DEVICE void store(u64 address, u32 width, u64 bits) {
    if (width == 8) at<u64>(address) = bits;
    else if (width == 4) at<u32>(address) = (u32)bits;
    else if (width == 2) at<unsigned short>(address) = (unsigned short)bits;
    else at<unsigned char>(address) = (unsigned char)bits;
}

static BYWAY_DEVICE u64 load(u64 address, u32 width) {
    if (width == 8) return at<u64>(address);
    if (width == 4) return at<u32>(address);
    return width == 2 ? at<unsigned short>(address) : at<unsigned char>(address);
}

// A place in the queue. The proxy takes them in the order of their tickets, so a thread that holds
// one never waits for another.
struct Slot {
    u64 ticket, head, payload;

    BYWAY_DEVICE Slot(const State &state, u64 ticket)
        : ticket(ticket), head(state.status + HEADS + ticket % SLOTS * HEAD_LEN),
          payload(state.status + PAYLOADS + ticket % SLOTS * PAYLOAD_LEN) {}

    // Only the first thread may post it or leave it.
    template <class Scope> static BYWAY_DEVICE Slot take(const State &state) {
        u64 ticket = 0;
        if (Scope::index() == 0) {
            ticket = fetch_add<u64>(state.counters, 1);
            await(state, Slot(state, ticket).head + LAP, ticket / SLOTS);
        }
        u32 place = Scope::share(ticket % SLOTS, SLOTS);
        return Slot(state, Scope::index() == 0 ? ticket : place);
    }

    // If it `waits`, it returns with the answer, and the slot must then be left.
    BYWAY_DEVICE void post(const State &state, u32 what, bool waits, int rank, u64 offset, u64 len,
                           u64 first, u64 second) const {
        word(head + WHAT) = what | (u64)waits << 16 | (u64)rank << 32;
        word(head + OFFSET) = offset, word(head + LEN) = len;
        word(head + FIRST) = first, word(head + SECOND) = second;
        fence();
        word(head + POSTED) = ticket + 1;
        if (waits) await(state, head + ANSWERED, ticket + 1);
    }

    BYWAY_DEVICE void leave() const {
        fence();
        word(head + LAP) = ticket / SLOTS + 1;
    }
};

template <class Scope>
static BYWAY_SLOW void move_by_queue(const State &state, Request request, u64 offset, u64 local, u64 len,
                                     int rank, bool waits) {
    // The proxy reaches this rank's heap itself.
    if (holds(state, local, len)) {
        fence();
        Scope::meet();
        if (Scope::index() != 0) return;
        Slot slot = Slot::take<Thread>(state);
        slot.post(state, request, waits, rank, offset, len, local - state.base, 0);
        if (waits) slot.leave();
        return;
    }
    for (u64 done = 0; done < len; done += PAYLOAD_LEN) {
        u64 part = len - done < PAYLOAD_LEN ? len - done : (u64)PAYLOAD_LEN;
        Slot slot = Slot::take<Scope>(state);
        if (request == PUT) {
            copy<Scope>(slot.payload, local + done, part);
            fence();
            Scope::meet();
        }
        if (Scope::index() == 0) slot.post(state, request, request == GET, rank, offset + done, part, IN_PAYLOAD, 0);
        if (request == GET) {
            Scope::meet();
            copy<Scope>(local + done, slot.payload, part);
            Scope::meet();
            if (Scope::index() == 0) slot.leave();
        }
    }
}

// Unless it `waits`, the local bytes may be in use until the next `quiet`.
template <class Scope>
static BYWAY_DEVICE void move(const State &state, Request request, u64 remote, u64 local, u64 len, int rank, bool waits) {
    if (len == 0) return;
    u64 offset = offset_of(state, remote, len, 1, rank), heap = heap_of(state, rank);
    Scope::meet();
    if (heap == 0) move_by_queue<Scope>(state, request, offset, local, len, rank, waits);
    else copy<Scope>(request == PUT ? heap + offset : local, request == PUT ? local : heap + offset, len);
    Scope::meet();
}

static BYWAY_SLOW u64 word_by_queue(const State &state, Request request, u64 offset, u32 width, u64 bits, int rank) {
    Slot slot = Slot::take<Thread>(state);
    if (request == PUT) store(slot.payload, width, bits);
    slot.post(state, request, request == GET, rank, offset, width, IN_PAYLOAD, 0);
    if (request == GET) bits = load(slot.payload, width), slot.leave();
    return bits;
}

static BYWAY_DEVICE void put_at(const State &state, u64 offset, u32 width, u64 bits, int rank) {
    u64 heap = heap_of(state, rank);
    if (heap == 0) word_by_queue(state, PUT, offset, width, bits, rank);
    else store(heap + offset, width, bits);
}

static BYWAY_DEVICE void put_word(const State &state, u64 remote, u32 width, u64 bits, int rank) {
    put_at(state, offset_of(state, remote, width, width, rank), width, bits, rank);
}

static BYWAY_DEVICE u64 get_word(const State &state, u64 remote, u32 width, int rank) {
    u64 offset = offset_of(state, remote, width, width, rank), heap = heap_of(state, rank);
    return heap == 0 ? word_by_queue(state, GET, offset, width, 0, rank) : load(heap + offset, width);
}

template <class T> static BYWAY_DEVICE T native_atomic(Atomic op, u64 address, T value, T expected) {
    switch (op) {
    case SWAP: return fetch_swap(address, value);
    case COMPARE_SWAP: return compare_swap(address, expected, value);
    case ADD: return fetch_add(address, value);
    case AND: return fetch_and(address, value);
    case OR: return fetch_or(address, value);
    case XOR: return fetch_xor(address, value);
    default: return at<T>(address);
    }
}

static BYWAY_SLOW u64 atomic_by_queue(const State &state, Atomic op, u64 offset, u32 width, u64 value,
                                      u64 expected, int rank, bool fetches) {
    u64 heap = heap_of(state, rank), old;
    Slot slot = Slot::take<Thread>(state);
    if (state.atomics == LOCKED) {
        // Leaving the slot gives the lock back.
        slot.post(state, LOCK, true, rank, 0, 0, 0, 0);
        old = load(heap + offset, width);
        u64 next = op == ADD ? old + value : op == AND ? old & value : op == OR ? old | value : op == XOR ? old ^ value : value;
        if (op != FETCH && (op != COMPARE_SWAP || old == expected)) store(heap + offset, width, next);
    } else {
        // A later store to a mapped heap could overtake it.
        bool waits = fetches || heap != 0;
        slot.post(state, ATOMIC | op << 8, waits, rank, offset, width, value, expected);
        if (!waits) return 0;
        old = word(slot.head + FIRST);
    }
    slot.leave();
    return old;
}

// `width` is 4 or 8, and the operands have no bits beyond it.
static BYWAY_DEVICE u64 atomic(const State &state, Atomic op, u64 remote, u32 width, u64 value, u64 expected,
                               int rank, bool fetches) {
    u64 offset = offset_of(state, remote, width, width, rank);
    if (state.atomics != NATIVE) return atomic_by_queue(state, op, offset, width, value, expected, rank, fetches);
    u64 address = heap_of(state, rank) + offset;
    return width == 8 ? native_atomic<u64>(op, address, value, expected)
                      : native_atomic<u32>(op, address, (u32)value, (u32)expected);
}

static BYWAY_SLOW void quiet_by_queue(const State &state) {
    Slot slot = Slot::take<Thread>(state);
    slot.post(state, QUIET, true, 0, 0, 0, 0, 0);
    slot.leave();
}

// Returns when all that came before it has landed. To keep order `fence` is enough, since the
// queue and each pair's messages keep theirs.
static BYWAY_DEVICE void quiet(const State &state) {
    fence();
    if (state.has_unmapped) quiet_by_queue(state);
}

static BYWAY_DEVICE u32 team_entry(const State &state, int team, u64 index) {
    return at<u32>(state.teams + 4 * ((u64)team * (state.size + 2) + index));
}

// 0 if there is no such team.
static BYWAY_DEVICE u32 team_size(const State &state, int team) {
    return (u32)team < TEAMS ? team_entry(state, team, 0) : 0;
}

static BYWAY_DEVICE u32 team_place(const State &state, int team) { return team_entry(state, team, 1); }
static BYWAY_DEVICE u32 team_member(const State &state, int team, u32 place) { return team_entry(state, team, 2 + place); }

// In round `r` each member tells the one that is 2^r places ahead how many barriers it has begun.
static BYWAY_SLOW void meet_team(const State &state, int team) {
    u32 size = team_size(state, team);
    if (size == 0) fail(state, NO_SUCH_TEAM, (long long)team, 0);
    u64 slot = team * SLOT_LEN, count = word(state.base + slot) + 1, flag = slot + 8;
    word(state.base + slot) = count;
    for (u32 distance = 1; distance < size; distance *= 2, flag += 8) {
        put_at(state, flag, 8, count, team_member(state, team, (team_place(state, team) + distance) % size));
        await(state, state.base + flag, count);
    }
}

template <class Scope> static BYWAY_DEVICE void barrier(const State &state, int team, bool quiets) {
    fence();
    Scope::meet();
    if (Scope::index() == 0) {
        if (quiets) quiet(state);
        meet_team(state, team);
    }
    Scope::meet();
}

} // namespace byway_heap
