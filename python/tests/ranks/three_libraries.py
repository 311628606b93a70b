"""The package frees GPU memory while a stream is parked in NCCL's interface, or NVSHMEM's."""

import ctypes
import sys
import time
from ctypes import byref, c_size_t, c_uint64, c_void_p

import byway
import driver
import numpy as np

nccl, nvshmem = (ctypes.CDLL(path) for path in sys.argv[1:])


class UniqueId(ctypes.Structure):
    _fields_ = (("bytes", ctypes.c_ubyte * 128),)


world = byway.init(timeout=20)
driver.use_gpu(world.rank)
stream, comm, unique = c_void_p(driver.new_stream()), c_void_p(), UniqueId()
summed, other = (driver.Array(np.full(1 << 18, world.rank + 1, "i4")) for _ in range(2))


def free_behind(enqueue):
    """Rank 1 releases rank 0's stream only after a copy by rank 0, which a free would hold up."""
    enqueue()
    driver.call("cuStreamSynchronize", stream)
    group = world.duplicate()
    group.all_reduce(other, "max")
    if world.rank == 0:
        enqueue()
    del group
    time.sleep(0.3)
    other.get()
    world.barrier()
    if world.rank == 1:
        enqueue()
    driver.call("cuStreamSynchronize", stream)


def all_reduce():
    address, int32, add = c_uint64(summed.address), 2, 0
    assert nccl.ncclAllReduce(address, address, c_size_t(1024), int32, add, comm, stream) == 0


assert nccl.ncclGetUniqueId(byref(unique)) == 0
unique = UniqueId.from_buffer_copy(world.broadcast_object(bytes(unique)))
assert nccl.ncclCommInitRank(byref(comm), 2, unique, world.rank) == 0
free_behind(all_reduce)
assert (summed.get()[:1024] == 6).all()
assert nccl.ncclCommDestroy(comm) == 0

nvshmem.byway_nvshmem_start(0, None, None)
nvshmem.nvshmem_malloc(c_size_t(64))
free_behind(lambda: nvshmem.byway_nvshmem_barrier(0, 0, byref(stream)))
nvshmem.nvshmem_finalize()
print("nothing waited")
