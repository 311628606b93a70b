"""What the shim asks when a process group is reconfigured.

Two worlds of which one has given the other up never meet again, although both processes may live.
So a process whose world may have given a peer up hands out the handle of a new world. That happens
only after a timeout or an outage, which takes far longer than connecting anew. After a death the
pairs are kept.
"""

from __future__ import annotations

import os
from datetime import timedelta

import torch.distributed as dist

from .. import _native, _world
from . import _groups


def needs_renewal(world_id: int) -> bool:
    # The new world might take the port of a rank that is yet to start.
    has_ports_to_spare = not os.environ.get("BYWAY_PORTS")
    return has_ports_to_spare and _world.with_id(world_id)._raw_group.may_have_given_up


def successor(world_id: int, timeout: timedelta) -> tuple[int, int, str]:
    """A world of one, on that world's interfaces: its group for the shim, its id and its handle."""
    chosen = {it._raw_group.world_id: names for it, names in _groups.interfaces_of.items()}
    lent, world = _groups.lend_alone(timeout.total_seconds(), chosen.get(world_id))
    return lent, world._raw_group.world_id, world.handle()


def checked(handles: list[str]) -> list[str]:
    """As in Gloo, a list that cannot work is refused while the present group is still whole."""
    if fault := _native.check_handles(handles):
        raise dist.DistBackendError(f"byway: error in reconfigure: {fault}")
    return [it.strip() for it in handles]
