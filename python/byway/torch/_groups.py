"""Makes the backend of each process group."""

from __future__ import annotations

import functools
from datetime import timedelta
from typing import Any, Callable
from weakref import WeakKeyDictionary

import torch.distributed as dist
from _byway_torch import patches
from _byway_torch.gloo import NewGroup, ProcessGroupGloo, new_group

from .. import _errors, _exit, _launcher, _native, _world
from .._threads import BackgroundCall
from . import _recorder
from ._bootstrap import join, start_alone
from ._build import loaded

# What the program has asked for, if anything.
interfaces_of: WeakKeyDictionary[_world.World, str | None] = WeakKeyDictionary()


@functools.cache
def _shim() -> Any:
    shim = loaded("c10d")
    if "options" not in vars(shim.Backend):
        shim.Backend.options = property(_gloo_options)
    # Programs reach Gloo's static methods through its instances too.
    shim.Backend.create_device = staticmethod(ProcessGroupGloo.create_device)
    _recorder.install(_backend_of)
    return shim


def _gloo_options(backend: Any) -> Any:
    """Before PyTorch 2.9 only its own backends have options, and it sets some of Gloo's."""
    options = dist.ProcessGroupGloo._Options()
    options._timeout = backend._timeout
    return options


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


def replace_gloo() -> None:
    """From now on, whatever would make a Gloo group makes one of byway's."""
    patches.gloo(dist.distributed_c10d)


def create(options: Any) -> Any:
    place = options.store, options.group_rank, options.group_size
    if getattr(options, "enable_reconfigure", False):
        return reconfigurable("byway", *place[1:], options.timeout, None)[0]
    group = new_group.get() or NewGroup(options.global_ranks_in_group)
    return _backend("byway", *place, options.timeout, group, None)


def create_gloo(
    store: Any, rank: int, size: int, timeout: timedelta, interfaces: str | None, reconfigures: bool
) -> Any:
    _launcher.report_replacement("gloo")
    if reconfigures:
        return reconfigurable("gloo", rank, size, timeout, interfaces)[0]
    return _backend("gloo", store, rank, size, timeout, new_group.get(), interfaces)


def _backend(
    name: str,
    store: Any,
    rank: int,
    size: int,
    timeout: timedelta,
    group: NewGroup | None,
    interfaces: str | None,
) -> Any:
    """A subgroup shares the default group's world, if that is byway's. Any other has its own.
    `group` is None if the program is making the backend itself."""
    _shim()
    members = group.members if group else ()
    parent = _backend_of(dist.group.WORLD) if members and dist.is_initialized() else None
    if parent is not None and parent._awaits_reconfigure:
        parent = None
    if parent is None and group and group.first_backend is not None:
        parent, members = group.first_backend, range(size)
    if parent is not None:
        return BackgroundCall(lambda: parent._subgroup(list(members), timeout, name)).result()

    if dist.is_initialized():
        job_size = dist.get_world_size() if members else None
    else:
        job_size = size if group and _native.place_in_job() == (rank, size) else None
    settings = {"interfaces": interfaces, "secret": _launcher.outer_secret(job_size)}
    role = _native.Role.PROCESS_GROUP
    start = functools.partial(join, store, rank, size, timeout.total_seconds(), role, **settings)
    lent, world = _lend(start, interfaces)
    backend = _shim().Backend(lent, rank, size, timeout, world._raw_group.world_id, name)
    if group:
        group.first_backend = backend
    return backend


def reconfigurable(
    name: str, rank: int, size: int, timeout: timedelta, interfaces: str | None
) -> tuple[Any, str]:
    """A backend that has met nobody yet, and its handle."""
    lent, world = lend_alone(timeout.total_seconds(), interfaces)
    backend = _shim().Backend(lent, rank, size, timeout, world._raw_group.world_id, name)
    backend._enable_reconfigure(world.handle())
    return backend, world.handle()


def lend_alone(timeout: float, interfaces: str | None) -> tuple[int, _world.World]:
    return _lend(functools.partial(start_alone, timeout, interfaces), interfaces)


def _lend(start: Callable[[], _world.World], interfaces: str | None) -> tuple[int, _world.World]:
    """A new world, and a group of all its ranks for the shim."""
    _shim()
    try:
        world = start()
        try:
            lent = _native.lend(world._raw_group)
        except BaseException:
            world.close()
            raise
    except _errors.Error as error:
        raise dist.DistBackendError(f"byway: {error}") from None
    # Later than the package's own hook, so it runs before the worlds close.
    _exit.register(_close_all)
    interfaces_of[world] = interfaces
    return lent, world
