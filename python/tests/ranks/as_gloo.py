"""Each way to get Gloo, in a job under `--replace gloo`."""

import os
from datetime import timedelta

import byway.torch
import pytest
import torch
import torch.distributed as dist
from torch.distributed.distributed_c10d import ProcessGroupGloo

RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
STORE = dist.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]), SIZE, RANK == 0)


@pytest.fixture
def store(request):
    yield dist.PrefixStore(request.node.name, STORE)
    if dist.is_initialized():
        dist.destroy_process_group()
    dist.set_debug_level(dist.DebugLevel.OFF)


def sums_by_byway(group=None):
    def sent():
        return sum(it.bytes_sent for it in byway.torch.world(group).counters())

    before = sent()
    dist.all_reduce(ones := torch.ones(100_000), group=group)
    assert (ones == dist.get_world_size(group)).all() and sent() >= before + 100_000


@pytest.mark.parametrize("name", ["gloo", None, "cpu:gloo", "cpu:gloo,cuda:byway"])
def test_by_name_and_by_default(name, store):
    dist.init_process_group(name, store=store, rank=RANK, world_size=SIZE)
    sums_by_byway()
    assert isinstance(dist.group.WORLD._get_backend(torch.device("cpu")), dist.ProcessGroupGloo)
    pair = dist.new_group([0, 2], backend="gloo")
    if RANK != 1:
        sums_by_byway(pair)
        assert dist.get_backend(pair) == "gloo" and byway.torch.world(pair) is byway.torch.world()


def test_beside_the_byway_backend(store):
    dist.init_process_group("byway", store=store, rank=RANK, world_size=SIZE)
    assert not isinstance(dist.group.WORLD._get_backend(torch.device("cpu")), ProcessGroupGloo)
    sums_by_byway(group := dist.new_group(backend="gloo"))
    dist.monitored_barrier(group)


def test_constructed_with_a_timeout_or_options(store):
    options = ProcessGroupGloo._Options()
    options._timeout, options._threads = 77.0, 3
    options._devices = [ProcessGroupGloo.create_device(hostname="unknown.invalid")]
    limit = timedelta(seconds=77)
    for arguments, named in [((limit,), {}), ((), {"timeout": limit}), ((options,), {})]:
        backend = torch._C._distributed_c10d.ProcessGroupGloo(
            store, RANK, SIZE, *arguments, **named
        )
        assert (backend.name(), backend.options._timeout) == ("gloo", limit)
        backend.allreduce([one := torch.ones(1)]).wait()
        assert one == SIZE


def test_several_tensors_on_each_rank(store):
    backend = ProcessGroupGloo(store, RANK, SIZE)

    def own():
        return [torch.full((2, 3), 2.0 * RANK + at).t() for at in range(2)]

    def values(tensors):
        return [it.unique().item() for it in tensors]

    backend.allreduce(tensors := own()).wait()
    assert values(tensors) == [sum(range(2 * SIZE))] * 2
    backend.allreduce(tensors := own(), dist.ReduceOp.MAX).wait()
    assert values(tensors) == [2 * SIZE - 1] * 2
    options = dist.BroadcastOptions()
    options.rootRank = options.rootTensor = 1
    backend.broadcast(tensors := own(), options).wait()
    assert values(tensors) == [3, 3]
    lists = [[torch.empty(3, 2) for _ in range(2 * SIZE)] for _ in range(2)]
    backend.allgather(lists, own()).wait()
    assert [values(it) for it in lists] == [list(range(2 * SIZE))] * 2


def test_ddp_logs_gloo(store):
    dist.init_process_group("gloo", store=store, rank=RANK, world_size=SIZE)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1, bias=False))
    model(torch.full((1, 2), float(RANK))).sum().backward()
    assert (model.module.weight.grad == (SIZE - 1) / 2).all()
    assert model._get_ddp_logging_data()["backend_name"] == "gloo"


def test_the_debug_wrapper_checks_shapes(store):
    dist.set_debug_level(dist.DebugLevel.DETAIL)
    dist.init_process_group("gloo", store=store, rank=RANK, world_size=SIZE)
    sums_by_byway(group := dist.new_group())
    with pytest.raises(RuntimeError, match="Detected mismatch"):
        dist.all_reduce(torch.ones(RANK + 1), group=group)


def test_a_short_message_keeps_the_rest_of_a_strided_tensor(store):
    dist.init_process_group("gloo", store=store, rank=RANK, world_size=SIZE)
    sent = dist.isend(torch.full((3,), float(RANK)), (RANK + 1) % SIZE)
    dist.recv(room := torch.full((8,), -1.0)[::2], (RANK - 1) % SIZE)
    sent.wait()
    assert room.tolist() == [(RANK - 1) % SIZE] * 3 + [-1]


def test_a_long_message_is_an_error(store):
    """Gloo aborts the process."""
    dist.init_process_group("gloo", store=store, rank=RANK, world_size=SIZE)
    if RANK == 0:
        dist.send(torch.ones(5), 1)
    if RANK == 1:
        with pytest.raises(dist.DistBackendError, match=r"20 bytes.* 16"):
            dist.recv(torch.ones(4), 0)
    dist.barrier()
