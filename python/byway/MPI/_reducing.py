"""A communicator's collectives that reduce buffers.

The library does the common reductions. For the others, and for scans, every rank gathers all the
inputs, which `byway-mpi-core` or the program's function then combines.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from operator import index
from typing import Any

from .. import _native
from .._errors import InvalidBufferError
from .._native import Buffer, Operation
from ._constants import IN_PLACE
from ._errors import ERR_ROOT, failure
from ._moving import Moving, given
from ._ops import MAX, MIN, SUM, Op, checked, reduction_of
from ._requests import Request, finish
from ._types import datatype_of

_ALL_REDUCE = Operation.ALL_REDUCE


class Reducing(Moving):
    def Allreduce(self, sendbuf: Any, recvbuf: Any, op: Op = SUM) -> None:
        if op is SUM or op is MAX or op is MIN:
            source = None if sendbuf is IN_PLACE else sendbuf
            self._collective(True, _ALL_REDUCE, source, recvbuf, op._reduction)
        else:
            finish(self.Iallreduce(sendbuf, recvbuf, op))

    def Iallreduce(self, sendbuf: Any, recvbuf: Any, op: Op = SUM) -> Request:
        spec, source = _input(sendbuf, recvbuf)
        if (reduction := reduction_of(op, source.code)) is not None:
            return self._begin(None, _ALL_REDUCE, given(sendbuf), recvbuf, reduction)
        return self._fold(spec, source, op, self._group.size, _output(recvbuf, source))

    def Reduce(self, sendbuf: Any, recvbuf: Any, op: Op = SUM, root: int = 0) -> None:
        if op is SUM or op is MAX or op is MIN:
            self._collective(True, Operation.REDUCE, given(sendbuf), recvbuf, op._reduction, root)
        else:
            finish(self.Ireduce(sendbuf, recvbuf, op, root))

    def Ireduce(self, sendbuf: Any, recvbuf: Any, op: Op = SUM, root: int = 0) -> Request:
        (spec, source), size = _input(sendbuf, recvbuf), self._group.size
        if (reduction := reduction_of(op, source.code)) is not None:
            return self._begin(None, Operation.REDUCE, given(sendbuf), recvbuf, reduction, root)
        if not 0 <= root < size:
            raise failure(ERR_ROOT, f"there is no root {root}: the group has {size} ranks")
        output = _output(recvbuf, source) if self._group.rank == root else None
        return self._fold(spec, source, op, size, output)

    def Scan(self, sendbuf: Any, recvbuf: Any, op: Op = SUM) -> None:
        finish(self.Iscan(sendbuf, recvbuf, op))

    def Iscan(self, sendbuf: Any, recvbuf: Any, op: Op = SUM) -> Request:
        spec, source = _input(sendbuf, recvbuf)
        return self._fold(spec, source, op, self._group.rank + 1, _output(recvbuf, source))

    def Exscan(self, sendbuf: Any, recvbuf: Any, op: Op = SUM) -> None:
        finish(self.Iexscan(sendbuf, recvbuf, op))

    def Iexscan(self, sendbuf: Any, recvbuf: Any, op: Op = SUM) -> Request:
        (spec, source), rank = _input(sendbuf, recvbuf), self._group.rank
        return self._fold(spec, source, op, rank, _output(recvbuf, source) if rank else None)

    def Reduce_scatter_block(self, sendbuf: Any, recvbuf: Any, op: Op = SUM) -> None:
        finish(self.Ireduce_scatter_block(sendbuf, recvbuf, op))

    def Ireduce_scatter_block(self, sendbuf: Any, recvbuf: Any, op: Op = SUM) -> Request:
        size = self._group.size
        spec, source = _input(sendbuf, recvbuf, size)
        counts = [source.nbytes // source.itemsize // size] * size
        return self._reduce_scatter(spec, source, recvbuf, op, counts)

    def Reduce_scatter(
        self, sendbuf: Any, recvbuf: Any, recvcounts: Sequence[int] | None = None, op: Op = SUM
    ) -> None:
        finish(self.Ireduce_scatter(sendbuf, recvbuf, recvcounts, op))

    def Ireduce_scatter(
        self, sendbuf: Any, recvbuf: Any, recvcounts: Sequence[int] | None = None, op: Op = SUM
    ) -> Request:
        if recvcounts is None:
            own = _native.specified(recvbuf, True, 1)
            recvcounts = self._group.all_gather_objects(own.nbytes // own.itemsize)
        counts = [index(count) for count in recvcounts]
        return self._reduce_scatter(*_input(sendbuf, recvbuf), recvbuf, op, counts)

    def _reduce_scatter(
        self, spec: Any, source: Buffer, recvbuf: Any, op: Op, counts: list[int]
    ) -> Request:
        rank, size, items = self._group.rank, self._group.size, source.nbytes // source.itemsize
        if len(counts) != size or min(counts) < 0 or sum(counts) != items:
            text = f"the counts {counts} do not share {items} items among {size} ranks"
            raise InvalidBufferError(text)
        output = _native.specified(recvbuf, True, 1)
        if spec is recvbuf:
            output = output.part(0, counts[rank])
        if (reduction := reduction_of(op, source.code)) is None:
            _check_lengths(counts[rank] * source.itemsize, output)
            return self._fold(spec, source, op, size, output, sum(counts[:rank]))
        call = (reduction, 0, counts)
        if spec is not recvbuf:
            return self._begin(None, Operation.REDUCE_SCATTER, source, output, *call)
        # In place, MPI puts the result at the start of the array.
        own = source.scratch(counts[rank])
        return self._begin(lambda: output.fill(own), Operation.REDUCE_SCATTER, source, own, *call)

    def _fold(
        self, spec: Any, source: Buffer, op: Op, ranks: int, output: Buffer | None, first: int = 0
    ) -> Request:
        """Fills `output` from item `first` on of the combined inputs of the first `ranks` ranks."""
        datatype, length = datatype_of(spec, source), source.nbytes
        combiner = checked(op)._combiner(datatype, source.code)
        inputs = bytearray(length * self._group.size)

        def combine() -> None:
            if output is not None:
                starts = (rank * length + first * source.itemsize for rank in range(ranks))
                blocks = (bytes(inputs[start : start + output.nbytes]) for start in starts)
                output.fill(functools.reduce(combiner, blocks))

        return self._begin(combine, Operation.ALL_GATHER, source.read(), inputs)


def _input(sendbuf: Any, recvbuf: Any, blocks: int = 1) -> tuple[Any, Buffer]:
    spec = recvbuf if given(sendbuf) is None else sendbuf
    return spec, _native.specified(spec, False, blocks)


def _output(recvbuf: Any, source: Buffer) -> Buffer:
    output = _native.specified(recvbuf, True, 1)
    _check_lengths(source.nbytes, output)
    if output.code != source.code:
        raise InvalidBufferError(f"the input holds {source.code}, and the output {output.code}")
    return output


def _check_lengths(nbytes: int, output: Buffer) -> None:
    if output.nbytes != nbytes:
        raise InvalidBufferError(f"the result has {nbytes} bytes, and the output {output.nbytes}")
