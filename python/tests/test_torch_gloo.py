"""`--replace gloo`, `--replace all` and `byway env`. With NO_GLOO, real Gloo cannot start."""

from __future__ import annotations

import json
import os
import shlex
import sys
import textwrap
from pathlib import Path

import byway
import pytest
from jobs import EXAMPLES, PROGRAM, pytorchs_own, run, suite
from test_gpu import stand_in

pytestmark = pytest.mark.usefixtures("shim")

NO_GLOO = {"GLOO_SOCKET_IFNAME": "absent"}

# It starts its own workers, which is how `--replace all` usually meets a program.
SPAWNS = """
import sys, torch, torch.distributed as dist

def work(rank, file):
    dist.init_process_group("gloo", f"file://{file}", rank=rank, world_size=2)
    dist.all_reduce(one := torch.ones(1))
    assert one == 2

if __name__ == "__main__":
    torch.multiprocessing.spawn(work, (sys.argv[1],), 2)
"""


def test_every_way_to_get_gloo_gets_byway() -> None:
    suite(["as_gloo.py"], 3, [*PROGRAM, "run", "--replace", "gloo", "-np", "3"], NO_GLOO)


@pytest.mark.parametrize("library", ["byway", pytest.param("gloo", marks=pytest.mark.full)])
def test_barriers_and_messages_keep_gloos_rules(library: str) -> None:
    options, env = (["--replace", "gloo"], NO_GLOO) if library == "byway" else ([], {})
    assert suite(["gloo_rules.py"], 3, [*PROGRAM, "run", *options, "-n", "3"], env) == 21


@pytest.mark.full
def test_a_rank_may_use_two_gpus(tmp_path: Path) -> None:
    env = {**NO_GLOO, **stand_in("gpus=2"), "TESTBED_TORCH_CUDA": f"{tmp_path}/libc10_cuda.so"}
    build = EXAMPLES.parent / "testbed/torch-cuda/build"
    run([str(build), sys.executable, env["LD_LIBRARY_PATH"], str(tmp_path)]).check()
    launcher = [*PROGRAM, "run", "--replace", "gloo", "-n", "2"]
    assert suite(["gloo_on_two_gpus.py"], 2, launcher, env) == 7


def test_all_reaches_workers_and_is_silent_about_what_is_not_used(tmp_path: Path) -> None:
    (tmp_path / "job.py").write_text(SPAWNS)
    outcome = run(
        [*PROGRAM, "run", "--replace", "all", "job.py", f"{tmp_path}/a"], NO_GLOO, tmp_path
    )
    assert outcome.check().err == ""


def test_env_prints_settings_that_do_the_same(tmp_path: Path) -> None:
    code = "import torch.distributed as d; d.ProcessGroupGloo(d.HashStore(), 0, 1).barrier().wait()"
    python = shlex.join([sys.executable, "-c", code])
    assert "absent" in run(["sh", "-c", python], NO_GLOO).err
    odd = {**NO_GLOO, "PYTHONPATH": os.environ["PYTHONPATH"] + ":/it's $(odd)"}
    twice = f'eval "$({shlex.join(PROGRAM)} env)"; ' * 2
    shown = run(["sh", "-ec", f"{twice}{python}; env"], odd).check().out.splitlines()
    plain = run([*PROGRAM, "env", "--plain"], odd).check().out.splitlines()
    assert set(plain) <= set(shown) and any(it.endswith(":/it's $(odd)") for it in plain)
    as_json = json.loads(run([*PROGRAM, "env", "--json"], odd).check().out)["env"]
    assert as_json == dict(it.split("=", 1) for it in plain)
    assert as_json["BYWAY_REPLACE"] == "gloo,nccl,tensorpipe" and "LD_PRELOAD" in as_json
    refused = run(
        [*PROGRAM, "env", "--plain"], {"LD_PRELOAD": "", "PYTHONPATH": odd["PYTHONPATH"] + "\nA=b"}
    )
    assert (refused.status, refused.out) == (2, "") and "not plain text" in refused.err


def test_a_program_that_uses_nothing_is_told_once() -> None:
    assert run([*PROGRAM, "run", "--replace", "all", "true"]).check().err.count("never took") == 1


@pytest.mark.parametrize("backend", ["byway", "gloo"])
def test_a_group_joins_two_jobs_that_have_secrets_of_their_own(
    backend: str, tmp_path: Path
) -> None:
    (tmp_path / "job.py").write_text(
        textwrap.dedent("""
        import datetime, sys, torch, torch.distributed as dist, byway.torch
        c10d, backend, job = dist.distributed_c10d, sys.argv[1], int(sys.argv[2])
        dist.init_process_group(backend)
        # The first of the trainers, and both servers.
        if job == 1 or dist.get_rank() == 0:
            rank, store = job + dist.get_rank(), dist.FileStore("store", 3)
            side, _ = c10d._new_process_group_helper(
                3, rank, [], backend, store, group_name="side", timeout=datetime.timedelta(0, 120)
            )
            c10d._world.pg_group_ranks[side] = {it: it for it in range(3)}
            dist.broadcast(weights := torch.full((9,), 42.0 - job), 0, side)
            assert (weights == 42).all() and byway.torch.world(side).size == 3
        dist.all_reduce(one := torch.ones(1))
        assert one == 2
        """)
    )
    job = shlex.join([*PROGRAM, "run", "--replace", "gloo", "-n2", "job.py", backend])
    run(["sh", "-ec", f"{job} 0 & {job} 1; wait $!"], NO_GLOO, tmp_path).check()


@pytest.mark.parametrize("replaces", [True, pytest.param(False, marks=pytest.mark.full)])
def test_a_default_group_spans_two_launchers(replaces: bool, tmp_path: Path) -> None:
    """Where the default group is Gloo's own, a subgroup is the first to need a secret."""
    (tmp_path / "job.py").write_text(
        textwrap.dedent("""
        import os, sys, torch.distributed as dist
        os.environ.update(RANK=sys.argv[1], WORLD_SIZE="2", BYWAY_TIMEOUT="120")
        store = dist.FileStore("store", 2)
        dist.init_process_group("gloo", store=store, rank=int(sys.argv[1]), world_size=2)
        dist.barrier(dist.new_group(backend="byway"))
        dist.destroy_process_group()
        """)
    )
    options, env = (["--replace", "gloo"], NO_GLOO) if replaces else ([], {})
    job = shlex.join([*PROGRAM, "run", *options, "-n1", "job.py"])
    run(["sh", "-ec", f"{job} 0 & {job} 1; wait $!"], env, tmp_path).check()


def test_a_job_gets_the_launchers_copy_of_the_package(tmp_path: Path) -> None:
    (tmp_path / "byway.py").write_text("raise ImportError('this is another version')")
    (tmp_path / "job.py").write_text("import byway; print(byway.__file__)")
    outcome = run([*PROGRAM, "run", "--replace", "gloo", str(tmp_path / "job.py")]).check()
    assert Path(outcome.out.strip()).samefile(byway.__file__)


@pytest.mark.full
def test_pytorchs_own_tests_of_gloo() -> None:
    if not os.environ.get("TESTBED_PYTORCH_SOURCE"):
        pytest.skip("PyTorch's packages lack test_c10d_gloo.py; set TESTBED_PYTORCH_SOURCE")
    assert len(pytorchs_own("gloo")["passed"]) >= 50
