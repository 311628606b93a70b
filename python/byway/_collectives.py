"""A group's collectives of arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Optional

from . import _native
from ._native import Operation, Reduction, Request

Counts = Optional[Sequence[int]]


class _Reductions(dict[str, Reduction]):
    def __missing__(self, op: str) -> Reduction:
        raise ValueError(f"{op!r} is not a reduction; they are {', '.join(self)}")


_OPS = _Reductions(
    (name, getattr(Reduction, name.upper()))
    for name in ("sum", "product", "min", "max", "average", "and", "or", "xor")
)


def _ends(array: Any, out: Any) -> tuple[Any, Any]:
    """The input and the output. In place there is only an output."""
    return (None, array) if out is None or out is array else (array, out)


class Collectives(_native.Group):
    """Every rank makes the same calls in the same order. Those with an `i` return a request.

    Some arrays hold one block for each rank, back to back. The blocks are equally long, unless
    `counts` gives each one's number of items.
    """

    def barrier(self) -> None:
        """Returns when every rank has called it."""
        self._raw_group.collective(True, Operation.BARRIER, None, None)

    def broadcast(self, array: Any, root: int = 0) -> None:
        """Fills every rank's array with the root's."""
        self._raw_group.collective(True, Operation.BROADCAST, None, array, None, root)

    def all_reduce(self, array: Any, op: str = "sum", *, out: Any = None) -> None:
        """Replaces every rank's array, or else fills `out`, with the reduction of them all.

        `op` is sum, product, min, max, average, and, or or xor.
        """
        if out is None or out is array:
            array, out = None, array
        self._raw_group.collective(True, Operation.ALL_REDUCE, array, out, _OPS[op])

    def reduce(self, array: Any, root: int = 0, op: str = "sum", *, out: Any = None) -> None:
        """Like `all_reduce`, but only the root gets the result."""
        self._raw_group.collective(True, Operation.REDUCE, *_ends(array, out), _OPS[op], root)

    def all_gather(self, array: Any, out: Any, *, counts: Counts = None) -> None:
        """Each rank's array becomes its block of every `out`. With `None`, it is there already."""
        self._raw_group.collective(True, Operation.ALL_GATHER, array, out, None, 0, counts)

    def gather(self, array: Any, out: Any = None, root: int = 0, *, counts: Counts = None) -> None:
        """Like `all_gather`, but only the root needs `out`. All ranks give `counts`, or none."""
        self._raw_group.collective(True, Operation.GATHER, array, out, None, root, counts)

    def scatter(self, array: Any, out: Any, root: int = 0, *, counts: Counts = None) -> None:
        """Each rank's `out` becomes its block of the root's array. The others may give `None`."""
        self._raw_group.collective(True, Operation.SCATTER, array, out, None, root, counts)

    def reduce_scatter(
        self, array: Any, out: Any, op: str = "sum", *, counts: Counts = None
    ) -> None:
        """Each rank's `out` becomes the reduction of its block of all the arrays."""
        self._raw_group.collective(True, Operation.REDUCE_SCATTER, array, out, _OPS[op], 0, counts)

    def all_to_all(
        self, array: Any, out: Any = None, *, counts: Counts = None, out_counts: Counts = None
    ) -> None:
        """Block `j` of rank `i`'s array becomes block `i` of rank `j`'s `out`, or of its array."""
        _check_counts(counts, out_counts)
        ends = _ends(array, out)
        self._raw_group.collective(True, Operation.ALL_TO_ALL, *ends, None, 0, counts, out_counts)

    def ibarrier(self) -> Request:
        """Begins a `barrier`."""
        return self._raw_group.collective(False, Operation.BARRIER, None, None)

    def ibroadcast(self, array: Any, root: int = 0) -> Request:
        """Begins a `broadcast`."""
        return self._raw_group.collective(False, Operation.BROADCAST, None, array, None, root)

    def iall_reduce(self, array: Any, op: str = "sum", *, out: Any = None) -> Request:
        """Begins an `all_reduce`."""
        return self._raw_group.collective(False, Operation.ALL_REDUCE, *_ends(array, out), _OPS[op])

    def ireduce(self, array: Any, root: int = 0, op: str = "sum", *, out: Any = None) -> Request:
        """Begins a `reduce`."""
        return self._raw_group.collective(
            False, Operation.REDUCE, *_ends(array, out), _OPS[op], root
        )

    def iall_gather(self, array: Any, out: Any, *, counts: Counts = None) -> Request:
        """Begins an `all_gather`."""
        return self._raw_group.collective(False, Operation.ALL_GATHER, array, out, None, 0, counts)

    def igather(
        self, array: Any, out: Any = None, root: int = 0, *, counts: Counts = None
    ) -> Request:
        """Begins a `gather`."""
        return self._raw_group.collective(False, Operation.GATHER, array, out, None, root, counts)

    def iscatter(self, array: Any, out: Any, root: int = 0, *, counts: Counts = None) -> Request:
        """Begins a `scatter`."""
        return self._raw_group.collective(False, Operation.SCATTER, array, out, None, root, counts)

    def ireduce_scatter(
        self, array: Any, out: Any, op: str = "sum", *, counts: Counts = None
    ) -> Request:
        """Begins a `reduce_scatter`."""
        operation = Operation.REDUCE_SCATTER
        return self._raw_group.collective(False, operation, array, out, _OPS[op], 0, counts)

    def iall_to_all(
        self, array: Any, out: Any = None, *, counts: Counts = None, out_counts: Counts = None
    ) -> Request:
        """Begins an `all_to_all`."""
        _check_counts(counts, out_counts)
        ends = _ends(array, out)
        return self._raw_group.collective(
            False, Operation.ALL_TO_ALL, *ends, None, 0, counts, out_counts
        )


def _check_counts(counts: Counts, out_counts: Counts) -> None:
    if (counts is None) != (out_counts is None):
        raise ValueError("all_to_all takes both counts and out_counts, or neither")
