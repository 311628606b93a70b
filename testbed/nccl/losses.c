// The last rank dies, stops or stays away, and the others get free of it.

#include <math.h>
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include "scenes.h"

static bool is_last(void) { return ranks->rank == size - 1; }

static void warm_up(void) {
    join();
    put(ranks, 1);
    for (int turn = 0; turn < 4; turn++) {
        NCCL(add_up(ranks, ranks->comm));
        CHECK(got(ranks) == size);
    }
    barrier();
}

// A watchdog, as PyTorch has. The time is that of its call.
static _Atomic double aborted;

static void *abort_soon(void *comm) {
    usleep(300000);
    while (!*(ncclComm_t volatile *)comm) usleep(1000);
    aborted = now();
    NCCL(ncclCommAbort(*(ncclComm_t *)comm));
    return NULL;
}

static pthread_t watch(ncclComm_t *comm) {
    pthread_t watchdog;
    aborted = 0;
    CHECK(pthread_create(&watchdog, NULL, abort_soon, comm) == 0);
    return watchdog;
}

static void freed(pthread_t watchdog, const char *what) {
    CHECK(pthread_join(watchdog, NULL) == 0);
    in_time(what, aborted);
}

// The rank is killed while the others wait for it. They are told, and go on without it.
void a_death(void) {
    Rank *it = ranks;
    ncclComm_t rest;
    warm_up();
    if (!is_last()) NCCL(add_up(it, it->comm));
    barrier();
    if (is_last()) raise(SIGKILL);
    double began = now();
    CHECK(isnan(got(it)));
    char name[32];
    sprintf(name, "rank %d", size - 1);
    REFUSED(settled(it->comm), ncclRemoteError, name);
    NCCL(ncclCommShrink(it->comm, &(int){size - 1}, 1, &rest, NULL, NCCL_SHRINK_ABORT));
    printf("MEASURED from a death to a communicator of the rest: %.3f s\n", now() - began);
    began = now();
    if (it->rank == 0) NCCL(ncclCommAbort(it->comm));
    else NCCL(ncclCommFinalize(it->comm)), NCCL(ncclCommDestroy(it->comm));
    in_time("an end after a death", began);
    NCCL(add_up(it, rest));
    CHECK(got(it) == size - 1);
    NCCL(ncclCommDestroy(rest));
}

static bool is_stopped(pid_t process) {
    char text[512];
    sprintf(text, "/proc/%d/stat", process);
    FILE *file = fopen(text, "r");
    CHECK(file && fgets(text, sizeof text, file) && fclose(file) == 0);
    return strrchr(text, ')')[2] == 'T';
}

// A rank that is frozen looks like one whose machine has gone: nothing says that it is dead.
void a_stop(void) {
    Rank *it = ranks;
    CHECK(size == 2);
    for (int frozen = 0; frozen < 2; frozen++) {
        warm_up();
        pid_t peer = greatest(it->rank == frozen ? getpid() : 0);
        if (it->rank == frozen) {
            raise(SIGSTOP);
            NCCL(ncclCommAbort(it->comm));
            continue;
        }
        while (!is_stopped(peer)) usleep(1000);
        NCCL(add_up(it, it->comm));
        pthread_t watchdog = watch(&it->comm);
        CHECK(isnan(got(it)) && aborted);
        freed(watchdog, "an abort of a stream that waits for a stopped rank");
        CHECK(kill(peer, SIGCONT) == 0);
    }
}

// Each call that blocks until the other rank makes it too.
void absences(void) {
    Rank *it = ranks;
    ncclComm_t comm = NULL;
    CHECK(size == 2);
    ncclUniqueId ids[] = {id_of(0), id_of(0)};
    if (!is_last()) {
        pthread_t watchdog = watch(&comm);
        REFUSED(ncclCommInitRank(&comm, size, ids[0], 0), ncclInvalidUsage, "aborted");
        freed(watchdog, "an abort of a start");

        ncclResult_t state;
        ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
        config.blocking = 0;
        CHECK(ncclCommInitRankConfig(&comm, size, ids[1], 0, &config) == ncclInProgress);
        CHECK(ncclCommGetAsyncError(comm, &state) == ncclSuccess && state == ncclInProgress);
        REFUSED(add_up(it, comm), ncclInvalidArgument, "in progress");
        freed(watch(&comm), "an abort of a start in the background");
    }
    for (int turn = 0; turn < 2; turn++) {
        warm_up();
        if (!is_last()) {
            pthread_t watchdog = watch(&it->comm);
            if (turn == 0) CHECK(ncclRecv(it->output, 1, ncclFloat, 1, it->comm, it->stream) != ncclSuccess);
            if (turn == 1) CHECK(ncclCommSplit(it->comm, 0, 0, &comm, NULL) != ncclSuccess && !comm);
            freed(watchdog, turn ? "an abort of a split" : "an abort of a first receive");
        }
        barrier();
        if (is_last()) NCCL(ncclCommAbort(it->comm));
    }
}
