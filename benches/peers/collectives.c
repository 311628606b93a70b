// `byway bench` on a collective, for any MPI: the same buffers, values, loop, timing and checks.
// Its twin is crates/byway-cli/src/bench/collective.rs; a change of method belongs in both.
#include <mpi.h>
#include <stdint.h>
#include <string.h>

#include "method.h"
#include "setup.h"

typedef enum {
    ALL_REDUCE, REDUCE, BROADCAST, ALL_GATHER, REDUCE_SCATTER, GATHER, SCATTER, ALL_TO_ALL, BARRIER, OPS
} Op;
static const char *const NAMES[OPS] = {
    "all-reduce", "reduce", "broadcast", "all-gather", "reduce-scatter",
    "gather",     "scatter", "all-to-all", "barrier",
};

// The sum over all ranks, in the place of one rank.
enum { ALL = -1 };

static Op op;
// The root goes round `roots` ranks, from 0 in each batch.
static int rank, ranks, roots;

typedef struct {
    // In place there is no input.
    Buffers input, output;
    int block;
    uint32_t seed;
} Calls;

static void run(Calls calls, uint64_t count) {
    void *in = calls.input.start ? calls.input.start : MPI_IN_PLACE, *out = calls.output.start;
    int n = calls.block;
    MPI_Comm all = MPI_COMM_WORLD;
    for (int root = 0; count--; root = root + 1 < roots ? root + 1 : 0) {
        switch (op) {
        case ALL_REDUCE: MPI_Allreduce(in, out, n, MPI_FLOAT, MPI_SUM, all); break;
        case REDUCE: MPI_Reduce(in, out, n, MPI_FLOAT, MPI_SUM, root, all); break;
        case BROADCAST: MPI_Bcast(out, n, MPI_FLOAT, root, all); break;
        case ALL_GATHER: MPI_Allgather(in, n, MPI_FLOAT, out, n, MPI_FLOAT, all); break;
        case REDUCE_SCATTER: MPI_Reduce_scatter_block(in, out, n, MPI_FLOAT, MPI_SUM, all); break;
        case GATHER: MPI_Gather(in, n, MPI_FLOAT, out, n, MPI_FLOAT, root, all); break;
        case SCATTER: MPI_Scatter(in, n, MPI_FLOAT, out, n, MPI_FLOAT, root, all); break;
        case ALL_TO_ALL: MPI_Alltoall(in, n, MPI_FLOAT, out, n, MPI_FLOAT, all); break;
        default: MPI_Barrier(all);
        }
    }
}

// Starts all ranks together, and returns the time of the slowest.
static double batch(void *calls, uint64_t repeats) {
    MPI_Barrier(MPI_COMM_WORLD);
    double start = seconds();
    run(*(Calls *)calls, repeats);
    double took = seconds() - start;
    MPI_Allreduce(MPI_IN_PLACE, &took, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return took;
}

// Writes one block of a rank's input: small whole numbers, whose sum is exact in any order.
static void write_block(Calls calls, float *into, int of, int block) {
    uint32_t count = 0, weight = 0, first = (uint32_t)block * calls.block + calls.seed;
    for (int each = 0; each < ranks; each++)
        if (of == ALL || of == each) count++, weight += each % 61 + 1;
    for (int i = 0; i < calls.block; i++) {
        uint32_t mixed = (first + i) * 0x9E3779B1u;
        mixed = (mixed ^ mixed >> 15) * 0x85EBCA6Bu;
        into[i] = count * (mixed >> 22) + weight * (1 + (mixed >> 18) % 16);
    }
}

static float *new_block(Calls calls) {
    float *block = malloc(calls.block * sizeof *block + 1);
    if (!block) die("out of memory");
    return block;
}

static void new_values(Calls *calls) {
    calls->seed = (uint64_t)(seconds() * 1e9);
    MPI_Bcast(&calls->seed, 1, MPI_UINT32_T, 0, MPI_COMM_WORLD);
    Buffers input = calls->input.start ? calls->input : calls->output;
    float *values = new_block(*calls);
    for (size_t block = 0, len = calls->block * sizeof *values; block * len < input.len; block++) {
        write_block(*calls, values, rank, block);
        copy(input.start + block * len, values, len);
    }
    free(values);
}

// Whether the output is what this many calls must leave.
static bool are_right(Calls calls, uint64_t count) {
    if ((op == REDUCE || op == GATHER) && (rank >= roots || (uint64_t)rank >= count)) return true;
    float *expected = new_block(calls), *found = new_block(calls);
    bool same = true;
    for (size_t block = 0, len = calls.block * sizeof *found; block * len < calls.output.len; block++) {
        switch (op) {
        // Later roots pass on what the first gave them.
        case BROADCAST: write_block(calls, expected, 0, 0); break;
        case ALL_GATHER:
        case GATHER: write_block(calls, expected, block, 0); break;
        case SCATTER: write_block(calls, expected, (count - 1) % roots, rank); break;
        case ALL_TO_ALL: write_block(calls, expected, block, rank); break;
        case REDUCE_SCATTER: write_block(calls, expected, ALL, rank); break;
        default: write_block(calls, expected, ALL, 0);
        }
        copy(found, calls.output.start + block * len, len);
        same &= memcmp(found, expected, len) == 0;
    }
    free(expected);
    free(found);
    return same;
}

static bool verify_once(Calls *calls) {
    new_values(calls);
    run(*calls, roots);
    return are_right(*calls, roots);
}

static bool measure(size_t len, double *median_us) {
    if (len % sizeof(float)) die("sizes are multiples of 4");
    Calls calls = {.block = len / sizeof(float)};
    if (!options.in_place && op != BROADCAST)
        calls.input = allocate(op == REDUCE_SCATTER || op == SCATTER || op == ALL_TO_ALL ? len * ranks : len, 1);
    calls.output = allocate(op == ALL_GATHER || op == GATHER || op == ALL_TO_ALL ? len * ranks : len, 1);

    int verified = verify_once(&calls);
    uint64_t repeats = warm_up(batch, &calls);
    new_values(&calls);
    *median_us = median_batch(batch, &calls, repeats) * 1e6 / repeats;
    // Sums of sums have long overflowed.
    verified &= options.in_place ? verify_once(&calls) : are_right(calls, repeats);
    MPI_Allreduce(MPI_IN_PLACE, &verified, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD);
    if (calls.input.start) release(calls.input);
    release(calls.output);
    return verified;
}

static int from_launcher(const char *open_mpi, const char *mpich) {
    const char *text = getenv(open_mpi) ? getenv(open_mpi) : getenv(mpich);
    if (!text) die("start this program with mpirun");
    return atoi(text);
}

int main(int argc, char **argv) {
    parse_options(argc, argv);
    while (strcmp(options.op, NAMES[op]))
        if (++op == OPS) die("%s is no collective", options.op);
    if (options.in_place && op != ALL_REDUCE) die("--in-place is for all-reduce");
    rank = from_launcher("OMPI_COMM_WORLD_RANK", "PMI_RANK");
    ranks = from_launcher("OMPI_COMM_WORLD_SIZE", "PMI_SIZE");
    bool has_root = op == REDUCE || op == BROADCAST || op == GATHER || op == SCATTER;
    roots = has_root && !options.fixed_root ? ranks : 1;
    take_place(rank, ranks);
    MPI_Init(NULL, NULL);
    bool verified = measure_all(measure, rank == 0);
    return !(MPI_Finalize() == MPI_SUCCESS && verified);
}
