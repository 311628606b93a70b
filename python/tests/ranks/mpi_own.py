"""Where byway.MPI differs from mpi4py, and the two in one process."""

from __future__ import annotations

import re
from pathlib import Path

# Open MPI 5 has to be the first to use PMIx.
from mpi4py import MPI as REAL

# isort: split
import byway
import numpy as np
import pytest
from byway import MPI

world = MPI.COMM_WORLD
CLASSES = ["Intracomm", "Cartcomm", "Request", "Status", "Datatype", "Op", "Group"]


@pytest.mark.parametrize("name", CLASSES)
def test_every_method_of_mpi4py_is_there_or_refused_by_name(name: str) -> None:
    examples = {"Datatype": MPI.INT, "Intracomm": world, "Cartcomm": world.Create_cart([2])}
    for attribute in (it for it in dir(getattr(REAL, name)) if not it.startswith("_")):
        try:
            getattr(examples.get(name, getattr(MPI, name)), attribute)
        except NotImplementedError as error:
            assert f".{attribute};" in str(error)


def test_what_is_left_out_is_named() -> None:
    with pytest.raises(NotImplementedError, match=r"does not have Comm\.Bsend"):
        world.Bsend(b"", 0)
    with pytest.raises(NotImplementedError, match="does not have Win"):
        MPI.Win.Create(bytearray(1))
    assert not hasattr(MPI, "File") and not hasattr(world, "Create_graph")
    assert all(hasattr(REAL, name) for name in MPI.__all__)


def test_the_manual_lists_the_methods_that_there_are() -> None:
    manual = (Path(__file__).parents[3] / "docs/mpi4py.md").read_text()
    present, absent = manual.split("## What is there")[1].split("## What is left out")
    words = [set(re.findall(r"`(\w+)`", part.split("\n## ")[0])) for part in (present, absent)]
    for name in (it for it in dir(REAL.Intracomm) if it in words[0] | words[1]):
        assert hasattr(world, name) == (name in words[0]), name


def test_what_mpi4py_would_scramble_or_overrun_is_refused() -> None:
    for spec, why in [
        (np.zeros((2, 3), order="F"), "Fortran-ordered"),
        ([np.zeros(2), 3, MPI.DOUBLE], "holds 2 items of 8 bytes, too few for 3"),
        ([np.zeros(2), (1, 2**62), MPI.DOUBLE], "too few"),
        ([np.array([{}]), MPI.BYTE], "holds Python objects"),
        ([b"a", "nonsense"], "no datatype has the type code 'nonsense'"),
    ]:
        with pytest.raises(ValueError, match=why):
            world.Send(spec, 0)
    for spec, why in [
        ([np.zeros(4), [2, 2], [0, 3], MPI.DOUBLE], "too few"),
        ([np.zeros(4), [2, 2, 0]], "expected 2 counts"),
        ([np.zeros(4), ([2, 2], [0, -2])], "expected 2 displacements of 0 or more"),
    ]:
        with pytest.raises(ValueError, match=why):
            world.Allgatherv(np.zeros(2), spec)
    with pytest.raises(MPI.Exception, match="MINLOC does not apply to MPI_DOUBLE"):
        world.Allreduce(MPI.IN_PLACE, np.zeros(2), MPI.MINLOC)


def test_ranks_that_disagree_are_told() -> None:
    comm = world.Dup()
    with pytest.raises(MPI.Exception, match="disagree") as caught:
        comm.Bcast(bytearray(1 + comm.rank))
    assert isinstance(caught.value, byway.Error)
    world.Barrier()


def test_null_and_freed_communicators_refuse() -> None:
    freed = world.Dup()
    freed.Free()
    for comm in (freed, MPI.COMM_NULL):
        for method, arguments in (("Send", (b"", 0)), ("Barrier", ()), ("bcast", (1,))):
            with pytest.raises(MPI.Exception, match=r"freed|COMM_NULL") as caught:
                getattr(comm, method)(*arguments)
            assert caught.value.Get_error_class() == MPI.ERR_COMM


def test_a_rank_outside_its_group_is_not_translated() -> None:
    """Open MPI reads past the group's end, and may crash."""
    everyone = world.Get_group()
    with pytest.raises(MPI.Exception) as refused:
        everyone.Incl([1]).Translate_ranks([1], everyone)
    assert refused.value.Get_error_class() == MPI.ERR_RANK


def test_an_irecv_needs_no_buffer_for_a_large_object() -> None:
    request = world.irecv(source=1 - world.rank)
    world.send(np.ones(1 << 20), 1 - world.rank)
    assert request.wait().sum() == 1 << 20


def test_a_world_starts_from_a_real_communicator() -> None:
    backwards = REAL.COMM_WORLD.Split(0, -REAL.COMM_WORLD.rank)
    with byway.init(comm=backwards) as inner, byway.init(comm=REAL.COMM_SELF) as alone:
        assert inner.rank == backwards.rank and alone.size == 1
        assert inner.all_gather_objects(world.rank) == backwards.allgather(world.rank) == [1, 0]
    with pytest.raises(TypeError, match="mpi4py intracommunicator"):
        byway.init(comm="world")
    with pytest.raises(ValueError, match="leave those out"):
        byway.init(comm=backwards, rank=0)


def test_equal_communicators_are_one_key() -> None:
    assert MPI.Intracomm(world) in {world} and world.Dup() not in {world}
