"""This process's part in a job."""

from __future__ import annotations

import itertools
import time
from array import array

from .. import _errors, _native, _pickling, _workers
from .._world import World
from ._calls import Call, Future, WorkerInfo
from ._server import Server


class Worker:
    def __init__(self, world: World, name: str, timeout: float, threads: int) -> None:
        names = _workers.introduce(world, name)[0]
        self.world, self._timeout = world, timeout
        self.answers = world.duplicate()._raw_group
        self.server = Server(world._raw_group, self.answers, threads)
        # By their numbers. A future is kept here until it is known to be done.
        self.unanswered: dict[int, Future | None] = {}
        self._sweep_at = 0
        self._numbers = itertools.count()
        infos = [WorkerInfo(*it) for it in zip(names, itertools.count())]
        self._infos: dict[object, WorkerInfo] = {key: it for it in infos for key in (it, *it)}
        self._infos[None] = infos[world.rank]

    def find(self, key: object) -> WorkerInfo:
        if (info := self._infos.get(key)) is None:
            raise _errors.from_kind("NoSuchRank", f"there is no worker {key!r}", None)
        return info

    def call(self, to: object, request: object, timeout: float) -> Call:
        info, (header, parts) = self.find(to), _pickling.pack(request)
        number = next(self._numbers)
        sent = self.world._raw_group.isend_parts(header, parts, info.id, number)
        self.unanswered[number] = None
        return Call(self, info, number, sent, self._timeout if timeout < 0 else timeout)

    def keep(self, number: int, future: Future) -> None:
        if len(self.unanswered) > self._sweep_at:
            self._sweep()
        self.unanswered[number] = future

    def _sweep(self) -> None:
        for number, future in list(self.unanswered.items()):
            if future is not None and future.done():
                self.unanswered.pop(number, None)
        self._sweep_at = 2 * len(self.unanswered)

    def _is_idle(self) -> bool:
        self._sweep()
        return not self.unanswered and self.server.is_idle()

    def await_quiet(self, timeout: float) -> None:
        """All is quiet once every worker has been idle twice, and has made no call in between."""
        deadline, last = _native.running_time() + timeout, None
        for turn in itertools.count():
            while not self._is_idle():
                if timeout and _native.running_time() > deadline:
                    text = f"calls are still under way after {timeout:g} s"
                    raise _errors.from_kind("Timeout", text, None)
                time.sleep(0.002)
            # Reading the count takes a number too.
            total = array("q", [next(self._numbers) - turn])
            left = max(deadline - _native.running_time(), 0) if timeout else None
            self.world.iall_reduce(total).wait(left)
            if total == last:
                return
            last = total
