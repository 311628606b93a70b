// What the benchmarks share: their options, a rank's CPU and GPU, its buffers, and the output.
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define MIB ((size_t)1 << 20)

enum { MAX_LIST = 64 };

typedef struct {
    const char *op;
    bool gpu, pool, huge_pages, in_place, fixed_root;
    // No more sizes are measured after one whose median is above this, unless it is 0.
    double cap_us;
    int cpu_count, size_count;
    size_t cpus[MAX_LIST], sizes[MAX_LIST];
} Options;

extern Options options;

void parse_options(int argc, char **argv);
// Pins a rank to a CPU of its own, or if there are too few to all of them, and opens its GPU.
void take_place(int rank, int ranks);

// `count` buffers of `len` bytes in one allocation.
typedef struct {
    char *mapping, *start;
    size_t mapped, len, stride;
    int count;
} Buffers;

Buffers allocate(size_t len, int count);
void release(Buffers buffers);
// Between a buffer and host memory, either way.
void copy(void *to, const void *from, size_t len);

// Measures each size, and returns whether all were verified. One rank prints the JSON.
bool measure_all(bool measure(size_t len, double *median_us), bool prints);
