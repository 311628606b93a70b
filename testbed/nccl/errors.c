// Calls that must be refused, each with NCCL's code and a sentence.

#include <math.h>

#include "scenes.h"

static void without_a_communicator(ncclComm_t comm, const char *words) {
    Rank *it = ranks;
    ncclComm_t child;
    ncclResult_t state;
    int number;
    void *handle;
    BAD(add_up(it, comm), words);
    BAD(ncclSend(it->input, 1, ncclFloat, 0, comm, it->stream), words);
    BAD(ncclCommCount(comm, &number), words);
    BAD(ncclCommUserRank(comm, &number), words);
    BAD(ncclCommCuDevice(comm, &number), words);
    BAD(ncclCommGetAsyncError(comm, &state), words);
    BAD(ncclCommSplit(comm, 0, 0, &child, NULL), words);
    BAD(ncclCommShrink(comm, &(int){1}, 1, &child, NULL, 0), words);
    BAD(ncclCommRegister(comm, it->input, 4, &handle), words);
    BAD(ncclRedOpDestroy(ncclNumOps, comm), words);
    BAD(ncclCommWindowRegister(comm, it->input, 4, &(ncclWindow_t){0}, 0), words);
    BAD(ncclCommSuspend(comm, NCCL_SUSPEND_MEM), words);
    BAD(ncclCommResume(comm), words);
    BAD(ncclCommMemStats(comm, ncclStatGpuMemTotal, &(uint64_t){0}), words);
    ncclResult_t (*const ends[])(ncclComm_t) = {ncclCommFinalize, ncclCommDestroy, ncclCommAbort};
    for (size_t at = 0; at < LENGTH(ends); at++) comm ? BAD(ends[at](comm), words) : NCCL(ends[at](comm));
}

static void bad_starts(void) {
    ncclComm_t comm = (ncclComm_t)1;
    ncclUniqueId id = id_of(0), junk = {"junk"};
    ncclConfig_t config = {0}, good = NCCL_CONFIG_INITIALIZER;
    BAD(ncclGetUniqueId(NULL), "uniqueId is null");
    BAD(ncclGetVersion(NULL), "version is null");
    BAD(ncclCommInitRank(&comm, 2, id, 2), "the rank is 2, but the ranks are 0 to 1");
    CHECK(comm == NULL);
    BAD(ncclCommInitRank(&comm, 2, id, -1), "the rank is -1");
    BAD(ncclCommInitRank(&comm, 0, id, 0), "0 ranks");
    BAD(ncclCommInitRank(&comm, INT_MAX, id, 0), "2147483647");
    BAD(ncclCommInitRank(NULL, 2, id, 0), "comm is null");
    BAD(ncclCommInitRank(&comm, 2, junk, 0), "not one of byway's");
    BAD(ncclCommInitRankConfig(&comm, 2, id, 0, &config), "NCCL_CONFIG_INITIALIZER");
    good.blocking = 7;
    BAD(ncclCommInitRankConfig(&comm, 2, id, 0, &good), "blocking is 7");
    good.blocking = 1, good.maxCTAs = 0;
    BAD(ncclCommInitRankConfig(&comm, 2, id, 0, &good), "maxCTAs is 0");
    good.maxCTAs = 2, good.minCTAs = -1;
    BAD(ncclCommInitRankConfig(&comm, 2, id, 0, &good), "minCTAs is -1");
    good.minCTAs = 3;
    BAD(ncclCommInitRankConfig(&comm, 2, id, 0, &good), "above its maxCTAs");
    BAD(ncclCommInitRankScalable(&comm, 2, 0, 0, &id, NULL), "0 entries");
    BAD(ncclCommInitAll(&comm, 1, &(int){99}), "no GPU 99");
    BAD(ncclCommInitAll(NULL, 1, NULL), "null");
    // Every rank hears that they disagree.
    REFUSED(ncclCommInitRank(&comm, size, id, 0), ncclSystemError, "two processes claim rank 0");
    barrier();
    REFUSED(ncclCommInitRank(&comm, size, id, ranks->rank), ncclSystemError, "the id has been used already");
}

