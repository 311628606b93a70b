"""What happens as the process ends: by an exit, an uncaught exception, or a worker's return."""

from __future__ import annotations

import atexit
import functools
import os
import sys
import threading
import traceback
from typing import Callable, NoReturn, Optional

from . import _native

Hook = Callable[[Optional[bool]], object]

_hooks: list[Hook] = []
os.register_at_fork(after_in_child=_hooks.clear)


def register(hook: Hook) -> None:
    """`hook` is told whether the process has failed, or `None` if only its status will say. It runs
    before those that were registered earlier, and once, unless it is registered again."""
    _intercept_shutdown()
    _intercept_quick_exit()
    if hook not in _hooks:
        _hooks.append(hook)


def _run(failed: bool | None) -> None:
    try:
        while _hooks:
            _hooks.pop()(failed)
    finally:
        # Ctrl-C has ended a wait, and the other hooks must not begin theirs.
        if _hooks:
            _run(True)


def _has_raised() -> bool:
    """Whether an uncaught exception has ended the program. `sys.last_traceback` alone does not
    tell, since pytest and embedded interpreters set it for exceptions that they caught."""
    last = getattr(sys, "last_traceback", None)
    return last is not None and last.tb_frame.f_back is None and not hasattr(sys, "ps1")


def _has_threads() -> bool:
    return any(not it.daemon and it is not threading.main_thread() for it in threading.enumerate())


@functools.cache
def _intercept_shutdown() -> None:
    """Python waits for its other threads before it runs `atexit`, and those may wait in byway. A
    forked worker runs no `atexit` at all. Both call this private function, and nothing public."""
    wait_for_threads = threading._shutdown  # type: ignore[attr-defined]

    def shutdown() -> None:
        callers = [frame for frame, _ in traceback.walk_stack(sys._getframe())]
        # A worker of `multiprocessing` has caught its function's exception, and kept a status.
        worker = next((it for it in callers if it.f_code.co_name == "_bootstrap"), None)
        try:
            if worker.f_locals.get("exitcode") if worker else _has_raised() and _has_threads():
                _run(True)
        finally:
            wait_for_threads()
        if worker and callers[callers.index(worker) + 2].f_code.co_name != "spawn_main":
            _run(False)

    threading._shutdown = shutdown  # type: ignore[attr-defined]


@functools.cache
def _intercept_quick_exit() -> None:
    """Makes `os._exit` linger first. Once the process has ended, its kernel answers a peer's
    acknowledgement with a reset, and so does not send again what a congested link has dropped."""
    exit_now = os._exit

    @functools.wraps(exit_now)
    def exit_soon(status: int) -> NoReturn:
        try:
            _native.linger()
        finally:
            exit_now(status)

    exit_soon.__module__ = "os"  # Where pickle looks for it.
    os._exit = exit_soon


# Handlers that the program registers later run sooner, and may still use their worlds.
atexit.register(lambda: _run(_has_raised() or None))
