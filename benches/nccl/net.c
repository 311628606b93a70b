// Usage: timed LIBRARY FOLDER SECONDS SIZE...
// Times a network as NCCL's proxy uses it, between two ranks with one thread each. For each size, rank 0 prints the
// microseconds that a message takes in a ping-pong, and in streams both ways on two channels.
#include <sched.h>
#include <string.h>

#include "net.h"

enum { CHANNELS = 2, ROOM = 4 << 20 };
// NCCL uses LL for small collectives, whose steps are up to this long.
enum { WATCHED = 32 << 10 };

typedef struct {
    void *comm, *requests[STEPS];
    char *buffer;
    long posted, ended;
} Side;

static Side sides[2][CHANNELS];
enum { SEND, RECEIVE };

// Keeps up to STEPS messages under way, until `goal` have been posted. Returns whether anything happened.
static bool step(int direction, int channel, long goal, size_t size) {
    Side *side = &sides[direction][channel];
    int done = 0, len = size;
    bool posts = side->posted < goal && side->posted < side->ended + STEPS;
    if (posts) {
        void *data = side->buffer + side->posted % STEPS * size, **request = &side->requests[side->posted % STEPS];
        OK(direction == SEND ? net_send(side->comm, data, size, request)
                             : net_receive(side->comm, data, size, size <= WATCHED, request));
        side->posted += !!*request;
    }
    if (side->ended < side->posted) OK(net->test(side->requests[side->ended % STEPS], &done, &len));
    CHECK(!done || len == size);
    side->ended += done;
    return posts || done;
}

static void ping_pong(long count, size_t size) {
    Side *sends = &sides[SEND][0], *receives = &sides[RECEIVE][0];
    while (sends->ended < count || receives->ended < count) {
        long due = receives->ended + (rank == 0);
        if (!(step(SEND, 0, due < count ? due : count, size) | step(RECEIVE, 0, count, size))) sched_yield();
    }
}

static void streams(long count, size_t size) {
    for (bool is_over = false; !is_over;) {
        bool moved = false;
        is_over = true;
        for (int at = 0; at < 2 * CHANNELS; at++) {
            moved |= step(at % 2, at / 2, count, size);
            is_over &= sides[at % 2][at / 2].ended == count;
        }
        if (!moved) sched_yield();
    }
}

// Rank 0's, once both have come.
static double agree(double own) {
    double other;
    void *sending, *receiving;
    OK(net_receive(sides[RECEIVE][0].comm, &other, sizeof other, false, &receiving));
    OK(net_send(sides[SEND][0].comm, &own, sizeof own, &sending));
    for (int sent = 0, received = 0; !sent || !received;) {
        if (!sent) OK(net->test(sending, &sent, NULL));
        if (!received) OK(net->test(receiving, &received, NULL));
    }
    return rank ? other : own;
}

// Lengthens the run until it takes about `seconds`. It ends when both ranks have all their messages.
static double seconds_for_each(void (*work)(long, size_t), size_t size, double seconds) {
    for (long count = 2;;) {
        for (int at = 0; at < 2 * CHANNELS; at++) sides[at % 2][at / 2].posted = sides[at % 2][at / 2].ended = 0;
        double began = now();
        work(count, size);
        agree(0);
        double taken = agree(now() - began);
        if (taken > seconds / 2) return taken / count;
        count *= taken < seconds / 16 ? 8 : seconds / taken;
    }
}

int main(int count, char **arguments) {
    CHECK(count >= 5);
    OK(net_open(arguments[1], 12, arguments[2]));
    void *comms[2][CHANNELS];
    OK(wire_up(1 - rank, CHANNELS, comms[SEND], comms[RECEIVE]));
    for (int at = 0; at < 2 * CHANNELS; at++) {
        char *buffer = memset(malloc(STEPS * ROOM), at, STEPS * ROOM);
        sides[at % 2][at / 2] = (Side){.comm = comms[at % 2][at / 2], .buffer = buffer};
    }
    double seconds = atof(arguments[3]);
    seconds_for_each(streams, 1 << 19, seconds);
    for (char **text = arguments + 4; *text; text++) {
        size_t size = atol(*text);
        CHECK(size <= ROOM);
        double one_way = seconds_for_each(ping_pong, size, seconds) / 2;
        double streamed = seconds_for_each(streams, size, seconds) / CHANNELS;
        if (rank == 0) printf("%zu %f %f\n", size, one_way * 1e6, streamed * 1e6);
    }
    barrier();
}
