"""What is compared, and the targets."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from .contenders import (
    CUDA,
    MPI_SHARED_MEMORY,
    MPI_TCP,
    SHARED_MEMORY,
    TCP,
    AsNccl,
    Byway,
    Contender,
    Pcie,
    Work,
)

K = 1 << 10
M = 1 << 20


@dataclass(frozen=True)
class Table:
    name: str
    title: str
    arguments: tuple[str, ...]
    targets: Mapping[int, float]
    """For each size, the least that the fastest peer's time over byway's may be."""
    peers: tuple[Contender, ...]
    byway: Byway = field(default_factory=Byway)
    path: str | None = None
    """The path that byway must report, where the table is about one."""
    ranks: int = 2
    cpus: int = 2
    absolute: bool = False
    """The targets are instead the most microseconds that byway may take, or infinite for none."""

    @property
    def work(self) -> Work:
        return Work(self.arguments, tuple(self.targets), self.ranks)

    @property
    def needs_gpu(self) -> bool:
        return "gpu" in self.arguments


_HOST = ("ping-pong", "--memory", "host")
_GPU = ("ping-pong", "--memory", "gpu")
_SMALL = dict.fromkeys((8, 64, 512, 4 * K, 16 * K, 64 * K), 1.0)
_LARGE = dict.fromkeys((M, 64 * M), 1.5)

_MESSAGES = (
    Table("host-ping-pong", "Host ping-pong, µs one way", _HOST, _SMALL, SHARED_MEMORY),
    Table(
        "host-stream",
        "Host stream, µs per message",
        ("stream", "--memory", "host"),
        _SMALL,
        SHARED_MEMORY,
    ),
    Table("host-large", "Host ping-pong, ordinary pages, µs one way", _HOST, _LARGE, SHARED_MEMORY),
    Table(
        "host-huge",
        "Host ping-pong, huge pages, µs one way",
        (*_HOST, "--huge-pages"),
        _LARGE,
        SHARED_MEMORY,
    ),
    Table(
        "tcp",
        "TCP ping-pong on loopback, µs one way",
        _HOST,
        dict.fromkeys((8, 512, 4 * K, 64 * K, M, 64 * M), 1.0),
        TCP,
        Byway("tcp"),
        "tcp",
    ),
    Table(
        "gpu-malloc",
        "GPU ping-pong, `cudaMalloc` memory, µs one way",
        _GPU,
        {8: 5.0, 64 * K: 5.0, M: 5.0, 64 * M: 2.5, 256 * M: 1.5},
        CUDA,
    ),
    Table(
        "gpu-pool",
        "GPU ping-pong, pool memory that cannot be exported, µs one way",
        (*_GPU, "--allocator", "pool"),
        {256 * M: 1.0},
        CUDA,
    ),
    Table(
        "gpu-staged",
        "GPU ping-pong by `staged` against the bus, µs one way",
        _GPU,
        {256 * M: 0.8},
        (Pcie(),),
        Byway("^cuda-ipc"),
        "staged",
    ),
)

_ALL_REDUCE = {
    **dict.fromkeys((8, 512, 4 * K), 1.0),
    **dict.fromkeys((64 * K, M, 8 * M, 64 * M), 1.3),
}
_AMONG_MANY = {512: 1.3, 4 * K: 1.3, 64 * K: 1.8, M: 1.8, 8 * M: 1.8}


def _all_reduce(ranks: int, cpus: int) -> Table:
    title = f"Host all-reduce, {ranks} ranks on {cpus} CPUs, µs"
    name, peers = f"all-reduce-{ranks}", MPI_SHARED_MEMORY
    targets = _ALL_REDUCE if ranks < 8 else _ALL_REDUCE | _AMONG_MANY
    return Table(name, title, ("all-reduce",), targets, peers, ranks=ranks, cpus=cpus)


def _among_eight(op: str) -> Table:
    title, targets = f"Host {op}, 8 ranks on 8 CPUs, µs", dict.fromkeys((64 * K, M, 4 * M), 1.1)
    return Table(f"eight-{op}", title, (op,), targets, MPI_SHARED_MEMORY, ranks=8, cpus=8)


def _other(op: str) -> Table:
    targets = dict.fromkeys((0,) if op == "barrier" else (8, 64 * K, 4 * M), 1.0)
    return Table(f"other-{op}", f"Host {op}, 2 ranks, µs", (op,), targets, MPI_SHARED_MEMORY)


_OTHERS = ("reduce", "broadcast", "all-gather", "reduce-scatter", "gather", "scatter", "all-to-all")
_HOST_COLLECTIVES = (
    _all_reduce(2, 2),
    Table(
        "all-reduce-in-place",
        "Host all-reduce in place, 2 ranks, µs",
        ("all-reduce", "--in-place"),
        {size: _ALL_REDUCE[size] for size in (8, 64 * K, M, 64 * M)},
        MPI_SHARED_MEMORY,
    ),
    _all_reduce(4, 2),
    _all_reduce(8, 8),
    _all_reduce(16, 16),
    Table(
        "crowd",
        "Host all-reduce, 80 ranks on 2 CPUs, µs",
        ("all-reduce",),
        {8: 1.0},
        MPI_SHARED_MEMORY[:1],
        ranks=80,
        cpus=2,
    ),
    *map(_among_eight, ("broadcast", "all-gather", "all-to-all")),
    Table(
        "all-reduce-tcp",
        "All-reduce over TCP on loopback, 2 ranks, µs",
        ("all-reduce",),
        dict.fromkeys((8, 4 * K, 64 * K, M, 64 * M), 1.0),
        MPI_TCP,
        Byway("tcp"),
        "tcp",
    ),
    *map(_other, (*_OTHERS, "barrier")),
    Table(
        "other-fixed-root",
        "Host broadcast from one root, 2 ranks, µs",
        ("broadcast", "--fixed-root"),
        dict.fromkeys((8, 64 * K, 4 * M), 1.0),
        MPI_SHARED_MEMORY,
    ),
)


def _gpu_all_reduce(
    name: str, how: str, limits: Mapping[int, float], byway: Byway, *peers: Contender
) -> Table:
    title = f"GPU all-reduce, 2 ranks, {how}, µs"
    arguments = ("all-reduce", "--memory", "gpu")
    path = "staged" if "staged" in byway.paths else "cuda-ipc"
    name = f"gpu-all-reduce-{name}"
    return Table(name, title, arguments, limits, peers, byway, path, absolute=True)


def _limits(*microseconds: float) -> dict[int, float]:
    return dict(zip((M, 64 * M, 256 * M), microseconds))


_GPU_COLLECTIVES = (
    _gpu_all_reduce("queued", "back to back", _limits(60, 200, 600), Byway(), *CUDA),
    _gpu_all_reduce(
        "kernels",
        "a kernel on each rank between calls",
        _limits(350, 480, 800),
        Byway(options=("--kernel-between",)),
    ),
    _gpu_all_reduce(
        "separate",
        "the algorithm for separate GPUs",
        _limits(650, 1000, 3000),
        Byway(options=("--separate-gpus",)),
    ),
    _gpu_all_reduce(
        "threads",
        "the algorithm for separate GPUs, on threads of one process",
        _limits(math.inf, math.inf, math.inf),
        Byway(options=("--separate-gpus", "--threads")),
    ),
    _gpu_all_reduce("staged", "`staged` only", {64 * M: 8000}, Byway("shm,staged")),
)


def _as_nccl(op: str, ranks: int) -> Table:
    """It may take a tenth longer than `byway bench`."""
    targets = dict.fromkeys((16, 64 * K, M, 64 * M), 1 / 1.1)
    title, name = f"GPU {op} through NCCL's interface, {ranks} ranks, µs", f"nccl-{op}-{ranks}"
    arguments = (op, "--memory", "gpu")
    return Table(name, title, arguments, targets, (Byway(),), AsNccl(), ranks=ranks, cpus=ranks)


_AS_NCCL = (
    _as_nccl("all-reduce", 2),
    _as_nccl("all-reduce", 4),
    _as_nccl("all-gather", 2),
    _as_nccl("reduce-scatter", 2),
)

TABLES = (*_MESSAGES, *_HOST_COLLECTIVES, *_GPU_COLLECTIVES, *_AS_NCCL)
