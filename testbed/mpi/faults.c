// Mistakes and deaths, each of which must give an error of its class, with a sentence.
#include "rig.h"

#include <signal.h>

static void return_errors(void) {
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
}

static void nothing(void *left, void *right, int *count, MPI_Datatype *datatype) {}

// Rank 1 differs from the others, in one way after another.
SCENE(mismatch) {
    return_errors();
    int odd = rank == 1, *from = ITEMS(100000, 1), *to = ITEMS(100000, BLANK);
    for (int way = 0; way < 7; way++) {
        MPI_Comm comm;
        MPI_Request request;
        int code;
        trying("way %d", way);
        CHECK(MPI_Comm_dup(WORLD, &comm) == MPI_SUCCESS);
        switch (way) {
        case 0: code = MPI_Allreduce(from, to, 4 + odd, MPI_INT, MPI_SUM, comm); break;
        case 1: code = MPI_Allreduce(from, to, 4, MPI_INT, odd ? MPI_MAX : MPI_SUM, comm); break;
        case 2: code = MPI_Allreduce(from, to, 4, odd ? MPI_FLOAT : MPI_INT, MPI_SUM, comm); break;
        case 3: code = MPI_Bcast(to, 4, MPI_INT, odd, comm); break;
        case 4: code = odd ? MPI_Barrier(comm) : MPI_Gather(from, 4, MPI_INT, to, 4, MPI_INT, 0, comm); break;
        case 5: code = MPI_Scan(from, to, odd ? 100000 : 4, MPI_INT, MPI_SUM, comm); break;
        default:
            MPI_Ibcast(to, odd ? 100000 : 4, MPI_INT, 0, comm, &request);
            code = MPI_Wait(&request, MPI_STATUS_IGNORE);
        }
        REFUSED(NOT_SAME, "rank", code);
        MPI_Comm_free(&comm);
    }
}

enum { LOOKALIKES = 17 };
static MPI_Comm lookalike_comms[LOOKALIKES];
static MPI_Op user_op;
// What a large broadcast begins with.
static const char *gpu_check;

