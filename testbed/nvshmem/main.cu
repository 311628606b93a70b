// Usage: client SCENE[:ARGUMENT]...

#include <unistd.h>

#include <map>

#include "rig.cuh"

static const char *playing = "";

void Rig::settle() const {
    CUDA(cudaStreamSynchronize(stream));
    if (*failed_line) fprintf(stderr, "PE %d fails at line %d of the scene %s\n", pe, *failed_line, playing), _Exit(99);
    nvshmem_barrier_all();
}

void Rig::copy(void *to, const void *from, size_t len) const {
    CUDA(cudaMemcpyAsync(to, from, len, cudaMemcpyDefault, stream));
    CUDA(cudaStreamSynchronize(stream));
}

void choose_gpu() {
    int gpus;
    CUDA(cudaGetDeviceCount(&gpus));
    CUDA(cudaSetDevice(nvshmem_my_pe() % gpus));
}

Rig make_rig() {
    choose_gpu();
    int pe = nvshmem_my_pe(), size = nvshmem_n_pes();
    Rig rig = {pe, size, (pe + 1) % size, (pe + size - 1) % size, nullptr, nullptr};
    CUDA(cudaStreamCreateWithFlags(&rig.stream, cudaStreamNonBlocking));
    CUDA(cudaHostAlloc((void **)&rig.failed_line, sizeof(int), 0));
    *rig.failed_line = 0;
    return rig;
}

Caller caller_named(const std::string &name) {
    return std::map<std::string, Caller>{{"host", HOST}, {"stream", STREAM}, {"kernel", ONE_THREAD}}.at(name);
}

// Ends the job and starts it again from a unique id, which makes it the one way that needs no launcher.
static void restart(Rig rig, std::string) {
    nvshmemx_uniqueid_t id = NVSHMEMX_UNIQUEID_INITIALIZER, *shared = rig.allocate<nvshmemx_uniqueid_t>(1);
    if (rig.pe == 0) {
        REQUIRE(nvshmemx_get_uniqueid(&id) == 0);
        rig.copy(shared, &id, sizeof id);
    }
    nvshmem_barrier_all();
    nvshmem_getmem(&id, shared, sizeof id, 0);
    nvshmem_init();
    nvshmem_finalize();
    REQUIRE(nvshmemx_init_status() == NVSHMEM_STATUS_IS_INITIALIZED);
    nvshmem_finalize();
    REQUIRE(nvshmemx_init_status() == NVSHMEM_STATUS_NOT_INITIALIZED);

    nvshmemx_init_attr_t attributes = NVSHMEMX_INIT_ATTR_INITIALIZER;
    nvshmemx_set_attr_uniqueid_args(rig.size - 1 - rig.pe, rig.size, &id, &attributes);
    nvshmemx_init_attr(NVSHMEMX_INIT_WITH_UNIQUEID, &attributes);
    REQUIRE(nvshmem_my_pe() == rig.size - 1 - rig.pe && nvshmemx_init_status() == NVSHMEM_STATUS_IS_INITIALIZED);
}

int main(int count, char **arguments) {
#define SCENE(name) {#name, name}
    const std::map<std::string, Scene *> scenes = {
        SCENE(words),       SCENE(transfers),   SCENE(signals),    SCENE(barriers), SCENE(contention), SCENE(flood),
        SCENE(collectives), SCENE(teams),       SCENE(allocation), SCENE(mapping),  SCENE(restart),    SCENE(outside),
        SCENE(bad_rank),    SCENE(misaligned),  SCENE(killed),     SCENE(exited),   SCENE(unfinalized),
        SCENE(global_exit), SCENE(mismatch),    SCENE(stuck),      SCENE(order),      SCENE(stores),
        SCENE(two_streams), SCENE(crashed),     SCENE(foreign),    SCENE(whole_gpu),
    };
    nvshmem_init();
    REQUIRE(nvshmemx_init_status() == NVSHMEM_STATUS_IS_BOOTSTRAPPED);
    Rig rig = make_rig();
    for (int index = 1; index < count; index++) {
        std::string word = playing = arguments[index];
        size_t colon = word.find(':');
        rig.pe = nvshmem_my_pe(), rig.next = (rig.pe + 1) % rig.size, rig.last = (rig.pe + rig.size - 1) % rig.size;
        scenes.at(word.substr(0, colon))(rig, colon == word.npos ? "" : word.substr(colon + 1));
        rig.settle();
        fprintf(stderr, "played %s\n", playing);
    }
    nvshmem_finalize();
}
