// Collectives within a group, between two, and among neighbours.
#include "rig.h"

// Makes the blocking call or the other one, as `c` says.
#define RUN(blocking, other, ...)                         \
    do {                                                  \
        MPI_Request request = MPI_REQUEST_NULL;           \
        if (c.waits) MPI_##blocking(__VA_ARGS__, c.comm); \
        else MPI_##other(__VA_ARGS__, c.comm, &request);  \
        MPI_Wait(&request, MPI_STATUS_IGNORE);            \
    } while (0)

struct call call_on(MPI_Comm comm, int count) {
    struct call c = {.comm = comm, .count = count, .waits = true};
    MPI_Comm_rank(comm, &c.rank);
    MPI_Comm_size(comm, &c.size);
    c.root = c.size / 2;
    return c;
}

static void broadcast(struct call c) {
    int *items = ITEMS(c.count, value(c.rank, i));
    RUN(Bcast, Ibcast, items, c.count, ITEM, c.root);
    EXPECT(items, c.count, value(c.root, i));
}

// A buffer with a block for each rank. Uneven blocks are in reverse order with room between, and one is empty.
struct blocks {
    int counts[MOST_RANKS], starts[MOST_RANKS], len, pitch, size;
    bool is_even;
};

static struct blocks blocks_of(struct call c, bool is_even, int shift) {
    struct blocks b = {.pitch = is_even ? c.count : c.count + 3, .size = c.size, .is_even = is_even};
    b.len = b.pitch * c.size;
    for (int at = 0; at < c.size; at++) {
        b.counts[at] = is_even ? c.count : (at + shift) % 3 == 2 ? 0 : c.count + (at + shift) % 3;
        b.starts[at] = (is_even ? at : c.size - 1 - at) * b.pitch;
    }
    return b;
}

static int owner(const struct blocks *b, long at) { return b->is_even ? at / b->pitch : b->size - 1 - at / b->pitch; }

// What item `at` holds once every block has its rank's values, from `first` on.
static int gathered(const struct blocks *b, long at, int first) {
    return at % b->pitch < b->counts[owner(b, at)] ? value(owner(b, at), first + at % b->pitch) : BLANK;
}

static void gather_as(struct call c, bool is_even, bool to_all) {
    struct blocks b = blocks_of(c, is_even, 0);
    bool receives = to_all || c.rank == c.root, in_place = c.in_place && receives;
    int own = b.counts[c.rank], *from = in_place ? MPI_IN_PLACE : ITEMS(own, value(c.rank, i));
    int *to = receives ? ITEMS(b.len, in_place && owner(&b, i) == c.rank ? gathered(&b, i, 0) : BLANK) : NULL;
    if (to_all && is_even) RUN(Allgather, Iallgather, from, own, ITEM, to, c.count, ITEM);
    else if (to_all) RUN(Allgatherv, Iallgatherv, from, own, ITEM, to, b.counts, b.starts, ITEM);
    else if (is_even) RUN(Gather, Igather, from, own, ITEM, to, c.count, ITEM, c.root);
    else RUN(Gatherv, Igatherv, from, own, ITEM, to, b.counts, b.starts, ITEM, c.root);
    if (receives) EXPECT(to, b.len, gathered(&b, i, 0));
}

static void scatter_as(struct call c, bool is_even) {
    struct blocks b = blocks_of(c, is_even, 0);
    int own = b.counts[c.rank], *from = c.rank == c.root ? ITEMS(b.len, gathered(&b, i, 0)) : NULL;
    int *to = c.in_place && from ? MPI_IN_PLACE : ITEMS(own, BLANK);
    if (is_even) RUN(Scatter, Iscatter, from, c.count, ITEM, to, own, ITEM, c.root);
    else RUN(Scatterv, Iscatterv, from, b.counts, b.starts, ITEM, to, own, ITEM, c.root);
    if (to != MPI_IN_PLACE) EXPECT(to, own, value(c.rank, i));
    if (from) EXPECT(from, b.len, gathered(&b, i, 0));
}

static void all_to_all_as(struct call c, char form) {
    struct blocks b = blocks_of(c, form == ' ', c.rank);
    int *own = ITEMS(b.len, gathered(&b, i, 0) == BLANK ? BLANK : value(c.rank, owner(&b, i) + i % b.pitch));
    int *from = c.in_place ? MPI_IN_PLACE : own, *to = c.in_place ? own : ITEMS(b.len, BLANK), offsets[MOST_RANKS];
    MPI_Datatype types[MOST_RANKS];
    for (int at = 0; at < c.size; at++) offsets[at] = b.starts[at] * step * sizeof(int), types[at] = ITEM;
    if (form == ' ') RUN(Alltoall, Ialltoall, from, c.count, ITEM, to, c.count, ITEM);
    else if (form == 'v') RUN(Alltoallv, Ialltoallv, from, b.counts, b.starts, ITEM, to, b.counts, b.starts, ITEM);
    else RUN(Alltoallw, Ialltoallw, from, b.counts, offsets, types, to, b.counts, offsets, types);
    EXPECT(to, b.len, gathered(&b, i, c.rank));
}

