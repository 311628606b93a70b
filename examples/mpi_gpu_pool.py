"""Two ranks swap GPU arrays, written as for mpi4py. Every other array is from the driver's pool,
for which cuIpcGetMemHandle fails. It needs only the driver.

mpirun -n 2 python examples/mpi_gpu_pool.py
"""

import ctypes
import sys
from ctypes import byref, c_size_t, c_uint64

from byway import MPI  # in place of: from mpi4py import MPI

LENGTH = 8 << 20
driver = ctypes.CDLL("libcuda.so.1")


def call(name: str, *arguments: object) -> None:
    if code := getattr(driver, name)(*arguments):
        sys.exit(f"{name} returned {code}")


class Array:
    def __init__(self, contents: bytes, from_pool: bool) -> None:
        self.address, self.length = c_uint64(), c_size_t(len(contents))
        if from_pool:
            call("cuMemAllocAsync", byref(self.address), self.length, None)
        else:
            call("cuMemAlloc_v2", byref(self.address), self.length)
        call("cuMemcpyAsync", self.address, contents, self.length, None)
        call("cuCtxSynchronize")
        layout = {"shape": (len(contents),), "typestr": "|u1", "data": (self.address.value, False)}
        self.__cuda_array_interface__ = {"version": 3, **layout}

    def read_and_free(self) -> bytes:
        contents = ctypes.create_string_buffer(self.length.value)
        call("cuMemcpyAsync", contents, self.address, self.length, None)
        call("cuCtxSynchronize")
        call("cuMemFree_v2", self.address)
        return contents.raw


comm, gpus, context = MPI.COMM_WORLD, ctypes.c_int(), ctypes.c_void_p()
call("cuInit", 0)
call("cuDeviceGetCount", byref(gpus))
call("cuDevicePrimaryCtxRetain", byref(context), comm.rank % gpus.value)
call("cuCtxSetCurrent", context)

peer, wrong = 1 - comm.rank, 0
for step in range(10):
    own, theirs = (bytes([2 * step + rank]) * LENGTH for rank in (comm.rank, peer))
    outgoing, incoming = Array(own, step % 2 == 1), Array(own, step % 2 == 1)
    comm.Sendrecv(outgoing, dest=peer, recvbuf=incoming, source=peer)
    wrong += (outgoing.read_and_free(), incoming.read_and_free()) != (own, theirs)
wrong = comm.allreduce(wrong)
if comm.rank == 0:
    print(f"20 arrays crossed, {wrong} wrong")
sys.exit(wrong > 0)
