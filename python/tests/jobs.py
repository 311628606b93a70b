"""Starts jobs for the tests, under each launcher, with all their traffic on loopback."""

from __future__ import annotations

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from shutil import which

import pytest

RANKS = Path(__file__).parent / "ranks"
EXAMPLES = Path(__file__).parents[2] / "examples"
PROGRAM = [sys.executable, "-m", "byway"]
REAL_GPU = os.environ.get("TESTBED_GPU") == "real"
# The stand-in's GPUs are the same in every test, so no verdict on them may be kept.
NO_CACHE = {"XDG_CACHE_HOME": os.devnull}

# Only a hang lasts this long.
DEADLINE = 1800 if os.environ.get("TESTBED_FULL") else 450 if REAL_GPU else 180

# A shell's background job ignores Ctrl-C, and its children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

Environment = Mapping[str, str]


# Goes first in a script. It hides a rank's SIGKILL from the launcher, which would end the rest.
OUTLIVED = """
import os, sys
# Each line is then one write, which another rank's cannot split.
sys.stdout.reconfigure(write_through=False, line_buffering=True)
if os.fork():
    os._exit(0 if (code := os.waitstatus_to_exitcode(os.wait()[1])) == -9 else code)
"""


def missing(what: str) -> None:
    """Skips a test, which CI and a full run do not accept."""
    if os.environ.get("CI") or os.environ.get("TESTBED_FULL"):
        pytest.fail(f"this test needs {what}")
    pytest.skip(f"it needs {what}")


def _installed(path: str) -> Path:
    found = Path(os.environ.get("TESTBED_LAUNCHERS", "/nonexistent"), path)
    if not found.exists():
        missing(f"{path} under TESTBED_LAUNCHERS, from scripts/install-launchers")
    return found


def client(path: str) -> Path:
    found = Path(os.environ.get("TESTBED_CLIENTS", "/nonexistent"), path)
    if not found.exists():
        missing(f"{path} under TESTBED_CLIENTS, from scripts/install-clients")
    return found


def launcher(name: str, ranks: int) -> tuple[list[str], dict[str, str]]:
    """The command, and the variables with which mpi4py finds that launcher's MPI."""
    if name == "byway":
        return [*PROGRAM, "run", "-n", str(ranks)], {}
    if name == "mpich":
        command = [str(_installed("mpich5/bin/mpiexec")), "-n", str(ranks)]
        command += ["-launcher", "fork", "-localhost", "127.0.0.1"]
        library = str(_installed("mpich5/lib/libmpi.so.12"))
        return command, {"MPI4PY_LIBMPI": library, "UCX_TLS": "self,sm", "FI_PROVIDER": "shm"}
    options = ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n", str(ranks)]
    variables = {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "^tcp,openib,uct,ofi"}
    variables["OMPI_MCA_mpi_yield_when_idle"] = "1"
    # A machine with a card has its own Open MPI, and an mpi4py that was built for it.
    if REAL_GPU and (own := which("mpirun")):
        return [own, *options], {**variables, "OMPI_MCA_oob_tcp_if_include": "lo"}
    variables["MPI4PY_LIBMPI"] = str(_installed("openmpi5/lib/libmpi.so.40"))
    return [str(_installed("openmpi5/bin/mpirun")), *options], variables


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    def check(self) -> Outcome:
        assert self.status == 0, f"status {self.status}\n{self.out}\n{self.err}"
        return self


def run(command: Sequence[str], env: Environment | None = None, cwd: Path | None = None) -> Outcome:
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("BYWAY_")}
    process = subprocess.Popen(
        command,
        env={**inherited, "BYWAY_INTERFACES": "lo", "OMP_NUM_THREADS": "1", **(env or {})},
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    try:
        out, err = process.communicate(timeout=float(os.environ.get("TESTBED_TIMEOUT", DEADLINE)))
    except BaseException as error:
        # mpirun ends its ranks only if it is asked nicely.
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(5)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        raise AssertionError("the job did not end:\n" + "\n".join(process.communicate())) from error
    return Outcome(process.returncode, out, err)


def job(
    arguments: Sequence[str], ranks: int = 2, under: str = "byway", env: Environment | None = None
) -> Outcome:
    """Runs Python with these arguments as every rank."""
    command, variables = launcher(under, ranks)
    return run([*command, sys.executable, *arguments], {**variables, **(env or {})})


def script(
    code: str, ranks: int = 2, under: str = "byway", env: Environment | None = None
) -> Outcome:
    return job(["-u", "-c", textwrap.dedent(code)], ranks, under, env)


def suite(
    files: Sequence[str],
    ranks: int,
    under: str | Sequence[str] = "byway",
    env: Environment | None = None,
) -> int:
    """Runs files of `ranks/` under pytest in every rank. Returns how many tests each passed.

    `under` is a launcher's name, or a command that starts the ranks.
    """
    arguments = ["-m", "pytest", "-qx", "--tb=short", "--color=no", "-p", "no:cacheprovider"]
    arguments += [str(RANKS / file) for file in files]
    command, variables = launcher(under, ranks) if isinstance(under, str) else (under, {})
    variables = {**variables, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", **(env or {})}
    outcome = run([*command, sys.executable, *arguments], variables).check()
    counts = re.findall(r"(\d+) passed", outcome.out)
    assert len(counts) == ranks and len(set(counts)) == 1, outcome.out
    assert "skipped" not in outcome.out, outcome.out
    return int(counts[0])


def pytorchs_own(name: str, *arguments: str) -> dict[str, list[str]]:
    """Runs a file of `pytorchs/`, and returns names by outcome. No test may fail on byway."""
    outcome = run([sys.executable, str(RANKS.with_name("pytorchs") / f"{name}.py"), *arguments])
    results = json.loads(outcome.check().out.splitlines()[-1])
    is_peer = any(it.startswith("--backend") for it in arguments)
    assert is_peer or not results["failed"], outcome.err
    return results
