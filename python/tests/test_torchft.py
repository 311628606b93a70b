"""torchft makes a new group between jobs whenever one of them dies or joins."""

from __future__ import annotations

import os
import shlex
from pathlib import Path

import pytest
from jobs import client, run
from test_torch_gloo import NO_GLOO

pytestmark = [pytest.mark.full, pytest.mark.usefixtures("shim")]

# torchft listens on every interface, and goes by the host's name.
ALONE = ["unshare", "--map-root-user", "--net", "--uts", "--pid", "--fork", "--kill-child"]
JOBS = """
hostname localhost
ip link set lo up
export TORCHFT_LIGHTHOUSE=http://localhost:29510
{lighthouse} --bind 127.0.0.1:29510 --min_replicas 2 --heartbeat_timeout_ms 1000 &
{job} 0 &
{job} 1 || {job} 1
wait $!
"""


def weights(folder: Path, options: list[str], env: dict[str, str]) -> list[list[float]]:
    import torch

    python, packages = str(client("training/bin/python")), client("torchft")
    program = Path(__file__).with_name("clients") / "with_torchft.py"
    job = shlex.join([python, "-m", "byway", "run", "-n1", *options, python, str(program)])
    script = JOBS.format(lighthouse=shlex.quote(f"{packages}/bin/torchft_lighthouse"), job=job)
    path = os.pathsep.join([os.environ["PYTHONPATH"], str(packages)])
    env = {**env, "PYTHONPATH": path, "TESTBED_NOTES": str(folder)}
    run([*ALONE, "--mount-proc", "sh", "-ec", script], env, folder).check()
    saved = [torch.load(folder / f"weights-{replica}.pt") for replica in (0, 1)]
    return [torch.cat([it.flatten() for it in each.values()]).tolist() for each in saved]


def test_a_replica_dies_and_rejoins_and_the_result_is_healthy_gloos(tmp_path: Path) -> None:
    for name in ("gloo", "byway"):
        (tmp_path / name).mkdir()
    (crash := tmp_path / "byway/crash").touch()
    expected = weights(tmp_path / "gloo", [], {})
    same = weights(tmp_path / "byway", ["--replace", "all"], NO_GLOO) == expected
    assert same and not crash.exists()


def test_its_own_tests_of_a_process_group() -> None:
    program = Path(__file__).with_name("clients") / "torchfts_own.py"
    command = shlex.join([str(client("training/bin/python")), str(program)])
    env = {"PYTHONPATH": os.pathsep.join([os.environ["PYTHONPATH"], str(client("torchft"))])}
    script = f"hostname localhost; ip link set lo up; {command}"
    outcome = run([*ALONE, "--mount-proc", "sh", "-ec", script], env).check()
    assert int(outcome.out.split()[-1]) >= 19
