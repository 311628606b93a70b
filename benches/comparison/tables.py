"""What is compared."""

from __future__ import annotations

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
    sizes: tuple[int, ...]
    peers: tuple[Contender, ...]
    byway: Byway = field(default_factory=Byway)
    path: str | None = None
    """The path that byway must report, where the table is about one."""
    ranks: int = 2
    cpus: int = 2

    @property
    def work(self) -> Work:
        return Work(self.arguments, self.sizes, self.ranks)

    @property
    def needs_gpu(self) -> bool:
        return "gpu" in self.arguments


_HOST = ("ping-pong", "--memory", "host")
_GPU = ("ping-pong", "--memory", "gpu")
_SMALL = (8, 64, 512, 4 * K, 16 * K, 64 * K)
_LARGE = (M, 64 * M)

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
        (8, 512, 4 * K, 64 * K, M, 64 * M),
        TCP,
        Byway("tcp"),
        "tcp",
    ),
    Table(
        "gpu-malloc",
        "GPU ping-pong, `cudaMalloc` memory, µs one way",
        _GPU,
        (8, 64 * K, M, 64 * M, 256 * M),
        CUDA,
    ),
    Table(
        "gpu-pool",
        "GPU ping-pong, pool memory that cannot be exported, µs one way",
        (*_GPU, "--allocator", "pool"),
        (256 * M,),
        CUDA,
    ),
    Table(
        "gpu-staged",
        "GPU ping-pong by `staged` against the bus, µs one way",
        _GPU,
        (256 * M,),
        (Pcie(),),
        Byway("^cuda-ipc"),
        "staged",
    ),
)


def _all_reduce(ranks: int, cpus: int) -> Table:
    title = f"Host all-reduce, {ranks} ranks on {cpus} CPUs, µs"
    name, peers = f"all-reduce-{ranks}", MPI_SHARED_MEMORY
    sizes = (8, 512, 4 * K, 64 * K, M, 8 * M, 64 * M)
    return Table(name, title, ("all-reduce",), sizes, peers, ranks=ranks, cpus=cpus)


def _among_eight(op: str) -> Table:
    title, sizes = f"Host {op}, 8 ranks on 8 CPUs, µs", (64 * K, M, 4 * M)
    return Table(f"eight-{op}", title, (op,), sizes, MPI_SHARED_MEMORY, ranks=8, cpus=8)


def _other(op: str) -> Table:
    sizes = (0,) if op == "barrier" else (8, 64 * K, 4 * M)
    return Table(f"other-{op}", f"Host {op}, 2 ranks, µs", (op,), sizes, MPI_SHARED_MEMORY)


_OTHERS = ("reduce", "broadcast", "all-gather", "reduce-scatter", "gather", "scatter", "all-to-all")
_HOST_COLLECTIVES = (
    _all_reduce(2, 2),
    Table(
        "all-reduce-in-place",
        "Host all-reduce in place, 2 ranks, µs",
        ("all-reduce", "--in-place"),
        (8, 64 * K, M, 64 * M),
        MPI_SHARED_MEMORY,
    ),
    _all_reduce(4, 2),
    _all_reduce(8, 8),
    _all_reduce(16, 16),
    Table(
        "crowd",
        "Host all-reduce, 80 ranks on 2 CPUs, µs",
        ("all-reduce",),
        (8,),
        MPI_SHARED_MEMORY[:1],
        ranks=80,
        cpus=2,
    ),
    *map(_among_eight, ("broadcast", "all-gather", "all-to-all")),
    Table(
        "all-reduce-tcp",
        "All-reduce over TCP on loopback, 2 ranks, µs",
        ("all-reduce",),
        (8, 4 * K, 64 * K, M, 64 * M),
        MPI_TCP,
        Byway("tcp"),
        "tcp",
    ),
    *map(_other, (*_OTHERS, "barrier")),
    Table(
        "other-fixed-root",
        "Host broadcast from one root, 2 ranks, µs",
        ("broadcast", "--fixed-root"),
        (8, 64 * K, 4 * M),
        MPI_SHARED_MEMORY,
    ),
)


def _gpu_all_reduce(
    name: str, how: str, sizes: tuple[int, ...], byway: Byway, *peers: Contender
) -> Table:
    title = f"GPU all-reduce, 2 ranks, {how}, µs"
    arguments = ("all-reduce", "--memory", "gpu")
    path = "staged" if "staged" in byway.paths else "cuda-ipc"
    name = f"gpu-all-reduce-{name}"
    return Table(name, title, arguments, sizes, peers, byway, path)


_GPU_SIZES = (M, 64 * M, 256 * M)
_GPU_COLLECTIVES = (
    _gpu_all_reduce("queued", "back to back", _GPU_SIZES, Byway(), *CUDA),
    _gpu_all_reduce(
        "kernels",
        "a kernel on each rank between calls",
        _GPU_SIZES,
        Byway(options=("--kernel-between",)),
    ),
    _gpu_all_reduce(
        "separate",
        "the algorithm for separate GPUs",
        _GPU_SIZES,
        Byway(options=("--separate-gpus",)),
    ),
    _gpu_all_reduce(
        "threads",
        "the algorithm for separate GPUs, on threads of one process",
        _GPU_SIZES,
        Byway(options=("--separate-gpus", "--threads")),
    ),
    _gpu_all_reduce("staged", "`staged` only", (64 * M,), Byway("shm,staged")),
)


def _as_nccl(op: str, ranks: int) -> Table:
    """The peer is `byway bench`, so the ratio shows what the interface costs."""
    sizes = (16, 64 * K, M, 64 * M)
    title, name = f"GPU {op} through NCCL's interface, {ranks} ranks, µs", f"nccl-{op}-{ranks}"
    arguments = (op, "--memory", "gpu")
    return Table(name, title, arguments, sizes, (Byway(),), AsNccl(), ranks=ranks, cpus=ranks)


_AS_NCCL = (
    _as_nccl("all-reduce", 2),
    _as_nccl("all-reduce", 4),
    _as_nccl("all-gather", 2),
    _as_nccl("reduce-scatter", 2),
)

TABLES = (*_MESSAGES, *_HOST_COLLECTIVES, *_GPU_COLLECTIVES, *_AS_NCCL)