// Rank 1's call is not the others', although both move the same bytes in the same way.
static void call_lookalike(int way) {
    enum { LARGE = 1 << 16 };
    int odd = rank == 1, *from = ITEMS(LARGE, 1), *to = ITEMS(LARGE, BLANK), code;
    MPI_Comm comm = lookalike_comms[way];
    MPI_Request request;
    // The words that the sentence must have, and the call of rank 1 and of the others.
#define WAY(number, said, its, theirs) case number: words = said, code = odd ? its : theirs; break
#define EITHER(number, said, call) case number: words = said, code = call; break
    const char *words;
    trying("way %d", way);
    switch (way) {
        WAY(0, "scan (Sum of I32)", MPI_Scan(from, to, 4, MPI_INT, MPI_SUM, comm),
            MPI_Allgather(from, 4, MPI_INT, to, 4, MPI_INT, comm));
        WAY(1, "called reduce (a user operation)", MPI_Reduce(from, to, 4, MPI_INT, user_op, 0, comm),
            MPI_Gather(from, 4, MPI_INT, to, 4, MPI_INT, 0, comm));
        WAY(2, "all-reduce (a user operation)", MPI_Allreduce(from, to, 4, MPI_INT, user_op, comm),
            MPI_Scan(from, to, 4, MPI_INT, user_op, comm));
        WAY(3, "reduce-scatter", MPI_Reduce_scatter_block(from, to, LARGE / size, MPI_INT, user_op, comm),
            MPI_Allreduce(from, to, LARGE / size * size, MPI_INT, user_op, comm));
        WAY(4, gpu_check, MPI_Allreduce(from, to, 1, MPI_UINT8_T, MPI_MIN, comm),
            MPI_Bcast(to, LARGE, MPI_INT, 0, comm));
        EITHER(5, "exclusive scan", (odd ? MPI_Exscan : MPI_Scan)(from, to, 4, MPI_INT, MPI_SUM, comm));
        EITHER(6, "exclusive scan", (odd ? MPI_Exscan : MPI_Scan)(from, to, LARGE, MPI_INT, MPI_SUM, comm));
        EITHER(7, "MinLoc of I32 with I32", MPI_Allreduce(from, to, 2, MPI_2INT, odd ? MPI_MINLOC : MPI_MAXLOC, comm));
        EITHER(8, "F32 with I32", MPI_Allreduce(from, to, 2, odd ? MPI_FLOAT_INT : MPI_2INT, MPI_MAXLOC, comm));
        EITHER(9, "LogicalAnd", MPI_Allreduce(from, to, 4, MPI_INT, odd ? MPI_LAND : MPI_BAND, comm));
        EITHER(10, "LogicalOr", MPI_Reduce(from, to, 4, MPI_INT, odd ? MPI_LOR : MPI_BOR, 0, comm));
        EITHER(11, "LogicalXor", MPI_Reduce_scatter_block(from, to, 4, MPI_INT, odd ? MPI_LXOR : MPI_BXOR, comm));
        EITHER(12, "Max of I32", MPI_Scan(from, to, 4, MPI_INT, odd ? MPI_MAX : MPI_SUM, comm));
        EITHER(13, "Sum of F32", MPI_Scan(from, to, 4, odd ? MPI_FLOAT : MPI_INT, MPI_SUM, comm));
        EITHER(14, "a user operation", MPI_Scan(from, to, 4, MPI_INT, odd ? user_op : MPI_SUM, comm));
        EITHER(15, "LogicalAnd", MPI_Iallreduce(from, to, 4, MPI_INT, odd ? MPI_LAND : MPI_BAND, comm, &request)
                                     ?: MPI_Wait(&request, MPI_STATUS_IGNORE));
        EITHER(16, "Product", MPI_Iscan(from, to, 4, MPI_INT, odd ? MPI_PROD : MPI_SUM, comm, &request)
                                  ?: MPI_Wait(&request, MPI_STATUS_IGNORE));
    default: FAIL("there is no such way");
    }
    REFUSED(NOT_SAME, words, code);
}

// A disagreement takes a moment to be found, so all are made at once. With "driver", the host has a GPU driver.
SCENE(lookalikes) {
    return_errors();
    gpu_check = strcmp(argument, "driver") ? "rank" : "check for GPU buffers";
    MPI_Op_create(nothing, true, &user_op);
    for (int way = 0; way < LOOKALIKES; way++) MPI_Comm_dup(WORLD, &lookalike_comms[way]);
    in_threads(LOOKALIKES, call_lookalike);
}

static void nothing_else(void *left, void *right, int *count, MPI_Datatype *datatype) {}

// Rank 1 says the same as the others in other words.
SCENE(synonyms) {
    int odd = rank == 1, *from = ITEMS(4, rank), *to = ITEMS(4 * size, BLANK);
    long one = 1, sum;
    MPI_Datatype two;
    MPI_Op op;
    MPI_Type_contiguous(2, MPI_INT, &two), MPI_Type_commit(&two);
    MPI_Op_create(odd ? nothing : nothing_else, false, &op);
    MPI_Allgather(from, odd ? 2 : 4, odd ? two : MPI_INT, to, 2, MPI_2INT, WORLD);
    EXPECT(to, 4 * size, i / 4);
    MPI_Allreduce(from, to, 2, odd ? two : MPI_2INT, op, WORLD);
    EXPECT(to, 4 * size, i < 4 ? size - 1 : i / 4);
    MPI_Scan(from, to, odd ? 2 : 4, odd ? two : MPI_INT, MPI_SUM, WORLD);
    EXPECT(to, 4 * size, i < 4 ? rank * (rank + 1) / 2 : i / 4);
    MPI_Allreduce(from, to, odd ? 2 : 4, odd ? two : MPI_INT, MPI_LOR, WORLD);
    EXPECT(to, 4 * size, i < 4 ? 1 : i / 4);
    MPI_Scan(&one, &sum, 1, odd ? MPI_LONG : MPI_INT64_T, MPI_SUM, WORLD);
    CHECK(sum == rank + 1);
    MPI_Scan(from, to, 0, odd ? MPI_FLOAT : MPI_INT, MPI_SUM, WORLD);
    // So many that each rank combines a share, and the shares cannot be of equally many pairs.
    int many = 6002 * size + 2, *ones = ITEMS(many, 1);
    MPI_Scan(MPI_IN_PLACE, ones, odd ? many / 2 : many, odd ? two : MPI_INT, MPI_SUM, WORLD);
    EXPECT(ones, many, rank + 1);
    MPI_Type_free(&two), MPI_Op_free(&op);
}

