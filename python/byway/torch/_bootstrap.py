"""Starts a world over any of PyTorch's stores.

A store may hold the keys of an earlier start: torchrun's lasts through restarts, and a program may
use one twice. So rank 0 opens a new epoch, and the others follow the newest until an answer repeats
the random bytes that they sent. Only `set`, `get` and `add` are used, which every store has, and
nothing blocks in the store, so Ctrl-C works.
"""

from __future__ import annotations

import functools
import logging
import os
import time
from typing import Any, Callable

import torch.distributed as dist

from .. import _children, _errors, _log, _native, _world

_NONCE = 16
_ONLY_SOME = ". Check that every rank runs under `byway run --replace`, or has its settings"


def join(
    store: Any,
    rank: int,
    size: int,
    timeout: float,
    role: _native.Role,
    interfaces: str | None = None,
    secret: str | None = None,
) -> _world.World:
    if _children.is_parents_place(rank, size):
        raise dist.DistBackendError(
            f"byway: a child of rank {rank} is importing the program again, and would take that "
            'rank. Start the job under `if __name__ == "__main__":`'
        )
    timeout = _native.group_timeout(timeout)
    settings = {"rank": rank, "size": size, "timeout": timeout, "secret": secret}
    settings["interfaces"] = _interfaces(interfaces)
    bootstrap = _Bootstrap(store, rank, size, timeout)
    try:
        return _world.start(settings, bootstrap.all_gather, _errors.from_kind, role)
    except _errors.Error as error:
        # The store's own error, or Ctrl-C.
        raise error.__cause__ or error from None


def start_alone(timeout: float, interfaces: str | None) -> _world.World:
    """A world of one, which meets others by their handles."""
    settings: dict[str, Any] = {"rank": 0, "size": 1, "timeout": _native.group_timeout(timeout)}
    settings["interfaces"] = _interfaces(interfaces)
    return _world.start(settings, None, _errors.from_kind, _native.Role.PROCESS_GROUP)


def _interfaces(asked: str | None = None) -> str | None:
    """What the program or the variables of PyTorch's transports ask for, unless byway's is set."""
    if os.environ.get("BYWAY_INTERFACES"):
        return None
    if asked:
        return asked
    # NCCL's has byway's syntax, and the others hold whole names.
    for name, prefix in (("NCCL", ""), ("TP", "="), ("GLOO", "=")):
        if value := os.environ.get(f"{name}_SOCKET_IFNAME"):
            if (fault := _native.check_interfaces(prefix + value)) is None:
                return prefix + value
            _warn_once(f"ignoring {name}_SOCKET_IFNAME={value!r}: {fault}")
    return None


@functools.cache
def _warn_once(line: str) -> None:
    _log.say(logging.WARNING, line)


class _Bootstrap:
    def __init__(self, store: Any, rank: int, size: int, timeout: float) -> None:
        self._store = dist.PrefixStore("byway", store)
        self._rank, self._size, self._timeout = rank, size, timeout
        self._deadline = _native.running_time() + timeout
        self._epoch = 0
        self._round = 0

    def all_gather(self, own: bytes) -> bytes:
        entry = os.urandom(_NONCE) + own
        table = self._lead(entry) if self._rank == 0 else self._follow(entry)
        self._round += 1
        starts = range(0, len(table), len(entry))
        return b"".join(table[at + _NONCE : at + len(entry)] for at in starts)

    def _key(self, name: object) -> str:
        return f"{self._epoch}/{self._round}/{name}"

    def _post(self, name: object, value: bytes) -> None:
        self._store.set(self._key(name), value)
        self._store.add(self._key(f"{name}/posted"), 1)

    def _is_posted(self, name: object) -> bool:
        return bool(self._store.add(self._key(f"{name}/posted"), 0))

    def _read(self, name: object) -> bytes | None:
        return bytes(self._store.get(self._key(name))) if self._is_posted(name) else None

    def _lead(self, entry: bytes) -> bytes:
        if self._round == 0:
            self._epoch = self._store.add("epoch", 1)
        entries = [entry]
        while len(entries) < self._size:
            entries.append(self._wait(lambda: self._read(len(entries))))
        self._post("table", table := b"".join(entries))
        return table

    def _follow(self, entry: bytes) -> bytes:
        posted_in = 0

        def answer() -> bytes | None:
            nonlocal posted_in
            if self._round == 0:
                self._epoch = self._store.add("epoch", 0)
            if posted_in != self._epoch:
                posted_in = self._epoch
                self._post(self._rank, entry)
            table = self._read("table")
            return table if table and entry[:_NONCE] in table else None

        return self._wait(answer)

    def _wait(self, found: Callable[[], bytes | None]) -> bytes:
        began = _native.running_time()
        while (value := found()) is None:
            if (now := _native.running_time()) > self._deadline:
                raise dist.DistBackendError(
                    f"byway: {self._absentees()} did not join within {self._timeout:g} s"
                    + (_ONLY_SOME if os.environ.get("BYWAY_REPLACE") else "")
                )
            time.sleep(min(0.001 + (now - began) / 10, 0.25))
        return value

    def _absentees(self) -> str:
        is_open = self._rank == 0 or (self._epoch and not self._is_posted("table"))
        absent = [rank for rank in range(1, self._size) if is_open and not self._is_posted(rank)]
        names = ", ".join(map(str, absent[:16])) + (" and more" if len(absent) > 16 else "")
        return f"ranks {names}" if len(absent) > 1 else f"rank {names or 0}"
