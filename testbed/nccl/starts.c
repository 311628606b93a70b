// The ways in which communicators begin and end.

#include <fcntl.h>
#include <glob.h>
#include <unistd.h>

#include "scenes.h"

// In C, this header declares inline functions that it does not define.
#define inline
#include <nccl_device/host.h>
#undef inline

// Each rank's `comm` has this rank and size, and its members' numbers in the job add up to `sum`.
static void expect(int (*rank)(int), int (*count)(int), int (*sum)(int)) {
    EACH(it) if (it->comm) put(it, it->rank);
    NCCL(ncclGroupStart());
    EACH(it) if (it->comm) NCCL(add_up(it, it->comm));
    ncclResult_t ended = ncclGroupEnd();
    CHECK(ended == ncclSuccess || ended == ncclInProgress);
    EACH(it) if (it->comm) NCCL(settled(it->comm));
    EACH(it) if (it->comm) {
        int found[3];
        NCCL(ncclCommUserRank(it->comm, &found[0]));
        NCCL(ncclCommCount(it->comm, &found[1]));
        NCCL(ncclCommCuDevice(it->comm, &found[2]));
        CHECK(found[0] == rank(it->rank) && found[1] == count(it->rank) && found[2] == it->device);
        CHECK(got(it) == sum(it->rank));
    }
}

static int same(int rank) { return rank; }
static int all(int) { return size; }
static int sum_of_all(int) { return size * (size - 1) / 2; }

static void expect_everyone(void) { expect(same, all, sum_of_all); }

void starts(void) {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.minCTAs = 2, config.commName = "advice that needs no taking";
    ncclUniqueId ids[] = {id_of(0), id_of(size - 1), id_of(0)};
    NCCL(ncclGroupStart());
    EACH(it) NCCL(ncclCommInitRankScalable(&it->comm, size, it->rank, 2, ids, &config));
    NCCL(ncclGroupEnd());
    expect_everyone();
    EACH(it) {
        void *handle;
        ncclCommProperties_t properties = NCCL_COMM_PROPERTIES_INITIALIZER;
        properties.deviceApiSupport = true;
        NCCL(ncclCommQueryProperties(it->comm, &properties));
        CHECK(properties.rank == it->rank && properties.nRanks == size && !properties.deviceApiSupport);
        NCCL(ncclCommRegister(it->comm, it->input, room, &handle));
        NCCL(ncclCommDeregister(it->comm, handle));
    }
    leave();

    // The process that makes an id need not be among its ranks.
    NCCL(ncclGroupStart());
    EACH(it) if (it->rank) NCCL(ncclCommInitRankConfig(&it->comm, size - 1, ids[2], it->rank - 1, &config));
    NCCL(ncclGroupEnd());
    EACH(it) if (it->rank) {
        int count;
        CHECK(ncclCommCount(it->comm, &count) == ncclSuccess && count == size - 1);
        NCCL(ncclCommDestroy(it->comm));
    }
    barrier();
}

// The odd ranks come to each call only when the even ones have returned from it.
#define IN_TWO_WAVES(call) \
    do { \
        if (ranks->rank % 2) barrier(); \
        ncclResult_t result = call; \
        CHECK(result == ncclInProgress || (result == ncclSuccess && ranks->rank % 2)); \
        if (ranks->rank % 2 == 0) barrier(); \
    } while (0)

static ncclResult_t swap_with_neighbour(const Rank *it) {
    NCCL(ncclGroupStart());
    NCCL(ncclSend(it->input, 1, ncclFloat, it->rank ^ 1, it->comm, it->stream));
    NCCL(ncclRecv(it->output, 1, ncclFloat, it->rank ^ 1, it->comm, it->stream));
    return ncclGroupEnd();
}

