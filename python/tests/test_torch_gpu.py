"""The torch.distributed backend with ranks that share a real card."""

from __future__ import annotations

import sys
from pathlib import Path

import pytest
from jobs import REAL_GPU, pytorchs_own, run, suite
from test_rpc import on
from test_torch import CALLS, losses
from test_torch_rpc import example_twice

pytestmark = [
    pytest.mark.skipif(not REAL_GPU, reason="it needs a real GPU; see scripts/test-gpu"),
    pytest.mark.usefixtures("shim"),
]

CUDA = {"TESTBED_DEVICE": "cuda:0"}


def test_every_call() -> None:
    suite(CALLS, 3, env=CUDA)


@pytest.mark.parametrize("ranks", [2, 4])
def test_stream_semantics(ranks: int) -> None:
    suite(["c10d/streams.py", "c10d/graphs.py"], ranks, env=CUDA)


def test_training_matches_one_process() -> None:
    assert suite(["c10d/training.py"], 2, env=CUDA) == 13


@pytest.mark.parametrize(("names", "count"), [("a_killed_rank", 2), ("ctrl_c_ends", 2)])
def test_a_rank_that_is_killed_or_interrupted(names: str, count: int) -> None:
    tests = [str(Path(__file__).with_name("test_torch_life.py")), "-k", names]
    outcome = run([sys.executable, "-m", "pytest", "-qs", *tests], CUDA).check()
    print(outcome.out)
    assert f"{count} passed" in outcome.out


def test_the_example_converges_as_on_gloo() -> None:
    own, gloos = (losses(f"--backend={name}", ranks=4) for name in ("byway", "gloo"))
    print("MEASURED losses:", own, gloos)
    assert own[-1] < own[0] / 100 and own == pytest.approx(gloos, rel=0.1)


def test_pytorchs_own_suite() -> None:
    results = pytorchs_own("c10d", "--cuda", "--jobs=6")
    print("MEASURED", {outcome: len(names) for outcome, names in results.items()})
    assert len(results["passed"]) == 118


@pytest.mark.usefixtures("agent")
def test_pytorchs_own_rpc_suite() -> None:
    results = pytorchs_own("rpc", "--cuda", "--jobs=4")
    print("MEASURED", {outcome: len(names) for outcome, names in results.items()})
    assert len(results["passed"]) == 42


@pytest.mark.usefixtures("agent")
@pytest.mark.parametrize("front", ["own", "agent"])
def test_rpc_carries_gpu_tensors_in_their_streams_order(front: str) -> None:
    code = """
        import torch

        def slowly_doubled(tensor):
            assert tensor.is_cuda
            doubled = torch.zeros_like(tensor)
            torch.cuda._sleep(20_000_000)
            return doubled.add_(tensor, alpha=2), tensor.cpu()

        start(**{"device_maps": {f"w{1 - rank}": {0: 0}}} if os.environ["FRONT"] == "agent" else {})
        for count in [0, 1, 1001, 1 << 18, 1 << 25] * 3:
            with torch.cuda.stream(torch.cuda.Stream()):
                sent = torch.zeros(count, device="cuda")
                torch.cuda._sleep(20_000_000)
                doubled, copy = rpc.rpc_sync(1 - rank, slowly_doubled, (sent.uniform_(),))
                assert torch.equal(doubled, 2 * sent) and torch.equal(copy, sent.cpu())
        # A result that a kernel has yet to read must not give its memory to the next.
        with torch.cuda.stream(torch.cuda.Stream()):
            copies = []
            for value in range(4):
                sent = torch.full((1 << 18,), float(value), device="cuda")
                doubled = rpc.rpc_async(1 - rank, slowly_doubled, (sent,))
                copies.append((doubled, value))
            for at, (doubled, value) in enumerate(copies):
                doubled = doubled.wait()[0]
                torch.cuda._sleep(50_000_000)
                copies[at] = doubled.clone(), value
            assert all((copy == 2 * value).all() for copy, value in copies)
        rpc.shutdown()
    """
    on(front, code, FRONT=front).check()


@pytest.mark.usefixtures("agent")
def test_the_rpc_example(tmp_path: Path) -> None:
    assert "on cuda:0" in example_twice(tmp_path)


def test_a_rank_is_replaced_while_streams_wait_for_it(tmp_path: Path) -> None:
    program = Path(__file__).with_name("ranks") / "replaced_on_gpu.py"
    script = 'for it in 0 1 2 3; do "$0" "$1" $it & done; wait'
    outcome = run(["sh", "-c", script, sys.executable, str(program)], cwd=tmp_path)
    assert outcome.out.count("done") == 3, outcome.err
