// Atomics on one word from every PE's host and kernels at once.

#include <unistd.h>

#include <thread>

#include "rig.cuh"

enum { EACH = 12, ADDS = 3 };

// On PE 0.
struct Tally {
    // Every value of `tickets` is fetched once, so their sum is known.
    uint64_t tickets, sum, blind;
};

static ANYWHERE void contend(Tally *tally) {
    uint64_t sum = 0;
    for (int turn = 0; turn < EACH; turn++) {
        sum += nvshmem_uint64_atomic_fetch_inc(&tally->tickets, 0);
        for (int add = 0; add < ADDS; add++) nvshmem_uint64_atomic_add(&tally->blind, 1, 0);
    }
    nvshmem_uint64_atomic_add(&tally->sum, sum, 0);
}

static __global__ void contend_in_a_kernel(Tally *tally) { contend(tally); }

// With a folder as its argument it goes on until that has a file called `enough`, and PE 0 leaves the
// number of rounds in one called `rounds`.
void contention(Rig rig, std::string folder) {
    Tally *tally = rig.allocate<Tally>(1);
    int *goes_on = rig.allocate<int>(1);
    cudaStream_t second;
    CUDA(cudaStreamCreateWithFlags(&second, cudaStreamNonBlocking));
    uint64_t rounds = 0;
    do {
        for (cudaStream_t stream : {rig.stream, second}) LAUNCH(contend_in_a_kernel, 2, 40, stream, tally);
        std::thread other(contend, tally);
        contend(tally);
        other.join();
        CUDA(cudaDeviceSynchronize());
        rounds++;
        nvshmem_int_p(goes_on, folder.empty() ? rounds < 3 : access((folder + "/enough").c_str(), F_OK) != 0, rig.pe);
        if (FILE *file = rig.pe == 0 && !folder.empty() ? fopen((folder + "/rounds").c_str(), "a") : nullptr) {
            fputc('.', file), fclose(file);
        }
        nvshmem_int_min_reduce(NVSHMEM_TEAM_WORLD, goes_on, goes_on, 1);
    } while (nvshmem_int_g(goes_on, rig.pe));
    rig.settle();

    Tally found;
    nvshmem_getmem(&found, tally, sizeof found, 0);
    uint64_t count = rounds * rig.size * (2 + 2 * BLOCKS(2) * THREADS(40)) * EACH;
    REQUIRE(found.tickets == count && found.blind == ADDS * count && found.sum == count * (count - 1) / 2);
}
