// Communicators that ranks join late.

#include "scenes.h"

// Each process gives 2 to the power of its number, so the sum says who is in it.
static void expect(ncclComm_t comm, int rank, int count, float sum) {
    int number;
    NCCL(ncclCommUserRank(comm, &number));
    CHECK(number == rank);
    NCCL(ncclCommCount(comm, &number));
    CHECK(number == count);
    put(ranks, 1 << ranks->rank);
    NCCL(add_up(ranks, comm));
    CHECK(got(ranks) == sum);
}

// Two ranks grow to four. Then the first is left out, and comes back as the last.
void growths(void) {
    const int rank = ranks->rank;
    ncclComm_t pair = NULL, all, rest = NULL, again;
    CHECK(size == 4 && locals == 1 && enter(ranks));
    ncclUniqueId id = id_of(0);
    if (rank < 2) NCCL(ncclCommInitRank(&pair, 2, id, rank));

    id = id_to_grow(pair, 1);
    NCCL(ncclCommGrow(pair, 4, rank ? &id : NULL, pair ? -1 : 5 - rank, &all, NULL));
    expect(all, pair ? rank : 5 - rank, 4, 15);
    if (pair) expect(pair, rank, 2, 3), NCCL(ncclCommDestroy(pair));

    if (rank) NCCL(ncclCommShrink(all, &(int){0}, 1, &rest, NULL, NCCL_SHRINK_DEFAULT));
    id = id_to_grow(rest, 2);
    NCCL(ncclCommDestroy(all));
    NCCL(ncclCommGrow(rest, 4, rank % 2 ? NULL : &id, rest ? -1 : 3, &again, NULL));
    if (rest) NCCL(ncclCommDestroy(rest));
    expect(again, (int[]){3, 0, 2, 1}[rank], 4, 15);
    NCCL(ncclCommDestroy(again));
}

// One rank grows to four, a rank at a time. What the communicator's own ranks give as the id is of no account.
void growths_by_one(void) {
    const int rank = ranks->rank;
    ncclComm_t comm = NULL, grown;
    CHECK(size == 4 && locals == 1 && enter(ranks));
    ncclUniqueId unset = {}, id = id_of(0);
    if (rank == 0) NCCL(ncclCommInitRank(&comm, 1, id, 0));
    for (int count = 2; count <= 4; count++) {
        ncclUniqueId earlier = id, *given[] = {NULL, &unset, &earlier};
        id = id_to_grow(comm, count - 2);
        if (rank >= count) continue;
        NCCL(ncclCommGrow(comm, count, comm ? given[count - 2] : &id, comm ? -1 : rank, &grown, NULL));
        if (comm) NCCL(ncclCommDestroy(comm));
        expect(comm = grown, rank, count, (1 << count) - 1);
    }
    NCCL(ncclCommDestroy(comm));
}

// The new communicator's config says whether the call blocks, and the parent has no part in how it ends.
void growths_without_blocking(void) {
    const int rank = ranks->rank;
    ncclComm_t pair = NULL, all;
    ncclResult_t state;
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    CHECK(size == 4 && locals == 1 && enter(ranks));
    ncclUniqueId id = id_of(0);
    if (rank < 2) NCCL(ncclCommInitRank(&pair, 2, id, rank));

    // The new ranks come only to the second.
    for (int attempt = 0; attempt < 2; attempt++) {
        id = id_to_grow(pair, 0);
        if (!pair) continue;
        NCCL(ncclCommGrow(pair, 4, NULL, -1, &all, &config));
        CHECK(!ncclCommGetAsyncError(all, &state) && state == ncclInProgress);
        CHECK(!ncclCommGetAsyncError(pair, &state) && state == ncclSuccess);
        if (attempt == 0) NCCL(ncclCommAbort(all)), expect(pair, rank, 2, 3);
    }
    barrier();
    if (!pair) NCCL(ncclCommGrow(NULL, 4, &id, rank, &all, &config));
    NCCL(settled(all));
    if (pair) NCCL(ncclCommDestroy(pair));
    put(ranks, 1 << rank);
    ncclResult_t added = add_up(ranks, all);
    NCCL(added == ncclInProgress ? settled(all) : added);
    CHECK(got(ranks) == 15);
    NCCL(ncclCommDestroy(all));
}
