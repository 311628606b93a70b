/* halo BYTES ROUNDS: ranks on a ring exchange the two outer columns of a grid of doubles, by a vector datatype.
   Prints the bytes of a column, and the microseconds of an exchange. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { WIDTH = 18 };

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    if (argc != 3) MPI_Abort(MPI_COMM_WORLD, 2);
    int rows = atoi(argv[1]) / sizeof(double), rounds = atoi(argv[2]), size, rank, left, right, periodic = 1;
    MPI_Comm ring;
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Cart_create(MPI_COMM_WORLD, 1, &size, &periodic, 0, &ring);
    MPI_Comm_rank(ring, &rank);
    MPI_Cart_shift(ring, 0, 1, &left, &right);
    MPI_Datatype column;
    MPI_Type_vector(rows, 1, WIDTH, MPI_DOUBLE, &column);
    MPI_Type_commit(&column);
    double *grid = malloc(sizeof(double) * rows * WIDTH), began = 0;
    for (int at = 0; at < rows * WIDTH; at++) grid[at] = rank * 1e9 + at;

    for (int round = -rounds / 4; round < rounds; round++) {
        if (round == 0) began = MPI_Wtime();
        MPI_Request requests[4];
        MPI_Status statuses[4];
        MPI_Irecv(grid, 1, column, left, 0, ring, &requests[0]);
        MPI_Irecv(grid + WIDTH - 1, 1, column, right, 1, ring, &requests[1]);
        MPI_Isend(grid + WIDTH - 2, 1, column, right, 0, ring, &requests[2]);
        MPI_Isend(grid + 1, 1, column, left, 1, ring, &requests[3]);
        MPI_Waitall(4, requests, statuses);
    }
    double each = (MPI_Wtime() - began) / rounds;

    for (int at = 0; at < rows * WIDTH; at += WIDTH)
        if (grid[at] != left * 1e9 + at + WIDTH - 2 || grid[at + WIDTH - 1] != right * 1e9 + at + 1)
            MPI_Abort(ring, 3);
    if (rank == 0) printf("%s %.3f\n", argv[1], each * 1e6);
    return MPI_Finalize();
}
