"""Running other programs under a deadline."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Union

Command = Sequence[Union[str, Path]]


class RunError(Exception):
    """A program could not be installed, built or run."""


def progress(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def output_of(
    command: Command, *, env: Mapping[str, str] | None = None, timeout: float = 120
) -> str:
    """Returns the command's standard output, or raises with the end of what it printed."""
    name = Path(command[0]).name
    try:
        child = subprocess.Popen(
            command,
            env={**os.environ, **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
            start_new_session=True,
        )
    except OSError as error:
        raise RunError(f"cannot start {name}: {error.strerror}") from error
    try:
        out, err = child.communicate(timeout=timeout)
    except subprocess.TimeoutExpired as error:
        raise RunError(f"{name} did not finish in {timeout:.0f} s") from error
    finally:
        with child:
            _end(child)
    if child.returncode != 0:
        said = " ".join((err or out).split())[-600:]
        raise RunError(f"{name} exited with status {child.returncode}: {said}")
    return out


def _end(child: subprocess.Popen[str]) -> None:
    """Asks first: an MPI launcher's ranks have process groups of their own, and it ends them."""
    for how in (signal.SIGTERM, signal.SIGKILL):
        if child.poll() is None:
            os.killpg(child.pid, how)
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(5)
