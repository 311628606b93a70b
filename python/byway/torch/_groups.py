"""Makes the backend of each process group."""

from __future__ import annotations

import atexit
import functools
import importlib.util
import logging
import os
from typing import Any

import torch.distributed as dist

from .. import _errors, _log, _native, _world
from .._threads import Errand
from ._build import built
from ._meeting import Meeting


@functools.cache
def _shim() -> Any:
    spec = importlib.util.spec_from_file_location("_byway_c10d", built())
    assert spec is not None and spec.loader is not None
    shim = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(shim)
    shim.connect(_native.table())
    # Later than the package's own handler, so it runs before the worlds close.
    atexit.register(lambda: shim.close_all(not _world.is_exiting_by_error()))
    return shim


def _backend_of(group: Any) -> Any:
    """None if byway serves none of its devices."""
    for device in group._device_types:
        backend = group._get_backend(device)
        # TORCH_DISTRIBUTED_DEBUG=DETAIL wraps it.
        backend = getattr(backend, "wrapped_pg", backend)
        if hasattr(backend, "_world_id"):
            return backend
    return None


def world(group: Any = None) -> _world.World:
    """The world beneath a process group, or the default one: for its routes and counters, and for
    messages of the program's own. It closes with the last of its process groups."""
    group = group or dist.group.WORLD
    backend = None if group is None else _backend_of(group)
    if backend is None:
        raise ValueError("there is no such process group whose backend is byway")
    return _world.with_id(backend._world_id)


def create(options: Any) -> Any:
    """All groups share the default one's world, if that is byway's."""
    shim = _shim()
    parent = _backend_of(dist.group.WORLD) if dist.is_initialized() else None
    if parent is not None:
        return Errand(
            lambda: parent._subgroup(options.global_ranks_in_group, options.timeout)
        ).result()
    rank, size, timeout = options.group_rank, options.group_size, options.timeout.total_seconds()
    settings = {"rank": rank, "size": size, "timeout": timeout, "interfaces": _interfaces()}
    meeting = Meeting(options.store, rank, size, timeout)
    try:
        joined = _world.start(settings, meeting.all_gather, _errors.from_kind, patient=False)
        try:
            group = _native.lend(joined._link)
        except BaseException:
            joined.close()
            raise
    except _errors.Error as error:
        raise error.__cause__ or dist.DistBackendError(f"byway: {error}") from None
    return shim.Backend(group, rank, size, options.timeout, joined._link.world_id)


def _interfaces() -> str | None:
    """What the variables of PyTorch's own backends ask for, unless byway's is set."""
    if os.environ.get("BYWAY_INTERFACES"):
        return None
    # NCCL's has byway's syntax. Gloo's holds whole names.
    for name, prefix in (("NCCL_SOCKET_IFNAME", ""), ("GLOO_SOCKET_IFNAME", "=")):
        if value := os.environ.get(name):
            if (fault := _native.check_interfaces(prefix + value)) is None:
                return prefix + value
            _log.say(logging.WARNING, f"ignoring {name}={value!r}: {fault}")
    return None
