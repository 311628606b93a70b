"""A communicator's collectives that move buffers."""

from __future__ import annotations

from typing import Any, Callable

from .._native import Operation
from ._constants import IN_PLACE
from ._messages import Messages
from ._requests import ChainedRequest, Request, finish
from ._vectors import Blocks


def given(buf: Any) -> Any:
    """The native calls take `None` for `IN_PLACE`, as mpi4py does too."""
    return None if buf is IN_PLACE else buf


class Moving(Messages):
    def _begin(self, then: Callable[[], object] | None, *call: Any) -> Request:
        operation = self._collective(False, *call)
        return Request(operation) if then is None else ChainedRequest(operation, then)

    def Barrier(self) -> None:
        self._collective(True, Operation.BARRIER, None, None)

    barrier = Barrier

    def Ibarrier(self) -> Request:
        return self._begin(None, Operation.BARRIER, None, None)

    def Bcast(self, buf: Any, root: int = 0) -> None:
        self._collective(True, Operation.BROADCAST, None, buf, None, root)

    def Ibcast(self, buf: Any, root: int = 0) -> Request:
        return self._begin(None, Operation.BROADCAST, None, buf, None, root)

    def Gather(self, sendbuf: Any, recvbuf: Any, root: int = 0) -> None:
        self._collective(True, Operation.GATHER, given(sendbuf), recvbuf, None, root)

    def Igather(self, sendbuf: Any, recvbuf: Any, root: int = 0) -> Request:
        return self._begin(None, Operation.GATHER, given(sendbuf), recvbuf, None, root)

    def Scatter(self, sendbuf: Any, recvbuf: Any, root: int = 0) -> None:
        self._collective(True, Operation.SCATTER, *_scattered(sendbuf, recvbuf), None, root)

    def Iscatter(self, sendbuf: Any, recvbuf: Any, root: int = 0) -> Request:
        return self._begin(None, Operation.SCATTER, *_scattered(sendbuf, recvbuf), None, root)

    def Allgather(self, sendbuf: Any, recvbuf: Any) -> None:
        self._collective(True, Operation.ALL_GATHER, given(sendbuf), recvbuf)

    def Iallgather(self, sendbuf: Any, recvbuf: Any) -> Request:
        return self._begin(None, Operation.ALL_GATHER, given(sendbuf), recvbuf)

    def Alltoall(self, sendbuf: Any, recvbuf: Any) -> None:
        self._collective(True, Operation.ALL_TO_ALL, given(sendbuf), recvbuf)

    def Ialltoall(self, sendbuf: Any, recvbuf: Any) -> Request:
        return self._begin(None, Operation.ALL_TO_ALL, given(sendbuf), recvbuf)

    def Gatherv(self, sendbuf: Any, recvbuf: Any, root: int = 0) -> None:
        finish(self.Igatherv(sendbuf, recvbuf, root))

    def Igatherv(self, sendbuf: Any, recvbuf: Any, root: int = 0) -> Request:
        if self._group.rank != root:
            return self._begin(None, Operation.GATHER, sendbuf, None, None, root, [])
        return self._gather_blocks(Operation.GATHER, given(sendbuf), recvbuf, root)

    def Allgatherv(self, sendbuf: Any, recvbuf: Any) -> None:
        finish(self.Iallgatherv(sendbuf, recvbuf))

    def Iallgatherv(self, sendbuf: Any, recvbuf: Any) -> Request:
        return self._gather_blocks(Operation.ALL_GATHER, given(sendbuf), recvbuf, 0)

    def _gather_blocks(
        self, operation: Operation, sendbuf: Any, recvbuf: Any, root: int
    ) -> Request:
        blocks = Blocks(recvbuf, self._group.size, writable=True)
        output = blocks.pack() if sendbuf is None else blocks.packed
        return self._begin(blocks.unpack, operation, sendbuf, output, None, root, blocks.counts)

    def Scatterv(self, sendbuf: Any, recvbuf: Any, root: int = 0) -> None:
        finish(self.Iscatterv(sendbuf, recvbuf, root))

    def Iscatterv(self, sendbuf: Any, recvbuf: Any, root: int = 0) -> Request:
        if self._group.rank != root:
            return self._begin(None, Operation.SCATTER, None, recvbuf, None, root, [])
        blocks = Blocks(sendbuf, self._group.size, writable=False)
        ends = _scattered(blocks.pack(), recvbuf)
        return self._begin(None, Operation.SCATTER, *ends, None, root, blocks.counts)

    def Alltoallv(self, sendbuf: Any, recvbuf: Any) -> None:
        finish(self.Ialltoallv(sendbuf, recvbuf))

    def Ialltoallv(self, sendbuf: Any, recvbuf: Any) -> Request:
        incoming = outgoing = Blocks(recvbuf, self._group.size, writable=True)
        if given(sendbuf) is None:
            ends: tuple[object, object] = (None, incoming.pack())
        else:
            outgoing = Blocks(sendbuf, self._group.size, writable=False)
            ends = (outgoing.pack(), incoming.packed)
        counts = (outgoing.counts, incoming.counts)
        return self._begin(incoming.unpack, Operation.ALL_TO_ALL, *ends, None, 0, *counts)


def _scattered(sendbuf: Any, recvbuf: Any) -> tuple[Any, Any]:
    """The input and the output. In a scatter it is the output that may be `IN_PLACE`."""
    return (None, sendbuf) if given(recvbuf) is None else (sendbuf, recvbuf)
