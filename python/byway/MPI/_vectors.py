"""The specifications of the `v` collectives, whose blocks may lie anywhere in their array."""

from __future__ import annotations

from itertools import accumulate
from operator import index
from typing import Any

from .. import _native
from .._errors import InvalidBufferError
from ._types import Datatype


class Blocks:
    """One block for each rank. The library wants them back to back, which `packed` is.

    That is the array itself, unless the blocks have gaps or are out of order.
    """

    def __init__(self, spec: Any, size: int, writable: bool) -> None:
        array, counts, starts, datatype = _fields(spec)
        whole = _native.specified([array, None, datatype], writable, 1)
        if counts is None:
            each, rest = divmod(whole.nbytes // whole.itemsize, size)
            counts = [each + (rank < rest) for rank in range(size)]
        self.counts = _listed("counts", counts, size, lambda count, _: count)
        dense = [0, *accumulate(self.counts)]
        if starts is None:
            starts = dense[:-1]
        starts = _listed("displacements", starts, size, lambda step, rank: step * rank)
        used = [block for block in zip(starts, dense, self.counts) if block[2]]
        shifts = {start - at for start, at, _ in used}
        self._pieces: list[tuple[_native.Buffer, _native.Buffer]] = []
        if len(shifts) <= 1:
            self.packed = whole.part(min(shifts, default=0), dense[-1])
        else:
            places = [whole.part(start, count) for start, _, count in used]
            self.packed = whole.scratch(dense[-1])
            self._pieces = list(zip(places, (self.packed.part(at, count) for _, at, count in used)))

    def pack(self) -> _native.Buffer:
        for place, piece in self._pieces:
            piece.fill(place)
        return self.packed

    def unpack(self) -> None:
        for place, piece in self._pieces:
            place.fill(piece)


def _fields(spec: Any) -> tuple[Any, Any, Any, Any]:
    """The array, the counts, the displacements and the datatype."""
    if not isinstance(spec, (list, tuple)):
        return spec, None, None, None
    if not 1 <= len(spec) <= 4:
        raise ValueError(
            "a buffer is an array, or a list of an array and up to 3 of counts, displacements and "
            f"datatype; this list has {len(spec)} entries"
        )
    array, counts, third, fourth = (*spec, None, None, None)[:4]
    if len(spec) == 4:
        return array, counts, third, fourth
    if isinstance(counts, (Datatype, str)):
        return array, None, None, counts
    if isinstance(counts, tuple) and len(counts) == 2:
        return array, counts[0], counts[1], third
    return array, counts, None, third


def _listed(what: str, given: Any, size: int, of_one: Any) -> list[int]:
    """`of_one(number, rank)` is a rank's entry where a single number is given for all."""
    try:
        entries = list(given)
    except TypeError:
        entries = [of_one(given, rank) for rank in range(size)]
    numbers = [index(entry) for entry in entries]
    if len(numbers) != size or min(numbers) < 0:
        raise InvalidBufferError(f"expected {size} {what} of 0 or more, not {numbers}")
    return numbers
