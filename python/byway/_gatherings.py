"""Collectives of Python objects, made of messages in a group of their own."""

from __future__ import annotations

from array import array
from collections.abc import Iterable
from typing import Any, Callable

from . import _native, _objects, _pickling
from ._pickling import Packed

_CALLS = ["split", "broadcast", "gather", "scatter", "all-gather", "all-to-all"]


class Gatherings:
    def __init__(self, raw_group: _native.RawGroup) -> None:
        self._raw_group = raw_group
        self._rank, self._size = raw_group.rank, raw_group.size
        self._private: _native.RawGroup | None = None
        # It is the messages' tag, so that what an interrupted call left behind is never taken.
        self._calls = 0

    def split(self, color: int | None, key: int) -> _native.RawGroup | None:
        # The library's split cannot be interrupted, so the waiting for late ranks is done first.
        self._agree("split", 0, failed=False)
        return self._raw_group.split(color, key)

    def broadcast(self, obj: object, root: int, copies: bool = False) -> Any:
        """With `copies`, the root too gets a copy."""
        raw_group, own = self._begin("broadcast", root, lambda: [obj] if self._rank == root else [])
        # A binomial tree, in which a rank's parent is itself without its lowest bit.
        place = (self._rank - root) % self._size
        lowest = place & -place or 1 << self._size.bit_length()
        packed = self._receive(raw_group, (place - lowest + root) % self._size) if place else own[0]
        steps = [1 << bit for bit in reversed(range(lowest.bit_length() - 1))]
        children = [
            (place + step + root) % self._size for step in steps if place + step < self._size
        ]
        to_self = [root] if copies and not place else []
        got = self._exchange(raw_group, [(rank, packed) for rank in children + to_self], to_self)
        if place:
            return _pickling.unpack(packed)
        return _pickling.unpack(got[0]) if copies else obj

    def gather(self, obj: object, root: int) -> list[Any] | None:
        raw_group, own = self._begin("gather", root, lambda: [obj])
        got = self._exchange(raw_group, [(root, own[0])], range(self._size * (self._rank == root)))
        return [_pickling.unpack(packed) for packed in got] if self._rank == root else None

    def scatter(self, objects: Iterable[object] | None, root: int) -> Any:
        is_root = self._rank == root
        raw_group, own = self._begin(
            "scatter", root, lambda: self._listed(objects) if is_root else []
        )
        return _pickling.unpack(self._exchange(raw_group, enumerate(own), [root])[0])

    def all_gather(self, obj: object) -> list[Any]:
        raw_group, own = self._begin("all-gather", 0, lambda: [obj])
        rank, size = self._rank, self._size
        # Round a ring, so that a rank needs two connections, and nothing is pickled twice.
        got = self._exchange(raw_group, [(rank, own[0])], [rank])
        for _ in range(size - 1):
            got += self._exchange(raw_group, [((rank + 1) % size, got[-1])], [(rank - 1) % size])
        return [_pickling.unpack(got[(rank - origin) % size]) for origin in range(size)]

    def all_to_all(self, objects: Iterable[object] | None) -> list[Any]:
        raw_group, own = self._begin("all-to-all", 0, lambda: self._listed(objects))
        got = self._exchange(raw_group, enumerate(own), range(self._size))
        return [_pickling.unpack(packed) for packed in got]

    def _listed(self, objects: Iterable[object] | None) -> list[object]:
        listed = [None] * self._size if objects is None else list(objects)
        if len(listed) != self._size:
            raise ValueError(f"expected {self._size} objects, one for each rank, not {len(listed)}")
        return list(listed)

    def _begin(
        self, call: str, root: int, objects: Callable[[], list[object]]
    ) -> tuple[_native.RawGroup, list[Packed]]:
        """Pickles this rank's objects. Nothing is sent unless every rank could."""
        if not 0 <= root < self._size:
            text = f"there is no root {root}: the group has {self._size} ranks"
            raise self._raw_group.error("NoSuchRank", text, None)
        try:
            packed = [_pickling.pack(obj) for obj in objects()]
        except Exception:
            self._agree(call, root, failed=True)
            raise
        self._agree(call, root, failed=False)
        self._private = self._private or self._raw_group.split(0, 0)
        assert self._private is not None
        self._calls += 1
        return self._private, packed

    def _agree(self, call: str, root: int, failed: bool) -> None:
        """Returns when all ranks have come with the same call, or else fails on all of them."""
        own = root * len(_CALLS) + _CALLS.index(call)
        rank = self._raw_group.world_ranks()[self._rank] if failed else -1
        highest = array("i", [own, -own, rank])
        self._raw_group.collective(
            True, _native.Operation.ALL_REDUCE, None, highest, _native.Reduction.MAX
        )
        if highest[0] != -highest[1]:
            one, other = (divmod(code, len(_CALLS)) for code in (-highest[1], highest[0]))
            calls = " and ".join(f"{_CALLS[index]} (root {at})" for at, index in (one, other))
            raise self._raw_group.error(
                "Mismatch", f"the ranks disagree: they called {calls}", None
            )
        if highest[2] >= 0 and not failed:
            text = f"rank {highest[2]} could not pickle its objects for the {call}"
            raise self._raw_group.error("Aborted", text, highest[2])

    def abort(self) -> None:
        if self._private is not None:
            self._private.abort()

    def _receive(self, raw_group: _native.RawGroup, source: int) -> Packed:
        return _objects.receive_packed(raw_group, source, self._calls)

    def _exchange(
        self,
        raw_group: _native.RawGroup,
        sends: Iterable[tuple[int, Packed]],
        sources: Iterable[int],
    ) -> list[Packed]:
        requests = [raw_group.isend_parts(*packed, dest, self._calls) for dest, packed in sends]
        got = [self._receive(raw_group, source) for source in sources]
        for request in requests:
            request.wait()
        return got
