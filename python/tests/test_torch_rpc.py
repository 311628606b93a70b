"""What only the PyTorch agent has: the replacement of TensorPipe, and PyTorch's own tests."""

from __future__ import annotations

import os
import sys
from pathlib import Path

import pytest
from jobs import EXAMPLES, PROGRAM, launcher, pytorchs_own, run
from test_rpc import on

pytestmark = pytest.mark.usefixtures("agent")

REPLACING = [*PROGRAM, "run", "--replace", "tensorpipe"]
UNEDITED = """
import os, sys, torch.distributed as dist
from torch.distributed import rpc
rpc.init_rpc(f"w{os.environ['RANK']}", rank=int(os.environ["RANK"]), world_size=2)
print(type(rpc.api._get_current_rpc_agent()).__name__, rpc.rpc_sync(0, abs, (-1,)))
rpc.shutdown()
"""


def as_another_user() -> list[str]:
    """Root becomes a namespace's user 1000, who has no capabilities but can read the checkout."""
    return [] if os.geteuid() else ["unshare", "--user", "--map-user=1000", "--map-group=1000"]


def example_twice(folder: Path) -> str:
    mpirun, variables = launcher("openmpi", 2)
    example = [sys.executable, str(EXAMPLES / "torch_rpc.py"), str(folder / "place")]
    # With this, neither TensorPipe nor Gloo could start.
    variables.update(TP_SOCKET_IFNAME="none0", GLOO_SOCKET_IFNAME="none0")
    variables.update(BYWAY_INTERFACES="", BYWAY_PATHS="^tcp", NCCL_SOCKET_IFNAME="")
    for command in ([*mpirun, *REPLACING], [*REPLACING, *mpirun]):
        outcome = run([*as_another_user(), *command, *example], variables).check()
        assert "worker 1 was told 1" in outcome.out and "0 numbers came" in outcome.out
        assert outcome.err.count("byway:") == outcome.err.count("_SOCKET_IFNAME='none0'") == 4
    return outcome.out


def test_the_example_under_mpirun_twice_with_one_file(tmp_path: Path) -> None:
    assert "on cpu" in example_twice(tmp_path)


@pytest.mark.full
def test_the_replacement_under_torchrun_and_alone_and_not_otherwise(tmp_path: Path) -> None:
    (main := tmp_path / "main.py").write_text(UNEDITED)
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    torchrun += ["--nproc-per-node=2", "--no-python"]
    for command, agent in [
        ([sys.executable, *torchrun, *REPLACING], "Agent"),
        ([*REPLACING, "-n2"], "Agent"),
        ([*PROGRAM, "run"], "TensorPipeAgent"),
    ]:
        outcome = run([*command, sys.executable, "-u", str(main)], {"TP_SOCKET_IFNAME": "lo"})
        assert outcome.check().out.count(agent) == 2 and "never took effect" not in outcome.err
        assert ("TensorPipe" in outcome.out) == (agent != "Agent")


def test_a_replacement_that_is_not_used_warns_and_changes_nothing(tmp_path: Path) -> None:
    (tmp_path / "sitecustomize.py").write_text("print('customised')")
    code = "import os, sys; sys.exit(7 + ('RANK' in os.environ) + ('byway' in sys.modules))"
    env = {"PYTHONPATH": os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])}
    outcome = run([*REPLACING, sys.executable, "-c", code], env)
    assert (outcome.status, outcome.out) == (7, "customised\n" * 2)
    assert "--replace tensorpipe never took effect" in outcome.err


def test_dynamic_membership_is_refused_by_name() -> None:
    code = """
        with pytest.raises(ValueError, match="no dynamic membership"):
            rpc.init_rpc("w", rank=0)
        start()
        rpc.shutdown()
    """
    on("agent", code, 1).check()


def test_a_sample_of_pytorchs_own_suite() -> None:
    assert len(pytorchs_own("rpc", "--sample")["passed"]) == 14


@pytest.mark.full
def test_all_of_pytorchs_own_suite() -> None:
    results = pytorchs_own("rpc")
    print("MEASURED", {outcome: len(names) for outcome, names in results.items()})
    assert sum(name.startswith("generic.") for name in results["passed"]) == 366


@pytest.mark.full
def test_the_benchmark_verifies_every_contender() -> None:
    bench = [sys.executable, str(EXAMPLES.parent / "benches/python/beside_tensorpipe.py")]
    options = ["--sizes=1048576", "--rounds=1", "--seconds=0"]
    assert "| 1 MiB |" in run([*bench, *options], {"TP_SOCKET_IFNAME": "lo"}).check().out
