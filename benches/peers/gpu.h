// The few CUDA driver calls that the benchmarks make. libcuda is loaded at run time, so they build
// on a machine without CUDA. Any failure ends the process.
#pragma once

#include <stdbool.h>
#include <stddef.h>

// Makes the primary context of GPU `rank` modulo their number current.
void gpu_open(int rank);
// Memory from cuMemAlloc, or from the stream-ordered pool, which CUDA IPC cannot export.
void *gpu_alloc(size_t len, bool pool);
void gpu_free(void *memory);
void *gpu_alloc_pinned(size_t len);
void *gpu_stream(void);
// Either end may be host memory. A null stream is the default one.
void gpu_start_copy(void *to, const void *from, size_t len, void *stream);
void gpu_synchronize(void);
