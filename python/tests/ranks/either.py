"""The one line in which the runs on mpi4py and on byway differ."""

import os

if os.environ.get("TESTBED_MPI") == "mpi4py":
    from mpi4py import MPI
else:
    from byway import MPI

world = MPI.COMM_WORLD
rank, size = world.Get_rank(), world.Get_size()
after, before = (rank + 1) % size, (rank - 1) % size
