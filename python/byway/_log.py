"""Takes the library's lines to the logger `byway`."""

from __future__ import annotations

import contextlib
import logging
import os
import sys
import threading

from . import _native

logger = logging.getLogger("byway")

_LEVELS = {"warn": logging.WARNING, "info": logging.INFO, "debug": logging.DEBUG}


def default_level() -> str | None:
    """The log level that the library needs for the logger to get every line that it wants."""
    if os.environ.get("BYWAY_LOG"):
        return None
    return next((name for name in ("debug", "info") if logger.isEnabledFor(_LEVELS[name])), None)


def say(level: int, line: str) -> None:
    if logger.hasHandlers():
        logger.log(level, "%s", line)
    elif level >= logger.level and not logger.disabled and sys.stderr is not None:
        # Python's last resort would not say who speaks, and would ignore BYWAY_LOG.
        sys.stderr.write(f"byway: {line}\n")


class Reader:
    """The thread that logs the lines, of which a process has at most one."""

    def __init__(self) -> None:
        _native.listen(True)
        self._thread = threading.Thread(target=self._run, name="byway-log", daemon=True)
        self._thread.start()

    def _run(self) -> None:
        while lines := _native.next_lines():
            for level, line in lines:
                # A closed stderr must not cost the handlers their later lines.
                with contextlib.suppress(OSError, ValueError):
                    say(_LEVELS[level], line)

    def stop(self) -> None:
        """Returns when every line so far has been logged. Later ones go to standard error."""
        _native.listen(False)
        if threading.current_thread() is not self._thread:
            self._thread.join()
