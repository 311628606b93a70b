// Each PE greets the next from inside a kernel, over whatever route there is.
//
//   nvcc -arch=native examples/nvshmem_ring.cu $(byway nvshmem-flags) -o ring && byway run -n 4 ./ring

#include <nvshmem.h>
#include <nvshmemx.h>

__global__ void greet(long *inbox) {
    nvshmem_long_p(inbox, 1000 + nvshmem_my_pe(), (nvshmem_my_pe() + 1) % nvshmem_n_pes());
}

int main() {
    nvshmem_init();
    int gpus = 1, pe = nvshmem_my_pe(), size = nvshmem_n_pes();
    cudaGetDeviceCount(&gpus);
    cudaSetDevice(nvshmem_team_my_pe(NVSHMEMX_TEAM_NODE) % gpus);

    long *inbox = (long *)nvshmem_calloc(1, sizeof(long)), greeting = 0;
    greet<<<1, 1>>>(inbox);
    nvshmemx_barrier_all_on_stream(0);
    cudaError_t error = cudaMemcpy(&greeting, inbox, sizeof greeting, cudaMemcpyDefault);
    bool is_right = error == cudaSuccess && greeting == 1000 + (pe + size - 1) % size;
    printf("PE %d got %ld, which is %s; the next PE's heap is %smapped here\n", pe, greeting,
           is_right ? "right" : "wrong", nvshmem_ptr(inbox, (pe + 1) % size) ? "" : "not ");

    nvshmem_free(inbox);
    nvshmem_finalize();
    return !is_right;
}