// Rank 1 dies. In `lock,FLAVOR` it holds rank 0's window then, and in `put,FLAVOR` it is the target.
SCENE(killed) {
    const char *flavor = strchr(argument, ',');
    struct window w = flavor ? open_window(flavor + 1, 1) : (struct window){0};
    bool locks = !strncmp(argument, "lock", 4), puts = !strncmp(argument, "put", 3);
    if (locks && rank == 1) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, w.win);
    if (puts && rank != 1) MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, w.win);
    MPI_Barrier(WORLD);
    return_errors();
    if (flavor) MPI_Win_set_errhandler(w.win, MPI_ERRORS_RETURN);
    char name[32];
    for (int other = 0; other < size; other++) {
        sprintf(name, "ready-%d", other);
        if (other == rank) mark(name);
        if (rank == 1) await(name);
    }
    if (rank == 1) raise(SIGKILL);

    int item = 0, index, code = MPI_SUCCESS;
    MPI_Request request;
    if (locks) code = MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, w.win);
    while (puts && code == MPI_SUCCESS)
        code = MPI_Put(&item, 1, MPI_INT, 1, w.starts[1], 1, MPI_INT, w.win) ?: MPI_Win_flush(1, w.win);
    if (flavor) {
        REFUSED(PROC_ABORTED, "rank 1", code);
        REFUSED(PROC_ABORTED, "rank 1", MPI_Barrier(WORLD));
    } else {
        MPI_Irecv(&item, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, &request);
        if (!strcmp(argument, "collective")) REFUSED(PROC_ABORTED, "rank 1", MPI_Barrier(WORLD));
        REFUSED(PROC_ABORTED, "rank 1", MPI_Waitany(1, &request, &index, MPI_STATUS_IGNORE));
        REFUSED(PROC_ABORTED, "rank 1", MPI_Recv(&item, 1, MPI_INT, 1, 0, WORLD, MPI_STATUS_IGNORE));
        REFUSED(PROC_ABORTED, "rank 1", MPI_Ssend(&item, 1, MPI_INT, 1, 0, WORLD));
        REFUSED(PROC_ABORTED, "rank 1", MPI_Probe(1, 0, WORLD, MPI_STATUS_IGNORE));
        REFUSED(PROC_ABORTED, "rank 1", MPI_Allreduce(MPI_IN_PLACE, &item, 1, MPI_INT, MPI_SUM, WORLD));
    }
    // No survivor may leave before all have named the right rank.
    sprintf(name, "named-%d", rank);
    mark(name);
    for (int other = 0; other < size; other++)
        if (other != 1) sprintf(name, "named-%d", other), await(name);
    if (locks && rank == 0) {
        MPI_Win_unlock(0, w.win);
        REFUSED(PROC_ABORTED, "rank 1", MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, w.win));
    }
    REFUSED(PROC_ABORTED, "rank", MPI_Finalize());
    exit(0);
}

// With the default handler.
SCENE(fatal) {
    MPI_Send(NULL, 0, MPI_INT, size, 0, WORLD);
    FAIL("it went on");
}