static int add(int left, int right) { return (unsigned)left + right; }

// An item is a map x -> ax + b of 16-bit numbers, so the order of the operands matters.
static int chain(int left, int right) {
    unsigned a = (unsigned)left >> 16 | 1, b = left & 0xffff, c = (unsigned)right >> 16 | 1, d = right & 0xffff;
    return (a * c) << 16 | ((b * c + d) & 0xffff);
}

static void chain_all(void *left, void *right, int *count, MPI_Datatype *datatype) {
    CHECK(*datatype == ITEM);
    int *lefts = left, *rights = right;
    for (long at = 0; at < (long)*count * step; at += step) rights[at] = chain(lefts[at], rights[at]);
}

// Of the first `ranks` ranks' item `at`.
static int fold(int (*combine)(int, int), int ranks, long at) {
    int result = value(0, at);
    for (int other = 1; other < ranks; other++) result = combine(result, value(other, at));
    return result;
}

enum reduction { TO_ROOT, TO_ALL, SCAN, EXSCAN, IN_BLOCKS, IN_SHARES };

static void reduce_as(struct call c, enum reduction how, int (*combine)(int, int)) {
    struct blocks b = blocks_of(c, how != IN_SHARES, 0);
    int len = how < IN_BLOCKS ? c.count : 0, own = b.counts[c.rank], first = 0;
    for (int at = 0; how >= IN_BLOCKS && at < c.size; len += b.counts[at++]) first = at == c.rank ? len : first;
    bool receives = how != TO_ROOT || c.rank == c.root, in_place = c.in_place && receives;
    int *input = ITEMS(len, value(c.rank, i)), *from = in_place ? MPI_IN_PLACE : input;
    int *to = in_place ? input : receives ? ITEMS(own, BLANK) : NULL;
    MPI_Op op = MPI_SUM;
    if (combine == chain) MPI_Op_create(chain_all, false, &op);
    switch (how) {
    case TO_ROOT: RUN(Reduce, Ireduce, from, to, len, ITEM, op, c.root); break;
    case TO_ALL: RUN(Allreduce, Iallreduce, from, to, len, ITEM, op); break;
    case SCAN: RUN(Scan, Iscan, from, to, len, ITEM, op); break;
    case EXSCAN: RUN(Exscan, Iexscan, from, to, len, ITEM, op); break;
    case IN_BLOCKS: RUN(Reduce_scatter_block, Ireduce_scatter_block, from, to, own, ITEM, op); break;
    case IN_SHARES: RUN(Reduce_scatter, Ireduce_scatter, from, to, b.counts, ITEM, op); break;
    }
    if (combine == chain) MPI_Op_free(&op);
    int ranks = how == SCAN ? c.rank + 1 : how == EXSCAN ? c.rank : c.size;
    if (!in_place) EXPECT(input, len, value(c.rank, i));
    if (receives && ranks > 0)
        EXPECT(to, in_place ? len : own, i < own ? fold(combine, ranks, first + i) : value(c.rank, i));
}

#define FORMS(X)                                            \
    X(gather, true, gather_as(c, true, false))              \
    X(gatherv, false, gather_as(c, false, false))           \
    X(allgather, true, gather_as(c, true, true))            \
    X(allgatherv, false, gather_as(c, false, true))         \
    X(scatter, true, scatter_as(c, true))                   \
    X(scatterv, false, scatter_as(c, false))                \
    X(alltoall, true, all_to_all_as(c, ' '))                \
    X(alltoallv, false, all_to_all_as(c, 'v'))              \
    X(alltoallw, false, all_to_all_as(c, 'w'))              \
    X(sum_to_root, true, reduce_as(c, TO_ROOT, add))        \
    X(sum_to_all, true, reduce_as(c, TO_ALL, add))          \
    X(sum_scan, false, reduce_as(c, SCAN, add))             \
    X(sum_exscan, false, reduce_as(c, EXSCAN, add))         \
    X(sum_in_blocks, true, reduce_as(c, IN_BLOCKS, add))    \
    X(sum_in_shares, true, reduce_as(c, IN_SHARES, add))    \
    X(own_to_root, false, reduce_as(c, TO_ROOT, chain))     \
    X(own_to_all, false, reduce_as(c, TO_ALL, chain))       \
    X(own_scan, false, reduce_as(c, SCAN, chain))           \
    X(own_exscan, false, reduce_as(c, EXSCAN, chain))       \
    X(own_in_blocks, false, reduce_as(c, IN_BLOCKS, chain)) \
    X(own_in_shares, false, reduce_as(c, IN_SHARES, chain))
