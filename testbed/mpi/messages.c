// Sends, receives, probes and datatypes.
#include "rig.h"

#include <pthread.h>
#include <stdatomic.h>

static void check_status(MPI_Status *status, int source, int tag, int count) {
    int found, is_cancelled;
    MPI_Get_count(status, ITEM, &found);
    MPI_Test_cancelled(status, &is_cancelled);
    CHECK(status->MPI_SOURCE == source && status->MPI_TAG == tag && found == count && !is_cancelled);
}

// Each mode, to a receive that has room to spare.
static void send_in_every_mode(int count) {
    int (*blocking[])(const void *, int, MPI_Datatype, int, int, MPI_Comm) = {
        MPI_Send, MPI_Ssend, MPI_Rsend, MPI_Bsend,
    };
    int (*others[])(const void *, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request *) = {
        MPI_Isend,     MPI_Issend,     MPI_Irsend,     MPI_Ibsend,
        MPI_Send_init, MPI_Ssend_init, MPI_Rsend_init, MPI_Bsend_init,
    };
    int room = count * sizeof(int) + MPI_BSEND_OVERHEAD;
    void *attached = malloc(room), *detached;
    for (int mode = 0; mode < 12; mode++, release()) {
        trying("mode %d of %d items, %d apart", mode, count, step);
        int *from = ITEMS(count, value(rank, i)), *to = ITEMS(count + 3, BLANK);
        MPI_Request receive, send = MPI_REQUEST_NULL;
        MPI_Status status;
        MPI_Buffer_attach(attached, room);
        MPI_Irecv(to, count + 3, ITEM, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &receive);
        MPI_Barrier(WORLD);
        if (mode < 4) blocking[mode](from, count, ITEM, next, mode, WORLD);
        else others[mode - 4](from, count, ITEM, next, mode, WORLD, &send);
        if (mode >= 8) MPI_Start(&send);
        MPI_Wait(&send, MPI_STATUS_IGNORE);
        STORE(from, count, 0);
        if (mode >= 8) MPI_Request_free(&send);
        MPI_Wait(&receive, &status);
        check_status(&status, previous, mode, count);
        EXPECT(to, count + 3, i < count ? value(previous, i) : BLANK);
        MPI_Buffer_detach(&detached, &room);
        CHECK(detached == attached && send == MPI_REQUEST_NULL && receive == MPI_REQUEST_NULL);
    }
    free(attached);
}

static void restart_persistent_requests(int count) {
    int *from = ITEMS(count, 0), *to = ITEMS(count, BLANK);
    MPI_Request both[2];
    MPI_Send_init(from, count, ITEM, next, 0, WORLD, &both[0]);
    MPI_Recv_init(to, count, ITEM, previous, 0, WORLD, &both[1]);
    for (int round = 0; round < 3; round++) {
        STORE(from, count, value(rank, i + round));
        MPI_Startall(2, both);
        for (int left = 2, index; left >= 0; left--) {
            MPI_Waitany(2, both, &index, MPI_STATUS_IGNORE);
            CHECK((index == MPI_UNDEFINED) == (left == 0));
        }
        EXPECT(to, count, value(previous, i + round));
    }
    MPI_Request_free(&both[0]), MPI_Request_free(&both[1]);
    MPI_Sendrecv_replace(to, count, ITEM, previous, 0, next, 0, WORLD, MPI_STATUS_IGNORE);
    EXPECT(to, count, value(rank, i + 2));
}

// A message that has been matched is no longer there for a receive.
static void probe_and_match(int count) {
    int *first = ITEMS(count, BLANK), *second = ITEMS(count, BLANK);
    MPI_Request sends[2];
    MPI_Message message;
    MPI_Status status;
    for (int at = 0; at < 2; at++)
        MPI_Isend(ITEMS(count, value(rank, i + at)), count, ITEM, next, 7, WORLD, &sends[at]);
    MPI_Probe(MPI_ANY_SOURCE, 7, WORLD, &status);
    check_status(&status, previous, 7, count);
    MPI_Mprobe(previous, MPI_ANY_TAG, WORLD, &message, &status);
    check_status(&status, previous, 7, count);
    MPI_Recv(second, count, ITEM, previous, 7, WORLD, MPI_STATUS_IGNORE);
    MPI_Mrecv(first, count, ITEM, &message, &status);
    check_status(&status, previous, 7, count);
    MPI_Waitall(2, sends, MPI_STATUSES_IGNORE);
    EXPECT(first, count, value(previous, i));
    EXPECT(second, count, value(previous, i + 1));
}

