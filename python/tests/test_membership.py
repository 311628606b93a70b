"""Ranks that come and go, in Python's interface and PyTorch's."""

from __future__ import annotations

import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import byway
import pytest
from jobs import EXAMPLES, OUTLIVED, PROGRAM, pytorchs_own, run
from test_torch_gloo import NO_GLOO

# Rank 2 dies, and rank 3 takes its place.
RECONFIGURES = """
import datetime, torch, torch.distributed as dist, pytest
own, store = int(os.environ["RANK"]), dist.FileStore("store", -1)
limit = datetime.timedelta(seconds=120)
dist.init_process_group(
    sys.argv[1], store=store, rank=own, world_size=4, enable_reconfigure=True, timeout=limit
)
store.set(str(own), dist._get_reconfigure_handle())
with pytest.raises(dist.DistBackendError, match="no ranks until reconfigure"):
    dist.barrier()

def form(uuid, processes):
    dist._reconfigure(uuid, [store.get(str(it)).decode() for it in processes]).wait()
    dist.all_gather_single(all := torch.zeros(len(processes)), torch.tensor([float(own)]))
    assert all.tolist() == processes and processes[dist.get_rank()] == own

if own < 3:
    form(1, [2, 0, 1])
    store.set(f"formed-{own}", "")
    if own == 2:
        store.wait(["formed-0", "formed-1"])
        os.kill(os.getpid(), 9)
    with pytest.raises(dist.DistBackendError, match="rank 0"):
        dist.all_reduce(torch.ones(1))
    with pytest.raises(dist.DistBackendError, match="rank 2 is gone"):
        form(2, [0, 1, 2])
    with pytest.raises(dist.DistBackendError, match="damaged.*rank 1"):
        dist._reconfigure(3, [dist._get_reconfigure_handle(), store.get("3").decode()[:80]])
form(4, [1, 3, 0])
dist.destroy_process_group()
print("done")
"""


def test_the_example_learns_through_kills(tmp_path: Path) -> None:
    command = [sys.executable, str(EXAMPLES / "survive_kills.py"), str(tmp_path), "--steps=500"]
    env = {**os.environ, "BYWAY_INTERFACES": "lo"}
    with ExitStack() as stack:

        def start() -> subprocess.Popen[str]:
            process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=env)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        def await_size(process: subprocess.Popen[str], size: int) -> None:
            assert any(line.endswith(f" of {size}\n") for line in process.stdout)

        processes = [start(), start()]
        for _ in range(2):
            await_size(processes[-1], 2)
            processes.append(start())
            await_size(processes[-1], 3)
            processes.pop(0).kill()
        ends = [it.stdout.read().partition("weights: ")[2] for it in processes]
    assert ends[0] == ends[1] and "1. 2. 3. 4. 5. 6. 7.]" in " ".join(ends[0].split())


def test_bad_lists_are_refused() -> None:
    with byway.init(rank=0, size=1, interfaces="lo") as world:
        with pytest.raises(TypeError, match="a list of handles"):
            world.form(world.handle())
        with pytest.raises(byway.Error, match="not one of byway's, as given for rank 1"):
            world.form([world.handle(), "host:1234"])
        assert world.form([f"{world.handle()}\r\n"]).size == 1


@pytest.mark.usefixtures("shim")
@pytest.mark.parametrize("backend", ["byway", "gloo"])
def test_pytorch_replaces_a_dead_rank(backend: str, tmp_path: Path) -> None:
    if not hasattr(pytest.importorskip("torch.distributed"), "_reconfigure"):
        pytest.skip("this PyTorch cannot reconfigure; test_torch_versions runs it on one that can")
    job = [*PROGRAM, "run", "--replace", "gloo", "-n4", sys.executable, "-c"]
    outcome = run([*job, OUTLIVED + RECONFIGURES, backend], NO_GLOO, tmp_path)
    assert outcome.check().out.count("done") == 3


@pytest.mark.full
@pytest.mark.usefixtures("shim")
def test_pytorchs_own_tests_of_reconfiguring() -> None:
    if not os.environ.get("TESTBED_PYTORCH_SOURCE"):
        pytest.skip("PyTorch's packages lack that file; set TESTBED_PYTORCH_SOURCE")
    assert len(pytorchs_own("fault_tolerance")["passed"]) >= 13
