"""Reduction operations."""

from __future__ import annotations

import operator
from typing import Any, Callable

from .. import _native
from .._native import Reduction
from ._errors import ERR_OP, failure, leave_out
from ._types import Datatype

Function = Callable[..., Any]
Combiner = Callable[[bytes, bytes], bytes]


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

    def _combiner(self, datatype: Datatype, code: str) -> Combiner:
        """For a buffer with this type code."""
        is_typed = code == datatype._code
        if not is_typed or not (combiner := _native.Combiner.of(self._name, datatype._parts)):
            what = datatype.name if is_typed else "items that are no numbers"
            raise failure(ERR_OP, f"{self._name} does not apply to {what} in this call")
        return combiner


class _Created(Op):
    def __call__(self, x: Any, y: Any) -> Any:
        return self._function(x, y, None)

    def _combiner(self, datatype: Datatype, code: str) -> Combiner:
        def combine(left: bytes, right: bytes) -> bytes:
            result = bytearray(right)
            self._function(memoryview(bytearray(left)), memoryview(result), datatype)
            return bytes(result)

        return combine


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
