/* NVSHMEM's extensions, on byway: ways to start, calls on streams, and calls by warps and blocks. */
#pragma once

#include "nvshmem.h"

enum { NVSHMEMX_INIT_WITH_MPI_COMM = 2, NVSHMEMX_INIT_WITH_UNIQUEID = 8 };
enum { NVSHMEM_STATUS_NOT_INITIALIZED, NVSHMEM_STATUS_IS_BOOTSTRAPPED, NVSHMEM_STATUS_IS_INITIALIZED };
enum { NVSHMEMX_SUCCESS };

typedef struct {
    char internal[128];
} nvshmemx_uniqueid_t;
#define NVSHMEMX_UNIQUEID_INITIALIZER {{0}}

typedef struct {
    const nvshmemx_uniqueid_t *id;
    int myrank, nranks;
} nvshmemx_uniqueid_args_t;

typedef struct {
    nvshmemx_uniqueid_args_t uid_args;
} nvshmemx_init_args_t;

/* Only the field that the flag names is read. */
typedef struct {
    void *mpi_comm;
    nvshmemx_init_args_t args;
} nvshmemx_init_attr_t;
#define NVSHMEMX_INIT_ATTR_INITIALIZER {0, {{0, 0, 0}}}

#ifdef __cplusplus
extern "C" {
#endif
int nvshmemx_init_status(void);
int nvshmemx_get_uniqueid(nvshmemx_uniqueid_t *id);
int nvshmemx_buffer_register(void *address, size_t len);
int nvshmemx_buffer_unregister(void *address);
void nvshmemx_buffer_unregister_all(void);
#ifdef __cplusplus
}
#endif

static inline int nvshmemx_set_attr_uniqueid_args(int rank, int size, const nvshmemx_uniqueid_t *id,
                                                  nvshmemx_init_attr_t *attributes) {
    nvshmemx_uniqueid_args_t arguments = {id, rank, size};
    attributes->args.uid_args = arguments;
    return 0;
}

static inline int nvshmemx_set_attr_mpi_comm_args(void *comm, nvshmemx_init_attr_t *attributes) {
    attributes->mpi_comm = comm;
    return 0;
}

/* After mpi.h any MPI will do. Otherwise the library looks for one that it knows. */
#ifdef MPI_VERSION
static inline int byway_mpi_place(void *comm, int *rank, int *size) {
    return MPI_Comm_rank(*(MPI_Comm *)comm, rank) || MPI_Comm_size(*(MPI_Comm *)comm, size);
}

static inline int byway_mpi_all_gather(void *comm, const void *own, int len, void *all) {
    return MPI_Allgather((void *)own, len, MPI_BYTE, all, len, MPI_BYTE, *(MPI_Comm *)comm);
}
#endif

static inline int nvshmemx_init_attr(unsigned flags, nvshmemx_init_attr_t *attributes) {
#ifdef MPI_VERSION
    struct byway_mpi mpi = {byway_mpi_place, byway_mpi_all_gather};
    byway_nvshmem_start(flags, attributes, &mpi);
#else
    byway_nvshmem_start(flags, attributes, 0);
#endif
    return 0;
}

BYWAY_FUNCTION void nvshmemx_vendor_get_version_info(int *major, int *minor, int *patch) {
    *major = NVSHMEM_VENDOR_MAJOR_VERSION, *minor = NVSHMEM_VENDOR_MINOR_VERSION, *patch = NVSHMEM_VENDOR_PATCH_VERSION;
}

/* There is no multicast, which is how NVSHMEM says so too. */
BYWAY_FUNCTION void *nvshmemx_mc_ptr(nvshmem_team_t team, const void *address) { return (void)team, (void)address, (void *)0; }

BYWAY_FUNCTION void nvshmemx_signal_op(uint64_t *word, uint64_t signal, int op, int pe) { byway_signal(word, signal, op, pe); }

/* On a stream. */

static inline void nvshmemx_quiet_on_stream(cudaStream_t stream) { byway_nvshmem_quiet(&stream); }
static inline int nvshmemx_barrier_on_stream(nvshmem_team_t team, cudaStream_t stream) { return byway_nvshmem_barrier(team, 1, &stream), 0; }
static inline int nvshmemx_team_sync_on_stream(nvshmem_team_t team, cudaStream_t stream) { return byway_nvshmem_barrier(team, 0, &stream), 0; }
static inline void nvshmemx_barrier_all_on_stream(cudaStream_t stream) { nvshmemx_barrier_on_stream(NVSHMEM_TEAM_WORLD, stream); }
static inline void nvshmemx_sync_all_on_stream(cudaStream_t stream) { nvshmemx_team_sync_on_stream(NVSHMEM_TEAM_WORLD, stream); }