// A later message tells the receiver that the one whose requests were freed has come.
static void free_active_requests(int count) {
    int *from = ITEMS(count, value(rank, i)), *to = ITEMS(count, BLANK);
    MPI_Request receive;
    MPI_Irecv(to, count, ITEM, previous, 8, WORLD, &receive);
    MPI_Request_free(&receive);
    MPI_Ssend(from, count, ITEM, next, 8, WORLD);
    MPI_Barrier(WORLD);
    EXPECT(to, count, value(previous, i));
}

SCENE(messages) {
    for (int gaps = 0; gaps < 2; gaps++) {
        void (*parts[])(int) = {send_in_every_mode, restart_persistent_requests, probe_and_match, free_active_requests};
        use_step(1 + gaps);
        for (int part = 0; part < LENGTH(parts); part++, release()) {
            trying("part %d, %d apart", part, step);
            parts[part](bounded(atoi(argument)));
        }
    }
}

// The receiver has seen the message and has answered, and still the send must not have ended.
SCENE(synchronous) {
    for (int count = 0; count < 2; count++) {
        int sent = rank, got = BLANK, has_ended;
        MPI_Request send;
        MPI_Issend(&sent, count, MPI_INT, next, 1, WORLD, &send);
        MPI_Probe(previous, 1, WORLD, MPI_STATUS_IGNORE);
        MPI_Sendrecv(NULL, 0, MPI_INT, previous, 2, NULL, 0, MPI_INT, next, 2, WORLD, MPI_STATUS_IGNORE);
        MPI_Test(&send, &has_ended, MPI_STATUS_IGNORE);
        CHECK(!has_ended);
        MPI_Barrier(WORLD);
        MPI_Recv(&got, 1, MPI_INT, previous, 1, WORLD, MPI_STATUS_IGNORE);
        MPI_Wait(&send, MPI_STATUS_IGNORE);
        CHECK(got == (count ? previous : BLANK));
    }
    if (rank == 0 && size > 1) {
        MPI_Ssend(NULL, 0, MPI_INT, 1, 3, WORLD);
        CHECK(is_marked("receiving"));
    } else if (rank == 1) {
        MPI_Probe(0, 3, WORLD, MPI_STATUS_IGNORE);
        usleep(20000);
        mark("receiving");
        MPI_Recv(NULL, 0, MPI_INT, 0, 3, WORLD, MPI_STATUS_IGNORE);
    }
}

// Rank 0 has freed the communicator and its requests before rank 1 receives. Then the last rank still sends on it.
SCENE(freed_sender) {
    enum { COUNT = 100003 };
    MPI_Comm comm;
    MPI_Request request;
    int *from = ITEMS(COUNT, value(rank, i)), *to = ITEMS(COUNT, BLANK), counts[] = {1, COUNT};
    MPI_Comm_dup(WORLD, &comm);
    for (int at = 0; at < 2 && rank == 0; at++) {
        MPI_Isend(from, counts[at], MPI_INT, 1, 0, comm, &request);
        MPI_Request_free(&request);
    }
    if (rank == 0) MPI_Comm_free(&comm);
    MPI_Barrier(WORLD);
    for (int at = 0; at < 2 && rank == 1; at++) {
        MPI_Recv(to, COUNT, MPI_INT, MPI_ANY_SOURCE, 0, comm, MPI_STATUS_IGNORE);
        EXPECT(to, COUNT, i < counts[at] ? value(0, i) : BLANK);
    }
    if (rank == 1) MPI_Irecv(to, COUNT, MPI_INT, MPI_ANY_SOURCE, 0, comm, &request);
    MPI_Barrier(WORLD);
    if (rank == size - 1) MPI_Send(from, COUNT, MPI_INT, 1, 0, comm);
    if (rank > 0) MPI_Comm_free(&comm);
    if (rank == 1) MPI_Wait(&request, MPI_STATUS_IGNORE), EXPECT(to, COUNT, value(size - 1, i));
}

static MPI_Request doomed;
static pthread_barrier_t in_step;
static int cancellations;
static atomic_int repeated_in = -1;

// The cancellation comes before the wait, as it begins, or while it sleeps. In some rounds it comes again and
// again while the other thread tests, so that the two calls are sure to meet.
static void wait_or_cancel(int thread) {
    for (int round = 0; round < cancellations; round++) {
        int untouched = BLANK, is_cancelled = 0, has_ended = 0;
        MPI_Request own;
        MPI_Status status;
        if (thread == 0) MPI_Irecv(&untouched, 1, MPI_INT, previous, 9, WORLD, &doomed);
        pthread_barrier_wait(&in_step);
        own = doomed;
        if (thread == 1) {
            if (round % 25 == 0) usleep(5000);
            for (int times = round % 50 == 1 ? 50000 : 1; times > 0; times--) MPI_Cancel(&own);
            repeated_in = round;
        } else {
            while (round % 50 == 1 && repeated_in < round) MPI_Request_get_status(own, &has_ended, MPI_STATUS_IGNORE);
            if (round % 4 == 2) MPI_Waitany(1, &own, &has_ended, &status);
            else MPI_Wait(&own, &status);
            MPI_Test_cancelled(&status, &is_cancelled);
            CHECK(is_cancelled && untouched == BLANK);
        }
        pthread_barrier_wait(&in_step);
    }
}

