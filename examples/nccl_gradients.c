// What data-parallel training asks of NCCL: rank 0's weights go to every GPU, and the gradients are added up.
// It is written for NCCL alone. The ranks share the unique id through a file, which must not exist yet.
//
//   cc examples/nccl_gradients.c -I$CUDA_HOME/include -lnccl -lcuda -o gradients
//   byway run -n 4 --replace nccl ./gradients /tmp/id

#include <cuda.h>
#include <nccl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define CHECK(call) ((call) == 0 ? (void)0 : (fprintf(stderr, "%s failed\n", #call), exit(1)))

enum { COUNT = 1 << 20 };
static float values[2][COUNT];

static ncclUniqueId share_id(int rank, const char *path) {
    ncclUniqueId id;
    if (rank == 0) CHECK(ncclGetUniqueId(&id));
    for (size_t done = 0; !done; usleep(10000)) {
        FILE *file = fopen(path, rank == 0 ? "wx" : "r");
        CHECK(rank == 0 && !file);
        if (!file) continue;
        done = rank == 0 ? fwrite(&id, sizeof id, 1, file) : fread(&id, sizeof id, 1, file);
        fclose(file);
    }
    return id;
}

int main(int argc, char **argv) {
    CHECK(argc != 2 || !getenv("RANK") || !getenv("WORLD_SIZE"));
    int rank = atoi(getenv("RANK")), size = atoi(getenv("WORLD_SIZE")), gpus, wrong = 0;
    CUcontext context;
    CUdeviceptr memory;
    ncclComm_t comm;
    CHECK(cuInit(0) || cuDeviceGetCount(&gpus));
    CHECK(cuDevicePrimaryCtxRetain(&context, rank % gpus) || cuCtxSetCurrent(context));
    CHECK(ncclCommInitRank(&comm, size, share_id(rank, argv[1]), rank));

    for (int at = 0; at < COUNT; at++) values[0][at] = values[1][at] = at + rank;
    CHECK(cuMemAlloc(&memory, sizeof values) || cuMemcpyAsync(memory, (CUdeviceptr)values, sizeof values, NULL));
    float *weights = (float *)memory, *gradients = weights + COUNT;
    CHECK(ncclBroadcast(weights, weights, COUNT, ncclFloat, 0, comm, NULL));
    CHECK(ncclAllReduce(gradients, gradients, COUNT, ncclFloat, ncclSum, comm, NULL));
    CHECK(cuMemcpyAsync((CUdeviceptr)values, memory, sizeof values, NULL) || cuStreamSynchronize(NULL));
    for (int at = 0; at < COUNT; at++) wrong += values[0][at] != at || values[1][at] != at * size + size * (size - 1) / 2;

    printf("rank %d: %d of %d values are wrong\n", rank, wrong, COUNT);
    CHECK(ncclCommDestroy(comm));
    return wrong > 0;
}
