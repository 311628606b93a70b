// `byway bench` on a pair, for other libraries: the same buffers, loops, timing, checks and JSON.
// Its twin is crates/byway-cli/src/bench/; a change of method belongs in both.
#include <stdint.h>
#include <string.h>

#include "link.h"
#include "method.h"
#include "setup.h"

#define WINDOW_BYTES (256 * MIB)

enum { DATA, ACK, CONTROL };

static int rank;
static bool streams;

// `len` bytes that depend only on the seed. The caller frees them.
static char *pattern(uint64_t seed, size_t len) {
    uint64_t *words = malloc(round_up(len, 8));
    if (!words) die("out of memory");
    for (size_t i = 0; i * 8 < len; i++) {
        uint64_t mixed = (seed + i * 4) * 0x9E3779B97F4A7C15u;
        words[i] = (mixed ^ mixed >> 31) * 0xBF58476D1CE4E5B9u;
    }
    return (char *)words;
}

static void fill(Buffers buffers, uint64_t seed) {
    char *bytes = pattern(seed, buffers.len);
    copy(buffers.start, bytes, buffers.len);
    free(bytes);
}

static bool holds(Buffers buffers, uint64_t seed) {
    char *expected = pattern(seed, buffers.len), *found = malloc(buffers.len);
    if (!found) die("out of memory");
    bool same = true;
    for (int i = 0; i < buffers.count; i++) {
        copy(found, buffers.start + i * buffers.stride, buffers.len);
        same &= memcmp(found, expected, buffers.len) == 0;
    }
    free(expected);
    free(found);
    return same;
}

typedef struct {
    Buffers out, in;
    int window;
} Work;

static void ping_pong(Work work, uint64_t repeats) {
    while (repeats--) {
        if (rank == 0) link_send(work.out.start, work.out.len, DATA);
        link_recv(work.in.start, work.in.len, DATA);
        if (rank == 1) link_send(work.out.start, work.out.len, DATA);
    }
}

static void stream(Work work, uint64_t repeats) {
    char ack = 0;
    while (repeats--) {
        if (rank == 0) {
            for (int i = 0; i < work.window; i++) link_isend(i, work.out.start, work.out.len, DATA);
            link_wait_all(work.window);
            link_recv(&ack, 1, ACK);
        } else {
            for (int i = 0; i < work.window; i++)
                link_irecv(i, work.in.start + i * work.in.stride, work.in.len, DATA);
            link_wait_all(work.window);
            link_send(&ack, 1, ACK);
        }
    }
}

static void repeat(Work work, uint64_t repeats) { (streams ? stream : ping_pong)(work, repeats); }

// Gives the other rank a number and returns the other rank's.
static uint64_t swap(uint64_t ours) {
    uint64_t theirs;
    if (rank == 0) link_send(&ours, sizeof ours, CONTROL);
    link_recv(&theirs, sizeof theirs, CONTROL);
    if (rank == 1) link_send(&ours, sizeof ours, CONTROL);
    return theirs;
}

// Rank 0 announces each batch, and ends a phase by announcing an empty one.
static double lead_batch(void *work, uint64_t repeats) {
    swap(repeats);
    double start = seconds();
    repeat(*(Work *)work, repeats);
    return seconds() - start;
}

static void follow(Work work) {
    for (uint64_t repeats; (repeats = swap(0));) repeat(work, repeats);
}

// Fills the send buffer afresh and returns the seed of what the other rank will send.
static uint64_t new_pattern(Work work) {
    uint64_t seed = (uint64_t)(seconds() * 1e9) * 2 + rank;
    fill(work.out, seed);
    return swap(seed);
}

static bool measure(size_t len, double *median_us) {
    if (len == 0) die("a message has at least 1 byte");
    size_t fit = WINDOW_BYTES / len;
    int window = !streams || fit == 0 ? 1 : fit < MAX_WINDOW ? (int)fit : MAX_WINDOW;
    bool receives = !streams || rank == 1;
    Work work = {allocate(len, 1), allocate(len, receives ? window : 1), window};

    uint64_t seed = new_pattern(work), repeats = 0;
    repeat(work, 1);
    bool verified = !receives || holds(work.in, seed);
    if (rank == 0) {
        repeats = warm_up(lead_batch, &work);
        swap(0);
    } else {
        follow(work);
    }

    seed = new_pattern(work);
    if (rank == 0) {
        *median_us = median_batch(lead_batch, &work, repeats) * 1e6 / repeats / (streams ? window : 2);
        swap(0);
    } else {
        follow(work);
    }
    verified &= !receives || holds(work.in, seed);
    verified &= swap(verified);
    release(work.out);
    release(work.in);
    return verified;
}

int main(int argc, char **argv) {
    parse_options(argc, argv);
    streams = !strcmp(options.op, "stream");
    if (!streams && strcmp(options.op, "ping-pong")) die("%s is not ping-pong or stream", options.op);
    if (options.cap_us) die("--cap is for collectives, whose times every rank knows");
    rank = link_start();
    take_place(rank, 2);
    link_open();
    bool verified = measure_all(measure, rank == 0);
    return !(link_close() && verified);
}
