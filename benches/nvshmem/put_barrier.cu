// Times a put to the next PE and a barrier, both on a stream. PE 0 prints each size, the microseconds for a
// pair of calls when many are enqueued at once, and the same when the host waits for each.

#include <nvshmem.h>
#include <nvshmemx.h>

#include <algorithm>
#include <chrono>
#include <vector>

constexpr size_t LONGEST = 64 << 20;
constexpr int ROUNDS = 7, PAIRS = 50;

void check(bool is_true, const char *what) {
    if (!is_true) fprintf(stderr, "put_barrier: %s failed\n", what), nvshmem_global_exit(1);
}

int main() {
    nvshmem_init();
    int gpus = 1, pe = nvshmem_my_pe(), size = nvshmem_n_pes();
    cudaStream_t stream;
    check(!cudaGetDeviceCount(&gpus) && !cudaSetDevice(nvshmem_team_my_pe(NVSHMEMX_TEAM_NODE) % gpus), "choosing a GPU");
    check(!cudaStreamCreate(&stream), "making a stream");
    char *source = (char *)nvshmem_malloc(LONGEST), *target = (char *)nvshmem_malloc(LONGEST);
    check(source && target, "allocating");

    for (size_t len : {size_t{8}, size_t{1} << 20, LONGEST}) {
        auto byte_of = [&](int pe, size_t at) { return (char)(at % 251 + pe + len % 239); };
        std::vector<char> bytes(len);
        for (size_t at = 0; at < len; at++) bytes[at] = byte_of(pe, at);
        check(!cudaMemcpy(source, bytes.data(), len, cudaMemcpyDefault), "filling");
        double medians[2];
        for (int waits : {0, 1}) {
            std::vector<double> times;
            // The first round warms up.
            for (int round = 0; round <= ROUNDS; round++) {
                auto began = std::chrono::steady_clock::now();
                for (int pair = 1; pair <= PAIRS; pair++) {
                    nvshmemx_putmem_on_stream(target, source, len, (pe + 1) % size, stream);
                    nvshmemx_barrier_all_on_stream(stream);
                    if (waits || pair == PAIRS) check(!cudaStreamSynchronize(stream), "the stream");
                }
                std::chrono::duration<double, std::micro> took = std::chrono::steady_clock::now() - began;
                if (round > 0) times.push_back(took.count() / PAIRS);
            }
            std::sort(times.begin(), times.end());
            medians[waits] = times[ROUNDS / 2];
        }
        check(!cudaMemcpy(bytes.data(), target, len, cudaMemcpyDefault), "reading");
        for (size_t at = 0; at < len; at++) check(bytes[at] == byte_of((pe + size - 1) % size, at), "the check of the bytes");
        nvshmemx_barrier_all_on_stream(stream);
        if (pe == 0) printf("%zu %.1f %.1f\n", len, medians[0], medians[1]);
    }
    check(!cudaStreamSynchronize(stream), "the stream");
    nvshmem_free(source), nvshmem_free(target);
    nvshmem_finalize();
}