#define DEFINE(name, runs_on_gpus, body) static void name(struct call c) { body; }
#define LIST(name, runs_on_gpus, body) {#name, name, runs_on_gpus},
FORMS(DEFINE)
const struct collective COLLECTIVES[] = {{"broadcast", broadcast, true}, FORMS(LIST) {NULL}};

// In the first so many of eight ways.
static void check_collectives(MPI_Comm comm, int count, int ways) {
    for (int way = 0; way < ways; way++) {
        use_step(way & 4 ? 2 : 1);
        struct call c = call_on(comm, bounded(count));
        c.in_place = way & 1, c.waits = !(way & 2);
        for (const struct collective *it = COLLECTIVES; it->name; it++, release()) {
            trying("%s, in place %d, waits %d, %d apart", it->name, c.in_place, c.waits, step);
            it->check(c);
        }
    }
    use_step(1);
}

SCENE(collectives) { check_collectives(WORLD, atoi(argument), 8); }
SCENE(blocking_collectives) { check_collectives(WORLD, atoi(argument), 2); }
SCENE(large_sum) { sum_to_all(call_on(WORLD, 65539)); }

// The standard's own example of an operation assigns whole structures, padding and all.
struct padded {
    double number;
    int index;
};

static void add_padded(void *left, void *right, int *count, MPI_Datatype *datatype) {
    CHECK((uintptr_t)left % _Alignof(struct padded) == 0 && (uintptr_t)right % _Alignof(struct padded) == 0);
    for (struct padded *a = left, *b = right, sum; a < (struct padded *)left + *count; a++, b++) {
        memset(&sum, 0xff, sizeof sum);
        sum.number = a->number + b->number, sum.index = a->index + b->index;
        memcpy(b, &sum, sizeof sum);
    }
}

SCENE(structures) {
    MPI_Op op;
    MPI_Op_create(add_padded, true, &op);
    for (int count = 1; count < 4; count++) {
        struct padded own[3], sums[3];
        for (int at = 0; at < count; at++) own[at] = (struct padded){rank + at, 1};
        MPI_Allreduce(own, sums, count, MPI_DOUBLE_INT, op, WORLD);
        for (int at = 0; at < count; at++)
            CHECK(sums[at].number == size * (size - 1) / 2 + size * at && sums[at].index == size);
    }
    MPI_Op_free(&op);

    struct padded best = {rank / 2, rank};
    MPI_Allreduce(MPI_IN_PLACE, &best, 1, MPI_DOUBLE_INT, MPI_MAXLOC, WORLD);
    CHECK(best.number == (size - 1) / 2 && best.index == (size - 1) / 2 * 2);
    int truths[] = {2 << rank, rank};
    MPI_Allreduce(MPI_IN_PLACE, truths, 2, MPI_INT, MPI_LAND, WORLD);
    CHECK(truths[0] && !truths[1]);
}

// Between the even ranks and the odd ones. There are at least two ranks.
SCENE(intercommunicators) {
    int count = atoi(argument), side = rank % 2, peers, place;
    MPI_Comm half, between, merged;
    MPI_Comm_split(WORLD, side, 0, &half);
    MPI_Intercomm_create(half, 0, WORLD, !side, 5, &between);
    MPI_Comm_remote_size(between, &peers);
    CHECK(peers == (size + side) / 2);
    MPI_Op op;
    MPI_Op_create(chain_all, false, &op);
    for (int way = 0; way < 4; way++, release()) {
        struct call c = call_on(between, count);
        c.waits = way & 1;
        use_step(1 + way / 2);
        trying("way %d", way);
        int root = side ? 0 : c.rank == 0 ? MPI_ROOT : MPI_PROC_NULL, all = count * peers;
        int *own = ITEMS(all, value(c.rank, i)), *one = ITEMS(count, value(rank, i)), *each = ITEMS(all, BLANK);
        RUN(Bcast, Ibcast, one, count, ITEM, root);
        EXPECT(one, count, value(side ? 0 : rank, i));
        RUN(Gather, Igather, own, count, ITEM, each, count, ITEM, root);
        EXPECT(each, all, root == MPI_ROOT ? value(i / count, i % count) : BLANK);
        RUN(Scatter, Iscatter, own, count, ITEM, one, count, ITEM, root);
        EXPECT(one, count, side ? value(0, c.rank * count + i) : value(rank, i));
        RUN(Alltoall, Ialltoall, own, count, ITEM, each, count, ITEM);
        EXPECT(each, all, value(i / count, c.rank * count + i % count));
        RUN(Allgather, Iallgather, own, count, ITEM, each, count, ITEM);
        EXPECT(each, all, value(i / count, i % count));
        RUN(Allreduce, Iallreduce, own, one, count, ITEM, op);
        EXPECT(one, count, fold(chain, peers, i));
        RUN(Reduce_scatter_block, Ireduce_scatter_block, ITEMS(all * c.size, value(c.rank, i)), each, all, ITEM, op);
        EXPECT(each, all, fold(chain, peers, c.rank * all + i));
    }
    if (rank < 2) {
        MPI_Status status;
        MPI_Sendrecv(&rank, 1, MPI_INT, 0, 0, &place, 1, MPI_INT, MPI_ANY_SOURCE, 0, between, &status);
        CHECK(status.MPI_SOURCE == 0 && place == !rank);
    }
    MPI_Intercomm_merge(between, !side, &merged);
    MPI_Comm_rank(merged, &place);
    CHECK(place == rank / 2 + (side ? 0 : peers));
    check_collectives(merged, 2, 1);
    MPI_Op_free(&op), MPI_Comm_free(&merged), MPI_Comm_free(&between), MPI_Comm_free(&half);
}

