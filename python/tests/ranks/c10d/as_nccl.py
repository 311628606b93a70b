"""What PyTorch's own "nccl" backend asks of the library beyond collectives.py."""

import ctypes

import pytest
import torch
import torch.distributed as dist
from torch.distributed import ReduceOp

TYPES = "uint8 int8 int32 int64 half bfloat16 float double float8_e4m3fn float8_e5m2"


def test_the_library_is_byways():
    nccl, version = ctypes.CDLL("libnccl.so.2"), ctypes.c_int()
    nccl.ncclGetErrorString.restype = ctypes.c_char_p
    assert nccl.ncclGetVersion(ctypes.byref(version)) == 0 and dist.get_backend() == "nccl"
    assert b"byway" in nccl.ncclGetErrorString(3)
    major, minor, patch = dist.ProcessGroupNCCL.get_runtime_nccl_version()
    assert major * 10_000 + minor * 100 + patch == version.value


@pytest.mark.parametrize("name", TYPES.split())
def test_types_and_reductions(rank, size, name):
    dtype = getattr(torch, name)
    every = torch.stack([(torch.arange(999) >> other) % 2 + 1.0 for other in range(size)])
    cases = [(ReduceOp.SUM, every.sum(0)), (ReduceOp.PRODUCT, every.prod(0))]
    cases += [(ReduceOp.MIN, every.amin(0)), (ReduceOp.MAX, every.amax(0))]
    cases += [(ReduceOp.AVG, every.mean(0))]
    if name in ("half", "float", "double"):
        for factor in (0.25, torch.tensor([0.25], dtype=dtype)):
            cases.append((dist._make_nccl_premul_sum(factor), every.sum(0) / 4))
    for op, expected in cases:
        dist.all_reduce(tensor := every[rank].to(dtype, copy=True), op)
        assert torch.equal(tensor.float(), expected.to(dtype).float())


def test_an_uneven_all_to_all(rank, size):
    def block(source, dest):
        return torch.arange((source + dest) % 3 * 70_001) + 10 * source + dest

    inputs = [block(rank, other) for other in range(size)]
    expected = torch.cat([block(other, rank) for other in range(size)])
    rows = [len(it) for it in inputs]
    dist.all_to_all_single(output := -expected, torch.cat(inputs), rows, rows)
    assert torch.equal(output, expected)


def test_coalescing(rank, size):
    tensors = [torch.arange(count) + rank for count in (3, 0, 1 << 20) * 40]
    with dist._coalescing_manager(async_ops=True) as manager:
        for tensor in tensors:
            dist.all_reduce(tensor)
    manager.wait()
    assert all(torch.equal(it, torch.arange(len(it)) * size + sum(range(size))) for it in tensors)


def test_messages_outside_a_batch(rank, size):
    for count in (1, 5_000_001):
        tensor = torch.arange(count) * (rank == 0)
        if rank:
            dist.recv(tensor, rank - 1)
        if rank + 1 < size:
            dist.send(tensor + 1, rank + 1)
        assert torch.equal(tensor, torch.arange(count) + rank)


def test_splits(rank, size):
    odd = dist.new_group(list(range(1, size, 2)))
    if rank % 2:
        dist.all_reduce(tensor := torch.tensor([rank]), group=odd)
        assert tensor.item() == sum(range(1, size, 2))
        dist.destroy_process_group(odd)
    mesh = dist.init_device_mesh("cuda", (size // 2, 2))
    dist.all_reduce(tensor := torch.tensor([rank]), group=mesh.get_group(1))
    assert tensor.item() == rank + (rank ^ 1)


def test_a_shrink(rank, size):
    group = dist.new_group()
    dist.all_reduce(torch.ones(1), group=group)
    torch.cuda.synchronize()
    if rank < size - 1:
        rest = dist.shrink_group([size - 1], group)
        dist.all_reduce(tensor := torch.ones(9), group=rest)
        assert (tensor == size - 1).all()
    dist.barrier()


def test_a_registered_pool(size, device):
    # PyTorch offers ncclMemAlloc only on GPUs with multicast.
    backend, pool = dist.group.WORLD._get_backend(device), torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        tensor = torch.ones(1 << 20)
    backend.register_mem_pool(pool)
    for _ in range(4):
        dist.all_reduce(tensor)
    assert (tensor == size**4).all()
    backend.deregister_mem_pool(pool)
    del tensor, pool
