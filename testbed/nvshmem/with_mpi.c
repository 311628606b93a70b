/* Starts from half of MPI's world, in reverse order. It is plain C, and with -DLATE has mpi.h last. */

#ifndef LATE
#include <mpi.h>
#endif
#include <nvshmem.h>
#include <nvshmemx.h>
#include <mpi.h>

int main(int count, char **arguments) {
    int rank, size;
    MPI_Comm half;
    nvshmemx_init_attr_t attributes;
    MPI_Init(&count, &arguments);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_split(MPI_COMM_WORLD, rank % 2, -rank, &half);
    MPI_Comm_rank(half, &rank);
    MPI_Comm_size(half, &size);
    memset(&attributes, 0x5a, sizeof attributes);
    attributes.mpi_comm = &half;
    nvshmemx_init_attr(NVSHMEMX_INIT_WITH_MPI_COMM, &attributes);

    int *word = (int *)nvshmem_malloc(sizeof(int));
    nvshmem_int_p(word, rank, (rank + 1) % size);
    nvshmem_barrier_all();
    printf("PE %d of %d is MPI's %d, and got %d\n", nvshmem_my_pe(), nvshmem_n_pes(), rank, nvshmem_int_g(word, rank));
    nvshmem_finalize();
    return MPI_Finalize();
}
