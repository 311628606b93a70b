"""Turns off a client's own kernels where the driver promises peer access that does not work."""

from __future__ import annotations

import json
import logging
import os
import subprocess

from . import _log, _program

# The fault, or nothing. The client's workers inherit it, and do not test again.
_VERDICT = "_BYWAY_PEER_ACCESS"


def test() -> str:
    """What is wrong with peer access among the visible GPUs, or nothing."""
    if _VERDICT not in os.environ:
        os.environ[_VERDICT] = _fault()
    return os.environ[_VERDICT]


def has_failed() -> bool:
    return bool(os.environ.get(_VERDICT))


def warn(client: str, settings: str, fault: str) -> None:
    _log.say(
        logging.WARNING,
        f"turning off {client}'s own all-reduce kernels ({settings}), which need peer access: "
        f"{fault}. `byway doctor` has the details.",
    )


def _fault() -> str:
    """The fault of the first pair of visible GPUs whose peer access is not proved, or nothing."""
    doctor = subprocess.run(
        [*_program.command(), "doctor", "--local", "--json"],
        env={**os.environ, "BYWAY_PATHS": ""},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        check=False,
    )
    report = json.loads(doctor.stdout or "{}")
    if not (pairs := report.get("pairs")):
        return f"it could not be tested, since the test ended with status {doctor.returncode}"
    for trouble in filter(None, (it["cuda"]["trouble"] for it in report["surveys"])):
        return f"it could not be tested: {trouble['evidence']}"
    for pair in (it for it in pairs if it["memory"] == "gpu"):
        if pair["error"] or (len(set(pair["devices"])) == 2 and "cuda-ipc" not in pair["paths"]):
            return "it does not work between GPUs {} and {}".format(*pair["gpus"])
    return ""
