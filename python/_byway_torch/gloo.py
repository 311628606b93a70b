"""Puts byway in the place of `ProcessGroupGloo`, which every way of getting Gloo comes to."""

from __future__ import annotations

import functools
import sys
from collections.abc import Sequence
from contextvars import ContextVar
from datetime import timedelta
from typing import Any

import torch


class NewGroup:
    """A group that PyTorch is making. It has a backend for each device, and the debug wrapper's."""

    def __init__(self, members: Sequence[int]) -> None:
        # Its ranks in the default group, or none if it is no subgroup.
        self.members = members
        self.first_backend: Any = None


new_group: ContextVar[NewGroup | None] = ContextVar("new_group", default=None)

_TIMEOUT = timedelta(minutes=30)


class _Device:
    """byway finds its own links, so only the choice of an interface is kept."""

    def __init__(self, hostname: str = "", interface: str = "", lazy_init: object = None) -> None:
        if not hostname and not interface:
            raise ValueError("Specify either `hostname` or `interface` argument.")
        self.interface = interface


class _Recognising(type):
    def __instancecheck__(cls, backend: Any) -> bool:
        return hasattr(backend, "_world_id") and backend.name() == "gloo"


class ProcessGroupGloo(metaclass=_Recognising):
    """Calling it gives the shim's backend, whose class exists only once that has been loaded."""

    Device = create_device = _Device
    _Options: Any

    def __new__(
        cls,
        store: Any,
        rank: int,
        size: int,
        options: Any = _TIMEOUT,
        *,
        timeout: Any = None,
        enable_reconfigure: bool = False,
    ) -> Any:
        from byway.torch import _groups

        interfaces = [it.interface for it in getattr(options, "_devices", ())]
        timeout = getattr(options, "_timeout", options) if timeout is None else timeout
        return _groups.create_gloo(
            store,
            rank,
            size,
            timeout if isinstance(timeout, timedelta) else timedelta(seconds=timeout),
            "=" + ",".join(interfaces) if interfaces and all(interfaces) else None,
            enable_reconfigure or getattr(options, "enable_reconfigure", False),
        )

    @staticmethod
    def create_default_device(lazy_init: object = None) -> _Device:
        return _Device(hostname="any")


def install(c10d: Any) -> None:
    """Changes `torch.distributed.distributed_c10d`, which may still be being imported."""
    # A build of PyTorch may lack Gloo.
    if getattr(c10d, "ProcessGroupGloo", ProcessGroupGloo) is ProcessGroupGloo:
        return
    # The attribute hides Gloo's own, which takes only Gloo's devices.
    ProcessGroupGloo._Options = type(
        "_Options", (c10d.ProcessGroupGloo._Options,), {"_devices": ()}
    )
    modules: list[Any] = [c10d, torch._C._distributed_c10d, sys.modules["torch.distributed"]]
    for module in modules:
        module.ProcessGroupGloo = ProcessGroupGloo

    make = c10d._new_process_group_helper

    @functools.wraps(make)
    def make_with_members(
        group_size: int, group_rank: int, global_ranks_in_group: Any, *others: Any, **options: Any
    ) -> Any:
        token = new_group.set(NewGroup(global_ranks_in_group))
        try:
            return make(group_size, group_rank, global_ranks_in_group, *others, **options)
        finally:
            new_group.reset(token)

    c10d._new_process_group_helper = make_with_members
