"""A thread that waits for requests on behalf of asyncio, and moves receives of objects along."""

from __future__ import annotations

import contextlib
import os
import threading
from typing import Any, Callable, Protocol

from . import _native

# A thread with nothing to watch ends after this many seconds.
_IDLE = 1.0
# asyncio cannot count to the timeout that means none.
_LONGEST_TIMER = 1e9


class Watchable(Protocol):
    @property
    def _raw_group(self) -> _native.RawGroup: ...
    def _has_ended(self) -> bool: ...
    def _step(self) -> _native.Request | _native.Message: ...
    def _begin_cancel(self) -> None: ...
    def _expire(self) -> None: ...
    def wait(self, timeout: float | None = None) -> Any: ...


class _Watcher:
    def __init__(self, raw_group: _native.RawGroup) -> None:
        self.arrivals: list[tuple[Watchable, Callable[[], object]]] = []
        self.bell = _native.Bell(raw_group)
        self.idle = False
        self._world = raw_group.world_id
        self.news = threading.Condition(_lock)
        threading.Thread(target=self._run, name="byway-watch", daemon=True).start()

    def _run(self) -> None:
        watched: list[tuple[Watchable, Callable[[], object]]] = []
        while True:
            with _lock:
                self.idle = not watched
                if self.idle and not self.news.wait_for(lambda: self.arrivals, _IDLE):
                    del _watchers[self._world]
                    return
                watched += self.arrivals
                self.arrivals, self.idle = [], False
            watched = [entry for entry in watched if not _report(*entry)]
            if watched:
                self.bell.wait([request._step() for request, _ in watched], False)


def _report(request: Watchable, then: Callable[[], object]) -> bool:
    ended = request._has_ended()
    if ended:
        then()
    return ended


_lock = threading.Lock()
_watchers: dict[int, _Watcher] = {}


def _forget() -> None:
    global _lock
    _lock = threading.Lock()
    _watchers.clear()


os.register_at_fork(after_in_child=_forget)


def watch(request: Watchable, then: Callable[[], object] = lambda: None) -> None:
    """Sees a request to its end, and calls `then`, which must not raise, on another thread."""
    raw_group = request._raw_group
    with _lock:
        if (watcher := _watchers.get(raw_group.world_id)) is None:
            watcher = _watchers[raw_group.world_id] = _Watcher(raw_group)
        watcher.arrivals.append((request, then))
        if watcher.idle:
            watcher.news.notify()
            return
    watcher.bell.ring()


async def awaited(request: Watchable) -> Any:
    """What `await request` does. Cancelling the task cancels the operation."""
    import asyncio

    if not request._has_ended():
        loop, ended = asyncio.get_running_loop(), asyncio.Event()

        def wake() -> None:
            # The loop may have been closed meanwhile.
            with contextlib.suppress(RuntimeError):
                loop.call_soon_threadsafe(ended.set)

        watch(request, wake)
        timer = loop.call_later(min(request._raw_group.timeout, _LONGEST_TIMER), request._expire)
        try:
            await ended.wait()
        except asyncio.CancelledError:
            request._begin_cancel()
            raise
        finally:
            timer.cancel()
    return request.wait()
