#include "net.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <sched.h>
#include <stdarg.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

int rank, ranks, version;
const table_v12 *net;
void *context;
static const char *folder;
static int devices, traffic_class = -1;

#define V(number) ((const table_v##number *)net)

static void logger(int level, unsigned long flags, const char *file, int line, const char *format, ...) {
    if (!getenv("NCCL_DEBUG")) return;
    char text[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    fprintf(stderr, "NCCL %s %s\n", level == 2 ? "WARN" : "INFO", text);
}

int net_init(void) {
    return version <= 9    ? V(9)->init(logger)
           : version == 10 ? V(10)->init(logger, NULL)
                           : net->init(&context, 1, &traffic_class, logger, NULL);
}

int net_open(const char *library, int wanted, const char *meeting) {
    rank = atoi(getenv("RANK")), ranks = atoi(getenv("WORLD_SIZE")), version = wanted, folder = meeting;
    size_t offset = 0;
    int skipped = 0;
    sscanf(library, "sockets:%zx:%n", &offset, &skipped);
    struct link_map *loaded = dlopen(library + skipped, RTLD_NOW);
    if (!loaded) fprintf(stderr, "%s\n", dlerror()), exit(1);
    char symbol[32];
    sprintf(symbol, "ncclNetPlugin_v%d", version);
    CHECK(net = offset ? (void *)(loaded->l_addr + offset) : dlsym(loaded, symbol));
    CHECK(!strcmp(net->name, offset ? "Socket" : "byway"));
    int result = net_init();
    if (result) return result;
    OK(net->devices(&devices));
    struct {
        char *name, *path;
        uint64_t guid;
        int words[40];
    } properties = {0};
    OK(net->getProperties(0, &properties));
    // Host memory, a speed, and one buffer to a receive. Version 9 has put a field in between.
    const int *from_speed = properties.words + (version == 8 ? 2 : 3);
    CHECK(properties.name && properties.words[0] == 1 && from_speed[0] > 0 && from_speed[4] == 1);
    return 0;
}

int net_listen(int channel, void *handle, void **listener) {
    int device = channel % devices;
    return version <= 10 ? V(10)->listen(device, handle, listener) : net->listen(context, device, handle, listener);
}

int net_connect(int channel, void *handle, void **comm) {
    int device = channel % devices;
    void *offload = NULL;
    return version <= 9    ? V(9)->connect(device, handle, comm, &offload)
           : version == 10 ? V(10)->connect(device, &traffic_class, handle, comm, &offload)
                           : net->connect(context, device, handle, comm, &offload);
}

int net_send(void *comm, void *data, size_t len, void **request) {
    return version == 8   ? V(8)->isend(comm, data, len, 0, NULL, request)
           : version == 9 ? V(9)->isend(comm, data, len, 0, NULL, request)
                          : net->isend(comm, data, len, 0, NULL, NULL, request);
}

int net_receive(void *comm, void *data, size_t len, bool is_watched, void **request) {
    int tag = 0, short_len = len;
    void *none = NULL;
    *request = (void *)(size_t)(is_watched && version > 8);
    return version == 8   ? V(8)->irecv(comm, 1, &data, &short_len, &tag, &none, request)
           : version == 9 ? V(9)->irecv(comm, 1, &data, &len, &tag, &none, request)
                          : net->irecv(comm, 1, &data, &len, &tag, &none, &none, request);
}

int net_wait(void *request, int *len) {
    for (int done = 0;; sched_yield()) {
        int result = net->test(request, &done, len);
        if (result || done) return result;
    }
}

static const char *path_of(char *path, const char *name, int of) {
    snprintf(path, PATH_MAX, "%s/%s-%d", folder, name, of);
    return path;
}

void publish(const char *name, int of, const void *bytes, size_t len) {
    char draft[PATH_MAX], path[PATH_MAX];
    FILE *file = fopen(path_of(draft, "draft", rank), "w");
    CHECK(file && fwrite(bytes, 1, len, file) == len && !fclose(file));
    OK(rename(draft, path_of(path, name, of)));
}

bool is_published(const char *name, int of) {
    char path[PATH_MAX];
    return !access(path_of(path, name, of), F_OK);
}

void fetch(const char *name, int of, void *bytes, size_t len) {
    while (!is_published(name, of)) usleep(500);
    char path[PATH_MAX];
    FILE *file = fopen(path_of(path, name, of), "r");
    CHECK(file && fread(bytes, 1, len, file) == len && !fclose(file));
}

void barrier(void) {
    static int count;
    char name[32];
    sprintf(name, "driver-barrier-%d", count++);
    publish(name, rank, "", 0);
    for (int other = 0; other < ranks; other++) fetch(name, other, name, 0);
}

int wire_up(int to, int count, void **senders, void **receivers) {
    static int turn;
    char name[32], own[count][HANDLE_LEN], theirs[count][HANDLE_LEN];
    void *listeners[count], *offload = NULL;
    memset(own, 0, sizeof own);
    for (int at = 0; at < count; at++) {
        senders[at] = receivers[at] = NULL;
        OK(net_listen(at, own[at], &listeners[at]));
    }
    sprintf(name, "handles-%d", turn++);
    publish(name, rank, own, sizeof own);
    fetch(name, to, theirs, sizeof theirs);
    for (int missing = 1, result = 0; missing; usleep(100)) {
        missing = 0;
        for (int at = 0; at < count; at++) {
            if (!senders[at] && (result = net_connect(at, theirs[at], &senders[at]))) return result;
            if (!receivers[at] && (result = net->accept(listeners[at], &receivers[at], &offload))) return result;
            missing += !senders[at] || !receivers[at];
        }
    }
    for (int at = 0; at < count; at++) OK(net->closeListen(listeners[at]));
    return 0;
}

double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}
