// `byway bench` for other libraries: the same buffers, loops, timing, checks and JSON.
// Its twin is crates/byway-cli/src/bench/; a change of method belongs in both.
#include <getopt.h>
#include <sched.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>

#include "gpu.h"
#include "link.h"
#include "util.h"

#define MIB ((size_t)1 << 20)
#define WINDOW_BYTES (256 * MIB)
#define BATCH_SECONDS 0.002
#define WARM_UP_SECONDS 0.02
#define TIMED_SECONDS 0.15

enum { MIN_WARM_UP_BATCHES = 2, MIN_BATCHES = 7, MAX_BATCHES = 1000, MAX_SIZES = 64 };
enum { DATA, ACK, CONTROL };

static struct {
    bool stream, gpu, pool, huge_pages;
    int cpus[2], size_count;
    size_t sizes[MAX_SIZES];
} options;

static int rank;

// `count` buffers of `len` bytes in one allocation.
typedef struct {
    char *mapping, *start;
    size_t mapped, len, stride;
    int count;
} Buffers;

static Buffers allocate(size_t len, int count) {
    size_t align = len >= MIB || options.huge_pages ? 2 * MIB : 4096;
    Buffers made = {.len = len, .stride = round_up(len, len >= MIB ? 2 * MIB : 4096), .count = count};
    if (options.gpu) {
        made.start = gpu_alloc(made.stride * count, options.pool);
        return made;
    }
    size_t used = round_up(made.stride * count, align);
    made.mapped = used + align;
    made.mapping = mmap(NULL, made.mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (made.mapping == MAP_FAILED) die("mmap: %m");
    made.start = (char *)round_up((size_t)made.mapping, align);
    int refused = madvise(made.start, used, options.huge_pages ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
    if (refused && options.huge_pages) die("madvise: %m");
    memset(made.start, 0, used);
    return made;
}

static void release(Buffers buffers) {
    if (options.gpu)
        gpu_free(buffers.start);
    else
        munmap(buffers.mapping, buffers.mapped);
}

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

static void copy(void *to, const void *from, size_t len) {
    if (options.gpu) {
        gpu_start_copy(to, from, len, NULL);
        gpu_synchronize();
    } else {
        memcpy(to, from, len);
    }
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

static void repeat(Work work, uint64_t repeats) { (options.stream ? stream : ping_pong)(work, repeats); }

// Gives the other rank a number and returns the other rank's.
static uint64_t swap(uint64_t ours) {
    uint64_t theirs;
    if (rank == 0) link_send(&ours, sizeof ours, CONTROL);
    link_recv(&theirs, sizeof theirs, CONTROL);
    if (rank == 1) link_send(&ours, sizeof ours, CONTROL);
    return theirs;
}

// Rank 0 announces each batch, and ends a phase by announcing an empty one.
static double lead_batch(Work work, uint64_t repeats) {
    swap(repeats);
    double start = seconds();
    repeat(work, repeats);
    return seconds() - start;
}

static void follow(Work work) {
    for (uint64_t repeats; (repeats = swap(0));) repeat(work, repeats);
}

// Returns how many repeats make a batch.
static uint64_t lead_warm_up(Work work) {
    uint64_t repeats = 1;
    double spent = 0;
    for (int batches = 0; batches < MIN_WARM_UP_BATCHES || spent < WARM_UP_SECONDS; batches++) {
        double took = lead_batch(work, repeats);
        spent += took;
        if (took < BATCH_SECONDS) repeats *= 2;
    }
    swap(0);
    return repeats;
}

// Returns the median microseconds per message.
static double lead_timing(Work work, uint64_t repeats) {
    double times[MAX_BATCHES], spent = 0;
    size_t batches = 0;
    while (batches < MIN_BATCHES || (spent < TIMED_SECONDS && batches < MAX_BATCHES))
        spent += times[batches++] = lead_batch(work, repeats);
    swap(0);
    return median(times, batches) * 1e6 / repeats / (options.stream ? work.window : 2);
}

// Fills the send buffer afresh and returns the seed of what the other rank will send.
static uint64_t new_pattern(Work work) {
    uint64_t seed = (uint64_t)(seconds() * 1e9) * 2 + rank;
    fill(work.out, seed);
    return swap(seed);
}

static bool measure(size_t len, double *median_us) {
    size_t fit = WINDOW_BYTES / len;
    int window = !options.stream || fit == 0 ? 1 : fit < MAX_WINDOW ? (int)fit : MAX_WINDOW;
    bool receives = !options.stream || rank == 1;
    Work work = {allocate(len, 1), allocate(len, receives ? window : 1), window};

    uint64_t seed = new_pattern(work), repeats = 0;
    repeat(work, 1);
    bool verified = !receives || holds(work.in, seed);
    if (rank == 0) repeats = lead_warm_up(work); else follow(work);

    seed = new_pattern(work);
    if (rank == 0) *median_us = lead_timing(work, repeats); else follow(work);
    verified &= !receives || holds(work.in, seed);
    verified &= swap(verified);
    release(work.out);
    release(work.in);
    return verified;
}

static void parse(int argc, char **argv) {
    const char *usage = "usage: ping-pong|stream --cpus A,B --sizes BYTES,... [--huge-pages] "
                        "[--memory host|gpu] [--allocator malloc|pool]";
    static const struct option known[] = {
        {"cpus", 1, NULL, 'c'},   {"sizes", 1, NULL, 's'},     {"huge-pages", 0, NULL, 'h'},
        {"memory", 1, NULL, 'm'}, {"allocator", 1, NULL, 'a'}, {0},
    };
    bool pinned = false;
    for (int found; (found = getopt_long(argc, argv, "", known, NULL)) != -1;) {
        if (found == 'c')
            pinned = sscanf(optarg, "%d,%d", &options.cpus[0], &options.cpus[1]) == 2;
        else if (found == 'h')
            options.huge_pages = true;
        else if (found == 'm' && (!strcmp(optarg, "gpu") || !strcmp(optarg, "host")))
            options.gpu = !strcmp(optarg, "gpu");
        else if (found == 'a' && (!strcmp(optarg, "pool") || !strcmp(optarg, "malloc")))
            options.pool = !strcmp(optarg, "pool");
        else if (found == 's')
            for (char *item = strtok(optarg, ","); item; item = strtok(NULL, ",")) {
                size_t len = strtoull(item, &item, 10);
                if (*item || len == 0 || len > INT32_MAX || options.size_count == MAX_SIZES)
                    die("give up to %d sizes, each from 1 to %d bytes", MAX_SIZES, INT32_MAX);
                options.sizes[options.size_count++] = len;
            }
        else
            die("%s", usage);
    }
    if (!pinned || options.size_count == 0 || optind != argc - 1) die("%s", usage);
    options.stream = !strcmp(argv[optind], "stream");
    if (!options.stream && strcmp(argv[optind], "ping-pong")) die("%s", usage);
}

int main(int argc, char **argv) {
    parse(argc, argv);
    rank = link_start();
    cpu_set_t cpu;
    CPU_ZERO(&cpu);
    CPU_SET(options.cpus[rank], &cpu);
    if (sched_setaffinity(0, sizeof cpu, &cpu)) die("sched_setaffinity: %m");
    if (options.gpu) gpu_open(rank);
    link_open();

    double median_us[MAX_SIZES];
    bool verified[MAX_SIZES], all_verified = true;
    for (int i = 0; i < options.size_count; i++)
        all_verified &= verified[i] = measure(options.sizes[i], &median_us[i]);
    if (rank == 0) {
        printf("{\"results\": [");
        for (int i = 0; i < options.size_count; i++)
            printf("%s{\"bytes\": %zu, \"median_us\": %.5f, \"verified\": %s}", i ? ", " : "",
                   options.sizes[i], median_us[i], verified[i] ? "true" : "false");
        printf("]}\n");
        fflush(stdout);
    }
    return !(link_close() && all_verified);
}
