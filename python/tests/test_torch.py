"""The torch.distributed backend: its suites in ranks/c10d/, PyTorch's own, and the example."""

from __future__ import annotations

import re

import pytest
from jobs import EXAMPLES, job, pytorchs_own, suite

pytestmark = pytest.mark.usefixtures("shim")

CALLS = ["c10d/collectives.py", "c10d/works.py"]


def test_every_call() -> None:
    suite(CALLS, 3)


def test_training_matches_one_process() -> None:
    import torch

    count = suite(["c10d/training.py"], 2)
    assert count == (13 if torch.__version__ >= (2, 6) else 10)


def test_a_sample_of_pytorchs_own_suite() -> None:
    assert len(pytorchs_own("c10d", "--sample")["passed"]) == 16


@pytest.mark.full
def test_all_of_pytorchs_own_suite_that_gloo_passes() -> None:
    own, gloos = pytorchs_own("c10d"), pytorchs_own("c10d", "--backend=gloo")
    print("MEASURED passed:", len(own["passed"]), "and by Gloo:", len(gloos["passed"]))
    assert set(gloos["passed"]) <= {*own["passed"], *own["excluded"]}
    assert len(own["passed"]) >= 100


def losses(*arguments: str, ranks: int = 2) -> list[float]:
    command = [str(EXAMPLES / "train_transformer.py"), *arguments]
    out = job(command, ranks).check().out
    return [float(it) for it in re.findall(r"loss (\S+)", out)]


@pytest.mark.full
def test_the_example_learns() -> None:
    first, *_, last = losses("--device=cpu", "--steps=100")
    assert last < first / 2


@pytest.mark.full
def test_the_benchmark_verifies_both_backends() -> None:
    command = [str(EXAMPLES.parent / "benches/python/beside_gloo.py"), "--sizes=8", "--seconds=0"]
    assert "| 8 B |" in job(command).check().out
