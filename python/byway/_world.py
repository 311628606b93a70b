"""Joining a job, and leaving it."""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Sequence
from typing import Any, Callable

from . import _children, _errors, _exit, _log, _native
from ._group import Group
from ._records import Counters, Refusal, Route
from ._threads import BackgroundCall


class World(Group):
    """One rank of a job, and the group of all its ranks. `init` makes one."""

    def routes(self) -> list[Route]:
        """The routes that this rank has needed so far. It waits up to 1 s for a host proof."""
        routes = []
        for route in self._raw_group.routes():
            ranks, memory, devices, paths, links, nics, refused, degraded, line = route
            refusals = tuple(Refusal(*fields) for fields in refused)
            ways = tuple(paths), tuple(links), tuple(nics)
            routes.append(Route(ranks, memory, devices, *ways, refusals, degraded, line))
        return routes

    def counters(self) -> list[Counters]:
        """The bytes and failovers of each peer and path that has had any."""
        return [Counters(*fields) for fields in self._raw_group.counters()]

    def handle(self) -> str:
        """What other processes need to `form` a group with this one. It never changes."""
        return self._raw_group.handle()

    def form(self, handles: Sequence[str], timeout: float | None = None) -> Group:
        """Forms a group of the processes whose handles these are, in this order.

        Each of them calls it with the same list, and no other need. From then on, errors and routes
        number the ranks by their places in it. After a failure it can be called again.
        """
        if isinstance(handles, (str, set, frozenset)):
            raise TypeError(f"expected a list of handles, not a {type(handles).__name__}")
        listed = list(handles)
        return Group(BackgroundCall(lambda: self._raw_group.form(listed, timeout)).result())

    def close(self) -> None:
        """Leaves the job, once the other ranks have what was sent to them. Exiting does so too."""
        self._close(failed=None if sys.exc_info()[0] else False)

    def __enter__(self) -> World:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._close(failed=None if kind and issubclass(kind, SystemExit) else kind is not None)

    def _close(self, failed: bool | None) -> None:
        """With `None` the process may or may not be failing, so a long wait is left to its exit."""
        has_closed = True
        try:
            has_closed = self._raw_group.close(failed)
        finally:
            if has_closed:
                _process.forget(self)


class _Process:
    """The open worlds, and the thread that logs for them."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._users: list[object] = []
        self._reader: _log.Reader | None = None
        self.interrupted: tuple[object, BackgroundCall[_native.RawGroup]] | None = None

    def remember(self, user: object) -> None:
        with self._lock:
            # A world of PyTorch's closes without a word to Python.
            self._users = [it for it in self._users if not _has_closed(it)] + [user]
            self._reader = self._reader or _log.Reader()
        _exit.register(self.exit)

    def forget(self, user: object) -> None:
        with self._lock:
            self._users = [other for other in self._users if other is not user]
            if not self._users and self._reader is not None:
                self._reader.stop()
                self._reader = None

    def exit(self, failed: bool | None) -> None:
        try:
            for world in reversed(self.worlds()):
                world._close(failed)
                self.forget(world)
        finally:
            # After Ctrl-C.
            for world in self.worlds():
                world._close(failed=True)
        # Python unwinds a daemon thread that wakes during its shutdown. In the wheel, which has an
        # unwinder of its own, that crashes. So the threads that the closing woke come out first.
        limit = time.monotonic() + 1
        while _native.waiters() and time.monotonic() < limit:
            time.sleep(0.001)

    def worlds(self) -> list[World]:
        return [user for user in self._users if isinstance(user, World)]


def _has_closed(user: object) -> bool:
    return isinstance(user, World) and user._raw_group.is_closed


def with_id(world_id: int) -> World:
    return next(world for world in _process.worlds() if world._raw_group.world_id == world_id)


_process = _Process()
os.register_at_fork(after_in_child=_process.reset)


def init(
    *,
    comm: Any = None,
    rank: int | None = None,
    size: int | None = None,
    rendezvous: str | None = None,
    paths: str | None = None,
    strict: bool | None = None,
    secret: str | None = None,
    interfaces: str | None = None,
    ports: str | None = None,
    timeout: float | None = None,
    outage: float | None = None,
    encrypt: bool | None = None,
    log: str | None = None,
) -> World:
    """Joins the job that a launcher started, and returns when all ranks have arrived.

    With `comm`, an mpi4py communicator, the world has its ranks and meets through it. Each other
    option overrides the `BYWAY_*` variable of its name; `rank` and `size` override the launcher's.
    """
    if comm is not None:
        if rank is not None or size is not None or rendezvous is not None:
            raise ValueError("comm gives the rank, the size and the rendezvous; leave those out")
        if not hasattr(comm, "Allgather") or comm.Is_inter():
            raise TypeError(f"comm must be an mpi4py intracommunicator, not {comm!r}")
        rank, size = comm.Get_rank(), comm.Get_size()
    for name, number in (("rank", rank), ("size", size)):
        if number is not None and number < 0:
            raise _errors.from_kind("Setting", f"a {name} cannot be {number}", None)
    options = {
        "rank": rank,
        "size": size,
        "rendezvous": rendezvous,
        "paths": paths,
        "strict": strict,
        "secret": secret,
        "interfaces": interfaces,
        "ports": ports,
        "timeout": timeout,
        "outage": outage,
        "encrypt": encrypt,
        "log": log,
    }

    def all_gather(own: bytes) -> bytes:
        everyone = bytearray(len(own) * comm.Get_size())
        comm.Allgather(own, everyone)
        return bytes(everyone)

    return start(options, None if comm is None else all_gather, _errors.from_kind, _native.Role.OWN)


def start(
    options: dict[str, Any],
    all_gather: Callable[[bytes], bytes] | None,
    factory: Callable[[str, str, int | None], BaseException],
    role: _native.Role,
) -> World:
    """`factory` makes the world's exceptions."""
    rank, size = _native.place_in_job() or (None, None)
    rank = rank if options.get("rank") is None else options["rank"]
    if _children.is_parents_place(rank, options.get("size") or size):
        options, all_gather = {**options, "rank": 0, "size": 1}, None
    options = {**options, "log": options.get("log") or _log.default_level()}
    options = {name: value for name, value in options.items() if value is not None}
    starting = object()
    _process.remember(starting)
    try:
        if all_gather is not None:
            # On this thread, since the MPI may allow no other.
            raw_group = _native.start(options, all_gather, factory, role)
        else:
            key = (options, factory)
            raw_group = _resumably(key, lambda: _native.start(options, None, factory, role))
        world = World(raw_group)
        _children.note_place(world.rank, world.size)
        _process.remember(world)
        return world
    finally:
        _process.forget(starting)


def _resumably(key: object, call: Callable[[], _native.RawGroup]) -> _native.RawGroup:
    """A start that Ctrl-C cut short still holds its place, so the same start again takes it up."""
    earlier, _process.interrupted = _process.interrupted, None
    background = (
        earlier[1] if earlier and earlier[0] == key and not earlier[1].has_failed() else None
    )
    background = background or BackgroundCall(call)
    try:
        return background.result()
    except KeyboardInterrupt:
        _process.interrupted = (key, background)
        raise
