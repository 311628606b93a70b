"""A solver with a halo, and a manager with workers."""

import threading
import time

import numpy as np
import planted
from byway import MPI

world = MPI.COMM_WORLD
rank, size = world.rank, world.size


def solve() -> None:
    rows, columns = world.Dup(), world.Dup()
    rows.Set_name("rows")
    columns.Set_name("columns")
    edge, halo = np.ones(1000), np.empty(1000)
    right, left = (rank + 1) % size, (rank - 1) % size
    if planted.VARIANT == "listener":
        threading.Thread(target=world.recv, kwargs={"source": right, "tag": 9}, daemon=True).start()
    _stop = world.Irecv(np.empty(1), right, 8) if planted.VARIANT == "preposted" else None
    for step in planted.steps():
        planted.load_batch(step)
        if planted.strikes(step, "receive"):
            world.recv(source=right, tag=5)
        if planted.VARIANT == "halo":
            world.Sendrecv(edge, right, 1, halo, left, 2 if planted.strikes(step, "tag") else 1)
        for comm in (columns, rows) if planted.strikes(step, "order") else (rows, columns):
            comm.Allreduce(MPI.IN_PLACE, edge, MPI.MAX)


def manage() -> None:
    """After the first tasks, either there are no more or one worker has a long one."""
    for step in planted.steps():
        if rank > 0:
            time.sleep(world.recv(source=0))
            world.send(step, 0)
        elif step < 3:
            for worker in range(1, size):
                world.send(0, worker)
                world.recv()
        elif planted.VARIANT == "idle":
            time.sleep(600)
        else:
            world.send(600, 1)
            world.recv()


manage() if planted.VARIANT in ("idle", "task") else solve()
