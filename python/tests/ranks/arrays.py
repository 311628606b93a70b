"""Each kind of host array arrives right, or is refused by name."""

from __future__ import annotations

import array
import ctypes
import mmap
from typing import Any

import byway
import numpy as np
import pytest

MATRIX = np.arange(12.0).reshape(3, 4)


class OnlyDLPack:
    def __init__(self, inner: np.ndarray) -> None:
        self._inner = inner

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._inner.__dlpack_device__()

    def __dlpack__(self, **options: Any) -> object:
        return self._inner.__dlpack__(**options)


class OldDLPack(OnlyDLPack):
    def __dlpack__(self, stream: int | None = None) -> object:
        return self._inner.__dlpack__()


def echo(world: byway.World, sent: object, into: object) -> None:
    request = world.isend(sent, world.rank)
    world.recv(into, world.rank)
    request.wait()


@pytest.mark.parametrize(
    "sent",
    [
        MATRIX,
        MATRIX[1:],
        MATRIX[:1].T,
        np.array(2.5),
        np.empty((0, 3)),
        np.empty((4, 6))[:0, ::2],
        np.array([True, False]),
        np.array([1 + 2j], "c8"),
        np.array([1, 2], ">i4"),
        np.array(["2001-02-03"], "datetime64[D]"),
        np.array([(1, 2.0)], [("Object", "i2"), ("O", "f8")]),
        np.array(["ab", "Oc"]),
    ],
    ids=lambda sent: f"{sent.dtype}{sent.shape}",
)
def test_numpy_arrays_arrive(world: byway.World, sent: np.ndarray) -> None:
    got = np.zeros(sent.shape, sent.dtype)
    echo(world, sent, got)
    assert np.array_equal(got, sent)


def test_other_buffers_arrive(world: byway.World) -> None:
    sent = b"abcdefgh"
    for into in (bytearray(8), array.array("i", [0, 0]), (ctypes.c_short * 4)(), mmap.mmap(-1, 8)):
        echo(world, memoryview(sent), into)
        assert bytes(into) == sent
    echo(world, np.float64(1.5), got := np.zeros(()))
    assert got == 1.5


@pytest.mark.parametrize("wrap", [OnlyDLPack, OldDLPack])
def test_dlpack_shares_the_memory(world: byway.World, wrap: type[OnlyDLPack]) -> None:
    got = np.zeros((4, 4))
    echo(world, wrap(MATRIX), wrap(got[1:]))
    assert (got[1:] == MATRIX).all() and not got[0].any()
    world.all_reduce(wrap(got))
    assert (got[1:] == MATRIX * world.size).all()
    with pytest.raises(byway.InvalidBufferError, match="Fortran-ordered"):
        world.send(wrap(MATRIX.T), 0)


def read_only(inner: np.ndarray) -> np.ndarray:
    inner.flags.writeable = False
    return inner


@pytest.mark.parametrize(
    "into",
    [b"12345678", read_only(np.zeros(1)), read_only(np.zeros(1, "M8[D]")), np.float64(0)],
    ids=lambda into: type(into).__name__,
)
def test_read_only_buffers_cannot_receive(world: byway.World, into: object) -> None:
    for call in (world.recv, world.irecv, world.all_reduce):
        with pytest.raises(byway.InvalidBufferError, match="cannot receive into a read-only"):
            call(into)


def test_dlpack_can_be_read_only(world: byway.World) -> None:
    with pytest.raises(BufferError, match=r"read-?only"):
        world.recv(OnlyDLPack(read_only(np.zeros(1))))


@pytest.mark.parametrize(
    ("refused", "why"),
    [
        (np.asfortranarray(MATRIX), "Fortran-ordered"),
        (MATRIX[:, ::2], "not contiguous"),
        (MATRIX[0, ::-1], "not contiguous"),
        (np.broadcast_to(np.zeros(1), (3,)), "not contiguous"),
        (np.zeros(4, "M8[D]")[::2], "not contiguous"),
        (memoryview(bytearray(4))[::2], "not contiguous"),
        (np.array([{}]), "holds Python objects"),
        (np.zeros(1, [("a", "i4"), ("b", "O")]), "holds Python objects"),
        (np.zeros(1, [("a", "M8[D]"), ("b", "O")]), "holds Python objects"),
        ((ctypes.py_object * 1)(), "holds Python objects"),
    ],
    ids=lambda it: it if isinstance(it, str) else "",
)
def test_what_would_be_scrambled_is_refused(world: byway.World, refused: object, why: str) -> None:
    for call in (world.send, world.recv, world.broadcast):
        with pytest.raises(byway.InvalidBufferError, match=why):
            call(refused, 0)


@pytest.mark.parametrize("thing", [[1, 2], "text", 3, None])
def test_what_is_no_array_is_named(world: byway.World, thing: object) -> None:
    with pytest.raises(TypeError, match=f"a {type(thing).__name__} is no array"):
        world.send(thing, 0)


def test_a_root_is_not_written_to(world: byway.World) -> None:
    """Writing to these pages would be a crash."""
    for size in (world.size * 4096, world.size << 20):
        sealed, got = mmap.mmap(-1, size, prot=mmap.PROT_READ), bytearray(b"x" * size)
        world.broadcast(sealed if world.rank == 0 else got)
        assert world.rank == 0 or got == bytes(size)
        world.reduce(sealed if world.rank else got, 0, "max")
