"""Ranks that send to each other and run collectives together."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from . import _native, _objects, _pickling
from ._collectives import Collectives
from ._gatherings import Gatherings
from ._objects import ObjectRequest
from ._records import Envelope
from ._threads import BackgroundCall


class Group(Collectives):
    """Some of a world's ranks, with their own numbering and message space.

    An array is anything with the buffer protocol, DLPack or the CUDA array interface. Any number of
    threads may send and receive at once.
    """

    def __init__(self, raw_group: _native.RawGroup) -> None:
        self._gatherings = Gatherings(raw_group)

    def __repr__(self) -> str:
        return f"<byway.{type(self).__name__}: rank {self.rank} of {self.size}>"

    @property
    def world_ranks(self) -> list[int]:
        """Each rank's number in the world."""
        return self._raw_group.world_ranks()

    def probe(
        self, source: int | None = None, tag: int | None = None, *, timeout: float | None = None
    ) -> Envelope:
        """Waits for a message and describes it, without receiving it."""
        source, tag, _, sizes = self._raw_group.probe(source, tag, timeout)
        return Envelope(source, tag, sum(sizes))

    def try_probe(self, source: int | None = None, tag: int | None = None) -> Envelope | None:
        """Describes a message if one is waiting."""
        found = self._raw_group.try_probe(source, tag)
        return None if found is None else Envelope(found[0], found[1], sum(found[3]))

    def send_object(
        self, obj: object, dest: int, tag: int = 0, *, timeout: float | None = None
    ) -> _native.Status:
        """Sends anything that can be pickled. Its tensors and large arrays are not copied."""
        header, parts = _pickling.pack(obj)
        if not header:
            return self.send(parts[0], dest, tag, timeout=timeout)
        return _objects.finish(self._raw_group.isend_parts(header, parts, dest, tag), timeout)

    def recv_object(
        self, source: int | None = None, tag: int | None = None, *, timeout: float | None = None
    ) -> Any:
        """Receives an object. Its GPU arrays arrive on this thread's current GPU."""
        return _objects.receive(self._raw_group, source, tag, timeout)[0]

    def isend_object(self, obj: object, dest: int, tag: int = 0) -> _native.Request:
        """Begins a `send_object`. Leave its arrays unchanged until the request has ended."""
        return self._raw_group.isend_parts(*_pickling.pack(obj), dest, tag)

    def irecv_object(self, source: int | None = None, tag: int | None = None) -> ObjectRequest:
        """Begins a `recv_object`."""
        return ObjectRequest(self._raw_group, source, tag)

    def broadcast_object(self, obj: object = None, root: int = 0) -> Any:
        """Returns the root's object on every rank."""
        return self._gatherings.broadcast(obj, root)

    def gather_objects(self, obj: object, root: int = 0) -> list[Any] | None:
        """Returns every rank's object on the root, and `None` on the others."""
        return self._gatherings.gather(obj, root)

    def all_gather_objects(self, obj: object) -> list[Any]:
        """Returns every rank's object."""
        return self._gatherings.all_gather(obj)

    def scatter_objects(self, objects: Iterable[object] | None = None, root: int = 0) -> Any:
        """Returns this rank's entry of the root's objects."""
        return self._gatherings.scatter(objects, root)

    def split(self, color: int | None, key: int = 0) -> Group | None:
        """Makes a group of the ranks that give the same `color`, ordered by `key` and then as here.

        It is a collective. A rank without a color joins none.
        """
        if color is not None and not 0 <= color < 1 << 64:
            raise ValueError(f"a color is None, or from 0 to 2**64 - 1, not {color}")
        raw_group = self._gatherings.split(color, key)
        return None if raw_group is None else Group(raw_group)

    def duplicate(self) -> Group:
        """Makes a group of the same ranks, with a message space of its own. It is a collective."""
        group = self.split(0)
        assert group is not None
        return group

    def subgroup(self, ranks: Sequence[int]) -> Group:
        """Makes a group of these ranks, in this order. Only they call it.

        It works whatever has become of the others, so it is how the survivors of a death go on.
        """
        listed = list(ranks)
        return Group(BackgroundCall(lambda: self._raw_group.subgroup(listed)).result())

    def set_name(self, name: str) -> None:
        """Gives the name by which `byway status` calls the group. One member is enough."""
        self._raw_group.set_name(name)

    def abort(self) -> None:
        """Ends the group's operations with `CancelledError`, from now on and on every member."""
        self._raw_group.abort()
        self._gatherings.abort()
