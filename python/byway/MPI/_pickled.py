"""A communicator's collectives of objects."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any, Callable

from ._ops import SUM
from ._reducing import Reducing

Combiner = Callable[[Any, Any], Any]


class Pickled(Reducing):
    def bcast(self, obj: Any = None, root: int = 0) -> Any:
        return self._group._gatherings.broadcast(obj, root, copies=True)

    def gather(self, sendobj: Any, root: int = 0) -> list[Any] | None:
        return self._group.gather_objects(sendobj, root)

    def scatter(self, sendobj: Iterable[Any] | None, root: int = 0) -> Any:
        return self._group.scatter_objects(sendobj, root)

    def allgather(self, sendobj: Any) -> list[Any]:
        return self._group.all_gather_objects(sendobj)

    def alltoall(self, sendobj: Iterable[Any] | None) -> list[Any]:
        return self._group._gatherings.all_to_all(sendobj)

    def reduce(self, sendobj: Any, op: Combiner = SUM, root: int = 0) -> Any:
        objects = self.gather(sendobj, root)
        return None if objects is None else functools.reduce(op, objects)

    def allreduce(self, sendobj: Any, op: Combiner = SUM) -> Any:
        return self._group.broadcast_object(self.reduce(sendobj, op))

    def scan(self, sendobj: Any, op: Combiner = SUM) -> Any:
        return functools.reduce(op, self.allgather(sendobj)[: self._group.rank + 1])

    def exscan(self, sendobj: Any, op: Combiner = SUM) -> Any:
        objects = self.allgather(sendobj)[: self._group.rank]
        return functools.reduce(op, objects) if objects else None