// On a ring of 1 or 2 the same rank is on both sides. The last ring is open.
SCENE(neighbours) {
    int count = atoi(argument), lens[] = {1, size < 2 ? 1 : 2, size, size};
    for (int at = 0; at < LENGTH(lens); at++) {
        MPI_Comm ring;
        MPI_Cart_create(WORLD, 1, &lens[at], (int[]){at < 3}, false, &ring);
        CHECK((ring == MPI_COMM_NULL) == (rank >= lens[at]));
        for (int way = 0; way < 4 && ring != MPI_COMM_NULL; way++, release()) {
            struct call c = call_on(ring, count);
            c.waits = way & 1;
            use_step(1 + way / 2);
            trying("ring %d, way %d", at, way);
            int *from = ITEMS(2 * count, value(rank, i)), *to = ITEMS(2 * count, BLANK);
            int sides[] = {(rank + c.size - 1) % c.size, (rank + 1) % c.size};
            bool is_end[] = {at == 3 && rank == 0, at == 3 && rank == size - 1};
            RUN(Neighbor_alltoall, Ineighbor_alltoall, from, count, ITEM, to, count, ITEM);
            EXPECT(to, 2 * count, is_end[i / count] ? BLANK : value(sides[i / count], (i + count) % (2 * count)));
            RUN(Neighbor_allgather, Ineighbor_allgather, from, count, ITEM, to, count, ITEM);
            EXPECT(to, 2 * count, is_end[i / count] ? BLANK : value(sides[i / count], i % count));
        }
        if (ring != MPI_COMM_NULL) MPI_Comm_free(&ring);
    }
}

// Rank 0 starts its duplications before the others can, and sends on them before they have looked.
SCENE(idup) {
    MPI_Comm ring, copies[2];
    MPI_Request requests[2];
    int got[2] = {BLANK, BLANK};
    MPI_Cart_create(WORLD, 1, &size, (int[]){true}, false, &ring);
    if (rank > 0) MPI_Recv(NULL, 0, MPI_INT, 0, 0, ring, MPI_STATUS_IGNORE);
    for (int at = 0; at < 2; at++) MPI_Comm_idup(ring, &copies[at], &requests[at]);
    for (int other = 1; rank == 0 && other < size; other++) MPI_Send(NULL, 0, MPI_INT, other, 0, ring);
    if (rank > 0) MPI_Recv(NULL, 0, MPI_INT, 0, 1, ring, MPI_STATUS_IGNORE);
    for (int at = 1; at >= 0; at--) MPI_Wait(&requests[at], MPI_STATUS_IGNORE);
    for (int other = 1; rank == 0 && other < size; other++) {
        for (int at = 0; at < 2; at++) MPI_Send(&at, 1, MPI_INT, other, 0, copies[at]);
        MPI_Send(NULL, 0, MPI_INT, other, 1, ring);
    }
    for (int at = 1; rank > 0 && at >= 0; at--) {
        MPI_Recv(&got[at], 1, MPI_INT, 0, 0, copies[at], MPI_STATUS_IGNORE);
        CHECK(got[at] == at);
    }
    MPI_Comm_free(&ring);
    MPI_Neighbor_allgather(&rank, 1, MPI_INT, got, 1, MPI_INT, copies[1]);
    CHECK(got[0] == previous && got[1] == next);
    check_collectives(copies[0], 2, 1);
    MPI_Comm_free(&copies[0]), MPI_Comm_free(&copies[1]);
}
