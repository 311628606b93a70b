"""A client's own kernels are turned off where peer access fails its proof."""

from __future__ import annotations

import os
import sys

import pytest
from jobs import EXAMPLES, PROGRAM, Outcome, client, run
from test_gpu import stand_in

CORRUPTS = "gpus=2;peer-corrupt-above=4096"

SETTINGS = """
import os
from sglang.srt.server_args import ServerArgs
from vllm.config.parallel import ParallelConfig
made = [kind(size) for kind in (ServerArgs, ParallelConfig) for size in (1, 2)]
print(*(it.disable_custom_all_reduce for it in made), os.environ.get("VLLM_ALLREDUCE_USE_SYMM_MEM"))
"""

# Rank 1's host has the fault.
WORKERS = """
import os, torch.distributed as dist
from vllm.config.parallel import ParallelConfig
from vllm.distributed import parallel_state
os.environ["STANDIN_CUDA"] += ";peer-corrupt-above=4096" * int(os.environ["RANK"])
assert ParallelConfig(2).disable_custom_all_reduce == (os.environ["RANK"] == "1")
dist.init_process_group("gloo")
parallel_state.initialize_model_parallel()
assert not parallel_state.has_custom_all_reduce
assert os.environ["VLLM_ALLREDUCE_USE_SYMM_MEM"] == "0"
# A worker that joins an elastic job must wait for nobody.
parallel_state.get_world_group = object
parallel_state.initialize_model_parallel()
"""


def with_clients(driver: str) -> dict[str, str]:
    path = os.pathsep.join([str(EXAMPLES.parent / "testbed/clients"), os.environ["PYTHONPATH"]])
    return {**stand_in(driver), "PYTHONPATH": path}


def replaced(code: str, driver: str, *options: str) -> Outcome:
    command = [*PROGRAM, "run", "--replace", "all", *options, sys.executable, "-c", code]
    return run(command, with_clients(driver)).check()


@pytest.mark.parametrize(
    ("driver", "settings", "warnings"),
    [
        ("gpus=2", "False False False False None", 0),
        (CORRUPTS, "False True False True 0", 2),
    ],
)
def test_the_setting_follows_the_proof(driver: str, settings: str, warnings: int) -> None:
    outcome = replaced(SETTINGS, driver)
    assert outcome.out == settings + "\n"
    assert outcome.err.count("does not work between GPUs 0 and 1") == warnings


@pytest.mark.parametrize(
    ("driver", "first"),
    [
        ("gpus=2;abort=cuDeviceGetName", ""),
        ("gpus=2", "import os; os.environ['BYWAY_INTERFACES'] = 'absent'"),
    ],
)
def test_a_proof_that_breaks_down_counts_as_failed(driver: str, first: str) -> None:
    outcome = replaced(first + SETTINGS, driver)
    assert outcome.out == "False True False True 0\n"
    assert outcome.err.count("could not be tested") == 2


def test_sglang_on_several_hosts_is_left_and_vllms_second_kernel_is_not() -> None:
    code = """if True:
        import os
        from sglang.srt.server_args import ServerArgs
        from vllm.config.parallel import ParallelConfig
        assert not ServerArgs(2, nnodes=2).disable_custom_all_reduce
        ParallelConfig(2, disable_custom_all_reduce=True)
        assert os.environ["VLLM_ALLREDUCE_USE_SYMM_MEM"] == "0"
    """
    assert "SGLang" not in replaced(code, CORRUPTS).err


@pytest.mark.usefixtures("shim")
def test_vllms_workers_agree() -> None:
    replaced(WORKERS, "gpus=2", "-n2")


@pytest.mark.full
@pytest.mark.parametrize("driver", ["gpus=2", CORRUPTS])
def test_the_real_clients_settings(driver: str) -> None:
    code = """if True:
        from sglang.srt.server_args import ServerArgs
        from vllm.config.parallel import ParallelConfig
        (it := ServerArgs(model_path="dummy", tp_size=2)).resolve_once()
        print("SET", it.disable_custom_all_reduce, it.enforce_disable_flashinfer_allreduce_fusion)
        ParallelConfig(tensor_parallel_size=2)
    """
    path = os.pathsep.join([os.environ["PYTHONPATH"], str(client("sglang"))])
    command = [*PROGRAM, "run", "--replace", "all", str(client("vllm/bin/python")), "-c", code]
    outcome = run(command, {**stand_in(driver), "PYTHONPATH": path}).check()
    fails = driver == CORRUPTS
    assert f"SET {fails} {fails}" in outcome.out
    assert ("turning off vLLM's" in outcome.err) == fails
