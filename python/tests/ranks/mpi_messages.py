"""Messages, requests and communicators, as mpi4py and byway.MPI must both do them."""

from __future__ import annotations

import array
import socket
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import pytest
from either import MPI, after, before, rank, size, world


@pytest.fixture
def comm() -> Iterator[Any]:
    comm = world.Dup()
    yield comm
    world.Barrier()
    comm.Free()


@pytest.mark.parametrize("count", [0, 1, 1000, 1 << 19])
def test_send_and_recv(count: int) -> None:
    got, status = np.zeros(count + 2), MPI.Status()
    if rank % 2:
        world.Recv(got, source=before, tag=MPI.ANY_TAG, status=status)
    request = world.Isend(np.arange(count) + float(rank), dest=after, tag=7)
    if not rank % 2:
        assert world.Recv(got, before, 7, status) is None
    assert request.Wait() is True and not request and request == MPI.REQUEST_NULL
    assert (got[:count] == np.arange(count) + before).all() and not got[count:].any()
    assert (status.Get_source(), status.Get_tag(), status.Get_error()) == (before, 7, MPI.SUCCESS)
    assert (status.source, status.tag, status.count) == (before, 7, 8 * count)
    assert status.Get_count(MPI.DOUBLE) == status.Get_elements(MPI.DOUBLE) == count


@pytest.mark.parametrize(
    ("rest", "expected"),
    [
        ((MPI.INT,), [0, 1, 2, 3, 4, 5]),
        (("i",), [0, 1, 2, 3, 4, 5]),
        ((2,), [0, 1]),
        ((2, MPI.INT), [0, 1]),
        ((np.int64(2), "i4"), [0, 1]),
        ((12, MPI.BYTE), [0, 1, 2]),
        ((None, MPI.INT), [0, 1, 2, 3, 4, 5]),
        (((2, 3), MPI.INT), [3, 4]),
        (((None, 4), MPI.INT), [4, 5]),
        (((2, 1),), [1, 2]),
        ((1, 2, MPI.INT64_T), [4, 5]),
    ],
)
def test_buffer_specifications(rest: tuple[Any, ...], expected: list[int]) -> None:
    for kind in (list, tuple):
        got, status = array.array("i", [-1] * 9), MPI.Status()
        sent = kind((np.arange(6, dtype="i"), *rest))
        world.Sendrecv(sent, after, 0, [got, (8, 1), MPI.INT], before, 0, status)
        assert list(got) == [-1, *expected] + [-1] * (8 - len(expected))
        assert status.Get_count(MPI.INT) == len(expected)


def test_empty_messages_and_odd_counts(comm: Any) -> None:
    status = MPI.Status()
    comm.Sendrecv([None, 0, MPI.BYTE], after, recvbuf=bytearray(), source=before, status=status)
    assert status.Get_count() == 0
    comm.Sendrecv(b"abc", after, recvbuf=bytearray(8), source=before, status=status)
    assert status.Get_count(MPI.CHAR) == 3 and status.Get_count(MPI.SHORT) == MPI.UNDEFINED


def test_sendrecv_replace_and_proc_null(comm: Any) -> None:
    buffer, status = np.full(1 << 17, rank), MPI.Status()
    source, dest = rank - 1 if rank else MPI.PROC_NULL, after or MPI.PROC_NULL
    comm.Sendrecv_replace(buffer, dest, 1, source, 1, status)
    assert (buffer == max(rank - 1, 0)).all() and status.Get_source() == source
    comm.Send(buffer, MPI.PROC_NULL)
    comm.Recv(buffer, MPI.PROC_NULL, status=status)
    assert (status.source, status.tag, status.count) == (MPI.PROC_NULL, MPI.ANY_TAG, 0)
    assert comm.sendrecv(rank, dest, source=source) == (rank - 1 if rank else None)
    nothing = [comm.Irecv(buffer, MPI.PROC_NULL), comm.isend(1, MPI.PROC_NULL)]
    assert MPI.Request.Waitall(nothing)


