// Mistakes and deaths. The argument says who makes the call, and none of these scenes may end.

#include <signal.h>
#include <unistd.h>

#include "rig.cuh"

static __global__ void put_in_a_kernel(int *to, const int *from, size_t count, int pe) { nvshmem_int_put(to, from, count, pe); }

// Only PE 1 errs.
static void put(Rig rig, Caller caller, int *to, const int *from, size_t count, int pe) {
    if (rig.pe != 1) return;
    if (caller == HOST) nvshmem_int_put(to, from, count, pe);
    else if (caller == STREAM) nvshmemx_int_put_on_stream(to, from, count, pe, rig.stream);
    else LAUNCH(put_in_a_kernel, 2, 64, rig.stream, to, from, count, pe);
}

// The last byte is one too far, in a heap of 16 MiB.
void outside(Rig rig, std::string caller) {
    int *all = (int *)nvshmem_malloc(16 << 20);
    put(rig, caller_named(caller), all + (4 << 20) - 1, all, 2, 0);
}

void bad_rank(Rig rig, std::string caller) {
    int *word = rig.allocate<int>(1);
    put(rig, caller_named(caller), word, word, 1, rig.size);
}

static __global__ void add_in_a_kernel(long *word) { nvshmem_long_atomic_inc(word, 0); }

void misaligned(Rig rig, std::string caller) {
    long *word = (long *)(rig.allocate<int>(4) + 1);
    if (rig.pe == 1) caller_named(caller) == HOST ? nvshmem_long_atomic_inc(word, 0) : LAUNCH(add_in_a_kernel, 1, 1, rig.stream, word);
}

static __global__ void wait_in_a_kernel(int *word) { nvshmem_int_wait_until(word, NVSHMEM_CMP_NE, 0); }

// Every PE but 1 waits for it, which does `instead`.
template <class F> static void wait_in_vain(Rig rig, std::string caller, F instead) {
    int *word = rig.allocate<int>(1);
    if (rig.pe == 1) usleep(200000), instead();
    else if (caller_named(caller) == HOST) nvshmem_int_wait_until(word, NVSHMEM_CMP_NE, 0);
    else if (caller_named(caller) == STREAM) nvshmemx_barrier_all_on_stream(rig.stream);
    else LAUNCH(wait_in_a_kernel, 2, 64, rig.stream, word);
    CUDA(cudaStreamSynchronize(rig.stream));
    fputs("went on\n", stderr);
}

void killed(Rig rig, std::string caller) { wait_in_vain(rig, caller, [] { raise(SIGKILL); }); }
void exited(Rig rig, std::string caller) { wait_in_vain(rig, caller, [] { exit(0); }); }
void stuck(Rig rig, std::string caller) { wait_in_vain(rig, caller, [] { for (;;) sleep(1); }); }

static __global__ void crash_in_a_kernel() {
#ifdef __CUDACC__
    __trap();
#else
    standin_reach(running, 0, 1);
#endif
}

// The program does not look for its kernel's error.
void crashed(Rig rig, std::string caller) {
    wait_in_vain(rig, caller, [=] { LAUNCH(crash_in_a_kernel, 1, 1, rig.stream, ), nvshmem_finalize(); });
}

// It needs two GPUs.
void foreign(Rig rig, std::string caller) {
    int *word = rig.allocate<int>(1), *elsewhere;
    CUDA(cudaSetDevice(1 - rig.pe));
    CUDA(cudaMalloc((void **)&elsewhere, sizeof(int)));
    choose_gpu();
    put(rig, caller_named(caller), word, elsewhere, 1, 0);
}

static __global__ void exit_in_a_kernel() { nvshmem_global_exit(7); }

void global_exit(Rig rig, std::string caller) {
    wait_in_vain(rig, "kernel", [=] { caller_named(caller) == HOST ? nvshmem_global_exit(7) : LAUNCH(exit_in_a_kernel, 1, 1, rig.stream, ); });
}

void mismatch(Rig rig, std::string) { nvshmem_malloc(64 + (rig.pe == 1)); }

// No mistake: a program may just return, with its last put on its way, and PE 0 may have more to do.
void unfinalized(Rig rig, std::string) {
    const size_t len = 8 << 20;
    char *bytes = rig.allocate<char>(len);
    uint64_t *signal = rig.allocate<uint64_t>(1);
    if (rig.pe == 1) nvshmem_putmem_signal_nbi(bytes, bytes, len, signal, 1, NVSHMEM_SIGNAL_SET, 0);
    if (rig.pe == 0) nvshmem_signal_wait_until(signal, NVSHMEM_CMP_EQ, 1), sleep(2);
    exit(0);
}
