"""Times changes of membership under PyTorch's `reconfigure`, on byway and on Gloo in alternation.

python benches/python/recovery.py [--ranks 8] [--rounds 10]

In each round a rank is killed, the others form a group without it, and a new one joins. They are
told the new list at once, as by a coordinator that saw the kill. A figure ends when the last of
them has finished an all-reduce in the new group. It needs a release build of byway,
and a PyTorch that can reconfigure.
"""

from __future__ import annotations

import argparse
import multiprocessing
import statistics
import tempfile
import time
from contextlib import suppress
from datetime import timedelta
from multiprocessing.connection import Connection
from typing import Any

import byway.torch._groups
import torch
import torch.distributed as dist

# Gloo's handles differ only by the ranks that their processes start with.
MOST = 1000
# In seconds. Some of Gloo's ranks learn of a death only by it.
TIMEOUT = 2
FORK = multiprocessing.get_context("fork")


def serve(backend: str, path: str, number: int, pipe: Connection) -> None:
    """Forms each group that it is told to, or all-reduces until that fails."""
    store, limit = dist.FileStore(path, -1), timedelta(seconds=TIMEOUT)
    dist.init_process_group(
        backend, store=store, rank=number, world_size=MOST, enable_reconfigure=True, timeout=limit
    )
    pipe.send((0, dist._get_reconfigure_handle()))
    while True:
        if order := pipe.recv():
            dist._reconfigure(*order, timeout=limit).wait()
            dist.all_reduce(total := torch.ones(1024))
            assert (total == len(order[1])).all()
            pipe.send((time.monotonic(), dist._get_reconfigure_handle()))
        else:
            with suppress(RuntimeError):
                while True:
                    dist.all_reduce(torch.zeros(1024))


class Job:
    def __init__(self, backend: str, path: str, ranks: int) -> None:
        self._backend, self._path, self._uuid = backend, path, 0
        self._ranks: list[tuple[Any, Connection]] = []
        self._handles: list[str] = []
        self._numbers = iter(range(MOST))
        for _ in range(ranks):
            self._start()
        self._form()

    def _start(self) -> None:
        own, other = FORK.Pipe()
        arguments = (self._backend, self._path, next(self._numbers), other)
        process = FORK.Process(target=serve, args=arguments, daemon=True)
        process.start()
        other.close()
        self._ranks.append((process, own))
        self._handles.append(own.recv()[1])

    def _tell(self, order: object) -> None:
        for _, pipe in self._ranks:
            pipe.send(order)

    def _hear(self) -> float:
        answers = [pipe.recv() for _, pipe in self._ranks]
        self._handles = [handle for _, handle in answers]
        return float(max(at for at, _ in answers))

    def _form(self) -> float:
        self._uuid += 1
        self._tell((self._uuid, self._handles))
        return self._hear()

    def lose(self, is_busy: bool) -> float:
        """The oldest rank, in the midst of all-reduces or between them."""
        if is_busy:
            self._tell(None)
        time.sleep(0.2)
        began = time.monotonic()
        self._ranks.pop(0)[0].kill()
        del self._handles[0]
        return self._form() - began

    def admit(self) -> float:
        self._start()
        began = time.monotonic()
        return self._form() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=8)
    parser.add_argument("--rounds", type=int, default=10)
    options = parser.parse_args()
    byway.torch._groups._shim()
    with tempfile.TemporaryDirectory() as folder:
        jobs = [Job(name, f"{folder}/{name}", options.ranks) for name in ("gloo", "byway")]
        rounds = [
            [(job.lose(True), job.admit(), job.lose(False), job.admit()) for job in jobs]
            for _ in range(options.rounds)
        ]
    print("| ms: median (most) | Gloo | byway | Ratio |\n|---|---|---|---|")
    names = ["From a kill during an all-reduce", "Admitting a rank", "From a kill between two"]
    for at, name in enumerate(names):
        times = [[1e3 * it[job][at] for it in rounds] for job in (0, 1)]
        gloo, own = map(statistics.median, times)
        cells = f"{gloo:.1f} ({max(times[0]):.0f}) | {own:.1f} ({max(times[1]):.0f})"
        print(f"| {name} | {cells} | {gloo / own:.2f} |")


if __name__ == "__main__":
    main()
