/* NVSHMEM's interface, on byway. `byway nvshmem-flags` prints what a compiler needs to use it. */
#pragma once

/* Programs count on getting these from here. */
#include <errno.h>
#include <limits.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#define NVSHMEM_MAJOR_VERSION 1
#define NVSHMEM_MINOR_VERSION 3
#define NVSHMEM_VENDOR_MAJOR_VERSION 3
#define NVSHMEM_VENDOR_MINOR_VERSION 4
#define NVSHMEM_VENDOR_PATCH_VERSION 5
#define NVSHMEM_VENDOR_STRING "byway"
#define NVSHMEM_MAX_NAME_LEN 256

enum { NVSHMEM_CMP_EQ, NVSHMEM_CMP_NE, NVSHMEM_CMP_GT, NVSHMEM_CMP_LE, NVSHMEM_CMP_LT, NVSHMEM_CMP_GE };
enum { NVSHMEM_SIGNAL_SET = 9, NVSHMEM_SIGNAL_ADD };
enum { NVSHMEM_THREAD_SINGLE, NVSHMEM_THREAD_FUNNELED, NVSHMEM_THREAD_SERIALIZED, NVSHMEM_THREAD_MULTIPLE };
enum { NVSHMEM_TEAM_INVALID = -1, NVSHMEM_TEAM_WORLD, NVSHMEM_TEAM_SHARED, NVSHMEMX_TEAM_NODE };

typedef int32_t nvshmem_team_t;
typedef nvshmem_team_t nvshmemx_team_t;

/* There are no contexts, so a configuration changes nothing. */
typedef struct {
    int num_contexts;
} nvshmem_team_config_t;
#define NVSHMEM_TEAM_CONFIG_INITIALIZER {0}
#define NVSHMEM_TEAM_CONFIG_MASK_NUM_CONTEXTS 1

#include "byway/calls.h"
#include "byway/waits.h"

#ifdef __cplusplus
extern "C" {
#endif
void nvshmem_finalize(void);
void *nvshmem_malloc(size_t size);
void *nvshmem_calloc(size_t count, size_t size);
void *nvshmem_align(size_t alignment, size_t size);
void nvshmem_free(void *allocation);
int nvshmem_team_split_strided(nvshmem_team_t parent, int start, int stride, int size,
                               const nvshmem_team_config_t *config, long mask, nvshmem_team_t *team);
int nvshmem_team_split_2d(nvshmem_team_t parent, int width, const nvshmem_team_config_t *row_config, long row_mask,
                          nvshmem_team_t *row, const nvshmem_team_config_t *column_config, long column_mask,
                          nvshmem_team_t *column);
void nvshmem_team_destroy(nvshmem_team_t team);
#ifdef __cplusplus
}
#endif

/* Starting, and asking. */

static inline void nvshmem_init(void) { byway_nvshmem_start(0, 0, 0); }
static inline void nvshmem_query_thread(int *provided) { *provided = NVSHMEM_THREAD_MULTIPLE; }

static inline int nvshmem_init_thread(int requested, int *provided) {
    (void)requested;
    nvshmem_init();
    nvshmem_query_thread(provided);
    return 0;
}

BYWAY_FUNCTION void nvshmem_global_exit(int status) {
    BYWAY_EITHER(byway_heap::fail(BYWAY_STATE, byway_heap::EXIT, (long long)status, 0), byway_nvshmem_exit(status));
}

BYWAY_FUNCTION void nvshmem_info_get_version(int *major, int *minor) {
    *major = NVSHMEM_MAJOR_VERSION, *minor = NVSHMEM_MINOR_VERSION;
}

BYWAY_FUNCTION void nvshmem_info_get_name(char *name) { memcpy(name, NVSHMEM_VENDOR_STRING, sizeof NVSHMEM_VENDOR_STRING); }
BYWAY_FUNCTION int nvshmem_my_pe(void) { return byway_my_pe(); }
BYWAY_FUNCTION int nvshmem_n_pes(void) { return BYWAY_EITHER((int)BYWAY_STATE.size, byway_nvshmem_team_size(0)); }

BYWAY_FUNCTION int nvshmem_team_n_pes(nvshmem_team_t team) {
    int size = BYWAY_EITHER((int)byway_heap::team_size(BYWAY_STATE, team), byway_nvshmem_team_size(team));
    return size > 0 ? size : -1;
}

BYWAY_FUNCTION int nvshmem_team_my_pe(nvshmem_team_t team) {
    if (nvshmem_team_n_pes(team) < 0) return -1;
    return BYWAY_EITHER((int)byway_heap::team_place(BYWAY_STATE, team), byway_nvshmem_team_place(team));
}

BYWAY_FUNCTION int nvshmem_team_translate_pe(nvshmem_team_t from, int pe, nvshmem_team_t to) {
    return BYWAY_EITHER(byway_translate_on_device(from, pe, to), byway_nvshmem_translate(from, pe, to));
}

