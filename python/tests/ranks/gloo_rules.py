"""Gloo's rules for barriers and messages. Three ranks run this on Gloo, and then on byway."""

import os
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist

RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
NEXT, BEFORE = (RANK + 1) % SIZE, (RANK - 1) % SIZE
SHORT, LONG = timedelta(seconds=0.2), timedelta(seconds=60)
STORE = dist.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]), SIZE, RANK == 0)


@pytest.fixture(scope="module", autouse=True)
def default_group():
    dist.init_process_group("gloo", store=STORE, rank=RANK, world_size=SIZE, timeout=LONG)
    yield
    dist.destroy_process_group()


@pytest.fixture
def group():
    """One that the test may break. `dist.barrier()` is on another."""
    group = dist.new_group(timeout=LONG)
    dist.barrier()
    yield group
    dist.barrier()


def test_a_barrier_finishes_earlier_collectives(group):
    tensors = [torch.full((100_000,), float(at)) for at in range(8)]
    works = [dist.all_reduce(it, group=group, async_op=True) for it in tensors]
    dist.barrier(group)
    assert [it.unique().item() for it in tensors] == [SIZE * at for at in range(8)]
    assert all(it.is_completed() for it in works)


def test_a_barrier_with_async_op_returns_before_the_others_come(group):
    if RANK == 0:
        work = dist.barrier(group, async_op=True)
        assert not work.is_completed()
    dist.barrier()
    if RANK != 0:
        work = dist.barrier(group, async_op=True)
    work.get_future().wait()


@pytest.mark.parametrize("barrier", [dist.barrier, dist.monitored_barrier])
@pytest.mark.parametrize("sends_first", [False, True])
def test_messages_may_be_under_way_across_a_barrier(barrier, sends_first, group):
    sent, got = torch.full((1 << 20,), float(RANK)), torch.empty(1 << 20)
    # Gloo's monitored barrier takes small tags for itself.
    calls = [lambda: dist.irecv(got, BEFORE, group, 99), lambda: dist.isend(sent, NEXT, group, 99)]
    first = calls[sends_first]()
    barrier(group)
    calls[not sends_first]().wait()
    first.wait()
    assert (got == BEFORE).all()


def test_a_barriers_own_timeout_counts(group):
    options = dist.BarrierOptions()
    options.timeout = SHORT
    if RANK == 0:
        with pytest.raises(RuntimeError, match=r"200 ?ms"):
            group.barrier(options).wait()


def test_a_barrier_goes_on_after_a_wait_for_it_has_timed_out(group):
    if RANK == 0:
        work = dist.barrier(group, async_op=True)
        with pytest.raises(RuntimeError, match="timed out"):
            work.wait(SHORT)
    dist.barrier()
    if RANK != 0:
        work = dist.barrier(group, async_op=True)
    work.wait()
    dist.all_reduce(one := torch.ones(1), group=group)
    assert one == SIZE


def test_only_rank_0_keeps_a_monitored_barriers_time(group):
    dist.barrier()
    time.sleep(0.5 * (RANK == 0))
    dist.monitored_barrier(group, LONG if RANK == 0 else timedelta(milliseconds=1))


@pytest.mark.parametrize("wait_all_ranks", [False, True])
def test_a_monitored_barrier_fails_on_all_who_came(wait_all_ranks, group):
    if RANK != 1:
        with pytest.raises(RuntimeError, match=None if RANK else r"(?i)ranks? 1\b"):
            dist.monitored_barrier(group, SHORT, wait_all_ranks)


def test_a_monitored_barrier_can_name_all_who_are_missing(group):
    if RANK == 0:
        with pytest.raises(RuntimeError, match=r"(?i)ranks 1(,| and) 2"):
            dist.monitored_barrier(group, SHORT, wait_all_ranks=True)


def test_a_rank_that_comes_too_late_for_a_monitored_barrier_fails(group):
    if RANK != 0:
        dist.barrier()
    with pytest.raises(RuntimeError):
        dist.monitored_barrier(group, SHORT)
    if RANK == 0:
        dist.barrier()


@pytest.mark.parametrize("count", [0, 3, 100_000])
@pytest.mark.parametrize("source", [BEFORE, None], ids=["named", "any"])
def test_a_short_message_fills_the_start_of_a_tensor(count, source, group):
    room = torch.full((2 * count + 5,), -1.0)
    sent = dist.isend(torch.full((count,), float(RANK)), NEXT, group)
    assert dist.recv(room, source, group) == BEFORE
    sent.wait()
    assert (room[:count] == BEFORE).all() and (room[count:] == -1).all()


def test_a_message_is_bytes_of_no_type(group):
    room = torch.zeros(2, dtype=torch.int32)
    sent = dist.isend(torch.ones(5, dtype=torch.uint8), NEXT, group)
    dist.recv(room, BEFORE, group)
    sent.wait()
    assert room.tolist() == [0x01010101, 1]


def test_a_batch_has_a_request_for_each_message(group):
    send = dist.P2POp(dist.isend, torch.full((3,), float(RANK)), NEXT, group)
    receive = dist.P2POp(dist.irecv, room := torch.full((4,), -1.0), BEFORE, group)
    sent, received = dist.batch_isend_irecv([send, receive])
    received.wait()
    sent.wait()
    assert room.tolist() == [BEFORE] * 3 + [-1]
