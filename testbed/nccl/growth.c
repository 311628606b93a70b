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
