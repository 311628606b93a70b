"""Collectives, as mpi4py and byway.MPI must both do them."""

from __future__ import annotations

import functools
from typing import Any, Callable

import numpy as np
import pytest
from either import MPI, rank, size, world

Call = Callable[..., None]
EVERYONE = list(range(size))
ROOT = size - 1
COUNTS = [(2 + other) % 3 for other in EVERYONE]


@pytest.fixture(params=["blocking", "request"])
def call(request: pytest.FixtureRequest) -> Call:
    def call(name: str, *arguments: Any, **options: Any) -> None:
        if request.param == "blocking":
            assert getattr(world, name)(*arguments, **options) is None
        else:
            getattr(world, f"I{name.lower()}")(*arguments, **options).Wait()

    return call


def data(seed: int, count: int, dtype: str = "i4") -> np.ndarray:
    values = np.random.default_rng(seed).integers(0, 4, count).astype(dtype)
    return values * (1 + 2j) if dtype[0] == "c" else values


@pytest.mark.parametrize("name", ["Get_status", "get_status"])
def test_a_result_is_there_once_the_status_says_so(name: str) -> None:
    total = np.zeros(1, int)
    request = world.Iscan(np.ones(1, int), total)
    while not getattr(request, name)():
        pass
    assert total[0] == rank + 1 and request.Wait()


def test_bcast_and_barrier(call: Call) -> None:
    array = data(rank, 200_000)
    call("Bcast", [array, 150_000, MPI.INT], root=ROOT)
    call("Barrier")
    assert (array == np.r_[data(ROOT, 200_000)[:150_000], data(rank, 200_000)[150_000:]]).all()


@pytest.mark.parametrize(
    ("op", "combine", "dtype"),
    [
        *(("SUM", np.add, dtype) for dtype in ("i2", "u4", "i8", "f4", "f8", "c16")),
        ("PROD", np.multiply, "f8"),
        ("PROD", np.multiply, "c8"),
        ("MIN", np.minimum, "i4"),
        ("MAX", np.maximum, "f4"),
        ("BAND", np.bitwise_and, "u1"),
        ("BOR", np.bitwise_or, "i4"),
        ("BXOR", np.bitwise_xor, "i8"),
        ("LAND", np.logical_and, "i4"),
        ("LOR", np.logical_or, "?"),
        ("LXOR", np.logical_xor, "i8"),
    ],
)
def test_reductions(call: Call, op: str, combine: Any, dtype: str) -> None:
    def of_first(ranks: int) -> np.ndarray:
        return functools.reduce(combine, (data(other, 20, dtype) for other in range(ranks)))

    op, own = getattr(MPI, op), data(rank, 20, dtype)
    call("Allreduce", own, out := np.zeros_like(own), op=op)
    assert (out == of_first(size)).all()
    call("Allreduce", MPI.IN_PLACE, out := own.copy(), op)
    assert (out == of_first(size)).all()
    call("Reduce", own, out := np.zeros_like(own) if rank == ROOT else None, op, ROOT)
    assert out is None or (out == of_first(size)).all()
    out = own.copy()
    call("Reduce", *((MPI.IN_PLACE, out) if rank == 0 else (out, None)), op=op)
    assert (out == (own if rank else of_first(size))).all()
    call("Scan", own, out, op)
    assert (out == of_first(rank + 1)).all()
    call("Exscan", MPI.IN_PLACE, out := own.copy(), op)
    assert rank == 0 or (out == of_first(rank)).all()


def test_a_datatype_overrides_the_arrays_own(call: Call) -> None:
    raw = bytearray(np.array([rank, 1.5, 7]).tobytes())
    call("Allreduce", MPI.IN_PLACE, [raw, 2, MPI.DOUBLE])
    assert np.frombuffer(raw).tolist() == [sum(EVERYONE), 1.5 * size, 7]