void without_blocking(void) {
    Rank *it = ranks;
    ncclComm_t child;
    ncclUniqueId id = id_of(0);
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    IN_TWO_WAVES(ncclCommInitRankConfig(&it->comm, size, id, it->rank, &config));
    NCCL(settled(it->comm));
    expect_everyone();
    IN_TWO_WAVES(swap_with_neighbour(it));
    NCCL(settled(it->comm));
    CHECK(got(it) == (it->rank ^ 1));

    IN_TWO_WAVES(ncclCommSplit(it->comm, 0, 0, &child, NULL));
    NCCL(settled(it->comm));
    NCCL(settled(child));
    // PyTorch accepts nothing but success from this call.
    NCCL(ncclAlltoAll(it->input, it->output, 1, ncclFloat, child, it->stream));
    IN_TWO_WAVES(add_up(it, child));
    NCCL(settled(child));
    if (it->rank % 2) barrier();
    ncclResult_t called = add_up(it, child);
    NCCL(called == ncclInProgress ? settled(child) : called);
    ncclResult_t finalized = ncclCommFinalize(child);
    CHECK(finalized == ncclInProgress || it->rank % 2);
    if (it->rank % 2 == 0) barrier();
    NCCL(settled(child));
    CHECK(got(it) == sum_of_all(0));
    NCCL(ncclCommDestroy(child));
    leave();
}

// Four ranks: 2 and 0 make one communicator, 1 is alone, and 3 joins none.
static int split_rank(int rank) { return rank == 0; }
static int split_count(int rank) { return 2 - rank % 2; }
// Without rank 1.
static int shrunk_rank(int rank) { return rank - (rank > 0); }
static int shrunk_count(int) { return 3; }
static int shrunk_sum(int) { return 5; }

void splits(void) {
    ncclComm_t parents[MOST_RANKS];
    CHECK(size == 4);
    join();
    NCCL(ncclGroupStart());
    EACH(it) {
        int color = it->rank == 3 ? NCCL_SPLIT_NOCOLOR : it->rank % 2;
        NCCL(ncclCommSplit(parents[it->rank] = it->comm, color, -it->rank, &it->comm, NULL));
    }
    NCCL(ncclGroupEnd());
    EACH(it) CHECK((it->comm == NULL) == (it->rank == 3));
    expect(split_rank, split_count, split_count);
    leave();

    NCCL(ncclGroupStart());
    EACH(it) {
        it->comm = NULL;
        if (it->rank != 1) NCCL(ncclCommShrink(parents[it->rank], &(int){1}, 1, &it->comm, NULL, NCCL_SHRINK_DEFAULT));
    }
    NCCL(ncclGroupEnd());
    // A communicator outlives its parent.
    EACH(it) NCCL(ncclCommDestroy(parents[it->rank]));
    expect(shrunk_rank, shrunk_count, shrunk_sum);
    leave();
}

