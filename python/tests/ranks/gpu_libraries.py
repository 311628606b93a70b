"""CuPy, Numba, PyTorch and JAX on a card."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import byway
import cupy
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from byway import MPI
from numba import cuda

COUNT = 1 << 20
# About a tenth of a second.
CYCLES = 200_000_000


class OnlyDLPack:
    def __init__(self, inner: Any) -> None:
        self.__dlpack__, self.__dlpack_device__ = inner.__dlpack__, inner.__dlpack_device__


@pytest.fixture(params=["default", "side"])
def stream(request: pytest.FixtureRequest) -> Iterator[Any]:
    """Makes one stream current in PyTorch and CuPy, and gives Numba's name for it."""
    if request.param == "default":
        yield 0
        return
    side = torch.cuda.Stream()
    with torch.cuda.stream(side), cupy.cuda.Stream.from_external(side):
        yield cuda.external_stream(side.cuda_stream)


def swap(world: byway.World, sent: object, into: object) -> None:
    request = world.isend(sent, 1 - world.rank)
    world.recv(into, 1 - world.rank)
    request.wait()


@pytest.mark.parametrize("library", ["torch", "cupy", "numba", "torch-dlpack", "cupy-dlpack"])
def test_the_current_streams_work_comes_first(
    world: byway.World, stream: Any, library: str
) -> None:
    tensor = torch.zeros(COUNT, device="cuda")
    given: Any = tensor if "torch" in library else cupy.asarray(tensor)
    if library == "numba":
        given = cuda.devicearray.DeviceNDArray(
            (COUNT,), (4,), np.dtype("f4"), stream, cuda.as_cuda_array(tensor).gpu_data
        )
    elif "dlpack" in library:
        given = OnlyDLPack(given)
    for late in (0, 1, 0, 1):
        tensor.fill_(-1)
        torch.cuda.synchronize()
        world.barrier()
        if world.rank == late:
            torch.cuda._sleep(CYCLES)
        tensor.fill_(world.rank + 5)
        (world.recv if world.rank else world.send)(given, 1 - world.rank)
        assert (tensor == 5).all()


@pytest.mark.parametrize("form", ["whole", "slice", "object"])
@pytest.mark.parametrize("make", [cuda.managed_array, cuda.mapped_array])
def test_numbas_arrays_that_the_cpu_can_reach_are_waited_for(
    world: byway.World, stream: Any, make: Any, form: str
) -> None:
    array = make(COUNT, "f4", stream=stream)
    array[:] = -1
    view = cupy.asarray(cuda.as_cuda_array(array))
    view.fill(0)
    torch.cuda.synchronize()
    world.barrier()
    torch.cuda._sleep(CYCLES)
    view.fill(5)
    if form == "object":
        got = world.all_gather_objects(array)[1 - world.rank]
    else:
        sent = array[1:][1:] if form == "slice" else array
        swap(world, sent, got := np.zeros(len(sent), "f4"))
    assert (got == 5).all()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32, torch.int64])
@pytest.mark.parametrize("shape", [(), (0,), (COUNT,)], ids=str)
def test_tensors(world: byway.World, dtype: torch.dtype, shape: tuple[int, ...]) -> None:
    own = torch.full(shape, world.rank + 1, dtype=dtype, device="cuda")
    swap(world, own, got := torch.zeros_like(own))
    world.all_reduce(own)
    assert (got == 2 - world.rank).all() and (own == 3).all()


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_jax_arrays_are_sent_and_never_written(world: byway.World, dtype: str) -> None:
    own = jnp.ones(COUNT, dtype) * (world.rank + 1)
    swap(world, own, got := torch.zeros(COUNT, dtype=getattr(torch, dtype), device="cuda"))
    assert "cuda" in str(own.devices()).lower() and (got == 2 - world.rank).all()
    with pytest.raises(byway.InvalidBufferError, match="read-only"):
        world.recv(own)
    host = np.asarray(own).copy()
    world.all_reduce(host)
    assert (host == 3).all()


def test_layouts_that_would_be_scrambled_are_refused(world: byway.World) -> None:
    matrix = cupy.zeros((3, 4))
    for array, why in [
        (matrix.T, "Fortran-ordered"),
        (matrix[:, ::2], "not contiguous"),
        (cuda.device_array((3, 4), order="F"), "Fortran-ordered"),
        (torch.zeros(3, 4, device="cuda").T, "Fortran-ordered"),
    ]:
        with pytest.raises(byway.InvalidBufferError, match=why):
            world.send(array, 0)


def test_gpu_arrays_in_objects_stay_on_the_gpu(world: byway.World) -> None:
    def made(seed: int) -> list[Any]:
        host = np.arange(12.0).reshape(3, 4) + seed
        tensor, array = torch.tensor(host, device="cuda"), cupy.asarray(host)
        views = [tensor.T, tensor.bfloat16(), tensor[0, 0], tensor[:0], array.T, array[0, 0]]
        return [*views, array[:0], cuda.to_device(host), cupy.full(COUNT, seed)]

    def moved() -> int:
        return sum(it.bytes_received for it in world.counters() if it.path == "cuda-ipc")

    peer, before = 1 - world.rank, moved()
    receiving = world.irecv_object(peer)
    world.barrier()
    world.send_object(made(world.rank), peer)
    copied = MPI.COMM_WORLD.isend(changed := made(world.rank), peer)
    changed[-1].fill(-1)
    gathered = world.all_gather_objects(made(world.rank))
    for got in (receiving.wait(), MPI.COMM_WORLD.recv(), gathered[peer]):
        for array, expected in zip(got, made(peer)):
            assert (type(array), array.dtype) == (type(expected), expected.dtype)
            if isinstance(array, torch.Tensor):
                assert torch.equal(array, expected)
            else:
                assert array.shape == expected.shape
                assert (cupy.asarray(array) == cupy.asarray(expected)).all()
    copied.wait()
    assert moved() - before > 8 * COUNT


def test_mpi_on_cupy() -> None:
    comm = MPI.COMM_WORLD
    own, total = cupy.arange(10, dtype="f4") + comm.rank, cupy.empty(10, "f4")
    comm.Allreduce(own, total)
    comm.Bcast([own, MPI.FLOAT], root=1)
    assert (total == 2 * cupy.arange(10) + 1).all() and (own == cupy.arange(10) + 1).all()
