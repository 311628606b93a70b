#include "rig.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

Rank ranks[MOST_RANKS];
int locals, size;
size_t room;

static struct {
    atomic_int arrivals;
    ncclUniqueId id;
    double values[MOST_RANKS];
} *common;

void fail(const char *file, int line, const char *what) {
    fprintf(stderr, "rank %d, %s:%d: not %s\nthe last error is \"%s\"\n", ranks->rank, file, line, what,
            ncclGetLastError(NULL));
    _exit(1);
}

void open_rig(const char *file, size_t len) {
    const char *own = getenv("RANK"), *all = getenv("WORLD_SIZE"), *each = getenv("RANKS_EACH");
    CHECK(all);
    locals = each ? atoi(each) : 1, size = atoi(all) * locals, room = len;
    CHECK(own && size > 0 && size <= MOST_RANKS);
    int descriptor = open(file, O_RDWR | O_CREAT, 0600), gpus;
    CHECK(descriptor >= 0 && ftruncate(descriptor, sizeof *common) == 0);
    common = mmap(NULL, sizeof *common, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    CHECK(common != MAP_FAILED && close(descriptor) == 0);

    CUDA(cuInit(0));
    CUDA(cuDeviceGetCount(&gpus));
    for (Rank *it = ranks; it < ranks + locals; it++) {
        it->rank = atoi(own) * locals + (it - ranks);
        it->device = it->rank % gpus;
        CUDA(cuDevicePrimaryCtxRetain(&it->context, it->device));
        enter(it);
        CUDA(cuStreamCreate(&it->stream, CU_STREAM_NON_BLOCKING));
        NCCL(ncclMemAlloc((void **)&it->input, room));
        NCCL(ncclMemAlloc((void **)&it->output, room));
    }
}

bool enter(const Rank *rank) {
    CUDA(cuCtxSetCurrent(rank->context));
    return true;
}

void barrier(void) {
    static int goal;
    goal += size / locals;
    common->arrivals++;
    for (int turns = 0; common->arrivals < goal; turns++) turns < 1000 ? sched_yield() : usleep(200);
}

double greatest(double own) {
    common->values[ranks->rank / locals] = own;
    barrier();
    for (int rank = 0; rank < size / locals; rank++)
        if (common->values[rank] > own) own = common->values[rank];
    barrier();
    return own;
}

ncclUniqueId id_of(int maker) { return id_to_grow(NULL, maker); }

ncclUniqueId id_to_grow(ncclComm_t comm, int maker) {
    EACH(it) if (it->rank == maker) NCCL(comm ? ncclCommGetUniqueId(comm, &common->id) : ncclGetUniqueId(&common->id));
    barrier();
    ncclUniqueId id = common->id;
    barrier();
    return id;
}

void join(void) {
    if (locals == 1) return NCCL(ncclCommInitRank(&ranks->comm, size, id_of(size - 1), ranks->rank));
    if (locals < size) {
        ncclUniqueId id = id_of(0);
        NCCL(ncclGroupStart());
        EACH(it) NCCL(ncclCommInitRank(&it->comm, size, id, it->rank));
        return NCCL(ncclGroupEnd());
    }
    ncclComm_t comms[MOST_RANKS];
    int devices[MOST_RANKS];
    EACH(it) devices[it->rank] = it->device;
    NCCL(ncclCommInitAll(comms, size, devices));
    EACH(it) it->comm = comms[it->rank];
}

void leave(void) { EACH(it) NCCL(ncclCommDestroy(it->comm)); }

ncclResult_t settled(ncclComm_t comm) {
    for (ncclResult_t state;; usleep(200)) {
        NCCL(ncclCommGetAsyncError(comm, &state));
        if (state != ncclInProgress) return state;
    }
}

double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

void in_time(const char *what, double since) {
    double took = now() - since;
    printf("MEASURED %s: %.3f s\n", what, took);
    CHECK(took < 3);
}

void copy(const Rank *rank, void *to, const void *from, size_t len) {
    CUDA(cuStreamSynchronize(rank->stream));
    CUDA(cuMemcpyAsync((CUdeviceptr)to, (CUdeviceptr)from, len, rank->stream));
    CUDA(cuStreamSynchronize(rank->stream));
}

void put(const Rank *rank, float value) { copy(rank, rank->input, &value, sizeof value); }

float got(const Rank *rank) {
    float value;
    copy(rank, &value, rank->output, sizeof value);
    return value;
}

ncclResult_t add_up(const Rank *rank, ncclComm_t comm) {
    return ncclAllReduce(rank->input, rank->output, 1, ncclFloat, ncclSum, comm, rank->stream);
}
