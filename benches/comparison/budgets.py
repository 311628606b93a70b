"""byway's own costs, which have no peer: start-up time, idle CPU and memory."""

from __future__ import annotations

import statistics
import time
from dataclasses import dataclass
from typing import Callable

from .install import Layout
from .process import output_of

STARTS = 11


@dataclass(frozen=True)
class Budget:
    title: str
    unit: str
    measure: Callable[[Layout], float]


def _job(layout: Layout, ranks: int, what: str) -> str:
    command = [str(layout.program), "run", "-n", str(ranks), str(layout.budgets), what]
    return output_of(command, env={"BYWAY_PATHS": ""})


def _start_up(layout: Layout) -> float:
    times = []
    for _ in range(STARTS):
        start = time.perf_counter()
        _job(layout, 2, "first-message")
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1000


def _idle(layout: Layout) -> float:
    return max(map(float, _job(layout, 2, "idle").split()))


def _memory(layout: Layout) -> float:
    return float(_job(layout, 5, "memory"))


def _pair_memory(layout: Layout) -> float:
    return float(_job(layout, 32, "all-to-all"))


BUDGETS = (
    Budget("Start two ranks, move and verify 1 MiB, and exit", "ms", _start_up),
    Budget("CPU of a connected rank that sleeps or waits", "% of a core", _idle),
    Budget("Host memory for each local peer, once its rings have been filled", "MiB", _memory),
    Budget("Host memory for a local pair, after a small all-to-all among 32", "MiB", _pair_memory),
)
