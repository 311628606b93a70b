"""What is compared, and under which of NCCL's settings."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum

from ..tables import K, M

RANKS = (2, 4, 8)
SIZES = (64, 16 * K, 128 * K, M, 8 * M, 64 * M)


class Access(Enum):
    PEER = "with peer access"
    NO_PEER = "without peer access"
    SHARED = "as processes that share the GPU"


@dataclass(frozen=True)
class Setting:
    """Variables of NCCL's to try."""

    env: Mapping[str, str]
    largest: float = math.inf
    """It is not tried at larger sizes."""

    def __str__(self) -> str:
        return " ".join(f"{name.removeprefix('NCCL_')}={it}" for name, it in self.env.items())


def settings(access: Access, ranks: int) -> list[Setting]:
    """Every rank's blocks must fit on the card at once. LL doubles the bytes that cross the bus."""
    if access is not Access.NO_PEER:
        return [Setting({"NCCL_MAX_CTAS": str(128 // ranks)})]
    return [
        Setting({"NCCL_MAX_CTAS": blocks, "NCCL_PROTO": protocol}, largest)
        for blocks in ("2", "4")
        for protocol, largest in (("Simple", math.inf), ("LL", M))
    ]


@dataclass(frozen=True)
class Case:
    """What one process measures."""

    arguments: tuple[str, ...]
    """Of `byway bench`."""
    sizes: tuple[int, ...]
    label: str = ""
    """Tells its rows from others of the table with the same op."""
    env: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Table:
    name: str
    subject: str
    access: Access
    cases: tuple[Case, ...]
    ranks: tuple[int, ...] = RANKS
    is_overlap: bool = False

    @property
    def title(self) -> str:
        return f"{self.subject} on one card, {self.access.value}, µs"

    @property
    def path(self) -> str | None:
        """The one that byway must report."""
        return {Access.PEER: "cuda-ipc", Access.NO_PEER: "staged"}.get(self.access)

    def narrowed(self, ranks: list[int] | None, sizes: list[int] | None) -> Table | None:
        """With only these ranks and sizes, if that leaves a row."""
        cases = (
            replace(case, sizes=tuple(it for it in case.sizes if sizes is None or it in sizes))
            for case in self.cases
        )
        left = replace(
            self,
            cases=tuple(case for case in cases if case.sizes),
            ranks=tuple(it for it in self.ranks if ranks is None or it in ranks),
        )
        return left if left.cases and left.ranks else None


_FEWER = (64, 16 * K, M, 64 * M)


def _tables(prefix: str, access: Access) -> Iterator[Table]:
    def table(name: str, subject: str, *cases: Case) -> Table:
        return Table(f"one-card-{prefix}-{name}", subject, access, cases)

    def all_reduce(*options: str, label: str = "") -> Case:
        return Case(("all-reduce", "--graph", *options), _FEWER, label)

    yield table("all-reduce", "All-reduce", Case(("all-reduce", "--graph", "--eager"), SIZES))
    yield table(
        "others",
        "The other operations",
        # A size is one rank's block, so with 8 ranks the largest of these buffers has 64 MiB.
        Case(("reduce-scatter,all-gather,all-to-all", "--graph"), (64, 16 * K, M, 8 * M)),
        Case(("broadcast,send-recv", "--graph"), _FEWER),
    )
    yield table("bf16", "All-reduce of `bf16`", all_reduce("--type", "bf16"))
    yield table("in-place", "All-reduce in place", all_reduce("--in-place"))
    yield table(
        "aligned",
        "All-reduce of misaligned buffers",
        all_reduce("--offset", "4", label="`f32` aligned to 4"),
        all_reduce("--type", "bf16", "--offset", "2", label="`bf16` aligned to 2"),
    )
    yield table("vmm", "All-reduce of VMM memory", all_reduce("--allocator", "vmm"))
    for name, queues, ranks in (("overlap", "32", RANKS), ("one-queue", "1", (2,))):
        subject = f"A matrix product beside an all-reduce, `CUDA_DEVICE_MAX_CONNECTIONS={queues}`,"
        case = Case((), (64 * M,), env={"CUDA_DEVICE_MAX_CONNECTIONS": queues})
        yield replace(table(name, subject, case), is_overlap=True, ranks=ranks)


TABLES = (
    *_tables("peer", Access.PEER),
    *_tables("no-peer", Access.NO_PEER),
    Table(
        "one-card-shared",
        "All-reduce and ring exchange",
        Access.SHARED,
        (Case(("all-reduce,send-recv",), (16 * K, 64 * M)),),
        ranks=(2, 4),
    ),
)
