"""The world, which the import starts, and the functions that belong to no communicator."""

from __future__ import annotations

import os
import threading
import time

from .. import _native, _world
from ._comm import predefined
from ._constants import SUBVERSION, THREAD_MULTIPLE, VERSION
from ._errors import from_kind

# As in MPI, a program that no launcher started is a world of one.
_HAS_RANK = _native.launched() or os.environ.get("RANK") or os.environ.get("WORLD_SIZE")
_PLACE = {} if _HAS_RANK else {"rank": 0, "size": 1}
_WORLD = _world.start(_PLACE, None, from_kind, _native.Role.MPI)
_MAIN_THREAD = threading.get_ident()
_finalized = False

COMM_WORLD = predefined(_WORLD, "MPI_COMM_WORLD")
COMM_SELF = predefined(_WORLD.subgroup([_WORLD.rank]), "MPI_COMM_SELF")
COMM_NULL = predefined(None, "MPI_COMM_NULL")
INFO_NULL = None

Wtime = time.perf_counter


def Wtick() -> float:
    return time.get_clock_info("perf_counter").resolution


def Get_processor_name() -> str:
    return os.uname().nodename


def Get_version() -> tuple[int, int]:
    return VERSION, SUBVERSION


def get_vendor() -> tuple[str, tuple[int, ...]]:
    return "byway", tuple(int(part) for part in _native.VERSION.split("."))


def Get_library_version() -> str:
    return f"byway {_native.VERSION}"


def Init() -> None:
    """The import has done it."""


def Init_thread(required: int = THREAD_MULTIPLE) -> int:
    """The import has done it."""
    return THREAD_MULTIPLE


def Query_thread() -> int:
    return THREAD_MULTIPLE


def Is_thread_main() -> bool:
    return threading.get_ident() == _MAIN_THREAD


def Is_initialized() -> bool:
    return True


def Is_finalized() -> bool:
    return _finalized


def Finalize() -> None:
    """Leaves the job, once the other ranks have what was sent to them. An exit does so too."""
    global _finalized
    _finalized = True
    _WORLD.close()
