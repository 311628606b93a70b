"""Ranks contend for mpi4py's mutex. It hangs if an update of a rank's own window is overtaken."""

import faulthandler

from mpi4py import MPI
from mpi4py.util.sync import Mutex

mutex = Mutex(comm=MPI.COMM_WORLD)
for _ in range(1500):
    faulthandler.dump_traceback_later(120, exit=True)
    MPI.COMM_WORLD.Barrier()
    with mutex:
        pass
mutex.free()
