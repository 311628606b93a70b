// The limit for a staged transfer: the time to copy BYTES from the GPU to pinned memory while as
// many go the other way. Prints the JSON of `byway bench`.
#include <string.h>

#include "gpu.h"
#include "util.h"

enum { WARM_UP = 3, TIMED = 21 };

int main(int argc, char **argv) {
    size_t len = argc == 2 ? strtoull(argv[1], NULL, 10) : 0;
    if (len == 0) die("usage: pcie BYTES");
    gpu_open(0);
    char *source = gpu_alloc_pinned(len), *sink = gpu_alloc_pinned(len);
    void *upper = gpu_alloc(len, false), *lower = gpu_alloc(len, false);
    void *up = gpu_stream(), *down = gpu_stream();
    for (size_t i = 0; i < len; i++) source[i] = (char)(i % 251 + 1);
    memset(sink, 0, len);

    // The GPU buffers swap roles, so that what went up in one pass comes down in the next.
    double times[WARM_UP + TIMED];
    for (int pass = 0; pass < WARM_UP + TIMED; pass++) {
        double start = seconds();
        gpu_start_copy(pass % 2 ? upper : lower, source, len, up);
        gpu_start_copy(sink, pass % 2 ? lower : upper, len, down);
        gpu_synchronize();
        times[pass] = seconds() - start;
    }
    bool verified = memcmp(source, sink, len) == 0;
    printf("{\"results\": [{\"bytes\": %zu, \"median_us\": %.3f, \"verified\": %s}]}\n", len,
           median(times + WARM_UP, TIMED) * 1e6, verified ? "true" : "false");
    return !verified;
}