static inline void nvshmemx_signal_op_on_stream(uint64_t *word, uint64_t signal, int op, int pe, cudaStream_t stream) {
    byway_nvshmem_atomic(byway_signal_atomic(op), word, 8, signal, 0, pe, 0, &stream);
}

#define BYWAY_STREAM_TRANSFERS(put, get, T, width, nbi)                                                            \
    static inline void put##nbi##_on_stream(T *dest, const T *source, size_t count, int pe, cudaStream_t stream) { \
        byway_nvshmem_move(1, dest, source, byway_bytes(count, width), pe, &stream);                               \
    }                                                                                                              \
    static inline void get##nbi##_on_stream(T *dest, const T *source, size_t count, int pe, cudaStream_t stream) { \
        byway_nvshmem_move(0, source, dest, byway_bytes(count, width), pe, &stream);                               \
    }                                                                                                              \
    static inline void put##_signal##nbi##_on_stream(T *dest, const T *source, size_t count, uint64_t *word,       \
                                                     uint64_t signal, int op, int pe, cudaStream_t stream) {       \
        put##nbi##_on_stream(dest, source, count, pe, stream);                                                     \
        nvshmemx_signal_op_on_stream(word, signal, op, pe, stream);                                                \
    }

#define BYWAY_STREAM_UNTYPED(size, width)                                           \
    BYWAY_STREAM_TRANSFERS(nvshmemx_put##size, nvshmemx_get##size, void, width, ) \
    BYWAY_STREAM_TRANSFERS(nvshmemx_put##size, nvshmemx_get##size, void, width, _nbi)
BYWAY_SIZES(BYWAY_STREAM_UNTYPED)

#define BYWAY_STREAM_TYPED(name, T, kind)                                                             \
    BYWAY_STREAM_TRANSFERS(nvshmemx_##name##_put, nvshmemx_##name##_get, T, sizeof(T), )              \
    BYWAY_STREAM_TRANSFERS(nvshmemx_##name##_put, nvshmemx_##name##_get, T, sizeof(T), _nbi)          \
    static inline void nvshmemx_##name##_p_on_stream(T *dest, T value, int pe, cudaStream_t stream) { \
        byway_nvshmem_store(dest, sizeof(T), byway_bits(&value, sizeof(T)), pe, &stream);             \
    }                                                                                                 \
    static inline T nvshmemx_##name##_g_on_stream(const T *source, int pe, cudaStream_t stream) {     \
        nvshmemx_quiet_on_stream(stream);                                                             \
        cudaStreamSynchronize(stream);                                                                \
        return nvshmem_##name##_g(source, pe);                                                        \
    }
BYWAY_TYPES(BYWAY_STREAM_TYPED)

#define BYWAY_STREAM_WAITS(name, T, kind)                                                                            \
    static inline void nvshmemx_##name##_wait_until_all_on_stream(T *ivars, size_t count, const int *status, int cmp, \
                                                                  T value, cudaStream_t stream) {                    \
        int comparison = byway_comparison(cmp) | (kind == 'i' ? BYWAY_SIGNED : 0);                                   \
        byway_nvshmem_wait(ivars, sizeof(T), count, status, comparison, (uint64_t)value, stream);                    \
    }                                                                                                                \
    static inline void nvshmemx_##name##_wait_until_on_stream(T *ivar, int cmp, T value, cudaStream_t stream) {      \
        nvshmemx_##name##_wait_until_all_on_stream(ivar, 1, 0, cmp, value, stream);                                  \
    }
BYWAY_WAIT_TYPES(BYWAY_STREAM_WAITS)

static inline void nvshmemx_signal_wait_until_on_stream(uint64_t *word, int cmp, uint64_t value, cudaStream_t stream) {
    nvshmemx_uint64_wait_until_on_stream(word, cmp, value, stream);
}

/* By all the threads of a warp, or of a block, with the same arguments. */
#ifdef BYWAY_DEVICE