def test_probes(comm: Any) -> None:
    status = MPI.Status()
    assert comm.Iprobe() is False and comm.iprobe(before, 1) is False
    comm.Barrier()
    request = comm.Isend(np.arange(50_000 + rank), after, tag=4)
    assert comm.Probe(MPI.ANY_SOURCE, MPI.ANY_TAG, status) is True
    assert comm.Iprobe(before, 4) and (status.source, status.tag) == (before, 4)
    comm.Recv(got := np.empty(status.Get_count(MPI.INT64_T), int), status.source, status.tag)
    assert (got == np.arange(50_000 + before)).all() and request.Wait()


def test_waitall_and_testall(comm: Any) -> None:
    got, statuses = np.zeros((3, 2), int), []
    requests = [comm.Irecv(got[tag], before, tag) for tag in range(3)]
    assert MPI.Request.Testall(requests) is False and all(requests)
    assert requests[0].Test() is False and requests[0].Get_status() is False
    comm.Barrier()
    sends = [comm.Isend(np.array([rank, tag]), after, tag) for tag in (2, 1, 0)]
    while not requests[0].Get_status():
        pass
    assert requests[0] and MPI.Request.Waitall(requests, statuses) is True
    assert [status.tag for status in statuses] == [0, 1, 2] and not any(requests)
    assert got.tolist() == [[before, tag] for tag in range(3)]
    while not MPI.Request.Testall(sends):
        pass


def test_any_and_some(comm: Any) -> None:
    def release(*tags: int) -> None:
        comm.Barrier()
        for tag in tags:
            comm.Send(b"x", after, tag)

    status, statuses = MPI.Status(), []
    requests = [MPI.Request(), *(comm.Irecv(bytearray(1), before, tag) for tag in range(1, 6))]
    assert MPI.Request.Testany(requests) == (MPI.UNDEFINED, False)
    assert MPI.Request.Testsome(requests) == []
    release(3)
    assert MPI.Request.Waitany(requests, status) == 3 == status.tag
    release(5)
    assert MPI.Request.Waitsome(requests, statuses) == [5] and statuses[0].tag == 5
    release(1)
    while (found := MPI.Request.Testany(requests)) == (MPI.UNDEFINED, False):
        pass
    assert found == (1, True)
    release(2, 4)
    seen: list[int] = []
    while (some := MPI.Request.Testsome(requests)) is not None:
        seen += some
    assert sorted(seen) == [2, 4]
    assert MPI.Request.Waitany(requests) == MPI.UNDEFINED and MPI.Request.Waitsome(requests) is None
    assert MPI.Request.Testany(requests) == (MPI.UNDEFINED, True)


def test_cancel(comm: Any) -> None:
    status = MPI.Status()
    for request in (comm.Irecv(bytearray(1), before), comm.irecv(source=before)):
        request.Cancel()
        request.Wait(status)
        assert status.Is_cancelled() and not request
    comm.Barrier()
    request = comm.Irecv(got := bytearray(1), before)
    comm.Send(b"x", after)
    while not request.Get_status():
        pass
    request.Cancel()
    request.Wait(status)
    assert not status.Is_cancelled() and got == b"x"


def test_a_freed_send_is_delivered(comm: Any) -> None:
    sent = np.full(1 << 18, rank)
    comm.Isend(sent, after).Free()
    comm.Recv(got := np.empty_like(sent), before)
    assert (got == before).all()
    comm.Barrier()


def test_objects(comm: Any) -> None:
    status = MPI.Status()
    assert comm.send({"from": rank}, dest=after, tag=2) is None
    assert comm.probe(before, 2) and comm.recv(status=status) == {"from": before}
    assert (status.source, status.tag) == (before, 2)
    large = np.asfortranarray(np.arange(1 << 18).reshape(512, 512))
    assert (comm.sendrecv(large + rank, after, 1, None, before, 1) == large + before).all()


