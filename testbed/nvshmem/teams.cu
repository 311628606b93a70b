// Teams, their collectives, and allocation.

#include <unistd.h>

#include <thread>

#include "rig.cuh"

typedef std::vector<int> Ints;

#define CALL(name, ...) \
    REQUIRE((on_stream ? nvshmemx_##name##_on_stream(team, __VA_ARGS__, rig.stream) : nvshmem_##name(team, __VA_ARGS__)) == 0)

// `room` is for two buffers of 64 KiB.
static void run_collectives(Rig rig, nvshmem_team_t team, int *room) {
    const int size = nvshmem_team_n_pes(team), own = nvshmem_team_my_pe(team), count = 1001;
    int *in = room, *out = room + (1 << 14);
    auto value = [](int member, int at) { return 7 * member - at; };
    auto list = [](int len, auto element) {
        Ints values(len);
        for (int at = 0; at < len; at++) values[at] = element(at);
        return values;
    };
    auto sum = [&](int at) { return 7 * size * (size - 1) / 2 - size * at; };
    for (bool on_stream : {false, true}) {
        rig.copy(in, list(size * count, [&](int at) { return value(own, at); }).data(), 4 * size * count);
        CALL(int_broadcast, out, in, count, size - 1);
        REQUIRE(rig.read(out, count) == list(count, [&](int at) { return value(size - 1, at); }));
        CALL(int_fcollect, out, in, count);
        REQUIRE(rig.read(out, size * count) == list(size * count, [&](int at) { return value(at / count, at % count); }));
        CALL(alltoallmem, out, in, 4 * count);
        REQUIRE(rig.read(out, size * count) == list(size * count, [&](int at) { return value(at / count, own * count + at % count); }));
        CALL(int_sum_reducescatter, out, in, count);
        REQUIRE(rig.read(out, count) == list(count, [&](int at) { return sum(own * count + at); }));
        CALL(int_min_reduce, out, in, count);
        REQUIRE(rig.read(out, count) == list(count, [&](int at) { return value(0, at); }));
        CALL(int_sum_reduce, in, in, count);
        REQUIRE(rig.read(in, count) == list(count, sum));
        CALL(int_sum_reduce, nullptr, nullptr, 0);

        double factor = 1.5;
        uint8_t bit = 1 << own;
        rig.copy(in, &factor, 8), rig.copy(in + 2, &bit, 1);
        CALL(double_prod_reduce, (double *)out, (double *)in, 1);
        CALL(uint8_xor_reduce, (uint8_t *)(out + 2), (uint8_t *)(in + 2), 1);
        for (int member = 1; member < size; member++) factor *= 1.5;
        REQUIRE(rig.read((double *)out, 1)[0] == factor && rig.read((uint8_t *)(out + 2), 1)[0] == (1 << size) - 1);
    }
}

void collectives(Rig rig, std::string) { run_collectives(rig, NVSHMEM_TEAM_WORLD, rig.allocate<int>(1 << 15)); }

// The members, who are the world's PEs from `start` on, tell the next their number.
static ANYWHERE void use_team(Rig rig, nvshmem_team_t team, int start, int stride, int size, int *word) {
    int own = (rig.pe - start) / stride;
    EXPECT(nvshmem_team_n_pes(team) == size && nvshmem_team_my_pe(team) == own);
    EXPECT(nvshmem_team_translate_pe(NVSHMEM_TEAM_WORLD, rig.pe, team) == own);
    EXPECT(nvshmem_team_translate_pe(team, size, NVSHMEM_TEAM_WORLD) == -1 && nvshmem_team_my_pe(NVSHMEM_TEAM_INVALID) == -1);
    nvshmem_int_p(word, -1, rig.pe);
    nvshmem_barrier(team);
    nvshmem_int_p(word, rig.pe, nvshmem_team_translate_pe(team, (own + 1) % size, NVSHMEM_TEAM_WORLD));
    nvshmem_barrier(team);
    EXPECT(nvshmem_int_g(word, rig.pe) == start + (own + size - 1) % size * stride);
}

static __global__ void use_team_in_a_kernel(Rig rig, nvshmem_team_t team, int start, int stride, int size, int *word) {
    use_team(rig, team, start, stride, size, word);
}

void teams(Rig rig, std::string) {
    int *room = rig.allocate<int>(1 << 15);
    nvshmem_team_t team, column;
    REQUIRE(nvshmem_team_split_strided(NVSHMEM_TEAM_WORLD, 1, 1, rig.size, nullptr, 0, &team) != 0 && team == NVSHMEM_TEAM_INVALID);
    // Each takes the place of the last, with other members.
    const int shapes[][3] = {{0, 2, (rig.size + 1) / 2}, {rig.size - 1, -1, rig.size}, {1, 1, rig.size - 1}};
    for (auto &shape : shapes) {
        const int start = shape[0], stride = shape[1], size = shape[2];
        REQUIRE(nvshmem_team_split_strided(NVSHMEM_TEAM_WORLD, start, stride, size, nullptr, 0, &team) == 0);
        REQUIRE((team != NVSHMEM_TEAM_INVALID) == (stride < 0 || (rig.pe >= start && (rig.pe - start) % stride == 0)));
        if (team != NVSHMEM_TEAM_INVALID) {
            use_team(rig, team, start, stride, size, room);
            LAUNCH(use_team_in_a_kernel, 1, 1, rig.stream, rig, team, start, stride, size, room);
            nvshmemx_barrier_on_stream(team, rig.stream);
            run_collectives(rig, team, room);
        }
        rig.settle();
        nvshmem_team_destroy(team);
    }
    REQUIRE(nvshmem_team_split_2d(NVSHMEM_TEAM_WORLD, 2, nullptr, 0, &team, nullptr, 0, &column) == 0);
    REQUIRE(nvshmem_team_my_pe(team) == rig.pe % 2 && nvshmem_team_my_pe(column) == rig.pe / 2);
    // A team lasts for the kernels that have been launched.
    int row = rig.pe / 2 * 2;
    nvshmem_int_p(room + 1, 0, rig.pe);
    nvshmemx_int_wait_until_on_stream(room + 1, NVSHMEM_CMP_EQ, 1, rig.stream);
    LAUNCH(use_team_in_a_kernel, 1, 1, rig.stream, rig, team, row, 1, std::min(2, rig.size - row), room);
    std::thread opener([=] { usleep(300000), nvshmem_int_p(room + 1, 1, rig.pe); });
    nvshmem_team_destroy(team), nvshmem_team_destroy(column);
    opener.join();

    Ints made;
    while (nvshmem_team_split_strided(NVSHMEM_TEAM_WORLD, 0, 1, rig.size, nullptr, 0, &team) == 0) made.push_back(team);
    REQUIRE(made.size() == 125);
    for (int team : made) nvshmem_team_destroy(team);
}

// It needs an empty heap of 16 MiB.
void allocation(Rig rig, std::string) {
    const size_t whole = 16 << 20;
    REQUIRE(!nvshmem_malloc(0) && !nvshmem_malloc(whole + 1) && !nvshmem_calloc(SIZE_MAX / 2, 4));
    char *all = (char *)nvshmem_malloc(whole);
    REQUIRE(all && !nvshmem_malloc(1));
    nvshmem_char_p(all + whole - 1, 1, rig.next), nvshmem_char_p(all, 1, rig.next);
    nvshmem_free(all), nvshmem_free(nullptr);

    all = rig.allocate<char>(whole);
    REQUIRE(rig.read(all, whole) == std::vector<char>(whole));
    nvshmem_free(all);
    void *small = nvshmem_malloc(1), *aligned = nvshmem_align(2 << 20, 1);
    REQUIRE(aligned && aligned != small && (size_t)aligned % (2 << 20) == 0 && !nvshmem_align(4 << 20, 1));
    nvshmem_free(small), nvshmem_free(aligned);
}

static __global__ void store_directly(Rig rig, int *word, int *from_the_host) {
    int *there = (int *)nvshmem_ptr(word, rig.next);
    EXPECT(there == from_the_host && nvshmem_ptr(word, rig.pe) == word && !nvshmem_ptr(word, rig.size) && !nvshmem_ptr(rig.failed_line, 0));
    if (there) at(there) = rig.pe + 1;
    else nvshmem_int_p(word, rig.pe + 1, rig.next);
}

// Says how many PEs this one maps, and how many are on its node.
void mapping(Rig rig, std::string) {
    int *word = rig.allocate<int>(1), mapped = 0;
    for (int pe = 0; pe < rig.size; pe++) mapped += nvshmem_ptr(word, pe) != nullptr;
    REQUIRE(mapped == nvshmem_team_n_pes(NVSHMEM_TEAM_SHARED));
    int *there = (int *)nvshmem_ptr(word, rig.next);
    LAUNCH(store_directly, 1, 1, rig.stream, rig, word, there);
    rig.settle();
    REQUIRE(rig.read(word, 1)[0] == rig.last + 1);
#ifdef __CUDACC__
    // Wherever the heap is, a program takes it for device memory.
    int *pair = rig.allocate<int>(2), value = 5;
    CUDA(cudaMemcpy(pair, &value, 4, cudaMemcpyHostToDevice));
    CUDA(cudaMemset(pair, 1, 1));
    CUDA(cudaMemcpy(pair + 1, pair, 4, cudaMemcpyDeviceToDevice));
    CUDA(cudaMemcpy(&value, pair + 1, 4, cudaMemcpyDeviceToHost));
    REQUIRE(value == 1);
#endif
    fprintf(stderr, "maps %d, and is %d of %d on its node\n", mapped, nvshmem_team_my_pe(NVSHMEMX_TEAM_NODE),
            nvshmem_team_n_pes(NVSHMEMX_TEAM_NODE));
    nvshmem_free(word);
}
