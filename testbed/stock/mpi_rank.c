// A rank of a stock MPI job: passes 4 MiB round a ring, and prints `sum is right`.
#include <mpi.h>
#include <stdio.h>

enum { COUNT = 1 << 20 };
static int sent[COUNT], received[COUNT];

int main(int argc, char **argv) {
    int rank, size;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    for (int i = 0; i < COUNT; i++) sent[i] = 1;
    MPI_Sendrecv(sent, COUNT, MPI_INT, (rank + 1) % size, 0, received, COUNT, MPI_INT,
                 (rank + size - 1) % size, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    int sum = 0;
    for (int i = 0; i < COUNT; i++) sum += received[i];
    MPI_Finalize();
    if (sum != COUNT) return 1;
    printf("rank %d of %d: sum is right\n", rank, size);
    return 0;
}
