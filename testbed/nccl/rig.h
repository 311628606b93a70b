// What a program written against NCCL needs round it: its ranks, their GPUs, and a way to pass an id.
// It knows nothing of byway.
#pragma once

#include <nccl.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_RANKS = 8 };

#define LENGTH(array) (sizeof(array) / sizeof *(array))
#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))
#define CUDA(call) CHECK((call) == CUDA_SUCCESS)
#define NCCL(call) CHECK((call) == ncclSuccess)
// The call fails with this code, and the last error has these words.
#define REFUSED(call, code, words) CHECK((call) == (code) && strstr(ncclGetLastError(NULL), words))
#define BAD(call, words) REFUSED(call, ncclInvalidArgument, words)
// Runs a statement for each rank of this process, with its context current.
#define EACH(it) for (Rank *it = ranks; it < ranks + locals && enter(it); it++)

typedef struct {
    int rank, device;
    CUcontext context;
    CUstream stream;
    ncclComm_t comm;
    char *input, *output;
} Rank;

// A process is one rank, or drives several from one thread.
extern Rank ranks[MOST_RANKS];
extern int locals, size;

// Of each rank's input and output.
extern size_t room;

_Noreturn void fail(const char *file, int line, const char *what);

// RANK and WORLD_SIZE count processes, which have RANKS_EACH ranks, or one. The ranks take the GPUs in
// turn. `file` is one that they all can map, and must start empty.
void open_rig(const char *file, size_t room);
bool enter(const Rank *rank);

// These involve every process, and no NCCL.
void barrier(void);
double greatest(double own);

// Every process gets the id that this rank's has made.
ncclUniqueId id_of(int maker);
// The same for a growth of that rank's communicator.
ncclUniqueId id_to_grow(ncclComm_t comm, int maker);
// Gives each rank its `comm`.
void join(void);
void leave(void);
// Waits out ncclInProgress, and returns what follows it.
ncclResult_t settled(ncclComm_t comm);

double now(void);
// What is promised is one second. A busy machine gets three.
void in_time(const char *what, double since);
// To or from the host, once the rank's stream has done all else.
void copy(const Rank *rank, void *to, const void *from, size_t len);

// A sum of one number from each rank.
void put(const Rank *rank, float value);
ncclResult_t add_up(const Rank *rank, ncclComm_t comm);
float got(const Rank *rank);
