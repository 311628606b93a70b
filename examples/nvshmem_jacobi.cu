// Jacobi's method for heat on a plate, with a band of rows on each PE. The kernel puts its edge rows
// straight into the neighbours' halos. Every PE checks its band against one process's answer, bit for bit.
//
//   nvcc -arch=native examples/nvshmem_jacobi.cu $(byway nvshmem-flags) -o jacobi && byway run -n 4 ./jacobi
//
// It builds with NVIDIA's NVSHMEM too.

#include <nvshmem.h>
#include <nvshmemx.h>

#include <utility>
#include <vector>

constexpr int WIDTH = 256, BAND = 32, SWEEPS = 200;
// A band has a halo row above it and one below.
constexpr int CELLS = (BAND + 2) * WIDTH;

__host__ __device__ float relaxed(const float *cell) {
    return (cell[-WIDTH] + cell[WIDTH] + cell[-1] + cell[1]) / 4;
}

__global__ void sweep(float *next, const float *grid) {
    int row = blockIdx.x + 1, column = threadIdx.x + 1, pe = nvshmem_my_pe();
    float value = next[row * WIDTH + column] = relaxed(grid + row * WIDTH + column);
    if (row == 1 && pe > 0) nvshmem_float_p(next + (BAND + 1) * WIDTH + column, value, pe - 1);
    if (row == BAND && pe + 1 < nvshmem_n_pes()) nvshmem_float_p(next + column, value, pe + 1);
}

void check(cudaError_t error) {
    if (error != cudaSuccess) fprintf(stderr, "%s\n", cudaGetErrorString(error)), nvshmem_global_exit(1);
}

int main() {
    nvshmem_init();
    int gpus = 1, pe = nvshmem_my_pe(), rows = BAND * nvshmem_n_pes();
    check(cudaGetDeviceCount(&gpus));
    check(cudaSetDevice(nvshmem_team_my_pe(NVSHMEMX_TEAM_NODE) % gpus));
    cudaStream_t stream;
    check(cudaStreamCreate(&stream));

    std::vector<float> plate((rows + 2) * WIDTH), band(CELLS);
    for (size_t at = 0; at < plate.size(); at++) plate[at] = at * 7919 % 1000;
    float *grid = (float *)nvshmem_malloc(sizeof(float) * CELLS), *next = (float *)nvshmem_malloc(sizeof(float) * CELLS);
    for (float *copy : {grid, next}) check(cudaMemcpy(copy, &plate[pe * BAND * WIDTH], sizeof(float) * CELLS, cudaMemcpyDefault));
    nvshmemx_barrier_all_on_stream(stream);
    for (int count = 0; count < SWEEPS; count++, std::swap(grid, next)) {
        sweep<<<BAND, WIDTH - 2, 0, stream>>>(next, grid);
        nvshmemx_barrier_all_on_stream(stream);
    }
    check(cudaMemcpy(band.data(), grid, sizeof(float) * CELLS, cudaMemcpyDefault));

    for (int count = 0; count < SWEEPS; count++) {
        std::vector<float> before = plate;
        for (int row = 1; row <= rows; row++) {
            for (int at = row * WIDTH + 1; at < (row + 1) * WIDTH - 1; at++) plate[at] = relaxed(&before[at]);
        }
    }
    int wrong = 0;
    double heat = 0;
    for (int at = 0; at < CELLS; at++) wrong += band[at] != plate[pe * BAND * WIDTH + at], heat += band[at];
    printf("PE %d has heat %.4f, and %d wrong cells\n", pe, heat, wrong);

    nvshmem_free(grid), nvshmem_free(next);
    nvshmem_finalize();
    return wrong != 0;
}
