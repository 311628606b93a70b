/* Passes ranks round a ring and sums them. With an argument, the last rank aborts with that code instead. */

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

int main(int count, char **arguments) {
    int rank, size, left, sum, len;
    char library[MPI_MAX_LIBRARY_VERSION_STRING];
    MPI_Init(&count, &arguments);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Sendrecv(&rank, 1, MPI_INT, (rank + 1) % size, 0, &left, 1, MPI_INT, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    if (count > 1) {
        if (rank == size - 1) MPI_Abort(MPI_COMM_WORLD, atoi(arguments[1]));
        /* The others must end too, although they ignore errors. */
        MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
        MPI_Barrier(MPI_COMM_WORLD);
    }
    MPI_Get_library_version(library, &len);
    printf("%.5s: rank %d of %d follows %d, and the sum is %d\n", library, rank, size, left, sum);
    return MPI_Finalize();
}