SCENE(left_out) {
    MPI_File file;
    MPI_Comm own, children;
    char port[MPI_MAX_PORT_NAME] = "";
    // Only the communicator that these name returns its errors.
    MPI_Comm_dup(WORLD, &own);
    MPI_Comm_set_errhandler(own, MPI_ERRORS_RETURN);
    REFUSED(UNSUPPORTED_OPERATION, "MPI_Comm_accept", MPI_Comm_accept(port, MPI_INFO_NULL, 0, own, &children));
    REFUSED(UNSUPPORTED_OPERATION, "MPI_Comm_connect", MPI_Comm_connect(port, MPI_INFO_NULL, 0, own, &children));
    REFUSED(UNSUPPORTED_OPERATION, "MPI_Comm_spawn_multiple",
            MPI_Comm_spawn_multiple(0, NULL, NULL, NULL, NULL, 0, own, &children, MPI_ERRCODES_IGNORE));
    return_errors();
    REFUSED(UNSUPPORTED_OPERATION, "MPI_Lookup_name", MPI_Lookup_name("workers", MPI_INFO_NULL, port));
    REFUSED(UNSUPPORTED_OPERATION, "MPI_File_open: byway's MPI has no files",
            MPI_File_open(WORLD, "none", MPI_MODE_RDONLY, MPI_INFO_NULL, &file));
    REFUSED(UNSUPPORTED_OPERATION, "MPI_File_close", PMPI_File_close(&file));
    REFUSED(UNSUPPORTED_OPERATION, "MPI_Open_port", MPI_Open_port(MPI_INFO_NULL, port));
    REFUSED(UNSUPPORTED_OPERATION, "MPI_Comm_spawn",
            MPI_Comm_spawn("none", MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0, WORLD, &children, MPI_ERRCODES_IGNORE));
    char *worker[] = {"-m", "worker", NULL};
    REFUSED(UNSUPPORTED_OPERATION, "MPI_Comm_spawn",
            MPI_Comm_spawn("python", worker, 1, MPI_INFO_NULL, 0, MPI_COMM_SELF, &children, MPI_ERRCODES_IGNORE));
    REFUSED(UNSUPPORTED_OPERATION, "MPI_Comm_spawn",
            MPI_Comm_spawn("none", MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0, MPI_COMM_SELF, &children, MPI_ERRCODES_IGNORE));
}

// Rank 0 spawns as mpi4py's MPIPoolExecutor does, while the others wait for it.
SCENE(pool) {
    return_errors();
    char *worker[] = {"-B", "-m", "mpi4py.futures.server", NULL};
    MPI_Comm children;
    if (rank == 0) MPI_Comm_spawn("python", worker, 1, MPI_INFO_NULL, 0, MPI_COMM_SELF, &children, MPI_ERRCODES_IGNORE);
    MPI_Barrier(WORLD);
    FAIL("it went on");
}

// Whether the receive comes first or last, the sender succeeds and the next message is the next to be received.
SCENE(truncation) {
    return_errors();
    for (int way = 0; way < 4; way++, release()) {
        trying("way %d", way);
        use_step(1 + way / 2);
        int count = bounded(atoi(argument));
        int *from = ITEMS(count, value(rank, i)), *to = ITEMS(count - 1, BLANK), *second = ITEMS(count, BLANK);
        MPI_Request sends[2], receive;
        if (way % 2) MPI_Irecv(to, count - 1, ITEM, previous, 0, WORLD, &receive);
        MPI_Barrier(WORLD);
        MPI_Isend(from, count, ITEM, next, 0, WORLD, &sends[0]);
        MPI_Isend(from + step, count - 1, ITEM, next, 0, WORLD, &sends[1]);
        MPI_Probe(previous, 0, WORLD, MPI_STATUS_IGNORE);
        REFUSED(TRUNCATE, "bytes", way % 2 ? MPI_Wait(&receive, MPI_STATUS_IGNORE)
                                           : MPI_Recv(to, count - 1, ITEM, previous, 0, WORLD, MPI_STATUS_IGNORE));
        CHECK(MPI_Recv(second, count, ITEM, previous, 0, WORLD, MPI_STATUS_IGNORE) == MPI_SUCCESS);
        CHECK(MPI_Waitall(2, sends, MPI_STATUSES_IGNORE) == MPI_SUCCESS);
        EXPECT(second, count, i < count - 1 ? value(previous, i + 1) : BLANK);
        // What it holds is not defined, but nothing around it may have changed.
        STORE(to, count - 1, 0), EXPECT(to, count - 1, 0);
    }
}

