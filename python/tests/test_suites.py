"""Runs the suites in ranks/, whose tests every rank of a job goes through together."""

from __future__ import annotations

from importlib.util import find_spec

import pytest
from jobs import missing, suite

API = ["messages.py", "arrays.py", "objects.py", "collectives.py", "awaiting.py"]
MPI = ["mpi_messages.py", "mpi_collectives.py"]


def test_the_interface() -> None:
    suite(API, 3)


def test_the_interface_over_tcp() -> None:
    suite(["messages.py", "objects.py"], 2, env={"BYWAY_PATHS": "tcp"})


def test_collectives_of_objects_among_more_ranks_than_a_tree_has_at_one_level() -> None:
    suite(["objects.py::test_collectives"], 6)


def test_pytorch_tensors() -> None:
    if find_spec("torch") is None:
        missing("PyTorch")
    suite(["tensors.py"], 2)


@pytest.mark.parametrize(
    ("module", "under", "ranks"),
    [
        ("mpi4py", "openmpi", 3),
        ("byway", "openmpi", 3),
        ("byway", "mpich", 2),
        ("byway", "byway", 4),
    ],
)
def test_mpi_programs_get_the_same_results(module: str, under: str, ranks: int) -> None:
    suite(MPI, ranks, under, {"TESTBED_MPI": module})


def test_what_only_byways_mpi_does() -> None:
    suite(["mpi_own.py"], 2, "openmpi")
