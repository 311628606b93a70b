"""Sends, receives, requests, routes and counters."""

from __future__ import annotations

import gc
import pickle
import threading
import weakref

import byway
import numpy as np
import pytest

Ring = tuple[int, int]
LARGE = 1 << 20


def pattern(seed: int, count: int) -> np.ndarray:
    return np.random.default_rng(seed).integers(0, 256, count, dtype="u1")


@pytest.mark.parametrize("size", [0, 1, 4096, 300_001, 5 << 20])
def test_a_message_arrives_with_its_status(world: byway.World, ring: Ring, size: int) -> None:
    got = np.zeros(size, "u1")
    request = world.isend(pattern(world.rank, size), ring[0], tag=2**64 - 1)
    status = world.recv(got, ring[1])
    assert (got == pattern(ring[1], size)).all()
    assert (status.peer, status.tag, status.nbytes) == (ring[1], 2**64 - 1, size)
    assert request.wait().peer == request.wait().peer == ring[0]
    assert status.path in next(r for r in world.routes() if r.ranks[1] == ring[1]).paths


def test_tags_select_and_equal_ones_keep_their_order(world: byway.World, ring: Ring) -> None:
    for value, tag in enumerate([5, 6, 5]):
        world.send(bytes([value]), ring[0], tag)
    got = [bytearray(1) for _ in range(3)]
    for buffer, tag in zip(got, [6, 5, 5]):
        world.recv(buffer, ring[1], tag)
    assert got == [b"\1", b"\0", b"\2"]


def test_probes_describe_without_receiving(group: byway.Group, ring: Ring) -> None:
    assert group.try_probe() is None
    group.barrier()
    group.send(b"abc", ring[0], 9)
    assert group.probe() == group.try_probe(ring[1], 9) == byway.Envelope(ring[1], 9, 3)
    assert group.recv(bytearray(3)).peer == ring[1]


def test_a_short_buffer_leaves_the_message_queued(group: byway.Group, ring: Ring) -> None:
    group.send(b"abcd", ring[0])
    with pytest.raises(byway.InvalidBufferError, match=r"has 4 bytes.*holds only 3") as caught:
        group.recv(bytearray(3), ring[1])
    assert caught.value.rank == ring[1]
    group.recv(got := bytearray(4), ring[1])
    assert got == b"abcd"


def test_a_long_buffer_has_to_be_meant(group: byway.Group, ring: Ring) -> None:
    for _ in range(3):
        group.send(b"ab", ring[0])
    with pytest.raises(byway.InvalidBufferError, match=r"has 2 bytes.*of 3; pass partial=True"):
        group.recv(bytearray(3), ring[1])
    with pytest.raises(byway.InvalidBufferError, match="partial=True"):
        group.irecv(bytearray(3), ring[1]).wait()
    assert group.recv(got := bytearray(b"xyz"), ring[1], partial=True).nbytes == 2
    assert got == b"abz"


def test_bad_arguments_are_named(world: byway.World) -> None:
    for rank in (-1, world.size):
        with pytest.raises(byway.InvalidRankError, match=f"no rank {rank}"):
            world.send(b"", rank)
        with pytest.raises(byway.InvalidRankError, match=f"no rank {rank}"):
            world.recv_object(rank)
    with pytest.raises(ValueError, match="a tag is from 0"):
        world.send(b"", 0, tag=-1)
    for timeout in (-1, float("nan")):
        with pytest.raises(ValueError, match="a timeout is 0 or more"):
            world.recv(bytearray(), 0, timeout=timeout)


def test_a_timeout_names_the_rank_and_gives_the_receive_up(group: byway.Group, ring: Ring) -> None:
    for wait in (
        lambda: group.recv(bytearray(1), ring[1], 3, timeout=0.25),
        lambda: group.irecv(bytearray(1), ring[1], 3).wait(0.25),
        lambda: group.probe(ring[1], 3, timeout=0.25),
    ):
        with pytest.raises(TimeoutError, match=f"rank {ring[1]} with tag 3.*250ms") as caught:
            wait()
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (type(copy), copy.rank, str(copy)) == (byway.TimeoutError, ring[1], str(caught.value))
    group.barrier()
    group.send(b"x", ring[0], 3)
    assert group.recv(bytearray(1), ring[1], 3).nbytes == 1