// Each kind's null handle, one that has been freed, and numbers that were never handles of that kind.
SCENE(bad_handles) {
    return_errors();
    MPI_Comm comm;
    MPI_Datatype datatype;
    MPI_Group group;
    MPI_Info info;
    MPI_Op op;
    MPI_Request request;
    MPI_Message message;
    MPI_Win win = open_window("create", 1).win;
    int item = 0, other;
    MPI_Comm_dup(WORLD, &comm), MPI_Type_dup(MPI_INT, &datatype), MPI_Comm_group(WORLD, &group);
    MPI_Info_create(&info), MPI_Op_create(nothing, true, &op);
    MPI_Isend(NULL, 0, MPI_INT, rank, 0, WORLD, &request), MPI_Request_free(&request);
    MPI_Mprobe(rank, 0, WORLD, &message, MPI_STATUS_IGNORE);
    MPI_Recv_init(NULL, 0, MPI_INT, 0, 0, WORLD, &request);
    int bad[][8] = {
        {comm, datatype, group, info, op, request, win, message},
        {MPI_COMM_NULL, MPI_DATATYPE_NULL, MPI_GROUP_NULL, MPI_INFO_NULL, MPI_OP_NULL, MPI_REQUEST_NULL, MPI_WIN_NULL,
         MPI_MESSAGE_NULL},
        {0},
        {-1, -1, -1, -1, -1, -1, -1, -1},
        {MPI_INT, WORLD, WORLD, WORLD, MPI_INT, WORLD, WORLD, WORLD},
        {comm + 999, datatype + 999, group + 999, info + 999, op + 999, request + 999, win + 999, message + 999},
    };
    MPI_Comm_free(&comm), MPI_Type_free(&datatype), MPI_Group_free(&group), MPI_Info_free(&info), MPI_Op_free(&op);
    MPI_Request_free(&request), MPI_Win_free(&win), MPI_Mrecv(NULL, 0, MPI_INT, &message, MPI_STATUS_IGNORE);
    // These take the places of freed ones.
    MPI_Comm_dup(WORLD, &comm), MPI_Type_dup(MPI_INT, &datatype);
    for (int row = 0; row < LENGTH(bad); row++) {
        int *handles = bad[row];
        trying("row %d", row);
        REFUSED(COMM, "communicator", MPI_Barrier(handles[0]));
        REFUSED(COMM, "communicator", MPI_Comm_free(&handles[0]));
        REFUSED(TYPE, "datatype", MPI_Send(&item, 1, handles[1], next, 0, WORLD));
        REFUSED(TYPE, "datatype", MPI_Type_contiguous(2, handles[1], &other));
        REFUSED(TYPE, "datatype", MPI_Type_free(&handles[1]));
        REFUSED(GROUP, "group", MPI_Comm_create(WORLD, handles[2], &other));
        REFUSED(INFO, "info", MPI_Info_set(handles[3], "key", "value"));
        REFUSED(OP, "operation", MPI_Allreduce(&item, &other, 1, MPI_INT, handles[4], WORLD));
        REFUSED(REQUEST, "request", MPI_Start(&handles[5]));
        REFUSED(REQUEST, "request", MPI_Cancel(&handles[5]));
        REFUSED(WIN, "window", MPI_Win_fence(0, handles[6]));
        REFUSED(REQUEST, "message", MPI_Mrecv(&item, 1, MPI_INT, &handles[7], MPI_STATUS_IGNORE));
    }
    REFUSED(COMM, "predefined", MPI_Comm_free(&(MPI_Comm){WORLD}));
    REFUSED(TYPE, "predefined", MPI_Type_free(&(MPI_Datatype){MPI_INT}));
}