BYWAY_FUNCTION void *nvshmem_ptr(const void *address, int pe) {
    return BYWAY_EITHER(byway_pointer_on_device(address, pe), byway_nvshmem_pointer(address, pe));
}

/* Order. */

BYWAY_FUNCTION void nvshmem_fence(void) { byway_fence(); }
BYWAY_FUNCTION void nvshmem_quiet(void) { BYWAY_EITHER(byway_heap::quiet(BYWAY_STATE), byway_nvshmem_quiet(0)); }
BYWAY_FUNCTION void nvshmem_barrier_all(void) { byway_barrier(NVSHMEM_TEAM_WORLD, 1); }
BYWAY_FUNCTION void nvshmem_sync_all(void) { byway_barrier(NVSHMEM_TEAM_WORLD, 0); }
BYWAY_FUNCTION int nvshmem_barrier(nvshmem_team_t team) { return byway_barrier(team, 1), 0; }
BYWAY_FUNCTION int nvshmem_team_sync(nvshmem_team_t team) { return byway_barrier(team, 0), 0; }
BYWAY_FUNCTION int nvshmem_sync(nvshmem_team_t team) { return nvshmem_team_sync(team); }

/* Puts and gets. */

#define BYWAY_TRANSFERS(put, get, T, width, nbi, waits)                                                         \
    BYWAY_FUNCTION void put##nbi(T *dest, const T *source, size_t count, int pe) {                              \
        byway_move(1, dest, source, byway_bytes(count, width), pe, waits);                                      \
    }                                                                                                           \
    BYWAY_FUNCTION void get##nbi(T *dest, const T *source, size_t count, int pe) {                              \
        byway_move(0, source, dest, byway_bytes(count, width), pe, waits);                                      \
    }                                                                                                           \
    BYWAY_FUNCTION void put##_signal##nbi(T *dest, const T *source, size_t count, uint64_t *word, uint64_t signal, \
                                          int op, int pe) {                                                     \
        put##nbi(dest, source, count, pe);                                                                      \
        byway_signal(word, signal, op, pe);                                                                     \
    }

#define BYWAY_UNTYPED(size, width)                                                  \
    BYWAY_TRANSFERS(nvshmem_put##size, nvshmem_get##size, void, width, , 1) \
    BYWAY_TRANSFERS(nvshmem_put##size, nvshmem_get##size, void, width, _nbi, 0)
BYWAY_SIZES(BYWAY_UNTYPED)

#define BYWAY_TYPED(name, T, kind)                                                                                   \
    BYWAY_TRANSFERS(nvshmem_##name##_put, nvshmem_##name##_get, T, sizeof(T), , 1)                                   \
    BYWAY_TRANSFERS(nvshmem_##name##_put, nvshmem_##name##_get, T, sizeof(T), _nbi, 0)                               \
    BYWAY_FUNCTION void nvshmem_##name##_p(T *dest, T value, int pe) {                                               \
        byway_store(dest, sizeof(T), byway_bits(&value, sizeof(T)), pe);                                             \
    }                                                                                                                \
    BYWAY_FUNCTION T byway_as_##name(uint64_t bits) {                                                                \
        T value;                                                                                                     \
        memcpy((void *)&value, &bits, sizeof(T));                                                                    \
        return value;                                                                                                \
    }                                                                                                                \
    BYWAY_FUNCTION T nvshmem_##name##_g(const T *source, int pe) { return byway_as_##name(byway_load(source, sizeof(T), pe)); } \
    BYWAY_FUNCTION void nvshmem_##name##_iput(T *dest, const T *source, ptrdiff_t dest_stride, ptrdiff_t source_stride, \
                                              size_t count, int pe) {                                                \
        for (; count > 0; count--, dest += dest_stride, source += source_stride) nvshmem_##name##_put(dest, source, 1, pe); \
    }                                                                                                                \
    BYWAY_FUNCTION void nvshmem_##name##_iget(T *dest, const T *source, ptrdiff_t dest_stride, ptrdiff_t source_stride, \
                                              size_t count, int pe) {                                                \
        for (; count > 0; count--, dest += dest_stride, source += source_stride) nvshmem_##name##_get(dest, source, 1, pe); \
    }
BYWAY_TYPES(BYWAY_TYPED)

/* Atomics. */

#define BYWAY_ATOMIC(name, T, op, dest, value, expected, fetches) \
    byway_as_##name(byway_atomic(op, dest, sizeof(T), byway_bits(&value, sizeof(T)), expected, pe, fetches))

#define BYWAY_UPDATE(name, T, plain, fetching, op)                                                                   \
    BYWAY_FUNCTION void nvshmem_##name##_atomic##plain(T *dest, T value, int pe) { (void)BYWAY_ATOMIC(name, T, op, dest, value, 0, 0); } \
    BYWAY_FUNCTION T nvshmem_##name##_atomic##fetching(T *dest, T value, int pe) { return BYWAY_ATOMIC(name, T, op, dest, value, 0, 1); }