static void bad_operations(const Rank *it) {
    char *from = it->input, *to = it->output, on_the_host[4];
    ncclRedOp_t op;
    void *handle;
    BAD(ncclAllReduce(from, to, 1, ncclNumTypes, ncclSum, it->comm, it->stream), "ncclAllReduce: there is no data type 12");
    BAD(ncclAllGather(from, to, 1, -1, it->comm, it->stream), "no data type -1");
    BAD(ncclAllReduce(from, to, 1, ncclFloat, ncclNumOps, it->comm, it->stream), "operator 5");
    BAD(ncclAllReduce(from, to, 1, ncclFloat, -1, it->comm, it->stream), "operator -1");
    BAD(ncclBroadcast(from, to, 1, ncclFloat, size, it->comm, it->stream), "the root is");
    BAD(ncclReduce(from, to, 0, ncclFloat, ncclSum, -1, it->comm, it->stream), "the root is -1");
    BAD(ncclSend(from, 1, ncclFloat, size, it->comm, it->stream), "the peer is");
    BAD(ncclRecv(to, 1, ncclFloat, -1, it->comm, it->stream), "the peer is -1");
    BAD(ncclAllReduce(NULL, to, 1, ncclFloat, ncclSum, it->comm, it->stream), "sendbuff is null");
    BAD(ncclAllReduce(from, on_the_host, 1, ncclFloat, ncclSum, it->comm, it->stream), "GPU");
    BAD(ncclAllReduce(from, to, room, ncclFloat, ncclSum, it->comm, it->stream), "bytes");
    BAD(ncclAllGather(from, to, SIZE_MAX / 4, ncclFloat, it->comm, it->stream), "no buffer holds");
    NCCL(ncclAllReduce(NULL, NULL, 0, ncclFloat, ncclSum, it->comm, it->stream));
    REFUSED(ncclSend(from, 1, ncclFloat, it->rank, it->comm, it->stream), ncclInvalidUsage, "to itself");

    NCCL(ncclRedOpCreatePreMulSum(&op, &(float){2}, ncclFloat, ncclScalarHostImmediate, it->comm));
    BAD(ncclAllReduce(from, to, 1, ncclHalf, op, it->comm, it->stream), "made for");
    NCCL(ncclRedOpDestroy(op, it->comm));
    BAD(ncclRedOpDestroy(op, it->comm), "operator");
    BAD(ncclRedOpDestroy(ncclSum, it->comm), "operator 0");
    BAD(ncclCommRegister(it->comm, on_the_host, 4, &handle), "not all GPU memory");
    REFUSED(ncclCommDeregister(it->comm, from), ncclInvalidUsage, "no registration");
    BAD(ncclMemFree(from + 4), "ncclMemAlloc");
    REFUSED(ncclMemAlloc(&handle, (size_t)1 << 50), ncclUnhandledCudaError, "cuMemAlloc");

    ncclComm_t child;
    BAD(ncclCommShrink(it->comm, &(int){size}, 1, &child, NULL, 0), "excluded rank");
    BAD(ncclCommShrink(it->comm, &(int){it->rank}, 1, &child, NULL, 0), "takes no part");
}

static void bad_groups(const Rank *it) {
    REFUSED(ncclGroupEnd(), ncclInvalidUsage, "ncclGroupStart");
    // Nothing of a group with a bad call is run: only rank 0 has the good one.
    NCCL(ncclGroupStart());
    NCCL(ncclGroupStart());
    if (it->rank == 0) NCCL(add_up(it, it->comm));
    BAD(ncclSend(it->input, 1, ncclFloat, size, it->comm, it->stream), "the peer is");
    NCCL(ncclGroupEnd());
    BAD(ncclGroupEnd(), "ncclGroupEnd: the peer is");
    REFUSED(ncclGroupEnd(), ncclInvalidUsage, "ncclGroupStart");
}

static void bad_growths(const Rank *it) {
    ncclUniqueId id, plain = id_of(0);
    ncclComm_t grown;
    BAD(ncclCommGrow(it->comm, size + 1, NULL, -1, &grown, NULL), "has called ncclCommGetUniqueId");
    NCCL(ncclCommGetUniqueId(it->comm, &id));
    BAD(ncclCommGrow(it->comm, size, &id, -1, &grown, NULL), "cannot grow to");
    BAD(ncclCommGrow(it->comm, size + 1, &id, 0, &grown, NULL), "gives the rank -1");
    BAD(ncclCommGrow(NULL, size + 1, NULL, size, &grown, NULL), "uniqueId is null");
    BAD(ncclCommGrow(NULL, size + 1, &plain, size, &grown, NULL), "not from ncclCommGetUniqueId");
    BAD(ncclCommGrow(NULL, size + 1, &id, 0, &grown, NULL), "the new rank is 0");
    CHECK(strstr(ncclGetErrorString(ncclInvalidUsage), "invalid usage") && *ncclGetErrorString(99));
}

void bad_calls(void) {
    Rank *it = ranks;
    without_a_communicator(NULL, "the communicator is null");
    bad_starts();
    join();
    bad_operations(it), bad_groups(it), bad_growths(it);
    // None of that has harmed it.
    put(it, 3);
    NCCL(add_up(it, it->comm));
    CHECK(got(it) == 3 * size);
    NCCL(ncclCommFinalize(it->comm));
    BAD(add_up(it, it->comm), "finalized");
    leave();
    without_a_communicator(it->comm, "has been destroyed");
}

// NCCL itself would hang, or give a wrong sum.
void disagreement(void) {
    Rank *it = ranks;
    join();
    put(it, 1);
    NCCL(add_up(it, it->comm));
    CHECK(got(it) == size);
    barrier();
    NCCL(ncclAllReduce(it->input, it->output, 1, it->rank ? ncclInt : ncclFloat, ncclSum, it->comm, it->stream));
    CHECK(isnan(got(it)));
    REFUSED(settled(it->comm), ncclInvalidUsage, "disagree");
    REFUSED(add_up(it, it->comm), ncclInvalidUsage, "disagree");
    barrier();
    NCCL(ncclCommAbort(it->comm));
}