def test_an_object_may_change_once_isend_has_returned(comm: Any) -> None:
    sent = [np.full(1 << 18, rank)]
    request = comm.isend(sent, after)
    sent[0][:] = -1
    comm.barrier()
    assert (comm.recv(source=before)[0] == before).all() and request.wait() is None


def test_requests_for_objects(comm: Any) -> None:
    status = MPI.Status()
    requests = [comm.irecv(bytearray(1 << 21), before, tag) for tag in range(5)]
    assert requests[0].test() == (False, None) and MPI.Request.testall(requests) == (False, None)
    assert MPI.Request.testany(requests) == (MPI.UNDEFINED, False, None)
    assert MPI.Request.testsome(requests) == ([], [])
    comm.barrier()
    # It blocks until the next rank, which is also sending, has taken it.
    comm.send(bytes(1 << 20), after, 3)
    assert MPI.Request.waitany(requests, status) == (3, bytes(1 << 20)) and status.tag == 3
    comm.barrier()
    comm.send("one", after, 1)
    assert MPI.Request.waitsome(requests) == ([1], ["one"])
    comm.barrier()
    for tag in (0, 2, 4):
        comm.send(tag, after, tag)
    while not (tested := requests[4].test(status))[0]:
        pass
    assert tested == (True, 4) and (status.source, status.tag) == (before, 4)
    assert MPI.Request.waitall(requests) == [0, None, 2, None, None]


def test_errors_have_their_classes(comm: Any) -> None:
    comm.Send(b"abcd", after)
    for attempt, error_class in [
        (lambda: comm.Recv(bytearray(2), before), MPI.ERR_TRUNCATE),
        (lambda: comm.Send(b"", size), MPI.ERR_RANK),
        (lambda: comm.Send(b"", after, -5), MPI.ERR_TAG),
        (lambda: comm.Bcast(bytearray(1), size), MPI.ERR_ROOT),
        (lambda: comm.Allreduce(np.ones(1), np.ones(1), MPI.BXOR), MPI.ERR_OP),
    ]:
        with pytest.raises(MPI.Exception) as caught:
            attempt()
        assert caught.value.Get_error_class() == error_class and caught.value.Get_error_string()


def test_bad_buffers(comm: Any) -> None:
    for spec in (b"read-only", np.zeros(4)[::2]):
        with pytest.raises(BufferError):
            comm.Recv(spec, before)
    with pytest.raises(TypeError):
        comm.Send("text", after)
    for spec in ([b"abc", MPI.INT], [b"ab", -1, MPI.BYTE], [b"", 0, 0, "b", 0]):
        with pytest.raises(ValueError):
            comm.Send(spec, after)


def test_split_dup_and_free() -> None:
    half = world.Split(color=rank % 2, key=-rank)
    members = [other for other in reversed(range(size)) if other % 2 == rank % 2]
    assert isinstance(half, MPI.Intracomm) and half.allgather(rank) == members
    assert (half.rank, half.size) == (members.index(rank), len(members))
    twin = half.Dup()
    assert twin != half and twin.Get_rank() == half.Get_rank()
    requests = [twin.isend("twin", twin.rank), half.isend("half", half.rank)]
    assert (half.recv(), twin.recv()) == ("half", "twin")
    MPI.Request.waitall(requests)
    twin.Free(), half.Free()
    assert half == MPI.COMM_NULL and not half
    assert (world.Split(MPI.UNDEFINED if rank else 0) == MPI.COMM_NULL) == (rank != 0)
    assert world.Split_type(MPI.COMM_TYPE_SHARED).Get_size() == size
    assert MPI.COMM_SELF.size == 1 and MPI.COMM_SELF.allreduce(5) == 5


def test_groups() -> None:
    everyone = world.Get_group()
    rest, ends = everyone.Excl([0]), everyone.Incl([size - 1, 0])
    assert (rest.size, rest.rank) == (size - 1, rank - 1 if rank else MPI.UNDEFINED)
    assert ends.Translate_ranks([0, 1], everyone) == [size - 1, 0]
    assert ends.Translate_ranks([MPI.PROC_NULL, 1], everyone) == [MPI.PROC_NULL, 0]
    comm = world.Create(rest)
    assert comm == MPI.COMM_NULL if rank == 0 else comm.allgather(rank) == list(range(1, size))
    if rank in (0, size - 1):
        assert world.Create_group(ends).allgather(rank) == [size - 1, 0]