#define BYWAY_JOINT_TRANSFERS(put, get, T, width, nbi, waits, scope, Scope)                                    \
    static BYWAY_DEVICE void put##nbi##scope(T *dest, const T *source, size_t count, int pe) {                 \
        BYWAY_MOVE(Scope, 1, dest, source, byway_bytes(count, width), pe, waits);                              \
    }                                                                                                          \
    static BYWAY_DEVICE void get##nbi##scope(T *dest, const T *source, size_t count, int pe) {                 \
        BYWAY_MOVE(Scope, 0, source, dest, byway_bytes(count, width), pe, waits);                              \
    }                                                                                                          \
    static BYWAY_DEVICE void put##_signal##nbi##scope(T *dest, const T *source, size_t count, uint64_t *word,  \
                                                      uint64_t signal, int op, int pe) {                       \
        put##nbi##scope(dest, source, count, pe);                                                              \
        if (byway_heap::Scope::index() == 0) byway_signal(word, signal, op, pe);                               \
        byway_heap::Scope::meet();                                                                             \
    }

#define BYWAY_IN_EVERY_SCOPE(put, get, T, width)                      \
    BYWAY_JOINT_TRANSFERS(put, get, T, width, , 1, _warp, Warp)       \
    BYWAY_JOINT_TRANSFERS(put, get, T, width, _nbi, 0, _warp, Warp)   \
    BYWAY_JOINT_TRANSFERS(put, get, T, width, , 1, _block, Block)     \
    BYWAY_JOINT_TRANSFERS(put, get, T, width, _nbi, 0, _block, Block)

#define BYWAY_JOINT_UNTYPED(size, width) BYWAY_IN_EVERY_SCOPE(nvshmemx_put##size, nvshmemx_get##size, void, width)
#define BYWAY_JOINT_TYPED(name, T, kind) BYWAY_IN_EVERY_SCOPE(nvshmemx_##name##_put, nvshmemx_##name##_get, T, sizeof(T))
BYWAY_SIZES(BYWAY_JOINT_UNTYPED)
BYWAY_TYPES(BYWAY_JOINT_TYPED)

#define BYWAY_JOINT_BARRIERS(scope, Scope)                                                                   \
    static BYWAY_DEVICE int nvshmemx_barrier##scope(nvshmem_team_t team) {                                   \
        return byway_heap::barrier<byway_heap::Scope>(BYWAY_STATE, team, true), 0;                           \
    }                                                                                                        \
    static BYWAY_DEVICE int nvshmemx_team_sync##scope(nvshmem_team_t team) {                                 \
        return byway_heap::barrier<byway_heap::Scope>(BYWAY_STATE, team, false), 0;                          \
    }                                                                                                        \
    static BYWAY_DEVICE void nvshmemx_barrier_all##scope() { nvshmemx_barrier##scope(NVSHMEM_TEAM_WORLD); } \
    static BYWAY_DEVICE void nvshmemx_sync_all##scope() { nvshmemx_team_sync##scope(NVSHMEM_TEAM_WORLD); }
BYWAY_JOINT_BARRIERS(_warp, Warp)
BYWAY_JOINT_BARRIERS(_block, Block)

#endif

#ifdef __CUDACC__
/* All the blocks run at once, so they may wait for each other and for other PEs. */
static inline int nvshmemx_collective_launch_query_gridsize(const void *kernel, dim3 block, void **arguments,
                                                            size_t shared, int *blocks) {
    (void)arguments;
    int device = 0, processors = 0, each = 0, error = cudaGetDevice(&device);
    if (!error) error = cudaDeviceGetAttribute(&processors, cudaDevAttrMultiProcessorCount, device);
    if (!error) error = cudaOccupancyMaxActiveBlocksPerMultiprocessor(&each, kernel, block.x * block.y * block.z, shared);
    *blocks = processors * each;
    return error;
}

/* An empty grid stands for the largest. */
static inline int nvshmemx_collective_launch(const void *kernel, dim3 grid, dim3 block, void **arguments, size_t shared,
                                             cudaStream_t stream) {
    if (nvshmemx_init_status() != NVSHMEM_STATUS_IS_INITIALIZED) nvshmemx_sync_all_on_stream(stream);
    if (grid.x * grid.y * grid.z == 0) {
        int blocks, error = nvshmemx_collective_launch_query_gridsize(kernel, block, arguments, shared, &blocks);
        if (error) return error;
        grid = dim3(blocks);
    }
    return cudaLaunchCooperativeKernel(kernel, grid, block, arguments, shared, stream);
}
#endif