SCENE(bad_arguments) {
    return_errors();
    int items[MOST_RANKS] = {0}, other[MOST_RANKS], negative[MOST_RANKS] = {-1};
    MPI_Datatype raw;
    MPI_Type_contiguous(2, MPI_INT, &raw);
    REFUSED(COUNT, "MPI_Send: a count cannot be -1", MPI_Send(items, -1, MPI_INT, next, 0, WORLD));
    REFUSED(COUNT, "63 bits", MPI_Send_c(items, 1LL << 62, MPI_INT, next, 0, WORLD));
    REFUSED(COUNT, "-1", MPI_Bcast(items, -1, MPI_INT, 0, WORLD));
    REFUSED(COUNT, "-1", MPI_Allgatherv(items, 0, MPI_INT, other, negative, items, MPI_INT, WORLD));
    REFUSED(COUNT, "-1", MPI_Reduce_scatter(items, other, negative, MPI_INT, MPI_SUM, WORLD));
    REFUSED(COUNT, "-1", MPI_Waitall(-1, other, MPI_STATUSES_IGNORE));
    REFUSED(COUNT, "-1", MPI_Type_vector(-1, 1, 1, MPI_INT, other));
    REFUSED(TYPE, "committed", MPI_Send(items, 1, raw, next, 0, WORLD));
    REFUSED(RANK, "no rank", MPI_Recv(items, 1, MPI_INT, size, 0, WORLD, MPI_STATUS_IGNORE));
    REFUSED(RANK, "MPI_ANY_SOURCE", MPI_Send(items, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD));
    REFUSED(TAG, "-1", MPI_Send(items, 1, MPI_INT, next, MPI_ANY_TAG, WORLD));
    REFUSED(ROOT, "no root", MPI_Bcast(items, 1, MPI_INT, size, WORLD));
    REFUSED(OP, "does not apply", MPI_Allreduce(items, other, 1, MPI_FLOAT, MPI_BAND, WORLD));
    REFUSED(BUFFER, "attached", MPI_Bsend(items, 1, MPI_INT, next, 0, WORLD));
    REFUSED(TOPOLOGY, "no topology", MPI_Neighbor_allgather(items, 1, MPI_INT, other, 1, MPI_INT, WORLD));
    REFUSED(ARG, "null", MPI_Comm_rank(WORLD, NULL));
    REFUSED(ARG, "null", MPI_Irecv(items, 1, MPI_INT, next, 0, WORLD, NULL));
    REFUSED(ARG, "null", MPI_Waitall(2, NULL, MPI_STATUSES_IGNORE));
    REFUSED(ARG, "null", MPI_Allgatherv(items, 0, MPI_INT, other, NULL, NULL, MPI_INT, WORLD));
    REFUSED(ARG, "null", MPI_Type_indexed(2, NULL, NULL, MPI_INT, other));
    REFUSED(ARG, "null", MPI_Comm_set_name(WORLD, NULL));
    REFUSED(OTHER, "already", MPI_Init(NULL, NULL));

    struct window w = open_window("create", 4);
    MPI_Win_set_errhandler(w.win, MPI_ERRORS_RETURN);
    REFUSED(RMA_SYNC, "no fence", MPI_Put(items, 1, MPI_INT, next, 0, 1, MPI_INT, w.win));
    REFUSED(RMA_SYNC, "not locked", MPI_Win_unlock(next, w.win));
    REFUSED(LOCKTYPE, "no kind", MPI_Win_lock(0, next, 0, w.win));
    MPI_Win_fence(0, w.win);
    REFUSED(RMA_RANGE, "outside", MPI_Put(items, 2, MPI_INT, next, 3, 2, MPI_INT, w.win));
    REFUSED(RMA_RANGE, "outside", MPI_Put(items, 1, MPI_INT, next, 1L << 62, 1, MPI_INT, w.win));
    REFUSED(DISP, "-1", MPI_Put(items, 1, MPI_INT, next, -1, 1, MPI_INT, w.win));
    REFUSED(TYPE, "bytes", MPI_Put(items, 2, MPI_INT, next, 0, 1, MPI_INT, w.win));
    REFUSED(TYPE, "bytes", MPI_Get(items, 1, MPI_INT, next, 0, 2, MPI_INT, w.win));
    REFUSED(BUFFER, "null", MPI_Get(NULL, 1, MPI_INT, next, 0, 1, MPI_INT, w.win));
    CHECK(MPI_Win_free(&w.win) == MPI_SUCCESS);
    EXPECT(w.own, 4, value(rank, i));
    REFUSED(NO_MEM, "allocate", MPI_Win_allocate(rank ? 1 : 1L << 62, 1, MPI_INFO_NULL, WORLD, &w.own, &w.win));
}

