"""What a rank can learn of its messages and routes."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Envelope:
    """A message that waits to be received."""

    source: int
    tag: int
    nbytes: int


@dataclass(frozen=True)
class Refusal:
    """Why a path is not on a route. `cause` is an id such as `ptrace-denied`, if one is known."""

    path: str
    verdict: str
    cause: str | None
    evidence: str


@dataclass(frozen=True)
class Route:
    """The proved paths from this rank to a peer for one kind of memory, best first.

    `memory` is `host` or `gpu`, `devices` the GPUs at the two ends, `links` the peer's address on
    each `tcp` link, and `nics` this rank's port and the peer's on each RDMA connection. It is
    `degraded` if a better path has its hardware, and yet failed.
    """

    ranks: tuple[int, int]
    memory: str
    devices: tuple[str | None, str | None]
    paths: tuple[str, ...]
    links: tuple[str, ...]
    nics: tuple[tuple[str, str], ...]
    refused: tuple[Refusal, ...]
    degraded: bool
    _line: str = field(compare=False)

    def __str__(self) -> str:
        return self._line

    def __repr__(self) -> str:
        return f"<Route {self._line}>"


@dataclass(frozen=True)
class Counters:
    """The traffic with one peer on one path, since the world started."""

    peer: int
    path: str
    bytes_sent: int
    bytes_received: int
    failovers: int
    checksum_errors: int
