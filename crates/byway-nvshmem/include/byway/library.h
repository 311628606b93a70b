/* What the inline functions of nvshmem.h ask of the library. None of it is for programs. */
#pragma once

#include <cuda_runtime.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { BYWAY_FETCH, BYWAY_SWAP, BYWAY_COMPARE_SWAP, BYWAY_ADD, BYWAY_AND, BYWAY_OR, BYWAY_XOR };
enum { BYWAY_LESS = 1, BYWAY_EQUAL = 2, BYWAY_GREATER = 4, BYWAY_SIGNED = 8 };
enum {
    BYWAY_BROADCAST, BYWAY_COLLECT, BYWAY_ALL_TO_ALL, BYWAY_REDUCE, BYWAY_REDUCE_SCATTER
};
enum {
    BYWAY_sum, BYWAY_prod, BYWAY_min, BYWAY_max, BYWAY_and, BYWAY_or, BYWAY_xor
};

/* How to use a pointer to an MPI_Comm. Each gives 0 if it has worked. */
struct byway_mpi {
    int (*place)(void *comm, int *rank, int *size);
    int (*all_gather)(void *comm, const void *own, int len, void *all);
};

void byway_nvshmem_start(unsigned flags, const void *attributes, const struct byway_mpi *mpi);
/* `install` copies the heap's state, which is that long, to one module of device code. */
void byway_nvshmem_add_module(void (*install)(const void *state), size_t len);
void byway_nvshmem_remove_module(void (*install)(const void *state));
void byway_nvshmem_exit(int status);
void byway_nvshmem_no_such_constant(int value);

/* Each gives -1 where there is no answer. */
int byway_nvshmem_team_size(int team);
int byway_nvshmem_team_place(int team);
int byway_nvshmem_translate(int from, int place, int to);
void *byway_nvshmem_pointer(const void *address, int pe);

/* With a null `stream` each of these is done at once. */
void byway_nvshmem_move(int puts, const void *remote, const void *local, size_t len, int pe, const cudaStream_t *stream);
void byway_nvshmem_store(const void *remote, size_t width, uint64_t bits, int pe, const cudaStream_t *stream);
uint64_t byway_nvshmem_atomic(int op, const void *remote, size_t width, uint64_t value, uint64_t expected, int pe,
                              int fetches, const cudaStream_t *stream);
void byway_nvshmem_quiet(const cudaStream_t *stream);
void byway_nvshmem_barrier(int team, int quiets, const cudaStream_t *stream);
/* `kind` is 'i', 'u', 'f', or 'b' for bfloat16. `argument` is the root or the reduction. */
void byway_nvshmem_collective(int collective, int argument, int team, void *dest, const void *source, size_t count,
                              int kind, size_t width, const cudaStream_t *stream);

uint64_t byway_nvshmem_load(const void *remote, size_t width, int pe);
/* Between two looks at a word. `began` is 0 before the first. */
void byway_nvshmem_linger(unsigned long long *began);
void byway_nvshmem_wait(const void *words, size_t width, size_t count, const int *skipped, int comparison,
                        uint64_t value, cudaStream_t stream);

#ifdef __cplusplus
}
#endif
