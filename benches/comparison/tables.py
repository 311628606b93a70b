"""What is compared, and the targets."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from .contenders import CUDA, SHARED_MEMORY, TCP, Byway, Contender, Pcie, Work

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

    @property
    def work(self) -> Work:
        return Work(self.arguments, tuple(self.targets))

    @property
    def needs_gpu(self) -> bool:
        return "gpu" in self.arguments


_HOST = ("ping-pong", "--memory", "host")
_GPU = ("ping-pong", "--memory", "gpu")
_SMALL = dict.fromkeys((8, 64, 512, 4 * K, 16 * K, 64 * K), 1.0)
_LARGE = dict.fromkeys((M, 64 * M), 1.5)

TABLES = (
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
