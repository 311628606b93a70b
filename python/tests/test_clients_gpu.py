"""Other people's frameworks give on byway what they give on NCCL and Gloo, on a real card.

The two ranks pass for two hosts with a GPU each, since NCCL refuses ranks that share one. So NCCL
goes through its sockets, and the ranks take turns on the card: the times say nothing of two GPUs.
"""

from __future__ import annotations

import os
import re
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from jobs import EXAMPLES, PROGRAM, REAL_GPU, Outcome, missing, run

pytestmark = pytest.mark.skipif(not REAL_GPU, reason="it needs a real GPU; see scripts/test-gpu")

CLIENTS = Path(__file__).with_name("clients")
SEPARATE_GPUS = [str(EXAMPLES.parent / "testbed/separate-gpus/run"), "--peers", "0-1"]

# A rank that hangs is aborted before the job's deadline, so that it prints its threads' stacks.
AS_A_HOST = """
ulimit -c 0
export NODE_RANK=$RANK NCCL_HOSTID=host-$RANK LOCAL_RANK=0 LOCAL_WORLD_SIZE=1
exec timeout --foreground --signal ABRT $((${TESTBED_TIMEOUT:-300} - 5)) "$@"
"""
SETTINGS = {
    "TESTBED_DEVICE": "cuda:0",
    "PYTHONFAULTHANDLER": "1",
    "HF_HUB_OFFLINE": "1",
    "NCCL_DEBUG": "INFO",
    "NCCL_NET": "Socket",
    "NCCL_SOCKET_IFNAME": "lo",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
}
# Tuning would choose kernels by their times, and so round differently in each run.
UNTUNED = "--xla_gpu_autotune_level=0 --xla_gpu_enable_triton_gemm=false"
SYMMETRIC = "--xla_gpu_experimental_enable_nccl_symmetric_buffers=true"


class Job:
    """One run of `clients/with_NAME.py`."""

    def __init__(self, name: str, notes: Path, env: dict[str, str], *, on_byway: bool) -> None:
        self.notes = notes
        notes.mkdir()
        # No link is cut here.
        (notes / "cut").touch()
        launcher = [*PROGRAM, "run", "--label", "-n", "2"]
        if on_byway:
            launcher = [*SEPARATE_GPUS, *launcher, "--replace", "all"]
        rank = ["sh", "-c", AS_A_HOST, "sh", sys.executable, str(CLIENTS / f"with_{name}.py")]
        env = {**SETTINGS, **env, "TESTBED_NOTES": str(notes)}
        env["NCCL_DEBUG_FILE"] = str(notes / "%p.log")
        # Gloo cannot start on an interface that is not there.
        env["GLOO_SOCKET_IFNAME"] = "absent" if on_byway else "lo"
        self.outcome: Outcome = run([*launcher, *rank], env, notes)
        self.log = "".join(it.read_text(errors="replace") for it in notes.glob("*.log"))

    def __str__(self) -> str:
        said = [self.outcome.out[-1000:], self.outcome.err[-8000:], self.log[-1500:]]
        if self.outcome.status == 0:
            said.append(f"a step takes {self.step_ms()} ms, and it gives {self.values()}")
        return "\n".join([f"---- {self.notes.name}: status {self.outcome.status}", *said])

    def values(self) -> np.ndarray:
        return np.concatenate([np.load(self.notes / f"values-{rank}.npy") for rank in (0, 1)])

    def step_ms(self) -> str:
        return (self.notes / "result").read_text().split()[1]


def compare(name: str, folder: Path, label: str, **env: str) -> Job:
    stock = Job(name, folder / "stock", env, on_byway=False)
    own = Job(name, folder / "byway", env, on_byway=True)
    if stock.outcome.status or own.outcome.status:
        pytest.fail(f"{stock}\n{own}", pytrace=False)
    difference = np.abs(own.values() - stock.values()).max()
    print(
        f"MEASURED {label}: a step takes {own.step_ms()} ms, and {stock.step_ms()} on NCCL. "
        f"The results differ by at most {difference:g}"
    )
    assert "NET/Socket" in stock.log and "in place of NCCL" not in stock.log, str(stock)
    routes = re.findall(r"GPU memory \((\S+) to (\S+)\): ([\w-]+)", own.log)
    assert routes and all(a != b and path == "cuda-ipc" for a, b, path in routes), str(own)
    assert not re.search("byway: (?!building)", own.outcome.err), str(own)
    # A sum of two has one order, but some of the clients' own kernels add in any order.
    assert difference < 1e-5
    return own


@pytest.mark.parametrize(
    ("package", "name"),
    [("transformers", "transformers"), ("accelerate", "accelerate_fsdp"), ("lightning",) * 2],
)
def test_training_on_pytorch(package: str, name: str, tmp_path: Path) -> None:
    if find_spec(package) is None:
        missing(package)
    compare(name, tmp_path, name)


@pytest.mark.parametrize("flag", ["", SYMMETRIC], ids=["plain", "symmetric"])
def test_a_sharded_jax_model(flag: str, tmp_path: Path) -> None:
    if find_spec("jax") is None:
        missing("JAX")
    env = {"TF_CPP_MIN_LOG_LEVEL": "0", "TF_CPP_VMODULE": "nccl_symmetric_memory=3"}
    label = "jax with symmetric buffers" if flag else "jax"
    own = compare("jax", tmp_path, label, XLA_FLAGS=f"{UNTUNED} {flag}", **env)
    assert not flag or "Create NCCL symmetric memory" in own.outcome.err, str(own)


def test_vllms_own_binding(tmp_path: Path) -> None:
    if not (folder := os.environ.get("TESTBED_VLLM")):
        pytest.skip("it needs TESTBED_VLLM, a folder from which vLLM's pynccl.py can be imported")
    path = [*os.environ.get("PYTHONPATH", "").split(os.pathsep), str(Path(folder).resolve())]
    compare("vllm_binding", tmp_path, "vllm", PYTHONPATH=os.pathsep.join(filter(None, path)))
