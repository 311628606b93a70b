// What a program does for long: many threads, many objects, and traffic while the test breaks links.
#include "rig.h"

#include <dirent.h>
#include <malloc.h>

enum { THREADS = 3 };
static MPI_Comm comms[THREADS];
static int rounds;

// Each has its own communicator, and all take the world's messages from one queue.
static void work(int thread) {
    use_step(1 + thread % 2);
    for (int round = 0; round < rounds; round++) {
        MPI_Comm copy;
        MPI_Comm_dup(comms[thread], &copy);
        for (const struct collective *it = COLLECTIVES; it->name; it++) {
            struct call c = call_on(copy, 5 + thread);
            c.waits = round % 2;
            trying("%s on thread %d", it->name, thread);
            it->check(c);

            int count = (it - COLLECTIVES) * 50 + thread, *from = ITEMS(count, value(rank, i + count));
            MPI_Request send;
            MPI_Message message;
            MPI_Status status;
            MPI_Isend(from, count, ITEM, next, count, WORLD, &send);
            MPI_Mprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &message, &status);
            int len = status.MPI_TAG, *to = ITEMS(len, BLANK);
            MPI_Mrecv(to, len, ITEM, &message, MPI_STATUS_IGNORE);
            EXPECT(to, len, value(previous, i + len));
            MPI_Wait(&send, MPI_STATUS_IGNORE);
        }
        MPI_Comm_free(&copy);
    }
    use_step(1);
}

SCENE(threads) {
    rounds = atoi(argument);
    for (int at = 0; at < THREADS; at++) MPI_Comm_dup(WORLD, &comms[at]);
    in_threads(THREADS, work);
    for (int at = 0; at < THREADS; at++) MPI_Comm_free(&comms[at]);
}

static int count_entries(const char *path) {
    int count = 0;
    DIR *folder = opendir(path);
    while (readdir(folder)) count++;
    closedir(folder);
    return count;
}

static int count_mappings(void) {
    int count = 0;
    FILE *file = fopen("/proc/self/maps", "r");
    for (int byte; (byte = getc(file)) != EOF;) count += byte == '\n';
    fclose(file);
    return count;
}

static void nothing(void *left, void *right, int *count, MPI_Datatype *datatype) {}

static void make_and_free(void) {
    MPI_Comm ring, copy, half, between;
    MPI_Request request;
    MPI_Group group;
    MPI_Info info;
    MPI_Op op;
    int key, sides[2];
    MPI_Cart_create(WORLD, 1, &size, (int[]){true}, false, &ring);
    MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, &key, NULL);
    MPI_Comm_set_attr(ring, key, NULL);
    MPI_Comm_idup(ring, &copy, &request), MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Neighbor_allgather(&rank, 1, MPI_INT, sides, 1, MPI_INT, copy);
    MPI_Comm_split(WORLD, rank % 2, 0, &half);
    MPI_Intercomm_create(half, 0, WORLD, !(rank % 2), 0, &between);
    MPI_Comm_group(between, &group), MPI_Group_free(&group);
    MPI_Info_create(&info), MPI_Info_set(info, "key", "value"), MPI_Info_free(&info);
    MPI_Op_create(nothing, true, &op), MPI_Op_free(&op);
    MPI_Recv_init(NULL, 0, MPI_INT, 0, 0, copy, &request), MPI_Start(&request);
    MPI_Cancel(&request), MPI_Request_free(&request);
    MPI_Comm_free_keyval(&key);
    MPI_Comm_free(&ring), MPI_Comm_free(&copy), MPI_Comm_free(&half), MPI_Comm_free(&between);
    exchange_derived(4);
    const char *flavors[] = {"create", "allocate", "shared", "dynamic"};
    for (int at = 0; at < LENGTH(flavors); at++) {
        struct window w = open_window(flavors[at], 1);
        MPI_Win_fence(0, w.win);
        MPI_Put(&rank, 1, MPI_INT, next, w.starts[next], 1, MPI_INT, w.win);
        MPI_Win_fence(0, w.win);
        MPI_Win_free(&w.win);
    }
    release();
}

// A leak shows in every stretch of rounds. A table or a pool that grows to its size shows in few.
SCENE(churn) {
    const char *names[] = {"bytes", "descriptors", "threads", "mappings"};
    int stretch = atoi(argument), is_flat[4] = {0}, are_all_flat = 0;
    long before[4] = {0}, allowed[] = {16 * stretch, 0, 0, 0};
    for (int stretches = 0; !are_all_flat; stretches++) {
        for (int round = 0; round < stretch; round++) make_and_free();
        struct mallinfo2 heap = mallinfo2();
        long now[] = {heap.uordblks + heap.hblkhd, count_entries("/proc/self/fd"), count_entries("/proc/self/task"),
                      count_mappings()};
        are_all_flat = 1;
        for (int at = 0; at < 4; before[at] = now[at], at++) {
            are_all_flat &= is_flat[at] |= now[at] - before[at] <= allowed[at];
            if (!is_flat[at] && stretches == 20) FAIL("%s grow: from %ld to %ld", names[at], before[at], now[at]);
        }
        MPI_Allreduce(MPI_IN_PLACE, &are_all_flat, 1, MPI_INT, MPI_MIN, WORLD);
    }
}

// Rank 0 marks each round, until the test has marked that it is enough.
SCENE(traffic) {
    for (int is_enough = 0, round = 0; !is_enough; round++, release()) {
        if (!strcmp(argument, "messages")) exchange_derived(20011);
        else if (!strcmp(argument, "puts")) use_step(1 + round % 2), put_and_get("create", 5003);
        else for (const struct collective *it = COLLECTIVES; it->name; it++) it->check(call_on(WORLD, 5003));
        if (rank == 0) mark("rounds"), is_enough = is_marked("enough");
        MPI_Bcast(&is_enough, 1, MPI_INT, 0, WORLD);
    }
}

// All hold a served window. The last rank stays away from a collective for a while, and then all are idle.
SCENE(absent) {
    struct window w = open_window("dynamic", 1);
    int sum = 1;
    if (rank == size - 1) mark("away"), await("come");
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, WORLD);
    CHECK(sum == size);
    mark("idle"), await("seen");
    MPI_Win_free(&w.win);
}
