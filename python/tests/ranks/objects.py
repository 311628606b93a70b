"""Python objects, with their arrays out of band."""

from __future__ import annotations

import pickle
import threading
import tracemalloc
import weakref

import byway
import numpy as np
import pytest

Ring = tuple[int, int]


def assorted(seed: int) -> list[np.ndarray]:
    large = np.random.default_rng(seed).random((600, 400))
    return [large, large.T, large[::2, ::3], large[0, :2], np.array(seed), np.empty((0, 2))]


def test_arrays_keep_shape_type_and_order(world: byway.World, ring: Ring) -> None:
    sent = {"arrays": assorted(world.rank), "objects": np.array([{1: 2}]), "bytes": bytes(3 << 20)}
    request = world.isend_object(sent, ring[0], tag=3)
    got = world.recv_object(ring[1], 3)
    request.wait()
    for array, expected in zip(got["arrays"], assorted(ring[1])):
        assert np.array_equal(array, expected) and array.dtype == expected.dtype
        assert array.flags.writeable and array.flags.aligned
    assert got["arrays"][1].flags.f_contiguous
    assert got["objects"][0] == {1: 2} and got["bytes"] == bytes(3 << 20)


def test_small_arrays_arrive_as_numpys_own_pickles_do(world: byway.World, ring: Ring) -> None:
    types = [*np.typecodes["AllInteger"], *np.typecodes["AllFloat"], "?", ">i4", "U3", "M8[s]", "O"]
    arrays = [np.arange(6).astype(kind).reshape(2, 3) for kind in types]
    arrays += [np.zeros(2, "i1,f8"), np.zeros(2, np.dtype("f4", metadata={"unit": "m"}))]
    arrays += [np.frombuffer(b"read only", "u1"), np.ma.array([1, 2], mask=[0, 1])]
    arrays += [np.ones((3, 9000), order=order) for order in "CF"] + [np.arange(12_000.0)]
    request = world.isend_object([arrays, arrays[0]], ring[0])
    got, first = world.recv_object(ring[1])
    request.wait()

    def facts(it):
        flags = it.flags.writeable, it.flags.aligned
        return type(it), it.dtype.str, it.dtype.metadata, it.strides, flags

    for array, expected in zip(got, pickle.loads(pickle.dumps(arrays, 5))):
        assert facts(array) == facts(expected) and array.tolist() == expected.tolist()
    assert first is got[0]


def test_a_sent_object_is_let_go_of(world: byway.World, ring: Ring) -> None:
    array = np.ones(1 << 20)
    alive = weakref.ref(array)
    with pytest.raises(TypeError, match="pickle"):
        world.send_object([array, threading.Lock()], ring[0])
    assert world.all_gather_objects([array])[ring[1]][0].all()
    del array
    assert alive() is None


def test_arrays_are_not_copied(world: byway.World, ring: Ring) -> None:
    array = np.ones(16 << 20, "u1")
    tracemalloc.start()
    request = world.isend_object([array], ring[0])
    (got,) = world.recv_object(ring[1])
    request.wait()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert got.all() and array.nbytes <= peak < array.nbytes * 1.1


def test_a_posted_receive_takes_a_large_object_unattended(group: byway.Group, ring: Ring) -> None:
    request = group.irecv_object()
    group.barrier()
    group.send_object(assorted(group.rank), ring[0], 8)
    assert (request.wait()[0] == assorted(ring[1])[0]).all() and request.wait() is request.wait()
    assert request.test() and not request.cancel()
    assert request.status is not None and (request.status.peer, request.status.tag) == (ring[1], 8)


def test_receives_of_objects_and_arrays_keep_their_order(group: byway.Group, ring: Ring) -> None:
    requests = [group.irecv_object(), group.irecv(got := bytearray(99), partial=True)]
    requests.append(group.irecv_object())
    group.barrier()
    group.send_object("first", ring[0])
    group.send(b"second", ring[0])
    group.send_object("third", ring[0])
    last, status, first = [request.wait() for request in reversed(requests)]
    assert (first, got[: status.nbytes], last) == ("first", b"second", "third")


def test_a_receive_that_is_given_up_takes_nothing(group: byway.Group, ring: Ring) -> None:
    request = group.irecv_object(ring[1])
    assert not request.test() and request.cancel()
    with pytest.raises(byway.CancelledError):
        request.wait()
    for wait in (group.irecv_object(ring[1]).wait, lambda t: group.recv_object(ring[1], timeout=t)):
        with pytest.raises(byway.TimeoutError, match=f"rank {ring[1]}"):
            wait(0.01)
    group.barrier()
    group.send_object(None, ring[0])
    assert group.recv_object(ring[1]) is None


class Unloadable:
    def __reduce__(self) -> tuple[object, tuple[str]]:
        return int, ("not a number",)


def test_errors_of_pickling_reach_the_caller(group: byway.Group, ring: Ring) -> None:
    with pytest.raises(TypeError, match="cannot pickle"):
        group.send_object(threading.Lock(), ring[0])
    group.send(np.zeros(2), ring[0])
    with pytest.raises(byway.MismatchError, match=f"rank {ring[1]} with tag 0 is an array"):
        group.recv_object(ring[1])
    group.send_object(Unloadable(), ring[0])
    with pytest.raises(ValueError, match="not a number"):
        group.irecv_object(ring[1]).wait()


def test_collectives(world: byway.World) -> None:
    rank, everyone = world.rank, list(range(world.size))
    for root in everyone:
        got = world.broadcast_object(assorted(rank), root)
        assert all(np.array_equal(*pair) for pair in zip(got, assorted(root)))
        assert world.gather_objects(rank, root) == (everyone if rank == root else None)
        assert world.scatter_objects([(rank, to) for to in everyone], root) == (root, rank)
    gathered = world.all_gather_objects(np.full(100_000, rank))
    assert [(array.min(), array.max()) for array in gathered] == list(zip(everyone, everyone))


def test_a_collective_fails_on_every_rank_and_the_next_works(world: byway.World) -> None:
    with pytest.raises(byway.MismatchError, match=r"broadcast \(root 0\) and gather \(root 0\)"):
        (world.gather_objects if world.rank else world.broadcast_object)(1)
    with pytest.raises(byway.CancelledError if world.rank != 1 else TypeError, match="pickle"):
        world.all_gather_objects(threading.Lock() if world.rank == 1 else 0)
    with pytest.raises(byway.CancelledError if world.rank else ValueError, match="objects"):
        world.scatter_objects([1])
    with pytest.raises(byway.InvalidRankError, match="no root -1"):
        world.broadcast_object(1, -1)
    assert world.broadcast_object(world.rank) == 0
