// The standard's finer rules. These scenes expect nothing that is byway's own.
#include "rig.h"

static int class_of(int code) {
    MPI_Error_class(code, &code);
    return code;
}

// As with a message, the end that gets the data may have room for more. The argument is a window's flavor.
SCENE(roomy_ends) {
    // Items 0, 1, 3, 4, 6 and 7 of 8.
    MPI_Datatype pairs;
    MPI_Type_vector(3, 2, 3, MPI_INT, &pairs), MPI_Type_commit(&pairs);
    struct window w = open_window(argument, 8);
    int *from = ITEMS(6, 100 + i), *got = ITEMS(8, BLANK), *old = ITEMS(7, BLANK);
    MPI_Aint start = w.starts[next];
    MPI_Win_fence(0, w.win);
    MPI_Get(got, 1, pairs, next, start, 3, MPI_INT, w.win);
    MPI_Win_fence(0, w.win);
    EXPECT(got, 8, i < 2 ? value(next, i) : i == 3 ? value(next, 2) : BLANK);

    STORE(w.own, 8, i);
    MPI_Win_fence(0, w.win);
    MPI_Put(from, 3, MPI_INT, next, start, 1, pairs, w.win);
    MPI_Put(from, 0, MPI_INT, next, start, 8, MPI_INT, w.win);
    MPI_Win_fence(0, w.win);
    EXPECT(w.own, 8, ((int[]){100, 101, 2, 102, 4, 5, 6, 7})[i]);
    MPI_Win_fence(0, w.win);
    MPI_Accumulate(from, 2, MPI_INT, next, start, 8, MPI_INT, MPI_SUM, w.win);
    MPI_Win_fence(0, w.win);
    EXPECT(w.own, 8, ((int[]){200, 202, 2, 102, 4, 5, 6, 7})[i]);
    MPI_Win_fence(0, w.win);
    MPI_Get_accumulate(from, 3, MPI_INT, old, 7, MPI_INT, next, start, 1, pairs, MPI_SUM, w.win);
    MPI_Win_fence(0, w.win);
    EXPECT(w.own, 8, ((int[]){300, 303, 2, 204, 4, 5, 6, 7})[i]);
    EXPECT(old, 7, ((int[]){200, 202, 102, 4, 6, 7, BLANK})[i]);
    MPI_Win_free(&w.win), MPI_Type_free(&pairs);
}

SCENE(lock_within_access) {
    struct window w = open_window("create", 1);
    MPI_Win_set_errhandler(w.win, MPI_ERRORS_RETURN);
    MPI_Win_start(MPI_GROUP_EMPTY, 0, w.win);
    CHECK(class_of(MPI_Win_lock(MPI_LOCK_SHARED, next, 0, w.win)) == MPI_ERR_RMA_SYNC);
    CHECK(class_of(MPI_Win_lock_all(0, w.win)) == MPI_ERR_RMA_SYNC);
    CHECK(MPI_Win_complete(w.win) == MPI_SUCCESS && MPI_Win_free(&w.win) == MPI_SUCCESS);
}

// The program's receives and messages are pending on the leaders' communicator, and only the leaders' tag counts.
SCENE(busy_bridge) {
    enum { TAG = 7 };
    MPI_Comm side, both;
    MPI_Request request;
    int item = BLANK, others;
    MPI_Comm_split(WORLD, rank % 2, 0, &side);
    if (rank == 0) MPI_Irecv(&item, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &request);
    if (rank == 0) MPI_Send(&(int){40}, 1, MPI_INT, 1, TAG, WORLD);
    MPI_Intercomm_create(side, 0, WORLD, !(rank % 2), rank < 2 ? TAG : 0, &both);
    MPI_Comm_remote_size(both, &others);
    CHECK(others == (size + rank % 2) / 2);
    if (rank == 1) MPI_Sendrecv(&(int){41}, 1, MPI_INT, 0, TAG, &item, 1, MPI_INT, 0, TAG, WORLD, MPI_STATUS_IGNORE);
    if (rank == 0) MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(item == (rank < 2 ? 41 - rank : BLANK));
    MPI_Comm_free(&both), MPI_Comm_free(&side);
}

// Its handler gets the error of a request that has outlived it. The world's would stop the rank.
SCENE(freed_handler) {
    MPI_Comm comm;
    MPI_Request send, receive;
    int two[2] = {0}, one;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    MPI_Irecv(&one, 1, MPI_INT, previous, 0, comm, &receive);
    MPI_Isend(two, 2, MPI_INT, next, 0, comm, &send);
    MPI_Comm_free(&comm);
    CHECK(class_of(MPI_Wait(&receive, MPI_STATUS_IGNORE)) == MPI_ERR_TRUNCATE);
    MPI_Wait(&send, MPI_STATUS_IGNORE);
}

static int query(void *state, MPI_Status *status) {
    status->MPI_TAG = 5;
    return MPI_SUCCESS;
}

static int forget(void *state) { return MPI_SUCCESS; }

static int stay(void *state, int is_complete) { return MPI_SUCCESS; }

// A call that completes one request leaves its status's error alone.
SCENE(error_field) {
    for (int way = 0; way < 4; way++) {
        trying("way %d", way);
        MPI_Request request;
        MPI_Status status = {.MPI_ERROR = 1234};
        if (way < 2) {
            MPI_Isend(&rank, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, &request);
        } else {
            MPI_Grequest_start(query, forget, stay, NULL, &request);
            MPI_Grequest_complete(request);
        }
        if (way % 2) MPI_Wait(&request, &status);
        else MPI_Test(&request, &(int){0}, &status);
        CHECK(request == MPI_REQUEST_NULL && status.MPI_ERROR == 1234 && (way < 2 || status.MPI_TAG == 5));
    }
}

static int refuse_copy(MPI_Datatype old, int key, void *state, void *value, void *copy, int *flag) {
    return MPI_ERR_OTHER;
}

SCENE(failed_copy) {
    MPI_Datatype old, copy = MPI_INT;
    int key;
    MPI_Type_dup(MPI_INT, &old);
    MPI_Type_create_keyval(refuse_copy, MPI_TYPE_NULL_DELETE_FN, &key, NULL);
    MPI_Type_set_attr(old, key, NULL);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    CHECK(MPI_Type_dup(old, &copy) != MPI_SUCCESS && copy == MPI_DATATYPE_NULL);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_ARE_FATAL);
    MPI_Type_free(&old), MPI_Type_free_keyval(&key);
}
