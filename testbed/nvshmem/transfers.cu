// Puts and gets by every caller, and the signals and barriers that order them.

#include <unistd.h>

#include "rig.cuh"

typedef std::vector<unsigned char> Bytes;

static const Caller CALLERS[] = {HOST, STREAM, ONE_THREAD, WARP, BLOCK};
// The last warp is short.
static int threads_of(Caller caller) { return caller == BLOCK ? 200 : caller == WARP ? 27 : 1; }

static Bytes pattern(uint64_t seed, size_t len) {
    Bytes bytes(len);
    for (auto &byte : bytes) byte = (seed = seed * 6364136223846793005ull + 1442695040888963407ull) >> 56;
    return bytes;
}

#define MOVE(prefix, suffix, ...)                                                             \
    (puts ? (waits ? prefix##putmem##suffix : prefix##putmem_nbi##suffix)                     \
          : (waits ? prefix##getmem##suffix : prefix##getmem_nbi##suffix))(__VA_ARGS__)

static __global__ void move(Caller caller, bool puts, bool waits, void *to, const void *from, size_t len, int pe) {
    if (caller == ONE_THREAD) MOVE(nvshmem_, , to, from, len, pe);
    else if (caller == WARP) MOVE(nvshmemx_, _warp, to, from, len, pe);
    else MOVE(nvshmemx_, _block, to, from, len, pe);
}

// The argument is the longest length.
void transfers(Rig rig, std::string argument) {
    const size_t longest = std::stoul(argument), room = longest + 64;
    unsigned char *remote = rig.allocate<unsigned char>(room), *on_gpu, *pinned;
    CUDA(cudaMalloc((void **)&on_gpu, room));
    CUDA(cudaHostAlloc((void **)&pinned, room, 0));
    Bytes pageable(room), registered(room);
    REQUIRE(nvshmemx_buffer_register(registered.data(), room) == 0 && nvshmemx_buffer_register(on_gpu, room) == 0);
    unsigned char *locals[] = {rig.allocate<unsigned char>(room), on_gpu, pinned, registered.data(), pageable.data()};
    // The length, and the offsets of the local and the remote bytes.
    const size_t shapes[][3] = {{0, 8, 8}, {1, 3, 5}, {4099, 16, 32}, {20006, 2, 6}, {longest, 16, 16}};
    uint64_t round = 0;
    for (Caller caller : CALLERS) for (unsigned char *local : locals) for (auto &shape : shapes) {
        if (local == pageable.data() && caller != HOST) continue;
        const size_t len = std::min(shape[0], caller == ONE_THREAD ? 40000 : longest), near = shape[1], far = shape[2];
        for (bool puts : {true, false}) {
            size_t span = len + 64;
            bool waits = ++round % 3;
            auto of = [&](int pe, bool is_remote) { return pattern(round << 20 | pe << 1 | is_remote, span); };
            rig.copy(local, of(rig.pe, false).data(), span);
            rig.copy(remote, of(rig.pe, true).data(), span);
            nvshmem_barrier_all();
            void *to = puts ? remote + far : local + near, *from = puts ? local + near : remote + far;
            if (caller == HOST) MOVE(nvshmem_, , to, from, len, rig.next);
            else if (caller == STREAM) MOVE(nvshmemx_, _on_stream, to, from, len, rig.next, rig.stream);
            else LAUNCH(move, 1, threads_of(caller), rig.stream, caller, puts, waits, to, from, len, rig.next);
            // A get that waits needs no barrier.
            if (puts || !waits) rig.settle();
            Bytes expected = of(rig.pe, puts), source = of(puts ? rig.last : rig.next, !puts);
            std::copy_n(source.begin() + (puts ? near : far), len, expected.begin() + (puts ? far : near));
            if (rig.read(puts ? remote : local, span) != expected) {
                fprintf(stderr, "caller %d, %s of %zu bytes, round %d\n", caller, puts ? "put" : "get", len, (int)round);
                REQUIRE(!"the bytes are right");
            }
            nvshmem_barrier_all();
        }
    }
    REQUIRE(nvshmemx_buffer_unregister(registered.data()) == 0);
    nvshmem_free(remote), nvshmem_free(locals[0]);
}

// What the host has put comes before what a stream does next, and a call on a stream never waits for it.
void order(Rig rig, std::string) {
    const size_t len = 6 << 20;
    unsigned char *remote = rig.allocate<unsigned char>(len);
    uint64_t *signals = rig.allocate<uint64_t>(2);
    for (uint64_t round = 1; round <= 3; round++) {
        Bytes expected = pattern(round << 8 | rig.last, len);
        nvshmem_putmem(remote, pattern(round << 8 | rig.pe, len).data(), len, rig.next);
        nvshmem_fence();
        nvshmemx_signal_op_on_stream(signals, round, NVSHMEM_SIGNAL_SET, rig.next, rig.stream);
        nvshmem_signal_wait_until(signals, NVSHMEM_CMP_EQ, round);
        REQUIRE(nvshmem_uchar_g(remote + len - 1, rig.pe) == expected.back() && rig.read(remote, len) == expected);
        rig.settle();
    }
    nvshmemx_signal_wait_until_on_stream(signals + 1, NVSHMEM_CMP_EQ, 1, rig.stream);
    nvshmemx_putmem_on_stream(remote, remote + 8, 8, rig.pe, rig.stream);
    nvshmem_uint64_p(signals + 1, 1, rig.next);
    rig.settle();
    REQUIRE(rig.read(remote, 8) == rig.read(remote + 8, 8));
    nvshmem_free(remote);
}

enum { ROUNDS = 4, COUNT = 9001 };

// A baton of COUNT numbers passes round the PEs. Each round has a place of its own, and PE 0 begins it.
static ANYWHERE const int *source_of(Rig rig, const int *first, const int *places, int round) {
    return rig.pe != 0 ? places + round * COUNT : round == 0 ? first : places + (round - 1) * COUNT;
}

static ANYWHERE uint64_t needed(Rig rig, int round) { return round + (rig.pe != 0); }

static __global__ void relay(Rig rig, Caller caller, const int *first, int *places, uint64_t *signal) {
    for (int round = 0; round < ROUNDS; round++) {
        EXPECT(nvshmem_signal_wait_until(signal, NVSHMEM_CMP_GE, needed(rig, round)) == needed(rig, round));
        int *to = places + round * COUNT;
        const int *from = source_of(rig, first, places, round);
        __syncthreads();
        if (caller == ONE_THREAD) nvshmem_int_put_signal_nbi(to, from, COUNT, signal, 1, NVSHMEM_SIGNAL_ADD, rig.next);
        else if (caller == WARP) nvshmemx_int_put_signal_warp(to, from, COUNT, signal, round + 1, NVSHMEM_SIGNAL_SET, rig.next);
        else nvshmemx_put32_signal_nbi_block(to, from, COUNT, signal, 1, NVSHMEM_SIGNAL_ADD, rig.next);
    }
}

void signals(Rig rig, std::string) {
    int *first;
    CUDA(cudaMalloc((void **)&first, 4 * COUNT));
    for (Caller caller : CALLERS) {
        int *places = rig.allocate<int>(ROUNDS * COUNT);
        uint64_t *signal = rig.allocate<uint64_t>(1);
        Bytes baton = pattern(caller, 4 * COUNT);
        rig.copy(first, baton.data(), baton.size());
        for (int round = 0; round < ROUNDS && caller <= STREAM; round++) {
            int *to = places + round * COUNT;
            const int *from = source_of(rig, first, places, round);
            if (caller == HOST) {
                nvshmem_signal_wait_until(signal, NVSHMEM_CMP_GE, needed(rig, round));
                nvshmem_int_put_signal(to, from, COUNT, signal, round + 1, NVSHMEM_SIGNAL_SET, rig.next);
            } else {
                nvshmemx_signal_wait_until_on_stream(signal, NVSHMEM_CMP_GE, needed(rig, round), rig.stream);
                nvshmemx_int_put_signal_on_stream(to, from, COUNT, signal, 1, NVSHMEM_SIGNAL_ADD, rig.next, rig.stream);
            }
        }
        if (caller > STREAM) LAUNCH(relay, 1, threads_of(caller), rig.stream, rig, caller, first, places, signal);
        rig.settle();
        REQUIRE(nvshmem_signal_fetch(signal) == ROUNDS);
        REQUIRE(rig.read((unsigned char *)(places + (ROUNDS - 1) * COUNT), 4 * COUNT) == baton);
        nvshmem_free(places), nvshmem_free(signal);
    }
}

// Each round's number is put to the next PE, which must find it after one barrier and until a second.
static ANYWHERE void put_round(Rig rig, int *words) { nvshmem_int_p(words, nvshmem_int_g(words + 1, rig.pe) + 1, rig.next); }

static ANYWHERE void check_round(Rig rig, int *words) {
    int round = nvshmem_int_g(words + 1, rig.pe) + 1;
    EXPECT(nvshmem_int_g(words, rig.pe) == round);
    nvshmem_int_p(words + 1, round, rig.pe);
}

static __global__ void half_round(Rig rig, int *words, bool puts) { puts ? put_round(rig, words) : check_round(rig, words); }

static __global__ void whole_rounds(Rig rig, Caller caller, int *words) {
    for (int half = 0; half < 2 * ROUNDS; half++) {
        if (THREAD == 0) half % 2 ? check_round(rig, words) : put_round(rig, words);
        if (caller == ONE_THREAD) half % 2 ? nvshmem_sync_all() : nvshmem_barrier_all();
        else if (caller == WARP) half % 2 ? nvshmemx_sync_all_warp() : nvshmemx_barrier_all_warp();
        else half % 2 ? nvshmemx_sync_all_block() : nvshmemx_barrier_all_block();
    }
}

void barriers(Rig rig, std::string) {
    int *words = rig.allocate<int>(2);
    auto round_on_stream = [=] {
        LAUNCH(half_round, 1, 1, rig.stream, rig, words, true);
        nvshmemx_barrier_all_on_stream(rig.stream);
        LAUNCH(half_round, 1, 1, rig.stream, rig, words, false);
        nvshmemx_sync_all_on_stream(rig.stream);
    };
    for (int round = 0; round < ROUNDS; round++) {
        put_round(rig, words), nvshmem_barrier_all(), check_round(rig, words), nvshmem_sync_all();
    }
    for (int round = 0; round < ROUNDS; round++) round_on_stream();

    cudaGraph_t graph;
    cudaGraphExec_t replay;
    CUDA(cudaStreamBeginCapture(rig.stream, cudaStreamCaptureModeGlobal));
    round_on_stream();
    CUDA(cudaStreamEndCapture(rig.stream, &graph));
    CUDA(cudaGraphInstantiateWithFlags(&replay, graph, 0));
    for (int round = 0; round < ROUNDS; round++) CUDA(cudaGraphLaunch(replay, rig.stream));

    for (Caller caller : {ONE_THREAD, WARP, BLOCK}) LAUNCH(whole_rounds, 1, threads_of(caller), rig.stream, rig, caller, words);
    rig.settle();
    REQUIRE(rig.read(words, 2) == std::vector<int>(2, 6 * ROUNDS));
}

#ifdef __CUDACC__
// No block ends until all those of the PE before have run.
static __global__ void count_blocks(Rig rig, uint64_t *signal, uint64_t blocks) {
    EXPECT(gridDim.x == blocks);
    if (threadIdx.x != 0) return;
    nvshmemx_signal_op(signal, 1, NVSHMEM_SIGNAL_ADD, rig.next);
    nvshmem_signal_wait_until(signal, NVSHMEM_CMP_EQ, blocks);
}
#endif

// The largest grid whose blocks all run at once. The stand-in has no such launch.
void whole_gpu(Rig rig, std::string) {
#ifdef __CUDACC__
    uint64_t *signal = rig.allocate<uint64_t>(1), blocks;
    void *arguments[] = {&rig, &signal, &blocks};
    int most = 0;
    CUDA(nvshmemx_collective_launch_query_gridsize((const void *)count_blocks, 256, arguments, 0, &most));
    REQUIRE((blocks = most) > 1);
    CUDA(nvshmemx_collective_launch((const void *)count_blocks, 0, 256, arguments, 0, rig.stream));
    rig.settle();
    REQUIRE(nvshmem_signal_fetch(signal) == blocks);
#endif
}

// A team's barriers keep the order of their calls, although PE 0's first is held up and its second is not.
void two_streams(Rig rig, std::string) {
    uint64_t *gate = rig.allocate<uint64_t>(1);
    int *word = rig.allocate<int>(1);
    cudaStream_t second;
    CUDA(cudaStreamCreateWithFlags(&second, cudaStreamNonBlocking));
    if (rig.pe == 0) nvshmemx_signal_wait_until_on_stream(gate, NVSHMEM_CMP_EQ, 1, rig.stream);
    nvshmemx_int_p_on_stream(word, 1, rig.next, rig.stream);
    nvshmemx_barrier_all_on_stream(rig.stream);
    nvshmemx_barrier_all_on_stream(second);
    if (rig.pe == 0) usleep(300000), nvshmem_uint64_p(gate, 1, 0);
    REQUIRE(rig.read(word, 1)[0] == 1);
    CUDA(cudaStreamSynchronize(second));
}

// Far more requests than the queue has slots, from every thread there is.
static __global__ void pour(Rig rig, int *places, int count, int threads) {
    for (int at = THREAD; at < count; at += threads) nvshmem_int_p(places + at, at ^ rig.pe, rig.next);
#ifdef __CUDACC__
    // Shared memory, and a thread's own, are as good as any.
    __shared__ int shared[256];
    int own[3] = {1, (int)THREAD, 3}, back[3];
    nvshmem_int_put(places + count + 3 * THREAD, own, 3, rig.next);
    nvshmem_quiet();
    nvshmem_int_get(back, places + count + 3 * THREAD, 3, rig.next);
    nvshmemx_int_get_block(shared, places + 256 * blockIdx.x, 256, rig.next);
    EXPECT(back[1] == THREAD && back[2] == 3 && shared[threadIdx.x] == (THREAD ^ rig.pe));
    // Each warp makes a call of its own.
    shared[threadIdx.x] = 0;
    nvshmemx_int_get_warp(shared + threadIdx.x / 32 * 32, places + THREAD / 32 * 32, 32, rig.next);
    EXPECT(shared[threadIdx.x] == (THREAD ^ rig.pe));
#endif
}

void flood(Rig rig, std::string) {
    const int count = 20000, threads = BLOCKS(16) * THREADS(256);
    int *places = rig.allocate<int>(count + 3 * threads);
    LAUNCH(pour, 16, 256, rig.stream, rig, places, count, threads);
    rig.settle();
    std::vector<int> found = rig.read(places, count);
    for (int at = 0; at < count; at++) REQUIRE(found[at] == (at ^ rig.last));
}
