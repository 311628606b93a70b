"""CuPy's NCCL communicator. The ranks pass the id through mpi4py, and all use GPU 0."""

import cupy
import pytest
from cupy.cuda import nccl
from mpi4py import MPI

RANK, SIZE = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size
TYPES = {"int8": nccl.NCCL_INT8, "int64": nccl.NCCL_INT64, "float16": nccl.NCCL_FLOAT16}
TYPES["float32"] = nccl.NCCL_FLOAT32


@pytest.fixture(scope="module")
def comm():
    unique = MPI.COMM_WORLD.bcast(nccl.get_unique_id() if RANK == 0 else None)
    comm = nccl.NcclCommunicator(SIZE, unique, RANK)
    assert (comm.rank_id(), comm.size(), comm.device_id()) == (RANK, SIZE, 0)
    yield comm
    comm.check_async_error()
    comm.destroy()


@pytest.mark.parametrize("count", [1, 1_000_003])
@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("stream", [cupy.cuda.Stream.null, cupy.cuda.Stream.ptds])
def test_every_call(comm, count, dtype, stream):
    with stream:
        every = (cupy.arange(SIZE * SIZE * count) % 23).astype(dtype).reshape(SIZE, SIZE, count)
        own, total, kind = every[RANK], every.sum(0, dtype), TYPES[dtype]

        def result(call, like, count, *more):
            output = cupy.zeros_like(like)
            call(own.data.ptr, output.data.ptr, count, kind, *more, stream.ptr)
            return output

        assert (result(comm.allReduce, own, own.size, nccl.NCCL_SUM) == total).all()
        assert (result(comm.allReduce, own, own.size, nccl.NCCL_MAX) == every.max(0)).all()
        assert (result(comm.reduce, own, own.size, nccl.NCCL_SUM, 1) == total * (RANK == 1)).all()
        assert (result(comm.broadcast, own, own.size, 1) == every[1]).all()
        assert (result(comm.allGather, every, own.size) == every).all()
        assert (result(comm.reduceScatter, own[0], count, nccl.NCCL_SUM) == total[RANK]).all()

        dealt = cupy.zeros_like(own)
        nccl.groupStart()
        for peer in range(SIZE):
            comm.send(own[peer].data.ptr, count, kind, peer, stream.ptr)
            comm.recv(dealt[peer].data.ptr, count, kind, peer, stream.ptr)
        nccl.groupEnd()
        assert (dealt == every[:, RANK]).all()


def test_a_bad_root_is_an_exception(comm):
    with pytest.raises(nccl.NcclError, match=r"INVALID_ARGUMENT.*byway"):
        comm.bcast(cupy.zeros(1).data.ptr, 1, nccl.NCCL_FLOAT64, SIZE, 0)


def test_one_thread_drives_several_communicators():
    comms = nccl.NcclCommunicator.initAll([0] * 3)
    streams = [cupy.cuda.Stream(non_blocking=True) for _ in comms]
    arrays = [cupy.full(999, at + 1, "float32") for at in range(3)]
    cupy.cuda.Device().synchronize()
    nccl.groupStart()
    for comm, stream, array in zip(comms, streams, arrays):
        address = array.data.ptr
        comm.allReduce(address, address, 999, nccl.NCCL_FLOAT32, nccl.NCCL_SUM, stream.ptr)
    nccl.groupEnd()
    cupy.cuda.Device().synchronize()
    assert all((array == 6).all() for array in arrays)
    for comm in comms:
        comm.destroy()