// One group has calls of two communicators. On two streams, the ranks need not agree on their order.
void pairs_of_communicators(void) {
    Rank *it = ranks, other = *it;
    ncclUniqueId ids[] = {id_of(0), id_of(1)};
    Rank *both[] = {it, &other};
    other.input += 4, other.output += 4;
    CUDA(cuStreamCreate(&other.stream, CU_STREAM_NON_BLOCKING));
    NCCL(ncclGroupStart());
    for (int turn = 0; turn < 2; turn++)
        NCCL(ncclCommInitRank(&both[(it->rank + turn) % 2]->comm, size, ids[(it->rank + turn) % 2], it->rank));
    NCCL(ncclGroupEnd());

    put(it, it->rank), put(&other, 10 + it->rank);
    NCCL(ncclGroupStart());
    for (int turn = 0; turn < 2; turn++) NCCL(swap_with_neighbour(both[(it->rank + turn) % 2]));
    NCCL(ncclGroupEnd());
    CHECK(got(it) == (it->rank ^ 1) && got(&other) == 10 + (it->rank ^ 1));

    // Each of the default streams will do.
    const CUstream defaults[] = {NULL, CU_STREAM_LEGACY, CU_STREAM_PER_THREAD};
    CUDA(cuStreamDestroy(other.stream));
    for (size_t at = 0; at < LENGTH(defaults); at++) {
        other.stream = defaults[at];
        put(&other, at);
        NCCL(ncclGroupStart());
        for (int turn = 0; turn < 2; turn++) NCCL(add_up(both[turn], both[turn]->comm));
        NCCL(ncclGroupEnd());
        CHECK(got(it) == sum_of_all(0) && got(&other) == at * size);
    }

    // A config's event is behind the stream's earlier work, which here waits for the odd ranks.
    ncclCollConfig_t config = NCCL_COLLCONFIG_INITIALIZER;
    CUDA(cuEventCreate(&config.launchCompletionEvent, CU_EVENT_DISABLE_TIMING));
    if (it->rank % 2) barrier();
    NCCL(add_up(it, it->comm));
    NCCL(ncclAllReduceConfig(it->input, it->output, 1, ncclFloat, ncclSum, it->comm, it->stream, &config));
    CHECK(it->rank % 2 || cuEventQuery(config.launchCompletionEvent) == CUDA_ERROR_NOT_READY);
    if (it->rank % 2 == 0) barrier();
    CUDA(cuEventSynchronize(config.launchCompletionEvent));
    CUDA(cuEventDestroy(config.launchCompletionEvent));

    // One can be destroyed while the other waits for a rank that is yet to come.
    if (it->rank % 2) barrier();
    NCCL(add_up(it, it->comm));
    double began = now();
    NCCL(ncclCommDestroy(other.comm));
    in_time("a destroy beside a stream that waits", began);
    if (it->rank % 2 == 0) barrier();
    CHECK(got(it) == sum_of_all(0));
    leave();
}

// The files that match a pattern, or those of them that do not name the stand-in's own threads.
static uint64_t files(const char *pattern) {
    glob_t found;
    CHECK(glob(pattern, 0, NULL, &found) == 0);
    uint64_t count = found.gl_pathc;
    for (char **path = found.gl_pathv; *path && strstr(*path, "comm"); path++) {
        char name[17] = "";
        int file = open(*path, O_RDONLY);
        count -= read(file, name, 16) > 0 && strstr(name, "standin");
        close(file);
    }
    globfree(&found);
    return count;
}

// Patterns for files, and counters of the stand-in.
static const char *const HOLDINGS[] = {
    "/proc/self/fd/*", "/proc/self/task/*/comm", "live_allocations", "open_ipc_mappings", "pinned_bytes",
    "streams",         "events",
};

static uint64_t held(size_t kind) { return (*HOLDINGS[kind] == '/' ? files : counter)(HOLDINGS[kind]); }

static void take_stock(uint64_t *stock) {
    for (size_t kind = 0; kind < LENGTH(HOLDINGS); kind++) stock[kind] = held(kind);
}

// However it ends, a communicator's last call has its result, and nothing of it is left.
void endings(void) {
    uint64_t before[LENGTH(HOLDINGS)];
    take_stock(before);
    for (int turn = 0; turn < 4; turn++) {
        join();
        EACH(it) put(it, turn);
        NCCL(ncclGroupStart());
        EACH(it) NCCL(add_up(it, it->comm));
        NCCL(ncclGroupEnd());
        EACH(it) {
            if (turn == 1) NCCL(ncclCommFinalize(it->comm));
            if (turn >= 2) CUDA(cuStreamSynchronize(it->stream));
            if (turn == 2) NCCL(ncclCommRevoke(it->comm, NCCL_REVOKE_DEFAULT));
            NCCL(turn == 3 ? ncclCommAbort(it->comm) : ncclCommDestroy(it->comm));
            CHECK(got(it) == turn * size);
        }
        // A real driver starts threads and opens files of its own the first time.
        if (turn == 0 && !counter("contexts")) usleep(500000), take_stock(before);
    }
    double began = now();
    for (size_t kind = 0; kind < LENGTH(HOLDINGS); kind++)
        for (; held(kind) > before[kind]; usleep(1000)) {
            if (now() < began + 30) continue;
            fprintf(stderr, "%s: %lu, and at first %lu\n", HOLDINGS[kind], held(kind), before[kind]);
            CHECK(held(kind) <= before[kind]);
        }
}
