"""Times one mpi4py program, on mpi4py or on byway.MPI. Rank 0 prints JSON.

mpirun -n 2 python benches/python/measure.py byway
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import time
from importlib import import_module
from typing import Any, Callable

import numpy as np

WINDOW = 32
BATCHES = 9

# One step, how many transfers that is, and a check of what it last received.
Work = tuple[Callable[[], object], int, Callable[[], object]]


def ping_pong(mpi: Any, size: int, specified: bool = False) -> Work:
    comm = mpi.COMM_WORLD
    peer = 1 - comm.rank
    own, got = np.full(size, comm.rank + 1, "u1"), np.zeros(size, "u1")
    out, into = ([own, size, mpi.BYTE], [got, size, mpi.BYTE]) if specified else (own, got)

    def ping() -> None:
        comm.Send(out, peer, 1)
        comm.Recv(into, peer, 1)

    def pong() -> None:
        comm.Recv(into, peer, 1)
        comm.Send(out, peer, 1)

    return pong if comm.rank else ping, 2, lambda: (got == peer + 1).all()


def stream(mpi: Any, size: int) -> Work:
    comm, window = mpi.COMM_WORLD, WINDOW if size <= 1 << 20 else 2
    arrays, done = [np.full(size, 1 - comm.rank, "u1") for _ in range(window)], bytearray(1)

    def send() -> None:
        mpi.Request.Waitall([comm.Isend(array, 1, 2) for array in arrays])
        comm.Recv(done, 1, 3)

    def receive() -> None:
        mpi.Request.Waitall([comm.Irecv(array, 0, 2) for array in arrays])
        comm.Send(done, 0, 3)

    return receive if comm.rank else send, window, lambda: all(it.all() for it in arrays)


def all_reduce(mpi: Any, size: int) -> Work:
    comm = mpi.COMM_WORLD
    own, total = np.full(size // 4, comm.rank + 1, "f4"), np.zeros(size // 4, "f4")
    return lambda: comm.Allreduce(own, total), 1, lambda: (total == 3).all()


def objects(mpi: Any, size: int) -> Work:
    comm = mpi.COMM_WORLD
    peer, own = 1 - comm.rank, {"step": 1, "array": np.full(size, comm.rank + 1, "u1")}
    got: list[Any] = [None]

    def ping() -> None:
        comm.send(own, peer, 4)
        got[0] = comm.recv(None, peer, 4)

    def pong() -> None:
        got[0] = comm.recv(None, peer, 4)
        comm.send(own, peer, 4)

    return pong if comm.rank else ping, 2, lambda: (got[0]["array"] == peer + 1).all()


WORKS: dict[str, Callable[[Any, int], Work]] = {
    "Send and Recv": ping_pong,
    "Send and Recv of [array, count, datatype]": lambda mpi, size: ping_pong(mpi, size, True),
    "Isend, Irecv and Waitall": stream,
    "Allreduce": all_reduce,
    "send and recv of a dict with an array": objects,
}


def measure(mpi: Any, work: Work, seconds: float) -> float:
    """The median of the batches, in microseconds for one transfer."""
    comm, (step, transfers, verify) = mpi.COMM_WORLD, work

    def batch(steps: int) -> float:
        comm.Barrier()
        began = time.perf_counter()
        for _ in range(steps):
            step()
        return float(comm.allreduce(time.perf_counter() - began, op=mpi.MAX))

    batch(1)
    steps = 1
    while batch(steps) < seconds / BATCHES / 2:
        steps *= 2
    median = statistics.median(batch(steps) for _ in range(BATCHES if steps > 1 else 3))
    if not verify():
        raise SystemExit("the data arrived wrong")
    return median / steps / transfers * 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description="Times two ranks.")
    parser.add_argument("module", choices=["mpi4py", "byway"])
    parser.add_argument("--sizes", default="8,4096,65536,1048576,67108864", help="in bytes")
    parser.add_argument("--seconds", type=float, default=0.08, help="for each row")
    options = parser.parse_args()
    mpi = import_module(f"{options.module}.MPI")
    cpus = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, [cpus[mpi.COMM_WORLD.rank % len(cpus)]])
    rows = [
        (name, size, measure(mpi, work(mpi, size), options.seconds))
        for name, work in WORKS.items()
        for size in map(int, options.sizes.split(","))
    ]
    if mpi.COMM_WORLD.rank == 0:
        print(json.dumps(rows))


if __name__ == "__main__":
    main()