def test_locations(call: Call) -> None:
    pair = np.dtype([("value", "f8"), ("place", "i4")], align=True)
    own, out = np.array([(rank // 2, rank), (-rank, rank)], pair), np.zeros(2, pair)
    call("Allreduce", [own, MPI.DOUBLE_INT], [out, MPI.DOUBLE_INT], MPI.MINLOC)
    assert out.tolist() == [(0, 0), (-ROOT, ROOT)]
    assert world.allreduce((rank % 2, rank), MPI.MAXLOC) == (1, 1)


def test_an_operation_of_the_programs_own(call: Call) -> None:
    def append(left: Any, right: Any, datatype: Any) -> None:
        assert datatype == MPI.DOUBLE
        (digits, scale), (later, later_scale) = np.frombuffer(left), np.frombuffer(right)
        np.frombuffer(right)[:] = digits * later_scale + later, scale * later_scale

    op, array = MPI.Op.Create(append, commute=False), np.array([rank + 1.0, 10])
    call("Reduce", array, out := np.zeros(2), op)
    op.Free()
    assert rank or out[0] == int("1234"[:size])


def test_even_blocks(call: Call) -> None:
    own, whole = data(rank, 5), np.concatenate([data(other, 5) for other in EVERYONE])
    in_place = np.where(np.arange(5 * size) // 5 == rank, whole, -1).astype("i4")

    call("Allgather", own, out := np.zeros_like(whole))
    assert (out == whole).all()
    call("Allgather", MPI.IN_PLACE, out := in_place.copy())
    assert (out == whole).all()
    call("Allgather", [own, 2, MPI.INT], [out := np.zeros_like(whole), 2, MPI.INT])
    assert (out[: 2 * size] == whole.reshape(size, 5)[:, :2].ravel()).all()
    assert not out[2 * size :].any()

    call("Gather", own, out := np.zeros((size, 5), "i4") if rank == ROOT else None, root=ROOT)
    assert out is None or (out.ravel() == whole).all()
    call("Gather", MPI.IN_PLACE if rank == 0 else own, out := in_place.copy())
    assert (out == (in_place if rank else whole)).all()

    call("Scatter", whole if rank == ROOT else None, out := np.zeros_like(own), ROOT)
    assert (out == own).all()
    out = np.zeros_like(own)
    call("Scatter", *((whole, MPI.IN_PLACE) if rank == 0 else (None, out)))
    assert rank == 0 or (out == own).all()

    sent = np.arange(size) + 10 * rank
    call("Alltoall", sent, out := np.zeros_like(sent))
    call("Alltoall", MPI.IN_PLACE, sent)
    assert out.tolist() == sent.tolist() == [10 * other + rank for other in EVERYONE]


PACKED = [sum(COUNTS[:other]) for other in EVERYONE]
LAYOUTS = {
    "counts": (PACKED, lambda array, at: [array, COUNTS]),
    "typed": (PACKED, lambda array, at: [array, np.array(COUNTS), MPI.INT]),
    "shifted": ([at + 1 for at in PACKED], lambda array, at: [array, (COUNTS, at), MPI.INT]),
    "gaps": ([3 * other for other in EVERYONE], lambda array, at: [array, COUNTS, at, MPI.INT]),
    "reversed": (
        [2 * (ROOT - other) for other in EVERYONE],
        lambda array, at: [array, (COUNTS, at)],
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_uneven_blocks(call: Call, layout: str) -> None:
    def laid_out(ranks: list[int]) -> np.ndarray:
        array = np.full(3 * size, -1, "i4")
        for other in ranks:
            array[starts[other] :][: COUNTS[other]] = np.arange(COUNTS[other]) + 10 * other
        return array

    starts, spec = LAYOUTS[layout]
    own, whole = np.arange(COUNTS[rank], dtype="i4") + 10 * rank, laid_out(EVERYONE)

    call("Allgatherv", own, spec(out := laid_out([]), starts))
    assert (out == whole).all()
    call("Allgatherv", MPI.IN_PLACE, spec(out := laid_out([rank]), starts))
    assert (out == whole).all()
    out = laid_out([])
    call("Gatherv", own, spec(out, starts) if rank == ROOT else None, ROOT)
    assert rank != ROOT or (out == whole).all()
    call("Gatherv", own if rank else MPI.IN_PLACE, spec(out := laid_out([0]), starts))
    assert rank or (out == whole).all()
    call("Scatterv", spec(whole, starts) if rank == ROOT else None, out := own * 0, ROOT)
    assert (out == own).all()
    call("Scatterv", spec(whole, starts), out := own * 0 if rank else MPI.IN_PLACE)
    assert rank == 0 or (out == own).all()
    out = np.zeros(size * COUNTS[rank], "i4")
    call("Alltoallv", spec(whole + 100 * rank, starts), [out, COUNTS[rank]])
    assert out.tolist() == [value + 100 * other for other in EVERYONE for value in own]


def test_uneven_blocks_without_counts(call: Call) -> None:
    call("Scatterv", np.arange(size + 1), out := np.zeros(1 if rank else 2, int))
    assert out.tolist() == ([rank + 1] if rank else [0, 1])
    array = np.repeat(np.arange(size) + 10 * rank, 2)
    call("Alltoallv", MPI.IN_PLACE, [array, 1, 2, MPI.INT64_T])
    assert array[::2].tolist() == [10 * other + rank for other in EVERYONE]
    assert array[1::2].tolist() == [10 * rank + other for other in EVERYONE]


@pytest.mark.parametrize(("op", "combine"), [("SUM", np.add), ("LOR", np.logical_or)])
def test_reduce_scatter(call: Call, op: str, combine: Any) -> None:
    def total(count: int) -> np.ndarray:
        return functools.reduce(combine, (data(other, count) for other in EVERYONE))

    op, expected = getattr(MPI, op), total(2 * size)[2 * rank :][:2]
    call("Reduce_scatter_block", data(rank, 2 * size), out := np.zeros(2, "i4"), op)
    assert (out == expected).all()
    call("Reduce_scatter_block", MPI.IN_PLACE, out := data(rank, 2 * size), op)
    assert (out[:2] == expected).all()

    own, expected = data(rank, sum(COUNTS)), total(sum(COUNTS))[PACKED[rank] :][: COUNTS[rank]]
    for counts in (COUNTS, None):
        call("Reduce_scatter", own, out := np.zeros(COUNTS[rank], "i4"), counts, op)
        assert (out == expected).all()
    call("Reduce_scatter", MPI.IN_PLACE, own, COUNTS, op)
    assert (own[: COUNTS[rank]] == expected).all()


def test_objects() -> None:
    own = {"array": np.full(100_000, rank)}
    got = world.bcast(own, root=ROOT)
    assert (got["array"] == ROOT).all() and not np.shares_memory(got["array"], own["array"])
    assert world.gather(rank, ROOT) == (EVERYONE if rank == ROOT else None)
    assert world.scatter([str(other) for other in EVERYONE] if rank == 0 else None) == str(rank)
    assert world.allgather([rank]) == [[other] for other in EVERYONE]
    assert world.alltoall((rank, to) for to in EVERYONE) == [(other, rank) for other in EVERYONE]
    assert world.reduce([rank], root=ROOT) == (EVERYONE if rank == ROOT else None)
    assert world.allreduce(rank, op=MPI.MAX) == ROOT and not world.allreduce(rank, MPI.LAND)
    assert world.allreduce(str(rank), op=lambda x, y: f"{x},{y}") == ",".join(map(str, EVERYONE))
    assert (world.allreduce(own["array"]) == sum(EVERYONE)).all() and (own["array"] == rank).all()
    assert world.scan([rank]) == EVERYONE[: rank + 1]
    assert world.exscan(rank + 1, MPI.PROD) == [None, 1, 2, 6][rank]
