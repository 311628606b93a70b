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
from test_torchft import ALONE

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
dist.barrier(dist.new_group())

def form(uuid, processes):
    dist._reconfigure(uuid, [store.get(str(it)).decode() for it in processes]).wait()
    dist.all_gather_single(all := torch.zeros(len(processes)), torch.tensor([float(own)]))
    assert all.tolist() == processes and processes[dist.get_rank()] == own

if own < 3:
    handle = dist._get_reconfigure_handle()
    form(1, [2, 0, 1])
    for handles in [], [handle, handle], [handle, "x"], [store.get("3").decode()]:
        with pytest.raises(dist.DistBackendError, match="handle"):
            dist._reconfigure(2, handles)
    dist.barrier()
    store.set(f"formed-{own}", "")
    if own == 2:
        store.wait(["formed-0", "formed-1"])
        os.kill(os.getpid(), 9)
    with pytest.raises(dist.DistBackendError, match="rank 0"):
        dist.all_reduce(torch.ones(1))
    assert dist._get_reconfigure_handle() == handle
    with pytest.raises(dist.DistBackendError, match="rank 2 is gone"):
        form(2, [0, 1, 2])
    assert handle != dist._get_reconfigure_handle() == dist._get_reconfigure_handle()
    with pytest.raises(dist.DistBackendError, match="damaged.*rank 1"):
        dist._reconfigure(3, [dist._get_reconfigure_handle(), store.get("3").decode()[:80]])
form(4, [1, 3, 0])
dist.destroy_process_group()
print("done")
"""

# The group begins as any of Gloo's. Then its ranks give each other up, and later one is too late.
COMES_BACK = """
import datetime, os, subprocess, byway.torch, torch, torch.distributed as dist, pytest
own, store = int(os.environ["RANK"]), dist.FileStore("store", -1)
byway.torch.replace_gloo()
dist.init_process_group("gloo", store=store, rank=own, world_size=2)
assert dist._supports_reconfigure()

def trade(key, text=""):
    store.set(f"{key}/{own}", text)
    return [store.get(f"{key}/{it}").decode() for it in (1, 0)]

def form(uuid):
    earlier = byway.torch.world()
    dist._reconfigure(uuid, trade(uuid, dist._get_reconfigure_handle() + "\\n")).wait()
    dist.all_reduce(total := torch.ones(1))
    assert total == 2 and dist.get_rank() == 1 - own
    assert byway.torch.world() is not earlier and earlier._raw_group.is_closed

form(1)
trade("formed")
subprocess.run(["ip", "link", "set", "wire", "down"], check=True)
trade("cut")
with pytest.raises(dist.DistBackendError, match="BYWAY_OUTAGE"):
    dist.all_reduce(torch.ones(1))
trade("given up")
subprocess.run(["ip", "link", "set", "wire", "up"], check=True)
trade("mended")
form(2)
handles = trade("again", dist._get_reconfigure_handle())
with pytest.raises(dist.DistBackendError, match="timeout"):
    dist._reconfigure(10 + own, handles, timeout=datetime.timedelta(seconds=0.2))
form(3)
dist.destroy_process_group()
print("done")
"""
# Each rank has a network of its own, with one link to the other's.
TWO_HOSTS = """
up='ip link set lo up; ip address add 10.77.0.$((RANK + 1))/24 dev wire; ip link set wire up; "$@"'
RANK=1 unshare --net sh -ec "ip link add wire type veth peer name wire netns 1; $up" - "$@" &
until ip link show wire >/dev/null 2>&1; do sleep 0.05; done
export RANK=0
eval "$up"
wait $!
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


@pytest.fixture
def reconfigure(shim: Path) -> None:
    if not hasattr(pytest.importorskip("torch.distributed"), "_reconfigure"):
        pytest.skip("this PyTorch cannot reconfigure; test_torch_versions runs it on one that can")


@pytest.mark.usefixtures("reconfigure")
def test_pytorch_takes_back_a_rank_that_was_given_up(tmp_path: Path) -> None:
    hosts = [*ALONE, "--mount-proc", "sh", "-ec", TWO_HOSTS, "-"]
    env = {"BYWAY_INTERFACES": "wire", "BYWAY_PATHS": "tcp", "BYWAY_OUTAGE": "2"}
    outcome = run([*hosts, sys.executable, "-c", COMES_BACK], env, tmp_path)
    assert outcome.check().out.count("done") == 2


@pytest.mark.usefixtures("reconfigure")
@pytest.mark.parametrize("backend", ["byway", "gloo"])
def test_pytorch_replaces_a_dead_rank(backend: str, tmp_path: Path) -> None:
    job = [*PROGRAM, "run", "--replace", "gloo", "-n4", sys.executable, "-c"]
    outcome = run([*job, OUTLIVED + RECONFIGURES, backend], NO_GLOO, tmp_path)
    assert outcome.check().out.count("done") == 3


@pytest.mark.full
@pytest.mark.usefixtures("shim")
def test_pytorchs_own_tests_of_reconfiguring() -> None:
    if not os.environ.get("TESTBED_PYTORCH_SOURCE"):
        pytest.skip("PyTorch's packages lack that file; set TESTBED_PYTORCH_SOURCE")
    assert len(pytorchs_own("fault_tolerance")["passed"]) >= 13