// A displacement must not turn a null pointer into an address.
SCENE(null_buffers) {
    return_errors();
    int items[MOST_RANKS] = {0}, ones[MOST_RANKS], far[MOST_RANKS], near[MOST_RANKS], position = 5000;
    MPI_Datatype types[MOST_RANKS], backwards;
    for (int at = 0; at < size; at++) ones[at] = 1, far[at] = 5000 + 4 * at, near[at] = at, types[at] = MPI_BYTE;
    MPI_Type_vector(2, 1, -2, MPI_INT, &backwards);
    MPI_Type_commit(&backwards);
    REFUSED(BUFFER, "null", MPI_Send(NULL, 1, MPI_INT, next, 0, WORLD));
    REFUSED(BUFFER, "null", MPI_Recv(NULL, 1, MPI_INT, next, 0, WORLD, MPI_STATUS_IGNORE));
    REFUSED(BUFFER, "null", MPI_Allreduce(items, NULL, 1, MPI_INT, MPI_SUM, WORLD));
    REFUSED(BUFFER, "MPI_IN_PLACE", MPI_Bcast(MPI_IN_PLACE, 1, MPI_INT, 0, WORLD));
    REFUSED(BUFFER, "null", MPI_Allgatherv(items, 1, MPI_INT, NULL, ones, far, MPI_INT, WORLD));
    REFUSED(BUFFER, "null", MPI_Gatherv(items, 1, MPI_INT, NULL, ones, far, MPI_INT, 0, MPI_COMM_SELF));
    REFUSED(BUFFER, "null", MPI_Scatterv(NULL, ones, far, MPI_INT, items, 1, MPI_INT, 0, MPI_COMM_SELF));
    REFUSED(BUFFER, "null", MPI_Alltoallv(NULL, ones, far, MPI_INT, items, ones, near, MPI_INT, WORLD));
    REFUSED(BUFFER, "null", MPI_Alltoallw(NULL, ones, far, types, items, ones, near, types, WORLD));
    REFUSED(BUFFER, "null", MPI_Pack(items, 1, MPI_INT, NULL, 6000, &position, WORLD));
    REFUSED(BUFFER, "null", MPI_Send(NULL, 1, backwards, next, 0, WORLD));

    // With displacements as wide as an address, it is MPI_BOTTOM.
    MPI_Comm ring;
    MPI_Aint from[2], to[2];
    MPI_Cart_create(WORLD, 1, &size, (int[]){true}, false, &ring);
    for (int at = 0; at < 2; at++) MPI_Get_address(&rank, &from[at]), MPI_Get_address(&items[at], &to[at]);
    ones[1] = 1, types[0] = types[1] = MPI_INT;
    CHECK(MPI_Neighbor_alltoallw(MPI_BOTTOM, ones, from, types, MPI_BOTTOM, ones, to, types, ring) == MPI_SUCCESS);
    CHECK(items[0] == previous && items[1] == next);

    MPI_Win win;
    REFUSED(BASE, "null", MPI_Win_create(NULL, 8192, 1, MPI_INFO_NULL, WORLD, &win));
    MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &win);
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    REFUSED(BASE, "null", MPI_Win_attach(win, NULL, 8192));
    MPI_Win_free(&win);
}