def test_a_cancel_is_in_time_or_it_is_not(group: byway.Group, ring: Ring) -> None:
    unwanted = [group.irecv(bytearray(1), ring[1], 1), group.isend(bytes(LARGE), ring[0], 2)]
    for request in unwanted:
        assert not request.test()
        assert request.cancel() and request.test()
        with pytest.raises(byway.CancelledError):
            request.wait()
    group.barrier()
    late = group.irecv(bytearray(1), ring[1])
    group.send(b"x", ring[0], 1)
    while not late.test():
        pass
    assert not late.cancel() and late.wait().tag == 1


def test_another_thread_can_cancel_a_wait(group: byway.Group, ring: Ring) -> None:
    request = group.irecv(bytearray(1), ring[1])
    threading.Timer(0.05, request.cancel).start()
    with pytest.raises(byway.CancelledError):
        request.wait()


def test_a_request_holds_its_buffer_until_it_ends(group: byway.Group, ring: Ring) -> None:
    array, growable = pattern(group.rank, LARGE), bytearray(LARGE)
    alive, sending = weakref.ref(array), group.isend(array, ring[0])
    del array
    gc.collect()
    assert alive() is not None
    group.barrier()
    receiving = group.irecv(growable, ring[1])
    sending.wait(), receiving.wait()
    assert alive() is None and growable == pattern(ring[1], LARGE).tobytes()
    growable.append(0)


def test_dropped_requests_go_on_and_then_let_go(group: byway.Group, ring: Ring) -> None:
    alive = []
    for step in range(40):
        array = pattern(step, LARGE)
        alive.append(weakref.ref(array))
        group.isend(array, ring[0])
        del array
        group.barrier()
        group.recv(got := np.empty(LARGE, "u1"), ring[1])
        assert (got == pattern(step, LARGE)).all()
        group.barrier()
    assert sum(reference() is not None for reference in alive) < 8


def test_a_waiting_thread_lets_the_others_run(world: byway.World) -> None:
    got = bytearray(LARGE)
    threading.Timer(0.05, world.send, [b"\7" * LARGE, world.rank, 11]).start()
    world.recv(got, world.rank, 11)
    assert got == b"\7" * LARGE


def test_threads_share_a_world(world: byway.World, ring: Ring) -> None:
    sums: dict[int, int] = {}

    def talk(tag: int) -> None:
        got, sums[tag] = np.zeros(1, "i8"), 0
        for step in range(200):
            world.send(np.array([tag * step]), ring[0], tag)
            world.recv(got, ring[1], tag)
            sums[tag] += int(got[0])

    threads = [threading.Thread(target=talk, args=[tag]) for tag in range(100, 104)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sums == {tag: tag * sum(range(200)) for tag in range(100, 104)}


def test_routes_and_counters(world: byway.World, ring: Ring) -> None:
    def sent() -> int:
        return sum(it.bytes_sent for it in world.counters() if it.peer == ring[0])

    before, request = sent(), world.irecv(bytearray(LARGE), ring[1], 4)
    world.send(bytes(LARGE), ring[0], 4)
    request.wait()
    assert sent() - before == LARGE
    (route,) = [route for route in world.routes() if route.ranks == (world.rank, ring[0])]
    assert route.memory == "host" and route.devices == (None, None) and "tcp" in route.paths
    assert str(route).startswith(f"rank {world.rank} to rank {ring[0]}, host memory: ")
    assert {"shm", "cma"} <= {*route.paths, *(it.path for it in route.refused)}
    assert str(route) in repr(world.routes())
