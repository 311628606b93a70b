"""The examples for the five failures in examples/README.md, each with its fault present."""

from __future__ import annotations

import os
import re
import sys
from pathlib import Path

import pytest
from jobs import EXAMPLES, NO_CACHE, PROGRAM, REAL_GPU, Outcome, job, launcher, missing, run
from test_nccl import REPLACED
from test_torch_rpc import REPLACING, as_another_user

TELLING = {"BYWAY_LOG": "info"}

# Every GPU has lost the file, and the module that TensorPipe looks for is there.
NO_APERTURE = """
gpu=/sys/bus/pci/devices/00ff:a0:00.0
mount -t tmpfs tmpfs /sys/bus && mount -t tmpfs tmpfs /sys/module
mkdir -p $gpu /sys/module/nvidia_peermem && touch $gpu/resource $gpu/resource0
exec "$@"
"""


@pytest.fixture(scope="module")
def programs(tmp_path_factory: pytest.TempPathFactory) -> Path:
    # scripts/test-gpu packs them ready made.
    folder = EXAMPLES.parent / "report-programs"
    if not folder.exists():
        if "TESTBED_BUILT" not in os.environ:
            missing("cargo's output in TESTBED_BUILT, as scripts/test-python sets it")
        folder = tmp_path_factory.mktemp("reports")
        build = EXAMPLES.parent / "testbed/reports/build"
        run([str(build), os.environ["TESTBED_BUILT"], str(folder)]).check()
    return folder


def stand_in(programs: Path, machine: str) -> dict[str, str]:
    return {"LD_LIBRARY_PATH": str(programs / "standin"), "STANDIN_CUDA": machine, **NO_CACHE}


def show(title: str, outcome: Outcome) -> str:
    """Prints the program's words, and byway's about rank 0. Gives all of byway's."""
    said = sorted(set(re.findall(r"byway: .*", outcome.check().out + outcome.err)))
    own = [line for line in outcome.out.splitlines() if "byway: " not in line]
    shown = [line for line in said if not re.match(r"byway: rank [1-9]", line)]
    print(f"\n\n{title}", *own, *shown, sep="\n  ")
    return "\n".join(said)


@pytest.mark.usefixtures("agent")
def test_1_rpc_under_mpirun_on_a_gpu_without_an_aperture_file(
    programs: Path, tmp_path: Path
) -> None:
    mpirun, env = launcher("openmpi", 2)
    command = [*as_another_user(), *mpirun, *REPLACING, sys.executable]
    if not REAL_GPU:
        command[:0] = ["unshare", "--map-root-user", "--mount", "sh", "-ec", NO_APERTURE, "sh"]
        env.update(stand_in(programs, "name=NVIDIA H100 PCIe"))
    example = [str(EXAMPLES / "torch_rpc.py"), str(tmp_path / "place")]
    outcome = run([*command, *example], {**env, **TELLING})
    said = show("1. PyTorch's RPC under mpirun, where sysfs has no resource1 for the GPU", outcome)
    assert "worker 1 was told 1" in outcome.out and "0 numbers came" in outcome.out
    assert "rank 0 to rank 1, host memory: shm" in said and " are moving " not in said


@pytest.mark.usefixtures("agent")
def test_2_rpc_restarts_on_a_card_that_refuses_queues(programs: Path, tmp_path: Path) -> None:
    if not (programs / "omnipath/libibverbs.so.1").exists():
        missing("infiniband/verbs.h, from scripts/install-rdma-tools")
    env = {"LD_LIBRARY_PATH": str(programs / "omnipath"), "TP_SOCKET_IFNAME": "lo"}
    example = [sys.executable, str(EXAMPLES / "torch_rpc_restarts.py")]
    (folder := tmp_path / "stock").mkdir()
    stock = run([*PROGRAM, "run", "-n2", *example, str(folder)], env)
    assert stock.status != 0 and re.search(r"common/ibv\.h.*Invalid argument", stock.err), stock.err
    (log := tmp_path / "log").write_text(stock.err)
    assert "verbs-feature-missing" in run([*PROGRAM, "explain", str(log)]).out

    # Ranks that share memory would never try the card.
    env.update(TELLING, BYWAY_PATHS="^shm,cma")
    outcome = run([*REPLACING, "-n2", *example, str(tmp_path)], env)
    said = show("2. PyTorch's RPC, started three times, where a verbs call gives EINVAL", outcome)
    assert re.findall(r"added up (\d+)", outcome.out) == ["0", "1048576", "2097152"]
    assert re.search(r"by `tcp`, not `rdma`: .*ibv_create_qp.*\[verbs-feature-missing\]", said)


def test_3_nccl_on_four_gpus_of_which_two_pairs_have_peer_access(
    programs: Path, tmp_path: Path
) -> None:
    env = {**stand_in(programs, "gpus=4;peers=0-2,1-3"), "NCCL_DEBUG": "INFO"}
    outcome = run([*REPLACED, "-n4", str(programs / "nccl_gradients"), str(tmp_path / "id")], env)
    said = show("3. NCCL on four GPUs, of which only 0-2 and 1-3 have peer access", outcome)
    assert outcome.out.count(": 0 of 1048576 values are wrong") == 4
    routes = dict(re.findall(r"rank 0 to rank (\d), GPU memory \(.*?\): ([\w-]+)", said))
    assert routes == {"1": "staged", "2": "cuda-ipc", "3": "staged"} and "[p2p-refused]" in said


def test_4_nvshmem_between_hosts_without_gpudirect(programs: Path) -> None:
    launcher("openmpi", 2)
    if os.geteuid():
        missing("root")
    env = {**TELLING, "BYWAY_INTERFACES": "", "NVSHMEM_SYMMETRIC_SIZE": "8M"}
    env.update({} if REAL_GPU else stand_in(programs, "gpus=1"))
    outcome = run([str(programs / "apart"), "2", str(programs / "nvshmem_ring")], env)
    said = show("4. A put from a kernel, between two hosts that only TCP joins", outcome)
    assert outcome.out.count("which is right; the next PE's heap is not mapped here") == 2
    assert "rank 0 to rank 1, host memory: tcp" in said and "heap is in pinned host memory" in said


@pytest.mark.usefixtures("tidy")
def test_5_mpi_with_arrays_that_cannot_be_exported(programs: Path) -> None:
    env = {**TELLING, **({} if REAL_GPU else stand_in(programs, "gpus=2"))}
    outcome = job([str(EXAMPLES / "mpi_gpu_pool.py")], 2, "openmpi", env)
    said = show("5. GPU arrays from Python, for half of which cuIpcGetMemHandle fails", outcome)
    assert "20 arrays crossed, 0 wrong" in outcome.out and " are moving " not in said
    assert re.search(r"rank 0 to rank 1, GPU memory \(.*?\): cuda-ipc", said)
