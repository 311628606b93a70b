"""Keeps a worker of `multiprocessing` from its parent's rank while it imports the program again."""

from __future__ import annotations

import os
import sys

# The places that this process and its ancestors have had, each as rank/size.
_PLACES = "_BYWAY_PLACES"


def note_place(rank: int, size: int) -> None:
    places = os.environ.get(_PLACES, "").split()
    if size > 1 and f"{rank}/{size}" not in places:
        os.environ[_PLACES] = " ".join([*places, f"{rank}/{size}"])


def is_parents_place(rank: int | None, size: int | None) -> bool:
    process = sys.modules.get("multiprocessing.process")
    is_importing = process is not None and getattr(process.current_process(), "_inheriting", False)
    return is_importing and f"{rank}/{size}" in os.environ.get(_PLACES, "").split()
