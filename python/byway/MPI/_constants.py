"""MPI's special values."""

from __future__ import annotations

# The native module knows these three too.
ANY_SOURCE = -1
ANY_TAG = -1
PROC_NULL = -2

UNDEFINED = -32766

IDENT, CONGRUENT, SIMILAR, UNEQUAL = range(4)
CART = 1

VERSION, SUBVERSION = 3, 1

COMM_TYPE_SHARED = 0
TAG_UB = 0

THREAD_SINGLE, THREAD_FUNNELED, THREAD_SERIALIZED, THREAD_MULTIPLE = range(4)


class _InPlace:
    def __repr__(self) -> str:
        return "IN_PLACE"


IN_PLACE = _InPlace()
