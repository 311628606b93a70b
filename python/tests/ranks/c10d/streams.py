"""NCCL's stream semantics. These need a real GPU."""

import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist

# About 50 ms.
CYCLES = 100_000_000


@pytest.fixture(autouse=True)
def warm():
    """A group's first call blocks, and so may the first launch of a kernel."""
    dist.all_reduce(torch.ones(8).mul_(2).add_(1).clone())
    torch.cuda._sleep(1)
    dist.barrier()


def test_a_call_returns_and_the_current_stream_runs_on_before_the_others_have_come(rank, size):
    tensor, beside = torch.ones(1 << 20), torch.ones(8)
    signal = torch.zeros(1, device="cpu")
    if rank:
        dist.recv(signal, 0)
    work = dist.all_reduce(tensor, async_op=True)
    if rank == 0:
        beside.add_(1)
        torch.cuda.current_stream().synchronize()
        work.wait()
        assert not work.is_completed() and not torch.cuda.current_stream().query()
        for other in range(1, size):
            dist.send(signal, other)
    work.wait()
    assert (tensor == size).all() and (beside == 1 + (rank == 0)).all()


@pytest.mark.parametrize("async_op", [False, True])
def test_it_follows_the_callers_stream_and_the_waiters_follows_it(rank, size, async_op):
    producer, consumer = torch.cuda.Stream(), torch.cuda.Stream()
    tensor = torch.ones(1 << 22)
    torch.cuda.synchronize()
    with torch.cuda.stream(producer):
        torch.cuda._sleep(CYCLES * (rank + 1))
        work = dist.all_reduce(tensor.mul_(2), async_op=async_op)
    with torch.cuda.stream(consumer if async_op else producer):
        if async_op:
            work.wait()
        assert (tensor.clone() == 2 * size).all()


def test_a_futures_callback_is_ordered_after_it(rank, size):
    time.sleep(0.1 * rank)
    future = dist.all_reduce(torch.ones(1 << 22), async_op=True).get_future()
    assert (future.then(lambda it: it.value()[0].clone()).wait() == size).all()


def test_a_dropped_input_is_not_reused_too_soon(rank, size):
    time.sleep(0.2 * rank)
    output = torch.zeros(size << 20)
    work = dist.all_gather_into_tensor(output, torch.ones(1 << 20), async_op=True)
    others = [torch.zeros(1 << 20) for _ in range(8)]
    work.wait()
    assert (output == 1).all() and not any(other.any() for other in others)


def test_a_graph_is_replayed_with_fresh_data(rank, size):
    tensor, graph = torch.zeros(1 << 16), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        dist.all_reduce(tensor.mul_(2))
        dist.all_reduce(tensor, async_op=True).wait()
    for step in range(20):
        tensor.fill_(step)
        graph.replay()
        assert (tensor == 2 * step * size * size).all()


def test_a_timed_wait_blocks_and_spoils_what_never_ends(rank):
    group = dist.new_group()
    dist.all_reduce(tensor := torch.ones(1000), group=group, async_op=True).wait(timedelta(1))
    assert not tensor.isnan().all() and torch.cuda.current_stream().query()
    if rank == 1:
        work = dist.all_reduce(tensor, group=group, async_op=True)
        with pytest.raises(dist.DistBackendError, match="timeout in all_reduce"):
            work.wait(timedelta(seconds=0.3))
        assert tensor.isnan().all()
    dist.barrier()


def test_any_source_needs_a_tag(rank, size):
    if size > 2:
        with pytest.raises(RuntimeError, match="another tag"):
            dist.recv(torch.ones(3))
    else:
        dist.recv(tensor := torch.zeros(3)) if rank else dist.send(tensor := torch.ones(3), 1)
        assert (tensor == 1).all()


def test_a_device_mesh_splits_the_group(rank, size):
    mesh = dist.init_device_mesh("cuda", (size // 2, 2))
    dist.all_reduce(tensor := torch.tensor([rank]), group=mesh.get_group(1))
    assert tensor.item() == rank + (rank ^ 1)
