// The link over any MPI. MPI's default error handler ends the job when a call fails.
#include <mpi.h>
#include <stdlib.h>

#include "link.h"
#include "util.h"

static int rank, peer;
static MPI_Request requests[MAX_WINDOW];

int link_start(void) {
    const char *text = getenv("OMPI_COMM_WORLD_RANK");
    if (!text) text = getenv("PMI_RANK");
    if (!text) die("start this program with mpirun -n 2");
    rank = atoi(text);
    peer = 1 - rank;
    return rank;
}

void link_open(void) {
    int mpi_rank, size;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &mpi_rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (size != 2 || mpi_rank != rank) die("expected rank %d of 2, not %d of %d", rank, mpi_rank, size);
}

bool link_close(void) { return MPI_Finalize() == MPI_SUCCESS; }

void link_send(const void *data, size_t len, int tag) {
    MPI_Send(data, (int)len, MPI_BYTE, peer, tag, MPI_COMM_WORLD);
}

void link_recv(void *into, size_t len, int tag) {
    MPI_Recv(into, (int)len, MPI_BYTE, peer, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

void link_isend(int slot, const void *data, size_t len, int tag) {
    MPI_Isend(data, (int)len, MPI_BYTE, peer, tag, MPI_COMM_WORLD, &requests[slot]);
}

void link_irecv(int slot, void *into, size_t len, int tag) {
    MPI_Irecv(into, (int)len, MPI_BYTE, peer, tag, MPI_COMM_WORLD, &requests[slot]);
}

void link_wait_all(int count) {
    // MPICH's MPI_STATUSES_IGNORE is a made-up address, which GCC takes for an empty array.
    MPI_Status *volatile ignore = MPI_STATUSES_IGNORE;
    MPI_Waitall(count, requests, ignore);
}
