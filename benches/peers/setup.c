#include "setup.h"

#include <getopt.h>
#include <sched.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>

#include "gpu.h"
#include "util.h"

Options options;

static int parse_list(char *text, size_t *into) {
    int count = 0;
    for (char *item = strtok(text, ","); item; item = strtok(NULL, ",")) {
        size_t number = strtoull(item, &item, 10);
        if (*item || number > INT32_MAX || count == MAX_LIST)
            die("a list has up to %d numbers, each up to %d", MAX_LIST, INT32_MAX);
        into[count++] = number;
    }
    return count;
}

void parse_options(int argc, char **argv) {
    const char *usage = "usage: OP --cpus A,B,... --sizes BYTES,... [--huge-pages] [--memory host|gpu] "
                        "[--allocator malloc|pool] [--in-place] [--fixed-root] [--cap MICROSECONDS]";
    static const struct option known[] = {
        {"cpus", 1, NULL, 'c'},      {"sizes", 1, NULL, 's'},    {"huge-pages", 0, NULL, 'h'},
        {"memory", 1, NULL, 'm'},    {"in-place", 0, NULL, 'i'}, {"fixed-root", 0, NULL, 'f'},
        {"allocator", 1, NULL, 'a'}, {"cap", 1, NULL, 'C'},      {0},
    };
    for (int found; (found = getopt_long(argc, argv, "", known, NULL)) != -1;) {
        if (found == 'c')
            options.cpu_count = parse_list(optarg, options.cpus);
        else if (found == 's')
            options.size_count = parse_list(optarg, options.sizes);
        else if (found == 'C')
            options.cap_us = atof(optarg);
        else if (found == 'h')
            options.huge_pages = true;
        else if (found == 'i')
            options.in_place = true;
        else if (found == 'f')
            options.fixed_root = true;
        else if (found == 'm' && (!strcmp(optarg, "gpu") || !strcmp(optarg, "host")))
            options.gpu = !strcmp(optarg, "gpu");
        else if (found == 'a' && (!strcmp(optarg, "pool") || !strcmp(optarg, "malloc")))
            options.pool = !strcmp(optarg, "pool");
        else
            die("%s", usage);
    }
    if (options.cpu_count == 0 || options.size_count == 0 || optind != argc - 1) die("%s", usage);
    options.op = argv[optind];
}

void take_place(int rank, int ranks) {
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    for (int i = 0; i < options.cpu_count; i++)
        if (i == rank || options.cpu_count < ranks) CPU_SET(options.cpus[i], &cpus);
    if (sched_setaffinity(0, sizeof cpus, &cpus)) die("sched_setaffinity: %m");
    if (options.gpu) gpu_open(rank);
}

Buffers allocate(size_t len, int count) {
    size_t align = len >= MIB || options.huge_pages ? 2 * MIB : 4096;
    Buffers made = {.len = len, .stride = round_up(len ? len : 1, len >= MIB ? 2 * MIB : 4096), .count = count};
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

void release(Buffers buffers) {
    if (options.gpu)
        gpu_free(buffers.start);
    else
        munmap(buffers.mapping, buffers.mapped);
}

void copy(void *to, const void *from, size_t len) {
    if (options.gpu) {
        gpu_start_copy(to, from, len, NULL);
        gpu_synchronize();
    } else {
        memcpy(to, from, len);
    }
}

bool measure_all(bool measure(size_t len, double *median_us), bool prints) {
    double median_us[MAX_LIST];
    bool verified[MAX_LIST], all_verified = true;
    for (int i = 0; i < options.size_count; i++) {
        all_verified &= verified[i] = measure(options.sizes[i], &median_us[i]);
        if (options.cap_us && median_us[i] > options.cap_us) options.size_count = i + 1;
    }
    if (prints) {
        printf("{\"results\": [");
        for (int i = 0; i < options.size_count; i++)
            printf("%s{\"bytes\": %zu, \"median_us\": %.5f, \"verified\": %s}", i ? ", " : "",
                   options.sizes[i], median_us[i], verified[i] ? "true" : "false");
        printf("]}\n");
        fflush(stdout);
    }
    return all_verified;
}
