"""Makes the backend of each process group."""

from __future__ import annotations

import functools
from typing import Any

import torch.distributed as dist

from .. import _errors, _exit, _native, _world
from .._threads import BackgroundCall
from ._bootstrap import join
from ._build import loaded


@functools.cache
def _shim() -> Any:
    return loaded("c10d")


def _close_all(failed: bool | None) -> None:
    _shim().close_all(not failed)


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
        return BackgroundCall(
            lambda: parent._subgroup(options.global_ranks_in_group, options.timeout)
        ).result()
    rank, size, timeout = options.group_rank, options.group_size, options.timeout.total_seconds()
    try:
        joined = join(options.store, rank, size, timeout, _native.Role.PROCESS_GROUP)
        try:
            group = _native.lend(joined._raw_group)
        except BaseException:
            joined.close()
            raise
    except _errors.Error as error:
        raise dist.DistBackendError(f"byway: {error}") from None
    # Later than the package's own hook, so it runs before the worlds close.
    _exit.register(_close_all)
    return shim.Backend(group, rank, size, options.timeout, joined._raw_group.world_id)