def test_the_algebra_of_groups() -> None:
    every = world.Get_group()
    last, others = every.Incl([size - 1]), every.Excl([size - 1])
    rotated = MPI.Group.Union(last, others)
    assert rotated.rank == (rank + 1) % size and every.Dup().Compare(every) == MPI.IDENT
    assert MPI.Group.Compare(rotated, every) == (MPI.SIMILAR if size > 1 else MPI.IDENT)
    assert MPI.Group.Intersection(rotated, last).Compare(last) == MPI.IDENT
    assert MPI.Group.Difference(rotated, last).Compare(every) == MPI.UNEQUAL


def test_a_synchronous_send_waits_for_its_receive(comm: Any) -> None:
    sends = [comm.issend("small", after, 1), comm.Issend(bytearray(b"ab"), after, 2)]
    comm.Probe(before, 2)
    assert not any(send.Test() for send in sends)
    comm.Barrier()
    into = bytearray(2)
    comm.Recv(into, before, 2)
    assert (comm.recv(source=before, tag=1), into) == ("small", b"ab")
    MPI.Request.Waitall(sends)
    receives = [comm.irecv(source=before, tag=3), comm.Irecv(into, before, 4)]
    comm.ssend({"a": 1}, after, 3)
    comm.Ssend(b"cd", after, 4)
    assert [receives[0].wait(), receives[1].Wait() and into] == [{"a": 1}, b"cd"]


def test_cartesian_topologies() -> None:
    assert MPI.Compute_dims(12, 2) == [4, 3] and MPI.Compute_dims(12, [0, 2, 0]) == [3, 2, 2]
    grid = world.Create_cart([1, size], periods=[False, True])
    assert grid.Get_topo() == ([1, size], [0, 1], [0, rank]) and grid.topology == MPI.CART
    assert grid.Shift(1, 1) == (before, after) and grid.Shift(0, 1) == (MPI.PROC_NULL,) * 2
    assert grid.Get_cart_rank([0, -1]) == size - 1 and grid.Dup().Get_coords(after) == [0, after]
    row, column = grid.Sub([False, True]), grid.Sub([True, False])
    assert (row.dims, row.allgather(rank)) == ([size], list(range(size)))
    assert (column.ndim, column.allgather(rank)) == (1, [rank])
    assert bool(world.Create_cart([1])) == (rank == 0) and not world.is_topo
    with pytest.raises(MPI.Exception):
        grid.Get_cart_rank([1, 0])


def test_subclasses() -> None:
    class Counting(MPI.Intracomm):
        def total(self, value: int) -> int:
            return self.allreduce(value)

    mine = Counting(world)
    assert mine == world and mine.total(2) == 2 * size and not Counting()
    assert type(copy := mine.Dup()) is Counting and copy != world and copy.total(1) == size


def test_the_environment() -> None:
    assert MPI.Get_version() >= (3, 1) and MPI.VERSION >= 3 and len(MPI.get_vendor()[1]) == 3
    began = MPI.Wtime()
    time.sleep(0.01)
    assert MPI.Wtime() > began and MPI.Wtick() > 0
    assert MPI.Get_processor_name().split(".")[0] == socket.gethostname().split(".")[0]
    assert MPI.Is_initialized() and not MPI.Is_finalized() and MPI.Is_thread_main()
    assert world.Get_attr(MPI.TAG_UB) >= 32767 and world.Get_name() == "MPI_COMM_WORLD"
    datatypes = [MPI.CHAR, MPI.SHORT, MPI.INT, MPI.LONG, MPI.FLOAT, MPI.C_BOOL, MPI.DOUBLE_COMPLEX]
    assert [it.Get_size() for it in datatypes] == [np.dtype(code).itemsize for code in "bhilf?D"]
