// How long to warm up and to time. Its twin is crates/byway-cli/src/bench/method.rs.
#pragma once

#include <stdint.h>

#include "util.h"

#define BATCH_SECONDS 0.002
#define WARM_UP_SECONDS 0.02
#define TIMED_SECONDS 0.15

enum { MIN_WARM_UP_BATCHES = 2, MIN_BATCHES = 7, MAX_BATCHES = 1000 };

// Repeats the work, and returns the seconds that took.
typedef double Batch(void *work, uint64_t repeats);

// Runs ever longer batches, and returns how many repeats make one that is worth timing.
static inline uint64_t warm_up(Batch batch, void *work) {
    uint64_t repeats = 1;
    double spent = 0;
    for (int batches = 0; batches < MIN_WARM_UP_BATCHES || spent < WARM_UP_SECONDS; batches++) {
        double took = batch(work, repeats);
        spent += took;
        if (took < BATCH_SECONDS) repeats *= 2;
    }
    return repeats;
}

static inline double median_batch(Batch batch, void *work, uint64_t repeats) {
    double times[MAX_BATCHES], spent = 0;
    size_t batches = 0;
    while (batches < MIN_BATCHES || (spent < TIMED_SECONDS && batches < MAX_BATCHES))
        spent += times[batches++] = batch(work, repeats);
    return median(times, batches);
}
