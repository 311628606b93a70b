"""The hardware that a run is on."""

from __future__ import annotations

import os
import platform
import re
from pathlib import Path

from .process import RunError, output_of


def _read(path: str) -> str:
    try:
        return Path(path).read_text().strip()
    except OSError:
        return ""


def cpus() -> tuple[int, ...]:
    """The allowed CPUs, with no core's second thread before another core's first."""
    cores: dict[str, list[int]] = {}
    for cpu in sorted(os.sched_getaffinity(0)):
        core = _read(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        cores.setdefault(core or str(cpu), []).append(cpu)
    numbered = (pair for threads in cores.values() for pair in enumerate(threads))
    return tuple(cpu for _, cpu in sorted(numbered))


def gpus() -> list[str]:
    try:
        listed = output_of(
            ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
        )
    except RunError:
        return []
    return [line.replace(", ", ", driver ") for line in listed.splitlines()]


def describe() -> str:
    model = re.search(r"^model name\s*: (.*)", _read("/proc/cpuinfo"), re.MULTILINE)
    huge = re.search(r"\[(\w+)\]", _read("/sys/kernel/mm/transparent_hugepage/enabled"))
    return (
        f"{model[1] if model else platform.machine()}, {os.cpu_count()} CPUs, "
        f"Linux {platform.release()}, transparent huge pages: {huge[1] if huge else 'none'}"
    )
