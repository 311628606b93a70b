/* The few operations that all of NVSHMEM's functions are made of, each for device code and for the host. */
#pragma once

#include <string.h>

#include "library.h"
#ifdef __CUDACC__
#include "module.cuh"
#endif
#ifndef BYWAY_FUNCTION
#define BYWAY_FUNCTION static inline
#define BYWAY_EITHER(device, host) (host)
#endif
#include "types.h"

#define BYWAY_STATE byway_heap::state()
#define BYWAY_ADDRESS(pointer) ((byway_heap::u64)(pointer))
#define BYWAY_MOVE(Scope, puts, remote, local, len, pe, waits)                                             \
    byway_heap::move<byway_heap::Scope>(BYWAY_STATE, puts ? byway_heap::PUT : byway_heap::GET, BYWAY_ADDRESS(remote), \
                                        BYWAY_ADDRESS(local), len, pe, waits)

#ifdef BYWAY_DEVICE
typedef byway_heap::Waiter byway_waiter;

static BYWAY_DEVICE int byway_translate_on_device(int from, int place, int to) {
    using namespace byway_heap;
    if ((u32)place >= team_size(state(), from)) return -1;
    for (u32 at = 0, rank = team_member(state(), from, place); at < team_size(state(), to); at++) {
        if (team_member(state(), to, at) == rank) return at;
    }
    return -1;
}

static BYWAY_DEVICE void *byway_pointer_on_device(const void *address, int pe) {
    using namespace byway_heap;
    u64 heap = (u32)pe < state().size && holds(state(), (u64)address, 0) ? heap_of(state(), pe) : 0;
    return (void *)(heap ? heap + ((u64)address - state().base) : 0);
}
#else
typedef struct {
    unsigned long long began;
    unsigned turns;
} byway_waiter;
#endif

/* A product that overflows is too long for any heap. */
BYWAY_FUNCTION size_t byway_bytes(size_t count, size_t width) { return count > SIZE_MAX / width ? SIZE_MAX : count * width; }

BYWAY_FUNCTION uint64_t byway_bits(const void *value, size_t width) {
    uint64_t bits = 0;
    memcpy(&bits, value, width);
    return bits;
}

BYWAY_FUNCTION int byway_my_pe(void) { return BYWAY_EITHER((int)BYWAY_STATE.rank, byway_nvshmem_team_place(0)); }

BYWAY_FUNCTION void byway_move(int puts, const void *remote, const void *local, size_t len, int pe, int waits) {
    (void)waits;
    BYWAY_EITHER(BYWAY_MOVE(Thread, puts, remote, local, len, pe, waits), byway_nvshmem_move(puts, remote, local, len, pe, 0));
}

BYWAY_FUNCTION void byway_store(const void *remote, size_t width, uint64_t bits, int pe) {
    BYWAY_EITHER(byway_heap::put_word(BYWAY_STATE, BYWAY_ADDRESS(remote), width, bits, pe),
                 byway_nvshmem_store(remote, width, bits, pe, 0));
}

BYWAY_FUNCTION uint64_t byway_load(const void *remote, size_t width, int pe) {
    return BYWAY_EITHER(byway_heap::get_word(BYWAY_STATE, BYWAY_ADDRESS(remote), width, pe),
                        byway_nvshmem_load(remote, width, pe));
}

BYWAY_FUNCTION uint64_t byway_atomic(int op, const void *remote, size_t width, uint64_t value, uint64_t expected, int pe,
                                     int fetches) {
    return BYWAY_EITHER(
        byway_heap::atomic(BYWAY_STATE, (byway_heap::Atomic)op, BYWAY_ADDRESS(remote), width, value, expected, pe, fetches),
        byway_nvshmem_atomic(op, remote, width, value, expected, pe, fetches, 0));
}

/* The host's calls take effect in their order. */
BYWAY_FUNCTION void byway_fence(void) { BYWAY_EITHER(byway_heap::fence(), __atomic_thread_fence(__ATOMIC_SEQ_CST)); }

BYWAY_FUNCTION void byway_barrier(int team, int quiets) {
    BYWAY_EITHER(byway_heap::barrier<byway_heap::Thread>(BYWAY_STATE, team, quiets), byway_nvshmem_barrier(team, quiets, 0));
}

BYWAY_FUNCTION void byway_linger(byway_waiter *waiter) {
    BYWAY_EITHER(byway_heap::linger(BYWAY_STATE, *waiter), byway_nvshmem_linger(&waiter->began));
}

/* It does not return. */
BYWAY_FUNCTION int byway_no_such_constant(int value) {
    BYWAY_EITHER(byway_heap::fail(BYWAY_STATE, byway_heap::NO_SUCH_CONSTANT, (long long)value, 0),
                 byway_nvshmem_no_such_constant(value));
    return 0;
}

BYWAY_FUNCTION int byway_comparison(int cmp) {
    switch (cmp) {
    case NVSHMEM_CMP_EQ: return BYWAY_EQUAL;
    case NVSHMEM_CMP_NE: return BYWAY_LESS | BYWAY_GREATER;
    case NVSHMEM_CMP_GT: return BYWAY_GREATER;
    case NVSHMEM_CMP_LE: return BYWAY_LESS | BYWAY_EQUAL;
    case NVSHMEM_CMP_LT: return BYWAY_LESS;
    case NVSHMEM_CMP_GE: return BYWAY_GREATER | BYWAY_EQUAL;
    default: return byway_no_such_constant(cmp);
    }
}

BYWAY_FUNCTION int byway_signal_atomic(int op) {
    return op == NVSHMEM_SIGNAL_SET ? (int)BYWAY_SWAP : op == NVSHMEM_SIGNAL_ADD ? (int)BYWAY_ADD : byway_no_such_constant(op);
}

/* It takes effect after all that this thread has put to `pe`. */
BYWAY_FUNCTION void byway_signal(uint64_t *word, uint64_t signal, int op, int pe) {
    byway_fence();
    byway_atomic(byway_signal_atomic(op), word, 8, signal, 0, pe, 0);
}