#define BYWAY_EXCHANGES(name, T, kind)                                                \
    BYWAY_UPDATE(name, T, _set, _swap, BYWAY_SWAP)                                    \
    BYWAY_FUNCTION T nvshmem_##name##_atomic_fetch(const T *source, int pe) {         \
        return byway_as_##name(byway_atomic(BYWAY_FETCH, source, sizeof(T), 0, 0, pe, 1)); \
    }
BYWAY_FLOAT_TYPES(BYWAY_EXCHANGES)

#define BYWAY_ARITHMETIC(name, T, kind)                                                                            \
    BYWAY_EXCHANGES(name, T, kind)                                                                                 \
    BYWAY_UPDATE(name, T, _add, _fetch_add, BYWAY_ADD)                                                             \
    BYWAY_FUNCTION void nvshmem_##name##_atomic_inc(T *dest, int pe) { nvshmem_##name##_atomic_add(dest, 1, pe); } \
    BYWAY_FUNCTION T nvshmem_##name##_atomic_fetch_inc(T *dest, int pe) { return nvshmem_##name##_atomic_fetch_add(dest, 1, pe); } \
    BYWAY_FUNCTION T nvshmem_##name##_atomic_compare_swap(T *dest, T expected, T value, int pe) {                  \
        return BYWAY_ATOMIC(name, T, BYWAY_COMPARE_SWAP, dest, value, byway_bits(&expected, sizeof(T)), 1);        \
    }
BYWAY_ATOMIC_TYPES(BYWAY_ARITHMETIC)

#define BYWAY_BITWISE(name, T, kind)                   \
    BYWAY_UPDATE(name, T, _and, _fetch_and, BYWAY_AND) \
    BYWAY_UPDATE(name, T, _or, _fetch_or, BYWAY_OR)    \
    BYWAY_UPDATE(name, T, _xor, _fetch_xor, BYWAY_XOR)
BYWAY_BITWISE_ATOMIC_TYPES(BYWAY_BITWISE)

/* Collectives: for the host, and as NVSHMEM's extensions on a stream. */

#define BYWAY_COLLECTIVE(name, T, kind, width, collective, argument)                                                \
    static inline int nvshmem_##name(nvshmem_team_t team, T *dest, const T *source, size_t count) {                 \
        return byway_nvshmem_collective(collective, argument, team, dest, source, count, kind, width, 0), 0;        \
    }                                                                                                               \
    static inline int nvshmemx_##name##_on_stream(nvshmem_team_t team, T *dest, const T *source, size_t count,      \
                                                  cudaStream_t stream) {                                            \
        return byway_nvshmem_collective(collective, argument, team, dest, source, count, kind, width, &stream), 0;  \
    }

#define BYWAY_MOVING(broadcast, fcollect, alltoall, T, kind, width)                                                    \
    static inline int nvshmem_##broadcast(nvshmem_team_t team, T *dest, const T *source, size_t count, int root) {     \
        return byway_nvshmem_collective(BYWAY_BROADCAST, root, team, dest, source, count, kind, width, 0), 0;          \
    }                                                                                                                  \
    static inline int nvshmemx_##broadcast##_on_stream(nvshmem_team_t team, T *dest, const T *source, size_t count,    \
                                                       int root, cudaStream_t stream) {                                \
        return byway_nvshmem_collective(BYWAY_BROADCAST, root, team, dest, source, count, kind, width, &stream), 0;    \
    }                                                                                                                  \
    BYWAY_COLLECTIVE(fcollect, T, kind, width, BYWAY_COLLECT, 0)                                                       \
    BYWAY_COLLECTIVE(alltoall, T, kind, width, BYWAY_ALL_TO_ALL, 0)
BYWAY_MOVING(broadcastmem, fcollectmem, alltoallmem, void, 'u', 1)

#define BYWAY_REDUCING(name, T, kind, op)                                                \
    BYWAY_COLLECTIVE(name##op##_reduce, T, kind, sizeof(T), BYWAY_REDUCE, BYWAY##op) \
    BYWAY_COLLECTIVE(name##op##_reducescatter, T, kind, sizeof(T), BYWAY_REDUCE_SCATTER, BYWAY##op)

#define BYWAY_COLLECTIVES(name, T, kind)                                                      \
    BYWAY_MOVING(name##_broadcast, name##_fcollect, name##_alltoall, T, kind, sizeof(T))      \
    BYWAY_REDUCING(name, T, kind, _sum) BYWAY_REDUCING(name, T, kind, _prod)                  \
    BYWAY_REDUCING(name, T, kind, _min) BYWAY_REDUCING(name, T, kind, _max)
BYWAY_TYPES(BYWAY_COLLECTIVES)

#define BYWAY_BITWISE_COLLECTIVES(name, T, kind) \
    BYWAY_REDUCING(name, T, kind, _and) BYWAY_REDUCING(name, T, kind, _or) BYWAY_REDUCING(name, T, kind, _xor)
BYWAY_INTEGER_TYPES(BYWAY_BITWISE_COLLECTIVES)