SCENE(cancel) {
    cancellations = atoi(argument);
    pthread_barrier_init(&in_step, NULL, 2);
    in_threads(2, wait_or_cancel);
}

// Where item `at` of a cube's face lies, if the face is at `layer` of this axis.
enum { EDGE = 6, CUBE = EDGE * EDGE * EDGE };
static int in_face(int axis, int layer, int at) {
    int a = at / EDGE, b = at % EDGE;
    return axis == 0 ? (layer * EDGE + a) * EDGE + b : axis == 1 ? (a * EDGE + layer) * EDGE + b : at * EDGE + layer;
}

static MPI_Datatype face(int axis, int layer) {
    int sizes[] = {EDGE, EDGE, EDGE}, lens[] = {EDGE, EDGE, EDGE}, starts[3] = {0};
    MPI_Datatype made;
    lens[axis] = 1, starts[axis] = layer;
    MPI_Type_create_subarray(3, sizes, lens, starts, MPI_ORDER_C, MPI_INT, &made);
    MPI_Type_commit(&made);
    return made;
}

// Pairs from every five go backwards into threes of every four. The datatypes are freed while in use.
void exchange_derived(int count) {
    int *from = ITEMS(15 * count, value(rank, i)), *to = ITEMS(8 * count, BLANK);
    MPI_Datatype pairs, threes;
    MPI_Request both[2];
    MPI_Type_vector(3 * count, 2, 5, MPI_INT, &pairs);
    MPI_Type_vector(2 * count, 3, -4, MPI_INT, &threes);
    MPI_Type_commit(&pairs), MPI_Type_commit(&threes);
    MPI_Irecv(to + 8 * count - 4, 1, threes, previous, 0, WORLD, &both[0]);
    MPI_Isend(from, 1, pairs, next, 0, WORLD, &both[1]);
    MPI_Type_free(&pairs), MPI_Type_free(&threes);
    MPI_Waitall(2, both, MPI_STATUSES_IGNORE);
    EXPECT(to, 8 * count, ({
               long packed = (2 * count - 1 - i / 4) * 3 + i % 4;
               i % 4 == 3 ? BLANK : value(previous, packed / 2 * 5 + packed % 2);
           }));
}

SCENE(datatypes) {
    exchange_derived(atoi(argument));

    int *cube = ITEMS(CUBE, value(rank, i)), model[CUBE];
    for (int axis = 0; axis < 3; axis++) {
        int other = (axis + 1) % 3, *to = ITEMS(CUBE, model[i] = BLANK);
        MPI_Datatype out = face(axis, 4), in = face(other, 1);
        MPI_Sendrecv(cube, 1, out, next, 0, to, 1, in, previous, 0, WORLD, MPI_STATUS_IGNORE);
        for (int at = 0; at < EDGE * EDGE; at++) model[in_face(other, 1, at)] = value(previous, in_face(axis, 4, at));
        EXPECT(to, CUBE, model[i]);
        MPI_Type_free(&out), MPI_Type_free(&in);
    }

    // A short message ends within a block of a structure at absolute addresses, one of them on the stack.
    int *first = ITEMS(3, BLANK), *last = ITEMS(4, BLANK), middle[2] = {BLANK, BLANK}, elements, position = 0;
    MPI_Aint addresses[3];
    MPI_Datatype scattered;
    MPI_Status status;
    MPI_Get_address(first, &addresses[0]), MPI_Get_address(middle, &addresses[1]), MPI_Get_address(last, &addresses[2]);
    MPI_Type_create_struct(3, (int[]){3, 1, 4}, addresses, (MPI_Datatype[]){MPI_INT, MPI_2INT, MPI_INT}, &scattered);
    MPI_Type_commit(&scattered);
    MPI_Sendrecv(cube, 7, MPI_INT, next, 0, MPI_BOTTOM, 1, scattered, previous, 0, WORLD, &status);
    MPI_Get_elements(&status, scattered, &elements);
    CHECK(elements == 7);
    EXPECT(first, 3, value(previous, i));
    EXPECT(middle, 2, value(previous, 3 + i));
    EXPECT(last, 4, i < 2 ? value(previous, 5 + i) : BLANK);

    int *packed = ITEMS(10, BLANK);
    MPI_Pack(MPI_BOTTOM, 1, scattered, packed, 40, &position, WORLD);
    CHECK(position == 36);
    EXPECT(packed, 10, i < 7 ? value(previous, i) : BLANK);
    MPI_Type_free(&scattered);
}
