"""Reduction operations."""

from __future__ import annotations

import operator
import struct
from array import array
from typing import Any, Callable

from .._native import Reduction
from ._errors import ERR_OP, failure, leave_out
from ._types import Datatype

Function = Callable[..., Any]


class Op:
    """A way to combine the ranks' values. Calling it combines two objects."""

    def __init__(self, name: str, function: Function, reduction: Reduction | None = None) -> None:
        self._name = name
        self._function = function
        # `None` if the library does not have it.
        self._reduction = reduction

    def __repr__(self) -> str:
        return f"<Op {self._name}>"

    def __call__(self, x: Any, y: Any) -> Any:
        return self._function(x, y)

    @staticmethod
    def Create(function: Function, commute: bool = False) -> Op:
        """`function(inbuf, inoutbuf, datatype)` combines into `inoutbuf`, in the ranks' order."""
        return _Created(getattr(function, "__name__", "created"), function)

    def Free(self) -> None:
        """There is nothing to release."""

    free = Free

    def _check(self, datatype: Datatype, code: str) -> None:
        """Fails unless `_combine` can work on a buffer with this type code."""
        layout, is_complex = datatype._layout, code[0] == "c"
        if (
            not layout
            or code != datatype._code
            or (len(layout) > 1 and not is_complex) != (self in (MINLOC, MAXLOC))
            or (is_complex and self not in (SUM, PROD))
            or (layout in "fd" and self not in (SUM, PROD, MIN, MAX))
        ):
            what = datatype.name if code == datatype._code else "items that are no numbers"
            raise failure(ERR_OP, f"{self._name} does not apply to {what} in this call")

    def _combine(self, left: bytes, right: bytes, datatype: Datatype) -> bytes:
        """Combines two arrays in Python."""
        layout = datatype._layout
        pairs = zip(struct.iter_unpack(layout, left), struct.iter_unpack(layout, right))
        if self in (MINLOC, MAXLOC):
            return b"".join(struct.pack(layout, *self(x, y)) for x, y in pairs)
        if datatype._code[0] == "c":
            numbers = (self(complex(*x), complex(*y)) for x, y in pairs)
            return array(layout[0], [part for z in numbers for part in (z.real, z.imag)]).tobytes()
        values = [self(x, y) for (x,), (y,) in pairs]
        if layout == "?":
            return bytes(map(bool, values))
        if layout in "fd":
            return array(layout, values).tobytes()
        # Integers wrap.
        mask = (1 << 8 * datatype.size) - 1
        return array(layout.upper(), [value & mask for value in values]).tobytes()


class _Created(Op):
    def __call__(self, x: Any, y: Any) -> Any:
        return self._function(x, y, None)

    def _check(self, datatype: Datatype, code: str) -> None:
        pass

    def _combine(self, left: bytes, right: bytes, datatype: Datatype) -> bytes:
        result = bytearray(right)
        self._function(memoryview(bytearray(left)), memoryview(result), datatype)
        return bytes(result)


leave_out(
    Op,
    """Is_commutative Reduce_local f2py fromhandle fromint handle is_commutative is_predefined py2f
    toint""",
)


def _minloc(x: tuple[Any, Any], y: tuple[Any, Any]) -> tuple[Any, Any]:
    (u, i), (v, j) = x, y
    return (u, i) if u < v or (u == v and i <= j) else (v, j)


def _maxloc(x: tuple[Any, Any], y: tuple[Any, Any]) -> tuple[Any, Any]:
    (u, i), (v, j) = x, y
    return (u, i) if u > v or (u == v and i <= j) else (v, j)


SUM = Op("SUM", operator.add, Reduction.SUM)
PROD = Op("PROD", operator.mul, Reduction.PRODUCT)
MIN = Op("MIN", min, Reduction.MIN)
MAX = Op("MAX", max, Reduction.MAX)
BAND = Op("BAND", operator.and_, Reduction.AND)
BOR = Op("BOR", operator.or_, Reduction.OR)
BXOR = Op("BXOR", operator.xor, Reduction.XOR)
LAND = Op("LAND", lambda x, y: bool(x) and bool(y))
LOR = Op("LOR", lambda x, y: bool(x) or bool(y))
LXOR = Op("LXOR", lambda x, y: bool(x) != bool(y))
MINLOC = Op("MINLOC", _minloc)
MAXLOC = Op("MAXLOC", _maxloc)

_ON_BOOLEANS = {LAND: Reduction.AND, LOR: Reduction.OR, LXOR: Reduction.XOR}


def checked(op: object) -> Op:
    if not isinstance(op, Op):
        raise TypeError(f"expected an MPI.Op, not {op!r}")
    return op


def reduction_of(op: Op, code: str) -> Reduction | None:
    """The library's reduction that does `op` on items with this type code, if it has one."""
    if checked(op) is PROD and code[0] == "c":
        return None
    return op._reduction or (_ON_BOOLEANS.get(op) if code == "b1" else None)
