"""Moves host and GPU tensors between processes by the fastest path that really works.

import byway

with byway.init() as world:  # under `byway run -n 2`, mpirun, srun or torchrun
    if world.rank == 0:
        world.send(x, 1, tag=7)
    else:
        world.recv(x, 0, tag=7)
    world.all_reduce(x)
    print(world.routes())
"""

from . import _native, _program
from ._errors import (
    CancelledError,
    Error,
    GpuError,
    InvalidBufferError,
    InvalidRankError,
    MismatchError,
    NoPathError,
    PeerGoneError,
    StartError,
    TimeoutError,
)
from ._group import Group
from ._native import Request, Status
from ._objects import ObjectRequest
from ._records import Counters, Envelope, Refusal, Route
from ._world import World, init

__version__ = _native.VERSION

__all__ = [
    "CancelledError",
    "Counters",
    "Envelope",
    "Error",
    "GpuError",
    "Group",
    "InvalidBufferError",
    "InvalidRankError",
    "MismatchError",
    "NoPathError",
    "ObjectRequest",
    "PeerGoneError",
    "Refusal",
    "Request",
    "Route",
    "StartError",
    "Status",
    "TimeoutError",
    "World",
    "init",
]

# Tracebacks and pickles then name the classes as users do.
for _name in __all__:
    if globals()[_name].__module__ != __name__:
        globals()[_name].__module__ = __name__

_program.register()
