// Single words, of every type, from the host and from a kernel.

#include <dlfcn.h>

#include "rig.cuh"

// Each PE has `word`, and those beside it, to itself on the next PE.
#define PUT_AND_GET(name, T, kind)                                                \
    {                                                                             \
        T *word = (T *)room + 1, value = (T)(float)(rig.pe + 3);                  \
        nvshmem_uint64_p(room, ~0ull, rig.next), nvshmem_uint64_p(room + 1, ~0ull, rig.next), nvshmem_uint64_p(room + 2, ~0ull, rig.next); \
        nvshmem_fence();                                                          \
        nvshmem_##name##_p(word, value, rig.next);                                \
        nvshmem_quiet();                                                          \
        EXPECT((float)nvshmem_##name##_g(word, rig.next) == rig.pe + 3);          \
        EXPECT(nvshmem_uint8_g((uint8_t *)word - 1, rig.next) == 255 && nvshmem_uint8_g((uint8_t *)(word + 1), rig.next) == 255); \
    }

#define ARITHMETIC(name, T, kind)                                                     \
    {                                                                                 \
        T *word = (T *)room;                                                          \
        nvshmem_##name##_atomic_set(word + 1, 77, rig.next);                          \
        nvshmem_##name##_atomic_set(word, (T)-2, rig.next);                           \
        nvshmem_##name##_atomic_inc(word, rig.next);                                  \
        EXPECT(nvshmem_##name##_atomic_fetch_inc(word, rig.next) == (T)-1);           \
        nvshmem_##name##_atomic_add(word, 9, rig.next);                               \
        EXPECT(nvshmem_##name##_atomic_fetch_add(word, (T)-12, rig.next) == 9);       \
        EXPECT(nvshmem_##name##_atomic_compare_swap(word, 3, 1, rig.next) == (T)-3);  \
        EXPECT(nvshmem_##name##_atomic_compare_swap(word, (T)-3, 5, rig.next) == (T)-3); \
        EXPECT(nvshmem_##name##_atomic_swap(word, 6, rig.next) == 5);                 \
        EXPECT(nvshmem_##name##_atomic_fetch(word, rig.next) == 6);                   \
        EXPECT(nvshmem_##name##_atomic_fetch(word + 1, rig.next) == 77);              \
    }

#define BITWISE(name, T, kind)                                                \
    {                                                                         \
        T *word = (T *)room;                                                  \
        nvshmem_##name##_atomic_set(word, 0x0c, rig.next);                    \
        nvshmem_##name##_atomic_or(word, 0x36, rig.next);                     \
        EXPECT(nvshmem_##name##_atomic_fetch_and(word, 0x5b, rig.next) == 0x3e); \
        nvshmem_##name##_atomic_xor(word, 0x0f, rig.next);                    \
        EXPECT(nvshmem_##name##_atomic_fetch_or(word, 0x06, rig.next) == 0x15);  \
        nvshmem_##name##_atomic_and(word, 0x1d, rig.next);                    \
        EXPECT(nvshmem_##name##_atomic_fetch_xor(word, 0x11, rig.next) == 0x15); \
        EXPECT(nvshmem_##name##_atomic_fetch(word, rig.next) == 0x04);        \
    }

// `own` is this PE's alone.
#define COMPARISONS(name, T, kind)                                                                     \
    {                                                                                                  \
        T *word = (T *)own;                                                                            \
        nvshmem_##name##_p(word, (T)-1, rig.pe);                                                       \
        nvshmem_quiet();                                                                               \
        EXPECT(nvshmem_##name##_test(word, NVSHMEM_CMP_LT, 1) == (kind == 'i'));                       \
        nvshmem_##name##_wait_until(word, NVSHMEM_CMP_EQ, (T)-1);                                      \
    }

static ANYWHERE void several(Rig rig, int *own) {
    for (int index = 0; index < 4; index++) nvshmem_int_p(own + index, 10 * index, rig.pe);
    nvshmem_quiet();
    // By the comparisons' numbers, whether 10 is so against 9, 10 and 11.
    const int answers[6][3] = {{0, 1, 0}, {1, 0, 1}, {1, 0, 0}, {0, 1, 1}, {0, 0, 1}, {1, 1, 0}};
    for (int at = 0; at < 18; at++) EXPECT(nvshmem_int_test(own + 1, at / 3, 9 + at % 3) == answers[at / 3][at % 3]);
    int skipped[4] = {1, 0, 1, 0}, all[4] = {1, 1, 1, 1}, values[4] = {5, 10, 20, 35};
    size_t found[4];
    EXPECT(!nvshmem_int_test_all(own, 4, nullptr, NVSHMEM_CMP_GT, 0) && nvshmem_int_test_all(own, 4, skipped, NVSHMEM_CMP_GT, 0));
    EXPECT(nvshmem_int_test_any(own, 4, nullptr, NVSHMEM_CMP_GT, 30) == SIZE_MAX);
    EXPECT(nvshmem_int_wait_until_any(own, 4, skipped, NVSHMEM_CMP_GE, 20) == 3);
    int seen = 0;
    for (int turn = 0; turn < 10000 && seen != 14; turn++) seen |= 1 << nvshmem_int_wait_until_any(own, 4, nullptr, NVSHMEM_CMP_GT, 0);
    EXPECT(seen == 14);
    EXPECT(nvshmem_int_wait_until_any(own, 4, all, NVSHMEM_CMP_GE, 20) == SIZE_MAX);
    EXPECT(nvshmem_int_wait_until_some(own, 4, found, all, NVSHMEM_CMP_GE, 0) == 0);
    EXPECT(nvshmem_int_wait_until_some_vector(own, 4, found, nullptr, NVSHMEM_CMP_EQ, values) == 2 && found[0] == 1 && found[1] == 2);
    nvshmem_int_wait_until_all(own, 4, skipped, NVSHMEM_CMP_NE, 0);
}

static ANYWHERE void strided(Rig rig, int *room, int *own) {
    nvshmem_int_iput(room, own + 1, 3, 2, 2, rig.next);
    nvshmem_quiet();
    EXPECT(nvshmem_int_g(room, rig.next) == 10 && nvshmem_int_g(room + 3, rig.next) == 30);
    nvshmem_int_iget(own, room, 2, 3, 2, rig.next);
    EXPECT(nvshmem_int_g(own, rig.pe) == 10 && nvshmem_int_g(own + 2, rig.pe) == 30);
}

static ANYWHERE void exercise(Rig rig, uint64_t *room, uint64_t *own) {
    EXPECT(nvshmem_my_pe() == rig.pe && nvshmem_n_pes() == rig.size);
    BYWAY_TYPES(PUT_AND_GET)
    BYWAY_ATOMIC_TYPES(ARITHMETIC)
    BYWAY_BITWISE_ATOMIC_TYPES(BITWISE)
    BYWAY_WAIT_TYPES(COMPARISONS)
    nvshmem_double_atomic_set((double *)room, -0.1, rig.next);
    EXPECT(nvshmem_double_atomic_swap((double *)room, 0, rig.next) == -0.1);
    nvshmem_float_atomic_set((float *)room, 0.1f, rig.next);
    EXPECT(nvshmem_float_atomic_fetch((float *)room, rig.next) == 0.1f);
    several(rig, (int *)own);
    strided(rig, (int *)room, (int *)own);
}

static __global__ void exercise_in_a_kernel(Rig rig, uint64_t *room, uint64_t *own) { exercise(rig, room, own); }

void words(Rig rig, std::string) {
    uint64_t *room = rig.allocate<uint64_t>(4), *own = rig.allocate<uint64_t>(4);
    exercise(rig, room, own);
    rig.settle();
    LAUNCH(exercise_in_a_kernel, 1, 1, rig.stream, rig, room, own);
    rig.settle();

    nvshmemx_short_p_on_stream((short *)room, -rig.pe - 1, rig.next, rig.stream);
    nvshmemx_short_wait_until_on_stream((short *)room, NVSHMEM_CMP_LT, 0, rig.stream);
    EXPECT(nvshmemx_short_g_on_stream((short *)room, rig.pe, rig.stream) == -rig.last - 1);
}

// Sets words of the next PE from a stream and from the host, and says how many kernels the stand-in has run for that.
void stores(Rig rig, std::string) {
    auto counter = (uint64_t (*)(const char *))dlsym(RTLD_DEFAULT, "standin_counter");
    uint64_t *room = rig.allocate<uint64_t>(4), before = counter ? counter("kernels") : 0;
    nvshmemx_signal_op_on_stream(room, ~0ull - rig.pe, NVSHMEM_SIGNAL_SET, rig.next, rig.stream);
    nvshmemx_int64_p_on_stream((int64_t *)room + 1, -2, rig.next, rig.stream);
    nvshmemx_int_p_on_stream((int *)(room + 2), -3, rig.next, rig.stream);
    nvshmemx_signal_op(room + 3, 4, NVSHMEM_SIGNAL_SET, rig.next);
    CUDA(cudaStreamSynchronize(rig.stream));
    if (counter) fprintf(stderr, "the stores took %d kernels\n", (int)(counter("kernels") - before));
    rig.settle();
    REQUIRE(rig.read(room, 4) == std::vector<uint64_t>({~0ull - rig.last, ~1ull, 0xfffffffd, 4}));
}
