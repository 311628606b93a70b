"""Collectives of arrays, and groups."""

from __future__ import annotations

import functools
from typing import Any, Callable

import byway
import numpy as np
import pytest

Call = Callable[..., None]


@pytest.fixture(params=["blocking", "request"])
def call(request: pytest.FixtureRequest, world: byway.World) -> Call:
    def call(name: str, *arguments: Any, **options: Any) -> None:
        if request.param == "blocking":
            assert getattr(world, name)(*arguments, **options) is None
        else:
            getattr(world, f"i{name}")(*arguments, **options).wait()

    return call


def data(rank: int, count: int, dtype: str = "i4") -> np.ndarray:
    return np.random.default_rng(rank).integers(1, 9, count).astype(dtype)


@pytest.mark.parametrize(
    ("op", "combine", "dtype"),
    [
        *(
            ("sum", np.add, dtype)
            for dtype in ["i1", "u2", "i4", "u8", "f2", "f4", "f8", "c8", "c16", "?"]
        ),
        ("product", np.multiply, "f8"),
        ("min", np.minimum, "i2"),
        ("max", np.maximum, "f4"),
        ("and", np.bitwise_and, "u1"),
        ("or", np.bitwise_or, "i8"),
        ("xor", np.bitwise_xor, "u4"),
    ],
)
def test_reductions(world: byway.World, call: Call, op: str, combine: Any, dtype: str) -> None:
    expected = functools.reduce(combine, (data(rank, 50, dtype) for rank in range(world.size)))
    own, out = data(world.rank, 50, dtype), np.zeros(50, dtype)
    call("all_reduce", own, op, out=out)
    assert (out == expected).all() and (own == data(world.rank, 50, dtype)).all()
    call("reduce", own, 1, op)
    assert (own == (expected if world.rank == 1 else data(world.rank, 50, dtype))).all()


def test_a_large_average_in_place(world: byway.World, call: Call) -> None:
    array = np.full(1 << 20, 2.0 * world.rank)
    call("all_reduce", array, op="average")
    assert (array == world.size - 1).all()


def test_broadcast_and_barrier(world: byway.World, call: Call) -> None:
    array = data(world.rank, 300_000)
    call("broadcast", array, root=2)
    call("barrier")
    assert (array == data(2, 300_000)).all()


@pytest.mark.parametrize("dtype", ["f4", "c16", "S3"])
@pytest.mark.parametrize("counts", [None, [3, 0, 5]])
def test_blocks(world: byway.World, call: Call, dtype: str, counts: list[int] | None) -> None:
    rank, lengths = world.rank, counts or [4, 4, 4]
    blocks = [data(rank, count, dtype) for rank, count in enumerate(lengths)]
    whole = np.concatenate(blocks)

    call("all_gather", blocks[rank], out := np.zeros_like(whole), counts=counts)
    assert (out == whole).all()
    out = np.zeros_like(whole) if rank == 1 else None
    call("gather", blocks[rank], out, 1, counts=counts)
    assert out is None or (out == whole).all()
    own = np.zeros_like(blocks[rank])
    call("scatter", whole if rank == 2 else None, own, 2, counts=counts)
    assert (own == blocks[rank]).all()
    if dtype != "S3":
        call("reduce_scatter", whole, own, counts=counts)
        assert (own == 3 * blocks[rank]).all()


def test_all_to_all(world: byway.World, call: Call) -> None:
    rank, array = world.rank, np.arange(3) + 10 * world.rank
    call("all_to_all", array)
    assert array.tolist() == [rank, 10 + rank, 20 + rank]
    array, out = np.full(3 * rank, rank), np.zeros(3, int)
    call("all_to_all", array, out, counts=[rank] * 3, out_counts=[0, 1, 2])
    assert out.tolist() == [1, 2, 2]


def test_bad_calls_are_named_and_do_not_count(world: byway.World) -> None:
    floats = np.zeros(4)
    for attempt, why in [
        (lambda: world.all_reduce(floats, "mean"), "'mean' is not a reduction; they are sum, "),
        (lambda: world.all_reduce(floats, "xor"), "Xor does not apply to f64"),
        (lambda: world.all_reduce(floats.astype("c8"), "max"), "Max does not apply to complex"),
        (lambda: world.all_reduce(floats.astype(">f8")), "byte order"),
        (lambda: world.all_reduce(floats, out=floats.astype("c8")), "holds f8, and the output c8"),
        (lambda: world.all_gather(floats, np.zeros(9)), "holds 4 f64, but with 3 ranks"),
        (lambda: world.all_gather(floats, None), "must give an output"),
        (lambda: world.all_gather(floats, floats, counts=[1, -1, 1]), "a count cannot be -1"),
        (lambda: world.all_to_all(floats, counts=[1, 1, 2]), "both counts and out_counts"),
        (lambda: world.broadcast(floats, 3), "no root 3"),
        (lambda: world.split(-1), "a color is None"),
    ]:
        with pytest.raises(ValueError, match=why):
            attempt()
    world.barrier()


def test_ranks_that_disagree_are_told(group: byway.Group) -> None:
    with pytest.raises(byway.MismatchError, match=r"of 1 [fi]32.*of 1 [fi]32"):
        group.all_reduce(np.zeros(1, "f4" if group.rank else "i4"))


def test_groups_have_their_own_ranks(world: byway.World) -> None:
    group = world.split(None if world.rank == 1 else 7, key=-world.rank)
    if group is None:
        assert world.rank == 1
        return
    assert (group.world_ranks, group.rank, group.size) == ([2, 0], int(world.rank == 0), 2)
    assert group.all_gather_objects(world.rank) == [2, 0]
    again = world.subgroup([0, 2])
    again.send(b"a", 1 - again.rank), group.send(b"g", 1 - group.rank)
    assert group.recv(got := bytearray(1)).peer == 1 - group.rank and got == b"g"
    again.barrier()


def test_an_abort_ends_the_other_members_waits(group: byway.Group) -> None:
    if group.rank == 0:
        group.abort()
    with pytest.raises(byway.CancelledError, match="abort") as caught:
        group.recv(bytearray(1), (group.rank + 1) % group.size)
    assert caught.value.rank == 0
